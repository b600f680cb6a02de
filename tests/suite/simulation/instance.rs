//! A simulated process: the real `Republisher`, which can be stopped, killed or frozen.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use fuelcast::internals::{
    Archive, ArchiveAccess, Background, Feed, Policy, RepublishSettings, Republisher, StatusHandle,
    StreamDef, Window, adopt,
};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::chain::MemoryNode;
use super::disk::{Disk, MemoryFiles};
use super::sources;
use super::store::MemoryStore;

pub const LEASE: Duration = Duration::from_millis(1_500);

pub const GRACE: Duration = Duration::from_secs(2);

/// What becomes of older blocks.
#[derive(Default)]
pub struct Keeping {
    pub window: Window,
    pub disk: Option<Arc<Mutex<Disk>>>,
    /// No operator runs `archive adopt` when the archive is refused.
    pub never_adopts: bool,
}

/// Dropping it is `kill -9`.
pub struct Instance {
    pub settings: watch::Sender<RepublishSettings>,
    pub status: StatusHandle,
    pub stop: CancellationToken,
    pub archive: Option<Arc<Archive>>,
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
        keeping: &Keeping,
    ) -> Self {
        let span = tracing::error_span!("instance", name = store.client);
        let (settings, watched) = watch::channel(settings);
        let (sources, purpose_of_jobs) =
            (sources::beside(&node.chain), node.chain.lock().purpose_of_jobs);
        let (feed, frozen_until) =
            (Feed::new(Arc::new(node), 3, sources), Arc::new(Mutex::new(Instant::now())));
        let archive =
            keeping.disk.as_ref().map(|disk| MemoryFiles::archive(disk, frozen_until.clone()));
        let access = |archive| ArchiveAccess { archive, grace: GRACE };
        let (runtime, reader) = (Handle::current(), Arc::new(store.clone()));
        let republisher = Republisher {
            stream,
            archive: archive.clone().map(access),
            background: Background::new(runtime, &feed, purpose_of_jobs, reader),
            feed,
            policy: Policy {
                owner: store.client.clone(),
                release: semver::Version::new(0, release, 0),
                start_block: None,
                window: keeping.window,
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
        let frozen = frozen_until.clone();
        let thaw = move || *frozen.lock();
        let mut running =
            Box::pin(run_with_operator(republisher, !keeping.never_adopts).instrument(span));
        let task = tokio::spawn(async move {
            // While it is frozen it is not polled, and the clock goes on.
            while let Err(until) = poll_fn(|context| match thaw() {
                until if until > Instant::now() => Poll::Ready(Err(until)),
                _ => running.as_mut().poll(context).map(Ok),
            })
            .await
            {
                sleep_until(until).await;
            }
        });
        Self { settings, status, stop, archive, frozen_until, task: AbortOnDropHandle::new(task) }
    }

    pub fn freeze(&self, duration: Duration) {
        *self.frozen_until.lock() = Instant::now() + duration;
    }

    pub fn has_ended(&self) -> bool {
        self.task.is_finished()
    }
}

/// Runs a publisher, and `archive adopt` whenever that asks for it. One that was refused is started again.
async fn run_with_operator(republisher: Republisher, adopts: bool) {
    const ADVICE: &str = "fuelcast archive adopt";
    let Republisher { archive, store, policy, status, .. } = republisher.clone();
    let adopt_archive = async || {
        if let Some(access) = archive.as_ref().filter(|_| adopts) {
            let outcome = adopt(&access.archive, &*store, &policy, None).await;
            tracing::info!("an operator adopts the archive: {outcome:?}");
        }
    };
    let publish = async {
        while let Err(error) = republisher.clone().run().await {
            assert!(error.to_string().contains(ADVICE), "{error}");
            status.update(|status| status.problem = Some(error.to_string()));
            adopt_archive().await;
            tokio::time::sleep(LEASE / 3).await;
        }
    };
    let watch_status = async {
        loop {
            tokio::time::sleep(LEASE).await;
            if status.get().archive.and_then(|it| it.problem).is_some_and(|it| it.contains(ADVICE))
            {
                adopt_archive().await;
            }
        }
    };
    tokio::select! {
        biased;
        () = publish => {}
        never = watch_status => never,
    }
}
