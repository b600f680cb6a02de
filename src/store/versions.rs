//! Writes a version's entry in the versions bucket, and deletes a version's buckets.

use serde::de::IgnoredAny;
use serde_json::Value;

use super::to_json;
use crate::layout::{ApiVersion, VersionInfo, VersionStatus};
use crate::reader::{Registry, Result, StoreError, unless_gone};
use crate::util::clock;

pub fn retired(version: ApiVersion) -> StoreError {
    StoreError::unusable(format!(
        "API version {version} is retired, so nothing may publish it. `fuelcast versions list` shows the others"
    ))
}

/// Writes what `change` makes of the entry, if it makes anything.
pub async fn update(
    registry: &Registry,
    version: ApiVersion,
    change: impl Fn(Option<VersionInfo>) -> Result<Option<VersionInfo>>,
) -> Result<Option<VersionInfo>> {
    let (bucket, key) = (registry.bucket(), version.suffix());
    loop {
        let (kv_revision, before) = registry.get(version).await?;
        let Some(changed) = change(before)? else { return Ok(None) };
        match registry.api.put(&bucket, &key, to_json(&changed)?, Some(kv_revision)).await {
            Err(StoreError::Conflict(_)) => {}
            written => return written.map(|_| Some(changed)),
        }
    }
}

/// Enters a new version as syncing, and refuses a retired one.
pub async fn begin(registry: &Registry, version: ApiVersion) -> Result<()> {
    let enter = |before: Option<VersionInfo>| match before.map(|info| info.status) {
        Some(VersionStatus::Retired) => Err(retired(version)),
        Some(_) => Ok(None),
        None => Ok(Some(VersionInfo::syncing(version, clock::now()))),
    };
    update(registry, version, enter).await.map(drop)
}

/// Returns whether the NATS stream was there.
pub async fn delete_nats_stream(registry: &Registry, name: &str) -> Result<bool> {
    let deleted = registry.api.call::<IgnoredAny>("STREAM.DELETE", name, &Value::Null).await;
    Ok(unless_gone(deleted)?.is_some())
}
