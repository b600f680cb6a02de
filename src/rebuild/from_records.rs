//! Puts a block together again from its records, as a node would have sent it.
//!
//! It shares no code with the streams that took the block apart. So if a payload that is rebuilt here has the
//! hash that was signed, those streams have every field of it right.

use fuel_tx::field::ReceiptsRoot;
use fuel_tx::policies::{Policies, PolicyType};
use fuel_tx::{BlobBody, StorageSlot, UpgradePurpose, UploadBody, UtxoId, Witness};
use fuel_types::canonical::Serialize;

use crate::chain::node::check::TAI64_UNIX_EPOCH;
use crate::chain::node::wire;
use crate::chain::{self, Consensus, GenesisRoots, Header};
use crate::streams::records::{
    Block, ConsensusKind, Input, InputKind, Output, OutputKind, Receipt, Transaction,
    TransactionKind, TxPointer, UpgradeKind,
};
use crate::values::{Hex, Id, ReceiptKind, Status, U64};

/// A transaction's records.
pub struct Parts {
    pub transaction: Transaction,
    pub inputs: Vec<Input>,
    pub outputs: Vec<Output>,
    pub receipts: Vec<Receipt>,
}

/// Without its transactions. `None` here and below means that a record lacks a field of its kind.
pub fn header(record: &Block) -> Option<wire::Block> {
    let consensus = match record.consensus {
        ConsensusKind::Poa => Consensus::Poa { signature: record.signature.clone()? },
        _ => {
            let roots = record.genesis.as_ref()?;
            Consensus::Genesis(GenesisRoots {
                chain_config_hash: roots.chain_config_hash,
                coins_root: roots.coins_root,
                contracts_root: roots.contracts_root,
                messages_root: roots.messages_root,
                transactions_root: roots.transactions_root,
            })
        }
    };
    let header = Header {
        version: record.header_version.clone(),
        da_height: record.da_height,
        consensus_parameters_version: record.consensus_parameters_version,
        state_transition_bytecode_version: record.state_transition_bytecode_version,
        transactions_count: record.transactions_count.try_into().ok()?,
        message_receipt_count: record.message_receipt_count,
        transactions_root: record.transactions_root,
        message_outbox_root: record.message_outbox_root,
        event_inbox_root: record.event_inbox_root,
        prev_root: record.prev_root,
        tai64: U64(TAI64_UNIX_EPOCH.wrapping_add_signed(record.time)),
        application_hash: record.application_hash,
    };
    let (version, id, height) = (record.version.clone(), record.block_id, record.height);
    Some(wire::Block { version, id, height, header, consensus, transactions: Vec::new() })
}

pub fn transaction(parts: Parts) -> Option<wire::Transaction> {
    let Parts { transaction: record, inputs, outputs, receipts } = parts;
    let kind = if record.status == Status::Success { "SuccessStatus" } else { "FailureStatus" };
    let status = wire::Status {
        kind: kind.into(),
        block_height: Some(U64(record.height.into())),
        total_gas: Some(record.total_gas),
        total_fee: Some(record.total_fee),
        reason: record.reason.clone(),
        receipts: Some(receipts.into_iter().map(receipt).collect()),
    };
    let inputs = inputs.into_iter().map(input).collect::<Option<_>>()?;
    let outputs = outputs.iter().map(output).collect::<Option<_>>()?;
    let id = record.tx_id;
    let body = match record.kind {
        TransactionKind::Mint => mint(record)?,
        _ => paid(record, inputs, outputs)?,
    };
    Some(wire::Transaction { id, raw_payload: Hex(body.to_bytes()), status: Some(status) })
}

fn bytes<T: From<[u8; 32]>>(id: Id) -> T {
    id.0.into()
}

fn short(number: Option<u32>) -> Option<u16> {
    number?.try_into().ok()
}

fn utxo_id(text: &Hex) -> Option<UtxoId> {
    let (tx_id, index) = text.0.split_first_chunk::<32>()?;
    Some(UtxoId::new((*tx_id).into(), u16::from_be_bytes(index.try_into().ok()?)))
}

