//! Measures the real binary beside a baseline, on the same nats-server. `scripts/bench` runs it.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod archive;
mod bare;
mod catch_up;
mod chains;
mod duckdb;
mod entities;
mod events;
mod filling;
mod growing;
mod history;
mod jobs;
mod latency;
mod memory;
mod mirror;
mod processes;
mod readers;
mod released;
mod replay;
mod report;
mod retention;
mod scale;
mod serving;
mod stage;
mod standalone;
mod store;
mod subscribers;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/suite/support/mod.rs"]
mod support;
mod typescript;
mod url;
mod wide;

use self::chains::Shape;

const USUAL: [&str; 8] =
    ["catch-up", "latency", "subscribers", "jobs", "replay", "events", "mirror", "url"];
const ON_REQUEST: &[&str] = &[
    "entities",
    "memory",
    "retention",
    "server",
    "replicas",
    "apart",
    "scale",
    "filtered",
    "subscriptions",
    "archive",
    "s3",
    "lists",
    "wallets",
    "typescript",
    "growing",
    "wide",
    "standalone",
    "history",
    "long-history",
    "released",
    "pages",
];

#[tokio::main]
async fn main() {
    // `cargo test --benches` passes no `--bench`, and must not take an hour.
    if std::env::args().all(|argument| argument != "--bench") {
        return;
    }
    let asked: Vec<String> =
        std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let asked: Vec<&str> =
        if asked.is_empty() { USUAL.into() } else { asked.iter().map(String::as_str).collect() };
    if let Some(unknown) =
        asked.iter().find(|part| !USUAL.contains(part) && !ON_REQUEST.contains(part))
    {
        eprintln!(
            "{unknown} is no benchmark. Allowed: {}, {}",
            USUAL.join(", "),
            ON_REQUEST.join(", ")
        );
        std::process::exit(2);
    }
    report::head();
    for part in asked {
        match part {
            "catch-up" => catch_up::all().await,
            "latency" => latency::all().await,
            "subscribers" => subscribers::all().await,
            "jobs" => jobs::all().await,
            "replay" => replay::all().await,
            "events" => events::all().await,
            "entities" => entities::all().await,
            "memory" => memory::all().await,
            "retention" => retention::all().await,
            "mirror" => mirror::all().await,
            "url" => url::all().await,
            "apart" => catch_up::apart().await,
            "server" => catch_up::beside_bare(Shape::Mainnet, 1).await,
            "replicas" => catch_up::beside_bare(Shape::Mainnet, 3).await,
            "filtered" => readers::filtered().await,
            "subscriptions" => readers::subscriptions().await,
            "typescript" => typescript::all().await,
            "archive" => archive::all().await,
            "s3" => store::reads().await,
            "wallets" => store::memory_under_wallet_pages().await,
            "growing" => growing::all().await,
            "wide" => wide::all().await,
            "standalone" => standalone::all().await,
            "history" => history::rates().await,
            "long-history" => history::memory_and_latency().await,
            "released" => released::all().await,
            "pages" => archive::wallet_pages().await,
            "lists" => store::lists().await,
            _ => scale::all().await,
        }
    }
}
