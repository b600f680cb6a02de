//! Which chain a node is on, when an upgrade can change a chain's id.
//!
//! A deployment keeps the id that it began with, in its buckets, its archive and its DApps' cursors. A node
//! that names another is on the same chain if some version of its consensus parameters has the deployment's.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use parking_lot::Mutex;

use super::endpoint::{Endpoint, RequestError, RequestKind};
use super::{query, wire};

/// How many versions of the parameters are looked at, from the newest down. Mainnet has had about a dozen.
const MAX_VERSIONS: usize = 256;

#[derive(Default)]
pub struct ChainIds {
    /// The buckets', or else that of the first node which answers.
    held: OnceLock<u64>,
    /// The archive's, which new buckets take if the chain has had it.
    pub preferred: OnceLock<u64>,
    /// The other ids that the held chain has had.
    others: Mutex<Vec<u64>>,
    /// By a node's name and newest version, the ids that it has named.
    histories: Mutex<BTreeMap<String, (u32, Vec<u64>)>>,
}

impl ChainIds {
    /// Only the first call counts.
    pub fn hold(&self, chain_id: u64) -> u64 {
        *self.held.get_or_init(|| chain_id)
    }

    /// All that the chain is known to have had.
    pub fn all(&self) -> Vec<u64> {
        self.others.lock().iter().chain(self.held.get()).copied().collect()
    }

    /// The held id, and whether a node that says `found` is on that chain.
    pub async fn compare(&self, node: &Endpoint, found: u64) -> Result<(u64, bool), RequestError> {
        let first = match self.preferred.get().filter(|_| self.held.get().is_none()) {
            Some(id) if *id != found && self.history(node).await?.contains(id) => *id,
            _ => found,
        };
        let held = self.hold(first);
        if !self.all().contains(&found) {
            self.learn(node, found).await?;
        }
        Ok((held, self.all().contains(&found)))
    }

    /// Takes in the node's ids if it is on the held chain.
    pub async fn learn(&self, node: &Endpoint, found: u64) -> Result<(), RequestError> {
        self.take_in([vec![found], self.history(node).await?].concat());
        Ok(())
    }

    /// The same for a node that has not named its id.
    pub async fn learn_all(&self, node: &Endpoint) -> Result<(), RequestError> {
        self.history(node).await.map(|named| self.take_in(named))
    }

    fn take_in(&self, named: Vec<u64>) {
        if let Some(held) = self.held.get().filter(|held| named.contains(held)) {
            let mut others = self.others.lock();
            for id in named {
                if id != *held && !others.contains(&id) && others.len() < MAX_VERSIONS {
                    others.push(id);
                }
            }
        }
    }

    async fn history(&self, node: &Endpoint) -> Result<Vec<u64>, RequestError> {
        let ask = async |query| {
            node.ask(&query, RequestKind::Small, |data: wire::Data<wire::BlockRef>| data).await
        };
        let stamp = ask(query::info()).await?.chain.latest_block.header;
        let newest = stamp.map_or(0, |stamp| stamp.consensus_parameters_version);
        if let Some((_, ids)) = self.histories.lock().get(&node.name).filter(|it| it.0 == newest) {
            return Ok(ids.clone());
        }
        let mut ids = Vec::new();
        for version in (0..=newest).rev().take(MAX_VERSIONS) {
            match ask(query::chain_id_at(version)).await {
                Ok(data) => ids.extend(data.consensus_parameters.map(|older| older.chain_id.0)),
                // A regenesis has dropped the older ones.
                Err(RequestError::Refused(_) | RequestError::Pruned) => break,
                Err(error) => return Err(error),
            }
        }
        self.histories.lock().insert(node.name.clone(), (newest, ids.clone()));
        Ok(ids)
    }
}
