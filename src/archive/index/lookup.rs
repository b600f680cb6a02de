//! Asks the index at which heights a filter may match. It reads one or two pages of each segment for each value.

use std::ops::Range;

use bytes::Bytes;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};

use super::{INDEX_PAGE_BYTES, LISTED_PAGE_BYTES, entry, hash, indexed};
use crate::archive::{Archive, Error, Result};
use crate::layout::{Catalog, IndexPart, Segment};
use crate::reader::ArchiveQuery;
use crate::values::{Height, HeightRange, Order};

const PAGES_AT_ONCE: usize = 2;
const READS_AT_ONCE: usize = 32;

/// The start of an answer.
#[derive(Debug, PartialEq, Eq)]
pub(in crate::archive) struct Candidates {
    /// Ascending.
    pub heights: Vec<Height>,
    /// No other height from the start to here matches.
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
        query: &ArchiveQuery,
    ) -> Result<Option<Candidates>> {
        let ArchiveQuery { heights, ref filter, order, .. } = *query;
        let mut lookups = Vec::new();
        for (place, allowed) in indexed(self.stream.tokens, filter.tokens().iter()) {
            if let Some(set) = allowed {
                let hashes = set.iter().map(|value| hash(place, value)).collect();
                lookups.push(self.of_token(catalog, hashes, heights, order));
            }
        }
        let mut answers = try_join_all(lookups).await?;
        // The rarest token's answer reaches furthest. The others thin it out as far as theirs do.
        answers.sort_by_key(|answer| order.through(heights, answer.to).len());
        let Some(mut rarest) = answers.pop() else { return Ok(None) };
        for other in answers {
            rarest.heights.retain(|height| {
                !order.through(heights, other.to).contains(*height)
                    || other.heights.binary_search(height).is_ok()
            });
        }
        Ok(Some(rarest))
    }

    /// The heights at which a token has any of the values with these hashes.
    async fn of_token(
        &self,
        catalog: &Catalog,
        hashes: Vec<u32>,
        heights: HeightRange,
        order: Order,
    ) -> Result<Candidates> {
        let segments: Vec<&Segment> = catalog
            .index
            .iter()
            .filter(|segment| segment.heights.overlap(heights).is_some())
            .collect();
        let mut reads = Vec::new();
        for segment in segments {
            for hash in &hashes {
                reads.push(self.in_segment(segment, *hash, heights, order));
            }
        }
        let answers: Vec<Candidates> =
            stream::iter(reads).buffered(READS_AT_ONCE).try_collect().await?;
        let to = answers
            .iter()
            .map(|answer| answer.to)
            .fold(order.end(heights), |one, other| order.earlier(one, other));
        let answered = order.through(heights, to);
        let mut heights: Vec<Height> = answers
            .into_iter()
            .flat_map(|answer| answer.heights)
            .filter(|height| answered.contains(*height))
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
        order: Order,
    ) -> Result<Candidates> {
        let (wanted, start) = (
            entry(hash, heights.from)..=entry(hash, heights.to),
            entry(hash, order.start(heights)),
        );
        let at = segment.parts.partition_point(|part| part.first <= start).saturating_sub(1);
        let Some(part) = segment.parts.get(at).filter(|part| part.first <= *wanted.end()) else {
            return Ok(Candidates { heights: Vec::new(), to: order.end(heights) });
        };
        let list = self.page_list(part).await?;
        let starts_by = |entry: u64| {
            let pages = list.as_chunks::<LISTED_PAGE_BYTES>().0;
            pages.partition_point(|page| {
                listed_page(page, 0).is_some_and(|(first, _)| first <= entry)
            })
        };
        let all = starts_by(*wanted.start()).saturating_sub(1)..starts_by(*wanted.end());
        let first_of = |page| listed_page(&list, page).map(|(first, _)| first);
        // The pages to read, and the last entry that they answer for, unless that is the segment's.
        let (pages, reached) = match order {
            Order::OldestFirst => {
                let end = all.end.min(all.start + PAGES_AT_ONCE);
                let unread = first_of(end).or(segment.parts.get(at + 1).map(|next| next.first));
                (all.start..end, unread.map(|unread| unread.saturating_sub(1)))
            }
            Order::NewestFirst => {
                let start = all.start.max(all.end.saturating_sub(PAGES_AT_ONCE));
                (start..all.end, first_of(start))
            }
        };
        let mut entries = self.read_pages(part, &list, pages).await?;
        entries.retain(|entry| wanted.contains(entry));
        Ok(Candidates {
            heights: entries.into_iter().map(|entry| entry as Height).collect(),
            to: reached
                .filter(|reached| wanted.contains(reached))
                .map_or(order.end(heights), |reached| reached as Height),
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
            .map(|page| ((page * INDEX_PAGE_BYTES) as u64).min(part.pages.offset));
        let bytes = self.read_unchecked(&part.path, start, end.saturating_sub(start)).await?;
        let is_intact = |(page, at)| {
            listed_page(list, at).is_some_and(|(_, crc32)| crc32 == crc32fast::hash(page))
        };
        if !bytes.chunks(INDEX_PAGE_BYTES).zip(pages).all(is_intact) {
            return Err(Error::damaged(&part.path));
        }
        Ok(bytes.as_chunks().0.iter().copied().map(u64::from_be_bytes).collect())
    }
}
