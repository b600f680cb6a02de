//! Chain order: how the records of one block are sorted, going by their keys alone.

use crate::values::Token;

/// A token's position in the key, and where its text sorts.
type SortedToken = (usize, fn(&str) -> Option<u32>);

const MAX_SORTED_TOKENS: usize = 3;

/// The tokens that sort a stream's records within a block. A job may store them in any order.
#[derive(Clone, Copy, Debug)]
pub struct ChainOrder(&'static [SortedToken]);

impl ChainOrder {
    /// By the transaction's place and then the item's, for a stream that is newer than this build.
    pub const USUAL: Self = Self::by(&[(1, u32::rank), (3, u32::rank)]);

    pub const fn by(tokens: &'static [SortedToken]) -> Self {
        assert!(tokens.len() <= MAX_SORTED_TOKENS);
        Self(tokens)
    }

    /// A value by which the keys of one height sort into chain order.
    pub fn place_of(self, key: &str) -> ([Option<u32>; MAX_SORTED_TOKENS], &str) {
        let mut ranks = [None; MAX_SORTED_TOKENS];
        let needed = self.0.iter().map(|(position, _)| position + 1).max().unwrap_or(0);
        for (at, token) in key.split('.').take(needed).enumerate() {
            for (rank, (_, rank_of)) in
                ranks.iter_mut().zip(self.0).filter(|(_, (position, _))| *position == at)
            {
                *rank = rank_of(token);
            }
        }
        (ranks, key)
    }
}
