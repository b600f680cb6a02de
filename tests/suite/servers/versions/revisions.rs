//! Several revisions of a record in one bucket.

use fuelcast::internals::{Checked, Checker, Deployment, Derive, Report, Settings, StreamDef};
use fuelcast::records::{Block, ConsensusKind};
use fuelcast::{Filter, Start};
use serde_json::{Value, json};

use super::releases::{Breaking, OVERSIZED, Release, Second, Third, memo};
use crate::servers::client::{connect, truth, up_to};
use crate::support::rig::Rig;
use crate::support::until_true;

/// Blocks 0 to 10 in the first revision, 11 to 20 in the second, and 21 to 30 in the third.
async fn three_revisions() -> Rig {
    let rig = Rig::new(10, &["blocks"]).await;
    rig.running(&[]).await.stop().await;
    Release::publish::<Second>(&rig, 10).await;
    Release::publish::<Third>(&rig, 10).await;
    rig
}

async fn verify_as<R: Derive>(rig: &Rig) -> Report {
    let (settings, stream) = (Settings::load(rig.variables(&[])).unwrap(), StreamDef::of::<R>());
    let deployment = Deployment::open(settings).await.unwrap();
    let checker = Checker::open(
        Checked { stream, reader: deployment.store(&stream), archive: None },
        deployment.feed().await.unwrap(),
    );
    checker.await.unwrap().unwrap().check(None, None, |_, _| {}).await.unwrap()
}

#[tokio::test]
async fn an_old_subscriber_reads_on_when_new_revisions_appear_and_after_a_rollback() {
    let rig = Rig::new(10, &["blocks"]).await;
    let first = rig.running(&[]).await;
    let mut blocks =
        connect(&rig).await.subscribe(Filter::<Block>::all(), Start::First).await.unwrap();
    assert_eq!(up_to(&mut blocks, 10).await, (truth(&rig, 0..=10), vec![]));

    first.stop().await;
    Release::publish::<Second>(&rig, 10).await;
    assert_eq!(up_to(&mut blocks, 20).await, (truth(&rig, 11..=20), vec![]));
    Release::publish::<Third>(&rig, 10).await;
    rig.node.grow(5);
    let _rolled_back = rig.running(&[]).await;
    assert_eq!(up_to(&mut blocks, 35).await, (truth(&rig, 21..=35), vec![]));

    let history = rig.buckets.versions("0_1.schema.blocks").await;
    let position = |applied: &Value| {
        (applied["revision"].as_u64().unwrap(), applied["from_block"].as_u64().unwrap())
    };
    assert_eq!(
        history["applied"].as_array().unwrap().iter().map(position).collect::<Vec<_>>(),
        [(1, 0), (2, 11), (3, 21), (1, 31)]
    );
    let third = &history["revisions"][2];
    assert_eq!(
        third["forward"],
        json!([{ "op": "remove", "path": ["memo"] }, { "op": "default", "path": ["tags"], "value": [] }])
    );
    assert_eq!(
        (&third["backward"], &third["key"]),
        (&json!([{ "op": "remove", "path": ["tags"] }]), &json!(["height"]))
    );
    for stored in rig.buckets.stored("blocks").await.iter().filter(|stored| stored.height() >= 21) {
        assert!(stored.revision >= history["applied"][2]["from_sequence"].as_u64().unwrap());
    }
    let shown = rig.command(&["schema", "show", "--registered"]).await.stdout;
    assert!(shown.contains("revision 3: `memo` is removed; `tags` is added"), "{shown}");
}

#[tokio::test]
async fn a_new_reader_gets_older_records_with_its_defaults() {
    let rig = three_revisions().await;
    let client = connect(&rig).await;
    let read = client.read(Filter::<Third>::all(), ..).await.unwrap();
    let fields =
        |height: usize| (read[height].base.schema, read[height].weight, read[height].tags.clone());
    assert_eq!(
        [fields(5), fields(13), fields(25)],
        [(3, 7, vec![]), (3, 113, vec![]), (3, 125, vec![25])]
    );

    let between =
        async |height: u32| client.get::<Second>(&height.to_string()).await.unwrap().unwrap().memo;
    assert_eq!(
        [between(5).await, between(OVERSIZED).await, between(25).await],
        [None, memo(OVERSIZED), None]
    );
}

#[tokio::test]
async fn unknown_fields_are_dropped_and_unknown_kinds_are_unknown() {
    let rig = Rig::new(3, &["blocks"]).await;
    rig.running(&[]).await.stop().await;
    let mut value = rig.buckets.json("blocks", "2").await.unwrap();
    (value["schema"], value["consensus"], value["novelty"]) = (9.into(), "bft".into(), true.into());
    rig.buckets.kv("blocks").await.put("2", value.to_string().into()).await.unwrap();
    assert_eq!(
        connect(&rig).await.block(2).await.unwrap().unwrap().consensus,
        ConsensusKind::Unknown
    );
}

