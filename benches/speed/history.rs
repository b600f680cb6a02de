//! Old blocks from another deployment and from a deployment's own records, beside the simulated node.

use std::time::Duration;

use fuelcast::internals::SimChain;

use crate::chains::{self, Shape};
use crate::filling::Filling;
use crate::latency::{at_mainnets_pace, p99};
use crate::processes::{cpu_seconds, memory_mib};
use crate::report::{Samples, Target, fact, number, row, runs};
use crate::stage::Stage;
use crate::support::api::Served;
use crate::support::distance::Distance;
use crate::support::number_in;
use crate::support::rig::all_streams;

const FAR: Duration = Duration::from_millis(50);
const LATENCY_BLOCKS: u32 = 30;

impl Filling {
    /// The seconds that it takes to make all of `utxos` again, and the publisher's CPU seconds meanwhile.
    async fn rebuild_utxos(&self, count: u64) -> (f64, f64) {
        let raise = format!("UTXOS_REPUBLISH_COUNT={count}\nUTXOS_REPUBLISH_STRATEGY=delete");
        let before = cpu_seconds(self.publisher.id());
        let time = self.stage.raise(&self.publisher, 1, count, raise).await;
        (time.as_secs_f64(), cpu_seconds(self.publisher.id()) - before)
    }

    fn peak_mib(&self) -> (f64, String) {
        let mib = memory_mib(self.publisher.id(), "VmHWM").unwrap();
        (mib, format!("{mib:.0} MiB"))
    }
}

/// Gives the chain dense blocks with this many records, unless `BENCH_RECORDS` says otherwise. Returns their number.
fn grow(chain: &mut SimChain, records: u64) -> u32 {
    let records = number_in("BENCH_RECORDS").unwrap_or(records);
    let blocks = records.div_ceil(chains::mainnet_block_records()) as u32;
    chain.grow(blocks, Shape::Mainnet.traffic());
    blocks
}

/// A node with this chain, and a deployment that has all of it and serves it.
async fn other_deployment(mut chain: SimChain) -> (Stage, Filling, Served) {
    let node = Stage::new(1).await;
    node.swap(&mut chain);
    let other = Filling::start(&node, &[]).await;
    other.filled(&all_streams()).await;
    let service = other.serve().await;
    (node, other, service)
}

