//! The page at the service's own address: what is held, links that answer, and commands that read from here.
//!
//! Anyone may see it, so it shows nothing of the publishers, whose problems name nodes and stores.

use std::sync::Arc;
use std::time::Duration;

use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures::future::try_join_all;
use maud::{Markup, html};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use super::problem::{Code, Problem};
use super::{Service, routes};
use crate::chain::checks::MAINNET_CHAIN_ID;
use crate::client::{Client, Error, Query};
use crate::layout::{LastPublished, VersionInfo};
use crate::ops::status::{HeightLine, Place};
use crate::reader::stored;
use crate::streams::records::{AnyRecord, Output, OutputKind};
use crate::streams::{self, Filter};
use crate::telemetry::html::{self, height_key, height_line};
use crate::util::dates;
use crate::values::{Height, HeightRange, Order, Ranges};

/// However many ask, NATS is read once in this time.
const KEEP_FOR: Duration = Duration::from_secs(1);
const MAX_WAIT: Duration = Duration::from_secs(3);
/// The links and commands reach back this many blocks, so that they answer soon on any chain.
const RECENT_BLOCKS: Height = 1_000;

#[derive(Default)]
pub struct FrontPage(Mutex<Option<(Instant, Reading)>>);

type Reading = Result<Arc<Holdings>, Problem>;

struct Holdings {
    streams: Vec<(&'static str, LastPublished)>,
    /// A recent coin, whose transaction and owner the links name.
    coin: Option<Output>,
}

impl FrontPage {
    /// `path` is the request's: `/`, or the version's prefix with or without a slash.
    pub async fn respond(&self, service: &Service, path: &str, headers: &HeaderMap) -> Response {
        let (version, holdings) = (service.version, self.holdings(service).await);
        let versions = if holdings.is_ok() { service.versions.all().await } else { Arc::default() };
        let own = versions.iter().find(|info| info.version == version);
        // Relative, since a proxy may serve all of this below a path of its own.
        let prefix = routes::prefix(version);
        let base = if path == format!("{prefix}/") { ".".into() } else { format!(".{prefix}") };
        let body = html! {
            h1 { "fuelcast " small { "API version " (version) " " @if let Some(own) = own { span.state.(own.status) { (own.status) } } } }
            @if let Some(notice) = own.and_then(|own: &VersionInfo| own.notice(&versions)) { p.notice { (notice) "." } }
            @match &holdings {
                Err(problem) => p.alarm role="alert" { "Nothing can be answered now: " (problem.message) "." },
                Ok(holdings) if holdings.streams.is_empty() => p.notice { "Nothing is published yet." },
                Ok(holdings) => (holdings.sections(&base, &prefix, &own_url(headers))),
            }
            footer { a href={ (base) "/openapi.json" } { "OpenAPI document" } " of every route, with examples" }
        };
        let status =
            if holdings.is_ok() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
        let page = html::page("fuelcast", include_str!("front.js"), html! {}, body);
        (status, page).into_response()
    }

    async fn holdings(&self, service: &Service) -> Reading {
        let mut kept = self.0.lock().await;
        if let Some((_, holdings)) = kept.as_ref().filter(|(at, _)| at.elapsed() < KEEP_FOR) {
            return holdings.clone();
        }
        let holdings = Holdings::read(&service.streams()?.client).await.map(Arc::new);
        kept.insert((Instant::now(), holdings)).1.clone()
    }
}

/// The address that the client has asked at. It goes into commands, so only a host's own characters pass.
fn own_url(headers: &HeaderMap) -> String {
    let text = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    let is_plain =
        |host: &&str| host.chars().all(|it| it.is_ascii_alphanumeric() || ".:-_[]".contains(it));
    let host = text("x-forwarded-host").or(text(header::HOST.as_str())).filter(is_plain);
    let scheme = if text("x-forwarded-proto") == Some("https") { "https" } else { "http" };
    format!("{scheme}://{}", host.unwrap_or("HOST"))
}

/// The newest heights that can be read.
fn recent(published: &LastPublished) -> HeightRange {
    let last = published.block_number.unwrap_or(0);
    HeightRange::new(
        last.saturating_sub(RECENT_BLOCKS - 1).max(published.first_block).min(last),
        last,
    )
}

impl Holdings {
    async fn read(client: &Client) -> Result<Self, Problem> {
        let checkpoints = streams::ALL.iter().map(async |stream| {
            let published = stored::checkpoint(&*client.source_named(stream.name)?.reader).await?;
            Ok::<_, Error>(
                published.filter(|it| it.block_number.is_some()).map(|it| (stream.name, it)),
            )
        });
        let read = timeout(MAX_WAIT, try_join_all(checkpoints)).await;
        let read = read.map_err(|_| Problem::new(Code::Unavailable, "NATS does not answer"))??;
        let mut holdings = Self { streams: read.into_iter().flatten().collect(), coin: None };
        if let Some(heights) = holdings.recent_in(&["transactions", "inputs", "outputs"]) {
            // The block before the newest, since a fork takes that one back first.
            let heights = heights.from..=heights.to.saturating_sub(1).max(heights.from);
            let coins = Query::new().stream(Filter::<Output>::all()).heights(heights);
            let page = timeout(MAX_WAIT, client.page(&coins.order(Order::NewestFirst))).await;
            let records = page.into_iter().flatten().flat_map(|page| page.records);
            holdings.coin = records.into_iter().find_map(|record| match record {
                AnyRecord::Output(output)
                    if matches!(output.kind, OutputKind::Coin | OutputKind::Change) =>
                {
                    Some(output)
                }
                _ => None,
            });
        }
        Ok(holdings)
    }

