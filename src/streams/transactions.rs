//! `transactions`: one record per transaction, with all but its inputs, outputs and receipts.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::inputs::TxPointer;
use super::record::record;
use crate::values::{Height, Hex, Id, Status, U64, kinds};

kinds! {
    /// What a transaction does.
    TransactionKind {
        Script = "script",
        Create = "create",
        Mint = "mint",
        Upgrade = "upgrade",
        Upload = "upload",
        Blob = "blob",
    }
}

kinds! {
    /// What an upgrade replaces.
    UpgradeKind {
        ConsensusParameters = "consensus_parameters",
        StateTransition = "state_transition",
    }
}

/// The limits that a transaction sets on itself. One that it does not set is `None`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Policies {
    /// What it pays the producer beyond the fee.
    pub tip: Option<U64>,
    /// The most bytes that its witnesses may have.
    pub witness_limit: Option<U64>,
    /// The first height that may hold it.
    pub maturity: Option<Height>,
    /// The most that it may pay.
    pub max_fee: Option<U64>,
    /// The last height that may hold it.
    pub expiration: Option<Height>,
    /// The index of the input whose owner owns the transaction.
    pub owner: Option<U64>,
}

/// One slot of a new contract's storage.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct StorageSlot {
    /// The slot's key.
    pub key: Id,
    /// The slot's first value.
    pub value: Id,
}

/// The contract that collects a block's fees, before the mint.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct MintInput {
    /// The contract.
    pub contract_id: Id,
    /// The output that last held it.
    pub utxo_id: Hex,
    /// A hash of the balances that the mint touches, or zeros.
    pub balance_root: Id,
    /// A hash of the storage that the mint touches, or zeros.
    pub state_root: Id,
    /// The transaction that last held it.
    pub tx_pointer: TxPointer,
}

/// The contract that collects a block's fees, after the mint.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct MintOutput {
    /// The index of the contract's input.
    pub input_index: u32,
    /// A hash of the balances that the mint touches, or zeros.
    pub balance_root: Id,
    /// A hash of the storage that the mint touches, or zeros.
    pub state_root: Id,
}

impl crate::values::Field for Policies {}
impl crate::values::Field for MintInput {}
impl crate::values::Field for MintOutput {}

record! {
    /// A transaction and how it ended.
    Transaction in "transactions", revision 1,
    key(tx_index, tx_id, kind, status),
    order(tx_index: u32),
    filters(
        tx_id tx_id_in(tx_id: Id),
        kind kind_in(kind: TransactionKind),
        status status_in(status: Status)
    ) {
        /// Its place in the block, from 0.
        tx_index: u32,
        /// Its id.
        tx_id: Id,
        /// What it does.
        kind: TransactionKind,
        /// How it ended.
        status: Status,
        /// The gas that it used.
        total_gas: U64,
        /// The fee that it paid.
        total_fee: U64,
        /// The number of its records in `inputs`.
        inputs_count: u32,
        /// The number of its records in `outputs`.
        outputs_count: u32,
        /// The number of its records in `receipts`.
        receipts_count: u32,
    }
    optional {
        /// The node's reason for a failure, such as `Revert(42)`.
        reason: String,
        /// All but mint: its limits.
        policies: Policies,
        /// All but mint: signatures, bytecode and other attached data.
        witnesses: Vec<Hex>,
        /// Script: the gas that it may use.
        script_gas_limit: U64,
        /// Script: its bytecode.
        script: Hex,
        /// Script: its arguments.
        script_data: Hex,
        /// Script: the Merkle root of its receipts.
        receipts_root: Id,
        /// Create, upload, blob, and sometimes upgrade: the witness that holds the content.
        witness_index: u32,
        /// Create: the salt of the contract's id.
        salt: Id,
        /// Create: the contract's first storage.
        storage_slots: Vec<StorageSlot>,
        /// Mint: the fees collected.
        amount: U64,
        /// Mint: their asset.
        asset_id: Id,
        /// Mint: the block's gas price.
        gas_price: U64,
        /// Mint: its own place in the chain.
        tx_pointer: TxPointer,
        /// Mint: the collecting contract, before.
        input_contract: MintInput,
        /// Mint: the collecting contract, after.
        output_contract: MintOutput,
        /// Upgrade: what it replaces.
        purpose: UpgradeKind,
        /// Sometimes upgrade: the hash of the new parameters.
        checksum: Id,
        /// Upload, and sometimes upgrade: the bytecode's Merkle root.
        bytecode_root: Id,
        /// Upload: which part this is, from 0.
        subsection_index: u32,
        /// Upload: the number of parts.
        subsections_number: u32,
        /// Upload: the part's Merkle proof.
        proof_set: Vec<Id>,
        /// Blob: its id.
        blob_id: Id,
    }
}

#[cfg(feature = "publisher")]
mod derive {
    use fuel_tx::field::{self, *};
    use fuel_tx::policies::PolicyType;

    use super::{
        Hex, MintInput, MintOutput, Policies, StorageSlot, Transaction, TransactionKind, U64,
        UpgradeKind,
    };
    use crate::chain::{Block, NotUnderstood};
    use crate::streams::encode::Derive;
    use crate::streams::fuel::{id, parts, spent_utxo_id, tx_pointer};

