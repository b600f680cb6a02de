//! `fuelcast verify`, and the background audit.

use fuelcast::internals::Traffic;
use serde_json::{Value, json};

use crate::support::buckets::height;
use crate::support::nats::Nats;
use crate::support::node;
use crate::support::rig::{Rig, all_streams};

fn at(key: &str) -> Value {
    json!([{ "from": height(key), "to": height(key) }])
}

#[tokio::test]
async fn it_reports_each_kind_of_fault_and_the_variables_that_mend_them() {
    let rig = Rig::new(40, &all_streams()).await;
    let _publisher = rig.running(&[]).await;
    let clean = rig.verify(&["--json"]).await;
    assert_eq!(
        (clean.code, &clean.json()["ok"], clean.json()["streams"].as_array().unwrap().len()),
        (0, &json!(true), 8)
    );

    let planted = rig.plant("outputs", [10, 20, 30]).await;
    let faulty = rig.verify(&["outputs", "--json"]).await;
    let report = &faulty.json()["streams"][0];
    assert_eq!(faulty.code, 1);
    for (kind, key) in
        [("wrong", &planted.wrong), ("missing", &planted.missing), ("stray", &planted.stray)]
    {
        assert_eq!(report[kind], json!({ "records": 1, "ranges": at(key), "examples": [key] }));
    }
    assert_ne!(report["checksum"], clean.json()["streams"][3]["checksum"]);
    assert_eq!(rig.verify(&["outputs", "--from", "31"]).await.code, 0);
    assert_eq!(rig.verify(&["outputs", "--to", "9"]).await.code, 0);

    let readable = rig.verify(&[]).await.stdout;
    rig.write_env_file(
        &readable
            .lines()
            .filter(|line| line.contains("_REPUBLISH_"))
            .collect::<Vec<_>>()
            .join("\n"),
    );
    let entry = rig.buckets.finished("outputs", 1).await;
    assert_eq!((&entry["from"], &entry["to"]), (&json!(height(&planted.wrong)), &json!(30)));
    assert_eq!(
        rig.verify(&["--json"]).await.json(),
        clean.json(),
        "the checksum does not depend on the order of writing"
    );
}

#[tokio::test]
async fn two_deployments_have_the_same_checksum_for_the_same_blocks() {
    let (one, other) = (Rig::new(30, &["utxos"]).await, Rig::new(35, &["utxos"]).await);
    let _publishers = (one.running(&[]).await, other.running(&[("START_BLOCK", "5")]).await);
    let checksum = async |rig: &Rig, to| {
        rig.verify(&["--from", "5", "--to", to, "--json"]).await.json()["streams"][0]["checksum"]
            .clone()
    };
    assert_eq!(checksum(&one, "30").await, checksum(&other, "30").await);
    assert_ne!(checksum(&one, "30").await, checksum(&other, "35").await);
}

#[tokio::test]
async fn repair_works_with_and_without_a_publisher() {
    let rig = Rig::new(40, &["outputs"]).await;
    let mut publisher = Some(rig.running(&[("OUTPUTS_REPUBLISH_COUNT", "2")]).await);
    for number in [1, 2] {
        rig.plant("outputs", [10, 20, 30]).await;
        rig.buckets.kv("outputs").await.put("junk", "{}".into()).await.unwrap();
        let repaired = rig
            .start(&["verify", "--repair", "--json"], &[("OUTPUTS_REPUBLISH_COUNT", "9")])
            .ended()
            .await;
        assert_eq!(
            (repaired.code, &repaired.json()["streams"][0]["repaired"]),
            (0, &json!(4)),
            "{}",
            repaired.stdout
        );

        let entry = rig.buckets.finished("outputs", number).await;
        assert_eq!(
            (&entry["cause"], &entry["strategy"], &entry["written"], &entry["removed"]),
            (&json!("repair"), &json!("put"), &json!(2), &json!(2))
        );
        rig.assert_exact().await;
        if let Some(publisher) = publisher.take() {
            publisher.stop().await;
        }
    }
    assert_eq!(
        rig.buckets.checkpoint("outputs").await["republish_count"],
        2,
        "verify leaves the counters alone"
    );
    assert_eq!(rig.buckets.lease("outputs").await["owner"], Value::Null);
}

