//! Keeps the daemon's helper tasks running. The streams' tasks restart themselves.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tracing::{error, info};

use crate::telemetry::Monitor;
use crate::util::Retry;

const MAX_RESTART_PAUSE: Duration = Duration::from_secs(5);

/// A helper that was started again counts as failing until it has run for this long.
const RECOVERED_AFTER: Duration = Duration::from_secs(5);

/// Starts a helper again when it ends or panics, and has `/readyz` fail meanwhile: a process that ignores
/// raises must not look healthy. Its helpers end when it is dropped.
pub struct Supervisor {
    monitor: Arc<Monitor>,
    helpers: JoinSet<()>,
}

impl Supervisor {
    pub fn new(monitor: Arc<Monitor>) -> Self {
        Self { monitor, helpers: JoinSet::new() }
    }

    /// `run` should never return. `state` is what it keeps from one start to the next.
    pub fn spawn<S: Send + 'static>(
        &mut self,
        name: &'static str,
        mut state: S,
        run: for<'a> fn(&'a mut S) -> BoxFuture<'a, ()>,
    ) {
        let monitor = self.monitor.clone();
        self.helpers.spawn(async move {
            let mut retry = Retry::up_to(MAX_RESTART_PAUSE);
            for restarts in 0u64.. {
                let mut running = AssertUnwindSafe(run(&mut state)).catch_unwind();
                if timeout(RECOVERED_AFTER, &mut running).await.is_err() {
                    if restarts > 0 {
                        info!("the task for {name} works again");
                    }
                    monitor.note_helper(name, false);
                    retry.reset();
                    // The panic hook has logged why.
                    let _ = running.await;
                }
                error!("the task for {name} has failed, and is started again");
                monitor.note_helper(name, true);
                retry.wait().await;
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

    use tokio::time::sleep;

    use super::*;
    use crate::layout::ApiVersion;

    #[tokio::test(start_paused = true)]
    async fn a_helper_that_panics_is_restarted_and_the_process_is_not_ready_until_it_works() {
        let monitor = Arc::new(Monitor::new(ApiVersion::CURRENT, &[], Duration::MAX).unwrap());
        let is_failing =
            || monitor.obstacles().contains(&"its task for ENV_FILE is failing".into());
        let (mut supervisor, starts) =
            (Supervisor::new(monitor.clone()), Arc::new(AtomicU32::new(0)));
        supervisor.spawn("ENV_FILE", starts.clone(), |starts| {
            Box::pin(async {
                sleep(Duration::from_secs(1)).await;
                if starts.fetch_add(1, Relaxed) < 10 {
                    std::panic::resume_unwind(Box::new("a bug"));
                }
                std::future::pending().await
            })
        });
        assert!(!is_failing());
        for _ in 0..10 {
            sleep(Duration::from_secs(2)).await;
            assert!(is_failing());
        }
        sleep(Duration::from_secs(60)).await;
        assert_eq!((is_failing(), starts.load(Relaxed)), (false, 11));
    }
}
