//! Says which PostgreSQL servers to try, and how, by the rules of `psql`.
//!
//! sqlx makes the connection. It knows one host and a few of libpq's parameters, so the rest is worked out here.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use percent_encoding::percent_decode_str;
use sqlx::ConnectOptions;
use sqlx::postgres::PgConnectOptions;
use url::Url;

use crate::util::files;
use crate::util::text::excerpt;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HOSTS: usize = 64;
const MAX_SERVICE_FILE_MIB: u64 = 1;

/// Each parameter that has a variable. sqlx reads `PGOPTIONS` and the password file by itself.
const VARIABLES: [(&str, &str); 13] = [
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("application_name", "PGAPPNAME"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("service", "PGSERVICE"),
];

/// Passed on to sqlx as they are.
const PASSED_ON: [&str; 9] = [
    "dbname",
    "user",
    "password",
    "sslrootcert",
    "sslcert",
    "sslkey",
    "application_name",
    "options",
    "statement-cache-capacity",
];

/// They change nothing that a mirror would notice. It always looks for a server that takes writes.
const WITHOUT_EFFECT: [&str; 11] = [
    "target_session_attrs",
    "load_balance_hosts",
    "client_encoding",
    "fallback_application_name",
    "sslsni",
    "sslcompression",
    "keepalives",
    "keepalives_idle",
    "keepalives_interval",
    "keepalives_count",
    "tcp_user_timeout",
];

type Keywords = BTreeMap<String, String>;

/// libpq's connection parameters, from the text, its service and the environment, in that order of precedence.
#[derive(Clone)]
pub struct Conninfo(Keywords);

impl Conninfo {
    /// Takes a URL or `host=… dbname=…`. No error repeats a value, which may be a password.
    pub fn parse(text: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let given = match text.split_once("://").filter(|(scheme, _)| !scheme.contains('=')) {
            Some((_, rest)) => from_url(rest),
            None => from_keywords(text),
        };
        let mut parameters = Keywords::new();
        parameters.extend(
            VARIABLES.iter().filter_map(|(key, name)| Some(((*key).to_owned(), variable(name)?))),
        );
        let given = given.ok_or_else(super::url::invalid)?;
        let home = PathBuf::from(variable("HOME").unwrap_or_default());
        if let Some(name) = given.get("service").or(parameters.get("service")) {
            let own =
                variable("PGSERVICEFILE").map_or(home.join(".pg_service.conf"), PathBuf::from);
            let shared =
                Path::new(&variable("PGSYSCONFDIR").unwrap_or("/etc/postgresql-common".into()))
                    .join("pg_service.conf");
            parameters.extend(service(name, [own, shared])?);
        }
        parameters.extend(given);
        parameters.retain(|_, value| !value.is_empty());
        for (key, file) in [
            ("sslrootcert", "root.crt"),
            ("sslcert", "postgresql.crt"),
            ("sslkey", "postgresql.key"),
        ] {
            if let Some(path) =
                Some(home.join(".postgresql").join(file)).filter(|path| path.is_file())
            {
                parameters.entry(key.into()).or_insert(path.to_string_lossy().into_owned());
            }
        }
        let conninfo = Self(parameters);
        conninfo.check()?;
        Ok(conninfo)
    }

    fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    fn check(&self) -> Result<(), String> {
        if self.get("passfile").is_some() {
            return Err("the parameter passfile is not supported. Set PGPASSFILE instead".into());
        }
        let is_used = |key: &str| {
            is_passed_on(key)
                || WITHOUT_EFFECT.contains(&key)
                || VARIABLES.iter().any(|(known, _)| *known == key)
        };
        for key in self.0.keys().filter(|key| !is_used(key)) {
            tracing::warn!(
                "the connection parameter {} is not supported, and is left out",
                excerpt(key)
            );
        }
        self.servers().map(drop)
    }

    /// For each server.
    pub fn timeout(&self) -> Duration {
        let seconds = self.get("connect_timeout").and_then(|seconds| seconds.parse().ok());
        seconds
            .filter(|seconds| *seconds > 0)
            .map_or(DEFAULT_TIMEOUT, |seconds: u32| Duration::from_secs(seconds.into()))
    }

    /// Each server in turn, with the ways to try it: with or without TLS first. Files are read at each call.
    pub fn servers(&self) -> Result<Vec<Vec<PgConnectOptions>>, String> {
        let list =
            |key| self.get(key).unwrap_or_default().split(',').map(str::trim).collect::<Vec<_>>();
        let (hosts, addresses, ports) = (list("host"), list("hostaddr"), list("port"));
        let count = hosts.len().max(addresses.len());
        if count > MAX_HOSTS || (ports.len() > 1 && ports.len() != count) {
            return Err(format!(
                "the URL needs up to {MAX_HOSTS} hosts, and one port for all or one for each"
            ));
        }
        let has_root = self.get("sslrootcert");
        let modes = match self.get("sslmode").map(str::to_ascii_lowercase).as_deref() {
            None if has_root == Some("system") => &["verify-full"][..],
            None | Some("prefer") => &["prefer", "disable"],
            Some("allow") => &["disable", "require"],
            Some("disable") => &["disable"],
            Some("require") if has_root.is_none() => &["require"],
            Some("require" | "verify-ca") => &["verify-ca"],
            Some("verify-full") => &["verify-full"],
            Some(_) => return Err("sslmode is not valid. Allowed: disable, allow, prefer, require, verify-ca or verify-full".into()),
        };
        let server = |at: usize| {
            let (host, address) =
                (hosts.get(at).copied().unwrap_or(""), addresses.get(at).copied().unwrap_or(""));
            let port = ports
                .get(at)
                .or(ports.first())
                .copied()
                .filter(|port| !port.is_empty())
                .unwrap_or("5432");
            // There is no TLS over a Unix socket.
            let modes =
                if host.starts_with('/') && address.is_empty() { &["disable"] } else { modes };
            modes
                .iter()
                .map(|mode| {
                    self.options([
                        ("host", host),
                        ("hostaddr", address),
                        ("port", port),
                        ("sslmode", mode),
                    ])
                })
                .collect()
        };
        (0..count).map(server).collect::<Option<_>>().ok_or_else(super::url::invalid)
    }

    fn options(&self, server: [(&str, &str); 4]) -> Option<PgConnectOptions> {
        let shared = self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        // The system's certificates are trusted anyway.
        let shared = shared.filter(|(key, value)| {
            is_passed_on(key) && (*key, *value) != ("sslrootcert", "system")
        });
        let url = Url::parse_with_params(
            "postgres://",
            shared.chain(server).filter(|(_, value)| !value.is_empty()),
        )
        .ok()?;
        // PgBouncer refuses this parameter, and no column of a mirror is a float.
        let options = PgConnectOptions::from_url(&url)
            .ok()?
            .extra_float_digits(None)
            .disable_statement_logging();
        Some(if options.get_application_name().is_none() {
            options.application_name("fuelcast mirror")
        } else {
            options
        })
    }
}

impl std::fmt::Display for Conninfo {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let host = self.get("host").or(self.get("hostaddr")).unwrap_or("localhost");
        write!(
            f,
            "postgres://{host}:{}/{}",
            self.get("port").unwrap_or("5432"),
            self.get("dbname").unwrap_or_default()
        )
    }
}

