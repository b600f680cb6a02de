//! The real binary between a real fuel-core and a real nats-server.

mod activity;
mod balances;
mod checks;
mod fields;
mod holders;
mod node;
mod proxy;
mod traffic;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use fuel_merkle::binary::root_calculator::MerkleRootCalculator;
use fuelcast::internals::{HttpNode, Need, Node};
use fuelcast::records::ReceiptKind;
use serde_json::{Value, json};

use self::node::RealNode;
use crate::support::node::TestNode;
use crate::support::rig::{Rig, all_streams};

async fn reach(rig: &Rig, node: &RealNode) {
    let tip = node.tip().await;
    for stream in &rig.streams {
        rig.buckets
            .checkpoint_where(stream, "at the tip", |at| {
                at["block_number"] == tip && at["republish"].is_null()
            })
            .await;
    }
}

/// A bucket's records in order, with oversized values fetched.
async fn records(rig: &Rig, stream: &str) -> VecDeque<Value> {
    let mut records = VecDeque::new();
    for value in rig.buckets.stored(stream).await.into_iter().filter_map(|stored| stored.value) {
        let record: Value = serde_json::from_str(&value).unwrap();
        records.push_back(match record["overflow"]["object"].as_str() {
            Some(object) => {
                serde_json::from_slice(&rig.buckets.object(object).await.unwrap()).unwrap()
            }
            None => record,
        });
    }
    records
}

fn assert_has(record: &Value, expected: &Value, path: &str) {
    match expected {
        Value::Object(fields) => fields
            .iter()
            .for_each(|(name, value)| assert_has(&record[name], value, &format!("{path}.{name}"))),
        value => assert!(
            record == value,
            "{path}: {:.200} is not {:.200}",
            record.to_string(),
            value.to_string()
        ),
    }
}

#[tokio::test]
#[ignore = "slow: scripts/test --all"]
async fn every_record_agrees_with_the_nodes_structured_fields() {
    let (node, rig) = (RealNode::start(&traffic::genesis()), Rig::new(0, &all_streams()).await);
    let env = [("FUEL_NODE_URL", node.url.as_str())];
    let publisher = rig.run(&env);
    reach(&rig, &node).await;
    traffic::send(&node).await;
    reach(&rig, &node).await;

    let mut stored = BTreeMap::new();
    for stream in all_streams() {
        stored.insert(stream, records(&rig, stream).await);
    }
    let kinds: BTreeSet<&str> =
        stored["receipts"].iter().map(|receipt| receipt["kind"].as_str().unwrap()).collect();
    assert_eq!(kinds, ReceiptKind::NAMES.iter().copied().collect());
    assert!(stored["logs"].iter().any(|log| log["len"] == "2097152"));
    assert_eq!(rig.buckets.checkpoint("blocks").await["chain_id"], traffic::CHAIN_ID);
    assert_eq!(
        (&stored["blocks"][0]["producer"], &stored["blocks"][1]["producer"]),
        (&Value::Null, &json!(node.producer))
    );
    assert_identifiers(&stored);
    assert_coins(&node, &stored["utxos"]).await;

    for height in 0..=node.tip().await {
        for (stream, expected) in fields::of_block(&node, height).await {
            assert_has(
                &stored.get_mut(stream).unwrap().pop_front().unwrap(),
                &expected.into(),
                &format!("{stream} at {height}"),
            );
        }
    }
    assert!(
        stored
            .iter()
            .all(|(stream, left)| left.is_empty() || ["utxos", "identifiers"].contains(stream))
    );

    let checksums = rig.start(&["verify", "--json"], &env).ended().await.json();
    rig.plant("receipts", [2, 4, 5]).await;
    rig.write_env_file("ALL_REPUBLISH_COUNT=1");
    for stream in all_streams() {
        rig.buckets.finished(stream, 1).await;
    }
    assert_eq!(
        (&checksums["ok"], &rig.start(&["verify", "--json"], &env).ended().await.json()),
        (&json!(true), &checksums)
    );
    assert!(!publisher.stop().await.contains("ERROR"));
}

/// A transaction's identifiers are the ids in its other records.
fn assert_identifiers(stored: &BTreeMap<&str, VecDeque<Value>>) {
    let pair = |record: &Value, field: &str| {
        Some((record["tx_id"].to_string(), record[field].as_str()?.to_owned()))
    };
    let parts = ["inputs", "outputs", "receipts"].into_iter().flat_map(|stream| &stored[stream]);
    let named = parts
        .flat_map(|part| {
            ["owner", "sender", "asset_id", "from", "to", "contract_id"]
                .map(|field| pair(part, field))
        })
        .flatten();
    let expected: BTreeSet<_> = named.filter(|(_, id)| id.trim_end_matches('0') != "0x").collect();
    let identifiers =
        stored["identifiers"].iter().filter(|identifier| identifier["kind"] != "script");
    assert_eq!(
        identifiers.filter_map(|identifier| pair(identifier, "id")).collect::<BTreeSet<_>>(),
        expected
    );
}

