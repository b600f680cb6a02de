//! The Prometheus metrics. Counters run as things happen, and gauges are set from the status at a scrape.

use prometheus::core::Collector;
use prometheus::{
    GaugeVec, Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, Opts, Registry,
    Result, TextEncoder,
};

use crate::layout::{ApiVersion, Cause, OwnerStatus};
use crate::republisher::{ErrorCause, Measurement};

pub const LATENCY_BUCKETS: [f64; 12] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0];

const STATES: [&str; 10] = [
    "starting",
    "standby",
    "catching_up",
    "live",
    "republishing",
    "waiting",
    "halted",
    "failing",
    "stuck",
    "stopped",
];

/// A gauge of a stream's status: its name, its help, and its value where that is known.
type Reading = (&'static str, &'static str, fn(&OwnerStatus) -> Option<f64>);

/// These are the owner's to tell.
const READINGS: [Reading; 14] = [
    ("block_height", "The stream's checkpoint", |status| status.block_number.map(f64::from)),
    ("block_timestamp_seconds", "The time of the checkpoint's block", |status| {
        status.block_time.map(|time| time as f64)
    }),
    ("node_height", "The node's tip", |status| status.node_tip.map(f64::from)),
    ("lag_blocks", "Blocks from the checkpoint to the node's tip", |status| {
        status.lag_blocks().map(f64::from)
    }),
    ("lag_seconds", "Chain time from the checkpoint to the node's tip", |status| {
        status.lag_seconds().map(|lag| lag as f64)
    }),
    ("job_active", "1 while a job runs", |status| Some(status.job.is_some().into())),
    ("job_progress_ratio", "How much of the job is done; 0 without one", |status| {
        Some(status.job.as_ref().map_or(0.0, |job| job.percent as f64 / 100.0))
    }),
    ("job_remaining_seconds", "The job's time left; 0 without one or an estimate", |status| {
        Some(status.job.as_ref().and_then(|job| job.seconds_left).unwrap_or(0) as f64)
    }),
    ("archive_failing", "1 while something keeps the archive from going on", |status| {
        Some(status.archive.as_ref()?.problem.is_some().into())
    }),
    ("archive_records", "Records in the archive", |status| {
        Some(status.archive.as_ref()?.records as f64)
    }),
    ("archive_bytes", "The size of the archive's files and index", |status| {
        Some(status.archive.as_ref()?.bytes as f64)
    }),
    ("archive_backfill_blocks", "Blocks that the archive has yet to be filled with", |status| {
        Some(status.archive.as_ref()?.backfill_blocks as f64)
    }),
    ("archive_job_blocks", "Archived blocks that jobs have yet to pass", |status| {
        Some(status.archive.as_ref()?.job_blocks as f64)
    }),
    (
        "window_ratio",
        "What NATS holds of a stream with an archive, where 1 is its setting",
        |status| Some(status.archive.as_ref()?.window_percent as f64 / 100.0),
    ),
];

/// In the order of their enums.
const ERROR_CAUSES: [&str; 10] =
    ["node", "nats", "conflict", "loss", "block", "chain", "refused", "panic", "archive", "damage"];
const JOB_CAUSES: [Cause; 3] = [Cause::Repair, Cause::Republish, Cause::Reorg];

pub struct Metrics {
    version: String,
    registry: Registry,
}

/// What a stream's task counts.
pub struct StreamMetrics {
    records_written: IntCounter,
    records_removed: IntCounter,
    bytes_written: IntCounter,
    reorgs: IntCounter,
    audit_blocks: IntCounter,
    audit_faults: IntCounter,
    latency: Histogram,
    jobs: Vec<IntCounter>,
    errors: Vec<IntCounter>,
}

impl StreamMetrics {
    pub fn count(&self, measurement: Measurement) {
        match measurement {
            Measurement::Written { records, bytes } => {
                self.records_written.inc_by(records);
                self.bytes_written.inc_by(bytes);
            }
            Measurement::Removed { records } => self.records_removed.inc_by(records),
            Measurement::Reorg => self.reorgs.inc(),
            Measurement::FinishedJob(cause) => self.jobs[cause as usize].inc(),
            Measurement::Latency(latency) => self.latency.observe(latency.as_secs_f64()),
            Measurement::Audited { blocks, faults } => {
                self.audit_blocks.inc_by(blocks);
                self.audit_faults.inc_by(faults);
            }
            Measurement::Error(cause) => self.count_errors(cause, 1),
        }
    }

    pub fn count_errors(&self, cause: ErrorCause, errors: u64) {
        self.errors[cause as usize].inc_by(errors);
    }
}

fn registered<C: Collector + Clone + 'static>(
    registry: &Registry,
    collector: Result<C>,
) -> Result<C> {
    let collector = collector?;
    registry.register(Box::new(collector.clone())).map(|()| collector)
}

