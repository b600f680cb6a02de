//! Fetches what a subscription gives out next.
//!
//! A follower takes views of its streams, brings the cursor up to them, and reads all that they make readable. Then it
//! waits for newer views. It gets those by asking NATS, from the messages that NATS pushes to its [`Tip`], from a
//! broadcast that serves many subscriptions, or from a service's URL.

use std::mem::take;
use std::time::Duration;

use futures::future::{BoxFuture, join_all, select_all, try_join_all};
use tokio::time::{Instant, sleep, timeout};

use super::lists::{self, ListReads, Searched};
use super::tip::Tip;
use crate::batches::remote::{Service, Views};
use crate::batches::{BatchReader, BatchSize, Found, NotRead, Presence, Source, Sources, View};
use crate::client::{Error, RawRecord, corrections};
use crate::layout::Cursor;
use crate::util::Retry;
use crate::values::{Height, HeightRange, Order};

/// How often the streams are looked at when no commit is overheard.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// How long a subscription goes on asking, when its streams could not be pushed.
const PUSH_RETRY_PAUSE: Duration = Duration::from_secs(10);

pub(super) enum Fetched {
    /// The cursor, brought up to newer views. It may owe corrections now.
    Cursor {
        cursor: Box<Cursor>,
        /// Heights that changed, and expired before they could be corrected.
        missed: Option<HeightRange>,
    },
    /// All that is left of the wanted heights up to `to`, each record with the place of its stream.
    Records {
        records: Vec<(usize, RawRecord)>,
        to: Height,
    },
    End,
}

/// The half of a subscription that reads. It never moves the cursor: it hands back what it has fetched, and
/// the subscription moves the cursor as it gives that out.
pub(super) struct Follower {
    sources: Sources,
    /// It reads by the views that the cursor has been brought up to.
    reader: Option<BatchReader>,
    /// They go by the same views.
    list_reads: ListReads,
    /// The cursor has the name of today's filters, or gets it when its search ends.
    is_renamed: bool,
    /// NATS gave those views when asked, and nothing has been read since.
    is_up_to_date: bool,
    /// The next views must come from NATS, since a broadcast's may be the same as the last.
    must_ask: bool,
    /// The service is to wait until it has views that are newer than the last.
    awaits_newer: bool,
    /// Made before the views were taken, so that no commit is missed.
    next_commits: Vec<BoxFuture<'static, ()>>,
    /// The [`View::floor`] of each stream.
    floors: Vec<(Height, u64)>,
    /// The subscription starts at whichever height is the lowest when it first reads.
    starts_at_first: bool,
    presence: Vec<Presence>,
    /// While there is one, it gives the views.
    tip: Option<Tip>,
    next_push_try: Instant,
    retry: Retry,
    pub fails_at_an_outage: bool,
    has_told_of_loss: bool,
    /// The last fetch failed, and the next must not meet the same error at once.
    has_failed: bool,
}

impl Follower {
    pub fn new(sources: Sources, starts_at_first: bool) -> Self {
        let presence =
            |source: &Source| Some(source.deployment.as_ref()?.show_presence(&source.stream));
        Self {
            presence: sources.iter().filter(|it| !it.is_served).filter_map(presence).collect(),
            floors: vec![(0, 0); sources.len()],
            sources,
            starts_at_first,
            reader: None,
            list_reads: ListReads::default(),
            is_renamed: false,
            is_up_to_date: false,
            must_ask: false,
            awaits_newer: false,
            next_commits: Vec::new(),
            tip: None,
            next_push_try: Instant::now(),
            retry: Retry::up_to(POLL_INTERVAL),
            fails_at_an_outage: false,
            has_told_of_loss: false,
            has_failed: false,
        }
    }

    /// The views that the last fetch went by.
    pub fn views(&self) -> &[View] {
        self.reader.as_ref().map_or(&[], BatchReader::views)
    }

    /// Waits for the next thing to give out, however long NATS or the archive is away.
    pub async fn next(&mut self, cursor: Cursor, last: Height) -> Result<Fetched, Error> {
        if take(&mut self.has_failed) {
            sleep(POLL_INTERVAL).await;
        }
        loop {
            let error = match self.step(&cursor, last).await {
                Ok(Some(fetched)) => return Ok(fetched),
                Ok(None) => continue,
                Err(NotRead::Yet(error)) => {
                    // Streams that are on different forks agree only after one of them has committed.
                    if matches!(error, Error::NotReached { .. }) {
                        self.wait_for_any_commit().await;
                    }
                    self.ask_next();
                    continue;
                }
                Err(NotRead::Failed(error)) => error,
            };
            self.start_anew();
            let is_outage = self.fails_at_an_outage && error.of_archive().is_some();
            if is_outage || !matches!(error, Error::Unavailable { .. }) {
                self.has_failed = true;
                return Err(error);
            }
            self.retry.warn_and_wait(format!("{error}; the subscription waits")).await;
        }
    }

