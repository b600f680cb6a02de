//! The `state` control message: all that a stream knows about itself.
//!
//! It is written into the data bucket, under the same fence as the records and only after they were
//! acknowledged, so it is true of the bucket that holds it, even a restored one. The checkpoint and the
//! changelog are copied from it. A checkpoint that is newer than the state shows that data was lost.

use serde::{Deserialize, Serialize};

use super::{ApiVersion, Cause, HeightRange, IdPage, LastPublished, Phase, Runs};
use crate::values::Height;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StreamState {
    #[serde(flatten)]
    pub published: LastPublished,
    pub runs: Runs,
    /// The same for delete markers, so that retention finds them. A reorg's lie among the blocks that
    /// they belong to, and expire with those.
    #[serde(default, skip_serializing_if = "Runs::is_empty")]
    pub marker_runs: Runs,
    /// The newest page of block ids. It ends below `block_number` only while a job is refilling.
    pub history: IdPage,
    /// The sequence of the `anchor` message; 0 until that is written.
    pub anchor: u64,
    /// Later anchors, with the block at which each was written, for when retention removes that one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub spare_anchors: Vec<(Height, u64)>,
    /// The bucket held at least this many messages. No write lowers the number: a marker is one too.
    pub messages: u64,
    pub objects: Option<Objects>,
    /// The last few spells of ownership, as their first serial and a name of their own. If all buckets
    /// are restored together, serials are used again, and only these names show a reader that they were.
    pub terms: Vec<(u64, String)>,
    /// The version that all blocks so far were copied from. A publisher's first commit unsets it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copied_from: Option<ApiVersion>,
}

/// Enough about a stream's oversized values to notice that the object store lost some.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Objects {
    pub heights: HeightRange,
    /// The object that was stored last, and the sequence that its description got.
    pub newest: Option<(String, u64)>,
}

impl StreamState {
    const MAX_TERMS: usize = 8;

    /// Starts a term with the present serial.
    pub fn begin_term(&mut self) {
        self.terms.drain(..self.terms.len().saturating_sub(Self::MAX_TERMS - 1));
        self.terms.push((self.published.serial, super::unique_name()));
    }

    /// The name of the term that made the commit `serial`, unless that is too long ago.
    pub fn term_of(&self, serial: u64) -> Option<&String> {
        self.terms.iter().rfind(|(first, _)| *first <= serial).map(|(_, name)| name)
    }

    /// Notes a record or a delete marker. Every one must be noted, in order of sequence.
    pub fn note(&mut self, height: Height, sequence: u64, is_marker: bool) {
        let block_number = self.published.block_number.unwrap_or(0);
        self.published.last_sequence = sequence;
        let (mut job_end, mut is_reorg) = (None, false);
        if let Some(job) =
            self.published.republish.as_mut().filter(|job| job.phase != Phase::Finished)
        {
            if job.changed.contains(height) || (height == super::NO_HEIGHT && is_marker) {
                *(if is_marker { &mut job.removed } else { &mut job.written }) += 1;
            }
            job_end = (!job.work.holds_new_blocks(block_number)).then_some(job.work.to);
            is_reorg = job.work.cause == Cause::Reorg;
            job.withdrawn_to = job.withdrawn_to.max(is_marker.then_some(height));
        }
        if !is_marker {
            self.runs.note(height, sequence, job_end);
        } else if !is_reorg {
            self.marker_runs.note(height, sequence, None);
        }
    }
}