fn pointer(pointer: TxPointer) -> Option<fuel_tx::TxPointer> {
    Some(fuel_tx::TxPointer::new(pointer.height.into(), short(Some(pointer.tx_index))?))
}

fn mint(record: Transaction) -> Option<fuel_tx::Transaction> {
    let (before, after) = (record.input_contract?, record.output_contract?);
    let before = fuel_tx::input::contract::Contract {
        utxo_id: utxo_id(&before.utxo_id)?,
        balance_root: bytes(before.balance_root),
        state_root: bytes(before.state_root),
        tx_pointer: pointer(before.tx_pointer)?,
        contract_id: bytes(before.contract_id),
    };
    let after = fuel_tx::output::contract::Contract {
        input_index: short(Some(after.input_index))?,
        balance_root: bytes(after.balance_root),
        state_root: bytes(after.state_root),
    };
    let (place, amount, asset) = (pointer(record.tx_pointer?)?, record.amount?, record.asset_id?);
    let gas_price = record.gas_price?.0;
    Some(fuel_tx::Transaction::mint(place, before, after, amount.0, bytes(asset), gas_price).into())
}

fn paid(
    record: Transaction,
    inputs: Vec<fuel_tx::Input>,
    outputs: Vec<fuel_tx::Output>,
) -> Option<fuel_tx::Transaction> {
    use fuel_tx::Transaction as Fuel;
    let (limits, mut policies) = (record.policies?, Policies::new());
    for (which, value) in [
        (PolicyType::Tip, limits.tip.map(|it| it.0)),
        (PolicyType::WitnessLimit, limits.witness_limit.map(|it| it.0)),
        (PolicyType::Maturity, limits.maturity.map(u64::from)),
        (PolicyType::MaxFee, limits.max_fee.map(|it| it.0)),
        (PolicyType::Expiration, limits.expiration.map(u64::from)),
        (PolicyType::Owner, limits.owner.map(|it| it.0)),
    ] {
        policies.set(which, value);
    }
    let witnesses = record.witnesses?.into_iter().map(|it| Witness::from(it.0)).collect();
    let content = short(record.witness_index);
    Some(match record.kind {
        TransactionKind::Script => {
            let (gas, code, data) = (record.script_gas_limit?, record.script?, record.script_data?);
            let mut script =
                Fuel::script(gas.0, code.0, data.0, policies, inputs, outputs, witnesses);
            *script.receipts_root_mut() = bytes(record.receipts_root?);
            script.into()
        }
        TransactionKind::Create => {
            let slots = record.storage_slots?.into_iter();
            let slots = slots.map(|it| StorageSlot::new(bytes(it.key), bytes(it.value))).collect();
            Fuel::create(content?, policies, bytes(record.salt?), slots, inputs, outputs, witnesses)
                .into()
        }
        TransactionKind::Upgrade => {
            let purpose = match record.purpose? {
                UpgradeKind::ConsensusParameters => UpgradePurpose::ConsensusParameters {
                    witness_index: content?,
                    checksum: bytes(record.checksum?),
                },
                _ => UpgradePurpose::StateTransition { root: bytes(record.bytecode_root?) },
            };
            Fuel::upgrade(purpose, policies, inputs, outputs, witnesses).into()
        }
        TransactionKind::Upload => {
            let body = UploadBody {
                root: bytes(record.bytecode_root?),
                witness_index: content?,
                subsection_index: short(record.subsection_index)?,
                subsections_number: short(record.subsections_number)?,
                proof_set: record.proof_set?.into_iter().map(bytes).collect(),
            };
            Fuel::upload(body, policies, inputs, outputs, witnesses).into()
        }
        TransactionKind::Blob => {
            let body = BlobBody { id: bytes(record.blob_id?), witness_index: content? };
            Fuel::blob(body, policies, inputs, outputs, witnesses).into()
        }
        TransactionKind::Mint | TransactionKind::Unknown => return None,
    })
}

