//! A header's two hashes, as Fuel's specification defines them.

use crate::chain::Header;
use crate::values::{Height, Id};

/// `None` for a version of the header that this build does not know.
pub fn application_hash(header: &Header, tx_ids: impl Iterator<Item = Id>) -> Option<Id> {
    let tx_id_commitment = match &*header.version {
        "V1" => None,
        "V2" => Some(Id::sha256(&[&tx_ids.flat_map(|id| id.0).collect::<Vec<_>>()])),
        _ => return None,
    };
    Some(Id::sha256(&[
        &header.da_height.0.to_be_bytes(),
        &header.consensus_parameters_version.to_be_bytes(),
        &header.state_transition_bytecode_version.to_be_bytes(),
        &header.transactions_count.to_be_bytes(),
        &header.message_receipt_count.to_be_bytes(),
        &header.transactions_root.0,
        &header.message_outbox_root.0,
        &header.event_inbox_root.0,
        tx_id_commitment.as_ref().map_or(&[], |id| &id.0),
    ]))
}

pub fn block_id(header: &Header, height: Height) -> Id {
    Id::sha256(&[
        &header.prev_root.0,
        &height.to_be_bytes(),
        &header.tai64.0.to_be_bytes(),
        &header.application_hash.0,
    ])
}
