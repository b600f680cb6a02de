//! Turns raised counters into requests for work.

use super::merge::min_release;
use super::{Facts, Notice, Request, waits_for_node};
use crate::config::{ALL_STREAMS, Scope};
use crate::layout::{Cause, Counters, HeightRange, LAST_HEIGHT, Strategy, Work};

#[derive(Default)]
pub(super) struct Raises {
    pub requests: Vec<Request>,
    /// The counters after a raise whose range holds nothing.
    pub without_work: Option<Counters>,
}

pub(super) fn read(facts: Facts<'_>, kept: HeightRange, notices: &mut Vec<Notice>) -> Raises {
    let own_name = facts.stream.to_ascii_uppercase();
    let (all, own) = (facts.settings.scope(ALL_STREAMS), facts.settings.scope(&own_name));
    let (all, own) = ((ALL_STREAMS, all), (own_name.as_str(), own));
    let done = facts.published.counters_reached();

    // A raise of ALL never looks at a stream's settings, which may be left over from an earlier fix.
    let counters = [
        (&[all][..], done.all, Counters { all: all.1.count, stream: 0 }),
        (&[own, all][..], done.stream, Counters { all: 0, stream: own.1.count }),
    ];
    let mut raises = Raises::default();
    for (scopes, done, counters) in counters {
        let (name, value) = (scopes[0].0, scopes[0].1.count);
        if value < done {
            notices.push(Notice::Lowered {
                variable: format!("{name}_REPUBLISH_COUNT"),
                value,
                done,
            });
        } else if value > done {
            match request(facts, kept, scopes, counters) {
                Ok(request) => raises.requests.push(request),
                Err(notice) => {
                    if matches!(notice, Notice::NothingToDo { .. }) {
                        raises.without_work = Some(facts.published.counters.highest(counters));
                    }
                    notices.push(notice);
                }
            }
        }
    }
    raises
}

/// The raises that were accepted earlier, if nothing has come to hinder them since.
pub(super) fn accepted(
    facts: Facts<'_>,
    kept: HeightRange,
    notices: &mut Vec<Notice>,
) -> Option<Request> {
    let mut work = facts.published.accepted.clone().filter(|_| facts.obeys_counters)?;
    // The stream has gone on meanwhile, or a reorg or retention has shortened it.
    work.to = if work.open_ended { kept.to } else { work.to.min(kept.to) };
    work.from = work.from.min(work.to).max(kept.from);
    (work.next_block, work.to) = (work.from, work.to.max(kept.from));
    let what = format!("the raise for {}", work.range());
    let too_old = min_release(&work).filter(|needed| needed > facts.release);
    let until = too_old
        .map(|needed| format!("release {needed} runs"))
        .or_else(|| waits_for_node(facts, work.remaining(kept.to)));
    notices.push(match until {
        _ if !facts.settings.allow => Notice::Refused { what },
        Some(until) => Notice::Pending { what, until },
        None => return Some(Request { work, because: "a raised counter".into() }),
    });
    None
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

fn request(
    facts: Facts<'_>,
    kept: HeightRange,
    scopes: &[(&str, &Scope)],
    counters: Counters,
) -> Result<Request, Notice> {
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
    if let Some(needed) = min_release.as_ref().filter(|needed| *needed > facts.release) {
        let until =
            format!("release {needed} runs, as {release_source} asks; this is {}", facts.release);
        return Err(Notice::Pending { what, until });
    }
    if let Some((start, end)) = start.zip(end).filter(|(start, end)| start > end) {
        let until = format!("{start_source}={start} is no longer above {end_source}={end}");
        return Err(Notice::Pending { what, until });
    }
    let asked = HeightRange::new(start.unwrap_or(kept.from), end.unwrap_or(kept.to));
    let heights = HeightRange::new(asked.from.max(kept.from), asked.to.min(kept.to));
    if heights.len() == 0 {
        return Err(Notice::NothingToDo { what, has: kept.to_string() });
    }
    if let Some(until) = waits_for_node(facts, heights) {
        return Err(Notice::Pending { what, until });
    }

    let strategy = strategy.unwrap_or(Strategy::Delete);
    let mut because = format!(
        "{what}, with start {} ({start_source}), end {} ({end_source}), strategy {strategy} ({strategy_source})",
        asked.from, asked.to
    );
    if let Some(reason) = &reason {
        because += &format!(", reason {reason:?} ({reason_source})");
    }
    if heights != asked {
        because += &format!(", clamped to the blocks that the stream has ({kept})");
    }
    let work = Work {
        cause: Cause::Republish,
        strategy,
        from: heights.from,
        to: heights.to,
        next_block: heights.from,
        // `verify` names an end beyond the chain, since it cannot unset one that is left over.
        open_ended: end.is_none_or(|end| end == LAST_HEIGHT),
        reason,
        counters,
        min_release: min_release.map(|release| release.to_string()),
        repair: None,
        is_required: false,
        is_cancelled: false,
    };
    Ok(Request { work, because })
}
