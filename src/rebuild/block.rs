//! Gathers one height's records into a block. No IO.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::from_records::{self, Parts};
use crate::chain::checks::{Check, Mismatch};
use crate::chain::node::{check, wire};
use crate::chain::{Block, Tx};
use crate::streams::records::{self, Input, Output, Receipt, Record, Transaction};
use crate::values::Height;

/// The whole values of one height, by stream.
pub type Values = BTreeMap<&'static str, Vec<Bytes>>;

/// The block that these values make up. Its payloads match its header, and no other check is made yet.
pub fn block(height: Height, values: &Values) -> Result<Block, Mismatch> {
    let fails = |check, why: &str| Mismatch { height, check, why: why.into() };
    let differs = || {
        let why =
            "its records in `transactions`, `inputs` and `outputs` are not those of its header";
        fails(Check::TransactionsRoot, why)
    };
    let mut sent = header(&header_record(height, values)?)?;
    let transactions = by_transaction(values).into_values().map(from_records::transaction);
    sent.transactions = transactions.collect::<Option<_>>().ok_or_else(differs)?;
    check::block(sent, 0, None).map_err(|flaw| match flaw.check() {
        Some(Check::ReceiptsRoot) => fails(Check::ReceiptsRoot, &flaw.to_string()),
        _ => differs(),
    })
}

/// The same from a record of `blocks` alone, so that only the ids of its transactions are known.
pub fn header_only(height: Height, values: &Values) -> Result<Block, Mismatch> {
    let record = header_record(height, values)?;
    let ids = (0..).zip(&record.transaction_ids);
    let transactions = ids.map(|(index, id)| Tx::with_only_id(height, index, *id)).collect();
    Ok(check::assemble(header(&record)?, transactions))
}

fn no_header(height: Height) -> Mismatch {
    Mismatch { height, check: Check::BlockId, why: "`blocks` has no whole record of it".into() }
}

pub(super) fn header_record(height: Height, values: &Values) -> Result<records::Block, Mismatch> {
    typed(values).find(|it: &records::Block| it.height == height).ok_or_else(|| no_header(height))
}

pub(super) fn header(record: &records::Block) -> Result<wire::Block, Mismatch> {
    from_records::header(record).ok_or_else(|| no_header(record.height))
}

/// A value that does not parse is left out, which a hash then shows.
fn typed<R: Record>(values: &Values) -> impl Iterator<Item = R> {
    let values = values.get(R::STREAM).into_iter().flatten();
    values.filter_map(|it| serde_json::from_str(str::from_utf8(it).ok()?).ok())
}

fn by_transaction(values: &Values) -> BTreeMap<u32, Parts> {
    let with_parts = |it: Transaction| (it.tx_index, Parts { transaction: it, ..Parts::default() });
    let mut all: BTreeMap<u32, Parts> = typed(values).map(with_parts).collect();
    macro_rules! add {
        ($($field:ident: $record:ty),*) => {$(
            for record in typed::<$record>(values) {
                all.entry(record.tx_index).and_modify(|parts| parts.$field.push(record));
            }
            all.values_mut().for_each(|parts| parts.$field.sort_by_key(|record| record.index));
        )*};
    }
    add!(inputs: Input, outputs: Output, receipts: Receipt);
    all
}
