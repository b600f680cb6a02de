//! How to be let into NATS: credentials, TLS and the JetStream domain. For publisher and client alike.

use std::fmt;
use std::future::ready;
use std::path::{Path, PathBuf};

use async_nats::{Auth, AuthError, ConnectOptions};
use percent_encoding::percent_decode_str;
use url::Url;

use crate::layout::Buckets;
use crate::util::files;
use crate::util::text::{boolean, excerpt};

/// Far above any credentials file or bundle of certificates.
const MAX_FILE_MIB: u64 = 4;

/// Text that must never be shown.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("…")
    }
}

/// What lets a connection in. Each field has a `NATS_…` variable.
#[derive(Clone, Debug, Default)]
pub struct Access {
    pub creds_file: Option<PathBuf>,
    /// A seed, or the path of a file that holds one.
    pub nkey: Option<Secret>,
    pub token: Option<Secret>,
    pub user: Option<String>,
    pub password: Option<Secret>,
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub domain: Option<String>,
    /// As text, which [`Self::options`] checks.
    pub tls_first: Option<String>,
    pub inbox_prefix: Option<String>,
}

impl Access {
    /// The variables that [`Self::or_variables`] reads.
    pub const VARIABLES: [&str; 11] = [
        "NATS_CREDS",
        "NATS_NKEY",
        "NATS_TOKEN",
        "NATS_USER",
        "NATS_PASSWORD",
        "NATS_CA",
        "NATS_CERT",
        "NATS_KEY",
        "NATS_DOMAIN",
        "NATS_TLS_FIRST",
        "NATS_INBOX_PREFIX",
    ];

    /// Fills what is unset from variables. Credentials are one choice, so they are not mixed with those.
    pub fn or_variables(self, variable: impl Fn(&str) -> Option<String>) -> Self {
        let has_credentials = !self.ways().is_empty();
        let credential = |name| variable(name).filter(|_| !has_credentials);
        let path = |name| variable(name).map(PathBuf::from);
        Self {
            creds_file: self.creds_file.or(credential("NATS_CREDS").map(PathBuf::from)),
            nkey: self.nkey.or(credential("NATS_NKEY").map(Secret)),
            token: self.token.or(credential("NATS_TOKEN").map(Secret)),
            user: self.user.or(credential("NATS_USER")),
            password: self.password.or(credential("NATS_PASSWORD").map(Secret)),
            ca_file: self.ca_file.or(path("NATS_CA")),
            cert_file: self.cert_file.or(path("NATS_CERT")),
            key_file: self.key_file.or(path("NATS_KEY")),
            domain: self.domain.or(variable("NATS_DOMAIN")),
            tls_first: self.tls_first.or(variable("NATS_TLS_FIRST")),
            inbox_prefix: self.inbox_prefix.or(variable("NATS_INBOX_PREFIX")),
        }
    }

    /// Checks the domain, which becomes part of subjects.
    pub fn check_domain(&self) -> Result<(), String> {
        match self.domain.as_deref().filter(|domain| !Buckets::is_valid_prefix(domain)) {
            Some(domain) => Err(format!(
                "NATS_DOMAIN={} is not valid. Allowed: {}",
                excerpt(domain),
                Buckets::PREFIX_RULE
            )),
            None => Ok(()),
        }
    }

