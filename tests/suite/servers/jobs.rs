//! Jobs stay apart.

use fuelcast::records::Block;
use fuelcast::{Filter, Start};
use serde_json::{Value, json};

use super::client::{connect, truth, up_to};
use crate::support::node::{Fault, TestNode};
use crate::support::rig::Rig;

pub fn raise(count: u32, strategy: &str, from: u32, to: u32) -> String {
    format!(
        "ALL_REPUBLISH_COUNT={count}\nALL_REPUBLISH_STRATEGY={strategy}\nALL_REPUBLISH_START_BLOCK={from}\nALL_REPUBLISH_END_BLOCK={to}"
    )
}

/// Has a `put` over 0 to 200 stall at block 100, until the node behaves again.
pub async fn stall_a_put(rig: &Rig, stream: &str) {
    rig.node.withhold(100..=200);
    rig.write_env_file(&raise(1, "put", 0, 200));
    rig.buckets
        .checkpoint_where(stream, "half way", |at| at["republish"]["next_block"] == 100)
        .await;
}

async fn jobs(rig: &Rig) -> Value {
    let job = |entry: Value| json!([entry["cause"], entry["strategy"], entry["changed"]]);
    rig.buckets.changelog("blocks").await.into_iter().map(job).collect()
}

fn only(height: u32) -> Value {
    json!([{ "from": height, "to": height }])
}

#[tokio::test]
async fn a_reorg_passes_a_put_and_subscribers_replay_only_what_changed() {
    let rig = Rig::new(300, &["blocks"]).await;
    let _publisher = rig.running(&[]).await;
    let mut blocks =
        connect(&rig).await.subscribe(Filter::<Block>::all(), Start::First).await.unwrap();
    up_to(&mut blocks, 300).await;
    for height in ["20", "150"] {
        rig.buckets.kv("blocks").await.delete(height).await.unwrap();
    }
    stall_a_put(&rig, "blocks").await;
    assert_eq!(up_to(&mut blocks, 300).await, (truth(&rig, 20..=20), vec![(20, 20)]));

    rig.node.fork(300, 3);
    assert_eq!(up_to(&mut blocks, 302).await, (truth(&rig, 300..=302), vec![(300, 300)]));
    assert_eq!(rig.buckets.checkpoint("blocks").await["republish_count"], 0);

    rig.node.behave();
    assert_eq!(up_to(&mut blocks, 302).await, (truth(&rig, 150..=150), vec![(150, 150)]));
    rig.assert_exact().await;
    assert_eq!(
        jobs(&rig).await,
        json!([
            ["republish", "put", only(20)],
            ["reorg", "delete", only(300)],
            ["republish", "put", only(150)]
        ])
    );
    assert_eq!(rig.buckets.checkpoint("blocks").await["republish_count"], 1);
}

#[tokio::test]
async fn a_put_that_has_met_a_reorg_can_be_cancelled() {
    let rig = Rig::new(300, &["blocks"]).await;
    let _publisher = rig.running(&[]).await;
    stall_a_put(&rig, "blocks").await;
    rig.node.fork(300, 3);
    rig.buckets.checkpoint_where("blocks", "past the fork", |at| at["block_number"] == 302).await;
    let entry = rig.json(&["cancel", "blocks"]).await["entry"].take();
    assert_eq!(json!([entry["number"], entry["cancelled"], entry["to"]]), json!([3, true, 99]));
    rig.assert_exact().await;
}

#[tokio::test]
async fn raises_over_separate_ranges_wait_their_turn_and_outlast_a_crash() {
    let rig = Rig::new(300, &["blocks"]).await;
    let publisher = rig.running(&[]).await;
    stall_a_put(&rig, "blocks").await;
    for (count, height) in [(2, 250), (3, 220)] {
        rig.write_env_file(&raise(count, "delete", height, height));
        publisher.logs(&format!("accepted ALL_REPUBLISH_COUNT={count}")).await;
    }
    let status = rig.command(&["status"]).await.stdout;
    assert!(
        status.contains("  waiting: delete over 250\n  waiting: delete over 220\n"),
        "{status}"
    );
    rig.write_env_file(&raise(4, "put", 5, 6));
    publisher.kill();
    let planned = rig.json(&["plan"]).await["streams"][0].take();
    assert_eq!((&planned["job"]["from"], &planned["jobs"][0]["from"]), (&json!(5), &json!(250)));

    rig.write_env_file("");
    rig.node.behave();
    let _publisher = rig.run(&[]);
    rig.buckets.finished("blocks", 3).await;
    assert_eq!(
        jobs(&rig).await,
        json!([
            ["republish", "put", []],
            ["republish", "delete", only(250)],
            ["republish", "delete", only(220)]
        ])
    );
    rig.assert_exact().await;
}

#[tokio::test]
async fn a_job_waits_for_the_full_node_while_a_pruned_one_stands_in() {
    let rig = Rig::new(300, &["blocks"]).await;
    rig.running(&[]).await.stop().await;
    let pruned = TestNode::serve(crate::support::node::chain(1, 300)).await;
    pruned.sim.with_chain(|chain| chain.serve_from(280));
    let urls = format!("{},{}", rig.node.url, pruned.url);
    // Slow, so that it stays in use until it fails.
    rig.node.misbehave(|asked| {
        asked
            .page
            .filter(|(from, _)| (100..=200).contains(from))
            .map(|_| Fault::Slow(std::time::Duration::from_secs(2)))
    });
    rig.write_env_file(&raise(1, "put", 0, 200));
    let _publisher = rig.run(&[("FUEL_NODE_URL", &urls), ("START_BLOCK", "280")]);
    rig.buckets.checkpoint_where("blocks", "in a job", |at| !at["republish"].is_null()).await;

    rig.node.go_down();
    rig.buckets.status_says("blocks", "give up the blocks below with START_BLOCK=281").await;
    rig.node.behave();
    let entry = rig.buckets.finished("blocks", 1).await;
    assert_eq!(
        json!([entry["from"], rig.buckets.checkpoint("blocks").await["first_block"]]),
        json!([0, 0])
    );
}
