//! What a DApp links. It only reads, and imports nothing of the publisher.

mod cursor;
mod error;
mod filter;
mod reads;
mod subscription;
mod view;

use std::ops::RangeBounds;
use std::sync::Arc;

pub use self::cursor::{Correction, Cursor};
pub use self::error::Error;
pub use self::filter::Filter;
pub use self::reads::TransactionParts;
pub use self::subscription::{Event, RawSubscription, Start, Subscription};
pub use self::view::{RawRecord, Source};
use crate::layout::{ApiVersion, Buckets, ChangelogEntry, keys};
use crate::reader::nats::{Api, NatsReader};
use crate::reader::{Book, StreamReader};
use crate::records::{Block, Height, Id, Identifier, IdentifierKind, Record};
use crate::text::excerpt;
use crate::urls;

/// Which deployment a [`Client`] reads.
#[derive(Clone, Debug, Default)]
pub struct Options {
    api_version: Option<ApiVersion>,
    bucket_prefix: Option<String>,
}

impl Options {
    /// Defaults to the `API_VERSION` variable, and then to [`ApiVersion::CURRENT`].
    #[must_use]
    pub fn api_version(self, version: ApiVersion) -> Self {
        Self { api_version: Some(version), ..self }
    }

    /// Defaults to the `BUCKET_PREFIX` variable, and then to `fuel`.
    #[must_use]
    pub fn bucket_prefix(self, prefix: impl Into<String>) -> Self {
        Self { bucket_prefix: Some(prefix.into()), ..self }
    }

    /// Connects to one NATS URL, or to one of several with commas between. A URL may hold
    /// `user:password@` or `token@`. A connection that was made once is restored whenever it breaks.
    pub async fn connect(self, nats_url: &str) -> Result<Client, Error> {
        let variable = |name| {
            std::env::var(name)
                .ok()
                .map(|text| text.trim().to_owned())
                .filter(|text| !text.is_empty())
        };
        let version = match (self.api_version, variable("API_VERSION")) {
            (Some(version), _) => version,
            (None, Some(text)) => text.parse().map_err(|error| {
                Error::invalid(format!("API_VERSION={}: {error}", excerpt(&text)))
            })?,
            (None, None) => ApiVersion::CURRENT,
        };
        let prefix = self
            .bucket_prefix
            .or_else(|| variable("BUCKET_PREFIX"))
            .unwrap_or(Buckets::DEFAULT_PREFIX.into());
        if !Buckets::is_valid_prefix(&prefix) {
            return Err(Error::invalid(format!(
                "the bucket prefix {} is not {}",
                excerpt(&prefix),
                Buckets::PREFIX_RULE
            )));
        }
        let urls = urls::list(nats_url, urls::nats)
            .map_err(|problem| Error::invalid(format!("the NATS URL {problem}")))?;
        Ok(Client::over(Api::connect(&urls).await?, Buckets { prefix, version }))
    }
}

/// Reads one deployment's streams. It needs only read permissions, and is cheap to clone.
#[derive(Clone)]
pub struct Client {
    api: Api,
    buckets: Buckets,
}

impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Client").field("buckets", &self.buckets).finish_non_exhaustive()
    }
}

impl Client {
    /// Connects with the default [`Options`].
    pub async fn connect(nats_url: &str) -> Result<Self, Error> {
        Options::default().connect(nats_url).await
    }

    pub(crate) fn over(api: Api, buckets: Buckets) -> Self {
        Self { api, buckets }
    }

    /// The API version whose buckets this reads.
    pub fn api_version(&self) -> ApiVersion {
        self.buckets.version
    }

    pub(crate) fn source(&self, stream: &str, pattern: String) -> Source {
        let reader: Arc<dyn StreamReader> =
            Arc::new(NatsReader::new(self.api.clone(), self.buckets.clone(), stream));
        Source::new(reader, self.buckets.data(stream), pattern)
    }

    fn source_of<R: Record>(&self, filter: &Filter<R>) -> Source {
        self.source(R::STREAM, filter.pattern())
    }

    /// Follows the records that match `filter`, from `start` on.
    pub async fn subscribe<R: Record>(
        &self,
        filter: Filter<R>,
        start: Start,
    ) -> Result<Subscription<R>, Error> {
        Ok(Subscription::typed(RawSubscription::open(self.source_of(&filter), start).await?))
    }

    /// The records of these heights that match `filter` and are published, in chain order.
    ///
    /// They are all held in memory; [`Subscription::until`] reads a long range piece by piece.
    pub async fn read<R: Record>(
        &self,
        filter: Filter<R>,
        heights: impl RangeBounds<Height>,
    ) -> Result<Vec<R>, Error> {
        self.source_of(&filter)
            .read_whole(reads::bounds(heights))
            .await?
            .iter()
            .map(RawRecord::parse)
            .collect()
    }

    /// The record with exactly this key, if the stream has published one.
    pub async fn get<R: Record>(&self, key: &str) -> Result<Option<R>, Error> {
        self.source_of(&Filter::<R>::all())
            .get(key)
            .await?
            .as_ref()
            .map(RawRecord::parse)
            .transpose()
    }

    /// The block at `height`, if it is published.
    pub async fn block(&self, height: Height) -> Result<Option<Block>, Error> {
        self.get(&height.to_string()).await
    }

    /// A transaction with its inputs, outputs and receipts, if it is published.
    ///
    /// Keys start with the height, so the server searches the whole `transactions` stream for the id.
    pub async fn transaction(&self, id: Id) -> Result<Option<TransactionParts>, Error> {
        reads::transaction(self, id).await
    }

    /// One record for each transaction of these heights that touched `address`, in chain order.
    pub async fn activity(
        &self,
        address: Id,
        heights: impl RangeBounds<Height>,
    ) -> Result<Vec<Identifier>, Error> {
        self.read(Filter::<Identifier>::all().kind(IdentifierKind::Address).id(address), heights)
            .await
    }

    /// A stream's changelog, oldest first. `stream` is a name such as [`Record::STREAM`].
    pub async fn changelog(&self, stream: &str) -> Result<Vec<ChangelogEntry>, Error> {
        if stream.is_empty()
            || !stream.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_')
        {
            return Err(Error::invalid(format!("{} is no stream's name", excerpt(stream))));
        }
        let source = self.source(stream, String::new());
        let mut entries = Vec::new();
        for number in 1..=source.published_view().await?.published().changelog {
            entries.extend(
                source
                    .reader
                    .entry(Book::Changelog, &keys::changelog_entry(stream, number))
                    .await?
                    .parse(),
            );
        }
        Ok(entries)
    }
}
