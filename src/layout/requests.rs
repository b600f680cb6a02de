//! `repair.{stream}` and `cancel.{stream}`: how a command asks a stream's owner to start or end a job.

use serde::{Deserialize, Serialize};

use super::{Counters, Job, LastPublished, Work};
use crate::values::HeightRange;

/// It stays in the bucket; the checkpoint's `repaired` says when it has been carried out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RepairRequest {
    pub id: String,
    pub heights: HeightRange,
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
        let mut jobs = published
            .queue
            .paused
            .iter()
            .chain(&published.republish)
            .chain(published.archive_jobs());
        let job = jobs.find(|job| !job.work.is_required);
        Self {
            counters: published.counters_reached(),
            job: job.map(|job| job.id.clone()),
            repair: job.and_then(|job| job.work.repair.clone()),
        }
    }

    /// Whether it asks to end this work. Work that has taken in a later raise or repair goes on.
    pub fn covers(&self, work: &Work) -> bool {
        !work.is_required
            && !work.is_cancelled
            && self.counters.covers(work.counters)
            && (work.repair.is_none() || work.repair == self.repair)
    }

    /// Whether there is work that it ends, or has cut short. A fork or a loss may have widened that since.
    pub fn is_open(&self, published: &LastPublished) -> bool {
        let mut jobs = published
            .republish
            .iter()
            .chain(&published.queue.paused)
            .chain(published.archive_jobs());
        jobs.any(|job| self.job.as_ref() == Some(&job.id) || self.covers_job(job))
            || published.queue.waiting.iter().any(|work| self.covers(work))
    }

    pub fn covers_job(&self, job: &Job) -> bool {
        self.covers(&job.work)
            && (self.job.as_ref() == Some(&job.id) || job.work.counters != Counters::default())
    }
}
