//! The shape of a node's replies.

use serde::Deserialize;

use crate::chain::block::decimal;
use crate::chain::{Consensus, Header, Receipt};
use crate::values::{Height, Hex, Id, U64};

#[derive(Deserialize)]
pub struct Reply<T> {
    pub data: Option<T>,
    pub errors: Option<Vec<ReplyError>>,
}

#[derive(Deserialize)]
pub struct ReplyError {
    pub message: String,
}

/// The refusals that the client acts on.
pub enum Refusal {
    TooComplex,
    NotReached,
    Pruned,
}

impl ReplyError {
    /// fuel-core gives these errors no code, so its wording is all that tells them apart. Nothing else reads it.
    pub fn refusal(&self) -> Option<Refusal> {
        let message = self.message.to_lowercase();
        let wordings = [
            ("too complex", Refusal::TooComplex),
            ("required fuel block height", Refusal::NotReached),
            ("pruned", Refusal::Pruned),
        ];
        wordings.into_iter().find(|(words, _)| message.contains(words)).map(|(_, refusal)| refusal)
    }
}

/// The answer to any of the queries. `B` is how much of each block was asked for.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Data<B> {
    pub chain: Chain,
    /// Of the version that was asked for.
    pub consensus_parameters: Option<ConsensusParameters>,
    #[serde(alias = "parent")]
    pub block: Option<BlockRef>,
    pub blocks: Option<Connection<B>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Chain {
    pub consensus_parameters: ConsensusParameters,
    pub latest_block: BlockRef,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ConsensusParameters {
    pub chain_id: U64,
    pub base_asset_id: Option<Id>,
}

#[derive(Deserialize)]
pub struct Connection<B> {
    pub nodes: Vec<B>,
}

#[derive(Clone, Copy, Deserialize)]
pub struct BlockRef {
    #[serde(deserialize_with = "decimal")]
    pub height: Height,
    pub id: Id,
    pub header: Option<Stamp>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stamp {
    pub time: U64,
    #[serde(deserialize_with = "decimal")]
    pub consensus_parameters_version: u32,
    #[serde(deserialize_with = "decimal")]
    pub state_transition_bytecode_version: u32,
}

#[derive(Deserialize)]
pub struct Block {
    pub version: String,
    pub id: Id,
    #[serde(deserialize_with = "decimal")]
    pub height: Height,
    pub header: Header,
    pub consensus: Consensus,
    pub transactions: Vec<Transaction>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Transaction {
    pub id: Id,
    pub raw_payload: Hex,
    pub status: Option<Status>,
}

/// All kinds of status in one struct: a tagged enum would buffer every receipt twice.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    #[serde(rename = "__typename")]
    pub kind: String,
    pub block_height: Option<U64>,
    pub total_gas: Option<U64>,
    pub total_fee: Option<U64>,
    pub reason: Option<String>,
    pub receipts: Option<Vec<Receipt>>,
}
