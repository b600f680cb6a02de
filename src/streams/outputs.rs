//! `outputs`: one record per output of a transaction.

use super::record::record;
use crate::values::{Id, Status, U64, kinds};

kinds! {
    /// What an output leaves behind.
    OutputKind {
        Coin = "coin",
        Change = "change",
        Variable = "variable",
        Contract = "contract",
        ContractCreated = "contract_created",
    }
}

record! {
    /// An output of a transaction.
    Output in "outputs", revision 1,
    key(tx_index, tx_id, index, kind, owner, asset_id),
    order(tx_index: u32, index: u32),
    filters(
        tx_id tx_id_in(tx_id: Id),
        kind kind_in(kind: OutputKind),
        owner owner_in(owner: Id),
        asset asset_in(asset_id: Id)
    ) {
        /// The transaction's place in the block.
        tx_index: u32,
        /// The transaction's id.
        tx_id: Id,
        /// How the transaction ended.
        status: Status,
        /// The output's place in the transaction.
        index: u32,
        /// What it leaves behind.
        kind: OutputKind,
        /// Who receives the coins, or the contract.
        owner: Id,
        /// Coin, change, variable: the coins' asset.
        asset_id: Option<Id>,
    }
    optional {
        /// Coin, change, variable: its value. An unused variable output has 0.
        amount: U64,
        /// Contract: the index of its input.
        input_index: u32,
        /// Contract: a hash of the balances that the transaction has touched, after it; or zeros.
        balance_root: Id,
        /// Contract, contract_created: the same for its storage; or the root of a new contract's first storage.
        state_root: Id,
    }
}

#[cfg(feature = "publisher")]
mod derive {
    use super::{Output, OutputKind, U64};
    use crate::chain::{Block, NotUnderstood, Tx};
    use crate::streams::encode::Derive;
    use crate::streams::fuel::{id, parts};

    impl Derive for Output {
        fn derive(block: &Block, emit: &mut dyn FnMut(Self)) -> Result<(), NotUnderstood> {
            block.transactions.iter().try_for_each(|tx| Self::of_tx(block, tx, emit))
        }
    }

    impl Output {
        pub(in crate::streams) fn of_tx(
            block: &Block,
            tx: &Tx,
            emit: &mut dyn FnMut(Self),
        ) -> Result<(), NotUnderstood> {
            use fuel_tx::Output as Fuel;
            let (inputs, outputs) = parts(tx.body()?);
            for (index, output) in (0..).zip(outputs) {
                let (kind, owner) = match output {
                    Fuel::Coin { to, .. } => (OutputKind::Coin, id(to)),
                    Fuel::Change { to, .. } => (OutputKind::Change, id(to)),
                    Fuel::Variable { to, .. } => (OutputKind::Variable, id(to)),
                    Fuel::ContractCreated { contract_id, .. } => {
                        (OutputKind::ContractCreated, id(contract_id))
                    }
                    Fuel::Contract(contract) => {
                        let input = inputs.get(usize::from(contract.input_index));
                        let Some(contract_id) = input.and_then(fuel_tx::Input::contract_id) else {
                            let what = format!("output {index} of {} names no contract", tx.id);
                            return Err(NotUnderstood::new(block.height, what));
                        };
                        (OutputKind::Contract, id(contract_id))
                    }
                };
                emit(Self {
                    tx_index: tx.index,
                    tx_id: tx.id,
                    status: tx.status,
                    index,
                    kind,
                    owner,
                    asset_id: output.asset_id().map(id),
                    amount: output.amount().map(U64),
                    input_index: output.input_index().map(u32::from),
                    balance_root: output.balance_root().map(id),
                    state_root: output.state_root().map(id),
                    ..Self::in_block(block)
                });
            }
            Ok(())
        }
    }
}
