//! Moves a version through its life: syncing, live, deprecated, retired.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use time::Date;
use tokio::time::{Instant, sleep};
use tracing::{debug, info, warn};

use super::usage;
use crate::archive::Archive;
use crate::layout::{ApiVersion, Contents, LastPublished, VersionInfo, VersionStatus};
use crate::reader::nats::bucket_of;
use crate::reader::{Registry, Result, StoreError, stored};
use crate::store::versions::{begin, delete_nats_stream, retired, update};
use crate::streams::{self, StreamDef};
use crate::util::clock;
use crate::util::text::excerpt;
use crate::values::Ranges;

const WATCH_INTERVAL: Duration = Duration::from_millis(500);

/// How long a forced retirement waits for the version's publishers to notice and stop.
const MAX_STOP_WAIT: Duration = Duration::from_secs(15);

fn moved(info: VersionInfo, status: VersionStatus) -> VersionInfo {
    info.with_status(status, clock::now())
}

/// Makes the version live once it has caught up. Returns only when it is retired, and says so.
pub async fn watch(registry: &Registry, version: ApiVersion, own_streams: &[&str]) -> StoreError {
    let mut announced = None;
    loop {
        let look = async {
            let Some(info) = registry.get(version).await?.1 else {
                return begin(registry, version).await.map(|()| None);
            };
            if info.status != VersionStatus::Syncing {
                return Ok(Some(info));
            }
            let lack = lack(registry, version, own_streams).await?;
            let as_now = |info: VersionInfo| match lack {
                None => moved(info, VersionStatus::Live),
                Some(lack) => info.backfilling(lack == Lack::OldBlocks),
            };
            if as_now(info.clone()) == info {
                return Ok(Some(info));
            }
            let is_syncing = |info: &VersionInfo| info.status == VersionStatus::Syncing;
            update(registry, version, |before| Ok(before.filter(is_syncing).map(as_now))).await
        };
        match look.await {
            Ok(Some(info)) if info.status == VersionStatus::Retired => return retired(version),
            Ok(Some(info)) if announced.replace(info.status) != Some(info.status) => {
                info!("API version {version} is {}", info.status);
            }
            Ok(_) => {}
            Err(error) => debug!("cannot look at the version's status: {error}"),
        }
        sleep(WATCH_INTERVAL).await;
    }
}

/// What keeps a version from being live.
#[derive(Clone, Copy, PartialEq)]
enum Lack {
    NewestBlocks,
    OldBlocks,
}

/// A stream of this process that has no checkpoint yet is about to get one.
async fn lack(
    registry: &Registry,
    version: ApiVersion,
    own_streams: &[&str],
) -> Result<Option<Lack>> {
    let mut lack = None;
    for stream in usage::streams_of(registry, version).await? {
        let published = stored::checkpoint(&registry.reader(version, &stream)).await?;
        if published.as_ref().map_or(own_streams.contains(&stream.as_str()), |it| it.catching_up) {
            return Ok(Some(Lack::NewestBlocks));
        }
        if published.is_some_and(|published| published.archive_gaps().count() > 0) {
            lack = Some(Lack::OldBlocks);
        }
    }
    Ok(lack)
}

/// A version's entry. The error names the versions that there are.
pub async fn known(registry: &Registry, version: ApiVersion) -> Result<VersionInfo> {
    let all = registry.all().await?;
    all.iter().find(|info| info.version == version).cloned().ok_or_else(|| {
        let (bucket, others) =
            (registry.bucket().name().to_owned(), VersionInfo::alternatives(all.iter()));
        StoreError::unusable(format!("{bucket} has no API version {version}. {others}"))
    })
}

/// Doing it again moves the sunset, and keeps the note unless there is a new one.
pub async fn deprecate(
    registry: &Registry,
    version: ApiVersion,
    sunset: Date,
    note: Option<&str>,
) -> Result<VersionInfo> {
    let first = known(registry, version).await?;
    let deprecate = |before: Option<VersionInfo>| match before.unwrap_or(first.clone()) {
        VersionInfo { status: VersionStatus::Retired, .. } => {
            Err(StoreError::unusable(format!("API version {version} is retired already")))
        }
        info => {
            let mut info = moved(info, VersionStatus::Deprecated);
            (info.sunset, info.note) =
                (Some(sunset.to_string()), note.map(str::to_owned).or(info.note));
            Ok(Some(info))
        }
    };
    Ok(update(registry, version, deprecate).await?.unwrap_or(first))
}

