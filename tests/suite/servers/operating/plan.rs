//! `fuelcast plan`.

use fuelcast::internals::Traffic;
use serde_json::{Value, json};

use crate::support::nats::Nats;
use crate::support::node;
use crate::support::rig::Rig;

async fn plan(rig: &Rig, candidate: &str, args: &[&str]) -> Value {
    let path = rig.folder.path().join("candidate.env");
    std::fs::write(&path, candidate).unwrap();
    rig.json(&[&["plan", "--env-file", path.to_str().unwrap()], args].concat()).await
}

#[tokio::test]
async fn it_foretells_the_job_warns_of_a_leftover_and_changes_nothing() {
    let rig = Rig::new(60, &["blocks", "outputs"]).await;
    rig.command(&["plan"]).await.assert_refused(&["nothing is published"]);
    assert_eq!(rig.buckets.nats_streams().await, [""; 0]);
    rig.running(&[]).await.stop().await;
    let sequences = async || {
        [rig.buckets.last_sequence("outputs").await, rig.buckets.last_sequence("checkpoints").await]
    };
    let before = sequences().await;

    let first = "OUTPUTS_REPUBLISH_COUNT=1\nOUTPUTS_REPUBLISH_START_BLOCK=20\nOUTPUTS_REPUBLISH_END_BLOCK=45";
    let streams = plan(&rig, first, &[]).await["streams"].take();
    let job = &streams[1]["job"];
    assert_eq!(
        (&streams[0]["job"], &job["from"], &job["to"], &job["strategy"]),
        (&json!(null), &json!(20), &json!(45), &json!("delete"))
    );
    assert_eq!(sequences().await, before);

    rig.write_env_file(first);
    let _publisher = rig.run(&[]);
    assert_eq!(rig.buckets.finished("outputs", 1).await["written"], job["records"]);
    let forgotten = plan(&rig, &first.replace("COUNT=1", "COUNT=2"), &["outputs"]).await["streams"]
        [0]["warnings"]
        .to_string();
    assert!(forgotten.contains("OUTPUTS_REPUBLISH_START_BLOCK=20 and OUTPUTS_REPUBLISH_END_BLOCK=45 may be left over from job outputs.1"), "{forgotten}");
    // A raise of ALL does not use them.
    let all = plan(&rig, &format!("{first}\nALL_REPUBLISH_COUNT=1"), &["outputs"]).await["streams"]
        [0]
    .take();
    assert_eq!(
        (&all["warnings"], &all["job"]["from"], &all["job"]["to"]),
        (&json!([]), &json!(0), &json!(60))
    );

    let held =
        plan(&rig, "ALLOW_REPUBLISHING=no\nBLOCKS_REPUBLISH_COUNT=1", &[]).await["streams"].take();
    assert!(
        held[0]["job"].is_null() && held[0]["warnings"].to_string().contains("refused"),
        "{held}"
    );
    assert!(held[1]["warnings"].to_string().contains("2 would start the next job"), "{held}");
    rig.command(&["plan", "--env-file", "/nowhere.env"]).await.assert_refused(&["/nowhere.env"]);
}

#[tokio::test]
async fn times_become_heights_with_or_without_a_node() {
    // Block 1 is from 2025-06-15 15:06:40, and each later one a second after.
    let rig = Rig::new(150, &["blocks"]).await;
    rig.running(&[]).await.stop().await;
    let minute = ["--since", "2025-06-15 15:07", "--until", "2025-06-15T17:07+02:00"];
    let planned = plan(&rig, "ALL_REPUBLISH_COUNT=1", &minute).await;
    assert_eq!(
        (&planned["period"], &planned["streams"][0]["job"]["records"]),
        (&json!({ "from": 21, "to": 80 }), &json!(60))
    );

    let alone = rig
        .start(&["plan", "--since", "2025-06-15T15:07:30Z"], &[("FUEL_NODE_URL", "")])
        .ended()
        .await;
    assert!(
        alone.stdout.contains("X_REPUBLISH_START_BLOCK=51") && !alone.stdout.contains("END_BLOCK"),
        "{}{}",
        alone.stdout,
        alone.stderr
    );
    rig.command(&["plan", "--since", "2026-01-01"])
        .await
        .assert_refused(&["no block is from those times", "2025-06-15 15:09"]);
}

#[tokio::test]
async fn a_large_range_is_estimated_from_a_sample() {
    let mut chain = node::chain(1, 0);
    chain.grow(4, Traffic::Transfers(600));
    chain.grow(60, Traffic::Transfers(0));
    let rig = Rig::with(vec![Nats::start().await], chain, &["outputs"]).await;
    rig.running(&[]).await.stop().await;
    let records = plan(&rig, "ALL_REPUBLISH_COUNT=1", &[]).await["streams"][0]["job"]["records"]
        .as_u64()
        .unwrap();
    assert!((3_600..=6_000).contains(&records), "{records} for 4,800");
}
