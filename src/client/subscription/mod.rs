//! A subscription: records in chain order, progress, and corrections.

mod corrections;
mod follower;

use std::collections::VecDeque;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::future::BoxFuture;
use futures::{FutureExt, Stream, StreamExt};

use self::follower::{Batch, Follower};
use super::{Correction, Cursor, Error, RawRecord, Source};
use crate::records::{Height, Record};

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

/// A [`Stream`] of [`Event`]s. It reads only when it is polled, and waits while NATS is away.
///
/// It goes on after [`Error::NotARecord`] and [`Error::DamagedValue`], and ends after any other error.
#[must_use]
pub struct Subscription<R> {
    raw: RawSubscription,
    record: PhantomData<fn() -> R>,
}

impl<R> Subscription<R> {
    pub(super) fn typed(raw: RawSubscription) -> Self {
        Self { raw, record: PhantomData }
    }

    /// Ends the stream once all is delivered up to `height`.
    pub fn until(self, height: Height) -> Self {
        Self::typed(self.raw.until(height))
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

impl<R: Record> Stream for Subscription<R> {
    type Item = Result<Event<R>, Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let typed = |event| match event? {
            Event::Record(raw) => RawRecord::parse(&raw).map(Event::Record),
            Event::Progress(height) => Ok(Event::Progress(height)),
            Event::Correction(correction) => Ok(Event::Correction(correction)),
        };
        self.raw.poll_next_unpin(context).map(|event| event.map(typed))
    }
}

/// The same, with each value as it is stored.
pub struct RawSubscription {
    cursor: Cursor,
    last: Height,
    records: VecDeque<RawRecord>,
    /// The height that is whole once `records` are given out.
    completes: Option<Height>,
    work: Work,
}

enum Work {
    Idle(Box<Follower>),
    Reading(BoxFuture<'static, (Box<Follower>, Result<Batch, Error>)>),
    Ended,
}

impl RawSubscription {
    pub async fn open(source: Source, start: Start) -> Result<Self, Error> {
        let starts_at_first = matches!(start, Start::First);
        let cursor = follower::first_cursor(&source, start).await?;
        let work = Work::Idle(Box::new(Follower::new(source, starts_at_first)));
        Ok(Self { cursor, last: Height::MAX, records: VecDeque::new(), completes: None, work })
    }

    #[must_use]
    pub fn until(self, last: Height) -> Self {
        Self { last, ..self }
    }

    pub fn cursor(&self) -> &Cursor {
        &self.cursor
    }

    /// The cursor moves here and nowhere else, so that it is right after every event.
    fn give(&mut self) -> Option<Event<RawRecord>> {
        if let Some(correction) = self.cursor.owed.pop_front() {
            return Some(Event::Correction(correction));
        }
        if let Some(record) = self.records.pop_front() {
            self.cursor.note_given(&record.key);
            return Some(Event::Record(record));
        }
        self.cursor.reach(self.completes.take()?.saturating_add(1));
        let is_replaying =
            self.cursor.replay.first().is_some_and(|replay| replay.from <= self.last);
        self.cursor
            .height()
            .filter(|_| !is_replaying)
            .map(|height| Event::Progress(height.min(self.last)))
    }
}

impl Stream for RawSubscription {
    type Item = Result<Event<RawRecord>, Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = &mut *self;
        loop {
            if let Some(event) = this.give() {
                return Poll::Ready(Some(Ok(event)));
            }
            if let Work::Reading(reading) = &mut this.work {
                let (follower, batch) = ready!(reading.poll_unpin(context));
                this.work = Work::Idle(follower);
                match batch {
                    Ok(Batch::Cursor(cursor)) => this.cursor = *cursor,
                    Ok(Batch::Records { records, to }) => {
                        (this.records, this.completes) = (records.into(), Some(to))
                    }
                    Ok(Batch::End) => this.work = Work::Ended,
                    Err(error) => {
                        if !matches!(error, Error::DamagedValue { .. }) {
                            this.work = Work::Ended;
                        }
                        return Poll::Ready(Some(Err(error)));
                    }
                }
                continue;
            }
            let Work::Idle(mut follower) = std::mem::replace(&mut this.work, Work::Ended) else {
                return Poll::Ready(None);
            };
            let (cursor, last) = (this.cursor.clone(), this.last);
            this.work = Work::Reading(Box::pin(async move {
                let batch = follower.next(cursor, last).await;
                (follower, batch)
            }));
        }
    }
}
