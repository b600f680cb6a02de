//! What this build does with a stream that a later release has written, or that is damaged.

use fuelcast::records::Block;
use fuelcast::{Error, Filter};
use serde_json::{Value, json};

use super::client::{connect, truth, withdraw};
use crate::support::rig::Rig;

async fn published() -> Rig {
    let rig = Rig::new(20, &["blocks"]).await;
    rig.running(&[]).await.stop().await;
    rig
}

/// Sets fields of the state and of the checkpoint, as a later release's commit would.
async fn set_fields(rig: &Rig, stream: &str, in_state: Value, in_checkpoint: Value) {
    let with = |mut stored: Value, fields: Value| {
        stored.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        stored.to_string()
    };
    rig.buckets.replace_state(stream, with(rig.buckets.state(stream).await, in_state)).await;
    rig.buckets
        .replace_checkpoint(stream, with(rig.buckets.checkpoint(stream).await, in_checkpoint))
        .await;
}

async fn require_a_newer_writer(rig: &Rig, stream: &str) {
    let in_state = json!({ "format": 1, "write_format": 4 });
    set_fields(rig, stream, in_state, json!({ "format": 4, "read_format": 1 })).await;
}

async fn assert_publisher_refuses(rig: &Rig, words: &[&str]) {
    let before = rig.buckets.last_sequence("blocks").await;
    rig.node.grow(1);
    rig.command(&["run"]).await.assert_refused(words);
    assert_eq!(rig.buckets.last_sequence("blocks").await, before);
}

#[tokio::test]
async fn a_job_of_an_unknown_cause_is_refused_and_never_taken_for_an_empty_stream() {
    let rig = Rig::new(20, &["blocks"]).await;
    let publisher = rig.running(&[]).await;
    withdraw(&rig, "blocks", 5, 9).await;
    publisher.kill();
    let mut job = rig.buckets.state("blocks").await["republish"].take();
    job["cause"] = "compaction".into();
    set_fields(&rig, "blocks", json!({ "republish": job }), json!({ "republish": job })).await;

    assert_publisher_refuses(&rig, &["blocks", "compaction", "newer release"]).await;
    let error = connect(&rig).await.block(1).await.unwrap_err();
    assert!(
        !matches!(error, Error::NotPublished { .. }) && error.to_string().contains("newer release"),
        "{error}"
    );
}

#[tokio::test]
async fn a_commit_keeps_the_fields_that_it_does_not_know() {
    let (rig, later) = (published().await, json!({ "later": { "n": [1, 2] } }));
    set_fields(&rig, "blocks", later.clone(), later.clone()).await;
    rig.node.fork(19, 5);
    let _publisher = rig.running(&[]).await;
    for stored in [rig.buckets.state("blocks").await, rig.buckets.checkpoint("blocks").await] {
        assert_eq!(stored["later"], later["later"]);
    }
}

#[tokio::test]
async fn a_higher_write_format_stops_the_publisher_and_no_reader() {
    let rig = published().await;
    require_a_newer_writer(&rig, "blocks").await;
    assert_publisher_refuses(&rig, &["blocks", "format 4"]).await;
    assert_eq!(
        connect(&rig).await.read(Filter::<Block>::all(), ..).await.unwrap(),
        truth(&rig, 0..=20)
    );
    assert_eq!(rig.json(&["status"]).await["streams"][0]["block_number"], 20);
    assert_eq!(rig.verify(&[]).await.code, 0);
}

#[tokio::test]
async fn a_damaged_checkpoint_is_written_again_and_a_damaged_state_names_its_cure() {
    let rig = published().await;
    rig.buckets.replace_checkpoint("blocks", "{\"block_nu".into()).await;
    rig.running(&[]).await.stop().await;

    rig.buckets.replace_state("blocks", "{\"block_nu".into()).await;
    let sequence = rig.buckets.last_sequence("blocks").await;
    assert_publisher_refuses(&rig, &[&format!("at sequence {sequence}"), "Delete that message"])
        .await;
    rig.buckets.kv("blocks").await.stream.delete_message(sequence).await.unwrap();
    let _publisher = rig.run(&[]);
    rig.assert_exact().await;
}
