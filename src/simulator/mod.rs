//! A seeded chain of valid signed blocks, served over the same GraphQL as a real node.

pub mod exchange;
#[cfg(feature = "internals")]
mod rare_events;
mod receipts;
#[cfg(feature = "internals")]
mod recorded;
mod server;
mod trades;
mod traffic;

use std::borrow::Cow;
use std::sync::Arc;

use fuel_crypto::SecretKey;
use fuel_merkle::binary::root_calculator::MerkleRootCalculator;
use serde_json::{Value, json};

pub use self::server::SimNode;
pub use self::traffic::Traffic;
use self::traffic::{Executed, TransactionJson, Wallets};
use crate::chain::checks::{application_hash, block_id};
use crate::chain::node::check::{self, TAI64_UNIX_EPOCH, merkle_root};
use crate::chain::{Block, Header};
use crate::values::{Height, Hex, Id, U64};

/// Not zero, so that a forgotten chain id shows.
pub const CHAIN_ID: u64 = 7_357;

/// The time of block 1. Later blocks follow a second apart.
const FIRST_BLOCK_TIME: u64 = 1_750_000_000;

struct SimBlock {
    id: Id,
    tai64: U64,
    /// The block as a reply holds it, encoded once.
    json: Json,
    /// The wallets after this block, from which a fork goes on.
    wallets: Arc<Wallets>,
}

#[derive(serde::Serialize)]
struct BlockJson<'a> {
    version: &'static str,
    id: Id,
    height: U64,
    header: Value,
    consensus: Value,
    transactions: Vec<TransactionJson<'a>>,
}

enum Json {
    Plain(String),
    /// A tenth of the size, so that a hundred million records fit in memory.
    Compressed {
        bytes: Box<[u8]>,
        length: usize,
    },
}

impl Json {
    fn new(text: String, compresses: bool) -> Self {
        match compresses.then(|| zstd::bulk::compress(text.as_bytes(), 1)) {
            Some(Ok(bytes)) => Self::Compressed { bytes: bytes.into(), length: text.len() },
            _ => Self::Plain(text),
        }
    }

    fn text(&self) -> Cow<'_, str> {
        match self {
            Self::Plain(text) => text.into(),
            Self::Compressed { bytes, length } => {
                String::from_utf8(zstd::bulk::decompress(bytes, *length).unwrap_or_default())
                    .unwrap_or_default()
                    .into()
            }
        }
    }
}

pub struct SimChain {
    chain_id: u64,
    /// By the version of the consensus parameters, those before the present one.
    former_chain_ids: Vec<u64>,
    header_version: &'static str,
    executor_version: u32,
    rng: fastrand::Rng,
    producer: SecretKey,
    /// The lowest height that is served.
    first: Height,
    /// By height, from 0. Never empty.
    blocks: Vec<SimBlock>,
    earlier_ids: MerkleRootCalculator,
    compresses: bool,
}

impl SimChain {
    /// A chain with only its genesis block, which is the same for every seed, as on real nodes.
    pub fn new(chain_id: u64, seed: u64) -> Self {
        let mut chain = Self {
            chain_id,
            former_chain_ids: Vec::new(),
            header_version: "V1",
            executor_version: 1,
            rng: fastrand::Rng::with_seed(seed),
            producer: traffic::secret_key("producer"),
            first: 0,
            blocks: Vec::new(),
            earlier_ids: MerkleRootCalculator::new(),
            compresses: false,
        };
        chain.seal(Vec::new(), Arc::new(Wallets::at_genesis()), true);
        chain
    }

    pub fn tip(&self) -> Height {
        self.blocks.len() as Height - 1
    }

    /// Adds `count` blocks.
    pub fn grow(&mut self, count: u32, traffic: Traffic) {
        for _ in 0..count {
            let (executed, wallets) = self.execute(traffic, Vec::new());
            self.seal(executed, wallets, false);
        }
    }

    /// Drops the blocks from `height` on. What grows next is another history.
    pub fn cut_from(&mut self, height: Height) {
        self.blocks.truncate(height.max(1) as usize);
        self.earlier_ids = MerkleRootCalculator::new();
        self.blocks.iter().for_each(|block| self.earlier_ids.push(&block.id.0));
    }

