//! The client, from the first block to the tip.

use std::time::{Duration, Instant};

use async_nats::jetstream::consumer::push;
use fuelcast::records::{Output, Record};
use fuelcast::{Client, Event, Filter, Start};
use futures::{StreamExt, TryStreamExt};

use crate::chains::{OPENING, Shape};
use crate::report::{Samples, Target, row, runs};
use crate::stage::Stage;

/// The records that came, and the time.
pub async fn typed<R: Record>(stage: &Stage, filter: Filter<R>, tip: u32) -> (usize, Duration) {
    let (client, started) =
        (Client::connect(&stage.servers[0].url()).await.unwrap(), Instant::now());
    let events = client.subscribe(filter, Start::First).await.unwrap().until(tip);
    let records = events.try_fold(0, async |count, event| {
        Ok(count + usize::from(matches!(event, Event::Record(_))))
    });
    (records.await.unwrap(), started.elapsed())
}

pub async fn bare(stage: &Stage, records: usize) -> Duration {
    let (bucket, started) = (stage.buckets.kv(Output::STREAM).await, Instant::now());
    let config = push::OrderedConfig {
        deliver_subject: stage.buckets.client.new_inbox(),
        ..Default::default()
    };
    let messages = bucket
        .stream
        .create_consumer(config)
        .await
        .unwrap()
        .messages()
        .await
        .unwrap()
        .map(Result::unwrap);
    let messages = messages
        .filter(|message| std::future::ready(message.subject.starts_with("$KV.")))
        .take(records);
    messages
        .for_each(async |message| {
            std::hint::black_box(serde_json::from_slice::<Output>(&message.payload).unwrap());
        })
        .await;
    started.elapsed()
}

pub async fn all() {
    for (shape, blocks) in [(Shape::Mainnet, 500), (Shape::NearlyEmpty, 100_000)] {
        let stage = Stage::new(1).await;
        let _publisher = stage.publisher(&[("STREAMS", Output::STREAM)]).await;
        stage.catch_up(1, &mut shape.chain(blocks)).await;
        let (mut own, mut ordered) = (Samples::default(), Samples::default());
        for _ in 0..runs() {
            let (records, time) = typed(&stage, Filter::<Output>::all(), OPENING + blocks).await;
            assert!(records > 2 * blocks as usize);
            own.add_rate(records, time);
            ordered.add_rate(records, bare(&stage, records).await);
        }
        row(
            &format!("typed replay, {}, beside a bare ordered consumer", shape.name()),
            own.shown("/s"),
            ordered.shown("/s"),
            Target::AtLeast(0.9),
        );
    }
}
