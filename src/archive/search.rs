//! Answers a query with one page. Its cost is bounded, and with the index it follows what is found.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};

use super::index::Candidates;
use super::{Archive, Error, Result, joined};
use crate::layout::{ArchiveState, Catalog, DataFile, height_of};
use crate::reader::{ArchivePage, ArchiveQuery, ArchiveReader, NoPage, StreamReader};
use crate::values::{Height, HeightRange};

/// A page ends with the row group that takes it past this.
const PAGE_BYTES: usize = 3 << 20;
/// And it looks into no more files and row groups than this, whatever it finds.
const MAX_READS: usize = 32;
const GROUPS_AT_ONCE: usize = 4;
const MAX_PAGE_IDS: Height = 4_096;

/// The row groups that a page is made of, each with the last height that it answers for, in the query's order.
struct PagePlan<'a> {
    groups: Vec<(&'a DataFile, usize, Height)>,
    heights: HeightRange,
    /// How many of the groups the reader is likely to need, in this page or the next.
    needed: usize,
}

impl Archive {
    /// `state` is the stream's newest.
    pub async fn page(
        &self,
        state: &ArchiveState,
        query: &ArchiveQuery,
    ) -> Result<ArchivePage, NoPage> {
        let height = query.order.start(query.heights);
        let served = state.served().around(height).and_then(|served| served.overlap(query.heights));
        let query = query.over(served.ok_or(NoPage::NotHeld { height })?);
        let catalog = self.catalog(&state.contents).await.map_err(NoPage::unavailable)?;
        self.search(&catalog, &query).await.map_err(|error| {
            let Error::Damaged { path } = &error else { return NoPage::unavailable(error) };
            self.suspect(path);
            let heights = catalog
                .files
                .iter()
                .find(|file| file.path == *path)
                .map_or(query.heights, DataFile::heights);
            NoPage::Damaged { path: path.clone(), heights }
        })
    }

    async fn id_page(&self, catalog: &Catalog, heights: HeightRange) -> Result<ArchivePage> {
        let (mut records, mut to) = (Vec::new(), heights.from);
        if let Some(file) = catalog.file_at(heights.from) {
            let blocks = self.open(file).await?;
            to = heights.to.min(file.to).min(heights.from.saturating_add(MAX_PAGE_IDS - 1));
            for (height, id) in (heights.from..=to).filter_map(|at| Some((at, blocks.id(at)?))) {
                let key = height.to_string();
                ArchivePage::push(&mut records, key.as_bytes(), |out| out.extend(id.0));
            }
        }
        Ok(ArchivePage { to, records: records.into() })
    }

    async fn search(&self, catalog: &Catalog, query: &ArchiveQuery) -> Result<ArchivePage> {
        if query.only_id {
            return self.id_page(catalog, query.heights).await;
        }
        let PagePlan { groups, heights, needed } = self.plan(catalog, query).await?;
        let planned = groups.iter().take(needed).map(|(file, at, _)| (*file, *at));
        self.read_ahead(planned.chain(self.next_of_scan(&groups, query)).take(MAX_READS));
        let (order, query) = (query.order, &query.over(heights));
        let mut reads = Vec::new();
        for (file, at, end) in groups {
            reads.push(async move {
                self.read_group(file, at, query).await.map(|records| (records, end))
            });
        }
        let mut groups = stream::iter(reads).buffered(GROUPS_AT_ONCE);
        let (mut found, mut bytes, mut records, mut to) = (Vec::new(), 0, 0, order.end(heights));
        while found.is_empty()
            || (bytes < PAGE_BYTES && query.enough.is_none_or(|enough| records < enough))
        {
            match groups.try_next().await {
                Ok(Some(((written, count), end))) => {
                    (bytes, records) = (bytes + written.len(), records + count);
                    to = order.earlier(end, order.end(heights));
                    found.push(written);
                }
                Ok(None) => {
                    to = order.end(heights);
                    break;
                }
                // What lies before a damaged part is served first.
                Err(_) if !found.is_empty() => break,
                Err(error) => return Err(error),
            }
        }
        Ok(ArchivePage { to, records: joined(order.arrange(found.into_iter()).collect()) })
    }

