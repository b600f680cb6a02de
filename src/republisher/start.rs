//! Where an empty stream starts.

use tracing::warn;

use super::{Error, Policy, Republisher, StartBlock};
use crate::chain::{ChainInfo, Need, NodeError};
use crate::layout::{Head, LastPublished};
use crate::values::Height;

/// A first start further behind than this has to be asked for.
const MAX_UNASKED_BLOCKS: Height = 1_000_000;

// A block with one small transaction has about this many records, over all streams.
const RECORDS_PER_BLOCK: f64 = 15.0;
// In bytes, from `scripts/bench scale`: the most that either server took.
const SERVER_MEMORY_PER_RECORD: f64 = 1_450.0;
const DISK_PER_RECORD: f64 = 770.0;

// With an archive, a first start takes no more than this through NATS. The newest blocks say how much that is.
const MAX_FIRST_BLOCKS: u64 = 1_000;
const MAX_FIRST_BYTES: u64 = 32 << 20;
const SAMPLE_BLOCKS: Height = 5;

/// The lowest height that the node or any other source has.
pub(super) async fn lowest_served(task: &Republisher, node: &ChainInfo) -> Result<Height, Error> {
    let start_block = task.policy.start_block;
    match start_block {
        Some(StartBlock::At(height)) if height < node.first => {}
        None if node.first > 0 => {}
        _ => return Ok(node.first),
    }
    let elsewhere = match (task.feed.lowest_start_elsewhere().await, start_block) {
        (Ok(lowest), _) => lowest,
        (Err(_), Some(StartBlock::At(height))) => Some(height),
        (Err(failure), _) => {
            let problem = format!(
                "{failure}. It may have older blocks, so the stream waits for it, or for a START_BLOCK"
            );
            return Err(NodeError::failed(problem).into());
        }
    };
    let lowest = elsewhere.map_or(node.first, |start| start.min(node.first));
    if lowest == node.first && start_block.is_none() {
        warn!(
            "no source has a block below {lowest}, where the node starts. For older ones, set HISTORY_URL, \
             ARCHIVE_URL and START_BLOCK"
        );
    }
    Ok(lowest)
}

pub(super) fn first_block(
    policy: &Policy,
    node: &ChainInfo,
    lowest: Height,
) -> Result<Height, Error> {
    let oldest_kept =
        policy.window.blocks.map_or(0, |kept| node.tip.saturating_sub(kept.saturating_sub(1)));
    let behind = node.tip.saturating_sub(lowest);
    match policy.start_block {
        Some(StartBlock::Latest) => Ok(node.tip),
        Some(StartBlock::At(height)) if height.max(oldest_kept) < lowest => {
            Err(below_sources(height, lowest))
        }
        Some(StartBlock::At(height)) => Ok(height.max(oldest_kept)),
        None if policy.window.blocks.is_none() && behind > MAX_UNASKED_BLOCKS => {
            let records = f64::from(behind) * RECORDS_PER_BLOCK;
            let gib =
                |bytes_per_record: f64| (records * bytes_per_record / f64::from(1 << 30)).ceil();
            Err(Error::Refused(format!(
                "this first start is {behind} blocks behind. At one small transaction a block, all streams \
                 make about {:.0} million records, which take up to {} GiB of memory and {} GiB of disk on each \
                 NATS server. Set ARCHIVE_URL, START_BLOCK (a height, or `latest`) or RETENTION_BLOCKS; START_BLOCK={} \
                 publishes everything",
                records / 1e6,
                gib(SERVER_MEMORY_PER_RECORD),
                gib(DISK_PER_RECORD),
                lowest,
            )))
        }
        None => Ok(lowest.max(oldest_kept)),
    }
}

fn below_sources(height: Height, lowest: Height) -> Error {
    Error::Refused(format!(
        "START_BLOCK={height} is below the node's first block, and no other source has it. Use {lowest} or more, or \
         `latest`, or name a place that has it in HISTORY_URL"
    ))
}

/// Where the archive starts, and where the window does: so near the tip that it is live in a moment.
pub(super) async fn with_archive(
    task: &Republisher,
    node: &ChainInfo,
    lowest: Height,
    head: Option<&Head>,
) -> Result<(Height, Height), Error> {
    let archived = head.map(|head| &head.archive);
    let start = match task.policy.start_block {
        Some(StartBlock::At(height)) if height < lowest && head.is_none() => {
            return Err(below_sources(height, lowest));
        }
        Some(StartBlock::At(height)) => height,
        Some(StartBlock::Latest) => node.tip,
        None => archived.map_or(lowest, |archive| archive.start),
    };
    let sample = task.feed.node().page(
        node.tip.saturating_sub(SAMPLE_BLOCKS - 1).max(node.first),
        SAMPLE_BLOCKS,
        Need::Now,
    );
    // Without a sample, the window starts at the tip.
    let sample = sample.await.map(|page| page.blocks).unwrap_or_default();
    let records = sample
        .iter()
        .map(|block| (task.stream.encode)(block).map_or(0, |records| records.len()))
        .sum::<usize>();
    let bytes = sample.iter().map(|block| block.weight_bytes).sum::<usize>();
    let blocks_for = |wanted: u64, of_sample: usize| {
        wanted.saturating_mul(sample.len() as u64) / of_sample.max(1) as u64
    };
    let window = task.policy.window;
    let limits = [
        window.blocks.map(u64::from),
        window.records.map(|wanted| blocks_for(wanted, records)),
        Some(blocks_for(MAX_FIRST_BYTES, bytes)),
    ];
    let blocks = limits.into_iter().flatten().fold(MAX_FIRST_BLOCKS, u64::min).max(1) as Height;
    let above_archive =
        archived.and_then(|archive| archive.top()).map_or(0, |top| top.saturating_add(1));
    Ok((start, node.tip.saturating_sub(blocks - 1).max(start).max(node.first).max(above_archive)))
}

/// Without its archive, a publisher would drop blocks unarchived, and leave the archive behind each correction.
pub(super) fn check_has_archive(
    stream: &str,
    published: &LastPublished,
    has_archive: bool,
) -> Result<(), Error> {
    match published.archive.is_some() && !has_archive {
        true => Err(Error::Refused(format!(
            "{stream} has an archive, and ARCHIVE_URL is not set. Set it to that archive"
        ))),
        false => Ok(()),
    }
}
