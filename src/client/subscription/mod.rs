//! A subscription: records in chain order, progress, and corrections.

#[cfg(feature = "publisher")]
mod broadcast;
mod follower;
mod lists;
mod mirror;
mod start;
mod tip;

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::future::BoxFuture;
use futures::{FutureExt, Stream, StreamExt};

#[cfg(feature = "publisher")]
pub use self::broadcast::follow_for_all;
use self::follower::{Fetched, Follower};
pub use self::mirror::Mirror;
pub use self::start::{Standing, Start};
use super::{Correction, Cursor, Error, RawRecord};
use crate::batches::Sources;
use crate::layout::{KeptList, height_of};
use crate::values::{Height, HeightRange};

/// Progress is told after the block that passes this, which keeps a mirror's transactions small.
const PROGRESS_BYTES: usize = 1 << 20;

/// What a subscription gives out.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event<R> {
    /// The next record. Each comes once and in chain order, apart from those that follow a correction.
    Record(R),
    /// All is delivered up to this height, also if the filter matched nothing.
    Progress(Height),
    /// Heights that were delivered wrong.
    Correction(Correction),
}

/// A [`Stream`] of [`Event`]s. It reads only a few megabytes ahead, and waits while NATS or the service is away.
///
/// It goes on after [`Error::NotARecord`] and [`Error::DamagedValue`], and ends after any other error.
#[must_use]
pub struct Subscription<R> {
    raw: RawSubscription,
    read: Read<R>,
}

/// `None` leaves the record out.
type Read<R> = Box<dyn Fn(RawRecord) -> Result<Option<R>, Error> + Send + Sync>;

impl<R: 'static> Subscription<R> {
    pub(super) fn new(raw: RawSubscription, read: fn(RawRecord) -> Result<R, Error>) -> Self {
        Self::selecting(raw, move |record| read(record).map(Some))
    }

    pub(super) fn selecting(
        raw: RawSubscription,
        read: impl Fn(RawRecord) -> Result<Option<R>, Error> + Send + Sync + 'static,
    ) -> Self {
        Self { raw, read: Box::new(read) }
    }
}

impl<R> Subscription<R> {
    /// Ends the stream once all is delivered up to `height`.
    pub fn until(self, height: Height) -> Self {
        Self { raw: self.raw.until(height), ..self }
    }

    /// Has each correction reach from its first height to the last that was delivered, after which all of that
    /// comes again in order. A consumer whose state depends on the order of records, or that can only roll back,
    /// needs this. Call it before the first event.
    pub fn rewind(self) -> Self {
        Self { raw: self.raw.rewinding(), ..self }
    }

    /// Where it stands, just after the last event that it gave out.
    pub fn cursor(&self) -> &Cursor {
        self.raw.cursor()
    }
}

/// The service passes on to its subscribers what a subscription would otherwise only log.
#[cfg(feature = "publisher")]
impl<R> Subscription<R> {
    /// Has it fail, and not wait, if a bucket has lost data or the archive does not answer. Call it before the
    /// first event.
    pub(crate) fn failing_at_an_outage(mut self) -> Self {
        if let Fetching::Idle(follower) = &mut self.raw.fetching {
            follower.fails_at_an_outage = true;
        }
        self
    }

    pub(crate) fn keeping_list(self) -> Self {
        Self { raw: self.raw.keeping_list(), ..self }
    }

    pub(crate) fn take_missed(&mut self) -> Option<HeightRange> {
        self.raw.missed.take()
    }
}

/// What a subscriber is told of delivered heights that changed, and that cannot be given again.
pub(crate) fn missed_correction(heights: HeightRange) -> String {
    format!(
        "a job or a new filter has changed {heights}, which expired before this subscription could be corrected"
    )
}

impl<R> std::fmt::Debug for Subscription<R> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Subscription").field("cursor", self.cursor()).finish_non_exhaustive()
    }
}

impl<R> Stream for Subscription<R> {
    type Item = Result<Event<R>, Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            let event = match ready!(self.raw.poll_next_unpin(context)?) {
                Some(Event::Record(raw)) => (self.read)(raw)?.map(Event::Record),
                Some(Event::Progress(height)) => Some(Event::Progress(height)),
                Some(Event::Correction(correction)) => Some(Event::Correction(correction)),
                None => return Poll::Ready(None),
            };
            if event.is_some() {
                return Poll::Ready(event.map(Ok));
            }
        }
    }
}

/// The same, with each value as it is stored.
pub struct RawSubscription {
    cursor: Cursor,
    last: Height,
    rewinds: bool,
    /// Delivered heights that changed, and expired before they could be corrected.
    missed: Option<HeightRange>,
    /// Each with the place of its stream.
    records: VecDeque<(usize, RawRecord)>,
    /// The height that is whole once `records` are given out.
    completes: Option<Height>,
    /// The size of the records since the last `BlockEnd`, and the height of the last.
    given: (usize, Height),
    fetching: Fetching,
}

enum Given {
    Record(RawRecord),
    Correction(Correction),
    /// Every block that was begun is whole. During a replay, that is no progress.
    BlockEnd,
}

