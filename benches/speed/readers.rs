//! What readers cost the publisher: filtered reads of ten million records, and thousands of subscriptions.

use std::time::{Duration, Instant};

use fuelcast::internals::streams;
use fuelcast::records::{Block, Receipt};
use fuelcast::{Client, Event, Filter, Start};
use futures::{StreamExt, TryStreamExt, stream};
use tokio_util::sync::CancellationToken;

use crate::chains::{self, OPENING, Shape};
use crate::latency::{new_blocks, p99};
use crate::report::{Target, fact, row};
use crate::stage::Stage;
use crate::support::number_in;

const SUBSCRIPTIONS: usize = 5_000;

/// Runs `work` again and again while `measure` does, on a thread of its own as another process would.
pub async fn beside<T>(
    url: String,
    work: impl AsyncFn(&Client) + Send + 'static,
    measure: impl Future<Output = T>,
) -> T {
    let stop = CancellationToken::new();
    let stopped = stop.clone();
    let thread = std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(stopped.run_until_cancelled(async {
            let client = Client::connect(&url).await.unwrap();
            loop {
                work(&client).await;
            }
        }));
    });
    let measured = measure.await;
    stop.cancel();
    thread.join().unwrap();
    measured
}

pub async fn filtered() {
    let records = number_in("BENCH_RECORDS").unwrap_or(10_000_000);
    let (stage, mut chain) = (Stage::new(1).await, chains::mainnet(records));
    let (tip, url) = (chain.tip(), stage.servers[0].url());
    let middle = tip - tip / 4;
    let tx_id = chains::sample::<Receipt>(&chain, middle, |_| true).tx_id;
    let _publisher = stage.publisher(&[("AUDIT_BLOCKS_PER_MINUTE", "0")]).await;
    stage.catch_up(streams::ALL.len(), &mut chain).await;

    let read = async move |client: &Client, from, to| {
        let started = Instant::now();
        assert_eq!(
            client.read(Filter::<Receipt>::all().tx_id(tx_id), from..=to).await.unwrap().len(),
            14
        );
        started.elapsed().as_secs_f64()
    };
    let client = Client::connect(&url).await.unwrap();
    fact(
        "one transaction's `receipts` within six blocks",
        format!("{:.2} s", read(&client, middle - 3, middle + 2).await),
    );
    fact("the same within all blocks", format!("{:.1} s", read(&client, 0, tip).await));
    for (shape, blocks) in [(Shape::Mainnet, 200), (Shape::NearlyEmpty, 1_000)] {
        let quiet = new_blocks(&stage, shape, blocks).await;
        let search = async move |client: &Client| {
            read(client, middle - 3, middle + 2).await;
            read(client, 0, tip).await;
        };
        let searched = beside(url.clone(), search, new_blocks(&stage, shape, blocks)).await;
        let work = format!("a new block, {}, p99, during such reads, beside none", shape.name());
        row(&work, p99(&searched), p99(&quiet), Target::AtMost(2.0));
    }
}

pub async fn subscriptions() {
    let stage = Stage::new(1).await;
    let publisher = stage.publisher(&[("STREAMS", "blocks,outputs")]).await;
    let client = Client::connect(&stage.servers[0].url()).await.unwrap();
    let reach = async |events: &mut fuelcast::Subscription<Block>, height| {
        while events.try_next().await.unwrap() != Some(Event::Progress(height)) {}
    };
    let open = async |_| {
        let mut events = client.subscribe(Filter::<Block>::all(), Start::First).await.unwrap();
        reach(&mut events, OPENING).await;
        events
    };
    let mut all: Vec<_> =
        stream::iter(0..SUBSCRIPTIONS).map(open).buffer_unordered(32).collect().await;
    let mut reach_all = async |blocks| {
        let (tip, started) = stage.node.with_chain(|chain| {
            chain.grow(blocks, Shape::Empty.traffic());
            (chain.tip(), Instant::now())
        });
        stream::iter(&mut all).for_each_concurrent(256, |events| reach(events, tip)).await;
        started.elapsed()
    };
    // Enough for each to read through a consumer.
    let time: Duration = reach_all(20).await;
    let consumers =
        stage.buckets.kv("blocks").await.stream.get_info().await.unwrap().state.consumer_count;
    fact(
        &format!("20 new blocks at {SUBSCRIPTIONS} subscriptions"),
        format!("{:.1} s, with {consumers} consumers", time.as_secs_f64()),
    );
    let job = stage.raise(&publisher, 1, 1, "BLOCKS_REPUBLISH_COUNT=1".into()).await;
    fact("a `delete` job beside them", format!("{:.1} s", job.as_secs_f64()));
}
