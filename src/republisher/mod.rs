//! One task per stream, which publishes new blocks and runs jobs.
//!
//! A republish, a reorg, a repair and the recovery of lost data are one job, "make this range right",
//! with different causes. `plan` decides without IO, and a `session` carries that out.

pub mod archiver;
mod compare;
mod error;
mod factory;
mod fork;
pub mod plan;
mod session;
mod settings;
mod start;
mod status;
mod window;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{debug, error, info, warn};

pub use self::archiver::ArchiveAccess;
pub use self::compare::{Comparer, Difference, Fault};
pub use self::error::{Error, ErrorCause};
pub use self::factory::RepublisherFactory;
use self::session::Session;
pub use self::settings::{ALL_STREAMS, Policy, RepublishSettings, Scope, StartBlock};
pub use self::status::{Measurement, StatusHandle};
pub use self::window::Window;
use crate::chain::{Feed, Purpose};
use crate::layout::{Activity, Cause, LastPublished, OwnerStatus, Work};
use crate::reader::{StoreError, StreamReader};
use crate::store::{Lease, StreamStore};
use crate::streams::StreamDef;
use crate::util::Retry;
use crate::util::text::excerpt;

const MAX_RESTART_PAUSE: Duration = Duration::from_secs(5);

/// How long a stop waits for the last commit, and then for the lease's release.
const STOP_GRACE: Duration = Duration::from_secs(3);

/// Where old blocks are read, for the archive and for `put` jobs, so that new blocks never queue behind them.
#[derive(Clone)]
pub struct Background {
    /// Its threads give way to those that publish.
    pub runtime: tokio::runtime::Handle,
    /// The feed for the stream's jobs, which asks the sources in the order that suits this stream.
    pub jobs: Feed,
    pub backfill: Feed,
    /// Over a connection of its own.
    pub reader: Arc<dyn StreamReader>,
}

impl Background {
    /// `feed` is the one for new blocks.
    pub fn new(
        runtime: tokio::runtime::Handle,
        feed: &Feed,
        purpose_of_jobs: Purpose,
        reader: Arc<dyn StreamReader>,
    ) -> Self {
        let (jobs, backfill) = (feed.beside(purpose_of_jobs), feed.beside(Purpose::Backfill));
        Self { runtime, jobs, backfill, reader }
    }

    /// Drops the buffered blocks, because the node's history differs from the archive's.
    fn forget(&self) {
        self.jobs.forget();
        self.backfill.forget();
    }
}

/// One stream's task. It stands by until it has the stream's lease, and then runs sessions: a new one
/// after every error, since an error leaves it unknown which writes have landed.
#[derive(Clone)]
pub struct Republisher {
    pub stream: StreamDef,
    pub store: Arc<dyn StreamStore>,
    pub feed: Feed,
    pub background: Background,
    pub archive: Option<ArchiveAccess>,
    pub policy: Policy,
    pub settings: watch::Receiver<RepublishSettings>,
    pub status: StatusHandle,
    pub stop: CancellationToken,
}

impl Republisher {
    /// Owns the stream whenever it can, and starts again with backoff after any failure or panic.
    /// Returns once `stop` is cancelled, or with an error that no retry can mend.
    pub async fn run(self) -> Result<(), Error> {
        let Policy { owner, lease_lifetime, .. } = &self.policy;
        let status = self.status.clone();
        let lease =
            Arc::new(Lease::new(self.store.clone(), owner.clone(), *lease_lifetime, move || {
                status.get()
            }));
        let mut remembered = None;
        let mut retry = Retry::up_to(MAX_RESTART_PAUSE);
        let outcome = loop {
            let (started, serial) =
                (Instant::now(), remembered.as_ref().map(|last: &LastPublished| last.serial));
            let attempt = AssertUnwindSafe(self.own(&lease, &mut remembered)).catch_unwind().await;
            let error = match attempt.unwrap_or(Err(Error::Panicked)) {
                Ok(()) => break Ok(()),
                Err(error) if error.is_fatal() => break Err(error),
                Err(error) => error,
            };
            let got_further = remembered.as_ref().map(|last| last.serial) != serial;
            if got_further || started.elapsed() > 2 * MAX_RESTART_PAUSE {
                retry.reset();
            }
            self.status.update(|status| status.is_owner = lease.check().is_ok());
            self.report(&error);
            if self.stop.run_until_cancelled(retry.wait()).await.is_none() {
                break Ok(());
            }
        };
        self.status
            .update(|status| (status.activity, status.is_owner) = (Activity::Stopped, false));
        if let Ok(Err(error)) = timeout(STOP_GRACE, lease.release()).await {
            debug!("no lease was released: {error}");
        }
        outcome
    }

