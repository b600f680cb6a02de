//! All that writes to NATS: the buckets, the ordered writer, commits, leases, schemas and requests.

mod journal;
mod lease;
pub mod nats;
mod requests;
mod schemas;
pub mod versions;
mod writer;

use async_trait::async_trait;
use bytes::Bytes;

pub use self::journal::Journal;
pub use self::lease::Lease;
pub use self::requests::{request_cancel, request_repair};
pub use self::schemas::{check_schema, drop_revision, restore_schemas};
pub use self::writer::Writer;
use crate::reader::{Kind, Message, Result, SharedBucket, StoreError, StreamReader};

/// One stream's access to the store. After any error but a conflict, a write may still land later.
#[async_trait]
pub trait StreamStore: StreamReader {
    /// Creates whichever of the stream's buckets is missing, and checks those that exist.
    async fn prepare(&self) -> Result<()>;

    /// How far a writer may run ahead of its acknowledgements. The same for all writers of a store.
    fn max_writes_in_flight(&self) -> u64;

    async fn pipe(&self) -> Result<Box<dyn Pipe>>;

    /// Tells subscribers that there is a new state. It may get lost.
    async fn announce_commit(&self);

    /// Names a damaged file of the archive to the stream's owner. It may get lost too.
    async fn announce_damage(&self, path: &str);

    /// Writes a key, if `expected` is `None` or its present KV revision. Returns the new one.
    async fn set(
        &self,
        bucket: SharedBucket,
        key: &str,
        value: Bytes,
        expected: Option<u64>,
    ) -> Result<u64>;

    /// Removes a key and leaves no marker.
    async fn purge_key(&self, key: &str) -> Result<()>;

    /// The same for a record or marker whose sequence is known, which is far quicker.
    async fn erase(&self, message: &Message) -> Result<()>;

    /// Removes every message below `sequence`.
    async fn purge_below(&self, sequence: u64) -> Result<()>;

    /// Removes a key of a shared bucket, and leaves no marker.
    async fn unset(&self, bucket: SharedBucket, key: &str) -> Result<()>;

    /// Returns the sequence of the object's description.
    async fn put_object(&self, name: &str, bytes: Bytes) -> Result<u64>;

    /// Deletes an object only as it was stored at `sequence`, so that a request which lands late spares a newer one.
    async fn delete_object(&self, name: &str, sequence: u64) -> Result<()>;

    /// The first object, of any stream, whose description is at or after `sequence`.
    async fn next_object(&self, sequence: u64) -> Result<Option<(u64, String)>>;
}

/// Pipelined writes to a data bucket.
#[async_trait]
pub trait Pipe: Send + Sync {
    /// Sends a message that is stored only if it gets exactly this sequence.
    async fn send(&mut self, sequence: u64, kind: Kind, name: &str, value: Bytes) -> Result<()>;

    /// The next answer: the sequence of a message that was stored, or a refusal.
    async fn acknowledged(&mut self) -> Result<u64>;
}

pub fn to_json(value: &impl serde::Serialize) -> Result<Bytes> {
    serde_json::to_vec(value)
        .map(Bytes::from)
        .map_err(|error| StoreError::unusable(crate::util::Failure::of(error)))
}
