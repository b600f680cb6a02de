//! Keeps an eye on the node and the buckets, and says how the stream is doing.

use std::time::Duration;

use tracing::warn;

use super::{Lanes, Session};
use crate::chain::{ChainInfo, NodeError};
use crate::layout::ShortId;
use crate::reader::PublishedIds;
use crate::republisher::fork::{self, SearchError};
use crate::republisher::{Error, plan};
use crate::store::RepairRequest;
use crate::telemetry::Activity;
use crate::values::Height;

/// Keeps a node that contradicts itself from being asked in a tight loop.
const PAUSE_AFTER_CONTRADICTION: Duration = Duration::from_millis(500);

impl Session<'_> {
    pub(super) async fn hear_from_node(
        &mut self,
        report: Result<ChainInfo, NodeError>,
    ) -> Result<(), Error> {
        self.node = Some(report.clone());
        self.must_steer = true;
        let Ok(node) = report else { return Ok(()) };
        let (expected, history) = (self.published().chain_id, &self.journal.state.history);
        if node.chain_id != expected {
            return Err(Error::WrongChain { expected, found: node.chain_id });
        }

        // A fork that adds no block shows only here. One that does also fails to link.
        let agrees = history.get(node.tip) == Some(ShortId::from(node.tip_id));
        let next_block_will_tell = self.lanes.new_blocks.is_some() && node.tip >= history.next();
        let compared = Some((node, history.last()));
        if self.fork.is_none() && (agrees || next_block_will_tell) {
            self.fork_trouble.take_if(|_| agrees);
        } else if self.compared != compared || self.fork_trouble.is_some() {
            self.compared = compared;
            self.look_for_fork(self.fork.map_or(Height::MAX, |fork| fork.height)).await?;
        }
        self.give_up_unserved_blocks(node).await
    }

    pub(super) async fn diverged_at(&mut self, height: Height) -> Result<(), Error> {
        // Only the first time, since it costs the other streams their buffered blocks.
        if self.fork_trouble.is_none() {
            self.task.feed.forget();
        }
        (self.lanes, self.compared, self.must_steer) = (Lanes::default(), None, true);
        self.look_for_fork(height).await?;
        if self.fork.is_none() {
            tokio::time::sleep(PAUSE_AFTER_CONTRADICTION).await;
        }
        Ok(())
    }

    async fn look_for_fork(&mut self, suspect: Height) -> Result<(), Error> {
        self.journal.flush().await?;
        let state = &self.journal.state;
        let mut ids = PublishedIds::new(self.journal.reader(), state.history.clone());
        let mut found = fork::find(&self.task.feed, &mut ids, state, suspect).await;
        if matches!(found, Ok(None)) && self.fork.is_some() {
            // The node has moved again, perhaps to a fork further up.
            found = fork::find(&self.task.feed, &mut ids, state, Height::MAX).await;
        }
        match found {
            Ok(fork) => {
                if fork.map(|fork| fork.height) != self.fork.map(|fork| fork.height) {
                    self.task.feed.forget();
                    (self.lanes, self.proved) = (Lanes::default(), None);
                }
                (self.fork, self.fork_trouble) = (fork, None);
            }
            Err(SearchError::Node(error)) => {
                if self.fork_trouble.is_none() {
                    warn!("cannot compare the stream's history with the node's: {error}");
                }
                self.fork_trouble = Some(error);
            }
            Err(SearchError::Store(error)) => return Err(error.into()),
        }
        Ok(())
    }

    pub(super) async fn check_buckets(&mut self) -> Result<(), Error> {
        let reader = self.journal.reader();
        let ((), repair) = tokio::try_join!(self.journal.check(), RepairRequest::read(&*reader))?;
        (self.repair, self.must_steer) = (repair, true);
        if let Some(heights) = self.journal.lost_objects().await? {
            self.mend(plan::mend(heights, "the object store lost data")).await?;
        }
        let knows_tip = self.node.as_ref().is_some_and(Result::is_ok);
        if knows_tip
            && self
                .journal
                .checkpoint()
                .is_some_and(|stored| stored.catching_up != self.is_behind())
        {
            self.commit_soon();
        }
        Ok(())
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
            status.node_tip = node.ok().flatten().map(|_| self.task.feed.tip());
            status.refuses_repair =
                self.notices.iter().any(|notice| matches!(notice, plan::Notice::RepairRefused(_)));
            status.notices = self.notices.iter().map(ToString::to_string).collect();
        });
    }
}
