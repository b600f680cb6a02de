//! A stream's archive as its state records it: which heights it holds, and the jobs that it has.
//!
//! `catalog` has what is stored with the archive's files.

mod catalog;
mod sublists;

use serde::{Deserialize, Serialize};

pub use self::catalog::{Catalog, DataFile, Extent, Head, IndexPart, Ownership, Segment};
pub use self::sublists::Sublist;
use super::{Cause, Job, Strategy, UnknownFields};
use crate::values::{CoarseRanges, Height, HeightRange, LAST_HEIGHT, NO_HEIGHT, Ranges};

/// All of them are in every state message. Beyond this many, the oldest are joined.
const MAX_CHANGES: usize = 12;
/// Each costs a search for a fork one request to the node. Beyond this many, the oldest are forgotten.
const MAX_SEAMS: usize = 4;

/// The archive answers for the heights from `start` to just below the stream's `first_block`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ArchiveState {
    /// Names this deployment to any other that finds the same files.
    pub owner: String,
    /// Heights from here on that it does not hold are being backfilled.
    pub start: Height,
    pub contents: Contents,
    /// The archive's parts of jobs. They run beside the job in hand, and may take days.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub jobs: Vec<Job>,
    /// The archived height from which the node's history differs, if that is too deep to follow unasked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deep_fork: Option<Height>,
    /// From this height on, a reorg has changed the archive while the window still had its own copy. Consumers
    /// read that one, so if NATS is lost before the window has followed, they may have the old blocks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) unlike_window: Option<Height>,
    /// Heights just below a window that was published again from its first block, perhaps on another history. The
    /// node may lack them when the blocks above are archived, so every search for a fork compares them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub seams: Vec<Height>,
    /// Heights of the window that someone else has written to, and no job has compared since. They are compared
    /// with the node before they are archived, since the archive may become their only copy.
    #[serde(default, skip_serializing_if = "CoarseRanges::is_empty")]
    pub tampered: CoarseRanges,
    /// The changelog in short, oldest first. It is stored with the files too, so it outlives NATS.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) changes: Vec<Change>,
    /// The first serial of each of the last few terms, and the lowest height that was in the window or withdrawn then.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) term_starts: Vec<(u64, Height)>,
    #[serde(flatten)]
    pub(crate) unknown: UnknownFields,
}

/// Names the archive's current catalog, and sums it up.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contents {
    /// Rises with every catalog, also across a loss of NATS.
    pub serial: u64,
    /// `None` until the first file is stored.
    pub catalog: Option<CatalogName>,
    pub held: Ranges,
    pub files: u64,
    pub records: u64,
    /// Of its files and its index.
    pub bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CatalogName {
    pub path: String,
    pub sha256: String,
}

/// Heights that may have changed for a consumer which has not seen this changelog entry.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Change {
    pub generation: String,
    /// `None` stands for the loss that ended the generation.
    pub entry: Option<u64>,
    pub heights: HeightRange,
}

impl ArchiveState {
    /// The highest height that it holds.
    pub fn top(&self) -> Option<Height> {
        self.contents.held.hull().map(|held| held.to)
    }

    /// The heights that a `delete` or a reorg has yet to refill. Their old files are kept, and not served.
    pub fn withdrawn(&self) -> impl Iterator<Item = HeightRange> {
        let deletes = self.jobs.iter().filter(|job| job.work.strategy == Strategy::Delete);
        deletes.filter_map(|job| job.work.remaining(LAST_HEIGHT).non_empty())
    }

    /// The heights that can be read now.
    pub fn served(&self) -> Ranges {
        let mut served = self.contents.held.clone();
        self.withdrawn().for_each(|withdrawn| served.remove(withdrawn));
        served
    }

    /// The heights that a new neighbour must link to: all that it holds, less those that a reorg has yet to replace.
    pub fn linked(&self) -> Ranges {
        let mut linked = self.contents.held.clone();
        let reorgs = self.jobs.iter().filter(|job| job.work.cause == Cause::Reorg);
        reorgs.for_each(|job| linked.remove(job.work.remaining(LAST_HEIGHT)));
        linked
    }

