//! Transactions, assembled from opcodes, that make a real node produce every kind of receipt.

use fuel_asm::{GTFArgs, Instruction, RegId, op};
use fuel_crypto::SecretKey;
use fuel_tx::policies::Policies;
use fuel_tx::{
    Contract, Input, Output, Signable, StorageSlot, Transaction, TxPointer, UniqueIdentifier,
    UpgradePurpose, UploadSubsection, UtxoId, Witness,
};
use fuel_types::canonical::Serialize;
use fuel_types::{Address, AssetId, Bytes32, ChainId, ContractId};
use serde_json::{Value, json};

use super::node::RealNode;
use crate::support::{until, until_true};

pub const CHAIN_ID: u64 = 4_242;
const BASE: AssetId = AssetId::new([0xba; 32]);
const COIN: u64 = 1 << 58;
const SENDER: Address = Address::new([0x5e; 32]);

fn key(byte: u8) -> SecretKey {
    SecretKey::try_from(&[byte; 32][..]).unwrap()
}

pub fn payer() -> Address {
    Input::owner(&key(1).public_key())
}

pub fn payer_key() -> String {
    format!("0x{}", key(1))
}

/// Has no genesis coins, so the `utxos` stream knows all of its coins.
pub fn payee() -> Address {
    Input::owner(&key(2).public_key())
}

fn code(instructions: impl IntoIterator<Item = Instruction>) -> Vec<u8> {
    instructions.into_iter().collect()
}

fn succeed() -> Vec<u8> {
    code([op::ret(RegId::ONE)])
}

pub fn genesis() -> Value {
    let coin = |index: u8| {
        let owner = if index == 0 { Input::predicate_owner(succeed()) } else { payer() };
        json!({ "tx_id": Bytes32::new([index; 32]), "owner": owner, "amount": COIN, "asset_id": BASE })
    };
    let message = |nonce: u8, data: &[u8]| json!({ "sender": SENDER, "recipient": payer(), "nonce": Bytes32::new([nonce; 32]), "amount": 900, "data": data });
    json!({
        "chain_id": CHAIN_ID,
        "base_asset": BASE,
        "privileged": payer(),
        "coins": (0..20).map(coin).collect::<Value>(),
        "messages": [message(1, b""), message(2, b"relay me"), message(3, b"relay me")],
    })
}

/// The script's data is a call frame, then the base asset, an address and a sub id.
fn contract_code() -> Vec<u8> {
    let (data, asset, address, sub_id, many, few, event, length, output) =
        (16, 17, 18, 19, 20, 21, 22, 23, 24);
    code([
        op::gtf_args(data, RegId::ZERO, GTFArgs::ScriptData),
        op::addi(asset, data, 48),
        op::addi(address, data, 80),
        op::addi(sub_id, data, 112),
        op::movi(many, 500),
        op::movi(few, 20),
        op::movi(event, 1_515),
        op::movi(length, 32),
        op::movi(output, 2),
        op::mint(many, sub_id),
        op::burn(few, sub_id),
        op::log(many, event, RegId::ONE, few),
        op::logd(RegId::ZERO, event, address, length),
        op::tr(data, few, asset),
        op::tro(address, output, few, asset),
        op::smo(address, sub_id, length, few),
        op::retd(address, length),
    ])
}

struct Wallet<'a> {
    node: &'a RealNode,
    spent: u8,
    chain_id: ChainId,
}

impl<'a> Wallet<'a> {
    fn new(node: &'a RealNode) -> Self {
        Self { node, spent: 0, chain_id: CHAIN_ID.into() }
    }

    /// A genesis coin that pays the fee, its change, and room for its signature.
    fn parts(
        &mut self,
        inputs: Vec<Input>,
        outputs: Vec<Output>,
    ) -> (Policies, Vec<Input>, Vec<Output>, Vec<Witness>) {
        self.spent += 1;
        let coin = Input::coin_signed(
            UtxoId::new([self.spent; 32].into(), 0),
            payer(),
            COIN,
            BASE,
            TxPointer::default(),
            0,
        );
        let policies = Policies::new().with_max_fee(1 << 40).with_tip(3).with_maturity(0.into());
        (
            policies,
            [vec![coin], inputs].concat(),
            [vec![Output::change(payer(), 0, BASE)], outputs].concat(),
            vec![Witness::default()],
        )
    }

