//! Reads for a Rust client: its streams' views, and then confirmed batches as of those, under the limits of a subscription.

use std::sync::Arc;
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use tokio::time::{Instant, timeout};

use super::filters::Filter;
use super::{RemoteAnswer, only_frame};
use crate::batches::remote::{BatchesRequest, Head, SentView, Stop, Views};
use crate::batches::{BatchReader, BatchSize, Needs, NotRead, Source, Sources, View};
use crate::client::{Client, Error};
use crate::layout::{Cursor, Seen};
use crate::reader::ArchiveQuery;
use crate::reader::remote::frame::{self, SentRecord};
use crate::serve::Service;
use crate::serve::limits::{Allowance, Held, MAX_WORK, Resource};
use crate::serve::presence::Present;
use crate::serve::problem::{Code, Problem};
use crate::serve::sender::Parts;
use crate::serve::turns::{SILENT_TURN, Turn};
use crate::streams::{self, ChainOrder};
use crate::values::{HeightRange, Order};

/// How long a request waits for newer views, and how often it looks when no commit is overheard.
const MAX_WAIT_FOR_VIEWS: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// A search for a few records then gives what it has.
const MAX_SEARCH_TIME: Duration = Duration::from_secs(3);
const MAX_STREAMS: usize = 16;

pub struct Batches {
    allowance: Allowance,
    sources: Sources,
    request: BatchesRequest,
    /// Set once the views are sent.
    reader: Option<BatchReader>,
    /// The heights that have yet to be sent.
    left: Option<HeightRange>,
    has_ended: bool,
    turn: Option<Turn>,
    _counted: (Held, Option<Present>, Vec<Arc<Filter>>),
}

impl Batches {
    pub fn open(
        service: &Service,
        allowance: &Allowance,
        client: &Client,
        mut request: BatchesRequest,
    ) -> Result<RemoteAnswer, Problem> {
        let asked = &mut request.streams;
        if asked.len() > MAX_STREAMS || asked.iter().all(|it| it.follows_others) {
            return Err(Problem::bad(format!("a request has 1 to {MAX_STREAMS} streams")));
        } else if request.heights.is_some() && client.api_version() != service.version {
            return Err(Problem::bad(format!("it gives only API version {}", service.version)));
        } else if request.needs == Needs::Nothing {
            return Err(Problem::bad("it gives only what is confirmed"));
        }
        let counted = allowance.take_subscription(0)?;
        let mut filters = Vec::new();
        for asked in asked.iter_mut() {
            filters.push(match (asked.filter.take(), asked.filter_name.take()) {
                (None, Some(name)) => service.filters.named(&name),
                (text, _) => {
                    Some(service.filters.written(text.as_deref().unwrap_or("*"), allowance)?)
                }
            });
        }
        let Some(filters) = filters.into_iter().collect::<Option<Vec<_>>>() else {
            return only_frame(&Head::UnknownFilter).map(RemoteAnswer::Frame);
        };
        let mut sources = Vec::<Source>::new();
        for (asked, filter) in asked.iter_mut().zip(&filters) {
            let is_one_key = filter
                .pattern
                .tokens()
                .iter()
                .all(|it| it.as_ref().is_some_and(|it| it.len() == 1));
            if sources.iter().any(|earlier| *earlier.stream == asked.stream)
                || (request.needs == Needs::OneKey && !is_one_key)
            {
                return Err(Problem::bad("a request has each stream once, and a key is whole"));
            }
            let mut source =
                client.source_named(&asked.stream)?.with_pattern(filter.pattern.clone());
            if let Some(heights) = asked.only_heights.take() {
                if heights.len() > ArchiveQuery::MAX_SET_VALUES {
                    return Err(Problem::bad("a request names too many single heights"));
                }
                source = source.at_heights(&heights);
            }
            source.order = streams::named(&asked.stream).map_or(ChainOrder::USUAL, |it| it.order);
            source.follows_others = asked.follows_others;
            source.packed_revision = asked.packed_revision;
            sources.push(source);
        }
        let is_subscriber = asked.iter().any(|it| it.seen.is_some());
        let present =
            is_subscriber.then(|| service.presence.enter(asked.iter().map(|it| &*it.stream)));
        Ok(RemoteAnswer::Batches(Box::new(Self {
            allowance: allowance.clone(),
            sources: Sources::unchecked(sources),
            reader: None,
            left: request.heights.and_then(HeightRange::non_empty),
            has_ended: false,
            turn: None,
            request,
            _counted: (counted, present, filters),
        })))
    }

