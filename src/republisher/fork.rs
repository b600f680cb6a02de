//! Finds where the node's history parts from what a stream has published.

use crate::chain::{Feed, Need, NodeError};
use crate::layout::ShortId;
use crate::reader::{PublishedIds, StoreError};
use crate::state::StreamState;
use crate::values::Height;

/// Where the node's history parts from the stream's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fork {
    /// The lowest height in NATS at which they differ.
    pub height: Height,
    /// The same with the archive's heights.
    pub lowest: Height,
    /// How many published blocks that takes back.
    pub depth: u32,
    pub node_tip: Height,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum SearchError {
    #[error(transparent)]
    Node(#[from] NodeError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Looks for a fork at or below `suspect`. A node that is merely behind, or lacks old blocks, has none.
pub(super) async fn find(
    feed: &Feed,
    ids: &mut PublishedIds,
    state: &StreamState,
    suspect: Height,
) -> Result<Option<Fork>, SearchError> {
    let node = feed.fresh_info().await?;
    let first_block = state.published().first_block;
    let lowest = first_block.max(node.first);
    let Some(newest) = state.ids().next().checked_sub(1) else { return Ok(None) };
    let top = suspect.min(newest).min(node.tip);
    if top < lowest || node.chain_id != state.published().chain_id {
        return Ok(None);
    }
    // An id that is no longer stored is no evidence of a fork, and none against one further up.
    if agreement(feed, ids, top).await? != Some(false) {
        return Ok(None);
    }

    // Forks are mostly shallow: step back in doubling strides, then bisect.
    let (mut low, mut differs, mut stride) = (lowest, top, Some(1u32));
    while low < differs {
        let probe =
            stride.map_or(low.midpoint(differs), |stride| differs.saturating_sub(stride).max(low));
        if agreement(feed, ids, probe).await? == Some(true) {
            (low, stride) = (probe + 1, None);
        } else {
            (differs, stride) = (probe, stride.map(|stride| stride.saturating_mul(2)));
        }
    }

    if differs == node.first && differs > first_block {
        let starts_anew = feed
            .node()
            .page(differs, 1, Need::Now)
            .await?
            .blocks
            .first()
            .is_some_and(|block| block.link().is_genesis);
        if !starts_anew {
            let reason = format!(
                "the node's history differs at its first block, {differs}, and may have forked below it"
            );
            return Err(NodeError::failed(reason).into());
        }
    }
    Ok(Some(Fork {
        height: differs,
        lowest: differs,
        depth: newest - differs + 1,
        node_tip: node.tip,
    }))
}

async fn agreement(
    feed: &Feed,
    ids: &mut PublishedIds,
    height: Height,
) -> Result<Option<bool>, SearchError> {
    let Some(published) = ids.get(height).await? else { return Ok(None) };
    match feed.node().id_at(height).await? {
        Some(id) => Ok(Some(ShortId::from(id) == published)),
        None => Err(NodeError::failed(format!("the node no longer has block {height}")).into()),
    }
}
