//! Reads what is stored for a stream. Shared by the publisher, `verify` and the client.

mod archived;
mod by_height;
mod hashed_set;
mod ids;
mod migrator;
pub mod nats;
mod registry;
pub mod remote;
mod snapshot;
pub mod stored;

use std::ops::RangeInclusive;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::archived::{ArchivePage, ArchiveQuery, ArchiveReader, ArchivedBlocks, NoPage};
pub use self::by_height::{ByHeight, first_sequence, lowest_sequence};
pub use self::hashed_set::{HashedSet, token_hash};
pub use self::ids::PublishedIds;
pub use self::migrator::Migrator;
pub use self::registry::Registry;
pub use self::snapshot::Snapshot;
use crate::layout::{self, Pattern};
use crate::state::{BrokenInvariant, StreamState};
use crate::util::Failure;

/// Why the store did not do what was asked, sorted by what the caller should do.
#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    /// Something else wrote first. Read again, then go on at once.
    #[error("{0}")]
    Conflict(String),
    /// A bucket is gone, or was never made.
    #[error("the bucket {0} does not exist")]
    NoBucket(String),
    /// Try again later. A write may or may not have landed.
    #[error("NATS: {0}")]
    Unavailable(#[source] Failure),
    /// The same of a service that is read by its URL.
    #[error("{0}")]
    ServiceAway(#[source] Failure),
    /// Trying again cannot help.
    #[error("{0}")]
    Unusable(#[source] Failure),
}

impl StoreError {
    pub fn unavailable(failure: impl Into<Failure>) -> Self {
        Self::Unavailable(failure.into())
    }

    pub fn unusable(failure: impl Into<Failure>) -> Self {
        Self::Unusable(failure.into())
    }
}

impl From<BrokenInvariant> for StoreError {
    fn from(broken: BrokenInvariant) -> Self {
        Self::Unusable(Failure::of(broken))
    }
}

pub type Result<T, E = StoreError> = std::result::Result<T, E>;

/// `None` if the bucket does not exist.
pub fn unless_gone<T>(read: Result<T>) -> Result<Option<T>> {
    match read {
        Err(StoreError::NoBucket(_)) => Ok(None),
        read => read.map(Some),
    }
}

/// A message in a data bucket's NATS stream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub sequence: u64,
    pub kind: Kind,
    /// A record's or marker's key, or a control message's name.
    pub name: String,
    pub value: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Record,
    Marker,
    Control,
}

/// The buckets that all streams keep their bookkeeping in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SharedBucket {
    Checkpoints,
    Changelog,
    /// This version's part of the versions bucket.
    Schemas,
}

/// A key's value in a [`SharedBucket`]. A key that was never written has KV revision 0 and no value.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Entry {
    pub kv_revision: u64,
    pub value: Option<Bytes>,
}

impl Entry {
    /// The value, if it is there and this build can read it.
    pub fn understood<T: DeserializeOwned>(&self) -> Option<T> {
        layout::parse(self.value.as_ref()?).ok()
    }
}

/// The last state that was committed, and its sequence. Before the first, that is 0.
pub type Committed = (u64, Option<StreamState>);

/// How much of each message is wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    Keys,
    Values,
}

/// The sequences that a data bucket has used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    /// No message is older. Above `last` if there is none.
    pub first: u64,
    pub last: u64,
    pub messages: u64,
}

impl Span {
    /// Whether the bucket has lost messages since `state`. Clearing away markers does not count.
    pub fn shows_purge(&self, state: &StreamState) -> bool {
        let oldest_kept = state.live().and_then(|live| live.oldest_kept);
        (state.anchor() != 0 && self.first > state.anchor())
            || oldest_kept.is_some_and(|kept| self.first > kept.sequence && self.last <= kept.until)
            || self.messages < state.min_messages()
    }
}

/// A bucket's new messages.
pub struct Pushed {
    /// In order, each read when its turn comes. It ends where one may have been missed.
    pub messages: BoxStream<'static, Message>,
    /// It has only the states, and the keys that may match.
    pub is_filtered: bool,
}

/// One stream's view of the store: its data bucket, its keys in the shared buckets, and its objects.
/// NATS implements it, and so do the simulation's store in memory and, for the bookkeeping, a service's URL.
///
/// No answer is older than one before it, so none comes from a lagging replica.
#[async_trait]
pub trait StreamReader: Send + Sync {
    fn stream(&self) -> &str;

    /// Nothing in it is checked.
    async fn state(&self) -> Result<Committed> {
        stored::state_in(self.control(layout::control::STATE).await?, self.stream())
    }

    async fn span(&self) -> Result<Span>;

    /// The first message at or after `sequence`.
    async fn next_message(&self, sequence: u64) -> Result<Option<Message>>;

    /// The messages in a range, in order and with none left out. It ends after its first error.
    fn messages(
        &self,
        sequences: RangeInclusive<u64>,
        detail: Detail,
    ) -> BoxStream<'static, Result<Message>>;

    /// The same view, but its `messages` may leave out all but the keys that match.
    fn filtered(&self, pattern: &Pattern) -> Arc<dyn StreamReader>;

    /// Whoever answers for the stream's archive.
    fn archive(&self) -> Arc<dyn ArchiveReader>;

    /// A future that is likely, not sure, to end when the stream next commits.
    async fn next_commit(&self) -> Result<BoxFuture<'static, ()>>;

    /// The messages from `sequence` on, as they are written. `None` if they cannot be had in that way now.
    /// With `is_counted`, `versions list` counts the push as a subscription.
    async fn pushed(&self, _sequence: u64, _is_counted: bool) -> Result<Option<Pushed>> {
        Ok(None)
    }

    async fn control(&self, name: &str) -> Result<Option<Message>>;

    /// A key's record or marker.
    async fn record(&self, key: &str) -> Result<Option<Message>>;

    async fn entry(&self, bucket: SharedBucket, key: &str) -> Result<Entry>;

    /// The sequence of an object's description, if the object exists.
    async fn object_sequence(&self, name: &str) -> Result<Option<u64>>;

    /// An object's bytes, if all are there.
    async fn object(&self, name: &str) -> Result<Option<Bytes>>;
}
