//! Reads a range of sequences in batches, with nothing left out.
//!
//! A consumer is quick, but it can vanish, drop messages, or sit on a replica that lags. So whenever it
//! has nothing to give, the stream's leader is asked for the next message, and only its "none" ends a read.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use serde_json::json;
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::consumer::Consumer;
use super::{NatsReader, Wanted, consumer_cost, next_reply, unavailable};
use crate::layout::MAX_VALUE_BYTES;
use crate::reader::{Detail, Message, Result, StoreError};

/// Asking for this many messages one by one costs less than making a consumer.
const FEW_MESSAGES: u64 = 8;
/// Batches start small, since most reads want a few blocks of a long run.
const FIRST_BATCH_MESSAGES: u64 = 256;
const MAX_BATCH_MESSAGES: u64 = 8192;
const MAX_BATCH_BYTES: usize = 1 << 20;
/// A subscription reads one stream, so nothing else keeps the server busy between its batches.
const MAX_SUBSCRIPTION_BATCH_BYTES: usize = 2 << 20;
/// While many reads share a connection, the later ones ask for no more than the largest record needs.
const MIN_BATCH_BYTES: usize = MAX_VALUE_BYTES + (8 << 10);
/// After a slower batch the next is smaller and not asked for early, or other replies would time out behind it.
const QUICK_BATCH: Duration = Duration::from_millis(400);
/// Without a consumer, up to this many messages are asked for at once, one request each.
const SINGLE_READS: u64 = 32;
const NO_ROOM_PAUSE: Duration = Duration::from_secs(2);
/// The server removes a consumer that a dead process left behind.
const IDLE_LIFETIME: Duration = Duration::from_secs(30);

/// A batch that was asked for: where it arrives, and the most that it holds.
struct Pull {
    replies: async_nats::Subscriber,
    messages: u64,
    bytes: usize,
    room: Option<OwnedSemaphorePermit>,
}

struct Scan {
    reader: NatsReader,
    detail: Detail,
    next: u64,
    last: u64,
    batch_messages: u64,
    /// How many messages are asked for at once without a consumer.
    single_reads: u64,
    reading: Option<Reading>,
    /// The consumer said that it has no more.
    drained: bool,
    /// The server has no room for another consumer, and is not asked again before this.
    no_room_until: Option<Instant>,
}

pub(super) fn messages(
    mut reader: NatsReader,
    sequences: RangeInclusive<u64>,
    detail: Detail,
) -> BoxStream<'static, Result<Message>> {
    let (next, last) = sequences.into_inner();
    let next = next.max(1);
    let reading = reader.idle.lock().take().filter(|idle| idle.can_go_on(next, detail));
    if !reader.keeps_consumer {
        reader.time_without = Arc::default();
    }
    let scan = Scan {
        reader,
        detail,
        next,
        last,
        batch_messages: FIRST_BATCH_MESSAGES,
        single_reads: 1,
        reading,
        drained: false,
        no_room_until: None,
    };
    let batches = stream::try_unfold(scan.read().boxed(), async |read| {
        let (batch, scan) = read.await?;
        let next =
            if scan.reads_ahead() { scan.read_in_task().boxed() } else { scan.read().boxed() };
        Ok::<_, StoreError>((!batch.is_empty()).then(|| (stream::iter(batch).map(Ok), next)))
    });
    batches.try_flatten().boxed()
}

impl Scan {
    /// A subscription's long read goes on in a task, so that the server never waits for the parsing.
    fn reads_ahead(&self) -> bool {
        self.reader.keeps_consumer
            && self.reading.as_ref().is_some_and(|reading| reading.pull.is_some())
    }

    async fn read(mut self) -> Result<(Vec<Message>, Self)> {
        Ok((self.batch().await?, self))
    }

    /// Starts at once, and stops when the future is dropped.
    fn read_in_task(self) -> impl Future<Output = Result<(Vec<Message>, Self)>> {
        let mut task = JoinSet::new();
        task.spawn(self.read());
        async move {
            match task.join_next().await {
                Some(Ok(read)) => read,
                _ => Err(StoreError::unavailable("a read was broken off")),
            }
        }
    }

    fn may_make_consumer(&self) -> bool {
        let NatsReader { last_span, is_search, time_without, .. } = &self.reader;
        let due = consumer_cost::time_without(*last_span.lock(), self.next, *is_search);
        *time_without.lock() >= due && self.no_room_until.is_none_or(|until| until < Instant::now())
    }

    /// Empty at the end of the range.
    async fn batch(&mut self) -> Result<Vec<Message>> {
        let mut batch = Vec::new();
        while batch.is_empty() && self.next <= self.last {
            let is_worth_it = self.reading.is_some() || self.last - self.next >= FEW_MESSAGES;
            let may_consume = self.reading.is_some() || self.may_make_consumer();
            if is_worth_it && may_consume && !std::mem::take(&mut self.drained) {
                self.fetch(&mut batch).await?;
            }
            if batch.is_empty() {
                batch = match may_consume {
                    true => self.read_singly(1).await?,
                    false => self.read_without_consumer().await?,
                };
                // It lags, or it is gone.
                self.reading
                    .take_if(|_| batch.first().is_some_and(|missed| missed.sequence <= self.last));
            }
            let range = self.next..=self.last;
            let reached = batch.last().map_or(self.last, |message| message.sequence);
            self.next = self.next.max(reached.saturating_add(1));
            batch.retain(|message| range.contains(&message.sequence));
        }
        if self.next > self.last
            && let Some(mut reading) = self.reading.take()
        {
            // A reader that follows the stream would otherwise make a consumer for every block.
            reading.read_to = reading.read_to.max(self.last);
            *self.reader.idle.lock() = Some(reading).filter(|_| self.reader.keeps_consumer);
        }
        Ok(batch)
    }

