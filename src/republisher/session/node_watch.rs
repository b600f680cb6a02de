//! Compares the node's history with the stream's.

use std::time::Duration;

use tokio::time::timeout;
use tracing::warn;

use super::StreamWriter;
use crate::chain::{ChainInfo, Feed, NodeError, NodeReport};
use crate::layout::ShortId;
use crate::reader::PublishedIds;
use crate::republisher::Error;
use crate::republisher::archiver::fork_below;
use crate::republisher::fork::{self, Fork, SearchError};
use crate::values::{Height, HeightRange};

/// Keeps a node that contradicts itself from being asked in a tight loop.
const PAUSE_AFTER_CONTRADICTION: Duration = Duration::from_millis(500);

const MAX_ARCHIVE_WAIT: Duration = Duration::from_secs(5);

/// What a session knows of the node: its last report, and whether its chain has forked from the stream's.
#[derive(Default)]
pub(super) struct NodeWatch {
    report: Option<NodeReport>,
    fork: Option<Fork>,
    /// The node's tip and the stream's own, when they were last compared.
    compared: Option<(ChainInfo, Option<ShortId>)>,
    /// Why it is not known whether there is a fork.
    trouble: Option<NodeError>,
}

impl NodeWatch {
    pub fn report(&self) -> Option<&NodeReport> {
        self.report.as_ref()
    }

    /// The heights that the node says it has, unless it does not answer.
    pub fn heights(&self, feed: &Feed) -> Option<HeightRange> {
        Some(HeightRange::new(self.report()?.as_ref().ok()?.first, feed.tip()))
    }

    pub fn fork(&self) -> Option<Fork> {
        self.fork
    }

    pub fn trouble(&self) -> Option<&NodeError> {
        self.trouble.as_ref()
    }

    /// A job has taken back the stream's history from the fork on.
    pub fn note_followed(&mut self) {
        self.fork = None;
    }

    /// A new block has followed the stream's last one, so there is no fork.
    pub fn note_linked_block(&mut self) {
        self.trouble = None;
    }

    pub async fn hear(
        &mut self,
        report: NodeReport,
        writer: &mut StreamWriter<'_>,
        reads_new_blocks: bool,
    ) -> Result<(), Error> {
        let had_answer = matches!(self.report, Some(Ok(_)));
        let Ok(node) = *self.report.insert(report) else { return Ok(()) };
        let (expected, ids) = (writer.published().chain_id, writer.state().ids());
        if node.chain_id != expected {
            return Err(Error::WrongChain { expected, found: node.chain_id });
        }

        // A fork that adds no block shows only here. One that does also fails to link, but a raise
        // that was made for it while nobody listened must not be accepted before it is known.
        let agrees = ids.get(node.tip) == Some(ShortId::from(node.tip_id));
        let next_block_will_tell = had_answer && reads_new_blocks && node.tip >= ids.next();
        let compared = Some((node, ids.last()));
        if self.fork.is_none() && (agrees || next_block_will_tell) {
            self.trouble.take_if(|_| agrees);
        } else if self.compared != compared || self.trouble.is_some() {
            self.compared = compared;
            self.look_for_fork(self.fork.map_or(Height::MAX, |fork| fork.height), writer).await?;
        }
        Ok(())
    }

    /// The node has sent another block for this height than the one that is published.
    pub async fn diverged_at(
        &mut self,
        height: Height,
        writer: &mut StreamWriter<'_>,
    ) -> Result<(), Error> {
        // Only the first time, since it costs the other streams their buffered blocks.
        if self.trouble.is_none() {
            writer.task.feed.forget();
        }
        self.compared = None;
        self.look_for_fork(height, writer).await?;
        if self.fork.is_none() {
            tokio::time::sleep(PAUSE_AFTER_CONTRADICTION).await;
        }
        Ok(())
    }

    async fn look_for_fork(
        &mut self,
        suspect: Height,
        writer: &mut StreamWriter<'_>,
    ) -> Result<(), Error> {
        writer.journal.flush().await?;
        let (feed, state) = (&writer.task.feed, writer.state());
        let mut ids = PublishedIds::new(writer.journal.reader(), state.ids().clone());
        let mut found = fork::find(feed, &mut ids, state, suspect).await;
        if matches!(found, Ok(None)) && self.fork.is_some() {
            // The node has moved again, perhaps to a fork further up.
            found = fork::find(feed, &mut ids, state, Height::MAX).await;
        }
        if let Ok(Some(fork)) = &mut found {
            reach_into_archive(fork, writer).await;
        }
        match found {
            Ok(fork) => {
                if fork.map(|fork| fork.height) != self.fork.map(|fork| fork.height) {
                    feed.forget();
                }
                (self.fork, self.trouble) = (fork, None);
            }
            Err(SearchError::Node(error)) => {
                if self.trouble.is_none() {
                    warn!("cannot compare the stream's history with the node's: {error}");
                }
                self.trouble = Some(error);
            }
            Err(SearchError::Store(error)) => return Err(error.into()),
        }
        Ok(())
    }
}

/// Counts the archived blocks that a fork takes back, so that a deep one is not followed for a short window.
/// If the archive does not answer, the window goes ahead, and the archiver makes its own check later.
async fn reach_into_archive(fork: &mut Fork, writer: &StreamWriter<'_>) {
    let (task, published) = (writer.task, writer.published());
    if let Some((access, archive)) = task.archive.as_ref().zip(published.archive.as_ref())
        && fork.height <= published.first_block
        && let Ok(Ok(Some(lowest))) = timeout(
            MAX_ARCHIVE_WAIT,
            fork_below(&access.archive, archive, &task.feed, published.first_block),
        )
        .await
        && lowest < fork.height
    {
        (fork.lowest, fork.depth) = (lowest, fork.depth + (fork.height - lowest));
    }
}
