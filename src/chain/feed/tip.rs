//! The one task that asks the node where its chain ends.

use std::panic::AssertUnwindSafe;
use std::sync::Weak;
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::watch;

use super::Shared;
use crate::chain::{ChainInfo, NodeError};

const POLL_PAUSE: Duration = Duration::from_millis(900);

/// The node's answer to one question about its chain.
pub type NodeReport = Result<ChainInfo, NodeError>;

/// One listener's reports. A listener that is busy misses some, and holds up no other.
pub struct NodeReports(watch::Receiver<Option<NodeReport>>);

impl NodeReports {
    pub(super) fn new(mut reports: watch::Receiver<Option<NodeReport>>) -> Self {
        reports.mark_changed();
        Self(reports)
    }

    /// The newest report, as soon as there is one that this has not returned. Cancel safe.
    pub async fn next(&mut self) -> NodeReport {
        while self.0.changed().await.is_ok() {
            if let Some(report) = self.0.borrow_and_update().clone() {
                return report;
            }
        }
        // The feed is gone.
        std::future::pending().await
    }
}

/// Runs until the feed is dropped.
pub(super) async fn poll(feed: Weak<Shared>) {
    while let Some(shared) = feed.upgrade() {
        // Nothing would start this task again.
        let asked = AssertUnwindSafe(shared.ask_for_info()).catch_unwind().await;
        let report = asked.unwrap_or_else(|_| Err(NodeError::failed("asking the node panicked")));
        shared.report.send_replace(Some(report));
        let pause = POLL_PAUSE.max(shared.node.min_info_pause());
        drop(shared);
        tokio::time::sleep(pause).await;
    }
}
