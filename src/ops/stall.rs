//! Tells a command that waits for a job when that has stopped moving.

use std::time::Duration;

use tokio::time::Instant;

use crate::layout::Job;

pub struct StallTimer {
    job: Option<Job>,
    moved_at: Instant,
}

impl StallTimer {
    /// Longer than a dead owner's lease, and than a node's passing failure.
    pub const PATIENCE: Duration = Duration::from_secs(60);
    pub const LOOK_INTERVAL: Duration = Duration::from_millis(100);

    pub fn from_now() -> Self {
        Self { job: None, moved_at: Instant::now() }
    }

    /// How long the job, or the lack of one, has been as it is now.
    pub fn length(&mut self, job: Option<&Job>) -> Duration {
        if self.job.as_ref() != job {
            (self.job, self.moved_at) = (job.cloned(), Instant::now());
        }
        self.moved_at.elapsed()
    }
}
