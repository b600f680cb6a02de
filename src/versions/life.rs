//! Moves a version through its life: syncing, live, deprecated, retired.

use std::time::Duration;

use serde::de::IgnoredAny;
use serde_json::json;
use time::Date;
use tokio::time::{Instant, sleep};
use tracing::{debug, info, warn};

use super::{Registry, VersionInfo, VersionStatus, survey};
use crate::layout::{ApiVersion, now};
use crate::reader::{Result, StoreError, checkpoint};
use crate::store::to_json;

const WATCH_INTERVAL: Duration = Duration::from_millis(500);

/// How long a forced retirement waits for the version's publishers to notice and stop.
const STOP_PATIENCE: Duration = Duration::from_secs(15);

fn retired(version: ApiVersion) -> StoreError {
    StoreError::Unusable(format!(
        "API version {version} is retired, so nothing may publish it. `fuelcast versions list` shows the others"
    ))
}

/// Writes what `change` makes of the entry, if it makes anything.
async fn update(
    registry: &Registry,
    version: ApiVersion,
    change: impl Fn(Option<VersionInfo>) -> Result<Option<VersionInfo>>,
) -> Result<Option<VersionInfo>> {
    loop {
        let (revision, before) = registry.get(version).await?;
        let Some(changed) = change(before)? else { return Ok(None) };
        match registry
            .api
            .put(&registry.bucket(), &version.suffix(), to_json(&changed)?, Some(revision))
            .await
        {
            Err(StoreError::Conflict(_)) => {}
            written => return written.map(|_| Some(changed)),
        }
    }
}

fn moved(info: VersionInfo, status: VersionStatus) -> VersionInfo {
    VersionInfo { since: if info.status == status { info.since } else { now() }, status, ..info }
}

/// Enters a new version as syncing, and refuses a retired one.
pub async fn begin(registry: &Registry, version: ApiVersion) -> Result<()> {
    let enter = |before: Option<VersionInfo>| match before.map(|info| info.status) {
        Some(VersionStatus::Retired) => Err(retired(version)),
        Some(_) => Ok(None),
        None => Ok(Some(VersionInfo {
            version,
            status: VersionStatus::Syncing,
            since: now(),
            sunset: None,
            note: None,
        })),
    };
    update(registry, version, enter).await.map(drop)
}

/// Makes the version live once it has caught up. Returns only when it is retired, and says so.
pub async fn watch(registry: &Registry, version: ApiVersion, own_streams: &[&str]) -> StoreError {
    let mut announced = None;
    loop {
        let look = async {
            let Some(info) = registry.get(version).await?.1 else {
                return begin(registry, version).await.map(|()| None);
            };
            if info.status == VersionStatus::Syncing
                && has_caught_up(registry, version, own_streams).await?
            {
                let go_live = |before: Option<VersionInfo>| {
                    let syncing = before.filter(|info| info.status == VersionStatus::Syncing);
                    Ok(syncing.map(|info| moved(info, VersionStatus::Live)))
                };
                return update(registry, version, go_live).await;
            }
            Ok(Some(info))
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

/// A stream of this process that has no checkpoint yet is about to get one.
async fn has_caught_up(
    registry: &Registry,
    version: ApiVersion,
    own_streams: &[&str],
) -> Result<bool> {
    for stream in survey::streams_of(registry, version).await? {
        let published = checkpoint(&registry.reader(version, &stream)).await?.1;
        if published
            .map_or(own_streams.contains(&stream.as_str()), |published| published.catching_up)
        {
            return Ok(false);
        }
    }
    Ok(true)
}

/// A version's entry. The error names the versions that there are.
pub async fn known(registry: &Registry, version: ApiVersion) -> Result<VersionInfo> {
    let all = registry.all().await?;
    all.iter().find(|info| info.version == version).cloned().ok_or_else(|| {
        let (bucket, others) =
            (registry.bucket().name().to_owned(), VersionInfo::alternatives(all.iter()));
        StoreError::Unusable(format!("{bucket} has no API version {version}. {others}"))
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
            Err(StoreError::Unusable(format!("API version {version} is retired already")))
        }
        info => Ok(Some(VersionInfo {
            sunset: Some(sunset.to_string()),
            note: note.map(str::to_owned).or(info.note.clone()),
            ..moved(info, VersionStatus::Deprecated)
        })),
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
        (_, Some(sunset)) => objections.push(format!("its sunset is {}", crate::text::excerpt(sunset))),
        (status, None) => objections.push(format!(
            "it is {status} and has no sunset, which `fuelcast versions deprecate {version} --sunset DATE` sets"
        )),
    }
    let holders = survey::holders(registry, version).await?;
    if !holders.is_empty() {
        objections.push(format!("a publisher holds it ({})", holders.join(", ")));
    }
    Ok(objections)
}

/// Marks the version first, so that no publisher makes its buckets again. Returns those it deleted.
pub async fn retire(registry: &Registry, info: &VersionInfo) -> Result<Vec<String>> {
    let version = info.version;
    let retire = |before: Option<VersionInfo>| {
        Ok(Some(moved(before.unwrap_or(info.clone()), VersionStatus::Retired)))
    };
    update(registry, version, retire).await?;
    let started = Instant::now();
    while !survey::holders(registry, version).await?.is_empty() {
        if started.elapsed() > STOP_PATIENCE {
            warn!("a publisher still holds API version {version}");
            break;
        }
        sleep(WATCH_INTERVAL).await;
    }

    let mut deleted = Vec::new();
    for stream in survey::nats_streams(registry, version).await? {
        match registry.api.call::<IgnoredAny>("STREAM.DELETE", &stream, &json!(null)).await {
            Err(StoreError::NoBucket(_)) => {}
            gone => deleted.push(gone.map(|_| crate::reader::nats::bucket_of(&stream).to_owned())?),
        }
    }
    Ok(deleted)
}
