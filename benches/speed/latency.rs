//! From a new block at the node to its last record at a subscriber of all eight buckets.

use std::time::{Duration, Instant};

use async_nats::jetstream::consumer::{DeliverPolicy, push};
use fuelcast::internals::{query, streams};
use fuelcast::{Client, Event, Start};
use futures::stream::{BoxStream, select_all};
use futures::{StreamExt, TryStreamExt};
use tokio_util::task::AbortOnDropHandle;

use crate::bare::Messages;
use crate::chains::{self, OPENING, Records, Shape};
use crate::report::{Samples, Target, number, row, runs};
use crate::stage::Stage;
use crate::support::buckets::Buckets;
use crate::support::http_client;

/// Between a block's last record and the next block, so that each finds the publisher at rest.
const PAUSE: Duration = Duration::from_millis(20);

/// Still about five times mainnet's pace.
const MAINNET_PAUSE: Duration = Duration::from_millis(100);

/// Mainnet's own.
const BLOCK_TIME: Duration = Duration::from_secs(1);

/// Plain ordered consumers, on a connection of their own.
async fn subscribe(stage: &Stage) -> BoxStream<'static, ()> {
    let (buckets, mut all) = (Buckets::connect(&stage.servers[0].url()).await, Vec::new());
    for stream in streams::ALL {
        let config = push::OrderedConfig {
            deliver_subject: buckets.client.new_inbox(),
            deliver_policy: DeliverPolicy::New,
            filter_subject: format!("$KV.{}.>", buckets.name(stream.name)),
            ..Default::default()
        };
        let consumer = buckets.kv(stream.name).await.stream.create_consumer(config).await.unwrap();
        all.push(consumer.messages().await.unwrap().map_ok(drop).map(Result::unwrap).boxed());
    }
    select_all(all).boxed()
}

/// The same through `Client`, which hands a block out only once it is committed.
async fn subscribe_with_client(stage: &Stage) -> BoxStream<'static, ()> {
    let (client, mut all) = (Client::connect(&stage.servers[0].url()).await.unwrap(), Vec::new());
    for stream in streams::ALL {
        let events = client
            .subscribe_raw(stream.name, &vec!["*"; stream.tokens.len()].join("."), Start::Tip)
            .await
            .unwrap();
        all.push(
            events
                .filter_map(async |event| matches!(event.unwrap(), Event::Record(_)).then_some(()))
                .boxed(),
        );
    }
    select_all(all).boxed()
}

async fn measure(
    stage: &Stage,
    shape: Shape,
    blocks: u32,
    mut arrivals: BoxStream<'static, ()>,
    samples: &mut Samples,
) {
    let pause = if shape == Shape::Mainnet { MAINNET_PAUSE } else { PAUSE };
    for _ in 0..blocks {
        assert!(tokio::time::timeout(pause, arrivals.next()).await.is_err(), "a record too many");
        samples.add(one_block(stage, shape, &mut arrivals).await);
    }
}

/// In milliseconds.
async fn one_block(stage: &Stage, shape: Shape, arrivals: &mut BoxStream<'static, ()>) -> f64 {
    let (records, made_at) = stage.node.with_chain(|chain| {
        chain.grow(1, shape.traffic());
        (chains::count(&chains::records(chain, chain.tip()..=chain.tip())), Instant::now())
    });
    arrivals.take(records).count().await;
    made_at.elapsed().as_secs_f64() * 1e3
}

/// Adds a mainnet-shaped block every second to the chain of a running publisher.
pub async fn at_mainnets_pace(stage: &Stage, blocks: u32) -> Samples {
    let (mut arrivals, mut samples) = (subscribe(stage).await, Samples::default());
    let mut pace = tokio::time::interval(BLOCK_TIME);
    for _ in 0..blocks {
        pace.tick().await;
        samples.add(one_block(stage, Shape::Mainnet, &mut arrivals).await);
    }
    samples
}

/// Adds blocks to the chain of a running publisher.
pub async fn new_blocks(stage: &Stage, shape: Shape, blocks: u32) -> Samples {
    let mut samples = Samples::default();
    measure(stage, shape, blocks, subscribe(stage).await, &mut samples).await;
    samples
}

pub fn p99(samples: &Samples) -> (f64, String) {
    let [median, p99, worst] = [0.5, 0.99, 1.0].map(|share| number(samples.quantile(share)));
    (samples.quantile(0.99), format!("{p99} ms (median {median}, worst {worst})"))
}

