//! Publishing: what is stored, and that nothing is lost or doubled on the way.

use std::collections::BTreeSet;

use fuelcast::internals::Traffic;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::buckets::Buckets;
use crate::support::nats::Nats;
use crate::support::node;
use crate::support::rig::{LONG_LEASE, Rig, all_streams, assert_same};

#[tokio::test]
async fn all_streams_catch_up_then_follow_the_tip_in_chain_order() {
    let rig = Rig::new(120, &all_streams()).await;
    let publisher = rig.running(&[LONG_LEASE]).await;
    for _ in 0..3 {
        rig.node.grow(1);
        rig.caught_up().await;
    }
    rig.assert_exact().await;

    for stream in &rig.streams {
        let stored = rig.buckets.stored(stream).await;
        assert!(stored.is_sorted_by_key(|record| record.height()), "{stream}");
        let at = rig.buckets.checkpoint(stream).await;
        assert_eq!(at["last_sequence"], stored.last().unwrap().revision, "{stream}");
        assert_eq!(
            (&at["first_block"], &at["chain_id"], &at["republish_count"]),
            (&json!(0), &json!(7357), &json!(0))
        );
        assert_eq!(
            (&at["counters"], &at["release"]),
            (&json!({ "all": 0, "stream": 0 }), &json!(env!("CARGO_PKG_VERSION")))
        );
        assert!(
            at["epoch_timestamp"]
                .as_u64()
                .unwrap()
                .abs_diff(std::time::UNIX_EPOCH.elapsed().unwrap().as_secs())
                < 600
        );
        assert_eq!(rig.buckets.changelog(stream).await, [] as [Value; 0]);
    }
    let log = publisher.stop().await;
    assert!(!log.contains("WARN") && !log.contains("ERROR"), "{log}");
}

#[tokio::test]
async fn a_plain_kv_client_reads_keys_and_wildcards() {
    let rig = Rig::new(20, &["blocks", "logs"]).await;
    let _publisher = rig.running(&[]).await;

    let blocks = rig.buckets.kv("blocks").await;
    let block: Value = serde_json::from_slice(&blocks.get("7").await.unwrap().unwrap()).unwrap();
    assert_eq!((&block["height"], &block["time"]), (&json!(7), &json!(1_750_000_006)));
    let keys: BTreeSet<String> =
        futures::TryStreamExt::try_collect(blocks.keys().await.unwrap()).await.unwrap();
    assert_eq!(keys, (0..=20).map(|height| height.to_string()).collect());
    assert_eq!(blocks.status().await.unwrap().history(), 1);

    let events =
        rig.buckets.matching("logs", &format!("*.*.*.*.success.0x{}.1515", "c0".repeat(32))).await;
    let expected = rig.expected("logs", 0).into_keys().filter(|key| key.ends_with(".1515")).count();
    assert!(expected > 0);
    assert_eq!(events.len(), expected);
}

#[tokio::test]
async fn it_resumes_after_stops_and_kills_with_no_gap_and_no_record_twice() {
    let mut chain = node::chain(1, 1);
    chain.grow(60, Traffic::Transfers(60));
    let rig = Rig::with(vec![Nats::start().await], chain, &["outputs", "blocks"]).await;
    let (writes, expected) =
        (rig.buckets.record_writes("outputs").await, rig.expected("outputs", 0));

    for (round, sent) in [700, 2_000, 3_500].into_iter().enumerate() {
        let publisher = rig.run(&[("LEASE_SECONDS", "1")]);
        writes.reach(sent).await;
        match round {
            1 => drop(publisher.stop().await),
            _ => publisher.kill(),
        }
        // Whenever it stops, what the checkpoint vouches for is there.
        let vouched = rig.buckets.checkpoint("outputs").await["block_number"].as_u64();
        let stored = rig.buckets.contents("outputs").await;
        let due = expected
            .keys()
            .filter(|key| Some(crate::support::buckets::height(key).into()) <= vouched);
        due.for_each(|key| assert!(stored.contains_key(key), "{key}"));
    }
    let before = rig.buckets.stored("outputs").await;
    let _publisher = rig.running(&[]).await;

    rig.assert_exact().await;
    assert_eq!(
        rig.buckets.stored("outputs").await[..before.len()],
        before,
        "a stored record was written again"
    );
    assert_eq!(writes.seen().len(), expected.len());
    assert!(rig.buckets.changelog("outputs").await.is_empty());
}

