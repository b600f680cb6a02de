//! Catching up, from HTTP to acknowledged.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fuelcast::internals::chain::sim::SimChain;
use fuelcast::internals::streams;

use crate::bare;
use crate::chains::{self, OPENING, Shape};
use crate::report::{Samples, Target, row, runs};
use crate::stage::Stage;

const RATE: &str = "/s";

/// The time, and the pages that were asked for.
async fn publish(stage: &Stage, chain: &mut SimChain, only: Option<&str>) -> (Duration, f64) {
    // The audit would ask for pages of its own.
    let _publisher = stage
        .publisher(&[("STREAMS", only.unwrap_or("all")), ("AUDIT_BLOCKS_PER_MINUTE", "0")])
        .await;
    stage.page_requests.store(0, Relaxed);
    let time = stage.catch_up(only.map_or(streams::ALL.len(), |_| 1), chain).await;
    let pages = stage.page_requests.load(Relaxed);
    stage.swap(chain);
    (time, pages as f64)
}

pub async fn all() {
    for shape in [Shape::Busy, Shape::NearlyEmpty] {
        let (stage, mut chain) = (Stage::new(1).await, shape.chain(shape.usual_blocks()));
        let records = chains::records(&chain, OPENING + 1..=chain.tip());
        let count = chains::count(&records);
        let [mut near, mut far, mut pipelined, mut created, mut pages, mut pages_of_one] =
            std::array::from_fn(|_| Samples::default());
        for _ in 0..runs() {
            pipelined.add_rate(count, bare::pipelined(&stage, &records).await);
            let (time, asked) = publish(&stage, &mut chain, None).await;
            near.add_rate(count, time);
            pages.add(asked);
            stage.node_delay_ms.store(50, Relaxed);
            far.add_rate(count, publish(&stage, &mut chain, None).await.0);
            stage.node_delay_ms.store(0, Relaxed);
            created.add_rate(count, bare::created(&stage, &records).await);
            pages_of_one.add(publish(&stage, &mut chain, Some("outputs")).await.1);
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
    }
    beside_bare(Shape::Empty, 1).await;
}

pub async fn beside_bare(shape: Shape, replicas: usize) {
    let (stage, mut chain) = (Stage::new(replicas).await, shape.chain(shape.usual_blocks()));
    let records = chains::records(&chain, OPENING + 1..=chain.tip());
    let (mut own, mut pipelined, count) =
        (Samples::default(), Samples::default(), chains::count(&records));
    for _ in 0..runs() {
        pipelined.add_rate(count, bare::pipelined(&stage, &records).await);
        own.add_rate(count, publish(&stage, &mut chain, None).await.0);
    }
    let servers = if replicas == 1 { String::new() } else { format!(", {replicas} replicas") };
    let target = if shape == Shape::Empty { Target::None } else { Target::AtLeast(0.8) };
    row(
        &format!("catching up, {}{servers}, beside a bare pipelined writer", shape.name()),
        own.shown(RATE),
        pipelined.shown(RATE),
        target,
    );
}
