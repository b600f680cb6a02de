//! A stream's archive at a glance.

use indicatif::{HumanBytes, HumanCount};
use serde::Serialize;

use super::WaitingJob;
use crate::layout::{ArchiveStatus, LastPublished};
use crate::util::text;
use crate::values::{Height, HeightRange, Ranges};

/// More ranges than this are summed up.
const MAX_SHOWN_RANGES: usize = 3;

#[derive(Debug, Serialize)]
pub struct ArchiveReport {
    /// The height from which it holds blocks, or is being filled.
    pub start: Option<Height>,
    pub held: Ranges,
    /// What the backfill has yet to add.
    pub gaps: Ranges,
    #[serde(flatten)]
    pub status: ArchiveStatus,
    /// What is left of each.
    pub jobs: Vec<WaitingJob>,
    /// How many blocks its time left is for. The checkpoint's count may be newer.
    #[serde(skip)]
    timed_blocks: u64,
}

impl ArchiveReport {
    pub(super) fn new(
        status: Option<ArchiveStatus>,
        published: Option<&LastPublished>,
    ) -> Option<Self> {
        let state = published.and_then(|published| published.archive.as_ref());
        let mut status = status.or(state.map(|_| ArchiveStatus::default()))?;
        let timed_blocks = status.blocks_left();
        published.inspect(|published| status.take_counts(published));
        Some(Self {
            start: state.map(|state| state.start),
            held: state.map(|state| state.contents.held.clone()).unwrap_or_default(),
            gaps: published.map(LastPublished::archive_gaps).unwrap_or_default(),
            jobs: state.iter().flat_map(|state| &state.jobs).map(WaitingJob::of_job).collect(),
            status,
            timed_blocks,
        })
    }

    /// How long so many blocks take it, at its recent pace.
    pub(super) fn seconds_for(&self, blocks: u64) -> Option<u64> {
        let seconds = self.status.seconds_left.filter(|_| self.timed_blocks > 0)?;
        Some(seconds.saturating_mul(blocks).div_ceil(self.timed_blocks))
    }

    /// `None` without a checkpoint to tell.
    pub(super) fn summary(&self) -> Option<String> {
        let ArchiveStatus { records, bytes, .. } = self.status;
        let (held, lacking) = (self.held.count(), self.gaps.count());
        self.start?;
        let mut summary = match (held, lacking) {
            (0, 0) => {
                "archive: empty, until the window is full and its oldest blocks move there".into()
            }
            (0, _) => "archive: empty".into(),
            _ => format!(
                "archive: blocks {}, {} records, {}",
                listed(&self.held),
                HumanCount(records),
                HumanBytes(bytes)
            ),
        };
        if lacking > 0 {
            let percent = held * 100 / (held + lacking);
            summary += &format!("; backfilling {}, {percent}%", listed(&self.gaps));
            // Jobs come first.
            let left = self.seconds_for(self.status.blocks_left());
            summary.extend(left.map(|left| format!(", about {} left", text::duration(left))));
        }
        Some(summary)
    }
}

fn listed(ranges: &Ranges) -> String {
    match ranges.hull().filter(|_| ranges.as_slice().len() > MAX_SHOWN_RANGES) {
        Some(hull) => format!("in parts of {hull}"),
        None => Vec::from_iter(ranges.as_slice().iter().map(HeightRange::to_string)).join(" and "),
    }
}
