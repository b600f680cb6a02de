//! What removing the oldest blocks of large buckets costs new ones.

use fuelcast::internals::streams;

use crate::chains::Shape;
use crate::latency::{at_mainnets_pace, p99};
use crate::report::{Target, row};
use crate::stage::Stage;

/// About three million records.
const KEPT_BLOCKS: u32 = 700;
const BLOCKS: u32 = 100;

pub async fn all() {
    let stage = Stage::new(1).await;
    let publisher = stage.publisher(&[]).await;
    stage.catch_up(streams::ALL.len(), &mut Shape::Mainnet.chain(KEPT_BLOCKS - BLOCKS)).await;
    let growing = at_mainnets_pace(&stage, BLOCKS).await;
    publisher.stop().await;

    let publisher = stage.start(&["run"], &[("RETENTION_BLOCKS", &KEPT_BLOCKS.to_string())]);
    for stream in streams::ALL {
        stage.buckets.checkpoint_where(stream.name, "expiring", |at| at["first_block"] != 0).await;
    }
    let expiring = at_mainnets_pace(&stage, BLOCKS).await;
    publisher.stop().await;
    let work = format!("a new block's p99 with `RETENTION_BLOCKS={KEPT_BLOCKS}`, beside without");
    row(&work, p99(&expiring), p99(&growing), Target::None);
}
