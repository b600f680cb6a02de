//! The steps of a job that take more than a transition: beginning, withdrawing, pausing and finishing.

use futures::TryStreamExt;
use tracing::info;

use super::StreamWriter;
use super::input::{Input, Piece};
use crate::layout::{IdPage, Job, Work, height_of};
use crate::reader::PublishedIds;
use crate::republisher::fork::Fork;
use crate::republisher::{Error, Measurement};
use crate::state::{Rewind, Transition};
use crate::util::clock;
use crate::util::text::printable;
use crate::values::{Height, HeightRange, NO_HEIGHT};

impl StreamWriter<'_> {
    pub async fn begin_job(
        &mut self,
        work: Work,
        takes_waiting: bool,
        fork: Option<Fork>,
        why: &str,
    ) -> Result<(), Error> {
        let (strategy, range) = (work.strategy, work.range());
        let (rewind, entry) = (self.rewind_to(fork).await?, self.journal.new_entry().await?);
        self.apply_and_commit(Transition::BeginJob { work, takes_waiting, rewind, entry }).await?;
        match self.published().republish {
            Some(_) => info!("job {}: {strategy} {range}, for {why}", self.published().changelog),
            None => info!("the archive has a job: {strategy} {range}, for {why}"),
        }
        Ok(())
    }

    pub async fn widen_job(&mut self, work: Work, fork: Option<Fork>) -> Result<(), Error> {
        let what = format!(
            "{} {}, for {}",
            work.strategy,
            work.range(),
            work.reason.as_deref().unwrap_or_default()
        );
        let rewind = self.rewind_to(fork).await?;
        self.apply_and_commit(Transition::WidenJob { work, rewind }).await?;
        info!("job {} is now: {}", self.published().changelog, printable(&what));
        Ok(())
    }

    async fn rewind_to(&mut self, fork: Option<Fork>) -> Result<Option<Rewind>, Error> {
        let Some(Fork { height, node_tip, .. }) = fork else { return Ok(None) };
        let ids = match height <= self.published().first_block {
            // The fork may lie lower still, so the ids of expired blocks say nothing.
            true => IdPage::empty_at(height),
            false => {
                PublishedIds::new(self.journal.reader(), self.state().ids().clone())
                    .page_below(height)
                    .await?
            }
        };
        self.task.status.measure(Measurement::Reorg);
        Ok(Some(Rewind { ids, node_tip }))
    }

    pub async fn pause_job(&mut self) -> Result<(), Error> {
        self.apply_and_commit(Transition::PauseJob { now: clock::now() }).await?;
        info!("job {} makes way for a reorg, and goes on after it", self.published().changelog);
        Ok(())
    }

    pub async fn resume_job(&mut self) -> Result<(), Error> {
        let entry = self.journal.new_entry().await?;
        self.apply_and_commit(Transition::ResumeJob(entry)).await?;
        info!("job {} goes on with what made way for a reorg", self.published().changelog);
        Ok(())
    }

    /// Puts heights into the changelog before they are touched, so that a crash cannot hide a change.
    pub async fn announce(&mut self, mut heights: Vec<Height>) -> Result<(), Error> {
        let Some(job) = self.published().running_job() else { return Ok(()) };
        heights.retain(|height| !job.has_announced(*height));
        if heights.is_empty() {
            Ok(())
        } else {
            self.apply_and_commit(Transition::Announce(heights)).await
        }
    }

    pub async fn withdraw(&mut self, keys: &[String]) -> Result<(), Error> {
        self.announce(keys.iter().map(|key| height_of(key)).collect()).await?;
        for key in keys {
            self.journal.delete(key).await?;
        }
        self.task.status.measure(Measurement::Removed { records: keys.len() as u64 });
        self.commit_soon();
        Ok(())
    }

    pub async fn finish_job(&mut self) -> Result<(), Error> {
        let Some(work) = self.published().running_job().map(|job| job.work.clone()) else {
            return Ok(());
        };
        self.journal.flush().await?;
        let mut touched = work.range();
        if work.open_ended {
            self.withdraw_beyond_chain().await?;
            touched.to = NO_HEIGHT;
        }
        self.journal.delete_unused_objects(touched).await?;
        self.apply_and_commit(Transition::FinishJob { now: clock::now() }).await?;
        self.task.status.forget_audit_faults_within(work.range());
        self.report_finished_job();
        Ok(())
    }

    /// Logs and counts the entry that the last commit has finished, if it has finished one.
    pub fn report_finished_job(&self) {
        let Some(Job { id, work, written, removed, in_archive, .. }) = &self.published().republish
        else {
            return;
        };
        let place =
            if *in_archive { format!(" in the archive's {}", work.range()) } else { String::new() };
        let number = self.published().changelog;
        let counts = format!("{written} records written, {removed} removed");
        match self.published().archive_jobs().iter().find(|part| part.id == *id) {
            Some(part) => {
                let left = part.work.remaining(NO_HEIGHT);
                info!("job {number} goes on with the archive's {left}; so far {counts}");
            }
            None => info!("job {number} is finished{place}: {counts}"),
        }
        self.task.status.measure(Measurement::FinishedJob(work.cause));
    }

    /// Removes the keys that no block accounts for.
    async fn withdraw_beyond_chain(&mut self) -> Result<(), Error> {
        let after_tip = self.task.feed.tip().saturating_add(1);
        // A node that is behind says nothing about the heights above it.
        let node_is_current = self.published().next_block() <= after_tip;
        let beyond =
            HeightRange::new(if node_is_current { after_tip } else { NO_HEIGHT }, NO_HEIGHT);
        if self.state().runs().touching(beyond).next().is_none() {
            return Ok(());
        }
        let mut stored = Input::stored_keys(self, beyond).pieces;
        while let Some(Piece::Withdraw(keys)) = stored.try_next().await? {
            self.withdraw(&keys).await?;
        }
        self.apply(Transition::ClearBeyondChain(beyond))?;
        Ok(self.journal.flush().await?)
    }
}
