//! Reads a range of sequences in batches, with nothing left out.
//!
//! A consumer is quick, but it can vanish, drop messages, or sit on a replica that lags. So whenever it
//! has nothing to give, the stream's leader is asked for the next message, and only its "none" ends a read.

use std::ops::RangeInclusive;
use std::time::Duration;

use async_nats::HeaderMap;
use async_nats::jetstream::ErrorCode;
use futures::future::try_join_all;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use serde::Deserialize;
use serde_json::json;

use tokio::task::JoinSet;
use tokio::time::Instant;

use super::{Api, NatsReader, RawMessage, Wanted, next_reply, unavailable};
use crate::reader::{Detail, Message, Result, StoreError};

/// Asking for this many messages one by one costs less than making a consumer.
const FEW_MESSAGES: u64 = 8;
/// Batches start small, since most reads want a few blocks of a long run.
const FIRST_BATCH_MESSAGES: u64 = 256;
const MAX_BATCH_MESSAGES: u64 = 8192;
const MAX_BATCH_BYTES: usize = 1 << 20;
/// A subscription reads one stream, so nothing else keeps the server busy between its batches.
const MAX_SUBSCRIPTION_BATCH_BYTES: usize = 2 << 20;
/// After a slower batch the next is smaller and not asked for early, or other replies would time out behind it.
const QUICK_BATCH: Duration = Duration::from_millis(400);
/// Without a consumer, this many messages are asked for at once, one request each.
const SINGLE_READS: u64 = 32;
const NO_ROOM_PAUSE: Duration = Duration::from_secs(2);
/// The server removes a consumer that a dead process left behind.
const IDLE_LIFETIME: Duration = Duration::from_secs(30);

/// A batch that was asked for: where it arrives, and the most that it holds.
struct Pull {
    replies: async_nats::Subscriber,
    messages: u64,
    bytes: usize,
}

struct Scan {
    reader: NatsReader,
    detail: Detail,
    next: u64,
    last: u64,
    batch_messages: u64,
    consumer: Option<Consumer>,
    /// The consumer said that it has no more.
    drained: bool,
    /// The server has no room for another consumer, and is not asked again before this.
    no_room_until: Option<Instant>,
}

