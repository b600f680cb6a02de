//! The metrics of a process's own access to the archive, which `run` and `serve` both have.

use prometheus::{IntCounterVec, IntGaugeVec, Result};

use super::metrics::Metrics;
use crate::archive::LocalArchives;
use crate::layout::ApiVersion;

/// In the text format. A process without `ARCHIVE_URL` has none.
pub fn archive_metrics(version: ApiVersion, archives: Option<&LocalArchives>) -> Result<String> {
    let metrics = Metrics::new(version);
    let readable = metrics
        .options("archive_readable", "1 while this process's store answers, and holds the archive");
    let readable = metrics.register(IntGaugeVec::new(readable, &["stream"]))?;
    let failed =
        metrics.options("archive_failed_reads_total", "Pages that the store has not given");
    let failed = metrics.register(IntCounterVec::new(failed, &["stream"]))?;
    for archive in archives.into_iter().flat_map(LocalArchives::all) {
        let stream = [archive.stream()];
        readable.get_metric_with_label_values(&stream)?.set(archive.is_usable().into());
        failed.get_metric_with_label_values(&stream)?.inc_by(archive.failed_reads());
    }
    metrics.text()
}
