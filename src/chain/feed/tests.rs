//! The shared feed, on a virtual clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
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
    let feed = Feed::new(node.clone(), 16);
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
        futures::future::join_all(
            (0..8).map(|pace| read_all(&feed, Duration::from_millis(pace * step_ms))),
        )
        .await;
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
    futures::future::join_all((0..8).map(listen)).await;
    assert_eq!(node.infos.load(Relaxed), 10);
}
