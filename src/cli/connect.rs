//! Turns settings into connections.

use std::sync::Arc;

use crate::chain::Feed;
use crate::chain::node::HttpNode;
use crate::client::Client;
use crate::config::{self, Settings};
use crate::layout::unique_name;
use crate::reader::nats::{Api, NatsReader};
use crate::reader::{StoreError, checkpoint};
use crate::republisher::Policy;
use crate::store::StreamStore;
use crate::store::nats::NatsStore;
use crate::streams::{self, StreamDef};

/// A client for the deployment that the settings name.
pub async fn client() -> anyhow::Result<(Client, Settings)> {
    let settings = Settings::load(config::environment())?;
    Ok((Client::over(Api::connect(&settings.nats_urls).await?, settings.buckets.clone()), settings))
}

pub fn store(settings: &Settings, api: &Api, stream: &StreamDef) -> Arc<dyn StreamStore> {
    let reader = NatsReader::new(api.clone(), settings.buckets.clone(), stream.name);
    Arc::new(NatsStore::new(reader, settings.nats_replicas))
}

/// A feed that takes blocks only from the chain that the buckets hold, whichever streams hold it.
pub async fn feed(settings: &Settings, api: &Api) -> Result<Feed, StoreError> {
    let node = HttpNode::new(&settings.node_urls, settings.node_page_blocks);
    let node = node.map_err(|error| StoreError::Unusable(error.to_string()))?;
    for stream in streams::ALL {
        match checkpoint(&*store(settings, api, stream)).await {
            Ok((_, Some(published))) => node.expect_chain(published.chain_id),
            Ok(_) | Err(StoreError::NoBucket(_)) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(Feed::new(Arc::new(node), settings.node_parallel_pages))
}

pub fn policy(settings: &Settings, follows_chain: bool) -> anyhow::Result<Policy> {
    let host = std::env::var("HOSTNAME").or_else(|_| std::fs::read_to_string("/etc/hostname"));
    Ok(Policy {
        owner: format!(
            "{}/{}/{}",
            host.as_deref().unwrap_or("localhost").trim(),
            std::process::id(),
            &unique_name()[..8]
        ),
        release: env!("CARGO_PKG_VERSION").parse()?,
        start_block: settings.start_block,
        retention_blocks: settings.retention_blocks,
        max_reorg_depth: settings.max_reorg_depth,
        lease_lifetime: settings.lease_lifetime,
        follows_chain,
    })
}
