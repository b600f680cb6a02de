//! `logs`: the log and log_data receipts again, keyed by contract and event type.

use super::record::record;
use crate::values::{Hex, Id, Status, U64, kinds};

kinds! {
    /// Whether a log holds registers or bytes.
    LogKind {
        Log = "log",
        LogData = "log_data",
    }
}

record! {
    /// An event that a contract or script logged.
    Log in "logs", revision 1,
    key(tx_index, tx_id, index, status, contract_id, log_id),
    order(tx_index: u32, index: u32),
    filters(
        tx_id tx_id_in(tx_id: Id),
        status status_in(status: Status),
        contract contract_in(contract_id: Id),
        log_id log_id_in(log_id: U64)
    ) {
        /// The transaction's place in the block.
        tx_index: u32,
        /// The transaction's id.
        tx_id: Id,
        /// How the transaction ended. What a failed one logged did not happen.
        status: Status,
        /// The receipt's place in the transaction.
        index: u32,
        /// Whether it holds registers or bytes.
        kind: LogKind,
        /// The contract that logged it; zeros for the script itself.
        contract_id: Id,
        /// Register B, where Sway puts the event's type.
        log_id: U64,
        /// Register A.
        ra: U64,
        /// The program counter.
        pc: U64,
        /// Where the executing code starts in memory.
        is: U64,
    }
    optional {
        /// Log: register C.
        rc: U64,
        /// Log: register D.
        rd: U64,
        /// Log_data: where the data lay in memory.
        ptr: U64,
        /// Log_data: the data's length.
        len: U64,
        /// Log_data: the data's hash.
        digest: Id,
        /// Log_data: the data.
        data: Hex,
    }
}

#[cfg(feature = "publisher")]
mod derive {
    use super::{Log, LogKind};
    use crate::chain::{Block, NotUnderstood};
    use crate::streams::encode::Derive;
    use crate::values::ReceiptKind;

    impl Derive for Log {
        fn derive(block: &Block, emit: &mut dyn FnMut(Self)) -> Result<(), NotUnderstood> {
            for tx in &block.transactions {
                for (index, receipt) in (0..).zip(tx.receipts()?) {
                    let kind = match receipt.kind {
                        ReceiptKind::Log => LogKind::Log,
                        ReceiptKind::LogData => LogKind::LogData,
                        _ => continue,
                    };
                    let (Some(ra), Some(log_id), Some(pc), Some(is)) =
                        (receipt.ra, receipt.rb, receipt.pc, receipt.is)
                    else {
                        let what = format!("log {index} of {} lacks a register", tx.id);
                        return Err(NotUnderstood::new(block.height, what));
                    };
                    emit(Self {
                        tx_index: tx.index,
                        tx_id: tx.id,
                        status: tx.status,
                        index,
                        kind,
                        contract_id: receipt.id.unwrap_or_default(),
                        log_id,
                        ra,
                        pc,
                        is,
                        rc: receipt.rc,
                        rd: receipt.rd,
                        ptr: receipt.ptr,
                        len: receipt.len,
                        digest: receipt.digest,
                        data: receipt.data.clone(),
                        ..Self::in_block(block)
                    });
                }
            }
            Ok(())
        }
    }
}
