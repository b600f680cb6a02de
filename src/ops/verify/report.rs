//! What `verify` says of one stream.

use std::fmt;

use serde::Serialize;

use super::Tally;
use crate::layout::LastPublished;
use crate::util::text::excerpt;
use crate::values::{Height, HeightRange, LAST_HEIGHT, NO_HEIGHT};

/// More would bury the other streams' lines. `--json` has them all.
const MAX_SHOWN_RANGES: usize = 12;

#[derive(Debug, Serialize)]
pub struct Report {
    pub stream: &'static str,
    pub from: Height,
    pub to: Height,
    /// Every stored height was checked, and is right.
    pub ok: bool,
    #[serde(flatten)]
    pub tally: Tally,
    /// `NAME=value` lines that mend the faults.
    pub mend_with: Vec<String>,
    /// The faults that `--repair` found and mended before this report was made.
    pub repaired: u64,
    pub notes: Vec<String>,
}

impl Report {
    pub(super) fn new(
        stream: &'static str,
        published: &LastPublished,
        heights: HeightRange,
        tally: Tally,
        mut notes: Vec<String>,
    ) -> Self {
        let mend_with = tally
            .faulty_heights()
            .map(|faulty| mend_with(stream, published, faulty))
            .unwrap_or_default();
        if let Some(job) = published.republish.as_ref().filter(|_| tally.faults() > 0) {
            let (strategy, range) = (job.work.strategy, job.work.range());
            notes.push(format!(
                "a {strategy} job over {range} is unfinished and not moving; a publisher resumes it"
            ));
        }
        notes.extend(tally.damaged_files.iter().take(MAX_SHOWN_RANGES).map(|path| {
            format!("the archive's file {} is damaged or missing", excerpt_of_key(path))
        }));
        let HeightRange { from, to } = heights;
        Self {
            stream,
            from,
            to,
            ok: !tally.is_repairable() && tally.unsound.is_empty() && tally.unchecked.is_empty(),
            tally,
            mend_with,
            repaired: 0,
            notes,
        }
    }

    /// Whether all that could be checked is right, and some heights could not be.
    pub fn is_only_incomplete(&self) -> bool {
        let Tally { unsound, unchecked, .. } = &self.tally;
        !unchecked.is_empty() && unsound.is_empty() && !self.tally.is_repairable()
    }
}

fn mend_with(stream: &str, published: &LastPublished, faulty: HeightRange) -> Vec<String> {
    let last = published.block_number.unwrap_or(0);
    let end = if faulty.to > last { LAST_HEIGHT } else { faulty.to };
    let settings = [
        ("START_BLOCK", faulty.from.min(last).to_string()),
        ("END_BLOCK", end.to_string()),
        ("STRATEGY", "put".into()),
        ("COUNT", (published.counters_reached().stream + 1).to_string()),
    ];
    settings
        .map(|(suffix, value)| {
            format!("{}_REPUBLISH_{suffix}={value}", stream.to_ascii_uppercase())
        })
        .into()
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { stream, from, to, tally, .. } = self;
        let verdict = match self.ok {
            true => "ok",
            false if self.is_only_incomplete() => "PARTLY",
            false => "FAULTS",
        };
        writeln!(
            f,
            "{stream:<12} {verdict:<6} blocks {from} to {to}, {} records, checksum {}",
            tally.records, tally.checksum
        )?;
        if self.repaired > 0 {
            writeln!(f, "  repaired {} records", self.repaired)?;
        }
        for (revision, records) in &tally.other_revisions {
            writeln!(
                f,
                "  {records} are right in revision {revision} of the schema, which is not this build's"
            )?;
        }
        for (kind, faults) in
            [("missing", &tally.missing), ("wrong", &tally.wrong), ("stray", &tally.stray)]
        {
            if let Some(example) = faults.examples.first() {
                writeln!(
                    f,
                    "  {} {kind} at {}, such as {}",
                    faults.records,
                    places(faults.ranges.as_slice()),
                    excerpt_of_key(example)
                )?;
            }
        }
        let Tally { unsound, unchecked, only_hashes, .. } = tally;
        if !unsound.is_empty() {
            let (places, why) = (places(unsound.ranges.as_slice()), &unsound.why);
            writeln!(
                f,
                "  at {places}, this stream or another that blocks are rebuilt from is wrong: {why}"
            )?;
        }
        if !unchecked.is_empty() {
            writeln!(
                f,
                "  {} could not be checked: {}",
                places(unchecked.ranges.as_slice()),
                unchecked.why
            )?;
        }
        if !only_hashes.is_empty() {
            let places = places(only_hashes.as_slice());
            writeln!(
                f,
                "  note: {places} could be held only to the blocks' hashes, and not to a node"
            )?;
        }
        self.notes.iter().try_for_each(|note| writeln!(f, "  note: {note}"))?;
        let has_block = unchecked.is_empty() && unsound.is_empty();
        if tally.is_repairable() || (!self.ok && has_block) {
            let or_set = if self.mend_with.is_empty() { "" } else { ", or set:" };
            writeln!(f, "  to mend it, run `fuelcast verify {stream} --repair`{or_set}")?;
        }
        self.mend_with.iter().try_for_each(|line| writeln!(f, "    {line}"))
    }
}

/// A key of ours is shown whole, so that it can be looked up. A stranger's may be of any length.
fn excerpt_of_key(key: &str) -> String {
    if key.len() <= 400 { crate::util::text::printable(key) } else { excerpt(key) }
}

/// The first few of these ranges, for a message.
pub fn places(ranges: &[HeightRange]) -> String {
    let place = |range: &HeightRange| {
        if range.from == NO_HEIGHT { "no height".into() } else { range.to_string() }
    };
    let mut shown: Vec<String> = ranges.iter().take(MAX_SHOWN_RANGES).map(place).collect();
    if ranges.len() > MAX_SHOWN_RANGES {
        shown.push(format!("{} more ranges", ranges.len() - MAX_SHOWN_RANGES));
    }
    shown.join(", ")
}
