//! `receipts`: one record per receipt of a script.

use super::record::record;
use crate::values::{Hex, Id, ReceiptKind, Status, U64};

record! {
    /// One step of a script's execution.
    Receipt in "receipts", revision 1,
    key(tx_index, tx_id, index, status, kind, from, to, asset_id),
    order(tx_index: u32, index: u32),
    filters(
        tx_id tx_id_in(tx_id: Id),
        status status_in(status: Status),
        kind kind_in(kind: ReceiptKind),
        from from_in(from: Id),
        to to_in(to: Id),
        asset asset_in(asset_id: Id)
    ) {
        /// The transaction's place in the block.
        tx_index: u32,
        /// The transaction's id.
        tx_id: Id,
        /// How the transaction ended. What a failed one did was undone.
        status: Status,
        /// The receipt's place in the transaction.
        index: u32,
        /// What happened.
        kind: ReceiptKind,
        /// All but script_result: the executing contract (zeros for the script itself), or a message's sender.
        from: Option<Id>,
        /// Call, transfer, transfer_out, message_out: the contract, address or recipient.
        to: Option<Id>,
        /// Call, transfer, transfer_out, mint, burn: the asset moved, or the one that a mint or burn derives from `from` and `sub_id`.
        asset_id: Option<Id>,
    }
    optional {
        /// Call, transfer, transfer_out, message_out, mint, burn: the coins moved.
        amount: U64,
        /// All but script_result, message_out: the program counter.
        pc: U64,
        /// All but script_result, message_out: where the executing code starts in memory.
        is: U64,
        /// Call: the gas forwarded.
        gas: U64,
        /// Call: the first parameter.
        param1: U64,
        /// Call: the second parameter.
        param2: U64,
        /// Return, mint, burn: the value returned, or the same as `amount`.
        val: U64,
        /// Return_data, log_data: where the data lay in memory.
        ptr: U64,
        /// Return_data, log_data, message_out: the data's length.
        len: U64,
        /// Return_data, log_data, message_out: the data's hash.
        digest: Id,
        /// Return_data, log_data, message_out: the data.
        data: Hex,
        /// Panic: the reason in the top byte, then the instruction.
        reason: U64,
        /// Sometimes panic: the contract that was missing from the inputs, if that was the reason.
        contract_id: Id,
        /// Revert, log, log_data: register A.
        ra: U64,
        /// Log, log_data: register B.
        rb: U64,
        /// Log: register C.
        rc: U64,
        /// Log: register D.
        rd: U64,
        /// Script_result: 0 for success, 1 for a revert, 2 for a panic.
        result: U64,
        /// Script_result: the gas that the script used.
        gas_used: U64,
        /// Message_out: its nonce.
        nonce: Id,
        /// Mint, burn: the asset's id within its contract.
        sub_id: Id,
    }
}

#[cfg(feature = "publisher")]
mod derive {
    use super::{Receipt, ReceiptKind};
    use crate::chain::{Block, NotUnderstood};
    use crate::streams::encode::Derive;

    impl Derive for Receipt {
        fn derive(block: &Block, emit: &mut dyn FnMut(Self)) -> Result<(), NotUnderstood> {
            for tx in &block.transactions {
                for (index, receipt) in (0..).zip(tx.receipts()?) {
                    let changes_supply =
                        matches!(receipt.kind, ReceiptKind::Mint | ReceiptKind::Burn);
                    emit(Self {
                        tx_index: tx.index,
                        tx_id: tx.id,
                        status: tx.status,
                        index,
                        kind: receipt.kind,
                        from: receipt.source(),
                        to: receipt.destination(),
                        asset_id: receipt.asset(),
                        amount: if changes_supply { receipt.val } else { receipt.amount },
                        pc: receipt.pc,
                        is: receipt.is,
                        gas: receipt.gas,
                        param1: receipt.param1,
                        param2: receipt.param2,
                        val: receipt.val,
                        ptr: receipt.ptr,
                        len: receipt.len,
                        digest: receipt.digest,
                        data: receipt.data.clone(),
                        reason: receipt.reason,
                        contract_id: receipt.contract_id,
                        ra: receipt.ra,
                        rb: receipt.rb,
                        rc: receipt.rc,
                        rd: receipt.rd,
                        result: receipt.result,
                        gas_used: receipt.gas_used,
                        nonce: receipt.nonce,
                        sub_id: receipt.sub_id,
                        ..Self::in_block(block)
                    });
                }
            }
            Ok(())
        }
    }
}
