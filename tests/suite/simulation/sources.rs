//! Sources of blocks beside the node, which are not always well.
//!
//! The chain has bare ids, so no block is really rebuilt or tied here. A source that would fail a check says so.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use fuelcast::HeightRange;
use fuelcast::internals::{
    Block, BlockSource, BlockSources, Delivery, Failure, Offer, Origin, Ranges, ShortId,
    SourceError,
};
use fuelcast::records::Id;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::chain::{Chain, FIRST};

#[derive(Clone, Debug, Default, PartialEq)]
pub enum SourceHealth {
    /// It has no block at all.
    #[default]
    Absent,
    Well,
    Down,
    /// It answers for its heights, and then sends no block.
    Stops,
    /// Its records of these heights fail a check.
    Wrong(RangeInclusive<u32>),
    /// It has stopped following the chain, with these ids.
    Frozen(Vec<Id>),
}

#[derive(Default)]
pub struct SourceState {
    pub health: SourceHealth,
    /// The heights of the blocks that it has sent.
    pub sent: Vec<u32>,
}

struct MemorySource {
    origin: Origin,
    chain: Arc<Mutex<Chain>>,
}

pub fn beside(chain: &Arc<Mutex<Chain>>) -> BlockSources {
    let source =
        |origin| Arc::new(MemorySource { origin, chain: chain.clone() }) as Arc<dyn BlockSource>;
    BlockSources::new([Origin::Own, Origin::History].map(source))
}

impl MemorySource {
    /// Its health and its ids, as of a moment ago.
    async fn look(&self) -> Result<(SourceHealth, Vec<Id>), Failure> {
        let (health, ids, delay) = {
            let chain = &mut *self.chain.lock();
            let health = chain.source(self.origin).health.clone();
            if health == SourceHealth::Absent {
                return Ok((health, Vec::new()));
            }
            let ids =
                if let SourceHealth::Frozen(ids) = &health { ids.clone() } else { chain.ids() };
            (health, ids, chain.short_delay())
        };
        sleep(delay).await;
        if health == SourceHealth::Down { Err("it is down".into()) } else { Ok((health, ids)) }
    }
}

#[async_trait]
impl BlockSource for MemorySource {
    fn origin(&self) -> Origin {
        self.origin
    }

    fn name(&self) -> String {
        format!("{:?}", self.origin)
    }

    async fn offer(&self) -> Result<Option<Offer>, Failure> {
        let count = self.look().await?.1.len() as u32;
        Ok(Some(match count {
            0 => Offer { start: u32::MAX, heights: Ranges::default() },
            _ => Offer {
                start: FIRST,
                heights: Ranges::of(HeightRange { from: FIRST, to: FIRST + count - 1 }),
            },
        }))
    }

    async fn id_at(&self, height: u32) -> Result<ShortId, Failure> {
        let ids = self.look().await?.1;
        Ok((*ids.get((height - FIRST) as usize).ok_or("it has no such block")?).into())
    }

    async fn read(
        &self,
        heights: HeightRange,
        deliveries: &mpsc::Sender<Delivery>,
    ) -> Result<(), SourceError> {
        // A stranger's blocks are tied to the chain as it is when the read begins.
        let tied = (self.origin == Origin::History).then(|| self.chain.lock().ids());
        for height in heights.from..=heights.to {
            let ((health, ids), at) = (self.look().await?, (height - FIRST) as usize);
            let id = *ids.get(at).ok_or("it has no such block")?;
            let is_wrong = matches!(&health, SourceHealth::Wrong(wrong) if wrong.contains(&height));
            if is_wrong || tied.as_ref().is_some_and(|tied| tied.get(at) != Some(&id)) {
                return Err(SourceError::at(
                    HeightRange { from: height, to: height },
                    "it is wrong",
                ));
            }
            if health == SourceHealth::Stops {
                std::future::pending::<()>().await;
            }
            let block = {
                let chain = &mut *self.chain.lock();
                chain.source(self.origin).sent.push(height);
                chain.block(height, id, at.checked_sub(1).map(|parent| ids[parent]))
            };
            let block = Block { origin: self.origin, ..block };
            deliveries.send(Delivery::Blocks(vec![block])).await.map_err(|_| "nobody reads")?;
        }
        Ok(())
    }

    async fn sample(&self, _: HeightRange, _: Duration) -> Result<u64, SourceError> {
        unreachable!("only `plan` samples a source")
    }
}
