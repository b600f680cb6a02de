//! What every stream must do, and the golden files that pin each kind's key and bytes.
//!
//! `UPDATE_GOLDEN=1` rewrites the records' files. Changed bytes mean a republish for every deployment.

use std::collections::BTreeSet;

use proptest::prelude::*;
use serde_json::Value;

use super::records::{self, Record};
use super::{Encoded, StreamDef};
use crate::chain::Block;
use crate::chain::node::check;
use crate::simulator::{CHAIN_ID, SimChain, Traffic};
use crate::streams;
use crate::util::property_config;

/// A genesis block, and a simulated block with every kind of transaction, input, output and receipt.
fn golden_blocks() -> Vec<Block> {
    let sent = include_str!("../../tests/golden/blocks-from-node.jsonl").lines();
    sent.map(|block| check::block(serde_json::from_str(block).unwrap(), 7357, None).unwrap())
        .collect()
}

fn encode(stream: &StreamDef, blocks: &[Block]) -> Vec<Encoded> {
    blocks.iter().flat_map(|block| (stream.encode)(block).unwrap()).collect()
}

fn golden<R: Record>() -> Vec<R> {
    let records = encode(streams::named(R::STREAM).unwrap(), &golden_blocks());
    let typed = |record: &Encoded| {
        let typed: R = serde_json::from_slice(&record.value).unwrap();
        assert_eq!(
            (typed.key(), serde_json::to_vec(&typed).unwrap()),
            (record.key.clone(), record.value.to_vec())
        );
        typed
    };
    records.iter().map(typed).collect()
}

#[test]
fn keys_and_bytes_are_the_golden_ones() {
    for stream in streams::ALL {
        let lines = encode(stream, &golden_blocks()).into_iter();
        let text: String = lines
            .map(|record| format!("{} {}\n", record.key, str::from_utf8(&record.value).unwrap()))
            .collect();
        let path = format!("{}/tests/golden/{}.txt", env!("CARGO_MANIFEST_DIR"), stream.name);
        if std::env::var_os("UPDATE_GOLDEN").is_some() {
            std::fs::write(&path, &text).unwrap();
        }
        let pinned = std::fs::read_to_string(&path).unwrap();
        text.lines().zip(pinned.lines()).for_each(|(line, pinned)| assert_eq!(line, pinned));
        assert_eq!(text.lines().count(), pinned.lines().count(), "{path}");
    }
}

#[test]
fn the_golden_files_have_every_kind() {
    fn assert_all<R: Record, K: ToString>(names: &[&str], kind: impl Fn(&R) -> K) {
        let found: BTreeSet<String> =
            golden::<R>().iter().map(|record| kind(record).to_string()).collect();
        assert_eq!(found, names.iter().map(ToString::to_string).collect());
    }
    use records::*;
    assert_all(ConsensusKind::NAMES, |block: &Block| block.consensus);
    assert_all(TransactionKind::NAMES, |tx: &Transaction| tx.kind);
    assert_all(Status::NAMES, |tx: &Transaction| tx.status);
    assert_all(InputKind::NAMES, |input: &Input| input.kind);
    assert_all(OutputKind::NAMES, |output: &Output| output.kind);
    assert_all(ReceiptKind::NAMES, |receipt: &Receipt| receipt.kind);
    assert_all(LogKind::NAMES, |log: &Log| log.kind);
    assert_all(UtxoKind::NAMES, |utxo: &Utxo| utxo.kind);
    assert_all(IdentifierKind::NAMES, |identifier: &Identifier| identifier.kind);
}

#[test]
fn every_key_is_unique_and_spelt_from_its_values_fields() {
    let mut chain = SimChain::new(CHAIN_ID, 3);
    chain.grow(1, Traffic::EveryKind);
    chain.grow(59, Traffic::Mixed);
    let blocks: Vec<Block> = (0..=60).map(|height| chain.block(height).unwrap()).collect();
    for stream in streams::ALL {
        let records = encode(stream, &blocks);
        assert_eq!(
            records.iter().map(|record| &record.key).collect::<BTreeSet<_>>().len(),
            records.len()
        );
        for Encoded { key, value, .. } in records {
            let value: Value = serde_json::from_slice(&value).unwrap();
            let token = |name: &&str| match value.get(name).unwrap() {
                Value::Null => "_".to_owned(),
                Value::String(text) => text.clone(),
                number => number.to_string(),
            };
            assert_eq!(stream.tokens.iter().map(token).collect::<Vec<_>>().join("."), key);
            let block = &blocks[value["height"].as_u64().unwrap() as usize];
            assert_eq!(
                (&value["schema"], &value["block_id"], &value["time"]),
                (&1.into(), &block.id.to_string().into(), &block.time.into())
            );
            assert_eq!(value["status"].is_string(), stream.name != "blocks");
        }
    }
}

