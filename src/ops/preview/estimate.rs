//! About how many records a range holds, from a bounded sample.

use std::sync::Arc;

use super::ArchivedPart;
use crate::archive::Archive;
use crate::layout::{LastPublished, Runs, Work, height_of};
use crate::reader::{ByHeight, Detail, Result, StreamReader};
use crate::values::{Height, HeightRange};

const SLICES: u64 = 16;

/// A slice with no more records than this is counted exactly.
const SAMPLE_RECORDS: u64 = 2_000;

pub async fn records(
    reader: Arc<dyn StreamReader>,
    runs: &Runs,
    heights: HeightRange,
) -> Result<u64> {
    let width = heights.len().div_ceil(SLICES).max(1) as Height;
    let mut total = 0;
    for from in (heights.from..=heights.to).step_by(width as usize) {
        let slice = HeightRange::new(from, from.saturating_add(width - 1).min(heights.to));
        let mut stored = ByHeight::new(&reader, runs, slice, Detail::Keys);
        let (mut counted, mut sampled) = (0, slice);
        while let Some(message) = stored.next_up_to(sampled.to).await? {
            counted += 1;
            if counted == SAMPLE_RECORDS {
                sampled.to = height_of(&message.name);
            }
        }
        total += counted * slice.len() / sampled.len().max(1);
    }
    Ok(total)
}

/// `None` if no height of the range is archived.
pub async fn archived(
    archive: Option<&Arc<Archive>>,
    published: &LastPublished,
    work: &Work,
) -> Option<ArchivedPart> {
    let contents = &published.archive.as_ref()?.contents;
    let heights =
        work.range().overlap(HeightRange::new(0, published.first_block.checked_sub(1)?))?;
    let blocks = contents.held.within(heights).map(HeightRange::len).sum::<u64>();
    let share = |of: u64, part: u64, whole: u64| {
        (u128::from(of) * u128::from(part) / u128::from(whole.max(1))) as u64
    };
    let catalog = match archive {
        Some(archive) => archive.catalog(contents).await.ok(),
        None => None,
    };
    let (records, bytes) = match &catalog {
        Some(catalog) => catalog.touching(heights).iter().fold((0, 0), |(records, bytes), file| {
            let within = file.heights().overlap(heights).map_or(0, HeightRange::len);
            (records + share(file.rows, within, file.heights().len()), bytes + file.bytes)
        }),
        None => [contents.records, contents.bytes]
            .map(|all| share(all, blocks, contents.held.count()))
            .into(),
    };
    (blocks > 0).then_some(ArchivedPart {
        strategy: work.archive_strategy(),
        blocks,
        records,
        bytes,
    })
}
