//! Turns raised counters into waiting work, and says when that may begin.

use super::reorg::is_deep;
use super::{
    Action, Facts, Notice, apply, needs_newer_release, unproved, waits_for_source, with_archived,
};
use crate::layout::{Cause, Counters, Queue, Strategy, Work};
use crate::republisher::{ALL_STREAMS, Scope};
use crate::state::Transition;
use crate::util::text::printable;
use crate::values::{HeightRange, LAST_HEIGHT};

/// What to store for the first counter that is above what the stream has reached.
pub(super) fn accept(
    facts: Facts<'_>,
    kept: HeightRange,
    notices: &mut Vec<Notice>,
) -> Option<Action> {
    if !facts.policy.is_publisher {
        return None;
    }
    let own_name = facts.stream.to_ascii_uppercase();
    let (all, own) = (facts.settings.scope(ALL_STREAMS), facts.settings.scope(&own_name));
    let (all, own) = ((ALL_STREAMS, all), (own_name.as_str(), own));
    let done = facts.published.counters_reached();

    // A raise of ALL never looks at a stream's settings, which may be left over from an earlier fix.
    let counters = [
        (&[all][..], done.all, Counters { all: all.1.count, stream: 0 }),
        (&[own, all][..], done.stream, Counters { all: 0, stream: own.1.count }),
    ];
    let (mut first, deep_fork) = (None, facts.fork.filter(|fork| is_deep(facts, *fork)));
    for (scopes, done, counters) in counters {
        let (name, value) = (scopes[0].0, scopes[0].1.count);
        if value < done {
            let variable = format!("{name}_REPUBLISH_COUNT");
            notices.push(Notice::Lowered { variable, value, done });
        } else if value > done {
            match request(facts, kept, scopes, counters) {
                // At a deep fork a raise that starts too high is left open, so that its start can be lowered.
                Ok((work, _)) if deep_fork.is_some_and(|fork| work.from > fork.lowest) => {}
                Ok((work, why)) => first = first.or(Some(apply(Transition::Enqueue(work), why))),
                Err(notice) => {
                    if matches!(notice, Notice::NothingToDo { .. }) {
                        let counters = facts.published.counters.highest(counters);
                        first = first.or(Some(apply(Transition::AdoptCounters(counters), None)));
                    }
                    notices.push(notice);
                }
            }
        }
    }
    first
}

/// The first work in the queue, with nothing in its way but other jobs.
pub(super) enum Waiting {
    /// Its range is cut to the blocks that the stream has now.
    Ready(Work),
    /// A reorg or retention has taken all of its blocks.
    Gone(HeightRange),
}

impl Waiting {
    pub fn ready(self) -> Option<Work> {
        if let Self::Ready(work) = self { Some(work) } else { None }
    }

    pub fn start(self, facts: Facts<'_>) -> Action {
        match self {
            Self::Gone(heights) => {
                let why =
                    format!("the stream no longer has {heights}, so the work for that is dropped");
                apply(Transition::DropWaiting(0), why)
            }
            Self::Ready(work) => unproved(facts, &work).map(Action::Prove).unwrap_or_else(|| {
                let why = work.reason.clone().filter(|_| work.is_required);
                let why = why.unwrap_or_else(|| "a raised counter".into());
                Action::BeginJob { work, takes_waiting: true, fork: None, why }
            }),
        }
    }
}

/// Only the first may begin, so that no counter passes one that is not carried out.
pub(super) fn first_waiting(
    facts: Facts<'_>,
    kept: HeightRange,
    notices: &mut Vec<Notice>,
) -> Option<Waiting> {
    let work = facts.published.queue.waiting.first()?;
    if !work.is_required && !facts.policy.is_publisher {
        return None;
    }
    let asked = match work.open_ended {
        true => HeightRange::new(work.from, work.to.max(kept.to)),
        false => work.range(),
    };
    let held = if work.is_required { kept } else { with_archived(facts, kept) };
    let Some(heights) = asked.overlap(held) else { return Some(Waiting::Gone(asked)) };
    let what = || format!("the raise for {heights}");
    let too_old = needs_newer_release(facts, work).map(|needed| format!("release {needed} runs"));
    let notice = match too_old.or_else(|| waits_for_source(facts, heights)) {
        _ if work.is_required => None,
        _ if !facts.settings.allow => Some(Notice::Refused { what: what() }),
        until => until.map(|until| Notice::Pending { what: what(), until }),
    };
    let HeightRange { from, to } = heights;
    let ready = notice.is_none().then(|| Work {
        from,
        to,
        next_block: from.max(kept.from),
        ..work.clone()
    });
    notices.extend(notice);
    ready.map(Waiting::Ready)
}

