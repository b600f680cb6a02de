//! What a running publisher knows of itself, for its HTTP endpoints.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use async_nats::connection::State;
use tokio::time::timeout;

use super::metrics::Metrics;
use super::{Activity, ErrorCause, Report, StatusHandle};
use crate::chain::Feed;
use crate::config::Settings;
use crate::layout::{ApiVersion, ChangelogEntry};
use crate::reader::StoreError;
use crate::versions::Registry;

/// Below a probe's usual timeout of a second.
const NODE_PATIENCE: Duration = Duration::from_millis(700);
/// Above the time that it takes to see that a lease's owner is dead.
const NATS_PATIENCE: Duration = Duration::from_secs(3);

pub struct Monitor {
    pub version: ApiVersion,
    pub streams: Vec<(&'static str, StatusHandle)>,
    is_env_file_usable: AtomicBool,
    metrics: Metrics,
    connections: OnceLock<(Registry, Feed)>,
    counted_node_failures: AtomicU64,
    has_reached_node: AtomicBool,
}

impl Monitor {
    pub fn new(settings: &Settings) -> prometheus::Result<Self> {
        let metrics = Metrics::new(settings.buckets.version);
        let handle = |name| {
            Ok((name, StatusHandle::new(settings.stuck_after, Some(metrics.of_stream(name)?))))
        };
        Ok(Self {
            version: settings.buckets.version,
            streams: settings
                .streams
                .iter()
                .map(|stream| handle(stream.name))
                .collect::<prometheus::Result<_>>()?,
            is_env_file_usable: true.into(),
            metrics,
            connections: OnceLock::new(),
            counted_node_failures: 0.into(),
            has_reached_node: false.into(),
        })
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
    pub async fn hindrances(&self) -> Vec<String> {
        let (Some(_), Some((_, feed))) = (self.registry(), self.connections.get()) else {
            return vec!["it is not connected to NATS".into()];
        };
        // In a task of its own, so that an answer which comes late still serves the next probe.
        let feed = feed.clone();
        let mut hindrances = Vec::new();
        match timeout(NODE_PATIENCE, tokio::spawn(async move { feed.info().await })).await {
            Ok(Ok(Ok(_))) => self.has_reached_node.store(true, Relaxed),
            Ok(Ok(Err(error))) => hindrances.push(error.to_string()),
            _ if self.has_reached_node.load(Relaxed) => {}
            _ => hindrances.push("the node has not answered yet".into()),
        }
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
                hindrances.push(format!("{name} is {}{why}", status.state()));
            }
        }
        hindrances
    }

    pub fn metrics(&self) -> prometheus::Result<String> {
        let failures = self.connections.get().map_or(0, |(_, feed)| feed.failures());
        let uncounted =
            failures.saturating_sub(self.counted_node_failures.fetch_max(failures, Relaxed));
        for (_, status) in &self.streams {
            status.measure(|metrics| metrics.errors(ErrorCause::Node).inc_by(uncounted));
        }
        let flags = [
            ("nats_connected", "1 while the connection to NATS is up", self.registry().is_some()),
            (
                "env_file_usable",
                "0 while ENV_FILE is broken or gone, and its last good settings hold",
                self.is_env_file_usable.load(Relaxed),
            ),
        ];
        self.metrics.render(&self.statuses(), &flags)
    }

    fn statuses(&self) -> Vec<(&'static str, super::StreamStatus)> {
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

    /// The newest entries, newest first. `None` without NATS.
    pub async fn changelog(&self, report: &Report, count: usize) -> Option<Vec<ChangelogEntry>> {
        self.ask_nats(|registry| report.newest_entries(registry, count)).await.ok()
    }

    async fn ask_nats<'a, T, F>(
        &'a self,
        ask: impl FnOnce(&'a Registry) -> F,
    ) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        let registry =
            self.registry().ok_or_else(|| StoreError::Unavailable("not connected".into()))?;
        timeout(NATS_PATIENCE, ask(registry))
            .await
            .map_err(|_| StoreError::Unavailable("no answer".into()))?
    }
}
