//! Where the parts are put together: settings in, and stores, feeds and policies out.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::Settings;
use super::archives::Archives;
use super::{background, block_sources};
use crate::archive::Archive;
use crate::chain::checks::Signers;
use crate::chain::node::{HttpNode, KnownSigners};
use crate::chain::{Feed, Node};
use crate::client::{self, Client};
use crate::layout::ApiVersion;
use crate::ops::verify::{Checked, DeploymentSigners};
use crate::reader::nats::Api;
use crate::reader::{Registry, StoreError, stored};
use crate::rebuild::purpose_of_jobs;
use crate::republisher::archiver::{Adoption, adopt};
use crate::republisher::{ArchiveAccess, Background, Policy, Republisher, StatusHandle};
use crate::store::StreamStore;
use crate::store::nats::{BucketOptions, NatsStore};
use crate::streams::{self, StreamDef};
use crate::util::{Failure, unique_name};

const BLOCKS: StreamDef = StreamDef::of::<streams::records::Block>();
const MAX_ARCHIVE_WAIT: Duration = Duration::from_secs(5);

/// The settings, and a connection to their NATS. The daemon and every command make what they need from it.
#[derive(Clone)]
pub struct Deployment {
    pub settings: Settings,
    archives: OnceLock<Result<Option<Archives>, StoreError>>,
    api: Api,
}

impl Deployment {
    pub async fn open(settings: Settings) -> Result<Self, StoreError> {
        let api = Api::connect(&settings.nats_urls, &settings.nats_access).await;
        if api.is_err() && settings.service_url.is_some() && !settings.source.is_set("NATS_URL") {
            tracing::warn!(
                "this command needs NATS_URL. FUELCAST_URL is for tail, get, mirror, export and changelog"
            );
        }
        Ok(Self { api: api?, archives: OnceLock::new(), settings })
    }

    /// Opened on first use, so that a command which needs only NATS needs no keys for the store.
    pub fn archives(&self) -> Result<Option<Archives>, StoreError> {
        self.archives.get_or_init(|| Archives::open(&self.settings)).clone()
    }

    pub fn registry(&self) -> Registry {
        Registry::new(self.api.clone(), &self.settings.bucket_prefix)
    }

    pub async fn client(&self, version: ApiVersion) -> Result<Client, client::Error> {
        Client::over(self.api.clone(), &self.registry().buckets_of(version)).await
    }

    pub fn store(&self, stream: &StreamDef) -> Arc<dyn StreamStore> {
        let reader = self.registry().reader(self.settings.api_version, stream.name);
        let options = BucketOptions {
            replicas: self.settings.nats_replicas,
            max_bytes: self.settings.bucket_max_bytes,
        };
        Arc::new(NatsStore::new(reader, options))
    }

    /// A feed that takes blocks only from the chain that the buckets hold, whichever streams hold it.
    pub async fn feed(&self) -> Result<Feed, StoreError> {
        self.feed_with(self.signers()).await
    }

    /// The same for a publisher, which also stores who signs that chain.
    pub async fn publishers_feed(&self) -> Result<Feed, StoreError> {
        let signers = DeploymentSigners { store: Some(self.store(&BLOCKS)), ..self.signers() };
        if self.settings.block_signers != Signers::Unset {
            signers.forget().await?;
        }
        self.feed_with(signers).await
    }

    /// A command that has no keys for the archive's store asks the service for archived blocks.
    pub fn signers(&self) -> DeploymentSigners {
        let (reader, archive) = (self.store(&BLOCKS), self.archive(BLOCKS).ok().flatten());
        DeploymentSigners { blocks: Checked { stream: BLOCKS, reader, archive }, store: None }
    }

    async fn feed_with(&self, signers: DeploymentSigners) -> Result<Feed, StoreError> {
        let settings = &self.settings;
        let node =
            HttpNode::new(&settings.node_urls, &settings.node_headers, settings.node_page_blocks);
        let node = node.map_err(|error| StoreError::unusable(Failure::of(error)))?;
        let node = node.with_checks(
            settings.block_checks,
            KnownSigners::new(settings.block_signers.clone(), Arc::new(signers)),
        );
        let mut held = None;
        for stream in streams::ALL {
            match stored::checkpoint(&*self.store(stream)).await {
                Ok(Some(published)) => held = held.or(Some(published.chain_id)),
                // A stream that a later release has written is refused by whatever works on it.
                Ok(None) | Err(StoreError::Unusable(_)) => {}
                Err(error) => return Err(error),
            }
        }
        match held {
            Some(held) => node.expect_chain(held),
            None => self.archived_chain_id().await.into_iter().for_each(|id| node.prefer_chain(id)),
        }
        let node: Arc<dyn Node> = Arc::new(node);
        let sources = block_sources::all(self, &node).await?;
        Ok(Feed::new(node, settings.node_parallel_pages, sources))
    }