    /// A block as a reply holds it.
    pub fn block_json(&self, height: Height) -> std::borrow::Cow<'_, str> {
        self.blocks[height as usize].json.text()
    }

    /// A block as the node's client would decode it.
    pub fn block(&self, height: Height) -> Option<Block> {
        check::block(serde_json::from_str(&self.block_json(height)).ok()?, self.chain_id, None).ok()
    }

    fn execute(
        &mut self,
        traffic: Traffic,
        calls: Vec<Vec<fuel_tx::Receipt>>,
    ) -> (Vec<Executed>, Arc<Wallets>) {
        let mut wallets = self.blocks[self.tip() as usize].wallets.clone();
        let height = self.tip() + 1;
        (
            traffic::execute(traffic, calls, self.chain_id, height, &mut wallets, &mut self.rng),
            wallets,
        )
    }

    fn seal(&mut self, executed: Vec<Executed>, wallets: Arc<Wallets>, is_genesis: bool) {
        let height = self.blocks.len() as Height;
        let message_ids: Vec<Id> = executed.iter().flat_map(Executed::message_ids).collect();
        let unix_time = if height == 0 { 0 } else { FIRST_BLOCK_TIME + u64::from(height) - 1 };
        let mut header = Header {
            version: self.header_version.into(),
            da_height: U64(u64::from(height) / 12),
            consensus_parameters_version: self.former_chain_ids.len() as u32,
            state_transition_bytecode_version: self.executor_version,
            transactions_count: executed.len() as u16,
            message_receipt_count: message_ids.len() as u32,
            transactions_root: merkle_root(executed.iter().map(|tx| &tx.payload[..])),
            message_outbox_root: merkle_root(message_ids.iter().map(|id| &id.0[..])),
            event_inbox_root: merkle_root(std::iter::empty()),
            prev_root: if height == 0 { Id::ZERO } else { Id(self.earlier_ids.clone().root()) },
            tai64: U64(TAI64_UNIX_EPOCH + unix_time),
            application_hash: Id::ZERO,
        };
        header.application_hash =
            application_hash(&header, executed.iter().map(|tx| tx.id)).unwrap_or_default();
        let id = block_id(&header, height);
        let json = BlockJson {
            version: "V1",
            id,
            height: U64(height.into()),
            header: header_json(&header),
            consensus: self.consensus(id, is_genesis),
            transactions: executed.iter().map(|tx| tx.to_json(height)).collect(),
        };
        self.earlier_ids.push(&id.0);
        self.blocks.push(SimBlock {
            id,
            tai64: header.tai64,
            json: Json::new(serde_json::to_string(&json).unwrap_or_default(), self.compresses),
            wallets,
        });
    }

    fn consensus(&self, block_id: Id, is_genesis: bool) -> Value {
        if is_genesis {
            let root = |of: &str| Id::sha256(&[of.as_bytes()]);
            return json!({
                "__typename": "Genesis",
                "chainConfigHash": root("config"),
                "coinsRoot": root("coins"),
                "contractsRoot": root("contracts"),
                "messagesRoot": root("messages"),
                "transactionsRoot": root("transactions"),
            });
        }
        let message = fuel_crypto::Message::from_bytes(block_id.0);
        let signature = fuel_crypto::Signature::sign(&self.producer, &message);
        json!({ "__typename": "PoAConsensus", "signature": Hex::from(signature.as_ref()) })
    }

    fn served(&self, height: Height) -> Option<&SimBlock> {
        self.blocks.get(height as usize).filter(|_| height >= self.first)
    }
}

fn header_json(header: &Header) -> Value {
    json!({
        "version": header.version,
        "daHeight": header.da_height,
        "consensusParametersVersion": U64(header.consensus_parameters_version.into()),
        "stateTransitionBytecodeVersion": U64(header.state_transition_bytecode_version.into()),
        "transactionsCount": U64(header.transactions_count.into()),
        "messageReceiptCount": U64(header.message_receipt_count.into()),
        "transactionsRoot": header.transactions_root,
        "messageOutboxRoot": header.message_outbox_root,
        "eventInboxRoot": header.event_inbox_root,
        "prevRoot": header.prev_root,
        "time": header.tai64,
        "applicationHash": header.application_hash,
    })
}