    /// Batches grow while their messages are small, so that a slow link brings each in time.
    async fn read_without_consumer(&mut self) -> Result<Vec<Message>> {
        let started = Instant::now();
        let batch = self.read_singly(self.single_reads).await?;
        *self.reader.time_without.lock() += started.elapsed();
        let largest = batch.iter().map(|message| message.value.len()).fold(1, usize::max);
        let fitting = ((MAX_BATCH_BYTES / largest) as u64).clamp(1, SINGLE_READS);
        self.single_reads = fitting.min(self.single_reads * 4);
        Ok(batch)
    }

    /// Asks the leader for the first message at or after each of the next few sequences.
    async fn read_singly(&self, count: u64) -> Result<Vec<Message>> {
        let filter = self.reader.filter();
        // With a filter they would mostly find the same one.
        let count = if filter.is_some() { 1 } else { count };
        let filter = filter.as_deref().unwrap_or(">");
        let read = |sequence| self.reader.data_message(Wanted::Next { sequence, filter });
        let found = try_join_all((self.next..=self.last).take(count as usize).map(read)).await?;
        let mut messages: Vec<Message> = found.into_iter().flatten().collect();
        messages.sort_by_key(|message| message.sequence);
        messages.dedup_by_key(|message| message.sequence);
        Ok(messages)
    }

    async fn fetch(&mut self, batch: &mut Vec<Message>) -> Result<()> {
        let mut reading = match self.reading.take().filter(Reading::is_alive) {
            Some(reading) => reading,
            None => match Reading::start(&self.reader, self.next, self.detail).await? {
                Some(reading) => reading,
                None => {
                    self.no_room_until = Some(Instant::now() + NO_ROOM_PAUSE);
                    return Ok(());
                }
            },
        };
        let started = Instant::now();
        let Pull { mut replies, messages: wanted, mut bytes, room } = match reading.pull.take() {
            Some(pull) => pull,
            None => self.pull(&mut reading, self.next).await?,
        };

        // The server sends no status after a batch that meets either limit exactly.
        while (batch.len() as u64) < wanted && bytes > 0 {
            // Leaving early drops the consumer, and the next batch starts another.
            let Some(reply) = next_reply(&mut replies).await else { return Ok(()) };
            if reply.status.is_some() {
                break;
            }
            bytes = bytes.saturating_sub(reply.length);
            let Some((message, pending)) = reading.consumer.take(reply, &self.reader) else {
                return Ok(());
            };
            reading.read_to = message.sequence;
            batch.push(message);
            if pending == 0 {
                self.drained = true;
                break;
            }
        }
        drop(room);
        let is_quick = started.elapsed() < QUICK_BATCH;
        self.batch_messages = if is_quick {
            (self.batch_messages * 4).min(MAX_BATCH_MESSAGES)
        } else {
            (batch.len() as u64 / 2).max(FEW_MESSAGES)
        };
        // A long read has its next batch on the way while this one is used.
        if is_quick
            && !self.drained
            && !batch.is_empty()
            && reading.read_to < self.last
            && wanted > FIRST_BATCH_MESSAGES
        {
            let from = reading.read_to + 1;
            reading.pull = Some(self.pull(&mut reading, from).await?);
        }
        self.reading = Some(reading);
        Ok(())
    }

    async fn pull(&self, reading: &mut Reading, from: u64) -> Result<Pull> {
        reading.used_at = Instant::now();
        let wanted = self.batch_messages.min(reading.consumer.max_batch).min(self.last - from + 1);

        let (client, inbox) = (&self.reader.api.client, self.reader.api.client.new_inbox());
        let replies = client.subscribe(inbox.clone()).await.map_err(unavailable)?;
        let bytes =
            if self.reader.keeps_consumer { MAX_SUBSCRIPTION_BATCH_BYTES } else { MAX_BATCH_BYTES };
        let room = self.reader.api.batch_room.clone().try_acquire_many_owned(bytes as u32).ok();
        let bytes = if room.is_some() { bytes } else { MIN_BATCH_BYTES };
        let request = json!({ "batch": wanted, "max_bytes": bytes, "no_wait": true });
        reading.consumer.pull(inbox, &request).await?;
        Ok(Pull { replies, messages: wanted, bytes, room })
    }
}

/// A consumer, and how far a read has got with it.
pub(super) struct Reading {
    consumer: Consumer,
    detail: Detail,
    /// It will deliver nothing of use at or below this sequence.
    read_to: u64,
    used_at: Instant,
    pull: Option<Pull>,
}

impl Reading {
    /// `None` if there is no room for another consumer.
    async fn start(reader: &NatsReader, start: u64, detail: Detail) -> Result<Option<Self>> {
        let config = json!({
            "filter_subject": reader.filter().unwrap_or_default(),
            "description": super::counts::READ_DESCRIPTION,
            "headers_only": detail == Detail::Keys,
            "inactive_threshold": IDLE_LIFETIME.as_nanos() as u64,
        });
        let created = Consumer::create(reader, start, config).await?;
        let (read_to, used_at) = (start - 1, Instant::now());
        Ok(created.map(|(consumer, _)| Self { consumer, detail, read_to, used_at, pull: None }))
    }

    fn is_alive(&self) -> bool {
        self.used_at.elapsed() < IDLE_LIFETIME / 2
    }

    fn can_go_on(&self, start: u64, detail: Detail) -> bool {
        self.detail == detail
            && start > self.read_to
            && start - self.read_to <= FIRST_BATCH_MESSAGES
    }
}
