//! Decides when a stream commits.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use crate::layout::LastPublished;
use crate::republisher::{Error, Republisher};
use crate::state::{StreamState, Transition};
use crate::store::Journal;

/// How long work may go uncommitted while there is more of it. At the tip, every block is committed.
const COMMIT_INTERVAL: Duration = Duration::from_millis(200);
/// The same after a commit of many writes. Replacing a state that lies in an earlier file makes the
/// server read and decompress that file.
const BUSY_COMMIT_INTERVAL: Duration = Duration::from_secs(1);
const BUSY_WRITES: u64 = 1_000;

/// The part of a session that writes: it turns blocks and the planner's actions into the journal's
/// writes and transitions. `open`, `blocks` and `jobs` hold those steps, and this file the commits.
pub(super) struct StreamWriter<'a> {
    pub task: &'a Republisher,
    pub journal: Journal,
    /// The last checkpoint that this process wrote. It outlives the session.
    remembered: &'a mut Option<LastPublished>,
    commit_due: Option<Instant>,
    commit_interval: Duration,
    /// The next sequence, as of the last commit.
    committed_to: Option<u64>,
    /// Told of each commit, if the stream has an archiver.
    commits: Option<watch::Sender<Arc<StreamState>>>,
}

impl<'a> StreamWriter<'a> {
    pub fn new(
        task: &'a Republisher,
        journal: Journal,
        remembered: &'a mut Option<LastPublished>,
    ) -> Self {
        let commit_interval = COMMIT_INTERVAL;
        Self {
            task,
            journal,
            remembered,
            commit_due: None,
            commit_interval,
            committed_to: None,
            commits: None,
        }
    }

    pub fn state(&self) -> &StreamState {
        self.journal.state()
    }

    pub fn published(&self) -> &LastPublished {
        self.journal.published()
    }

    pub fn is_behind(&self) -> bool {
        self.published().next_block() <= self.task.feed.tip()
    }

    pub fn apply(&mut self, transition: Transition) -> Result<(), Error> {
        Ok(self.journal.apply(transition)?)
    }

    pub async fn apply_and_commit(&mut self, transition: Transition) -> Result<(), Error> {
        self.apply(transition)?;
        self.commit().await
    }

    /// When the work that is not committed yet should be.
    pub fn commit_due(&self) -> Option<Instant> {
        self.commit_due
    }

    pub fn commit_soon(&mut self) {
        self.commit_due.get_or_insert_with(|| Instant::now() + self.commit_interval);
    }

    /// An idle stream has no other reason to say that it has caught up, or fallen behind.
    pub fn commit_soon_if_lag_changed(&mut self) {
        let is_outdated = |stored: &LastPublished| stored.catching_up != self.is_behind();
        if self.knows_tip() && self.journal.checkpoint().is_some_and(is_outdated) {
            self.commit_soon();
        }
    }

    /// The archiver goes by commits, and a new count of the records may show that the window is due to be cut.
    pub fn commit_soon_if_window_is_due(&mut self) {
        let is_due = |state: &StreamState| self.task.policy.window.is_due(state);
        let is_unknown = |commits: &watch::Sender<Arc<StreamState>>| !is_due(&commits.borrow());
        if is_due(self.state()) && self.commits.as_ref().is_some_and(is_unknown) {
            self.commit_soon();
        }
    }

    fn knows_tip(&self) -> bool {
        self.task.feed.last_report().is_some_and(|report| report.is_ok())
    }

    pub async fn commit(&mut self) -> Result<(), Error> {
        let catching_up = match self.commit_due.take().is_some() || self.knows_tip() {
            true => self.is_behind(),
            false => self.published().catching_up,
        };
        self.apply(Transition::NoteLag { catching_up })?;
        self.journal.commit().await?;
        let next = self.journal.next_sequence();
        let is_busy =
            self.committed_to.replace(next).is_some_and(|earlier| next - earlier >= BUSY_WRITES);
        self.commit_interval = if is_busy { BUSY_COMMIT_INTERVAL } else { COMMIT_INTERVAL };
        self.remember_checkpoint();
        if let Some(commits) = &self.commits {
            commits.send_replace(Arc::new(self.state().clone()));
        }
        Ok(())
    }

    /// It starts with the present state, so call it before anything is left uncommitted.
    pub fn watch_commits(&mut self) -> watch::Receiver<Arc<StreamState>> {
        self.commits.insert(watch::Sender::new(Arc::new(self.journal.state().clone()))).subscribe()
    }

    pub fn remember_checkpoint(&mut self) {
        *self.remembered = self.journal.checkpoint().cloned();
    }
}
