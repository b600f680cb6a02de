//! Has the server send a bucket's new messages as they are written.
//!
//! It is a pull consumer that always has one long pull open, which needs no permission beyond those of a read.

use std::time::Duration;

use futures::{FutureExt, StreamExt, stream};
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use super::consumer::Consumer;
use super::{Api, NatsReader, counts, unavailable};
use crate::layout::control;
use crate::reader::{Message, Pushed, Result};

/// The protocol gives several endings of a pull the status 409, and this name to the one that is harmless.
const OUT_OF_BYTES: &str = "Message Size Exceeds MaxBytes";

const PULL_MESSAGES: u64 = 16_384;
const PULL_BYTES: usize = 4 << 20;
const PULL_LIFETIME: Duration = Duration::from_secs(10);
/// The server removes the consumer this long after its last pull, or after its process has died.
const REMOVED_AFTER: Duration = Duration::from_secs(3);

struct Follow {
    reader: NatsReader,
    consumer: Consumer,
    inbox: String,
    replies: async_nats::Subscriber,
    /// The messages and bytes that the open pull may still bring.
    left: (u64, usize),
    /// By then the server has ended the pull, unless it is gone.
    deadline: Instant,
}

pub(super) async fn from(
    reader: &NatsReader,
    sequence: u64,
    is_counted: bool,
) -> Result<Option<Pushed>> {
    let description =
        if is_counted { counts::SUBSCRIPTION_DESCRIPTION } else { counts::READ_DESCRIPTION };
    let mut config = json!({
        "description": description,
        "inactive_threshold": REMOVED_AFTER.as_nanos() as u64,
    });
    let filter = reader.filter();
    if let Some(filter) = &filter {
        config["filter_subjects"] = json!([filter, reader.control_prefix.clone() + control::STATE]);
    }
    let Some((consumer, taken)) = Consumer::create(reader, sequence, config).await? else {
        return Ok(None);
    };
    // 2.9 ignores them. Sending every record would cost it more than being asked does.
    if filter.is_some() && taken["filter_subjects"].is_null() {
        return Ok(None);
    }
    let inbox = reader.api.client.new_inbox();
    let replies = reader.api.client.subscribe(inbox.clone()).await.map_err(unavailable)?;
    let (reader, deadline) = (reader.clone(), Instant::now());
    let follow = Follow { reader, consumer, inbox, replies, left: (0, 0), deadline };
    let messages = stream::unfold(follow, async |mut follow| Some((follow.next().await?, follow)));
    Ok(Some(Pushed { messages: messages.boxed(), is_filtered: filter.is_some() }))
}

impl Follow {
    /// `None` once a message may have been missed.
    async fn next(&mut self) -> Option<Message> {
        loop {
            // The server sends no status after a pull that meets either limit exactly.
            if self.left.0 == 0 || self.left.1 == 0 {
                let messages = PULL_MESSAGES.min(self.consumer.max_batch);
                let expires = PULL_LIFETIME.as_nanos() as u64;
                let request =
                    json!({ "batch": messages, "max_bytes": PULL_BYTES, "expires": expires });
                self.consumer.pull(self.inbox.clone(), &request).await.ok()?;
                self.left = (messages, PULL_BYTES);
                self.deadline = Instant::now() + PULL_LIFETIME + Api::TIMEOUT;
            }
            let reply = match self.replies.next().now_or_never() {
                Some(reply) => reply?,
                None => timeout_at(self.deadline, self.replies.next()).await.ok()??,
            };
            if reply.status.is_none() {
                self.left = (self.left.0 - 1, self.left.1.saturating_sub(reply.length));
                return self.consumer.take(reply, &self.reader).map(|(message, _)| message);
            }
            let has_run_out = reply.status == Some(async_nats::StatusCode::TIMEOUT)
                || (self.left.1 < PULL_BYTES && reply.description? == OUT_OF_BYTES);
            self.left = has_run_out.then_some((0, 0))?;
        }
    }
}
