//! The shared feed, on a virtual clock.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use futures::future::join_all;
use tokio::time::{Instant, sleep};

use super::Feed;
use crate::chain::{Block, ChainInfo, Need, Node, NodeError, Page};
use crate::values::Id;

const TIP: u32 = 999;
const LATENCY: Duration = Duration::from_millis(50);

#[derive(Default)]
struct CountingNode {
    block_bytes: usize,
    infos: AtomicUsize,
    pages: AtomicUsize,
    highest_sent: AtomicU32,
    is_growing: AtomicBool,
}

impl CountingNode {
    async fn new_block(&self, height: u32) -> Result<Page, NodeError> {
        if !self.is_growing.load(Relaxed) {
            std::future::pending::<()>().await;
        }
        sleep(LATENCY).await;
        let block = Block { height, weight_bytes: self.block_bytes, ..Block::default() };
        Ok(Page { blocks: vec![block], tip: height })
    }
}

#[async_trait]
impl Node for CountingNode {
    async fn info(&self) -> Result<ChainInfo, NodeError> {
        self.infos.fetch_add(1, Relaxed);
        sleep(LATENCY).await;
        Ok(ChainInfo { chain_id: 0, first: 0, tip: TIP, tip_id: Id::ZERO, tip_time: None })
    }

    async fn id_at(&self, _: u32) -> Result<Option<Id>, NodeError> {
        Ok(Some(Id::ZERO))
    }

    async fn page(&self, from: u32, count: u32, _: Need) -> Result<Page, NodeError> {
        if from > TIP {
            return self.new_block(from).await;
        }
        self.pages.fetch_add(1, Relaxed);
        sleep(LATENCY).await;
        self.highest_sent.fetch_max(from + count - 1, Relaxed);
        let block = |height| Block {
            height,
            parent_id: Some(Id::ZERO),
            weight_bytes: self.block_bytes,
            ..Block::default()
        };
        Ok(Page { blocks: (from..(from + count).min(TIP + 1)).map(block).collect(), tip: TIP })
    }

    fn page_blocks(&self) -> u32 {
        10
    }
}

async fn feed(block_bytes: usize) -> (Feed, Arc<CountingNode>) {
    let node = Arc::new(CountingNode { block_bytes, ..CountingNode::default() });
    let feed = Feed::new(node.clone(), 16, Default::default());
    feed.info().await.unwrap();
    (feed, node)
}

/// How long it takes to read the chain at this pace.
async fn read_all(feed: &Feed, per_block: Duration) -> Duration {
    let (mut reader, started) = (feed.read(0, TIP), Instant::now());
    for height in 0..=TIP {
        assert_eq!(reader.next().await.unwrap().height, height);
        if !per_block.is_zero() {
            sleep(per_block).await;
        }
    }
    assert!(reader.next().await.is_none());
    started.elapsed()
}

