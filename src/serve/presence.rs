//! Shows the service's subscribers to `fuelcast versions list`, which counts each stream's consumers.
//!
//! A consumer for each subscriber would cost NATS what the shared follower saves. So a stream that has subscribers
//! gets one consumer, which says how many it stands for.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::layout::ApiVersion;
use crate::reader::Registry;
use crate::streams;

/// The consumer outlasts a stream's last subscriber by this, since one that polls is back at once.
const LINGER: Duration = Duration::from_secs(1);

/// The number of subscribers of each stream.
pub struct SubscriberCounts(BTreeMap<&'static str, watch::Sender<u64>>);

/// One subscriber, who counts until this is dropped.
pub struct Present(Vec<watch::Sender<u64>>);

impl SubscriberCounts {
    pub fn new() -> Self {
        Self(streams::ALL.iter().map(|stream| (stream.name, watch::Sender::new(0))).collect())
    }

    pub fn enter<'a>(&self, streams: impl Iterator<Item = &'a str>) -> Present {
        let counts: Vec<_> = streams.filter_map(|name| self.0.get(name).cloned()).collect();
        counts.iter().for_each(|count| count.send_modify(|count| *count += 1));
        Present(counts)
    }

    /// Runs until it is dropped.
    pub async fn show(&self, registry: &Registry, version: ApiVersion) {
        let show_one = async |stream: &str, mut count: watch::Receiver<u64>| {
            let reader = registry.reader(version, stream);
            while count.wait_for(|count| *count > 0).await.is_ok() {
                tokio::select! {
                    _ = reader.be_present_for(count.clone()) => return,
                    () = until_deserted(&mut count) => {}
                }
            }
        };
        join_all(self.0.iter().map(|(stream, count)| show_one(stream, count.subscribe()))).await;
    }
}

async fn until_deserted(count: &mut watch::Receiver<u64>) {
    while count.wait_for(|count| *count == 0).await.is_ok() {
        if timeout(LINGER, count.changed()).await.is_err() {
            return;
        }
    }
}

impl Drop for Present {
    fn drop(&mut self) {
        self.0.iter().for_each(|count| count.send_modify(|count| *count -= 1));
    }
}
