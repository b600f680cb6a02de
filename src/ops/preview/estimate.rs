//! About how many records a range holds, from a bounded sample.

use std::sync::Arc;

use crate::layout::{Runs, height_of};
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
