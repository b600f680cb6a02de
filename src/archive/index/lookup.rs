//! Asks the index at which heights a filter may match. All of the filter's values share their reads.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};

use super::{INDEX_PAGE_BYTES, LISTED_PAGE_BYTES, entry, indexed};
use crate::archive::file::estimated_groups;
use crate::archive::{Archive, Result, cache};
use crate::layout::{Catalog, IndexPart, Segment};
use crate::reader::{ArchiveQuery, token_hash};
use crate::values::{Height, HeightRange, Order};

/// Of one value's entries in one segment, a lookup takes no more pages than this.
const PAGES_A_VALUE: usize = 2;
/// Neighbouring pages are fetched and cached together. On S3 that takes no longer than one page.
const PAGES_A_CHUNK: usize = 4;
const READS_AT_ONCE: usize = 32;
/// A lookup leaves later segments to the next once it has this many chunks to read.
const MAX_CHUNKS: usize = 1_024;
/// A row group costs about as much to fetch and search as this many chunks of the index.
const CHUNKS_A_ROW_GROUP: usize = 4;
/// One segment cannot be asked in parts. Reading more of it than this would outlast a client's patience on S3.
const MAX_CHUNKS_AT_ALL: usize = 8_192;
/// A filter with more values than this may take hundreds of requests a lookup.
pub(in crate::archive) const FEW_VALUES: usize = 16;

/// The start of an answer.
#[derive(Debug, PartialEq, Eq)]
pub(in crate::archive) struct Candidates {
    /// Ascending.
    pub heights: Vec<Height>,
    /// No other height from the start to here matches.
    pub to: Height,
}

/// One value of a filter.
#[derive(Clone, Copy)]
pub(super) struct HashedValue {
    /// Which of the filter's indexed tokens it is a value of.
    pub token: usize,
    pub hash: u32,
}

/// A chunk of the index, and the values that may be in it.
struct WantedChunk<'a> {
    part: &'a IndexPart,
    first_page: usize,
    checksums: Vec<u32>,
    values: Vec<HashedValue>,
}

/// A page's first entry and its checksum.
fn listed_page(list: &[u8], at: usize) -> Option<(u64, u32)> {
    let (first, crc32) = list.get(at * LISTED_PAGE_BYTES..)?.split_first_chunk()?;
    Some((u64::from_be_bytes(*first), u32::from_be_bytes(*crc32.first_chunk()?)))
}

/// The checksums of those of `pages` that the list has.
pub(super) fn checksums(list: &[u8], pages: Range<usize>) -> Vec<u32> {
    pages.map_while(|page| Some(listed_page(list, page)?.1)).collect()
}

/// The start of `heights` that one lookup of so many values covers, the segments there, and about how many
/// chunks it reads.
fn affordable(
    catalog: &Catalog,
    mut heights: HeightRange,
    order: Order,
    values: usize,
) -> (HeightRange, Vec<&Segment>, usize) {
    let mut segments: Vec<&Segment> =
        catalog.index.iter().filter(|segment| segment.heights.overlap(heights).is_some()).collect();
    segments.sort_by_key(|segment| order.start(segment.heights));
    let (mut taken, mut chunks) = (Vec::new(), 0);
    for segment in order.arrange(segments.into_iter()) {
        let before = order.before(heights, order.start(segment.heights));
        if let Some(before) = before.filter(|_| chunks >= MAX_CHUNKS) {
            heights = before;
            break;
        }
        let bytes: u64 = segment.parts.iter().map(|part| part.pages.offset).sum();
        chunks += values.min((bytes as usize).div_ceil(PAGES_A_CHUNK * INDEX_PAGE_BYTES));
        taken.push(segment);
    }
    (heights, taken, chunks)
}

