//! `{stream}.{n}` in the changelog: what one job changed.

use serde::{Deserialize, Serialize};

use super::{Cause, LastPublished, Phase, Strategy, UnknownFields};
use crate::values::{Height, HeightRange};

/// Whether a job is still running.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum EntryState {
    /// It is running, and `changed` may still grow.
    Started,
    /// It is done.
    Finished,
}

/// One job's entry in the changelog.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ChangelogEntry {
    /// The stream that was corrected.
    pub stream: String,
    /// The entry's number within its stream, from 1.
    pub number: u64,
    /// Tells this entry from one that had its number before a backup was restored.
    pub id: String,
    /// Why the job ran.
    pub cause: Cause,
    /// How it worked.
    pub strategy: Strategy,
    /// The lowest height of its range.
    pub from: Height,
    /// The highest height of its range.
    pub to: Height,
    /// The operator's words, or fuelcast's own.
    pub reason: Option<String>,
    /// The version of fuelcast that did the work.
    pub release: String,
    /// Whether it is still running.
    pub state: EntryState,
    /// Unix seconds.
    pub started_at: u64,
    /// Unix seconds.
    pub finished_at: Option<u64>,
    /// None of its writes has a lower KV revision.
    pub first_sequence: u64,
    /// None of its writes has a higher KV revision. `None` while it runs.
    pub last_sequence: Option<u64>,
    /// The records that it wrote.
    pub written: u64,
    /// The delete markers that it wrote.
    pub removed: u64,
    /// The heights that a DApp must aggregate again.
    pub changed: Vec<HeightRange>,
    /// Whether an operator ended it early. `to` is then as far as it got.
    #[serde(default)]
    pub cancelled: bool,
    /// Whether it ended early to make way for a reorg. The job goes on in a later entry with the same `id`.
    #[serde(default)]
    pub paused: bool,
    /// Whether it tells of archived heights. Such an entry is finished from the start, and a job may make several.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_archive: bool,
    /// The job's pass.
    pub(crate) pass: u64,
    /// The commit that this was copied from. An entry is never replaced by an older copy.
    pub(crate) serial: u64,
    #[serde(flatten)]
    pub(crate) unknown: UnknownFields,
}

impl ChangelogEntry {
    /// The entry of a checkpoint's job.
    pub(crate) fn of(stream: &str, published: &LastPublished) -> Option<Self> {
        let job = published.republish.as_ref()?;
        let is_finished = job.phase == Phase::Finished;
        Some(Self {
            stream: stream.to_owned(),
            number: published.changelog,
            id: job.id.clone(),
            cause: job.work.cause,
            strategy: job.work.strategy,
            from: job.work.from,
            to: job.work.to,
            reason: job.work.reason.clone(),
            release: job.release.clone(),
            state: if is_finished { EntryState::Finished } else { EntryState::Started },
            started_at: job.started_at,
            finished_at: job.finished_at,
            first_sequence: job.first_sequence,
            last_sequence: is_finished.then_some(published.last_sequence),
            written: job.written,
            removed: job.removed,
            changed: job.changed.as_slice().to_vec(),
            cancelled: job.work.is_cancelled,
            paused: job.is_paused,
            in_archive: job.in_archive,
            unknown: UnknownFields::new(),
            pass: job.pass,
            serial: published.serial,
        })
    }
}