fn is_passed_on(key: &str) -> bool {
    PASSED_ON.contains(&key) || key.starts_with("options[")
}

/// `[user[:password]@][host[:port][,…]][/dbname][?key=value[&…]]`, which a URL's parser does not take whole.
fn from_url(text: &str) -> Option<Keywords> {
    let (text, query) = text.split_once('?').unwrap_or((text, ""));
    let (authority, dbname) = text.split_once('/').unwrap_or((text, ""));
    let (login, servers) = authority.rsplit_once('@').unwrap_or(("", authority));
    // An `@` after the host is the end of a password that has an unencoded `/`.
    if dbname.contains('@') || text.contains('#') {
        return None;
    }
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (mut hosts, mut ports) = (Vec::new(), Vec::new());
    for server in servers.split(',') {
        let (host, port) =
            server.rsplit_once(':').filter(|(_, port)| !port.contains(']')).unwrap_or((server, ""));
        hosts.push(host.trim_matches(['[', ']']));
        ports.push(port);
    }
    let (hosts, ports) =
        (hosts.join(","), if ports.concat().is_empty() { String::new() } else { ports.join(",") });
    let mut pairs = vec![
        ("user", user),
        ("password", password),
        ("host", &hosts),
        ("port", &ports),
        ("dbname", dbname),
    ];
    pairs.retain(|(_, value)| !value.is_empty());
    let decoded = |text: &str| Some(percent_decode_str(text).decode_utf8().ok()?.into_owned());
    let mut parameters: Keywords = pairs
        .into_iter()
        .map(|(key, value)| Some((key.to_owned(), decoded(value)?)))
        .collect::<Option<_>>()?;
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (key, value) = pair.split_once('=')?;
        // sqlx has other spellings, and takes `+` for a space, where only options could use one.
        let (key, value) = match decoded(key)?.as_str() {
            "ssl" if value == "true" => ("sslmode".into(), "require".into()),
            "ssl-mode" => ("sslmode".into(), decoded(value)?),
            "ssl-ca" | "ssl-root-cert" => ("sslrootcert".into(), decoded(value)?),
            "ssl-cert" => ("sslcert".into(), decoded(value)?),
            "ssl-key" => ("sslkey".into(), decoded(value)?),
            "options" => ("options".into(), decoded(&value.replace('+', " "))?),
            key => (key.to_owned(), decoded(value)?),
        };
        parameters.insert(key, value);
    }
    Some(parameters)
}

