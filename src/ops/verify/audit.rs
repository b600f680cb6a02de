//! The daemon's background check of what it has stored. It reports, and changes nothing.

use std::num::NonZero;
use std::time::Duration;

use futures::future::join_all;
use tracing::{Instrument, debug, error};

use super::{Checked, Checker, Error, Report};
use crate::chain::Feed;
use crate::layout::Activity;
use crate::republisher::{Measurement, StatusHandle};
use crate::values::{CoarseRanges, HeightRange};

/// A page, so that a round costs the node one request for all streams.
const MIN_ROUND_BLOCKS: u32 = 10;

/// Walks through the streams' blocks again and again. Runs until it is dropped.
pub async fn audit(
    streams: &[(Checked, StatusHandle)],
    feed: &Feed,
    blocks_per_minute: NonZero<u32>,
) {
    let blocks_per_minute = blocks_per_minute.get();
    let round_blocks = (blocks_per_minute / 60).max(MIN_ROUND_BLOCKS);
    let pause = Duration::from_secs(60) * round_blocks / blocks_per_minute;
    let mut lap = None;
    loop {
        tokio::time::sleep(pause).await;
        let mut checkers = Vec::new();
        // A stream that is behind or in a job has better uses for the node's time.
        for (checked, status) in
            streams.iter().filter(|(.., status)| status.get().activity == Activity::Live)
        {
            if let Ok(Some(checker)) = Checker::open(checked.clone(), feed.clone()).await {
                checkers.push((checker, status));
            }
        }
        let kept = checkers
            .iter()
            .map(|(checker, _)| checker.stream.view.published())
            .filter_map(|published| {
                Some(HeightRange::new(published.lowest_block(), published.kept()?.to))
            })
            .reduce(HeightRange::hull);
        let Some((kept, node)) = kept.zip(feed.info().await.ok()) else { continue };
        let elsewhere =
            if kept.from < node.first { feed.ask_sources().await.heights.hull() } else { None };
        let lowest = elsewhere.map_or(node.first, |offered| offered.from.min(node.first));
        let Some(checkable) = kept.overlap(HeightRange::new(lowest, node.tip)) else { continue };
        let heights = next_round(&mut lap, checkable, round_blocks);

        let rounds = checkers.into_iter().map(|(checker, status)| {
            let span = tracing::error_span!("audit", stream = %checker.stream.checked.stream.name);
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

/// `lap` is what is left of this walk. Its end is fixed when it begins, or a chain that grows as fast as the
/// audit reads would keep it from ever coming round.
fn next_round(lap: &mut Option<HeightRange>, checkable: HeightRange, blocks: u32) -> HeightRange {
    // A random start, so that a process which is often restarted does not check the same blocks.
    let first_lap = || HeightRange::new(fastrand::u32(checkable.from..=checkable.to), checkable.to);
    let left = lap.unwrap_or_else(first_lap).overlap(checkable).unwrap_or(checkable);
    let round = HeightRange::new(left.from, left.from.saturating_add(blocks - 1).min(left.to));
    *lap = Some(HeightRange::new(round.to.saturating_add(1), left.to));
    round
}

async fn round(
    mut checker: Checker,
    heights: HeightRange,
    status: &StatusHandle,
) -> Result<(), Error> {
    let published = checker.stream.view.published();
    let heights = HeightRange::new(heights.from.max(published.lowest_block()), heights.to);
    let is_in_job =
        published.archive_jobs().iter().any(|job| job.work.range().overlap(heights).is_some());
    if is_in_job || published.archive_gaps().within(heights).next().is_some() {
        return Ok(());
    }
    let mut tally = checker.compare(heights, |_| {}).await?;
    if tally.faults() > 0 || !tally.unsound.is_empty() {
        // The stream may be about to follow a reorg that the audit saw first.
        tokio::time::sleep(Duration::from_secs(3)).await;
        if checker.stream.was_disturbed(tally.faulty_heights()).await?
            || status.get().activity != Activity::Live
        {
            return Ok(());
        }
        checker.lack = None;
        tally = checker.compare(heights, |_| {}).await?;
    }
    let count = |ranges: &CoarseRanges| ranges.as_slice().iter().map(|it| it.len()).sum::<u64>();
    let blocks = heights.len().saturating_sub(count(&tally.unchecked.ranges));
    let (faults, unsound) =
        (tally.faults() + count(&tally.unsound.ranges), tally.unsound.ranges.hull());
    status.measure(Measurement::Audited { blocks, faults });
    status.update(|status| {
        status.audit.blocks += blocks;
        status.audit.faults += faults;
        status.audit.last_faults = tally.faulty_heights().or(unsound).or(status.audit.last_faults);
    });
    if let Some(unsound) = unsound {
        error!(
            "the audit found that the records at {unsound} make no sound block: {}",
            tally.unsound.why
        );
    }
    if let Some(faulty) = tally.faulty_heights() {
        let counts = format!(
            "{} missing, {} wrong and {} stray",
            tally.missing.records, tally.wrong.records, tally.stray.records
        );
        let report = Report::new(
            checker.stream.checked.stream.name,
            checker.stream.view.published(),
            heights,
            tally,
            Vec::new(),
        );
        error!(
            "the audit found {counts} records at {faulty}. Run `fuelcast verify {} --repair`, or set {}",
            report.stream,
            report.mend_with.join(" ")
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_comes_round_although_the_chain_grows_as_fast_as_it_reads() {
        fastrand::seed(1);
        let mut lap = None;
        let rounds: Vec<_> = (0..210)
            .map(|round| next_round(&mut lap, HeightRange::new(5, 1_000 + 10 * round), 10))
            .collect();
        assert!(
            rounds[0].from > 5
                && (5..=1_000).all(|height| rounds.iter().any(|round| round.contains(height)))
        );
    }
}
