//! One task per stream, which publishes new blocks and runs jobs.
//!
//! A republish, a reorg, a repair and the recovery of lost data are one job, "make this range right",
//! with different causes. `plan` decides without IO, and a `session` carries that out.

mod compare;
mod errand;
mod error;
mod factory;
mod fork;
mod lanes;
pub mod plan;
mod session;
mod stall;
mod start;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{debug, error, info, warn};

pub use self::compare::{Comparer, Difference, Fault};
pub use self::error::Error;
pub use self::factory::RepublisherFactory;
use self::session::Session;
pub use self::stall::Stall;
use crate::backoff::Backoff;
use crate::chain::Feed;
use crate::config::RepublishSettings;
use crate::layout::LastPublished;
use crate::reader::StoreError;
use crate::store::{Lease, StreamStore};
use crate::streams::StreamDef;
use crate::telemetry::{Activity, StatusHandle, StreamStatus};
use crate::values::Height;

const MAX_RESTART_PAUSE: Duration = Duration::from_secs(5);

/// How long a stop waits for the last commit, and then for the lease's release.
const STOP_GRACE: Duration = Duration::from_secs(3);

/// The settings that are fixed while a process runs.
#[derive(Clone, Debug)]
pub struct Policy {
    /// Names this process in its leases.
    pub owner: String,
    pub release: semver::Version,
    pub start_block: Option<crate::config::StartBlock>,
    pub retention_blocks: Option<Height>,
    pub max_reorg_depth: u32,
    pub lease_lifetime: Duration,
    /// False for `verify --repair` and `cancel`, which only run jobs.
    pub follows_chain: bool,
}

/// What a stream's task works with.
#[derive(Clone)]
pub struct Republisher {
    pub stream: StreamDef,
    pub store: Arc<dyn StreamStore>,
    pub feed: Feed,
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
        let lease = Arc::new(Lease::new(
            self.store.clone(),
            owner.clone(),
            *lease_lifetime,
            self.status.clone(),
        ));
        let mut remembered = None;
        let mut backoff = Backoff::up_to(MAX_RESTART_PAUSE);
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
                backoff.reset();
            }
            self.status.update(|status| status.is_owner = lease.check().is_ok());
            self.report(&error);
            if self.stop.run_until_cancelled(sleep(backoff.pause())).await.is_none() {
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
            // First, so that a process which was frozen learns of it before it does anything else.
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
                info!("standing by: the stream is owned by {}", crate::text::excerpt(owner));
                self.status.update(|status| {
                    *status =
                        StreamStatus { activity: Activity::Standby, ..StreamStatus::default() }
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
        self.status.measure(|metrics| metrics.errors(error.cause()).inc());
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
