//! Shares one fetch and one decode of each block between the streams that are in step.
//!
//! Readers near the same height are members of one group, whose task fetches ahead of them. A reader that
//! falls out of its group's buffer starts another, and rejoins when it has caught up.
//!
//! A process has one feed for each [`Purpose`], which says whether the node or another source is asked first.

mod detour;
mod fetch;
mod groups;
mod history;
mod patience;
mod shares;
#[cfg(test)]
mod tests;
mod tip;
mod tuner;

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use self::groups::{Groups, Member, Taken};
use self::history::RecentTrees;
use self::shares::Rates;
pub use self::tip::{NodeReport, NodeReports};
use super::{Block, BlockSources, Lack, LackCause, Node, NodeError, Offered, Purpose};
use crate::layout::Peaks;
use crate::util::Failure;
use crate::values::{Height, HeightRange};

/// Readers that start this close together may share blocks. Anything older is fetched again, so
/// that a republish reads the node and not what a faulty node said earlier.
const FRESH_FOR: Duration = Duration::from_millis(300);

/// How often a lasting failure is logged.
const TROUBLE_LOG_INTERVAL: Duration = Duration::from_secs(10);

/// A process's one way to blocks. It hands them out in order, and says where the node's chain ends.
#[derive(Clone)]
pub struct Feed(Arc<Shared>);

/// What all feeds of one node know of it.
#[derive(Default)]
struct Heard {
    first: AtomicU32,
    tip: AtomicU32,
    failures: AtomicU64,
    /// The feeds that [`Feed::beside`] has made.
    feeds: Mutex<Vec<Weak<Shared>>>,
}

impl Heard {
    fn first(&self) -> Height {
        self.first.load(Relaxed)
    }

    fn tip(&self) -> Height {
        self.tip.load(Relaxed)
    }
}

struct Shared {
    node: Arc<dyn Node>,
    parallel_pages: usize,
    sources: Arc<BlockSources>,
    purpose: Purpose,
    rates: Rates,
    /// When the node's pages were last seen to fail for long.
    node_failed_at: Mutex<Option<Instant>>,
    groups: Mutex<Groups>,
    history: RecentTrees,
    /// Wakes readers.
    arrived: Notify,
    /// Wakes fetchers that wait for room.
    advanced: Notify,
    heard: Arc<Heard>,
    report: watch::Sender<Option<NodeReport>>,
    /// Started when the first caller wants a report.
    tip_poller: OnceLock<AbortOnDropHandle<()>>,
    trouble_logged_at: Mutex<Option<Instant>>,
}

impl Feed {
    /// The feed for following the chain.
    pub fn new(node: Arc<dyn Node>, parallel_pages: usize, sources: BlockSources) -> Self {
        Self::with(node, parallel_pages, Arc::new(sources), Purpose::Following, Arc::default())
    }

    fn with(
        node: Arc<dyn Node>,
        parallel_pages: usize,
        sources: Arc<BlockSources>,
        purpose: Purpose,
        heard: Arc<Heard>,
    ) -> Self {
        Self(Arc::new(Shared {
            node,
            parallel_pages,
            sources,
            purpose,
            rates: Rates::default(),
            node_failed_at: Mutex::default(),
            groups: Mutex::default(),
            history: RecentTrees::default(),
            arrived: Notify::new(),
            advanced: Notify::new(),
            heard,
            report: watch::Sender::new(None),
            tip_poller: OnceLock::new(),
            trouble_logged_at: Mutex::default(),
        }))
    }

    /// The feed of the same sources for another purpose, with a buffer of its own. All callers get the same one.
    pub fn beside(&self, purpose: Purpose) -> Self {
        let Shared { node, parallel_pages, sources, heard, .. } = &*self.0;
        let mut feeds = heard.feeds.lock();
        feeds.retain(|feed| feed.strong_count() > 0);
        let known = feeds.iter().filter_map(Weak::upgrade).find(|feed| feed.purpose == purpose);
        known.map(Self).unwrap_or_else(|| {
            let feed =
                Self::with(node.clone(), *parallel_pages, sources.clone(), purpose, heard.clone());
            feeds.push(Arc::downgrade(&feed.0));
            feed
        })
    }

    fn of_node_alone(&self) -> Self {
        let Shared { node, parallel_pages, purpose, heard, .. } = &*self.0;
        Self::with(node.clone(), *parallel_pages, Arc::default(), *purpose, heard.clone())
    }

    /// The heights that this feed's other sources said they have, a moment ago. It does not wait for them.
    pub fn offered(&self) -> Offered {
        self.0.sources.offered(self.0.purpose)
    }

    /// The same, once those that are well have answered.
    pub async fn ask_sources(&self) -> Offered {
        self.0.sources.ask(self.0.purpose).await;
        self.offered()
    }

    /// Whether the sources say that they have all of these heights, as far as the chain has them.
    pub async fn can_serve(&self, heights: HeightRange) -> Result<bool, NodeError> {
        let first = self.fresh_info().await?.first;
        if first <= heights.from {
            return Ok(true);
        }
        let below_node = HeightRange::new(heights.from, heights.to.min(first - 1));
        Ok(self.ask_sources().await.heights.covers(below_node))
    }

    /// The lowest height that a new stream can expect of any source but the node.
    pub async fn lowest_start_elsewhere(&self) -> Result<Option<Height>, Failure> {
        self.0.sources.lowest_start().await
    }

