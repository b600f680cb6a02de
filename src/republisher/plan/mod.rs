//! Decides what a stream does next, in its window and in its archive, from its settings and its state. No IO.
//!
//! A session asks after every event, carries out the one action that it gets, and asks again until that
//! is only to go on. So the order of the questions in `decide` is the order of precedence of all work.
//!
//! The archive's work can take days, so the archiver carries it out beside the session. After each commit it
//! asks [`next_fill`] and [`next_move`] what that work is.

mod archive;
mod notice;
mod raise;
mod reorg;
#[cfg(test)]
mod tests;

use semver::Version;

pub use self::archive::{Fill, Move, next_fill, next_move};
pub use self::notice::Notice;
use super::fork::{Comparison, Fork};
use super::{Policy, RepublishSettings, StartBlock, Window};
use crate::chain::{LackCause, Offered};
use crate::layout::{
    CancelRequest, Job, LastPublished, Phase, RepairRequest, Strategy, Unserved, Work,
};
use crate::state::{ArchiveChange, Transition};
use crate::values::{Height, HeightRange, Ranges};

/// All that a decision depends on.
#[derive(Clone, Copy, Debug)]
pub struct Facts<'a> {
    pub stream: &'a str,
    pub policy: &'a Policy,
    pub settings: &'a RepublishSettings,
    pub published: &'a LastPublished,
    /// The heights that the node says it has. `None` while it does not answer.
    pub node: Option<HeightRange>,
    /// What the other sources of the stream's jobs say they have.
    pub elsewhere: &'a Offered,
    /// Why no source gives the block that the stream needs next, if that is known.
    pub next_lack: Option<LackCause>,
    /// The heights that a source has just been seen to serve.
    pub proved: Option<HeightRange>,
    /// The window's fork.
    pub fork: Option<Fork>,
    /// How the archive's history compares with the node's.
    pub archive: Comparison,
    pub repair: Option<&'a RepairRequest>,
    pub cancel: Option<&'a CancelRequest>,
}

impl Facts<'_> {
    /// The lowest of these heights that lie below the node's first block, and that no other source has.
    fn unserved(&self, heights: HeightRange) -> Option<HeightRange> {
        let below_node = heights.overlap(HeightRange::new(0, self.node?.from.checked_sub(1)?))?;
        let mut unserved = Ranges::of(below_node);
        unserved.remove_all(&self.elsewhere.heights);
        unserved.as_slice().first().copied()
    }

    /// Whether it is known that no source has this block.
    fn is_lost(&self, height: Height) -> bool {
        self.elsewhere.is_complete && self.unserved(HeightRange::single(height)).is_some()
    }
}

/// `why` is for the log: what asked for it, and where each setting came from.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Action {
    /// Go on with new blocks and the job in hand. A fork stops the former, and keeps the latter below it.
    #[default]
    CarryOn,
    /// Read these blocks from a source, before anything is removed. The job in hand waits for that.
    Prove(HeightRange),
    /// Publish nothing: the fork is too deep to follow unasked.
    Halt,
    /// Commit a transition that needs nothing else done.
    Apply {
        transition: Transition,
        why: Option<String>,
    },
    /// Make this the job in hand. With `takes_waiting`, it stands for the first work that waited.
    BeginJob {
        work: Work,
        takes_waiting: bool,
        fork: Option<Fork>,
        why: String,
    },
    /// Make this the work of the job in hand, since the fork lies in what that has yet to restore.
    WidenJob {
        work: Work,
        fork: Fork,
    },
    /// Begin, cancel or restart one of the archive's jobs, or note a fork that is too deep for one.
    ChangeArchive(ArchiveChange),
    PauseJob,
    ResumeJob,
    FinishJob,
    CloseJob,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub action: Action,
    pub notices: Vec<Notice>,
}

pub fn plan(facts: Facts<'_>) -> Plan {
    let mut notices = Vec::new();
    Plan { action: decide(facts, &mut notices), notices }
}

/// The part of [`plan`] that turns raised counters into waiting work.
pub fn plan_raises(facts: Facts<'_>, kept: HeightRange) -> Plan {
    let mut notices = Vec::new();
    let action = raise::accept(facts, kept, &mut notices);
    let action =
        action.or_else(|| raise::first_waiting(facts, kept, &mut notices).map(|_| Action::CarryOn));
    Plan { action: action.unwrap_or_default(), notices }
}

fn apply(transition: Transition, why: impl Into<Option<String>>) -> Action {
    Action::Apply { transition, why: why.into() }
}

