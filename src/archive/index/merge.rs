//! Merges segments of about one size, so that their number grows only with the archive's logarithm.

use bytes::Bytes;

use super::lookup::checksums;
use super::{LISTED_PAGE_BYTES, PART_ENTRIES};
use crate::archive::{Archive, Result, Uncommitted};
use crate::layout::{IndexPart, Segment};
use crate::values::HeightRange;

/// This many segments of one tier become one of the next.
const FAN_IN: usize = 4;
const LOWEST_TIER_ENTRIES: u64 = 4_096;
/// A merge starts anew after a restart, so the largest segments are left as they are.
const MAX_MERGED_ENTRIES: u64 = 1 << 28;
const PAGES_AT_ONCE: usize = 256;

/// The segments that are due to be merged, if any are.
pub fn next_merge(index: &[Segment]) -> Option<Vec<Segment>> {
    let entries =
        |segment: &Segment| segment.parts.iter().map(|part| part.pages.offset / 8).sum::<u64>();
    let tier = |entries: u64| (entries / LOWEST_TIER_ENTRIES).max(1).ilog(FAN_IN as u64);
    (0..tier(MAX_MERGED_ENTRIES)).find_map(|wanted| {
        let of_tier: Vec<&Segment> = index
            .iter()
            .filter(|segment| tier(entries(segment)) == wanted)
            .take(2 * FAN_IN)
            .collect();
        (of_tier.len() >= FAN_IN).then(|| of_tier.into_iter().cloned().collect())
    })
}

/// A segment that is being read through.
struct MergedSegment<'a> {
    parts: &'a [IndexPart],
    /// The first part's list of pages, and the next of them to read.
    list: Bytes,
    next_page: usize,
    entries: Vec<u64>,
}

impl MergedSegment<'_> {
    async fn refill(&mut self, archive: &Archive) -> Result<()> {
        let Some((part, later)) = self.parts.split_first().filter(|_| self.entries.is_empty())
        else {
            return Ok(());
        };
        if self.next_page == 0 {
            self.list = archive.page_list(part).await?;
        }
        let (pages, end) = (self.list.len() / LISTED_PAGE_BYTES, self.next_page + PAGES_AT_ONCE);
        let checksums = checksums(&self.list, self.next_page..end);
        let bytes = archive.read_pages(part, self.next_page, checksums).await?;
        self.entries = bytes.as_chunks().0.iter().copied().map(u64::from_be_bytes).collect();
        (self.parts, self.next_page) = if end < pages { (self.parts, end) } else { (later, 0) };
        Ok(())
    }
}

impl Archive {
    /// It holds only a part of each in memory.
    pub async fn merge_segments(
        &self,
        segments: &[Segment],
    ) -> Result<(Option<Segment>, Vec<Uncommitted>)> {
        let mut inputs: Vec<MergedSegment<'_>> = segments
            .iter()
            .map(|segment| MergedSegment {
                parts: &segment.parts,
                list: Bytes::new(),
                next_page: 0,
                entries: Vec::new(),
            })
            .collect();
        let (mut merged, mut parts, mut uncommitted) = (Vec::new(), Vec::new(), Vec::new());
        loop {
            for input in &mut inputs {
                input.refill(self).await?;
            }
            // No input has an entry up to here that is still unread.
            let known_to = inputs.iter().filter_map(|input| input.entries.last().copied()).min();
            let mut next = Vec::new();
            for MergedSegment { entries, .. } in &mut inputs {
                next.extend(
                    entries.drain(..entries.partition_point(|entry| Some(*entry) <= known_to)),
                );
            }
            next.sort();
            next.dedup();
            merged.append(&mut next);
            if merged.len() >= PART_ENTRIES || (known_to.is_none() && !merged.is_empty()) {
                parts.push(self.store_part(&std::mem::take(&mut merged), &mut uncommitted).await?);
            }
            if known_to.is_none() {
                let heights =
                    segments.iter().map(|segment| segment.heights).reduce(HeightRange::hull);
                return Ok((heights.map(|heights| Segment { heights, parts }), uncommitted));
            }
        }
    }
}
