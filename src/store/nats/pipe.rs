//! Pipelined writes over core NATS, with one inbox for all their acknowledgements.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_nats::header::NATS_EXPECTED_LAST_SEQUENCE;
use async_nats::{HeaderMap, Subject, Subscriber};
use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::time::Instant;

use super::unavailable;
use crate::layout::{WINDOW, unique_name};
use crate::reader::nats::{Api, ApiError, NatsReader, next_reply};
use crate::reader::{Kind, Message, Result, StoreError, StreamReader};
use crate::store::Pipe;

/// Two batches fill the window, so that the server always has one to work on.
const MAX_BATCH_WRITES: usize = WINDOW as usize / 2;
const MAX_BATCH_BYTES: usize = 1 << 20;
/// Fewer are quicker one by one.
const MIN_BATCH_WRITES: usize = 16;
/// A server's limits may refuse every batch, so after a refusal writes go one by one for this long.
const BATCH_PAUSE: Duration = Duration::from_secs(600);

/// When a bucket last refused a batch. It outlives the pipe.
pub type BatchRefusal = Arc<Mutex<Option<Instant>>>;

/// Older servers have atomic batches too, but the fence is tested with them only from this one on.
pub fn has_batches(api: &Api) -> bool {
    api.client.is_server_compatible(2, 15, 0)
}

#[derive(Deserialize)]
pub struct Acknowledgement {
    #[serde(default)]
    pub seq: u64,
    error: Option<ApiError>,
}

pub struct NatsPipe {
    reader: NatsReader,
    key_prefix: String,
    inbox: Subject,
    answers: Subscriber,
    /// How far the counter that the server checks is ahead of the stream's real last sequence.
    ///
    /// nats-server 2.10 counts a write that it refuses for a full account, until it is restarted.
    skew: u64,
    sent: u64,
    first_write: Option<Message>,
    /// Whether writes are gathered into atomic batches, of which only the first write names its sequence.
    batches: bool,
    batch_refusal: BatchRefusal,
    gathered: Vec<Message>,
    gathered_bytes: usize,
    /// How many writes each answer that is awaited stands for.
    awaited: VecDeque<u64>,
    /// Sequences that are stored, and not yet reported.
    stored: Range<u64>,
}

impl NatsPipe {
    pub async fn open(reader: NatsReader, batch_refusal: BatchRefusal) -> Result<Self> {
        let inbox = Subject::from(reader.api.client.new_inbox());
        let answers = reader.api.client.subscribe(inbox.clone()).await.map_err(unavailable)?;
        let config = reader.api.stream_info(&reader.data.stream).await?.config;
        let can_batch = has_batches(&reader.api)
            && batch_refusal.lock().is_none_or(|at| at.elapsed() > BATCH_PAUSE);
        Ok(Self {
            key_prefix: reader.api.write_prefix(&reader.data),
            reader,
            inbox,
            answers,
            skew: 0,
            sent: 0,
            first_write: None,
            // On a lone server, batches are slower.
            batches: config["allow_atomic"] == true
                && config["num_replicas"].as_u64() > Some(1)
                && can_batch,
            batch_refusal,
            gathered: Vec::new(),
            gathered_bytes: 0,
            awaited: VecDeque::new(),
            stored: 0..0,
        })
    }

    /// `is_answered` is false for all but the last write of a batch.
    async fn publish(
        &self,
        kind: Kind,
        name: &str,
        value: Bytes,
        mut headers: HeaderMap,
        is_answered: bool,
    ) -> Result<()> {
        if kind == Kind::Marker {
            // Never PURGE: on 2.9 it makes lagging consumers skip other keys.
            headers.insert("KV-Operation", "DEL");
        }
        let prefix =
            if kind == Kind::Control { &self.reader.control_prefix } else { &self.key_prefix };
        let (client, subject) = (&self.reader.api.client, [prefix, name].concat());
        match is_answered {
            true => {
                client
                    .publish_with_reply_and_headers(subject, self.inbox.clone(), headers, value)
                    .await
            }
            false => client.publish_with_headers(subject, headers, value).await,
        }
        .map_err(unavailable)
    }

