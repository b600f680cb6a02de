//! `repair.{stream}`: how `verify --repair` asks a stream's owner for a job.

use serde::{Deserialize, Serialize};

use super::{StreamStore, to_json};
use crate::layout::{HeightRange, keys, unique_name};
use crate::reader::{Book, Result, StoreError, StreamReader, checkpoint};

/// It stays in the bucket; the checkpoint's `repaired` says when it has been carried out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RepairRequest {
    pub id: String,
    pub heights: HeightRange,
}

impl RepairRequest {
    pub async fn read(reader: &dyn StreamReader) -> Result<Option<Self>> {
        Ok(reader.entry(Book::Checkpoints, &keys::repair(reader.stream())).await?.parse())
    }

    /// Asks for these heights, together with any that an earlier request still waits for.
    pub async fn file(store: &dyn StreamStore, heights: HeightRange) -> Result<()> {
        let key = keys::repair(store.stream());
        loop {
            let entry = store.entry(Book::Checkpoints, &key).await?;
            let repaired = checkpoint(store).await?.1.and_then(|published| published.repaired);
            let waiting =
                entry.parse::<Self>().filter(|earlier| Some(&earlier.id) != repaired.as_ref());
            let heights = waiting.map_or(heights, |earlier| earlier.heights.hull(heights));
            let request = to_json(&Self { id: unique_name(), heights })?;
            match store.set(Book::Checkpoints, &key, request, Some(entry.revision)).await {
                Err(StoreError::Conflict(_)) => {}
                filed => return filed.map(drop),
            }
        }
    }
}
