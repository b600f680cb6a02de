//! Reads a stream from a real NATS server.

mod access;
mod api;
mod archive;
mod complaint;
mod connect;
mod consumer;
mod consumer_cost;
mod counts;
mod filtered;
mod pushed;
mod scan;

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use base64::Engine;
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use serde::Deserialize;

pub use self::access::{Access, Secret};
pub use self::api::{Api, ApiError, RawMessage, Wanted, bucket_of};
pub use self::archive::{PagePart, PageRequest};
pub use self::complaint::Complaint;
use super::{
    ArchiveReader, Detail, Entry, Kind, Message, Pushed, Result, SharedBucket, Span, StoreError,
    StreamReader,
};
use crate::layout::{Buckets, Pattern, control};
use crate::util::Failure;

pub fn unavailable(error: impl std::error::Error + Send + Sync + 'static) -> StoreError {
    StoreError::Unavailable(Failure::of(error))
}

/// `None` if it does not come in time.
pub async fn next_reply(replies: &mut async_nats::Subscriber) -> Option<async_nats::Message> {
    // Most are here already, and need no timer.
    match replies.next().now_or_never() {
        Some(reply) => reply,
        None => tokio::time::timeout(Api::TIMEOUT, replies.next()).await.ok().flatten(),
    }
}

/// A KV bucket's names at the JetStream level.
#[derive(Clone, Debug)]
pub struct Kv {
    pub stream: String,
    pub key_prefix: String,
}

impl Kv {
    pub fn new(bucket: &str) -> Self {
        Self { stream: format!("KV_{bucket}"), key_prefix: format!("$KV.{bucket}.") }
    }

    pub fn name(&self) -> &str {
        bucket_of(&self.stream)
    }
}

/// One stream of one API version, read through JetStream's API.
#[derive(Clone)]
pub struct NatsReader {
    pub api: Api,
    pub buckets: Buckets,
    pub data: Kv,
    pub control_prefix: String,
    stream: String,
    /// The keys that `messages` is to read.
    pattern: Pattern,
    /// The bucket's, when it was last asked for.
    last_span: Arc<Mutex<Span>>,
    /// Its caller skips most of what it reads.
    is_search: bool,
    /// Only a subscription's view does: a sequence may be used again after a loss, and it starts anew then.
    keeps_consumer: bool,
    /// The consumer of the last read, which the next can go on with.
    idle: Arc<Mutex<Option<scan::Reading>>>,
    /// How long those reads have done without a consumer that they could have used.
    time_without: Arc<Mutex<Duration>>,
}

/// An object's description, as every NATS client writes it.
#[derive(Deserialize)]
pub struct ObjectMeta {
    pub name: String,
    #[serde(default)]
    pub deleted: bool,
    #[serde(default)]
    nuid: String,
    #[serde(default)]
    size: usize,
}

impl NatsReader {
    pub fn new(api: Api, buckets: Buckets, stream: &str) -> Self {
        let bucket = buckets.data(stream);
        Self {
            api,
            buckets,
            data: Kv::new(&bucket),
            control_prefix: control::subject_prefix(&bucket),
            stream: stream.to_owned(),
            pattern: Pattern::default(),
            last_span: Arc::default(),
            is_search: false,
            keeps_consumer: false,
            idle: Arc::default(),
            time_without: Arc::default(),
        }
    }

    pub fn shared_bucket(&self, bucket: SharedBucket) -> Kv {
        match bucket {
            SharedBucket::Checkpoints => Kv::new(&self.buckets.checkpoints()),
            SharedBucket::Changelog => Kv::new(&self.buckets.changelog()),
            SharedBucket::Schemas => {
                let Kv { stream, key_prefix } = Kv::new(&Buckets::versions(&self.buckets.prefix));
                Kv { stream, key_prefix: format!("{key_prefix}{}.", self.buckets.version.suffix()) }
            }
        }
    }

    pub fn object_stream(&self) -> String {
        format!("OBJ_{}", self.buckets.overflow())
    }

    fn message(&self, raw: RawMessage) -> Message {
        let RawMessage { sequence, subject: mut name, is_marker, value } = raw;
        let (kind, prefix_bytes) = match name.starts_with(&self.data.key_prefix) {
            true => {
                (if is_marker { Kind::Marker } else { Kind::Record }, self.data.key_prefix.len())
            }
            false if name.starts_with(&self.control_prefix) => {
                (Kind::Control, self.control_prefix.len())
            }
            false => (Kind::Control, name.len()),
        };
        name.drain(..prefix_bytes);
        Message { sequence, kind, name, value }
    }

    /// The subjects that the server is to filter by. It takes one value a token, so sets are left to the caller.
    fn filter(&self) -> Option<String> {
        let wildcard = self.pattern.widened(1);
        // A filter that lets every key through would only cost the server time.
        (!wildcard.takes_all()).then(|| format!("{}{wildcard}", self.data.key_prefix))
    }

