//! Asks the index at which heights a filter may match. It reads one or two pages of each segment for each value.

use std::ops::Range;

use bytes::Bytes;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};

use super::{LISTED_PAGE_BYTES, PAGE_BYTES, entry, hash, indexed};
use crate::archive::{Archive, Error, Result};
use crate::layout::{Catalog, IndexPart, Pattern, Segment};
use crate::values::{Height, HeightRange};

const PAGES_AT_ONCE: usize = 2;
const READS_AT_ONCE: usize = 32;

/// The start of an answer.
#[derive(Debug, PartialEq, Eq)]
pub(in crate::archive) struct Candidates {
    /// Ascending.
    pub heights: Vec<Height>,
    /// No other height up to here matches.
    pub to: Height,
}

/// A page's first entry and its checksum.
pub(super) fn listed_page(list: &[u8], at: usize) -> Option<(u64, u32)> {
    let (first, crc32) = list.get(at * LISTED_PAGE_BYTES..)?.split_first_chunk()?;
    Some((u64::from_be_bytes(*first), u32::from_be_bytes(*crc32.first_chunk()?)))
}

impl Archive {
    /// `None` if the filter names no token that the index knows.
    pub(in crate::archive) async fn candidates(
        &self,
        catalog: &Catalog,
        filter: &Pattern,
        heights: HeightRange,
    ) -> Result<Option<Candidates>> {
        let mut lookups = Vec::new();
        for (place, allowed) in indexed(self.stream.tokens, filter.tokens().iter()) {
            if let Some(set) = allowed {
                let hashes = set.iter().map(|value| hash(place, value)).collect();
                lookups.push(self.of_token(catalog, hashes, heights));
            }
        }
        let mut answers = try_join_all(lookups).await?;
        // The rarest token's answer reaches furthest. The others thin it out as far as theirs do.
        answers.sort_by_key(|answer| answer.to);
        let Some(mut rarest) = answers.pop() else { return Ok(None) };
        for other in answers {
            rarest
                .heights
                .retain(|height| *height > other.to || other.heights.binary_search(height).is_ok());
        }
        Ok(Some(rarest))
    }

    /// The heights at which a token has any of the values with these hashes.
    async fn of_token(
        &self,
        catalog: &Catalog,
        hashes: Vec<u32>,
        heights: HeightRange,
    ) -> Result<Candidates> {
        let segments: Vec<&Segment> = catalog
            .index
            .iter()
            .filter(|segment| segment.heights.overlap(heights).is_some())
            .collect();
        let mut reads = Vec::new();
        for segment in segments {
            for hash in &hashes {
                reads.push(self.in_segment(segment, *hash, heights));
            }
        }
        let answers: Vec<Candidates> = stream::iter(reads).buffered(READS_AT_ONCE).try_collect().await?;
        let to = answers.iter().map(|answer| answer.to).fold(heights.to, Height::min);
        let mut heights: Vec<Height> = answers
            .into_iter()
            .flat_map(|answer| answer.heights)
            .filter(|height| *height <= to)
            .collect();
        heights.sort_unstable();
        heights.dedup();
        Ok(Candidates { heights, to })
    }

    async fn in_segment(
        &self,
        segment: &Segment,
        hash: u32,
        heights: HeightRange,
    ) -> Result<Candidates> {
        let wanted = entry(hash, heights.from)..=entry(hash, heights.to);
        let at =
            segment.parts.partition_point(|part| part.first <= *wanted.start()).saturating_sub(1);
        let Some(part) = segment.parts.get(at).filter(|part| part.first <= *wanted.end()) else {
            return Ok(Candidates { heights: Vec::new(), to: heights.to });
        };
        let list = self.page_list(part).await?;
        let starts_by = |entry: u64| {
            let pages = list.as_chunks::<LISTED_PAGE_BYTES>().0;
            pages.partition_point(|page| {
                listed_page(page, 0).is_some_and(|(first, _)| first <= entry)
            })
        };
        let first = starts_by(*wanted.start()).saturating_sub(1);
        let end = starts_by(*wanted.end()).min(first + PAGES_AT_ONCE);
        let entries = self.read_pages(part, &list, first..end).await?;
        let unread = listed_page(&list, end)
            .map(|(first, _)| first)
            .or(segment.parts.get(at + 1).map(|next| next.first));
        Ok(Candidates {
            heights: entries
                .into_iter()
                .filter(|entry| wanted.contains(entry))
                .map(|entry| entry as Height)
                .collect(),
            to: unread
                .filter(|unread| wanted.contains(unread))
                .map_or(heights.to, |unread| (unread as Height).saturating_sub(1)),
        })
    }

    pub(super) async fn page_list(&self, part: &IndexPart) -> Result<Bytes> {
        if let Some(kept) = self.page_lists.get(&part.path) {
            return Ok(kept);
        }
        let list = self.read(&part.path, part.pages).await?;
        self.page_lists.insert(part.path.clone(), list.clone());
        Ok(list)
    }

    pub(super) async fn read_pages(
        &self,
        part: &IndexPart,
        list: &[u8],
        pages: Range<usize>,
    ) -> Result<Vec<u64>> {
        let [start, end] = [pages.start, pages.end]
            .map(|page| ((page * PAGE_BYTES) as u64).min(part.pages.offset));
        let bytes = self.read_unchecked(&part.path, start, end.saturating_sub(start)).await?;
        let is_intact = |(page, at)| {
            listed_page(list, at).is_some_and(|(_, crc32)| crc32 == crc32fast::hash(page))
        };
        if !bytes.chunks(PAGE_BYTES).zip(pages).all(is_intact) {
            return Err(Error::damaged(&part.path));
        }
        Ok(bytes.as_chunks().0.iter().copied().map(u64::from_be_bytes).collect())
    }
}
