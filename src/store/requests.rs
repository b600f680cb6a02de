//! `repair.{stream}` and `cancel.{stream}`: how a command asks a stream's owner to start or end a job.

use serde::{Deserialize, Serialize};

use super::{StreamStore, to_json};
use crate::layout::{Counters, HeightRange, Job, LastPublished, Work, keys, unique_name};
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

/// Names the work that there was when it was filed, so that it can stay in the bucket and end no later job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CancelRequest {
    pub counters: Counters,
    pub job: Option<String>,
    pub repair: Option<String>,
}

impl CancelRequest {
    pub fn of(published: &LastPublished) -> Self {
        let job = published.republish.as_ref();
        Self {
            counters: published.counters_reached(),
            job: job.map(|job| job.id.clone()),
            repair: job.and_then(|job| job.work.repair.clone()),
        }
    }

    pub async fn read(reader: &dyn StreamReader) -> Result<Option<Self>> {
        Ok(reader.entry(Book::Checkpoints, &keys::cancel(reader.stream())).await?.parse())
    }

    pub async fn file(&self, store: &dyn StreamStore) -> Result<()> {
        store
            .set(Book::Checkpoints, &keys::cancel(store.stream()), to_json(self)?, None)
            .await
            .map(drop)
    }

    /// Whether it asks to end this work. Work that has taken in a later raise or repair goes on.
    pub fn covers(&self, work: &Work) -> bool {
        !work.is_required
            && !work.is_cancelled
            && self.counters.highest(work.counters) == self.counters
            && (work.repair.is_none() || work.repair == self.repair)
    }

    pub fn covers_job(&self, job: &Job) -> bool {
        self.covers(&job.work)
            && (self.job.as_ref() == Some(&job.id) || job.work.counters != Counters::default())
    }
}