    impl Derive for Transaction {
        fn derive(block: &Block, emit: &mut dyn FnMut(Self)) -> Result<(), NotUnderstood> {
            for tx in &block.transactions {
                let body = tx.body()?;
                let (inputs, outputs) = parts(body);
                let mut record = Self {
                    tx_index: tx.index,
                    tx_id: tx.id,
                    status: tx.status,
                    total_gas: tx.total_gas,
                    total_fee: tx.total_fee,
                    inputs_count: inputs.len() as u32,
                    outputs_count: outputs.len() as u32,
                    receipts_count: tx.receipts_count,
                    reason: tx.reason.clone(),
                    ..Self::in_block(block)
                };
                match body {
                    fuel_tx::Transaction::Script(body) => record.fill_script(body),
                    fuel_tx::Transaction::Create(body) => record.fill_create(body),
                    fuel_tx::Transaction::Mint(body) => record.fill_mint(body),
                    fuel_tx::Transaction::Upgrade(body) => record.fill_upgrade(body),
                    fuel_tx::Transaction::Upload(body) => record.fill_upload(body),
                    fuel_tx::Transaction::Blob(body) => record.fill_blob(body),
                }
                emit(record);
            }
            Ok(())
        }
    }

    impl Transaction {
        fn fill_paid(&mut self, kind: TransactionKind, body: &(impl field::Policies + Witnesses)) {
            let policy = |which| body.policies().get(which);
            // fuel-tx refuses to decode a maturity or expiration beyond 32 bits.
            let height = |which| policy(which).map(|height| height as u32);
            self.kind = kind;
            self.policies = Some(Policies {
                tip: policy(PolicyType::Tip).map(U64),
                witness_limit: policy(PolicyType::WitnessLimit).map(U64),
                maturity: height(PolicyType::Maturity),
                max_fee: policy(PolicyType::MaxFee).map(U64),
                expiration: height(PolicyType::Expiration),
                owner: policy(PolicyType::Owner).map(U64),
            });
            let witnesses = body.witnesses().iter();
            self.witnesses = Some(witnesses.map(|witness| Hex::from(witness.as_ref())).collect());
        }

        fn fill_script(&mut self, body: &fuel_tx::Script) {
            self.fill_paid(TransactionKind::Script, body);
            self.script_gas_limit = Some(U64(*body.script_gas_limit()));
            self.script = Some(Hex(body.script().clone()));
            self.script_data = Some(Hex(body.script_data().clone()));
            self.receipts_root = Some(id(body.receipts_root()));
        }

        fn fill_create(&mut self, body: &fuel_tx::Create) {
            self.fill_paid(TransactionKind::Create, body);
            self.witness_index = Some((*body.bytecode_witness_index()).into());
            self.salt = Some(id(body.salt()));
            let slots = body.storage_slots().iter();
            let slots =
                slots.map(|slot| StorageSlot { key: id(slot.key()), value: id(slot.value()) });
            self.storage_slots = Some(slots.collect());
        }

        fn fill_mint(&mut self, body: &fuel_tx::Mint) {
            let (input, output) = (body.input_contract(), body.output_contract());
            self.kind = TransactionKind::Mint;
            self.amount = Some(U64(*body.mint_amount()));
            self.asset_id = Some(id(body.mint_asset_id()));
            self.gas_price = Some(U64(*body.gas_price()));
            self.tx_pointer = Some(tx_pointer(body.tx_pointer()));
            self.input_contract = Some(MintInput {
                contract_id: id(&input.contract_id),
                utxo_id: spent_utxo_id(&input.utxo_id),
                balance_root: id(&input.balance_root),
                state_root: id(&input.state_root),
                tx_pointer: tx_pointer(&input.tx_pointer),
            });
            self.output_contract = Some(MintOutput {
                input_index: output.input_index.into(),
                balance_root: id(&output.balance_root),
                state_root: id(&output.state_root),
            });
        }

        fn fill_upgrade(&mut self, body: &fuel_tx::Upgrade) {
            self.fill_paid(TransactionKind::Upgrade, body);
            match body.upgrade_purpose() {
                fuel_tx::UpgradePurpose::ConsensusParameters { witness_index, checksum } => {
                    self.purpose = Some(UpgradeKind::ConsensusParameters);
                    self.witness_index = Some((*witness_index).into());
                    self.checksum = Some(id(checksum));
                }
                fuel_tx::UpgradePurpose::StateTransition { root } => {
                    self.purpose = Some(UpgradeKind::StateTransition);
                    self.bytecode_root = Some(id(root));
                }
            }
        }

        fn fill_upload(&mut self, body: &fuel_tx::Upload) {
            self.fill_paid(TransactionKind::Upload, body);
            self.witness_index = Some((*body.bytecode_witness_index()).into());
            self.bytecode_root = Some(id(body.bytecode_root()));
            self.subsection_index = Some((*body.subsection_index()).into());
            self.subsections_number = Some((*body.subsections_number()).into());
            self.proof_set = Some(body.proof_set().iter().map(id).collect());
        }

        fn fill_blob(&mut self, body: &fuel_tx::Blob) {
            self.fill_paid(TransactionKind::Blob, body);
            self.witness_index = Some((*body.bytecode_witness_index()).into());
            self.blob_id = Some(id(body.blob_id()));
        }
    }
}
