//! Gathers one height's records into a block. No IO.

use std::collections::BTreeMap;

use super::StoredBlock;
use super::from_records::{self, Parts};
use crate::chain::checks::{Check, Mismatch};
use crate::chain::node::{check, wire};
use crate::chain::{Block, Tx};
use crate::streams::records::{self, Input, Output, Receipt, Transaction};
use crate::values::Height;

const MAX_RESERVED_RECORDS: usize = 16_384;

/// The block that these records make up. Its payloads match its header, and no other check is made yet.
pub fn block(stored: &StoredBlock) -> Result<Block, Mismatch> {
    let fails = |check, why: &str| Mismatch { height: stored.height, check, why: why.into() };
    let differs = || {
        let why =
            "its records in `transactions`, `inputs` and `outputs` are not those of its header";
        fails(Check::TransactionsRoot, why)
    };
    let mut sent = header(&header_record(stored)?)?;
    let transactions = by_transaction(stored).into_values().map(from_records::transaction);
    sent.transactions = transactions.collect::<Option<_>>().ok_or_else(differs)?;
    check::block(sent, 0, None).map_err(|flaw| match flaw.check() {
        Some(Check::ReceiptsRoot) => fails(Check::ReceiptsRoot, &flaw.to_string()),
        _ => differs(),
    })
}

/// The same from a record of `blocks` alone, so that only the ids of its transactions are known.
pub fn header_only(stored: &StoredBlock) -> Result<Block, Mismatch> {
    let (height, record) = (stored.height, header_record(stored)?);
    let ids = (0..).zip(&record.transaction_ids);
    let transactions = ids.map(|(index, id)| Tx::with_only_id(height, index, *id)).collect();
    Ok(check::assemble(header(&record)?, transactions))
}

fn no_header(height: Height) -> Mismatch {
    Mismatch { height, check: Check::BlockId, why: "`blocks` has no whole record of it".into() }
}

pub(super) fn header_record(stored: &StoredBlock) -> Result<records::Block, Mismatch> {
    let height = stored.height;
    stored
        .records()
        .find(|it: &records::Block| it.height == height)
        .ok_or_else(|| no_header(height))
}

pub(super) fn header(record: &records::Block) -> Result<wire::Block, Mismatch> {
    from_records::header(record).ok_or_else(|| no_header(record.height))
}

fn by_transaction(stored: &StoredBlock) -> BTreeMap<u32, Parts> {
    // Growing the lists would copy large records again and again. A stranger's counts may be anything.
    let mut room = MAX_RESERVED_RECORDS;
    let with_parts = |transaction: Transaction| {
        let Transaction { tx_index, inputs_count, outputs_count, receipts_count, .. } = transaction;
        let [inputs, outputs, receipts] =
            [inputs_count, outputs_count, receipts_count].map(|count| {
                let reserved = room.min(count as usize);
                room -= reserved;
                reserved
            });
        let (inputs, outputs, receipts) =
            (Vec::with_capacity(inputs), Vec::with_capacity(outputs), Vec::with_capacity(receipts));
        (tx_index, Parts { transaction, inputs, outputs, receipts })
    };
    let mut all: BTreeMap<u32, Parts> = stored.records().map(with_parts).collect();
    macro_rules! add {
        ($($field:ident: $record:ty),*) => {$(
            for record in stored.records::<$record>() {
                all.entry(record.tx_index).and_modify(|parts| parts.$field.push(record));
            }
            all.values_mut().for_each(|parts| parts.$field.sort_by_key(|record| record.index));
        )*};
    }
    add!(inputs: Input, outputs: Output, receipts: Receipt);
    all
}
