//! Says how the stream is doing.

use tracing::warn;

use super::{Inputs, NodeWatch, StreamWriter};
use crate::layout::{Activity, HeldCounters, JobProgress, LastPublished, SourceShare, Unserved};
use crate::republisher::Republisher;
use crate::republisher::archiver::Part;
use crate::republisher::plan::{Action, Notice, Plan};
use crate::values::{HeightRange, LAST_HEIGHT, Ranges};

/// A stream that is no further behind than this has no old block to read.
const NEAR_TIP: u32 = 100;
/// They are stored with every renewal of the lease.
const MAX_SHARES: usize = 16;

pub(super) fn show(writer: &StreamWriter<'_>, node: &NodeWatch, inputs: &Inputs, plan: &Plan) {
    let (task, published) = (writer.task, writer.published());
    let info = node.report().and_then(|report| report.as_ref().ok());
    let lacking =
        info.filter(|_| node.elsewhere().is_complete).and_then(|_| lacking_blocks(task, published));
    if let Some(lacking) = lacking.as_ref().filter(|_| task.status.get().problem != lacking) {
        warn!("{lacking}");
    }
    let problem = lacking.or_else(|| {
        let failure = node.report().and_then(|report| report.clone().err());
        failure
            .or_else(|| inputs.trouble())
            .or_else(|| node.trouble().cloned())
            .map(|error| error.to_string())
    });
    // Subscribers wait for withdrawn heights, so the stream is not live for them.
    let withholds_archive =
        published.archive.iter().any(|archive| archive.withdrawn().next().is_some());
    let activity = match plan.action {
        Action::Halt => Activity::Halted,
        _ if problem.is_some() => Activity::Waiting,
        Action::Prove(_) => Activity::Republishing,
        _ if published.republish.is_some() || withholds_archive => Activity::Republishing,
        _ if writer.is_behind() => Activity::CatchingUp,
        _ => Activity::Live,
    };
    let job = match inputs.proving_at().filter(|_| node.fork().is_none()) {
        Some(at) => published.works().next().map(|work| JobProgress::checking(published, work, at)),
        None => JobProgress::in_hand(published),
    };
    if task.archive.is_some() {
        // A fork that is too deep and has not halted the stream is the archive's.
        let is_too_deep = |notice: &&Notice| matches!(notice, Notice::TooDeep { .. });
        let deep_fork =
            plan.notices.iter().find(is_too_deep).filter(|_| plan.action != Action::Halt);
        task.status.show_archive_problem(Part::DeepFork, deep_fork.map(ToString::to_string));
    }
    task.status.update(|status| {
        (status.activity, status.problem, status.job) = (activity, problem, job);
        let stored = writer.journal.checkpoint();
        status.block_number = stored.and_then(|stored| stored.block_number);
        status.block_time = stored.and_then(|stored| stored.block_time);
        status.node_tip = info.map(|_| task.feed.tip());
        status.node_tip_time = info.and_then(|info| info.tip_time);
        status.held = held_counters(&plan.notices);
        status.refuses_repair =
            plan.notices.iter().any(|notice| matches!(notice, Notice::RepairRefused(_)));
        status.notices = plan.notices.iter().map(ToString::to_string).collect();
        status.sources = shares(task, published, inputs);
        if !status.sources.is_empty() {
            status.notices.extend(task.feed.source_problems());
        }
        if task.archive.is_some() {
            let shown = status.archive.get_or_insert_default();
            shown.window_percent = (task.policy.window.fullness(writer.state()) * 100.0) as u64;
            shown.take_counts(published);
        }
    });
}

/// Who serves the old blocks that the stream has yet to read: for its jobs, its backfill, and catching up.
fn shares(task: &Republisher, published: &LastPublished, inputs: &Inputs) -> Vec<SourceShare> {
    let (last, tip) = (published.block_number.unwrap_or(0), task.feed.tip());
    let of = |heights: HeightRange| heights.non_empty().map(Ranges::of).unwrap_or_default();
    let waiting = inputs.proving_at().and(published.works().next());
    let in_window = published.running_job().map(|job| &job.work).or(waiting);
    let mut shares = Vec::new();
    if let Some(work) = in_window {
        shares.extend(task.feed_for(work).shares(&of(work.remaining(last))));
    }
    for job in published.archive_jobs() {
        shares.extend(task.background.jobs.shares(&of(job.work.remaining(LAST_HEIGHT))));
    }
    shares.extend(task.background.backfill.shares(&published.archive_gaps()));
    if tip.saturating_sub(published.next_block()) > NEAR_TIP
        || published.next_block() < task.feed.first()
    {
        shares.extend(task.feed.shares(&of(HeightRange::new(published.next_block(), tip))));
    }
    shares.truncate(MAX_SHARES);
    shares
}

/// The problem and its cure, if no source has a block that the window needs.
fn lacking_blocks(task: &Republisher, published: &LastPublished) -> Option<String> {
    let Some(lack) = published.lowest_needed().and_then(|it| task.background.jobs.lack_at(it))
    else {
        let lack = task.feed.lack_at(published.next_block())?;
        let saving = match task.archive {
            Some(_) => "",
            None => ". With ARCHIVE_URL, the node's later blocks are saved meanwhile",
        };
        return Some(format!("{lack}{saving}"));
    };
    if published.archive.is_some() {
        return Some(format!("for the job, {lack}"));
    }
    // Only a change of the setting gives blocks up.
    let is_set = published.unserved == Some(Unserved { start_block: Some(lack.node_first) });
    let start = lack.node_first.saturating_add(is_set.into());
    Some(format!("for the job, {lack}, or give up the blocks below with START_BLOCK={start}"))
}

fn held_counters(notices: &[Notice]) -> HeldCounters {
    let mut held = HeldCounters::default();
    for notice in notices {
        match notice {
            Notice::Lowered { .. } => held.lowered += 1,
            Notice::Refused { .. } | Notice::RepairRefused(_) => held.refused += 1,
            Notice::Pending { .. } => held.pending += 1,
            Notice::NothingToDo { .. } | Notice::StartsLater { .. } | Notice::TooDeep { .. } => {}
        }
    }
    held
}
