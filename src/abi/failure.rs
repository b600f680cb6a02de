//! Why a transaction was reverted, in its contract's words.
//!
//! Sway's `require` logs its error and reverts with a fixed code. Its `panic` reverts with a code that the
//! ABI lists, and logs its error first unless that is a constant text.

use fuel_abi_types::error_codes::{FAILED_REQUIRE_SIGNAL, REVERT_WITH_LOG_SIGNAL};
use fuel_abi_types::revert_info::{RevertInfo, RevertKind};
use serde_json::Value;

use super::{Contracts, Decoded};
use crate::streams::records::Receipt;
use crate::values::{Id, ReceiptKind};

/// A contract's own reason for reverting a transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Revert {
    /// The contract that reverted.
    pub contract_id: Id,
    /// For people, such as `ZeroOutputAmount` or `PoolDoesNotExist("0x…")`.
    pub reason: String,
    /// The error that the contract logged, if it did.
    pub decoded: Option<Decoded>,
}

impl Contracts {
    /// Why one of these contracts reverted, from the receipts of one transaction in their order. `None` if
    /// none of them did, or if neither its logs nor its ABI's error codes say why.
    pub fn revert(&self, receipts: &[Receipt]) -> Option<Revert> {
        let place = receipts.iter().position(|receipt| receipt.kind == ReceiptKind::Revert)?;
        let (before, revert) = (receipts[..place].last(), &receipts[place]);
        let (contract_id, code) = (revert.from.unwrap_or_default(), revert.ra?.0);
        let abi = self.abi_at(contract_id, revert.height)?;
        let logged = || {
            let is_own = |log: &&Receipt| {
                let is_next = log.index.checked_add(1) == Some(revert.index);
                is_next && log.kind == ReceiptKind::LogData && log.from == revert.from
            };
            let log = before.filter(is_own)?;
            let error = self.decode_parts(contract_id, log.height, log.rb?, log.data.as_ref());
            error.ok().map(|error| (in_words(&error), Some(error)))
        };
        let (reason, decoded) = match RevertInfo::new(code, Some(abi.declared()), |_, _| None).kind
        {
            _ if [FAILED_REQUIRE_SIGNAL, REVERT_WITH_LOG_SIGNAL].contains(&code) => logged()?,
            RevertKind::KnownErrorSignal { err_msg: reason }
            | RevertKind::Panic { err_msg: Some(reason), .. } => (reason, None),
            RevertKind::Panic { .. } => logged()?,
            RevertKind::RawRevert => return None,
        };
        Some(Revert { contract_id, reason, decoded })
    }
}

fn in_words(error: &Decoded) -> String {
    let value = error.value();
    let only = value.as_object().filter(|members| members.len() == 1);
    // Sway's variants start with a capital, and its fields do not.
    let variant = only.and_then(|only| only.iter().next());
    match (variant.filter(|(name, _)| name.starts_with(char::is_uppercase)), &value) {
        (Some((variant, held)), _) => format!("{variant}({held})"),
        (None, Value::String(text)) => text.clone(),
        (None, _) => format!("{}({})", error.name(), error.json()),
    }
}