pub async fn rates() {
    let (all, mut chain) = (all_streams(), chains::opening());
    let blocks = grow(&mut chain, 10_000_000);
    let reply_bytes: usize = (0..=chain.tip()).map(|height| chain.block_json(height).len()).sum();
    let rate = |seconds: f64| f64::from(blocks) / seconds;

    let (node, other, service) = other_deployment(chain).await;
    let (near, far) =
        (Distance::to(&service.url, Duration::ZERO).await, Distance::to(&service.url, FAR).await);
    let alone = Filling::start(&node, &[("STREAMS", "utxos")]).await;
    alone.filled(&["utxos"]).await;

    let [mut by_node, mut by_near, mut by_far, mut own_utxos, mut node_utxos] =
        std::array::from_fn(|_| Samples::default());
    let [mut node_cpu, mut near_cpu, mut service_cpu, mut own_utxos_cpu, mut node_utxos_cpu] =
        std::array::from_fn(|_| Samples::default());
    for run in 1..=runs() {
        let filling = Filling::start(&node, &[]).await;
        by_node.add(rate(filling.filled(&all).await));
        node_cpu.add(cpu_seconds(filling.publisher.id()));
        drop(filling);

        let before = cpu_seconds(service.process.id());
        let filling = Filling::start(&node, &[("HISTORY_URL", &near.url)]).await;
        by_near.add(rate(filling.filled(&all).await));
        near_cpu.add(cpu_seconds(filling.publisher.id()));
        service_cpu.add(cpu_seconds(service.process.id()) - before);
        let named = filling.stage.buckets.checkpoint("logs").await["from_history"][0].take();
        assert!(named["from"] == 0 && named["to"].as_u64() >= Some((blocks - 2).into()), "{named}");
        drop(filling);

        by_far.add(rate(
            Filling::start(&node, &[("HISTORY_URL", &far.url)]).await.filled(&all).await,
        ));
        for (deployment, rates, cpu) in [
            (&other, &mut own_utxos, &mut own_utxos_cpu),
            (&alone, &mut node_utxos, &mut node_utxos_cpu),
        ] {
            let (seconds, cpu_seconds) = deployment.rebuild_utxos(run).await;
            rates.add(rate(seconds));
            cpu.add(cpu_seconds);
        }
    }
    let sent_bytes = near.take_bytes() as f64 / runs() as f64;

    fact("mainnet-shaped blocks", blocks);
    let per_second = |samples: &Samples| samples.shown(" blocks/s");
    row(
        "filling all eight streams from another deployment, beside from the node",
        per_second(&by_near),
        per_second(&by_node),
        Target::AtLeast(1.0),
    );
    row(
        "the same 50 ms away, beside next door",
        per_second(&by_far),
        per_second(&by_near),
        Target::AtLeast(0.9),
    );
    row(
        "the publisher's CPU for it, beside from the node",
        near_cpu.shown(" s"),
        node_cpu.shown(" s"),
        Target::None,
    );
    fact("the other deployment's CPU for it", service_cpu.shown(" s").1);
    let megabytes = |bytes: f64| (bytes, format!("{} MB", number(bytes / 1e6)));
    row(
        "the bytes that cross the network, beside the node's replies",
        megabytes(sent_bytes),
        megabytes(reply_bytes as f64),
        Target::AtMost(0.2),
    );
    row(
        "rebuilding `utxos` from the own archive, beside from the node",
        per_second(&own_utxos),
        per_second(&node_utxos),
        Target::AtLeast(1.0),
    );
    row(
        "the publisher's CPU for that",
        own_utxos_cpu.shown(" s"),
        node_utxos_cpu.shown(" s"),
        Target::None,
    );
}

/// Each stream holds one file in memory, so the tenth must be long enough for those to get full.
pub async fn memory_and_latency() {
    let (all, mut chain) = (all_streams(), chains::opening());
    chain.compress();
    let blocks = grow(&mut chain, 60_000_000);
    let last_tenth = (chain.tip() - blocks / 10).to_string();
    let (node, other, service) = other_deployment(chain).await;
    let peak_from = async |start: &str| {
        let env = [("HISTORY_URL", &*service.url), ("START_BLOCK", start)];
        let filling = Filling::start(&node, &env).await;
        filling.filled(&all).await;
        filling.peak_mib()
    };
    fact("mainnet-shaped blocks", blocks);
    row(
        "peak memory while filling, beside a tenth of the history",
        peak_from("0").await,
        peak_from(&last_tenth).await,
        Target::AtMost(1.2),
    );

    // The other deployment would share the cores with each new block too.
    other.publisher.stop().await;
    let env = [
        ("HISTORY_URL", &*service.url),
        ("RETENTION_BLOCKS", "1000000"),
        ("RETENTION_RECORDS", "100000000"),
    ];
    let filling = Filling::start(&node, &env).await;
    filling.publisher.logs("filling the archive").await;
    let meanwhile = at_mainnets_pace(&filling.stage, LATENCY_BLOCKS).await;
    let has_ended =
        tokio::time::timeout(Duration::from_millis(500), filling.filled(&all)).await.is_ok();
    filling.filled(&all).await;
    let without = at_mainnets_pace(&filling.stage, LATENCY_BLOCKS).await;
    let note = if has_ended { " (the filling ended first: raise BENCH_RECORDS)" } else { "" };
    row(
        &format!("a new block's p99 while filling, beside without{note}"),
        p99(&meanwhile),
        p99(&without),
        Target::AtMost(2.0),
    );
}
