//! `inputs`: one record per input of a transaction.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::record::record;
use crate::values::{Height, Hex, Id, Status, U64, kinds};

kinds! {
    /// What an input brings to its transaction.
    InputKind {
        Coin = "coin",
        Contract = "contract",
        Message = "message",
    }
}

/// A transaction's place in the chain.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct TxPointer {
    /// Its block's height.
    pub height: Height,
    /// Its place in that block.
    pub tx_index: u32,
}

impl crate::values::Field for TxPointer {}

record! {
    /// An input of a transaction.
    Input in "inputs", revision 1,
    key(tx_index, tx_id, index, kind, owner, asset_id),
    order(tx_index: u32, index: u32),
    filters(
        tx_id tx_id_in(tx_id: Id),
        kind kind_in(kind: InputKind),
        owner owner_in(owner: Id),
        asset asset_in(asset_id: Id)
    ) {
        /// The transaction's place in the block.
        tx_index: u32,
        /// The transaction's id.
        tx_id: Id,
        /// How the transaction ended.
        status: Status,
        /// The input's place in the transaction.
        index: u32,
        /// What it brings.
        kind: InputKind,
        /// A coin's owner, the contract, or a message's recipient.
        owner: Id,
        /// Coin: its asset.
        asset_id: Option<Id>,
    }
    optional {
        /// Coin, message: its value.
        amount: U64,
        /// Coin, contract: the output that it spends.
        utxo_id: Hex,
        /// Coin, contract: the transaction that made that output.
        tx_pointer: TxPointer,
        /// Contract: a hash of the balances that the transaction touches, before it; or zeros.
        balance_root: Id,
        /// Contract: a hash of the storage that the transaction touches, before it; or zeros.
        state_root: Id,
        /// Message: who sent it.
        sender: Id,
        /// Message: its nonce.
        nonce: Id,
        /// Message: its data, `0x` if it only carries coins.
        data: Hex,
        /// Sometimes coin, message: the witness that holds the signature, if it is signed.
        witness_index: u32,
        /// Sometimes coin, message: the bytecode of the predicate that unlocks it.
        predicate: Hex,
        /// Sometimes coin, message: that predicate's arguments.
        predicate_data: Hex,
        /// Sometimes coin, message: the gas that it used.
        predicate_gas_used: U64,
    }
}

#[cfg(feature = "publisher")]
mod derive {
    use super::{Hex, Id, Input, InputKind, U64};
    use crate::chain::{Block, NotUnderstood};
    use crate::streams::encode::Derive;
    use crate::streams::fuel::{id, parts, spent_utxo_id, tx_pointer};

    impl Derive for Input {
        fn derive(block: &Block, emit: &mut dyn FnMut(Self)) -> Result<(), NotUnderstood> {
            for tx in &block.transactions {
                for (index, input) in (0..).zip(parts(tx.body()?).0) {
                    let (kind, owner, asset_id) = Self::tokens(input);
                    emit(Self {
                        tx_index: tx.index,
                        tx_id: tx.id,
                        status: tx.status,
                        index,
                        kind,
                        owner,
                        asset_id,
                        amount: input.amount().map(U64),
                        utxo_id: input.utxo_id().map(spent_utxo_id),
                        tx_pointer: input.tx_pointer().map(tx_pointer),
                        balance_root: input.balance_root().map(id),
                        state_root: input.state_root().map(id),
                        sender: input.sender().map(id),
                        nonce: input.nonce().map(id),
                        data: input.is_message().then(|| input.input_data().unwrap_or(&[]).into()),
                        witness_index: input.witness_index().map(u32::from),
                        predicate: input.input_predicate().map(Hex::from),
                        predicate_data: input.input_predicate_data().map(Hex::from),
                        predicate_gas_used: input.predicate_gas_used().map(U64),
                        ..Self::in_block(block)
                    });
                }
            }
            Ok(())
        }
    }

    impl Input {
        /// An input's kind, owner and asset.
        pub(in crate::streams) fn tokens(input: &fuel_tx::Input) -> (InputKind, Id, Option<Id>) {
            use InputKind::{Coin, Contract, Message};
            use fuel_tx::Input as Fuel;
            match input {
                Fuel::CoinSigned(coin) => (Coin, id(&coin.owner), Some(id(&coin.asset_id))),
                Fuel::CoinPredicate(coin) => (Coin, id(&coin.owner), Some(id(&coin.asset_id))),
                Fuel::Contract(contract) => (Contract, id(&contract.contract_id), None),
                Fuel::MessageCoinSigned(message) => (Message, id(&message.recipient), None),
                Fuel::MessageCoinPredicate(message) => (Message, id(&message.recipient), None),
                Fuel::MessageDataSigned(message) => (Message, id(&message.recipient), None),
                Fuel::MessageDataPredicate(message) => (Message, id(&message.recipient), None),
            }
        }
    }
}
