//! The checks raise no false alarm on a real node, and miss no change to its reply that a hash covers.

use std::collections::{BTreeMap, BTreeSet};

use fuel_merkle::binary::root_calculator::MerkleRootCalculator;
use fuelcast::internals::{Encoded, Signers, check_block, decode_block, query, streams};
use fuelcast::records::Id;
use serde_json::{Value, json};

use super::node::RealNode;
use super::{reach, records, traffic};
use crate::servers::archive::Archived;
use crate::support::api::Served;
use crate::support::process::Env;
use crate::support::rig::{Rig, all_streams};

const NEW_CHAIN_ID: u64 = 9_001;

/// Returns what it says of the hashes.
async fn assert_verifies_offline(rig: &Rig, more: &[&str], env: Env<'_>) -> Value {
    let args = [&["verify", "--offline", "--json"], more].concat();
    let ended = rig.start(&args, &[env, &[("FUEL_NODE_URL", "")]].concat()).ended().await;
    assert_eq!(ended.code, 0, "{}{}", ended.stdout, ended.stderr);
    ended.json()["hashes"].take()
}

/// A deployment whose archive is filled from this one's service has the same bytes in all eight streams.
async fn assert_fills_another(rig: &Rig, env: Env<'_>) {
    let service = Served::of(rig.start(&["serve"], &[])).await;
    let history = [("HISTORY_URL", &*service.url), ("RETENTION_BLOCKS", "1")];
    let other = Archived::over(Rig::new(0, &all_streams()).await, &history);
    let publisher = other.run(env);
    let tip = rig.buckets.checkpoint("blocks").await["block_number"].as_u64().unwrap();
    let below_tip = json!([{ "from": 0, "to": tip - 1 }]);
    for stream in &other.streams {
        let is_filled = |at: &Value| at["archive"]["contents"]["held"] == below_tip;
        other.buckets.checkpoint_where(stream, "filled", is_filled).await;
        assert_eq!(other.buckets.checkpoint(stream).await["from_history"], below_tip);
    }
    assert!(!publisher.stop().await.contains("passed over"));
    let checksums = async |rig: &Rig| {
        let verified = rig.start(&["verify", "--json"], env).ended().await.json();
        assert_eq!(verified["ok"], true, "{verified}");
        Vec::from_iter(
            verified["streams"].as_array().unwrap().iter().map(|it| it["checksum"].clone()),
        )
    };
    assert_eq!(checksums(&other).await, checksums(rig).await);
}

#[tokio::test]
#[ignore = "slow: scripts/test --all"]
async fn every_kind_of_transaction_passes_also_after_an_upgrade_changes_the_chains_id() {
    let (node, rig) = (RealNode::start(&traffic::genesis()), Rig::new(0, &all_streams()).await);
    let env = [("FUEL_NODE_URL", node.url.as_str()), ("BLOCK_SIGNERS", &node.producer)];
    let publisher = rig.run(&env);
    traffic::send(&node).await;
    reach(&rig, &node).await;
    traffic::upgrade(&node, NEW_CHAIN_ID).await;
    reach(&rig, &node).await;
    let log = publisher.stop().await;
    assert!(!log.contains("fails the check") && !log.contains("ERROR"), "{log}");

    let transactions = records(&rig, "transactions").await;
    let names = |field| -> Vec<_> {
        let names: BTreeSet<_> = transactions.iter().filter_map(|tx| tx[field].as_str()).collect();
        names.into_iter().collect()
    };
    assert_eq!(names("kind"), ["blob", "create", "mint", "script", "upgrade", "upload"]);
    assert_eq!(names("purpose"), ["consensus_parameters", "state_transition"]);
    assert_eq!(rig.buckets.checkpoint("blocks").await["chain_id"], traffic::CHAIN_ID);
    assert_eq!(rig.start(&["verify"], &env).ended().await.code, 0);
    let (hashes, tip) = (assert_verifies_offline(&rig, &[], &env).await, node.tip().await);
    assert_eq!((&hashes["prev_roots"], &hashes["signers"]), (&json!(tip), &json!([node.producer])));

    assert_fills_another(&rig, &env).await;

    // One that begins after the upgrade knows the chain by its new id, and still takes the older blocks.
    let later = Rig::new(0, &all_streams()).await;
    let publisher = later.run(&env);
    reach(&later, &node).await;
    assert!(!publisher.stop().await.contains("fails the check"));
    assert_eq!(later.buckets.checkpoint("blocks").await["chain_id"], NEW_CHAIN_ID);
    assert_verifies_offline(&later, &["--chain-id", &traffic::CHAIN_ID.to_string()], &env).await;
}

