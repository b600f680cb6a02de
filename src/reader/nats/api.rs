//! JetStream's API, spoken directly: async-nats's wrappers fail on 2.9 and hide error codes.

use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::ErrorCode;
use async_nats::{HeaderMap, Request};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::{Complaint, Kv, unavailable};
use crate::reader::{Result, StoreError};
use crate::util::Failure;

/// A server drops a connection for which it holds 64 MiB.
const BATCH_ROOM_BYTES: usize = 16 << 20;

/// A connection, and the JetStream domain that its requests go to.
#[derive(Clone)]
pub struct Api {
    pub client: async_nats::Client,
    pub domain: Option<Arc<str>>,
    pub(super) complaint: LastComplaint,
    /// In bytes, what its reads may still ask for in large batches.
    pub(super) batch_room: Arc<Semaphore>,
}

/// What the server last said was wrong, and when.
pub(super) type LastComplaint = Arc<Mutex<Option<(Instant, Complaint)>>>;

/// The bucket behind a NATS stream.
pub fn bucket_of(stream: &str) -> &str {
    stream.split_once('_').map_or(stream, |(_, bucket)| bucket)
}

/// A request that JetStream refused.
#[derive(Debug, Deserialize, thiserror::Error)]
#[error("{description} (error {})", err_code.0)]
pub struct ApiError {
    #[serde(default = "no_code")]
    err_code: ErrorCode,
    #[serde(default)]
    description: String,
}

fn no_code() -> ErrorCode {
    ErrorCode(0)
}

impl ApiError {
    pub fn code(&self) -> ErrorCode {
        self.err_code
    }

    /// What the server took for the last sequence, when that was why it refused.
    pub fn last_sequence(&self) -> Option<u64> {
        self.description.strip_prefix("wrong last sequence: ")?.parse().ok()
    }

    pub fn about(self, stream: &str) -> StoreError {
        let bucket = bucket_of(stream);
        match self.err_code {
            ErrorCode::STREAM_NOT_FOUND => StoreError::NoBucket(bucket.to_owned()),
            ErrorCode::STREAM_WRONG_LAST_SEQUENCE
            | ErrorCode::STREAM_WRONG_LAST_SEQUENCE_CONSTANT => StoreError::Conflict(format!(
                "something else wrote to {bucket} ({})",
                self.description
            )),
            _ => StoreError::unavailable(Failure::caused_by(format!("{bucket}: {self}"), self)),
        }
    }
}

#[derive(Deserialize)]
pub struct StreamInfo {
    pub state: StreamCounts,
}

#[derive(Deserialize)]
pub struct StreamCounts {
    pub messages: u64,
    pub bytes: u64,
    pub first_seq: u64,
    pub last_seq: u64,
}

