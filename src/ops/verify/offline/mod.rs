//! `verify --offline`: holds the stored records to the signed headers, with no node.
//!
//! Each block is rebuilt from five streams and checked as a node's would be. Every stream is then compared
//! with that block, as `verify` compares it with a node's.

mod proof;

use futures::future::try_join_all;

pub use self::proof::Proof;
use super::stored::Stored;
use super::watched::{MAX_TRIES, Watched, parts};
use super::{Checked, Error, Report, Tally, files};
use crate::chain::checks::Signers;
use crate::rebuild::{PARTS, StoredBlock, Values, is_part};
use crate::streams::records::{Block, Record};
use crate::values::{Height, HeightRange, NO_HEIGHT, Ranges};

/// Live streams are a few blocks apart, so with no `--to` the check ends where the last of them is.
const MAX_USUAL_LEAD: Height = 10;

pub struct Offline {
    /// The streams to report on, of which the published ones are checked.
    pub wanted: Vec<&'static str>,
    pub from: Option<Height>,
    pub to: Option<Height>,
    pub signers: Signers,
    /// Those that the chain has had. With none, the stored one is believed.
    pub chain_ids: Vec<u64>,
}

/// What is found so far, with a tally for each stream.
#[derive(Clone)]
struct Findings {
    proof: Proof,
    tallies: Vec<Tally>,
}

impl Findings {
    fn faults(&self) -> u64 {
        self.proof.failed_blocks() + self.tallies.iter().map(Tally::faults).sum::<u64>()
    }
}

impl Offline {
    /// `all` has every stream of this build. `None` if `blocks` is not published.
    pub async fn run(
        &self,
        all: Vec<Checked>,
        progress: impl Fn(u64, u64),
    ) -> Result<Option<(Proof, Vec<Report>)>, Error> {
        let Some((mut streams, covers_contents)) = self.open(all).await? else { return Ok(None) };
        let heights = self.heights(&streams)?;
        let (mut checkable, mut notes) = (Ranges::of(heights), Vec::new());
        for absent in streams.iter().flat_map(|stream| stream.unfilled(heights)) {
            checkable.remove(absent);
            notes.push(format!("{absent} was not checked: the archive is being filled with it"));
        }
        notes.sort();
        notes.dedup();

        let stored = || vec![streams[0].view.published().chain_id];
        let chain_ids = if self.chain_ids.is_empty() { stored() } else { self.chain_ids.clone() };
        let proof = Proof::new(heights, covers_contents, chain_ids);
        let tallies = streams.iter().map(|it| self.first_tally(it, &checkable, heights.to));
        let mut found = Findings { proof, tallies: tallies.collect() };
        let progress =
            |height| progress(HeightRange::new(heights.from, height).len(), heights.len());
        for part in parts(&checkable) {
            found = self.undisturbed(&mut streams, part, found, progress).await?;
        }

        found.proof.finish();
        let (Findings { proof, tallies }, mut reports) = (found, Vec::new());
        let unproved = proof.failed_blocks();
        if unproved > 0 {
            notes.push(format!("{unproved} blocks were not compared, since they fail a check"));
        }
        for (Watched { checked, view, .. }, mut tally) in streams.iter().zip(tallies) {
            let name = checked.stream.name;
            if let Some(archive) = &checked.archive {
                tally
                    .damaged_files
                    .extend(files::damaged(archive, &*checked.reader, heights).await?);
            }
            let mut report = Report::new(name, view.published(), heights, tally, notes.clone());
            // A hash does not say which of them is wrong.
            report.ok &= unproved == 0 || !is_part(name);
            reports.extend(self.wanted.contains(&name).then_some(report));
        }
        Ok(Some((proof, reports)))
    }

