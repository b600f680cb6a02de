//! Reads fuel-tx's types as the project's own.

use std::ops::Deref;

use fuel_tx::field::{Inputs, Outputs};

use super::inputs::TxPointer;
use crate::values::{Hex, Id};

pub(super) fn id(bytes: &impl Deref<Target = [u8; 32]>) -> Id {
    Id(**bytes)
}

/// A UTXO id as the node spells it: the transaction's id, then the output's index in two bytes.
pub(super) fn utxo_id(tx_id: Id, output_index: u16) -> Hex {
    Hex([&tx_id.0[..], &output_index.to_be_bytes()].concat())
}

pub(super) fn spent_utxo_id(spent: &fuel_tx::UtxoId) -> Hex {
    utxo_id(id(spent.tx_id()), spent.output_index())
}

pub(super) fn tx_pointer(pointer: &fuel_tx::TxPointer) -> TxPointer {
    TxPointer { height: *pointer.block_height(), tx_index: pointer.tx_index().into() }
}

/// A transaction's inputs and outputs. A mint has none: its contract is in its own record.
pub(super) fn parts(body: &fuel_tx::Transaction) -> (&[fuel_tx::Input], &[fuel_tx::Output]) {
    use fuel_tx::Transaction::{Blob, Create, Mint, Script, Upgrade, Upload};
    match body {
        Script(tx) => (tx.inputs(), tx.outputs()),
        Create(tx) => (tx.inputs(), tx.outputs()),
        Upgrade(tx) => (tx.inputs(), tx.outputs()),
        Upload(tx) => (tx.inputs(), tx.outputs()),
        Blob(tx) => (tx.inputs(), tx.outputs()),
        Mint(_) => (&[], &[]),
    }
}