    /// What is still to be backfilled, for a stream that has this `first_block`.
    pub fn gaps(&self, first_block: Height) -> Ranges {
        let mut gaps = Ranges::default();
        if self.start < first_block {
            gaps.add(HeightRange::new(self.start, first_block - 1));
        }
        self.contents.held.as_slice().iter().for_each(|held| gaps.remove(*held));
        gaps
    }

    /// What may have changed for a consumer that has seen a generation's changelog below the entry
    /// `unseen`. `None` if that generation is too long ago, or was never this stream's.
    pub fn changed_since(
        &self,
        generation: &str,
        unseen: u64,
        current_generation: &str,
    ) -> Option<impl Iterator<Item = HeightRange>> {
        let is_unseen = |change: &Change| {
            change.generation == generation && change.entry.is_none_or(|entry| entry >= unseen)
        };
        let first = self.changes.iter().position(is_unseen);
        let first = first.or((generation == current_generation).then_some(self.changes.len()))?;
        Some(self.changes[first..].iter().map(|change| change.heights))
    }

    /// The window is about to be published again from `first_block` on.
    pub(crate) fn note_seam_below(&mut self, first_block: Height) {
        self.seams.extend(first_block.checked_sub(1).filter(|seam| !self.seams.contains(seam)));
        self.seams.drain(..self.seams.len().saturating_sub(MAX_SEAMS));
    }

    /// A loss has ended this generation. It may also have taken the commits by which withdrawn heights were refilled
    /// and served, and the next refill can be of another fork.
    pub(crate) fn note_loss(&mut self, generation: &str, window_from: Height) {
        let window = HeightRange::new(window_from, NO_HEIGHT);
        for heights in Vec::from_iter(self.withdrawn().chain([window])) {
            self.note_change(generation, None, heights);
        }
    }

    pub(crate) fn note_change(
        &mut self,
        generation: &str,
        entry: Option<u64>,
        heights: HeightRange,
    ) {
        self.changes.push(Change { generation: generation.to_owned(), entry, heights });
        if self.changes.len() > MAX_CHANGES {
            let is_pair = |pair: &[Change]| pair[0].generation == pair[1].generation;
            match self.changes.windows(2).position(is_pair) {
                Some(at) => {
                    let older = self.changes.remove(at);
                    self.changes[at].heights = self.changes[at].heights.hull(older.heights);
                }
                None => drop(self.changes.remove(0)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn since(archive: &ArchiveState, generation: &str, unseen: u64) -> Option<Vec<(u32, u32)>> {
        let changed = archive.changed_since(generation, unseen, "new")?;
        Some(changed.map(|heights| (heights.from, heights.to)).collect())
    }

    #[test]
    fn a_consumer_is_told_only_of_changes_that_it_has_not_seen() {
        let mut archive = ArchiveState::default();
        archive.note_change("old", Some(1), HeightRange::new(5, 6));
        archive.note_change("old", None, HeightRange::new(90, 99));
        archive.note_change("new", Some(1), HeightRange::new(7, 7));
        assert_eq!(since(&archive, "old", 1).unwrap(), [(5, 6), (90, 99), (7, 7)]);
        assert_eq!(since(&archive, "old", 2).unwrap(), [(90, 99), (7, 7)]);
        assert_eq!(since(&archive, "new", 2).unwrap(), []);
        assert_eq!(since(&archive, "a stranger's", 1), None);
    }

    #[test]
    fn changes_that_are_joined_leave_no_height_out() {
        let mut archive = ArchiveState::default();
        for entry in 1..=100 {
            archive.note_change("new", Some(entry.into()), HeightRange::single(entry * 10));
        }
        assert_eq!(archive.changes.len(), MAX_CHANGES);
        for unseen in 1..=100_u32 {
            let told = since(&archive, "new", unseen.into()).unwrap();
            let is_told =
                |entry| told.iter().any(|(from, to)| (*from..=*to).contains(&(entry * 10)));
            assert!((unseen..=100).all(is_told));
        }
    }
}
