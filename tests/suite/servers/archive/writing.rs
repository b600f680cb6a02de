//! From the window and from the node into files.

use fuelcast::internals::Traffic;

use super::Archived;
use crate::support::nats::Nats;
use crate::support::rig::{Rig, all_streams};
use crate::support::until_true;

#[tokio::test]
async fn every_stream_is_served_as_it_was_in_nats_oversized_values_included() {
    let rig = Archived::new(5, &all_streams()).await;
    let _publisher = rig.archiving().await;
    rig.node.sim.with_chain(|chain| chain.grow(1, Traffic::Log(400 << 10)));
    rig.caught_up().await;
    let in_nats = rig.json(&["verify"]).await["streams"].take();
    rig.node.grow(40);
    rig.settled().await;

    rig.assert_served().await;
    assert_eq!(rig.json(&["verify", "--to", "6"]).await["streams"], in_nats);
    for stream in &rig.streams {
        assert!(rig.buckets.checkpoint(stream).await["first_block"].as_u64() > Some(30));
        rig.assert_listed(stream).await;
    }
    rig.assert_exact().await;
    assert_eq!(rig.json(&["archive", "check"]).await["ok"], true);
}

#[tokio::test]
async fn the_window_stays_within_twice_its_records_while_it_catches_up_and_short_files_are_merged()
{
    let env = [("RETENTION_RECORDS", "400"), ("ARCHIVE_GRACE_SECONDS", "1")];
    let rig = Archived::over(Rig::new(1, &["outputs"]).await, &env);
    let _publisher = rig.archiving().await;
    rig.node.sim.with_chain(|chain| chain.grow(150, Traffic::Transfers(10)));
    let (mut bucket, mut most) = (rig.buckets.kv("outputs").await.stream, 0);
    until_true("the tip", async || {
        most = most.max(bucket.info().await.unwrap().state.messages);
        rig.buckets.checkpoint("outputs").await["block_number"] == 151
    })
    .await;
    rig.settled().await;
    assert!(most <= 800, "{most}");
    assert!(rig.buckets.contents("outputs").await.len() >= 400);

    std::fs::write(rig.folder_of("outputs").join("data/half-written.parquet#1"), "PAR1").unwrap();
    let stored = || std::fs::read_dir(rig.folder_of("outputs").join("data")).unwrap().count();
    until_true("few files, and none unused", async || {
        stored() <= 5 && stored() == rig.manifest("outputs").len()
    })
    .await;
    rig.assert_served().await;
}

#[tokio::test]
async fn retention_by_records_needs_no_archive() {
    let rig = Rig::busy(vec![Nats::start().await], &["outputs"]).await;
    let _publisher = rig.running(&[("RETENTION_RECORDS", "390")]).await;
    rig.buckets.checkpoint_where("outputs", "cut", |at| at["first_block"] == 57).await;
    until_true("the purge", async || {
        rig.buckets.contents("outputs").await == rig.expected("outputs", 57)
    })
    .await;
}

#[tokio::test]
async fn a_start_far_behind_is_live_first_and_its_backfill_survives_a_kill() {
    let rig = Archived::new(200, &["blocks", "logs"]).await;
    rig.node.withhold(100..=180);
    let writes = rig.buckets.record_writes("blocks").await;
    let publisher = rig.running(&[]).await;
    until_true("the first files", async || {
        let top = |stream| rig.manifest(stream).last()?["to"].as_u64();
        top("blocks").min(top("logs")) >= Some(99)
    })
    .await;
    let status = rig.command(&["status"]).await.stdout;
    assert!(
        status.contains("syncing")
            && status.contains("archive: blocks 0 to 99")
            && status.contains("backfilling 100 to "),
        "{status}"
    );
    let is_told = async || {
        rig.command(&["get", "blocks", "200"])
            .await
            .stderr
            .contains("it has the newest blocks, and lacks older ones")
    };
    until_true("a client to be told which blocks are lacking", is_told).await;
    rig.buckets.status_says("blocks", "500").await;
    let has_time_left = async || rig.command(&["status"]).await.stdout.contains("%, about ");
    until_true("the time left", has_time_left).await;
    rig.command(&["get", "blocks", "150"]).await.assert_refused(&["backfill"]);
    let subscriber = rig.start(&["tail", "blocks", "--json", "--from", "0", "--to", "200"], &[]);

    publisher.kill();
    rig.node.behave();
    let asked = rig.node.asked().len();
    let _publisher = rig.archiving().await;
    rig.buckets.version_becomes("0_1", "live").await;
    assert_eq!(subscriber.ended().await.stdout.matches(r#""event":"record""#).count(), 201);
    assert!(
        rig.node.asked()[asked..].iter().filter_map(|asked| asked.page).all(|(from, _)| from >= 90)
    );
    assert!(writes.seen().iter().all(|write| write.height() > 190));
    rig.assert_served().await;
}

#[tokio::test]
async fn two_processes_fill_one_archive_each_with_its_own_streams() {
    let rig = Archived::new(120, &["blocks", "outputs"]).await;
    let _publishers = ["blocks", "outputs"].map(|stream| rig.run(&[("STREAMS", stream)]));
    rig.caught_up().await;
    rig.settled().await;
    rig.assert_served().await;
    let owner = async |stream| rig.buckets.lease(stream).await["owner"].take();
    assert_ne!(owner("blocks").await, owner("outputs").await);
}

#[tokio::test]
async fn lowering_the_start_extends_the_archive() {
    let rig = Archived::new(80, &["outputs"]).await;
    rig.archiving_with(&[("START_BLOCK", "40")]).await.stop().await;
    rig.command(&["tail", "outputs", "--from", "39"])
        .await
        .assert_refused(&["its lowest height is 40"]);
    let _publisher = rig.run(&[("START_BLOCK", "0")]);
    rig.buckets.checkpoint_where("outputs", "from 0", |at| at["archive"]["start"] == 0).await;
    rig.assert_served().await;
    rig.settled().await;
    assert_eq!(rig.buckets.changelog("outputs").await.len(), 0);
}

#[tokio::test]
async fn settings_that_cannot_work_are_refused_at_once() {
    let rig = Archived::new(30, &["blocks"]).await;
    let run = async |env| rig.run(env).ended().await;
    let no_keys = [("ARCHIVE_URL", "s3://chain"), ("AWS_ENDPOINT_URL", "http://127.0.0.1:1")];
    run(&no_keys).await.assert_refused(&["there are no keys"]);
    let refused = run(&[("ARCHIVE_URL", "s3://id:secret@chain")]).await;
    refused.assert_refused(&["s3://bucket/prefix"]);
    assert!(!refused.stderr.contains("secret"));
    let file = rig.env_file();
    rig.run(&[("ARCHIVE_URL", &file)])
        .ended()
        .await
        .assert_refused(&["cannot be used as a folder"]);

    rig.archiving().await.stop().await;
    run(&[("ARCHIVE_URL", "")])
        .await
        .assert_refused(&["blocks has an archive, and ARCHIVE_URL is not set"]);
}
