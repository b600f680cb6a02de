//! One unbroken spell of owning a stream. Any error ends it, and the next one starts from what is stored.

mod blocks;
mod jobs;
mod open;
mod retain;
mod show;
mod steer;
mod watch;

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures::StreamExt;
use tokio::time::{Instant, sleep_until};

use super::lanes::{self, Lane, Step};
use super::plan::{Fork, Notice};
use super::{Error, Republisher};
use crate::chain::{ChainInfo, NodeError};
use crate::config::RepublishSettings;
use crate::layout::{HeightRange, LastPublished, ShortId};
use crate::store::{CancelRequest, Journal, Lease, RepairRequest};

/// How long work may go uncommitted while there is more of it. At the tip, every block is committed.
const COMMIT_INTERVAL: Duration = Duration::from_millis(200);
/// The same after a commit of many writes. Replacing a state that lies in an earlier file makes the
/// server read and decompress that file.
const BUSY_COMMIT_INTERVAL: Duration = Duration::from_secs(1);
const BUSY_WRITES: u64 = 1_000;

/// How often the buckets are checked for changes that this owner did not make.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Session<'a> {
    task: &'a Republisher,
    journal: Journal,
    /// The last checkpoint that this process wrote. It outlives the session.
    remembered: &'a mut Option<LastPublished>,
    settings: RepublishSettings,
    node: Option<Result<ChainInfo, NodeError>>,
    fork: Option<Fork>,
    /// The node's tip and the stream's own, when they were last compared.
    compared: Option<(ChainInfo, Option<ShortId>)>,
    /// Why it is not known whether there is a fork.
    fork_trouble: Option<NodeError>,
    repair: Option<RepairRequest>,
    cancel: Option<CancelRequest>,
    /// The revision of the key that this owner's schema is registered in.
    schema_key_revision: u64,
    /// No block expires before this.
    retention_resumes: Instant,
    notices: Vec<Notice>,
    is_halted: bool,
    proved: Option<HeightRange>,
    lanes: Lanes,
    commit_due: Option<Instant>,
    commit_interval: Duration,
    /// The next sequence, as of the last commit.
    committed_to: Option<u64>,
    /// Something that the plan depends on has changed.
    must_steer: bool,
}

#[derive(Default)]
struct Lanes {
    new_blocks: Option<Lane>,
    job: Option<Lane>,
    /// With the heights that it has left to prove.
    proof: Option<(Lane, HeightRange)>,
    turn: usize,
}

impl Lanes {
    fn all(&mut self) -> [Option<&mut Lane>; 3] {
        [self.new_blocks.as_mut(), self.job.as_mut(), self.proof.as_mut().map(|(lane, _)| lane)]
    }

    /// The lanes take turns, so that neither catching up nor a long job starves the other.
    async fn next(&mut self) -> Result<Step, Error> {
        poll_fn(|context| {
            for _ in 0..3 {
                self.turn = (self.turn + 1) % 3;
                let turn = self.turn;
                if let Some(lane) = &mut self.all()[turn]
                    && let Poll::Ready(Some(step)) = lane.steps.poll_next_unpin(context)
                {
                    return Poll::Ready(step);
                }
            }
            Poll::Pending
        })
        .await
    }
}

impl<'a> Session<'a> {
    /// Returns `Ok` only after a stop, with everything committed.
    pub async fn run(
        task: &'a Republisher,
        lease: &Arc<Lease>,
        remembered: &'a mut Option<LastPublished>,
    ) -> Result<(), Error> {
        let Some(session) =
            task.stop.run_until_cancelled(Self::open(task, lease, remembered)).await
        else {
            return Ok(());
        };
        let mut session = session?;
        let ended = session.work().await;
        // What was written before a stop, or before a block that cannot be used, still counts.
        if session.commit_due.is_some() && !matches!(ended, Err(Error::Store(_))) {
            session.commit().await?;
        }
        ended
    }

    async fn work(&mut self) -> Result<(), Error> {
        let mut settings = self.task.settings.clone();
        settings.mark_changed();
        let mut node_reports = lanes::node_reports(self.task.feed.clone());
        let mut check_due = Instant::now();
        // A little different for each stream, so that a new block never meets the checks of all at once.
        let head_start_ms = self.task.stream.name.bytes().map(u64::from).sum::<u64>() % 100;
        let check_interval = CHECK_INTERVAL - Duration::from_millis(head_start_ms);
        loop {
            if std::mem::take(&mut self.must_steer) {
                self.steer().await?;
            }
            let wake_at = self.commit_due.map_or(check_due, |due| due.min(check_due));
            tokio::select! {
                biased;
                () = self.task.stop.cancelled() => return Ok(()),
                Ok(()) = settings.changed() => {
                    self.settings = settings.borrow_and_update().clone();
                    self.must_steer = true;
                }
                () = sleep_until(wake_at) => {
                    if self.commit_due.is_some_and(|due| due <= wake_at) {
                        self.commit().await?;
                    } else {
                        self.check_buckets().await?;
                        self.retain().await?;
                        check_due = Instant::now() + check_interval;
                    }
                }
                Some(report) = node_reports.next() => self.hear_from_node(report).await?,
                step = self.lanes.next() => match self.take(step).await {
                    Err(Error::Diverged(height)) => self.diverged_at(height).await?,
                    taken => taken?,
                },
            }
        }
    }

    async fn take(&mut self, step: Result<Step, Error>) -> Result<(), Error> {
        match step? {
            Step::NewBlock(difference) => self.publish_new_block(difference).await,
            Step::JobBlocks(batch) => self.publish_job_blocks(batch).await,
            Step::Withdraw(keys) => self.withdraw(&keys).await,
            Step::Withdrawn => self.end_withdrawal().await,
            Step::Proved(height) => {
                self.note_proved(height);
                Ok(())
            }
        }
    }

    fn published(&self) -> &LastPublished {
        &self.journal.state.published
    }

    fn is_behind(&self) -> bool {
        self.published().next_block() <= self.task.feed.tip()
    }

    fn commit_soon(&mut self) {
        self.commit_due.get_or_insert_with(|| Instant::now() + self.commit_interval);
    }

    async fn commit(&mut self) -> Result<(), Error> {
        if self.node.as_ref().is_some_and(Result::is_ok) || self.commit_due.is_some() {
            self.journal.state.published.catching_up = self.is_behind();
        }
        (self.commit_due, self.journal.state.copied_from) = (None, None);
        self.journal.commit().await?;
        let next = self.journal.next_sequence();
        let is_busy =
            self.committed_to.replace(next).is_some_and(|earlier| next - earlier >= BUSY_WRITES);
        self.commit_interval = if is_busy { BUSY_COMMIT_INTERVAL } else { COMMIT_INTERVAL };
        *self.remembered = self.journal.checkpoint().cloned();
        self.show_status();
        Ok(())
    }
}
