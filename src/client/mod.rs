//! What a DApp links. It only reads, and imports nothing of the publisher.

mod activity;
mod corrections;
#[cfg(feature = "abi")]
mod events;
mod options;
mod pages;
mod query;
mod reads;
mod status;
mod subscription;
#[cfg(feature = "mirror")]
mod upgrade;

use std::collections::BTreeMap;
use std::ops::RangeBounds;
use std::sync::Arc;

pub use self::activity::{Activity, BalanceChange};
#[cfg(feature = "abi")]
pub use self::events::DecodedLog;
pub use self::options::Options;
pub use self::pages::Page;
pub use self::query::Query;
pub use self::reads::TransactionParts;
pub use self::status::StreamStatus;
#[cfg(feature = "publisher")]
pub use self::subscription::follow_for_all;
#[cfg(feature = "publisher")]
pub(crate) use self::subscription::missed_correction;
pub use self::subscription::{Event, Mirror, RawSubscription, Standing, Start, Subscription};
use crate::batches::{Broadcast, Origin, PublishedVersion};
pub use crate::batches::{Error, RawRecord, Source};
use crate::layout::{
    ApiVersion, Buckets, ChangelogEntry, Correction, Cursor, Pattern, VersionInfo,
};
use crate::reader::nats::Api;
use crate::reader::{ArchiveReader, Migrator, Registry, StreamReader, stored};
use crate::schema::Schema;
use crate::streams::records::{AnyRecord, Block, Identifier, IdentifierKind};
use crate::streams::{ChainOrder, Filter, Record, schema_of};
use crate::util::text::excerpt;
use crate::values::{Height, HeightRange, Id};

/// Reads one deployment's streams. It needs only read permissions, and is cheap to clone.
#[derive(Clone)]
pub struct Client {
    deployment: PublishedVersion,
    shared: Option<SharedStreams>,
}

/// What a service's many requests share of one stream.
pub struct SharedStream {
    pub reader: Arc<dyn StreamReader>,
    pub archive: Option<Arc<dyn ArchiveReader>>,
    pub broadcast: Arc<Broadcast>,
}

type SharedStreams = Arc<BTreeMap<&'static str, SharedStream>>;

impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Client")
            .field("buckets", &self.deployment.buckets())
            .finish_non_exhaustive()
    }
}

impl Client {
    /// Connects to NATS or to a service, with the default [`Options`].
    pub async fn connect(url: &str) -> Result<Self, Error> {
        Options::default().connect(url).await
    }

    /// Fails if the version is retired, and warns if it is not live.
    pub(crate) async fn over(api: Api, buckets: &Buckets) -> Result<Self, Error> {
        let origin = Origin::Nats(Registry::new(api, &buckets.prefix));
        Self::of(PublishedVersion { origin, version: buckets.version }).await
    }

    async fn of(deployment: PublishedVersion) -> Result<Self, Error> {
        deployment.check().await?;
        Ok(Self { deployment, shared: None })
    }

    pub(crate) fn through(registry: &Registry, version: ApiVersion, shared: SharedStreams) -> Self {
        Self {
            deployment: PublishedVersion { origin: Origin::Nats(registry.clone()), version },
            shared: Some(shared),
        }
    }

    /// The same deployment's other version.
    pub(crate) fn at_version(&self, version: ApiVersion) -> Self {
        Self { deployment: PublishedVersion { version, ..self.deployment.clone() }, shared: None }
    }

    /// The same, but over a URL each request is tried again for as long as the service is away.
    pub(crate) fn waiting_for_ever(mut self) -> Self {
        if let Origin::Service { remote, .. } = &mut self.deployment.origin {
            remote.patience = std::time::Duration::MAX;
        }
        self
    }

    pub(crate) fn buckets(&self) -> Buckets {
        self.deployment.buckets()
    }

    /// The API version whose buckets this reads.
    pub fn api_version(&self) -> ApiVersion {
        self.deployment.version
    }

    /// Every API version of the deployment, oldest first, with its status and any sunset.
    pub async fn versions(&self) -> Result<Vec<VersionInfo>, Error> {
        Ok(self.deployment.all().await?)
    }

