//! Holds a header's `prevRoot` to the ids of all blocks before it.

use super::{Check, Mismatch};
use crate::chain::{Block, Consensus};
use crate::layout::Peaks;

/// `known` is the tree that ends with the block's parent. Returns the one that ends with the block, where it can be had.
pub fn check_prev_root(block: &Block, known: Option<Peaks>) -> Result<Option<Peaks>, Mismatch> {
    // A regenesis may go on with the old tree, or begin another.
    let has_to_fit = known.is_some() && !matches!(block.consensus, Consensus::Genesis(_));
    let mut trees = known.into_iter().chain(block.parent_id.into_iter().map(Peaks::of));
    match trees.find(|tree| tree.root() == block.header.prev_root) {
        Some(mut tree) => {
            tree.push(block.id);
            Ok(Some(tree))
        }
        None if has_to_fit => Err(Mismatch {
            height: block.height,
            check: Check::PrevRoot,
            why: "it is not of the same history as the blocks before it".into(),
        }),
        None => Ok(None),
    }
}
