//! Keeps an eye on the node and the buckets.

use std::time::Duration;

use tracing::warn;

use super::{Lanes, Session};
use crate::chain::{ChainInfo, NodeError};
use crate::layout::{ShortId, keys};
use crate::reader::{Book, PublishedIds};
use crate::republisher::fork::{self, SearchError};
use crate::republisher::{Error, plan};
use crate::store::{CancelRequest, RepairRequest};
use crate::telemetry::ErrorCause;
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
        let schema_key = keys::schema(reader.stream());
        let ((), repair, cancel, schemas) = tokio::try_join!(
            self.journal.check(),
            RepairRequest::read(&*reader),
            CancelRequest::read(&*reader),
            reader.entry(Book::Schemas, &schema_key),
        )?;
        (self.repair, self.cancel, self.must_steer) = (repair, cancel, true);
        if schemas.revision != self.schema_key_revision {
            self.register_schema().await?;
        }
        if let Some(heights) = self.journal.lost_objects().await? {
            self.task.status.measure(|metrics| metrics.errors(ErrorCause::Loss).inc());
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
}