    fn ask_next(&mut self) {
        (self.reader, self.tip, self.must_ask) = (None, None, true);
    }

    /// Forgets all that it knew of the buckets.
    fn start_anew(&mut self) {
        self.ask_next();
        self.next_commits.clear();
        self.floors.fill((0, 0));
        self.sources.forget();
    }

    /// `None` if it has nothing to give yet.
    async fn step(&mut self, cursor: &Cursor, last: Height) -> Result<Option<Fetched>, NotRead> {
        let Some(reader) = &mut self.reader else { return self.take_views(cursor, last).await };
        let start = reader.held().from;
        if self.starts_at_first && cursor.is_untouched() && cursor.start < start {
            let cursor = Box::new(Cursor { start, next: start, ..cursor.clone() });
            return Ok(Some(Fetched::Cursor { cursor, missed: None }));
        }
        match self.list_reads.search(&self.sources, reader.views(), cursor, last).await? {
            Searched::NotDue => {}
            Searched::Blocked(heights) => {
                self.must_ask = true;
                return Ok(self.wait_for_views(cursor, heights).await.map(|()| None)?);
            }
            Searched::Moved(cursor, missed) => {
                self.is_up_to_date = false;
                self.retry.reset();
                return Ok(Some(Fetched::Cursor { cursor, missed }));
            }
        }
        let Some(wanted) = cursor.wanted().overlap(HeightRange::new(0, last)) else {
            if cursor.start > last {
                reader.check_kept(last)?;
            }
            if self.is_up_to_date {
                return Ok(Some(Fetched::End));
            }
            // A stranger may have replaced a record before it was read, which only a newer view shows.
            self.ask_next();
            return Ok(None);
        };
        reader.check_kept(wanted.from)?;
        if reader.readable(wanted).is_none() {
            self.retry.reset();
            return Ok(self.wait_for_views(cursor, wanted).await.map(|()| None)?);
        }
        self.is_up_to_date = false;
        let replay = self.list_reads.replay(&self.sources, reader.views(), cursor, (wanted, last));
        let batch = match replay.await? {
            Some(batch) => batch,
            None => reader.read(wanted, BatchSize::USUAL).await?,
        };
        self.retry.reset();

        let (mut records, mut to) = (Vec::new(), batch.heights.to);
        for (height, mut found) in batch.blocks {
            let place_of =
                |place, key| Some((place, self.sources.get::<usize>(place)?.order.place_of(key)));
            if let Some(given) =
                cursor.last_given_of(height).and_then(|(at, key)| place_of(at, key))
            {
                let is_new = |it: &Found| {
                    (it.place, self.sources[it.place].order.place_of(&it.record.key)) > given
                };
                found.retain(is_new);
            }
            // What lies before a value that cannot be fetched is delivered first.
            if height > wanted.from && found.iter().any(|it| it.is_damaged) {
                to = height - 1;
                break;
            }
            for found in found {
                records.push((found.place, found.whole()?));
            }
        }
        Ok(Some(Fetched::Records { records, to }))
    }

