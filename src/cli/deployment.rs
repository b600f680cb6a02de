//! What a command works on: the settings, and their NATS.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use crate::chain::Feed;
use crate::config::Settings;
use crate::reader::StoreError;
use crate::reader::nats::Api;
use crate::republisher::Republisher;
use crate::store::StreamStore;
use crate::streams::StreamDef;
use crate::telemetry::StatusHandle;
use crate::versions::Registry;

#[derive(Clone)]
pub struct Deployment {
    pub settings: Settings,
    pub api: Api,
}

impl Deployment {
    pub async fn open(settings: Settings) -> Result<Self, StoreError> {
        Ok(Self { api: settings.connect().await?, settings })
    }

    pub fn registry(&self) -> Registry {
        self.settings.registry(&self.api)
    }

    pub fn store(&self, stream: &StreamDef) -> Arc<dyn StreamStore> {
        self.settings.store(&self.api, stream)
    }

    pub async fn feed(&self) -> Result<Feed, StoreError> {
        self.settings.feed(&self.api).await
    }

    /// `None` if no node is set.
    pub async fn feed_if_set(&self) -> Result<Option<Feed>, StoreError> {
        if self.settings.node_urls.is_empty() { Ok(None) } else { self.feed().await.map(Some) }
    }

    /// A task that runs the stream's jobs if no publisher does, and publishes no new block.
    pub fn standby(
        &self,
        stream: StreamDef,
        feed: Feed,
        stop: &CancellationToken,
    ) -> anyhow::Result<Republisher> {
        Ok(Republisher {
            stream,
            store: self.store(&stream),
            feed,
            policy: self.settings.policy(false)?,
            settings: tokio::sync::watch::channel(self.settings.republish.clone()).1,
            status: StatusHandle::default(),
            stop: stop.child_token(),
        })
    }

    /// `stream` may be `*`.
    pub fn nothing_published(&self, stream: &str) -> anyhow::Error {
        anyhow::anyhow!(
            "nothing is published in {}. Check NATS_URL, API_VERSION and BUCKET_PREFIX",
            self.settings.buckets.data(stream)
        )
    }
}
