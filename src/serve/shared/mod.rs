//! What lets many requests cost NATS little: for each stream, one follower of its tip and one index of its keys.
//!
//! Subscriptions and pages run the client's own code above both. Each starts when it is first needed.

mod index;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_nats::connection::State;
use futures::future::join_all;
use tokio::task::JoinSet;
use tokio::time::timeout;

use self::index::KeyIndex;
use crate::archive::LocalArchives;
use crate::batches::Broadcast;
use crate::client::{Client, SharedStream, follow_for_all};
use crate::layout::ApiVersion;
use crate::reader::Registry;
use crate::streams;
use crate::streams::records::{Input, Output, Record, Transaction};
use crate::values::Height;

/// It leaves a request the time for its own search.
const MAX_WAIT_FOR_INDEXES: Duration = Duration::from_secs(10);

pub struct Streams {
    pub client: Client,
    shared: Arc<BTreeMap<&'static str, SharedStream>>,
    /// Those of the streams that a wallet's page searches.
    wallet_indexes: Vec<Arc<KeyIndex>>,
    connection: async_nats::Client,
}

impl Streams {
    /// It works for as long as `tasks` run.
    pub fn new(
        registry: &Registry,
        version: ApiVersion,
        archives: Option<&LocalArchives>,
        tasks: &mut JoinSet<()>,
    ) -> Self {
        let (mut shared, mut wallet_indexes) = (BTreeMap::new(), Vec::new());
        for stream in streams::ALL {
            let index = KeyIndex::new(Arc::new(registry.reader(version, stream.name)));
            let (reader, broadcast) = (index.reader(), Arc::<Broadcast>::default());
            let archive = archives.and_then(|all| all.of(stream.name));
            if [Input::STREAM, Output::STREAM, Transaction::STREAM].contains(&stream.name) {
                wallet_indexes.push(index.clone());
            }
            tasks.spawn(index.follow());
            shared.insert(stream.name, SharedStream { archive, reader, broadcast });
        }
        let shared = Arc::new(shared);
        let client = Client::through(registry, version, shared.clone());
        for stream in streams::ALL {
            let mut source = client.source(stream.name, Default::default(), stream.order);
            if let Some(broadcast) = source.broadcast.take() {
                tasks.spawn(follow_for_all(source, broadcast));
            }
        }
        let connection = registry.api.client.clone();
        Self { client, shared, wallet_indexes, connection }
    }

    /// Waits until a wallet's page can use the indexes. Without them it would read the same keys as they do, run out
    /// of time, and come back empty.
    pub async fn index_wallets(&self) {
        let build = join_all(self.wallet_indexes.iter().map(|index| index.build()));
        let _ = timeout(MAX_WAIT_FOR_INDEXES, build).await;
    }

    pub fn is_connected(&self) -> bool {
        self.connection.connection_state() == State::Connected
    }

    /// Whether one of these streams has `height` below its window.
    pub fn is_archived<'a>(&self, streams: impl Iterator<Item = &'a str>, height: Height) -> bool {
        streams.filter_map(|name| self.shared.get(name)).any(|it| it.broadcast.is_archived(height))
    }

    /// Whether all of these streams have `height`, and one of their followers no longer keeps it in memory.
    pub fn is_history<'a>(&self, streams: impl Iterator<Item = &'a str>, height: Height) -> bool {
        let all = streams.filter_map(|name| self.shared.get(name)?.broadcast.in_memory());
        let in_all = all.reduce(|one, other| one.start.max(other.start)..one.end.min(other.end));
        in_all.is_some_and(|kept| height < kept.start.min(kept.end))
    }
}
