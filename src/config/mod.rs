//! Settings: read from the environment and `ENV_FILE`, checked, and read again while running.

mod connect;
mod dotenv;
mod env_file;
mod names;
mod parse;
mod reload;
mod republish;

use std::collections::BTreeMap;
use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use reqwest::header::HeaderMap;
use serde::Deserialize;
use url::Url;

#[cfg(feature = "internals")]
pub use self::names::all as variable_names;
use self::parse::Problems;
pub use self::reload::follow_env_file;
pub use self::republish::{ALL_STREAMS, RepublishSettings, Scope};
use crate::layout::{ApiVersion, Buckets};
use crate::reader::nats::Access;
use crate::streams::{self, StreamDef};
use crate::values::Height;

pub const DEFAULT_HTTP_ADDR: SocketAddr =
    SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 8080);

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StartBlock {
    At(Height),
    Latest,
}

#[derive(Clone)]
pub struct Settings {
    /// Empty if `FUEL_NODE_URL` is not set.
    pub node_urls: Vec<Url>,
    pub node_headers: HeaderMap,
    pub node_page_blocks: u32,
    pub node_parallel_pages: usize,
    pub nats_urls: Vec<Url>,
    pub nats_access: Access,
    pub nats_replicas: u8,
    pub buckets: Buckets,
    pub streams: Vec<StreamDef>,
    pub start_block: Option<StartBlock>,
    pub retention_blocks: Option<Height>,
    pub max_reorg_depth: u32,
    pub lease_lifetime: Duration,
    pub audit_blocks_per_minute: u32,
    pub max_versions: u32,
    /// `None` if `HTTP_ADDR` is not set.
    pub http_addr: Option<SocketAddr>,
    pub stuck_after: Duration,
    pub logs_json: bool,
    pub republish: RepublishSettings,
    pub source: Source,
}

/// Where the settings came from, so that they can be read again.
#[derive(Clone)]
pub struct Source {
    environment: Variables,
    env_file: Option<PathBuf>,
    from_file: Variables,
}

impl Source {
    fn merged(&self) -> Variables {
        self.environment.clone().into_iter().chain(self.from_file.clone()).collect()
    }

    pub fn is_set(&self, name: &str) -> bool {
        self.environment.contains_key(name) || self.from_file.contains_key(name)
    }

    pub fn warn_of_unused(&self) {
        let known = names::all();
        let unused =
            self.from_file.keys().filter(|name| !known.contains(name) || *name == "ENV_FILE");
        let unused: Vec<&str> = unused.map(String::as_str).collect();
        if !unused.is_empty() {
            tracing::warn!(
                "ENV_FILE sets what fuelcast does not read there: {}",
                crate::text::excerpt(&unused.join(", "))
            );
        }
    }
}

