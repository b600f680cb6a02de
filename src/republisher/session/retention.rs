//! Keeps a stream without an archive to its window.

use std::time::Duration;

use tokio::time::Instant;

use super::StreamWriter;
use crate::layout::Cause;
use crate::reader::{ByHeight, Detail, stored};
use crate::republisher::{Error, Window};
use crate::util::clock;
use crate::values::{Height, HeightRange};

/// Blocks expire a thousandth of the retention at a time, and at most this many.
const MAX_STRIDE_BLOCKS: Height = 100;

/// Records expire this share of the retention at a time.
const RECORDS_STRIDE: f64 = 0.02;
/// They are counted first, and at the tip a new block waits for no more than this many.
const MAX_COUNTED_KEYS: usize = 10_000;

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
        let (task, published) = (writer.task, writer.published());
        let Some(kept) = published.kept().filter(|_| task.policy.window != Window::default())
        else {
            return Ok(());
        };
        // A job's range must stay whole until the job is done.
        if !published.has_no_job() || !task.policy.is_publisher || Instant::now() < self.resumes {
            return Ok(());
        }
        // With an archive, blocks leave when the archiver says so, and only what they left behind goes here.
        let first_block = match task.archive {
            Some(_) => kept.from,
            None => by_blocks(task.policy.window, kept).max(by_records(writer, kept).await?),
        };
        if first_block > kept.from || writer.journal.has_expired_data() {
            writer.journal.expire_below(first_block).await?;
            writer.commit().await?;
        }
        Ok(())
    }

    /// Subscribers are about to read what the last job changed, which must not expire under them.
    pub async fn allow_for_replay(&mut self, writer: &StreamWriter<'_>) -> Result<(), Error> {
        if writer.task.policy.window == Window::default() {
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

/// The height that is due to become the first.
fn by_blocks(window: Window, kept: HeightRange) -> Height {
    let Some(blocks) = window.blocks else { return kept.from };
    let wanted = kept.to.saturating_sub(blocks - 1);
    let is_due = wanted.saturating_sub(kept.from) >= (blocks / 1_000).clamp(1, MAX_STRIDE_BLOCKS);
    if is_due { wanted } else { kept.from }
}

async fn by_records(writer: &mut StreamWriter<'_>, kept: HeightRange) -> Result<Height, Error> {
    let window = Window { blocks: None, ..writer.task.policy.window };
    if window.fullness(writer.state()) <= 1.0 + RECORDS_STRIDE {
        return Ok(kept.from);
    }
    writer.journal.flush().await?;
    let mut stored =
        ByHeight::new(&writer.journal.reader(), writer.state().runs(), kept, Detail::Keys);
    let (mut cut, mut height) = (window.cut(writer.state()), kept.from);
    let mut keys_left = if writer.is_behind() { MAX_COUNTED_KEYS * 20 } else { MAX_COUNTED_KEYS };
    while keys_left > 0 {
        let records = stored.at(height).await?.len();
        if !cut.takes(height, records) {
            break;
        }
        (height, keys_left) = (height + 1, keys_left.saturating_sub(records));
    }
    Ok(height)
}