    /// The published streams that have to be read, and whether they have all parts of a block.
    async fn open(&self, all: Vec<Checked>) -> Result<Option<(Vec<Watched>, bool)>, Error> {
        let is_read =
            |it: &Checked| is_part(it.stream.name) || self.wanted.contains(&it.stream.name);
        let opened = try_join_all(all.into_iter().filter(is_read).map(Watched::open)).await?;
        let mut streams: Vec<Watched> = opened.into_iter().flatten().collect();
        let names: Vec<_> = streams.iter().map(|it| it.checked.stream.name).collect();
        let lacking: Vec<_> =
            PARTS.iter().map(|part| part.name).filter(|name| !names.contains(name)).collect();
        let needs_all = |name: &&&str| **name != Block::STREAM && self.wanted.contains(name);
        if let Some(name) = names.iter().find(needs_all).filter(|_| !lacking.is_empty()) {
            return Err(Error::CannotCheck(format!(
                "{name} cannot be checked with no node, since these streams are not published: {}. \
                 `fuelcast verify --offline blocks` checks only the headers",
                lacking.join(", ")
            )));
        }
        streams.retain(|it| lacking.is_empty() || it.checked.stream.name == Block::STREAM);
        Ok((!streams.is_empty()).then_some((streams, lacking.is_empty())))
    }

    fn asked(&self) -> HeightRange {
        HeightRange::new(self.from.unwrap_or(0), self.to.unwrap_or(NO_HEIGHT))
    }

    /// Those that are asked for and that all streams hold.
    fn heights(&self, streams: &[Watched]) -> Result<HeightRange, Error> {
        held_by_all(streams, self.asked()).ok_or_else(|| {
            let held = |it: &Watched| format!("{} has {}", it.checked.stream.name, it.view.held());
            let held = streams.iter().map(held).collect::<Vec<_>>().join(", ");
            Error::CannotCheck(format!("no block that was asked for is in all streams: {held}"))
        })
    }

    /// A tally that names the heights which this stream has stored, and which cannot be checked.
    fn first_tally(&self, stream: &Watched, checkable: &Ranges, last_in_all: Height) -> Tally {
        let mut tally = Tally::default();
        let Some(mut stored) = stream.view.held().overlap(self.asked()) else { return tally };
        if self.to.is_none() && stored.to <= last_in_all.saturating_add(MAX_USUAL_LEAD) {
            stored.to = stored.to.min(last_in_all);
        }
        let mut unchecked = Ranges::of(stored);
        unchecked.remove_all(checkable);
        stream.unfilled(stored).into_iter().for_each(|absent| unchecked.remove(absent));
        for heights in unchecked.as_slice() {
            tally.unchecked.add(*heights, &"not all streams have these blocks");
        }
        tally
    }

    /// Faults that show while a job moves records may be none, so the check is repeated after the job.
    async fn undisturbed(
        &self,
        streams: &mut [Watched],
        part: HeightRange,
        before: Findings,
        progress: impl Fn(Height),
    ) -> Result<Findings, Error> {
        for _ in 0..MAX_TRIES {
            let mut found = before.clone();
            self.compare(streams, part, &mut found, &progress).await?;
            let mut is_disturbed = false;
            for stream in streams.iter_mut().filter(|_| found.faults() > before.faults()) {
                is_disturbed |= stream.was_disturbed(Some(part)).await?;
                stream.wait_for_job().await?;
            }
            if !is_disturbed {
                return Ok(found);
            }
        }
        Err(Error::CannotCheck(
            "jobs keep changing the streams. Try again when they are quiet".into(),
        ))
    }

    async fn compare(
        &self,
        streams: &[Watched],
        part: HeightRange,
        found: &mut Findings,
        progress: impl Fn(Height),
    ) -> Result<(), Error> {
        // A reorg or retention may have shortened a stream since the check began.
        let Some(heights) = held_by_all(streams, part) else { return Ok(()) };
        let mut stored: Vec<_> =
            streams.iter().map(|it| Stored::new(&it.checked, &it.view, heights.to)).collect();
        for height in heights.from..=heights.to {
            let reads = stored.iter_mut().zip(&mut found.tallies);
            let records = try_join_all(reads.map(|(it, tally)| it.at(height, tally))).await?;
            let mut values = Values::new();
            for (stream, records) in stored.iter_mut().zip(&records) {
                if is_part(stream.name()) {
                    values.insert(stream.name(), stream.whole_values(records).await?);
                }
            }
            if let Some(block) = found.proof.add(&StoredBlock::new(height, values), &self.signers) {
                for ((stream, tally), records) in
                    stored.iter_mut().zip(&mut found.tallies).zip(records)
                {
                    stream.compare(&block, records, tally).await?;
                }
            }
            progress(height);
        }
        Ok(())
    }
}

fn held_by_all(streams: &[Watched], heights: HeightRange) -> Option<HeightRange> {
    streams.iter().try_fold(heights, |heights, stream| stream.view.held().overlap(heights))
}
