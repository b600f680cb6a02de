//! The store in memory. `servers::store` holds it to the behaviour of real NATS.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use fuelcast::internals::{
    Archive, ArchiveReader, Detail, DirectReader, Entry, Kind, Message, Pattern, Pipe, Pushed,
    Result, SharedBucket, Span, StoreError, StreamReader, StreamStore,
};
use futures::StreamExt;
use futures::stream::BoxStream;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::sleep;

pub use super::log::Log;
use super::promise::STRANGER;

/// Small, so that the edges of the fence are met often.
const WINDOW: u64 = 4;
const TIMEOUT: Duration = Duration::from_millis(400);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Bucket {
    Data,
    Checkpoints,
    Changelog,
    Objects,
    Schemas,
}

impl From<SharedBucket> for Bucket {
    fn from(bucket: SharedBucket) -> Self {
        match bucket {
            SharedBucket::Checkpoints => Self::Checkpoints,
            SharedBucket::Changelog => Self::Changelog,
            SharedBucket::Schemas => Self::Schemas,
        }
    }
}

pub type Buckets = BTreeMap<Bucket, Log>;

/// Starts the name of the control message by which the observer sees that a record is removed.
pub const REMOVAL: &str = "removes ";

/// Sees each write just before it lands.
pub type Observer = Box<dyn FnMut(&Buckets, &str, Bucket, &Message) + Send>;

pub struct Server {
    pub buckets: Buckets,
    pub rng: fastrand::Rng,
    /// The share of requests that are dropped, delayed for long, or answered in vain.
    pub fault_rate: f32,
    /// Raised to drop all that is on its way, as a server's restart does.
    pub restarts: u32,
    /// The share of subscriptions for which it has no room to push.
    pub push_refusal_rate: f32,
    pub observer: Observer,
    /// What the archive's service reads.
    pub archive: Option<Arc<Archive>>,
}

impl Server {
    pub fn new(rng: fastrand::Rng) -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self {
            buckets: Buckets::new(),
            rng,
            fault_rate: 0.0,
            restarts: 0,
            push_refusal_rate: 0.06,
            observer: Box::new(|_, _, _, _| {}),
            archive: None,
        }))
    }

    fn log(&self, bucket: Bucket) -> Result<&Log> {
        self.buckets.get(&bucket).ok_or_else(|| StoreError::NoBucket(format!("{bucket:?}")))
    }

    pub fn write(
        &mut self,
        writer: &str,
        bucket: Bucket,
        kind: Kind,
        name: &str,
        value: Bytes,
    ) -> Result<u64> {
        let message =
            Message { sequence: self.log(bucket)?.last + 1, kind, name: name.to_owned(), value };
        (self.observer)(&self.buckets, writer, bucket, &message);
        Ok(self.buckets.get_mut(&bucket).unwrap().append(kind, name, message.value))
    }

    fn fate(&mut self) -> Fate {
        match self.rng.f32() < self.fault_rate {
            false => Fate::Answered,
            true => [
                Fate::Dropped,
                Fate::Unanswered,
                Fate::Late(Duration::from_millis(self.rng.u64(100..3_000))),
            ][self.rng.usize(..3)],
        }
    }

    fn latency(&mut self) -> Duration {
        Duration::from_millis(self.rng.u64(1..4))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Answered,
    Dropped,
    /// It lands, and its acknowledgement is lost.
    Unanswered,
    /// It lands after its sender may have given up, or died.
    Late(Duration),
}

fn timed_out() -> StoreError {
    StoreError::unavailable("timed out")
}

/// One process's connection.
#[derive(Clone)]
pub struct MemoryStore {
    pub server: Arc<Mutex<Server>>,
    pub client: String,
    /// The server sends only the keys that match this.
    filter: Option<Pattern>,
}

impl MemoryStore {
    pub fn new(server: &Arc<Mutex<Server>>, client: &str) -> Self {
        Self { server: server.clone(), client: client.to_owned(), filter: None }
    }

    fn sends(&self, message: &Message) -> bool {
        let matches =
            |filter: &Pattern| message.kind != Kind::Control && filter.matches(&message.name);
        self.filter.as_ref().is_none_or(matches)
    }

