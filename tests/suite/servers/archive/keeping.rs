//! No default throws history away.

use fuelcast::records::Block;
use fuelcast::{Filter, Start};
use serde_json::json;

use super::Archived;
use crate::servers::client::{connect, truth, up_to};
use crate::support::buckets::Buckets;
use crate::support::nats::{self, Nats};
use crate::support::process::Process;
use crate::support::rig::Rig;
use crate::support::{node, until, until_true};

#[tokio::test]
async fn a_raise_with_no_strategy_serves_the_archive_while_the_node_fails_for_it() {
    let rig = Archived::new(40, &["outputs"]).await;
    let _publisher = rig.archiving().await;
    let plan = rig.start(&["plan"], &[("OUTPUTS_REPUBLISH_COUNT", "1")]).ended().await.stdout;
    for words in [
        "put in the archive",
        "stay readable",
        "blocks 31 to 40 are absent",
        "even if the job has an end block",
    ] {
        assert!(plan.contains(words), "{plan}");
    }

    rig.node.withhold(0..=20);
    rig.write_env_file("OUTPUTS_REPUBLISH_COUNT=1");
    assert_eq!(
        rig.buckets.finished("outputs", 1).await["changed"],
        json!([{ "from": 31, "to": 40 }])
    );
    assert_eq!(rig.buckets.checkpoint("outputs").await["archive"]["jobs"][0]["next_block"], 0);
    rig.assert_served().await;
    rig.node.behave();
    rig.carried_out(1).await;
}

#[tokio::test]
async fn a_delete_of_one_block_keeps_its_file_in_the_manifest_and_cancel_all_ends_it() {
    let rig = Archived::new(40, &["blocks", "logs", "outputs"]).await;
    let publisher = rig.archiving().await;
    rig.command(&["cancel", "all"]).await.assert_refused(&["no stream has a job"]);
    rig.node.withhold(0..=20);
    rig.write_env_file(
        "BLOCKS_REPUBLISH_COUNT=1\nOUTPUTS_REPUBLISH_COUNT=1\n\
         ALL_REPUBLISH_STRATEGY=delete\nALL_REPUBLISH_START_BLOCK=5\nALL_REPUBLISH_END_BLOCK=5",
    );
    for stream in ["blocks", "outputs"] {
        rig.buckets.finished(stream, 1).await;
        // The manifest follows the head, and the archive's status changes only after both.
        let is_shown = async || {
            let status = rig.buckets.lease(stream).await["status"].take();
            status["activity"] == "republishing" && status["archive"]["problem"].is_string()
        };
        until_true("the status", is_shown).await;
        rig.assert_listed(stream).await;
    }

    let cancelled = rig.json(&["cancel", "all"]).await["streams"].take();
    let cancelled = cancelled
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!([it["stream"], it["entry"]["cancelled"]]));
    assert_eq!(cancelled.collect::<Vec<_>>(), [json!(["blocks", true]), json!(["outputs", true])]);
    rig.assert_served().await;
    publisher.stop().await;
}

#[tokio::test]
async fn a_delete_leaves_no_part_of_the_old_index() {
    let rig = Archived::new(40, &["outputs"]).await;
    let _publisher = rig.archiving_with(&[("ARCHIVE_GRACE_SECONDS", "1")]).await;
    let parts = || {
        let files = std::fs::read_dir(rig.folder_of("outputs").join("index"));
        Vec::from_iter(files.into_iter().flatten().map(|file| file.unwrap().path()))
    };
    let old = parts();
    rig.write_env_file("OUTPUTS_REPUBLISH_COUNT=1\nOUTPUTS_REPUBLISH_STRATEGY=delete");
    rig.carried_out(1).await;
    until_true("the clean-up", async || old.iter().all(|part| !part.exists())).await;
    assert!(!old.is_empty() && !parts().is_empty());
    rig.assert_served().await;
}

