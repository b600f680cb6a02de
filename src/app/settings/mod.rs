//! Settings: read from the environment and `ENV_FILE`, checked, and read again while running.

mod dotenv;
mod env_file;
mod names;
mod parse;
mod reload;
mod table;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

pub use self::parse::HistoryPlace;
use self::parse::Parser;
pub use self::reload::EnvFileFollower;
pub use self::table::Settings;
use crate::layout::Buckets;
use crate::republisher::Window;

/// Variables by name. None is empty.
pub type Variables = BTreeMap<String, String>;

/// Everything that is wrong with the settings, a line each.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct SettingsError(Vec<String>);

impl fmt::Display for SettingsError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("\n"))
    }
}

/// The variables before they are parsed, and where they came from, so that they can be read again.
#[derive(Clone)]
pub struct RawSettings {
    environment: Variables,
    env_file: Option<PathBuf>,
    from_file: Variables,
}

impl RawSettings {
    pub(super) fn merged(&self) -> Variables {
        self.environment.clone().into_iter().chain(self.from_file.clone()).collect()
    }

    /// The variables with what `ENV_FILE` holds now. `None` without such a file, or if it is broken.
    pub(super) fn read_again(&self) -> Option<Variables> {
        let from_file = env_file::read(self.env_file.as_deref()?).ok()?;
        Some(Self { from_file, ..self.clone() }.merged())
    }

    pub fn is_set(&self, name: &str) -> bool {
        self.environment.contains_key(name) || self.from_file.contains_key(name)
    }

    pub fn warn_of_unused(&self) {
        let known = names::all();
        let unused = self.from_file.keys().filter(|name| {
            !(known.contains(name) || name.starts_with("AWS_")) || *name == "ENV_FILE"
        });
        let unused: Vec<&str> = unused.map(String::as_str).collect();
        if !unused.is_empty() {
            tracing::warn!(
                "ENV_FILE sets what fuelcast does not read there: {}",
                crate::util::text::excerpt(&unused.join(", "))
            );
        }
    }
}

/// The process's environment, without empty values.
pub fn environment() -> Variables {
    let text = |bytes: std::ffi::OsString| bytes.to_string_lossy().trim().to_owned();
    std::env::vars_os()
        .map(|(name, value)| (text(name), text(value)))
        .filter(|(_, value)| !value.is_empty())
        .collect()
}

impl Settings {
    /// Reads `environment`, and over it the `ENV_FILE` that it names.
    pub fn load(environment: Variables) -> Result<Self, SettingsError> {
        Self::checked(Self::read(environment)?)
    }

    /// The same for a command that only reads records. With `FUELCAST_URL` it ignores all that is set for NATS.
    pub fn load_for_client(environment: Variables) -> Result<Self, SettingsError> {
        let mut source = Self::read(environment)?;
        if source.is_set("FUELCAST_URL") {
            source.environment.retain(|name, _| !name.starts_with("NATS_"));
            source.from_file.retain(|name, _| !name.starts_with("NATS_"));
        }
        Self::checked(source)
    }

    fn read(environment: Variables) -> Result<RawSettings, SettingsError> {
        // `docker run --env-file` passes quotes on as part of the value.
        let unquoted = environment
            .into_iter()
            .map(|(name, value)| (name, dotenv::unquoted(&value).to_owned()));
        let environment: Variables = unquoted.filter(|(_, value)| !value.is_empty()).collect();
        let env_file = environment.get("ENV_FILE").map(PathBuf::from);
        let from_file = env_file.as_deref().map(env_file::read).transpose()?.unwrap_or_default();
        Ok(RawSettings { environment, env_file, from_file })
    }

    fn checked(source: RawSettings) -> Result<Self, SettingsError> {
        let settings = Self::parse(source)?;
        let (access, urls) = (&settings.nats_access, &settings.nats_urls);
        let checked = access.options(urls).and_then(|_| access.check_one_login(urls));
        checked.map_err(|problem| SettingsError(vec![problem]))?;
        Ok(settings)
    }

    fn parse(source: RawSettings) -> Result<Self, SettingsError> {
        let variables = source.merged();
        let mut parser = Parser { problems: names::near_misses(&variables), variables: &variables };
        let settings = table::read(&mut parser, source);
        if parser.problems.is_empty() { Ok(settings) } else { Err(SettingsError(parser.problems)) }
    }

    pub fn buckets(&self) -> Buckets {
        Buckets { prefix: self.bucket_prefix.clone(), version: self.api_version }
    }

    pub fn window(&self) -> Window {
        match (self.retention_blocks, self.retention_records) {
            (None, None) if self.archive.is_some() => Window::USUAL,
            // A stream with few records still has its blocks archived in the end.
            (None, records) if self.archive.is_some() => Window { records, ..Window::USUAL },
            (blocks, records) => Window { blocks, records },
        }
    }

    pub fn stream_names(&self) -> Vec<&'static str> {
        self.streams.iter().map(|stream| stream.name).collect()
    }

    /// For the commands that read a node.
    pub fn require_node(&self) -> Result<(), SettingsError> {
        let missing = "FUEL_NODE_URL is not set. Allowed: a node's URL, such as http://127.0.0.1:4000, or several with commas between";
        if self.node_urls.is_empty() { Err(SettingsError(vec![missing.into()])) } else { Ok(()) }
    }
}
