//! Which database a URL names.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use super::conninfo::Conninfo;
use crate::util::text::excerpt;

#[derive(Clone)]
pub enum DatabaseUrl {
    Sqlite(PathBuf),
    Postgres(Conninfo),
}

pub(super) fn invalid() -> String {
    "the URL is not valid. Allowed: sqlite://PATH, postgres://USER:PASSWORD@HOST/DATABASE with other characters than letters and digits percent-encoded, or `host=… dbname=…`".to_owned()
}

impl FromStr for DatabaseUrl {
    type Err = String;

    /// The error never repeats the text, which may hold a password.
    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let postgres =
            || Conninfo::parse(text, |name| std::env::var(name).ok()).map(Self::Postgres);
        let path = match text
            .split_once(':')
            .map(|(scheme, rest)| (scheme.to_ascii_lowercase(), rest))
        {
            Some((scheme, _)) if scheme == "postgres" || scheme == "postgresql" => {
                return postgres();
            }
            Some((scheme, rest)) if scheme == "sqlite" => rest.strip_prefix("//").unwrap_or(rest),
            // Any other bare word is more likely a stream's name than a file's.
            None if [".db", ".sqlite", ".sqlite3"].iter().any(|end| text.ends_with(end)) => text,
            _ if text.split_once('=').is_some_and(|(key, _)| !key.contains([':', '/'])) => {
                return postgres();
            }
            _ => return Err(invalid()),
        };
        match path.strip_suffix("?mode=rwc").unwrap_or(path) {
            ":memory:" => Err(invalid()),
            path => std::path::absolute(path).map(Self::Sqlite).map_err(|_| invalid()),
        }
    }
}

impl fmt::Display for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&excerpt(&match self {
            Self::Sqlite(path) => path.display().to_string(),
            Self::Postgres(to) => to.to_string(),
        }))
    }
}
