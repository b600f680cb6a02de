//! The task beside a session that keeps the stream's archive.
//!
//! It does all the archive's reading and writing, at a lower priority, so new blocks never wait for it. It
//! cannot change the state. It stores files, proposes the change that names them, and the session commits
//! that under its fence unless it is outdated by then. A file that no commit names is removed later.

mod backfill;
mod commit;
mod history;
mod jobs;
mod mend;
mod node_blocks;
mod open;
mod rewrite;
mod upkeep;
mod window;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, timeout};
use tracing::{debug, warn};

pub(super) use self::history::fork_below;
pub use self::open::{Found, claim};
use super::{Error, ErrorCause, Measurement, Republisher};
use crate::archive::{self, Archive};
use crate::chain::Feed;
use crate::layout::{ArchiveState, Catalog, Work};
use crate::state::{ArchiveChange, StreamState};
use crate::util::Retry;
use crate::values::Height;

const MAX_RETRY_PAUSE: Duration = Duration::from_secs(5);
/// How often a duty with nothing to do looks again, if no commit wakes it.
const IDLE_PAUSE: Duration = Duration::from_secs(1);

/// What a stream's task needs to keep an archive.
#[derive(Clone)]
pub struct ArchiveAccess {
    pub archive: Arc<Archive>,
    /// How long a file stays after it was replaced, for those who are still reading it.
    pub grace: Duration,
}

/// What the archiver asks of the session.
pub(super) enum Request {
    Change(ArchiveChange),
    /// Blocks cannot be archived as they are in NATS.
    Mend(Work),
}

pub(super) struct Proposal {
    pub request: Request,
    /// Told whether it was committed. If the receiver is gone, it must not be: its files may be gone too.
    pub answer: oneshot::Sender<bool>,
}

/// The things that an archiver does side by side. Each is a loop that no failure ends.
#[derive(Clone, Copy, PartialEq)]
enum Duty {
    /// Answers other deployments' claims.
    Hold,
    /// Copies each commit to the store.
    Copy,
    /// Notices that the chain has left archived blocks behind.
    WatchHistory,
    /// Moves the window's oldest blocks into files.
    Move,
    /// Runs jobs, and else the backfill.
    Fill,
    /// Makes damaged files again.
    Mend,
    Merge,
    RemoveUnused,
}

const DUTIES: [Duty; 8] = {
    use Duty::*;
    [Hold, Copy, WatchHistory, Move, Fill, Mend, Merge, RemoveUnused]
};

/// Why a step ended early.
enum Halt {
    /// The state or the catalog has changed under it, so it starts again.
    Outdated,
    /// Another deployment has taken the archive over.
    Displaced,
    Failed(Error),
}

impl<E: Into<Error>> From<E> for Halt {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

type Step<T = ()> = Result<T, Halt>;

pub(super) struct Archiver {
    task: Republisher,
    archive: Arc<Archive>,
    feed: Feed,
    grace: Duration,
    /// The session's last commit.
    states: watch::Receiver<Arc<StreamState>>,
    proposals: mpsc::UnboundedSender<Proposal>,
    /// Held while a catalog is committed.
    copied: tokio::sync::Mutex<commit::Copied>,
    /// Wakes the watch on history, since a block has not linked.
    doubt: Notify,
    /// The height at which it has not.
    doubted: Mutex<Option<Height>>,
    /// By duty.
    problems: Mutex<[Option<String>; DUTIES.len()]>,
    /// Since when the node has been read without a pause, and how many blocks that has brought.
    pace: Mutex<(Instant, u64)>,
}

impl Archiver {
    pub fn new(
        task: &Republisher,
        access: &ArchiveAccess,
        states: watch::Receiver<Arc<StreamState>>,
        proposals: mpsc::UnboundedSender<Proposal>,
    ) -> Self {
        Self {
            task: task.clone(),
            archive: access.archive.clone(),
            feed: task.background.feed.clone(),
            grace: access.grace,
            states,
            proposals,
            copied: tokio::sync::Mutex::default(),
            doubt: Notify::new(),
            doubted: Mutex::default(),
            problems: Mutex::default(),
            pace: Mutex::new((Instant::now(), 0)),
        }
    }

