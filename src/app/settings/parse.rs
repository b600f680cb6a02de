//! Reads single values. Each parser's error says what is allowed.

use std::fmt::Display;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use reqwest::header::HeaderValue;
use semver::Version;
use serde::de::DeserializeOwned;
use url::Url;

use super::Variables;
use crate::archive::{Location, S3Login};
use crate::chain::checks::Level;
use crate::layout::{ApiVersion, Buckets, Strategy};
use crate::republisher::StartBlock;
use crate::serve::http::Origins;
use crate::streams::{self, StreamDef};
use crate::util::text::excerpt;
use crate::util::urls;
use crate::values::{Height, LAST_HEIGHT};

pub const HEIGHTS: RangeInclusive<Height> = 0..=LAST_HEIGHT;

/// A reason is copied into every commit of its job.
const MAX_REASON_BYTES: usize = 4096;

const MAX_HISTORY_PLACES: usize = 16;

type Parsed<T> = Result<T, String>;

/// A variable's name, and its text if it is set.
pub struct Variable {
    pub name: String,
    pub text: Option<String>,
}

/// Parses variables, and collects what is wrong, so that one start shows all of it. Each method gives
/// `None` for a variable that is unset or wrong.
pub struct Parser<'a> {
    pub variables: &'a Variables,
    pub problems: Vec<String>,
}

impl Parser<'_> {
    /// Has `envy` fill a struct with the variables that start with `prefix`.
    ///
    /// The struct's fields are all text. `envy` would stop at the first value of a wrong type, and quote it
    /// even if it is a password.
    pub fn texts<T: DeserializeOwned + Default>(&mut self, prefix: &str) -> T {
        // `envy` ignores case, so it would take another program's `nats_url` for ours.
        let in_capitals = |(name, _): &(String, String)| !name.contains(char::is_lowercase);
        let texts = envy::prefixed(prefix)
            .from_iter(self.variables.clone().into_iter().filter(in_capitals));
        texts.map_err(|error| self.problems.push(error.to_string())).unwrap_or_default()
    }

    /// `parse` takes the name and the text, and its error is the whole message.
    fn read<T>(
        &mut self,
        variable: Variable,
        parse: impl FnOnce(&str, &str) -> Parsed<T>,
    ) -> Option<T> {
        parse(&variable.name, &variable.text?).map_err(|problem| self.problems.push(problem)).ok()
    }

    pub fn value<T>(&mut self, variable: Variable, parse: impl Fn(&str) -> Parsed<T>) -> Option<T> {
        self.read(variable, |name, text| {
            parse(text.trim()).map_err(|allowed| {
                format!("{name}={} is not valid. Allowed: {allowed}", excerpt(text))
            })
        })
    }

    /// The same for a value that must not be shown.
    pub fn secret<T>(
        &mut self,
        variable: Variable,
        parse: impl Fn(&str) -> Parsed<T>,
    ) -> Option<T> {
        self.read(variable, |name, text| {
            parse(text.trim()).map_err(|allowed| format!("{name} is not valid. Allowed: {allowed}"))
        })
    }

    pub fn number<T: FromStr + PartialOrd + Display>(
        &mut self,
        variable: Variable,
        allowed: RangeInclusive<T>,
    ) -> Option<T> {
        self.value(variable, |text| number(text, &allowed))
    }

    pub fn seconds(
        &mut self,
        variable: Variable,
        allowed: RangeInclusive<u64>,
    ) -> Option<Duration> {
        self.number(variable, allowed).map(Duration::from_secs)
    }

    pub fn urls(&mut self, variable: Variable, parse: fn(&str) -> Parsed<Url>) -> Option<Vec<Url>> {
        self.read(variable, |name, text| {
            urls::list(text, parse).map_err(|problem| format!("{name}={problem}"))
        })
    }
}

fn number<T: FromStr + PartialOrd + Display>(text: &str, allowed: &RangeInclusive<T>) -> Parsed<T> {
    let number = text.replace('_', "").parse().ok().filter(|number| allowed.contains(number));
    number.ok_or_else(|| format!("a whole number from {} to {}", allowed.start(), allowed.end()))
}

pub fn size(text: &str) -> Parsed<u64> {
    let bytes = text.replace('_', "").parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64());
    bytes
        .filter(|bytes| (1 << 20..1 << 60).contains(bytes))
        .ok_or_else(|| "a size of 1 MiB or more, such as 10GiB".into())
}

pub fn strategy(text: &str) -> Parsed<Strategy> {
    match text.to_ascii_lowercase().as_str() {
        "delete" | "correctness" => Ok(Strategy::Delete),
        "put" | "availability" => Ok(Strategy::Put),
        _ => Err("delete (or correctness), put (or availability)".into()),
    }
}

pub fn checks(text: &str) -> Parsed<Level> {
    match text.to_ascii_lowercase().as_str() {
        "strict" => Ok(Level::Strict),
        "warn" => Ok(Level::Warn),
        "off" => Ok(Level::Off),
        _ => Err("strict, warn or off".into()),
    }
}

pub fn s3_login(text: &str) -> Parsed<S3Login> {
    match text.to_ascii_lowercase().as_str() {
        "keys" => Ok(S3Login::Keys),
        "role" => Ok(S3Login::Role),
        "anonymous" => Ok(S3Login::Anonymous),
        _ => Err("keys, role or anonymous".into()),
    }
}

pub fn reason(text: &str) -> Parsed<String> {
    (text.len() <= MAX_REASON_BYTES)
        .then(|| text.to_owned())
        .ok_or_else(|| format!("text of up to {MAX_REASON_BYTES} bytes"))
}