    /// For a reader of every record, the row groups that follow a page's in their file.
    fn next_of_scan<'a>(
        &self,
        groups: &[(&'a DataFile, usize, Height)],
        query: &ArchiveQuery,
    ) -> impl Iterator<Item = (&'a DataFile, usize)> {
        let is_scan = query.takes_all_keys() && query.enough.is_none();
        let following = groups.last().filter(|_| is_scan).and_then(|&(file, _, end)| {
            let rest = query.order.after(query.heights, end)?;
            let places = self.directories.peek(&file.path)?.touching(rest);
            Some(query.order.arrange(places).map(move |at| (file, at)))
        });
        following.into_iter().flatten()
    }

    /// The start of the query's heights, and those among them that may match, in its order.
    async fn narrow(
        &self,
        catalog: &Catalog,
        query: &ArchiveQuery,
    ) -> Result<(HeightRange, Vec<HeightRange>)> {
        let ArchiveQuery { mut heights, order, .. } = *query;
        if let Some(Some(named)) = query.filter.tokens().first() {
            let named: BTreeSet<Height> = named.iter().map(|token| height_of(token)).collect();
            return Ok((
                heights,
                order.arrange(named.into_iter()).map(HeightRange::single).collect(),
            ));
        }
        let unindexed: Vec<HeightRange> = catalog.unindexed.within(heights).collect();
        if let Some(unindexed) = order.arrange(unindexed.into_iter()).next() {
            match order.before(heights, order.start(unindexed)) {
                Some(indexed) => heights = indexed,
                None => return Ok((unindexed, vec![unindexed])),
            }
        }
        let candidates = match heights.len() {
            1 => Ok(None),
            _ => self.candidates(catalog, &query.over(heights)).await,
        };
        match candidates {
            Ok(Some(Candidates { heights: wanted, to })) => {
                let hits: Vec<_> =
                    order.arrange(wanted.into_iter()).map(HeightRange::single).collect();
                let first = hits.len().min(MAX_READS).min(query.enough.unwrap_or(MAX_READS));
                self.fetch_directories(catalog, &hits[..first]).await?;
                return Ok((order.through(heights, to), hits));
            }
            Ok(None) => {}
            // The rows themselves give the same answer, only slower.
            Err(Error::Damaged { path }) => self.suspect(&path),
            Err(error) => return Err(error),
        }
        Ok((heights, vec![heights]))
    }

    /// The index's hits may lie in as many files. Their directories are fetched side by side, and not one by one.
    async fn fetch_directories(&self, catalog: &Catalog, hits: &[HeightRange]) -> Result<()> {
        let mut files: Vec<&DataFile> =
            hits.iter().filter_map(|hit| catalog.file_at(hit.from)).collect();
        files.dedup_by_key(|file| file.from);
        let mut fetches = Vec::new();
        for file in files {
            fetches.push(async move {
                match self.directory(file).await {
                    // The page ends before that file.
                    Ok(_) | Err(Error::Damaged { .. }) => Ok(()),
                    Err(error) => Err(error),
                }
            });
        }
        try_join_all(fetches).await.map(drop)
    }

    async fn plan<'a>(&self, catalog: &'a Catalog, query: &ArchiveQuery) -> Result<PagePlan<'a>> {
        let ((heights, wanted), order) = (self.narrow(catalog, query).await?, query.order);
        let mut plan = PagePlan { groups: Vec::new(), heights, needed: 0 };
        let (mut files, mut bytes, mut left) = (0, 0, Some(heights));
        for (hits, wanted) in wanted.into_iter().enumerate() {
            // Each of the index's hits brings at least one record.
            let is_needed = query.enough.is_none_or(|enough| wanted.len() == 1 && hits < enough);
            let Some(wanted) = left.and_then(|left| left.overlap(wanted)) else { continue };
            for file in order.arrange(catalog.touching(wanted).iter()).filter(|file| file.rows > 0)
            {
                let before = order.before(heights, order.start(file.heights()));
                let directory = match (self.directory(file).await, before) {
                    (Err(_), Some(heights)) => return Ok(PagePlan { heights, ..plan }),
                    (directory, _) => directory?,
                };
                files += 1;
                let mut reached = order.earlier(order.end(file.heights()), order.end(wanted));
                for at in order.arrange(directory.touching(wanted)) {
                    let group = &directory.groups[at];
                    if group.is_large()
                        && !plan.groups.is_empty()
                        && let Some(heights) = order.before(heights, order.start(group.heights))
                    {
                        return Ok(PagePlan { heights, ..plan });
                    }
                    let end = order.end(group.heights);
                    plan.groups.push((file, at, end));
                    plan.needed += usize::from(is_needed);
                    left = order.after(heights, end);
                    bytes += if query.takes_all_keys() { group.record_bytes } else { 0 };
                    if plan.groups.len() >= MAX_READS || bytes >= PAGE_BYTES || group.is_large() {
                        (files, reached) = (MAX_READS, end);
                        break;
                    }
                }
                if files >= MAX_READS {
                    return Ok(PagePlan { heights: order.through(heights, reached), ..plan });
                }
            }
        }
        Ok(plan)
    }
}

/// Reads a stream's archive from its store, as of the newest commit in NATS.
#[derive(Clone)]
pub struct DirectReader {
    pub archive: Arc<Archive>,
    pub reader: Arc<dyn StreamReader>,
}

#[async_trait]
impl ArchiveReader for DirectReader {
    async fn page(&self, query: ArchiveQuery) -> Result<ArchivePage, NoPage> {
        let (_, state) = self.reader.state().await.map_err(NoPage::unavailable)?;
        match state.as_ref().and_then(|state| state.published().archive.as_ref()) {
            Some(archive) => self.archive.page(archive, &query).await,
            None => Err(NoPage::NotHeld { height: query.order.start(query.heights) }),
        }
    }
}
