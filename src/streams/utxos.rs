//! `utxos`: what each transaction really spends and creates.

use super::record::record;
use crate::values::{Hex, Id, Status, U64, kinds};

kinds! {
    /// Which way the set of unspent outputs changes.
    UtxoEvent {
        Spent = "spent",
        Created = "created",
    }
}

kinds! {
    /// What is spent or created.
    UtxoKind {
        Coin = "coin",
        Message = "message",
        Contract = "contract",
    }
}

record! {
    /// A change to the set of unspent outputs. Those that a mint makes for the fee contract are left out.
    Utxo in "utxos", revision 1,
    key(tx_index, tx_id, index, event, kind, owner, asset_id),
    order(tx_index: u32, event: UtxoEvent, index: u32),
    filters(
        tx_id tx_id_in(tx_id: Id),
        event event_in(event: UtxoEvent),
        kind kind_in(kind: UtxoKind),
        owner owner_in(owner: Id),
        asset asset_in(asset_id: Id)
    ) {
        /// The transaction's place in the block.
        tx_index: u32,
        /// The transaction's id.
        tx_id: Id,
        /// How the transaction ended. A failed one still spends and creates what is listed.
        status: Status,
        /// The input's index when spent, the output's when created.
        index: u32,
        /// Spent or created.
        event: UtxoEvent,
        /// What it is.
        kind: UtxoKind,
        /// A coin's owner, a message's recipient, or the contract.
        owner: Id,
        /// Coin: its asset.
        asset_id: Option<Id>,
    }
    optional {
        /// Coin, message: its value.
        amount: U64,
        /// Coin, contract: the same when it is created and when it is spent.
        utxo_id: Hex,
        /// Message: its nonce.
        nonce: Id,
        /// Message: who sent it.
        sender: Id,
    }
}

#[cfg(feature = "publisher")]
mod derive {
    use super::{Status, U64, Utxo, UtxoEvent, UtxoKind};
    use crate::chain::{Block, NotUnderstood};
    use crate::streams::encode::Derive;
    use crate::streams::fuel::{id, parts, spent_utxo_id, utxo_id};
    use crate::streams::inputs::{Input, InputKind};
    use crate::streams::outputs::Output;

    impl Derive for Utxo {
        fn derive(block: &Block, emit: &mut dyn FnMut(Self)) -> Result<(), NotUnderstood> {
            for tx in &block.transactions {
                let in_tx = || Self {
                    tx_index: tx.index,
                    tx_id: tx.id,
                    status: tx.status,
                    ..Self::in_block(block)
                };
                let (inputs, outputs) = parts(tx.body()?);
                for (index, input) in (0..).zip(inputs) {
                    // A contract that is only read has no output, and stays where it is.
                    let is_its = |output: &fuel_tx::Output| {
                        output.input_index().map(u32::from) == Some(index)
                    };
                    if input.is_contract() && !outputs.iter().any(is_its) {
                        continue;
                    }
                    // A failed transaction leaves a message with data to be tried again.
                    if tx.status == Status::Failure && input.input_data().is_some() {
                        continue;
                    }
                    let (kind, owner, asset_id) = Input::tokens(input);
                    emit(Self {
                        index,
                        event: UtxoEvent::Spent,
                        kind: match kind {
                            InputKind::Coin => UtxoKind::Coin,
                            InputKind::Contract => UtxoKind::Contract,
                            InputKind::Message => UtxoKind::Message,
                            InputKind::Unknown => UtxoKind::Unknown,
                        },
                        owner,
                        asset_id,
                        amount: input.amount().map(U64),
                        utxo_id: input.utxo_id().map(spent_utxo_id),
                        nonce: input.nonce().map(id),
                        sender: input.sender().map(id),
                        ..in_tx()
                    });
                }
                Output::of_tx(block, tx, &mut |output| {
                    let kind = match output.amount {
                        Some(U64(0)) => return,
                        Some(_) => UtxoKind::Coin,
                        None => UtxoKind::Contract,
                    };
                    emit(Self {
                        index: output.index,
                        event: UtxoEvent::Created,
                        kind,
                        owner: output.owner,
                        asset_id: output.asset_id,
                        amount: output.amount,
                        utxo_id: Some(utxo_id(tx.id, output.index as u16)),
                        ..in_tx()
                    });
                })?;
            }
            Ok(())
        }
    }
}
