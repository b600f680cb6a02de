//! Writes a receipt as the node's GraphQL does: every field, null where the kind lacks it.

use std::ops::Deref;

use fuel_tx::Receipt;
use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::values::{Hex, Id, U64};

/// It is written straight to text, since a benchmark's chain has tens of millions.
pub(super) struct ReceiptJson<'a>(pub &'a Receipt);

impl Serialize for ReceiptJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        fn id(bytes: Option<&impl Deref<Target = [u8; 32]>>) -> Option<Id> {
            bytes.map(|bytes| Id(**bytes))
        }
        let receipt = self.0;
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
        let mut fields = serializer.serialize_map(None)?;
        fields.serialize_entry("receiptType", kind)?;
        fields.serialize_entry("id", &id(receipt.id()))?;
        fields.serialize_entry("pc", &receipt.pc().map(U64))?;
        fields.serialize_entry("is", &receipt.is().map(U64))?;
        fields.serialize_entry("to", &id(receipt.to()))?;
        fields.serialize_entry("toAddress", &id(receipt.to_address()))?;
        fields.serialize_entry("amount", &receipt.amount().map(U64))?;
        fields.serialize_entry("assetId", &id(receipt.asset_id()))?;
        fields.serialize_entry("gas", &receipt.gas().map(U64))?;
        fields.serialize_entry("param1", &receipt.param1().map(U64))?;
        fields.serialize_entry("param2", &receipt.param2().map(U64))?;
        fields.serialize_entry("val", &receipt.val().map(U64))?;
        fields.serialize_entry("ptr", &receipt.ptr().map(U64))?;
        fields.serialize_entry("digest", &id(receipt.digest()))?;
        fields.serialize_entry("reason", &receipt.reason().map(|reason| U64(reason.into())))?;
        fields.serialize_entry("ra", &receipt.ra().map(U64))?;
        fields.serialize_entry("rb", &receipt.rb().map(U64))?;
        fields.serialize_entry("rc", &receipt.rc().map(U64))?;
        fields.serialize_entry("rd", &receipt.rd().map(U64))?;
        fields.serialize_entry("len", &receipt.len().map(U64))?;
        fields.serialize_entry("result", &receipt.result().map(|result| U64((*result).into())))?;
        fields.serialize_entry("gasUsed", &receipt.gas_used().map(U64))?;
        fields.serialize_entry("data", &receipt.data().map(Hex::from))?;
        fields.serialize_entry("sender", &id(receipt.sender()))?;
        fields.serialize_entry("recipient", &id(receipt.recipient()))?;
        fields.serialize_entry("nonce", &id(receipt.nonce()))?;
        fields.serialize_entry("contractId", &id(receipt.contract_id()))?;
        fields.serialize_entry("subId", &id(receipt.sub_id()))?;
        fields.end()
    }
}

/// The reason that the node gives for a failure, if these receipts hold one.
pub(super) fn failure_reason(receipts: &[Receipt]) -> Option<String> {
    receipts.iter().find_map(|receipt| match receipt {
        Receipt::Revert { ra, .. } => Some(format!("Revert({ra})")),
        Receipt::Panic { reason, .. } => Some(reason.reason().to_string()),
        _ => None,
    })
}
