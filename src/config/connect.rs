//! Turns settings into connections.

use std::sync::Arc;

use super::Settings;
use crate::chain::Feed;
use crate::chain::node::HttpNode;
use crate::layout::unique_name;
use crate::reader::nats::{Api, NatsReader};
use crate::reader::{StoreError, checkpoint, unless_gone};
use crate::republisher::Policy;
use crate::store::StreamStore;
use crate::store::nats::NatsStore;
use crate::streams::{self, StreamDef};
use crate::versions::Registry;

impl Settings {
    pub async fn connect(&self) -> Result<Api, StoreError> {
        Api::connect(&self.nats_urls, &self.nats_access).await
    }

    pub fn registry(&self, api: &Api) -> Registry {
        Registry::new(api.clone(), &self.buckets.prefix)
    }

    pub fn store(&self, api: &Api, stream: &StreamDef) -> Arc<dyn StreamStore> {
        let reader = NatsReader::new(api.clone(), self.buckets.clone(), stream.name);
        Arc::new(NatsStore::new(reader, self.nats_replicas))
    }

    /// A feed that takes blocks only from the chain that the buckets hold, whichever streams hold it.
    pub async fn feed(&self, api: &Api) -> Result<Feed, StoreError> {
        let node = HttpNode::new(&self.node_urls, &self.node_headers, self.node_page_blocks);
        let node = node.map_err(|error| StoreError::Unusable(error.to_string()))?;
        for stream in streams::ALL {
            if let Some((_, Some(published))) =
                unless_gone(checkpoint(&*self.store(api, stream)).await)?
            {
                node.expect_chain(published.chain_id);
            }
        }
        Ok(Feed::new(Arc::new(node), self.node_parallel_pages))
    }

    pub fn policy(&self, follows_chain: bool) -> Result<Policy, semver::Error> {
        let host = std::env::var("HOSTNAME").or_else(|_| std::fs::read_to_string("/etc/hostname"));
        let host = host.as_deref().unwrap_or("localhost").trim();
        Ok(Policy {
            owner: format!("{host}/{}/{}", std::process::id(), &unique_name()[..8]),
            release: env!("CARGO_PKG_VERSION").parse()?,
            start_block: self.start_block,
            retention_blocks: self.retention_blocks,
            max_reorg_depth: self.max_reorg_depth,
            lease_lifetime: self.lease_lifetime,
            follows_chain,
        })
    }
}