#[tokio::test]
async fn a_breaking_change_refuses_to_start_and_runs_under_another_version() {
    let mut rig = Rig::new(5, &["blocks"]).await;
    rig.running(&[]).await.stop().await;
    let before = (
        rig.buckets.versions("0_1.schema.blocks").await,
        rig.buckets.last_sequence("blocks").await,
    );
    let refusal = Release::start::<Breaking>(&rig, &[]).await.refusal().await;
    assert!(
        refusal.contains("`fee` is added") && refusal.contains("raise API_VERSION"),
        "{refusal}"
    );
    assert_eq!(
        (
            rig.buckets.versions("0_1.schema.blocks").await,
            rig.buckets.last_sequence("blocks").await
        ),
        before
    );

    rig.buckets.suffix = "0_2";
    let _newer = Release::start::<Breaking>(&rig, &[("API_VERSION", "0.2")]).await;
    rig.caught_up().await;
    let older = [("API_VERSION", "0.2")];
    rig.run(&older).ended().await.assert_refused(&["blocks", "`fee`", "raise API_VERSION"]);
    let checked = rig.start(&["schema", "check", "--dir", "/nowhere"], &older).ended().await;
    assert!(checked.code == 2 && checked.stdout.contains("`fee`"), "{}", checked.stdout);
}

#[tokio::test]
async fn verify_calls_no_record_wrong_for_its_age() {
    let (rig, fresh) = (three_revisions().await, Rig::new(10, &["blocks"]).await);
    fresh.node.grow(10);
    Release::publish::<Third>(&fresh, 10).await;
    let (mixed, uniform) = (verify_as::<Third>(&rig).await, verify_as::<Third>(&fresh).await);
    assert!(mixed.ok && uniform.ok);
    assert_eq!(
        (mixed.tally.checksum, mixed.tally.other_revisions),
        (uniform.tally.checksum, [(1, 11), (2, 10)].into())
    );
    assert_eq!(
        rig.json(&["verify"]).await["streams"][0]["other_revisions"],
        json!({ "2": 10, "3": 10 })
    );

    // A shared field, a field of no revision, and a revision that is not registered.
    for (key, field, wrong) in
        [("4", "time", 1), ("15", "weight", 7), ("16", "extra", 1), ("17", "schema", 8)]
    {
        let mut value = rig.buckets.json("blocks", key).await.unwrap();
        value[field] = wrong.into();
        rig.buckets.kv("blocks").await.put(key, value.to_string().into()).await.unwrap();
    }
    assert_eq!(
        serde_json::to_value(verify_as::<Third>(&rig).await.tally.wrong.ranges).unwrap(),
        json!([{ "from": 4, "to": 4 }, { "from": 15, "to": 17 }])
    );
}

#[tokio::test]
async fn a_put_job_renews_older_records_and_then_their_revision_can_be_dropped() {
    let rig = three_revisions().await;
    rig.command(&["schema", "drop", "blocks", "1"])
        .await
        .assert_refused(&["still used", "`put` job"]);
    rig.command(&["schema", "drop", "blocks", "3"])
        .await
        .assert_refused(&["is the one that blocks is written in"]);
    let object =
        rig.buckets.json("blocks", &OVERSIZED.to_string()).await.unwrap()["overflow"]["object"]
            .clone();

    // An older release leaves newer records their fields.
    rig.write_env_file("BLOCKS_REPUBLISH_STRATEGY=put\nBLOCKS_REPUBLISH_COUNT=1");
    let second = Release::start::<Second>(&rig, &[]).await;
    let entry = rig.buckets.finished("blocks", 1).await;
    assert_eq!(
        (&entry["written"], &entry["changed"]),
        (&json!(11), &json!([{ "from": 0, "to": 10 }]))
    );
    assert!(rig.buckets.object(object.as_str().unwrap()).await.is_some());
    second.stop().await;

    rig.write_env_file("BLOCKS_REPUBLISH_STRATEGY=put\nBLOCKS_REPUBLISH_COUNT=2");
    let _third = Release::start::<Third>(&rig, &[]).await;
    assert_eq!(rig.buckets.finished("blocks", 2).await["written"], 21);
    assert!(verify_as::<Third>(&rig).await.tally.other_revisions.is_empty());
    assert!(rig.buckets.object(object.as_str().unwrap()).await.is_none());

    for revision in ["1", "2"] {
        rig.json(&["schema", "drop", "blocks", revision]).await;
    }
    assert_eq!(
        rig.buckets.versions("0_1.schema.blocks").await["revisions"].as_array().unwrap().len(),
        1
    );
    assert_eq!(
        connect(&rig).await.read(Filter::<Block>::all(), ..).await.unwrap(),
        truth(&rig, 0..=30)
    );
}

#[tokio::test]
async fn a_deleted_versions_bucket_is_filled_again() {
    let rig = Rig::new(3, &["blocks"]).await;
    let _publisher = rig.running(&[]).await;
    rig.buckets.jetstream.delete_stream("KV_fuel_versions").await.unwrap();
    rig.buckets.version_becomes("0_1", "live").await;
    until_true("the schema", async || {
        rig.buckets.versions("0_1.schema.blocks").await["revisions"][0]["revision"] == 1
    })
    .await;
}
