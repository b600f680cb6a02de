//! What a thousand subscribers at the tip cost the server, beside as many plain ordered consumers.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_nats::jetstream::consumer::{DeliverPolicy, push};
use fuelcast::internals::{SimChain, streams};
use fuelcast::records::{Output, Record};
use fuelcast::{Event, Filter, Options, Start};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, future};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::chains::Shape;
use crate::processes::cpu_seconds;
use crate::report::{Samples, Target, row, runs};
use crate::stage::Stage;
use crate::support::buckets::Buckets;

const SUBSCRIBERS: u32 = 1_000;
const CONNECTIONS: u32 = 100;
const BLOCK_INTERVAL: Duration = Duration::from_millis(250);
const BLOCKS: u32 = 24;

/// For one block.
struct Cost {
    server_ms: f64,
    /// Of one subscriber.
    requests: f64,
    consumers: f64,
}

/// The items are the records that come.
async fn subscribe(
    buckets: &Buckets,
    filter: Filter<Output>,
    is_plain: bool,
) -> BoxStream<'static, ()> {
    if is_plain {
        let config = push::OrderedConfig {
            deliver_subject: buckets.client.new_inbox(),
            deliver_policy: DeliverPolicy::New,
            filter_subject: format!("$KV.{}.{}", buckets.name(Output::STREAM), filter.pattern()),
            ..Default::default()
        };
        let consumer = buckets.kv(Output::STREAM).await.stream.create_consumer(config).await;
        return consumer.unwrap().messages().await.unwrap().map(|it| drop(it.unwrap())).boxed();
    }
    let client = Options::default().connect_over(buckets.client.clone()).await.unwrap();
    let events = client.subscribe(filter, Start::Tip).await.unwrap();
    events.filter_map(async |it| matches!(it.unwrap(), Event::Record(_)).then_some(())).boxed()
}

async fn cost(stage: &Stage, shape: Shape, is_filtered: bool, is_plain: bool) -> Cost {
    let _publisher =
        stage.publisher(&[("STREAMS", Output::STREAM), ("AUDIT_BLOCKS_PER_MINUTE", "0")]).await;
    let url = stage.servers[0].url();
    let connections = future::join_all((0..CONNECTIONS).map(|_| Buckets::connect(&url))).await;
    let open = |rank: u32| {
        let (all, buckets) = (Filter::<Output>::all(), &connections[(rank % CONNECTIONS) as usize]);
        subscribe(
            buckets,
            if is_filtered { all.owner(SimChain::trader(rank)) } else { all },
            is_plain,
        )
    };
    let mut opened = stream::iter(1..=SUBSCRIBERS).map(open).buffer_unordered(32);
    let ((arrived, mut arrivals), mut tasks) = (mpsc::unbounded_channel(), JoinSet::new());
    while let Some(records) = opened.next().await {
        let arrived = arrived.clone();
        tasks.spawn(records.for_each(move |()| {
            arrived.send(()).unwrap();
            future::ready(())
        }));
    }

    let traders: Vec<_> = (1..=SUBSCRIBERS).map(SimChain::trader).collect();
    let encode = streams::named(Output::STREAM).unwrap().encode;
    let mut deliver = async |blocks| {
        for _ in 0..blocks {
            let pace = sleep(BLOCK_INTERVAL);
            let block = stage.node.with_chain(|chain| {
                chain.grow(1, shape.traffic());
                chain.block(chain.tip()).unwrap()
            });
            for record in encode(&block).unwrap() {
                let owner = serde_json::from_slice::<Output>(&record.value).unwrap().owner;
                let followers =
                    if is_filtered { traders.contains(&owner).into() } else { SUBSCRIBERS };
                for _ in 0..followers {
                    arrivals.recv().await.unwrap();
                }
            }
            pace.await;
        }
    };
    // Until all have reached the tip.
    deliver(8).await;
    let sent = || {
        connections.iter().map(|it| it.client.statistics().out_messages.load(Relaxed)).sum::<u64>()
    };
    let (server, sent_before) = (stage.servers[0].id(), sent());
    let used = cpu_seconds(server);
    deliver(BLOCKS).await;
    let server_ms = (cpu_seconds(server) - used) * 1e3 / f64::from(BLOCKS);
    let requests = (sent() - sent_before) as f64 / f64::from(BLOCKS * SUBSCRIBERS);
    let bucket = stage.buckets.kv(Output::STREAM).await.stream.get_info().await.unwrap();
    // The publisher may have one too.
    let consumers =
        (bucket.state.consumer_count as f64 / f64::from(SUBSCRIBERS) * 100.0).round() / 100.0;
    Cost { server_ms, requests, consumers }
}

pub async fn all() {
    let (stage, mut requests, mut consumers) =
        (Stage::new(1).await, Samples::default(), Samples::default());
    for (what, shape, is_filtered) in [
        ("of all `outputs`", Shape::NearlyEmpty, false),
        ("of one wallet's each", Shape::Mainnet, true),
        ("of one wallet's each, which gets none", Shape::NearlyEmpty, true),
    ] {
        let [mut own, mut plain] = std::array::from_fn(|_| Samples::default());
        for _ in 0..runs() {
            plain.add(cost(&stage, shape, is_filtered, true).await.server_ms);
            let cost = cost(&stage, shape, is_filtered, false).await;
            own.add(cost.server_ms);
            requests.add(cost.requests);
            consumers.add(cost.consumers);
        }
        let work = format!(
            "the server's CPU time for a {} block with {SUBSCRIBERS} subscribers {what}, beside plain consumers",
            shape.name()
        );
        row(&work, own.shown(" ms"), plain.shown(" ms"), Target::AtMost(2.0));
    }
    let one = || (1.0, "1".to_owned());
    row("a subscriber's requests for a block", requests.shown(""), one(), Target::AtMost(1.0));
    row("its consumers", consumers.shown(""), one(), Target::AtMost(1.0));
}