    async fn request<T>(
        &self,
        act: impl FnOnce(&mut Server) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (fate, latency, restarts) = {
            let mut server = self.server.lock();
            (server.fate(), server.latency(), server.restarts)
        };
        match fate {
            Fate::Answered => {
                let answer = act(&mut self.server.lock());
                sleep(latency).await;
                return answer;
            }
            Fate::Dropped => {}
            Fate::Unanswered => drop(act(&mut self.server.lock())),
            Fate::Late(delay) => {
                let server = self.server.clone();
                tokio::spawn(async move {
                    sleep(delay).await;
                    let mut server = server.lock();
                    if server.restarts == restarts {
                        drop(act(&mut server));
                    }
                });
            }
        }
        sleep(TIMEOUT).await;
        Err(timed_out())
    }

    async fn remove(
        &self,
        bucket: Bucket,
        is_removed: impl Fn(&Message) -> bool + Send + 'static,
    ) -> Result<()> {
        let client = self.client.clone();
        self.request(move |server| {
            let removed: Vec<Message> = server
                .log(bucket)?
                .messages
                .values()
                .filter(|message| is_removed(message))
                .cloned()
                .collect();
            for message in removed {
                if (bucket, message.kind) == (Bucket::Data, Kind::Record) {
                    let notice = Message {
                        kind: Kind::Control,
                        name: format!("{REMOVAL}{}", message.name),
                        ..message.clone()
                    };
                    (server.observer)(&server.buckets, &client, bucket, &notice);
                }
                let log = server.buckets.get_mut(&bucket).unwrap();
                log.messages.remove(&message.sequence);
                log.subjects.remove(&(message.kind == Kind::Control, message.name));
            }
            Ok(())
        })
        .await
    }

    async fn read<T>(
        &self,
        bucket: Bucket,
        read: impl FnOnce(&Log) -> T + Send + 'static,
    ) -> Result<T> {
        self.request(move |server| server.log(bucket).map(read)).await
    }
}

#[async_trait]
impl StreamReader for MemoryStore {
    fn stream(&self) -> &str {
        super::chain::STREAM.name
    }

    async fn span(&self) -> Result<Span> {
        self.read(Bucket::Data, |log| Span {
            first: log.messages.keys().next().map_or(log.last + 1, |first| *first),
            last: log.last,
            messages: log.messages.len() as u64,
        })
        .await
    }

    async fn next_message(&self, sequence: u64) -> Result<Option<Message>> {
        self.read(Bucket::Data, move |log| {
            log.messages.range(sequence..).next().map(|(_, message)| message.clone())
        })
        .await
    }

