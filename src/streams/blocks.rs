//! `blocks`: one record per block.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::record::record;
use crate::values::{Hex, Id, U64, kinds};

kinds! {
    /// What seals a block.
    ConsensusKind {
        Genesis = "genesis",
        Poa = "poa",
    }
}

/// What a genesis block commits to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Genesis {
    /// The hash of the chain's configuration.
    pub chain_config_hash: Id,
    /// The Merkle root of the first coins.
    pub coins_root: Id,
    /// The Merkle root of the first contracts.
    pub contracts_root: Id,
    /// The Merkle root of the first messages.
    pub messages_root: Id,
    /// The Merkle root of the ids of transactions processed before a regenesis.
    pub transactions_root: Id,
}

impl crate::values::Field for Genesis {}

record! {
    /// A block's header and seal.
    Block in "blocks", revision 1,
    key(),
    order(),
    filters() {
        /// The block format, such as `V1`.
        version: String,
        /// The header format, such as `V1`.
        header_version: String,
        /// The height reached on the data availability layer.
        da_height: U64,
        /// The version of the consensus parameters in force.
        consensus_parameters_version: u32,
        /// The version of the executor in force.
        state_transition_bytecode_version: u32,
        /// The number of transactions, the mint included.
        transactions_count: u32,
        /// The number of outgoing messages.
        message_receipt_count: u32,
        /// The Merkle root of the transactions' raw payloads.
        transactions_root: Id,
        /// The Merkle root of the outgoing messages' ids.
        message_outbox_root: Id,
        /// The Merkle root of the events taken from the data availability layer.
        event_inbox_root: Id,
        /// The Merkle root of all earlier block ids.
        prev_root: Id,
        /// The hash of the application header.
        application_hash: Id,
        /// What seals the block.
        consensus: ConsensusKind,
        /// The address recovered from `signature`. A genesis block has none.
        producer: Option<Id>,
        /// The transactions' ids, in order.
        transaction_ids: Vec<Id>,
    }
    optional {
        /// Poa: the producer's signature of the block's id.
        signature: Hex,
        /// Genesis: what the block commits to.
        genesis: Genesis,
    }
}

#[cfg(feature = "publisher")]
mod derive {
    use super::{Block, ConsensusKind, Genesis};
    use crate::chain::{self, Consensus, NotUnderstood};
    use crate::streams::encode::Derive;

    impl Derive for Block {
        fn derive(block: &chain::Block, emit: &mut dyn FnMut(Self)) -> Result<(), NotUnderstood> {
            let header = &block.header;
            if !["V1", "V2"].contains(&&*header.version) {
                let what = format!("its header has the unknown version {:?}", header.version);
                return Err(NotUnderstood::new(block.height, what));
            }
            let mut record = Self {
                version: block.version.clone(),
                header_version: header.version.clone(),
                da_height: header.da_height,
                consensus_parameters_version: header.consensus_parameters_version,
                state_transition_bytecode_version: header.state_transition_bytecode_version,
                transactions_count: header.transactions_count.into(),
                message_receipt_count: header.message_receipt_count,
                transactions_root: header.transactions_root,
                message_outbox_root: header.message_outbox_root,
                event_inbox_root: header.event_inbox_root,
                prev_root: header.prev_root,
                application_hash: header.application_hash,
                transaction_ids: block.transactions.iter().map(|tx| tx.id).collect(),
                ..Self::in_block(block)
            };
            match &block.consensus {
                Consensus::Poa { signature } => {
                    record.consensus = ConsensusKind::Poa;
                    record.producer = block.producer();
                    record.signature = Some(signature.clone());
                }
                Consensus::Genesis(roots) => {
                    record.consensus = ConsensusKind::Genesis;
                    record.genesis = Some(Genesis {
                        chain_config_hash: roots.chain_config_hash,
                        coins_root: roots.coins_root,
                        contracts_root: roots.contracts_root,
                        messages_root: roots.messages_root,
                        transactions_root: roots.transactions_root,
                    });
                }
                Consensus::Unknown => {
                    return Err(NotUnderstood::new(block.height, "its kind of consensus is new"));
                }
            }
            emit(record);
            Ok(())
        }
    }
}
