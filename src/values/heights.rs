//! Heights, and sets of them.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A block height.
pub type Height = u32;

/// Where a key counts as lying if it does not start with a height: beyond any chain.
pub const NO_HEIGHT: Height = Height::MAX;

/// The highest height that a block can have.
pub const LAST_HEIGHT: Height = NO_HEIGHT - 1;

/// The heights `from` to `to`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct HeightRange {
    /// The lowest height.
    pub from: Height,
    /// The highest height.
    pub to: Height,
}

impl HeightRange {
    pub(crate) fn new(from: Height, to: Height) -> Self {
        Self { from, to }
    }

    pub(crate) fn single(height: Height) -> Self {
        Self::new(height, height)
    }

    /// `None` if `from` is above `to`.
    pub(crate) fn non_empty(self) -> Option<Self> {
        (self.from <= self.to).then_some(self)
    }

    pub(crate) fn covers(self, other: Self) -> bool {
        self.from <= other.from && other.to <= self.to
    }

    pub(crate) fn contains(self, height: Height) -> bool {
        (self.from..=self.to).contains(&height)
    }

    pub(crate) fn len(self) -> u64 {
        (u64::from(self.to) + 1).saturating_sub(self.from.into())
    }

    /// The heights that are in both, if there are any.
    pub(crate) fn overlap(self, other: Self) -> Option<Self> {
        Self::new(self.from.max(other.from), self.to.min(other.to)).non_empty()
    }

    /// What is left below and above `removed`.
    pub(crate) fn without(self, removed: Self) -> impl Iterator<Item = Self> {
        let below = removed.from.checked_sub(1).and_then(|to| self.overlap(Self::new(0, to)));
        let above =
            removed.to.checked_add(1).and_then(|from| self.overlap(Self::new(from, Height::MAX)));
        below.into_iter().chain(above)
    }

    /// The smallest range that covers both.
    pub(crate) fn hull(self, other: Self) -> Self {
        Self::new(self.from.min(other.from), self.to.max(other.to))
    }
}

impl fmt::Display for HeightRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.len() {
            1 => write!(f, "{}", self.from),
            _ => write!(f, "{} to {}", self.from, self.to),
        }
    }
}

/// Ascending ranges that do not touch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Ranges(Vec<HeightRange>);

impl Ranges {
    /// Beyond this many, the two nearest are joined: the set may cover too much, never too little.
    pub const MAX: usize = 512;

    pub fn of(heights: HeightRange) -> Self {
        Self(vec![heights])
    }

    /// The range that holds `height`.
    pub fn around(&self, height: Height) -> Option<HeightRange> {
        let at = self.0.partition_point(|range| range.to < height);
        self.0.get(at).copied().filter(|range| range.contains(height))
    }

    pub fn covers(&self, heights: HeightRange) -> bool {
        self.around(heights.from).is_some_and(|range| range.covers(heights))
    }

    /// How many heights it holds.
    pub fn count(&self) -> u64 {
        self.0.iter().map(|range| range.len()).sum()
    }

    pub fn as_slice(&self) -> &[HeightRange] {
        &self.0
    }

    pub fn contains(&self, height: Height) -> bool {
        self.around(height).is_some()
    }

    pub fn add(&mut self, added: HeightRange) {
        let first = self.0.partition_point(|range| range.to.saturating_add(1) < added.from);
        let end =
            self.0.partition_point(|range| range.from <= added.to.saturating_add(1)).max(first);
        let joined = self.0[first..end].iter().fold(added, |joined, range| joined.hull(*range));
        self.0.splice(first..end, [joined]);

        let gap_after = |at: &usize| self.0[at + 1].from.saturating_sub(self.0[*at].to);
        if self.0.len() > Self::MAX
            && let Some(at) = (0..self.0.len() - 1).min_by_key(gap_after)
        {
            self.0[at].to = self.0.remove(at + 1).to;
        }
    }

    pub fn remove(&mut self, removed: HeightRange) {
        self.0 = self.0.iter().flat_map(|range| range.without(removed)).collect();
    }

    /// The parts that lie within `heights`.
    pub fn within(&self, heights: HeightRange) -> impl Iterator<Item = HeightRange> {
        self.0.iter().filter_map(move |range| range.overlap(heights))
    }

    pub fn hull(&self) -> Option<HeightRange> {
        self.0.iter().copied().reduce(HeightRange::hull)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::util::property_config;

    proptest! {
        #![proptest_config(property_config())]

        #[test]
        fn ranges_hold_exactly_what_was_added(added in prop::collection::vec((0..200u32, 0..6u32).prop_map(|(from, length)| HeightRange::new(from, from + length)), 0..40)) {
            let mut ranges = Ranges::default();
            added.iter().for_each(|range| ranges.add(*range));
            for height in 0..210 {
                prop_assert_eq!(ranges.contains(height), added.iter().any(|range| (range.from..=range.to).contains(&height)));
            }
            prop_assert!(ranges.as_slice().windows(2).all(|pair| pair[0].to + 1 < pair[1].from));
        }
    }

    #[test]
    fn too_many_ranges_are_joined_and_never_dropped() {
        let mut ranges = Ranges::default();
        let heights = || (0..2_000).map(|step| step * 3).chain([u32::MAX]);
        heights().for_each(|height| ranges.add(HeightRange { from: height, to: height }));
        assert_eq!(ranges.as_slice().len(), Ranges::MAX);
        assert!(heights().all(|height| ranges.contains(height)) && !ranges.contains(10_000));
    }
}
