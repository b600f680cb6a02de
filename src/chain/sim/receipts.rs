//! Writes a receipt as the node's GraphQL does: every field, null where the kind lacks it.

use std::ops::Deref;

use fuel_tx::Receipt;
use serde_json::{Value, json};

use crate::values::{Hex, Id, U64};

pub(super) fn to_json(receipt: &Receipt) -> Value {
    fn id(bytes: Option<&impl Deref<Target = [u8; 32]>>) -> Option<Id> {
        bytes.map(|bytes| Id(**bytes))
    }
    let kind = match receipt {
        Receipt::Call { .. } => "CALL",
        Receipt::Return { .. } => "RETURN",
        Receipt::ReturnData { .. } => "RETURN_DATA",
        Receipt::Panic { .. } => "PANIC",
        Receipt::Revert { .. } => "REVERT",
        Receipt::Log { .. } => "LOG",
        Receipt::LogData { .. } => "LOG_DATA",
        Receipt::Transfer { .. } => "TRANSFER",
        Receipt::TransferOut { .. } => "TRANSFER_OUT",
        Receipt::ScriptResult { .. } => "SCRIPT_RESULT",
        Receipt::MessageOut { .. } => "MESSAGE_OUT",
        Receipt::Mint { .. } => "MINT",
        Receipt::Burn { .. } => "BURN",
    };
    json!({
        "receiptType": kind,
        "id": id(receipt.id()),
        "pc": receipt.pc().map(U64),
        "is": receipt.is().map(U64),
        "to": id(receipt.to()),
        "toAddress": id(receipt.to_address()),
        "amount": receipt.amount().map(U64),
        "assetId": id(receipt.asset_id()),
        "gas": receipt.gas().map(U64),
        "param1": receipt.param1().map(U64),
        "param2": receipt.param2().map(U64),
        "val": receipt.val().map(U64),
        "ptr": receipt.ptr().map(U64),
        "digest": id(receipt.digest()),
        "reason": receipt.reason().map(|reason| U64(reason.into())),
        "ra": receipt.ra().map(U64),
        "rb": receipt.rb().map(U64),
        "rc": receipt.rc().map(U64),
        "rd": receipt.rd().map(U64),
        "len": receipt.len().map(U64),
        "result": receipt.result().map(|result| U64((*result).into())),
        "gasUsed": receipt.gas_used().map(U64),
        "data": receipt.data().map(Hex::from),
        "sender": id(receipt.sender()),
        "recipient": id(receipt.recipient()),
        "nonce": id(receipt.nonce()),
        "contractId": id(receipt.contract_id()),
        "subId": id(receipt.sub_id()),
    })
}

/// The reason that the node gives for a failure, if these receipts hold one.
pub(super) fn failure_reason(receipts: &[Receipt]) -> Option<String> {
    receipts.iter().find_map(|receipt| match receipt {
        Receipt::Revert { ra, .. } => Some(format!("Revert({ra})")),
        Receipt::Panic { reason, .. } => Some(reason.reason().to_string()),
        _ => None,
    })
}