pub enum Wanted<'a> {
    Last(&'a str),
    Next { sequence: u64, filter: &'a str },
}

pub struct RawMessage {
    pub sequence: u64,
    pub subject: String,
    pub is_marker: bool,
    pub value: Bytes,
}

impl RawMessage {
    /// A client marks a deleted or purged key with the first header, and a server's expiry with the second.
    pub const MARKER_HEADERS: [&str; 2] = ["KV-Operation", "Nats-Marker-Reason"];

    pub fn marks(header_value: &str) -> bool {
        header_value.trim() != "PUT"
    }
}

impl Api {
    /// Longer than a cluster needs to answer under load, and short enough to notice a lost leader.
    pub const TIMEOUT: Duration = Duration::from_secs(4);

    pub fn over(client: async_nats::Client, domain: Option<&str>) -> Self {
        let batch_room = Arc::new(Semaphore::new(BATCH_ROOM_BYTES));
        Self { client, domain: domain.map(Into::into), complaint: Arc::default(), batch_room }
    }

    /// What the server has complained of while the last request was waiting.
    pub fn complaint(&self) -> Option<Complaint> {
        let (at, complaint) = self.complaint.lock().clone()?;
        (at.elapsed() < 2 * Self::TIMEOUT).then_some(complaint)
    }

    /// For a request that got no answer.
    pub fn unanswered(&self, mut failure: Failure) -> StoreError {
        failure.message.extend(self.complaint().map(|complaint| format!(" ({complaint})")));
        StoreError::Unavailable(failure)
    }

    pub fn subject(&self, endpoint: &str) -> String {
        match &self.domain {
            Some(domain) => format!("$JS.{domain}.API.{endpoint}"),
            None => format!("$JS.API.{endpoint}"),
        }
    }

    /// What a key's subject starts with when it is written. A leaf node passes no `$KV` subject to another domain.
    pub fn write_prefix(&self, bucket: &Kv) -> String {
        if self.domain.is_some() {
            self.subject(&bucket.key_prefix)
        } else {
            bucket.key_prefix.clone()
        }
    }

    /// Sends any request that JetStream answers with JSON. The inner error is the server's refusal.
    pub async fn exchange<T: DeserializeOwned>(
        &self,
        subject: String,
        headers: Option<HeaderMap>,
        payload: Bytes,
    ) -> Result<Result<T, ApiError>> {
        #[derive(Deserialize)]
        struct Refusal {
            error: Option<ApiError>,
        }
        let mut request = Request::new().payload(payload).timeout(Some(Self::TIMEOUT));
        request.headers = headers;
        let reply = self.client.send_request(subject, request).await.map_err(
            |error| match error.kind() {
                async_nats::RequestErrorKind::NoResponders => {
                    StoreError::unavailable(Failure::caused_by(
                        "nothing answers: JetStream is off or has no leader, or a bucket is gone",
                        error,
                    ))
                }
                _ => self.unanswered(Failure::of(error)),
            },
        )?;
        let unreadable = |error: serde_json::Error| {
            StoreError::unavailable(Failure::caused_by(
                format!("an unreadable reply: {error}"),
                error,
            ))
        };
        match serde_json::from_slice::<Refusal>(&reply.payload).map_err(unreadable)?.error {
            Some(error) => Ok(Err(error)),
            None => serde_json::from_slice(&reply.payload).map(Ok).map_err(unreadable),
        }
    }

    /// Calls `$JS.API.{verb}.{stream}`.
    pub async fn call<T: DeserializeOwned>(
        &self,
        verb: &str,
        stream: &str,
        body: &Value,
    ) -> Result<T> {
        self.attempt(verb, stream, body).await?.map_err(|error| error.about(stream))
    }

    /// The same, for a caller that has a use for some refusals.
    pub async fn attempt<T: DeserializeOwned>(
        &self,
        verb: &str,
        stream: &str,
        body: &Value,
    ) -> Result<Result<T, ApiError>> {
        // Some endpoints refuse any body.
        let body = if body.is_null() { Bytes::new() } else { body.to_string().into() };
        self.exchange(self.subject(&format!("{verb}.{stream}")), None, body).await
    }

    pub async fn stream_info(&self, stream: &str) -> Result<StreamInfo> {
        self.call("STREAM.INFO", stream, &json!({})).await
    }

    /// Asks the stream's leader. A direct get may be answered by a replica that lags.
    pub async fn message(&self, stream: &str, wanted: Wanted<'_>) -> Result<Option<RawMessage>> {
        #[derive(Deserialize)]
        struct Reply {
            message: Stored,
        }
        #[derive(Deserialize)]
        struct Stored {
            subject: String,
            seq: u64,
            #[serde(default)]
            hdrs: String,
            #[serde(default)]
            data: String,
        }
        let body = match wanted {
            Wanted::Last(subject) => json!({ "last_by_subj": subject }),
            Wanted::Next { sequence, filter } => json!({ "seq": sequence, "next_by_subj": filter }),
        };
        let subject = self.subject(&format!("STREAM.MSG.GET.{stream}"));
        let stored = match self.exchange::<Reply>(subject, None, body.to_string().into()).await? {
            Ok(reply) => reply.message,
            Err(error) if error.err_code == ErrorCode::NO_MESSAGE_FOUND => return Ok(None),
            Err(error) => return Err(error.about(stream)),
        };
        let decode = |text: &str| STANDARD.decode(text).map_err(unavailable);
        let is_marker = String::from_utf8_lossy(&decode(&stored.hdrs)?)
            .lines()
            .filter_map(|line| line.split_once(':'))
            .any(|(name, value)| {
                RawMessage::MARKER_HEADERS.contains(&name) && RawMessage::marks(value)
            });
        let value = decode(&stored.data)?.into();
        Ok(Some(RawMessage { sequence: stored.seq, subject: stored.subject, is_marker, value }))
    }
}
