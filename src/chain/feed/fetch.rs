//! A group's task: pages in parallel while behind, and a long poll at the tip.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::Shared;
use super::detour::Detour;
use super::groups::Demand;
use super::patience::MAX_WAIT;
use super::shares::NODE;
use super::tuner::{Limits, Sample, Shape};
use crate::chain::{Block, Need, NodeError};
use crate::layout::Peaks;
use crate::util::Retry;
use crate::values::{Height, HeightRange};

/// How often a group looks again while it waits for another.
const FOLLOWER_POLL: Duration = Duration::from_millis(250);

/// Each page leaves this much of the heaviest recent blocks' weight, by which memory is planned.
const WEIGHT_DECAY: f64 = 0.95;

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
    sent_at: Instant,
    /// Its blocks, and when they came.
    task: AbortOnDropHandle<(Vec<Block>, Instant)>,
}

/// Runs until the group is dropped, which aborts it.
pub(super) async fn run(shared: Arc<Shared>, group: u64, mut next: u64) {
    let request = |from: u64, count: Option<u64>, need: Need| {
        let page =
            page(shared.clone(), group, from as Height, count.map(|count| count as u32), need);
        let task = tokio::spawn(async { (page.await, Instant::now()) });
        Request { from, count, sent_at: Instant::now(), task: AbortOnDropHandle::new(task) }
    };
    let (mut requests, mut detour) = (VecDeque::new(), Detour::default());
    let (mut wait, mut peaks) = (SlowMemberWait::default(), None);
    let mut tuner = shared.groups.lock().tuner.clone();
    tuner.interrupt();
    // Nothing is known of the blocks' weight at first, so the number of requests starts at one and doubles.
    let (mut ramp, mut block_bytes) = (1, 1);
    loop {
        let started = Instant::now();
        let is_followed = is_followed(&shared, group, requests.is_empty()).await;
        let wanted = requests.front().map_or(next, |oldest: &Request| oldest.from);
        let Some(demand) = wait_for_room(&shared, group, wanted, &mut wait).await else {
            return;
        };
        let wait_for_readers = started.elapsed();
        let heights = HeightRange::new(wanted as Height, demand.last as Height);
        if let Some(mut blocks) = detour.blocks(&shared, heights).await {
            requests.clear();
            check_order(&shared, group, &mut blocks, &mut peaks).await;
            next = wanted + blocks.len() as u64;
            tuner.interrupt();
            let mut groups = shared.groups.lock();
            groups.patience.note_rebuilt(blocks.iter().map(|block| block.weight_bytes).sum());
            groups.note_asked_below(group, next);
            groups.append(group, blocks);
            shared.arrived.notify_waiters();
            continue;
        }
        let last = demand.last.min(shared.heard.tip.load(Relaxed).into());
        // Pages on their way take memory too, so heavy ones are fetched fewer at a time.
        let largest =
            Shape { page_blocks: shared.node.page_blocks(), requests: shared.parallel_pages };
        let limits = Limits { largest, blocks: demand.share_bytes / block_bytes };
        let shape = tuner.shape(limits);
        let parallel = if is_followed { 1 } else { shape.requests.min(ramp) };
        let joins_at = shared.groups.lock().joins_at(group).unwrap_or(u64::MAX);
        if requests.is_empty() && next >= joins_at {
            sleep(FOLLOWER_POLL).await;
            continue;
        }
        let last = last.min(joins_at.saturating_sub(1));
        while requests.len() < parallel && next <= last {
            let count = (last - next + 1).min(shape.page_blocks.into());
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
        shared.groups.lock().note_asked_below(group, next);

        let open_requests = requests.len().max(1);
        let Request { from, count, sent_at, task } =
            requests.pop_front().unwrap_or_else(|| request(next, None, Need::WhenMade));
        let (mut blocks, came_at) = match task.await {
            Ok(page) => page,
            Err(error) => {
                tracing::error!("fetching block {from} failed: {error}");
                sleep(MAX_RETRY_PAUSE).await;
                (Vec::new(), Instant::now())
            }
        };
        check_order(&shared, group, &mut blocks, &mut peaks).await;
        shared.rates.count(NODE, blocks.len());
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

        let bytes = blocks.iter().map(|block| block.weight_bytes).sum::<usize>();
        block_bytes =
            (bytes / blocks.len()).max((block_bytes as f64 * WEIGHT_DECAY) as usize).max(1);
        ramp = (ramp * 2).min(shared.parallel_pages);
        let mut groups = shared.groups.lock();
        // Near the end of a range, fewer requests are open than the node could take.
        if is_followed || next > last {
            tuner.interrupt();
        } else {
            let time = sent_at.elapsed();
            tuner.note(&Sample { bytes, time, requests: open_requests, wait_for_readers }, limits);
            groups.tuner.clone_from(&tuner);
            groups.patience.note_page(bytes, (came_at - sent_at) / open_requests as u32);
        }
        groups.append(group, blocks);
        drop(groups);
        shared.arrived.notify_waiters();
    }
}

/// Whether a group behind this one is catching up with it. If `waits`, this waits for that, up to [`MAX_WAIT`].
async fn is_followed(shared: &Shared, group: u64, waits: bool) -> bool {
    let deadline = Instant::now() + MAX_WAIT;
    loop {
        let tip = shared.heard.tip.load(Relaxed).into();
        let is_followed = shared.groups.lock().should_wait_for_followers(group, tip, FOLLOWER_POLL);
        if !is_followed || !waits || Instant::now() >= deadline {
            return is_followed;
        }
        sleep(FOLLOWER_POLL).await;
    }
}

/// Drops the blocks from one whose `prevRoot` is not that of the blocks before it.
async fn check_order(
    shared: &Shared,
    group: u64,
    blocks: &mut Vec<Block>,
    peaks: &mut Option<Peaks>,
) {
    if let Err(error) = shared.history.check(&*shared.node, blocks, peaks)
        && blocks.is_empty()
    {
        shared.log_trouble(&error);
        shared.groups.lock().set_trouble(group, Some(error));
        sleep(MAX_RETRY_PAUSE).await;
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
        if demand.freed_bytes.wrapping_sub(wait.freed_bytes) >= demand.pace.bytes {
            (wait.waited, wait.freed_bytes) = (Duration::ZERO, demand.freed_bytes);
        }
        let (started, left) = (Instant::now(), demand.pace.time.saturating_sub(wait.waited));
        let gives_up = at_tip || left.is_zero() || timeout(left, advanced).await.is_err();
        wait.waited += started.elapsed();
        if gives_up {
            shared.groups.lock().leave_slow_members(group, demand.share_bytes / 2);
        }
    }
}

/// Asks until the node sends at least the block `from`, an early page turns out too large, or another
/// source is to be asked.
async fn page(
    shared: Arc<Shared>,
    group: u64,
    from: Height,
    count: Option<u32>,
    mut need: Need,
) -> Vec<Block> {
    let mut count = count.unwrap_or_else(|| shared.node.page_blocks());
    let (mut retries, mut failing_since) = (Retry::up_to(MAX_RETRY_PAUSE), None);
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
            // It is asked for again when its turn comes, perhaps of another source.
            Err(_) if matches!(need, Need::Later { .. }) && from < shared.heard.first() => {
                return Vec::new();
            }
            Err(error) => {
                let failing_for = failing_since.get_or_insert_with(Instant::now).elapsed();
                if shared.turns_from_node(from, failing_for).await {
                    return Vec::new();
                }
                // That is no failure of the node's, and whoever needs the blocks says so.
                let lack = shared.lack_at(from).map(NodeError::Lacks);
                if lack.is_none() {
                    shared.log_trouble(&error);
                }
                let error = lack.unwrap_or(error);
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
                shared.arrived.notify_waiters();
                pause
            }
        };
        sleep(pause).await;
    }
}
