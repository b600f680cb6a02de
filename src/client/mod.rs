//! What a DApp links. It only reads, and imports nothing of the publisher.

mod blocks;
mod error;
mod options;
mod reads;
mod status;
mod subscription;
mod version;
mod view;

use std::ops::RangeBounds;
use std::sync::Arc;

pub use self::error::Error;
pub use self::options::Options;
pub use self::reads::TransactionParts;
pub use self::status::StreamStatus;
pub use self::subscription::{Event, Mirror, RawSubscription, Start, Subscription};
use self::version::Deployment;
pub use self::view::{RawRecord, Source, View};
use crate::layout::{
    ApiVersion, Buckets, ChangelogEntry, Correction, Cursor, MAX_KEY_BYTES, Pattern, VersionInfo,
};
use crate::reader::nats::Api;
use crate::reader::{Migrator, Registry, stored};
use crate::schema::Schema;
use crate::streams::records::{Block, Identifier, IdentifierKind};
use crate::streams::{self, ChainOrder, Filter, Record, schema_of};
use crate::util::text::excerpt;
use crate::values::{Height, Id};

/// Reads one deployment's streams. It needs only read permissions, and is cheap to clone.
#[derive(Clone)]
pub struct Client {
    deployment: Deployment,
}

impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Client")
            .field("buckets", &self.deployment.buckets())
            .finish_non_exhaustive()
    }
}

impl Client {
    /// Connects with the default [`Options`].
    pub async fn connect(nats_url: &str) -> Result<Self, Error> {
        Options::default().connect(nats_url).await
    }

    /// Fails if the version is retired, and warns if it is not live.
    pub(crate) async fn over(api: Api, buckets: &Buckets) -> Result<Self, Error> {
        let deployment =
            Deployment { registry: Registry::new(api, &buckets.prefix), version: buckets.version };
        deployment.check().await?;
        Ok(Self { deployment })
    }

    /// The API version whose buckets this reads.
    pub fn api_version(&self) -> ApiVersion {
        self.deployment.version
    }

    /// Every API version of the deployment, oldest first, with its status and any sunset.
    pub async fn versions(&self) -> Result<Vec<VersionInfo>, Error> {
        Ok(self.deployment.registry.all().await?)
    }

    /// Its records come as they are stored.
    pub(crate) fn source(&self, stream: &str, pattern: Pattern, order: ChainOrder) -> Source {
        let reader = Arc::new(self.deployment.reader(stream));
        let bucket = self.deployment.buckets().data(stream);
        let mut source = Source::new(reader, bucket, pattern, order);
        source.deployment = Some(self.deployment.clone());
        source
    }

    fn source_named(&self, stream: &str) -> Result<Source, Error> {
        if !Buckets::is_stream_name(stream) {
            return Err(Error::invalid(format!("{} is no stream's name", excerpt(stream))));
        }
        Ok(self.source(stream, Pattern::default(), ChainOrder::USUAL))
    }

    fn source_of<R: Record>(&self, filter: &Filter<R>) -> Source {
        let mut source = self.source(R::STREAM, filter.keys(), R::ORDER);
        source.migrator =
            Some(Arc::new(Migrator::new(source.reader.clone(), R::REVISION, schema_of::<R>)));
        source
    }

    /// Follows the records that match `filter`, from `start` on.
    pub async fn subscribe<R: Record>(
        &self,
        filter: Filter<R>,
        start: Start,
    ) -> Result<Subscription<R>, Error> {
        let raw = RawSubscription::open(self.source_of(&filter), start).await?;
        Ok(Subscription::new(raw, |record| record.parse()))
    }

    /// The same with each record as it is stored, for a program that must follow schema revisions newer than itself.
    ///
    /// `pattern` has `*`, a value or several with commas for each token of the key, as [`Filter::pattern`] makes it.
    pub async fn subscribe_raw(
        &self,
        stream: &str,
        pattern: &str,
        start: Start,
    ) -> Result<Subscription<RawRecord>, Error> {
        let tokens =
            self.schemas(stream).await?.last().map(|schema| schema.key.clone()).unwrap_or_default();
        let is_token = |token: &str| token == "*" || token.split(',').all(reads::is_token);
        let keys = Pattern::from(pattern);
        if keys.widened(1).to_string().len() > MAX_KEY_BYTES
            || keys.values().any(|value| value.len() > MAX_KEY_BYTES)
            || keys.tokens().len() != tokens.len()
            || !pattern.split('.').all(is_token)
        {
            let (pattern, key) = (excerpt(pattern), excerpt(&tokens.join(".")));
            return Err(Error::invalid(format!(
                "{pattern} needs a value or * for each token of {key}"
            )));
        }
        let source = self.source(stream, keys, streams::order_of(stream, &tokens));
        let raw = RawSubscription::open(source, start).await?;
        Ok(Subscription::new(raw, Ok))
    }

    /// A stream's registered schema revisions, lowest first. Each is there before its first record.
    pub async fn schemas(&self, stream: &str) -> Result<Vec<Schema>, Error> {
        let source = self.source_named(stream)?;
        match stored::schemas(&*source.reader).await?.1 {
            history if history.revisions.is_empty() => Err(source.absence().await),
            history => Ok(history.schemas().cloned().collect()),
        }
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
    /// Keys start with the height, so this reads every key that the `transactions` stream has in NATS.
    /// The archive has an index.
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
        let source = self.source_named(stream)?;
        let mut entries = Vec::new();
        for number in 1..=source.published_view().await?.published().changelog {
            entries.extend(stored::changelog_entry(&*source.reader, number).await?);
        }
        Ok(entries)
    }

    /// How a stream is doing: its heights, its lag behind the chain, and any job that is correcting it.
    ///
    /// It can take two seconds to tell that a publisher has died.
    pub async fn status(&self, stream: &str) -> Result<StreamStatus, Error> {
        status::read(&self.source_named(stream)?).await
    }
}
