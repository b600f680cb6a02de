//! Counters, `verify --repair` and reorgs reach archived heights.

use fuelcast::records::Block;
use fuelcast::{Cursor, Filter, Start};
use serde_json::json;

use super::Archived;
use crate::servers::client::{connect, truth, up_to};
use crate::support::process::Process;
use crate::support::until_true;

/// Three files, of which the first and the last have a wrong block: 5 and 25.
async fn with_wrong_blocks() -> (Archived, Process) {
    let rig = Archived::new(9, &["blocks"]).await;
    let mut publisher = rig.archiving().await;
    for wrong in [Some(5), None, Some(25)] {
        publisher.stop().await;
        if let Some(height) = wrong {
            let mut block = rig.buckets.json("blocks", &height.to_string()).await.unwrap();
            block["time"] = 1.into();
            rig.buckets
                .kv("blocks")
                .await
                .put(height.to_string(), block.to_string().into())
                .await
                .unwrap();
        }
        // The node cannot mend a block that it has pruned, so the wrong one is archived.
        rig.node.sim.with_chain(|chain| chain.serve_from(chain.tip()));
        rig.node.grow(10);
        // In one go, so that it makes one file.
        rig.archiving_with(&[("RETENTION_BLOCKS", "100")]).await.stop().await;
        publisher = rig.archiving().await;
    }
    assert_eq!(rig.manifest("blocks").len(), 3);
    publisher.stop().await;
    rig.node.sim.with_chain(|chain| chain.serve_from(0));
    let publisher = rig.archiving().await;
    (rig, publisher)
}

async fn cursor_at_the_tip(rig: &Archived) -> Cursor {
    let mut events =
        connect(rig).await.subscribe(Filter::<Block>::all(), Start::First).await.unwrap();
    up_to(&mut events, rig.node.tip()).await;
    events.cursor().clone()
}

/// What a subscriber gets up to the next block.
async fn resume(rig: &Archived, cursor: Cursor) -> (Vec<Block>, Vec<(u32, u32)>) {
    rig.node.grow(1);
    let mut events =
        connect(rig).await.subscribe(Filter::<Block>::all(), cursor.into()).await.unwrap();
    up_to(&mut events, rig.node.tip()).await
}

#[tokio::test]
async fn put_swaps_only_the_files_that_differ_and_tells_exactly_their_heights() {
    let (rig, _publisher) = with_wrong_blocks().await;
    let (away, before) = (cursor_at_the_tip(&rig).await, rig.manifest("blocks"));
    let found = rig.verify(&["--json"]).await.json()["streams"][0].take();
    assert_eq!(found["wrong"]["examples"], json!(["5", "25"]));

    let raise = [("BLOCKS_REPUBLISH_COUNT", "1"), ("BLOCKS_REPUBLISH_STRATEGY", "put")];
    let plan = rig.start(&["plan"], &raise).ended().await.stdout;
    assert!(
        plan.contains("put blocks 0 to 39, about 40 records")
            && plan.contains("30 of the blocks are archived"),
        "{plan}"
    );
    rig.write_env_file("BLOCKS_REPUBLISH_COUNT=1\nBLOCKS_REPUBLISH_STRATEGY=put");
    rig.carried_out(1).await;

    let entry = rig.buckets.changelog("blocks").await.pop().unwrap();
    assert_eq!(
        (&entry["changed"], &entry["written"]),
        (&json!([{ "from": 5, "to": 5 }, { "from": 25, "to": 25 }]), &json!(2))
    );
    let is_same = || {
        rig.manifest("blocks")
            .iter()
            .zip(&before)
            .map(|(now, before)| now == before)
            .collect::<Vec<_>>()
    };
    until_true("the manifest", async || is_same() == [false, true, false]).await;
    let (records, corrections) = resume(&rig, away).await;
    assert_eq!(corrections, [(5, 5), (25, 25)]);
    assert_eq!(records, [5, 25, 40].map(|height| truth::<Block>(&rig, height..=height).remove(0)));
    assert_eq!(rig.verify(&[]).await.code, 0);
}

