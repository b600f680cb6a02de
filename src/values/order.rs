//! The two ways through a range of heights, so that one search serves both.

use serde::{Deserialize, Serialize};

use super::{Height, HeightRange};

/// Which records come first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    /// Chain order.
    #[default]
    #[serde(rename = "asc")]
    OldestFirst,
    /// Its reverse, within a block too.
    #[serde(rename = "desc")]
    NewestFirst,
}

impl Order {
    fn pick<T>(self, oldest_first: T, newest_first: T) -> T {
        if self == Self::OldestFirst { oldest_first } else { newest_first }
    }

    /// The height that comes first.
    pub(crate) fn start(self, heights: HeightRange) -> Height {
        self.pick(heights.from, heights.to)
    }

    /// The height that comes last.
    pub(crate) fn end(self, heights: HeightRange) -> Height {
        self.pick(heights.to, heights.from)
    }

    /// Whichever comes first.
    pub(crate) fn earlier(self, one: Height, other: Height) -> Height {
        self.pick(one.min(other), one.max(other))
    }

    /// The heights that come no later than `height`, which is one of them or later.
    pub(crate) fn through(self, heights: HeightRange, height: Height) -> HeightRange {
        HeightRange::new(
            self.pick(heights.from, heights.from.max(height)),
            self.pick(heights.to.min(height), heights.to),
        )
    }

    /// The heights that come before `height`.
    pub(crate) fn before(self, heights: HeightRange, height: Height) -> Option<HeightRange> {
        self.pick(Self::NewestFirst, Self::OldestFirst).after(heights, height)
    }

    /// The heights that come after `height`.
    pub(crate) fn after(self, heights: HeightRange, height: Height) -> Option<HeightRange> {
        heights.overlap(match self {
            Self::OldestFirst => HeightRange::new(height.checked_add(1)?, Height::MAX),
            Self::NewestFirst => HeightRange::new(0, height.checked_sub(1)?),
        })
    }

    /// Puts ascending items into this order, or takes them back.
    pub(crate) fn arrange<I: DoubleEndedIterator>(
        self,
        mut items: I,
    ) -> impl Iterator<Item = I::Item> {
        std::iter::from_fn(move || match self {
            Self::OldestFirst => items.next(),
            Self::NewestFirst => items.next_back(),
        })
    }
}
