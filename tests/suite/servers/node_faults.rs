//! The node fails.

use std::time::Duration;

use fuelcast::internals::MAX_BLOCK_REPLY_BYTES;
use serde_json::{Value, json};

use crate::support::node::{self, Fault, TestNode};
use crate::support::rig::{LONG_LEASE, Rig, all_streams};

fn blocks(reply: &mut Value) -> &mut Vec<Value> {
    reply["data"]["blocks"]["nodes"].as_array_mut().unwrap()
}

/// Every transaction of the page's last block.
fn transactions(reply: &mut Value) -> impl Iterator<Item = &mut Value> {
    blocks(reply)
        .last_mut()
        .into_iter()
        .flat_map(|block| block["transactions"].as_array_mut().unwrap())
}

#[tokio::test]
async fn no_kind_of_bad_reply_reaches_a_bucket() {
    let faults = [
        Fault::Status(503, ""),
        Fault::Status(408, ""),
        Fault::Status(429, ""),
        Fault::Status(504, "<html><h1>504 Gateway Time-out</h1></html>"),
        Fault::Status(200, "<html>Sign in</html>"),
        Fault::Status(200, r#"{"data":null,"errors":[{"message":"database is closed"}]}"#),
        Fault::Slow(Duration::from_millis(700)),
        Fault::Cut,
        Fault::Length(MAX_BLOCK_REPLY_BYTES - 1),
        Fault::Length(MAX_BLOCK_REPLY_BYTES + 1),
        Fault::Edit(|reply| drop(blocks(reply).drain(..1))),
        Fault::Edit(|reply| {
            blocks(reply).retain(|block| !block["height"].as_str().unwrap().ends_with('3'))
        }),
        Fault::Edit(|reply| blocks(reply).truncate(1)),
        Fault::Edit(|reply| blocks(reply).clear()),
        Fault::Edit(|reply| blocks(reply).reverse()),
        Fault::Edit(|reply| transactions(reply).for_each(|tx| tx["status"] = Value::Null)),
        Fault::Edit(|reply| {
            transactions(reply)
                .for_each(|tx| tx["status"] = json!({ "__typename": "SubmittedStatus" }))
        }),
        Fault::Edit(|reply| {
            transactions(reply).for_each(|tx| tx["status"]["blockHeight"] = "999".into())
        }),
        Fault::Edit(|reply| {
            transactions(reply).for_each(|tx| tx["status"]["receipts"] = json!([]))
        }),
        Fault::Edit(|reply| {
            transactions(reply).for_each(|tx| {
                tx["rawPayload"] = tx["rawPayload"].as_str().unwrap().replace("baba", "abab").into()
            })
        }),
        Fault::Edit(|reply| drop(blocks(reply)[0]["transactions"].as_array_mut().unwrap().pop())),
        Fault::Edit(|reply| reply["data"]["parent"] = Value::Null),
    ];
    let rig = Rig::new(1, &["blocks", "receipts", "outputs"]).await;
    let mut publisher = rig.running(&[]).await;
    for fault in faults {
        let (next, mut left) = (rig.node.tip() + 1, 2);
        rig.node.misbehave(move |asked| {
            let strikes = asked.page.is_some_and(|(from, _)| from >= next) && left > 0;
            left -= u32::from(strikes);
            strikes.then(|| fault.clone())
        });
        rig.node.sim.with_chain(|chain| chain.grow(10, fuelcast::internals::Traffic::Transfers(1)));
        rig.caught_up().await;
    }
    rig.assert_exact().await;
    assert!(publisher.is_running());
    assert!(rig.buckets.changelog("receipts").await.is_empty());
}

#[tokio::test]
async fn it_waits_for_a_node_that_is_down_at_the_start() {
    let rig = Rig::new(5, &["blocks"]).await;
    rig.node.go_down();
    let publisher = rig.run(&[]);
    publisher.logs("HTTP 503").await;
    rig.buckets.status_says("blocks", "waiting").await;
    rig.node.behave();
    rig.assert_exact().await;
}

#[tokio::test]
async fn a_long_poll_that_always_times_out_is_not_taken_for_a_quiet_chain() {
    let rig = Rig::new(5, &["blocks"]).await;
    let _publisher = rig.running(&[]).await;
    let failed = r#"{"errors":[{"message":"Failed to wait for the required fuel block height"}]}"#;
    rig.node.misbehave(move |asked| asked.waits.then_some(Fault::Status(200, failed)));
    rig.node.grow(3);
    rig.assert_exact().await;
}

#[tokio::test]
async fn heavy_blocks_after_light_ones_are_not_all_fetched_at_once() {
    let rig = Rig::new(400, &["blocks"]).await;
    let heavy = |from: u32| (300..340).contains(&from);
    let mut is_first = std::collections::BTreeSet::new();
    rig.node.misbehave(move |asked| {
        asked
            .page
            .filter(|(from, _)| heavy(*from) && is_first.insert(*from))
            .map(|_| Fault::Length(30 << 20))
    });
    let publisher = rig.run(&[LONG_LEASE]);
    rig.assert_exact().await;
    // Had it begun to read one of those replies, it would have found it cut short.
    let log = publisher.stop().await;
    assert!(!log.contains("WARN"), "{log}");
}

#[tokio::test]
async fn retry_after_is_obeyed() {
    let rig = Rig::new(5, &["blocks"]).await;
    let mut first = true;
    rig.node.misbehave(move |_| std::mem::take(&mut first).then_some(Fault::RetryAfter(2)));
    let _publisher = rig.running(&[]).await;
    let asked = rig.node.asked();
    assert!(asked[1].at - asked[0].at >= Duration::from_secs(2));
}

#[tokio::test]
async fn a_smaller_page_limit_is_found_and_kept() {
    let rig = Rig::new(100, &["blocks"]).await;
    let too_complex = r#"{"data":null,"errors":[{"message":"Query is too complex."}]}"#;
    rig.node.misbehave(move |asked| {
        asked.page.filter(|(_, count)| *count > 3).map(|_| Fault::Status(200, too_complex))
    });
    let _publisher = rig.run(&[("NODE_PAGE_BLOCKS", "50")]);
    rig.assert_exact().await;
    let refused = rig
        .node
        .asked()
        .iter()
        .filter(|asked| asked.page.is_some_and(|(_, count)| count > 3))
        .count();
    assert!(refused < 10, "{refused}");
}

#[tokio::test]
async fn it_fails_over_from_a_node_that_is_down_hangs_or_stands_still() {
    let rig = Rig::new(5, &["blocks"]).await;
    let hanging = TestNode::serve(node::chain(1, 5)).await;
    let standing = TestNode::serve(node::chain(1, 5)).await;
    let down =
        format!("http://user:secret@127.0.0.1:{}/key-secret", crate::support::nats::free_port());
    let publisher = rig
        .running(&[(
            "FUEL_NODE_URL",
            &format!("{down}, {}/v1/graphql, {}/, {}", hanging.url, standing.url, rig.node.url),
        )])
        .await;

    hanging.misbehave(|_| Some(Fault::Slow(Duration::from_secs(600))));
    rig.node.grow(1);
    rig.assert_exact().await;
    let log = publisher.stop().await;
    assert!(
        log.contains(&format!("switching to the node at {}", rig.node.url))
            && !log.contains("secret"),
        "{log}"
    );
}

#[tokio::test]
async fn a_new_kind_of_transaction_stops_only_the_streams_that_need_it() {
    let rig = Rig::new(5, &all_streams()).await;
    rig.node
        .sim
        .with_chain(|chain| chain.grow_with_payload([9u64, 0, 0].map(u64::to_be_bytes).concat()));
    rig.node.grow(3);
    let mut publisher = rig.run(&[]);

    for stream in ["blocks", "receipts", "logs"] {
        rig.buckets.checkpoint_where(stream, "at the tip", |at| at["block_number"] == 9).await;
    }
    for stream in ["transactions", "inputs", "outputs", "utxos", "identifiers"] {
        rig.buckets.status_says(stream, "block 6 cannot be understood").await;
        assert_eq!(rig.buckets.checkpoint(stream).await["block_number"], 5);
    }
    assert!(publisher.is_running() && publisher.log().contains("is of the new kind 9"));
}

#[tokio::test]
async fn a_new_kind_of_receipt_is_never_skipped() {
    let rig = Rig::new(0, &["receipts", "outputs"]).await;
    rig.node.sim.with_chain(|chain| {
        chain.use_executor(99);
        chain.grow(5, fuelcast::internals::Traffic::EveryKind);
    });
    let edit = |reply: &mut Value| {
        *reply =
            serde_json::from_str(&reply.to_string().replace("\"BURN\"", "\"TELEPORT\"")).unwrap()
    };
    rig.node.misbehave(move |_| Some(Fault::Edit(edit)));
    let _publisher = rig.run(&[]);
    rig.buckets.status_says("receipts", "block 1 cannot be understood").await;
    rig.buckets.checkpoint_where("outputs", "at the tip", |at| at["block_number"] == 5).await;
    assert_eq!(rig.buckets.checkpoint("receipts").await["block_number"], 0);

    rig.node.behave();
    rig.assert_exact().await;
}
