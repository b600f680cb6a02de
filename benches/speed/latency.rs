//! From a new block at the node to its last record at a subscriber of all eight buckets.

use std::time::{Duration, Instant};

use async_nats::jetstream::consumer::{DeliverPolicy, push};
use fuelcast::internals::{query, streams};
use fuelcast::{Client, Event, Start};
use futures::stream::{BoxStream, select_all};
use futures::{StreamExt, TryStreamExt};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::bare::Messages;
use crate::chains::{self, Records, Shape};
use crate::report::{Samples, Target, number, row, runs};
use crate::stage::Stage;
use crate::support::buckets::Buckets;

/// Between a block's last record and the next block, so that each finds the publisher at rest.
const PAUSE: Duration = Duration::from_millis(20);

/// Still about five times mainnet's pace.
const MAINNET_PAUSE: Duration = Duration::from_millis(100);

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
        let (records, made_at) = stage.node.with_chain(|chain| {
            chain.grow(1, shape.traffic());
            (chains::count(&chains::records(chain, chain.tip()..=chain.tip())), Instant::now())
        });
        arrivals.by_ref().take(records).count().await;
        samples.add(made_at.elapsed().as_secs_f64() * 1e3);
    }
}

/// Adds blocks to the chain of a running publisher.
pub async fn new_blocks(stage: &Stage, shape: Shape, blocks: u32) -> Samples {
    let mut samples = Samples::default();
    measure(stage, shape, blocks, subscribe(stage).await, &mut samples).await;
    samples
}

pub fn p99(samples: &Samples) -> (f64, String) {
    let [median, p99] = [0.5, 0.99].map(|share| samples.quantile(share));
    (p99, format!("{} ms (median {})", number(p99), number(median)))
}

/// Asks for each block as the publisher does, leaves the reply unparsed, and writes what it has ready.
async fn poll_and_write(stage: &Stage, first: u32, ready: Vec<Messages>) -> AbortOnDropHandle<()> {
    let (http, url) = (
        reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap(),
        stage.node_url.clone(),
    );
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

/// Reads a bucket as fast as the server sends it, which is faster than a job does, on a thread of its own.
fn read_again_and_again(stage: &Stage, stop: CancellationToken) -> std::thread::JoinHandle<()> {
    let url = stage.servers[0].url();
    let reading = async move || {
        let buckets = Buckets::connect(&url).await;
        let mut stream = buckets.kv("outputs").await.stream;
        loop {
            let count = stream.info().await.unwrap().state.messages as usize;
            let config = push::OrderedConfig {
                deliver_subject: buckets.client.new_inbox(),
                ..Default::default()
            };
            let consumer = stream.create_consumer(config).await.unwrap();
            let name = consumer.cached_info().name.clone();
            consumer.messages().await.unwrap().take(count).count().await;
            stream.delete_consumer(&name).await.unwrap();
        }
    };
    std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(stop.run_until_cancelled(reading()));
    })
}

pub async fn all() {
    for (shape, history, count) in [(Shape::Busy, 10, 30), (Shape::NearlyEmpty, 5_000, 300)] {
        let (stage, whole) = (Stage::new(1).await, shape.chain(history + count));
        let first = whole.tip() - count + 1;
        let blocks: Vec<Records> =
            (first..=whole.tip()).map(|height| chains::records(&whole, height..=height)).collect();
        let [mut bare, mut bare_while_read, mut quiet, mut in_job, mut by_client] =
            std::array::from_fn(|_| Samples::default());
        for _ in 0..runs() {
            for (samples, is_read) in [(&mut bare, false), (&mut bare_while_read, true)] {
                stage.reset().await;
                let (mut chain, mut sequences) =
                    (shape.chain(history), vec![0; streams::ALL.len()]);
                Messages::of(&chains::records(&chain, 0..=first - 1), &mut sequences)
                    .write(&stage.buckets.client)
                    .await;
                stage.swap(&mut chain);
                let ready =
                    blocks.iter().map(|records| Messages::of(records, &mut sequences)).collect();
                let baseline = poll_and_write(&stage, first, ready).await;
                let stop = CancellationToken::new();
                let reading = is_read.then(|| read_again_and_again(&stage, stop.clone()));
                measure(&stage, shape, count, subscribe(&stage).await, samples).await;
                baseline.await.unwrap();
                stop.cancel();
                reading.into_iter().for_each(|thread| thread.join().unwrap());
            }

            let live = async || {
                let publisher = stage.publisher(&[]).await;
                stage.catch_up(streams::ALL.len(), &mut shape.chain(history)).await;
                publisher
            };
            let publisher = live().await;
            measure(&stage, shape, count, subscribe(&stage).await, &mut quiet).await;
            drop(publisher);
            let publisher = live().await;
            measure(&stage, shape, count, subscribe_with_client(&stage).await, &mut by_client)
                .await;
            drop(publisher);

            let (publisher, arrivals) = (live().await, subscribe(&stage).await);
            let jobs = async {
                for count in 1.. {
                    let raise =
                        format!("OUTPUTS_REPUBLISH_COUNT={count}\nOUTPUTS_REPUBLISH_STRATEGY=put");
                    stage.raise(&publisher, 1, count, raise).await;
                }
            };
            tokio::select! {
                () = jobs => {}
                () = measure(&stage, shape, count, arrivals, &mut in_job) => {}
            }
        }
        row(
            &format!("a new block, {}, p99, beside a bare long poll and write", shape.name()),
            p99(&quiet),
            p99(&bare),
            Target::AtMost(1.5),
        );
        row("the same during a `put` job", p99(&in_job), p99(&bare), Target::AtMost(2.0));
        row("the same with no job, at a `Client`", p99(&by_client), p99(&bare), Target::None);
        row(
            "during a `put` job, beside the baseline with a bare consumer reading",
            p99(&in_job),
            p99(&bare_while_read),
            Target::None,
        );
    }
}
