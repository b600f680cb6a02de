//! A job: making a range of heights right, whatever asked for that.

use std::cmp::Ordering;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Counters, UnknownFields};
use crate::values::{CoarseRanges, Height, HeightRange, NO_HEIGHT};

/// Reasons are joined as work is, and all of it is in every state message.
const MAX_REASON_BYTES: usize = 8 << 10;

/// How a job makes its range right.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Strategy {
    /// Compares, and writes only what differs.
    Put,
    /// Withdraws the whole range, then publishes it again.
    Delete,
}

/// Why a job ran. If it had several causes, the later variant names it.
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

/// What a job has to do: make this range right. It is fixed when it is asked for, and may have to wait.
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
    /// The fork beyond `MAX_REORG_DEPTH` that the stream had stopped at when this raise was accepted.
    /// Only such a raise is an operator's word that the fork is right.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allows_fork: Option<Height>,
    /// A `delete` that withdraws only the window's heights, and treats archived ones as `put` does. A raise
    /// with no strategy is one: the archive may be the only copy of its blocks, and refilling it can take days.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub spares_archive: bool,
    /// It follows a reorg or mends a loss, so it cannot be cancelled, and its range is not whole until it has passed.
    #[serde(default)]
    pub is_required: bool,
    /// All that is left of it is to make whole what it had begun.
    #[serde(default)]
    pub is_cancelled: bool,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

impl Work {
    /// A `put` that fuelcast asks for by itself, because stored data is lost or not the chain's.
    pub fn mend(heights: HeightRange, reason: &str) -> Self {
        Self {
            cause: Cause::Repair,
            strategy: Strategy::Put,
            from: heights.from,
            to: heights.to,
            next_block: heights.from,
            open_ended: false,
            reason: Some(reason.to_owned()),
            counters: Counters::default(),
            min_release: None,
            repair: None,
            allows_fork: None,
            spares_archive: false,
            is_required: true,
            is_cancelled: false,
            unknown: UnknownFields::new(),
        }
    }

    /// An operator's raise with no counter.
    #[cfg(test)]
    pub fn example(strategy: Strategy, from: Height, to: Height) -> Self {
        let mend = Self::mend(HeightRange::new(from, to), "");
        Self { cause: Cause::Republish, strategy, reason: None, is_required: false, ..mend }
    }

    /// Whether it begins by removing its range.
    pub fn withdraws(&self) -> bool {
        self.strategy == Strategy::Delete && !self.is_cancelled
    }

    /// The strategy for its archived heights.
    pub fn archive_strategy(&self) -> Strategy {
        if self.spares_archive { Strategy::Put } else { self.strategy }
    }

    /// Whether the heights that it has yet to pass are withdrawn or lost, and not merely to be compared.
    pub fn starts_incomplete(&self) -> bool {
        self.strategy == Strategy::Delete || self.is_required
    }

    pub fn mends_loss(&self) -> bool {
        self.is_required && self.strategy == Strategy::Put
    }

    pub fn min_release(&self) -> Option<semver::Version> {
        self.min_release.as_ref()?.parse().ok()
    }

    /// Whether one job could do both, and give no height more than either asks for it.
    pub(crate) fn can_join(&self, other: &Self) -> bool {
        let reach = |work: &Self| {
            HeightRange::new(work.from, if work.open_ended { NO_HEIGHT } else { work.to })
        };
        // After a rollback the settings ask for such a raise again, and they name only one.
        self.min_release.is_none()
            && other.min_release.is_none()
            && self.is_required == other.is_required
            && match self.strategy.cmp(&other.strategy) {
                Ordering::Equal => {
                    self.spares_archive == other.spares_archive
                        && reach(self).overlap(reach(other)).is_some()
                }
                Ordering::Greater => reach(self).covers(reach(other)),
                Ordering::Less => reach(other).covers(reach(self)),
            }
    }

