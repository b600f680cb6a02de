//! The streams: for each, its record type, its key, and how a block becomes records. No IO.

mod blocks;
mod identifiers;
mod inputs;
mod logs;
mod outputs;
mod receipts;
mod record;
mod transactions;
mod utxos;

#[cfg(feature = "publisher")]
mod encode;
#[cfg(feature = "publisher")]
mod fuel;

#[cfg(feature = "internals")]
pub use encode::{Derive, Object};
#[cfg(feature = "publisher")]
pub use encode::{Encoded, StreamDef};
#[cfg(feature = "internals")]
pub use record::sealed::Sealed;
pub use record::{Record, schema_of};
pub(crate) use record::{Token, chain_order};

/// The record types, one per stream, and the types of their fields.
pub mod records {
    pub use super::blocks::{Block, ConsensusKind, Genesis};
    pub use super::identifiers::{Identifier, IdentifierKind};
    pub use super::inputs::{Input, InputKind, TxPointer};
    pub use super::logs::{Log, LogKind};
    pub use super::outputs::{Output, OutputKind};
    pub use super::receipts::{Receipt, ReceiptKind};
    pub use super::record::{Record, Status};
    pub use super::transactions::{
        MintInput, MintOutput, Policies, StorageSlot, Transaction, TransactionKind, UpgradeKind,
    };
    pub use super::utxos::{Utxo, UtxoEvent, UtxoKind};
    pub use crate::values::{Height, Hex, Id, ParseValueError, U64};
}

macro_rules! all_streams {
    ($($record:ty),* $(,)?) => {
        /// Every stream that this build publishes.
        #[cfg(feature = "publisher")]
        pub const ALL: &[StreamDef] = &[$(StreamDef::of::<$record>()),*];

        /// Each stream's name, and the schema that this build has for it.
        pub fn schemas() -> Vec<(&'static str, crate::versions::Schema)> {
            vec![$((<$record>::STREAM, schema_of::<$record>())),*]
        }
    };
}

all_streams![
    blocks::Block,
    transactions::Transaction,
    inputs::Input,
    outputs::Output,
    receipts::Receipt,
    logs::Log,
    utxos::Utxo,
    identifiers::Identifier,
];

/// The stream of that name, in either case.
#[cfg(feature = "publisher")]
pub fn named(name: &str) -> Option<&'static StreamDef> {
    ALL.iter().find(|stream| stream.name.eq_ignore_ascii_case(name))
}

/// The streams' names, for a message that says what is allowed.
#[cfg(feature = "publisher")]
pub fn names() -> String {
    ALL.iter().map(|stream| stream.name).collect::<Vec<_>>().join(", ")
}
