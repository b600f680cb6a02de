//! The one table of settings: each variable's name, what it allows, and its default.

use std::net::SocketAddr;
use std::time::Duration;

use reqwest::header::{HeaderMap, HeaderName};
use url::Url;

use super::RawSettings;
use super::parse::{self, HistoryPlace, Parser, Variable};
use crate::archive::{Location, S3Login};
use crate::chain::checks::{Level, Signers};
use crate::layout::{ApiVersion, Buckets};
use crate::reader::nats::Access;
use crate::republisher::{RepublishSettings, Scope, StartBlock};
use crate::serve::http::Origins;
use crate::streams::{self, StreamDef};
use crate::util::{http, text, urls};
use crate::values::Height;

/// Two of them add up to a number that JavaScript still reads exactly.
const MAX_COUNT: u64 = 999_999_999_999_999;

pub(super) const ALLOW_REPUBLISHING: &str = "ALLOW_REPUBLISHING";

/// Declares the struct that `envy` fills, and `NAMES`, the list of its fields. `envy` gives a variable to
/// the field of its name in small letters.
macro_rules! texts {
    ($texts:ident: $($name:ident)*) => {
        #[derive(Default, serde::Deserialize)]
        #[deny(non_snake_case, reason = "a field in capitals would never be filled")]
        struct $texts {
            $($name: Option<String>,)*
        }

        impl $texts {
            const NAMES: &[&str] = &[$(stringify!($name)),*];
        }
    };
}

fn variable(prefix: &str, field: &str, text: Option<String>) -> Variable {
    Variable { name: format!("{prefix}{}", field.to_ascii_uppercase()), text }
}

/// A row is `field: Type = variable as how(allowed) or default`, where `how` is a method of [`Parser`].
macro_rules! settings {
    ($($field:ident: $type:ty = $name:ident as $how:ident($allowed:expr) $(or $default:expr)?;)*) => {
        /// All that a process is told, checked. Only `republish` can change without a restart.
        #[derive(Clone)]
        pub struct Settings {
            $(pub $field: $type,)*
            pub nats_access: Access,
            pub republish: RepublishSettings,
            pub source: RawSettings,
        }

        texts!(FixedTexts: $($name)*);

        pub(super) fn read(parser: &mut Parser<'_>, source: RawSettings) -> Settings {
            let texts: FixedTexts = parser.texts("");
            Settings {
                $($field: parser.$how(variable("", stringify!($name), texts.$name), $allowed)$(.unwrap_or_else(|| $default))?,)*
                nats_access: Access::default().or_variables(|name| parser.variables.get(name).cloned()),
                republish: read_republish(parser),
                source,
            }
        }
    };
}

