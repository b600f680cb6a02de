//! A stream's state machine: the `state` control message, which is all that a stream knows about itself, and the
//! transitions that change it. It does no IO.

#[cfg(test)]
mod format_tests;
mod history;
mod transition;

use serde::{Deserialize, Serialize};

pub use self::history::History;
pub use self::transition::{
    ArchiveChange, BrokenInvariant, NewEntry, Rewind, Rewritten, Transition, WindowRead,
};
use crate::layout::{ApiVersion, IdPage, LastPublished, Live, Peaks, Runs, UnknownFields};
use crate::values::{Height, HeightRange};

/// What a stream holds, where in its bucket that lies, and what it is doing about it.
///
/// It is written into the data bucket, under the same fence as the records and only after they were
/// acknowledged, so it is true of the bucket that holds it, even a restored one. The checkpoint and the
/// changelog are copied from it. A checkpoint that is newer than the state shows that data was lost.
///
/// Anyone may read it. Only the code in `transition` changes it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StreamState {
    #[serde(flatten)]
    published: LastPublished,
    runs: Runs,
    #[serde(default, skip_serializing_if = "Runs::is_empty")]
    marker_runs: Runs,
    #[serde(rename = "history")]
    ids: IdPage,
    /// Only `blocks` keeps them, for all streams. They may be of an earlier block than its newest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    peaks: Option<Peaks>,
    anchor: u64,
    /// Later anchors, with the block at which each was written, for when retention removes that one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    spare_anchors: Vec<(Height, u64)>,
    /// The bucket held at least this many, markers included.
    messages: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    live: Option<Live>,
    objects: Option<Objects>,
    /// The last few periods of ownership, as their first serial and a name of their own. If all buckets
    /// are restored together, serials are used again, and only these names show a reader that they were.
    terms: Vec<(u64, String)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    copied_from: Option<ApiVersion>,
}

/// Enough about a stream's oversized values to notice that the object store lost some.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Objects {
    pub heights: HeightRange,
    /// The object that was stored last, and the sequence that its description got.
    pub newest: Option<(String, u64)>,
    #[serde(flatten)]
    unknown: UnknownFields,
}

impl StreamState {
    /// The part that is copied to the checkpoint.
    pub fn published(&self) -> &LastPublished {
        &self.published
    }

    /// Where the records lie.
    pub fn runs(&self) -> &Runs {
        &self.runs
    }

    /// Where the delete markers lie, so that retention finds them. A reorg's are left out: they lie
    /// among the blocks that they belong to, and expire with those.
    pub fn marker_runs(&self) -> &Runs {
        &self.marker_runs
    }

    /// The newest page of block ids. It ends below `block_number` only while a job is refilling.
    pub fn ids(&self) -> &IdPage {
        &self.ids
    }

    pub fn peaks(&self) -> Option<&Peaks> {
        self.peaks.as_ref()
    }

    /// The sequence of a message that is older than every record; 0 until that is written.
    pub fn anchor(&self) -> u64 {
        self.anchor
    }

    /// `None` if release 0.1.0 made the last commit.
    pub fn live(&self) -> Option<&Live> {
        self.live.as_ref()
    }

    /// A bucket with fewer messages than this has lost some. Without a count of those that are no markers,
    /// half of all are taken for markers.
    pub fn min_messages(&self) -> u64 {
        self.live.as_ref().map_or(self.messages.div_ceil(2), |live| live.messages)
    }

    /// About how many records NATS holds: its live messages, less the control messages.
    pub fn records(&self) -> u64 {
        let pages = IdPage::start_of(self.ids.from)
            .saturating_sub(IdPage::start_of(self.published.first_block))
            / IdPage::BLOCKS;
        // The state, the fence and the anchor.
        let others =
            3 + self.spare_anchors.iter().filter(|(_, sequence)| *sequence != self.anchor).count()
                as u64;
        self.min_messages().saturating_sub(u64::from(pages) + others)
    }

    pub fn objects(&self) -> Option<&Objects> {
        self.objects.as_ref()
    }

    /// The version that all blocks so far were copied from. A publisher's first commit unsets it.
    pub fn copied_from(&self) -> Option<ApiVersion> {
        self.copied_from
    }

    /// The name of the term that made the commit `serial`, unless that is too long ago.
    pub fn term_of(&self, serial: u64) -> Option<&String> {
        self.terms.iter().rfind(|(first, _)| *first <= serial).map(|(_, name)| name)
    }

    /// The heights that hold no whole block now: withdrawn, or lost and not yet mended.
    pub fn absent(&self) -> Option<HeightRange> {
        let work = &self.published.running_job()?.work;
        let from = if work.starts_incomplete() { work.next_block } else { self.ids.next() };
        HeightRange::new(from, work.to).overlap(self.published.kept()?)
    }
}
