//! Decides what a stream does next, from its settings and its checkpoint. No IO.

mod cancel;
mod merge;
mod notice;
mod raise;

use semver::Version;

pub use self::merge::merge;
pub use self::notice::Notice;
use crate::config::RepublishSettings;
use crate::layout::{Cause, Counters, HeightRange, Job, LastPublished, Phase, Strategy, Work};
use crate::store::{CancelRequest, RepairRequest};
use crate::values::Height;

/// Where the node's history parts from the stream's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fork {
    /// The lowest height at which they differ.
    pub height: Height,
    /// How many published blocks that takes back.
    pub depth: u32,
    pub node_tip: Height,
}

#[derive(Clone, Copy, Debug)]
pub struct Facts<'a> {
    pub stream: &'a str,
    pub release: &'a Version,
    pub max_reorg_depth: u32,
    pub settings: &'a RepublishSettings,
    /// False for `verify --repair`, which leaves raises to the publisher.
    pub obeys_counters: bool,
    pub published: &'a LastPublished,
    /// The heights that the node says it has. `None` while it does not answer.
    pub node: Option<HeightRange>,
    /// The heights that the node has just been seen to serve.
    pub proved: Option<HeightRange>,
    pub fork: Option<Fork>,
    pub repair: Option<&'a RepairRequest>,
    pub cancel: Option<&'a CancelRequest>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Go on with new blocks and the job in hand.
    CarryOn,
    /// Count these as carried out: there is nothing to republish for them.
    Adopt(Counters),
    /// Store these raises, so that no later change of the settings alters them. It includes those before.
    Accept {
        work: Work,
        /// For the log: what asked for it, and where each setting came from.
        because: Vec<String>,
    },
    /// Read these blocks from the node, before anything is removed. Other work goes on.
    Prove(HeightRange),
    /// Make this the job in hand. It includes what is left of the present one.
    Start {
        work: Work,
        /// The fork that the job follows.
        fork: Option<Fork>,
        /// Whether it includes the accepted raises.
        takes_accepted: bool,
        because: Vec<String>,
    },
    /// Count the accepted raises as carried out, because they are cancelled.
    DropAccepted(Counters),
    /// Make this what is left of the job in hand, because it is cancelled.
    CutShort(Work),
    /// Publish nothing: the fork is too deep to follow unasked.
    Halt,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    pub action: Action,
    pub notices: Vec<Notice>,
}

/// Something that wants a job, and the words for the log.
struct Request {
    work: Work,
    because: String,
}

pub fn plan(facts: Facts<'_>) -> Plan {
    let mut notices = Vec::new();
    Plan { action: decide(facts, &mut notices), notices }
}

fn decide(facts: Facts<'_>, notices: &mut Vec<Notice>) -> Action {
    let published = facts.published;
    let Some(kept) = published.kept() else {
        let counters = published.counters.highest(facts.settings.counters(facts.stream));
        return if counters == published.counters {
            Action::CarryOn
        } else {
            Action::Adopt(counters)
        };
    };
    let job = published.republish.as_ref();
    if job.is_some_and(|job| job.phase == Phase::Finished) {
        return Action::CarryOn;
    }
    if let Some(action) = cancel::obey(facts) {
        return action;
    }
    if let Some(job) = job.filter(|job| job.release != facts.release.to_string()) {
        return start_over(facts, job);
    }

    let raises = if facts.obeys_counters {
        raise::read(facts, kept, notices)
    } else {
        raise::Raises::default()
    };
    if let Some(counters) = raises.without_work {
        return Action::Adopt(counters);
    }
    let is_deep = |fork: &Fork| fork.depth > facts.max_reorg_depth;
    let deep_fork = facts.fork.filter(is_deep);
    let gets_through = |raise: &Work| deep_fork.is_none_or(|fork| raise.from <= fork.height);
    // At a deep fork a raise that starts too high is left open, so that its start can be lowered.
    if raises.requests.iter().any(|raise| gets_through(&raise.work))
        && let Some((asked, because)) = merged(raises.requests)
    {
        return Action::Accept {
            work: published
                .accepted
                .clone()
                .into_iter()
                .fold(asked, |asked, before| merge(before, asked)),
            because,
        };
    }

    // A raise can wait its turn, but nothing is published until a fork is dealt with.
    let accepted = raise::accepted(facts, kept, notices)
        .filter(|raise| gets_through(&raise.work) && facts.fork == deep_fork);
    let takes_accepted = accepted.is_some();
    if let Some(fork) = deep_fork.filter(|_| !takes_accepted) {
        notices.push(Notice::too_deep(facts, fork));
        return Action::Halt;
    }
    // Joined with other work, a cancelled `delete` would withdraw its range again.
    if facts.fork.is_none() && job.is_some_and(|job| job.work.is_cancelled) {
        return Action::CarryOn;
    }
    let other =
        facts.fork.map_or_else(|| repair(facts, kept, notices), |fork| Some(reorg(fork, kept)));
    match merged(accepted.into_iter().chain(other).collect()) {
        Some((asked, because)) => {
            let work = job.into_iter().fold(asked, |asked, job| merge(job.work.clone(), asked));
            unproved(facts, &work).map_or(
                Action::Start { work, fork: facts.fork, takes_accepted, because },
                Action::Prove,
            )
        }
        None => {
            let withdrawing = job.filter(|job| job.phase == Phase::Withdrawing);
            withdrawing
                .and_then(|job| unproved(facts, &job.work))
                .map_or(Action::CarryOn, Action::Prove)
        }
    }
}