    async fn script(
        &mut self,
        script: Vec<u8>,
        data: Vec<u8>,
        inputs: Vec<Input>,
        outputs: Vec<Output>,
        status: &str,
    ) -> Bytes32 {
        let (policies, inputs, outputs, mut witnesses) = self.parts(inputs, outputs);
        witnesses.push(Witness::default());
        self.submit(
            Transaction::script(20_000_000, script, data, policies, inputs, outputs, witnesses),
            status,
        )
        .await
    }

    fn signed(&self, mut tx: impl Signable + Into<Transaction>) -> Transaction {
        [key(1), key(2)].iter().for_each(|key| tx.sign_inputs(key, &self.chain_id));
        tx.into()
    }

    async fn submit(&self, tx: impl Signable + Into<Transaction>, status: &str) -> Bytes32 {
        let tx = self.signed(tx);
        let (id, payload) = (tx.id(&self.chain_id), const_hex::encode(tx.to_bytes()));
        self.node
            .query(&format!(
                r#"mutation {{ submit(tx: "0x{payload}", estimatePredicates: true) {{ id }} }}"#
            ))
            .await;
        let query = format!(
            r#"{{ transaction(id: "0x{id}") {{ status {{ __typename ... on FailureStatus {{ reason }} ... on SqueezedOutStatus {{ reason }} }} }} }}"#
        );
        let is_final = |status: &Value| {
            ["SuccessStatus", "FailureStatus", "SqueezedOutStatus"]
                .iter()
                .any(|kind| status["__typename"] == *kind)
        };
        let ended = until("a final status", async || {
            Some(self.node.query(&query).await["transaction"]["status"].take()).filter(is_final)
        })
        .await;
        assert_eq!(ended["__typename"], status, "{ended}");
        id
    }
}

pub async fn send(node: &RealNode) {
    const OK: &str = "SuccessStatus";
    const FAILS: &str = "FailureStatus";
    let mut wallet = Wallet::new(node);

    let (salt, slots) = ([7; 32].into(), vec![StorageSlot::new([1; 32].into(), [2; 32].into())]);
    let state_root = Contract::initial_state_root(slots.iter());
    let contract: ContractId =
        Contract::id(&salt, &Contract::root_from_code(contract_code()), &state_root);
    let (policies, inputs, outputs, mut witnesses) =
        wallet.parts(vec![], vec![Output::contract_created(contract, state_root)]);
    witnesses.push(contract_code().into());
    wallet
        .submit(Transaction::create(1, policies, salt, slots, inputs, outputs, witnesses), OK)
        .await;

    let call = code([
        op::gtf_args(16, RegId::ZERO, GTFArgs::ScriptData),
        op::addi(17, 16, 48),
        op::movi(18, 1_000),
        op::log(18, 18, RegId::ZERO, RegId::ZERO),
        op::call(16, 18, 17, RegId::CGAS),
        op::ret(RegId::ONE),
    ]);
    let data = [&contract[..], &[0; 16], &BASE[..], &payee()[..], &[0x5b; 32]].concat();
    let input = Input::contract(
        UtxoId::default(),
        Bytes32::zeroed(),
        Bytes32::zeroed(),
        TxPointer::default(),
        contract,
    );
    let unused = Output::variable(Address::zeroed(), 0, AssetId::zeroed());
    let outputs = vec![Output::contract(1, Bytes32::zeroed(), Bytes32::zeroed()), unused, unused];
    wallet.script(call.clone(), data.clone(), vec![input], outputs, OK).await;
    wallet.script(call, data, vec![], vec![], FAILS).await;

    // One message with data survives a failure, and the other is spent.
    let with_data = |nonce: u8| {
        Input::message_data_signed(
            SENDER,
            payer(),
            900,
            [nonce; 32].into(),
            0,
            b"relay me".to_vec(),
        )
    };
    let with_coins = Input::message_coin_signed(SENDER, payer(), 900, [1; 32].into(), 0);
    let revert = code([op::movi(16, 42), op::rvrt(16)]);
    wallet
        .script(
            revert,
            vec![],
            vec![with_data(2), with_coins],
            vec![Output::coin(payee(), 11, BASE)],
            FAILS,
        )
        .await;
    let (owner, coin) = (Input::predicate_owner(succeed()), UtxoId::new([0; 32].into(), 0));
    let predicate = Input::coin_predicate(
        coin,
        owner,
        COIN,
        BASE,
        TxPointer::default(),
        0,
        succeed(),
        vec![1, 2],
    );
    let gifts = [700, 800, 0].map(|amount| Output::coin(payee(), amount, BASE)).to_vec();
    let gave = wallet.script(succeed(), vec![], vec![with_data(3), predicate], gifts, OK).await;
    let gift =
        Input::coin_signed(UtxoId::new(gave, 1), payee(), 700, BASE, TxPointer::default(), 1);
    wallet.script(succeed(), vec![], vec![gift], vec![], OK).await;

    let two_mib_log = code([
        op::slli(16, RegId::ONE, 21),
        op::aloc(16),
        op::logd(RegId::ZERO, RegId::ONE, RegId::HP, 16),
        op::ret(RegId::ONE),
    ]);
    wallet.script(two_mib_log, vec![], vec![], vec![], OK).await;

    let (policies, inputs, outputs, witnesses) = wallet.parts(vec![], vec![]);
    wallet
        .submit(
            Transaction::blob_from_bytes(vec![9; 100], policies, inputs, outputs, witnesses),
            OK,
        )
        .await;
    let (policies, inputs, outputs, witnesses) = wallet.parts(vec![], vec![]);
    let half = UploadSubsection::split_bytecode(&[8; 100], 50).unwrap().remove(0);
    wallet
        .submit(Transaction::upload_from_subsection(half, policies, inputs, outputs, witnesses), OK)
        .await;
}

