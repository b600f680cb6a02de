//! Catching up, from HTTP to acknowledged.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fuelcast::internals::{SimChain, streams};

use crate::bare;
use crate::chains::{self, OPENING, Shape};
use crate::processes::{Cores, cpu_seconds};
use crate::report::{Samples, Target, row, runs};
use crate::stage::Stage;

const RATE: &str = "/s";

/// What one catch-up took.
struct Cost {
    time: Duration,
    pages: f64,
    own_cpu_seconds: f64,
    server_cpu_seconds: f64,
}

async fn publish(stage: &Stage, chain: &mut SimChain, only: Option<&str>) -> Cost {
    // The audit would ask for pages of its own.
    let publisher = stage
        .publisher(&[("STREAMS", only.unwrap_or("all")), ("AUDIT_BLOCKS_PER_MINUTE", "0")])
        .await;
    stage.page_requests.store(0, Relaxed);
    let cpu = || [publisher.id(), stage.servers[0].id()].map(cpu_seconds);
    let before = cpu();
    let time = stage.catch_up(only.map_or(streams::ALL.len(), |_| 1), chain).await;
    let (pages, after) = (stage.page_requests.load(Relaxed) as f64, cpu());
    stage.swap(chain);
    Cost {
        time,
        pages,
        own_cpu_seconds: after[0] - before[0],
        server_cpu_seconds: after[1] - before[1],
    }
}

pub async fn all() {
    for shape in [Shape::Busy, Shape::NearlyEmpty] {
        let (stage, mut chain) = (Stage::new(1).await, shape.chain(shape.usual_blocks()));
        let records = chains::records(&chain, OPENING + 1..=chain.tip());
        let count = chains::count(&records);
        let [
            mut near,
            mut far,
            mut pipelined,
            mut created,
            mut pages,
            mut pages_of_one,
            mut own_cpu,
            mut server_cpu,
        ] = std::array::from_fn(|_| Samples::default());
        for _ in 0..runs() {
            pipelined.add_rate(count, bare::pipelined(&stage, &records).await);
            let cost = publish(&stage, &mut chain, None).await;
            near.add_rate(count, cost.time);
            pages.add(cost.pages);
            own_cpu.add(cost.own_cpu_seconds * 1e6 / count as f64);
            server_cpu.add(cost.server_cpu_seconds * 1e6 / count as f64);
            stage.node_delay_ms.store(50, Relaxed);
            far.add_rate(count, publish(&stage, &mut chain, None).await.time);
            stage.node_delay_ms.store(0, Relaxed);
            created.add_rate(count, bare::created(&stage, &records).await);
            pages_of_one.add(publish(&stage, &mut chain, Some("outputs")).await.pages);
        }
        let name = shape.name();
        row(
            &format!("catching up, {name}, beside a bare pipelined writer"),
            near.shown(RATE),
            pipelined.shown(RATE),
            Target::AtLeast(0.8),
        );
        row(
            "the same, beside KV `create`, 32 at a time",
            near.shown(RATE),
            created.shown(RATE),
            Target::AtLeast(1.2),
        );
        row(
            "the same, the node 50 ms away, beside next door",
            far.shown(RATE),
            near.shown(RATE),
            Target::AtLeast(0.8),
        );
        row(
            "pages asked of the node, eight streams beside one",
            pages.shown(""),
            pages_of_one.shown(""),
            Target::AtMost(1.0),
        );
        row(
            "CPU time for a record, beside nats-server's",
            own_cpu.shown(" µs"),
            server_cpu.shown(" µs"),
            Target::None,
        );
    }
    beside_bare(Shape::Empty, 1).await;
}

/// With nats-server on half of the cores and all else on the others, as on two machines.
pub async fn apart() {
    let cores = Cores::allowed();
    for shape in [Shape::Busy, Shape::NearlyEmpty] {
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
    let (mut own, mut pipelined, count) =
        (Samples::default(), Samples::default(), chains::count(&records));
    for _ in 0..runs() {
        pipelined.add_rate(count, bare::pipelined(&stage, &records).await);
        own.add_rate(count, publish(&stage, &mut chain, None).await.time);
    }
    let target = if shape == Shape::Empty { Target::None } else { Target::AtLeast(0.8) };
    row(
        &format!("catching up, {}{setting}, beside a bare pipelined writer", shape.name()),
        own.shown(RATE),
        pipelined.shown(RATE),
        target,
    );
}
