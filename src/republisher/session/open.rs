//! Starts a session from what is stored: a first start, a resumption, or a recovery.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tracing::{error, info, warn};

use super::{Lanes, Session};
use crate::backoff::Backoff;
use crate::chain::ChainInfo;
use crate::config::StartBlock;
use crate::layout::{HeightRange, IdPage, LastPublished, Phase, Work, unique_name};
use crate::republisher::{Error, Republisher, plan, start};
use crate::store::{CancelRequest, Journal, Lease, register_schema};
use crate::telemetry::{Activity, ErrorCause};
use crate::values::Height;

impl<'a> Session<'a> {
    pub(super) async fn open(
        task: &'a Republisher,
        lease: &Arc<Lease>,
        remembered: &'a mut Option<LastPublished>,
    ) -> Result<Self, Error> {
        let release = task.policy.release.to_string();
        let (journal, opened) =
            Journal::open(task.store.clone(), lease.clone(), release, remembered.as_ref()).await?;
        let cancel = CancelRequest::read(&*task.store).await?;
        let mut session = Self {
            task,
            journal,
            remembered,
            settings: task.settings.borrow().clone(),
            node: None,
            fork: None,
            compared: None,
            fork_trouble: None,
            repair: None,
            cancel,
            schema_key_revision: 0,
            retention_resumes: Instant::now(),
            notices: Vec::new(),
            is_halted: false,
            proved: None,
            lanes: Lanes::default(),
            commit_due: None,
            commit_interval: super::COMMIT_INTERVAL,
            committed_to: None,
            must_steer: true,
        };
        if !opened.has_started {
            session.start_empty().await?;
        } else if let Some(from) = opened.lost_from {
            session.recover(from).await?;
        } else if opened.has_tail {
            session.commit().await?;
        } else {
            session.journal.copy_outward().await?;
            *session.remembered = session.journal.checkpoint().cloned();
        }
        session.register_schema().await?;
        session.allow_for_replay().await?;
        Ok(session)
    }

    pub(super) async fn register_schema(&mut self) -> Result<(), Error> {
        let schema = (self.task.stream.schema)();
        self.schema_key_revision =
            register_schema(&*self.task.store, &schema, self.journal.position_of(&schema)).await?;
        Ok(())
    }

    /// Writes nothing yet, so that a mistaken `START_BLOCK` binds only once it has been reached.
    async fn start_empty(&mut self) -> Result<(), Error> {
        let mut backoff = Backoff::up_to(Duration::from_secs(1));
        let node = loop {
            match self.task.feed.info().await {
                Ok(node) => break node,
                Err(error) => self.task.status.update(|status| {
                    (status.activity, status.problem) =
                        (Activity::Waiting, Some(error.to_string()));
                }),
            }
            tokio::time::sleep(backoff.pause()).await;
        };
        let first_block = start::first_block(&self.task.policy, &node)?;
        let state = &mut self.journal.state;
        state.history = IdPage::empty_at(first_block);
        state.published = LastPublished {
            first_block,
            chain_id: node.chain_id,
            counters: self.settings.counters(self.task.stream.name),
            generation: unique_name(),
            ..state.published.clone()
        };
        info!("starting at block {first_block} of chain {}", node.chain_id);
        Ok(())
    }

    /// The checkpoint must stop vouching at once, so this does not wait for the node.
    async fn recover(&mut self, from: Height) -> Result<(), Error> {
        const REASON: &str = "the bucket lost data";
        self.task.status.measure(|metrics| metrics.errors(ErrorCause::Loss).inc());
        let first = self.journal.reader().span().await?.first;
        let state = &mut self.journal.state;
        // An anchor that has survived is still older than the records, which a new one is not.
        let anchor = if first == state.anchor { first } else { 0 };
        (state.anchor, state.messages) = (anchor, 0);
        state.spare_anchors.clear();
        state.published.generation = unique_name();
        if state.published.republish.as_ref().is_some_and(|job| job.phase == Phase::Finished) {
            // Not a commit, which would vouch for what is lost.
            self.journal.copy_changelog_entry().await?;
            self.close_job();
        }
        match self.published().block_number.filter(|last| from <= *last) {
            Some(last) => {
                let heights = HeightRange::new(from, last);
                error!("{REASON} that the checkpoint vouched for; mending {heights}");
                self.mend(Work { open_ended: true, ..plan::mend(heights, REASON) }).await
            }
            None => self.commit().await,
        }
    }

    /// The lowest block that a job needs from the node.
    pub(super) fn lowest_job_block(&self) -> Option<Height> {
        let published = self.published();
        let works = published.republish.iter().map(|job| &job.work).chain(&published.accepted);
        works
            .map(|work| work.next_block)
            .chain(self.lanes.proof.as_ref().map(|(_, left)| left.from))
            .min()
    }

    /// A job's blocks that the node no longer serves would hold the stream up for ever. With
    /// `START_BLOCK` the operator gives them up.
    pub(super) async fn give_up_unserved_blocks(&mut self, node: ChainInfo) -> Result<(), Error> {
        let Some(StartBlock::At(start)) = self.task.policy.start_block else { return Ok(()) };
        if self.lowest_job_block().is_none_or(|needed| needed >= node.first)
            || !(node.first..=node.tip).contains(&start)
        {
            return Ok(());
        }
        warn!(
            "the node serves nothing below block {}, so the stream now starts at START_BLOCK={start}",
            node.first
        );
        let state = &mut self.journal.state;
        let published = &mut state.published;
        for work in
            published.republish.iter_mut().map(|job| &mut job.work).chain(&mut published.accepted)
        {
            (work.from, work.next_block, work.to) =
                (work.from.max(start), work.next_block.max(start), work.to.max(start));
        }
        published.first_block = start;
        published.block_number = published.block_number.max(Some(start - 1));
        if state.history.next() <= start {
            state.history = IdPage::empty_at(start);
        }
        (self.lanes, self.proved, self.must_steer) = (Lanes::default(), None, true);
        self.commit().await
    }
}
