//! A stream's archive at a glance.

use indicatif::{HumanBytes, HumanCount};
use serde::Serialize;

use super::WaitingJob;
use crate::layout::{ArchiveStatus, LastPublished};
use crate::util::text::{self, printable};
use crate::values::{Height, HeightRange};

#[derive(Debug, Serialize)]
pub struct ArchiveReport {
    /// The height from which it holds blocks, or is being filled.
    pub start: Option<Height>,
    #[serde(flatten)]
    pub status: ArchiveStatus,
    /// What is left of each.
    pub jobs: Vec<WaitingJob>,
}

impl ArchiveReport {
    pub(super) fn new(
        status: Option<ArchiveStatus>,
        published: Option<&LastPublished>,
    ) -> Option<Self> {
        let start = published.and_then(|published| Some(published.archive.as_ref()?.start));
        let mut status = status.or(start.map(|_| ArchiveStatus::default()))?;
        published.inspect(|published| status.take_counts(published));
        let jobs = published
            .iter()
            .flat_map(|published| published.archive_jobs())
            .map(|job| WaitingJob::of(&job.work));
        Some(Self { start, status, jobs: jobs.collect() })
    }

    pub(super) fn remarks(&self, first_block: Option<Height>) -> Vec<String> {
        let ArchiveStatus { records, bytes, backfill_blocks, seconds_left, problem, .. } =
            &self.status;
        let heights = self
            .start
            .zip(first_block)
            .and_then(|(start, first)| HeightRange::new(start, first.checked_sub(1)?).non_empty());
        let mut summary = heights.map(|heights| {
            format!(
                "archive: blocks {heights}, {} records, {}",
                HumanCount(*records),
                HumanBytes(*bytes)
            )
        });
        if let Some((summary, heights)) =
            summary.as_mut().zip(heights).filter(|_| *backfill_blocks > 0)
        {
            let percent = heights.len().saturating_sub(*backfill_blocks) * 100 / heights.len();
            *summary += &format!("; backfilling, {percent}%");
        }
        let has_work = *backfill_blocks > 0 || !self.jobs.is_empty();
        if let Some((summary, left)) = summary.as_mut().zip(seconds_left.filter(|_| has_work)) {
            *summary += &format!(", about {} left", text::duration(left));
        }
        let jobs = self
            .jobs
            .iter()
            .map(|job| format!("archive job: {} has {} left", job.strategy, job.heights));
        summary
            .into_iter()
            .chain(jobs)
            .chain(problem.iter().map(|problem| printable(problem)))
            .collect()
    }
}
