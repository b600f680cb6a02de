//! What a running publisher knows of itself, for its HTTP endpoints.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_nats::connection::State;
use parking_lot::Mutex;
use tokio::time::timeout;

use super::archive_metrics;
use super::metrics::{Metrics, StreamMetrics};
use crate::archive::LocalArchives;
use crate::chain::Feed;
use crate::layout::{Activity, ApiVersion, OwnerStatus};
use crate::ops::status::{ChangelogSearch, NewestEntries, Report};
use crate::reader::{Registry, StoreError};
use crate::republisher::{ErrorCause, StatusHandle};

/// Above the time that it takes to see that a lease's owner is dead.
const MAX_NATS_WAIT: Duration = Duration::from_secs(3);

/// The one place that the HTTP endpoints ask. It holds each stream's status and the metrics, and is
/// told by the daemon of its connections and its helper tasks.
pub struct Monitor {
    version: ApiVersion,
    pub streams: Vec<(&'static str, StatusHandle)>,
    is_env_file_usable: AtomicBool,
    failing_helpers: Mutex<BTreeSet<&'static str>>,
    metrics: Metrics,
    stream_metrics: Vec<Arc<StreamMetrics>>,
    connections: OnceLock<(Registry, Feed)>,
    pub archives: OnceLock<LocalArchives>,
    counted_node_failures: AtomicU64,
    changelog: ChangelogSearch,
}

impl Monitor {
    pub fn new(
        version: ApiVersion,
        streams: &[&'static str],
        stuck_after: Duration,
    ) -> prometheus::Result<Self> {
        let metrics = Metrics::new(version);
        let stream_metrics = streams.iter().map(|name| metrics.of_stream(name).map(Arc::new));
        let stream_metrics = stream_metrics.collect::<prometheus::Result<Vec<_>>>()?;
        let handle = |metrics: Arc<StreamMetrics>| {
            StatusHandle::new(stuck_after, move |measurement| metrics.count(measurement))
        };
        Ok(Self {
            version,
            streams: streams
                .iter()
                .copied()
                .zip(stream_metrics.iter().cloned().map(handle))
                .collect(),
            is_env_file_usable: true.into(),
            failing_helpers: Mutex::default(),
            metrics,
            stream_metrics,
            connections: OnceLock::new(),
            archives: OnceLock::new(),
            counted_node_failures: 0.into(),
            changelog: ChangelogSearch::default(),
        })
    }

    pub fn note_helper(&self, name: &'static str, is_failing: bool) {
        let mut failing = self.failing_helpers.lock();
        if is_failing {
            failing.insert(name);
        } else {
            failing.remove(name);
        }
    }

    pub fn connected(&self, registry: Registry, feed: Feed) {
        self.connections.get_or_init(|| (registry, feed));
    }

    pub fn note_env_file(&self, is_usable: bool) {
        self.is_env_file_usable.store(is_usable, Relaxed);
        self.streams.iter().for_each(|(_, status)| status.note_env_file(is_usable));
    }

    fn registry(&self) -> Option<&Registry> {
        let registry = self.connections.get().map(|(registry, _)| registry);
        registry.filter(|registry| registry.api.client.connection_state() == State::Connected)
    }

    /// Why this process could not do its work. One that stands by could, or a rolling deploy would
    /// wait for ever for the old one to let go.
    pub fn obstacles(&self) -> Vec<String> {
        let failing = self.failing_helpers.lock().clone();
        let mut obstacles: Vec<String> =
            failing.iter().map(|name| format!("its task for {name} is failing")).collect();
        let (Some(_), Some((_, feed))) = (self.registry(), self.connections.get()) else {
            obstacles.push("it is not connected to NATS".into());
            return obstacles;
        };
        match feed.last_report() {
            Some(report) => obstacles.extend(report.err().map(|error| error.to_string())),
            None => obstacles.push("the node has not answered yet".into()),
        }
        obstacles.extend(self.archives.get().into_iter().flat_map(LocalArchives::obstacles));
        for (name, status) in &self.streams {
            let status = status.get();
            let is_down = matches!(
                status.activity,
                Activity::Starting | Activity::Failing | Activity::Halted | Activity::Stopped
            );
            if is_down || status.stuck_seconds.is_some() {
                let why = status
                    .problem
                    .as_ref()
                    .map(|problem| format!(": {problem}"))
                    .unwrap_or_default();
                obstacles.push(format!("{name} is {}{why}", status.state()));
            }
        }
        obstacles
    }

    pub fn metrics(&self) -> prometheus::Result<String> {
        let failures = self.connections.get().map_or(0, |(_, feed)| feed.failures());
        let uncounted =
            failures.saturating_sub(self.counted_node_failures.fetch_max(failures, Relaxed));
        self.stream_metrics
            .iter()
            .for_each(|metrics| metrics.count_errors(ErrorCause::Node, uncounted));
        let flags = [
            ("nats_connected", "1 while the connection to NATS is up", self.registry().is_some()),
            (
                "env_file_usable",
                "0 while ENV_FILE is broken or gone, and its last good settings hold",
                self.is_env_file_usable.load(Relaxed),
            ),
        ];
        let failed_checks = self.connections.get().map(|(_, feed)| feed.node().failed_checks());
        let own = self.metrics.render(&self.statuses(), &flags, &failed_checks.unwrap_or_default());
        Ok(own? + &archive_metrics(self.version, self.archives.get())?)
    }

    fn statuses(&self) -> Vec<(&'static str, OwnerStatus)> {
        self.streams.iter().map(|(name, status)| (*name, status.get())).collect()
    }

    /// What NATS says of the streams, whoever owns them; without NATS, what this process last knew.
    pub async fn report(&self) -> Report {
        let names: Vec<&str> = self.streams.iter().map(|(name, _)| *name).collect();
        let read = self.ask_nats(|registry| Report::read(registry, self.version, &names)).await;
        read.unwrap_or_else(|error| {
            Report::of_process(self.version, self.statuses(), error.to_string())
        })
    }

    /// `None` without NATS.
    pub async fn changelog(&self, report: &Report) -> Option<NewestEntries> {
        self.ask_nats(|registry| self.changelog.newest(registry, report)).await.ok()
    }

    async fn ask_nats<'a, T, F>(
        &'a self,
        ask: impl FnOnce(&'a Registry) -> F,
    ) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        let registry = self.registry().ok_or_else(|| StoreError::unavailable("not connected"))?;
        timeout(MAX_NATS_WAIT, ask(registry))
            .await
            .map_err(|_| StoreError::unavailable("no answer"))?
    }
}