settings! {
    node_urls: Vec<Url> = fuel_node_url as urls(parse::node_url) or Vec::new();
    node_headers: HeaderMap = fuel_node_header as secret(http::headers) or HeaderMap::new();
    node_page_blocks: u32 = node_page_blocks as number(1..=1_000) or 10;
    node_parallel_pages: usize = node_parallel_pages as number(1..=256) or 32;
    history: Vec<HistoryPlace> = history_url as secret(parse::history) or Vec::new();
    block_checks: Level = block_checks as value(parse::checks) or Level::Strict;
    block_signers: Signers = block_signers as value(str::parse) or Signers::Unset;
    service_url: Option<Url> = fuelcast_url as secret(urls::service);
    service_headers: HeaderMap = fuelcast_header as secret(http::headers) or HeaderMap::new();
    nats_urls: Vec<Url> = nats_url as urls(urls::nats) or urls::nats("nats://127.0.0.1:4222").into_iter().collect();
    nats_replicas: u8 = nats_replicas as number(1..=5) or 1;
    bucket_max_bytes: Option<u64> = bucket_max_bytes as value(parse::size);
    bucket_prefix: String = bucket_prefix as value(parse::prefix) or Buckets::DEFAULT_PREFIX.into();
    api_version: ApiVersion = api_version as value(parse::api_version) or ApiVersion::CURRENT;
    streams: Vec<StreamDef> = streams as value(parse::streams) or streams::ALL.to_vec();
    start_block: Option<StartBlock> = start_block as value(parse::start_block);
    retention_blocks: Option<Height> = retention_blocks as number(1..=Height::MAX);
    retention_records: Option<u64> = retention_records as number(1..=MAX_COUNT);
    archive: Option<Location> = archive_url as secret(Location::parse);
    archive_login: S3Login = archive_s3_login as value(parse::s3_login) or S3Login::Keys;
    archive_grace: Duration = archive_grace_seconds as seconds(1..=31_536_000) or Duration::from_secs(3_600);
    serves_archive: bool = archive_serve as value(text::boolean) or true;
    max_reorg_depth: u32 = max_reorg_depth as number(0..=Height::MAX) or 1_000;
    lease_lifetime: Duration = lease_seconds as seconds(1..=600) or Duration::from_secs(6);
    audit_blocks_per_minute: u32 = audit_blocks_per_minute as number(0..=1_000_000) or 60;
    max_versions: u32 = max_versions as number(1..=1_000) or 3;
    http_addr: Option<SocketAddr> = http_addr as value(parse::address);
    serve_addr: Option<SocketAddr> = serve_addr as value(parse::address);
    serve_origins: Origins = serve_cors_origins as value(parse::origins) or Origins::Any;
    serve_max_connections: usize = serve_max_connections as number(1..=1_000_000) or 10_000;
    serve_max_per_client: Option<usize> = serve_max_per_client as number(1..=1_000_000);
    serve_client_header: Option<HeaderName> = serve_client_header as value(parse::header_name);
    stuck_after: Duration = stuck_seconds as seconds(1..=86_400) or Duration::from_secs(60);
    logs_json: bool = log_format as value(parse::is_json) or false;
}

/// The variables whose change needs a restart.
pub(super) fn fixed() -> impl Iterator<Item = String> {
    let names = ["ENV_FILE"].iter().chain(FixedTexts::NAMES).chain(&Access::VARIABLES);
    names.map(|name| name.to_ascii_uppercase())
}

/// What follows `ALL_REPUBLISH_`, or a stream's own `X_REPUBLISH_`, in the names of its variables.
pub(super) fn suffixes() -> impl Iterator<Item = String> {
    ScopeTexts::NAMES.iter().map(|name| name.to_ascii_uppercase())
}

/// The same rows for those variables, each of which is named as its field.
macro_rules! scoped_settings {
    ($($field:ident as $how:ident($allowed:expr) $(or $default:expr)?;)*) => {
        texts!(ScopeTexts: $($field)*);

        fn read_scope(parser: &mut Parser<'_>, prefix: &str) -> Scope {
            let texts: ScopeTexts = parser.texts(prefix);
            Scope { $($field: parser.$how(variable(prefix, stringify!($field), texts.$field), $allowed)$(.unwrap_or($default))?,)* }
        }
    };
}

scoped_settings! {
    count as number(0..=MAX_COUNT) or 0;
    start_block as number(parse::HEIGHTS);
    end_block as number(parse::HEIGHTS);
    strategy as value(parse::strategy);
    reason as value(parse::reason);
    min_release as value(parse::release);
}

fn read_republish(parser: &mut Parser<'_>) -> RepublishSettings {
    let text = parser.variables.get(ALLOW_REPUBLISHING).cloned();
    let allow = parser.value(variable("", ALLOW_REPUBLISHING, text), text::boolean).unwrap_or(true);
    let scopes = super::names::scopes().map(|name| {
        let prefix = format!("{name}_REPUBLISH_");
        let scope = read_scope(parser, &prefix);
        if let Some((start, end)) = scope.start_block.zip(scope.end_block).filter(|(start, end)| start > end) {
            parser.problems.push(format!(
                "{prefix}END_BLOCK={end} is below {prefix}START_BLOCK={start}. Allowed: {start} or more, or no end block"
            ));
        }
        (name, scope)
    });
    RepublishSettings { allow, scopes: scopes.collect() }
}
