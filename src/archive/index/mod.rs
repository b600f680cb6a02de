//! The index: at which heights a token of a key has a value.
//!
//! An entry is eight bytes: a hash of the token's place and text, and then a height. It is only a hint,
//! since the rows are matched anyway. So it survives the merging of files, and a correction only adds.
//!
//! Each commit adds a sorted segment, and segments of about one size are merged. A segment's file holds
//! its entries in pages, and then a list with each page's first entry and checksum.

mod lookup;
mod merge;
mod remembered;

use bytes::{BufMut, Bytes};

pub(super) use self::lookup::{Candidates, FEW_VALUES};
pub use self::merge::next_merge;
pub(super) use self::remembered::RememberedLookups;
use super::{Archive, Result, Uncommitted, new_path, sha256};
use crate::layout::{Catalog, DataFile, Extent, IndexPart, Segment};
use crate::reader::token_hash;
use crate::streams::StreamDef;
use crate::values::{Height, HeightRange};

const PAGE_ENTRIES: usize = 512;
const INDEX_PAGE_BYTES: usize = PAGE_ENTRIES * 8;
const LISTED_PAGE_BYTES: usize = 12;
/// A file is written from memory.
const PART_ENTRIES: usize = 2 << 20;

/// Tokens that only count a record's place. Nearly every block has each of their values.
const UNINDEXED: [&str; 3] = ["height", "tx_index", "index"];

/// No token has a dot.
const NO_TOKEN: &[u8] = b".";

fn entry(hash: u32, height: Height) -> u64 {
    u64::from(hash) << 32 | u64::from(height)
}

/// The tokens of a key or a filter that the index knows, with their places.
fn indexed<T>(
    names: &'static [&str],
    tokens: impl Iterator<Item = T>,
) -> impl Iterator<Item = (usize, T)> {
    let named = tokens.zip(names).enumerate();
    named
        .filter(|(_, (_, name))| !UNINDEXED.contains(name))
        .map(|(place, (token, _))| (place, token))
}

/// The entries of some blocks, on their way to a segment.
pub(super) struct NewEntries {
    /// For each place in a key that the index knows, its last text in the block that is being added.
    last_tokens: Vec<Option<Vec<u8>>>,
    /// The hashes of that block's tokens.
    hashes: Vec<u32>,
    entries: Vec<u64>,
    heights: Option<HeightRange>,
}

impl NewEntries {
    pub fn new(stream: &StreamDef) -> Self {
        let last = |name| (!UNINDEXED.contains(name)).then(|| NO_TOKEN.to_vec());
        let (hashes, entries, heights) = Default::default();
        Self { last_tokens: stream.tokens.iter().map(last).collect(), hashes, entries, heights }
    }

    pub fn add_key(&mut self, key: &str) {
        for (place, token) in key.split('.').enumerate() {
            self.add_token(place, |text| text.extend(token.as_bytes()));
        }
    }

    /// `write` appends the token's text. Neighbouring records mostly have the same, which is then not hashed again.
    pub fn add_token(&mut self, place: usize, write: impl FnOnce(&mut Vec<u8>)) {
        let Some(Some(text)) = self.last_tokens.get_mut(place) else { return };
        let last = text.len();
        write(text);
        if text[..last] == text[last..] {
            return text.truncate(last);
        }
        text.drain(..last);
        self.hashes.push(token_hash(place, text));
    }

    /// The keys and tokens since the last call were of this height.
    pub fn end_block(&mut self, height: Height) {
        self.last_tokens.iter_mut().flatten().for_each(|text| NO_TOKEN.clone_into(text));
        self.hashes.sort_unstable();
        self.hashes.dedup();
        self.entries.extend(self.hashes.drain(..).map(|hash| entry(hash, height)));
        self.heights.get_or_insert(HeightRange::single(height)).to = height;
    }

    /// No segment if there is no entry.
    pub async fn store(mut self, archive: &Archive) -> Result<(Option<Segment>, Vec<Uncommitted>)> {
        self.entries.sort_unstable();
        let (mut parts, mut uncommitted) = (Vec::new(), Vec::new());
        for entries in self.entries.chunks(PART_ENTRIES) {
            parts.push(archive.store_part(entries, &mut uncommitted).await?);
        }
        Ok((
            self.heights.filter(|_| !parts.is_empty()).map(|heights| Segment { heights, parts }),
            uncommitted,
        ))
    }
}

impl Archive {
    async fn store_part(
        &self,
        entries: &[u64],
        uncommitted: &mut Vec<Uncommitted>,
    ) -> Result<IndexPart> {
        let pages: Bytes = entries.iter().flat_map(|entry| entry.to_be_bytes()).collect();
        let mut list = Vec::new();
        for page in pages.chunks(INDEX_PAGE_BYTES) {
            list.put_slice(&page[..8]);
            list.put_u32(crc32fast::hash(page));
        }
        let extent = Extent {
            offset: pages.len() as u64,
            length: list.len() as u64,
            crc32: crc32fast::hash(&list),
        };
        let chunks = vec![pages, list.into()];
        let first = entries.first().copied().unwrap_or_default();
        let part = IndexPart {
            path: new_path("index/part", "bin"),
            first,
            sha256: sha256(&chunks),
            pages: extent,
        };
        uncommitted.push(self.put_new(&part.path, chunks).await?);
        Ok(part)
    }

    /// Makes a file's entries again from its rows.
    pub async fn index_file(&self, file: &DataFile) -> Result<(Option<Segment>, Vec<Uncommitted>)> {
        let (mut blocks, mut entries) = (self.open(file).await?, NewEntries::new(&self.stream));
        for height in file.from..=file.to {
            blocks.records(height).await?.iter().for_each(|(key, _)| entries.add_key(key));
            entries.end_block(height);
            tokio::task::coop::consume_budget().await;
        }
        entries.store(self).await
    }
}

impl Catalog {
    /// Drops the segment that has this file, and has its heights searched without the index.
    pub fn drop_segment_of(&mut self, path: &str) {
        let has_it = |segment: &mut Segment| segment.parts.iter().any(|part| part.path == path);
        self.index.extract_if(.., has_it).for_each(|segment| self.unindexed.add(segment.heights));
    }
}