impl Metrics {
    pub fn new(version: ApiVersion) -> Self {
        Self { version: version.to_string(), registry: Registry::new() }
    }

    pub fn register<C: Collector + Clone + 'static>(&self, collector: Result<C>) -> Result<C> {
        registered(&self.registry, collector)
    }

    pub fn text(&self) -> Result<String> {
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }

    pub fn options(&self, name: &str, help: &str) -> Opts {
        Opts::new(format!("fuelcast_{name}"), help).const_label("version", &self.version)
    }

    /// Every series starts at zero, or `increase` would miss its first event.
    pub fn of_stream(&self, stream: &str) -> Result<StreamMetrics> {
        let options = |name, help| self.options(name, help).const_label("stream", stream);
        let counter =
            |name, help| registered(&self.registry, IntCounter::with_opts(options(name, help)));
        let by_cause = |name, help, causes: &[String]| {
            let counters =
                registered(&self.registry, IntCounterVec::new(options(name, help), &["cause"]))?;
            causes
                .iter()
                .map(|cause| counters.get_metric_with_label_values(&[cause]))
                .collect::<Result<Vec<_>>>()
        };
        let latency = options(
            "publish_latency_seconds",
            "From a new block's records being made to its checkpoint, at the tip",
        );
        let latency =
            HistogramVec::new(HistogramOpts::from(latency).buckets(LATENCY_BUCKETS.into()), &[]);
        Ok(StreamMetrics {
            records_written: counter("records_written_total", "Records sent to NATS")?,
            records_removed: counter("records_removed_total", "Delete markers sent to NATS")?,
            bytes_written: counter(
                "bytes_written_total",
                "Bytes of the records' values, oversized ones included",
            )?,
            reorgs: counter("reorgs_total", "Forks that the stream has followed")?,
            audit_blocks: counter(
                "audit_blocks_total",
                "Blocks that the background audit has checked",
            )?,
            audit_faults: counter(
                "audit_faults_total",
                "Missing, wrong and stray records that it has found",
            )?,
            latency: registered(&self.registry, latency)?
                .get_metric_with_label_values::<&str>(&[])?,
            jobs: by_cause(
                "jobs_total",
                "Jobs that have finished",
                &JOB_CAUSES.map(|cause| cause.to_string()),
            )?,
            errors: by_cause(
                "errors_total",
                "Failures. One of the node counts for every stream",
                &ERROR_CAUSES.map(str::to_owned),
            )?,
        })
    }

    /// All metrics in the text format. `flags` are the process's own gauges.
    pub fn render(
        &self,
        streams: &[(&str, OwnerStatus)],
        flags: &[(&str, &str, bool)],
        failed_checks: &[(&str, u64)],
    ) -> Result<String> {
        let gauges = Registry::new();
        let gauge = |name, help, labels: &[&str]| {
            registered(&gauges, GaugeVec::new(self.options(name, help), labels))
        };
        gauge("build_info", "Always 1", &["release"])?
            .get_metric_with_label_values(&[env!("CARGO_PKG_VERSION")])?
            .set(1.0);
        for (name, help, is_set) in flags {
            gauge(name, help, &[])?
                .get_metric_with_label_values::<&str>(&[])?
                .set((*is_set).into());
        }
        let failed =
            self.options("failed_checks_total", "Blocks from a node that have failed a check");
        let failed = registered(&gauges, IntCounterVec::new(failed, &["check"]))?;
        for (check, count) in failed_checks {
            failed.get_metric_with_label_values(&[check])?.inc_by(*count);
        }
        for (name, help, read) in READINGS {
            let gauge = gauge(name, help, &["stream"])?;
            for (stream, status) in streams.iter().filter(|(_, status)| status.is_owner) {
                if let Some(value) = read(status) {
                    gauge.get_metric_with_label_values(&[stream])?.set(value);
                }
            }
        }
        let lease = gauge("lease_held", "1 if this process owns the stream", &["stream"])?;
        let state = gauge(
            "stream_state",
            "1 for the state that the stream is in here",
            &["stream", "state"],
        )?;
        let held = gauge(
            "counters_held",
            "Raises and repairs that start no job, by why",
            &["stream", "state"],
        )?;
        for (stream, status) in streams {
            lease.get_metric_with_label_values(&[stream])?.set(status.is_owner.into());
            for name in STATES {
                state
                    .get_metric_with_label_values(&[stream, name])?
                    .set((status.state() == name).into());
            }
            let counts = if status.is_owner { status.held } else { Default::default() };
            for (why, count) in [
                ("refused", counts.refused),
                ("pending", counts.pending),
                ("lowered", counts.lowered),
            ] {
                held.get_metric_with_label_values(&[stream, why])?.set(count.into());
            }
        }
        TextEncoder::new().encode_to_string(&[gauges.gather(), self.registry.gather()].concat())
    }
}