    /// The smallest work that does all that this has left to do, and all of `newer`. It withdraws if either does.
    pub fn joined_with(self, newer: Self) -> Self {
        let range = self.range().hull(newer.range());
        let min_release = self.min_release().max(newer.min_release());
        // A reorg's `delete` is for the window. The archive follows a fork in a job of its own.
        let withdraws_archive =
            |work: &Self| work.archive_strategy() == Strategy::Delete && !work.is_required;
        let spares_archive = (self.spares_archive || newer.spares_archive)
            && !(withdraws_archive(&self) || withdraws_archive(&newer));
        let reason = match (self.reason, newer.reason) {
            (Some(older), Some(newer))
                if !older.split("; ").any(|part| part == newer)
                    && older.len() < MAX_REASON_BYTES =>
            {
                Some(format!("{older}; {newer}"))
            }
            (older, newer) => older.or(newer),
        };
        Self {
            cause: self.cause.max(newer.cause),
            strategy: self.strategy.max(newer.strategy),
            from: range.from,
            to: range.to,
            next_block: self.next_block.min(newer.next_block),
            open_ended: self.open_ended || newer.open_ended,
            reason,
            counters: self.counters.highest(newer.counters),
            min_release: min_release.map(|release| release.to_string()),
            repair: newer.repair.or(self.repair),
            allows_fork: newer.allows_fork.or(self.allows_fork),
            spares_archive,
            is_required: self.is_required || newer.is_required,
            is_cancelled: false,
            unknown: self.unknown.into_iter().chain(newer.unknown).collect(),
        }
    }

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

/// Work that has begun, and what it has changed so far. Its changelog entry is a copy of this.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Job {
    #[serde(flatten)]
    pub work: Work,
    pub phase: Phase,
    /// Rises whenever `next_block` may have gone back, so that a reader can trust it between rises.
    pub pass: u64,
    /// Tells this job's changelog entry from one that had its number before a restore. It outlasts a pause.
    pub id: String,
    /// The release that does the work. Another one starts it over.
    pub release: String,
    pub started_at: u64,
    pub finished_at: Option<u64>,
    /// No write of this job has a lower sequence.
    pub first_sequence: u64,
    pub written: u64,
    pub removed: u64,
    pub changed: CoarseRanges,
    /// The highest height that it may have written a delete marker for. A cancel refills up to here, so
    /// it is committed first: a marker that a power cut takes leaves no trace of the record that it replaced.
    #[serde(default)]
    pub withdrawn_to: Option<Height>,
    /// The highest height that a `put` has begun to rewrite and not yet passed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rewriting_to: Option<Height>,
    /// Its entry has ended only to make way for a reorg. The rest of it is in the queue, without this flag.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_paused: bool,
    /// It is the archive's part of a job.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_archive: bool,
    /// For the archive's part: the last height of the job's other part, in the window. Only the status reads it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub window_to: Option<Height>,
}

impl Job {
    /// The archive takes its jobs lowest rank first. Consumers wait for withdrawn heights, so reorgs come first,
    /// lowest first, then `delete` jobs, and then `put` jobs.
    pub fn archive_rank(&self) -> (u8, Height) {
        match self.work.is_required {
            true => (0, self.work.next_block),
            false => (if self.work.strategy == Strategy::Delete { 1 } else { 2 }, 0),
        }
    }

    /// The heights that may hold no whole block until the job has passed them. While there are any it
    /// must stay the job in hand, which is all that warns readers off them.
    pub fn incomplete(&self) -> Option<HeightRange> {
        let Work { next_block, to, .. } = self.work;
        let end = if self.work.starts_incomplete() { to } else { self.rewriting_to?.min(to) };
        HeightRange::new(next_block, end).non_empty()
    }

    /// The highest height that it has announced and not passed. Heights above its range do not count.
    pub fn announced_to(&self) -> Option<Height> {
        let left = HeightRange::new(self.work.next_block, self.work.to);
        self.changed.within(left).last().map(|announced| announced.to)
    }

    /// Whether the job may touch this height with no further commit.
    pub fn has_announced(&self, height: Height) -> bool {
        let is_known_incomplete = match self.phase {
            Phase::Withdrawing => self.work.is_required || self.withdrawn_to >= Some(height),
            _ => !self.rewrites_in_place(height) || self.rewriting_to >= Some(height),
        };
        height == NO_HEIGHT || (self.changed.contains(height) && is_known_incomplete)
    }

    pub(crate) fn rewrites_in_place(&self, height: Height) -> bool {
        !self.work.starts_incomplete() && (self.work.next_block..=self.work.to).contains(&height)
    }
}