    /// The heights from this one on that no source gives, as far as is known.
    pub fn lack_at(&self, height: Height) -> Option<Lack> {
        self.0.lack_at(height)
    }

    /// Why no source gives this block, once each of them has answered or failed.
    pub fn lack_cause_at(&self, height: Height) -> Option<LackCause> {
        self.lack_at(height).filter(|_| self.offered().is_complete).map(|lack| lack.cause)
    }

    /// Why each source that has failed lately was passed over.
    pub fn source_problems(&self) -> Vec<String> {
        self.0.sources.problems(self.0.purpose)
    }

    /// Whether a source is sending its ids, before which it gives no block.
    pub fn is_tying_source(&self) -> bool {
        self.0.sources.serving(self.0.purpose).any(|known| known.tied_percent().is_some())
    }

    /// The node's lowest height, as of its latest report.
    pub fn first(&self) -> Height {
        self.0.heard.first()
    }

    /// What the node says of its chain, about once a second. One task asks, however many listen.
    pub fn reports(&self) -> NodeReports {
        let poll = || AbortOnDropHandle::new(tokio::spawn(tip::poll(Arc::downgrade(&self.0))));
        self.0.tip_poller.get_or_init(poll);
        NodeReports::new(self.0.report.subscribe())
    }

    /// The newest report. `None` until the node has answered or failed once.
    pub fn last_report(&self) -> Option<NodeReport> {
        self.0.report.borrow().clone()
    }

    /// What the node held a moment ago.
    pub async fn info(&self) -> NodeReport {
        self.reports().next().await
    }

    /// What the node holds now.
    pub async fn fresh_info(&self) -> NodeReport {
        self.0.ask_for_info().await
    }

    /// The node's tip, as of its latest reply.
    pub fn tip(&self) -> Height {
        self.0.heard.tip()
    }

    /// How many requests to the node have failed.
    pub fn failures(&self) -> u64 {
        self.0.heard.failures.load(Relaxed)
    }

    /// For questions that must not be answered from a buffer.
    pub fn node(&self) -> &dyn Node {
        &*self.0.node
    }

    /// Reads the blocks `from..=to`, waiting for those that do not exist yet.
    pub fn read(&self, from: Height, to: Height) -> Reader {
        let fresh_after = Instant::now().checked_sub(FRESH_FOR).unwrap_or_else(Instant::now);
        let member = Member { group: None, next: from.into(), last: to.into(), fresh_after };
        Reader { id: self.0.groups.lock().add_member(member), shared: self.0.clone() }
    }

    /// Lets `prevRoot` be checked from the block after these on.
    pub fn go_on_from(&self, peaks: Peaks) {
        self.0.history.add(peaks);
    }

    /// Drops every buffered block, because the node's history has changed.
    pub fn forget(&self) {
        self.0.groups.lock().clear();
        self.0.arrived.notify_waiters();
    }
}

impl Shared {
    async fn ask_for_info(&self) -> NodeReport {
        let info = self.node.info().await.inspect_err(|error| self.log_trouble(error))?;
        self.heard.first.store(info.first, Relaxed);
        self.heard.tip.store(info.tip, Relaxed);
        Ok(info)
    }

    fn log_trouble(&self, error: &NodeError) {
        self.heard.failures.fetch_add(1, Relaxed);
        let mut logged_at = self.trouble_logged_at.lock();
        if logged_at.is_none_or(|at| at.elapsed() > TROUBLE_LOG_INTERVAL) {
            *logged_at = Some(Instant::now());
            tracing::warn!("{error}; trying again");
        }
    }
}

/// One member's place in the feed.
pub struct Reader {
    id: u64,
    shared: Arc<Shared>,
}

impl Reader {
    /// The next block, or `None` after the last. The node's failures are retried. Cancel safe.
    pub async fn next(&mut self) -> Option<Arc<Block>> {
        self.next_unless(|_| None).await.unwrap_or_default()
    }

    /// The same, but it does not wait for a block that no source gives.
    pub async fn next_or_lack(&mut self) -> Result<Option<Arc<Block>>, Lack> {
        let id = self.id;
        self.next_unless(|groups| groups.lack_of(id)).await
    }

    async fn next_unless(
        &mut self,
        lack: impl Fn(&Groups) -> Option<Lack>,
    ) -> Result<Option<Arc<Block>>, Lack> {
        loop {
            let arrived = self.shared.arrived.notified();
            let start_fetcher = |group, from| {
                AbortOnDropHandle::new(tokio::spawn(fetch::run(self.shared.clone(), group, from)))
            };
            let taken = self.shared.groups.lock().take(self.id, start_fetcher);
            self.shared.advanced.notify_waiters();
            match taken {
                Taken::Block(block) => return Ok(Some(block)),
                Taken::Finished => return Ok(None),
                Taken::NotYet => lack(&self.shared.groups.lock()).map_or(Ok(()), Err)?,
            }
            arrived.await;
        }
    }

    /// Why the blocks that this reader waits for do not come, if the node is failing.
    pub fn trouble(&self) -> impl Fn() -> Option<NodeError> + Send + Sync + use<> {
        let (shared, id) = (self.shared.clone(), self.id);
        move || shared.groups.lock().trouble_of(id)
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.shared.groups.lock().remove_member(self.id);
        self.shared.advanced.notify_waiters();
    }
}