async fn assert_coins(node: &RealNode, utxos: &VecDeque<Value>) {
    let owner = format!("0x{}", traffic::payee());
    let mut folded = BTreeMap::new();
    for utxo in utxos.iter().filter(|utxo| utxo["owner"] == owner) {
        match utxo["event"].as_str().unwrap() {
            "created" => assert!(
                folded
                    .insert(
                        utxo["utxo_id"].to_string(),
                        [utxo["amount"].clone(), utxo["asset_id"].clone()]
                    )
                    .is_none()
            ),
            _ => assert!(folded.remove(&utxo["utxo_id"].to_string()).is_some()),
        }
    }
    let reported = node.query(&format!(r#"{{ coins(filter: {{ owner: "{owner}" }}, first: 50) {{ nodes {{ utxoId amount assetId }} }} }}"#)).await;
    let coins = reported["coins"]["nodes"].as_array().unwrap().iter();
    assert_eq!(
        folded,
        coins
            .map(|coin| (
                coin["utxoId"].to_string(),
                [coin["amount"].clone(), coin["assetId"].clone()]
            ))
            .collect()
    );
    assert_eq!(folded.len(), 3);

    for (byte, is_spent) in [("01", true), ("02", false), ("03", true)] {
        let nonce = format!("0x{}", byte.repeat(32));
        let left = node.query(&format!(r#"{{ message(nonce: "{nonce}") {{ nonce }} }}"#)).await;
        assert_eq!(
            (left["message"].is_null(), utxos.iter().any(|utxo| utxo["nonce"] == nonce)),
            (is_spent, is_spent)
        );
    }
}

#[tokio::test]
#[ignore = "slow: scripts/test --all"]
async fn a_second_node_is_followed_as_a_fork() {
    let (first, second) =
        (RealNode::start(&traffic::genesis()), RealNode::start(&traffic::genesis()));
    let rig = Rig::new(0, &["blocks", "logs"]).await;
    first.produce(25, 1_900_000_000).await;
    second.produce(12, 1_900_000_500).await;
    let publisher = rig.run(&[("FUEL_NODE_URL", &format!("{},{}", first.url, second.url))]);
    reach(&rig, &first).await;

    drop(first);
    for stream in &rig.streams {
        assert_eq!(
            rig.buckets.finished(stream, 1).await["changed"],
            json!([{ "from": 1, "to": 25 }])
        );
    }
    assert_eq!(rig.buckets.contents("blocks").await.len(), 13);
    assert_eq!(rig.start(&["verify"], &[("FUEL_NODE_URL", &second.url)]).ended().await.code, 0);
    publisher.stop().await;
}

/// The simulator is trusted for faults and scale, so it must behave as the real node does.
#[tokio::test]
#[ignore = "slow: scripts/test --all"]
async fn the_simulator_behaves_like_the_real_node() {
    let (real, sim) = (
        RealNode::start(&traffic::genesis()),
        TestNode::serve(crate::support::node::chain(1, 15)).await,
    );
    real.produce(15, 1_900_000_000).await;
    behaves(&real.url, real.produce(1, 1_900_000_100)).await;
    behaves(&sim.url, async { sim.grow(1) }).await;
}

async fn behaves(url: &str, add_block: impl Future<Output = ()>) {
    let client = |page_blocks| {
        HttpNode::new(
            &[format!("{url}/v1/graphql").parse().unwrap()],
            &Default::default(),
            page_blocks,
        )
        .unwrap()
    };
    let node = client(10);
    let (info, page) = (node.info().await.unwrap(), node.page(0, 10, Need::Now).await.unwrap());
    assert_eq!((info.first, info.tip, page.blocks.len(), page.blocks[0].time), (0, 15, 10, 0));
    assert!(node.base_asset().is_some());
    assert_eq!(
        (node.id_at(15).await.unwrap(), node.id_at(16).await.unwrap()),
        (Some(info.tip_id), None)
    );
    assert_eq!(
        node.page(10, 10, Need::Now).await.unwrap().blocks[0].parent_id,
        Some(page.blocks[9].id)
    );
    assert!(
        client(11).page(0, 11, Need::Now).await.unwrap().blocks.len() < 11,
        "11 blocks are too complex"
    );

    let mut earlier_ids = MerkleRootCalculator::new();
    for block in &page.blocks {
        assert_eq!(
            block.header.prev_root.0,
            if block.height == 0 { [0; 32] } else { earlier_ids.clone().root() }
        );
        earlier_ids.push(&block.id.0);
    }

    assert!(node.page(16, 10, Need::Now).await.unwrap().blocks.is_empty());
    assert!(
        node.page(40, 10, Need::WhenMade).await.unwrap().blocks.is_empty(),
        "too far ahead to wait for"
    );
    let mut held = std::pin::pin!(node.page(16, 10, Need::WhenMade));
    assert!(
        tokio::time::timeout(Duration::from_millis(300), &mut held).await.is_err(),
        "the long poll was not held"
    );
    add_block.await;
    assert_eq!(held.await.unwrap().blocks[0].height, 16);
}