enum Fetching {
    Idle(Box<Follower>),
    Busy(BoxFuture<'static, (Box<Follower>, Result<Fetched, Error>)>),
    Ended,
}

impl RawSubscription {
    pub async fn open(sources: Sources, start: Start) -> Result<Self, Error> {
        let starts_at_first = matches!(start, Start::First);
        let cursor = start::first_cursor(&sources, start).await?;
        let fetching = Fetching::Idle(Box::new(Follower::new(sources, starts_at_first)));
        Ok(Self {
            cursor,
            last: Height::MAX,
            records: VecDeque::new(),
            completes: None,
            given: (0, 0),
            fetching,
            rewinds: false,
            missed: None,
        })
    }

    #[must_use]
    pub fn until(self, last: Height) -> Self {
        Self { last, ..self }
    }

    /// Has each correction reach up to the last height that was delivered.
    #[must_use]
    pub fn rewinding(mut self) -> Self {
        self.cursor.rewind();
        Self { rewinds: true, ..self }
    }

    /// Has its cursor keep the filters' values, so that it can go on under others at little cost.
    #[cfg(feature = "publisher")]
    #[must_use]
    pub fn keeping_list(mut self) -> Self {
        self.cursor.list.get_or_insert_default();
        self
    }

    pub fn cursor(&self) -> &Cursor {
        &self.cursor
    }

    /// The cursor moves here and nowhere else, so that it is right after every step.
    fn give(&mut self) -> Option<Given> {
        if let Some(correction) = self.cursor.owed.pop_front() {
            if let Some(KeptList { corrected_below, .. }) = &mut self.cursor.list {
                *corrected_below = correction.to.saturating_add(1).max(*corrected_below);
            }
            return Some(Given::Correction(correction));
        }
        let (bytes, height) = self.given;
        let ends_part = |(_, next): &(usize, RawRecord)| {
            bytes >= PROGRESS_BYTES && height_of(&next.key) > height
        };
        let whole = if self.records.front().is_some_and(ends_part) {
            height
        } else if let Some((place, record)) = self.records.pop_front() {
            self.given = (
                bytes + record.key.len() + record.value.len(),
                self.cursor.note_given(place, &record.key),
            );
            return Some(Given::Record(record));
        } else {
            self.completes.take()?
        };
        self.given = (0, 0);
        self.cursor.reach(whole.saturating_add(1));
        Some(Given::BlockEnd)
    }

    fn progress(&self) -> Option<Height> {
        let is_replaying =
            self.cursor.replay.first().is_some_and(|replay| replay.from <= self.last);
        let is_whole = !is_replaying && !self.is_searching();
        self.cursor.height().filter(|_| is_whole).map(|height| height.min(self.last))
    }

    fn is_searching(&self) -> bool {
        let mut searches = self.cursor.list.iter().flat_map(|list| &list.searches);
        searches.any(|search| search.concerns(self.last))
    }

    fn poll_given(&mut self, context: &mut Context<'_>) -> Poll<Option<Result<Given, Error>>> {
        loop {
            if let Some(given) = self.give() {
                return Poll::Ready(Some(Ok(given)));
            }
            if let Fetching::Busy(reading) = &mut self.fetching {
                let (follower, batch) = ready!(reading.poll_unpin(context));
                self.fetching = Fetching::Idle(follower);
                match batch {
                    Ok(Fetched::Cursor { cursor, missed }) => {
                        missed.inspect(|missed| tracing::warn!("{}", missed_correction(*missed)));
                        self.missed =
                            missed.into_iter().chain(self.missed).reduce(HeightRange::hull);
                        let was_searching = self.is_searching();
                        self.cursor = *cursor;
                        if self.rewinds {
                            self.cursor.rewind();
                        }
                        // No progress was told during the search.
                        if was_searching && !self.is_searching() {
                            self.completes = self.cursor.height();
                        }
                    }
                    Ok(Fetched::Records { records, to }) => {
                        (self.records, self.completes) = (records.into(), Some(to))
                    }
                    Ok(Fetched::End) => self.fetching = Fetching::Ended,
                    Err(error) => {
                        if !matches!(error, Error::DamagedValue { .. }) {
                            self.fetching = Fetching::Ended;
                        }
                        return Poll::Ready(Some(Err(error)));
                    }
                }
                continue;
            }
            let Fetching::Idle(mut follower) =
                std::mem::replace(&mut self.fetching, Fetching::Ended)
            else {
                return Poll::Ready(None);
            };
            let (cursor, last) = (self.cursor.clone(), self.last);
            self.fetching = Fetching::Busy(Box::pin(async move {
                let batch = follower.next(cursor, last).await;
                (follower, batch)
            }));
        }
    }
}

impl Stream for RawSubscription {
    type Item = Result<Event<RawRecord>, Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            let event = match ready!(self.poll_given(context)?) {
                Some(Given::Record(record)) => Some(Event::Record(record)),
                Some(Given::Correction(correction)) => Some(Event::Correction(correction)),
                Some(Given::BlockEnd) => self.progress().map(Event::Progress),
                None => return Poll::Ready(None),
            };
            if event.is_some() {
                return Poll::Ready(event.map(Ok));
            }
        }
    }
}
