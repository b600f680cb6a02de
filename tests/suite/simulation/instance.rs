//! A simulated process: the real `Republisher`, which can be stopped, killed or frozen.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use fuelcast::internals::{Feed, Policy, RepublishSettings, Republisher, StatusHandle, StreamDef};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::chain::MemoryNode;
use super::store::MemoryStore;

pub const LEASE: Duration = Duration::from_millis(1_500);

/// Dropping it is `kill -9`.
pub struct Instance {
    pub settings: watch::Sender<RepublishSettings>,
    pub status: StatusHandle,
    pub stop: CancellationToken,
    frozen_until: Arc<Mutex<Instant>>,
    task: AbortOnDropHandle<()>,
}

impl Instance {
    pub fn start(
        stream: StreamDef,
        store: MemoryStore,
        node: MemoryNode,
        settings: RepublishSettings,
        release: u64,
        max_reorg_depth: u32,
        retention_blocks: Option<u32>,
    ) -> Self {
        let span = tracing::error_span!("instance", name = store.client);
        let (settings, watched) = watch::channel(settings);
        let republisher = Republisher {
            stream,
            feed: Feed::new(Arc::new(node), 3),
            policy: Policy {
                owner: store.client.clone(),
                release: semver::Version::new(0, release, 0),
                start_block: None,
                retention_blocks,
                max_reorg_depth,
                lease_lifetime: LEASE,
                is_publisher: true,
            },
            store: Arc::new(store),
            settings: watched,
            status: StatusHandle::default(),
            stop: CancellationToken::new(),
        };
        let (status, stop) = (republisher.status.clone(), republisher.stop.clone());
        let frozen_until = Arc::new(Mutex::new(Instant::now()));
        let thaw = frozen_until.clone();
        let mut running = Box::pin(republisher.run().instrument(span));
        let task = tokio::spawn(async move {
            // While it is frozen it is not polled, and the clock goes on.
            while let Err(until) = poll_fn(|context| match *thaw.lock() {
                until if until > Instant::now() => Poll::Ready(Err(until)),
                _ => running
                    .as_mut()
                    .poll(context)
                    .map(|ended| ended.map_err(|error| panic!("{error}"))),
            })
            .await
            {
                sleep_until(until).await;
            }
        });
        Self { settings, status, stop, frozen_until, task: AbortOnDropHandle::new(task) }
    }

    pub fn freeze(&self, duration: Duration) {
        *self.frozen_until.lock() = Instant::now() + duration;
    }

    pub fn has_ended(&self) -> bool {
        self.task.is_finished()
    }
}
