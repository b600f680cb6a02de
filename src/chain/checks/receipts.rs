//! Hashes a script's receipts as the VM did.

use fuel_merkle::binary::root_calculator::MerkleRootCalculator;
use fuel_tx::Receipt as Fuel;
use fuel_types::canonical::Serialize;

use super::{Check, CheckResult, require};
use crate::chain::Receipt;
use crate::values::{Id, ReceiptKind, U64};

pub struct Summary {
    pub root: Id,
    pub message_ids: Vec<Id>,
}

/// Whether a panic's reason is hashed. It was up to executor 10, which made mainnet's first blocks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PanicReasons {
    Hashed,
    LeftOut,
}

/// After the kind and the contract's id.
const PANIC_REASON_AT: usize = 8 + 32;

pub fn summarise(receipts: &[Receipt], reasons: PanicReasons) -> CheckResult<Summary> {
    let (mut tree, mut message_ids, mut bytes) =
        (MerkleRootCalculator::new(), Vec::new(), Vec::new());
    for (index, receipt) in receipts.iter().enumerate() {
        bytes.clear();
        let Some(hashed) = as_hashed(receipt).filter(|hashed| hashed.encode(&mut bytes).is_ok())
        else {
            let why = format!("receipt {index} does not have the fields of its kind");
            return Err((Check::ReceiptsRoot, why));
        };
        if let (PanicReasons::Hashed, Some(U64(word))) = (reasons, receipt.reason) {
            bytes.splice(PANIC_REASON_AT..PANIC_REASON_AT, (word >> 56).to_be_bytes());
        }
        tree.push(&bytes);
        let data = receipt.data.as_ref().map(|data| &data.0[..]);
        require(data.map(|data| Id::sha256(&[data])) == receipt.digest, Check::DataDigest, || {
            format!("the data of receipt {index} does not hash to its digest")
        })?;
        if let Fuel::MessageOut { sender, recipient, nonce, amount, .. } = hashed {
            let id = fuel_tx::Input::compute_message_id(
                &sender,
                &recipient,
                &nonce,
                amount,
                data.unwrap_or(&[]),
            );
            message_ids.push(Id(*id));
        }
    }
    Ok(Summary { root: Id(tree.root()), message_ids })
}

fn word(field: &mut Option<U64>) -> Option<u64> {
    field.take().map(|word| word.0)
}

fn bytes<T: From<[u8; 32]>>(field: &mut Option<Id>) -> Option<T> {
    field.take().map(|id| id.0.into())
}

/// The node sends null for zeros.
fn contract(field: &mut Option<Id>) -> fuel_types::ContractId {
    bytes(field).unwrap_or_default()
}

/// `None` if it lacks a field of its kind. Or if it has one of another kind, which would be published unchecked.
fn as_hashed(receipt: &Receipt) -> Option<Fuel> {
    let left = &mut Receipt { data: None, ..*receipt };
    // A macro, since the order in which fields are taken does not matter, and each is named only once.
    macro_rules! take {
        ($kind:ident { $($field:ident: $value:expr),* } $($word:ident),*) => {
            Fuel::$kind { $($field: $value,)* $($word: word(&mut left.$word)?),* }
        };
    }
    let hashed = match left.kind {
        ReceiptKind::Call => take!(Call {
            id: contract(&mut left.id), to: contract(&mut left.to), asset_id: bytes(&mut left.asset_id)?
        } amount, gas, param1, param2, pc, is),
        ReceiptKind::Return => take!(Return { id: contract(&mut left.id) } val, pc, is),
        ReceiptKind::ReturnData => take!(ReturnData {
            id: contract(&mut left.id), digest: bytes(&mut left.digest)?, data: None
        } ptr, len, pc, is),
        ReceiptKind::Panic => take!(Panic {
            id: contract(&mut left.id),
            // Below the instruction, the word is empty.
            reason: word(&mut left.reason).filter(|word| word.trailing_zeros() >= 24)?.into(),
            contract_id: bytes(&mut left.contract_id)
        } pc, is),
        ReceiptKind::Revert => take!(Revert { id: contract(&mut left.id) } ra, pc, is),
        ReceiptKind::Log => take!(Log { id: contract(&mut left.id) } ra, rb, rc, rd, pc, is),
        ReceiptKind::LogData => take!(LogData {
            id: contract(&mut left.id), digest: bytes(&mut left.digest)?, data: None
        } ra, rb, ptr, len, pc, is),
        ReceiptKind::Transfer => take!(Transfer {
            id: contract(&mut left.id), to: contract(&mut left.to), asset_id: bytes(&mut left.asset_id)?
        } amount, pc, is),
        ReceiptKind::TransferOut => take!(TransferOut {
            id: contract(&mut left.id), to: bytes(&mut left.to_address)?, asset_id: bytes(&mut left.asset_id)?
        } amount, pc, is),
        ReceiptKind::ScriptResult => {
            take!(ScriptResult { result: word(&mut left.result)?.into() } gas_used)
        }
        ReceiptKind::MessageOut => take!(MessageOut {
            sender: bytes(&mut left.sender)?, recipient: bytes(&mut left.recipient)?,
            nonce: bytes(&mut left.nonce)?, digest: bytes(&mut left.digest)?, data: None
        } amount, len),
        ReceiptKind::Mint => take!(Mint {
            contract_id: contract(&mut left.id), sub_id: bytes(&mut left.sub_id)?
        } val, pc, is),
        ReceiptKind::Burn => take!(Burn {
            contract_id: contract(&mut left.id), sub_id: bytes(&mut left.sub_id)?
        } val, pc, is),
        ReceiptKind::Unknown => return None,
    };
    (*left == Receipt { kind: left.kind, ..Receipt::default() }).then_some(hashed)
}
