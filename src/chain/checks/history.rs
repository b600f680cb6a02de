//! Holds a header's `prevRoot` to the ids of all blocks before it.

use super::{Check, Mismatch};
use crate::chain::{Block, Consensus};
use crate::layout::Peaks;

/// `known` is the tree that ends with the block's parent. Returns the one that ends with the block, where it can be had.
pub fn check_prev_root(block: &Block, known: Option<Peaks>) -> Result<Option<Peaks>, Mismatch> {
    let fits = |tree: &Peaks| tree.root() == block.header.prev_root;
    // A regenesis may go on with the old tree, or begin another.
    let fresh = block.parent_id.map(Peaks::of).filter(fits);
    // Nobody signs a genesis, so it stays in the old tree, to which the next block is then held.
    let is_genesis = matches!(block.consensus, Consensus::Genesis(_));
    if fresh.is_none() && !is_genesis && known.as_ref().is_some_and(|tree| !fits(tree)) {
        let why = "it is not of the same history as the blocks before it".into();
        return Err(Mismatch { height: block.height, check: Check::PrevRoot, why });
    }
    let mut tree = fresh.or(known);
    tree.iter_mut().for_each(|tree| tree.push(block.id));
    Ok(tree)
}
