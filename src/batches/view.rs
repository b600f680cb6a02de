//! A stream's state at one moment, and what that says of which heights can be read. It does no IO.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Recent;
use crate::layout::{ArchiveState, Job, LastPublished, Runs, Seen};
use crate::state::StreamState;
use crate::values::{Height, HeightRange, NO_HEIGHT, Order, Ranges};

/// What a read needs of the heights that it covers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Needs {
    /// Each block is whole, and no job is rewriting it.
    #[default]
    WholeBlocks,
    /// The same, but the records may come without their values.
    Keys,
    /// The block is not withdrawn. A single key is either old or new while a `put` rewrites its height.
    OneKey,
    /// Nothing: `verify` wants to see what is stored, however broken that is. Such a read is not confirmed, and
    /// leaves the pointers to oversized values as they are.
    Nothing,
}

/// A stream at one moment. A read goes by one view, and counts only if a later state confirms that no
/// job has touched its heights meanwhile. It is cheap to clone.
#[derive(Clone)]
pub struct View {
    /// Its runs cover every record up to `sequence`, committed or not.
    pub state: Arc<StreamState>,
    pub sequence: u64,
    /// The sequence of its state. What lies above it can be lost without a trace, and new blocks then get those
    /// sequences. So a reader that waits for new blocks goes on from here, and not from `sequence`.
    pub committed_at: u64,
    /// The heights in NATS.
    pub kept: HeightRange,
    pub needs: Needs,
    /// No record at or above this height lies at or below this sequence, which saves a search for each new block.
    pub floor: (Height, u64),
    /// Blocks that were read as of this view already.
    pub recent: Option<Arc<Recent>>,
}

/// The heights that all streams answer for. They may have none in common.
pub fn held_by_all(views: &[View]) -> HeightRange {
    let all = HeightRange::new(0, Height::MAX);
    views.iter().map(View::held).fold(all, |common, held| {
        HeightRange::new(common.from.max(held.from), common.to.min(held.to))
    })
}

/// The start of `wanted`, as far as it can be read now, and from one tier in each stream.
pub fn readable_in_all(views: &[View], wanted: HeightRange, order: Order) -> Option<HeightRange> {
    views.iter().try_fold(wanted, |wanted, view| view.readable(wanted, order))
}

/// The heights that a job has announced, and has yet to pass.
fn being_rewritten(job: &Job, from: Height) -> impl Iterator<Item = HeightRange> {
    job.changed.within(HeightRange::new(from, job.work.to))
}

impl View {
    /// `None` if the stream has no block. `sequence` is that of the state, which nothing follows yet.
    pub fn of(state: StreamState, sequence: u64) -> Option<Self> {
        let (kept, state) = (state.published().kept()?, Arc::new(state));
        Some(Self {
            state,
            sequence,
            committed_at: sequence,
            kept,
            needs: Needs::default(),
            floor: (0, 0),
            recent: None,
        })
    }

    pub fn published(&self) -> &LastPublished {
        self.state.published()
    }

    /// The heights that the stream answers for, those in its archive included.
    pub fn held(&self) -> HeightRange {
        let archive = self.published().archive.as_ref();
        HeightRange::new(archive.map_or(self.kept.from, |archive| archive.start), self.kept.to)
    }

    pub fn is_archived(&self, height: Height) -> bool {
        height < self.kept.from && self.published().archive.is_some()
    }

    /// Whether no record lies at or above `height`, committed or not.
    pub fn has_nothing_from(&self, height: Height) -> bool {
        self.state.runs().touching(HeightRange::new(height, NO_HEIGHT)).next().is_none()
    }

    /// Where in the bucket the records from `height` on lie.
    pub(super) fn runs_from(&self, height: Height) -> Runs {
        let (floor, sequence) = if self.floor.0 <= height { self.floor } else { (0, 0) };
        self.state.runs().above(sequence, floor)
    }

