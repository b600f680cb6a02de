//! What has been read for a group of tables and is not written yet, and how much of it may be written. No IO.
//!
//! Each group has its own subscription, so that a correction concerns that group alone. Subscriptions advance
//! at their own pace, and their new blocks wait here until every group has them:
//!
//! ```text
//! inputs    ==========|--------|........    = in the tables
//! outputs   ==========|--------|            - read by all, so the next commit writes it
//!                   floor    level          . waits for `outputs`
//! ```

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::client::RawRecord;
use crate::layout::{Correction, Cursor};
use crate::values::{Height, HeightRange, Id};

/// A subscription is not read on while this much of it waits. With less, the database mostly waits for its commits.
const MAX_BYTES: usize = 4 << 20;

/// How far below the floor the ids of blocks are remembered, to notice that a stream has moved to another fork.
const REMEMBERED_BLOCKS: Height = 1_000;

/// What a subscription gave between two of its cursors. The corrections came first.
#[derive(Default)]
pub struct Arrivals {
    pub corrections: Vec<Correction>,
    pub blocks: Vec<(Height, Vec<RawRecord>)>,
}

/// A group's part of one commit.
pub struct Portion {
    /// Those that concern heights which the tables have.
    pub corrections: Vec<Correction>,
    pub records: Vec<(Height, RawRecord)>,
    pub cursor: Cursor,
    /// The fill in hand is done below this height.
    pub filled_below: Option<Height>,
}

pub struct Backlog {
    /// The cursor of the last portion.
    taken: Cursor,
    /// The subscription's cursor.
    read: Cursor,
    /// Once the corrections are applied, the tables have no row from this height on.
    floor: Height,
    corrections: Vec<Correction>,
    blocks: BTreeMap<Height, Vec<RawRecord>>,
    block_ids: BTreeMap<Height, Id>,
    filled_below: Option<Height>,
    pub is_past_fills: bool,
    /// Whether the subscription has reached the mirror's last height.
    pub has_ended: bool,
}

/// The lowest height that cannot be written to all groups, and why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Level {
    pub height: Height,
    /// The place of the group that lacks that block, or whose block is disputed.
    pub held_by: usize,
    /// The place of a group that has a different block there, as while only one of two streams has followed a reorg.
    pub disputed_by: Option<usize>,
}

impl Level {
    pub fn of(all: &[Backlog]) -> Self {
        let lacking = all.iter().enumerate().map(|(place, backlog)| (backlog.reach(), place));
        let (height, held_by) = lacking.min().unwrap_or_default();
        let first_dispute = |(held_by, backlog): (usize, &Backlog)| {
            let new = backlog.block_ids.range(backlog.floor..);
            new.take_while(|(at, _)| **at < height).find_map(|(at, id)| {
                let differs = |other: &Backlog| other.block_ids.get(at).is_some_and(|it| it != id);
                Some(Self {
                    height: *at,
                    held_by,
                    disputed_by: Some(all.iter().position(differs)?),
                })
            })
        };
        let disputed = all.iter().enumerate().filter_map(first_dispute).min_by_key(|it| it.height);
        disputed.unwrap_or(Self { height, held_by, disputed_by: None })
    }
}

impl Backlog {
    /// For tables that stand at `cursor`.
    pub fn new(cursor: &Cursor) -> Self {
        Self {
            taken: cursor.clone(),
            read: cursor.clone(),
            floor: cursor.next,
            corrections: Vec::new(),
            blocks: BTreeMap::new(),
            block_ids: BTreeMap::new(),
            filled_below: None,
            is_past_fills: false,
            has_ended: false,
        }
    }

    /// Where a subscription goes on.
    pub fn cursor(&self) -> &Cursor {
        &self.read
    }

