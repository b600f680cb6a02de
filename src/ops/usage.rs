//! What a version costs, and who still needs it.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use serde::Serialize;

use crate::layout::{ApiVersion, VersionInfo, VersionStatus};
use crate::reader::nats::{Kv, NatsReader};
use crate::reader::{Registry, Result, SharedBucket, stored, unless_gone};
use crate::streams;
use crate::util::text::excerpt;
use crate::values::Height;

#[derive(Debug, Serialize)]
pub struct Usage {
    #[serde(flatten)]
    pub info: VersionInfo,
    /// The checkpoint of the stream that is furthest behind.
    pub block_number: Option<Height>,
    /// From there to the newest block that any version knows of.
    pub lag_blocks: Option<u32>,
    /// The keys of its streams. A delete marker has one too.
    pub records: u64,
    /// Of all its buckets, before compression and without replicas.
    pub bytes: u64,
    pub archived_records: u64,
    /// Of its archive's files and index.
    pub archive_bytes: u64,
    /// Subscriptions and plain NATS consumers.
    pub consumers: u64,
    pub publishers: BTreeSet<String>,
    #[serde(skip)]
    newest_block: Option<Height>,
}

/// This build's streams, and any others that the version has.
pub async fn streams_of(registry: &Registry, version: ApiVersion) -> Result<BTreeSet<String>> {
    let own = streams::ALL.iter().map(|stream| stream.name.to_owned());
    Ok(own.chain(registry.streams(version).await?).collect())
}

/// The NATS streams behind a version's buckets. They are named and never matched, because another
/// deployment's prefix may start with this one's.
pub async fn nats_streams(registry: &Registry, version: ApiVersion) -> Result<Vec<String>> {
    let (buckets, any) = (registry.buckets_of(version), registry.reader(version, ""));
    let data = streams_of(registry, version)
        .await?
        .into_iter()
        .map(|stream| Kv::new(&buckets.data(&stream)).stream);
    Ok(data
        .chain([
            any.object_stream(),
            any.shared_bucket(SharedBucket::Changelog).stream,
            any.shared_bucket(SharedBucket::Checkpoints).stream,
        ])
        .collect())
}

/// The processes that own one of the version's streams.
pub async fn holders(registry: &Registry, version: ApiVersion) -> Result<Vec<String>> {
    let streams = streams_of(registry, version).await?;
    let leases = streams
        .iter()
        .map(|stream| async move { stored::held_lease(&registry.reader(version, stream)).await });
    let owners =
        try_join_all(leases).await?.into_iter().filter_map(|lease| Some(excerpt(&lease?.owner?)));
    Ok(owners.collect::<BTreeSet<_>>().into_iter().collect())
}

/// Every version, oldest first. `node_tip` is the node's, if one was asked.
pub async fn all(registry: &Registry, node_tip: Option<Height>) -> Result<Vec<Usage>> {
    let mut usages =
        try_join_all(registry.all().await?.into_iter().map(|info| one(registry, info))).await?;
    let tip = usages.iter().filter_map(|usage| usage.newest_block).chain(node_tip).max();
    for usage in &mut usages {
        usage.lag_blocks = tip.zip(usage.block_number).map(|(tip, own)| tip.saturating_sub(own));
    }
    Ok(usages)
}

/// A warning, if more versions hold data than `max`.
pub fn excess<'a>(all: impl Iterator<Item = &'a VersionInfo>, max: u32) -> Option<String> {
    let count = all.filter(|info| info.status != VersionStatus::Retired).count();
    (count > max as usize).then(|| {
        format!("{count} API versions hold data, and MAX_VERSIONS is {max}. Each is a full copy of the streams, so retire one")
    })
}

pub async fn one(registry: &Registry, info: VersionInfo) -> Result<Usage> {
    let version = info.version;
    let mut usage = Usage {
        info,
        block_number: None,
        lag_blocks: None,
        records: 0,
        bytes: 0,
        archived_records: 0,
        archive_bytes: 0,
        consumers: 0,
        publishers: holders(registry, version).await?.into_iter().collect(),
        newest_block: None,
    };
    for stream in nats_streams(registry, version).await? {
        usage.bytes += unless_gone(registry.api.stream_info(&stream).await)?
            .map_or(0, |info| info.state.bytes);
    }
    for stream in streams_of(registry, version).await? {
        unless_gone(usage.add(&registry.reader(version, &stream)).await)?;
    }
    Ok(usage)
}

impl Usage {
    async fn add(&mut self, reader: &NatsReader) -> Result<()> {
        self.records += reader.count_keys().await?;
        self.consumers += reader.count_consumers().await?;
        let published = stored::checkpoint(reader).await?;
        if let Some(archive) = published.as_ref().and_then(|published| published.archive.as_ref()) {
            self.archived_records = self.archived_records.saturating_add(archive.contents.records);
            self.archive_bytes = self.archive_bytes.saturating_add(archive.contents.bytes);
        }
        let own = published.and_then(|published| published.block_number);
        let node_tip = stored::lease(reader).await?.and_then(|lease| lease.status.node_tip);
        self.block_number = self.block_number.into_iter().chain(own).min();
        self.newest_block = self.newest_block.max(own).max(node_tip);
        Ok(())
    }
}
