//! Reads a stream's bookkeeping and keys through a service.

use std::ops::RangeInclusive;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::{self, BoxFuture};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{BOOKKEEPING_ROUTE, Remote};
use crate::layout::{ApiVersion, Buckets, Pattern, VersionInfo};
use crate::reader::{
    ArchivePage, ArchiveQuery, ArchiveReader, Detail, Entry, Kind, Message, NoPage, Result,
    SharedBucket, Span, StoreError, StreamReader,
};
use crate::util::text::excerpt;

const ONLY_IN_BATCHES: &str = "a service gives records only in batches";

/// A request for bookkeeping. Each answer is a `Result`, whose error names a bucket that does not exist.
#[derive(Serialize, Deserialize)]
#[serde(tag = "for", rename_all = "snake_case")]
pub enum Lookup {
    /// Gives an [`About`].
    About,
    Span {
        stream: String,
    },
    /// Gives a KV revision, and the value if there is one.
    Entry {
        stream: String,
        bucket: SharedBucket,
        key: String,
    },
    /// Gives the message, if there is one.
    Control {
        stream: String,
        name: String,
    },
    /// Gives the first message from this sequence on, if there is one, without its value.
    NextKey {
        stream: String,
        from: u64,
    },
    /// Gives the first [`Lookup::MAX_KEYS`] messages of these sequences, without their values.
    Keys {
        stream: String,
        from: u64,
        to: u64,
    },
}

impl Lookup {
    pub const MAX_KEYS: usize = 2_000;
}

/// What a service says of its deployment.
#[derive(Serialize, Deserialize)]
pub struct About {
    pub bucket_prefix: String,
    /// The one whose records it gives.
    pub version: ApiVersion,
    pub versions: Vec<VersionInfo>,
}

#[derive(Serialize, Deserialize)]
pub struct SentMessage {
    pub sequence: u64,
    pub kind: Kind,
    pub name: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub value: String,
}

impl From<SentMessage> for Message {
    fn from(SentMessage { sequence, kind, name, value }: SentMessage) -> Self {
        Self { sequence, kind, name, value: value.into() }
    }
}

impl Remote {
    async fn look_up<T: DeserializeOwned>(&self, version: ApiVersion, lookup: Lookup) -> Result<T> {
        let (frame, _) = self.ask(version, BOOKKEEPING_ROUTE, &lookup).await?;
        let found: Result<T, String> = self.head_of(&frame)?;
        found.map_err(|bucket| StoreError::NoBucket(excerpt(&bucket)))
    }

    /// A gateway may choose a service by the version in the path.
    pub async fn about(&self, version: ApiVersion) -> Result<About> {
        let about: About = self.look_up(version, Lookup::About).await?;
        match Buckets::is_valid_prefix(&about.bucket_prefix) {
            true => Ok(about),
            false => Err(self.garbled("it names no bucket prefix")),
        }
    }
}

/// One stream of one API version. It gives no record's value, since those come in batches.
#[derive(Clone)]
pub struct RemoteReader {
    pub remote: Remote,
    pub version: ApiVersion,
    pub stream: String,
}

impl RemoteReader {
    async fn look_up<T: DeserializeOwned>(
        &self,
        lookup: impl FnOnce(String) -> Lookup,
    ) -> Result<T> {
        self.remote.look_up(self.version, lookup(self.stream.clone())).await
    }

    /// The first keys of these sequences, and the sequences that are left.
    async fn some_keys(
        self,
        sequences: RangeInclusive<u64>,
    ) -> Result<(Vec<SentMessage>, Option<RangeInclusive<u64>>)> {
        let (from, to) = sequences.clone().into_inner();
        let keys: Vec<SentMessage> =
            self.look_up(|stream| Lookup::Keys { stream, from, to }).await?;
        if !keys.iter().all(|key| sequences.contains(&key.sequence)) {
            return Err(self.remote.garbled("it has keys that were not asked for"));
        }
        let last = keys.last().filter(|last| keys.len() >= Lookup::MAX_KEYS && last.sequence < to);
        let rest = last.map(|last| last.sequence + 1..=to);
        Ok((keys, rest))
    }
}

#[async_trait]
impl StreamReader for RemoteReader {
    fn stream(&self) -> &str {
        &self.stream
    }

    async fn span(&self) -> Result<Span> {
        self.look_up(|stream| Lookup::Span { stream }).await
    }

    async fn next_message(&self, from: u64) -> Result<Option<Message>> {
        let found: Option<SentMessage> =
            self.look_up(|stream| Lookup::NextKey { stream, from }).await?;
        match found {
            Some(found) if !(from..u64::MAX).contains(&found.sequence) => {
                Err(self.remote.garbled("it has a key that was not asked for"))
            }
            found => Ok(found.map(Message::from)),
        }
    }

    fn messages(
        &self,
        sequences: RangeInclusive<u64>,
        detail: Detail,
    ) -> BoxStream<'static, Result<Message>> {
        if detail == Detail::Values {
            return stream::iter([Err(StoreError::unusable(ONLY_IN_BATCHES))]).boxed();
        }
        let reader = self.clone();
        let page = move |left: Option<RangeInclusive<u64>>| {
            let page =
                left.filter(|left| !left.is_empty()).map(|left| reader.clone().some_keys(left));
            async move {
                let Some(page) = page else { return Ok::<_, StoreError>(None) };
                let (keys, rest) = page.await?;
                Ok(Some((stream::iter(keys).map(|key| Ok(key.into())), rest)))
            }
        };
        stream::try_unfold(Some(sequences), page).try_flatten().boxed()
    }

    fn filtered(&self, _: &Pattern) -> Arc<dyn StreamReader> {
        Arc::new(self.clone())
    }

    fn archive(&self) -> Arc<dyn ArchiveReader> {
        Arc::new(self.clone())
    }

    /// A subscription has the service wait for the next block instead.
    async fn next_commit(&self) -> Result<BoxFuture<'static, ()>> {
        Ok(future::pending().boxed())
    }

    async fn control(&self, name: &str) -> Result<Option<Message>> {
        let found: Option<SentMessage> =
            self.look_up(|stream| Lookup::Control { stream, name: name.into() }).await?;
        Ok(found.map(Message::from))
    }

    async fn record(&self, _: &str) -> Result<Option<Message>> {
        Err(StoreError::unusable(ONLY_IN_BATCHES))
    }

    async fn entry(&self, bucket: SharedBucket, key: &str) -> Result<Entry> {
        let (kv_revision, value): (u64, Option<String>) =
            self.look_up(|stream| Lookup::Entry { stream, bucket, key: key.into() }).await?;
        Ok(Entry { kv_revision, value: value.map(Bytes::from) })
    }

    async fn object_sequence(&self, _: &str) -> Result<Option<u64>> {
        Err(StoreError::unusable(ONLY_IN_BATCHES))
    }

    async fn object(&self, _: &str) -> Result<Option<Bytes>> {
        Err(StoreError::unusable(ONLY_IN_BATCHES))
    }
}

#[async_trait]
impl ArchiveReader for RemoteReader {
    async fn page(&self, _: ArchiveQuery) -> Result<ArchivePage, NoPage> {
        Err(NoPage::unavailable(ONLY_IN_BATCHES))
    }
}
