//! A node that sends wrong blocks, a node of a later version, and `verify --offline`.

use fuelcast::internals::{CHAIN_ID, SimChain, Traffic};
use serde_json::{Value, json};

use crate::support::node::{self, Fault, TestNode};
use crate::support::rig::{Rig, all_streams};

/// Doubles what block 1 transfers out.
fn invent_transfer(reply: &mut Value) {
    let blocks = reply["data"]["blocks"]["nodes"].as_array_mut().into_iter().flatten();
    for block in blocks.filter(|block| block["height"] == "1") {
        if let Some(receipts) = block["transactions"][1]["status"]["receipts"].as_array_mut() {
            receipts.insert(6, receipts[6].clone());
        }
    }
}

#[tokio::test]
async fn a_wrong_block_stops_the_stream_until_the_operator_says_to_go_on() {
    let rig = Rig::new(5, &["receipts"]).await;
    rig.node.misbehave(|_| Some(Fault::Edit(invent_transfer)));
    let publisher = rig.run(&[]);
    for words in ["block 1 fails the check receipts_root", "BLOCK_CHECKS=warn"] {
        rig.buckets.status_says("receipts", words).await;
    }
    let label = [r#"check="receipts_root""#];
    assert!(publisher.metric("failed_checks_total", &label).await > Some(0.0));
    assert!(rig.buckets.contents("receipts").await.is_empty());
    publisher.stop().await;

    let publisher = rig.running(&[("BLOCK_CHECKS", "warn")]).await;
    publisher.logs("fails the check receipts_root").await;
    assert!(publisher.metric("failed_checks_total", &label).await > Some(0.0));
    assert_eq!(rig.buckets.contents("receipts").await.len(), rig.expected("receipts", 0).len() + 1);
    let unchecked = rig.start(&["verify"], &[("BLOCK_CHECKS", "off")]).ended().await;
    assert!(unchecked.code == 0 && !unchecked.stderr.contains("fails the check"));
}

#[tokio::test]
async fn a_wrong_block_is_asked_for_again_and_then_from_the_next_node() {
    let (rig, faulty) =
        (Rig::new(5, &["receipts"]).await, TestNode::serve(node::chain(1, 5)).await);
    faulty.misbehave(|_| Some(Fault::Edit(invent_transfer)));
    let _publisher = rig.run(&[("FUEL_NODE_URL", &format!("{},{}", faulty.url, rig.node.url))]);
    rig.assert_exact().await;
    let asked = faulty.asked();
    assert_eq!(asked.iter().filter(|it| it.page.is_some_and(|(from, _)| from == 1)).count(), 2);
}

#[tokio::test]
async fn prev_root_is_still_checked_after_a_reorg_and_a_restart() {
    let rig = Rig::new(25, &["blocks"]).await;
    let publisher = rig.running(&[]).await;
    rig.node.fork(23, 5);
    rig.assert_exact().await;
    publisher.stop().await;
    rig.node.grow(1);
    rig.node.sim.with_chain(SimChain::forget_earlier_ids);
    rig.node.grow(1);
    let _publisher = rig.run(&[]);
    rig.buckets.status_says("blocks", "block 29 fails the check prev_root").await;
    rig.buckets.checkpoint_where("blocks", "at 28", |at| at["block_number"] == 28).await;
}

#[tokio::test]
async fn a_chain_keeps_its_archive_through_an_upgrade_of_its_id_and_the_loss_of_nats() {
    let mut rig = Rig::new(120, &["transactions"]).await;
    let archive = rig.folder.path().join("archive").to_str().unwrap().to_owned();
    rig.env.extend([("ARCHIVE_URL", archive), ("RETENTION_RECORDS", "40".into())]);
    let publisher = rig.running(&[]).await;
    let is_archived = |at: &Value| at["archive"]["contents"]["held"][0]["from"] == 0;
    rig.buckets.checkpoint_where("transactions", "archived", is_archived).await;
    rig.node.sim.with_chain(|chain| chain.change_chain_id(CHAIN_ID + 1));
    rig.node.grow(3);
    rig.caught_up().await;
    publisher.stop().await;

    let mut anew = Rig::new(0, &rig.streams).await;
    (anew.node, anew.env) = (rig.node, rig.env);
    anew.json(&["archive", "adopt", "--yes"]).await;
    let _publisher = anew.running(&[]).await;
    assert_eq!(anew.buckets.checkpoint("transactions").await["chain_id"], CHAIN_ID);
    assert_eq!(anew.verify(&[]).await.code, 0);
}

#[tokio::test]
async fn a_later_node_with_v2_headers_and_errors_for_pruned_blocks_is_followed() {
    let rig = Rig::new(5, &["blocks"]).await;
    rig.node.sim.with_chain(|chain| {
        chain.use_header("V2");
        chain.use_executor(99);
        chain.grow(10, Traffic::Mixed);
        chain.serve_from(10);
    });
    rig.node.misbehave(|_| {
        Some(Fault::Edit(|reply| {
            if reply["data"].get("parent") == Some(&Value::Null) {
                *reply = json!({ "data": null, "errors": [{ "message": "Block was pruned" }] });
            }
        }))
    });
    let publisher = rig.run(&[]);
    rig.assert_exact().await;
    assert!(rig.buckets.contents("blocks").await["15"].contains(r#""header_version":"V2""#));
    assert_eq!(publisher.stop().await.matches("executor has version 99").count(), 1);
}

pub async fn offline(rig: &Rig, args: &[&str], env: &[(&str, &str)]) -> (i32, Value) {
    let args = [&["verify", "--offline", "--json"], args].concat();
    let ended = rig.start(&args, &[env, &[("FUEL_NODE_URL", "")]].concat()).ended().await;
    (ended.code, ended.json())
}

#[tokio::test]
async fn offline_it_proves_the_archive_and_the_window_and_has_the_nodes_checksums() {
    let mut chain = node::chain(1, 100);
    chain.grow(1, Traffic::Log(300_000));
    chain.grow(2, Traffic::Trades(3));
    let mut rig =
        Rig::with(vec![crate::support::nats::Nats::start().await], chain, &all_streams()).await;
    let archive = rig.folder.path().join("archive").to_str().unwrap().to_owned();
    rig.env.extend([("ARCHIVE_URL", archive), ("RETENTION_BLOCKS", "30".into())]);
    let publisher = rig.running(&[]).await;
    for stream in all_streams() {
        let is_whole = async || {
            let at = rig.buckets.checkpoint(stream).await;
            let status = super::client::connect(&rig).await.status(stream).await;
            at["first_block"] != 0 && status.is_ok_and(|status| status.backfill_blocks == 0)
        };
        crate::support::until_true("a whole archive", is_whole).await;
    }
    let mut online = rig.json(&["verify"]).await;
    for report in online["streams"].as_array_mut().unwrap() {
        report.as_object_mut().unwrap().remove("only_hashes");
    }
    // As a third party would, with no access to the files.
    let (code, found) = offline(&rig, &[], &[("ARCHIVE_URL", "")]).await;
    assert_eq!((code, &found["streams"]), (0, &online["streams"]));
    assert_eq!([&found["hashes"]["blocks"], &found["hashes"]["prev_roots"]], [104, 103]);
    publisher.stop().await;

    let (code, found) = offline(&rig, &["logs"], &[("BLOCK_SIGNERS", &"ab".repeat(32))]).await;
    assert_eq!(
        (code, &found["hashes"]["failed"]["signer"]["ranges"]),
        (1, &json!([{ "from": 1, "to": 103 }]))
    );
}

#[tokio::test]
async fn offline_it_finds_a_changed_record_in_any_stream() {
    let mut chain = node::chain(1, 1);
    chain.grow(8, Traffic::EveryKind);
    let rig =
        Rig::with(vec![crate::support::nats::Nats::start().await], chain, &all_streams()).await;
    rig.running(&[]).await.stop().await;
    let lies = [
        ("blocks", "time", json!(5), Some("block_id")),
        ("transactions", "script_gas_limit", json!("5"), Some("transactions_root")),
        ("inputs", "amount", json!("5"), Some("transactions_root")),
        ("outputs", "amount", json!("5"), Some("transactions_root")),
        ("receipts", "data", json!("0x05"), Some("data_digest")),
        ("logs", "data", json!("0x05"), None),
        ("utxos", "amount", json!("5"), None),
        ("identifiers", "time", json!(5), None),
    ];
    for (height, (stream, field, lie, _)) in (1..).zip(&lies) {
        let stored = rig.buckets.contents(stream).await.into_iter();
        let (key, mut record) = stored
            .map(|(key, value)| (key, value.parse::<Value>().unwrap()))
            .find(|(_, record)| record["height"] == height && !record[field].is_null())
            .unwrap();
        record[field] = lie.clone();
        rig.buckets.kv(stream).await.put(key, record.to_string().into()).await.unwrap();
    }
    for (height, (stream, .., check)) in (1..).zip(lies) {
        let at = height.to_string();
        let (code, found) = offline(&rig, &[stream, "--from", &at, "--to", &at], &[]).await;
        let faults =
            check.map_or(&found["streams"][0]["wrong"], |it| &found["hashes"]["failed"][it]);
        assert_eq!(
            (code, &faults["ranges"]),
            (1, &json!([{ "from": height, "to": height }])),
            "{found}"
        );
    }
    assert_eq!(offline(&rig, &["--from", "9"], &[]).await.0, 0);
}

#[tokio::test]
async fn offline_it_believes_neither_an_unvouched_genesis_nor_the_stored_chain_id() {
    let mut chain = node::chain(1, 4);
    chain.regenesis();
    chain.grow(2, Traffic::Mixed);
    let rig =
        Rig::with(vec![crate::support::nats::Nats::start().await], chain, &all_streams()).await;
    rig.running(&[]).await.stop().await;
    assert_eq!(offline(&rig, &[], &[]).await.0, 0);
    assert_eq!(offline(&rig, &["--from", "5"], &[]).await.0, 0);
    let (code, found) = offline(&rig, &["--to", "5"], &[]).await;
    let ranges = &found["hashes"]["failed"]["signer"]["ranges"];
    assert_eq!((code, ranges), (1, &json!([{ "from": 5, "to": 5 }])));
    let (code, found) = offline(&rig, &["--chain-id", "1"], &[]).await;
    assert!(code == 1 && found["hashes"]["failed"]["transaction_id"].is_object());
}

#[tokio::test]
async fn offline_it_checks_only_headers_where_streams_are_missing() {
    let rig = Rig::new(5, &["blocks", "logs"]).await;
    rig.running(&[]).await.stop().await;
    rig.verify(&["--offline"])
        .await
        .assert_refused(&["logs cannot be checked", "transactions, inputs"]);
    let ended = rig.verify(&["--offline", "blocks"]).await;
    assert!(
        ended.code == 0 && ended.stdout.contains("only headers were checked"),
        "{}",
        ended.stdout
    );
}