#[tokio::test]
async fn an_oversized_value_is_in_the_object_store_and_leaves_with_its_record() {
    let mut chain = node::chain(1, 2);
    chain.grow(1, Traffic::Log(2 << 20));
    let rig = Rig::with(vec![Nats::start().await], chain, &["logs", "receipts"]).await;
    let _publisher = rig.running(&[]).await;
    rig.assert_exact().await;

    let stub = rig.buckets.matching("logs", "3.>").await.remove(0).value.unwrap();
    let Value::Object(mut stub) = serde_json::from_str(&stub).unwrap() else { panic!() };
    let overflow = stub.remove("overflow").unwrap();
    let name = overflow["object"].as_str().unwrap();
    let bytes = rig.buckets.object(name).await.unwrap();
    assert_eq!(
        (&overflow["size"], &overflow["sha256"]),
        (&json!(bytes.len()), &json!(format!("0x{:x}", Sha256::digest(&bytes))))
    );
    let whole: Value = serde_json::from_slice(&bytes).unwrap();
    assert_eq!(whole["data"].as_str().unwrap().len(), 2 + (4 << 20));
    let fields = [
        "block_id",
        "contract_id",
        "height",
        "index",
        "log_id",
        "schema",
        "status",
        "time",
        "tx_id",
        "tx_index",
    ];
    assert_eq!(stub.keys().collect::<Vec<_>>(), fields);
    stub.iter().for_each(|(field, value)| assert_eq!(&whole[field], value));

    rig.node.fork(3, 2);
    rig.buckets.finished("logs", 1).await;
    assert_eq!(rig.buckets.object(name).await, None);
}

#[tokio::test]
async fn a_position_lets_a_client_start_near_a_height() {
    let mut chain = node::chain(1, 0);
    chain.grow(1_010, Traffic::Transfers(0));
    let rig = Rig::with(vec![Nats::start().await], chain, &["transactions", "logs"]).await;
    let _publisher = rig.running(&[("START_BLOCK", "990")]).await;
    rig.buckets.kv("transactions").await.put("4000000000", "{}".into()).await.unwrap();
    rig.node.sim.with_chain(|chain| chain.grow(1_000, Traffic::Transfers(0)));
    rig.caught_up().await;

    let stored = rig.buckets.stored("transactions").await;
    assert_eq!(stored[0].height(), 990);
    for height in [990, 1_000, 2_000] {
        let position = rig
            .buckets
            .json("checkpoints", &format!("position.transactions.{height}"))
            .await
            .unwrap();
        let first = stored.iter().find(|record| record.height() == height).unwrap();
        assert!(
            (first.revision - 1..=first.revision).contains(&position["sequence"].as_u64().unwrap()),
            "{position} {first:?}"
        );
        assert!(
            rig.buckets.json("checkpoints", &format!("position.logs.{height}")).await.is_some()
        );
    }
    assert_eq!(
        rig.buckets.checkpoint("logs").await["last_sequence"],
        0,
        "it passes blocks that hold nothing"
    );
}

#[tokio::test]
async fn a_strangers_keys_do_not_wedge_it() {
    let rig = Rig::new(5, &["blocks"]).await;
    let _publisher = rig.running(&[]).await;
    let blocks = rig.buckets.kv("blocks").await;
    for key in ["7", "8.stray", "junk", "4000000000"] {
        blocks.put(key, "not a block".into()).await.unwrap();
    }

    rig.node.grow(5);
    rig.caught_up().await;
    let mut expected = rig.expected("blocks", 0);
    expected.extend(["junk", "4000000000"].map(|key| (key.to_owned(), "not a block".to_owned())));
    assert_same("blocks", &rig.buckets.contents("blocks").await, &expected);
    let changed: Vec<Value> = rig
        .buckets
        .changelog("blocks")
        .await
        .iter()
        .map(|entry| entry["changed"].clone())
        .collect();
    assert_eq!(changed, [json!([{ "from": 7, "to": 7 }]), json!([{ "from": 8, "to": 8 }])]);

    let too_long_for_a_marker = format!("$KV.fuel_blocks_0_1.3.{}", "x".repeat(4_040));
    rig.buckets.client.publish(too_long_for_a_marker, "{}".into()).await.unwrap();
    rig.write_env_file("BLOCKS_REPUBLISH_COUNT=1\nBLOCKS_REPUBLISH_STRATEGY=put");
    assert_eq!(rig.buckets.finished("blocks", 3).await["removed"], 2);
    rig.assert_exact().await;
}

#[tokio::test]
async fn two_api_versions_run_side_by_side() {
    let mut rig = Rig::new(20, &["outputs"]).await;
    let _old = rig.running(&[("ALLOW_REPUBLISHING", "false")]).await;
    let old = rig.buckets.clone();
    let untouched = old.last_sequence("outputs").await;

    rig.buckets = Buckets { suffix: "0_2", ..old.clone() };
    let _new = rig.running(&[("API_VERSION", "v0.2")]).await;
    rig.write_env_file("ALL_REPUBLISH_COUNT=1");
    rig.buckets.finished("outputs", 1).await;
    old.status_says("outputs", "ALL_REPUBLISH_COUNT=1 is refused").await;

    rig.assert_exact().await;
    assert_eq!(old.contents("outputs").await, rig.buckets.contents("outputs").await);
    assert_eq!(old.last_sequence("outputs").await, untouched);
}

#[tokio::test]
async fn streams_in_step_share_their_requests() {
    let rig = Rig::new(300, &all_streams()).await;
    let _publisher = rig.running(&[]).await;
    let pages: Vec<u32> = rig
        .node
        .asked()
        .iter()
        .filter_map(|asked| asked.page)
        .map(|(from, _)| from)
        .filter(|from| *from <= 300)
        .collect();
    // Streams that start late on a busy machine may each fetch a stretch of their own.
    assert!((31..31 * 3).contains(&pages.len()), "{pages:?}");
}