/// `key=value key='a value'`, with backslashes before quotes and spaces.
fn from_keywords(mut text: &str) -> Option<Keywords> {
    let mut parameters = Keywords::new();
    while !text.trim().is_empty() {
        let (key, rest) = text.split_once('=')?;
        let is_quoted = rest.trim_start().starts_with('\'');
        let (mut characters, mut value) =
            (rest.trim_start()[is_quoted.into()..].chars(), String::new());
        loop {
            match characters.next() {
                Some('\\') => value.extend(characters.next()),
                Some('\'') if is_quoted => break,
                Some(character) if is_quoted || !character.is_whitespace() => value.push(character),
                _ if is_quoted => return None,
                _ => break,
            }
        }
        let key = Some(key.trim())
            .filter(|key| key.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_'))?;
        parameters.insert(key.to_owned(), value);
        text = characters.as_str();
    }
    Some(parameters)
}

/// The parameters under `[name]` in the first of these files that has it.
fn service(name: &str, paths: [PathBuf; 2]) -> Result<Keywords, String> {
    for path in &paths {
        let text = files::read_text_if_present(path, MAX_SERVICE_FILE_MIB);
        let text = text
            .map_err(|error| format!("{} cannot be used: {error}", path.display()))?
            .unwrap_or_default();
        let mut lines = text
            .split(['\r', '\n'])
            .map(str::trim)
            .filter(|line| !line.is_empty() && !line.starts_with('#'));
        if lines.any(|line| line == format!("[{name}]")) {
            let pair = |line: &str| {
                line.split_once('=')
                    .map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned()))
            };
            let pairs: Option<_> =
                lines.take_while(|line| !line.starts_with('[')).map(pair).collect();
            return pairs
                .ok_or_else(|| format!("{} has a line that is not key=value", path.display()));
        }
    }
    Err(format!("{} has no service {}", paths[0].display(), excerpt(name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each way to try, as `user@host:port/database mode`.
    fn ways(text: &str, variables: &[(&str, &str)]) -> Result<Vec<String>, String> {
        let variable = |name: &str| {
            variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string())
        };
        let shown = |way: PgConnectOptions| {
            let host =
                way.get_socket().map_or(way.get_host().into(), |path| path.display().to_string());
            format!(
                "{}@{host}:{}/{} {:?}",
                way.get_username(),
                way.get_port(),
                way.get_database().unwrap(),
                way.get_ssl_mode()
            )
        };
        Ok(Conninfo::parse(text, variable)?.servers()?.concat().into_iter().map(shown).collect())
    }

    #[test]
    fn it_reads_what_psql_reads() {
        let cases: [(&str, &[&str]); 7] = [
            ("postgres://u@a/d", &["u@a:5432/d Prefer", "u@a:5432/d Disable"]),
            (
                "postgresql://u@a:1,[::1]:2,b/d?sslmode=require&target_session_attrs=read-write",
                &["u@a:1/d Require", "u@::1:2/d Require", "u@b:5432/d Require"],
            ),
            ("postgres://u@/d?host=/run/pg&sslmode=require", &["u@/run/pg:5432/d Disable"]),
            ("postgres://u@%2Frun%2Fpg:7/d", &["u@/run/pg:7/d Disable"]),
            (
                "host=a,b port = 9 user='o\\'neil' dbname=my\\ db sslmode=allow",
                &[
                    "o'neil@a:9/my db Disable",
                    "o'neil@a:9/my db Require",
                    "o'neil@b:9/my db Disable",
                    "o'neil@b:9/my db Require",
                ],
            ),
            ("postgres://u@a/d?sslrootcert=system", &["u@a:5432/d VerifyFull"]),
            ("postgres://u@a/d?sslmode=require&sslrootcert=ca.pem", &["u@a:5432/d VerifyCa"]),
        ];
        for (text, expected) in cases {
            assert_eq!(ways(text, &[]).unwrap(), expected, "{text}");
        }
        assert_eq!(
            Conninfo::parse("postgres://a/d?password=a+b%26c", |_| None).unwrap().get("password"),
            Some("a+b&c")
        );
    }

    #[test]
    fn the_text_wins_over_its_service_and_that_over_the_environment() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "\u{feff}[other]\r\nhost=no\r\n\r\n[dapp]\r\n# ours\r\nhost=a\r\nuser=no\r\n[last]\r\nport=1").unwrap();
        let variables = [
            ("PGSERVICEFILE", file.path().to_str().unwrap()),
            ("PGHOST", "no"),
            ("PGDATABASE", "d"),
            ("PGSSLMODE", "disable"),
        ];
        assert_eq!(ways("service=dapp user=u", &variables).unwrap(), ["u@a:5432/d Disable"]);
        assert!(ways("service=none", &variables).unwrap_err().contains("has no service none"));
    }

    #[test]
    fn a_refusal_never_shows_the_password() {
        for text in [
            "postgres://u:se/cret@a/d",
            "postgres://u:se?cret@a/d",
            "postgres://u:se#cret@a/d",
            "host=a password='secret",
            "host=a,b,c port=1,2 password=secret",
        ] {
            assert!(!ways(text, &[]).unwrap_err().contains("cret"), "{text}");
        }
    }
}
