//! Decodes what a node sent into blocks, if it is whole. [`crate::chain::checks`] then holds those to their hashes.

use fuel_merkle::binary::root_calculator::MerkleRootCalculator;
use fuel_types::canonical::{Deserialize as _, Serialize as _};

use super::wire;
use crate::chain::checks::Check;
use crate::chain::{Block, NotUnderstood, Page, Receipt, Tx};
use crate::values::{Height, Id, U64};
use crate::values::{ReceiptKind, Status};

/// The TAI64 label of the Unix epoch as Fuel counts it, with 10 leap seconds and not today's 37.
pub const TAI64_UNIX_EPOCH: u64 = (1 << 62) + 10;

pub fn unix_time(tai64: U64) -> i64 {
    tai64.0.wrapping_sub(TAI64_UNIX_EPOCH) as i64
}

/// Why a reply cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum Flaw {
    #[error("asked for block {wanted} and got block {got}")]
    Hole { wanted: Height, got: Height },
    #[error("block {0} was left out, although the node is past it")]
    LeftOut(Height),
    #[error("block {height} lists {listed} transactions, but its header counts {counted}")]
    Count { height: Height, listed: usize, counted: u16 },
    #[error("the transactions of block {0} do not match its transactionsRoot")]
    Root(Height),
    #[error("transaction {tx_id} of block {height} has no final status yet")]
    NoStatus { height: Height, tx_id: Id },
    #[error("transaction {tx_id} of block {height} has more receipts than the chain allows")]
    TooManyReceipts { height: Height, tx_id: Id },
    #[error("script {tx_id} of block {height} lacks its last receipts")]
    NoReceipts { height: Height, tx_id: Id },
}

impl Flaw {
    /// The check that it fails, unless it may only be too early.
    pub fn check(&self) -> Option<Check> {
        match self {
            Self::Count { .. } | Self::Root(_) => Some(Check::TransactionsRoot),
            Self::NoReceipts { .. } | Self::TooManyReceipts { .. } => Some(Check::ReceiptsRoot),
            Self::Hole { .. } | Self::LeftOut(_) | Self::NoStatus { .. } => None,
        }
    }
}

/// The good blocks at the start of a reply. A flaw is an error only if there are none, since the
/// next request starts at the flawed block.
pub fn page(from: Height, data: wire::Data<wire::Block>) -> Result<Page, Flaw> {
    let chain_id = data.chain.consensus_parameters.chain_id.0;
    let tip = data.chain.latest_block.height;
    let parent = data.block.filter(|parent| parent.height.checked_add(1) == Some(from));
    let mut parent_id = parent.map(|parent| parent.id);
    let mut blocks = Vec::new();
    let sent = data.blocks.map(|connection| connection.nodes).unwrap_or_default();
    for (wanted, sent) in (from..=Height::MAX).zip(sent) {
        let checked = match sent.height {
            got if got != wanted => Err(Flaw::Hole { wanted, got }),
            _ => block(sent, chain_id, parent_id),
        };
        match checked {
            Ok(block) => {
                parent_id = Some(block.id);
                blocks.push(block);
            }
            Err(flaw) if blocks.is_empty() => return Err(flaw),
            Err(_) => break,
        }
    }
    if blocks.is_empty() && tip >= from {
        return Err(Flaw::LeftOut(from));
    }
    Ok(Page { blocks, tip })
}

pub fn block(mut sent: wire::Block, chain_id: u64, parent_id: Option<Id>) -> Result<Block, Flaw> {
    let (height, header) = (sent.height, &sent.header);
    let transactions = std::mem::take(&mut sent.transactions);
    if transactions.len() != usize::from(header.transactions_count) {
        let (listed, counted) = (transactions.len(), header.transactions_count);
        return Err(Flaw::Count { height, listed, counted });
    }
    if merkle_root(transactions.iter().map(|tx| &tx.raw_payload.0[..])) != header.transactions_root
    {
        return Err(Flaw::Root(height));
    }
    let weight_bytes = size_of::<Block>() + transactions.iter().map(weight_bytes).sum::<usize>();
    let transactions = (0..)
        .zip(transactions)
        .map(|(index, sent)| transaction(height, index, sent))
        .collect::<Result<_, _>>()?;
    Ok(Block { parent_id, chain_id, weight_bytes, ..assemble(sent, transactions) })
}

