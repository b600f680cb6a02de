//! The baselines that write: no node to read, nothing to encode, and nothing to commit.

use std::time::{Duration, Instant};

use async_nats::header::NATS_EXPECTED_LAST_SEQUENCE;
use async_nats::{HeaderMap, Subject};
use bytes::Bytes;
use fuelcast::internals::{MAX_WRITES_IN_FLIGHT, height_of, streams};
use futures::{StreamExt, stream};

use crate::chains::Records;
use crate::stage::Stage;

const CREATES_AT_ONCE: usize = 32;

/// By stream, the messages that the publisher would send.
pub struct Messages(pub Vec<Vec<(Subject, HeaderMap, Bytes)>>);

impl Messages {
    /// `sequences` are the streams' last ones, and move on past these records.
    pub fn of(records: &Records, sequences: &mut [u64]) -> Self {
        let streams =
            streams::ALL.iter().zip(records).zip(sequences).map(|((stream, records), sequence)| {
                let messages = records.iter().map(|record| {
                    let mut headers = HeaderMap::new();
                    headers.insert(NATS_EXPECTED_LAST_SEQUENCE, sequence.to_string());
                    *sequence += 1;
                    (
                        format!("$KV.fuel_{}_0_1.{}", stream.name, record.key).into(),
                        headers,
                        record.value.clone(),
                    )
                });
                messages.collect()
            });
        Self(streams.collect())
    }

    /// A task per stream, with the publisher's window. Returns once all are acknowledged.
    pub async fn write(self, client: &async_nats::Client) {
        let tasks = self
            .0
            .into_iter()
            .filter(|messages| !messages.is_empty())
            .map(|messages| tokio::spawn(pipeline(client.clone(), messages)));
        futures::future::try_join_all(tasks).await.unwrap();
    }
}

async fn pipeline(client: async_nats::Client, messages: Vec<(Subject, HeaderMap, Bytes)>) {
    let inbox = Subject::from(client.new_inbox());
    let mut answers = client.subscribe(inbox.clone()).await.unwrap();
    let mut acknowledged =
        async || assert!(answers.next().await.unwrap().payload.starts_with(b"{\"stream\""));
    let mut in_flight = 0;
    for (subject, headers, value) in messages {
        if in_flight == MAX_WRITES_IN_FLIGHT {
            acknowledged().await;
            in_flight -= 1;
        }
        client
            .publish_with_reply_and_headers(subject, inbox.clone(), headers, value)
            .await
            .unwrap();
        in_flight += 1;
    }
    for _ in 0..in_flight {
        acknowledged().await;
    }
}

pub async fn pipelined(stage: &Stage, records: &Records) -> Duration {
    stage.reset().await;
    let (messages, started) = (Messages::of(records, &mut vec![0; records.len()]), Instant::now());
    messages.write(&stage.buckets.client).await;
    started.elapsed()
}

pub async fn created(stage: &Stage, records: &Records) -> Duration {
    stage.reset().await;
    let buckets: Vec<_> =
        stream::iter(streams::ALL).then(|stream| stage.buckets.kv(stream.name)).collect().await;
    let writes = buckets
        .iter()
        .zip(records)
        .flat_map(|(bucket, records)| records.iter().map(move |record| (bucket, record)));
    let mut writes: Vec<_> = writes.collect();
    writes.sort_by_key(|(_, record)| height_of(&record.key));
    let started = Instant::now();
    let create = async |(bucket, record): (
        &async_nats::jetstream::kv::Store,
        &fuelcast::internals::Encoded,
    )| {
        bucket.create(&record.key, record.value.clone()).await.unwrap();
    };
    stream::iter(writes).for_each_concurrent(CREATES_AT_ONCE, create).await;
    started.elapsed()
}
