//! Says how the stream is doing.

use tracing::warn;

use super::{Inputs, NodeWatch, StreamWriter};
use crate::chain::ChainInfo;
use crate::layout::{Activity, HeldCounters, JobProgress, LastPublished, Stage, Unserved};
use crate::republisher::archiver::Part;
use crate::republisher::plan::{Action, Notice, Plan};

pub(super) fn show(writer: &StreamWriter<'_>, node: &NodeWatch, inputs: &Inputs, plan: &Plan) {
    let (task, published) = (writer.task, writer.published());
    let info = node.report().and_then(|report| report.as_ref().ok());
    let lacking = info.and_then(|info| lacking_blocks(published, info));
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
        Some(at) => {
            published.works().next().map(|work| JobProgress::new(work, Stage::Checking, at))
        }
        None => published.republish.as_ref().map(JobProgress::of),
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
        if task.archive.is_some() {
            let shown = status.archive.get_or_insert_default();
            shown.window_percent = (task.policy.window.fullness(writer.state()) * 100.0) as u64;
            shown.take_counts(published);
        }
    });
}

/// The problem and its cure, if the node starts above a block that the stream needs.
fn lacking_blocks(published: &LastPublished, node: &ChainInfo) -> Option<String> {
    let first = node.first;
    match published.lowest_needed().filter(|needed| *needed < first) {
        Some(needed) if published.archive.is_some() => {
            Some(format!("the job needs block {needed}, but the node starts at {first}. Use a node that has it"))
        }
        Some(needed) => {
            // Only a change of the setting gives blocks up.
            let is_set = published.unserved == Some(Unserved { start_block: Some(first) });
            let start = first.saturating_add(is_set.into());
            Some(format!(
                "the job needs block {needed}, but the node starts at {first}. Use a node that has it, or \
                 give up the blocks below with START_BLOCK={start}"
            ))
        }
        None => Some(published.next_block()).filter(|needed| *needed < first).map(|needed| {
            format!("the stream needs block {needed}, but the node starts at {first}. Use a node that has it")
        }),
    }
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