fn decide(facts: Facts<'_>, notices: &mut Vec<Notice>) -> Action {
    let published = facts.published;
    let job = published.republish.as_ref();
    if job.is_some_and(|job| job.phase == Phase::Finished) {
        return Action::CloseJob;
    }
    let Some(kept) = published.kept() else { return without_blocks(facts) };
    notices.extend(ignored_start(facts));
    let bookkeeping = cancel(facts)
        .or_else(|| start_over(facts, job?))
        .or_else(|| published.is_job_done().then_some(Action::FinishJob))
        .or_else(|| archive::change(facts, notices).map(Action::ChangeArchive))
        .or_else(|| note_unserved(facts))
        .or_else(|| raise::accept(facts, kept, notices));
    if let Some(action) = bookkeeping {
        return action;
    }

    // Asked even while they have to wait, so that what else hinders them is told at once.
    let waiting = raise::first_waiting(facts, kept, notices);
    let repair = repair(facts, kept, notices);
    if let Some(fork) = facts.fork {
        return reorg::follow(facts, kept, fork, waiting, notices);
    }
    if let Some(job) = job {
        return go_on_with(facts, job);
    }
    let is_required = published.queue.waiting.first().is_some_and(|work| work.is_required);
    if published.queue.paused.is_some() && !is_required {
        return Action::ResumeJob;
    }
    match waiting.map(|waiting| waiting.start(facts)) {
        // The proof may take long, or never end.
        Some(prove @ Action::Prove(_)) => repair.unwrap_or(prove),
        start => start.or(repair).unwrap_or_default(),
    }
}

/// The heights that a raise or a repair may reach.
fn with_archived(facts: Facts<'_>, kept: HeightRange) -> HeightRange {
    HeightRange::new(facts.published.lowest_block(), kept.to)
}

/// With retention, a stream is meant to start above its `START_BLOCK` before long.
fn ignored_start(facts: Facts<'_>) -> Option<Notice> {
    let (policy, first_block) = (facts.policy, facts.published.first_block);
    let Some(StartBlock::At(start)) = policy.start_block else { return None };
    (policy.is_publisher && policy.window == Window::default() && start < first_block)
        .then_some(Notice::StartsLater { start, first_block })
}

/// A raise has nothing to republish in a stream that has no block.
fn without_blocks(facts: Facts<'_>) -> Action {
    let published = facts.published;
    let counters = published.counters.highest(facts.settings.counters(facts.stream));
    // An empty window loses nothing by starting later: its archive takes the blocks below, or they would expire.
    let start = match (&published.archive, facts.node) {
        (Some(_), Some(node)) => Some(node.to),
        (None, Some(node)) if facts.policy.window != Window::default() => Some(node.from),
        _ => None,
    };
    // Without an archive the blocks below are given up for good, so a source that is only away is waited for.
    let is_lost = |cause| cause != LackCause::Away || published.archive.is_some();
    let is_stranded =
        facts.policy.is_publisher && published.has_no_job() && facts.next_lack.is_some_and(is_lost);
    if let Some(start) = start.filter(|_| is_stranded) {
        let why = format!(
            "no source has block {}, so the window starts at {start}",
            published.next_block()
        );
        return apply(Transition::GiveUpBelow(start), why);
    }
    match () {
        () if published.is_job_done() => Action::FinishJob,
        () if counters == published.counters => Action::CarryOn,
        // The raise is for those, and is accepted with the first new block.
        () if published.archive.as_ref().is_some_and(|archive| archive.top().is_some()) => {
            Action::CarryOn
        }
        () => apply(Transition::AdoptCounters(counters), None),
    }
}

fn go_on_with(facts: Facts<'_>, job: &Job) -> Action {
    let unproved = unproved(facts, &job.work).filter(|_| job.phase == Phase::Withdrawing);
    unproved.map_or(Action::CarryOn, Action::Prove)
}

/// The heights that a source has yet to serve before this work may remove anything.
fn unproved(facts: Facts<'_>, work: &Work) -> Option<HeightRange> {
    let chain_end = facts.fork.map_or(Height::MAX, |fork| fork.node_tip);
    let needed = work.remaining(facts.published.block_number?.min(chain_end)).non_empty()?;
    let is_proved = facts.proved.is_some_and(|proved| proved.covers(needed));
    (work.strategy == Strategy::Delete && !is_proved).then_some(needed)
}

/// Ends mistaken work. A paused job is cut short once it has been resumed, which needs no block.
fn cancel(facts: Facts<'_>) -> Option<Action> {
    let (request, published) = (facts.cancel?, facts.published);
    if published.republish.as_ref().is_some_and(|job| request.covers_job(job)) {
        let why =
            format!("job {} is cancelled, and ends once its blocks are whole", published.changelog);
        return Some(apply(Transition::CutJobShort, why));
    }
    let at = published.queue.waiting.iter().position(|work| request.covers(work))?;
    Some(apply(
        Transition::DropWaiting(at),
        "a raise is cancelled before its job has begun".to_owned(),
    ))
}

