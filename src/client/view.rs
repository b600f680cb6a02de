//! Reads a stream without a lock: take a view, read, and check that no job got in between.

use std::sync::Arc;

use bytes::Bytes;
use serde::de::DeserializeOwned;

use super::Error;
use super::blocks::{Blocks, WindowBlocks};
use super::version::Deployment;
use crate::layout::{ArchiveState, LastPublished, Overflow, Pattern, Runs};
use crate::reader::{
    ArchiveQuery, ArchivedBlocks, ByHeight, Detail, Message, Migrator, Pushed, Snapshot,
    StoreError, StreamReader, stored,
};
use crate::state::StreamState;
use crate::streams::ChainOrder;
use crate::util::text::{excerpt, printable};
use crate::values::{Height, HeightRange, Id, NO_HEIGHT, Order, Ranges};

/// A record as it is stored, in whichever schema revision it was written.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RawRecord {
    /// Its stream's name.
    pub stream: Arc<str>,
    /// Its key.
    pub key: String,
    /// Its JSON; the whole of it, also if it is oversized.
    pub value: Bytes,
}

impl RawRecord {
    /// A record like one that a raw subscription gives, for testing a [`Mirror`](crate::Mirror). Its `stream` is empty.
    pub fn new(key: impl Into<String>, value: impl Into<Bytes>) -> Self {
        Self { stream: Arc::default(), key: key.into(), value: value.into() }
    }

    /// Reads the value as any type.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Error> {
        serde_json::from_slice(&self.value).map_err(|error| self.unreadable(&error))
    }

    pub(super) fn unreadable(&self, error: &serde_json::Error) -> Error {
        Error::NotARecord { key: printable(&self.key), reason: excerpt(&error.to_string()) }
    }
}

/// A stream at one moment. A read goes by one view, and counts only if a later state confirms that no
/// job has touched its heights meanwhile.
#[derive(Clone)]
pub struct View {
    /// Its runs cover every record up to `sequence`, committed or not.
    pub state: StreamState,
    pub sequence: u64,
    /// The sequence of its state. What lies above it can be lost without a trace, and new blocks then get those
    /// sequences. So a reader that waits for new blocks goes on from here, and not from `sequence`.
    pub committed_at: u64,
    /// The heights in NATS.
    pub kept: HeightRange,
}

impl View {
    pub fn published(&self) -> &LastPublished {
        self.state.published()
    }

    /// The heights that the stream answers for, those in its archive included.
    pub fn held(&self) -> HeightRange {
        HeightRange::new(self.published().lowest_block(), self.kept.to)
    }

    pub fn is_archived(&self, height: Height) -> bool {
        height < self.kept.from && self.published().archive.is_some()
    }

    /// Whether no record lies at or above `height`, committed or not.
    pub fn has_nothing_from(&self, height: Height) -> bool {
        self.state.runs().touching(HeightRange::new(height, NO_HEIGHT)).next().is_none()
    }

    /// The heights that hold no whole block now: withdrawn, lost, or not backfilled yet.
    pub fn absent(&self) -> Ranges {
        let published = self.published();
        let mut absent = published.archive_gaps();
        let withdrawn = published.archive.iter().flat_map(ArchiveState::withdrawn);
        let archived = |heights: HeightRange| {
            heights.overlap(HeightRange::new(0, self.kept.from.checked_sub(1)?))
        };
        withdrawn
            .filter_map(archived)
            .chain(self.state.absent())
            .for_each(|heights| absent.add(heights));
        absent
    }

    /// The lowest of these heights that cannot be read now, as a range.
    pub fn first_blocked(&self, heights: HeightRange) -> Option<HeightRange> {
        let rewritten =
            self.published().running_job().into_iter().flat_map(|job| {
                job.changed.within(HeightRange::new(job.work.next_block, job.work.to))
            });
        let absent = self.absent();
        let blocked = absent.as_slice().iter().copied().chain(rewritten);
        blocked
            .filter(|blocked| blocked.overlap(heights).is_some())
            .min_by_key(|blocked| blocked.from)
    }

    /// The start of `wanted`, as far as it can be read now and from one place.
    pub fn readable(&self, wanted: HeightRange, order: Order) -> Option<HeightRange> {
        let start = order.start(wanted);
        let place = if self.is_archived(start) {
            HeightRange::new(0, self.kept.from - 1)
        } else {
            self.kept
        };
        let mut heights = wanted.overlap(place).filter(|heights| heights.contains(start))?;
        while let Some(blocked) = self.first_blocked(heights) {
            heights = heights.without(blocked).find(|part| part.contains(start))?;
        }
        Some(heights)
    }

