//! A pull consumer of a data bucket, which notices a message that was dropped on its way.

use async_nats::HeaderMap;
use async_nats::jetstream::ErrorCode;
use serde::Deserialize;
use serde_json::Value;

use super::{Api, NatsReader, RawMessage, unavailable};
use crate::reader::{Message, Result};

pub(super) struct Consumer {
    api: Api,
    stream: String,
    name: String,
    /// A server can limit the messages of one pull.
    pub max_batch: u64,
    delivered: u64,
}

impl Consumer {
    /// Also returns `config` as the server has taken it. `None` if the bucket or the account has all the
    /// consumers that it may.
    pub async fn create(
        reader: &NatsReader,
        start: u64,
        mut config: Value,
    ) -> Result<Option<(Self, Value)>> {
        #[derive(Deserialize)]
        struct Created {
            name: String,
            config: Value,
        }
        config["deliver_policy"] = "by_start_sequence".into();
        config["opt_start_seq"] = start.into();
        config["ack_policy"] = "none".into();
        config["mem_storage"] = true.into();
        config["num_replicas"] = 1.into();
        let stream = reader.data.stream.clone();
        let request = serde_json::json!({ "stream_name": stream, "config": config });
        let Created { name, config } =
            match reader.api.attempt("CONSUMER.CREATE", &stream, &request).await? {
                Err(refusal) if refusal.code() == ErrorCode::MAXIMUM_CONSUMERS_LIMIT => {
                    return Ok(None);
                }
                created => created.map_err(|refusal| refusal.about(&stream))?,
            };
        let max_batch = config["max_batch"].as_u64().filter(|limit| *limit > 0).unwrap_or(u64::MAX);
        Ok(Some((Self { api: reader.api.clone(), stream, name, max_batch, delivered: 0 }, config)))
    }

    pub async fn pull(&self, inbox: String, request: &Value) -> Result<()> {
        let subject = self.api.subject(&format!("CONSUMER.MSG.NEXT.{}.{}", self.stream, self.name));
        let pull = self.api.client.publish_with_reply(subject, inbox, request.to_string().into());
        pull.await.map_err(unavailable)
    }

    /// The message in a reply, and how many more the consumer has. `None` if it is not the next one.
    pub fn take(
        &mut self,
        reply: async_nats::Message,
        reader: &NatsReader,
    ) -> Option<(Message, u64)> {
        let delivery = Delivery::of(&reply).filter(|next| next.number == self.delivered + 1)?;
        self.delivered = delivery.number;
        let mut headers = reply.headers.iter().flat_map(HeaderMap::iter);
        let is_marker = headers.any(|(name, values)| {
            RawMessage::MARKER_HEADERS.contains(&name.as_ref())
                && values.iter().any(|value| RawMessage::marks(value.as_str()))
        });
        let (sequence, subject) = (delivery.sequence, reply.subject.as_str().to_owned());
        let raw = RawMessage { sequence, is_marker, subject, value: reply.payload };
        Some((reader.message(raw), delivery.pending))
    }

    /// Removes a consumer when it is dropped.
    pub fn named(api: Api, stream: String, name: String) -> Self {
        Self { api, stream, name, max_batch: u64::MAX, delivered: 0 }
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        let subject = self.api.subject(&format!("CONSUMER.DELETE.{}.{}", self.stream, self.name));
        let client = self.api.client.clone();
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            // A courtesy: the consumer expires anyway.
            runtime.spawn(async move { client.request(subject, "".into()).await });
        }
    }
}

/// What a delivered message's reply subject says of it.
struct Delivery {
    sequence: u64,
    /// Counts this consumer's deliveries, so a gap shows a dropped one.
    number: u64,
    pending: u64,
}

impl Delivery {
    fn of(message: &async_nats::Message) -> Option<Self> {
        let subject = message.reply.as_ref()?.as_bytes();
        let dots = subject.iter().filter(|byte| **byte == b'.').count();
        // The longer form has a domain and an account before the stream's name, and may have more at its end.
        let mut tokens = subject.rsplit(|byte| *byte == b'.').skip(dots.saturating_sub(10));
        let mut number = |skipped| {
            tokens.nth(skipped)?.iter().try_fold(0_u64, |number, digit| {
                number.checked_mul(10)?.checked_add(char::from(*digit).to_digit(10)?.into())
            })
        };
        Some(Self { pending: number(0)?, number: number(1)?, sequence: number(0)? })
    }
}
