//! A job's life: started, withdrawing, publishing, finished, closed.

use futures::TryStreamExt;
use tracing::info;

use super::{Lanes, Session};
use crate::layout::{
    HeightRange, IdPage, Job, NO_HEIGHT, Phase, Ranges, Strategy, Work, height_of, now, unique_name,
};
use crate::reader::PublishedIds;
use crate::republisher::Error;
use crate::republisher::lanes::{Lane, Step};
use crate::republisher::plan::{self, Fork};
use crate::values::Height;

impl Session<'_> {
    /// Mends a loss, together with the job in hand. That goes on as `put`, even if it was `delete`:
    /// a loss is no reason to withdraw all that may have been affected.
    pub(super) async fn mend(&mut self, work: Work) -> Result<(), Error> {
        let because = work.reason.clone().into_iter().collect();
        let in_hand = self.published().republish.iter();
        let work = in_hand.fold(work, |work, job| plan::merge(job.work.clone(), work));
        self.start_job(Work { strategy: Strategy::Put, ..work }, because).await
    }

    /// Takes back what the stream knows from the fork on. A job for those heights must follow.
    pub(super) async fn rewind_to(&mut self, fork: Fork) -> Result<(), Error> {
        let reader = self.journal.reader();
        let state = &mut self.journal.state;
        state.history = match fork.height <= state.published.first_block {
            // The fork may lie lower still, so the ids of expired blocks say nothing.
            true => IdPage::empty_at(fork.height),
            false => {
                PublishedIds::new(reader, state.history.clone()).page_below(fork.height).await?
            }
        };
        state.published.block_time = None;
        state.published.block_number = state.published.block_number.min(Some(fork.node_tip));
        self.fork = None;
        self.task.status.measure(|metrics| metrics.reorgs.inc());
        Ok(())
    }

    pub(super) async fn start_job(
        &mut self,
        work: Work,
        because: Vec<String>,
    ) -> Result<(), Error> {
        let (strategy, range) = (work.strategy, work.range());
        self.begin_job(work).await?;
        (self.lanes, self.must_steer) = (Lanes::default(), true);
        self.commit().await?;
        info!(
            "job {}: {strategy} {range}, for {}",
            self.published().changelog,
            because.join(", and ")
        );
        Ok(())
    }

    /// Makes `work` the job in hand, which keeps its changelog entry if there was one already.
    pub(super) async fn begin_job(&mut self, work: Work) -> Result<(), Error> {
        let phase = if work.strategy == Strategy::Delete && !work.is_cancelled {
            Phase::Withdrawing
        } else {
            Phase::Publishing
        };
        let mut job = match self.journal.state.published.republish.take() {
            Some(job) => Job { work, phase, pass: job.pass + 1, ..job },
            None => {
                self.journal.state.published.changelog =
                    self.journal.free_changelog_number().await?;
                Job {
                    work,
                    phase,
                    pass: 1,
                    release: self.task.policy.release.to_string(),
                    id: unique_name(),
                    started_at: now(),
                    finished_at: None,
                    first_sequence: self.journal.next_sequence(),
                    written: 0,
                    removed: 0,
                    changed: Ranges::default(),
                    withdrawn_to: None,
                }
            }
        };
        if phase == Phase::Withdrawing {
            job.changed.add(job.work.range());
        }
        self.journal.state.published.republish = Some(job);
        Ok(())
    }

    /// What a cancelled job has withdrawn is refilled by comparing, so what it has not stays in place.
    pub(super) async fn cut_job_short(&mut self, work: Work) -> Result<(), Error> {
        let range = work.range();
        if let Some(job) = &mut self.journal.state.published.republish {
            (job.work, job.phase) = (work, Phase::Publishing);
        }
        (self.lanes.job, self.proved) = (None, None);
        self.commit().await?;
        info!("job {} is cancelled, and ends once {range} is whole", self.published().changelog);
        Ok(())
    }

    /// Puts heights into the changelog before they are touched, so that a crash cannot hide a change.
    pub(super) async fn announce_changes(
        &mut self,
        heights: impl IntoIterator<Item = Height>,
    ) -> Result<(), Error> {
        let Some(job) = &mut self.journal.state.published.republish else { return Ok(()) };
        let mut is_news = false;
        for height in heights {
            if height != NO_HEIGHT && !job.changed.contains(height) {
                job.changed.add(HeightRange::new(height, height));
                is_news = true;
            }
        }
        if is_news { self.commit().await } else { Ok(()) }
    }

    pub(super) async fn withdraw(&mut self, keys: &[String]) -> Result<(), Error> {
        self.announce_changes(keys.iter().map(|key| height_of(key)).collect::<Vec<_>>()).await?;
        for key in keys {
            self.journal.delete(key).await?;
        }
        self.task.status.measure(|metrics| metrics.records_removed.inc_by(keys.len() as u64));
        self.commit_soon();
        Ok(())
    }

    pub(super) async fn end_withdrawal(&mut self) -> Result<(), Error> {
        let state = &mut self.journal.state;
        if let Some((job, block_number)) =
            state.published.republish.as_mut().zip(state.published.block_number)
        {
            state.runs.clear(job.work.withdrawn(block_number));
            job.phase = Phase::Publishing;
        }
        (self.lanes.job, self.proved, self.must_steer) = (None, None, true);
        self.commit().await
    }

    pub(super) async fn finish_job(&mut self, work: &Work) -> Result<(), Error> {
        self.lanes.job = None;
        self.journal.flush().await?;
        let mut touched = work.range();
        if work.open_ended {
            self.withdraw_beyond_chain().await?;
            touched.to = NO_HEIGHT;
        }
        self.journal.delete_unused_objects(touched).await?;
        if let Some(job) = &mut self.journal.state.published.republish {
            (job.phase, job.finished_at) = (Phase::Finished, Some(now()));
            let (written, removed) = (job.written, job.removed);
            self.commit().await?;
            self.task.status.measure(|metrics| metrics.jobs(work.cause).inc());
            // What the audit found may be mended now, and if not it finds it again.
            self.task.status.update(|status| {
                status
                    .audit
                    .last_faults
                    .take_if(|faults| work.range().hull(*faults) == work.range());
            });
            info!(
                "job {} is finished: {written} records written, {removed} removed",
                self.published().changelog
            );
        }
        Ok(())
    }

    /// Removes the keys that no block accounts for.
    async fn withdraw_beyond_chain(&mut self) -> Result<(), Error> {
        let tip = self.task.feed.tip();
        // A node that is behind says nothing about the heights above it.
        let node_is_current = self.published().next_block() <= tip.saturating_add(1);
        let beyond = HeightRange::new(
            if node_is_current { tip.saturating_add(1) } else { NO_HEIGHT },
            NO_HEIGHT,
        );
        if self.journal.state.runs.touching(beyond).next().is_none() {
            return Ok(());
        }
        self.lanes.new_blocks = None;
        let mut stored = Lane::stored_keys(self.sources(), beyond).steps;
        while let Some(Step::Withdraw(keys)) = stored.try_next().await? {
            self.withdraw(&keys).await?;
        }
        self.journal.state.runs.clear(beyond);
        Ok(self.journal.flush().await?)
    }

    /// Counts a finished job as carried out. The changelog must say so already.
    pub(super) fn close_job(&mut self) {
        let published = &mut self.journal.state.published;
        if let Some(job) = published.republish.take() {
            published.counters = published.counters.highest(job.work.counters);
            published.repaired = job.work.repair.or(published.repaired.take());
        }
    }
}
