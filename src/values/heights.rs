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

/// A set of heights that holds exactly what was added. Only this kind can say that heights are safe to
/// purge or to serve.
pub type Ranges = RangeSet<{ usize::MAX }>;

/// A set of heights that stays small enough for a message or a report. Beyond 512 ranges it joins the two
/// nearest, so it may hold heights that were never added, and never lacks one that was.
pub type CoarseRanges = RangeSet<512>;

/// At most `MAX` ascending ranges that do not touch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RangeSet<const MAX: usize>(Vec<HeightRange>);

impl Ranges {
    /// The range that holds `height`.
    pub fn around(&self, height: Height) -> Option<HeightRange> {
        self.find(height)
    }

    pub fn covers(&self, heights: HeightRange) -> bool {
        self.around(heights.from).is_some_and(|range| range.covers(heights))
    }

    /// The heights that are in both.
    pub fn intersection(&self, other: &Self) -> Self {
        Self(other.0.iter().flat_map(|range| self.within(*range)).collect())
    }

    /// How many heights it holds.
    pub fn count(&self) -> u64 {
        self.0.iter().map(|range| range.len()).sum()
    }
}

/// It is quick for ascending heights.
impl FromIterator<Height> for Ranges {
    fn from_iter<I: IntoIterator<Item = Height>>(heights: I) -> Self {
        let mut ranges = Self::default();
        heights.into_iter().for_each(|height| ranges.add(HeightRange::single(height)));
        ranges
    }
}

impl<const MAX: usize> RangeSet<MAX> {
    pub fn of(heights: HeightRange) -> Self {
        Self(vec![heights])
    }

    fn find(&self, height: Height) -> Option<HeightRange> {
        let at = self.0.partition_point(|range| range.to < height);
        self.0.get(at).copied().filter(|range| range.contains(height))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn as_slice(&self) -> &[HeightRange] {
        &self.0
    }

    pub fn contains(&self, height: Height) -> bool {
        self.find(height).is_some()
    }

    pub fn add(&mut self, added: HeightRange) {
        let first = self.0.partition_point(|range| range.to.saturating_add(1) < added.from);
        let end =
            self.0.partition_point(|range| range.from <= added.to.saturating_add(1)).max(first);
        let joined = self.0[first..end].iter().fold(added, |joined, range| joined.hull(*range));
        self.0.splice(first..end, [joined]);

        let gap_after = |at: &usize| self.0[at + 1].from.saturating_sub(self.0[*at].to);
        if self.0.len() > MAX
            && let Some(at) = (0..self.0.len() - 1).min_by_key(gap_after)
        {
            self.0[at].to = self.0.remove(at + 1).to;
        }
    }

    pub fn remove(&mut self, removed: HeightRange) {
        self.0 = self.0.iter().flat_map(|range| range.without(removed)).collect();
    }

    pub fn add_all<const OTHER: usize>(&mut self, added: &RangeSet<OTHER>) {
        added.0.iter().for_each(|range| self.add(*range));
    }

    pub fn remove_all(&mut self, removed: &Ranges) {
        removed.0.iter().for_each(|range| self.remove(*range));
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
    fn only_a_coarse_set_joins_many_ranges_and_it_drops_no_height() {
        let (mut coarse, mut exact) = (CoarseRanges::default(), Ranges::default());
        let heights = || (0..2_000).map(|step| step * 3).chain([u32::MAX]);
        for height in heights().map(HeightRange::single) {
            coarse.add(height);
            exact.add(height);
        }
        assert_eq!((coarse.as_slice().len(), exact.count()), (512, 2_001));
        assert!(heights().all(|height| coarse.contains(height)) && !coarse.contains(10_000));
    }
}
