//! `last_published.{stream}`, and the job in hand.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{HeightRange, NO_HEIGHT, Ranges};
use crate::values::Height;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LastPublished {
    /// Every record from `first_block` to here is stored, apart from the range in `republish`.
    /// `None` only before the first block, when there is no checkpoint yet.
    pub block_number: Option<Height>,
    /// The time of that block, where it is known.
    #[serde(default)]
    pub block_time: Option<i64>,
    /// The revision of the last record or marker that this covers.
    pub last_sequence: u64,
    pub epoch_timestamp: u64,
    /// As last carried out in full.
    pub counters: Counters,
    pub republish_count: u64,
    pub first_block: Height,
    pub catching_up: bool,
    pub republish: Option<Job>,
    /// Raises whose settings are fixed, and which start once the node has served their range.
    pub accepted: Option<Work>,
    pub chain_id: u64,
    pub release: String,
    pub format: u32,
    /// Changes when stored data was lost, after which sequences may be used again.
    pub generation: String,
    /// Rises with every commit.
    pub serial: u64,
    /// The number of the newest changelog entry; 0 if there is none.
    pub changelog: u64,
    /// The last request of `verify --repair` that was carried out in full.
    pub repaired: Option<String>,
}

impl LastPublished {
    /// The height that follows the checkpoint.
    pub fn next_block(&self) -> Height {
        self.block_number.map_or(self.first_block, |height| height.saturating_add(1))
    }

    /// The counters that are carried out, or that accepted work will carry out.
    pub fn counters_reached(&self) -> Counters {
        let pending = self.republish.iter().map(|job| &job.work).chain(&self.accepted);
        pending.fold(self.counters, |done, work| done.highest(work.counters))
    }

    /// The heights that the checkpoint covers.
    pub fn kept(&self) -> Option<HeightRange> {
        self.block_number
            .map(|height| HeightRange::new(self.first_block, height))
            .filter(|kept| kept.len() > 0)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters {
    pub all: u64,
    pub stream: u64,
}

impl Counters {
    /// Each counter on its own: lowering one never offsets raising the other.
    pub fn highest(self, other: Self) -> Self {
        Self { all: self.all.max(other.all), stream: self.stream.max(other.stream) }
    }
}

/// How a job makes its range right.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Strategy {
    /// Compares, and writes only what differs.
    Put,
    /// Withdraws the whole range, then publishes it again. Wins when jobs meet.
    Delete,
}

/// Why a job ran. When jobs meet, the later variant names the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cause {
    /// Stored data was lost, or found wrong.
    Repair,
    /// An operator raised a counter.
    Republish,
    /// The chain's history changed.
    Reorg,
}

impl fmt::Display for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What a job has to do: make this range right.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Work {
    pub cause: Cause,
    pub strategy: Strategy,
    pub from: Height,
    pub to: Height,
    /// The heights from `from` to just below this one are right again.
    pub next_block: Height,
    /// No end block was asked for, so keys that lie beyond the chain go too.
    pub open_ended: bool,
    pub reason: Option<String>,
    /// The counters that finishing carries out.
    pub counters: Counters,
    /// An older release may finish the job, but does not use up its counters.
    pub min_release: Option<String>,
    /// The repair request that finishing carries out.
    pub repair: Option<String>,
    /// It follows a reorg or mends a loss, so it cannot be cancelled.
    #[serde(default)]
    pub is_required: bool,
    /// All that is left of it is to make whole what it had begun.
    #[serde(default)]
    pub is_cancelled: bool,
}

impl Work {
    pub fn range(&self) -> HeightRange {
        HeightRange::new(self.from, self.to)
    }

    /// Whether new blocks wait for this job, so that the bucket stays in chain order.
    pub fn holds_new_blocks(&self, block_number: Height) -> bool {
        self.strategy == Strategy::Delete && self.open_ended && self.to >= block_number
    }

    /// The heights that are still to be published. A reorg can leave `to` above the chain's end.
    pub fn remaining(&self, block_number: Height) -> HeightRange {
        HeightRange::new(self.next_block, self.to.min(block_number))
    }

    /// The heights that a `delete` job withdraws.
    pub fn withdrawn(&self, block_number: Height) -> HeightRange {
        let to = if self.holds_new_blocks(block_number) { NO_HEIGHT } else { self.to };
        HeightRange::new(self.next_block, to)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Withdrawing,
    Publishing,
    /// Done, and kept only until the changelog says so too.
    Finished,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Job {
    #[serde(flatten)]
    pub work: Work,
    pub phase: Phase,
    /// Rises whenever `next_block` may have gone back, so that a reader can trust it between rises.
    pub pass: u64,
    /// Tells this job's changelog entry from one that had its number before a restore.
    pub id: String,
    /// The release that does the work. Another one starts it over.
    pub release: String,
    pub started_at: u64,
    pub finished_at: Option<u64>,
    /// No write of this job has a lower sequence.
    pub first_sequence: u64,
    pub written: u64,
    pub removed: u64,
    pub changed: Ranges,
    /// The highest height that it has written a delete marker for.
    #[serde(default)]
    pub withdrawn_to: Option<Height>,
}
