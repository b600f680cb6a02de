//! The records of an archive that no NATS of this deployment describes. Its newest heads say what it holds.

use std::sync::Arc;

use async_trait::async_trait;
use futures::future::try_join_all;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::published::source_error;
use super::{RecordBatch, Records, Values};
use crate::archive::Archive;
use crate::batches::{BatchSize, JoinedBlocks};
use crate::chain::{Offer, SourceError};
use crate::layout::{ArchiveState, Pattern};
use crate::reader::{ArchivePage, ArchiveQuery, ArchiveReader, ArchivedBlocks, NoPage};
use crate::streams::StreamDef;
use crate::util::Failure;
use crate::values::{HeightRange, Order, Ranges};

/// One stream's folder, as of the head that was read last.
struct Folder {
    archive: Arc<Archive>,
    state: Mutex<Arc<ArchiveState>>,
}

#[async_trait]
impl ArchiveReader for Folder {
    async fn page(&self, query: ArchiveQuery) -> Result<ArchivePage, NoPage> {
        let state = self.state.lock().clone();
        self.archive.page(&state, &query).await
    }
}

impl Folder {
    /// `None` if the folder has no archive.
    async fn refresh(&self) -> crate::archive::Result<Option<Arc<ArchiveState>>> {
        let Some(mut head) = self.archive.newest_head().await? else { return Ok(None) };
        // A copy that was made while the archive was written may lack what its newest head names.
        if self.archive.catalog(&head.archive.contents).await.is_err() {
            head = self.archive.newest_whole_head().await?.map_or(head, |whole| whole.head);
        }
        let state = Arc::new(head.archive);
        *self.state.lock() = state.clone();
        Ok(Some(state))
    }
}

pub struct ArchivedRecords {
    /// The five streams' folders, under each name that they may have.
    candidates: Vec<Vec<Arc<Folder>>>,
    /// Those that were found last.
    found: Mutex<Vec<Arc<Folder>>>,
}

impl ArchivedRecords {
    /// Each candidate has a folder for each of [`PARTS`](super::PARTS). The first that has five archives is read.
    pub fn new(candidates: Vec<Vec<Arc<Archive>>>) -> Self {
        let folder = |archive| Arc::new(Folder { archive, state: Mutex::default() });
        let candidates = candidates.into_iter().map(|all| all.into_iter().map(folder).collect());
        Self { candidates: candidates.collect(), found: Mutex::default() }
    }
}

#[async_trait]
impl Records for ArchivedRecords {
    async fn offer(&self) -> Result<Option<Offer>, Failure> {
        for folders in &self.candidates {
            let states = try_join_all(folders.iter().map(|folder| folder.refresh())).await;
            let states = states.map_err(Failure::of)?.into_iter().collect::<Option<Vec<_>>>();
            let Some(states) = states else { continue };
            let in_both = |one: Ranges, other: Ranges| one.intersection(&other);
            let heights = states.iter().map(|state| state.served()).reduce(in_both);
            let start = states.iter().map(|state| state.start).max().unwrap_or(0);
            self.found.lock().clone_from(folders);
            return Ok(Some(Offer { start, heights: heights.unwrap_or_default() }));
        }
        Ok(None)
    }

    async fn read(
        &self,
        streams: &'static [StreamDef],
        heights: HeightRange,
    ) -> Result<BoxStream<'static, Result<RecordBatch, SourceError>>, SourceError> {
        let folders = self.found.lock().clone();
        let reads = folders.into_iter().zip(streams).map(|(folder, stream)| {
            let all = ArchiveQuery::new(heights, Pattern::default());
            let query = ArchiveQuery { packed_revision: Some(stream.revision), ..all };
            ArchivedBlocks::new(folder, query).into_stream()
        });
        let joined = JoinedBlocks::new(
            Order::OldestFirst,
            reads.map(|read| read.err_into().boxed()).enumerate(),
        );
        let next = move |(joined, left): (JoinedBlocks, Option<HeightRange>)| async move {
            let Some(left) = left else { return Ok(None) };
            let (batch, joined) = gather(streams, joined, left).await?;
            let left = left.without(batch.heights).last();
            Ok(Some((batch, (joined, left))))
        };
        Ok(stream::try_unfold((joined, Some(heights)), next).boxed())
    }
}

/// The next batch. What lies before a damaged file is given first, and the next call meets the error again.
async fn gather(
    streams: &[StreamDef],
    mut joined: JoinedBlocks,
    left: HeightRange,
) -> Result<(RecordBatch, JoinedBlocks), SourceError> {
    let mut batch = RecordBatch { heights: left, blocks: Vec::new(), is_of_newer_view: false };
    let mut bytes = 0;
    while bytes < BatchSize::USUAL.bytes {
        let (height, records) = match joined.next().await {
            Ok(Some(block)) => block,
            Ok(None) => return Ok((RecordBatch { heights: left, ..batch }, joined)),
            Err(error) if batch.blocks.is_empty() => return Err(source_error(error)),
            Err(error) => {
                let again = stream::once(std::future::ready(Err(error))).boxed();
                joined = JoinedBlocks::new(Order::OldestFirst, [(0, again)].into_iter());
                break;
            }
        };
        let mut values = Values::new();
        for (place, record) in records {
            bytes += record.value.len();
            values.entry(streams[place].name).or_default().push(record.value);
        }
        batch.blocks.push((height, values));
        batch.heights.to = height;
    }
    Ok((batch, joined))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rebuild::HEADERS;

    /// It has one packed row group, of the heights 0 to 9, and then a damaged file.
    struct DamagedFromTen;

    #[async_trait]
    impl ArchiveReader for DamagedFromTen {
        async fn page(&self, query: ArchiveQuery) -> Result<ArchivePage, NoPage> {
            if query.heights.from > 0 {
                return Err(NoPage::Damaged { path: "file".into(), heights: query.heights });
            }
            let mut records = Vec::new();
            ArchivePage::push(&mut records, b"0", |value| value.push(0));
            Ok(ArchivePage { to: 9, records: records.into() })
        }
    }

    #[tokio::test]
    async fn all_of_a_row_group_is_given_before_the_damage_after_it() {
        let all = ArchiveQuery::new(HeightRange::new(0, 19), Pattern::default());
        let query = ArchiveQuery { packed_revision: Some(1), ..all };
        let read = ArchivedBlocks::new(Arc::new(DamagedFromTen), query).into_stream().err_into();
        let joined = JoinedBlocks::new(Order::OldestFirst, [(0, read.boxed())].into_iter());
        let (batch, joined) = gather(HEADERS, joined, all.heights).await.ok().unwrap();
        assert_eq!(batch.heights, HeightRange::new(0, 9));
        let rest = HeightRange::new(10, 19);
        assert_eq!(gather(HEADERS, joined, rest).await.err().unwrap().heights, Some(rest));
    }
}