    fn expecting(&self, sequence: u64) -> HeaderMap {
        let mut headers = HeaderMap::new();
        headers.insert(NATS_EXPECTED_LAST_SEQUENCE, (sequence - 1 + self.skew).to_string());
        headers
    }

    async fn send_alone(
        &mut self,
        sequence: u64,
        kind: Kind,
        name: &str,
        value: Bytes,
    ) -> Result<()> {
        self.awaited.push_back(1);
        self.publish(kind, name, value, self.expecting(sequence), true).await
    }

    /// A batch is stored whole and in a row, or not at all, so it passes the fence as its writes would.
    async fn send_gathered(&mut self) -> Result<()> {
        let (gathered, id) = (std::mem::take(&mut self.gathered), unique_name());
        let count = gathered.len();
        self.gathered_bytes = 0;
        for (number, Message { sequence, kind, name, value }) in (1..).zip(gathered) {
            if count < MIN_BATCH_WRITES {
                self.send_alone(sequence, kind, &name, value).await?;
                continue;
            }
            let mut headers = if number == 1 { self.expecting(sequence) } else { HeaderMap::new() };
            headers.insert("Nats-Batch-Id", id.as_str());
            headers.insert("Nats-Batch-Sequence", number.to_string());
            if number == count {
                headers.insert("Nats-Batch-Commit", "1");
                self.awaited.push_back(count as u64);
            }
            self.publish(kind, &name, value, headers, number == count).await?;
        }
        Ok(())
    }

    /// Sends a lone first write again, if it was refused although nothing else has been stored.
    async fn resend_with_skew(&mut self, refusal: &ApiError) -> Result<bool> {
        let (Some(write), Some(counted)) = (self.first_write.take(), refusal.last_sequence())
        else {
            return Ok(false);
        };
        let is_skewed =
            counted >= write.sequence && self.reader.span().await?.last + 1 == write.sequence;
        if is_skewed {
            self.skew = counted + 1 - write.sequence;
            self.send(write.sequence, write.kind, &write.name, write.value).await?;
        }
        Ok(is_skewed)
    }
}

#[async_trait]
impl Pipe for NatsPipe {
    async fn send(&mut self, sequence: u64, kind: Kind, name: &str, value: Bytes) -> Result<()> {
        self.sent += 1;
        self.first_write = (self.sent == 1).then(|| Message {
            sequence,
            kind,
            name: name.to_owned(),
            value: value.clone(),
        });
        if !self.batches {
            return self.send_alone(sequence, kind, name, value).await;
        }
        self.gathered_bytes += value.len();
        self.gathered.push(Message { sequence, kind, name: name.to_owned(), value });
        if self.gathered.len() >= MAX_BATCH_WRITES || self.gathered_bytes >= MAX_BATCH_BYTES {
            self.send_gathered().await?;
        }
        Ok(())
    }

    async fn acknowledged(&mut self) -> Result<u64> {
        loop {
            if let Some(sequence) = self.stored.next() {
                return Ok(sequence);
            }
            if !self.gathered.is_empty() {
                self.send_gathered().await?;
            }
            let Some(answer) =
                next_reply(&mut self.answers).await.filter(|answer| answer.status.is_none())
            else {
                return Err(StoreError::Unavailable(format!(
                    "{} did not acknowledge a write",
                    self.reader.data.stream
                )));
            };
            let writes = self.awaited.pop_front().unwrap_or(1);
            match serde_json::from_slice(&answer.payload).map_err(unavailable)? {
                Acknowledgement { error: Some(error), .. }
                    if self.resend_with_skew(&error).await? => {}
                Acknowledgement { error: Some(error), .. } => {
                    let error = error.about(&self.reader.data.stream);
                    if writes > 1 && !matches!(error, StoreError::Conflict(_)) {
                        *self.batch_refusal.lock() = Some(Instant::now());
                    }
                    return Err(error);
                }
                Acknowledgement { seq, .. } => {
                    self.stored = seq.saturating_sub(writes - 1)..seq.saturating_add(1)
                }
            }
        }
    }
}
