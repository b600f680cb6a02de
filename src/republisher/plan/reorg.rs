//! Decides how a stream follows a fork, whatever job it has in hand.

use super::raise::Waiting;
use super::{Action, Facts, Notice, go_on_with, needs_newer_release, unproved};
use crate::layout::{Cause, Job, Strategy, Work};
use crate::republisher::fork::Fork;
use crate::values::HeightRange;

pub(super) fn is_deep(facts: Facts<'_>, fork: Fork) -> bool {
    fork.depth > facts.policy.max_reorg_depth
}

/// The rule for both tiers: a fork that takes back more than `MAX_REORG_DEPTH` blocks is followed only for a
/// raise that covers it, and was accepted while the stream had stopped at it. Otherwise a notice says so.
pub(super) fn may_follow(facts: Facts<'_>, fork: Fork, notices: &mut Vec<Notice>) -> bool {
    let published = facts.published;
    // A raise names the window's part of a fork, and holds for the archive's part below that too.
    let same_fork = HeightRange::new(fork.height, fork.height.max(published.first_block));
    let allows = |work: &Work| {
        work.from <= fork.lowest
            && work.allows_fork.is_some_and(|height| same_fork.contains(height))
            && needs_newer_release(facts, work).is_none()
    };
    let may_begin = facts.policy.is_publisher && facts.settings.allow;
    // The archive's part of a raise begins once the window has followed, so it allows no other fork of the window.
    let in_archive = published.archive_jobs().iter().filter(|_| facts.fork.is_none());
    let is_allowed = !is_deep(facts, fork)
        || (may_begin && published.queue.waiting.iter().any(allows))
        || in_archive.map(|job| &job.work).any(allows);
    notices.extend((!is_allowed).then(|| Notice::too_deep(facts, fork)));
    is_allowed
}

/// Follows the window's fork. `waiting` is the work that would be next if there were no fork.
pub(super) fn follow(
    facts: Facts<'_>,
    kept: HeightRange,
    fork: Fork,
    waiting: Option<Waiting>,
    notices: &mut Vec<Notice>,
) -> Action {
    let published = facts.published;
    if !may_follow(facts, fork, notices) {
        return Action::Halt;
    }
    let why = format!("the node's history differs from block {} on", fork.height);
    let mend = Work::mend(HeightRange::new(fork.height, kept.to.max(fork.height)), &why);
    let reorg = Work { cause: Cause::Reorg, strategy: Strategy::Delete, open_ended: true, ..mend };
    let once_proved = |work: &Work, action| unproved(facts, work).map_or(action, Action::Prove);

    match &published.republish {
        Some(job) if job.incomplete().is_none() => once_proved(&reorg, Action::PauseJob),
        Some(job) if must_take_in(job, fork) => {
            let work = Work { strategy: job.work.strategy, ..job.work.clone().joined_with(reorg) };
            once_proved(&work.clone(), Action::WidenJob { work, fork })
        }
        // Readers know of only one incomplete range, so the one below the fork is made whole first.
        Some(job) => go_on_with(facts, job),
        None => {
            // The raise that lets a deep fork through would mostly withdraw the same blocks again.
            let covering_raise = waiting.and_then(Waiting::ready).filter(|raise| {
                is_deep(facts, fork)
                    && published.queue.paused.is_none()
                    && raise.strategy == Strategy::Delete
                    && raise.range().contains(fork.height)
            });
            let takes_waiting = covering_raise.is_some();
            let work =
                covering_raise.into_iter().fold(reorg, |reorg, raise| raise.joined_with(reorg));
            once_proved(
                &work.clone(),
                Action::BeginJob { work, takes_waiting, fork: Some(fork), why },
            )
        }
    }
}

/// Whether the job cannot make its incomplete blocks whole without following the fork.
fn must_take_in(job: &Job, fork: Fork) -> bool {
    match job.work.starts_incomplete() {
        true => job.work.to >= fork.height,
        // A `put` that a crash caught in a batch. It stays cancellable until only forked blocks are left.
        false => job.work.next_block >= fork.height,
    }
}
