use std::io::Write;

use serde_json::{Value, json};

use super::*;
use crate::chain::node::check;
use crate::simulator::{CHAIN_ID, SimChain, Traffic};

fn sent(prepare: impl FnOnce(&mut SimChain)) -> Value {
    let mut chain = SimChain::new(CHAIN_ID, 1);
    prepare(&mut chain);
    chain.grow(1, Traffic::EveryKind);
    serde_json::from_str(&chain.block_json(chain.tip())).unwrap()
}

fn failed(sent: Value, signers: &Signers) -> Option<Check> {
    let block = check::block(serde_json::from_value(sent).unwrap(), CHAIN_ID, None).unwrap();
    check_block(&block, &[CHAIN_ID], signers).err().map(|mismatch| mismatch.check)
}

fn receipts(block: &mut Value) -> &mut Vec<Value> {
    block["transactions"][1]["status"]["receipts"].as_array_mut().unwrap()
}

#[test]
fn each_kind_of_lie_fails_the_check_that_is_named_for_it() {
    type Lie = fn(&mut Value);
    let lies: [(Check, Lie); 14] = [
        (Check::ApplicationHash, |block| block["header"]["daHeight"] = "9".into()),
        (Check::ApplicationHash, |block| block["header"]["version"] = "V9".into()),
        (Check::BlockId, |block| block["header"]["time"] = "9".into()),
        (Check::BlockId, |block| block["id"] = json!(Id::ZERO)),
        (Check::Signer, |block| block["consensus"]["signature"] = "00".repeat(64).into()),
        (Check::Signer, |block| {
            let genesis = SimChain::new(CHAIN_ID, 1).block_json(0).into_owned();
            block["consensus"] = genesis.parse::<Value>().unwrap()["consensus"].take();
        }),
        (Check::TransactionId, |block| block["transactions"][0]["id"] = json!(Id::ZERO)),
        (Check::ReceiptsRoot, |block| drop(receipts(block).remove(3))),
        (Check::ReceiptsRoot, |block| {
            let transfer = receipts(block)[6].clone();
            receipts(block).insert(6, transfer);
        }),
        (Check::ReceiptsRoot, |block| receipts(block)[3]["amount"] = "5".into()),
        (Check::ReceiptsRoot, |block| {
            block["transactions"][5]["status"]["receipts"] = receipts(block).clone().into();
        }),
        (Check::ReceiptsRoot, |block| receipts(block)[3]["receiptType"] = "TELEPORT".into()),
        (Check::DataDigest, |block| receipts(block)[4]["data"] = "0x01".into()),
        (Check::Status, |block| {
            block["transactions"][2]["status"]["__typename"] = "SuccessStatus".into();
        }),
    ];
    for prepare in [|_: &mut SimChain| {}, |chain: &mut SimChain| chain.use_header("V2")] {
        assert_eq!(failed(sent(prepare), &Signers::Any), None);
    }
    for (check, lie) in lies {
        let mut block = sent(|_| {});
        lie(&mut block);
        assert_eq!(failed(block, &Signers::Any), Some(check));
    }
}

#[test]
fn failed_transactions_messages_count_all_or_not_at_all() {
    let mut chain = SimChain::new(CHAIN_ID, 1);
    chain.grow(1, Traffic::EveryKind);
    let block = chain.block(1).unwrap();
    let id = check_receipts(&block.transactions[1]).unwrap()[0];
    let fits = |messages: &[(Status, Id)]| check_messages(&block, messages).is_ok();
    assert!(fits(&[(Status::Success, id), (Status::Failure, Id::ZERO)]));
    assert!(fits(&[(Status::Failure, id)]));
    assert!(!fits(&[(Status::Success, Id::ZERO)]) && !fits(&[]));
}