#[tokio::test]
async fn repair_obeys_allow_republishing_on_either_side() {
    let rig = Rig::new(20, &["outputs"]).await;
    let publisher = rig.running(&[("ALLOW_REPUBLISHING", "false")]).await;
    rig.plant("outputs", [5, 10, 15]).await;
    for (allowed, says) in
        [("false", "the repair is refused"), ("true", "the publisher has ALLOW_REPUBLISHING=false")]
    {
        let refused =
            rig.start(&["verify", "--repair"], &[("ALLOW_REPUBLISHING", allowed)]).ended().await;
        assert!(refused.code == 1 && refused.stdout.contains(says), "{}", refused.stdout);
    }
    publisher.logs("is refused and stays pending").await;
    assert!(rig.buckets.changelog("outputs").await.is_empty());

    rig.write_env_file("ALLOW_REPUBLISHING=true");
    rig.buckets.finished("outputs", 1).await;
    rig.assert_exact().await;
}

#[tokio::test]
async fn a_lost_object_and_a_purged_key_are_found() {
    let mut chain = node::chain(1, 3);
    chain.grow(2, Traffic::Log(600 << 10));
    let rig = Rig::with(vec![Nats::start().await], chain, &["logs"]).await;
    // A publisher would mend the loss by itself.
    rig.running(&[]).await.stop().await;
    let stub: Value =
        serde_json::from_str(&rig.buckets.matching("logs", "4.>").await.remove(0).value.unwrap())
            .unwrap();
    let objects = rig.buckets.jetstream.get_object_store("fuel_overflow_0_1").await.unwrap();
    objects.delete(stub["overflow"]["object"].as_str().unwrap()).await.unwrap();
    let key = rig.buckets.matching("logs", "1.>").await.remove(0).key;
    rig.buckets
        .kv("logs")
        .await
        .stream
        .purge()
        .filter(format!("$KV.fuel_logs_0_1.{key}"))
        .await
        .unwrap();

    let report = rig.verify(&["--json"]).await.json()["streams"][0].clone();
    assert_eq!(
        (&report["wrong"]["ranges"], &report["missing"]["examples"]),
        (&at("4"), &json!([key]))
    );
    assert_eq!(rig.verify(&["--repair"]).await.code, 0);
}

#[tokio::test]
async fn a_running_job_is_waited_for_and_not_taken_for_faults() {
    let rig = Rig::busy(vec![Nats::start().await], &["outputs"]).await;
    let _publisher = rig.running(&[]).await;
    let writes = rig.buckets.record_writes("outputs").await;
    rig.write_env_file("OUTPUTS_REPUBLISH_COUNT=1");
    writes.reach(1).await;
    let verified = rig.verify(&[]).await;
    assert_eq!(verified.code, 0, "{}{}", verified.stdout, verified.stderr);
}

#[tokio::test]
async fn what_cannot_be_checked_exits_2() {
    let rig = Rig::new(20, &["blocks"]).await;
    rig.verify(&[]).await.assert_refused(&["nothing is published in fuel_blocks_0_1"]);
    rig.running(&[]).await.stop().await;
    rig.verify(&["block"]).await.assert_refused(&["the streams are blocks, transactions"]);
    rig.verify(&["--from", "9", "--to", "3"]).await.assert_refused(&["--from 9 is above --to 3"]);
    rig.verify(&["--from", "21"]).await.assert_refused(&["blocks 0 to 20"]);
    rig.node.sim.with_chain(|chain| chain.cut_from(11));
    rig.verify(&[]).await.assert_refused(&["the node is at 10"]);
    rig.node.go_down();
    rig.verify(&[]).await.assert_refused(&["HTTP 503"]);
}

#[tokio::test]
async fn the_audit_reports_a_fault_and_leaves_it() {
    let rig = Rig::new(25, &["blocks"]).await;
    let publisher = rig.running(&[("AUDIT_BLOCKS_PER_MINUTE", "6000")]).await;
    rig.buckets.kv("blocks").await.put("12", "{}".into()).await.unwrap();
    publisher.logs("the audit found 0 missing, 1 wrong and 0 stray records at 12").await;
    rig.buckets.status_says("blocks", r#""last_faults":{"from":12,"to":12}"#).await;
    assert_eq!(rig.buckets.json("blocks", "12").await, Some(json!({})));
}