/// As text, so that an error can name the variable, its value and what is allowed.
#[derive(Default, Deserialize)]
struct Text {
    fuel_node_url: Option<String>,
    node_page_blocks: Option<String>,
    node_parallel_pages: Option<String>,
    nats_url: Option<String>,
    nats_replicas: Option<String>,
    api_version: Option<String>,
    bucket_prefix: Option<String>,
    streams: Option<String>,
    start_block: Option<String>,
    retention_blocks: Option<String>,
    max_reorg_depth: Option<String>,
    lease_seconds: Option<String>,
    audit_blocks_per_minute: Option<String>,
    max_versions: Option<String>,
    http_addr: Option<String>,
    stuck_seconds: Option<String>,
    log_format: Option<String>,
    fuel_node_header: Option<String>,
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
        // `docker run --env-file` passes quotes on as part of the value.
        let unquoted = environment
            .into_iter()
            .map(|(name, value)| (name, dotenv::unquoted(&value).to_owned()));
        let environment: Variables = unquoted.filter(|(_, value)| !value.is_empty()).collect();
        let env_file = environment.get("ENV_FILE").map(PathBuf::from);
        let from_file = env_file.as_deref().map(env_file::read).transpose()?.unwrap_or_default();
        let settings = Self::parse(Source { environment, env_file, from_file })?;
        settings
            .nats_access
            .options(&settings.nats_urls)
            .map_err(|problem| SettingsError(vec![problem]))?;
        Ok(settings)
    }

    fn parse(source: Source) -> Result<Self, SettingsError> {
        let mut variables = source.merged();
        let mut problems = Problems(names::near_misses(&variables));
        // envy ignores case, and would take `streams` for a second `STREAMS`.
        let known = names::all();
        variables.retain(|name, _| known.contains(name));
        let text: Text = problems.envy(envy::from_iter(variables.clone()));

        let nats_url = text.nats_url.or_else(|| Some("nats://127.0.0.1:4222".into()));
        let settings = Self {
            node_urls: problems.urls("FUEL_NODE_URL", text.fuel_node_url, parse::node_url),
            node_headers: problems
                .secret("FUEL_NODE_HEADER", text.fuel_node_header, parse::headers)
                .unwrap_or_default(),
            nats_access: Access::default().or_variables(|name| variables.get(name).cloned()),
            node_page_blocks: problems
                .number("NODE_PAGE_BLOCKS", text.node_page_blocks, 1..=1_000)
                .unwrap_or(10),
            node_parallel_pages: problems
                .number("NODE_PARALLEL_PAGES", text.node_parallel_pages, 1..=256)
                .unwrap_or(32),
            nats_urls: problems.urls("NATS_URL", nats_url, crate::urls::nats),
            nats_replicas: problems.number("NATS_REPLICAS", text.nats_replicas, 1..=5).unwrap_or(1),
            buckets: Buckets {
                prefix: problems
                    .value("BUCKET_PREFIX", text.bucket_prefix, parse::prefix)
                    .unwrap_or(Buckets::DEFAULT_PREFIX.into()),
                version: problems
                    .value("API_VERSION", text.api_version, parse::api_version)
                    .unwrap_or(ApiVersion::CURRENT),
            },
            streams: problems
                .value("STREAMS", text.streams, parse::streams)
                .unwrap_or(streams::ALL.to_vec()),
            start_block: problems.value("START_BLOCK", text.start_block, parse::start_block),
            retention_blocks: problems.number(
                "RETENTION_BLOCKS",
                text.retention_blocks,
                1..=Height::MAX,
            ),
            max_reorg_depth: problems
                .number("MAX_REORG_DEPTH", text.max_reorg_depth, 0..=Height::MAX)
                .unwrap_or(1_000),
            lease_lifetime: Duration::from_secs(
                problems.number("LEASE_SECONDS", text.lease_seconds, 1..=600).unwrap_or(6),
            ),
            audit_blocks_per_minute: problems
                .number("AUDIT_BLOCKS_PER_MINUTE", text.audit_blocks_per_minute, 0..=1_000_000)
                .unwrap_or(60),
            max_versions: problems
                .number("MAX_VERSIONS", text.max_versions, 1..=1_000)
                .unwrap_or(3),
            http_addr: problems.value("HTTP_ADDR", text.http_addr, parse::address),
            stuck_after: Duration::from_secs(
                problems.number("STUCK_SECONDS", text.stuck_seconds, 1..=86_400).unwrap_or(60),
            ),
            logs_json: problems
                .value("LOG_FORMAT", text.log_format, parse::is_json)
                .unwrap_or(false),
            republish: RepublishSettings::parse(&variables, &mut problems),
            source,
        };
        if problems.0.is_empty() { Ok(settings) } else { Err(SettingsError(problems.0)) }
    }

    /// For the commands that read a node.
    pub fn require_node(&self) -> Result<(), SettingsError> {
        let missing = "FUEL_NODE_URL is not set. Allowed: a node's URL, such as http://127.0.0.1:4000, or several with commas between";
        if self.node_urls.is_empty() { Err(SettingsError(vec![missing.into()])) } else { Ok(()) }
    }
}
