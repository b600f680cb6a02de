//! The publisher's peak memory while it catches up.

use fuelcast::internals::{SimChain, Traffic, streams};

use crate::chains::{self, Shape};
use crate::processes::memory_mib;
use crate::report::{Samples, Target, row, runs};
use crate::stage::Stage;

const LOG_MIB: usize = 32;

fn reply_mib(chain: &SimChain) -> f64 {
    chain.block_json(chain.tip()).len() as f64 / f64::from(1 << 20)
}

/// 150 MiB, and ten times the largest block as the node sends it.
fn budget_mib(chain: &SimChain) -> f64 {
    150.0 + 10.0 * reply_mib(chain)
}

async fn peak(stage: &Stage, mut chain: SimChain) -> (f64, String) {
    let mut peaks = Samples::default();
    for _ in 0..runs().min(3) {
        let publisher = stage.publisher(&[]).await;
        stage.catch_up(streams::ALL.len(), &mut chain).await;
        peaks.add(memory_mib(publisher.id(), "VmHWM").unwrap());
        stage.swap(&mut chain);
    }
    peaks.shown(" MiB")
}

pub async fn all() {
    let stage = Stage::new(1).await;
    for (shape, blocks) in [(Shape::Mainnet, 40), (Shape::NearlyEmpty, 15_000)] {
        let (short, long) =
            (peak(&stage, shape.chain(blocks)).await, peak(&stage, shape.chain(10 * blocks)).await);
        let budget = budget_mib(&shape.chain(1));
        let work = format!("peak memory, {} {} blocks", 10 * blocks, shape.name());
        row(
            &format!("{work}, beside the budget"),
            long.clone(),
            (budget, format!("{budget:.0} MiB")),
            Target::AtMost(1.0),
        );
        row("the same, beside a tenth of the chain", long, short, Target::None);
    }
    let mut chain = chains::opening();
    chain.grow(4, Traffic::Log(LOG_MIB << 20));
    let (budget, reply) = (budget_mib(&chain), reply_mib(&chain));
    row(
        &format!("peak memory, blocks whose reply is {reply:.0} MiB"),
        peak(&stage, chain).await,
        (budget, format!("{budget:.0} MiB")),
        Target::AtMost(1.0),
    );
}
