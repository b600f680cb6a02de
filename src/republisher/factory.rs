//! Starts a `Republisher` for each stream, and waits for them.

use std::sync::Arc;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{
    ArchiveAccess, Background, Error, Policy, RepublishSettings, Republisher, StatusHandle,
};
use crate::chain::Feed;
use crate::store::StreamStore;
use crate::streams::StreamDef;

/// The tasks of one process, which share a feed and their settings.
pub struct RepublisherFactory {
    feed: Feed,
    policy: Policy,
    settings: watch::Receiver<RepublishSettings>,
    stop: CancellationToken,
    tasks: JoinSet<Result<(), Error>>,
}

impl RepublisherFactory {
    pub fn new(
        feed: Feed,
        policy: Policy,
        settings: watch::Receiver<RepublishSettings>,
        stop: CancellationToken,
    ) -> Self {
        Self { feed, policy, settings, stop, tasks: JoinSet::new() }
    }

    pub fn spawn(
        &mut self,
        stream: StreamDef,
        store: Arc<dyn StreamStore>,
        background: Background,
        archive: Option<ArchiveAccess>,
        status: StatusHandle,
    ) {
        let republisher = Republisher {
            stream,
            store,
            background,
            archive,
            status,
            feed: self.feed.clone(),
            policy: self.policy.clone(),
            settings: self.settings.clone(),
            stop: self.stop.clone(),
        };
        // At the highest level, so that no log filter strips the stream's name from a message.
        let span = tracing::error_span!("publish", stream = %stream.name);
        self.tasks.spawn(republisher.run().instrument(span));
    }

    /// Waits until all have stopped. A fatal error in one stops the others, and is returned.
    pub async fn join(mut self) -> Result<(), Error> {
        let mut outcome = Ok(());
        while let Some(ended) = self.tasks.join_next().await {
            if let Err(error) = ended.unwrap_or(Err(Error::Panicked)) {
                self.stop.cancel();
                outcome = outcome.and(Err(error));
            }
        }
        outcome
    }
}