/// Why the version should not be retired on the day `today`.
pub async fn objections(
    registry: &Registry,
    info: &VersionInfo,
    today: Date,
) -> Result<Vec<String>> {
    let (version, mut objections) = (info.version, Vec::new());
    match (info.status, &info.sunset) {
        // No DApp was ever told to use it, or it is only being finished off.
        (VersionStatus::Syncing | VersionStatus::Retired, _) => {}
        (_, Some(sunset)) if *sunset <= today.to_string() => {}
        (_, Some(sunset)) => objections.push(format!("its sunset is {}", excerpt(sunset))),
        (status, None) => objections.push(format!(
            "it is {status} and has no sunset, which `fuelcast versions deprecate {version} --sunset DATE` sets"
        )),
    }
    let holders = usage::holders(registry, version).await?;
    if !holders.is_empty() {
        objections.push(format!("a publisher holds it ({})", holders.join(", ")));
    }
    Ok(objections)
}

/// One stream's archive in a version that is to be retired.
pub struct VersionArchive {
    pub archive: Arc<Archive>,
    pub contents: Contents,
    /// Its heights that no other live version has. Nodes prune, so this may be their only copy.
    pub only_here: Ranges,
}

/// The archives that go with a version. A folder that another deployment has taken over is not among them.
pub async fn archives(
    registry: &Registry,
    version: ApiVersion,
    archive_of: impl Fn(StreamDef) -> Option<Arc<Archive>>,
) -> anyhow::Result<Vec<VersionArchive>> {
    let (mut own, mut live) = (Vec::new(), registry.all().await?);
    live.retain(|other| other.version != version && other.status == VersionStatus::Live);
    for stream in streams::ALL {
        let published = stored::checkpoint(&registry.reader(version, stream.name)).await?;
        let Some(LastPublished { archive: Some(state), chain_id, .. }) = published else {
            continue;
        };
        let archive = archive_of(*stream).with_context(|| {
            format!("API version {version} has an archive, which would be left behind. Set ARCHIVE_URL to it")
        })?;
        match archive.ownership().await? {
            Some(ownership) if ownership.holder == state.owner => {
                let mut only_here = state.contents.held.clone();
                for other in &live {
                    let theirs =
                        stored::checkpoint(&registry.reader(other.version, stream.name)).await?;
                    let theirs = theirs.filter(|it| it.chain_id == chain_id).unwrap_or_default();
                    let archived =
                        theirs.archive.as_ref().map(|it| it.served()).unwrap_or_default();
                    for heights in archived.as_slice().iter().copied().chain(theirs.kept()) {
                        only_here.remove(heights);
                    }
                }
                own.push(VersionArchive { archive, contents: state.contents, only_here });
            }
            _ => warn!(
                "{} is not this version's archive, or is gone already, so it is left as it is",
                archive.name()
            ),
        }
    }
    Ok(own)
}

/// Marks the version first, so that no publisher makes its buckets again. Returns what it deleted.
pub async fn retire(
    registry: &Registry,
    info: &VersionInfo,
    archives: &[VersionArchive],
) -> anyhow::Result<Vec<String>> {
    let version = info.version;
    let retire = |before: Option<VersionInfo>| {
        Ok(Some(moved(before.unwrap_or(info.clone()), VersionStatus::Retired)))
    };
    update(registry, version, retire).await?;
    let started = Instant::now();
    while !usage::holders(registry, version).await?.is_empty() {
        if started.elapsed() > MAX_STOP_WAIT {
            warn!("a publisher still holds API version {version}");
            break;
        }
        sleep(WATCH_INTERVAL).await;
    }

    // Before the buckets, which are what a second try would find them by.
    let mut deleted = Vec::new();
    for VersionArchive { archive, .. } in archives {
        archive.delete_all().await?;
        deleted.push(archive.name());
    }
    for stream in usage::nats_streams(registry, version).await? {
        if delete_nats_stream(registry, &stream).await? {
            deleted.push(bucket_of(&stream).to_owned());
        }
    }
    Ok(deleted)
}
