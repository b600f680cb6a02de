//! `fuelcast cancel`.

use fuelcast::records::{Block, Output};
use fuelcast::{Filter, Start};
use serde_json::json;

use crate::servers::client::{connect, truth, up_to, withdraw};
use crate::support::nats::Nats;
use crate::support::node::Fault;
use crate::support::rig::Rig;

#[tokio::test]
async fn a_delete_job_is_refilled_and_its_raise_is_used_up() {
    let rig = Rig::new(40, &["blocks"]).await;
    let publisher = rig.running(&[]).await;
    rig.command(&["cancel", "blocks"]).await.assert_refused(&["has no job"]);
    let mut blocks =
        connect(&rig).await.subscribe(Filter::<Block>::all(), Start::First).await.unwrap();
    up_to(&mut blocks, 40).await;
    withdraw(&rig, "blocks", 10, 19).await;

    let cancel = rig.start(&["cancel", "blocks", "--json"], &[]);
    publisher.logs("job 1 is cancelled").await;
    rig.node.behave();
    let outcome = cancel.ended().await.json();
    assert_eq!(
        (&outcome["entry"]["cancelled"], &outcome["counters"]["stream"]),
        (&json!(true), &json!(1))
    );
    rig.assert_exact().await;
    assert_eq!(up_to(&mut blocks, 40).await, (truth(&rig, 10..=19), vec![(10, 19)]));
    assert!(rig.command(&["changelog"]).await.stdout.contains("cancelled"));

    // The request stays in the bucket, and ends no later job.
    rig.write_env_file("BLOCKS_REPUBLISH_COUNT=2");
    let next = rig.buckets.finished("blocks", 2).await;
    assert_eq!((&next["cancelled"], &next["written"]), (&json!(false), &json!(41)));
}

#[tokio::test]
async fn with_no_publisher_it_refills_only_what_was_withdrawn() {
    let rig = Rig::busy(vec![Nats::start().await], &["outputs"]).await;
    let publisher = rig.running(&[]).await;
    let writes = rig.buckets.record_writes("outputs").await;
    rig.write_env_file("OUTPUTS_REPUBLISH_COUNT=1");
    writes.reach(1).await;
    publisher.kill();

    let entry = rig.json(&["cancel", "outputs"]).await["entry"].take();
    rig.assert_exact().await;
    let markers = writes.seen().into_iter().filter(|write| write.value.is_none());
    let withdrawn_to = markers.map(|marker| marker.height()).max().unwrap();
    // A batch is announced whole, before its first marker.
    assert!((withdrawn_to.into()..61).contains(&entry["to"].as_u64().unwrap()), "{entry}");
    assert_eq!((&entry["cancelled"], &entry["written"]), (&json!(true), &entry["removed"]));
    assert_eq!(
        connect(&rig).await.read(Filter::<Output>::all(), ..).await.unwrap(),
        truth(&rig, 0..=61)
    );
}

#[tokio::test]
async fn a_raise_that_is_checking_the_node_and_a_put_job_end_without_it() {
    let rig = Rig::new(40, &["blocks"]).await;
    let _publisher = rig.running(&[]).await;
    let before = rig.buckets.stored("blocks").await;
    rig.node.misbehave(|asked| {
        asked
            .page
            .is_some_and(|(from, _)| (20..=40).contains(&from))
            .then_some(Fault::Status(500, ""))
    });
    rig.write_env_file("BLOCKS_REPUBLISH_COUNT=1");
    rig.buckets.checkpoint_where("blocks", "accepted", |at| !at["accepted"].is_null()).await;
    let outcome = rig.json(&["cancel", "blocks"]).await;
    assert_eq!((&outcome["entry"], &outcome["counters"]["stream"]), (&json!(null), &json!(1)));

    rig.write_env_file("BLOCKS_REPUBLISH_COUNT=2\nBLOCKS_REPUBLISH_STRATEGY=put");
    rig.buckets
        .checkpoint_where("blocks", "half way", |at| at["republish"]["next_block"] == 20)
        .await;
    let entry = rig.json(&["cancel", "blocks"]).await["entry"].take();
    assert_eq!(
        (&entry["to"], &entry["state"], &entry["changed"]),
        (&json!(19), &json!("finished"), &json!([]))
    );
    assert_eq!(rig.buckets.stored("blocks").await, before);
}

#[tokio::test]
async fn the_mending_of_a_loss_cannot_be_cancelled() {
    let rig = Rig::new(20, &["blocks"]).await;
    let _publisher = rig.running(&[]).await;
    rig.node.go_down();
    rig.buckets.kv("blocks").await.stream.purge().await.unwrap();
    rig.buckets.checkpoint_where("blocks", "mending", |at| !at["republish"].is_null()).await;
    rig.command(&["cancel", "blocks"]).await.assert_refused(&["mends lost data", "has to finish"]);
}