#[tokio::test]
async fn retiring_keeps_an_archive_with_heights_that_no_live_version_has() {
    let mut rig = Archived::new(60, &["blocks", "outputs"]).await;
    rig.archiving().await.stop().await;
    let [kept, deleted] = ["blocks", "outputs"].map(|stream| rig.folder_of(stream));
    rig.buckets.suffix = "0_2";
    let _publishers = [("blocks", "40"), ("outputs", "0")].map(|(stream, start)| {
        rig.run(&[("API_VERSION", "0.2"), ("STREAMS", stream), ("START_BLOCK", start)])
    });
    rig.settled().await;
    rig.buckets.version_becomes("0_2", "live").await;

    let retire = ["versions", "retire", "0.1", "--force"];
    rig.command(&retire).await.assert_refused(&[
        "Kept: the archive at",
        "No live version has its blocks 0 to 39",
        "Deleted too",
    ]);
    assert_eq!(rig.json(&[&retire[..], &["--yes"]].concat()).await["kept"], json!([kept]));
    assert!(!deleted.exists());
    assert_eq!(rig.command(&["archive", "check", "blocks"]).await.code, 0);
}

#[tokio::test]
async fn an_archive_changes_hands_only_when_it_is_adopted_and_its_writer_is_silent() {
    let production = Archived::new(30, &["blocks"]).await;
    let publisher = production.archiving_with(&[("LEASE_SECONDS", "5")]).await;
    let mut staging = Rig::with(vec![Nats::start().await], node::chain(1, 30), &["blocks"]).await;
    staging.env.clone_from(&production.env);
    let adopt = ["archive", "adopt", "--yes"];
    staging.command(&adopt[..2]).await.assert_refused(&["fuel_blocks_0_1", "pass --yes"]);
    staging.command(&adopt).await.assert_refused(&["another deployment", "is writing the archive"]);
    publisher.stop().await;
    staging
        .command(&["run"])
        .await
        .assert_refused(&["another deployment", "fuelcast archive adopt"]);
    assert_eq!(production.json(&adopt).await["streams"]["blocks"], "own_already");

    assert_eq!(staging.json(&adopt).await["streams"]["blocks"], "adopted");
    let _publishers = (staging.running(&[]).await, production.run(&[]));
    assert_eq!(staging.command(&["get", "blocks", "3"]).await.code, 0);
    production.buckets.status_says("blocks", "fuelcast archive adopt").await;
}

#[tokio::test]
async fn dev_adopts_the_folder_that_it_has_kept() {
    let (folder, program, path) =
        (tempfile::tempdir().unwrap(), nats::program(), std::env::var("PATH").unwrap());
    let env = [
        ("NATS_SERVER_BIN", &*program),
        ("PATH", &*path),
        ("HTTP_ADDR", "127.0.0.1:0"),
        ("SERVE_ADDR", "127.0.0.1:0"),
        ("ARCHIVE_URL", folder.path().to_str().unwrap()),
        ("STREAMS", "blocks"),
        ("RETENTION_BLOCKS", "190"),
        ("LEASE_SECONDS", "2"),
    ];
    let mut owners = Vec::new();
    for _ in 0..2 {
        let dev = Process::start(&["dev", "--nats-port", "0", "--websocket-port", "0"], &env);
        let url = async || {
            dev.output().lines().find_map(|it| Some(it.strip_prefix("NATS_URL=")?.to_owned()))
        };
        let buckets = Buckets::connect(&until("its NATS", url).await).await;
        buckets
            .checkpoint_where("blocks", "with a file", |at| {
                at["archive"]["contents"]["files"].as_u64() > Some(0)
            })
            .await;
        owners.push(buckets.checkpoint("blocks").await["archive"]["owner"].take());
        dev.stop().await;
    }
    assert_ne!(owners[0], owners[1]);
}

#[tokio::test]
async fn a_key_that_a_stranger_deleted_is_not_sealed_into_the_archive() {
    let rig = Archived::new(30, &["blocks"]).await;
    let _publisher = rig.archiving().await;
    let mut events =
        connect(&rig).await.subscribe(Filter::<Block>::all(), Start::First).await.unwrap();
    up_to(&mut events, 30).await;
    let cursor = events.cursor().clone();
    rig.buckets.kv("blocks").await.delete("25").await.unwrap();
    rig.node.grow(20);
    rig.settled().await;

    assert!(rig.buckets.checkpoint("blocks").await["first_block"].as_u64() > Some(25));
    rig.assert_served().await;
    let mut events =
        connect(&rig).await.subscribe(Filter::<Block>::all(), cursor.into()).await.unwrap();
    let expected = [truth::<Block>(&rig, 25..=25), truth(&rig, 31..=50)].concat();
    assert_eq!(up_to(&mut events, 50).await, (expected, vec![(25, 25)]));
}
