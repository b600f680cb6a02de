//! The one table of settings: each variable's name, what it allows, and its default.

use std::net::SocketAddr;
use std::time::Duration;

use reqwest::header::{HeaderMap, HeaderName};
use url::Url;

use super::Source;
use super::parse::{self, Reader};
use crate::archive::{Location, S3Login};
use crate::chain::checks::{Level, Signers};
use crate::layout::{ApiVersion, Buckets};
use crate::reader::nats::Access;
use crate::republisher::{RepublishSettings, Scope, StartBlock};
use crate::serve::http::Origins;
use crate::streams::{self, StreamDef};
use crate::util::{text, urls};
use crate::values::Height;

/// Two of them add up to a number that JavaScript still reads exactly.
const MAX_COUNT: u64 = 999_999_999_999_999;

pub(super) const ALLOW_REPUBLISHING: &str = "ALLOW_REPUBLISHING";

/// A row is `field: Type = VARIABLE as how(allowed) or default`, where `how` is a method of [`Reader`].
macro_rules! settings {
    ($($field:ident: $type:ty = $name:ident as $how:ident($allowed:expr) $(or $default:expr)?;)*) => {
        /// All that a process is told, checked. Only `republish` can change without a restart.
        #[derive(Clone)]
        pub struct Settings {
            $(pub $field: $type,)*
            pub nats_access: Access,
            pub republish: RepublishSettings,
            pub source: Source,
        }

        /// The variables whose change needs a restart.
        pub(super) fn fixed() -> impl Iterator<Item = &'static str> {
            ["ENV_FILE", $(stringify!($name)),*].into_iter().chain(Access::VARIABLES)
        }

        pub(super) fn read(reader: &mut Reader<'_>, source: Source) -> Settings {
            Settings {
                $($field: reader.$how(stringify!($name), $allowed)$(.unwrap_or_else(|| $default))?,)*
                nats_access: Access::default().or_variables(|name| reader.variables.get(name).cloned()),
                republish: read_republish(reader),
                source,
            }
        }
    };
}

settings! {
    node_urls: Vec<Url> = FUEL_NODE_URL as urls(parse::node_url) or Vec::new();
    node_headers: HeaderMap = FUEL_NODE_HEADER as secret(parse::headers) or HeaderMap::new();
    node_page_blocks: u32 = NODE_PAGE_BLOCKS as number(1..=1_000) or 10;
    node_parallel_pages: usize = NODE_PARALLEL_PAGES as number(1..=256) or 32;
    block_checks: Level = BLOCK_CHECKS as value(parse::checks) or Level::Strict;
    block_signers: Signers = BLOCK_SIGNERS as value(str::parse) or Signers::Usual;
    nats_urls: Vec<Url> = NATS_URL as urls(urls::nats) or urls::nats("nats://127.0.0.1:4222").into_iter().collect();
    nats_replicas: u8 = NATS_REPLICAS as number(1..=5) or 1;
    bucket_max_bytes: Option<u64> = BUCKET_MAX_BYTES as value(parse::size);
    bucket_prefix: String = BUCKET_PREFIX as value(parse::prefix) or Buckets::DEFAULT_PREFIX.into();
    api_version: ApiVersion = API_VERSION as value(parse::api_version) or ApiVersion::CURRENT;
    streams: Vec<StreamDef> = STREAMS as value(parse::streams) or streams::ALL.to_vec();
    start_block: Option<StartBlock> = START_BLOCK as value(parse::start_block);
    retention_blocks: Option<Height> = RETENTION_BLOCKS as number(1..=Height::MAX);
    retention_records: Option<u64> = RETENTION_RECORDS as number(1..=MAX_COUNT);
    archive: Option<Location> = ARCHIVE_URL as secret(Location::parse);
    archive_login: S3Login = ARCHIVE_S3_LOGIN as value(parse::s3_login) or S3Login::Keys;
    archive_grace: Duration = ARCHIVE_GRACE_SECONDS as seconds(1..=31_536_000) or Duration::from_secs(3_600);
    serves_archive: bool = ARCHIVE_SERVE as value(text::boolean) or true;
    max_reorg_depth: u32 = MAX_REORG_DEPTH as number(0..=Height::MAX) or 1_000;
    lease_lifetime: Duration = LEASE_SECONDS as seconds(1..=600) or Duration::from_secs(6);
    audit_blocks_per_minute: u32 = AUDIT_BLOCKS_PER_MINUTE as number(0..=1_000_000) or 60;
    max_versions: u32 = MAX_VERSIONS as number(1..=1_000) or 3;
    http_addr: Option<SocketAddr> = HTTP_ADDR as value(parse::address);
    serve_addr: Option<SocketAddr> = SERVE_ADDR as value(parse::address);
    serve_origins: Origins = SERVE_CORS_ORIGINS as value(parse::origins) or Origins::Any;
    serve_max_connections: usize = SERVE_MAX_CONNECTIONS as number(1..=1_000_000) or 10_000;
    serve_max_per_client: Option<usize> = SERVE_MAX_PER_CLIENT as number(1..=1_000_000);
    serve_client_header: Option<HeaderName> = SERVE_CLIENT_HEADER as value(parse::header_name);
    stuck_after: Duration = STUCK_SECONDS as seconds(1..=86_400) or Duration::from_secs(60);
    logs_json: bool = LOG_FORMAT as value(parse::is_json) or false;
}

/// The same rows, for the variables that follow `ALL_REPUBLISH_` or a stream's own `X_REPUBLISH_`.
macro_rules! scoped_settings {
    ($($field:ident = $suffix:ident as $how:ident($allowed:expr) $(or $default:expr)?;)*) => {
        pub(super) const SUFFIXES: &[&str] = &[$(stringify!($suffix)),*];

        fn read_scope(reader: &mut Reader<'_>, prefix: &str) -> Scope {
            let name = |suffix: &str| format!("{prefix}{suffix}");
            Scope { $($field: reader.$how(&name(stringify!($suffix)), $allowed)$(.unwrap_or($default))?,)* }
        }
    };
}

scoped_settings! {
    count = COUNT as number(0..=MAX_COUNT) or 0;
    start_block = START_BLOCK as number(parse::HEIGHTS);
    end_block = END_BLOCK as number(parse::HEIGHTS);
    strategy = STRATEGY as value(parse::strategy);
    reason = REASON as value(parse::reason);
    min_release = MIN_RELEASE as value(parse::release);
}

fn read_republish(reader: &mut Reader<'_>) -> RepublishSettings {
    let allow = reader.value(ALLOW_REPUBLISHING, text::boolean).unwrap_or(true);
    let scopes = super::names::scopes().map(|name| {
        let prefix = format!("{name}_REPUBLISH_");
        let scope = read_scope(reader, &prefix);
        if let Some((start, end)) = scope.start_block.zip(scope.end_block).filter(|(start, end)| start > end) {
            reader.problems.push(format!(
                "{prefix}END_BLOCK={end} is below {prefix}START_BLOCK={start}. Allowed: {start} or more, or no end block"
            ));
        }
        (name, scope)
    });
    RepublishSettings { allow, scopes: scopes.collect() }
}