    /// Its records come as they are stored.
    pub(crate) fn source(&self, stream: &str, pattern: Pattern, order: ChainOrder) -> Source {
        let shared = self.shared.as_ref().and_then(|all| all.get(stream));
        let own = || self.deployment.reader(stream);
        let reader = shared.map_or_else(own, |shared| shared.reader.clone());
        let mut source =
            Source::new(reader, self.deployment.buckets().data(stream), pattern, order);
        source.deployment = Some(self.deployment.clone());
        if let Some(SharedStream { archive, broadcast, .. }) = shared {
            (source.archive, source.broadcast) = (archive.clone(), Some(broadcast.clone()));
            source.is_served = true;
        }
        source
    }

    pub(crate) fn source_named(&self, stream: &str) -> Result<Source, Error> {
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
        let raw =
            RawSubscription::open(Query::new().stream(filter).sources(self, true).await?, start)
                .await?;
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
        self.follow_raw(&Query::new().raw_stream(stream, pattern), start).await
    }

    /// Follows all of a query's streams under one cursor.
    ///
    /// A block comes once it is whole in all of them and the same in all of them, and a correction covers all.
    pub async fn follow(
        &self,
        query: &Query,
        start: Start,
    ) -> Result<Subscription<AnyRecord>, Error> {
        Ok(Subscription::new(self.open(query, true, start).await?, any_record))
    }

    /// The same with each record as it is stored.
    pub async fn follow_raw(
        &self,
        query: &Query,
        start: Start,
    ) -> Result<Subscription<RawRecord>, Error> {
        Ok(Subscription::new(self.open(query, false, start).await?, Ok))
    }

    async fn open(
        &self,
        query: &Query,
        migrates: bool,
        start: Start,
    ) -> Result<RawSubscription, Error> {
        let heights = query.heights.within(HeightRange::new(0, Height::MAX));
        let heights = heights.ok_or_else(|| Error::invalid("the query has no heights"))?;
        let start = match start {
            Start::First if query.heights.has_start() => Start::Height(heights.from),
            start => start,
        };
        let raw = RawSubscription::open(query.sources(self, migrates).await?, start).await?;
        Ok(if query.rewinds { raw.rewinding() } else { raw }.until(heights.to))
    }

    pub(crate) async fn standing(&self, query: &Query, start: Start) -> Result<Standing, Error> {
        let last = query.heights.within(HeightRange::new(0, Height::MAX)).map_or(0, |all| all.to);
        Standing::of(&query.sources(self, false).await?, start, last).await
    }

    /// One page of a query's answer, from the window and the archive.
    pub async fn page(&self, query: &Query) -> Result<Page<AnyRecord>, Error> {
        self.page_of(query, true).await?.try_map(any_record)
    }

    /// The same with each record as it is stored.
    pub async fn page_raw(&self, query: &Query) -> Result<Page<RawRecord>, Error> {
        self.page_of(query, false).await
    }

    async fn page_of(&self, query: &Query, migrates: bool) -> Result<Page<RawRecord>, Error> {
        query.sources(self, migrates).await?.page(query).await
    }

    /// Up to `limit` of these heights' transactions that spend or make coins of `address`, newest first, each with the
    /// address's net change of each asset. `page` is the [`Page::next`] of the page before.
    pub async fn activity_page(
        &self,
        address: Id,
        heights: impl RangeBounds<Height>,
        limit: usize,
        page: Option<&str>,
    ) -> Result<Page<Activity>, Error> {
        activity::page(self, address, heights, limit, page).await
    }

    #[cfg(feature = "publisher")]
    pub(crate) async fn schema_history(
        &self,
        stream: &str,
    ) -> Result<crate::layout::SchemaHistory, Error> {
        Ok(stored::schemas(&*self.deployment.reader(stream)).await?.1)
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
        self.source_of(&filter).read_whole(heights).await?.iter().map(RawRecord::parse).collect()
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

fn any_record(record: RawRecord) -> Result<AnyRecord, Error> {
    let unknown =
        || Error::invalid(format!("this build has no type for {}", excerpt(&record.stream)));
    AnyRecord::parse(&record.stream, &record.value)
        .ok_or_else(unknown)?
        .map_err(|error| record.unreadable(&error))
}
