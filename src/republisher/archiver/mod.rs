//! The tasks beside a session that keep the stream's archive. They run at a lower priority, so new blocks
//! never wait for them, and they cannot change the stream's state: only the session can.
//!
//! ```text
//!   window ──► mover ──┐
//!   feed ────► filler ─┤ new files  ┌───────────┐ 1. catalog  ┌─────────┐ 2. commit
//!   feed ────► mender ─┼───────────►│ committer ├────────────►│ session ├──────────► NATS
//!   files ───► merger ─┘            └─────┬─────┘             └─────────┘
//!                                         └─► 3. head and manifest
//! ```
//!
//! Four duties make files. The mover takes the window's oldest blocks, the filler runs jobs and the backfill,
//! the mender replaces damaged files, and the merger joins small ones. The planner says what the first two do.
//!
//! A file counts only once a commit names it. So each duty hands its files to the committer, which takes one
//! request at a time. It stores a new catalog and proposes that to the session, which commits it unless the
//! state has changed in a way that outdates it. The committer then stores a head, from which a new NATS could
//! go on. Only after that may the mover let blocks leave NATS.
//!
//! Three duties keep house. The head keeper has a head stored after the session's own commits, the ownership
//! keeper shows other deployments that this one is alive, and the cleaner deletes files that no commit names.
//!
//! Each duty is a task with its own inputs, and talks to the others only through the committer's queue and the
//! session's commits. A duty that fails shows why in the status, and tries again with backoff.

mod backfill;
mod cleaner;
mod committer;
mod filler;
mod link;
mod linked_blocks;
mod mender;
mod merger;
mod mover;
mod open;
mod ownership;
mod restore;

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tracing::{Instrument, debug};

use self::backfill::Backfill;
use self::cleaner::Cleaner;
use self::committer::{Committer, HeadKeeper};
use self::filler::Filler;
pub(super) use self::link::{Proposal, Request, SessionLink};
use self::linked_blocks::DutyFeed;
use self::mender::Mender;
use self::merger::Merger;
use self::mover::Mover;
pub use self::open::claim;
use self::ownership::OwnershipKeeper;
pub use self::ownership::{Adoption, adopt};
use super::{Background, Comparer, Error, ErrorCause, Measurement, Republisher};
use crate::archive::{self, Archive};
use crate::chain::Feed;
use crate::util::Retry;

/// The archiver's pace and sizes. None of them changes what the archive holds.
pub(super) struct Tuning {
    /// The longest pause before a duty that has failed tries again.
    pub max_retry_pause: Duration,
    /// How often a duty with nothing to do looks again, if no commit wakes it.
    pub idle_pause: Duration,
    /// With no sign of a fork, the archive is compared with the node once in this many leases.
    pub leases_per_search: u32,
    /// If a block takes longer than this, the status says what is wrong with the node.
    pub node_patience: Duration,
    /// The backfill ends its first file after this time, so that subscribers soon have something to read.
    pub first_file_time: Duration,
    /// That time doubles with each file up to this one, which is the most work that a restart loses.
    pub max_file_time: Duration,
    /// A `put` swaps all its files in one commit, unless the first has waited this long: a restart loses them.
    pub max_uncommitted_time: Duration,
    /// How often a `put` that has no file to swap commits its progress.
    pub progress_interval: Duration,
    /// How many files are indexed again for one commit. A part of the index can span thousands of them.
    pub indexed_files_per_commit: usize,
    /// About this many records leave NATS in one purge, which is all of a usual window's cut. A smaller purge
    /// is not much shorter, since after each the server writes out a list of all the keys that are left.
    pub records_per_purge: u64,
    /// How long after a block's commit a purge starts, so that the block reaches its subscribers first.
    pub delivery_time: Duration,
    /// The longest pause between the cleaner's listings, each of which takes many requests in a large archive.
    pub max_listing_pause: Duration,
    /// For how many unused files NATS keeps the start of the grace, in one value. For others a restart begins it anew.
    pub remembered_unused_files: usize,
}

pub(super) const TUNING: Tuning = Tuning {
    max_retry_pause: Duration::from_secs(5),
    idle_pause: Duration::from_secs(1),
    leases_per_search: 10,
    node_patience: Duration::from_secs(2),
    first_file_time: Duration::from_secs(4),
    max_file_time: Duration::from_secs(60),
    max_uncommitted_time: Duration::from_secs(600),
    progress_interval: Duration::from_secs(5),
    indexed_files_per_commit: 32,
    records_per_purge: 100_000,
    delivery_time: Duration::from_millis(100),
    max_listing_pause: Duration::from_secs(600),
    remembered_unused_files: 5_000,
};

/// What a stream's task needs to keep an archive.
#[derive(Clone)]
pub struct ArchiveAccess {
    pub archive: Arc<Archive>,
    /// How long a file stays after it was replaced, for those who are still reading it.
    pub grace: Duration,
}

