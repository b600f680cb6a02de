//! A deployment's records, through the one reader: its own over NATS, or another's over its service's URL.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::{BoxFuture, try_join_all};
use futures::stream::BoxStream;
use futures::{StreamExt, stream};

use super::{PARTS, RecordBatch, Records, Values};
use crate::batches::{self, BatchReader, BatchSize, NotRead, Source, Sources, View, held_by_all};
use crate::chain::{Offer, SourceError};
use crate::reader::{NoPage, StoreError, StreamReader};
use crate::streams::StreamDef;
use crate::util::{Failure, Retry};
use crate::values::{HeightRange, Ranges};

/// A commit of a job ends a read that it may have disturbed. The read goes on, unless that happens this often in a row.
const MAX_DISTURBANCES: u32 = 5;

/// Gives a source for each stream, which reads all of its records.
pub type OpenSources = Box<
    dyn Fn(&'static [StreamDef]) -> BoxFuture<'static, Result<Vec<Source>, batches::Error>>
        + Send
        + Sync,
>;

pub struct PublishedRecords {
    pub open: OpenSources,
    /// For a service's records, the deployment's own `blocks`. Its own service must not pass for another's.
    pub other_than: Option<Arc<dyn StreamReader>>,
}

impl PublishedRecords {
    /// Each owner of a stream names its term at random, so no two deployments have the same.
    async fn check_is_other(&self, blocks: &View) -> Result<(), Failure> {
        let Some(own) = &self.other_than else { return Ok(()) };
        let own = match own.state().await {
            Ok((_, Some(state))) => state,
            Ok((_, None)) | Err(StoreError::NoBucket(_)) => return Ok(()),
            Err(error) => return Err(Failure::of(error)),
        };
        let serial = blocks.published().serial;
        match blocks.state.term_of(serial).is_some_and(|term| own.term_of(serial) == Some(term)) {
            true => {
                Err("it is this deployment's own service, from which no stream can correct itself"
                    .into())
            }
            false => Ok(()),
        }
    }

    pub(super) async fn sources(
        &self,
        streams: &'static [StreamDef],
    ) -> Result<Sources, batches::Error> {
        let mut sources = (self.open)(streams).await?;
        for (source, stream) in sources.iter_mut().zip(streams) {
            source.packed_revision = Some(stream.revision);
        }
        Sources::new(sources)
    }
}

/// Damage is held against the heights that it hits, and all else against the source as a whole.
pub(super) fn source_error(error: batches::Error) -> SourceError {
    let heights = match (&error, error.of_archive()) {
        (_, Some(NoPage::Damaged { heights, .. })) => Some(*heights),
        (batches::Error::Republishing { heights, .. }, _) => Some(*heights),
        (batches::Error::Backfilling { heights, .. }, _) => Some(*heights),
        (batches::Error::BelowFirstBlock { height, first_block, .. }, _) => {
            Some(HeightRange::new(*height, first_block.saturating_sub(1)))
        }
        _ => None,
    };
    let is_wrong = matches!(error.of_archive(), Some(NoPage::Damaged { .. }));
    SourceError { heights, is_wrong, failure: Failure::of(error) }
}

struct Reading {
    streams: &'static [StreamDef],
    sources: Sources,
    reader: BatchReader,
    left: Option<HeightRange>,
}

impl Reading {
    async fn next(&mut self) -> Result<Option<RecordBatch>, batches::Error> {
        let Some(left) = self.left else { return Ok(None) };
        let (mut disturbances, mut retry) = (0, Retry::up_to(Duration::from_millis(400)));
        let batch = loop {
            match self.reader.read(left, BatchSize::USUAL).await {
                Err(NotRead::Yet(_)) if disturbances < MAX_DISTURBANCES => disturbances += 1,
                read => break read?,
            }
            retry.wait().await;
            self.reader = BatchReader::open(&self.sources).await?;
        };
        self.left = left.without(batch.heights).last();
        let mut blocks = Vec::with_capacity(batch.blocks.len());
        for (height, records) in batch.blocks {
            let mut values = Values::new();
            // A value that is damaged is left out, which a hash then shows.
            for found in records.into_iter().filter(|found| !found.is_damaged) {
                let Some(stream) = self.streams.get(found.place) else { continue };
                values.entry(stream.name).or_default().push(found.record.value);
            }
            blocks.push((height, values));
        }
        Ok(Some(RecordBatch { heights: batch.heights, blocks, is_of_newer_view: disturbances > 0 }))
    }
}

#[async_trait]
impl Records for PublishedRecords {
    async fn offer(&self) -> Result<Option<Offer>, Failure> {
        let sources = self.sources(PARTS).await.map_err(Failure::of)?;
        let views = try_join_all(sources.iter().map(Source::view)).await.map_err(Failure::of)?;
        let Some(views) = views.into_iter().collect::<Option<Vec<_>>>() else { return Ok(None) };
        self.check_is_other(&views[0]).await?;
        let held = held_by_all(&views);
        let mut heights = held.non_empty().map(Ranges::of).unwrap_or_default();
        for view in &views {
            heights.remove_all(&view.absent());
            // The window has followed a fork, and these blocks of the archive wait for an operator to allow that.
            let fork = view.published().archive.as_ref().and_then(|archive| archive.deep_fork);
            let below_window = fork.zip(view.kept.from.checked_sub(1));
            let dead = below_window.and_then(|(from, to)| HeightRange::new(from, to).non_empty());
            dead.into_iter().for_each(|dead| heights.remove(dead));
        }
        Ok(Some(Offer { start: held.from, heights }))
    }

    async fn read(
        &self,
        streams: &'static [StreamDef],
        heights: HeightRange,
    ) -> Result<BoxStream<'static, Result<RecordBatch, SourceError>>, SourceError> {
        let sources = self.sources(streams).await.map_err(source_error)?;
        let reader = BatchReader::open(&sources).await.map_err(source_error)?;
        let reading = Reading { streams, sources, reader, left: Some(heights) };
        let next = async |mut reading: Reading| {
            Ok(reading.next().await.map_err(source_error)?.map(|batch| (batch, reading)))
        };
        Ok(stream::try_unfold(reading, next).boxed())
    }
}
