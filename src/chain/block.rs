//! A checked block, decoded once and shared by all streams.

use std::sync::OnceLock;

use serde::{Deserialize, Deserializer, de};

use super::{Origin, Receipt};
use crate::layout::Peaks;
use crate::values::Status;
use crate::values::{Height, Hex, Id, U64};

/// Part of a block that this build cannot read. It stops the streams that need that part.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("block {height} cannot be understood: {what}. A newer fuelcast may be needed")]
pub struct NotUnderstood {
    pub height: Height,
    pub what: String,
}

impl NotUnderstood {
    pub fn new(height: Height, what: impl Into<String>) -> Self {
        Self { height, what: what.into() }
    }
}

#[derive(Debug, Default)]
pub struct Block {
    pub height: Height,
    pub id: Id,
    /// The id that the node had at the height below, in the same reply. A header names no parent.
    pub parent_id: Option<Id>,
    pub chain_id: u64,
    /// Unix seconds.
    pub time: i64,
    pub version: String,
    pub header: Header,
    pub consensus: Consensus,
    pub transactions: Vec<Tx>,
    pub origin: Origin,
    /// Roughly what the block takes in memory, for the feed's budget.
    pub weight_bytes: usize,
    /// The tree of all ids up to this block's, where the feed has it.
    pub peaks: Option<Peaks>,
    /// Recovering it is most of what a small block costs, so it is done once.
    pub recovered: OnceLock<Option<Id>>,
}

impl Block {
    /// The address that has signed it.
    pub fn producer(&self) -> Option<Id> {
        *self.recovered.get_or_init(|| {
            let Consensus::Poa { signature } = &self.consensus else { return None };
            let signature = fuel_crypto::Signature::from_bytes(signature.0[..].try_into().ok()?);
            let key = signature.recover(&fuel_crypto::Message::from_bytes(self.id.0)).ok()?;
            Some(Id(*key.hash()))
        })
    }

    pub fn link(&self) -> Link {
        let Self { height, id, parent_id, chain_id, origin, .. } = *self;
        Link {
            height,
            id,
            parent_id,
            chain_id,
            origin,
            is_genesis: matches!(self.consensus, Consensus::Genesis(_)),
        }
    }
}

/// Where a block hangs in its chain.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub height: Height,
    pub id: Id,
    pub parent_id: Option<Id>,
    pub chain_id: u64,
    pub origin: Origin,
    pub is_genesis: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Header {
    pub version: String,
    pub da_height: U64,
    #[serde(deserialize_with = "decimal")]
    pub consensus_parameters_version: u32,
    #[serde(deserialize_with = "decimal")]
    pub state_transition_bytecode_version: u32,
    #[serde(deserialize_with = "decimal")]
    pub transactions_count: u16,
    #[serde(deserialize_with = "decimal")]
    pub message_receipt_count: u32,
    pub transactions_root: Id,
    pub message_outbox_root: Id,
    pub event_inbox_root: Id,
    pub prev_root: Id,
    #[serde(rename = "time")]
    pub tai64: U64,
    pub application_hash: Id,
}

/// The node writes even its small numbers as strings.
pub(super) fn decimal<'de, D, N>(deserializer: D) -> Result<N, D::Error>
where
    D: Deserializer<'de>,
    N: TryFrom<u64, Error: std::fmt::Display>,
{
    N::try_from(U64::deserialize(deserializer)?.0).map_err(de::Error::custom)
}

#[derive(Debug, Default, Deserialize)]
#[serde(tag = "__typename")]
pub enum Consensus {
    Genesis(GenesisRoots),
    #[serde(rename = "PoAConsensus")]
    Poa {
        signature: Hex,
    },
    #[default]
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GenesisRoots {
    pub chain_config_hash: Id,
    pub coins_root: Id,
    pub contracts_root: Id,
    pub messages_root: Id,
    pub transactions_root: Id,
}

/// A transaction with its final status.
#[derive(Debug)]
pub struct Tx {
    pub index: u32,
    pub id: Id,
    pub status: Status,
    pub reason: Option<String>,
    pub total_gas: U64,
    pub total_fee: U64,
    pub receipts_count: u32,
    pub(super) body: Result<fuel_tx::Transaction, NotUnderstood>,
    pub(super) receipts: Result<Vec<Receipt>, NotUnderstood>,
}

impl Tx {
    /// One of which nothing else is known.
    pub fn with_only_id(height: Height, index: u32, id: Id) -> Self {
        let unknown = NotUnderstood::new(height, "only its transactions' ids are known");
        Self {
            index,
            id,
            status: Status::Unknown,
            reason: None,
            total_gas: U64(0),
            total_fee: U64(0),
            receipts_count: 0,
            body: Err(unknown.clone()),
            receipts: Err(unknown),
        }
    }

    pub fn body(&self) -> Result<&fuel_tx::Transaction, NotUnderstood> {
        self.body.as_ref().map_err(Clone::clone)
    }

    pub fn receipts(&self) -> Result<&[Receipt], NotUnderstood> {
        self.receipts.as_deref().map_err(Clone::clone)
    }
}