    fn ways(&self) -> Vec<&'static str> {
        let ways = [
            (self.creds_file.is_some(), "NATS_CREDS"),
            (self.nkey.is_some(), "NATS_NKEY"),
            (self.token.is_some(), "NATS_TOKEN"),
            (self.user.is_some(), "NATS_USER"),
        ];
        ways.into_iter().filter_map(|(is_set, name)| is_set.then_some(name)).collect()
    }

    /// Refuses two different logins, since the one that would be passed over may be the one with fewer rights.
    pub fn check_one_login(&self, urls: &[Url]) -> Result<(), String> {
        let in_urls: Vec<_> = urls.iter().filter_map(login_in).collect();
        let Some(first) = in_urls.first() else { return Ok(()) };
        if in_urls.iter().any(|other| other != first) {
            return Err("NATS_URL holds two different logins. Allowed: one way to log in".into());
        }
        let own = match (&self.token, &self.user) {
            (Some(token), _) => Some((token.0.clone(), None)),
            (_, Some(user)) => {
                Some((user.clone(), self.password.clone().map(|password| password.0)))
            }
            _ => None,
        };
        match self.ways().first().filter(|_| own.as_ref() != Some(first)) {
            Some(way) => Err(format!(
                "NATS_URL holds a login, and {way} sets another. Allowed: one way to log in"
            )),
            None => Ok(()),
        }
    }

    /// Reads the files, and checks what can be checked without a server. No error shows a secret.
    pub fn options(&self, urls: &[Url]) -> Result<ConnectOptions, String> {
        self.check_domain()?;
        let mut options = self.with_tls(self.with_credentials(urls)?)?;
        let is_websocket = |url: &Url| url.scheme().starts_with("ws");
        if urls.iter().any(is_websocket) && !urls.iter().all(is_websocket) {
            return Err(
                "NATS_URL mixes WebSocket URLs with others. Allowed: all of one kind".into()
            );
        }
        let invalid = |name, text, allowed| {
            format!("{name}={} is not valid. Allowed: {allowed}", excerpt(text))
        };
        if let Some(text) = &self.tls_first
            && boolean(text).map_err(|allowed| invalid("NATS_TLS_FIRST", text, allowed))?
        {
            options = options.tls_first();
        }
        match &self.inbox_prefix {
            Some(prefix)
                if prefix.len() <= 128 && prefix.split('.').all(Buckets::is_valid_prefix) =>
            {
                Ok(options.custom_inbox_prefix(prefix))
            }
            Some(prefix) => Err(invalid(
                "NATS_INBOX_PREFIX",
                prefix,
                "a subject with no wildcard, such as _INBOX.wallet".into(),
            )),
            None => Ok(options),
        }
    }

    fn with_credentials(&self, urls: &[Url]) -> Result<ConnectOptions, String> {
        let options = ConnectOptions::new();
        if let [one, other, ..] = self.ways()[..] {
            return Err(format!("{one} and {other} are both set. Allowed: one way to log in"));
        }
        if self.user.is_some() != self.password.is_some() {
            return Err(
                "only one of NATS_USER and NATS_PASSWORD is set. Allowed: both or neither".into()
            );
        }
        // A program that gives the library a URL with a login means that one, whatever its environment has.
        match urls.iter().find_map(login_in) {
            Some((user, Some(password))) => return Ok(options.user_and_password(user, password)),
            Some((token, None)) => return Ok(options.token(token)),
            None => {}
        }
        Ok(match self {
            Self { creds_file: Some(path), .. } => {
                sign_with_creds(path, &[])?;
                // Read at each connection, which a server forces when the last JWT expires.
                let path = path.clone();
                ConnectOptions::with_auth_callback(move |nonce| {
                    ready(sign_with_creds(&path, &nonce).map_err(AuthError::new))
                })
            }
            Self { nkey: Some(Secret(nkey)), .. } => options.nkey(seed(nkey)?),
            Self { token: Some(Secret(token)), .. } => options.token(token.clone()),
            Self { user: Some(user), password: Some(Secret(password)), .. } => {
                options.user_and_password(user.clone(), password.clone())
            }
            _ => options,
        })
    }

    /// The files are read again at each reconnection, so renewed certificates need no restart.
    fn with_tls(&self, mut options: ConnectOptions) -> Result<ConnectOptions, String> {
        let pem = |name, path: &PathBuf, label: &str| match text_of(name, path)?
            .contains(&format!("{label}-----"))
        {
            true => Ok(path.clone()),
            false => {
                Err(unusable(name, path, &format!("it holds no {} in PEM", label.to_lowercase())))
            }
        };
        if let Some(path) = &self.ca_file {
            options = options
                .add_root_certificates(pem("NATS_CA", path, "CERTIFICATE")?)
                .require_tls(true);
        }
        match (&self.cert_file, &self.key_file) {
            (Some(cert), Some(key)) => {
                let (cert, key) =
                    (pem("NATS_CERT", cert, "CERTIFICATE")?, pem("NATS_KEY", key, "PRIVATE KEY")?);
                Ok(options.add_client_certificate(cert, key).require_tls(true))
            }
            (None, None) => Ok(options),
            _ => Err("only one of NATS_CERT and NATS_KEY is set. Allowed: both or neither".into()),
        }
    }
}

/// The user and the password in a URL, or with no password its token.
fn login_in(url: &Url) -> Option<(String, Option<String>)> {
    let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    (!url.username().is_empty()).then(|| (decoded(url.username()), url.password().map(decoded)))
}

fn sign_with_creds(path: &Path, nonce: &[u8]) -> Result<Auth, String> {
    let (text, mut auth) = (text_of("NATS_CREDS", path)?, Auth::new());
    let is_jwt = |word: &&str| word.starts_with("eyJ") && word.split('.').count() == 3;
    auth.jwt = text.split_whitespace().find(is_jwt).map(str::to_owned);
    auth.signature =
        seed_in(&text).and_then(|seed| nkeys::KeyPair::from_seed(&seed).ok()?.sign(nonce).ok());
    match auth.jwt.is_some() && auth.signature.is_some() {
        true => Ok(auth),
        false => Err(unusable("NATS_CREDS", path, "it holds no user JWT and seed")),
    }
}

fn seed_in(text: &str) -> Option<String> {
    let is_seed = |word: &&str| word.starts_with("SU") && nkeys::KeyPair::from_seed(word).is_ok();
    text.split_whitespace().find(is_seed).map(str::to_owned)
}

fn seed(setting: &str) -> Result<String, String> {
    // The setting may be a mistyped seed, so it is not shown even as a path.
    let seed =
        seed_in(setting).or_else(|| seed_in(&text_of("NATS_NKEY", Path::new(setting)).ok()?));
    seed.ok_or("NATS_NKEY is not valid. Allowed: a user's seed, which starts with SU, or the path of a readable file that holds one".into())
}

fn text_of(name: &str, path: &Path) -> Result<String, String> {
    files::read_text(path, MAX_FILE_MIB).map_err(|error| unusable(name, path, &error.to_string()))
}

fn unusable(name: &str, path: &Path, why: &str) -> String {
    let path = path.to_string_lossy();
    // The file's content is sometimes put in the place of its path.
    if path.contains("-----")
        || path.contains('\n')
        || (!path.contains(['/', '.']) && path.len() > 40)
    {
        return format!("{name} is not valid. Allowed: the path of a file, and not its content");
    }
    format!("{name}={} cannot be used: {why}", excerpt(&path))
}
