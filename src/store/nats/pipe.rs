//! Pipelined writes over core NATS, with one inbox for all their acknowledgements.

use async_nats::header::NATS_EXPECTED_LAST_SEQUENCE;
use async_nats::{HeaderMap, Subject, Subscriber};
use async_trait::async_trait;
use bytes::Bytes;

use serde::Deserialize;

use super::unavailable;

use crate::reader::nats::{ApiError, NatsReader, next_reply};
use crate::reader::{Kind, Message, Result, StreamReader};
use crate::store::Pipe;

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
}

impl NatsPipe {
    pub async fn open(reader: NatsReader) -> Result<Self> {
        let inbox = Subject::from(reader.api.client.new_inbox());
        let answers = reader.api.client.subscribe(inbox.clone()).await.map_err(unavailable)?;
        Ok(Self {
            key_prefix: reader.api.write_prefix(&reader.data),
            reader,
            inbox,
            answers,
            skew: 0,
            sent: 0,
            first_write: None,
        })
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
        let mut headers = HeaderMap::new();
        headers.insert(NATS_EXPECTED_LAST_SEQUENCE, (sequence - 1 + self.skew).to_string());
        if kind == Kind::Marker {
            // Never PURGE: on 2.9 it makes lagging consumers skip other keys.
            headers.insert("KV-Operation", "DEL");
        }
        let prefix =
            if kind == Kind::Control { &self.reader.control_prefix } else { &self.key_prefix };
        let (client, subject) = (&self.reader.api.client, [prefix, name].concat());
        let sent =
            client.publish_with_reply_and_headers(subject, self.inbox.clone(), headers, value);
        sent.await.map_err(unavailable)
    }

    async fn acknowledged(&mut self) -> Result<u64> {
        loop {
            let Some(answer) =
                next_reply(&mut self.answers).await.filter(|answer| answer.status.is_none())
            else {
                return Err(self.reader.api.unanswered(
                    format!("{} did not acknowledge a write", self.reader.data.stream).into(),
                ));
            };
            let Acknowledgement { seq, error } =
                serde_json::from_slice(&answer.payload).map_err(unavailable)?;
            let Some(refusal) = error else { return Ok(seq) };
            // Boxed, or every call would allocate room for it.
            if !Box::pin(self.resend_with_skew(&refusal)).await? {
                return Err(refusal.about(&self.reader.data.stream));
            }
        }
    }
}
