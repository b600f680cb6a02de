//! Sets of heights.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::values::Height;

/// The heights `from` to `to`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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

    pub(crate) fn contains(self, height: Height) -> bool {
        (self.from..=self.to).contains(&height)
    }

    pub(crate) fn len(self) -> u64 {
        (u64::from(self.to) + 1).saturating_sub(self.from.into())
    }

    /// The heights that are in both, if there are any.
    pub(crate) fn overlap(self, other: Self) -> Option<Self> {
        Some(Self::new(self.from.max(other.from), self.to.min(other.to)))
            .filter(|both| both.len() > 0)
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

    pub fn as_slice(&self) -> &[HeightRange] {
        &self.0
    }

    pub fn contains(&self, height: Height) -> bool {
        let at = self.0.partition_point(|range| range.to < height);
        self.0.get(at).is_some_and(|range| range.contains(height))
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

    pub fn hull(&self) -> Option<HeightRange> {
        self.0.iter().copied().reduce(HeightRange::hull)
    }
}