    /// Gives up the views, in which `wanted` cannot be read, and waits until newer ones are worth taking.
    async fn wait_for_views(&mut self, cursor: &Cursor, wanted: HeightRange) -> Result<(), Error> {
        let Some(reader) = self.reader.take().filter(|_| self.tip.is_none()) else { return Ok(()) };
        if Service::of(&self.sources[0]).is_some() {
            // The service waits only for the heights that the cursor wants next.
            if self.must_ask {
                sleep(POLL_INTERVAL).await;
            }
            self.awaits_newer = true;
            return Ok(());
        }
        let views = reader.views();
        let may_be_pushed = self.sources.iter().all(|source| source.broadcast.is_none());
        if may_be_pushed && Tip::is_reached(views, cursor) && self.next_push_try <= Instant::now() {
            let shown: Vec<_> = self.presence.iter().map(Presence::show_otherwise).collect();
            if let Some(tip) = Tip::open(&self.sources, views.to_vec(), shown).await? {
                self.start_anew();
                (self.tip, self.next_push_try) = (Some(tip), Instant::now() + POLL_INTERVAL);
                return Ok(());
            }
            self.next_push_try = Instant::now() + PUSH_RETRY_PAUSE;
        }
        for (floor, view) in self.floors.iter_mut().zip(views) {
            let next_block = view.published().next_block();
            if next_block <= wanted.from && view.has_nothing_from(next_block) {
                *floor = (next_block, view.committed_at);
            }
        }
        // All that lack the height have to commit before it is worth looking again.
        let lacking = views.iter().map(|view| view.readable(wanted, Order::OldestFirst).is_none());
        let awaited = self.next_commits.drain(..).zip(lacking).filter(|(_, lacks)| *lacks);
        let awaited = join_all(awaited.map(|(commit, _)| commit));
        drop(reader);
        let _ = timeout(POLL_INTERVAL, awaited).await;
        Ok(())
    }

    async fn wait_for_any_commit(&mut self) {
        if !self.next_commits.is_empty() {
            let _ = timeout(POLL_INTERVAL, select_all(self.next_commits.drain(..))).await;
        }
    }

    /// Takes newer views, and gives the cursor as of those.
    async fn take_views(
        &mut self,
        cursor: &Cursor,
        last: Height,
    ) -> Result<Option<Fetched>, NotRead> {
        let mut cursor = Box::new(cursor.clone());
        self.list_reads = ListReads::default();
        if let Some(tip) = &mut self.tip {
            let Some(views) = tip.next(&self.sources, &cursor, last).await? else {
                self.ask_next();
                return Ok(None);
            };
            // Pushed views differ from the last only by new blocks, so there is nothing to correct.
            for (place, (source, view)) in self.sources.iter().zip(&views).enumerate() {
                let seen = cursor.seen_mut(place);
                *seen = corrections::seen(source, view, Some(seen)).await?;
            }
            self.reader = Some(BatchReader::at(self.sources.clone(), views));
            self.is_up_to_date = false;
            return Ok(Some(Fetched::Cursor { cursor, missed: None }));
        }

        self.next_commits = try_join_all(self.sources.iter().map(Source::next_commit)).await?;
        let which = match (take(&mut self.must_ask), take(&mut self.awaits_newer)) {
            (true, _) => Views::UpToDate,
            (false, true) => Views::Newer,
            (false, false) => Views::Shared,
        };
        let (views, answer) = match Service::of(&self.sources[0]) {
            Some(service) => {
                let answer = service.follow(&self.sources, &cursor, last, which).await?;
                (answer.views.clone(), Some(answer))
            }
            None => (self.sources.views_for(&cursor, which != Views::UpToDate).await?, None),
        };
        if let Some(absent) = views.iter().position(Option::is_none) {
            return Ok(self.wait_for_stream(absent).await.map(|()| None)?);
        }
        let mut views: Vec<View> = views.into_iter().flatten().collect();
        let rename = || lists::rename(&mut cursor, &self.sources, &views);
        let unfiltered = (!self.is_renamed).then(rename).flatten();
        let caught_up = self.sources.bring_up_to(&views, &mut cursor).await?;
        if caught_up.is_restored {
            self.start_anew();
        }
        views.iter_mut().zip(&self.floors).for_each(|(view, floor)| view.floor = *floor);
        self.is_up_to_date = views.iter().all(|view| view.recent.is_none());
        self.reader = Some(BatchReader::at(self.sources.clone(), views).continuing(answer));
        (self.has_told_of_loss, self.is_renamed) = (false, true);
        Ok(Some(Fetched::Cursor { cursor, missed: unfiltered.or(caught_up.missed) }))
    }

    /// Waits a while for a stream that has no view, unless it will never have one again.
    async fn wait_for_stream(&mut self, place: usize) -> Result<(), Error> {
        match self.sources[place].absence().await {
            retired @ Error::Retired { .. } => return Err(retired),
            lost @ Error::DataLost { .. } if self.fails_at_an_outage => return Err(lost),
            lost @ Error::DataLost { .. }
                if !std::mem::replace(&mut self.has_told_of_loss, true) =>
            {
                tracing::warn!("{lost}; the subscription waits");
            }
            _ => {}
        }
        self.wait_for_any_commit().await;
        self.start_anew();
        Ok(())
    }
}
