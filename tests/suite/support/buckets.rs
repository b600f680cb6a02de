//! The buckets as a plain NATS client sees them, with none of fuelcast's own reading code.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, pull};
use async_nats::jetstream::{self, kv};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio_util::task::AbortOnDropHandle;

use super::{until, until_true};

pub type Contents = BTreeMap<String, String>;

/// A record, or with no value a delete marker.
#[derive(Clone, Debug, PartialEq)]
pub struct Stored {
    pub revision: u64,
    pub key: String,
    pub value: Option<String>,
}

impl Stored {
    fn of(message: &async_nats::Message, revision: u64) -> Self {
        let is_marker =
            message.headers.as_ref().is_some_and(|headers| headers.get("KV-Operation").is_some());
        Self {
            revision,
            key: message.subject.splitn(3, '.').nth(2).unwrap().to_owned(),
            value: (!is_marker).then(|| String::from_utf8_lossy(&message.payload).into_owned()),
        }
    }

    pub fn height(&self) -> u32 {
        height(&self.key)
    }
}

pub fn height(key: &str) -> u32 {
    key.split('.').next().unwrap().parse().unwrap()
}

#[derive(Clone)]
pub struct Buckets {
    pub client: async_nats::Client,
    pub jetstream: jetstream::Context,
    pub suffix: &'static str,
}

impl Buckets {
    pub async fn connect(urls: &str) -> Self {
        let options = async_nats::ConnectOptions::new()
            .reconnect_delay_callback(|_| Duration::from_millis(20));
        let client = options.connect(urls.split(',').collect::<Vec<_>>()).await.unwrap();
        Self { jetstream: jetstream::new(client.clone()), client, suffix: "0_1" }
    }

    pub fn name(&self, bucket: &str) -> String {
        format!("fuel_{bucket}_{}", self.suffix)
    }

    pub async fn kv(&self, bucket: &str) -> kv::Store {
        until(bucket, async || self.jetstream.get_key_value(self.name(bucket)).await.ok()).await
    }

    /// From the leader; `None` also while NATS cannot answer.
    pub async fn json(&self, bucket: &str, key: &str) -> Option<Value> {
        self.json_in(&self.name(bucket), key).await
    }

    async fn json_in(&self, name: &str, key: &str) -> Option<Value> {
        // Asking a stream that is just being created for a message can crash nats-server 2.9.10.
        let stream = self
            .jetstream
            .get_stream(format!("KV_{name}"))
            .await
            .ok()
            .filter(|stream| stream.cached_info().state.messages > 0)?;
        let message =
            stream.get_last_raw_message_by_subject(&format!("$KV.{name}.{key}")).await.ok()?;
        serde_json::from_slice(&message.payload).ok()
    }

    /// A key of the versions bucket; null if there is none.
    pub async fn versions(&self, key: &str) -> Value {
        self.json_in("fuel_versions", key).await.unwrap_or_default()
    }

    pub async fn version_becomes(&self, suffix: &str, status: &str) {
        until_true(&format!("{suffix} {status}"), async || {
            self.versions(suffix).await["status"] == status
        })
        .await;
    }

    /// The names of all NATS streams, sorted.
    pub async fn nats_streams(&self) -> Vec<String> {
        let mut names: Vec<String> = self.jetstream.stream_names().try_collect().await.unwrap();
        names.sort();
        names
    }

    pub async fn config(&self, nats_stream: &str) -> Value {
        let info: Value =
            self.jetstream.request(format!("STREAM.INFO.{nats_stream}"), &json!({})).await.unwrap();
        info["config"].clone()
    }

    /// Changes one setting, as an operator would.
    pub async fn reconfigure(&self, nats_stream: &str, setting: &str, value: Value) {
        let mut config = self.config(nats_stream).await;
        config[setting] = value.clone();
        let updated: Value =
            self.jetstream.request(format!("STREAM.UPDATE.{nats_stream}"), &config).await.unwrap();
        assert_eq!(updated["config"][setting], value, "{updated}");
    }

    pub async fn state(&self, stream: &str) -> Value {
        let subject = format!("fuelcast.{}.state", self.name(stream));
        let message = self.kv(stream).await.stream.get_last_raw_message_by_subject(&subject).await;
        serde_json::from_slice(&message.unwrap().payload).unwrap()
    }

    pub async fn replace_state(&self, stream: &str, value: String) {
        let subject = format!("fuelcast.{}.state", self.name(stream));
        self.jetstream.publish(subject, value.into()).await.unwrap().await.unwrap();
    }

    pub async fn replace_checkpoint(&self, stream: &str, value: String) {
        self.kv("checkpoints")
            .await
            .put(format!("last_published.{stream}"), value.into())
            .await
            .unwrap();
    }

