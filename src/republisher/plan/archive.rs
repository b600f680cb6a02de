//! The archive's part of the plan: the changes of its state that the session commits by itself, and the work
//! that the archiver's duties carry out.

use super::{Facts, Notice, needs_newer_release, reorg};
use crate::layout::{Job, LastPublished};
use crate::republisher::fork::Comparison;
use crate::republisher::{Policy, Window};
use crate::state::{ArchiveChange, StreamState};
use crate::values::{Height, HeightRange};

/// Cancels an archive's job, starts it over, or begins one for a fork. None of that needs the store.
pub(super) fn change(facts: Facts<'_>, notices: &mut Vec<Notice>) -> Option<ArchiveChange> {
    let archive = facts.published.archive.as_ref().filter(|_| facts.published.has_no_job())?;
    let is_cancelled = |job: &&Job| facts.cancel.is_some_and(|request| request.covers_job(job));
    if let Some(job) = archive.jobs.iter().find(is_cancelled) {
        return Some(ArchiveChange::CancelJob { id: job.id.clone() });
    }
    let release = facts.policy.release.to_string();
    let is_of_other_release =
        |job: &&Job| job.release != release && needs_newer_release(facts, &job.work).is_none();
    if let Some(job) = archive.jobs.iter().find(is_of_other_release) {
        return Some(ArchiveChange::StartJobOver { id: job.id.clone() });
    }
    let deep_fork = match facts.archive {
        // The window follows first, since new blocks wait for that.
        _ if facts.fork.is_some() => return None,
        Comparison::Unknown => return None,
        Comparison::Same => None,
        Comparison::Forked(fork) if reorg::may_follow(facts, fork, notices) => {
            let held = archive.linked().around(fork.height)?;
            return Some(ArchiveChange::BeginReorg(HeightRange::new(fork.height, held.to)));
        }
        Comparison::Forked(fork) => Some(fork.height),
    };
    (archive.deep_fork != deep_fork).then_some(ArchiveChange::NoteFork(deep_fork))
}

/// What the archive reads old blocks for.
pub enum Fill<'a> {
    Job(&'a Job),
    /// The lowest heights that an archive which begins at `start` lacks.
    Backfill {
        gap: HeightRange,
        start: Height,
    },
}

impl Fill<'_> {
    /// Whether this is the `earlier` work, however far that has come since.
    pub fn continues(&self, earlier: &Fill<'_>) -> bool {
        match (self, earlier) {
            (Self::Job(now), Fill::Job(then)) => (&now.id, now.pass) == (&then.id, then.pass),
            (Self::Backfill { start, .. }, Fill::Backfill { start: then, .. }) => start == then,
            _ => false,
        }
    }
}

/// Jobs come first, and last the backfill.
pub fn next_fill<'a>(policy: &Policy, published: &'a LastPublished) -> Option<Fill<'a>> {
    let release = policy.release.to_string();
    let own = published.archive_jobs().iter().filter(|job| job.release == release);
    let first = own.min_by_key(|job| job.archive_rank());
    first.map(Fill::Job).or_else(|| {
        let gap = *published.archive_gaps().as_slice().first().filter(|_| policy.is_publisher)?;
        Some(Fill::Backfill { gap, start: published.lowest_block() })
    })
}

/// The next step on the way from the window to the archive.
pub enum Move {
    /// Write as many of these heights into a file as are due to leave the window.
    Archive(HeightRange),
    /// These heights are archived, and may leave NATS.
    Expire(HeightRange),
    /// Write the start of these heights into a file, whether or not they are due to leave.
    Flush(HeightRange),
    /// These heights are all of the window, and are archived. It may go on from a later block.
    Skip(HeightRange),
}

/// Nothing moves while the window has a job. The newest block stays, unless the stream `is_stranded`: no source has
/// the block after it. The window cannot have a gap, so it is emptied and goes on at the tip, while the node's older
/// blocks can still be saved.
pub fn next_move(window: Window, state: &StreamState, is_stranded: bool) -> Option<Move> {
    let published = state.published();
    let (archive, kept) = published.archive.as_ref().zip(published.kept())?;
    if is_stranded && published.has_no_job() {
        if archive.linked().covers(kept) {
            return Some(Move::Skip(kept));
        } else if !archive.contents.held.contains(kept.from) {
            return Some(Move::Flush(kept));
        }
    }
    let older = HeightRange::new(kept.from, kept.to.checked_sub(1)?).non_empty();
    let older = older.filter(|_| published.has_no_job())?;
    match archive.linked().around(older.from).and_then(|held| held.overlap(older)) {
        Some(archived) => Some(Move::Expire(archived)),
        // A reorg is about to replace the archive's copy of these heights. Consumers that were told of it have
        // read the window's copy again, so that must stay until the window's own reorg has corrected them.
        None if archive.contents.held.contains(older.from) => None,
        None => window.is_due(state).then_some(Move::Archive(older)),
    }
}