    /// Lets a command have a job run, whether or not a publisher is there to do it.
    ///
    /// Stands by, and owns the stream if nobody else does, until `done` ends. `None` if it was stopped first.
    pub async fn run_until<T>(&self, done: impl Future<Output = T>) -> Result<Option<T>, Error> {
        let stop = self.stop.child_token();
        let watched = async {
            let outcome = stop.run_until_cancelled(done).await;
            stop.cancel();
            outcome
        };
        let ran = async {
            let outcome = Self { stop: stop.clone(), ..self.clone() }.run().await;
            stop.cancel();
            outcome
        };
        let (ran, watched) = tokio::join!(ran, watched);
        ran.map(|()| watched)
    }

    /// Drops the blocks that the window could be given from a buffer, because the node's history has changed.
    fn forget_blocks(&self) {
        self.feed.forget();
        self.background.jobs.forget();
    }

    /// Subscribers wait for a reorg or the mending of a loss, which all streams mostly have at once. So those share
    /// the feed of new blocks. A mending that reaches below the node's first block asks as any job does.
    fn feed_for(&self, work: &Work) -> &Feed {
        let is_at_node = work.next_block >= self.feed.first();
        match work.cause == Cause::Reorg || (work.is_required && is_at_node) {
            true => &self.feed,
            false => &self.background.jobs,
        }
    }

    async fn own(
        &self,
        lease: &Arc<Lease>,
        remembered: &mut Option<LastPublished>,
    ) -> Result<(), Error> {
        let Some(acquired) = self.stop.run_until_cancelled(self.acquire(lease)).await else {
            return Ok(());
        };
        acquired?;
        let grace_is_over = async {
            self.stop.cancelled().await;
            sleep(STOP_GRACE).await;
        };
        tokio::select! {
            // The lease first, so that a process which was frozen learns of its loss before it writes. The first
            // two branches are ready only once, to end the session, so they cannot starve it.
            biased;
            lost = lease.keep() => Err(lost.into()),
            () = grace_is_over => Ok(()),
            ended = Session::run(self, lease, remembered) => ended,
        }
    }

    async fn acquire(&self, lease: &Lease) -> Result<(), StoreError> {
        self.store.prepare().await?;
        let mut stood_by = false;
        let standing_by = |owner: &str| {
            if !std::mem::replace(&mut stood_by, true) {
                info!("standing by: the stream is owned by {}", excerpt(owner));
                self.status.update(|status| {
                    *status = OwnerStatus { activity: Activity::Standby, ..OwnerStatus::default() }
                });
            }
        };
        lease.acquire(standing_by).await?;
        if stood_by {
            info!("taking over");
        }
        self.status.update(|status| status.is_owner = true);
        Ok(())
    }

    fn report(&self, error: &Error) {
        self.status.measure(Measurement::Error(error.cause()));
        let problem = error.to_string();
        let is_news = self.status.get().problem.as_ref() != Some(&problem);
        match error {
            _ if !is_news => debug!("{problem}"),
            Error::Store(_) => warn!("{problem}; trying again"),
            _ => error!("{problem}; trying again"),
        }
        self.status.update(|status| {
            (status.activity, status.problem) = (Activity::Failing, Some(problem))
        });
    }
}