#[tokio::test]
#[ignore = "slow: scripts/test --all"]
async fn a_regenesis_passes() {
    let (old, rig) = (RealNode::start(&traffic::genesis()), Rig::new(0, &all_streams()).await);
    old.produce(6, 1_900_000_000).await;
    let publisher = rig.run(&[("FUEL_NODE_URL", &old.url)]);
    reach(&rig, &old).await;
    publisher.stop().await;

    let (blocks, mut genesis) = (records(&rig, "blocks").await, traffic::genesis());
    let id = |block: &Value| block["block_id"].as_str().unwrap().parse::<Id>().unwrap().0;
    genesis["last_block"] = json!({
        "block_height": fuel_types::BlockHeight::new(6),
        "da_block_height": 0,
        "consensus_parameters_version": 0,
        "state_transition_version": blocks[6]["state_transition_bytecode_version"],
        "blocks_root": Id(MerkleRootCalculator::new().root_from_iterator(blocks.iter().map(id))),
    });
    let new = RealNode::start(&genesis);
    traffic::give(&new, &[(traffic::payee(), 5), (traffic::payee(), 6)]).await;
    let env = [("FUEL_NODE_URL", new.url.as_str()), ("BLOCK_SIGNERS", &new.producer)];
    let publisher = rig.run(&env);
    reach(&rig, &new).await;
    let log = publisher.stop().await;
    assert!(!log.contains("fails the check") && log.contains("executor has version 35"), "{log}");
    let hashes = assert_verifies_offline(&rig, &[], &env).await;
    assert_eq!([&hashes["blocks"], &hashes["unsigned"], &hashes["prev_roots"]], [10, 2, 9]);
    assert_fills_another(&rig, &env).await;
}

/// As docs/guarantees.md lists them.
const UNCOVERED: [&str; 11] = [
    "/consensus/chainConfigHash",
    "/consensus/coinsRoot",
    "/consensus/contractsRoot",
    "/consensus/messagesRoot",
    "/consensus/transactionsRoot",
    "/transactions/status/reason",
    "/transactions/status/receipts/PANIC/contractId",
    "/transactions/status/receipts/PANIC/reason",
    "/transactions/status/totalFee",
    "/transactions/status/totalGas",
    "/version",
];

/// Every place in `value`, by its JSON pointer, with the name of its field.
fn places(value: &Value, pointer: String, field: String, found: &mut BTreeMap<String, String>) {
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        let kind = item["receiptType"].as_str().map(|kind| format!("/{kind}")).unwrap_or_default();
        places(item, format!("{pointer}/{index}"), format!("{field}{kind}"), found);
    }
    for (name, inner) in value.as_object().into_iter().flatten() {
        places(inner, format!("{pointer}/{name}"), format!("{field}/{name}"), found);
    }
    found.insert(pointer, field);
}

/// Other values that a faulty node might put in the place of this one.
fn changes(value: &Value, rng: &mut fastrand::Rng) -> Vec<Value> {
    let mut changes = vec![Value::Null];
    match value {
        Value::Null => changes.extend([json!("1"), json!(Id([7; 32]))]),
        Value::Array(items) => {
            let doubled = [&items[..], &items[..items.len().min(1)]].concat();
            let reversed: Vec<_> = items.iter().rev().collect();
            changes.extend([json!(items.get(1..)), json!(doubled), json!(reversed)]);
        }
        Value::String(text) if text.starts_with("0x") => {
            changes.push(json!(format!("{text}00")));
            for _ in (0..3).filter(|_| text.len() > 2) {
                let (mut text, at) = (text.clone(), rng.usize(2..text.len()));
                text.replace_range(at..=at, if &text[at..=at] == "0" { "1" } else { "0" });
                changes.push(json!(text));
            }
        }
        Value::String(text) => match text.parse::<u64>() {
            Ok(number) => {
                changes.extend([0, 24, 56].map(|bit| json!((number ^ 1 << bit).to_string())))
            }
            Err(_) => {
                let names =
                    ["V2", "SuccessStatus", "FailureStatus", "Genesis", "LOG", "BURN", "MINT"];
                changes.extend(names.map(Value::from));
            }
        },
        _ => {}
    }
    changes
}

/// `None` if a stream stops at it.
fn published(sent: &Value, signers: &Signers) -> Option<Vec<Vec<Encoded>>> {
    let block = decode_block(serde::Deserialize::deserialize(sent).ok()?, 0, None).ok()?;
    check_block(&block, &[traffic::CHAIN_ID], signers).ok()?;
    streams::ALL.iter().map(|stream| (stream.encode)(&block).ok()).collect()
}

#[tokio::test]
#[ignore = "slow: scripts/test --all"]
async fn a_change_to_any_field_of_a_reply_is_caught_unless_no_hash_covers_it() {
    let node = RealNode::start(&traffic::genesis());
    traffic::send(&node).await;
    let (signers, mut rng) = (node.producer.parse().unwrap(), fastrand::Rng::with_seed(1));
    let (mut uncaught, mut caught) = (BTreeSet::new(), 0);
    for height in 0..=node.tip().await {
        let sent = node.ask(&query::page(height, 1, false)).await["blocks"]["nodes"][0].take();
        // The block with the 2 MiB log has no field that the others lack.
        if sent.to_string().len() > 1 << 20 {
            continue;
        }
        let (truth, mut all) = (published(&sent, &signers).unwrap(), BTreeMap::new());
        places(&sent, String::new(), String::new(), &mut all);
        for (pointer, field) in all {
            for change in changes(sent.pointer(&pointer).unwrap(), &mut rng) {
                let mut changed = sent.clone();
                *changed.pointer_mut(&pointer).unwrap() = change;
                match published(&changed, &signers) {
                    None => caught += 1,
                    Some(records) if records == truth => {}
                    Some(_) => drop(uncaught.insert(field.clone())),
                }
            }
        }
    }
    assert_eq!(uncaught.into_iter().collect::<Vec<_>>(), UNCOVERED);
    assert!(caught > 2_000, "{caught}");
}