/// The pages of a part to read for a hash, and the last height for which those have all of its entries.
fn pages_of(
    list: &[u8],
    next_part: Option<&IndexPart>,
    hash: u32,
    heights: HeightRange,
    order: Order,
) -> (Range<usize>, Height) {
    let wanted = entry(hash, heights.from)..=entry(hash, heights.to);
    let starts_by = |entry: u64| {
        let pages = list.as_chunks::<LISTED_PAGE_BYTES>().0;
        pages.partition_point(|page| listed_page(page, 0).is_some_and(|(first, _)| first <= entry))
    };
    let all = starts_by(*wanted.start()).saturating_sub(1)..starts_by(*wanted.end());
    let first_of = |page| listed_page(list, page).map(|(first, _)| first);
    let (pages, last_entry) = match order {
        Order::OldestFirst => {
            let end = all.end.min(all.start + PAGES_A_VALUE);
            let unread = first_of(end).or(next_part.map(|next| next.first));
            (all.start..end, unread.map(|unread| unread.saturating_sub(1)))
        }
        Order::NewestFirst => {
            let start = all.start.max(all.end.saturating_sub(PAGES_A_VALUE));
            (start..all.end, first_of(start))
        }
    };
    let last_entry = last_entry.filter(|entry| wanted.contains(entry));
    (pages, last_entry.map_or(order.end(heights), |entry| entry as Height))
}

/// The heights at which all tokens may match, from those at which each may.
fn common(mut answers: Vec<Candidates>, heights: HeightRange, order: Order) -> Option<Candidates> {
    for answer in &mut answers {
        answer.heights.sort_unstable();
        answer.heights.dedup();
    }
    // The rarest token's answer reaches furthest. The others thin it out as far as theirs do.
    answers.sort_by_key(|answer| order.through(heights, answer.to).len());
    let mut rarest = answers.pop()?;
    for other in answers {
        rarest.heights.retain(|height| {
            !order.through(heights, other.to).contains(*height)
                || other.heights.binary_search(height).is_ok()
        });
    }
    Some(rarest)
}

impl Archive {
    /// `None` if the filter names no token that the index knows, or if reading the rows costs less than asking it.
    pub(in crate::archive) async fn candidates(
        &self,
        catalog: &Catalog,
        query: &ArchiveQuery,
    ) -> Result<Option<Candidates>> {
        let (mut values, mut tokens) = (Vec::new(), 0);
        for (place, allowed) in indexed(self.stream.tokens, query.filter.tokens().iter()) {
            let hashes = match (allowed, query.hashed.iter().find(|set| set.place == place)) {
                (Some(set), _) => set.iter().map(|value| token_hash(place, value)).collect(),
                (None, Some(hashed)) => hashed.hashes().to_vec(),
                (None, None) => continue,
            };
            values.extend(hashes.into_iter().map(|hash| HashedValue { token: tokens, hash }));
            tokens += 1;
        }
        let look_up = self.look_up(catalog, query, &values, tokens);
        match self.caches.lookups.as_ref().filter(|_| values.len() > FEW_VALUES) {
            Some(remembered) => remembered.get_or_look_up(catalog, query, &values, look_up).await,
            None => look_up.await,
        }
    }

