//! Makes up a block's transactions. They are signed and spend each other's coins; no script is run.

use std::sync::Arc;

use fuel_asm::{PanicInstruction, PanicReason, RegId, op};
use fuel_crypto::SecretKey;
use fuel_merkle::binary::root_calculator::MerkleRootCalculator;
use fuel_tx::field::ReceiptsRoot;
use fuel_tx::policies::Policies;
use fuel_tx::{
    Input, Output, Receipt, ScriptExecutionResult, Signable, StorageSlot, Transaction, TxPointer,
    UniqueIdentifier, UpgradePurpose, UploadSubsection, UtxoId, Witness,
};
use fuel_types::canonical::Serialize;
use fuel_types::{Address, AssetId, ChainId, ContractId};

use super::receipts::{self, ReceiptJson};
use super::{exchange, trades};
use crate::values::{Height, Hex, Id, U64};

pub(super) const FEE: u64 = 1_000;
pub(super) const BASE_ASSET: AssetId = AssetId::new([0xba; 32]);
const CONTRACT: ContractId = ContractId::new([0xc0; 32]);
const WALLETS: usize = 8;

/// What a simulated block holds, beside its mint.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(feature = "internals"), allow(dead_code))]
pub enum Traffic {
    /// Up to four transactions of any kind.
    Mixed,
    /// One of every kind of transaction, input, output and receipt.
    EveryKind,
    /// That many transfers.
    Transfers(u16),
    /// One script that logs that many bytes.
    Log(usize),
    /// That many such scripts, and the bytes of each.
    Logs(u16, usize),
    /// That many trades, among a million addresses. Mainnet has about a hundred.
    Trades(u16),
    /// That many swaps on the exchange.
    Swaps(u16),
    /// As `Mixed`, and a few swaps.
    Exchange,
}

#[derive(Clone, Copy)]
enum Action<'a> {
    Transfer,
    Call,
    Revert,
    Panic,
    Deposit,
    Create,
    UpgradeParameters,
    UpgradeExecutor,
    Upload,
    Blob,
    Log(usize),
    /// A script with these receipts, which call one contract.
    Receipts(&'a [Receipt]),
}

const EVERY_ACTION: [Action; 10] = {
    use Action::*;
    [
        Transfer,
        Call,
        Revert,
        Panic,
        Deposit,
        Create,
        UpgradeParameters,
        UpgradeExecutor,
        Upload,
        Blob,
    ]
};

/// Each wallet has one coin, which every transaction of its own replaces with the change.
#[derive(Clone)]
pub(super) struct Wallets([Wallet; WALLETS]);

#[derive(Clone, Copy)]
struct Wallet {
    key: SecretKey,
    address: Address,
    coin: UtxoId,
    amount: u64,
}

impl Wallets {
    pub fn at_genesis() -> Self {
        Self(std::array::from_fn(|index| {
            let key = secret_key(&format!("wallet {index}"));
            let coin = UtxoId::new([0xc1; 32].into(), index as u16);
            // Beyond 2^53, so that a reader which goes through floating point shows.
            Wallet { key, address: Input::owner(&key.public_key()), coin, amount: 1 << 60 }
        }))
    }
}

pub(super) fn secret_key(name: &str) -> SecretKey {
    let mut bytes = Id::sha256(&[name.as_bytes()]);
    loop {
        // Nearly every 32 bytes are a key.
        match SecretKey::try_from(&bytes.0[..]) {
            Ok(key) => return key,
            Err(_) => bytes = Id::sha256(&[&bytes.0]),
        }
    }
}

pub(super) struct Executed {
    pub id: Id,
    pub payload: Vec<u8>,
    pub receipts: Vec<Receipt>,
    pub fee: u64,
}

impl Executed {
    pub fn message_ids(&self) -> impl Iterator<Item = Id> {
        self.receipts.iter().filter_map(Receipt::message_id).map(|id| Id(*id))
    }

