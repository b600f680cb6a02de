//! A stream's state as a check goes by it, and whether a job has disturbed the check since.

use std::time::Duration;

use tokio::time::sleep;

use super::{Checked, Error};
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
    pub state: StreamState,
    stalled_job: Option<Job>,
}

/// What the bucket holds now, or `None` if the stream has no block yet.
async fn current_state(reader: &dyn StreamReader) -> Result<Option<StreamState>, StoreError> {
    let checkpoint = checkpoint(reader).await?;
    let state = match Snapshot::take(reader, checkpoint.as_ref()).await {
        // All that the checkpoint vouches for is missing.
        Err(StoreError::NoBucket(_)) => checkpoint.as_ref().map(StreamState::from_checkpoint),
        snapshot => Some(snapshot?.state),
    };
    Ok(state.filter(|state| state.published().block_number.is_some()))
}

impl Watched {
    /// `None` if the stream has no block yet.
    pub async fn open(checked: Checked) -> Result<Option<Self>, Error> {
        let state = current_state(&*checked.reader).await?;
        Ok(state.map(|state| Self { checked, state, stalled_job: None }))
    }

    /// The heights that it answers for, in NATS or in its archive.
    pub fn held(&self) -> HeightRange {
        let published = self.state.published();
        HeightRange::new(published.lowest_block(), published.block_number.unwrap_or(0))
    }

    /// Those of these heights that the archive is being filled with.
    pub fn unfilled(&self, heights: HeightRange) -> Vec<HeightRange> {
        let published = self.state.published();
        let withdrawn = published.archive.iter().flat_map(|archive| archive.withdrawn());
        let withdrawn = withdrawn.filter_map(|withdrawn| withdrawn.overlap(heights));
        published.archive_gaps().within(heights).chain(withdrawn).collect()
    }

    /// Reads the state again, and says whether a job may have run since it was last read, or some of
    /// the `faulty` heights have expired.
    pub async fn was_disturbed(&mut self, faulty: Option<HeightRange>) -> Result<bool, Error> {
        let Some(state) = current_state(&*self.checked.reader).await? else { return Ok(false) };
        let before = std::mem::replace(&mut self.state, state);
        let (before, now) = (before.published(), self.state.published());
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
        while let Some(job) = &self.state.published().republish {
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
