//! Keeps a stream to `RETENTION_BLOCKS`.

use std::time::Duration;

use tokio::time::Instant;

use super::StreamWriter;
use crate::layout::Cause;
use crate::reader::stored;
use crate::republisher::Error;
use crate::util::clock;
use crate::values::Height;

/// Blocks expire a thousandth of the retention at a time, and at most this many.
const MAX_STRIDE_BLOCKS: Height = 100;

/// Beyond a job's own duration, how long its oldest blocks stay for subscribers to read again.
const REPLAY_GRACE: Duration = Duration::from_secs(5);

/// Says when a stream's oldest blocks go. The journal removes them.
pub(super) struct Retention {
    /// No block expires before this.
    resumes: Instant,
}

impl Retention {
    pub fn from_now() -> Self {
        Self { resumes: Instant::now() }
    }

    pub async fn expire(&self, writer: &mut StreamWriter<'_>) -> Result<(), Error> {
        let (policy, published) = (&writer.task.policy, writer.published());
        let Some((retention, kept)) = policy.retention_blocks.zip(published.kept()) else {
            return Ok(());
        };
        // A job's range must stay whole until the job is done.
        let is_busy = published.republish.is_some() || published.queue.paused.is_some();
        if is_busy || !policy.is_publisher || Instant::now() < self.resumes {
            return Ok(());
        }
        let wanted = kept.to.saturating_sub(retention - 1);
        let is_due =
            wanted.saturating_sub(kept.from) >= (retention / 1_000).clamp(1, MAX_STRIDE_BLOCKS);
        if is_due || writer.journal.has_expired_data() {
            writer.journal.expire_below(if is_due { wanted } else { kept.from }).await?;
            writer.commit().await?;
        }
        Ok(())
    }

    /// Subscribers are about to read what the last job changed, which must not expire under them.
    pub async fn allow_for_replay(&mut self, writer: &StreamWriter<'_>) -> Result<(), Error> {
        if writer.task.policy.retention_blocks.is_none() {
            return Ok(());
        }
        let entry =
            stored::changelog_entry(&*writer.task.store, writer.published().changelog).await?;
        // Reorgs can follow each other closely, and are far from the oldest blocks.
        if let Some(entry) =
            entry.filter(|entry| entry.cause != Cause::Reorg && !entry.changed.is_empty())
            && let Some(finished_at) = entry.finished_at
        {
            let duration =
                Duration::from_secs(finished_at.saturating_sub(entry.started_at).min(3_600));
            let since = Duration::from_secs(clock::now().saturating_sub(finished_at));
            self.resumes =
                self.resumes.max(Instant::now() + (duration + REPLAY_GRACE).saturating_sub(since));
        }
        Ok(())
    }
}
