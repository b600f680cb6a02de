//! The node's history differs from what was published.

use fuelcast::internals::{SimChain, Traffic};
use serde_json::json;

use crate::support::node::{self, TestNode};
use crate::support::rig::{Rig, all_streams};

async fn assert_reorg(rig: &Rig, number: u64, from: u32, to: u32) {
    for stream in &rig.streams {
        let entry = rig.buckets.finished(stream, number).await;
        let found = (&entry["cause"], &entry["strategy"], &entry["changed"]);
        assert_eq!(
            found,
            (&json!("reorg"), &json!("delete"), &json!([{ "from": from, "to": to }])),
            "{stream}"
        );
    }
    rig.assert_exact().await;
}

#[tokio::test]
async fn every_stream_follows_a_longer_an_equal_and_a_shorter_fork() {
    let rig = Rig::new(110, &all_streams()).await;
    let _publisher = rig.running(&[("ALLOW_REPUBLISHING", "false")]).await;
    rig.node.fork(108, 5);
    assert_reorg(&rig, 1, 108, 110).await;
    rig.node.fork(112, 1);
    assert_reorg(&rig, 2, 112, 112).await;
    rig.node.fork(97, 2);
    assert_reorg(&rig, 3, 97, 112).await;
    rig.node.grow(10);
    rig.assert_exact().await;
}

#[tokio::test]
async fn a_fork_during_downtime_is_found_by_each_stream_from_where_it_stands() {
    let mut rig = Rig::new(20, &["blocks"]).await;
    rig.running(&[]).await.stop().await;
    // No log lies near the fork, so only the stream's own ids can show it.
    rig.node.sim.with_chain(|chain| chain.grow(300, Traffic::Transfers(0)));
    rig.streams = vec!["logs"];
    rig.running(&[]).await.stop().await;

    rig.node.fork(150, 200);
    let _publisher = rig.run(&[("STREAMS", "blocks,logs")]);
    assert_reorg(&rig, 1, 150, 320).await;
    rig.streams = vec!["blocks"];
    rig.assert_exact().await;
    assert!(rig.buckets.changelog("blocks").await.is_empty());
}

#[tokio::test]
async fn a_node_that_is_behind_removes_nothing_and_the_next_url_is_used() {
    let rig = Rig::new(30, &["blocks"]).await;
    rig.running(&[]).await.stop().await;
    let sequence = rig.buckets.last_sequence("blocks").await;
    let resyncing = TestNode::serve(node::chain(1, 3)).await;

    let publisher = rig.run(&[("FUEL_NODE_URL", &resyncing.url)]);
    rig.buckets.status_says("blocks", "\"node_tip\":3").await;
    resyncing.grow(10);
    rig.buckets.status_says("blocks", "\"node_tip\":13").await;
    publisher.stop().await;
    assert_eq!(rig.buckets.last_sequence("blocks").await, sequence);

    rig.node.grow(3);
    let _publisher = rig.run(&[("FUEL_NODE_URL", &format!("{},{}", resyncing.url, rig.node.url))]);
    rig.assert_exact().await;
    assert!(rig.buckets.changelog("blocks").await.is_empty());
}

#[tokio::test]
async fn another_chain_is_refused_at_the_start_and_while_running() {
    let rig = Rig::new(10, &["blocks"]).await;
    let publisher = rig.running(&[]).await;
    let sequence = rig.buckets.last_sequence("blocks").await;
    let mut other = SimChain::new(9889, 2);
    other.grow(20, Traffic::Mixed);

    let ours = rig.node.sim.with_chain(|chain| std::mem::replace(chain, other));
    rig.buckets.status_says("blocks", "is on chain 9889, but the buckets hold chain 7357").await;
    publisher.stop().await;
    rig.run(&[]).ended().await.assert_refused(&["chain 9889", "chain 7357"]);
    rig.run(&[("STREAMS", "logs")]).ended().await.assert_refused(&["chain 9889", "chain 7357"]);
    rig.verify(&[]).await.assert_refused(&["chain 9889", "chain 7357"]);
    assert_eq!(rig.buckets.last_sequence("blocks").await, sequence);

    let right = TestNode::serve(ours).await;
    right.grow(1);
    let _publisher = rig.run(&[("FUEL_NODE_URL", &format!("{},{}", rig.node.url, right.url))]);
    rig.buckets
        .checkpoint_where("blocks", "on the right chain", |at| at["block_number"] == 11)
        .await;
}

#[tokio::test]
async fn a_deep_fork_stops_the_stream_until_a_raise_covers_it() {
    let rig = Rig::new(30, &["blocks"]).await;
    let publisher = rig.running(&[("MAX_REORG_DEPTH", "5")]).await;
    rig.node.fork(26, 5);
    assert_reorg(&rig, 1, 26, 30).await;
    let stored = rig.buckets.stored("blocks").await;

    rig.node.fork(25, 10);
    publisher.logs("takes back 6 blocks, and MAX_REORG_DEPTH is 5").await;
    publisher.logs("set BLOCKS_REPUBLISH_START_BLOCK=25 and BLOCKS_REPUBLISH_COUNT=1").await;
    rig.write_env_file("BLOCKS_REPUBLISH_START_BLOCK=26\nBLOCKS_REPUBLISH_COUNT=1");
    publisher.logs("read ENV_FILE again").await;
    rig.buckets.status_says("blocks", "halted").await;
    assert_eq!(rig.buckets.stored("blocks").await, stored);

    rig.write_env_file("BLOCKS_REPUBLISH_START_BLOCK=25\nBLOCKS_REPUBLISH_COUNT=1");
    assert_reorg(&rig, 2, 25, 30).await;
    assert_eq!(rig.buckets.checkpoint("blocks").await["republish_count"], 1);
}

#[tokio::test]
async fn a_regenesis_is_followed_with_or_without_the_old_blocks() {
    let rig = Rig::new(10, &["blocks", "outputs"]).await;
    let _publisher = rig.running(&[]).await;
    for keeps_old_blocks in [true, false] {
        rig.node.sim.with_chain(|chain| {
            chain.regenesis();
            chain.serve_from(if keeps_old_blocks { 0 } else { chain.tip() });
            chain.grow(3, Traffic::Mixed);
        });
        rig.assert_exact().await;
    }
    assert_eq!(rig.buckets.json("blocks", "15").await.unwrap()["consensus"], "genesis");
    assert!(rig.buckets.changelog("blocks").await.is_empty());
    let verified = rig.verify(&["blocks"]).await;
    assert!(
        verified.code == 2 && verified.stdout.contains("0 to 14 could not be checked"),
        "{}",
        verified.stdout
    );
}
