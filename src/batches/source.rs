//! One stream as a read sees it: its view, its blocks from whichever tier holds them, and its whole values.

use std::sync::{Arc, OnceLock};

use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::remote::Service;
use super::window::{self, WindowBlocks};
use super::{Broadcast, Error, Found, Needs, PublishedVersion, RawRecord, View};
use crate::layout::{Overflow, Pattern, Runs, ShortId};
use crate::reader::{
    ArchiveQuery, ArchiveReader, ArchivedBlocks, ByHeight, Detail, Kind, Message, Migrator,
    PublishedIds, Pushed, Snapshot, StoreError, StreamReader, stored, unless_gone,
};
use crate::state::StreamState;
use crate::streams::ChainOrder;
use crate::values::{Height, HeightRange, Id, Order};

/// Each height that has matching records, with those in chain order. A long search now and then gives a height with
/// none, up to which it is done.
pub(super) type Blocks = BoxStream<'static, Result<(Height, Vec<Message>), Error>>;

/// One stream, and the keys that are wanted of it.
#[derive(Clone)]
pub struct Source {
    pub reader: Arc<dyn StreamReader>,
    /// The stream's archive, where this process reads it itself. Otherwise `reader` asks whoever answers for it.
    pub archive: Option<Arc<dyn ArchiveReader>>,
    pub stream: Arc<str>,
    pub bucket: String,
    pub pattern: Pattern,
    pub order: ChainOrder,
    /// The stream is `transactions`, and only those are wanted that records of the query's other streams belong to.
    pub follows_others: bool,
    /// Without one, records come as they are stored.
    pub migrator: Option<Arc<Migrator>>,
    /// The reader also takes an archive's row groups as they are stored, if they are of this schema revision.
    pub packed_revision: Option<u32>,
    pub deployment: Option<PublishedVersion>,
    /// The service reads it for a DApp, and counts its subscribers in a way of its own.
    pub is_served: bool,
    pub broadcast: Option<Arc<Broadcast>>,
    /// The same as `reader`, but it may leave out the keys that do not match.
    matching: Arc<dyn StreamReader>,
    /// That of `pattern`, which takes a while to make for a large one.
    pattern_name: Arc<OnceLock<String>>,
    pub(super) narrowing: Option<Arc<Narrowing>>,
}

