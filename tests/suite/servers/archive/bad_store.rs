//! A store that hangs, is the wrong one, or lacks a feature harms only what needs it, and is named.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use axum::http::Method;
use fuelcast::Filter;
use fuelcast::records::{Block, Output, Transaction};
use futures::future::{join_all, select_all};
use futures::{FutureExt, StreamExt};
use serde_json::Value;

use super::Archived;
use crate::servers::client::{connect, truth};
use crate::support::api::{EventSource, Served};
use crate::support::proxy::Proxy;
use crate::support::s3::{S3Request, TestS3};
use crate::support::{PATIENCE, until, until_true};

pub async fn on_s3(blocks: u32, streams: &[&'static str]) -> (Archived, TestS3) {
    let (mut rig, s3) = (Archived::new(blocks, streams).await, TestS3::start());
    rig.env.extend(s3.env());
    (rig, s3)
}

#[tokio::test]
async fn a_store_that_hangs_is_named_and_holds_up_only_the_stream_that_needs_it() {
    let (rig, s3) = on_s3(40, &["blocks", "outputs"]).await;
    rig.archiving().await.stop().await;
    let publisher = rig.archiving().await;
    until_true("readiness", async || publisher.get("/readyz").await.0 == 200).await;
    let client = connect(&rig).await;
    assert!(client.block(0).await.unwrap().is_some());
    s3.hang(|request| request.key.starts_with("fuel_outputs"));

    let stuck = join_all((0..40).map(|_| client.read(Filter::<Output>::all(), 0..=5)));
    let others = async {
        until_true("a hung read", async || s3.take_reads().0 > 0).await;
        for height in 1..20 {
            assert_eq!(client.block(height).await.unwrap(), truth(&rig, height..=height).pop());
        }
    };
    tokio::select! {
        _ = stuck => panic!("the other stream's reads waited for those that hang"),
        () = others => {}
    }

    publisher.metric_reaches("archive_failing", &["outputs"], 1.0).await;
    publisher.metric_reaches("archive_readable", &["outputs"], 0.0).await;
    publisher.logs("no answer for fuel_outputs_0_1/").await;
    rig.buckets.status_says("outputs", "no answer for").await;
    assert!(publisher.metric("archive_failed_reads_total", &["outputs"]).await > Some(0.0));
    assert_eq!(publisher.metric("archive_readable", &["blocks"]).await, Some(1.0));
    assert_eq!(publisher.get("/readyz").await.0, 200);

    s3.hang(|_| false);
    publisher.metric_reaches("archive_failing", &["outputs"], 0.0).await;
    rig.assert_served().await;
}

#[tokio::test]
async fn streams_whose_archives_are_on_different_forks_are_not_joined() {
    let (rig, s3) = on_s3(60, &["inputs", "outputs"]).await;
    rig.archiving().await.stop().await;
    let (_inputs, link) = (rig.run(&[("STREAMS", "inputs")]), Proxy::to(&s3.env()[1].1, 0).await);
    let served = Served::of(rig.start(&["serve"], &[])).await;
    let block_in = async |stream: &str| {
        let page = served.get(&format!("/{stream}?from_block=35&limit=1")).await.1;
        page["records"][0]["value"]["block_id"].as_str().map(str::to_owned)
    };
    let old = block_in("outputs").await.unwrap();
    rig.node.fork(30, 32);
    until_true("the fork", async || block_in("inputs").await.is_some_and(|id| id != old)).await;
    let cut_off =
        [("STREAMS", "outputs"), ("AWS_ENDPOINT_URL", &link.url), ("ARCHIVE_SERVE", "false")];
    let _outputs = rig.run(&cut_off);
    rig.caught_up().await;

    let mut events = served.subscribe("streams=inputs,outputs&from_block=25", "").await;
    let (status, page) = served.get("/records?streams=inputs,outputs&from_block=35").await;
    assert_eq!((status, block_in("outputs").await), (503, Some(old)), "{page}");
    link.bytes_per_second.send_replace(u32::MAX);
    for event in events.up_to(rig.node.tip()).await {
        let Value::Object(record) = &event["value"] else { continue };
        let height = record["height"].as_u64().unwrap() as u32;
        assert_eq!(
            record["block_id"],
            truth::<Block>(&rig, height..=height)[0].block_id.to_string()
        );
    }
}

#[tokio::test]
async fn those_who_wait_for_a_store_that_hangs_keep_nobody_from_the_window() {
    let streams = ["transactions", "inputs", "outputs", "receipts"];
    let (rig, s3) = on_s3(40, &streams).await;
    rig.archiving().await.stop().await;
    let served = Served::of(rig.start(&["serve"], &[])).await;
    // The service keeps only the blocks in memory that come after its first subscriber.
    served.subscribe("streams=outputs&from_block=40", "").await.up_to(40).await;
    s3.hang(S3Request::reads_records);
    let subscribe = |_| {
        let request = served.request("/subscribe?streams=outputs&from_block=0");
        EventSource::of(request.header("Accept", "text/event-stream"))
    };
    let mut stuck = join_all((0..40).map(subscribe)).await;
    served.process.metric_reaches("serve_catching_up", &[], 8.0).await;

    let stuck_requests = (0..24).map(|_| served.get("/outputs?from_block=0&to_block=5").boxed());
    let window = async {
        until_true("the requests", async || {
            served.process.metric("serve_connections", &[]).await >= Some(64.0)
        })
        .await;
        let events = served.subscribe("streams=outputs&from_block=31", "").await.up_to(40).await;
        assert_eq!(events.len(), truth::<Output>(&rig, 31..=40).len());
        let newest = truth::<Transaction>(&rig, 40..=40).remove(0);
        served.ok(&format!("/transactions/{}", newest.tx_id)).await;
    };
    tokio::select! {
        _ = select_all(stuck_requests) => panic!("the window's readers waited for the store"),
        () = window => {}
    }

    served.process.logs("no answer for fuel_outputs_0_1/").await;
    let warning = r#"{"event":"warning","code":"unavailable""#;
    let warned = async { while !stuck[0].next_text().await.unwrap().starts_with(warning) {} };
    tokio::time::timeout(PATIENCE, warned).await.unwrap();
    s3.hang(|_| false);
    let mut events = stuck[0].up_to(40).await;
    events.retain(|event| event["event"] == "record");
    assert_eq!(events.len(), truth::<Output>(&rig, 0..=40).len());
}

#[tokio::test]
async fn one_request_that_hangs_fails_no_read() {
    let (rig, s3) = on_s3(40, &["blocks"]).await;
    rig.archiving().await.stop().await;
    let _served = Served::of(rig.start(&["serve"], &[])).await;
    let has_hung = AtomicBool::new(false);
    s3.hang(move |request| request.reads_records() && !has_hung.swap(true, Relaxed));
    s3.take_requests();
    assert_eq!(connect(&rig).await.block(3).await.unwrap(), truth::<Block>(&rig, 3..=3).pop());
    let (reads, distinct) = s3.take_reads();
    assert_eq!(reads, distinct + 1);
}

#[tokio::test]
async fn a_process_with_another_folder_is_not_ready_and_answers_for_no_archive() {
    let rig = Archived::new(40, &["blocks"]).await;
    let _publisher = rig.archiving().await;
    let other = rig.folder.path().join("other");
    std::fs::create_dir(&other).unwrap();
    let env = [("ARCHIVE_URL", other.to_str().unwrap())];
    let wrong = [rig.run(&env), rig.start(&["serve"], &env)];
    for process in &wrong {
        process.logs("does not hold the archive that the stream's state names").await;
        let (status, why) = process.get("/readyz").await;
        assert!(status == 503 && why.contains("ARCHIVE_URL"), "{status} {why}");
        assert_eq!(process.metric("archive_readable", &[]).await, Some(0.0));
    }
    let client = connect(&rig).await;
    for height in 0..25 {
        assert_eq!(client.block(height).await.unwrap(), truth(&rig, height..=height).pop());
    }

    // The volume is mounted late.
    std::os::unix::fs::symlink(rig.folder_of("blocks"), other.join("fuel_blocks_0_1")).unwrap();
    for process in &wrong {
        until_true("readiness", async || process.get("/readyz").await.0 == 200).await;
    }
}

#[tokio::test]
async fn a_process_with_wrong_keys_is_refused_or_not_ready() {
    let (rig, _s3) = on_s3(40, &["blocks"]).await;
    let first_start = rig.run(&[("AWS_ACCESS_KEY_ID", "unknown")]).ended().await;
    first_start.assert_refused(&["403", "AWS_ACCESS_KEY_ID"]);
    let _publisher = rig.archiving().await;
    let server = rig.start(&["serve"], &[("AWS_ACCESS_KEY_ID", "unknown")]);
    server.logs("403").await;
    assert_eq!(server.get("/readyz").await.0, 503);
}

#[tokio::test]
async fn a_read_whose_answering_process_is_killed_goes_on_with_another() {
    let (rig, s3) = on_s3(40, &["blocks"]).await;
    rig.archiving().await.stop().await;
    let first = Served::of(rig.start(&["serve"], &[])).await;
    let mut answers = rig.buckets.client.subscribe("_INBOX.>").await.unwrap();
    s3.hang(S3Request::reads_records);
    let client = connect(&rig).await;
    let replace = async {
        while !answers.next().await.unwrap().payload.starts_with(br#"{"working":true}"#) {}
        let second = Served::of(rig.start(&["serve"], &[])).await;
        first.process.kill();
        s3.hang(|_| false);
        second
    };
    let both = async { tokio::join!(client.block(3), replace) };
    let (block, _second) = tokio::time::timeout(PATIENCE, both).await.unwrap();
    // A point read is not tried again, so it would fail if the client only waited.
    assert_eq!(block.unwrap(), truth::<Block>(&rig, 3..=3).pop());
}

#[tokio::test]
async fn a_client_that_has_not_asked_for_heartbeats_gets_none() {
    let (rig, s3) = on_s3(40, &["blocks"]).await;
    let _publisher = rig.archiving().await;
    *s3.bucket.latency.lock() = std::time::Duration::from_millis(700);
    let request = r#"{"from":0,"to":3,"filter":"*"}"#;
    let answer = rig.buckets.client.request("fuelcast.archive.fuel_blocks_0_1", request.into());
    let answer = answer.await.unwrap().payload;
    let first_line = answer.split(|byte| *byte == b'\n').next().unwrap();
    assert_eq!(serde_json::from_slice::<Value>(first_line).unwrap()["to"], 3);
}

#[tokio::test]
async fn replaced_files_go_from_a_store_with_no_bulk_delete() {
    let (rig, s3) = on_s3(40, &["blocks"]).await;
    let _publisher = rig.archiving_with(&[("ARCHIVE_GRACE_SECONDS", "1")]).await;
    let catalogs = || {
        let files = s3.bucket.files.lock();
        Vec::from_iter(files.keys().filter(|key| key.contains("/catalogs/")).cloned())
    };
    let first = until("a catalog", async || catalogs().pop()).await;
    rig.node.grow(20);
    until_true("the clean-up", async || !catalogs().contains(&first)).await;
    assert!(
        s3.take_requests()
            .iter()
            .all(|it| it.method != Method::POST && (it.method == Method::PUT || it.bytes == 0))
    );
}

#[tokio::test]
async fn leftovers_go_from_a_full_store_and_their_grace_outlasts_a_restart() {
    let (rig, s3) = on_s3(40, &["blocks"]).await;
    let publisher = rig.archiving().await;
    s3.has_head_of(&rig.buckets, "blocks").await;
    publisher.stop().await;
    let leftover = "fuel_blocks_0_1/data/left-over.parquet";
    s3.bucket.files.lock().insert(leftover.into(), "PAR1".into());
    *s3.bucket.is_full.lock() = true;
    rig.node.grow(20);

    let publisher = rig.run(&[]);
    let key = "unused_files.blocks";
    let noted = async || {
        let since = rig.buckets.json("checkpoints", key).await?;
        since.get(crc32fast::hash(b"data/left-over.parquet").to_string()).is_some().then_some(since)
    };
    let mut unused_since = until("the start of the grace", noted).await;
    publisher.stop().await;
    assert!(s3.bucket.files.lock().contains_key(leftover));

    // As if the hour of grace had passed while no process ran.
    for since in unused_since.as_object_mut().unwrap().values_mut() {
        *since = (since.as_u64().unwrap() - 3_700).into();
    }
    rig.buckets.kv("checkpoints").await.put(key, unused_since.to_string().into()).await.unwrap();
    let _publisher = rig.run(&[]);
    until_true("the clean-up", async || !s3.bucket.files.lock().contains_key(leftover)).await;

    *s3.bucket.is_full.lock() = false;
    rig.settled().await;
    rig.assert_served().await;
}

#[tokio::test]
async fn keys_that_change_in_the_env_file_take_effect() {
    let (rig, s3) = on_s3(40, &["blocks"]).await;
    let publisher = rig.archiving().await;
    let served = Served::of(rig.start(&["serve"], &[])).await;
    *s3.bucket.key_id.lock() = "second-key";
    publisher.metric_reaches("archive_failing", &[], 1.0).await;
    served.process.metric_reaches("archive_readable", &[], 0.0).await;
    // Its reads of the window still work, so it stays in the balancer.
    assert_eq!(served.process.get("/readyz").await.0, 200);

    rig.write_env_file("AWS_ACCESS_KEY_ID=second-key\nAWS_SECRET_ACCESS_KEY=second-secret");
    served.process.metric_reaches("archive_readable", &[], 1.0).await;
    rig.node.grow(20);
    rig.settled().await;
    rig.assert_served().await;
    assert!(!publisher.log().contains("second-secret"));
}