    pub fn to_json(&self, height: Height) -> TransactionJson<'_> {
        let reason = receipts::failure_reason(&self.receipts);
        let status = StatusJson {
            kind: if reason.is_some() { "FailureStatus" } else { "SuccessStatus" },
            block_height: U64(height.into()),
            total_gas: U64(self.fee * 3),
            total_fee: U64(self.fee),
            receipts: self.receipts.iter().map(ReceiptJson).collect(),
            reason,
        };
        TransactionJson { id: self.id, raw_payload: Hex(self.payload.clone()), status }
    }
}

#[derive(serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct TransactionJson<'a> {
    id: Id,
    raw_payload: Hex,
    status: StatusJson<'a>,
}

#[derive(serde::Serialize)]
#[serde(rename_all = "camelCase")]
struct StatusJson<'a> {
    #[serde(rename = "__typename")]
    kind: &'static str,
    block_height: U64,
    total_gas: U64,
    total_fee: U64,
    receipts: Vec<ReceiptJson<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

/// `calls` has the receipts of further scripts.
pub(super) fn execute(
    traffic: Traffic,
    mut calls: Vec<Vec<Receipt>>,
    chain_id: u64,
    height: Height,
    wallets: &mut Arc<Wallets>,
    rng: &mut fastrand::Rng,
) -> Vec<Executed> {
    let actions: Vec<Action> = match traffic {
        Traffic::Mixed | Traffic::Exchange => {
            let common = [Action::Transfer, Action::Call].repeat(5);
            let choices = [&common[..], &EVERY_ACTION].concat();
            (0..rng.usize(0..=4)).map(|_| choices[rng.usize(..choices.len())]).collect()
        }
        Traffic::EveryKind => EVERY_ACTION.to_vec(),
        Traffic::Transfers(count) => vec![Action::Transfer; count.into()],
        Traffic::Log(bytes) => vec![Action::Log(bytes)],
        Traffic::Logs(count, bytes) => vec![Action::Log(bytes); count.into()],
        Traffic::Trades(_) | Traffic::Swaps(_) => Vec::new(),
    };
    let swaps = match traffic {
        Traffic::Swaps(count) => count,
        Traffic::Exchange => rng.u16(1..=3),
        _ => 0,
    };
    calls.extend((0..swaps).map(|_| exchange::swap(rng)));
    let chain_id = ChainId::new(chain_id);
    let mut executed: Vec<Executed> = actions
        .into_iter()
        .chain(calls.iter().map(|receipts| Action::Receipts(receipts)))
        .map(|action| pay_for(action, chain_id, Arc::make_mut(wallets), rng))
        .collect();
    if let Traffic::Trades(count) = traffic {
        executed.extend((0..count).map(|_| trades::trade(chain_id, rng)));
    }

    let mint = Transaction::mint(
        TxPointer::new(height.into(), executed.len() as u16),
        fuel_tx::input::contract::Contract { contract_id: [0x77; 32].into(), ..Default::default() },
        fuel_tx::output::contract::Contract::default(),
        FEE * executed.len() as u64,
        BASE_ASSET,
        // Random, so that two forks differ even where their blocks are empty.
        rng.u64(1..1 << 40),
    );
    let id = Id(*mint.id(&chain_id));
    executed.push(Executed { id, payload: mint.to_bytes(), receipts: Vec::new(), fee: 0 });
    executed
}

/// A transaction's parts, before it has a kind.
struct Parts {
    inputs: Vec<Input>,
    outputs: Vec<Output>,
    witnesses: Vec<Witness>,
    receipts: Vec<Receipt>,
}

impl Parts {
    fn use_contract(&mut self, contract: ContractId, rng: &mut fastrand::Rng) {
        let (spent, pointer) = (UtxoId::new(random(rng), 1), TxPointer::default());
        self.inputs.push(Input::contract(spent, random(rng), random(rng), pointer, contract));
        self.outputs.push(Output::contract(1, random(rng), random(rng)));
    }
}

