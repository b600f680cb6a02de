//! What the batches of newer servers would gain, tried on the bare writer.

use std::time::{Duration, Instant};

use async_nats::header::NATS_EXPECTED_LAST_SEQUENCE;
use async_nats::{HeaderMap, Subject};
use bytes::Bytes;
use fuelcast::internals::{WINDOW, streams};
use futures::StreamExt;
use serde_json::Value;

use crate::bare::{self, Messages};
use crate::chains::{self, OPENING, Records, Shape};
use crate::report::{Samples, Target, row, runs};
use crate::stage::Stage;

/// Two in flight fill the fence's window.
const BATCH: usize = WINDOW as usize / 2;

#[derive(Clone, Copy)]
enum Mode {
    /// From 2.12 on.
    Atomic,
    /// From 2.14 on.
    Fast,
}

type Batch = Vec<(Subject, Option<Subject>, HeaderMap, Bytes)>;

fn batch(
    mode: Mode,
    inbox: &str,
    number: usize,
    messages: &[(Subject, HeaderMap, Bytes)],
) -> Batch {
    let framed = (1..).zip(messages.iter().cloned()).map(|(at, (subject, fenced, value))| {
        let is_last = at == messages.len();
        if let Mode::Fast = mode {
            let operation = if is_last { 2 } else { u8::from(at > 1) };
            return (
                subject,
                Some(format!("{inbox}.b{number}.{BATCH}.fail.{at}.{operation}.$FI").into()),
                fenced,
                value,
            );
        }
        let mut headers = HeaderMap::new();
        headers.insert("Nats-Batch-Id", number.to_string());
        headers.insert("Nats-Batch-Sequence", at.to_string());
        if at == 1 {
            headers.insert(
                NATS_EXPECTED_LAST_SEQUENCE,
                fenced.get(NATS_EXPECTED_LAST_SEQUENCE).unwrap().clone(),
            );
        }
        if is_last {
            headers.insert("Nats-Batch-Commit", "1");
        }
        (subject, is_last.then(|| format!("{inbox}.end").into()), headers, value)
    });
    framed.collect()
}

async fn write(client: async_nats::Client, inbox: String, batches: Vec<Batch>) {
    let mut answers = client.subscribe(format!("{inbox}.>")).await.unwrap();
    let mut stored = async || loop {
        let answer: Value = serde_json::from_slice(&answers.next().await.unwrap().payload).unwrap();
        assert!(answer["error"].is_null(), "{answer}");
        if answer["stream"].is_string() {
            break;
        }
    };
    let count = batches.len();
    for (number, batch) in batches.into_iter().enumerate() {
        if number >= 2 {
            stored().await;
        }
        for (subject, reply, headers, value) in batch {
            match reply {
                Some(reply) => client
                    .publish_with_reply_and_headers(subject, reply, headers, value)
                    .await
                    .unwrap(),
                None => client.publish_with_headers(subject, headers, value).await.unwrap(),
            }
        }
    }
    for _ in 0..count.min(2) {
        stored().await;
    }
}

async fn batched(stage: &Stage, records: &Records, mode: Mode) -> Duration {
    stage.reset().await;
    let (client, mut writes) = (&stage.buckets.client, Vec::new());
    for (stream, messages) in
        streams::ALL.iter().zip(Messages::of(records, &mut vec![0; records.len()]).0)
    {
        let name = format!("KV_{}", stage.buckets.name(stream.name));
        let setting = ["allow_atomic", "allow_batched"][mode as usize];
        stage.buckets.reconfigure(&name, setting, true.into()).await;
        let inbox = client.new_inbox();
        let batches = messages
            .chunks(BATCH)
            .enumerate()
            .map(|(number, messages)| batch(mode, &inbox, number, messages))
            .collect();
        writes.push(write(client.clone(), inbox, batches));
    }
    let started = Instant::now();
    futures::future::try_join_all(writes.into_iter().map(tokio::spawn)).await.unwrap();
    started.elapsed()
}

pub async fn all() {
    let chain = Shape::Busy.chain(Shape::Busy.usual_blocks());
    let records = chains::records(&chain, OPENING + 1..=chain.tip());
    for replicas in [1, 3] {
        let (stage, count) = (Stage::new(replicas).await, chains::count(&records));
        let [mut plain, mut atomic, mut fast] = std::array::from_fn(|_| Samples::default());
        for _ in 0..runs() {
            plain.add_rate(count, bare::pipelined(&stage, &records).await);
            atomic.add_rate(count, batched(&stage, &records, Mode::Atomic).await);
            fast.add_rate(count, batched(&stage, &records, Mode::Fast).await);
        }
        row(
            &format!("the bare writer in atomic batches, beside pipelined, replicas: {replicas}"),
            atomic.shown("/s"),
            plain.shown("/s"),
            Target::None,
        );
        row("the same with fast ingest", fast.shown("/s"), plain.shown("/s"), Target::None);
    }
}
