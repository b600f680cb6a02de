//! `position.{stream}.{height}`: where a plain NATS consumer starts to read from a height on.

use std::iter::once;

use serde_json::json;

use super::{Journal, to_json};
use crate::layout::{FAR_BLOCKS, LastPublished, POSITION_INTERVAL, keys};
use crate::reader::{Result, SharedBucket, lowest_sequence};
use crate::values::{Height, HeightRange};

pub(super) fn has_position(published: &LastPublished, height: Height) -> bool {
    height == published.first_block || height.is_multiple_of(POSITION_INTERVAL)
}

impl Journal {
    /// Stores the positions that the committed state has and the checkpoint had not, and drops the expired.
    pub(super) async fn copy_positions(&mut self) -> Result<()> {
        let mut positions = std::mem::take(&mut self.positions);
        let published = self.state.published();
        let first_block = published.first_block;
        // After a loss sequences are used again, so no earlier position holds.
        let (from, end) = match &self.checkpoint {
            Some(copy) if copy.generation == published.generation => {
                (copy.next_block(), published.next_block())
            }
            Some(copy) => (first_block, copy.next_block().max(published.next_block())),
            None => (first_block, published.next_block()),
        };
        let earlier_first = self.checkpoint.as_ref().map(|copy| copy.first_block);
        let earlier_first = earlier_first.filter(|earlier| *earlier < first_block);
        let first = (from <= first_block || earlier_first.is_some()).then_some(first_block);
        let multiples = multiples_between(from, end).filter(|height| *height > first_block);
        let known = positions.len();
        for height in first.into_iter().chain(multiples) {
            if !positions[..known].iter().any(|(known, _)| *known == height) {
                positions.push((height, self.find_position(height).await?));
            }
        }
        for (height, sequence) in positions {
            self.store_position(height, sequence).await?;
        }
        // Before the checkpoint forgets where the stream used to start.
        let expired = |from: Height| once(from).chain(multiples_between(from + 1, first_block));
        for height in earlier_first.into_iter().flat_map(expired) {
            self.lease.check()?;
            let key = keys::position(self.store.stream(), height);
            self.store.unset(SharedBucket::Checkpoints, &key).await?;
        }
        Ok(())
    }

    /// Looks at the next position in turn, and goes on for as long as it has to write them again.
    ///
    /// A checkpoint is no proof of them: its write can land in a bucket that has just lost its positions.
    pub(super) async fn restore_positions(&mut self) -> Result<()> {
        let Some(kept) = self.checkpoint.as_ref().and_then(LastPublished::kept) else {
            return Ok(());
        };
        let from = Some(self.next_position_to_check).filter(|from| kept.contains(*from));
        let mut height = from.unwrap_or(kept.from);
        while height <= kept.to {
            self.next_position_to_check =
                (height - height % POSITION_INTERVAL).saturating_add(POSITION_INTERVAL);
            let key = keys::position(self.store.stream(), height);
            if self.store.entry(SharedBucket::Checkpoints, &key).await?.value.is_some() {
                break;
            }
            self.store_position(height, self.find_position(height).await?).await?;
            height = self.next_position_to_check;
        }
        Ok(())
    }

    async fn find_position(&self, height: Height) -> Result<u64> {
        // A key far beyond the chain is a stranger's, and no record.
        let chain_end = self.state.published().next_block().saturating_add(FAR_BLOCKS);
        let heights = HeightRange::new(height, chain_end);
        let lowest = lowest_sequence(&*self.store, self.state.runs(), heights).await?;
        Ok(lowest.unwrap_or(self.next_sequence()))
    }

    async fn store_position(&self, height: Height, sequence: u64) -> Result<()> {
        self.lease.check()?;
        let key = keys::position(self.store.stream(), height);
        let value = to_json(&json!({ "sequence": sequence }))?;
        self.store.set(SharedBucket::Checkpoints, &key, value, None).await.map(drop)
    }
}

/// The heights from `from` to just below `end` that have a position by their number.
fn multiples_between(from: Height, end: Height) -> impl Iterator<Item = Height> {
    (from.div_ceil(POSITION_INTERVAL)..end.div_ceil(POSITION_INTERVAL))
        .map(|n| n * POSITION_INTERVAL)
}