#[test]
fn a_panic_may_be_hashed_with_its_reason_as_in_mainnets_first_blocks() {
    let panic = json!({
        "receiptType": "PANIC", "id": Id([7; 32]), "pc": "11", "is": "12",
        "reason": U64(0x025d_4012_3400_0000),
    });
    let panics = [serde_json::from_value(panic).unwrap()];
    // As fuel-tx 0.56 encodes it.
    let words = |words: &[u64]| words.iter().flat_map(|it| it.to_be_bytes()).collect::<Vec<_>>();
    let bytes = [words(&[3]), vec![7; 32], words(&[2, 0x5d40_1234, 11, 12])].concat();
    let root = merkle_root([&bytes[..]].into_iter());
    assert_eq!(receipts::summarise(&panics, PanicReasons::Hashed).unwrap().root, root);

    let mut chain = SimChain::new(CHAIN_ID, 1);
    chain.grow(1, Traffic::EveryKind);
    let mut tx = chain.block(1).unwrap().transactions.remove(1);
    *tx.body.as_mut().unwrap().as_script_mut().unwrap().receipts_root_mut() = root.0.into();
    tx.receipts = Ok(panics.into());
    assert!(check_receipts(&tx).is_ok());
}

#[test]
fn a_genesis_cannot_take_the_place_of_a_block() {
    let mut chain = SimChain::new(CHAIN_ID, 1);
    chain.grow(4, Traffic::Mixed);
    let after =
        |height, parent_id| Block { parent_id: Some(parent_id), ..chain.block(height).unwrap() };
    let (genesis, false_id) = (chain.block(0).unwrap(), Id([9; 32]));
    let peaks = check_prev_root(&after(1, genesis.id), None).unwrap();
    let forged = Block { height: 2, id: false_id, ..after(0, chain.block(1).unwrap().id) };
    let peaks = check_prev_root(&forged, peaks).unwrap();
    assert!(check_prev_root(&after(3, false_id), peaks).is_err());
}

#[test]
fn a_signer_counts_from_its_first_height() {
    let (signer, other) = (SimChain::producer(), Id([7; 32]));
    let failed = |text: String| failed(sent(|_| {}), &text.parse().unwrap());
    assert_eq!(failed(format!("{other}, {signer}@1")), None);
    assert_eq!(failed(format!("{other},{signer}@2")), Some(Check::Signer));
    assert_eq!(failed("ANY".into()), None);
    assert!([",", "0x12", &format!("{signer}@")].iter().all(|it| it.parse::<Signers>().is_err()));
}

#[test]
fn prev_root_is_held_to_the_earlier_ids_through_a_regenesis() {
    let chain_of = |seed| {
        let mut chain = SimChain::new(CHAIN_ID, seed);
        chain.grow(6, Traffic::Mixed);
        chain.regenesis();
        chain.grow(3, Traffic::Mixed);
        chain
    };
    let (chain, mut peaks) = (chain_of(1), None);
    for height in 1..=chain.tip() {
        let parent_id = Some(chain.block(height - 1).unwrap().id);
        let [own, other] =
            [&chain, &chain_of(2)].map(|chain| Block { parent_id, ..chain.block(height).unwrap() });
        let is_free = height == 1 || height == 7;
        assert_eq!(check_prev_root(&other, peaks.clone()).is_ok(), is_free);
        peaks = check_prev_root(&own, peaks).unwrap();
        assert!(peaks.is_some());
    }
}

#[test]
fn a_header_of_mainnet_hashes_to_its_id_and_is_signed_by_the_usual_key() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../shared/mainnet/62724775-header.json");
    let Ok(text) = std::fs::read_to_string(path) else {
        // Past the test harness's capture, so that the skip is seen.
        return writeln!(std::io::stderr(), "SKIPPED: ../shared/mainnet is not here").unwrap();
    };
    let mut sent: Value = text.parse().unwrap();
    sent["header"]["version"] = "V1".into();
    let block = Block {
        height: 62_724_775,
        id: serde_json::from_value(sent["id"].take()).unwrap(),
        header: serde_json::from_value(sent["header"].take()).unwrap(),
        consensus: serde_json::from_value(sent["consensus"].take()).unwrap(),
        ..Block::default()
    };
    assert_eq!(check_block(&block, &[9889], &Signers::Unset), Ok(()));
}
