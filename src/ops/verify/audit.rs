//! The daemon's background check of what it has stored. It reports, and changes nothing.

use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tracing::{Instrument, debug, error};

use super::{Checker, Error, Report};
use crate::chain::Feed;
use crate::layout::Activity;
use crate::reader::StreamReader;
use crate::republisher::{Measurement, StatusHandle};
use crate::streams::StreamDef;
use crate::values::{Height, HeightRange};

/// A page, so that a round costs the node one request for all streams.
const MIN_ROUND_BLOCKS: u32 = 10;

/// Walks through the streams' blocks again and again. Runs until it is dropped.
pub async fn audit(
    streams: &[(StreamDef, Arc<dyn StreamReader>, StatusHandle)],
    feed: &Feed,
    blocks_per_minute: NonZero<u32>,
) {
    let blocks_per_minute = blocks_per_minute.get();
    let round_blocks = (blocks_per_minute / 60).max(MIN_ROUND_BLOCKS);
    let pause = Duration::from_secs(60) * round_blocks / blocks_per_minute;
    let mut next: Option<Height> = None;
    loop {
        tokio::time::sleep(pause).await;
        let mut checkers = Vec::new();
        // A stream that is behind or in a job has better uses for the node's time.
        for (stream, reader, status) in
            streams.iter().filter(|(.., status)| status.get().activity == Activity::Live)
        {
            if let Ok(Some(checker)) = Checker::open(*stream, reader.clone(), feed.clone()).await {
                checkers.push((checker, status));
            }
        }
        let kept = checkers
            .iter()
            .filter_map(|(checker, _)| checker.state.published().kept())
            .reduce(HeightRange::hull);
        let Some(kept) = kept.filter(|kept| kept.len() > 0) else { continue };
        // A random start, so that a process which is often restarted does not check the same blocks.
        let from = next.unwrap_or_else(|| fastrand::u32(kept.from..=kept.to));
        let from = if kept.contains(from) { from } else { kept.from };
        let heights = HeightRange::new(from, from.saturating_add(round_blocks - 1).min(kept.to));
        next = Some(heights.to.saturating_add(1));

        let rounds = checkers.into_iter().map(|(checker, status)| {
            let span = tracing::error_span!("audit", stream = %checker.stream.name);
            async move {
                if let Err(error) = round(checker, heights, status).await {
                    debug!("the audit skipped {heights}: {error}");
                }
            }
            .instrument(span)
        });
        join_all(rounds).await;
    }
}

async fn round(
    mut checker: Checker,
    heights: HeightRange,
    status: &StatusHandle,
) -> Result<(), Error> {
    let heights =
        HeightRange::new(heights.from.max(checker.state.published().first_block), heights.to);
    let mut tally = checker.compare(heights, |_| {}).await?;
    if tally.faults() > 0 {
        // The stream may be about to follow a reorg that the audit saw first.
        tokio::time::sleep(Duration::from_secs(3)).await;
        if checker.was_disturbed(tally.faulty_heights()).await?
            || status.get().activity != Activity::Live
        {
            return Ok(());
        }
        tally = checker.compare(heights, |_| {}).await?;
    }
    status.measure(Measurement::Audited { blocks: heights.len(), faults: tally.faults() });
    status.update(|status| {
        status.audit.blocks += heights.len();
        status.audit.faults += tally.faults();
        status.audit.last_faults = tally.faulty_heights().or(status.audit.last_faults);
    });
    if let Some(faulty) = tally.faulty_heights() {
        let counts = format!(
            "{} missing, {} wrong and {} stray",
            tally.missing.records, tally.wrong.records, tally.stray.records
        );
        let report =
            Report::new(checker.stream.name, checker.state.published(), heights, tally, Vec::new());
        error!(
            "the audit found {counts} records at {faulty}. Run `fuelcast verify {} --repair`, or set {}",
            report.stream,
            report.mend_with.join(" ")
        );
    }
    Ok(())
}
