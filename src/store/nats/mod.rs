//! The store on a real NATS server.

mod buckets;
mod limits;
mod pipe;
mod writes;

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::object_store::ObjectStore;
use async_trait::async_trait;
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::BoxStream;

pub use self::limits::BucketOptions;
use self::pipe::NatsPipe;
use super::{Pipe, StreamStore};
use crate::layout::{MAX_WRITES_IN_FLIGHT, Pattern, control};
use crate::reader::nats::{Api, Kv, NatsReader, ObjectMeta, Wanted, unavailable};
use crate::reader::{
    ArchiveReader, Detail, Entry, Message, Result, SharedBucket, Span, StoreError, StreamReader,
};

/// Ample for the largest value that a block can hold.
const OBJECT_TIMEOUT: Duration = Duration::from_secs(300);

/// One stream of one API version, read and written through JetStream's API.
pub struct NatsStore {
    reader: NatsReader,
    options: BucketOptions,
}

impl NatsStore {
    pub fn new(reader: NatsReader, options: BucketOptions) -> Self {
        Self { reader, options }
    }

    async fn objects(&self) -> Result<ObjectStore> {
        let Api { client, domain, .. } = self.reader.api.clone();
        let jetstream = match domain {
            Some(domain) => async_nats::jetstream::with_domain(client, domain),
            None => async_nats::jetstream::new(client),
        };
        jetstream.get_object_store(self.reader.buckets.overflow()).await.map_err(unavailable)
    }
}

#[async_trait]
impl StreamStore for NatsStore {
    async fn prepare(&self) -> Result<()> {
        buckets::prepare(&self.reader, self.options)
            .await
            .map_err(|error| limits::unless_forbidden(&self.reader.api, error))
    }

    fn max_writes_in_flight(&self) -> u64 {
        MAX_WRITES_IN_FLIGHT
    }

    async fn pipe(&self) -> Result<Box<dyn Pipe>> {
        Ok(Box::new(NatsPipe::open(self.reader.clone()).await?))
    }

    async fn announce_commit(&self) {
        let notice = control::commit_notice(self.reader.data.name());
        // A connection that is gone shows at the next write.
        let _ = self.reader.api.client.publish(notice, Bytes::new()).await;
    }

    async fn announce_damage(&self, path: &str) {
        let notice = control::damage_notice(self.reader.data.name());
        let _ = self.reader.api.client.publish(notice, path.to_owned().into()).await;
    }

    async fn set(
        &self,
        bucket: SharedBucket,
        key: &str,
        value: Bytes,
        expected: Option<u64>,
    ) -> Result<u64> {
        self.reader.api.put(&self.reader.shared_bucket(bucket), key, value, expected).await
    }

    async fn purge_key(&self, key: &str) -> Result<()> {
        let Kv { stream, key_prefix } = &self.reader.data;
        self.reader.api.purge_subject(stream, &format!("{key_prefix}{key}"), None).await
    }

    async fn erase(&self, message: &Message) -> Result<()> {
        self.reader.api.erase(&self.reader.data, &message.name, message.sequence).await
    }

    async fn purge_below(&self, sequence: u64) -> Result<()> {
        // If the bound is a message that was replaced, nats-server 2.9.10 brings that back.
        let bound = self.next_message(sequence).await?.map_or(sequence, |kept| kept.sequence);
        self.reader.api.purge_below(&self.reader.data.stream, bound).await
    }

    async fn unset(&self, bucket: SharedBucket, key: &str) -> Result<()> {
        match self.entry(bucket, key).await?.kv_revision {
            0 => Ok(()),
            sequence => {
                self.reader.api.erase(&self.reader.shared_bucket(bucket), key, sequence).await
            }
        }
    }

    async fn put_object(&self, name: &str, bytes: Bytes) -> Result<u64> {
        let (objects, mut bytes) = (self.objects().await?, &bytes[..]);
        tokio::time::timeout(OBJECT_TIMEOUT, objects.put(name, &mut bytes))
            .await
            .map_err(unavailable)?
            .map_err(unavailable)?;
        let sequence = self.object_sequence(name).await?;
        sequence.ok_or_else(|| {
            StoreError::Conflict(format!("the object {name} vanished as it was stored"))
        })
    }

    /// Purges it, since the usual deletion leaves a description behind for ever.
    async fn delete_object(&self, name: &str, sequence: u64) -> Result<()> {
        let found = self.reader.object_meta(name).await?.filter(|(found, _)| *found == sequence);
        let Some((_, meta)) = found else { return Ok(()) };
        let (api, stream) = (&self.reader.api, self.reader.object_stream());
        // The chunks' subject is new each time that an object is stored.
        api.purge_subject(&stream, &self.reader.chunks_subject(&meta), None).await?;
        api.purge_subject(&stream, &self.reader.meta_subject(name), Some(sequence + 1)).await
    }

    async fn next_object(&self, mut sequence: u64) -> Result<Option<(u64, String)>> {
        let (stream, filter) =
            (self.reader.object_stream(), &format!("$O.{}.M.>", self.reader.buckets.overflow()));
        while let Some(raw) =
            self.reader.api.message(&stream, Wanted::Next { sequence, filter }).await?
        {
            match serde_json::from_slice::<ObjectMeta>(&raw.value) {
                Ok(meta) if !meta.deleted => return Ok(Some((raw.sequence, meta.name))),
                _ => sequence = raw.sequence + 1,
            }
        }
        Ok(None)
    }
}

#[async_trait]
impl StreamReader for NatsStore {
    fn stream(&self) -> &str {
        self.reader.stream()
    }

    async fn span(&self) -> Result<Span> {
        self.reader.span().await
    }

    async fn next_message(&self, sequence: u64) -> Result<Option<Message>> {
        self.reader.next_message(sequence).await
    }

    fn messages(
        &self,
        sequences: RangeInclusive<u64>,
        detail: Detail,
    ) -> BoxStream<'static, Result<Message>> {
        self.reader.messages(sequences, detail)
    }

    fn filtered(&self, pattern: &Pattern) -> Arc<dyn StreamReader> {
        self.reader.filtered(pattern)
    }

    fn archive(&self) -> Arc<dyn ArchiveReader> {
        self.reader.archive()
    }

    async fn next_commit(&self) -> Result<BoxFuture<'static, ()>> {
        self.reader.next_commit().await
    }

    async fn control(&self, name: &str) -> Result<Option<Message>> {
        self.reader.control(name).await
    }

    async fn record(&self, key: &str) -> Result<Option<Message>> {
        self.reader.record(key).await
    }

    async fn entry(&self, bucket: SharedBucket, key: &str) -> Result<Entry> {
        self.reader.entry(bucket, key).await
    }

    async fn object_sequence(&self, name: &str) -> Result<Option<u64>> {
        self.reader.object_sequence(name).await
    }

    async fn object(&self, name: &str) -> Result<Option<Bytes>> {
        self.reader.object(name).await
    }
}
