//! Catching up, from HTTP to acknowledged.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fuelcast::internals::{SimChain, streams};

use crate::bare;
use crate::chains::{self, OPENING, Shape};
use crate::processes::{Cores, cpu_seconds};
use crate::report::{Samples, Target, row, runs};
use crate::stage::Stage;
use crate::support::process::Env;

const RATE: &str = "/s";

/// What one catch-up took.
struct Cost {
    time: Duration,
    pages: f64,
    own_cpu_seconds: f64,
    server_cpu_seconds: f64,
}

async fn publish(stage: &Stage, chain: &mut SimChain, env: Env<'_>) -> Cost {
    // The audit would ask for pages of its own.
    let publisher = stage.publisher(&[&[("AUDIT_BLOCKS_PER_MINUTE", "0")], env].concat()).await;
    let is_one_stream = env.iter().any(|(name, _)| *name == "STREAMS");
    stage.page_requests.store(0, Relaxed);
    let cpu = || [publisher.id(), stage.servers[0].id()].map(cpu_seconds);
    let before = cpu();
    let time = stage.catch_up(if is_one_stream { 1 } else { streams::ALL.len() }, chain).await;
    let (pages, after) = (stage.page_requests.load(Relaxed) as f64, cpu());
    stage.swap(chain);
    Cost {
        time,
        pages,
        own_cpu_seconds: after[0] - before[0],
        server_cpu_seconds: after[1] - before[1],
    }
}

fn target(shape: Shape) -> Target {
    Target::AtLeast(if shape == Shape::Mainnet { 0.9 } else { 0.75 })
}

pub async fn all() {
    beside_bare(Shape::Mainnet, 1).await;
    variations().await;
    beside_bare(Shape::NearlyEmpty, 1).await;
}

/// Of catching up on mainnet's shape.
async fn variations() {
    let shape = Shape::Mainnet;
    let (stage, mut chain) = (Stage::new(1).await, shape.chain(shape.usual_blocks()));
    let records = chains::records(&chain, OPENING + 1..=chain.tip());
    let count = chains::count(&records);
    let [mut usual, mut unchecked, mut far, mut created, mut pages, mut pages_of_one] =
        std::array::from_fn(|_| Samples::default());
    for _ in 0..runs() {
        let cost = publish(&stage, &mut chain, &[]).await;
        usual.add_rate(count, cost.time);
        pages.add(cost.pages);
        unchecked
            .add_rate(count, publish(&stage, &mut chain, &[("BLOCK_CHECKS", "off")]).await.time);
        stage.node_delay_ms.store(50, Relaxed);
        far.add_rate(count, publish(&stage, &mut chain, &[]).await.time);
        stage.node_delay_ms.store(0, Relaxed);
        created.add_rate(count, bare::created(&stage, &records).await);
        pages_of_one.add(publish(&stage, &mut chain, &[("STREAMS", "outputs")]).await.pages);
    }
    for (work, own, baseline, least) in [
        ("the same, beside `BLOCK_CHECKS=off`", &usual, &unchecked, 0.85),
        ("the same, beside KV `create`, 32 at a time", &usual, &created, 1.2),
        ("the same, the node 50 ms away, beside next door", &far, &usual, 0.8),
    ] {
        row(work, own.shown(RATE), baseline.shown(RATE), Target::AtLeast(least));
    }
    let work = "pages asked of the node, eight streams beside one";
    row(work, pages.shown(""), pages_of_one.shown(""), Target::AtMost(1.0));
}

/// With nats-server on half of the cores and all else on the others, as on two machines.
pub async fn apart() {
    let cores = Cores::allowed();
    for shape in [Shape::Mainnet, Shape::NearlyEmpty] {
        cores.keep_to_half(0);
        let stage = Stage::new(1).await;
        cores.keep_to_half(1);
        compare(stage, shape, ", nats-server on its own cores").await;
    }
}

pub async fn beside_bare(shape: Shape, replicas: usize) {
    let setting = if replicas == 1 { String::new() } else { format!(", {replicas} replicas") };
    compare(Stage::new(replicas).await, shape, &setting).await;
}

async fn compare(stage: Stage, shape: Shape, setting: &str) {
    let mut chain = shape.chain(shape.usual_blocks());
    let records = chains::records(&chain, OPENING + 1..=chain.tip());
    let count = chains::count(&records);
    let [mut own, mut pipelined, mut own_cpu, mut server_cpu] =
        std::array::from_fn(|_| Samples::default());
    for _ in 0..runs() {
        pipelined.add_rate(count, bare::pipelined(&stage, &records).await);
        let cost = publish(&stage, &mut chain, &[]).await;
        own.add_rate(count, cost.time);
        own_cpu.add(cost.own_cpu_seconds * 1e6 / count as f64);
        server_cpu.add(cost.server_cpu_seconds * 1e6 / count as f64);
    }
    let work = format!("catching up, {}{setting}, beside a bare pipelined writer", shape.name());
    row(&work, own.shown(RATE), pipelined.shown(RATE), target(shape));
    if setting.is_empty() {
        let work = "its CPU time for a record, beside nats-server's";
        row(work, own_cpu.shown(" µs"), server_cpu.shown(" µs"), Target::None);
    }
}
