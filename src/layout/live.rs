//! How many of a bucket's messages must not go missing.
//!
//! An operator may clear away delete markers at any time, so a fall in the number of messages is no loss by
//! itself. A fall below the number of all the other messages is.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

/// Markers this close together share a range, and beyond this many ranges the nearest are joined.
const MAX_GAP: u64 = 256;
const MAX_RANGES: usize = 16;

/// The state's count of messages that are no markers. A state of release 0.1.0 has none yet.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Live {
    /// The bucket holds at least this many messages that are no markers.
    pub messages: u64,
    /// Ascending ranges of sequences, outside which there is no marker.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    markers: Vec<(u64, u64)>,
    /// Retention has given up all below this sequence, and its purge may still be on its way.
    #[serde(default)]
    pub kept_from: u64,
    /// Set only in the commit before retention removes messages. The count errs low at that time, so only this shows a
    /// stranger's purge that takes a little more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub oldest_kept: Option<OldestKept>,
}

/// The oldest record that retention leaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OldestKept {
    pub sequence: u64,
    /// The sequence of that commit. Any later write may have replaced the record, which is no loss.
    pub until: u64,
}

impl Live {
    pub fn marker_ranges(&self) -> impl Iterator<Item = RangeInclusive<u64>> + use<> {
        self.markers.clone().into_iter().map(|(first, last)| first..=last)
    }

    pub fn may_have_markers(&self) -> bool {
        !self.markers.is_empty()
    }

    /// Ranges may come in any order.
    pub fn note_markers(&mut self, first: u64, last: u64) {
        let at = self.markers.partition_point(|(other, _)| *other <= first);
        self.markers.insert(at, (first, last));
        self.markers.dedup_by(|upper, lower| {
            let joins = upper.0 <= lower.1.saturating_add(MAX_GAP);
            lower.1 = if joins { lower.1.max(upper.1) } else { lower.1 };
            joins
        });
        let gap_after = |at: &usize| self.markers[at + 1].0.saturating_sub(self.markers[*at].1);
        if self.markers.len() > MAX_RANGES
            && let Some(at) = (0..self.markers.len() - 1).min_by_key(gap_after)
        {
            self.markers[at].1 = self.markers.remove(at + 1).1;
        }
    }

    /// The markers have been looked for, and these are all.
    pub fn replace_markers(&mut self, sequences: &[u64]) {
        self.markers.clear();
        sequences.iter().for_each(|sequence| self.note_markers(*sequence, *sequence));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::util::property_config())]

        #[test]
        fn no_marker_lies_outside_the_ranges(sequences in prop::collection::vec(0..50_000u64, 0..60)) {
            let mut live = Live::default();
            live.replace_markers(&sequences);
            prop_assert!(live.markers.len() <= MAX_RANGES);
            for sequence in sequences {
                prop_assert_eq!(live.marker_ranges().filter(|range| range.contains(&sequence)).count(), 1);
            }
        }
    }
}
