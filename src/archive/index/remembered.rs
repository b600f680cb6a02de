//! Keeps what the index has said of large filters. One lookup may find the heights of a thousand pages, and would
//! otherwise be made again for each.

use std::collections::BTreeSet;
use std::sync::Arc;

use quick_cache::sync::Cache;
use sha2::{Digest, Sha256};

use super::lookup::{Candidates, HashedValue};
use crate::archive::Result;
use crate::layout::Catalog;
use crate::reader::ArchiveQuery;
use crate::values::{Height, HeightRange};

/// For each stream, which makes up to 8 MiB.
const FILTERS: usize = 32;
const MAX_HEIGHTS: usize = 65_536;

/// The last answer for each filter, by the hash of its values.
pub(in crate::archive) struct RememberedLookups(Cache<[u8; 32], Arc<Answer>>);

struct Answer {
    heights: HeightRange,
    /// Those that may match, ascending.
    found: Vec<Height>,
    /// A correction adds a segment. So the answer holds wherever the index has no other segments than these.
    segments: BTreeSet<String>,
}

/// Each segment that has some of these heights, by the path of its first file.
fn segments_at(catalog: &Catalog, heights: HeightRange) -> impl Iterator<Item = &String> {
    let touching = catalog.index.iter().filter(move |it| it.heights.overlap(heights).is_some());
    touching.filter_map(|segment| Some(&segment.parts.first()?.path))
}

impl Answer {
    fn of(catalog: &Catalog, query: &ArchiveQuery, candidates: &Candidates) -> Self {
        let order = query.order;
        let left_out = order.arrange(candidates.heights.iter()).nth(MAX_HEIGHTS);
        let all = order.through(query.heights, candidates.to);
        let heights = left_out.and_then(|it| order.before(all, *it)).unwrap_or(all);
        let found = candidates.heights.iter().copied().filter(|it| heights.contains(*it)).collect();
        Self { heights, found, segments: segments_at(catalog, heights).cloned().collect() }
    }

    fn for_query(&self, catalog: &Catalog, query: &ArchiveQuery) -> Option<Candidates> {
        let heights = self.heights.overlap(query.heights)?;
        let holds = heights.contains(query.order.start(query.heights))
            && segments_at(catalog, heights).all(|path| self.segments.contains(path));
        let found = self.found.iter().copied().filter(|it| heights.contains(*it));
        holds.then(|| Candidates { heights: found.collect(), to: query.order.end(heights) })
    }
}

impl RememberedLookups {
    pub fn new() -> Self {
        Self(Cache::new(FILTERS))
    }

    pub(super) async fn get_or_look_up(
        &self,
        catalog: &Catalog,
        query: &ArchiveQuery,
        values: &[HashedValue],
        look_up: impl Future<Output = Result<Option<Candidates>>>,
    ) -> Result<Option<Candidates>> {
        let add = |all: Sha256, value: &HashedValue| {
            all.chain_update([value.token as u8]).chain_update(value.hash.to_be_bytes())
        };
        let filter = values.iter().fold(Sha256::new(), add).finalize().into();
        if let Some(known) = self.0.get(&filter).and_then(|it| it.for_query(catalog, query)) {
            return Ok(Some(known));
        }
        let remember = |found: &Candidates| {
            self.0.insert(filter, Arc::new(Answer::of(catalog, query, found)));
        };
        Ok(look_up.await?.inspect(remember))
    }
}
