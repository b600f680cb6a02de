//! The archiver's end of its session: the last commit, and a way to propose the next.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;

use super::{Attempt, Interruption, TUNING};
use crate::archive::Archive;
use crate::layout::{ArchiveState, Catalog, ShortId, Work};
use crate::republisher::StatusHandle;
use crate::republisher::fork::archived_id;
use crate::state::{ArchiveChange, StreamState};
use crate::values::{Height, Ranges};

pub struct Proposal {
    pub request: Request,
    /// Told whether it was committed. If the receiver is gone, it must not be: its files may be gone too.
    pub answer: oneshot::Sender<bool>,
}

/// What the archiver asks of the session. It is served only while the window has no job and no fork.
pub enum Request {
    Change(ArchiveChange),
    /// A job for blocks of the window that cannot be archived as they are.
    Mend(Work),
    /// The node's block at this height is not the stored one.
    LookForFork(Height),
    /// See [`Transition::NoteOrigin`](crate::state::Transition::NoteOrigin).
    NoteOrigin {
        heights: Ranges,
        is_history: bool,
    },
}

#[derive(Clone)]
pub struct SessionLink {
    /// The store that the commits name files in.
    pub archive: Arc<Archive>,
    pub commits: watch::Receiver<Arc<StreamState>>,
    pub proposals: mpsc::UnboundedSender<Proposal>,
    pub status: StatusHandle,
    pub lease_lifetime: Duration,
}

impl SessionLink {
    /// The state as of the last commit.
    pub(super) fn state(&self) -> Arc<StreamState> {
        self.commits.borrow().clone()
    }

    pub(super) fn archive_state(&self) -> Attempt<ArchiveState> {
        self.state().published().archive.clone().ok_or(Interruption::Outdated)
    }

    /// The archive as of the last commit, with its catalog.
    pub(super) async fn current(&self) -> Attempt<(ArchiveState, Arc<Catalog>)> {
        let archive = self.archive_state()?;
        let catalog = self.archive.catalog(&archive.contents).await?;
        Ok((archive, catalog))
    }

    /// The id that a new neighbour of this archived height must link to, if any.
    pub(super) async fn linked_id(&self, height: Option<Height>) -> Attempt<Option<ShortId>> {
        let (archive, catalog) = self.current().await?;
        match height.filter(|height| archive.linked().contains(*height)) {
            Some(height) => Ok(archived_id(&self.archive, &catalog, height).await?),
            None => Ok(None),
        }
    }

    /// Waits for a commit that meets the condition. If the session has ended, it waits to be dropped.
    pub(super) async fn until(&self, condition: impl FnMut(&Arc<StreamState>) -> bool) {
        if self.commits.clone().wait_for(condition).await.is_err() {
            std::future::pending().await
        }
    }

    /// Waits for a commit after `seen`, but no longer than the idle pause.
    pub(super) async fn commit_after(&self, seen: &Arc<StreamState>) {
        let _ = timeout(TUNING.idle_pause, self.until(|state| !Arc::ptr_eq(state, seen))).await;
    }

    /// Returns once the session has committed the request.
    pub(super) async fn ask(&self, request: Request) -> Attempt {
        let (answer, answered) = oneshot::channel();
        // A session that has ended drops the proposal, which counts as a refusal.
        let _ = self.proposals.send(Proposal { request, answer });
        if answered.await == Ok(true) { Ok(()) } else { Err(Interruption::Outdated) }
    }

    pub(super) async fn propose(&self, change: ArchiveChange) -> Attempt {
        self.ask(Request::Change(change)).await
    }
}
