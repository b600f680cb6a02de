//! What it takes to go on checking each header's `prevRoot`, the Merkle root of all earlier block ids.

use serde::{Deserialize, Serialize};

use crate::values::Id;

/// A Merkle tree of block ids, cut down to the roots of its whole subtrees, largest first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peaks {
    /// The last id in the tree.
    pub block_id: Id,
    leaves: u64,
    hashes: Vec<Id>,
}

fn leaf(id: Id) -> Id {
    Id::sha256(&[&[0], &id.0])
}

fn joined(left: Id, right: Id) -> Id {
    Id::sha256(&[&[1], &left.0, &right.0])
}

impl Peaks {
    /// A tree of one id.
    pub fn of(block_id: Id) -> Self {
        Self { block_id, leaves: 1, hashes: vec![leaf(block_id)] }
    }

    pub fn push(&mut self, block_id: Id) {
        let whole = self.hashes.len().saturating_sub(self.leaves.trailing_ones() as usize);
        let peak =
            self.hashes.drain(whole..).rfold(leaf(block_id), |right, left| joined(left, right));
        self.hashes.push(peak);
        (self.block_id, self.leaves) = (block_id, self.leaves.saturating_add(1));
    }

    /// The next block's `prevRoot`.
    pub fn root(&self) -> Id {
        let from_the_right = self.hashes.iter().rev().copied();
        from_the_right.reduce(|right, left| joined(left, right)).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use fuel_merkle::binary::root_calculator::MerkleRootCalculator;

    use super::*;

    #[test]
    fn each_root_is_that_of_fuels_own_tree() {
        let (mut peaks, mut tree) = (Peaks::of(Id::ZERO), MerkleRootCalculator::new());
        tree.push(&Id::ZERO.0);
        for byte in 1..=255 {
            assert_eq!(peaks.root().0, tree.clone().root());
            peaks.push(Id([byte; 32]));
            tree.push(&[byte; 32]);
        }
        assert_eq!(peaks.hashes.len(), 1);
    }
}