fn input(record: Input) -> Option<fuel_tx::Input> {
    use fuel_tx::Input as Fuel;
    let spent = || Some((utxo_id(record.utxo_id.as_ref()?)?, pointer(record.tx_pointer?)?));
    if record.kind == InputKind::Contract {
        let ((spent, at), balances, state) = (spent()?, record.balance_root?, record.state_root?);
        return Some(Fuel::contract(spent, bytes(balances), bytes(state), at, bytes(record.owner)));
    }
    let (spent, owner, amount) = (spent(), bytes(record.owner), record.amount?.0);
    let witness = short(record.witness_index);
    let predicate = record.predicate.zip(record.predicate_data).zip(record.predicate_gas_used);
    let predicate = predicate.map(|((code, arguments), gas)| (gas.0, code.0, arguments.0));
    if record.kind == InputKind::Coin {
        let ((spent, at), asset) = (spent?, bytes(record.asset_id?));
        return Some(match predicate {
            None => Fuel::coin_signed(spent, owner, amount, asset, at, witness?),
            Some((gas, code, arguments)) => {
                Fuel::coin_predicate(spent, owner, amount, asset, at, gas, code, arguments)
            }
        });
    }
    let (sender, nonce, data) = (bytes(record.sender?), bytes(record.nonce?), record.data?.0);
    Some(match (predicate, data.is_empty()) {
        (None, true) => Fuel::message_coin_signed(sender, owner, amount, nonce, witness?),
        (None, false) => Fuel::message_data_signed(sender, owner, amount, nonce, witness?, data),
        (Some((gas, code, arguments)), true) => {
            Fuel::message_coin_predicate(sender, owner, amount, nonce, gas, code, arguments)
        }
        (Some((gas, code, arguments)), false) => {
            Fuel::message_data_predicate(sender, owner, amount, nonce, gas, data, code, arguments)
        }
    })
}

fn output(record: &Output) -> Option<fuel_tx::Output> {
    use fuel_tx::Output as Fuel;
    let make = match record.kind {
        OutputKind::Coin => Fuel::coin,
        OutputKind::Change => Fuel::change,
        OutputKind::Variable => Fuel::variable,
        OutputKind::Contract => {
            let (balances, state) = (bytes(record.balance_root?), bytes(record.state_root?));
            return Some(Fuel::contract(short(record.input_index)?, balances, state));
        }
        OutputKind::ContractCreated => {
            return Some(Fuel::contract_created(bytes(record.owner), bytes(record.state_root?)));
        }
        OutputKind::Unknown => return None,
    };
    Some(make(bytes(record.owner), record.amount?.0, bytes(record.asset_id?)))
}

fn receipt(record: Receipt) -> chain::Receipt {
    use ReceiptKind::{Burn, Call, MessageOut, Mint, Transfer, TransferOut};
    let is = |kinds: &[ReceiptKind]| kinds.contains(&record.kind);
    chain::Receipt {
        kind: record.kind,
        id: record.from.filter(|_| !is(&[MessageOut])),
        sender: record.from.filter(|_| is(&[MessageOut])),
        to: record.to.filter(|_| is(&[Call, Transfer])),
        to_address: record.to.filter(|_| is(&[TransferOut])),
        recipient: record.to.filter(|_| is(&[MessageOut])),
        asset_id: record.asset_id.filter(|_| !is(&[Mint, Burn])),
        amount: record.amount.filter(|_| !is(&[Mint, Burn])),
        digest: record.digest,
        nonce: record.nonce,
        contract_id: record.contract_id,
        sub_id: record.sub_id,
        pc: record.pc,
        is: record.is,
        gas: record.gas,
        param1: record.param1,
        param2: record.param2,
        val: record.val,
        ptr: record.ptr,
        reason: record.reason,
        ra: record.ra,
        rb: record.rb,
        rc: record.rc,
        rd: record.rd,
        len: record.len,
        result: record.result,
        gas_used: record.gas_used,
        data: record.data,
    }
}