    /// Null if there is none.
    pub async fn checkpoint(&self, stream: &str) -> Value {
        self.json("checkpoints", &format!("last_published.{stream}")).await.unwrap_or_default()
    }

    pub async fn checkpoint_where(
        &self,
        stream: &str,
        what: &str,
        holds: impl Fn(&Value) -> bool,
    ) -> Value {
        until(&format!("{stream} {what}"), async || {
            Some(self.checkpoint(stream).await).filter(&holds)
        })
        .await
    }

    /// What the stream's owner last said of it.
    pub async fn lease(&self, stream: &str) -> Value {
        self.json("checkpoints", &format!("lease.{stream}")).await.unwrap_or_default()
    }

    pub async fn status_says(&self, stream: &str, text: &str) {
        let says = async || self.lease(stream).await["status"].to_string().contains(text);
        until_true(&format!("{text:?} in the status of {stream}"), says).await;
    }

    pub async fn changelog(&self, stream: &str) -> Vec<Value> {
        let mut entries = Vec::new();
        while let Some(entry) =
            self.json("changelog", &format!("{stream}.{}", entries.len() + 1)).await
        {
            entries.push(entry);
        }
        entries
    }

    /// Waits for a changelog entry to finish, and for the checkpoint to let go of its job.
    pub async fn finished(&self, stream: &str, number: u64) -> Value {
        let key = format!("{stream}.{number}");
        let finished = async || {
            self.json("changelog", &key).await.filter(|entry| entry["state"] == "finished")
        };
        let entry = until(&format!("{key} to finish"), finished).await;
        self.checkpoint_where(stream, "without a job", |at| {
            at["changelog"].as_u64() >= Some(number) && at["republish"].is_null()
        })
        .await;
        entry
    }

    pub async fn last_sequence(&self, bucket: &str) -> u64 {
        self.kv(bucket).await.stream.get_info().await.unwrap().state.last_sequence
    }

    /// The records and markers whose keys match, in order of revision.
    pub async fn matching(&self, bucket: &str, filter: &str) -> Vec<Stored> {
        let read = async || {
            let config = pull::Config {
                filter_subject: format!("$KV.{}.{filter}", self.name(bucket)),
                ack_policy: AckPolicy::None,
                ..Default::default()
            };
            let consumer = self
                .jetstream
                .create_consumer_on_stream(config, format!("KV_{}", self.name(bucket)))
                .await
                .ok()?;
            let count = consumer.cached_info().num_pending as usize;
            let messages = consumer.messages().await.ok()?.take(count);
            let stored = messages
                .map_ok(|message| Stored::of(&message, message.info().unwrap().stream_sequence));
            // A message that is replaced during the read never comes.
            tokio::time::timeout(Duration::from_secs(10), stored.try_collect()).await.ok()?.ok()
        };
        until(&format!("a read of {bucket}"), read).await
    }

    pub async fn stored(&self, bucket: &str) -> Vec<Stored> {
        self.matching(bucket, ">").await
    }

    pub async fn contents(&self, bucket: &str) -> Contents {
        self.stored(bucket)
            .await
            .into_iter()
            .filter_map(|stored| Some((stored.key, stored.value?)))
            .collect()
    }

    pub async fn object(&self, name: &str) -> Option<Vec<u8>> {
        let store = self.jetstream.get_object_store(self.name("overflow")).await.ok()?;
        let mut bytes = Vec::new();
        store.get(name).await.ok()?.read_to_end(&mut bytes).await.ok()?;
        Some(bytes)
    }

    /// Every write that is sent to a bucket from now on, stored or not.
    pub async fn record_writes(&self, bucket: &str) -> Writes {
        let mut subscription =
            self.client.subscribe(format!("$KV.{}.>", self.name(bucket))).await.unwrap();
        self.client.flush().await.unwrap();
        let seen = Arc::new(Mutex::new(Vec::new()));
        let sink = seen.clone();
        let task = tokio::spawn(async move {
            while let Some(message) = subscription.next().await {
                sink.lock().push(Stored::of(&message, 0));
            }
        });
        Writes { seen, _task: AbortOnDropHandle::new(task) }
    }
}

pub struct Writes {
    seen: Arc<Mutex<Vec<Stored>>>,
    _task: AbortOnDropHandle<()>,
}

impl Writes {
    pub fn seen(&self) -> Vec<Stored> {
        self.seen.lock().clone()
    }

    pub async fn reach(&self, count: usize) {
        let deadline = std::time::Instant::now() + super::PATIENCE;
        // Without `until`'s pause, so that a test can strike in the middle of a burst.
        while self.seen.lock().len() < count {
            assert!(std::time::Instant::now() < deadline, "gave up waiting for {count} writes");
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }
}