    fn messages(
        &self,
        sequences: RangeInclusive<u64>,
        detail: Detail,
    ) -> BoxStream<'static, Result<Message>> {
        let last = *sequences.end();
        let batches = futures::stream::try_unfold(
            (self.clone(), *sequences.start()),
            move |(store, next)| async move {
                let read =
                    move |log: &Log| {
                        let batch = log
                            .messages
                            .range(next..)
                            .take(16)
                            .take_while(|(sequence, _)| **sequence <= last);
                        let strip =
                            |message: &Message| Message { value: Bytes::new(), ..message.clone() };
                        batch
                            .map(|(_, message)| {
                                if detail == Detail::Keys {
                                    strip(message)
                                } else {
                                    message.clone()
                                }
                            })
                            .collect::<Vec<_>>()
                    };
                let mut batch =
                    if next > last { Vec::new() } else { store.read(Bucket::Data, read).await? };
                let next = batch.last().map(|message| message.sequence + 1);
                batch.retain(|message| store.sends(message));
                Ok::<_, StoreError>(
                    next.map(|next| (futures::stream::iter(batch).map(Ok), (store, next))),
                )
            },
        );
        futures::TryStreamExt::try_flatten(batches).boxed()
    }

    /// As NATS does, it filters only by the tokens that have one value.
    fn filtered(&self, pattern: &Pattern) -> Arc<dyn StreamReader> {
        let filter = Some(pattern.widened(1)).filter(|filter| !filter.takes_all());
        Arc::new(Self { filter, ..self.clone() })
    }

    fn archive(&self) -> Arc<dyn ArchiveReader> {
        Arc::new(DirectReader {
            archive: self.server.lock().archive.clone().unwrap(),
            reader: Arc::new(self.clone()),
        })
    }

    async fn next_commit(&self) -> Result<futures::future::BoxFuture<'static, ()>> {
        Ok(Box::pin(sleep(Duration::from_millis(150))))
    }

    /// It reads a few messages at a time, and lags now and then. Unlike a real consumer, it outlives its bucket.
    /// It ends when a tail is lost, since that takes a restart of the server.
    async fn pushed(&self, sequence: u64, _: bool) -> Result<Option<Pushed>> {
        let (has_room, life) = self
            .request(|server| {
                let has_room = server.rng.f32() >= server.push_refusal_rate;
                Ok((has_room, server.log(Bucket::Data)?.life))
            })
            .await?;
        let batches =
            futures::stream::unfold((self.clone(), sequence), move |(store, next)| async move {
                let (mut batch, pause_ms) = store
                    .request(move |server| {
                        if server.log(Bucket::Data)?.life != life {
                            return Err(timed_out());
                        }
                        let (count, longest_ms) =
                            (server.rng.usize(1..24), server.rng.u64(10..120));
                        let ahead = server.log(Bucket::Data)?.messages.range(next..).take(count);
                        let batch: Vec<_> = ahead.map(|(_, message)| message.clone()).collect();
                        let may_lag = batch.len() < count || server.rng.u8(..8) == 0;
                        Ok((batch, if may_lag { longest_ms } else { 0 }))
                    })
                    .await
                    .ok()?;
                sleep(Duration::from_millis(pause_ms)).await;
                let next = batch.last().map_or(next, |last| last.sequence + 1);
                batch.retain(|message| message.name == "state" || store.sends(message));
                Some((futures::stream::iter(batch), (store, next)))
            });
        Ok(has_room.then(|| Pushed {
            messages: batches.flatten().boxed(),
            is_filtered: self.filter.is_some(),
        }))
    }

    async fn control(&self, name: &str) -> Result<Option<Message>> {
        let name = name.to_owned();
        self.read(Bucket::Data, move |log| log.control(&name).cloned()).await
    }

    async fn record(&self, key: &str) -> Result<Option<Message>> {
        let key = key.to_owned();
        self.read(Bucket::Data, move |log| log.key(&key).cloned()).await
    }

    async fn entry(&self, bucket: SharedBucket, key: &str) -> Result<Entry> {
        let key = key.to_owned();
        let entry = |message: &Message| Entry {
            kv_revision: message.sequence,
            value: Some(message.value.clone()),
        };
        self.read(bucket.into(), move |log| log.key(&key).map(entry).unwrap_or_default()).await
    }

    async fn object_sequence(&self, name: &str) -> Result<Option<u64>> {
        let name = name.to_owned();
        self.read(Bucket::Objects, move |log| log.record(&name).map(|object| object.sequence)).await
    }

    async fn object(&self, name: &str) -> Result<Option<Bytes>> {
        let name = name.to_owned();
        self.read(Bucket::Objects, move |log| log.record(&name).map(|object| object.value.clone()))
            .await
    }
}

#[async_trait]
impl StreamStore for MemoryStore {
    async fn prepare(&self) -> Result<()> {
        self.request(|server| {
            for bucket in [
                Bucket::Data,
                Bucket::Checkpoints,
                Bucket::Changelog,
                Bucket::Objects,
                Bucket::Schemas,
            ] {
                server.buckets.entry(bucket).or_default();
            }
            Ok(())
        })
        .await
    }

    fn max_writes_in_flight(&self) -> u64 {
        WINDOW
    }

