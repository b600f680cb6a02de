//! Where in a bucket's sequence each height's records lie.
//!
//! A job writes old heights after newer ones, so a bucket is several runs. Each is a rectangle of
//! heights and sequences: every live record lies in one, and those in the same one are in height order.

use serde::{Deserialize, Serialize};

use super::FAR_BLOCKS;
use crate::values::{Height, HeightRange};

/// A range of heights and a range of sequences. The records within both are in height order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub from: Height,
    pub to: Height,
    pub first_sequence: u64,
    pub last_sequence: u64,
    /// False for a run that joins others to keep the list short. It may overlap other runs.
    pub ordered: bool,
}

impl Run {
    pub fn heights(&self) -> HeightRange {
        HeightRange::new(self.from, self.to)
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.from <= other.to
            && other.from <= self.to
            && self.first_sequence <= other.last_sequence
            && other.first_sequence <= self.last_sequence
    }
}

/// In order of `first_sequence`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Runs(Vec<Run>);

impl FromIterator<Run> for Runs {
    fn from_iter<I: IntoIterator<Item = Run>>(runs: I) -> Self {
        let mut runs: Vec<Run> = runs.into_iter().collect();
        runs.sort_by_key(|run| run.first_sequence);
        Self(runs)
    }
}

impl Runs {
    /// The list is part of every state message, and a reader may hold a consumer per run.
    pub const MAX: usize = 64;

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Run> {
        self.0.iter()
    }

    /// The runs that may hold records of these heights.
    pub fn touching(&self, heights: HeightRange) -> impl Iterator<Item = &Run> {
        self.0.iter().filter(move |run| run.from <= heights.to && heights.from <= run.to)
    }

    /// The parts of the runs that lie above `sequence`, and at or above `height`.
    pub fn above(&self, sequence: u64, height: Height) -> Self {
        let runs = self.0.iter().filter(|run| run.last_sequence > sequence && run.to >= height);
        let clip = |run: &Run| Run {
            from: run.from.max(height),
            first_sequence: run.first_sequence.max(sequence + 1),
            ..*run
        };
        Self(runs.map(clip).collect())
    }

    /// Notes a record. Every record must be noted, in order of sequence.
    ///
    /// `job_end` is the last height of a job that is writing beside the new blocks. No run grows across
    /// it, or each of the two writers would cut short the other's run at every turn.
    pub fn note(&mut self, height: Height, sequence: u64, job_end: Option<Height>) {
        let grown = |run: &Run| Run { to: height, last_sequence: sequence, ..*run };
        // The same for a job that is long over, when a bucket is indexed again from its start.
        let top = self.0.iter().map(|run| run.to).max().unwrap_or(0);
        let can_grow = |(at, run): &(usize, &Run)| {
            run.ordered
                && height.checked_sub(run.to).is_some_and(|gap| gap < FAR_BLOCKS)
                && (height <= top || run.to == top)
                && job_end.is_none_or(|end| height <= end || run.from > end)
                && !self
                    .0
                    .iter()
                    .enumerate()
                    .any(|(other_at, other)| other_at != *at && other.overlaps(&grown(run)))
        };
        // Most records follow one of the same block.
        let same_block = self
            .0
            .iter()
            .position(|run| run.ordered && run.to == height && run.last_sequence + 1 == sequence);
        let nearest = || {
            self.0
                .iter()
                .enumerate()
                .filter(can_grow)
                .max_by_key(|(_, run)| run.to)
                .map(|(at, _)| at)
        };
        match same_block.or_else(nearest) {
            Some(at) => self.0[at] = grown(&self.0[at]),
            None => {
                self.join_smallest_if_full();
                let (from, to) = (height, height);
                self.0.push(Run {
                    from,
                    to,
                    first_sequence: sequence,
                    last_sequence: sequence,
                    ordered: true,
                });
            }
        }
    }

    fn join_smallest_if_full(&mut self) {
        let joined = |at: usize| {
            let (older, newer) = (self.0[at], self.0[at + 1]);
            Run {
                from: older.from.min(newer.from),
                to: older.to.max(newer.to),
                first_sequence: older.first_sequence,
                last_sequence: older.last_sequence.max(newer.last_sequence),
                ordered: false,
            }
        };
        let length =
            |at: &usize| joined(*at).last_sequence.saturating_sub(joined(*at).first_sequence);
        if self.0.len() >= Self::MAX
            && let Some(at) = (0..self.0.len() - 1).min_by_key(length)
        {
            self.0[at] = joined(at);
            self.0.remove(at + 1);
        }
    }

    /// Notes that no record of these heights is left.
    pub fn clear(&mut self, cleared: HeightRange) {
        self.0.retain_mut(|run| match (cleared.contains(run.from), cleared.contains(run.to)) {
            (true, true) => false,
            (true, false) => {
                run.from = cleared.to + 1;
                true
            }
            (false, true) => {
                run.to = cleared.from - 1;
                true
            }
            (false, false) => true,
        });
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;
    use crate::util::property_config;

    const EVERYTHING: HeightRange = HeightRange { from: 0, to: u32::MAX };

    #[derive(Clone, Debug)]
    enum Write {
        Record { height: u32, job_end: Option<u32> },
        Withdraw(HeightRange),
    }

    fn range(heights: u32, length: u32) -> impl Strategy<Value = HeightRange> {
        (0..heights, 0..length).prop_map(|(from, length)| HeightRange { from, to: from + length })
    }

    fn write() -> impl Strategy<Value = Write> {
        let record = (0..60u32, prop::option::of(0..60u32))
            .prop_map(|(height, job_end)| Write::Record { height, job_end });
        prop_oneof![40 => record, 1 => range(60, 20).prop_map(Write::Withdraw)]
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 200, ..property_config() })]

        #[test]
        fn runs_cover_every_record_and_are_as_ordered_as_they_say(writes in prop::collection::vec(write(), 0..250)) {
            let (mut runs, mut live) = (Runs::default(), Vec::<(u64, u32)>::new());
            for (sequence, write) in (1..).zip(writes) {
                match write {
                    Write::Record { height, job_end } => {
                        runs.note(height, sequence, job_end);
                        live.push((sequence, height));
                    }
                    Write::Withdraw(range) => {
                        runs.clear(range);
                        live.retain(|(_, height)| !(range.from..=range.to).contains(height));
                    }
                }
            }
            let mut covered = BTreeSet::new();
            for run in runs.touching(EVERYTHING) {
                let inside = live.iter().filter(|(sequence, height)| {
                    (run.first_sequence..=run.last_sequence).contains(sequence) && (run.from..=run.to).contains(height)
                });
                prop_assert!(!run.ordered || inside.clone().is_sorted_by_key(|(_, height)| height), "{run:?}");
                covered.extend(inside);
            }
            prop_assert_eq!(covered, live.iter().collect());
            prop_assert!(runs.touching(EVERYTHING).count() <= Runs::MAX);
        }
    }

    #[test]
    fn a_long_job_beside_new_blocks_makes_three_runs() {
        for job_end in [Some(999), None] {
            let mut runs = Runs::default();
            let interleaved = (0..1_000).flat_map(|step| [step, 1_000 + step]);
            (1..)
                .zip((0..1_000).chain(interleaved))
                .for_each(|(sequence, height)| runs.note(height, sequence, job_end));
            let heights: Vec<_> = runs.touching(EVERYTHING).map(|run| (run.from, run.to)).collect();
            assert_eq!(heights, [(0, 999), (0, 999), (1_000, 1_999)]);
        }
    }
}
