//! Holds a block to its own hashes and signature. No IO.
//!
//! The signature covers the id, the id covers the header, the header covers the transactions' payloads, and a
//! script's payload covers its receipts. A part that this build cannot read is left out, and stops the
//! streams that need it.

mod header;
mod history;
mod receipts;
mod signers;
#[cfg(test)]
mod tests;

use std::fmt;

use fuel_tx::UniqueIdentifier;
use fuel_tx::field::ReceiptsRoot;
use serde::Serialize;

pub use self::header::{application_hash, block_id};
pub use self::history::check_prev_root;
use self::receipts::PanicReasons;
pub use self::signers::{MAINNET_CHAIN_ID, Signers};
use super::node::check::merkle_root;
use super::{Block, Consensus, Tx};
use crate::values::{Height, Id, ReceiptKind, Status, U64};

/// That of fuel-core 0.48, whose transactions and receipts this build can read.
pub const KNOWN_EXECUTOR_VERSION: u32 = 34;

/// `BLOCK_CHECKS`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Level {
    #[default]
    Strict,
    Warn,
    Off,
}

/// What is recomputed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Check {
    ApplicationHash,
    BlockId,
    Signer,
    PrevRoot,
    TransactionsRoot,
    TransactionId,
    ReceiptsRoot,
    DataDigest,
    Status,
    MessageRoot,
}

impl Check {
    /// By a check's number.
    pub const NAMES: [&str; 10] = [
        "application_hash",
        "block_id",
        "signer",
        "prev_root",
        "transactions_root",
        "transaction_id",
        "receipts_root",
        "data_digest",
        "status",
        "message_root",
    ];
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::NAMES[*self as usize])
    }
}

impl Serialize for Check {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("block {height} fails the check {check}: {why}")]
pub struct Mismatch {
    pub height: Height,
    pub check: Check,
    pub why: String,
}

type CheckResult<T = ()> = Result<T, (Check, String)>;

fn require(holds: bool, check: Check, why: impl FnOnce() -> String) -> CheckResult {
    if holds { Ok(()) } else { Err((check, why())) }
}

/// Every check that needs only the block.
///
/// `chain_ids` are all that the chain has had. After an upgrade that changes it, a node goes on storing
/// transactions by the id that it was started with, so a block's own parameters do not say which was used.
pub fn check_block(block: &Block, chain_ids: &[u64], signers: &Signers) -> Result<(), Mismatch> {
    let checked = || {
        check_header(block)?;
        check_signer(block, chain_ids, signers)?;
        let mut messages = Vec::new();
        for tx in &block.transactions {
            check_id(tx, chain_ids)?;
            check_kinds(block, tx)?;
            check_status(tx)?;
            messages.extend(check_receipts(tx)?.into_iter().map(|id| (tx.status, id)));
        }
        check_messages(block, &messages)
    };
    checked().map_err(|(check, why)| Mismatch { height: block.height, check, why })
}

fn check_header(block: &Block) -> CheckResult {
    let (header, tx_ids) = (&block.header, block.transactions.iter().map(|tx| tx.id));
    let Some(hash) = application_hash(header, tx_ids) else {
        let why = "its header is of a new version, for which a newer fuelcast is needed";
        return Err((Check::ApplicationHash, why.into()));
    };
    require(hash == header.application_hash, Check::ApplicationHash, || {
        format!("its header hashes to {hash}, and not to {}", header.application_hash)
    })?;
    let id = block_id(header, block.height);
    require(id == block.id, Check::BlockId, || {
        format!("its header hashes to {id}, and not to {}", block.id)
    })
}

fn check_signer(block: &Block, chain_ids: &[u64], signers: &Signers) -> CheckResult {
    match (&block.consensus, block.producer()) {
        // Or any block could do without a signature. All others have at least their mint.
        (Consensus::Genesis(_), _) => require(block.transactions.is_empty(), Check::Signer, || {
            "it has transactions, and no signature".into()
        }),
        (_, Some(_)) => signers.check(block, chain_ids).map_err(|it| (it.check, it.why)),
        (Consensus::Poa { .. }, None) => Err((Check::Signer, "its signature is not valid".into())),
        (Consensus::Unknown, None) => Err((
            Check::Signer,
            "its kind of consensus is new, for which a newer fuelcast is needed".into(),
        )),
    }
}

fn check_id(tx: &Tx, chain_ids: &[u64]) -> CheckResult {
    let Ok(body) = tx.body() else { return Ok(()) };
    let fits = chain_ids.iter().any(|chain_id| *body.id(&(*chain_id).into()) == tx.id.0);
    require(fits, Check::TransactionId, || {
        format!("the payload of transaction {} does not hash to {}", tx.index, tx.id)
    })
}

/// Or a made-up kind of receipt would hide all of a script's receipts from the checks.
fn check_kinds(block: &Block, tx: &Tx) -> CheckResult {
    let may_be_new = block.header.state_transition_bytecode_version > KNOWN_EXECUTOR_VERSION;
    let is_known = tx.receipts_count == 0 || tx.receipts().is_ok();
    require(may_be_new || is_known, Check::ReceiptsRoot, || {
        format!("{} has a kind of receipt that the block's executor does not make", tx.id)
    })
}

fn check_status(tx: &Tx) -> CheckResult {
    let (Ok(body), Ok(receipts)) = (tx.body(), tx.receipts()) else { return Ok(()) };
    let result = receipts.last().filter(|last| last.kind == ReceiptKind::ScriptResult);
    let has_failed = body.is_script() && result.and_then(|last| last.result) != Some(U64(0));
    let fits = has_failed == (tx.status == Status::Failure) && has_failed == tx.reason.is_some();
    require(fits, Check::Status, || format!("the status of {} is not its result", tx.id))
}

/// Returns the ids of the messages that they send.
fn check_receipts(tx: &Tx) -> CheckResult<Vec<Id>> {
    let Ok(receipts) = tx.receipts() else { return Ok(Vec::new()) };
    let summarise = |reasons| {
        receipts::summarise(receipts, reasons)
            .map_err(|(check, why)| (check, format!("in {}, {why}", tx.id)))
    };
    let summary = summarise(PanicReasons::LeftOut)?;
    let fits = match tx.body().map(fuel_tx::Transaction::as_script) {
        Ok(Some(script)) => {
            let root = Id(**script.receipts_root());
            root == summary.root || root == summarise(PanicReasons::Hashed)?.root
        }
        Ok(None) => receipts.is_empty(),
        Err(_) => true,
    };
    require(fits, Check::ReceiptsRoot, || {
        format!("the receipts of {} are not those that its payload has the root of", tx.id)
    })?;
    Ok(summary.message_ids)
}

fn check_messages(block: &Block, messages: &[(Status, Id)]) -> CheckResult {
    let fits = |counts: fn(Status) -> bool| {
        let ids = || messages.iter().filter(|(status, _)| counts(*status)).map(|(_, id)| &id.0[..]);
        (ids().count(), merkle_root(ids()))
            == (block.header.message_receipt_count as usize, block.header.message_outbox_root)
    };
    let is_unknown = block.transactions.iter().any(|tx| tx.receipts().is_err());
    // Until July 2024, executors also counted the messages of failed transactions.
    let is_right = is_unknown || fits(|status| status == Status::Success) || fits(|_| true);
    require(is_right, Check::MessageRoot, || "its messages are not those of its header".into())
}