/// A setting from the first scope that has it, and the variable that it came from.
fn setting<T>(
    scopes: &[(&str, &Scope)],
    suffix: &str,
    get: impl Fn(&Scope) -> Option<T>,
) -> (Option<T>, String) {
    let found = scopes
        .iter()
        .find_map(|(name, scope)| Some((get(scope)?, format!("{name}_REPUBLISH_{suffix}"))));
    found.map_or_else(|| (None, "the default".into()), |(value, variable)| (Some(value), variable))
}

/// The work for one raise, and the words for the log.
fn request(
    facts: Facts<'_>,
    kept: HeightRange,
    scopes: &[(&str, &Scope)],
    counters: Counters,
) -> Result<(Work, String), Notice> {
    let what = format!("{}_REPUBLISH_COUNT={}", scopes[0].0, scopes[0].1.count);
    let (start, start_source) = setting(scopes, "START_BLOCK", |scope| scope.start_block);
    let (end, end_source) = setting(scopes, "END_BLOCK", |scope| scope.end_block);
    let (strategy, strategy_source) = setting(scopes, "STRATEGY", |scope| scope.strategy);
    let (reason, reason_source) = setting(scopes, "REASON", |scope| scope.reason.clone());
    let (min_release, release_source) =
        setting(scopes, "MIN_RELEASE", |scope| scope.min_release.clone());

    if !facts.settings.allow {
        return Err(Notice::Refused { what });
    }
    if let Some(needed) = min_release.as_ref().filter(|needed| **needed > facts.policy.release) {
        let until = format!(
            "release {needed} runs, as {release_source} asks; this is {}",
            facts.policy.release
        );
        return Err(Notice::Pending { what, until });
    }
    if let Some((start, end)) = start.zip(end).filter(|(start, end)| start > end) {
        let until = format!("{start_source}={start} is no longer above {end_source}={end}");
        return Err(Notice::Pending { what, until });
    }
    let kept = with_archived(facts, kept);
    let asked = HeightRange::new(start.unwrap_or(kept.from), end.unwrap_or(kept.to));
    let heights = HeightRange::new(asked.from.max(kept.from), asked.to.min(kept.to));
    if heights.len() == 0 {
        return Err(Notice::NothingToDo { what, has: kept.to_string() });
    }
    if let Some(until) = waits_for_source(facts, heights) {
        return Err(Notice::Pending { what, until });
    }

    let deep_fork = facts.fork.filter(|fork| is_deep(facts, *fork)).map(|fork| fork.height);
    if facts.published.queue.waiting.len() >= Queue::MAX_WAITING && deep_fork.is_none() {
        let until = format!("fewer than {} jobs are waiting", Queue::MAX_WAITING);
        return Err(Notice::Pending { what, until });
    }

    let (spares_archive, strategy) = (strategy.is_none(), strategy.unwrap_or(Strategy::Delete));
    let has_two = spares_archive && facts.published.archive.is_some();
    let tiers = if has_two { " in the window and put in the archive" } else { "" };
    let mut why = format!(
        "{what}, with start {} ({start_source}), end {} ({end_source}), strategy {strategy}{tiers} ({strategy_source})",
        asked.from, asked.to
    );
    if let Some(reason) = &reason {
        why += &format!(", reason \"{}\" ({reason_source})", printable(reason));
    }
    if heights != asked {
        why += &format!(", clamped to the blocks that the stream has ({kept})");
    }
    let work = Work {
        cause: Cause::Republish,
        strategy,
        // `verify` names an end beyond the chain, since it cannot unset one that is left over.
        open_ended: end.is_none_or(|end| end == LAST_HEIGHT),
        reason,
        counters,
        min_release: min_release.map(|release| release.to_string()),
        allows_fork: deep_fork.or(facts.published.archive.as_ref().and_then(|it| it.deep_fork)),
        spares_archive,
        is_required: false,
        ..Work::mend(heights, "")
    };
    Ok((work, why))
}