/// Asks for each block as the publisher does, leaves the reply unparsed, and writes what it has ready.
async fn poll_and_write(stage: &Stage, first: u32, ready: Vec<Messages>) -> AbortOnDropHandle<()> {
    let (http, url) = (http_client(), stage.node_url.clone());
    let client = async_nats::connect(stage.servers[0].url()).await.unwrap();
    AbortOnDropHandle::new(tokio::spawn(async move {
        for (height, messages) in (first..).zip(ready) {
            http.post(&url)
                .json(&query::page(height, 10, true))
                .send()
                .await
                .unwrap()
                .bytes()
                .await
                .unwrap();
            messages.write(&client).await;
        }
    }))
}

pub fn median(samples: &Samples) -> (f64, String) {
    (samples.quantile(0.5), format!("{} ms", number(samples.quantile(0.5))))
}

/// How many of a shape's blocks each run measures.
fn blocks_of(shape: Shape) -> u32 {
    if shape == Shape::Mainnet { 100 } else { 400 }
}

pub async fn all() {
    for shape in [Shape::Mainnet, Shape::NearlyEmpty] {
        at_rest(shape).await;
    }
    during_jobs().await;
}

async fn at_rest(shape: Shape) {
    let (stage, count) = (Stage::new(1).await, blocks_of(shape));
    let whole = shape.chain(count);
    let blocks: Vec<Records> = (OPENING + 1..=whole.tip())
        .map(|height| chains::records(&whole, height..=height))
        .collect();
    let [mut bare, mut plain, mut by_client] = std::array::from_fn(|_| Samples::default());
    for _ in 0..runs() {
        stage.reset().await;
        let mut sequences = vec![0; streams::ALL.len()];
        let ready = blocks.iter().map(|records| Messages::of(records, &mut sequences)).collect();
        let baseline = poll_and_write(&stage, OPENING + 1, ready).await;
        measure(&stage, shape, count, subscribe(&stage).await, &mut bare).await;
        baseline.await.unwrap();

        let publisher = stage.publisher(&[]).await;
        measure(&stage, shape, count, subscribe(&stage).await, &mut plain).await;
        drop(publisher);
        let _publisher = stage.publisher(&[]).await;
        measure(&stage, shape, count, subscribe_with_client(&stage).await, &mut by_client).await;
    }
    let name = shape.name();
    let work = format!("a new block, {name}, p99, beside a bare long poll and write");
    row(&work, p99(&plain), p99(&bare), Target::AtMost(1.5));
    let work = "the same at a `Client`, beside at a plain consumer";
    row(work, p99(&by_client), p99(&plain), Target::AtMost(1.5));
    row("its median", median(&by_client), median(&plain), Target::AtMost(1.5));
}

/// Small blocks, on top of mainnet-shaped ones that are read again and again.
async fn during_jobs() {
    const HISTORY: u32 = 60;
    let (stage, shape) = (Stage::new(1).await, Shape::NearlyEmpty);
    let [mut quiet, mut in_put, mut in_verify] = std::array::from_fn(|_| Samples::default());
    for _ in 0..runs() {
        let publisher = stage.publisher(&[]).await;
        stage.catch_up(streams::ALL.len(), &mut Shape::Mainnet.chain(HISTORY)).await;
        let last = HISTORY.to_string();
        let puts = async {
            for count in 1.. {
                let raise =
                    ["COUNT", "STRATEGY", "END_BLOCK"].map(|it| format!("OUTPUTS_REPUBLISH_{it}"));
                let raise = format!("{}={count}\n{}=put\n{}={last}", raise[0], raise[1], raise[2]);
                stage.raise(&publisher, 1, count, raise).await;
            }
        };
        let verifies = async {
            while stage.start(&["verify", "--to", &last], &[]).ended().await.code == 0 {}
            panic!("verify has failed")
        };
        let blocks = async |samples| {
            measure(&stage, shape, blocks_of(shape), subscribe(&stage).await, samples).await;
        };
        blocks(&mut quiet).await;
        tokio::select! {
            () = verifies => {}
            () = blocks(&mut in_verify) => {}
        }
        tokio::select! {
            () = puts => {}
            () = blocks(&mut in_put) => {}
        }
    }
    for (job, samples) in [("put", in_put), ("verify", in_verify)] {
        let work = format!("a new block, nearly empty, p99, during a `{job}`, beside with no job");
        row(&work, p99(&samples), p99(&quiet), Target::AtMost(2.0));
    }
}
