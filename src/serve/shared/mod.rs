//! What lets many requests cost NATS little: for each stream, one follower of its tip and one index of its keys.
//!
//! Both stand behind [`StreamReader`], so subscriptions and pages run the client's own code. Each starts when
//! it is first needed.

mod index;
mod recent;
mod tip;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_nats::connection::State;
use tokio::task::JoinSet;

use self::index::KeyIndex;
use self::tip::Tip;
use crate::client::Client;
use crate::layout::ApiVersion;
use crate::reader::{Registry, StreamReader};
use crate::state::{History, StreamState};
use crate::streams;
use crate::values::Height;

pub struct Streams {
    /// Reads the newest state for each request.
    pub for_pages: Client,
    pub for_subscribers: Client,
    tips: Arc<BTreeMap<&'static str, Arc<Tip>>>,
    connection: async_nats::Client,
}

impl Streams {
    /// It works for as long as `tasks` run.
    pub fn new(registry: &Registry, version: ApiVersion, tasks: &mut JoinSet<()>) -> Self {
        let (mut indexes, mut tips) = (BTreeMap::new(), BTreeMap::new());
        for stream in streams::ALL {
            let nats = registry.reader(version, stream.name);
            let index = KeyIndex::new(Arc::new(nats.clone()));
            let tip = Tip::new(index.reader());
            tasks.spawn(index.clone().follow());
            tasks.spawn(tip.clone().follow(async move { drop(nats.be_present().await) }));
            indexes.insert(stream.name, index);
            tips.insert(stream.name, tip);
        }
        let tips = Arc::new(tips);
        let shared_tips = tips.clone();
        let indexed = move |name: &str| indexes.get(name).map(KeyIndex::reader);
        let at_tip = move |name: &str| -> Option<Arc<dyn StreamReader>> {
            shared_tips.get(name).map(Tip::reader)
        };
        Self {
            for_pages: Client::through(registry, version, Arc::new(indexed)),
            for_subscribers: Client::through(registry, version, Arc::new(at_tip)),
            tips,
            connection: registry.api.client.clone(),
        }
    }

    pub fn is_connected(&self) -> bool {
        self.connection.connection_state() == State::Connected
    }

    /// The lowest height that one of these streams lacks, as far as their followers know.
    pub fn next_block<'a>(&self, streams: impl Iterator<Item = &'a str>) -> Height {
        streams.filter_map(|name| self.tips.get(name)?.next_block()).min().unwrap_or(0)
    }
}

fn history_of(state: Option<&StreamState>) -> History {
    state.map(StreamState::history).unwrap_or_default()
}