pub fn release(text: &str) -> Parsed<Version> {
    let text = text.strip_prefix(['v', 'V']).unwrap_or(text);
    let mut spellings = ["", ".0", ".0.0"].into_iter();
    let release = spellings.find_map(|rest| Version::parse(&format!("{text}{rest}")).ok());
    release.ok_or_else(|| format!("a version of fuelcast, such as {}", env!("CARGO_PKG_VERSION")))
}

pub fn api_version(text: &str) -> Parsed<ApiVersion> {
    text.parse().map_err(|_| "two numbers, such as 0.1, v0.1 or 0_1".into())
}

pub fn prefix(text: &str) -> Parsed<String> {
    Buckets::is_valid_prefix(text)
        .then(|| text.to_owned())
        .ok_or_else(|| Buckets::PREFIX_RULE.into())
}

pub fn start_block(text: &str) -> Parsed<StartBlock> {
    if text.eq_ignore_ascii_case("latest") {
        return Ok(StartBlock::Latest);
    }
    number(text, &HEIGHTS).map(StartBlock::At).map_err(|allowed| format!("`latest`, or {allowed}"))
}

pub fn streams(text: &str) -> Parsed<Vec<StreamDef>> {
    let names: Vec<&str> =
        text.split([',', ';', ' ', '\t', '\n', '\r']).filter(|name| !name.is_empty()).collect();
    let is_all = |name: &str| name.eq_ignore_ascii_case("all");
    if names.is_empty() || names.iter().any(|name| !is_all(name) && streams::named(name).is_none())
    {
        return Err(format!("`all`, or some of {}", streams::names()));
    }
    let is_named = |stream: &&StreamDef| {
        names.iter().any(|name| is_all(name) || stream.name.eq_ignore_ascii_case(name))
    };
    Ok(streams::ALL.iter().filter(is_named).copied().collect())
}

pub fn node_url(text: &str) -> Parsed<Url> {
    let allowed =
        "an http:// or https:// URL such as http://127.0.0.1:4000, or several with commas between";
    // A bare word is more likely a mistake than a node on port 80.
    let mut url = urls::with_scheme(text, &["http", "https"])
        .filter(|_| text.contains(':'))
        .ok_or(allowed)?;
    let path = url.path().trim_end_matches('/').to_owned();
    url.set_path(&match path {
        path if path.ends_with("/graphql") => path,
        path => format!("{}/v1/graphql", path.strip_suffix("/v1").unwrap_or(&path)),
    });
    Ok(url)
}

/// One entry of `HISTORY_URL`.
#[derive(Clone, PartialEq, Eq)]
pub enum HistoryPlace {
    Service(Url),
    Archive(Location),
}

pub fn history(text: &str) -> Parsed<Vec<HistoryPlace>> {
    let place = |text: &str| match text.split_once("://") {
        Some((scheme, _)) if scheme.to_ascii_lowercase().starts_with("http") => {
            urls::service(text).ok().map(HistoryPlace::Service)
        }
        _ => Location::parse(text).ok().map(HistoryPlace::Archive),
    };
    let entries = text.split([',', '\n']).map(str::trim).filter(|entry| !entry.is_empty());
    let places: Option<Vec<_>> = entries.map(place).collect();
    places.filter(|places| (1..=MAX_HISTORY_PLACES).contains(&places.len())).ok_or_else(|| {
        format!(
            "up to {MAX_HISTORY_PLACES} places with commas between, each the http:// or https:// URL of a `fuelcast serve`, \
             or an archive: a folder, file:///path or s3://bucket/prefix"
        )
    })
}

pub fn address(text: &str) -> Parsed<SocketAddr> {
    let address =
        match text.strip_prefix("http://").unwrap_or(text).trim_end_matches('/').rsplit_once(':') {
            Some(("", port)) => format!("0.0.0.0:{port}"),
            Some(("localhost", port)) => format!("127.0.0.1:{port}"),
            Some((host, port)) => format!("{host}:{port}"),
            None => String::new(),
        };
    address.parse().map_err(|_| "an IP address and a port, such as 127.0.0.1:8080".into())
}

pub fn origins(text: &str) -> Parsed<Origins> {
    // A browser sends its page's origin in one spelling, with no path and no usual port.
    let origin = |text: &str| {
        let url = Url::parse(text).ok().filter(|url| url.has_host() && url.path().len() < 2)?;
        let origin = &url[..url::Position::BeforePath];
        HeaderValue::from_str(origin).ok().filter(|_| !origin.contains(['*', '@']))
    };
    let listed = text.split([',', ' ']).filter(|origin| !origin.is_empty()).map(origin);
    match text.to_ascii_lowercase().as_str() {
        "*" => Some(Origins::Any),
        "none" => Some(Origins::Only(Vec::new())),
        _ => listed.collect::<Option<_>>().map(Origins::Only),
    }
    .ok_or_else(|| "*, none, or origins such as https://dapp.example with commas between".into())
}

pub fn header_name(text: &str) -> Parsed<reqwest::header::HeaderName> {
    text.parse().map_err(|_| "the name of a header, such as X-Forwarded-For".into())
}

pub fn is_json(text: &str) -> Parsed<bool> {
    match text.to_ascii_lowercase().as_str() {
        "json" => Ok(true),
        "text" | "plain" | "pretty" | "human" => Ok(false),
        _ => Err("text or json".into()),
    }
}
