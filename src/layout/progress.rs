//! How far a job has come, in the window and in the archive together.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Cause, Job, LastPublished, Phase, Strategy, Work};
use crate::util::text;
use crate::values::{Height, HeightRange, LAST_HEIGHT};

/// The passes of a job over its range, in order. `put` has only the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// Seeing that the node serves the range.
    Checking,
    Withdrawing,
    #[serde(other)]
    Publishing,
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobProgress {
    pub cause: Cause,
    pub strategy: Strategy,
    pub from: Height,
    pub to: Height,
    pub stage: Stage,
    /// Of this stage. Checking reads the whole range, and the later stages count only the window's heights.
    pub blocks_done: u64,
    /// How many of its heights are the archive's, which are the lowest, and how many of those it has yet to pass.
    #[serde(default)]
    pub archive_blocks: u64,
    #[serde(default)]
    pub archive_blocks_left: u64,
    /// Of all stages and both tiers.
    pub percent: u64,
    pub seconds_left: Option<u64>,
}

impl JobProgress {
    /// Work whose range is read from the node before anything is removed. `next` is the height that is read next.
    pub fn checking(published: &LastPublished, work: &Work, next: Height) -> Self {
        let window_from = published.archive.as_ref().map_or(0, |_| published.first_block);
        let archived = heights_below(work.range(), window_from);
        let done = heights_below(work.range(), next);
        Self::new(work, work.range(), Stage::Checking, done, (archived, archived))
    }

    /// The job in hand, with its part in the archive.
    pub fn in_hand(published: &LastPublished) -> Option<Self> {
        let job = published.republish.as_ref().filter(|job| !job.in_archive)?;
        let part = published.archive_jobs().iter().find(|part| part.id == job.id);
        let heights =
            part.map_or(job.work.range(), |part| part.work.range().hull(job.work.range()));
        let archived = part.map_or(0, |_| heights_below(heights, published.first_block));
        let (stage, next) = match job.phase {
            Phase::Withdrawing => {
                (Stage::Withdrawing, job.withdrawn_to.unwrap_or(0).max(job.work.next_block))
            }
            Phase::Publishing | Phase::Finished => (Stage::Publishing, job.work.next_block),
        };
        let done = heights_below(heights, next).saturating_sub(archived);
        // The archive commits nothing while the window has a job.
        Some(Self::new(&job.work, heights, stage, done, (archived, archived)))
    }

    /// A job of which only the archive's part is left. It has read up to `reached`, and may not have committed that.
    pub fn in_archive(job: &Job, reached: Option<Height>) -> Self {
        let (part, left) = (job.work.range(), job.work.remaining(LAST_HEIGHT));
        let heights = HeightRange::new(part.from, job.window_to.unwrap_or(0).max(part.to));
        let read = reached.filter(|it| left.contains(*it)).map_or(0, |it| heights_below(left, it));
        let (done, archive) = (heights.len() - part.len(), (part.len(), left.len() - read));
        Self::new(&job.work, heights, Stage::Publishing, done, archive)
    }

    fn new(
        work: &Work,
        heights: HeightRange,
        stage: Stage,
        done: u64,
        archive: (u64, u64),
    ) -> Self {
        let (all, (archive_blocks, archive_blocks_left)) = (heights.len().max(1), archive);
        let in_window = heights.len() - archive_blocks;
        // In the window, each of the three stages of a `delete` counts as a third of a block.
        let thirds = match (stage, work.strategy) {
            (Stage::Checking, _) => done.saturating_mul(in_window) / all,
            (Stage::Withdrawing, _) => in_window + done,
            (Stage::Publishing, Strategy::Delete) => 2 * in_window + done,
            (Stage::Publishing, _) => 3 * done,
        };
        let passed = archive_blocks.saturating_sub(archive_blocks_left);
        Self {
            cause: work.cause,
            strategy: work.strategy,
            from: heights.from,
            to: heights.to,
            stage,
            blocks_done: done,
            archive_blocks,
            archive_blocks_left,
            percent: (thirds + 3 * passed) * 100 / (3 * all),
            seconds_left: None,
        }
    }

    fn window_blocks(&self) -> u64 {
        HeightRange::new(self.from, self.to).len().saturating_sub(self.archive_blocks)
    }

    /// The blocks that this stage and those after it have yet to pass. The archive's count only while checking,
    /// since it has a pace of its own afterwards.
    pub fn steps_left(&self) -> u64 {
        let steps = match self.stage {
            Stage::Checking => 3 * self.window_blocks() + 2 * self.archive_blocks,
            Stage::Withdrawing => 2 * self.window_blocks(),
            Stage::Publishing => self.window_blocks(),
        };
        steps.saturating_sub(self.blocks_done)
    }

    /// The heights that it has yet to make right, or to find right.
    pub fn heights_left(&self) -> [Option<HeightRange>; 2] {
        let done = if self.stage == Stage::Publishing { self.blocks_done } else { 0 };
        let window_from = u64::from(self.from).saturating_add(self.archive_blocks);
        let range = |from: u64, end: u64| {
            HeightRange::new(from.try_into().ok()?, end.checked_sub(1)?.try_into().ok()?)
                .non_empty()
        };
        [
            range(window_from.saturating_sub(self.archive_blocks_left), window_from),
            range(window_from.saturating_add(done), u64::from(self.to) + 1),
        ]
    }
}

fn heights_below(heights: HeightRange, end: Height) -> u64 {
    u64::from(end.saturating_sub(heights.from)).min(heights.len())
}

impl fmt::Display for JobProgress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cause, strategy, stage, percent, blocks_done, .. } = self;
        let heights = HeightRange::new(self.from, self.to);
        write!(f, "{cause} by {strategy} over {heights}: {stage}, {percent}%")?;
        if let Some(left) = self.seconds_left {
            write!(f, ", about {} left", text::duration(left))?;
        }
        let left: u64 = self.heights_left().iter().flatten().map(|left| left.len()).sum();
        match stage {
            Stage::Checking => write!(f, " ({blocks_done} of {} blocks checked)", heights.len()),
            _ => write!(f, " ({left} of {} blocks to go)", heights.len()),
        }
    }
}
