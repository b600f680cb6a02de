//! `identifiers`: one small record per distinct id that a transaction touches.

use super::record::record;
use crate::values::{Id, Status, kinds};

kinds! {
    /// What an id names.
    // In alphabetical order, so that a transaction's records are sorted by key.
    IdentifierKind {
        Address = "address",
        Asset = "asset",
        Contract = "contract",
        Predicate = "predicate",
        Script = "script",
    }
}

record! {
    /// An id that a transaction touches.
    Identifier in "identifiers", revision 1,
    key(tx_index, tx_id, kind, id),
    order(tx_index: u32),
    filters(
        tx_id tx_id_in(tx_id: Id),
        kind kind_in(kind: IdentifierKind),
        id id_in(id: Id)
    ) {
        /// The transaction's place in the block.
        tx_index: u32,
        /// The transaction's id.
        tx_id: Id,
        /// How the transaction ended.
        status: Status,
        /// What the id names.
        kind: IdentifierKind,
        /// The id. A predicate's is its address, and a script's is the SHA-256 of its bytecode.
        id: Id,
    }
}

#[cfg(feature = "publisher")]
mod derive {
    use std::collections::BTreeSet;

    use fuel_tx::field::Script as _;

    use super::IdentifierKind::{Address, Asset, Contract, Predicate, Script};
    use super::{Id, Identifier, IdentifierKind};
    use crate::chain::{Block, NotUnderstood, Tx};
    use crate::streams::encode::Derive;
    use crate::streams::fuel::{id, parts};
    use crate::streams::inputs::{Input, InputKind};
    use crate::streams::outputs::{Output, OutputKind};
    use crate::values::U64;

    impl Derive for Identifier {
        fn derive(block: &Block, emit: &mut dyn FnMut(Self)) -> Result<(), NotUnderstood> {
            for tx in &block.transactions {
                for (kind, id) in touched(block, tx)? {
                    emit(Self {
                        tx_index: tx.index,
                        tx_id: tx.id,
                        status: tx.status,
                        kind,
                        id,
                        ..Self::in_block(block)
                    });
                }
            }
            Ok(())
        }
    }

    fn touched(block: &Block, tx: &Tx) -> Result<BTreeSet<(IdentifierKind, Id)>, NotUnderstood> {
        let mut ids = BTreeSet::new();
        let mut touch = |kind, id: Option<Id>| ids.extend(id.map(|id| (kind, id)));

        let body = tx.body()?;
        touch(Script, body.as_script().map(|body| Id::sha256(&[body.script()])));
        for input in parts(body).0 {
            let (kind, owner, asset_id) = Input::tokens(input);
            touch(if kind == InputKind::Contract { Contract } else { Address }, Some(owner));
            touch(Asset, asset_id);
            touch(Address, input.sender().map(id));
            touch(Predicate, input.input_predicate().map(|_| owner));
        }
        Output::of_tx(block, tx, &mut |output| {
            let unused = output.kind == OutputKind::Variable && output.amount == Some(U64(0));
            if !unused {
                touch(if output.amount.is_some() { Address } else { Contract }, Some(output.owner));
                touch(Asset, output.asset_id);
            }
        })?;
        for receipt in tx.receipts()? {
            for contract in [receipt.id, receipt.to, receipt.contract_id] {
                touch(Contract, contract.filter(|contract| *contract != Id::ZERO));
            }
            for address in [receipt.to_address, receipt.sender, receipt.recipient] {
                touch(Address, address);
            }
            touch(Asset, receipt.asset());
        }
        Ok(ids)
    }
}