    pub fn add(&mut self, Arrivals { corrections, blocks }: Arrivals, cursor: &Cursor) {
        // A cursor that owes a correction has gone back already, while the tables still have those rows.
        let owed = self.taken.owed.iter().map(|owed| owed.to.saturating_add(1));
        let stored_below = owed.fold(self.taken.next, Height::max);
        for Correction { from, to, reason } in corrections {
            self.blocks.retain(|height, _| !(from..=to).contains(height));
            self.block_ids.retain(|height, _| !(from..=to).contains(height));
            if to.saturating_add(1) >= self.floor {
                self.floor = self.floor.min(from);
            }
            if from < stored_below {
                self.corrections.push(Correction::new(from, to.min(stored_below - 1), reason));
            }
        }
        for (height, records) in blocks {
            self.block_ids.extend(block_id(&records).map(|id| (height, id)));
            self.blocks.insert(height, records);
        }
        self.floor = self.floor.min(cursor.next).max(cursor.start);
        (self.read, self.has_ended) = (cursor.clone(), false);
    }

    /// Adds what a fill has read, which is all that it has below `filled_below`.
    pub fn add_filled(&mut self, blocks: Vec<(Height, Vec<RawRecord>)>, filled_below: Height) {
        // A height that the cursor has yet to replay gets all its rows then.
        let passed = self.read.delivered();
        let is_passed = |height: Height| passed.iter().any(|passed| passed.contains(height));
        self.blocks.extend(blocks.into_iter().filter(|(height, _)| is_passed(*height)));
        self.filled_below = Some(filled_below);
    }

    /// Blocks above a corrected range do not count, or they could keep out the records that they wait for.
    pub fn has_room(&self) -> bool {
        let records = self.blocks.range(..self.read.wanted().from).flat_map(|(_, records)| records);
        let bytes = records.map(|record| record.key.len() + record.value.len());
        self.filled_below.is_none() && bytes.sum::<usize>() < MAX_BYTES
    }

    /// Whether its first block has to wait for another group.
    pub fn is_held_at(&self, level: Level) -> bool {
        self.blocks.keys().next().is_some_and(|first| *first >= level.height.max(self.floor))
    }

    /// The first height from the floor on that has not been read.
    pub fn reach(&self) -> Height {
        let gap = self.read.replay.iter().find(|gap| gap.to >= self.floor);
        gap.map_or(self.read.next, |gap| gap.from).max(self.floor)
    }

    /// Takes out the corrections, the records that replace stored ones, and the new blocks below `level`.
    /// `None` if that would change nothing.
    pub fn take(&mut self, level: Level) -> Option<Portion> {
        let end = level.height.max(self.floor);
        let cursor = cut(&self.read, end);
        let waiting = self.blocks.split_off(&end);
        let blocks = std::mem::replace(&mut self.blocks, waiting);
        let has_moved = (cursor.next, &cursor.replay) != (self.taken.next, &self.taken.replay);
        let has_rows = !blocks.is_empty() || !self.corrections.is_empty();
        if !has_moved && !has_rows && self.filled_below.is_none() {
            return None;
        }
        (self.floor, self.taken) = (cursor.next, cursor.clone());
        self.block_ids = self.block_ids.split_off(&self.floor.saturating_sub(REMEMBERED_BLOCKS));
        let records = blocks
            .into_iter()
            .flat_map(|(height, records)| records.into_iter().map(move |record| (height, record)));
        Some(Portion {
            corrections: std::mem::take(&mut self.corrections),
            records: records.collect(),
            cursor,
            filled_below: self.filled_below.take(),
        })
    }
}

/// The same cursor, as if it had been given nothing from `end` on.
fn cut(cursor: &Cursor, end: Height) -> Cursor {
    let below = |gap: &HeightRange| gap.overlap(HeightRange::new(0, end.checked_sub(1)?));
    let replay = cursor.replay.iter().filter_map(below).collect();
    Cursor { next: cursor.next.min(end), replay, ..cursor.clone() }
}

/// The id that a block's first and last record agree on. One damaged record therefore seldom starts a dispute.
fn block_id(records: &[RawRecord]) -> Option<Id> {
    #[derive(Deserialize)]
    struct InBlock {
        block_id: Id,
    }
    let of = |record: &RawRecord| Some(record.parse::<InBlock>().ok()?.block_id);
    let (first, others) = records.split_first()?;
    of(first).filter(|id| others.last().is_none_or(|last| of(last) == Some(*id)))
}

#[cfg(test)]
mod tests;
