//! A stream's state as a check goes by it, and whether a job has disturbed the check since.

use std::time::Duration;

use tokio::time::sleep;

use super::{Checked, Error};
use crate::batches::View;
use crate::layout::Job;
use crate::ops::stall::StallTimer;
use crate::reader::stored::checkpoint;
use crate::reader::{Snapshot, StoreError, StreamReader};
use crate::state::StreamState;
use crate::values::{Height, HeightRange, Ranges};

/// A range is checked this many blocks at a time. A part that a job disturbs is checked again.
const PART_BLOCKS: Height = 5_000;
pub const MAX_TRIES: u32 = 5;

/// A job that has not moved for this long is not waited for.
const MAX_JOB_WAIT: Duration = Duration::from_secs(3);

pub fn parts(heights: &Ranges) -> Vec<HeightRange> {
    let of = |whole: HeightRange| {
        let end = move |from: Height| from.saturating_add(PART_BLOCKS - 1).min(whole.to);
        let starts = (whole.from..=whole.to).step_by(PART_BLOCKS as usize);
        starts.map(move |from| HeightRange::new(from, end(from)))
    };
    heights.as_slice().iter().copied().flat_map(of).collect()
}

pub struct Watched {
    pub checked: Checked,
    pub view: View,
    stalled_job: Option<Job>,
}

/// What the bucket holds now, or `None` if the stream has no block yet. Unlike a client's view it goes by the
/// checkpoint too, so that all which a bucket has lost is found missing.
async fn current_view(reader: &dyn StreamReader) -> Result<Option<View>, StoreError> {
    let checkpoint = checkpoint(reader).await?;
    Ok(match Snapshot::take(reader, checkpoint.as_ref()).await {
        Ok(Snapshot { state, span, .. }) => View::of(state, span.last),
        Err(StoreError::NoBucket(_)) => {
            checkpoint.and_then(|it| View::of(StreamState::from_checkpoint(&it), 0))
        }
        Err(error) => return Err(error),
    })
}

impl Watched {
    /// `None` if the stream has no block yet.
    pub async fn open(checked: Checked) -> Result<Option<Self>, Error> {
        let view = current_view(&*checked.reader).await?;
        Ok(view.map(|view| Self { checked, view, stalled_job: None }))
    }

    /// Those of these heights that the archive is being filled with.
    pub fn unfilled(&self, heights: HeightRange) -> Vec<HeightRange> {
        let published = self.view.published();
        let withdrawn = published.archive.iter().flat_map(|archive| archive.withdrawn());
        let withdrawn = withdrawn.filter_map(|withdrawn| withdrawn.overlap(heights));
        published.archive_gaps().within(heights).chain(withdrawn).collect()
    }

    /// Reads the state again, and says whether a job may have run since it was last read, or some of
    /// the `faulty` heights have expired.
    pub async fn was_disturbed(&mut self, faulty: Option<HeightRange>) -> Result<bool, Error> {
        let Some(view) = current_view(&*self.checked.reader).await? else { return Ok(false) };
        let before = std::mem::replace(&mut self.view, view);
        let (before, now) = (before.published(), self.view.published());
        let job_moves = now.republish.is_some() && now.republish != self.stalled_job;
        let has_expired = now.first_block > before.first_block
            && faulty.is_some_and(|faulty| {
                faulty.from < now.first_block && faulty.to >= before.first_block
            });
        Ok(job_moves
            || has_expired
            || !before.history().is_undisturbed_until(&now.history())
            || before.republish != now.republish)
    }

    pub async fn wait_for_job(&mut self) -> Result<(), Error> {
        let mut stall = StallTimer::from_now();
        while let Some(job) = &self.view.published().republish {
            if stall.length(Some(job)) > MAX_JOB_WAIT {
                self.stalled_job = Some(job.clone());
                break;
            }
            sleep(StallTimer::LOOK_INTERVAL).await;
            self.was_disturbed(None).await?;
        }
        Ok(())
    }
}
