//! A group's task: pages in parallel while behind, and a long poll at the tip.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::Shared;
use super::groups::Demand;
use crate::chain::{Block, Need, NodeError};
use crate::util::Retry;
use crate::values::Height;

/// The foremost streams wait for a slower one as long as it reads [`PACE_BYTES`] in this time. Staying
/// together saves fetching and decoding twice, and NATS is what they all wait for.
const MAX_SLOW_MEMBER_WAIT: Duration = Duration::from_millis(900);
const PACE_BYTES: usize = 1 << 20;

const MIN_EARLY_REPLY_BYTES: usize = 1 << 20;

const MAX_RETRY_PAUSE: Duration = Duration::from_secs(2);

/// How often a node that does not hold a long poll is asked.
const MAX_POLL_PAUSE: Duration = Duration::from_millis(250);

#[derive(Default)]
struct SlowMemberWait {
    /// How long the foremost streams have waited since the group had freed `freed_bytes`.
    waited: Duration,
    freed_bytes: usize,
    /// How far new blocks may overfill the buffer.
    ceiling_bytes: Option<usize>,
}

struct Request {
    from: u64,
    /// The blocks that it stands for; `None` for a long poll, which takes what there is.
    count: Option<u64>,
    task: AbortOnDropHandle<Vec<Block>>,
}

/// Runs until the group is dropped, which aborts it.
pub(super) async fn run(shared: Arc<Shared>, group: u64, mut next: u64) {
    let request = |from: u64, count: Option<u64>, need: Need| {
        let page =
            page(shared.clone(), group, from as Height, count.map(|count| count as u32), need);
        Request { from, count, task: AbortOnDropHandle::new(tokio::spawn(page)) }
    };
    let mut requests = VecDeque::new();
    let (mut parallel, mut wait, mut peaks) = (1, SlowMemberWait::default(), None);
    loop {
        let wanted = requests.front().map_or(next, |oldest: &Request| oldest.from);
        let Some(demand) = wait_for_room(&shared, group, wanted, &mut wait).await else {
            return;
        };
        let last = demand.last.min(shared.heard.tip.load(Relaxed).into());
        while requests.len() < parallel && next <= last {
            let count = (last - next + 1).min(shared.node.page_blocks().into());
            // The pages so far say little of the next ones, so those that are asked for early have a limit.
            let later = Need::Later {
                max_bytes: (2 * demand.share_bytes / parallel).max(MIN_EARLY_REPLY_BYTES),
            };
            requests.push_back(request(
                next,
                Some(count),
                if requests.is_empty() { Need::Now } else { later },
            ));
            next += count;
        }

        let Request { from, count, task } =
            requests.pop_front().unwrap_or_else(|| request(next, None, Need::WhenMade));
        let mut blocks = match task.await {
            Ok(blocks) => blocks,
            Err(error) => {
                tracing::error!("fetching block {from} failed: {error}");
                sleep(MAX_RETRY_PAUSE).await;
                Vec::new()
            }
        };
        if let Err(error) = shared.history.check(&*shared.node, &mut blocks, &mut peaks)
            && blocks.is_empty()
        {
            shared.log_trouble(&error);
            shared.groups.lock().set_trouble(group, Some(error));
            sleep(MAX_RETRY_PAUSE).await;
        }
        let received = blocks.len() as u64;
        match count {
            Some(count) if received < count => {
                requests.push_front(request(from + received, Some(count - received), Need::Now));
            }
            Some(_) => {}
            None => next += received,
        }
        if received == 0 {
            continue;
        }

        // Pages on their way take memory too, so heavy ones are fetched fewer at a time.
        let block_bytes =
            blocks.iter().map(|block| block.weight_bytes).sum::<usize>() / blocks.len();
        let page_bytes = block_bytes.max(1) * shared.node.page_blocks() as usize;
        parallel =
            (parallel * 2).min(demand.share_bytes / page_bytes).clamp(1, shared.parallel_pages);
        shared.groups.lock().append(group, blocks);
        shared.arrived.notify_waiters();
    }
}

/// Waits until a member wants the block `wanted` and the buffer can take it. `None`: the group is gone.
async fn wait_for_room(
    shared: &Shared,
    group: u64,
    wanted: u64,
    wait: &mut SlowMemberWait,
) -> Option<Demand> {
    loop {
        let advanced = shared.advanced.notified();
        let demand = shared.groups.lock().demand(group)?;
        if wanted <= demand.last && demand.bytes < demand.share_bytes {
            wait.ceiling_bytes = None;
            return Some(demand);
        }
        if !demand.someone_waits {
            advanced.await;
            continue;
        }
        // A new block waits for nobody, but the slower streams get time to finish what is buffered.
        let at_tip = wanted >= shared.heard.tip.load(Relaxed).into();
        if at_tip
            && demand.bytes < *wait.ceiling_bytes.get_or_insert(demand.bytes + demand.share_bytes)
        {
            return Some(demand);
        }
        if demand.freed_bytes.wrapping_sub(wait.freed_bytes) >= PACE_BYTES {
            (wait.waited, wait.freed_bytes) = (Duration::ZERO, demand.freed_bytes);
        }
        let (started, left) = (Instant::now(), MAX_SLOW_MEMBER_WAIT.saturating_sub(wait.waited));
        let gives_up = at_tip || left.is_zero() || timeout(left, advanced).await.is_err();
        wait.waited += started.elapsed();
        if gives_up {
            shared.groups.lock().leave_slow_members(group, demand.share_bytes / 2);
        }
    }
}

/// Asks until the node sends at least the block `from`, or an early page turns out too large.
async fn page(
    shared: Arc<Shared>,
    group: u64,
    from: Height,
    count: Option<u32>,
    mut need: Need,
) -> Vec<Block> {
    let mut count = count.unwrap_or_else(|| shared.node.page_blocks());
    let mut retries = Retry::up_to(MAX_RETRY_PAUSE);
    let mut polls =
        Retry::up_to(if need == Need::WhenMade { MAX_POLL_PAUSE } else { MAX_RETRY_PAUSE });
    loop {
        // A long poll that ends with nothing counts as no failure, so it must not be used for a block that exists.
        if need == Need::WhenMade && from <= shared.heard.tip.load(Relaxed) {
            need = Need::Now;
        }
        let pause = match shared.node.page(from, count, need).await {
            Ok(page) if page.blocks.is_empty() && matches!(need, Need::Later { .. }) => {
                return page.blocks;
            }
            Ok(page) if page.blocks.is_empty() => {
                shared.groups.lock().set_trouble(group, None);
                polls.pause()
            }
            Ok(mut page) => {
                shared.heard.tip.store(page.tip, Relaxed);
                page.blocks.truncate(count as usize);
                return page.blocks;
            }
            Err(error) => {
                shared.log_trouble(&error);
                let pause = match error {
                    // A rate limit counts requests, so a smaller page would only get less through.
                    NodeError::Failed { retry_after: Some(pause), .. } => {
                        pause.max(retries.pause())
                    }
                    _ => {
                        // A smaller page may get through where this one timed out.
                        count = count.div_ceil(2);
                        retries.pause()
                    }
                };
                shared.groups.lock().set_trouble(group, Some(error));
                pause
            }
        };
        sleep(pause).await;
    }
}
