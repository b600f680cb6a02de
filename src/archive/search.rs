//! Answers a query with one page. Its cost is bounded, and with the index it follows what is found.

use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};

use super::index::Candidates;
use super::{Archive, Error, Result};
use crate::layout::{ArchiveState, Catalog, DataFile};
use crate::reader::{ArchivePage, ArchiveQuery, ArchiveReader, NoPage, StreamReader, stored};
use crate::values::{Height, HeightRange};

/// A page ends with the row group that takes it past this.
const PAGE_BYTES: usize = 3 << 20;
/// And it looks into no more files and row groups than this, whatever it finds.
const MAX_READS: usize = 32;
const GROUPS_AT_ONCE: usize = 4;

/// The row groups that a page is made of, and the height up to which they answer.
struct Reads<'a> {
    groups: Vec<(&'a DataFile, usize, Height)>,
    to: Height,
}

impl Archive {
    /// `state` is the stream's newest.
    pub async fn page(
        &self,
        state: &ArchiveState,
        query: &ArchiveQuery,
    ) -> Result<ArchivePage, NoPage> {
        let from = query.heights.from;
        let served = state.served().around(from).and_then(|served| served.overlap(query.heights));
        let query = ArchiveQuery {
            heights: served.ok_or(NoPage::NotHeld { height: from })?,
            filter: query.filter.clone(),
        };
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

    async fn search(&self, catalog: &Catalog, query: &ArchiveQuery) -> Result<ArchivePage> {
        let Reads { groups, to } = self.plan(catalog, query).await?;
        let query = &ArchiveQuery {
            heights: HeightRange::new(query.heights.from, to),
            filter: query.filter.clone(),
        };
        let mut reads = Vec::new();
        for (file, at, to) in groups {
            reads.push(async move {
                self.read_group(file, at, query).await.map(|records| (records, to))
            });
        }
        let mut groups = stream::iter(reads).buffered(GROUPS_AT_ONCE);
        let (mut records, mut answered_to) = (Vec::new(), None);
        while records.len() < PAGE_BYTES {
            match groups.try_next().await {
                Ok(Some((mut found, group_to))) => {
                    records.append(&mut found);
                    answered_to = Some(group_to.min(to));
                }
                Ok(None) => return Ok(ArchivePage { to, records: records.into() }),
                // What lies before a damaged part is served first.
                Err(_) if answered_to.is_some() => break,
                Err(error) => return Err(error),
            }
        }
        Ok(ArchivePage { to: answered_to.unwrap_or(to), records: records.into() })
    }

    async fn plan<'a>(&self, catalog: &'a Catalog, query: &ArchiveQuery) -> Result<Reads<'a>> {
        let mut heights = query.heights;
        let unindexed = catalog.unindexed.within(heights).next();
        let candidates = match unindexed {
            Some(unindexed) if unindexed.from == heights.from => {
                heights = unindexed;
                None
            }
            _ if heights.len() == 1 => None,
            _ => {
                heights.to = unindexed.map_or(heights.to, |unindexed| unindexed.from - 1);
                match self.candidates(catalog, &query.filter, heights).await {
                    // The rows themselves give the same answer, only slower.
                    Err(Error::Damaged { path }) => {
                        self.suspect(&path);
                        None
                    }
                    candidates => candidates?,
                }
            }
        };
        let (wanted, to) = match candidates {
            Some(Candidates { heights, to }) => {
                (heights.into_iter().map(HeightRange::single).collect(), to)
            }
            None => (vec![heights], heights.to),
        };
        let takes_all = query.filter.takes_all();
        let (mut reads, mut files, mut bytes) = (Reads { groups: Vec::new(), to }, 0, 0);
        let mut next = heights.from;
        for wanted in wanted {
            let Some(wanted) = wanted.overlap(HeightRange::new(next, to)) else { continue };
            for file in catalog.touching(wanted).iter().filter(|file| file.rows > 0) {
                let directory = match self.directory(file).await {
                    Err(_) if file.from > heights.from => {
                        return Ok(Reads { to: file.from - 1, ..reads });
                    }
                    directory => directory?,
                };
                files += 1;
                for at in directory.touching(wanted) {
                    let group = &directory.groups[at];
                    reads.groups.push((file, at, group.heights.to));
                    next = group.heights.to.saturating_add(1);
                    bytes += if takes_all { group.record_bytes } else { 0 };
                    if reads.groups.len() >= MAX_READS || bytes >= PAGE_BYTES {
                        return Ok(Reads { to: group.heights.to.min(to), ..reads });
                    }
                }
                if files >= MAX_READS {
                    return Ok(Reads {
                        to: file.to.min(wanted.to).max(next.saturating_sub(1)).min(to),
                        ..reads
                    });
                }
            }
        }
        Ok(reads)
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
        let (_, state) = stored::state(&*self.reader).await.map_err(NoPage::unavailable)?;
        match state.as_ref().and_then(|state| state.published().archive.as_ref()) {
            Some(archive) => self.archive.page(archive, &query).await,
            None => Err(NoPage::NotHeld { height: query.heights.from }),
        }
    }
}
