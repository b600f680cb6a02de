//! `last_published.{stream}`: the checkpoint.

use serde::{Deserialize, Serialize};

use super::{ArchiveState, Formats, Job, Phase, Queue, UnknownFields};
use crate::values::{CoarseRanges, Height, HeightRange, Ranges};

/// What a stream vouches for, and the jobs that it has. It is the part of the state that plain NATS
/// clients can read, as a key in the checkpoints bucket.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LastPublished {
    /// Every record from `first_block` to here is stored, apart from the range in `republish`.
    /// `None` only before the first block, when there is no checkpoint yet.
    pub block_number: Option<Height>,
    /// The time of that block, where it is known.
    #[serde(default)]
    pub block_time: Option<i64>,
    /// The KV revision of the last record or marker that this covers.
    pub last_sequence: u64,
    pub epoch_timestamp: u64,
    /// As last carried out in full.
    pub counters: Counters,
    pub republish_count: u64,
    pub first_block: Height,
    pub catching_up: bool,
    /// The job in hand, whatever its cause.
    pub republish: Option<Job>,
    #[serde(flatten)]
    pub queue: Queue,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unserved: Option<Unserved>,
    /// The blocks below `first_block`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub archive: Option<ArchiveState>,
    /// The heights that came from a place in `HISTORY_URL`, and that no job has compared with a node since.
    #[serde(default, skip_serializing_if = "CoarseRanges::is_empty")]
    pub from_history: CoarseRanges,
    pub chain_id: u64,
    pub release: String,
    #[serde(flatten)]
    pub formats: Formats,
    /// Changes when stored data was lost, after which sequences may be used again.
    pub generation: String,
    /// Rises with every commit.
    pub serial: u64,
    /// The number of the newest changelog entry; 0 if there is none.
    pub changelog: u64,
    /// The last request of `verify --repair` that was carried out in full.
    pub repaired: Option<String>,
    /// Last, since it takes whatever the other flattened fields leave.
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

/// Notes that work waits for blocks which the node says it lacks.
///
/// An operator gives those up by changing `START_BLOCK` while this is so. A setting that was in force
/// already says nothing of them, and the node may only be standing in for one that is away.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unserved {
    /// The height in `START_BLOCK` when the wait began.
    pub start_block: Option<Height>,
}

impl LastPublished {
    /// The height that follows the checkpoint.
    pub fn next_block(&self) -> Height {
        self.block_number.map_or(self.first_block, |height| height.saturating_add(1))
    }

    /// The job in hand, unless all that is left of it is to close it.
    pub fn running_job(&self) -> Option<&Job> {
        self.republish.as_ref().filter(|job| job.phase != Phase::Finished)
    }

    /// Whether the running job has passed all of its blocks.
    pub fn is_job_done(&self) -> bool {
        self.republish.as_ref().is_some_and(|job| {
            job.phase == Phase::Publishing
                && self.block_number.is_none_or(|last| job.work.remaining(last).len() == 0)
        })
    }

    /// Whether no job is in hand, and none is paused.
    pub fn has_no_job(&self) -> bool {
        self.republish.is_none() && self.queue.paused.is_none()
    }

    pub fn archive_jobs(&self) -> &[Job] {
        self.archive.as_ref().map_or(&[], |archive| &archive.jobs)
    }

    /// The work in hand, then what waits, and then the archive's.
    pub fn works(&self) -> impl Iterator<Item = &super::Work> {
        let of_archive = self.archive_jobs().iter().map(|job| &job.work);
        self.republish.iter().map(|job| &job.work).chain(self.queue.works()).chain(of_archive)
    }

    /// The lowest height that the stream answers for, in NATS or in its archive.
    pub fn lowest_block(&self) -> Height {
        self.archive.as_ref().map_or(self.first_block, |archive| archive.start)
    }

    /// The heights that the archive has yet to be backfilled with.
    pub fn archive_gaps(&self) -> Ranges {
        self.archive.as_ref().map(|archive| archive.gaps(self.first_block)).unwrap_or_default()
    }

    /// The lowest block that any work has yet to get from the node.
    pub fn lowest_needed(&self) -> Option<Height> {
        let kept = self.kept()?;
        self.works()
            .filter_map(|work| work.remaining(kept.to).overlap(kept))
            .map(|left| left.from)
            .min()
    }

    /// The counters that are carried out, or that accepted work will carry out.
    pub fn counters_reached(&self) -> Counters {
        self.works().fold(self.counters, |done, work| done.highest(work.counters))
    }

    /// The heights that the checkpoint covers.
    pub fn kept(&self) -> Option<HeightRange> {
        self.block_number.and_then(|height| HeightRange::new(self.first_block, height).non_empty())
    }
}

/// The values of `ALL_REPUBLISH_COUNT` and of the stream's own counter.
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

    pub fn covers(self, other: Self) -> bool {
        self.highest(other) == self
    }

    /// Whether this has reached either counter that `raise` sets.
    pub(crate) fn reaches_either_of(self, raise: Self) -> bool {
        (1..=self.all).contains(&raise.all) || (1..=self.stream).contains(&raise.stream)
    }
}