    async fn look_up(
        &self,
        catalog: &Catalog,
        query: &ArchiveQuery,
        values: &[HashedValue],
        tokens: usize,
    ) -> Result<Option<Candidates>> {
        let order = query.order;
        let (heights, segments, chunks) = affordable(catalog, query.heights, order, values.len());
        let rows_cost_less = |heights, chunks| {
            estimated_groups(catalog, heights) * CHUNKS_A_ROW_GROUP <= chunks
                || chunks > MAX_CHUNKS_AT_ALL
        };
        if tokens == 0 || rows_cost_less(heights, chunks) {
            return Ok(None);
        }
        let empty = |_| Candidates { heights: Vec::new(), to: order.end(heights) };
        let mut answers: Vec<Candidates> = (0..tokens).map(empty).collect();

        let mut searches = Vec::new();
        for segment in segments {
            let mut by_part = BTreeMap::<usize, Vec<HashedValue>>::new();
            for value in values {
                let start = entry(value.hash, order.start(heights));
                let at =
                    segment.parts.partition_point(|part| part.first <= start).saturating_sub(1);
                if segment.parts.get(at).is_some_and(|it| it.first <= entry(value.hash, heights.to))
                {
                    by_part.entry(at).or_default().push(*value);
                }
            }
            for (at, values) in by_part {
                searches.push(self.wanted_chunks(&segment.parts[at..], values, heights, order));
            }
        }
        let (mut searches, mut reads) =
            (stream::iter(searches).buffered(READS_AT_ONCE), Vec::new());
        while let Some((chunks, ends)) = searches.try_next().await? {
            for (token, to) in ends {
                answers[token].to = order.earlier(answers[token].to, to);
            }
            for chunk in chunks {
                reads.push(self.read_chunk(chunk));
            }
        }
        // One busy value among many cuts the answer short, while the others cost as much as ever.
        let answered = answers.iter().map(|answer| order.through(heights, answer.to));
        let answered = answered.reduce(HeightRange::hull).unwrap_or(heights);
        if values.len() > FEW_VALUES && rows_cost_less(answered, reads.len()) {
            return Ok(None);
        }

        let mut reads = stream::iter(reads).buffered(READS_AT_ONCE);
        while let Some((bytes, values)) = reads.try_next().await? {
            let entries = bytes.as_chunks::<8>().0;
            for HashedValue { token, hash } in values {
                let answered = order.through(heights, answers[token].to);
                let (first, last) = (entry(hash, answered.from), entry(hash, answered.to));
                let start = entries.partition_point(|entry| u64::from_be_bytes(*entry) < first);
                let found = entries[start..].iter().map(|entry| u64::from_be_bytes(*entry));
                let found = found.take_while(|entry| *entry <= last);
                answers[token].heights.extend(found.map(|entry| entry as Height));
            }
        }
        Ok(common(answers, heights, order))
    }

    /// The chunks of the first of `parts` that may have these values, and for each value its token and the last
    /// height for which those chunks have all of its entries.
    async fn wanted_chunks<'a>(
        &self,
        parts: &'a [IndexPart],
        values: Vec<HashedValue>,
        heights: HeightRange,
        order: Order,
    ) -> Result<(Vec<WantedChunk<'a>>, Vec<(usize, Height)>)> {
        let (part, mut chunks, mut ends) = (&parts[0], BTreeMap::new(), Vec::new());
        let list = self.page_list(part).await?;
        for value in values {
            let (pages, to) = pages_of(&list, parts.get(1), value.hash, heights, order);
            ends.push((value.token, to));
            for number in pages.start / PAGES_A_CHUNK..pages.end.div_ceil(PAGES_A_CHUNK) {
                let first_page = number * PAGES_A_CHUNK;
                let new = || WantedChunk {
                    part,
                    first_page,
                    checksums: checksums(&list, first_page..first_page + PAGES_A_CHUNK),
                    values: Vec::new(),
                };
                chunks.entry(number).or_insert_with(new).values.push(value);
            }
        }
        Ok((chunks.into_values().collect(), ends))
    }

    async fn read_chunk(&self, chunk: WantedChunk<'_>) -> Result<(Bytes, Vec<HashedValue>)> {
        let WantedChunk { part, first_page, checksums, values } = chunk;
        let place = (self.path(&part.path), (first_page * INDEX_PAGE_BYTES) as u64);
        let read = self.read_pages(part, first_page, checksums);
        Ok((cache::through(self.caches.index.as_ref(), place, read).await?, values))
    }

    pub(super) async fn page_list(&self, part: &IndexPart) -> Result<Bytes> {
        let place = (self.path(&part.path), part.pages.offset);
        cache::through(self.caches.index.as_ref(), place, self.read(&part.path, part.pages)).await
    }

    /// Reads as many pages as there are `checksums`.
    pub(super) fn read_pages(
        &self,
        part: &IndexPart,
        first_page: usize,
        checksums: Vec<u32>,
    ) -> impl Future<Output = Result<Bytes>> + use<> {
        let [start, end] = [first_page, first_page + checksums.len()]
            .map(|page| ((page * INDEX_PAGE_BYTES) as u64).min(part.pages.offset));
        self.read_range(&part.path, start..end, move |bytes: &[u8]| {
            bytes.chunks(INDEX_PAGE_BYTES).map(crc32fast::hash).eq(checksums)
        })
    }
}
