//! `fuelcast versions copy`.

use fuelcast::internals::Traffic;
use serde_json::json;

use super::releases::{Breaking, Release, Second};
use crate::support::nats::Nats;
use crate::support::rig::{Rig, all_streams, assert_same};

const COPY: [&str; 4] = ["versions", "copy", "0.1", "0.2"];
const NEW: [(&str, &str); 1] = [("API_VERSION", "0.2")];

#[tokio::test]
async fn a_copy_needs_no_node_and_its_publisher_follows_a_later_fork() {
    let mut rig = Rig::new(130, &all_streams()).await;
    rig.node.sim.with_chain(|chain| chain.grow(1, Traffic::Log(400_000)));
    let publisher = rig.running(&[]).await;
    rig.write_env_file(
        "ALL_REPUBLISH_COUNT=1\nALL_REPUBLISH_START_BLOCK=20\nALL_REPUBLISH_END_BLOCK=40",
    );
    for stream in &rig.streams {
        rig.buckets.finished(stream, 1).await;
    }
    publisher.stop().await;
    assert_eq!(rig.start(&COPY, &[("FUEL_NODE_URL", "")]).ended().await.code, 0);

    rig.buckets.suffix = "0_2";
    for stream in &rig.streams {
        assert_same(stream, &rig.buckets.contents(stream).await, &rig.expected(stream, 0));
    }
    assert_eq!(rig.start(&["verify"], &NEW).ended().await.code, 0);
    rig.node.fork(95, 50);
    let _publisher = rig.run(&NEW);
    rig.assert_exact().await;
    let entries = rig.buckets.changelog("logs").await;
    assert_eq!(
        (entries.len(), &entries[0]["cause"], &entries[0]["from"]),
        (1, &json!("reorg"), &json!(95))
    );
    rig.command(&COPY).await.assert_refused(&["in the new version. Stop it first"]);
}

#[tokio::test]
async fn a_copy_that_is_killed_goes_on_and_writes_nothing_twice() {
    let mut rig = Rig::busy(vec![Nats::start().await], &["outputs"]).await;
    rig.running(&[]).await.stop().await;
    rig.buckets.suffix = "0_2";
    let writes = rig.buckets.record_writes("outputs").await;
    let copy = rig.start(&COPY, &[]);
    writes.reach(500).await;
    copy.kill();

    let expected = rig.expected("outputs", 0);
    assert_eq!(rig.json(&COPY).await["streams"][0]["blocks"], json!({ "from": 0, "to": 61 }));
    assert_same("outputs", &rig.buckets.contents("outputs").await, &expected);
    assert_eq!(writes.seen().len(), expected.len());
    assert_eq!(rig.json(&COPY).await["streams"][0]["records"], 0);

    rig.running(&NEW).await.stop().await;
    rig.node.grow(1);
    rig.running(&NEW).await.stop().await;
    assert_eq!(
        rig.json(&COPY).await["streams"][0]["left"],
        "the new version has blocks of its own"
    );
}

#[tokio::test]
async fn values_are_migrated_and_a_wrong_one_is_carried_over() {
    let mut rig = Rig::new(20, &["blocks"]).await;
    Release::publish::<Second>(&rig, 0).await;
    let mut wrong = rig.buckets.json("blocks", "4").await.unwrap();
    wrong["time"] = 1.into();
    let kv = rig.buckets.kv("blocks").await;
    kv.put("4", wrong.to_string().into()).await.unwrap();
    kv.put("6", "junk".into()).await.unwrap();

    let report = rig.json(&COPY).await["streams"][0].take();
    assert_eq!((&report["records"], &report["unreadable"]), (&json!(20), &json!(1)));
    assert_eq!(report["changes"], json!(["`memo` is removed", "`weight` is removed"]));
    let found = rig.start(&["verify", "--json"], &NEW).ended().await.json()["streams"][0].take();
    assert_eq!(
        (&found["wrong"]["examples"], &found["missing"]["examples"]),
        (&json!(["4"]), &json!(["6"]))
    );
    assert_eq!(rig.start(&["verify", "--repair"], &NEW).ended().await.code, 0);
    rig.buckets.suffix = "0_2";
    assert_same("blocks", &rig.buckets.contents("blocks").await, &rig.expected("blocks", 0));
}

#[tokio::test]
async fn a_stream_that_cannot_be_migrated_is_left_for_the_publisher() {
    let mut rig = Rig::new(20, &["blocks", "logs"]).await;
    Release::publish::<Breaking>(&rig, 0).await;
    let reports = rig.json(&COPY).await["streams"].take();
    assert!(reports[0]["left"].as_str().unwrap().contains("`fee` is removed"), "{reports}");
    assert_eq!(reports[1]["blocks"]["to"], 20);
    rig.command(&["versions", "copy", "0.3", "0.4"]).await.assert_refused(&["no API version 0.3"]);

    rig.buckets.suffix = "0_2";
    let _publisher = rig.run(&NEW);
    rig.assert_exact().await;
}
