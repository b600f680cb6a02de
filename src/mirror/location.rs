//! Which database a URL names.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use sqlx::ConnectOptions;
use sqlx::postgres::PgConnectOptions;

use crate::util::text::excerpt;

#[derive(Clone)]
pub enum Location {
    Sqlite(PathBuf),
    Postgres(Box<PgConnectOptions>),
}

impl FromStr for Location {
    type Err = String;

    /// The error never repeats the text, which may hold a password.
    fn from_str(text: &str) -> Result<Self, String> {
        let invalid = || {
            "the URL is not valid. Allowed: sqlite://PATH, or postgres://USER:PASSWORD@HOST/DATABASE with other characters than letters and digits percent-encoded".to_owned()
        };
        let text = text.trim();
        let path = match text
            .split_once(':')
            .map(|(scheme, rest)| (scheme.to_ascii_lowercase(), rest))
        {
            Some((scheme, _)) if scheme == "postgres" || scheme == "postgresql" => {
                // An `@` after the host is the end of a password that has an unencoded `/`, `?` or `#`.
                let url = url::Url::parse(text)
                    .ok()
                    .filter(|url| !url.path().contains('@') && url.fragment().is_none());
                let options = url
                    .and_then(|url| PgConnectOptions::from_url(&url).ok())
                    .ok_or_else(invalid)?;
                return Ok(Self::Postgres(Box::new(options)));
            }
            Some((scheme, rest)) if scheme == "sqlite" => rest.strip_prefix("//").unwrap_or(rest),
            // Any other bare word is more likely a stream's name than a file's.
            None if [".db", ".sqlite", ".sqlite3"].iter().any(|end| text.ends_with(end)) => text,
            _ => return Err(invalid()),
        };
        match path.strip_suffix("?mode=rwc").unwrap_or(path) {
            ":memory:" => Err(invalid()),
            path => std::path::absolute(path).map(Self::Sqlite).map_err(|_| invalid()),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&excerpt(&match self {
            Self::Sqlite(path) => path.display().to_string(),
            Self::Postgres(to) => format!(
                "postgres://{}:{}/{}",
                to.get_host(),
                to.get_port(),
                to.get_database().unwrap_or_default()
            ),
        }))
    }
}
