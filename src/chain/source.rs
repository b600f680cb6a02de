//! What the publisher needs from a node.

use std::time::Duration;

use async_trait::async_trait;

use super::checks::{Mismatch, Signers};
use super::{Block, Lack};
use crate::util::Failure;
use crate::values::{Height, Id};

/// What a node holds at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChainInfo {
    pub chain_id: u64,
    /// The lowest height that it serves.
    pub first: Height,
    pub tip: Height,
    pub tip_id: Id,
    /// Unix seconds.
    pub tip_time: Option<i64>,
}

/// Consecutive checked blocks, and the node's tip when it sent them.
#[derive(Debug)]
pub struct Page {
    pub blocks: Vec<Block>,
    pub tip: Height,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum NodeError {
    /// Worth another try, here or at the next URL. `retry_after` is set if the node is only busy.
    #[error("{failure}")]
    Failed {
        #[source]
        failure: Failure,
        retry_after: Option<Duration>,
    },
    #[error(
        "the node at {node} is on chain {found}, but the buckets hold chain {expected}. \
         Point FUEL_NODE_URL at chain {expected}, or give this chain its own BUCKET_PREFIX"
    )]
    WrongChain { node: String, expected: u64, found: u64 },
    #[error("the node's history differs at its first block, {0}, and may have forked below it")]
    DiffersAtFirst(Height),
    #[error("{0}")]
    Lacks(Lack),
}

impl NodeError {
    pub fn failed(failure: impl Into<Failure>) -> Self {
        Self::Failed { failure: failure.into(), retry_after: None }
    }
}

/// How badly a page is wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// Its first block does not exist yet, and the node may hold the reply until it does.
    WhenMade,
    Now,
    /// Earlier pages come first, so it is worth having only if its reply is no larger than this.
    Later {
        max_bytes: usize,
    },
}

/// Each call makes one attempt; the caller retries.
#[async_trait]
pub trait Node: Send + Sync {
    async fn info(&self) -> Result<ChainInfo, NodeError>;

    /// The id of the block at `height`, if the node has one.
    async fn id_at(&self, height: Height) -> Result<Option<Id>, NodeError>;

    /// Up to `count` blocks, starting exactly at `from`.
    ///
    /// The page is empty only if the node has not reached `from`, or it is too large for `need`.
    async fn page(&self, from: Height, count: u32, need: Need) -> Result<Page, NodeError>;

    /// Whether a block that the node has sent may be used although it fails a check.
    fn judge(&self, mismatch: Mismatch) -> Result<(), NodeError> {
        Err(NodeError::failed(Failure::of(mismatch)))
    }

    /// The keys that may sign this chain's blocks, wherever those come from. Only the node is believed about that.
    async fn signers(&self) -> Result<Signers, NodeError> {
        Ok(Signers::Any)
    }

    /// The asset that the chain's messages carry, once `info` has answered.
    fn base_asset(&self) -> Option<Id> {
        None
    }

    /// The id that the deployment knows the chain by, and all that the chain has had. Only the node is believed here too.
    async fn chain_ids(&self) -> Result<(u64, Vec<u64>), NodeError> {
        self.info().await.map(|info| (info.chain_id, vec![info.chain_id]))
    }

    /// How often each check has failed, by its name.
    fn failed_checks(&self) -> Vec<(&'static str, u64)> {
        Vec::new()
    }

    /// The least time between two routine calls of `info` that leaves a rate limit to the pages.
    fn min_info_pause(&self) -> Duration {
        Duration::ZERO
    }

    /// How many blocks it is worth asking for at once.
    fn page_blocks(&self) -> u32;
}
