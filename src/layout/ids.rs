//! The ids of the blocks that a stream has published, by which it finds a fork.

use serde::{Deserialize, Serialize};

use crate::values::{Height, Hex, Id};

/// The first eight bytes of a block's id: ample to tell two histories apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ShortId(pub [u8; 8]);

impl From<Id> for ShortId {
    fn from(id: Id) -> Self {
        Self(std::array::from_fn(|at| id.0[at]))
    }
}

/// The ids of consecutive blocks. A page never reaches past a multiple of [`IdPage::BLOCKS`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct IdPage {
    pub from: Height,
    /// Eight bytes a block.
    ids: Hex,
}

impl IdPage {
    /// The newest page is part of every state message, so pages are short.
    pub const BLOCKS: Height = 100;

    pub fn empty_at(from: Height) -> Self {
        Self { from, ids: Hex::default() }
    }

    pub fn start_of(height: Height) -> Height {
        height - height % Self::BLOCKS
    }

    /// The first height above this page's ids.
    pub fn next(&self) -> Height {
        self.from.saturating_add((self.ids.0.len() / 8) as Height)
    }

    pub fn get(&self, height: Height) -> Option<ShortId> {
        let at = height.checked_sub(self.from)? as usize;
        self.ids.0.as_chunks().0.get(at).copied().map(ShortId)
    }

    pub fn last(&self) -> Option<ShortId> {
        self.ids.0.last_chunk().copied().map(ShortId)
    }

    /// Adds the next block's id. If that starts a new page, returns the full one.
    pub fn push(&mut self, id: impl Into<ShortId>) -> Option<Self> {
        let is_full = self.next().is_multiple_of(Self::BLOCKS) && self.last().is_some();
        let full = is_full.then(|| std::mem::replace(self, Self::empty_at(self.next())));
        self.ids.0.extend(id.into().0);
        full
    }

    /// Drops the ids from `height` on.
    pub fn cut_from(&mut self, height: Height) {
        self.ids.0.truncate(height.saturating_sub(self.from) as usize * 8);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_of_ids_ends_at_a_multiple_of_its_size() {
        let id = |height: u32| Id([height as u8; 32]);
        let mut page = IdPage::empty_at(98);
        let full: Vec<IdPage> = (98..=200).filter_map(|height| page.push(id(height))).collect();
        assert_eq!(
            full.iter().map(|page| (page.from, page.next())).collect::<Vec<_>>(),
            [(98, 100), (100, 200)]
        );
        assert_eq!(
            (full[1].get(150), full[1].get(99), page.last()),
            (Some(ShortId::from(id(150))), None, Some(id(200).into()))
        );
    }
}
