//! A small exchange, so that `dev` has a contract whose logs an ABI decodes. No code of it exists.

use fuel_abi_types::error_codes::FAILED_REQUIRE_SIGNAL;
use fuel_tx::Receipt;
use fuel_types::ContractId;

use super::trades::numbered;
use super::traffic::BASE_ASSET;
use crate::values::Id;

pub const EXCHANGE: Id = Id([0xe0; 32]);
pub const EXCHANGE_ABI: &str = include_str!("exchange-abi.json");

const TRADERS: u32 = 20;
const ASSETS: u32 = 3;

/// As `forc` derives it from a type's declaration.
pub fn log_id(declaration: &str) -> u64 {
    let hash = Id::sha256(&[declaration.as_bytes()]).0;
    u64::from_be_bytes(std::array::from_fn(|at| hash[at]))
}

/// The receipts of a script that calls `contract`, which logs these ids and data and then returns or reverts.
pub(super) fn call(contract: Id, logs: &[(u64, Vec<u8>)], revert: Option<u64>) -> Vec<Receipt> {
    let (script, contract, pc, is) = (ContractId::zeroed(), contract.0.into(), 10_368, 10_360);
    let mut receipts = vec![Receipt::call(script, contract, 0, BASE_ASSET, 90_000, 1, 2, pc, is)];
    for (log_id, data) in logs {
        receipts.push(Receipt::log_data(contract, 0, *log_id, 64, pc, is, data.clone()));
    }
    receipts.extend(match revert {
        Some(code) => vec![Receipt::revert(contract, code, pc, is)],
        None => vec![Receipt::ret(contract, 0, pc, is), Receipt::ret(script, 1, pc, is)],
    });
    receipts
}

/// The data of a `SwapEvent`, with more sold than really was. `None` for any other log.
pub fn spoiled_swap(id: u64, mut data: Vec<u8>, excess: u64) -> Option<Vec<u8>> {
    // The trader's variant and id come first, and then the asset that was sold.
    const SOLD_AT: usize = 8 + 32 + 32;
    let sold: &mut [u8; 8] = data.get_mut(SOLD_AT..)?.first_chunk_mut()?;
    *sold = u64::from_be_bytes(*sold).checked_add(excess)?.to_be_bytes();
    (id == log_id("struct exchange::SwapEvent")).then_some(data)
}

/// One in five is reverted after it has logged its event, which must then not be counted.
pub(super) fn swap(rng: &mut fastrand::Rng) -> Vec<Receipt> {
    let (trader, asset): ([u8; 32], [u8; 32]) =
        (numbered("trader", rng.u32(..TRADERS)), numbered("asset", rng.u32(..ASSETS)));
    let (sold, price, is_reverted) =
        (rng.u64(1_000..1_000_000), rng.u64(90..110), rng.u8(..5) == 0);
    let bought = if is_reverted { 0 } else { sold * price / 100 };
    let (first_variant, base) = (&[0; 8][..], &BASE_ASSET[..]);
    let swap = [first_variant, &trader, base, &sold.to_be_bytes(), &asset, &bought.to_be_bytes()];
    // With 18 decimals and more, as prices often are.
    let price = (u128::from(price) * 10u128.pow(18)).to_be_bytes();
    let then = match is_reverted {
        true => (log_id("enum exchange::SwapError"), first_variant.to_vec()),
        false => (log_id("struct exchange::PriceEvent"), [base, &asset, &[0; 16], &price].concat()),
    };
    let logs = [(log_id("struct exchange::SwapEvent"), swap.concat()), then];
    call(EXCHANGE, &logs, is_reverted.then_some(FAILED_REQUIRE_SIGNAL))
}
