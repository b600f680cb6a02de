//! Who reads a bucket: how a subscription shows itself, and how its readers and keys are counted.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Duration, sleep, timeout};

use super::consumer::Consumer;
use super::{NatsReader, unavailable};
use crate::layout::control;
use crate::reader::Result;
use crate::util::unique_name;

/// Marks the consumers that stand for nobody: those of single reads, and that of the service's shared follower.
pub const READ_DESCRIPTION: &str = "fuelcast read";

/// A subscription has one such consumer of each of its streams, wherever it stands.
pub const SUBSCRIPTION_DESCRIPTION: &str = "fuelcast subscription";

/// A server forgets the consumer when it restarts.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(10);
/// The least time between two updates of the number that a consumer stands for.
const UPDATE_PAUSE: Duration = Duration::from_millis(500);
const REMOVED_AFTER: Duration = Duration::from_secs(2);

impl NatsReader {
    /// Keeps a consumer that gets no messages, until this is dropped or its process dies.
    pub async fn be_present(&self) -> Result<()> {
        let one = watch::Sender::new(1);
        self.be_present_for(one.subscribe()).await
    }

    /// The same for a changing number of subscriptions, which the consumer has at the end of its description.
    pub async fn be_present_for(&self, mut count: watch::Receiver<u64>) -> Result<()> {
        let (inbox, name) = (self.api.client.new_inbox(), format!("fuelcast-{}", unique_name()));
        let _interest = self.api.client.subscribe(inbox.clone()).await.map_err(unavailable)?;
        let mut request = json!({
            "stream_name": self.data.stream,
            "config": {
                "name": name,
                "deliver_subject": inbox,
                "deliver_policy": "new",
                "filter_subject": format!("{}{}", self.control_prefix, control::PRESENCE),
                "ack_policy": "none",
                "mem_storage": true,
                "num_replicas": 1,
                "inactive_threshold": REMOVED_AFTER.as_nanos() as u64,
            },
        });
        let consumer = format!("{}.{name}", self.data.stream);
        let _removal = Consumer::named(self.api.clone(), self.data.stream.clone(), name);
        loop {
            request["config"]["description"] = match *count.borrow_and_update() {
                1 => SUBSCRIPTION_DESCRIPTION.into(),
                count => format!("{SUBSCRIPTION_DESCRIPTION} for {count}").into(),
            };
            if let Err(error) =
                self.api.call::<IgnoredAny>("CONSUMER.CREATE", &consumer, &request).await
            {
                tracing::debug!("the subscription is not counted: {error}");
            }
            sleep(UPDATE_PAUSE).await;
            let _ = timeout(RENEWAL_INTERVAL, count.changed()).await;
        }
    }

    /// Subscriptions, and the consumers of plain NATS clients.
    pub async fn count_consumers(&self) -> Result<u64> {
        #[derive(Deserialize)]
        struct Page {
            total: usize,
            consumers: Option<Vec<Value>>,
        }
        let (mut offset, mut count) = (0, 0);
        loop {
            let page: Page = self
                .api
                .call("CONSUMER.LIST", &self.data.stream, &json!({ "offset": offset }))
                .await?;
            let listed = page.consumers.unwrap_or_default();
            count += listed.iter().map(stands_for).sum::<u64>();
            offset += listed.len();
            if listed.is_empty() || offset >= page.total {
                return Ok(count);
            }
        }
    }

    /// Records and delete markers.
    pub async fn count_keys(&self) -> Result<u64> {
        #[derive(Deserialize)]
        struct Counted {
            /// The subjects that match. With an offset beyond them, none is listed.
            #[serde(default)]
            total: u64,
            state: super::api::StreamCounts,
        }
        let request =
            json!({ "subjects_filter": format!("{}>", self.control_prefix), "offset": i32::MAX });
        let Counted { total, state } =
            self.api.call("STREAM.INFO", &self.data.stream, &request).await?;
        Ok(state.messages.saturating_sub(total))
    }
}

/// How many subscriptions a listed consumer counts as.
fn stands_for(consumer: &Value) -> u64 {
    match consumer["config"]["description"].as_str().unwrap_or_default() {
        READ_DESCRIPTION => 0,
        description => {
            let count = description.strip_prefix(SUBSCRIPTION_DESCRIPTION);
            let count = count.and_then(|rest| rest.strip_prefix(" for ")?.parse::<u32>().ok());
            count.map_or(1, u64::from)
        }
    }
}
