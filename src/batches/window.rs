//! The tier in NATS: gathers a bucket's matching records into blocks, in either order.

use std::collections::VecDeque;
use std::time::Duration;

use futures::{Stream, TryStreamExt, stream};
use tokio::time::Instant;

use crate::layout::{Pattern, height_of};
use crate::reader::{ByHeight, Message, StoreError};
use crate::streams::ChainOrder;
use crate::values::{Height, HeightRange, Order};

/// A search tells its progress after about this many keys that do not match, or after this time.
const MAX_SKIPPED: usize = 50_000;
const MAX_SKIPPING_TIME: Duration = Duration::from_secs(2);

/// A read from the newest block down keeps this much of a stretch, and makes the next longer after one this quick.
const MAX_STRETCH_BYTES: usize = 8 << 20;
const QUICK_STRETCH: Duration = Duration::from_millis(200);

/// NATS reads only forward, so this reads ever longer stretches, each below the last.
pub(super) fn newest_first(
    heights: HeightRange,
    rising: impl Fn(HeightRange) -> WindowBlocks + Send + 'static,
) -> impl Stream<Item = Result<(Height, Vec<Message>), StoreError>> {
    let read = move |(left, length): (Option<HeightRange>, Height)| {
        let stretch = left.map(|left| {
            let stretch =
                HeightRange::new(left.to.saturating_sub(length - 1).max(left.from), left.to);
            (left, stretch, rising(stretch))
        });
        async move {
            let Some((left, mut stretch, mut reading)) = stretch else { return Ok(None) };
            let (started, mut blocks, mut bytes) = (Instant::now(), VecDeque::new(), 0);
            let weight = |records: &[Message]| {
                records.iter().map(|record| record.name.len() + record.value.len()).sum::<usize>()
            };
            while let Some((height, records)) = reading.next().await? {
                bytes += weight(&records);
                blocks.push_back((height, records));
                // What does not fit is read again with the next stretch.
                while bytes > MAX_STRETCH_BYTES
                    && let Some((dropped, records)) =
                        blocks.pop_front_if(|(lowest, _)| *lowest < height)
                {
                    (bytes, stretch.from) = (bytes - weight(&records), dropped + 1);
                }
            }
            blocks.retain(|(_, records)| !records.is_empty());
            if blocks.front().is_none_or(|(lowest, _)| *lowest > stretch.from) {
                blocks.push_front((stretch.from, Vec::new()));
            }
            let growth = if started.elapsed() < QUICK_STRETCH { 4 } else { 1 };
            let length = Height::try_from(stretch.len() * growth).unwrap_or(Height::MAX);
            let next = (Order::NewestFirst.after(left, stretch.from), length);
            Ok::<_, StoreError>(Some((stream::iter(blocks.into_iter().rev().map(Ok)), next)))
        }
    };
    stream::try_unfold((Some(heights), 4), read).try_flatten()
}

/// The matching records of a range in NATS, a height at a time.
pub struct WindowBlocks {
    stored: ByHeight,
    pattern: Pattern,
    order: ChainOrder,
    /// The records so far of the height that comes next.
    gathered: Vec<Message>,
    /// The height of the last key that was read.
    reached: Option<Height>,
    /// How many keys have not matched since a height without records was given.
    skipped: usize,
}

impl WindowBlocks {
    pub(super) fn new(stored: ByHeight, pattern: Pattern, order: ChainOrder) -> Self {
        Self { stored, pattern, order, gathered: Vec::new(), reached: None, skipped: 0 }
    }

    pub(super) fn into_stream(
        self,
    ) -> impl Stream<Item = Result<(Height, Vec<Message>), StoreError>> {
        let next = async |mut blocks: Self| Ok(blocks.next().await?.map(|block| (block, blocks)));
        stream::try_unfold(self, next)
    }

    /// The next height that has any, and its records in chain order. A long search now and then gives a
    /// height with none, up to which it is done.
    pub async fn next(&mut self) -> Result<Option<(Height, Vec<Message>)>, StoreError> {
        let due = Instant::now() + MAX_SKIPPING_TIME;
        let (height, records) = loop {
            let gathering = self.gathered.first().map(|first| height_of(&first.name));
            let Some(message) = self.stored.next_up_to(Height::MAX).await? else {
                let Some(height) = gathering else { return Ok(None) };
                break (height, std::mem::take(&mut self.gathered));
            };
            let found = height_of(&message.name);
            let whole = gathering
                .filter(|height| *height != found)
                .map(|height| (height, std::mem::take(&mut self.gathered)));
            let is_new_height = self.reached.replace(found).is_some_and(|before| before < found);
            if self.pattern.matches(&message.name) {
                self.gathered.push(message);
            } else {
                self.skipped += 1;
            }
            let is_due =
                || self.skipped >= MAX_SKIPPED || (self.skipped > 0 && Instant::now() >= due);
            match whole {
                Some(whole) => break whole,
                None if is_new_height && is_due() => {
                    self.skipped = 0;
                    return Ok(Some((found - 1, Vec::new())));
                }
                None => {}
            }
        };
        Ok(Some((height, in_chain_order(records, self.order))))
    }
}

/// Sorts one height's records, and keeps the newest of each key.
pub fn in_chain_order(mut records: Vec<Message>, order: ChainOrder) -> Vec<Message> {
    if !records.iter().map(|it| order.place_of(&it.name)).is_sorted_by(|one, next| one < next) {
        records.sort_by(|one, other| {
            let by_key = order.place_of(&one.name).cmp(&order.place_of(&other.name));
            by_key.then(other.sequence.cmp(&one.sequence))
        });
        records.dedup_by(|older, newer| older.name == newer.name);
    }
    records
}