    /// The blocks in memory, if they cover these heights.
    pub fn recent_with(&self, heights: HeightRange) -> Option<&Arc<Recent>> {
        self.recent.as_ref().filter(|recent| recent.heights.covers(heights))
    }

    /// The heights that hold no whole block now: withdrawn, lost, or not backfilled yet.
    pub fn absent(&self) -> Ranges {
        let published = self.published();
        let mut absent = published.archive_gaps();
        let withdrawn = published.archive.iter().flat_map(ArchiveState::withdrawn);
        let archived = |heights: HeightRange| {
            heights.overlap(HeightRange::new(0, self.kept.from.checked_sub(1)?))
        };
        withdrawn
            .filter_map(archived)
            .chain(self.state.absent())
            .for_each(|heights| absent.add(heights));
        absent
    }

    /// The lowest of these heights that cannot be read now, as a range.
    pub fn first_blocked(&self, heights: HeightRange) -> Option<HeightRange> {
        if self.needs == Needs::Nothing {
            return None;
        }
        let job = self.published().running_job().filter(|_| self.needs != Needs::OneKey);
        let rewritten = job.into_iter().flat_map(|job| being_rewritten(job, job.work.next_block));
        let absent = self.absent();
        let blocked = absent.as_slice().iter().copied().chain(rewritten);
        blocked
            .filter(|blocked| blocked.overlap(heights).is_some())
            .min_by_key(|blocked| blocked.from)
    }

    /// The start of `wanted`, as far as it can be read now and from one tier.
    pub fn readable(&self, wanted: HeightRange, order: Order) -> Option<HeightRange> {
        let start = order.start(wanted);
        let tier = match self.recent.as_ref().and_then(|recent| recent.heights.around(start)) {
            Some(in_memory) => in_memory,
            None if self.is_archived(start) => HeightRange::new(0, self.kept.from - 1),
            None => self.kept,
        };
        let mut heights = wanted.overlap(tier).filter(|heights| heights.contains(start))?;
        while let Some(blocked) = self.first_blocked(heights) {
            heights = heights.without(blocked).find(|part| part.contains(start))?;
        }
        Some(heights)
    }

    /// Whether this is the view that a cursor has seen.
    pub fn is_as_seen(&self, seen: &Seen) -> bool {
        seen.history() == self.state.history() && seen.sequence == self.sequence
    }

    /// Whether this is the view that a cursor has seen, or a later one of the same owner.
    pub(super) fn follows_in_same_term(&self, seen: &Seen) -> bool {
        !self.has_gone_back_from(seen)
            && seen.history().shares_sequences_with(&self.state.history())
    }

    /// Whether the stream's commits are no longer those that a cursor has seen, as after a restore from a backup.
    pub fn is_restored_since(&self, seen: &Seen) -> bool {
        let term_then = self.state.term_of(seen.serial);
        self.has_gone_back_from(seen) || term_then.is_some_and(|it| Some(it) != seen.term.as_ref())
    }

    fn has_gone_back_from(&self, seen: &Seen) -> bool {
        !seen.history().leads_to(&self.state.history()) || self.sequence < seen.sequence
    }

    /// Whether no job has touched these heights between this view and the state `later`.
    pub fn outlasts(&self, later: &StreamState, heights: HeightRange) -> bool {
        let is_untouched = match (self.published().running_job(), &later.published().republish) {
            (None, _) => true,
            // The job has ended, and only the changelog knows what else it changed.
            (Some(_), None) => false,
            (Some(_), Some(_)) if self.needs == Needs::OneKey && later.absent().is_none() => true,
            (Some(before), Some(later)) => {
                let mut rewritten = being_rewritten(later, before.work.next_block);
                before.pass == later.pass && rewritten.all(|it| it.overlap(heights).is_none())
            }
        };
        is_untouched && self.state.history().is_undisturbed_until(&later.history())
    }
}