    /// The first frame.
    async fn views(&mut self) -> Result<Vec<u8>, Problem> {
        let views = self.wait_for_views().await?;
        let sent = views.iter().zip(&self.request.streams).map(|(view, asked)| {
            view.as_ref().map(|view| SentView::of(view, asked.seen.as_ref())).transpose()
        });
        let head = Head::Views(sent.collect::<Result<_, _>>().map_err(failed)?);
        self.reader = views.into_iter().collect::<Option<Vec<_>>>().map(|views| {
            let reader = BatchReader::at(self.sources.clone(), views);
            reader.in_order(self.request.order).needing(self.request.needs)
        });
        self.has_ended = self.readable().is_none();
        frame::encode(&head, &[], self.has_ended).map_err(failed)
    }

    /// Waits as a subscription over NATS does: until all streams that lack the next height have committed, or for a
    /// second. Then any view that the client has not seen is worth sending.
    async fn wait_for_views(&mut self) -> Result<Vec<Option<View>>, Problem> {
        let seen = self.request.streams.iter().map(|it| it.seen.clone().unwrap_or_default());
        let seen: Vec<Seen> = seen.collect();
        let cursor = Cursor::new("", "", 0, self.left.map_or(0, |left| left.from), seen.clone());
        let (due, mut has_waited) = (Instant::now() + MAX_WAIT_FOR_VIEWS, false);
        let wanted = self.left.filter(|_| self.request.views == Views::Newer);
        let (sources, may_share) = (&self.sources, self.request.views != Views::UpToDate);
        loop {
            let take = async {
                let awaited = if wanted.is_some() { &**sources } else { &[] };
                let commits = try_join_all(awaited.iter().map(Source::next_commit)).await?;
                Ok::<_, Error>((commits, sources.views_for(&cursor, may_share).await?))
            };
            let (commits, views) = timeout(MAX_WORK, take).await.map_err(|_| too_slow())??;
            let all = views.iter().map(Option::as_ref).collect::<Option<Vec<_>>>();
            let Some((wanted, all)) = wanted.zip(all).filter(|_| Instant::now() < due) else {
                return Ok(views);
            };
            let is_new = |at: usize| !all[at].is_as_seen(&seen[at]);
            let lacks = |at: usize| all[at].readable(wanted, Order::OldestFirst).is_none();
            let awaited =
                commits.into_iter().enumerate().filter(|(at, _)| lacks(*at) && !is_new(*at));
            let awaited: Vec<_> = awaited.map(|(_, commit)| commit).collect();
            if awaited.is_empty() || (has_waited && (0..all.len()).any(is_new)) {
                return Ok(views);
            }
            drop(views);
            has_waited = timeout(POLL_INTERVAL, join_all(awaited)).await.is_err() || has_waited;
        }
    }

    fn readable(&self) -> Option<HeightRange> {
        self.reader.as_ref()?.readable(self.left?)
    }

    /// A page or a point read must not queue behind long reads of history. It counts as a slow request does.
    fn is_short(&self) -> bool {
        let is_one_block = self.request.heights.is_some_and(|heights| heights.len() == 1);
        self.request.enough.is_some() || is_one_block
    }

    async fn take_turn(&mut self, heights: HeightRange) {
        let views = self.reader.as_ref().map_or(&[][..], BatchReader::views);
        let pool = match self.is_short() {
            true => Resource::SlowRequests,
            false => Turn::pool_for(views.iter().any(|view| view.is_archived(heights.from))),
        };
        if views.iter().all(|view| view.recent_with(heights).is_some()) {
            self.turn = None;
        } else if self.turn.as_ref().is_none_or(|turn| turn.is_over(&self.allowance, pool)) {
            self.rest();
            self.turn = Some(Turn::take(&self.allowance, pool).await);
        }
    }