/// What [`Source::at_heights`] has made a source of.
pub(super) struct Narrowing {
    wider: Source,
    pub heights: Vec<Height>,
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
            archive: None,
            stream: reader.stream().into(),
            reader,
            bucket,
            pattern,
            order,
            follows_others: false,
            migrator: None,
            packed_revision: None,
            deployment: None,
            is_served: false,
            broadcast: None,
            pattern_name: Arc::default(),
            narrowing: None,
        }
    }

    /// All of a stream's records as they are stored, for a part of the publisher.
    #[cfg(feature = "publisher")]
    pub fn unfiltered(reader: Arc<dyn StreamReader>, order: ChainOrder) -> Self {
        let name = reader.stream().to_owned();
        Self::new(reader, name, Pattern::default(), order)
    }

    /// The same stream with other keys. It keeps nothing that was cached of the bucket's sequences.
    #[must_use]
    pub fn with_pattern(&self, pattern: Pattern) -> Self {
        let (matching, pattern_name) = (self.reader.filtered(&pattern), Arc::default());
        Self { matching, pattern, pattern_name, narrowing: None, ..self.clone() }
    }

    /// The same keys, but only of these few heights.
    #[must_use]
    pub fn at_heights(&self, heights: &[Height]) -> Self {
        let pattern = self.pattern.narrowed(0, heights.iter().map(Height::to_string).collect());
        let narrowing = Narrowing { wider: self.clone(), heights: heights.to_vec() };
        Self { narrowing: Some(narrowing.into()), ..self.with_pattern(pattern) }
    }

    pub(super) fn at_any_height(&self) -> &Self {
        self.narrowing.as_ref().map_or(self, |narrowing| &narrowing.wider)
    }

    pub(super) fn pattern_name(&self) -> &str {
        self.pattern_name.get_or_init(|| self.pattern.name())
    }

    /// `None` while the stream has no block, or has lost data that its publisher has yet to notice.
    pub async fn view(&self) -> Result<Option<View>, StoreError> {
        if let Some(service) = Service::of(self) {
            return service.view(self).await;
        }
        let committed = match self.reader.state().await {
            Ok((_, None)) | Err(StoreError::NoBucket(_)) => return Ok(None),
            committed => committed?,
        };
        let Snapshot { state, span, committed_at, lost_from, .. } =
            Snapshot::after(&*self.reader, committed, None).await?;
        let view = View::of(state, committed_at).filter(|_| lost_from.is_none());
        Ok(view.map(|view| View { sequence: span.last, ..view }))
    }

    /// The same, with the reason as an error where there is no view.
    pub async fn published_view(&self) -> Result<View, Error> {
        match self.view().await? {
            Some(view) => Ok(view),
            None => Err(self.absence().await),
        }
    }

    /// The heights that the stream answers for now.
    pub async fn held(&self) -> Result<HeightRange, Error> {
        Ok(self.published_view().await?.held())
    }

    /// Why there is no view.
    pub async fn absence(&self) -> Error {
        let absence = match &self.deployment {
            Some(deployment) => deployment.absence(self.bucket.clone()).await,
            None => Error::not_published(self.bucket.clone()),
        };
        match absence {
            Error::NotPublished { ref bucket, .. } => match self.has_lost_blocks().await {
                Ok(true) => Error::DataLost { bucket: bucket.clone() },
                Ok(false) => absence,
                Err(error) => error.into(),
            },
            absence => absence,
        }
    }

    /// Whether the checkpoint names blocks of which the bucket has no view.
    async fn has_lost_blocks(&self) -> Result<bool, StoreError> {
        let checkpoint = stored::checkpoint(&*self.reader).await?;
        let Some(checkpoint) = checkpoint.filter(|it| it.kept().is_some()) else {
            return Ok(false);
        };
        // A window that starts anew at a later height is empty for a moment, before its checkpoint says so.
        let state = unless_gone(self.intact_state().await)?.flatten();
        let is_behind = state.is_none_or(|state| state.published().serial < checkpoint.serial);
        Ok(is_behind && self.view().await?.is_none())
    }

    /// The stream's state now, unless the bucket has lost messages that the state vouches for.
    pub async fn intact_state(&self) -> Result<Option<StreamState>, StoreError> {
        let ((_, state), span) = tokio::try_join!(self.reader.state(), self.reader.span())?;
        Ok(state.filter(|state| !span.shows_purge(state)))
    }

    /// A future that is likely, not sure, to end when there is a newer view.
    pub async fn next_commit(&self) -> Result<BoxFuture<'static, ()>, StoreError> {
        match self.broadcast.as_ref().and_then(|broadcast| broadcast.next_view()) {
            Some(next_view) => Ok(next_view),
            None => self.reader.next_commit().await,
        }
    }

    /// The messages start with the view's own state, unless a newer one has replaced that.
    pub async fn pushed(&self, view: &View) -> Result<Option<Pushed>, StoreError> {
        self.matching.pushed(view.committed_at, !self.is_served).await
    }

    /// The error for heights that a job or the backfill keeps from being read.
    pub fn republishing(&self, view: &View, heights: HeightRange) -> Error {
        if let Some(heights) = view.published().archive_gaps().within(heights).next() {
            return Error::Backfilling { bucket: self.bucket.clone(), heights };
        }
        let after_loss = view.published().running_job().is_some_and(|job| job.work.mends_loss());
        Error::Republishing { bucket: self.bucket.clone(), heights, after_loss }
    }

    fn archive(&self) -> Arc<dyn ArchiveReader> {
        self.archive.clone().unwrap_or_else(|| self.reader.archive())
    }

    /// Which block the stream has at `height`, in the tier that a read would get it from. `None` if that is not known.
    pub(super) async fn block_id(
        &self,
        view: &View,
        height: Height,
    ) -> Result<Option<ShortId>, Error> {
        Ok(match view.is_archived(height) {
            true => self.archive().block_ids(HeightRange::single(height)).await?.pop(),
            false => {
                PublishedIds::new(self.reader.clone(), view.state.ids().clone()).get(height).await?
            }
        })
    }

    /// Which blocks the stream has at the start of `heights`, as far as one tier knows each.
    #[cfg(feature = "publisher")]
    pub async fn block_ids(
        &self,
        view: &View,
        heights: HeightRange,
    ) -> Result<Vec<ShortId>, Error> {
        if view.is_archived(heights.from) {
            let to = heights.to.min(view.kept.from - 1);
            return Ok(self.archive().block_ids(HeightRange::new(heights.from, to)).await?);
        }
        let mut stored = PublishedIds::new(self.reader.clone(), view.state.ids().clone());
        let mut ids = Vec::new();
        for height in heights.from..=heights.to {
            let Some(id) = stored.get(height).await? else { break };
            ids.push(id);
        }
        Ok(ids)
    }

    /// The matching records that lie in these runs of the bucket.
    pub fn in_runs(&self, runs: &Runs, heights: HeightRange, detail: Detail) -> WindowBlocks {
        let stored = ByHeight::new(&self.matching, runs, heights, detail);
        WindowBlocks::new(stored, self.pattern.clone(), self.order)
    }

    /// Reads heights that `view` has given as readable. The reader may stop after `enough` records.
    pub(super) fn blocks(
        &self,
        view: &View,
        heights: HeightRange,
        order: Order,
        enough: Option<usize>,
    ) -> Blocks {
        if let Some(recent) = view.recent_with(heights) {
            let blocks = recent.matching(heights, &self.pattern);
            return stream::iter(order.arrange(blocks.into_iter()).map(Ok)).boxed();
        }
        if view.is_archived(heights.from) {
            let query = ArchiveQuery {
                order,
                enough,
                only_keys: view.needs == Needs::Keys,
                packed_revision: self.packed_revision,
                ..ArchiveQuery::new(heights, self.pattern.clone())
            };
            return ArchivedBlocks::new(self.archive(), query).into_stream().err_into().boxed();
        }
        if view.needs == Needs::OneKey {
            let (reader, key) = (self.reader.clone(), self.pattern.to_string());
            let only = async move {
                let found = reader.record(&key).await?.filter(|it| it.kind == Kind::Record);
                Ok((heights.to, Vec::from_iter(found)))
            };
            return stream::once(only).boxed();
        }
        let (source, runs) = (self.clone(), view.runs_from(heights.from));
        let rising = move |heights| source.in_runs(&runs, heights, Detail::Values);
        match order {
            Order::OldestFirst => rising(heights).into_stream().err_into().boxed(),
            Order::NewestFirst => window::newest_first(heights, rising).err_into().boxed(),
        }
    }

    /// About how many bytes a record has once it is whole.
    pub fn weight(message: &Message) -> usize {
        let size = Overflow::pointed_to_by(&message.value)
            .map(|overflow| overflow.size.min(u32::MAX.into()) as usize);
        message.name.len() + size.unwrap_or(message.value.len())
    }

    /// Fetches and checks an oversized value, and migrates the record to the schema revision that is wanted.
    pub(super) async fn complete(&self, found: &mut Found) -> Result<(), StoreError> {
        let RawRecord { value, .. } = &mut found.record;
        if let Some(overflow) = Overflow::pointed_to_by(value) {
            match self.reader.object(&overflow.object).await? {
                Some(whole) if Id::sha256(&[&whole]) == overflow.sha256 => *value = whole,
                _ => found.is_damaged = true,
            }
        }
        self.migrate(found).await
    }

    pub(super) async fn migrate(&self, found: &mut Found) -> Result<(), StoreError> {
        if let Some(migrator) = self.migrator.as_ref().filter(|_| !found.is_damaged) {
            found.record.value = migrator.migrate(std::mem::take(&mut found.record.value)).await?;
        }
        Ok(())
    }
}