    /// An archive that has outlived NATS may be older than an upgrade of the chain's id. Whoever opens it
    /// later reports any failure.
    async fn archived_chain_id(&self) -> Option<u64> {
        let archive = self.archive(*self.settings.streams.first()?).ok()??;
        Some(timeout(MAX_ARCHIVE_WAIT, archive.newest_head()).await.ok()?.ok()??.chain_id)
    }

    pub fn policy(&self, is_publisher: bool) -> Result<Policy, semver::Error> {
        let host = std::env::var("HOSTNAME").or_else(|_| std::fs::read_to_string("/etc/hostname"));
        let host = host.as_deref().unwrap_or("localhost").trim();
        Ok(Policy {
            owner: format!("{host}/{}/{}", std::process::id(), &unique_name()[..8]),
            release: env!("CARGO_PKG_VERSION").parse()?,
            start_block: self.settings.start_block,
            window: self.settings.window(),
            max_reorg_depth: self.settings.max_reorg_depth,
            lease_lifetime: self.settings.lease_lifetime,
            is_publisher,
        })
    }

    pub fn archive(&self, stream: StreamDef) -> Result<Option<Arc<Archive>>, StoreError> {
        Ok(self.archives()?.map(|all| all.of(&self.settings.buckets(), stream)))
    }

    pub fn archive_access(&self, stream: StreamDef) -> Result<Option<ArchiveAccess>, StoreError> {
        let grace = self.settings.archive_grace;
        Ok(self.archive(stream)?.map(|archive| ArchiveAccess { archive, grace }))
    }

    /// Makes each stream's archive this deployment's, unless its holder is running.
    pub async fn adopt_archives(&self) -> anyhow::Result<Vec<(&'static str, Adoption)>> {
        let chain_id = match self.feed_if_set().await? {
            Some(feed) => feed.info().await.ok().map(|node| node.chain_id),
            None => None,
        };
        let policy = self.policy(false)?;
        let adopt_one = async |stream: &StreamDef| {
            let archive = self.archive(*stream)?.ok_or(anyhow::anyhow!(Archives::NOT_SET))?;
            Ok((stream.name, adopt(&archive, &*self.store(stream), &policy, chain_id).await?))
        };
        // No stream's claim is abandoned because another's has failed.
        futures::future::join_all(self.settings.streams.iter().map(adopt_one))
            .await
            .into_iter()
            .collect()
    }

    /// The same over a second connection, which threads of a lower priority serve. If NATS allows none, over this one.
    pub async fn in_background(&self) -> Result<Self, StoreError> {
        let Settings { nats_urls, nats_access, .. } = self.settings.clone();
        let connect = async move { Api::connect(&nats_urls, &nats_access).await };
        match background()?
            .spawn(connect)
            .await
            .map_err(|it| StoreError::unusable(Failure::of(it)))?
        {
            Ok(api) => Ok(Self { api, ..self.clone() }),
            Err(error) => {
                tracing::warn!(
                    "old blocks share a connection with new ones, which slows those: {error}"
                );
                Ok(self.clone())
            }
        }
    }

    /// `feed` is the one for new blocks.
    pub fn background(&self, stream: &StreamDef, feed: &Feed) -> Result<Background, StoreError> {
        Ok(Background::new(background()?, feed, purpose_of_jobs(stream.name), self.store(stream)))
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
            archive: self.archive_access(stream)?,
            background: self.background(&stream, &feed)?,
            feed,
            policy: self.policy(false)?,
            settings: tokio::sync::watch::channel(self.settings.republish.clone()).1,
            status: StatusHandle::default(),
            stop: stop.clone(),
        })
    }

    /// `stream` may be `*`.
    pub fn nothing_published(&self, stream: &str) -> anyhow::Error {
        anyhow::anyhow!(
            "nothing is published in {}. Check NATS_URL, API_VERSION and BUCKET_PREFIX",
            self.settings.buckets().data(stream)
        )
    }
}