#[tokio::test(start_paused = true)]
async fn eight_readers_of_unequal_speed_cost_as_many_requests_as_one() {
    // The second is a busy chain, whose slowest stream takes seconds for a page.
    for step_ms in [1, 40] {
        let (feed, node) = feed(1 << 20).await;
        join_all((0..8).map(|pace| read_all(&feed, Duration::from_millis(pace * step_ms)))).await;
        assert_eq!(node.pages.load(Relaxed), 100);
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_reader_at_the_tip_costs_the_others_no_request() {
    let (feed, node) = feed(1 << 20).await;
    let (mut first, mut slow) = (feed.read(0, u32::MAX), feed.read(0, u32::MAX));
    let slowly = async {
        while slow.next().await.unwrap().height < TIP {
            sleep(Duration::from_millis(40)).await;
        }
    };
    tokio::select! {
        () = async { while first.next().await.is_some() {} } => unreachable!(),
        () = slowly => assert_eq!(node.pages.load(Relaxed), 100),
    }
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_stalls_at_the_tip_delays_no_block_and_keeps_few() {
    let (feed, node) = feed(1 << 20).await;
    node.is_growing.store(true, Relaxed);
    let (mut live, mut stalled) = (feed.read(TIP + 1, u32::MAX), feed.read(TIP + 1, u32::MAX));
    stalled.next().await.unwrap();
    let (mut blocks, started) = (Vec::new(), Instant::now());
    for _ in 0..100 {
        blocks.push(Arc::downgrade(&live.next().await.unwrap()));
        assert!(blocks.iter().filter(|block| block.strong_count() > 0).count() <= 33);
    }
    assert!(started.elapsed() <= LATENCY * 100);
    assert_eq!(stalled.next().await.unwrap().height, TIP + 2);
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_crawls_is_left_behind() {
    let (feed, _) = feed(50 << 10).await;
    // A page in half a second: steady, and under the pace that the others wait for.
    let (alone, crawling) =
        (read_all(&feed, Duration::ZERO).await, read_all(&feed, Duration::from_millis(60)));
    sleep(Duration::from_secs(1)).await;
    assert!(
        tokio::join!(read_all(&feed, Duration::ZERO), crawling).0 < alone + Duration::from_secs(3)
    );
}

#[tokio::test(start_paused = true)]
async fn light_pages_are_fetched_in_parallel() {
    let (feed, _) = feed(1_000).await;
    assert!(read_all(&feed, Duration::ZERO).await <= LATENCY * 12);
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_stalls_holds_up_no_other_and_misses_nothing() {
    let (feed, _) = feed(1 << 20).await;
    let alone = read_all(&feed, Duration::ZERO).await;
    let mut stalled = feed.read(0, TIP);
    stalled.next().await.unwrap();
    assert!(read_all(&feed, Duration::ZERO).await < alone + Duration::from_secs(1));
    assert_eq!(stalled.next().await.unwrap().height, 1);
}

#[tokio::test(start_paused = true)]
async fn what_is_fetched_ahead_is_bounded_in_bytes() {
    let (feed, node) = feed(1 << 20).await;
    let mut reader = feed.read(0, TIP);
    reader.next().await.unwrap();
    sleep(Duration::from_secs(60)).await;
    assert!((15..50).contains(&node.highest_sent.load(Relaxed)), "{:?}", node.highest_sent);
}

#[tokio::test(start_paused = true)]
async fn a_later_reader_is_not_served_what_the_node_said_earlier() {
    let (feed, _) = feed(1_000).await;
    let mut early = feed.read(0, 5);
    let first = early.next().await.unwrap();
    sleep(Duration::from_millis(500)).await;
    assert!(!Arc::ptr_eq(&first, &feed.read(0, 5).next().await.unwrap()));
}

#[tokio::test(start_paused = true)]
async fn one_task_asks_for_the_tip_and_a_busy_listener_holds_up_no_other() {
    let (feed, node) = feed(1_000).await;
    // As in a stream that has begun to ask, and then commits for a long time.
    let mut busy = feed.reports();
    busy.next().await.unwrap();
    let mut unpolled = std::pin::pin!(busy.next());
    assert!(futures::FutureExt::now_or_never(&mut unpolled).is_none());

    let listen = async |_| {
        let mut reports = feed.reports();
        for _ in 0..10 {
            assert_eq!(reports.next().await.unwrap().tip, TIP);
        }
    };
    join_all((0..8).map(listen)).await;
    assert_eq!(node.infos.load(Relaxed), 10);
}

/// A node whose answers take as long as `seconds` says, for a page's blocks and the number of open requests.
struct SlowNode {
    tip: u32,
    block_bytes: usize,
    seconds: fn(f64, f64) -> f64,
    open: AtomicU32,
    blocks_asked_for: AtomicU32,
}

#[async_trait]
impl Node for SlowNode {
    async fn info(&self) -> Result<ChainInfo, NodeError> {
        Ok(ChainInfo { chain_id: 0, first: 0, tip: self.tip, tip_id: Id::ZERO, tip_time: None })
    }

    async fn id_at(&self, _: u32) -> Result<Option<Id>, NodeError> {
        Ok(Some(Id::ZERO))
    }

    async fn page(&self, from: u32, count: u32, _: Need) -> Result<Page, NodeError> {
        self.blocks_asked_for.fetch_add(count, Relaxed);
        self.open.fetch_add(1, Relaxed);
        // Requests that are sent together see each other.
        sleep(Duration::from_millis(1)).await;
        let seconds = (self.seconds)(count.into(), self.open.load(Relaxed).into());
        sleep(Duration::from_secs_f64(seconds)).await;
        self.open.fetch_sub(1, Relaxed);
        let block = |height| Block { height, weight_bytes: self.block_bytes, ..Block::default() };
        Ok(Page { blocks: (from..from + count).map(block).collect(), tip: self.tip })
    }

    fn page_blocks(&self) -> u32 {
        10
    }
}

async fn slow_feed(
    tip: u32,
    block_bytes: usize,
    seconds: fn(f64, f64) -> f64,
) -> (Feed, Arc<SlowNode>) {
    let node = Arc::new(SlowNode {
        tip,
        block_bytes,
        seconds,
        open: 0.into(),
        blocks_asked_for: 0.into(),
    });
    let feed = Feed::new(node.clone(), 32, Default::default());
    feed.info().await.unwrap();
    (feed, node)
}

/// Reads up to the tip, and pauses after each block for as many seconds as `pause` says of its height.
async fn read_from(feed: &Feed, from: u32, pause: impl Fn(u32) -> f64) -> Duration {
    let (mut reader, started) = (feed.read(from, feed.tip()), Instant::now());
    for height in from..=feed.tip() {
        assert_eq!(reader.next().await.unwrap().height, height);
        if pause(height) > 0.0 {
            sleep(Duration::from_secs_f64(pause(height))).await;
        }
    }
    started.elapsed()
}

/// Takes half a second for each dense block of a page, and works on ten requests at once.
fn public_node(blocks: f64, open: f64) -> f64 {
    (0.05 + 0.5 * blocks) * (open / 10.0).max(1.0)
}

#[tokio::test(start_paused = true)]
async fn it_comes_near_the_best_page_size_and_number_of_requests_of_each_kind_of_node() {
    type Seconds = fn(f64, f64) -> f64;
    let nodes: [(&str, usize, Seconds); 6] = [
        ("dense blocks", 1 << 20, public_node),
        ("large pages cost more", 10_000, |blocks, open| {
            (0.55 + 0.03 * (blocks - 1.0)) * blocks * (open / 10.0).max(1.0)
        }),
        ("far away", 10_000, |_, _| 6.0),
        ("far away, with dense blocks", 1 << 20, |_, _| 1.0),
        ("overloaded", 10_000, |_, open| (open / 4.0).max(1.0).powi(2)),
        ("answers in 1 to 5 s", 1 << 20, |blocks, _| blocks * (1.0 + 4.0 * fastrand::f64())),
    ];
    // The blocks a second of the best shape that memory allows. In the last case, each page also waits for the slowest before it.
    let best_rates = [19.3, 18.2, 53.3, 16.0, 40.0, 3.8];
    fastrand::seed(1);
    for ((kind, block_bytes, seconds), best) in nodes.into_iter().zip(best_rates) {
        let (feed, _) = slow_feed(149_999, block_bytes, seconds).await;
        // The first third is for finding it.
        let found_at = Cell::new(Instant::now());
        let note = |height| {
            if height == 50_000 {
                found_at.set(Instant::now());
            }
            0.0
        };
        read_from(&feed, 0, note).await;
        let rate = 100_000.0 / found_at.get().elapsed().as_secs_f64();
        assert!(rate > 0.85 * best, "{kind}: {rate} blocks a second, of {best}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_node_is_asked_for_each_block_once_although_each_reader_stalls_now_and_then() {
    let (feed, node) = slow_feed(4_999, 1 << 20, |_, _| 1.0).await;
    let stalls =
        |reader: u32| move |height: u32| if height % 800 == 100 * reader + 50 { 6.0 } else { 0.0 };
    join_all((0..8).map(|reader| read_from(&feed, 0, stalls(reader)))).await;
    assert_eq!(node.blocks_asked_for.load(Relaxed), 5_000);
}

#[tokio::test(start_paused = true)]
async fn readers_that_start_apart_on_a_slow_node_come_to_share_one_fetch() {
    for block_bytes in [10_000, 1 << 20] {
        // As after a restart, when each stream goes on from its own last file.
        let (feed, node) = slow_feed(19_999, block_bytes, public_node).await;
        join_all((0..8).map(|reader| read_from(&feed, reader * 37, |_| 0.0))).await;
        let asked_for = node.blocks_asked_for.load(Relaxed);
        assert!(asked_for < 20_400, "{asked_for}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_starts_late_costs_only_the_blocks_that_had_come_by_then() {
    let (feed, node) = slow_feed(4_999, 10_000, |_, _| 6.0).await;
    let late = async {
        // Three pages have come, and eight more are on their way.
        sleep(Duration::from_secs(15)).await;
        read_from(&feed, 0, |_| 0.0).await
    };
    tokio::join!(read_from(&feed, 0, |_| 0.0), late);
    assert_eq!(node.blocks_asked_for.load(Relaxed), 5_030);
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_crawls_or_stops_costs_the_others_little_on_a_slow_node() {
    let (feed, _) = slow_feed(99_999, 1 << 20, public_node).await;
    let alone = read_from(&feed, 0, |_| 0.0).await;
    for pause in [5.0, 1e6] {
        let (feed, _) = slow_feed(99_999, 1 << 20, public_node).await;
        tokio::select! {
            beside = read_from(&feed, 0, |_| 0.0) => assert!(beside < alone.mul_f64(1.5), "{beside:?} {alone:?}"),
            _ = read_from(&feed, 0, |_| pause) => unreachable!(),
        }
    }
}

/// An archive's job keeps its reader until it may commit, which is after the window's job.
#[tokio::test(start_paused = true)]
async fn a_reader_that_needs_no_further_fetch_holds_up_nobody() {
    let (feed, _) = slow_feed(99, 1 << 20, public_node).await;
    let alone = read_from(&feed, 1, |_| 0.0).await;
    for last in [0, 5] {
        let (feed, _) = slow_feed(99, 1 << 20, public_node).await;
        let mut idle = feed.read(0, last);
        idle.next().await.unwrap();
        let beside = read_from(&feed, 1, |_| 0.0).await;
        assert!(beside < alone + Duration::from_secs(5), "{last}: {beside:?} {alone:?}");
        for height in 1..=last {
            assert_eq!(idle.next().await.unwrap().height, height);
        }
    }
}
