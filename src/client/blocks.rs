//! The matching records of a range, a height at a time, from NATS or from the archive.

use super::Error;
use crate::layout::{Pattern, height_of};
use crate::reader::{ArchivedBlocks, ByHeight, Message, StoreError};
use crate::streams::ChainOrder;
use crate::values::Height;

/// A search tells its progress after about this many keys that do not match.
const MAX_SKIPPED: usize = 50_000;

/// A read of heights that lie on one side of `first_block`. Its user need not know which.
pub(crate) enum Blocks {
    Window(WindowBlocks),
    Archive(ArchivedBlocks),
}

impl Blocks {
    /// The next height that has any, and its records in chain order. A long search now and then gives a
    /// height with none, up to which it is done. Cancel safe.
    pub async fn next(&mut self) -> Result<Option<(Height, Vec<Message>)>, Error> {
        Ok(match self {
            Self::Window(blocks) => blocks.next().await?,
            Self::Archive(blocks) => blocks.next().await?,
        })
    }
}

/// The same for heights in NATS.
pub(crate) struct WindowBlocks {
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

    pub async fn next(&mut self) -> Result<Option<(Height, Vec<Message>)>, StoreError> {
        let (height, mut records) = loop {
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
            match whole {
                Some(whole) => break whole,
                None if is_new_height && self.skipped >= MAX_SKIPPED => {
                    self.skipped = 0;
                    return Ok(Some((found - 1, Vec::new())));
                }
                None => {}
            }
        };
        if records
            .iter()
            .map(|record| self.order.place_of(&record.name))
            .is_sorted_by(|one, next| one < next)
        {
            return Ok(Some((height, records)));
        }
        records.sort_by(|one, other| {
            self.order
                .place_of(&one.name)
                .cmp(&self.order.place_of(&other.name))
                .then(other.sequence.cmp(&one.sequence))
        });
        records.dedup_by(|older, newer| older.name == newer.name);
        Ok(Some((height, records)))
    }
}