pub(super) fn messages(
    reader: NatsReader,
    sequences: RangeInclusive<u64>,
    detail: Detail,
) -> BoxStream<'static, Result<Message>> {
    let (next, last) = sequences.into_inner();
    let next = next.max(1);
    let consumer = reader.idle.lock().take().filter(|idle| idle.can_go_on(next, detail));
    let scan = Scan {
        reader,
        detail,
        next,
        last,
        batch_messages: FIRST_BATCH_MESSAGES,
        consumer,
        drained: false,
        no_room_until: None,
    };
    let batches = stream::try_unfold(scan.read().boxed(), async |reading| {
        let (batch, scan) = reading.await?;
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
            && self.consumer.as_ref().is_some_and(|consumer| consumer.pull.is_some())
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

    /// Empty at the end of the range.
    async fn batch(&mut self) -> Result<Vec<Message>> {
        let mut batch = Vec::new();
        while batch.is_empty() && self.next <= self.last {
            let is_worth_it = self.consumer.is_some() || self.last - self.next >= FEW_MESSAGES;
            let has_room = self.no_room_until.is_none_or(|until| until < Instant::now());
            if is_worth_it && has_room && !std::mem::take(&mut self.drained) {
                self.fetch(&mut batch).await?;
            }
            if batch.is_empty() {
                batch = self.read_singly(if has_room { 1 } else { SINGLE_READS }).await?;
                // It lags, or it is gone.
                self.consumer
                    .take_if(|_| batch.first().is_some_and(|missed| missed.sequence <= self.last));
            }
            let range = self.next..=self.last;
            let reached = batch.last().map_or(self.last, |message| message.sequence);
            self.next = self.next.max(reached.saturating_add(1));
            batch.retain(|message| range.contains(&message.sequence));
        }
        if self.next > self.last
            && let Some(mut consumer) = self.consumer.take()
        {
            // A reader that follows the stream would otherwise make a consumer for every block.
            consumer.read_to = consumer.read_to.max(self.last);
            *self.reader.idle.lock() = Some(consumer).filter(|_| self.reader.keeps_consumer);
        }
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
        let mut consumer = match self.consumer.take().filter(Consumer::is_alive) {
            Some(consumer) => consumer,
            None => match Consumer::create(&self.reader, self.next, self.detail).await? {
                Some(consumer) => consumer,
                None => {
                    self.no_room_until = Some(Instant::now() + NO_ROOM_PAUSE);
                    return Ok(());
                }
            },
        };
        let started = Instant::now();
        let Pull { mut replies, messages: wanted, mut bytes } = match consumer.pull.take() {
            Some(pull) => pull,
            None => self.pull(&mut consumer, self.next).await?,
        };

        // The server sends no status after a batch that meets either limit exactly.
        while (batch.len() as u64) < wanted && bytes > 0 {
            // Leaving early drops the consumer, and the next batch starts another.
            let Some(reply) = next_reply(&mut replies).await else { return Ok(()) };
            if reply.status.is_some() {
                break;
            }
            let Some(delivery) =
                Delivery::of(&reply).filter(|next| next.number == consumer.delivered + 1)
            else {
                return Ok(());
            };
            (consumer.delivered, consumer.read_to) = (delivery.number, delivery.sequence);
            bytes = bytes.saturating_sub(reply.length);
            let mut headers = reply.headers.iter().flat_map(HeaderMap::iter);
            let is_marker = headers.any(|(name, values)| {
                RawMessage::MARKER_HEADERS.contains(&name.as_ref())
                    && values.iter().any(|value| RawMessage::marks(value.as_str()))
            });
            batch.push(self.reader.message(RawMessage {
                sequence: delivery.sequence,
                is_marker,
                subject: reply.subject.as_str().to_owned(),
                value: reply.payload,
            }));
            if delivery.pending == 0 {
                self.drained = true;
                break;
            }
        }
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
            && consumer.read_to < self.last
            && wanted > FIRST_BATCH_MESSAGES
        {
            let from = consumer.read_to + 1;
            consumer.pull = Some(self.pull(&mut consumer, from).await?);
        }
        self.consumer = Some(consumer);
        Ok(())
    }

    async fn pull(&self, consumer: &mut Consumer, from: u64) -> Result<Pull> {
        consumer.used_at = Instant::now();
        let wanted = self.batch_messages.min(consumer.max_batch).min(self.last - from + 1);

        let (client, inbox) = (&self.reader.api.client, self.reader.api.client.new_inbox());
        let replies = client.subscribe(inbox.clone()).await.map_err(unavailable)?;
        let bytes =
            if self.reader.keeps_consumer { MAX_SUBSCRIPTION_BATCH_BYTES } else { MAX_BATCH_BYTES };
        let request = json!({ "batch": wanted, "max_bytes": bytes, "no_wait": true });
        let pull = client.publish_with_reply(
            consumer.endpoint("MSG.NEXT"),
            inbox,
            request.to_string().into(),
        );
        pull.await.map_err(unavailable)?;
        Ok(Pull { replies, messages: wanted, bytes })
    }
}

/// What a delivered message's reply subject says of it.
struct Delivery {
    sequence: u64,
    /// Counts this consumer's deliveries, so a gap shows a dropped one.
    number: u64,
    pending: u64,
}

impl Delivery {
    fn of(message: &async_nats::Message) -> Option<Self> {
        let subject = message.reply.as_ref()?.as_bytes();
        let dots = subject.iter().filter(|byte| **byte == b'.').count();
        // The longer form has a domain and an account before the stream's name, and may have more at its end.
        let mut tokens = subject.rsplit(|byte| *byte == b'.').skip(dots.saturating_sub(10));
        let mut number = |skipped| {
            tokens.nth(skipped)?.iter().try_fold(0_u64, |number, digit| {
                number.checked_mul(10)?.checked_add(char::from(*digit).to_digit(10)?.into())
            })
        };
        Some(Self { pending: number(0)?, number: number(1)?, sequence: number(0)? })
    }
}

pub(super) struct Consumer {
    api: Api,
    stream: String,
    name: String,
    detail: Detail,
    /// A server can limit the messages of one pull.
    max_batch: u64,
    delivered: u64,
    /// It will deliver nothing of use at or below this sequence.
    read_to: u64,
    used_at: Instant,
    pull: Option<Pull>,
}

impl Consumer {
    /// `None` if the bucket or the account has all the consumers that it may.
    async fn create(reader: &NatsReader, start: u64, detail: Detail) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Created {
            name: String,
            config: serde_json::Value,
        }
        let stream = reader.data.stream.clone();
        let request = json!({
            "stream_name": stream,
            "config": {
                "deliver_policy": "by_start_sequence",
                "opt_start_seq": start,
                "filter_subject": reader.filter().unwrap_or_default(),
                "ack_policy": "none",
                "description": super::counts::READ_DESCRIPTION,
                "headers_only": detail == Detail::Keys,
                "mem_storage": true,
                "num_replicas": 1,
                "inactive_threshold": IDLE_LIFETIME.as_nanos() as u64,
            },
        });
        let Created { name, config } =
            match reader.api.attempt("CONSUMER.CREATE", &stream, &request).await? {
                Err(refusal) if refusal.code() == ErrorCode::MAXIMUM_CONSUMERS_LIMIT => {
                    return Ok(None);
                }
                created => created.map_err(|refusal| refusal.about(&stream))?,
            };
        Ok(Some(Self {
            max_batch: config["max_batch"].as_u64().filter(|limit| *limit > 0).unwrap_or(u64::MAX),
            api: reader.api.clone(),
            stream,
            name,
            detail,
            delivered: 0,
            read_to: start - 1,
            used_at: Instant::now(),
            pull: None,
        }))
    }

    fn is_alive(&self) -> bool {
        self.used_at.elapsed() < IDLE_LIFETIME / 2
    }

    fn can_go_on(&self, start: u64, detail: Detail) -> bool {
        self.detail == detail
            && start > self.read_to
            && start - self.read_to <= FIRST_BATCH_MESSAGES
    }

    fn endpoint(&self, verb: &str) -> String {
        self.api.subject(&format!("CONSUMER.{verb}.{}.{}", self.stream, self.name))
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        let (client, subject) = (self.api.client.clone(), self.endpoint("DELETE"));
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            // A courtesy: the consumer expires anyway.
            runtime.spawn(async move { client.request(subject, "".into()).await });
        }
    }
}
