//! A block header, hashed as Fuel's specification says.

use serde_json::{Value, json};

use crate::values::{Height, Id, U64};

pub struct SimHeader {
    pub da_height: u64,
    pub consensus_parameters_version: u32,
    pub state_transition_bytecode_version: u32,
    pub transactions_count: u16,
    pub message_receipt_count: u32,
    pub transactions_root: Id,
    pub message_outbox_root: Id,
    pub event_inbox_root: Id,
    pub prev_root: Id,
    pub height: Height,
    pub tai64: u64,
}

impl SimHeader {
    /// A block's header as the simulator would hash it.
    #[cfg(feature = "internals")]
    pub fn of(block: &crate::chain::Block) -> Self {
        let header = &block.header;
        Self {
            da_height: header.da_height.0,
            consensus_parameters_version: header.consensus_parameters_version,
            state_transition_bytecode_version: header.state_transition_bytecode_version,
            transactions_count: header.transactions_count as u16,
            message_receipt_count: header.message_receipt_count,
            transactions_root: header.transactions_root,
            message_outbox_root: header.message_outbox_root,
            event_inbox_root: header.event_inbox_root,
            prev_root: header.prev_root,
            height: block.height,
            tai64: header.tai64.0,
        }
    }

    pub fn application_hash(&self) -> Id {
        Id::sha256(&[
            &self.da_height.to_be_bytes(),
            &self.consensus_parameters_version.to_be_bytes(),
            &self.state_transition_bytecode_version.to_be_bytes(),
            &self.transactions_count.to_be_bytes(),
            &self.message_receipt_count.to_be_bytes(),
            &self.transactions_root.0,
            &self.message_outbox_root.0,
            &self.event_inbox_root.0,
        ])
    }

    pub fn block_id(&self) -> Id {
        Id::sha256(&[
            &self.prev_root.0,
            &self.height.to_be_bytes(),
            &self.tai64.to_be_bytes(),
            &self.application_hash().0,
        ])
    }

    pub(super) fn to_json(&self) -> Value {
        json!({
            "version": "V1",
            "daHeight": U64(self.da_height),
            "consensusParametersVersion": U64(self.consensus_parameters_version.into()),
            "stateTransitionBytecodeVersion": U64(self.state_transition_bytecode_version.into()),
            "transactionsCount": U64(self.transactions_count.into()),
            "messageReceiptCount": U64(self.message_receipt_count.into()),
            "transactionsRoot": self.transactions_root,
            "messageOutboxRoot": self.message_outbox_root,
            "eventInboxRoot": self.event_inbox_root,
            "prevRoot": self.prev_root,
            "time": U64(self.tai64),
            "applicationHash": self.application_hash(),
        })
    }
}