/// After [`send`]: upgrades the parameters to another chain id, and sends a script under that. Then it upgrades the
/// executor, after which the node can make no more blocks.
pub async fn upgrade(node: &RealNode, chain_id: u64) {
    const OK: &str = "SuccessStatus";
    let mut wallet = Wallet { spent: 12, ..Wallet::new(node) };
    let mut parameters = node.parameters.clone();
    parameters.set_chain_id(chain_id.into());
    let (policies, inputs, outputs, witnesses) = wallet.parts(vec![], vec![]);
    let upgrade = Transaction::upgrade_consensus_parameters(
        &parameters,
        policies,
        inputs,
        outputs,
        witnesses,
    );
    wallet.submit(upgrade.unwrap(), OK).await;
    node.produce(1, 1_900_000_000).await;
    let has_changed = async || {
        let chain = node.query("{ chain { consensusParameters { chainId } } }").await;
        chain["chain"]["consensusParameters"]["chainId"].as_str() == Some(&chain_id.to_string())
    };
    until_true("the new chain id", has_changed).await;

    wallet.chain_id = chain_id.into();
    wallet.script(succeed(), vec![], vec![], vec![], OK).await;
    let whole = UploadSubsection::split_bytecode(&[6; 100], 100).unwrap().remove(0);
    let purpose = UpgradePurpose::StateTransition { root: whole.root };
    let (policies, inputs, outputs, witnesses) = wallet.parts(vec![], vec![]);
    let upload = Transaction::upload_from_subsection(whole, policies, inputs, outputs, witnesses);
    wallet.submit(upload, OK).await;
    // The pool takes only real WebAssembly.
    let (tip, (policies, inputs, outputs, witnesses)) =
        (node.tip().await, wallet.parts(vec![], vec![]));
    node.force(&wallet.signed(Transaction::upgrade(purpose, policies, inputs, outputs, witnesses)));
    until_true("the upgrade's block", async || node.tip().await > tip).await;
}

/// Another history than `send`'s, from the same genesis.
pub async fn give(node: &RealNode, gifts: &[(Address, u64)]) {
    let mut wallet = Wallet::new(node);
    for (to, amount) in gifts {
        wallet
            .script(
                succeed(),
                vec![],
                vec![],
                vec![Output::coin(*to, *amount, BASE)],
                "SuccessStatus",
            )
            .await;
    }
}
