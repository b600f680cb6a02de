//! `fuelcast serve`, beside a publisher of the mainnet shape.

use std::path::Path;
use std::time::{Duration, Instant};

use fuelcast::internals::SimChain;
use futures::future::join_all;
use futures::{FutureExt, StreamExt};

use crate::chains::Shape;
use crate::duckdb;
use crate::processes::{cpu_seconds, memory_mib};
use crate::report::{Samples, Target, fact, number, row};
use crate::stage::Stage;
use crate::support::api::Served;

const SUBSCRIBERS: u32 = 2_000;
const BLOCKS: u32 = 20;

/// The newest 20 transactions with their changes, as `/activity` gives them.
const WALLET_PAGE: &str = "
WITH coins AS MATERIALIZED (
  SELECT height, tx_index, asset_id, amount FROM outputs WHERE owner = $1
  UNION ALL SELECT height, tx_index, asset_id, -amount FROM inputs WHERE owner = $1
), newest AS (
  SELECT height, tx_index, list((asset_id, amount)) AS changes FROM coins GROUP BY ALL ORDER BY 1 DESC, 2 DESC LIMIT 20
)
SELECT * FROM transactions JOIN newest USING (height, tx_index)";

async fn serve(stage: &Stage, env: &[(&str, &str)]) -> Served {
    // All subscribers come from one address.
    let usual = [("NATS_INBOX_PREFIX", "_SERVE"), ("SERVE_MAX_PER_CLIENT", "10000")];
    Served::of(stage.start(&["serve"], &[env, &usual].concat())).await
}

/// The wallets have a few dozen of the chain's trades, so a page's rows lie all over the archive.
pub async fn wallet_pages(stage: &Stage, archive: &Path, trades: u64) {
    let started = Instant::now();
    let served = serve(stage, &[("ARCHIVE_URL", archive.to_str().unwrap())]).await;
    let ready_after = started.elapsed();
    let rank = (trades / 1_000) as u32;
    let wallets: Vec<_> = (rank..rank + 12).map(SimChain::trader).collect();
    let page = async |wallet| {
        let started = Instant::now();
        let page = served.ok(&format!("/addresses/{wallet}/activity?limit=20")).await;
        (started.elapsed().as_secs_f64() * 1e3, page["items"].as_array().unwrap().len())
    };
    let (first_ms, first_rows) = page(wallets[0]).await;
    let (mut own, mut short) = (Samples::default(), 0);
    for wallet in &wallets[1..] {
        let (ms, rows) = page(*wallet).await;
        own.add(ms);
        short += usize::from(rows < 20);
    }
    let by_duckdb = duckdb::time(archive, &[WALLET_PAGE.into()], &wallets[1..]);
    row(
        "a wallet page of 20 transactions, in one request, beside DuckDB",
        own.shown(" ms"),
        by_duckdb.shown(" ms"),
        Target::AtMost(0.05),
    );
    fact("those of them that ended early", short);
    row(
        "the first one once `serve` is ready, beside a later one",
        (first_ms, format!("{} ms, {first_rows} rows", number(first_ms))),
        own.shown(" ms"),
        Target::AtMost(3.0),
    );
    fact(
        "from the start of `serve` until it is ready",
        format!("{} s", number(ready_after.as_secs_f64())),
    );
}

struct Followed {
    /// From each block to its last subscriber.
    delays_ms: Samples,
    requests: f64,
    server_ms: f64,
}

/// Each follows one wallet's outputs, at a block a second. Costs are for one block.
async fn follow(stage: &Stage, served: &Served, subscribers: u32) -> Followed {
    let open = async |rank: u32| {
        served.subscribe(&format!("streams=outputs&owner={}", SimChain::trader(rank)), "").await
    };
    let mut sources: Vec<_> =
        futures::stream::iter(1..=subscribers).map(open).buffered(32).collect().await;
    let mut pace = tokio::time::interval(Duration::from_secs(1));
    let mut deliver = async || {
        pace.tick().await;
        let (tip, made_at) = stage.node.with_chain(|chain| {
            chain.grow(1, Shape::Mainnet.traffic());
            (chain.tip(), Instant::now())
        });
        join_all(sources.iter_mut().map(|source| source.up_to(tip))).await;
        made_at.elapsed().as_secs_f64() * 1e3
    };
    deliver().await;
    let mut overheard = stage.buckets.client.subscribe("$JS.API.>").await.unwrap();
    let (server, mut delays_ms, mut requests) = (stage.servers[0].id(), Samples::default(), 0.0);
    let used = cpu_seconds(server);
    for _ in 0..BLOCKS {
        delays_ms.add(deliver().await);
    }
    let server_ms = (cpu_seconds(server) - used) * 1e3 / f64::from(BLOCKS);
    while let Some(Some(request)) = tokio::task::unconstrained(overheard.next()).now_or_never() {
        requests += f64::from(request.reply.is_some_and(|reply| reply.starts_with("_SERVE")));
    }
    Followed { delays_ms, requests: requests / f64::from(BLOCKS), server_ms }
}

pub async fn subscribers(stage: &Stage) {
    let served = serve(stage, &[]).await;
    let (one, many) = (follow(stage, &served, 1).await, follow(stage, &served, SUBSCRIBERS).await);
    let (slowest, ms) = (many.delays_ms.quantile(1.0), |ms| (ms, format!("{} ms", number(ms))));
    let delay = (
        slowest,
        format!("{} ms (median {})", number(slowest), number(many.delays_ms.quantile(0.5))),
    );
    row(
        &format!(
            "a block at the last of {SUBSCRIBERS} subscribers, at worst, beside the time to the next"
        ),
        delay,
        ms(1e3),
        Target::AtMost(1.0),
    );
    let count = |count| (count, number(count));
    row(
        "their requests to NATS for a block, beside one subscriber's",
        count(many.requests),
        count(one.requests),
        Target::AtMost(2.0),
    );
    row(
        "nats-server's CPU time for a block, publishing included, beside the same",
        ms(many.server_ms),
        ms(one.server_ms),
        Target::AtMost(2.0),
    );
    fact(
        "the peak memory of `serve`",
        format!("{:.0} MiB", memory_mib(served.process.id(), "VmHWM").unwrap()),
    );
}
