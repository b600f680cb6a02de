//! Frozen buckets, jobs, archives and cursors.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{LATER, TIP, Thawed, cursors};
use crate::servers::archive::whole;
use crate::servers::serve::serve;
use crate::support::received::Received;

/// The streams in which no release left a job.
const AT_REST: [&str; 5] = ["blocks", "transactions", "logs", "utxos", "identifiers"];

async fn tail(thawed: &Thawed, args: &[&str]) -> String {
    let to = thawed.node.tip().to_string();
    let ended = thawed.command(&[&["tail", "--json", "--to", &to], args].concat()).await;
    assert_eq!(ended.code, 0, "{args:?}: {}", ended.stderr);
    ended.stdout
}

async fn assert_served(thawed: &Thawed, streams: &[&str]) {
    let lines = tail(thawed, &[&streams.join(","), "--from", "0"]).await;
    for stream in streams {
        assert!(Received::of(stream, &lines).equals(&whole(thawed, stream)), "{stream}");
    }
}

/// Each stream's changelog, as the cause and the id of each entry.
async fn jobs(thawed: &Thawed) -> BTreeMap<&'static str, Vec<Value>> {
    let mut jobs = BTreeMap::new();
    for stream in &thawed.streams {
        let entries = thawed.buckets.changelog(stream).await.into_iter();
        jobs.insert(*stream, entries.map(|entry| json!([entry["cause"], entry["id"]])).collect());
    }
    jobs
}

/// No publisher runs and the node is down, so every record that is read here is the release's.
async fn it_is_read_as_it_lies(format: u32) {
    let thawed = Thawed::open(format).await;
    thawed.node.go_down();
    let _archive_service = serve(&thawed, &[]).await;
    assert_served(&thawed, &AT_REST).await;

    let status = thawed.json(&["status"]).await;
    for stream in status["streams"].as_array().unwrap() {
        let has_job = ["inputs", "outputs"].iter().any(|name| stream["stream"] == *name);
        assert_eq!(stream["block_number"], TIP, "{stream}");
        assert!(!has_job || !stream["job"].is_null(), "{stream}");
    }
    if format > 1 {
        thawed.json(&["archive", "check"]).await;
    }
}

async fn it_goes_on(format: u32) {
    let thawed = Thawed::open(format).await;
    let (jobs_before, logs_before) = (jobs(&thawed).await, thawed.buckets.stored("logs").await);
    let _publisher = thawed.finish_jobs().await;

    // The publisher has taken nothing for lost, and has stored no record a second time.
    for (stream, entries) in jobs(&thawed).await {
        let added = entries.strip_prefix(&*jobs_before[stream]).expect("an entry has changed");
        assert!(added.iter().all(|entry| entry[0] == "republish"), "{stream}: {added:?}");
        assert!(added.is_empty() || !AT_REST.contains(&stream), "{stream}: {added:?}");
    }
    assert!(thawed.buckets.stored("logs").await == logs_before);
    let put = thawed.buckets.finished("inputs", 2).await;
    assert_eq!((&put["strategy"], &put["written"]), (&json!("put"), &json!(2)));

    thawed.go_on().await;
    let signers = thawed.buckets.json("checkpoints", "signers").await.unwrap()["signers"].take();
    let producer = thawed.buckets.json("blocks", "50").await.unwrap()["producer"].take();
    assert_eq!(signers, json!([{ "address": producer, "from": 0 }]));
    assert_served(&thawed, &thawed.streams).await;
    thawed.json(&["verify"]).await;
    thawed.json(&["verify", "--offline"]).await;

    for (name, args) in cursors(format) {
        let file = thawed.path(&format!("cursors/{name}.json"));
        let lines = thawed.text(&format!("cursors/{name}.jsonl"))
            + &tail(&thawed, &[&args[..], &["--cursor", &file]].concat()).await;
        let (received, mut expected) = (Received::of("outputs", &lines), whole(&thawed, "outputs"));
        let mut corrected: Vec<u32> = (35..=44).chain(*LATER.start()..=TIP).collect();
        match name {
            "filtered" => expected.retain(|key, _| key.contains(".change.")),
            "several" => {
                expected.retain(|key, _| key.contains(".change.") || key.contains(".coin."));
                corrected.splice(..0, 10..=19);
                assert!(Received::of("receipts", &lines).equals(&whole(&thawed, "receipts")));
            }
            _ => {}
        }
        assert!(received.equals(&expected), "{name}");
        assert_eq!(received.corrected_heights(), corrected, "{name}");
    }
}

#[tokio::test]
async fn format_1_is_read_as_it_lies() {
    it_is_read_as_it_lies(1).await;
}

#[tokio::test]
async fn format_2_is_read_as_it_lies() {
    it_is_read_as_it_lies(2).await;
}

#[tokio::test]
async fn format_1_goes_on_with_its_jobs_and_cursors() {
    it_goes_on(1).await;
}

#[tokio::test]
async fn format_2_goes_on_with_its_jobs_and_cursors() {
    it_goes_on(2).await;
}