    /// Runs until it is dropped, or the archive is refused to a stream that has nothing in it.
    pub async fn run(self) -> Error {
        let mut retry = Retry::up_to(MAX_RETRY_PAUSE);
        loop {
            match self.open().await {
                Ok(()) => {
                    self.show_problem(Duty::Hold, None);
                    // A command that stands in for a publisher only runs jobs.
                    let is_wanted = |duty: &Duty| {
                        self.task.policy.is_publisher
                            || ![Duty::Move, Duty::Merge, Duty::RemoveUnused].contains(duty)
                    };
                    let duties = DUTIES
                        .into_iter()
                        .filter(is_wanted)
                        .map(|duty| Box::pin(self.keep_to(duty)));
                    futures::future::select_all(duties).await;
                    *self.copied.lock().await = commit::Copied::default();
                }
                Err(Halt::Failed(error))
                    if error.is_fatal() && self.state().published().archive.is_none() =>
                {
                    return error;
                }
                Err(Halt::Failed(error)) => self.report(Duty::Hold, &error),
                Err(Halt::Outdated | Halt::Displaced) => {}
            }
            retry.wait().await;
        }
    }

    /// Returns when another deployment has taken over.
    async fn keep_to(&self, duty: Duty) {
        let (mut retry, mut watched, mut unused) =
            (Retry::up_to(MAX_RETRY_PAUSE), None, Default::default());
        loop {
            let outcome = match duty {
                Duty::Hold => self.hold().await,
                Duty::Copy => self.copy_each_commit().await,
                Duty::WatchHistory => self.watch_history(&mut watched).await,
                Duty::Move => Box::pin(self.move_from_window()).await,
                Duty::Fill => Box::pin(self.fill()).await,
                Duty::Mend => Box::pin(self.mend()).await,
                Duty::Merge => Box::pin(self.merge()).await,
                Duty::RemoveUnused => self.remove_unused(&mut unused).await,
            };
            match outcome {
                Ok(()) => {
                    self.show_problem(duty, None);
                    retry.reset();
                    continue;
                }
                Err(Halt::Displaced) => return,
                Err(Halt::Outdated) => {
                    debug!("the archive has changed meanwhile, so a step starts again")
                }
                Err(Halt::Failed(error)) => self.report(duty, &error),
            }
            retry.wait().await;
        }
    }

    fn report(&self, duty: Duty, error: &Error) {
        match error {
            Error::Archive(archive::Error::Damaged { path }) => self.archive.suspect(path),
            Error::Diverged(height) => {
                *self.doubted.lock() = Some(*height);
                self.feed.forget();
                self.doubt.notify_one();
            }
            _ => {}
        }
        self.task.status.measure(Measurement::Error(ErrorCause::Archive));
        self.show_problem(duty, Some(error.to_string()));
    }

    fn show_problem(&self, duty: Duty, problem: Option<String>) {
        let mut problems = self.problems.lock();
        if problems[duty as usize] == problem {
            return;
        }
        if let Some(problem) = problem.as_ref().filter(|_| problems[duty as usize].is_none()) {
            warn!("{problem}; the archive waits");
        }
        problems[duty as usize] = problem;
        let first = problems.iter().flatten().next().cloned();
        self.task.status.update(|status| status.archive.get_or_insert_default().problem = first);
    }

    fn state(&self) -> Arc<StreamState> {
        self.states.borrow().clone()
    }

    /// The last commit, with its archive and that one's catalog.
    async fn current(&self) -> Step<(Arc<StreamState>, ArchiveState, Arc<Catalog>)> {
        let state = self.state();
        let archive = state.published().archive.clone().ok_or(Halt::Outdated)?;
        let catalog = self.archive.catalog(&archive.contents).await?;
        Ok((state, archive, catalog))
    }

    /// Waits for a commit after `seen`, or for a moment.
    async fn idle(&self, seen: &Arc<StreamState>) -> Step {
        let mut states = self.states.clone();
        let has_session = timeout(IDLE_PAUSE, states.wait_for(|state| !Arc::ptr_eq(state, seen)))
            .await
            .map(|seen| seen.is_ok());
        if has_session == Ok(false) {
            sleep(IDLE_PAUSE).await;
        }
        Ok(())
    }

    async fn ask(&self, request: Request) -> Step {
        let (answer, answered) = oneshot::channel();
        self.proposals.send(Proposal { request, answer }).map_err(|_| Halt::Outdated)?;
        if answered.await == Ok(true) { Ok(()) } else { Err(Halt::Outdated) }
    }

    /// Returns once it is committed.
    async fn propose(&self, change: ArchiveChange) -> Step {
        self.ask(Request::Change(change)).await
    }
}