    /// Whether no job has touched these heights between this view and the state `later`.
    fn outlasts(&self, later: &LastPublished, heights: HeightRange) -> bool {
        let before = self.published();
        before.history().is_undisturbed_until(&later.history())
            && match (before.running_job(), &later.republish) {
                (None, _) => true,
                // The job has ended, and only the changelog knows what else it changed.
                (Some(_), None) => false,
                (Some(before), Some(later)) => {
                    let passed =
                        HeightRange::new(before.work.next_block, before.work.to).overlap(heights);
                    let touches = |passed| later.changed.within(passed).next().is_some();
                    before.pass == later.pass && !passed.is_some_and(touches)
                }
            }
    }
}

/// One stream, and the keys that are wanted of it.
#[derive(Clone)]
pub struct Source {
    pub reader: Arc<dyn StreamReader>,
    pub stream: Arc<str>,
    pub bucket: String,
    pub pattern: Pattern,
    pub order: ChainOrder,
    /// Only those records are wanted whose transactions the query's other streams touch.
    pub(super) is_brought: bool,
    matching: Arc<dyn StreamReader>,
    /// Without one, records come as they are stored.
    pub(super) migrator: Option<Arc<Migrator>>,
    pub(super) deployment: Option<Deployment>,
    /// Its reader serves many subscriptions, and shows its presence for all of them.
    pub(super) is_shared: bool,
}

impl Source {
    pub fn new(
        reader: Arc<dyn StreamReader>,
        bucket: String,
        pattern: Pattern,
        order: ChainOrder,
    ) -> Self {
        Self {
            matching: reader.filtered(&pattern),
            stream: reader.stream().into(),
            is_brought: false,
            reader,
            bucket,
            pattern,
            order,
            migrator: None,
            deployment: None,
            is_shared: false,
        }
    }

    pub(super) fn with_pattern(&self, pattern: Pattern) -> Self {
        Self { matching: self.reader.filtered(&pattern), pattern, ..self.clone() }
    }

    /// Drops what is cached of the bucket's sequences.
    pub(super) fn forget(&mut self) {
        self.matching = self.reader.filtered(&self.pattern);
    }

    /// `None` while the stream has no block, or has lost data that its publisher has yet to notice.
    pub(crate) async fn view(&self) -> Result<Option<View>, StoreError> {
        let committed = match self.reader.state().await {
            Ok((_, None)) | Err(StoreError::NoBucket(_)) => return Ok(None),
            committed => committed?,
        };
        let Snapshot { state, span, committed_at, lost_from, .. } =
            Snapshot::after(&*self.reader, committed, None).await?;
        let kept = state.published().kept().filter(|_| lost_from.is_none());
        Ok(kept.map(|kept| View { state, sequence: span.last, committed_at, kept }))
    }

    pub(super) async fn published_view(&self) -> Result<View, Error> {
        match self.view().await? {
            Some(view) => Ok(view),
            None => Err(self.absence().await),
        }
    }

    /// The heights that the stream answers for now.
    pub(crate) async fn held(&self) -> Result<HeightRange, Error> {
        Ok(self.published_view().await?.held())
    }

    /// Why there is no view.
    pub(super) async fn absence(&self) -> Error {
        let absence = match &self.deployment {
            Some(deployment) => deployment.absence(self.bucket.clone()).await,
            None => Error::not_published(self.bucket.clone()),
        };
        // A checkpoint is written only after a state that has blocks.
        let had_blocks = async { stored::checkpoint(&*self.reader).await.ok()??.kept() };
        match absence {
            Error::NotPublished { bucket, .. }
                if had_blocks.await.is_some() && matches!(self.view().await, Ok(None)) =>
            {
                Error::DataLost { bucket }
            }
            absence => absence,
        }
    }

    /// Whether what was read of these heights since `view` was taken is whole. A job commits before it
    /// writes, so one that has disturbed the read shows in the state.
    pub(crate) async fn confirms(
        &self,
        view: &View,
        heights: HeightRange,
    ) -> Result<bool, StoreError> {
        Ok(self
            .confirms_from(view, heights)
            .await?
            .is_some_and(|first_block| first_block <= heights.from || view.is_archived(heights.to)))
    }