#[tokio::test]
async fn repair_reaches_the_archive_with_or_without_a_publisher() {
    let (rig, publisher) = with_wrong_blocks().await;
    assert_eq!(rig.json(&["verify", "--to", "9", "--repair"]).await["streams"][0]["repaired"], 1);
    publisher.stop().await;
    assert_eq!(rig.json(&["verify", "--repair"]).await["streams"][0]["repaired"], 1);
}

#[tokio::test]
async fn the_audit_finds_what_is_wrong_in_the_archive() {
    let (rig, publisher) = with_wrong_blocks().await;
    publisher.stop().await;
    let publisher = rig.run(&[("AUDIT_BLOCKS_PER_MINUTE", "6000")]);
    publisher.logs("wrong and 0 stray records at").await;
}

#[tokio::test]
async fn delete_stops_serving_at_once_and_holds_up_no_new_block() {
    let (rig, _publisher) = with_wrong_blocks().await;
    let away = cursor_at_the_tip(&rig).await;
    rig.node.withhold(0..=20);
    rig.write_env_file(
        "ALL_REPUBLISH_COUNT=1\nALL_REPUBLISH_STRATEGY=delete\nALL_REPUBLISH_START_BLOCK=3\nALL_REPUBLISH_END_BLOCK=12",
    );
    rig.buckets.finished("blocks", 1).await;
    rig.command(&["get", "blocks", "5"]).await.assert_refused(&["is republishing 3 to 12"]);
    assert_eq!(rig.command(&["get", "blocks", "13"]).await.code, 0);
    rig.node.grow(20);
    rig.caught_up().await;
    let status = rig.command(&["status"]).await.stdout;
    assert!(status.contains("job: republish by delete over 3 to 12: publishing, 0%"), "{status}");
    assert_eq!(rig.buckets.checkpoint("blocks").await["republish_count"], 0);

    rig.node.behave();
    rig.carried_out(1).await;
    let (records, corrections) = resume(&rig, away).await;
    assert_eq!((&records[..10], corrections), (&truth::<Block>(&rig, 3..=12)[..], vec![(3, 12)]));
    assert_eq!(rig.verify(&["--to", "24"]).await.code, 0);
}

#[tokio::test]
async fn a_mistaken_delete_is_cancelled_with_no_node() {
    let rig = Archived::new(50, &["blocks"]).await;
    let _publisher = rig.archiving().await;
    rig.node.withhold(0..=30);
    rig.write_env_file("ALL_REPUBLISH_COUNT=1\nALL_REPUBLISH_STRATEGY=delete");
    rig.buckets.finished("blocks", 1).await;
    assert_eq!(rig.json(&["cancel", "blocks"]).await["entry"]["cancelled"], true);
    rig.assert_served().await;
}

#[tokio::test]
async fn a_reorg_reaches_the_archive_and_a_deep_one_waits_for_a_raise() {
    let rig = Archived::new(60, &["blocks"]).await;
    let _publisher = rig.archiving_with(&[("MAX_REORG_DEPTH", "25")]).await;
    let away = cursor_at_the_tip(&rig).await;
    rig.node.fork(40, 22);
    rig.buckets.finished("blocks", 3).await;
    let (records, mut corrections) = resume(&rig, away).await;
    corrections.sort();
    assert_eq!((records, corrections), (truth(&rig, 40..=62), vec![(40, 50), (51, 60)]));

    rig.node.fork(20, 50);
    rig.buckets
        .status_says("blocks", "BLOCKS_REPUBLISH_START_BLOCK=20 and BLOCKS_REPUBLISH_COUNT=1")
        .await;
    assert_eq!(rig.buckets.checkpoint("blocks").await["block_number"], 62);
    rig.write_env_file("BLOCKS_REPUBLISH_START_BLOCK=20\nBLOCKS_REPUBLISH_COUNT=1");
    rig.carried_out(1).await;
    rig.settled().await;
    rig.assert_served().await;
}