/// Another release may make other records, so a job that it began is done again from its start.
fn start_over(facts: Facts<'_>, job: &Job) -> Option<Action> {
    let release = Some(facts.policy.release.to_string()).filter(|own| *own != job.release)?;
    // A `put` first finishes a half-written batch, or all below that would count as incomplete too.
    let is_first_release = job.release == "0.1.0" && !job.work.starts_incomplete();
    match (job.rewriting_to, job.announced_to()) {
        (Some(_), _) => return None,
        // A job that release 0.1.0 left half done does not say where its batch ends.
        (None, Some(to)) if is_first_release => {
            return Some(apply(Transition::Announce(vec![to]), None));
        }
        (None, _) => {}
    }
    let mut why = format!(
        "job {} starts over, since release {} began it",
        facts.published.changelog, job.release
    );
    let needed = needs_newer_release(facts, &job.work);
    why.extend(
        needed
            .iter()
            .map(|needed| format!(". Its raise stays pending until release {needed} runs")),
    );
    Some(apply(Transition::StartJobOver { release, is_too_old: needed.is_some() }, why))
}

fn needs_newer_release(facts: Facts<'_>, work: &Work) -> Option<Version> {
    work.min_release().filter(|needed| *needed > facts.policy.release)
}

/// Work waits for blocks that no source has, until the operator gives them up. See [`Unserved`].
fn note_unserved(facts: Facts<'_>) -> Option<Action> {
    // With an archive, `START_BLOCK` says where that starts, and nothing leaves NATS unarchived.
    let node =
        facts.node.filter(|_| facts.policy.is_publisher && facts.published.archive.is_none())?;
    let start_block = match facts.policy.start_block {
        Some(StartBlock::At(height)) => Some(height),
        _ => None,
    };
    let needed = facts.published.lowest_needed().filter(|needed| *needed < node.from);
    match (needed, facts.published.unserved) {
        (None, None) => None,
        (None, Some(_)) => Some(apply(Transition::NoteUnserved(None), None)),
        (Some(needed), _) if !facts.is_lost(needed) => None,
        (Some(_), None) => {
            Some(apply(Transition::NoteUnserved(Some(Unserved { start_block })), None))
        }
        (Some(_), Some(noted)) => {
            let start = start_block
                .filter(|start| noted.start_block != start_block && node.contains(*start))?;
            let why = format!(
                "the node serves nothing below block {}, so the stream now starts at START_BLOCK={start}",
                node.from
            );
            Some(apply(Transition::GiveUpBelow(start), why))
        }
    }
}

/// The job for a request of `verify --repair`. The request stays in its own key until that is done.
fn repair(facts: Facts<'_>, kept: HeightRange, notices: &mut Vec<Notice>) -> Option<Action> {
    const WHY: &str = "verify found faults";
    let (asked, published) = (facts.repair?, facts.published);
    let mut taken = published.works().map(|work| &work.repair).chain([&published.repaired]);
    if taken.any(|id| id.as_ref() == Some(&asked.id)) {
        return None;
    }
    if !facts.settings.allow {
        notices.push(Notice::RepairRefused(asked.heights));
        return None;
    }
    let within = |height: Height| height.max(published.lowest_block()).min(kept.to);
    let heights = HeightRange::new(
        within(asked.heights.from),
        within(asked.heights.to.max(asked.heights.from)),
    );
    if let Some(until) = waits_for_source(facts, heights) {
        notices.push(Notice::Pending { what: format!("the repair of {}", asked.heights), until });
        return None;
    }
    let work = Work {
        open_ended: asked.heights.to > kept.to,
        next_block: heights.from.max(kept.from),
        repair: Some(asked.id.clone()),
        is_required: false,
        ..Work::mend(heights, WHY)
    };
    Some(Action::BeginJob { work, takes_waiting: false, fork: None, why: WHY.into() })
}

/// What has to happen before these heights can be read, if the sources say that they cannot be.
fn waits_for_source(facts: Facts<'_>, heights: HeightRange) -> Option<String> {
    match (facts.node, facts.unserved(heights)) {
        (None, _) => Some("the node answers".into()),
        (Some(node), Some(unserved)) => Some(format!(
            "HISTORY_URL names a place that has {unserved}, or its range starts at the node's first block, {}, or later",
            node.from
        )),
        // After a fork, the blocks above the node's tip are not wanted any more.
        (Some(node), _) if node.to < heights.to && facts.fork.is_none() => {
            Some(format!("the node reaches block {}", heights.to))
        }
        (Some(_), _) => None,
    }
}