/// A block with the header of `sent`, and these transactions.
pub fn assemble(sent: wire::Block, transactions: Vec<Tx>) -> Block {
    let wire::Block { version, id, height, header, consensus, .. } = sent;
    let time = unix_time(header.tai64);
    Block { height, id, time, version, header, consensus, transactions, ..Block::default() }
}

pub fn merkle_root<'a>(leaves: impl Iterator<Item = &'a [u8]>) -> Id {
    Id(MerkleRootCalculator::new().root_from_iterator(leaves))
}

fn weight_bytes(sent: &wire::Transaction) -> usize {
    let receipts = sent.status.iter().flat_map(|status| status.receipts.iter().flatten());
    let data_bytes = |receipt: &Receipt| receipt.data.as_ref().map_or(0, |data| data.0.len());
    let receipts: usize = receipts.map(|receipt| size_of::<Receipt>() + data_bytes(receipt)).sum();
    size_of::<Tx>() + 2 * sent.raw_payload.0.len() + receipts
}

fn transaction(height: Height, index: u32, sent: wire::Transaction) -> Result<Tx, Flaw> {
    let tx_id = sent.id;
    let not_final = Flaw::NoStatus { height, tx_id };
    let Some(wire::Status {
        kind,
        block_height: Some(U64(status_height)),
        total_gas: Some(total_gas),
        total_fee: Some(total_fee),
        reason,
        receipts: Some(mut receipts),
    }) = sent.status
    else {
        return Err(not_final);
    };
    let status = match kind.as_str() {
        // A status from another height is left over from before a reorg.
        _ if status_height != u64::from(height) => return Err(not_final),
        "SuccessStatus" => Status::Success,
        "FailureStatus" => Status::Failure,
        _ => return Err(not_final),
    };

    if receipts.len() > usize::from(u16::MAX) {
        return Err(Flaw::TooManyReceipts { height, tx_id });
    }
    let not_understood = |what| NotUnderstood::new(height, format!("transaction {tx_id} {what}"));
    let body = decode(&sent.raw_payload.0).map_err(not_understood);
    let ends_well = receipts
        .last()
        .is_some_and(|last| matches!(last.kind, ReceiptKind::ScriptResult | ReceiptKind::Unknown));
    if body.as_ref().is_ok_and(fuel_tx::Transaction::is_script) && !ends_well {
        return Err(Flaw::NoReceipts { height, tx_id });
    }
    receipts.shrink_to_fit();
    let receipts_count = receipts.len() as u32;
    let receipts = match receipts.iter().position(|receipt| receipt.kind == ReceiptKind::Unknown) {
        Some(at) => Err(not_understood(format!("has a new kind of receipt at index {at}"))),
        None => Ok(receipts),
    };
    Ok(Tx {
        index,
        id: tx_id,
        status,
        reason,
        total_gas,
        total_fee,
        receipts_count,
        body,
        receipts,
    })
}

fn decode(payload: &[u8]) -> Result<fuel_tx::Transaction, String> {
    let word = |index: usize| {
        let bytes = payload.get(index * 8..index * 8 + 8)?;
        Some(u64::from_be_bytes(bytes.try_into().ok()?))
    };
    // fuel-tx reserves room for as many items as a payload claims, which can abort the process.
    // These are the words that hold each kind's counts of slots, proofs, inputs, outputs and witnesses.
    let counts: &[usize] = match (word(0), word(1)) {
        (Some(0), _) => &[9, 10, 11],
        (Some(1), _) => &[6, 8, 9, 10],
        (Some(2), _) => &[],
        (Some(3), Some(0)) => &[8, 9, 10],
        (Some(3), _) | (Some(5), _) => &[7, 8, 9],
        (Some(4), _) => &[8, 10, 11, 12],
        (Some(kind), _) => return Err(format!("is of the new kind {kind}")),
        (None, _) => return Err("is empty".into()),
    };
    if counts.iter().filter_map(|index| word(*index)).any(|count| count > payload.len() as u64 / 8)
    {
        return Err("claims more parts than it has bytes for".into());
    }
    match fuel_tx::Transaction::from_bytes(payload) {
        Ok(body) if body.size() == payload.len() => Ok(body),
        Ok(_) => Err("has bytes after its last known field".into()),
        Err(error) => Err(format!("does not decode ({error:?})")),
    }
}