    /// The recent heights that all of these streams have. `None` also while a job has withdrawn some of them.
    fn recent_in(&self, streams: &[&str]) -> Option<HeightRange> {
        streams.iter().try_fold(HeightRange::new(0, Height::MAX), |heights, name| {
            let (_, published) = self.streams.iter().find(|(stream, _)| stream == name)?;
            let absent = published.running_job().and_then(|job| job.incomplete());
            let recent = recent(published);
            heights.overlap(recent).filter(|_| absent.is_none_or(|it| it.overlap(recent).is_none()))
        })
    }

    fn sections(&self, base: &str, prefix: &str, url: &str) -> Markup {
        let lines = Vec::from_iter(self.streams.iter().map(|(_, published)| {
            let mut in_jobs = Ranges::default();
            let left = published.works().map(|work| work.remaining(Height::MAX));
            left.filter_map(HeightRange::non_empty).for_each(|left| in_jobs.add(left));
            HeightLine::new(published, None, &in_jobs)
        }));
        let newest = self.streams.iter().map(|(_, it)| it).max_by_key(|it| it.block_number);
        let Some((newest, scale)) = newest.zip(HeightLine::scale(lines.iter())) else {
            return html! {};
        };
        html! {
            p #chain {
                "This service has the records of "
                b { @if newest.chain_id == MAINNET_CHAIN_ID { "Fuel's mainnet" } @else { "the Fuel chain " (newest.chain_id) } }
                ", up to block " (html::height(scale.to))
                @if let Some(time) = newest.block_time.filter(|time| *time > 0) { " of " (dates::shown(time)) }
                "."
            }
            h2 { "Get tables" }
            (self.commands(url))
            h2 { "Ask it" }
            ul #links { @for (path, what) in self.links() { li { (what) a href={ (base) "/" (path) } { code { (prefix) "/" (path) } } } } }
            h2 { "What it holds" }
            (height_key(lines.iter(), scale, "newest"))
            @for ((name, _), line) in self.streams.iter().zip(&lines) {
                section.stream {
                    div.heading {
                        h3 { @if self.recent_in(&[name]).is_some() { a href={ (base) "/" (name) "?order=desc&limit=1" } { (name) } } @else { (name) } }
                        span.facts { (held(line)) }
                    }
                    (height_line(line, scale))
                }
            }
        }
    }

    /// A stream to show things with, and its recent heights.
    fn example(&self) -> Option<(&'static str, HeightRange)> {
        let mut names =
            std::iter::once("outputs").chain(self.streams.iter().map(|(name, _)| *name));
        names.find_map(|name| Some((name, self.recent_in(&[name])?)))
    }

    fn commands(&self, url: &str) -> Markup {
        let Some((stream, heights)) = self.example() else {
            return html! { p { "The newest blocks are being corrected. Load this page again in a moment." } };
        };
        let is_small = |(_, published): &(_, LastPublished)| {
            heights.to.saturating_sub(published.lowest_block()) < RECENT_BLOCKS
                && published.archive_gaps().is_empty()
        };
        // The window's oldest blocks may expire before the command is run.
        let from = match self.streams.iter().all(is_small) {
            true => "first".into(),
            false => heights.from.midpoint(heights.to).to_string(),
        };
        let commands = [
            (
                "Parquet files, for DuckDB or pandas",
                format!("export fuel-tables {stream} --from {from}"),
            ),
            (
                "SQLite or PostgreSQL tables that follow the chain and take its corrections",
                format!("mirror sqlite://fuel.db {stream} --from {from}"),
            ),
            ("Each new record, as it comes", format!("tail {stream}")),
        ];
        html! {
            @for (what, command) in commands {
                p { (what) ":" }
                pre { "FUELCAST_URL='" span.url { (url) } "' fuelcast " (command) }
            }
            p.remark { "Name any streams in the place of " code { (stream) } ". " code { "--from" } " takes a height, or " code { "first" } " for all that is held." }
        }
    }

    /// Only what the published streams can answer.
    fn links(&self) -> Vec<(String, &'static str)> {
        let mut links = Vec::new();
        if let Some(heights) = self.recent_in(&["blocks"]) {
            links.push((format!("blocks/{}", heights.to), "A block"));
        }
        if let Some(Output { tx_id, owner, .. }) = &self.coin {
            if self.recent_in(&["receipts"]).is_some() {
                links.push((
                    format!("transactions/{tx_id}"),
                    "A transaction, with its inputs, outputs and receipts",
                ));
            }
            links.push((format!("addresses/{owner}/activity?limit=5"), "An address's activity"));
        }
        if let Some((stream, heights)) = self.example() {
            links.push((format!("{stream}?order=desc&limit=5"), "A stream's newest records"));
            let path = format!("subscribe?streams={stream}&from_block={}", heights.to);
            links.push((path, "A subscription, as server-sent events"));
        }
        links
    }
}

fn held(line: &HeightLine) -> String {
    let mut held = Ranges::default();
    line.0.iter().filter(|span| span.place != Place::Gap).for_each(|span| held.add(span.heights));
    let range = |it: &HeightRange| format!("{} to {}", html::height(it.from), html::height(it.to));
    format!("blocks {}", Vec::from_iter(held.as_slice().iter().map(range)).join(" and "))
}