fn merged(requests: Vec<Request>) -> Option<(Work, Vec<String>)> {
    let (asked, because): (Vec<Work>, Vec<String>) =
        requests.into_iter().map(|asked| (asked.work, asked.because)).unzip();
    Some((asked.into_iter().reduce(merge)?, because))
}

/// The heights that the node has yet to serve before this work may remove anything.
pub fn unproved(facts: Facts<'_>, work: &Work) -> Option<HeightRange> {
    let chain_end = facts.fork.map_or(Height::MAX, |fork| fork.node_tip);
    let needed = work.remaining(facts.published.block_number?.min(chain_end));
    let is_proved = facts.proved.is_some_and(|proved| proved.hull(needed) == proved);
    (work.strategy == Strategy::Delete && needed.len() > 0 && !is_proved).then_some(needed)
}

/// What another release has written cannot be vouched for.
fn start_over(facts: Facts<'_>, job: &Job) -> Action {
    let mut work = Work { next_block: job.work.from, ..job.work.clone() };
    let mut because = vec![format!("release {} began it", job.release)];
    if let Some(needed) = merge::min_release(&work).filter(|needed| needed > facts.release) {
        (work.counters, work.min_release) = (Counters::default(), None);
        because.push(format!("its raise stays pending until release {needed} runs"));
    }
    Action::Start { work, fork: None, takes_accepted: false, because }
}

/// A `put` job that fuelcast asks for by itself.
pub fn mend(heights: HeightRange, reason: &str) -> Work {
    Work {
        cause: Cause::Repair,
        strategy: Strategy::Put,
        from: heights.from,
        to: heights.to,
        next_block: heights.from,
        open_ended: false,
        reason: Some(reason.to_owned()),
        counters: Counters::default(),
        min_release: None,
        repair: None,
        is_required: true,
        is_cancelled: false,
    }
}

fn reorg(fork: Fork, kept: HeightRange) -> Request {
    let because = format!("the node's history differs from block {} on", fork.height);
    let heights = HeightRange::new(fork.height, kept.to.max(fork.height));
    let work = Work {
        cause: Cause::Reorg,
        strategy: Strategy::Delete,
        open_ended: true,
        ..mend(heights, &because)
    };
    Request { work, because }
}

fn repair(facts: Facts<'_>, kept: HeightRange, notices: &mut Vec<Notice>) -> Option<Request> {
    const BECAUSE: &str = "verify found faults";
    let published = facts.published;
    let in_hand = published.republish.as_ref().and_then(|job| job.work.repair.as_ref());
    let asked = facts
        .repair
        .filter(|asked| ![published.repaired.as_ref(), in_hand].contains(&Some(&asked.id)))?;

    if !facts.settings.allow {
        notices.push(Notice::RepairRefused(asked.heights));
        return None;
    }
    let within = |height: Height| height.max(kept.from).min(kept.to);
    let heights = HeightRange::new(
        within(asked.heights.from),
        within(asked.heights.to.max(asked.heights.from)),
    );
    if let Some(until) = waits_for_node(facts, heights) {
        notices.push(Notice::Pending { what: format!("the repair of {}", asked.heights), until });
        return None;
    }
    let work = Work {
        open_ended: asked.heights.to > kept.to,
        repair: Some(asked.id.clone()),
        is_required: false,
        ..mend(heights, BECAUSE)
    };
    Some(Request { work, because: BECAUSE.to_owned() })
}

/// What has to happen before the node can serve these heights, if it says that it cannot.
fn waits_for_node(facts: Facts<'_>, heights: HeightRange) -> Option<String> {
    match facts.node {
        None => Some("the node answers".into()),
        Some(node) if node.from > heights.from => {
            Some(format!("its range starts at the node's first block, {}, or later", node.from))
        }
        // After a fork, the blocks above the node's tip are not wanted any more.
        Some(node) if node.to < heights.to && facts.fork.is_none() => {
            Some(format!("the node reaches block {}", heights.to))
        }
        Some(_) => None,
    }
}
