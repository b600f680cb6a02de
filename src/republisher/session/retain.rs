//! Keeps a stream to `RETENTION_BLOCKS`.

use std::time::Duration;

use tokio::time::Instant;

use super::Session;
use crate::layout::{Cause, ChangelogEntry, keys, now};
use crate::reader::Book;
use crate::republisher::Error;
use crate::values::Height;

/// Blocks expire a thousandth of the retention at a time, and at most this many.
const MAX_STRIDE_BLOCKS: Height = 100;

/// Beyond a job's own duration, how long its oldest blocks stay for subscribers to read again.
const REPLAY_GRACE: Duration = Duration::from_secs(5);

impl Session<'_> {
    pub(super) async fn retain(&mut self) -> Result<(), Error> {
        let (policy, published) = (&self.task.policy, self.published());
        let Some((retention, kept)) = policy.retention_blocks.zip(published.kept()) else {
            return Ok(());
        };
        // A job's range must stay whole until the job is done.
        let is_busy =
            published.republish.is_some() || self.lanes.proof.is_some() || self.fork.is_some();
        if is_busy || !policy.follows_chain || Instant::now() < self.retention_resumes {
            return Ok(());
        }
        let wanted = kept.to.saturating_sub(retention - 1);
        let is_due =
            wanted.saturating_sub(kept.from) >= (retention / 1_000).clamp(1, MAX_STRIDE_BLOCKS);
        if is_due || self.journal.has_expired_data() {
            self.journal.expire_below(if is_due { wanted } else { kept.from }).await?;
            self.must_steer = true;
            self.commit().await?;
        }
        Ok(())
    }

    /// Subscribers are about to read what the last job changed, which must not expire under them.
    pub(super) async fn allow_for_replay(&mut self) -> Result<(), Error> {
        if self.task.policy.retention_blocks.is_none() {
            return Ok(());
        }
        let key = keys::changelog_entry(self.task.stream.name, self.published().changelog);
        let entry = self.task.store.entry(Book::Changelog, &key).await?.parse::<ChangelogEntry>();
        // Reorgs can follow each other closely, and are far from the oldest blocks.
        if let Some(entry) =
            entry.filter(|entry| entry.cause != Cause::Reorg && !entry.changed.is_empty())
            && let Some(finished_at) = entry.finished_at
        {
            let duration =
                Duration::from_secs(finished_at.saturating_sub(entry.started_at).min(3_600));
            let left = (duration + REPLAY_GRACE)
                .saturating_sub(Duration::from_secs(now().saturating_sub(finished_at)));
            self.retention_resumes = self.retention_resumes.max(Instant::now() + left);
        }
        Ok(())
    }
}
