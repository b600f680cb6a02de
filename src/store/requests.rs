//! Files a command's request with a stream's owner.

use super::{StreamStore, to_json};
use crate::layout::{CancelRequest, RepairRequest, keys};
use crate::reader::{Result, SharedBucket, StoreError, stored};
use crate::util::unique_name;
use crate::values::HeightRange;

/// Asks for these heights, together with any that an earlier request still waits for.
pub async fn request_repair(store: &dyn StreamStore, heights: HeightRange) -> Result<()> {
    let key = keys::repair(store.stream());
    loop {
        let entry = store.entry(SharedBucket::Checkpoints, &key).await?;
        let repaired = stored::checkpoint(store).await?.and_then(|published| published.repaired);
        let waiting = entry
            .understood::<RepairRequest>()
            .filter(|earlier| Some(&earlier.id) != repaired.as_ref());
        let heights = waiting.map_or(heights, |earlier| earlier.heights.hull(heights));
        let request = to_json(&RepairRequest { id: unique_name(), heights })?;
        match store.set(SharedBucket::Checkpoints, &key, request, Some(entry.kv_revision)).await {
            Err(StoreError::Conflict(_)) => {}
            filed => return filed.map(drop),
        }
    }
}

pub async fn request_cancel(store: &dyn StreamStore, request: &CancelRequest) -> Result<()> {
    let key = keys::cancel(store.stream());
    store.set(SharedBucket::Checkpoints, &key, to_json(request)?, None).await.map(drop)
}