    /// The same for those of them that have not expired meanwhile, which start at the returned height.
    pub(super) async fn confirms_from(
        &self,
        view: &View,
        heights: HeightRange,
    ) -> Result<Option<Height>, StoreError> {
        let ((_, state), span) = tokio::try_join!(self.reader.state(), self.reader.span())?;
        let confirming = state
            .filter(|state| !span.shows_purge(state) && view.outlasts(state.published(), heights));
        Ok(confirming.map(|state| state.published().first_block))
    }

    /// Whether the stream has neither committed nor lost anything since `view`.
    pub(super) async fn is_newest(&self, view: &View) -> Result<bool, StoreError> {
        let ((_, state), span) = tokio::try_join!(self.reader.state(), self.reader.span())?;
        let is_same = |state: &StreamState| state.history() == view.state.history();
        Ok(state.is_some_and(|state| is_same(&state) && !span.shows_purge(&state)))
    }

    /// It starts with the view's own state, unless a newer one has replaced that.
    pub(super) async fn pushed(&self, view: &View) -> Result<Option<Pushed>, StoreError> {
        self.matching.pushed(view.committed_at).await
    }

    pub(super) fn check_kept(&self, view: &View, height: Height) -> Result<(), Error> {
        if height >= view.held().from {
            return Ok(());
        }
        Err(Error::BelowFirstBlock {
            bucket: self.bucket.clone(),
            height,
            first_block: view.held().from,
        })
    }

    pub(crate) fn blocks(&self, runs: &Runs, heights: HeightRange, detail: Detail) -> WindowBlocks {
        WindowBlocks::new(
            ByHeight::new(&self.matching, runs, heights, detail),
            self.pattern.clone(),
            self.order,
        )
    }

    /// Reads heights that `view` has given as readable. `runs` may leave out what is known to lie lower.
    pub(super) fn read_blocks(&self, view: &View, runs: &Runs, heights: HeightRange) -> Blocks {
        match view.is_archived(heights.from) {
            true => Blocks::Archive(ArchivedBlocks::new(
                self.reader.archive(),
                heights,
                self.pattern.clone(),
            )),
            false => Blocks::Window(self.blocks(runs, heights, Detail::Values)),
        }
    }

    /// The same in either order, for a reader that may stop after `enough` records.
    pub(super) fn read_for_page(
        &self,
        view: &View,
        heights: HeightRange,
        order: Order,
        enough: usize,
    ) -> Blocks {
        if view.is_archived(heights.from) {
            let query =
                ArchiveQuery { heights, filter: self.pattern.clone(), order, enough: Some(enough) };
            return Blocks::Archive(ArchivedBlocks::of(self.reader.archive(), query));
        }
        let (source, runs) = (self.clone(), view.state.runs().clone());
        let rising = move |heights| source.blocks(&runs, heights, Detail::Values);
        match order {
            Order::OldestFirst => Blocks::Window(rising(heights)),
            Order::NewestFirst => Blocks::newest_first(heights, rising),
        }
    }

    /// About how many bytes a record has once it is whole.
    pub(super) fn weight(message: &Message) -> usize {
        let size = Overflow::pointed_to_by(&message.value)
            .map(|overflow| overflow.size.min(u32::MAX.into()) as usize);
        message.name.len() + size.unwrap_or(message.value.len())
    }

    /// The record with its whole value, migrated to the schema revision that is wanted.
    pub(crate) async fn whole(&self, message: Message) -> Result<RawRecord, Error> {
        let mut record = self.as_stored(message).await?;
        if let Some(migrator) = &self.migrator {
            record.value = migrator.migrate(record.value).await?;
        }
        Ok(record)
    }

    /// An oversized value is fetched and checked.
    async fn as_stored(&self, message: Message) -> Result<RawRecord, Error> {
        let Message { name: key, value, .. } = message;
        let stream = self.stream.clone();
        let Some(overflow) = Overflow::pointed_to_by(&value) else {
            return Ok(RawRecord { stream, key, value });
        };
        match self.reader.object(&overflow.object).await? {
            Some(value) if Id::sha256(&[&value]) == overflow.sha256 => {
                Ok(RawRecord { stream, key, value })
            }
            _ => Err(Error::DamagedValue { key: printable(&key) }),
        }
    }
}