fn pay_for(
    action: Action,
    chain_id: ChainId,
    wallets: &mut Wallets,
    rng: &mut fastrand::Rng,
) -> Executed {
    let payee = wallets.0[rng.usize(..WALLETS)].address;
    let payer = &mut wallets.0[rng.usize(..WALLETS)];
    let sent = rng.u64(1..1_000_000);
    let change = payer.amount
        - FEE
        - if matches!(action, Action::Transfer | Action::Call) { sent } else { 0 };
    let pointer = TxPointer::default();
    let mut parts = Parts {
        inputs: vec![Input::coin_signed(
            payer.coin,
            payer.address,
            payer.amount,
            BASE_ASSET,
            pointer,
            0,
        )],
        outputs: vec![Output::change(payer.address, change, BASE_ASSET)],
        witnesses: vec![Witness::default()],
        receipts: Vec::new(),
    };
    add_effects(&mut parts, action, payer.address, payee, sent, rng);

    let Parts { inputs, outputs, witnesses, receipts } = parts;
    let policies = Policies::new().with_max_fee(FEE);
    let content: Vec<u8> = (0..24).map(|_| rng.u8(..)).collect();
    let with_content = || [witnesses.clone(), vec![content.clone().into()]].concat();
    let mut tx: Transaction = match action {
        Action::Create => {
            let (salt, slots) = (random(rng), vec![StorageSlot::new(random(rng), random(rng))]);
            let state_root = fuel_tx::Contract::initial_state_root(slots.iter());
            let code_root = fuel_tx::Contract::root_from_code(&content);
            let created = fuel_tx::Contract::id(&salt, &code_root, &state_root);
            let outputs = [outputs, vec![Output::contract_created(created, state_root)]].concat();
            Transaction::create(1, policies, salt, slots, inputs, outputs, with_content()).into()
        }
        Action::UpgradeParameters => {
            let checksum = Id::sha256(&[&content]).0.into();
            let purpose = UpgradePurpose::ConsensusParameters { witness_index: 1, checksum };
            Transaction::upgrade(purpose, policies, inputs, outputs, with_content()).into()
        }
        Action::UpgradeExecutor => {
            let purpose = UpgradePurpose::StateTransition { root: random(rng) };
            Transaction::upgrade(purpose, policies, inputs, outputs, witnesses).into()
        }
        Action::Upload => {
            let mut halves = UploadSubsection::split_bytecode(&content, 12).unwrap_or_default();
            match halves.pop() {
                Some(half) => {
                    Transaction::upload_from_subsection(half, policies, inputs, outputs, witnesses)
                        .into()
                }
                None => Transaction::blob_from_bytes(content, policies, inputs, outputs, witnesses)
                    .into(),
            }
        }
        Action::Blob => {
            Transaction::blob_from_bytes(content, policies, inputs, outputs, witnesses).into()
        }
        _ => {
            let mut script = Transaction::script(
                100_000,
                return_one(),
                content,
                policies,
                inputs,
                outputs,
                witnesses,
            );
            let root = MerkleRootCalculator::new()
                .root_from_iterator(receipts.iter().map(Receipt::to_bytes));
            *script.receipts_root_mut() = root.into();
            script.into()
        }
    };
    match &mut tx {
        Transaction::Script(tx) => tx.sign_inputs(&payer.key, &chain_id),
        Transaction::Create(tx) => tx.sign_inputs(&payer.key, &chain_id),
        Transaction::Upgrade(tx) => tx.sign_inputs(&payer.key, &chain_id),
        Transaction::Upload(tx) => tx.sign_inputs(&payer.key, &chain_id),
        Transaction::Blob(tx) => tx.sign_inputs(&payer.key, &chain_id),
        Transaction::Mint(_) => {}
    }
    let id = tx.id(&chain_id);
    (payer.coin, payer.amount) = (UtxoId::new(id, 0), change);
    Executed { id: Id(*id), payload: tx.to_bytes(), receipts, fee: FEE }
}

