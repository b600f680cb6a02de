//! The signers that a deployment knows: those that it has stored, or else those of the blocks it has published.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::timeout;
use tracing::{info, warn};

use super::watched::Watched;
use super::{Checked, Error, Stored, Tally};
use crate::chain::checks::Signers;
use crate::chain::node::SignerMemory;
use crate::layout::{Signer, StoredSigners};
use crate::reader::{SharedBucket, StoreError, unless_gone};
use crate::store::{StreamStore, to_json};
use crate::streams::records::Block;
use crate::util::Failure;
use crate::values::{Height, HeightRange, Id};

/// A chain changes its key seldom, so this many blocks are looked at, and each change between two is searched for.
const SAMPLES: u64 = 64;
/// More changes than this are not a chain's own.
const MAX_SIGNERS: usize = 64;
/// New blocks wait for the search, so an archive that does not answer is then left out.
const MAX_ARCHIVE_SEARCH: Duration = Duration::from_secs(60);

pub struct DeploymentSigners {
    /// The stream `blocks`, whether or not it is published.
    pub blocks: Checked,
    /// Where to store what is found out. Only a publisher does.
    pub store: Option<Arc<dyn StreamStore>>,
}

impl DeploymentSigners {
    /// What `verify --offline` holds blocks to, where `BLOCK_SIGNERS` is not set.
    pub async fn for_audit(&self) -> Result<Signers, Error> {
        Ok(Signers::remembering(match self.stored().await?.1 {
            Some(signers) => signers,
            None => self.published().await?.0,
        }))
    }

    /// For a publisher that is told its signers. They would be out of date by the time that it is no longer told.
    pub async fn forget(&self) -> Result<(), StoreError> {
        match (&self.store, self.stored().await?.1) {
            (Some(store), Some(_)) => {
                store.unset(SharedBucket::Checkpoints, StoredSigners::KEY).await
            }
            _ => Ok(()),
        }
    }

    /// The key's KV revision, and its signers.
    async fn stored(&self) -> Result<(u64, Option<Vec<Signer>>), StoreError> {
        let entry = self.blocks.reader.entry(SharedBucket::Checkpoints, StoredSigners::KEY).await;
        let Some(entry) = unless_gone(entry)? else { return Ok((0, None)) };
        Ok((entry.kv_revision, entry.understood::<StoredSigners>().map(|stored| stored.signers)))
    }

    /// The signers of the published blocks, and whether the archive's are among them.
    async fn published(&self) -> Result<(Vec<Signer>, bool), Error> {
        let Some(blocks) = Watched::open(self.blocks.clone()).await? else {
            return Ok((Vec::new(), true));
        };
        let (held, first_block) = (blocks.view.held(), blocks.view.kept.from);
        if held.from < first_block {
            match timeout(MAX_ARCHIVE_SEARCH, signers_of(&blocks, held)).await {
                Ok(Ok(signers)) => return Ok((signers, true)),
                _ => warn!("the archive cannot be read, so only the window's signers are known"),
            }
        }
        let window = HeightRange::new(first_block, held.to);
        Ok((signers_of(&blocks, window).await?, window == held))
    }

    async fn recall_or_store(&self, first_seen: Signer) -> Result<Vec<Signer>, Error> {
        loop {
            let (kv_revision, stored) = self.stored().await?;
            if let Some(signers) = stored {
                return Ok(signers);
            }
            let (mut signers, is_complete) = self.published().await?;
            if signers.is_empty() {
                signers.push(first_seen);
            }
            let Some(store) = self.store.as_ref().filter(|_| is_complete) else {
                return Ok(signers);
            };
            let value = to_json(&StoredSigners { signers: signers.clone() })?;
            match store
                .set(SharedBucket::Checkpoints, StoredSigners::KEY, value, Some(kv_revision))
                .await
            {
                // Another process was first, and all must hold blocks to the same signers.
                Err(StoreError::Conflict(_)) => continue,
                written => written?,
            };
            for Signer { address, from } in &signers {
                info!(
                    "BLOCK_SIGNERS is not set, so {address} is taken for the signer from block {from} on"
                );
            }
            return Ok(signers);
        }
    }
}

#[async_trait]
impl SignerMemory for DeploymentSigners {
    async fn recall(&self, first_seen: Signer) -> Result<Vec<Signer>, Failure> {
        let recalled = self.recall_or_store(first_seen).await;
        recalled.map_err(|error| {
            Failure::caused_by(format!("the chain's signers are not known yet: {error}"), error)
        })
    }
}

/// The first signer counts from block 0 on, since the blocks below `heights` may be published later.
async fn signers_of(blocks: &Watched, heights: HeightRange) -> Result<Vec<Signer>, Error> {
    let step = (heights.len() / SAMPLES).max(2) as usize;
    let samples: Vec<Height> =
        (heights.from..heights.to).step_by(step).chain([heights.to]).collect();
    let (mut signers, mut last_seen_at) = (Vec::<Signer>::new(), heights.from);
    for sample in samples {
        let Some(address) = signer_at(blocks, heights, sample).await? else { continue };
        if signers.is_empty() {
            signers.push(Signer { address, from: 0 });
        }
        while let Some(last) = signers.last().filter(|last| last.address != address).copied()
            && signers.len() < MAX_SIGNERS
        {
            let (mut low, mut next) =
                (last_seen_at.max(last.from), Signer { address, from: sample });
            while next.from - low > 1 {
                let middle = low.midpoint(next.from);
                match signer_at(blocks, heights, middle).await? {
                    Some(address) if address != last.address => {
                        next = Signer { address, from: middle }
                    }
                    _ => low = middle,
                }
            }
            signers.push(next);
        }
        last_seen_at = sample;
    }
    Ok(signers)
}

/// A block's producer, if that has signed a neighbour too. An earlier release may have published a block
/// with a wrong signature, whose producer then occurs only once and must not become a signer.
async fn signer_at(
    blocks: &Watched,
    heights: HeightRange,
    height: Height,
) -> Result<Option<Id>, Error> {
    let around = HeightRange::new(
        height.saturating_sub(1).max(heights.from),
        height.saturating_add(1).min(heights.to),
    );
    let (mut stored, mut producers) =
        (Stored::new(&blocks.checked, &blocks.view, around.to), Vec::new());
    for at in around.from..=around.to {
        let records = stored.at(at, &mut Tally::default()).await?;
        let values = stored.whole_values(&records).await?;
        let block = values.iter().find_map(|value| serde_json::from_slice::<Block>(value).ok());
        producers.push(block.and_then(|block| block.producer));
    }
    let own = producers[(height - around.from) as usize];
    let is_only_block = heights.len() <= 2 && producers.iter().flatten().count() == 1;
    Ok(own.filter(|_| {
        is_only_block || producers.iter().filter(|producer| **producer == own).count() > 1
    }))
}
