//! Finds out who signs the chain, where `BLOCK_SIGNERS` does not say.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::OnceCell;

use crate::chain::checks::Signers;
use crate::chain::{Block, NodeError};
use crate::layout::Signer;
use crate::util::Failure;
use crate::values::Id;

/// Where a deployment keeps its chain's signers.
#[async_trait]
pub trait SignerMemory: Send + Sync {
    /// The signers that the deployment knows. One that knows none takes `first_seen`.
    async fn recall(&self, first_seen: Signer) -> Result<Vec<Signer>, Failure>;
}

#[derive(Default)]
pub struct KnownSigners {
    setting: Signers,
    /// Without it, the first signer is remembered only while this process runs.
    memory: Option<Arc<dyn SignerMemory>>,
    remembered: OnceCell<Signers>,
}

impl KnownSigners {
    pub fn new(setting: Signers, memory: Arc<dyn SignerMemory>) -> Self {
        Self { setting, memory: Some(memory), remembered: OnceCell::new() }
    }

    pub(super) fn so_far(&self) -> &Signers {
        self.remembered.get().unwrap_or(&self.setting)
    }

    /// The signers that these blocks of the node must have. The first signed blocks may decide that.
    pub(super) async fn learn(
        &self,
        blocks: &[Block],
        chain_ids: &[u64],
    ) -> Result<&Signers, NodeError> {
        let known = self.so_far();
        let Some(address) =
            known.are_unknown(chain_ids).then(|| likeliest_signer(blocks)).flatten()
        else {
            return Ok(known);
        };
        let recall = async || {
            let first_seen = Signer { address, from: 0 };
            let seen = match &self.memory {
                Some(memory) => memory.recall(first_seen).await.map_err(NodeError::failed)?,
                None => vec![first_seen],
            };
            Ok(Signers::remembering(seen))
        };
        self.remembered.get_or_try_init(recall).await
    }
}

/// A wrong signature gives another address for each block, so one that signs two in a row is real.
fn likeliest_signer(blocks: &[Block]) -> Option<Id> {
    let signers: Vec<Id> = blocks.iter().filter_map(Block::producer).collect();
    let repeated = signers.windows(2).find(|pair| pair[0] == pair[1]);
    repeated.unwrap_or(&signers).first().copied()
}