    async fn data_message(&self, wanted: Wanted<'_>) -> Result<Option<Message>> {
        Ok(self.api.message(&self.data.stream, wanted).await?.map(|raw| self.message(raw)))
    }

    pub fn meta_subject(&self, name: &str) -> String {
        let encoded = base64::engine::general_purpose::URL_SAFE.encode(name);
        format!("$O.{}.M.{encoded}", self.buckets.overflow())
    }

    pub fn chunks_subject(&self, meta: &ObjectMeta) -> String {
        format!("$O.{}.C.{}", self.buckets.overflow(), meta.nuid)
    }

    pub async fn object_meta(&self, name: &str) -> Result<Option<(u64, ObjectMeta)>> {
        let subject = self.meta_subject(name);
        let raw = self.api.message(&self.object_stream(), Wanted::Last(&subject)).await?;
        let meta = raw.and_then(|raw| {
            Some((raw.sequence, serde_json::from_slice::<ObjectMeta>(&raw.value).ok()?))
        });
        // A stranger's description could name a wildcard for its chunks.
        let is_plain =
            |nuid: &str| !nuid.is_empty() && nuid.bytes().all(|byte| byte.is_ascii_alphanumeric());
        Ok(meta.filter(|(_, meta)| !meta.deleted && is_plain(&meta.nuid)))
    }
}

#[async_trait]
impl StreamReader for NatsReader {
    fn stream(&self) -> &str {
        &self.stream
    }

    async fn span(&self) -> Result<Span> {
        let state = self.api.stream_info(&self.data.stream).await?.state;
        let first = if state.messages == 0 { state.last_seq + 1 } else { state.first_seq };
        let span = Span { first, last: state.last_seq, messages: state.messages };
        *self.last_span.lock() = span;
        Ok(span)
    }

    async fn next_message(&self, sequence: u64) -> Result<Option<Message>> {
        self.data_message(Wanted::Next { sequence, filter: ">" }).await
    }

    fn messages(
        &self,
        sequences: RangeInclusive<u64>,
        detail: Detail,
    ) -> BoxStream<'static, Result<Message>> {
        match self.pattern.takes_all() {
            false => filtered::messages(self, sequences, detail),
            true => scan::messages(self.clone(), sequences, detail),
        }
    }

    fn filtered(&self, pattern: &Pattern) -> Arc<dyn StreamReader> {
        let (pattern, (idle, time_without)) = (pattern.clone(), Default::default());
        Arc::new(Self { pattern, keeps_consumer: true, idle, time_without, ..self.clone() })
    }

    fn archive(&self) -> Arc<dyn ArchiveReader> {
        Arc::new(self.clone())
    }

    async fn next_commit(&self) -> Result<BoxFuture<'static, ()>> {
        let subject = control::commit_notice(self.data.name());
        let mut writes = self.api.client.subscribe(subject).await.map_err(unavailable)?;
        // Or notices would pile up while a consumer is busy.
        writes.unsubscribe_after(1).await.map_err(unavailable)?;
        Ok(writes.into_future().map(drop).boxed())
    }

    async fn pushed(&self, sequence: u64, is_counted: bool) -> Result<Option<Pushed>> {
        pushed::from(self, sequence, is_counted).await
    }

    async fn control(&self, name: &str) -> Result<Option<Message>> {
        self.data_message(Wanted::Last(&format!("{}{name}", self.control_prefix))).await
    }

    async fn record(&self, key: &str) -> Result<Option<Message>> {
        self.data_message(Wanted::Last(&format!("{}{key}", self.data.key_prefix))).await
    }

    async fn entry(&self, bucket: SharedBucket, key: &str) -> Result<Entry> {
        let bucket = self.shared_bucket(bucket);
        let raw = self
            .api
            .message(&bucket.stream, Wanted::Last(&format!("{}{key}", bucket.key_prefix)))
            .await?;
        let entry = |raw: RawMessage| Entry {
            kv_revision: raw.sequence,
            value: (!raw.is_marker).then_some(raw.value),
        };
        Ok(raw.map(entry).unwrap_or_default())
    }

    async fn object_sequence(&self, name: &str) -> Result<Option<u64>> {
        Ok(self.object_meta(name).await?.map(|(sequence, _)| sequence))
    }

    /// Chunk by chunk from the leader: async-nats's reader waits for ever for a chunk that is gone.
    async fn object(&self, name: &str) -> Result<Option<Bytes>> {
        let Some((_, meta)) = self.object_meta(name).await? else { return Ok(None) };
        let filter = &self.chunks_subject(&meta);
        let (mut bytes, mut sequence) = (Vec::new(), 1);
        while bytes.len() < meta.size {
            let Some(chunk) =
                self.api.message(&self.object_stream(), Wanted::Next { sequence, filter }).await?
            else {
                return Ok(None);
            };
            bytes.extend_from_slice(&chunk.value);
            sequence = chunk.sequence + 1;
        }
        Ok(Some(bytes.into()))
    }
}