/// The parts of the archive's work that can have a problem. The status shows the first one's.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Part {
    Ownership,
    HeadKeeper,
    DeepFork,
    ForkSearch,
    Mover,
    Filler,
    /// The heights that the filler has to leave for later, since no source has them.
    Lack,
    Mender,
    Merger,
    Cleaner,
}

/// Why a duty's round ended early.
enum Interruption {
    /// The state or the catalog has changed under it, so it starts again.
    Outdated,
    /// The store no longer holds this deployment's archive. All duties stop, and the archive is opened again.
    Displaced,
    Failed(Error),
}

impl<E: Into<Error>> From<E> for Interruption {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

type Attempt<T = ()> = Result<T, Interruption>;

/// When a duty's next round starts.
enum NextRound {
    Now,
    AfterCommit,
    After(Duration),
}

/// One of the things that the archiver does side by side, as a round of work that is repeated.
trait Duty: Send + 'static {
    const PART: Part;

    fn round(&mut self) -> impl Future<Output = Attempt<NextRound>> + Send;
}

/// Opens the archive and runs the duties. Returns only after a panic, or if a stream that has no archive yet
/// is refused this one.
pub(super) async fn run(task: Republisher, grace: Duration, session: SessionLink) -> Error {
    let mut retry = Retry::up_to(TUNING.max_retry_pause);
    loop {
        match open::open(&task, &session).await {
            Ok(()) => {
                if let Some(Err(_)) = start_duties(&task, grace, &session).join_next().await {
                    return Error::Panicked;
                }
            }
            Err(Interruption::Failed(error))
                if error.is_fatal() && session.state().published().archive.is_none() =>
            {
                return error;
            }
            Err(Interruption::Failed(error)) => report(Part::Ownership, error, &session).await,
            Err(Interruption::Outdated | Interruption::Displaced) => {}
        }
        retry.wait().await;
    }
}

/// A task of the set ends only if the archive has to be opened again.
fn start_duties(task: &Republisher, grace: Duration, link: &SessionLink) -> JoinSet<()> {
    let (committer, commits) = Committer::new(link.clone(), task.store.clone());
    let Background { jobs, backfill, reader, .. } = task.background.clone();
    let (session, committer, policy) = (|| link.clone(), || committer.clone(), task.policy.clone());
    let source = |feed: &Feed, part| DutyFeed {
        session: session(),
        feed: feed.clone(),
        window: reader.clone(),
        part,
    };
    let (comparer, window) = (Comparer::new(task.stream, task.store.clone()), policy.window);
    let mut duties = vec![
        commits.boxed(),
        repeat(link, OwnershipKeeper(session())),
        repeat(link, HeadKeeper(committer())),
        repeat(
            link,
            Filler {
                jobs: source(&jobs, Part::Filler),
                backfill: Backfill {
                    source: source(&backfill, Part::Filler),
                    committer: committer(),
                },
                committer: committer(),
                comparer,
                policy,
            },
        ),
        repeat(link, Mender { source: source(&jobs, Part::Mender), committer: committer() }),
    ];
    // A command that stands in for a publisher only runs jobs.
    if task.policy.is_publisher {
        let (nats, unused) = (task.store.clone(), None);
        duties.extend([
            repeat(
                link,
                Mover {
                    session: session(),
                    committer: committer(),
                    reader,
                    feed: task.feed.clone(),
                    jobs,
                    window,
                },
            ),
            repeat(link, Merger { session: session(), committer: committer(), merged_to: None }),
            repeat(
                link,
                Cleaner { session: session(), committer: committer(), nats, grace, unused },
            ),
        ]);
    }
    duties.into_iter().map(Instrument::in_current_span).collect()
}

fn repeat<D: Duty>(session: &SessionLink, mut duty: D) -> BoxFuture<'static, ()> {
    let (session, mut retry) = (session.clone(), Retry::up_to(TUNING.max_retry_pause));
    Box::pin(async move {
        loop {
            let before = session.state();
            match duty.round().await {
                Ok(next) => {
                    session.status.show_archive_problem(D::PART, None);
                    retry.reset();
                    match next {
                        NextRound::Now => {}
                        NextRound::AfterCommit => session.commit_after(&before).await,
                        NextRound::After(pause) => sleep(pause).await,
                    }
                    continue;
                }
                Err(Interruption::Displaced) => return,
                Err(Interruption::Outdated) => debug!("the archive has changed meanwhile"),
                Err(Interruption::Failed(error)) => report(D::PART, error, &session).await,
            }
            retry.wait().await;
        }
    })
}

/// Shows a failure, and passes it on to whoever can mend its cause.
async fn report(part: Part, error: Error, session: &SessionLink) {
    session.status.measure(Measurement::Error(ErrorCause::Archive));
    session.status.show_archive_problem(part, Some(error.to_string()));
    match error {
        Error::Archive(archive::Error::Damaged { path }) => session.archive.suspect(&path),
        Error::Diverged(height) => drop(session.ask(Request::LookForFork(height)).await),
        _ => {}
    }
}
