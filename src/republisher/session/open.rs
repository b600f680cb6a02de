//! Starts writing from what is stored: a first start, a resumption, or a recovery.

use std::sync::Arc;

use tracing::{error, info};

use super::StreamWriter;
use crate::layout::{Activity, LastPublished, Phase, Strategy, Work};
use crate::republisher::archiver::claim;
use crate::republisher::{Error, ErrorCause, Measurement, Republisher, start};
use crate::state::{ArchiveChange, Transition};
use crate::store::{Journal, Lease};
use crate::util::unique_name;
use crate::values::{Height, HeightRange};

impl<'a> StreamWriter<'a> {
    pub async fn open(
        task: &'a Republisher,
        lease: &Arc<Lease>,
        remembered: &'a mut Option<LastPublished>,
    ) -> Result<Self, Error> {
        let release = task.policy.release.to_string();
        let (journal, opened) =
            Journal::open(task.store.clone(), lease.clone(), release, remembered.as_ref()).await?;
        let mut writer = Self::new(task, journal, remembered);
        if task.policy.is_publisher {
            start::check_has_archive(task.stream.name, writer.published(), task.archive.is_some())?;
        }
        if !opened.has_started {
            writer.start_empty().await?;
        } else if let Some(from) = opened.lost_from {
            writer.recover(from).await?;
        } else if opened.has_tail {
            writer.commit().await?;
        } else {
            writer.journal.copy_outward().await?;
            writer.remember_checkpoint();
        }
        Ok(writer)
    }

    /// Writes nothing yet, so that a mistaken `START_BLOCK` binds only once it has been reached.
    async fn start_empty(&mut self) -> Result<(), Error> {
        let mut reports = self.task.feed.reports();
        let node = loop {
            match reports.next().await {
                Ok(node) => break node,
                Err(error) => self.task.status.update(|status| {
                    (status.activity, status.problem) =
                        (Activity::Waiting, Some(error.to_string()));
                }),
            }
        };
        let (task, chain_id) = (self.task, node.chain_id);
        let (mut counters, generation) =
            (task.settings.borrow().counters(task.stream.name), unique_name());
        let (policy, mut archive) = (&task.policy, Vec::new());
        let lowest = start::lowest_served(task, &node).await?;
        let first_block = match task.archive.as_ref().filter(|_| policy.is_publisher) {
            None => start::first_block(policy, &node, lowest)?,
            Some(access) => {
                let (owner, head) =
                    claim(&access.archive, &*task.store, policy, None, chain_id).await?;
                let (start, first_block) =
                    start::with_archive(task, &node, lowest, head.as_ref()).await?;
                archive.push(ArchiveChange::Open { owner, start });
                if let Some(head) = head.map(Box::new) {
                    // A raise that the archive has not carried out still has to be.
                    counters = head.counters;
                    archive.push(ArchiveChange::Adopt { head, generation: generation.clone() });
                }
                first_block
            }
        };
        info!("starting at block {first_block} of chain {chain_id}");
        self.apply(Transition::Start {
            first_block,
            chain_id,
            counters,
            generation,
            copied_from: None,
        })?;
        for change in archive {
            let entry = self.journal.new_entry().await?;
            self.apply(Transition::Archive { change, entry })?;
        }
        Ok(())
    }

    /// The checkpoint must stop vouching at once, so this waits neither for the node nor for its turn.
    pub async fn recover(&mut self, from: Height) -> Result<(), Error> {
        const REASON: &str = "the bucket lost data";
        self.task.status.measure(Measurement::Error(ErrorCause::Loss));
        let oldest_sequence = self.journal.reader().span().await?.first;
        self.apply(Transition::NoteLoss { generation: unique_name(), from, oldest_sequence })?;
        if self.published().republish.as_ref().is_some_and(|job| job.phase == Phase::Finished) {
            // Not a commit, which would vouch for what is lost.
            self.journal.copy_changelog_entry().await?;
            self.apply(Transition::CloseJob)?;
        }
        let lost =
            self.published().block_number.and_then(|last| HeightRange::new(from, last).non_empty());
        let Some(lost) = lost else { return self.commit().await };
        error!("{REASON} that the checkpoint vouched for; mending {lost}");
        let mend = Work { open_ended: true, ..Work::mend(lost, REASON) };
        match self.published().republish.clone() {
            // As `put`, even if it was `delete`: a loss is no reason to withdraw all that may be affected.
            Some(job) => {
                self.widen_job(Work { strategy: Strategy::Put, ..job.work.joined_with(mend) }, None)
                    .await
            }
            None => self.begin_job(mend, false, None, REASON).await,
        }
    }
}
