//! Counts what a check finds, in bounded memory.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use bytes::Bytes;
use serde::Serialize;

use crate::republisher::{Difference, Fault};
use crate::streams::Encoded;
use crate::values::{CoarseRanges, Height, HeightRange, Id};

const MAX_EXAMPLES: usize = 3;

/// The records with one kind of fault.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Faults {
    pub records: u64,
    pub ranges: CoarseRanges,
    /// The first few keys.
    pub examples: Vec<String>,
}

impl Faults {
    pub(super) fn add(&mut self, height: Height, key: &str) {
        self.records += 1;
        if !self.ranges.contains(height) {
            self.ranges.add(HeightRange::new(height, height));
        }
        if self.examples.len() < MAX_EXAMPLES {
            self.examples.push(key.to_owned());
        }
    }

    fn absorb(&mut self, other: Self) {
        self.records += other.records;
        self.ranges.add_all(&other.ranges);
        self.examples.extend(other.examples);
        self.examples.truncate(MAX_EXAMPLES);
    }
}

/// Heights that could not be compared with any block.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Uncompared {
    pub ranges: CoarseRanges,
    /// Why not, for the first of them.
    pub why: String,
}

impl Uncompared {
    pub(super) fn add(&mut self, heights: HeightRange, why: &dyn Display) {
        if self.is_empty() {
            self.why = why.to_string();
        }
        self.ranges.add(heights);
    }

    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty()
    }

    fn absorb(&mut self, other: &Self) {
        other.ranges.as_slice().iter().for_each(|heights| self.add(*heights, &other.why));
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Tally {
    /// The records that are stored.
    pub records: u64,
    /// The exclusive or of `sha256(key, 0x00, value)` over them, so the order of writing does not matter.
    /// One that is right in another schema revision counts with its value in this build's.
    pub checksum: Id,
    /// How many are right in another schema revision, by that.
    pub other_revisions: BTreeMap<u32, u64>,
    pub missing: Faults,
    pub wrong: Faults,
    pub stray: Faults,
    /// Files of the archive that cannot be read. Their records count as missing.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub damaged_files: BTreeSet<String>,
    /// The heights that were compared with a rebuilt block, and so not in the fields that no hash covers.
    #[serde(skip_serializing_if = "CoarseRanges::is_empty")]
    pub only_hashes: CoarseRanges,
    /// Those at which the stream is one of five whose records make no sound block, and no other source has one.
    #[serde(skip_serializing_if = "Uncompared::is_empty")]
    pub unsound: Uncompared,
    /// Any others that no source has.
    #[serde(skip_serializing_if = "Uncompared::is_empty")]
    pub unchecked: Uncompared,
}

impl Tally {
    pub fn faults(&self) -> u64 {
        self.missing.records + self.wrong.records + self.stray.records
    }

    /// Whether there is something that a repair would mend.
    pub fn is_repairable(&self) -> bool {
        self.faults() > 0 || !self.damaged_files.is_empty()
    }

    /// The smallest range that covers every fault.
    pub fn faulty_heights(&self) -> Option<HeightRange> {
        [&self.missing, &self.wrong, &self.stray]
            .iter()
            .filter_map(|faults| faults.ranges.hull())
            .reduce(HeightRange::hull)
    }

    fn mix(&mut self, hash: Id) {
        self.checksum.0.iter_mut().zip(hash.0).for_each(|(sum, byte)| *sum ^= byte);
    }

    /// Mixing a record in a second time takes it out again.
    fn mix_record(&mut self, key: &str, value: &[u8]) {
        self.mix(Id::sha256(&[key.as_bytes(), &[0], value]));
    }

    pub(super) fn count_stored<'a>(
        &mut self,
        stored: impl Iterator<Item = (&'a String, &'a Bytes)>,
    ) {
        for (key, value) in stored {
            self.records += 1;
            self.mix_record(key, value);
        }
    }

    /// An oversized value counts as its pointer, so that archiving leaves the checksum as it was.
    pub(super) fn count_as_in_nats(&mut self, own: &Encoded, archived: Option<&Bytes>) {
        if let Some(object) = own.object.as_ref().filter(|object| Some(&object.bytes) == archived) {
            self.mix_record(&own.key, &object.bytes);
            self.mix_record(&own.key, &own.value);
        }
    }

    pub(super) fn count_difference(&mut self, difference: &Difference) {
        for (revision, stored, own) in &difference.other_revisions {
            *self.other_revisions.entry(*revision).or_default() += 1;
            self.mix_record(&own.key, stored);
            self.mix_record(&own.key, &own.value);
        }
        let height = difference.link.height;
        for (fault, record) in &difference.puts {
            match fault {
                Fault::Missing => self.missing.add(height, &record.key),
                Fault::Wrong => self.wrong.add(height, &record.key),
            }
        }
        difference.strays.iter().for_each(|key| self.stray.add(height, key));
    }

    pub(super) fn absorb(&mut self, other: Self) {
        self.records += other.records;
        self.mix(other.checksum);
        for (revision, records) in other.other_revisions {
            *self.other_revisions.entry(revision).or_default() += records;
        }
        self.missing.absorb(other.missing);
        self.wrong.absorb(other.wrong);
        self.stray.absorb(other.stray);
        self.damaged_files.extend(other.damaged_files);
        self.only_hashes.add_all(&other.only_hashes);
        self.unsound.absorb(&other.unsound);
        self.unchecked.absorb(&other.unchecked);
    }
}