#[test]
fn utxos_and_identifiers_leave_out_what_did_not_happen() {
    use records::*;
    let (utxos, inputs, outputs) = (golden::<Utxo>(), golden::<Input>(), golden::<Output>());
    assert!(
        outputs
            .iter()
            .any(|output| output.kind == OutputKind::Change && output.amount == Some(U64(0)))
    );
    assert!(utxos.iter().all(|utxo| utxo.kind != UtxoKind::Coin || utxo.amount > Some(U64(0))));

    let data_messages: Vec<&Input> = inputs
        .iter()
        .filter(|input| input.data.as_ref().is_some_and(|data| !data.0.is_empty()))
        .collect();
    let is_spent =
        |input: &&Input| (input.status, utxos.iter().any(|utxo| utxo.nonce == input.nonce));
    assert_eq!(
        data_messages.iter().map(is_spent).collect::<Vec<_>>(),
        [(Status::Failure, false), (Status::Success, true)]
    );

    let (identifiers, mint) = (golden::<Identifier>(), golden::<Transaction>().pop().unwrap());
    assert!(golden::<Log>().iter().any(|log| log.contract_id == Id::ZERO));
    assert!(
        identifiers
            .iter()
            .all(|identifier| identifier.id != Id::ZERO && identifier.tx_id != mint.tx_id)
    );
    assert!(utxos.iter().all(|utxo| utxo.tx_id != mint.tx_id));
}

#[test]
fn a_contract_input_with_no_output_is_not_spent() {
    use fuel_tx::{Input, Output, Transaction};
    use fuel_types::canonical::Serialize;
    let zero = fuel_types::Bytes32::zeroed();
    let input = |id| Input::contract(Default::default(), zero, zero, Default::default(), id);
    let inputs = vec![input([1; 32].into()), input([2; 32].into())];
    let outputs = vec![Output::contract(1, zero, zero)];
    let tx = Transaction::blob_from_bytes(vec![], Default::default(), inputs, outputs, vec![]);
    let mut chain = SimChain::new(1, 1);
    chain.grow_with_payload(Transaction::from(tx).to_bytes());
    let utxos = encode(streams::named("utxos").unwrap(), &[chain.block(1).unwrap()]);
    let read = |utxo: &Encoded| serde_json::from_slice::<records::Utxo>(&utxo.value).unwrap();
    let changes: Vec<_> =
        utxos.iter().map(read).map(|it| (it.event.as_str(), it.owner.0[0])).collect();
    assert_eq!(changes, [("spent", 2), ("created", 2)]);
}

#[test]
fn a_value_overflows_just_above_512_kib() {
    let logs = streams::named("logs").unwrap();
    let record = |bytes| {
        let mut chain = SimChain::new(1, 1);
        chain.grow(1, Traffic::Log(bytes));
        encode(logs, &[chain.block(1).unwrap()]).remove(0)
    };
    let fits = 200_000 + ((512 << 10) - record(200_000).value.len()) / 2;
    assert!(record(fits).object.is_none() && record(fits).value.len() >= (512 << 10) - 1);
    assert!(record(fits + 1).object.is_some() && record(fits + 1).value.len() < 1_000);
}

proptest! {
    #![proptest_config(property_config())]

    #[test]
    fn a_damaged_payload_never_panics_or_aborts(
        tx in 0..11usize,
        word in prop_oneof![0..14usize, 0..200usize],
        value in prop_oneof![0..7u64, Just(100 << 20), any::<u64>()],
    ) {
        let sent: Value = serde_json::from_str(include_str!("../../tests/golden/blocks-from-node.jsonl").lines().nth(1).unwrap()).unwrap();
        let mut payload = const_hex::decode(sent["transactions"][tx]["rawPayload"].as_str().unwrap()).unwrap();
        let at = word % (payload.len() / 8) * 8;
        payload[at..at + 8].copy_from_slice(&value.to_be_bytes());
        let mut chain = SimChain::new(1, 1);
        chain.grow_with_payload(payload);
        // A script is refused outright, since this one has no receipts.
        if let Some(block) = chain.block(1) {
            for stream in streams::ALL {
                prop_assert!((stream.encode)(&block).err().is_none_or(|error| error.height == 1));
            }
        }
    }
}
