//! An order-book trade, as most of mainnet's transactions are: about 1.8 KB, 14 receipts and 44 records.
//!
//! Its ids, roots and digests are right. Its witness is no real signature, and its coin was never made.

use fuel_merkle::binary::root_calculator::MerkleRootCalculator;
use fuel_tx::field::ReceiptsRoot;
use fuel_tx::policies::Policies;
use fuel_tx::{
    Input, Output, Receipt, ScriptExecutionResult, Transaction, TxPointer, UniqueIdentifier, UtxoId,
};
use fuel_types::canonical::Serialize;
use fuel_types::{Address, AssetId, ChainId, ContractId};

use super::traffic::{BASE_ASSET, Executed, FEE, random, return_one};
use crate::values::Id;

const TRADERS: u32 = 1_000_000;
const MARKETS: u32 = 16;
const SCRIPT_DATA_BYTES: usize = 700;
const LOG_BYTES: [usize; 5] = [32, 48, 72, 96, 120];

pub(super) fn numbered<T: From<[u8; 32]>>(what: &str, number: u32) -> T {
    Id::sha256(&[what.as_bytes(), &number.to_be_bytes()]).0.into()
}

/// The one with the rank `n` is picked about `1 / n` as often as the first.
fn skewed(count: u32, rng: &mut fastrand::Rng) -> u32 {
    f64::from(count).powf(rng.f64()) as u32
}

pub(super) fn trade(chain_id: ChainId, rng: &mut fastrand::Rng) -> Executed {
    let (trader, market) = (skewed(TRADERS, rng), skewed(MARKETS, rng));
    let (owner, asset): (Address, AssetId) =
        (numbered("trader", trader), numbered("asset", market));
    let contracts: [ContractId; 3] =
        [numbered("account", trader), numbered("market", market), numbered("registry", 0)];
    let (amount, price, balance) =
        (rng.u64(1..1 << 32), rng.u64(1 << 20..1 << 21), rng.u64(1 << 32..1 << 40));
    let order: [u8; 32] = random(rng);
    let words =
        [&order[..], &amount.to_be_bytes(), &price.to_be_bytes(), &owner[..], &asset[..], &[0; 8]]
            .concat();

    let pointer = TxPointer::default();
    let mut inputs = vec![Input::coin_signed(
        UtxoId::new(random(rng), 0),
        owner,
        balance,
        BASE_ASSET,
        pointer,
        0,
    )];
    let mut outputs = vec![Output::change(owner, balance - FEE, BASE_ASSET)];
    for (index, contract) in (1..).zip(contracts) {
        // A balance root is that of nothing, unless the transaction has touched a balance.
        let mut roots =
            || (if index == 2 { random(rng) } else { numbered("no balance", 0) }, random(rng));
        let (before, after) = (roots(), roots());
        inputs.push(Input::contract(
            UtxoId::new(random(rng), index),
            before.0,
            before.1,
            pointer,
            contract,
        ));
        outputs.push(Output::contract(index, after.0, after.1));
    }

    let (script, [account, book, _], pc, is) = (ContractId::zeroed(), contracts, 10_368, 10_360);
    let callers = [script, account, book].into_iter().zip(contracts);
    let mut receipts: Vec<Receipt> = callers
        .map(|(from, to)| {
            Receipt::call(
                from,
                to,
                0,
                BASE_ASSET,
                rng.u64(1 << 19..1 << 20),
                10_480,
                10_497,
                pc,
                is,
            )
        })
        .collect();
    receipts.push(Receipt::transfer(account, book, amount, asset, pc, is));
    for (log_id, bytes) in (1_000..).zip(LOG_BYTES) {
        receipts.push(Receipt::log_data(
            book,
            0,
            log_id,
            67_107_840,
            pc + log_id,
            is,
            words[..bytes].to_vec(),
        ));
    }
    for (contract, data) in contracts.into_iter().rev().zip([&[][..], &order, &order]) {
        receipts.push(Receipt::return_data(contract, 67_107_584, pc, is, data.to_vec()));
    }
    receipts.push(Receipt::ret(script, 1, pc, is));
    receipts
        .push(Receipt::script_result(ScriptExecutionResult::Success, rng.u64(200_000..900_000)));

    let mut signature = || [random::<[u8; 32]>(rng), random(rng)].concat();
    let mut data =
        [&contracts.map(|contract| *contract).concat(), &words, &signature(), &b"create_order"[..]]
            .concat();
    data.resize(SCRIPT_DATA_BYTES, 0);
    let (policies, witnesses) = (Policies::new().with_max_fee(FEE), vec![signature().into()]);
    let mut tx =
        Transaction::script(1_000_000, return_one(), data, policies, inputs, outputs, witnesses);
    *tx.receipts_root_mut() = MerkleRootCalculator::new()
        .root_from_iterator(receipts.iter().map(Receipt::to_bytes))
        .into();
    let tx = Transaction::from(tx);
    Executed { id: Id(*tx.id(&chain_id)), payload: tx.to_bytes(), receipts, fee: FEE }
}