/// Adds the inputs, outputs and receipts that make a script what it is.
fn add_effects(
    parts: &mut Parts,
    action: Action,
    payer: Address,
    payee: Address,
    sent: u64,
    rng: &mut fastrand::Rng,
) {
    let (script, pc, is) = (ContractId::zeroed(), 10_368, 10_360);
    let data_message = |rng: &mut fastrand::Rng| {
        Input::message_data_signed(random(rng), payer, 0, random(rng), 0, b"relay me".to_vec())
    };
    let ending = match action {
        Action::Transfer => {
            parts.outputs.push(Output::coin(payee, sent, BASE_ASSET));
            Receipt::ret(script, 1, pc, is)
        }
        Action::Call => {
            let sub_id = [0x5b; 32].into();
            parts.use_contract(CONTRACT, rng);
            parts.outputs.push(Output::variable(payee, sent, BASE_ASSET));
            parts.outputs.push(Output::variable(Address::zeroed(), 0, AssetId::zeroed()));
            parts.receipts = vec![
                Receipt::call(script, CONTRACT, sent + 7, BASE_ASSET, 90_000, 1, 2, pc, is),
                Receipt::mint(sub_id, CONTRACT, 500, pc, is),
                Receipt::burn(sub_id, CONTRACT, 20, pc, is),
                Receipt::log(CONTRACT, sent, 1_515, 3, 4, pc, is),
                Receipt::log_data(CONTRACT, 0, u64::MAX, 64, pc, is, sent.to_be_bytes().to_vec()),
                Receipt::transfer(CONTRACT, CONTRACT, 2, BASE_ASSET, pc, is),
                Receipt::transfer_out(CONTRACT, payee, sent, BASE_ASSET, pc, is),
                Receipt::message_out(
                    &random(rng),
                    7,
                    (*CONTRACT).into(),
                    payee,
                    7,
                    b"out".to_vec(),
                ),
                Receipt::return_data(CONTRACT, 64, pc, is, b"done".to_vec()),
            ];
            Receipt::ret(script, 1, pc, is)
        }
        Action::Revert => {
            parts.inputs.push(data_message(rng));
            parts.receipts.push(Receipt::log(script, 0, 9, 0, 0, pc, is));
            Receipt::revert(script, 42, pc, is)
        }
        Action::Panic => {
            let reason =
                PanicInstruction::error(PanicReason::ContractNotInInputs, op::noop().into());
            Receipt::panic(script, reason, pc, is).with_panic_contract_id(Some(random(rng)))
        }
        Action::Deposit => {
            let (owner, asset) = (Input::predicate_owner(return_one()), AssetId::new([0xa5; 32]));
            let (coin, pointer) = (UtxoId::new(random(rng), 0), TxPointer::default());
            parts.inputs.extend([
                Input::message_coin_signed(random(rng), payer, sent, random(rng), 0),
                data_message(rng),
                Input::coin_predicate(coin, owner, 50, asset, pointer, 12, return_one(), vec![1]),
            ]);
            parts.outputs.extend([
                Output::coin(payee, sent, BASE_ASSET),
                Output::coin(payee, 50, asset),
                Output::change(owner, 0, asset),
            ]);
            Receipt::ret(script, 1, pc, is)
        }
        Action::Log(bytes) => {
            parts.receipts.push(Receipt::log_data(
                script,
                0,
                77,
                64,
                pc,
                is,
                vec![rng.u8(..); bytes],
            ));
            Receipt::ret(script, 1, pc, is)
        }
        Action::Receipts([before @ .., ending]) => {
            parts.use_contract(
                before.first().and_then(Receipt::to).copied().unwrap_or_default(),
                rng,
            );
            parts.receipts = before.to_vec();
            ending.clone()
        }
        _ => return,
    };
    let result = match ending {
        Receipt::Revert { .. } => ScriptExecutionResult::Revert,
        Receipt::Panic { .. } => ScriptExecutionResult::Panic,
        _ => ScriptExecutionResult::Success,
    };
    parts.receipts.extend([ending, Receipt::script_result(result, rng.u64(100..3_000))]);
}

pub(super) fn return_one() -> Vec<u8> {
    op::ret(RegId::ONE).to_bytes().to_vec()
}

pub(super) fn random<T: From<[u8; 32]>>(rng: &mut fastrand::Rng) -> T {
    std::array::from_fn(|_| rng.u8(..)).into()
}
