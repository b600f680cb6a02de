//! Says how the stream is doing.

use tracing::warn;

use super::Session;
use crate::layout::Phase;
use crate::republisher::plan::Notice;
use crate::telemetry::{Activity, HeldCounters, JobProgress, Stage};

impl Session<'_> {
    fn job_progress(&self) -> Option<JobProgress> {
        let published = self.published();
        let job = published.republish.as_ref();
        // A job that is publishing says more than the check of the one that will join it.
        let Some((_, left)) = self
            .lanes
            .proof
            .as_ref()
            .filter(|_| job.is_none_or(|job| job.phase == Phase::Withdrawing))
        else {
            return job.map(JobProgress::of);
        };
        let work = job.map(|job| &job.work).or(published.accepted.as_ref())?;
        Some(JobProgress::new(work, Stage::Checking, left.from))
    }

    fn held_counters(&self) -> HeldCounters {
        let mut held = HeldCounters::default();
        for notice in &self.notices {
            match notice {
                Notice::Lowered { .. } => held.lowered += 1,
                Notice::Refused { .. } | Notice::RepairRefused(_) => held.refused += 1,
                Notice::Pending { .. } => held.pending += 1,
                Notice::NothingToDo { .. } | Notice::TooDeep { .. } => {}
            }
        }
        held
    }

    pub(super) fn show_status(&mut self) {
        let lane_trouble = self.lanes.all().into_iter().flatten().find_map(|lane| lane.trouble());
        let node = self.node.clone().transpose();
        let published = self.published();
        let job_block = self.lowest_job_block();
        let needed = job_block.unwrap_or(published.next_block());
        let problem = match &node {
            Ok(Some(node)) if node.first > needed && job_block.is_some() => Some(format!(
                "the job needs block {needed}, but the node starts at {0}. Use a node that has it, or give up \
                 the blocks below with START_BLOCK={0}",
                node.first
            )),
            Ok(Some(node)) if node.first > needed => Some(format!(
                "the stream needs block {needed}, but the node starts at {}. Use a node that has it",
                node.first
            )),
            Err(error) => Some(error.to_string()),
            _ => lane_trouble.or(self.fork_trouble.clone()).map(|error| error.to_string()),
        };
        if matches!(node, Ok(Some(node)) if node.first > needed)
            && self.task.status.get().problem != problem
        {
            problem.iter().for_each(|problem| warn!("{problem}"));
        }
        let activity = match () {
            () if self.is_halted => Activity::Halted,
            () if problem.is_some() => Activity::Waiting,
            () if published.republish.is_some() || self.lanes.proof.is_some() => {
                Activity::Republishing
            }
            () if self.is_behind() => Activity::CatchingUp,
            () => Activity::Live,
        };
        self.task.status.update(|status| {
            (status.activity, status.problem) = (activity, problem);
            status.block_number = self.journal.checkpoint().and_then(|stored| stored.block_number);
            status.block_time = self.journal.checkpoint().and_then(|stored| stored.block_time);
            let node = node.ok().flatten();
            (status.node_tip, status.node_tip_time) =
                (node.map(|_| self.task.feed.tip()), node.and_then(|node| node.tip_time));
            (status.job, status.held) = (self.job_progress(), self.held_counters());
            status.refuses_repair =
                self.notices.iter().any(|notice| matches!(notice, Notice::RepairRefused(_)));
            status.notices = self.notices.iter().map(ToString::to_string).collect();
        });
    }
}
