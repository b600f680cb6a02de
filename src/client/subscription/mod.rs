//! A subscription: records in chain order, progress, and corrections.

mod follower;
mod mirror;
mod tip;

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::future::BoxFuture;
use futures::{FutureExt, Stream, StreamExt};

pub use self::follower::Standing;
use self::follower::{Batch, Follower};
pub use self::mirror::Mirror;
use super::sources::Sources;
use super::{Correction, Cursor, Error, RawRecord};
use crate::layout::height_of;
use crate::values::Height;

/// Progress is told after the block that passes this, which keeps a mirror's transactions small.
const PROGRESS_BYTES: usize = 1 << 20;

/// Where a subscription starts.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Start {
    /// At the lowest height that the stream has.
    First,
    /// At this height, which need not exist yet.
    Height(Height),
    /// With the next block that is published.
    Tip,
    /// Just after the last event that an earlier subscription gave out.
    Cursor(Box<Cursor>),
}

impl From<Cursor> for Start {
    fn from(cursor: Cursor) -> Self {
        Self::Cursor(Box::new(cursor))
    }
}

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

/// A [`Stream`] of [`Event`]s. It reads only a few megabytes ahead, and waits while NATS is away.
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

    /// Where it stands, just after the last event that it gave out.
    pub fn cursor(&self) -> &Cursor {
        self.raw.cursor()
    }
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
    /// Each with the place of its stream.
    records: VecDeque<(usize, RawRecord)>,
    /// The height that is whole once `records` are given out.
    completes: Option<Height>,
    /// The size of the records since the last `BlockEnd`, and the height of the last.
    given: (usize, Height),
    work: Work,
}

enum Step {
    Record(RawRecord),
    Correction(Correction),
    /// Every block that was begun is whole. During a replay, that is no progress.
    BlockEnd,
}

enum Work {
    Idle(Box<Follower>),
    Reading(BoxFuture<'static, (Box<Follower>, Result<Batch, Error>)>),
    Ended,
}

impl RawSubscription {
    pub async fn open(sources: Sources, start: Start) -> Result<Self, Error> {
        let starts_at_first = matches!(start, Start::First);
        let cursor = follower::first_cursor(&sources, start).await?;
        let work = Work::Idle(Box::new(Follower::new(sources, starts_at_first)));
        Ok(Self {
            cursor,
            last: Height::MAX,
            records: VecDeque::new(),
            completes: None,
            given: (0, 0),
            work,
        })
    }

    #[must_use]
    pub fn until(self, last: Height) -> Self {
        Self { last, ..self }
    }

    pub fn cursor(&self) -> &Cursor {
        &self.cursor
    }

    /// The cursor moves here and nowhere else, so that it is right after every step.
    fn give(&mut self) -> Option<Step> {
        if let Some(correction) = self.cursor.owed.pop_front() {
            return Some(Step::Correction(correction));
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
            return Some(Step::Record(record));
        } else {
            self.completes.take()?
        };
        self.given = (0, 0);
        self.cursor.reach(whole.saturating_add(1));
        Some(Step::BlockEnd)
    }

    fn progress(&self) -> Option<Height> {
        let is_replaying =
            self.cursor.replay.first().is_some_and(|replay| replay.from <= self.last);
        self.cursor.height().filter(|_| !is_replaying).map(|height| height.min(self.last))
    }

    fn poll_step(&mut self, context: &mut Context<'_>) -> Poll<Option<Result<Step, Error>>> {
        loop {
            if let Some(step) = self.give() {
                return Poll::Ready(Some(Ok(step)));
            }
            if let Work::Reading(reading) = &mut self.work {
                let (follower, batch) = ready!(reading.poll_unpin(context));
                self.work = Work::Idle(follower);
                match batch {
                    Ok(Batch::Cursor(cursor)) => self.cursor = *cursor,
                    Ok(Batch::Records { records, to, cursor }) => {
                        if let Some(cursor) = cursor {
                            self.cursor = *cursor;
                        }
                        (self.records, self.completes) = (records.into(), Some(to))
                    }
                    Ok(Batch::End) => self.work = Work::Ended,
                    Err(error) => {
                        if !matches!(error, Error::DamagedValue { .. }) {
                            self.work = Work::Ended;
                        }
                        return Poll::Ready(Some(Err(error)));
                    }
                }
                continue;
            }
            let Work::Idle(mut follower) = std::mem::replace(&mut self.work, Work::Ended) else {
                return Poll::Ready(None);
            };
            let (cursor, last) = (self.cursor.clone(), self.last);
            self.work = Work::Reading(Box::pin(async move {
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
            let event = match ready!(self.poll_step(context)?) {
                Some(Step::Record(record)) => Some(Event::Record(record)),
                Some(Step::Correction(correction)) => Some(Event::Correction(correction)),
                Some(Step::BlockEnd) => self.progress().map(Event::Progress),
                None => return Poll::Ready(None),
            };
            if event.is_some() {
                return Poll::Ready(event.map(Ok));
            }
        }
    }
}