    async fn pipe(&self) -> Result<Box<dyn Pipe>> {
        let (writes, mut sent) = mpsc::unbounded_channel::<(u32, Message)>();
        let (answer, answers) = mpsc::unbounded_channel();
        let Self { server, client, .. } = self.clone();
        let (restarts_at_start, mut was_refused) = (server.lock().restarts, false);
        // What was sent still arrives after its sender has died.
        tokio::spawn(async move {
            while let Some((restarts, Message { sequence, kind, name, value })) = sent.recv().await
            {
                let (fate, latency) = {
                    let mut server = server.lock();
                    (server.fate(), server.latency())
                };
                sleep(if let Fate::Late(delay) = fate { delay } else { latency }).await;
                let mut server = server.lock();
                if fate == Fate::Dropped || server.restarts != restarts {
                    continue;
                }
                let stored = match server.log(Bucket::Data) {
                    Ok(log) if log.last + 1 == sequence => {
                        // A new bucket uses the sequences again, so no fence keeps this out. That is a stated limit.
                        let is_by_chance = was_refused && restarts != restarts_at_start;
                        let writer = if is_by_chance { STRANGER } else { &client };
                        server.write(writer, Bucket::Data, kind, &name, value)
                    }
                    Ok(_) => Err(StoreError::Conflict("wrong last sequence".into())),
                    Err(_) => Err(timed_out()),
                };
                was_refused |= stored.is_err();
                if fate != Fate::Unanswered {
                    let _ = answer.send(stored);
                }
            }
        });
        Ok(Box::new(MemoryPipe { server: self.server.clone(), writes, answers }))
    }

    async fn set(
        &self,
        bucket: SharedBucket,
        key: &str,
        value: Bytes,
        expected: Option<u64>,
    ) -> Result<u64> {
        let (key, client) = (key.to_owned(), self.client.clone());
        self.request(move |server| {
            let revision =
                server.log(bucket.into())?.key(&key).map_or(0, |message| message.sequence);
            if expected.is_some_and(|expected| expected != revision) {
                return Err(StoreError::Conflict("wrong revision".into()));
            }
            server.write(&client, bucket.into(), Kind::Record, &key, value)
        })
        .await
    }

    async fn announce_commit(&self) {}

    async fn announce_damage(&self, _: &str) {}

    async fn purge_key(&self, key: &str) -> Result<()> {
        let key = key.to_owned();
        self.remove(Bucket::Data, move |message| {
            message.kind != Kind::Control && message.name == key
        })
        .await
    }

    async fn erase(&self, message: &Message) -> Result<()> {
        let sequence = message.sequence;
        self.remove(Bucket::Data, move |message| message.sequence == sequence).await
    }

    async fn purge_below(&self, sequence: u64) -> Result<()> {
        self.remove(Bucket::Data, move |message| message.sequence < sequence).await
    }

    async fn unset(&self, bucket: SharedBucket, key: &str) -> Result<()> {
        let key = key.to_owned();
        self.remove(bucket.into(), move |message| message.name == key).await
    }

    async fn put_object(&self, name: &str, bytes: Bytes) -> Result<u64> {
        let (name, client) = (name.to_owned(), self.client.clone());
        self.request(move |server| {
            server.write(&client, Bucket::Objects, Kind::Record, &name, bytes)
        })
        .await
    }

    async fn delete_object(&self, name: &str, sequence: u64) -> Result<()> {
        let (name, client) = (name.to_owned(), self.client.clone());
        self.request(move |server| {
            if server.log(Bucket::Objects)?.record(&name).is_none_or(|at| at.sequence != sequence) {
                return Ok(());
            }
            server.write(&client, Bucket::Objects, Kind::Marker, &name, Bytes::new()).map(drop)
        })
        .await
    }

    async fn next_object(&self, sequence: u64) -> Result<Option<(u64, String)>> {
        self.read(Bucket::Objects, move |log| {
            let found =
                log.messages.range(sequence..).find(|(_, message)| message.kind == Kind::Record);
            found.map(|(sequence, message)| (*sequence, message.name.clone()))
        })
        .await
    }
}

struct MemoryPipe {
    server: Arc<Mutex<Server>>,
    writes: mpsc::UnboundedSender<(u32, Message)>,
    answers: mpsc::UnboundedReceiver<Result<u64>>,
}

#[async_trait]
impl Pipe for MemoryPipe {
    async fn send(&mut self, sequence: u64, kind: Kind, name: &str, value: Bytes) -> Result<()> {
        let write =
            (self.server.lock().restarts, Message { sequence, kind, name: name.to_owned(), value });
        self.writes.send(write).map_err(|_| timed_out())
    }

    async fn acknowledged(&mut self) -> Result<u64> {
        tokio::time::timeout(TIMEOUT, self.answers.recv())
            .await
            .ok()
            .flatten()
            .unwrap_or_else(|| Err(timed_out()))
    }
}
