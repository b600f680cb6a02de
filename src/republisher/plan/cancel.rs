//! Ends mistaken work, and leaves no block half done.

use super::{Action, Facts};
use crate::layout::{Job, Phase, Strategy, Work};

pub(super) fn obey(facts: Facts<'_>) -> Option<Action> {
    let (request, published) = (facts.cancel?, facts.published);
    if let Some(job) = published.republish.as_ref().filter(|job| request.covers_job(job)) {
        return Some(Action::CutShort(cut_short(job)));
    }
    let accepted = published.accepted.as_ref().filter(|work| request.covers(work))?;
    Some(Action::DropAccepted(published.counters.highest(accepted.counters)))
}

/// The job's work, down to the heights that it has touched.
fn cut_short(job: &Job) -> Work {
    let work = &job.work;
    let touched_to = match (work.strategy, job.phase) {
        (Strategy::Put, _) => job.changed.hull().map(|changed| changed.to),
        // An earlier pass may have left a block half written anywhere.
        (Strategy::Delete, Phase::Withdrawing) if job.pass == 1 => job.withdrawn_to,
        (Strategy::Delete, _) => Some(work.to),
    };
    let (next_block, to) =
        match touched_to.max(work.next_block.checked_sub(1)).filter(|to| *to >= work.from) {
            Some(to) => (work.next_block, to.min(work.to)),
            None => (work.from + 1, work.from),
        };
    Work { next_block, to, open_ended: false, is_cancelled: true, ..work.clone() }
}