    /// The next frame of records, with the room that it takes.
    async fn batch(&mut self) -> Result<(Vec<u8>, Option<Held>), Stop> {
        let mut set_aside: Option<Held> = None;
        loop {
            let (left, readable) = self.left.zip(self.readable()).ok_or(Stop::Disturbed)?;
            self.take_turn(readable).await;
            let (items, order) = (self.request.enough, self.request.order);
            let deadline = items.map(|_| Instant::now() + MAX_SEARCH_TIME);
            let reader = self.reader.as_mut().ok_or(Stop::Disturbed)?;
            let usual = BatchSize::USUAL;
            // Packed row groups get no smaller on the wire, and a slow link must bring each frame in time.
            let max_bytes = if self.sources.takes_packed() { usual.bytes } else { usual.max_bytes };
            let read = reader.read(left, BatchSize { items, deadline, max_bytes, ..usual });
            let batch = timeout(SILENT_TURN, read).await.map_err(|_| too_slow())??;

            let end = order.end(batch.heights);
            let rest = order.after(left, end).filter(|_| items.is_none());
            let is_last = rest.and_then(|rest| reader.readable(rest)).is_none();
            let records = batch.blocks.into_iter().flat_map(|(_, found)| found);
            let records: Vec<_> = records.map(SentRecord::from).collect();
            let frame = encode(Head::Batch(end), records, is_last).await?;

            let (pool, bytes) = (Allowance::pool_for_batch(frame.len()), frame.len());
            let room = set_aside.take().filter(|room| room.amount >= bytes);
            if let Some(room) = room.or_else(|| self.allowance.try_take(pool, bytes).ok()) {
                (self.left, self.has_ended) = (rest, is_last);
                if is_last {
                    self.rest();
                }
                return Ok((frame, Some(room)));
            }
            drop(frame);
            self.rest();
            // When the batch is read again, more records may have arrived for it.
            set_aside = Some(self.allowance.take(pool, 2 * bytes).await);
        }
    }
}

impl Parts for Batches {
    const KEEP_ALIVE: &[u8] = &frame::KEEP_ALIVE;

    async fn next(&mut self) -> Option<(Vec<u8>, Option<Held>)> {
        let next = match &self.reader {
            _ if self.has_ended => return None,
            None => self.views().await.map(|frame| (frame, None)).map_err(Stop::from),
            Some(_) => self.batch().await,
        };
        match next {
            Ok(part) => Some(part),
            Err(stop) => {
                self.has_ended = true;
                self.rest();
                Some((only_frame(&Head::Stop(stop)).ok()?, None))
            }
        }
    }

    fn rest(&mut self) {
        self.turn = None;
        self.reader.iter_mut().for_each(BatchReader::rest);
    }
}

async fn encode(head: Head, records: Vec<SentRecord>, is_last: bool) -> Result<Vec<u8>, Problem> {
    let bytes: usize = records.iter().map(|record| record.value.len()).sum();
    let encode = move || frame::encode(&head, &records, is_last).map_err(failed);
    // A very large block would hold up the runtime's other tasks.
    match bytes > 2 * BatchSize::USUAL.max_bytes {
        true => tokio::task::spawn_blocking(encode).await.map_err(failed)?,
        false => encode(),
    }
}

fn failed(error: impl ToString) -> Problem {
    Problem::new(Code::Unavailable, error.to_string())
}

fn too_slow() -> Problem {
    failed("NATS or the archive does not answer in time")
}

impl From<Problem> for Stop {
    fn from(problem: Problem) -> Self {
        Self::Failed { message: problem.message }
    }
}

impl From<NotRead> for Stop {
    fn from(not_read: NotRead) -> Self {
        match not_read.into() {
            Error::NotReached { height, .. } => Self::OnDifferentForks { height },
            error @ (Error::Unavailable { .. } | Error::Invalid { .. }) => {
                Problem::from(error).into()
            }
            // The client's own views tell it what is in the way.
            _ => Self::Disturbed,
        }
    }
}
