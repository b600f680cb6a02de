//! Where an empty stream starts.

use super::{Error, Policy, StartBlock};
use crate::chain::ChainInfo;
use crate::values::Height;

/// A first start further behind than this has to be asked for.
const MAX_UNASKED_BLOCKS: Height = 1_000_000;

// A block with one small transaction has about this many records, over all streams.
const RECORDS_PER_BLOCK: f64 = 15.0;
// In bytes, from `scripts/bench scale`: the most that either server took.
const SERVER_MEMORY_PER_RECORD: f64 = 1_450.0;
const DISK_PER_RECORD: f64 = 770.0;

pub(super) fn first_block(policy: &Policy, node: &ChainInfo) -> Result<Height, Error> {
    let oldest_kept =
        policy.retention_blocks.map_or(0, |kept| node.tip.saturating_sub(kept.saturating_sub(1)));
    let behind = node.tip.saturating_sub(node.first);
    match policy.start_block {
        Some(StartBlock::Latest) => Ok(node.tip),
        Some(StartBlock::At(height)) if height.max(oldest_kept) < node.first => {
            Err(Error::Refused(format!(
                "START_BLOCK={height} is below the node's first block. Use {} or more, or `latest`",
                node.first
            )))
        }
        Some(StartBlock::At(height)) => Ok(height.max(oldest_kept)),
        None if policy.retention_blocks.is_none() && behind > MAX_UNASKED_BLOCKS => {
            let records = f64::from(behind) * RECORDS_PER_BLOCK;
            let gib =
                |bytes_per_record: f64| (records * bytes_per_record / f64::from(1 << 30)).ceil();
            Err(Error::Refused(format!(
                "this first start is {behind} blocks behind. At one small transaction a block, all streams \
                 make about {:.0} million records, which take up to {} GiB of memory and {} GiB of disk on each \
                 NATS server. Set START_BLOCK (a height, or `latest`) or RETENTION_BLOCKS; START_BLOCK={} \
                 publishes everything",
                records / 1e6,
                gib(SERVER_MEMORY_PER_RECORD),
                gib(DISK_PER_RECORD),
                node.first,
            )))
        }
        None => Ok(node.first.max(oldest_kept)),
    }
}
