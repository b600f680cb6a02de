//! The first release's Rust and TypeScript clients read what today's publisher writes.

use super::{Build, Received, STREAM, released_folder};
use crate::servers::archive::{Archived, whole};
use crate::servers::jobs::stall_a_put;
use crate::support::process::Process;
use crate::support::rig::Rig;

pub fn subscribers(rig: &Rig) -> [Process; 2] {
    let folder = released_folder().join("examples/typescript");
    let loader = folder.join("node_modules/tsx/dist/loader.mjs");
    let script = folder.join("tail.mjs");
    let typescript = rig.start_program(
        "node".as_ref(),
        &["--import", loader.to_str().unwrap(), script.to_str().unwrap(), STREAM],
        &[("PATH", &std::env::var("PATH").unwrap())],
    );
    [Build::Released.start(rig, &["tail", STREAM, "--from", "0", "--json"]), typescript]
}

/// The heights that each subscriber has been corrected for so far, once it holds the chain.
async fn assert_corrected(subscribers: &[Process], rig: &Rig, allowed: &[(u32, u32)]) {
    for subscriber in subscribers {
        let corrections = Received::whole_chain(subscriber, rig).await.corrections;
        let is_allowed = |(from, to): &(u32, u32)| {
            allowed.iter().any(|(lowest, highest)| lowest <= from && to <= highest)
        };
        assert!(corrections.iter().all(is_allowed), "{corrections:?} are not within {allowed:?}");
    }
}

#[tokio::test]
#[ignore = "needs the released build: scripts/test --all"]
async fn they_follow_both_strategies_a_reorg_and_a_loss() {
    let rig = Rig::new(60, &[STREAM]).await;
    let _publisher = rig.running(&[]).await;
    let missing = rig.expected(STREAM, 10).into_keys().find(|key| key.starts_with("12.")).unwrap();
    rig.buckets.kv(STREAM).await.delete(missing).await.unwrap();
    let subscribers = subscribers(&rig);
    for subscriber in &subscribers {
        let has_read = async || Received::from(&subscriber.output()).progress == Some(60);
        crate::support::until_true("the first read", has_read).await;
    }

    rig.write_env_file("ALL_REPUBLISH_COUNT=1\nALL_REPUBLISH_STRATEGY=put");
    rig.buckets.finished(STREAM, 1).await;
    assert_corrected(&subscribers, &rig, &[(12, 12)]).await;

    rig.write_env_file(
        "ALL_REPUBLISH_COUNT=2\nALL_REPUBLISH_START_BLOCK=20\nALL_REPUBLISH_END_BLOCK=30",
    );
    rig.buckets.finished(STREAM, 2).await;
    rig.node.fork(58, 5);
    assert_corrected(&subscribers, &rig, &[(12, 12), (20, 30), (58, 60)]).await;

    rig.buckets.kv(STREAM).await.stream.purge().await.unwrap();
    rig.buckets.finished(STREAM, 4).await;
    rig.node.grow(3);
    assert_corrected(&subscribers, &rig, &[(0, 62)]).await;
}

#[tokio::test]
#[ignore = "needs the released build: scripts/test --all"]
async fn they_replay_only_what_changed_when_a_reorg_passes_a_put() {
    let rig = Rig::new(300, &[STREAM]).await;
    let _publisher = rig.running(&[]).await;
    let subscribers = subscribers(&rig);
    assert_corrected(&subscribers, &rig, &[]).await;
    for height in ["20.", "150."] {
        let key = rig.expected(STREAM, 0).into_keys().find(|key| key.starts_with(height)).unwrap();
        rig.buckets.kv(STREAM).await.delete(key).await.unwrap();
    }
    stall_a_put(&rig, STREAM).await;
    rig.node.fork(300, 3);
    assert_corrected(&subscribers, &rig, &[(20, 20), (300, 300)]).await;
    rig.node.behave();
    rig.buckets.finished(STREAM, 3).await;
    rig.node.grow(1);
    for subscriber in &subscribers {
        assert_eq!(
            Received::whole_chain(subscriber, &rig).await.corrections,
            [(20, 20), (300, 300), (150, 150)]
        );
    }
}

#[tokio::test]
#[ignore = "needs the released build: scripts/test --all"]
async fn an_archive_needs_only_the_setting_and_stops_its_publisher_and_not_them() {
    let rig = Rig::new(60, &[STREAM]).await;
    let released = Build::Released.start(&rig, &["run"]);
    rig.caught_up().await;
    released.stop().await;
    let cursor = rig.folder.path().join("cursor.json");
    let tail = ["tail", STREAM, "--json", "--cursor", cursor.to_str().unwrap(), "--to"];
    let mut lines =
        Build::Released.output(&rig, &[&tail[..], &["9", "--from", "0"]].concat()).await;

    let rig = Archived::over(rig, &[("RETENTION_BLOCKS", "20")]);
    let publisher = rig.archiving().await;
    lines += &Build::Today.output(&rig, &[&tail[..], &["60"]].concat()).await;
    let received = Received::from(&lines);
    assert!(received.equals(&whole(&rig, STREAM)) && received.corrections.is_empty());

    // Its clients see retention, and pass over the entries of the archive's jobs.
    let first_block = rig.buckets.checkpoint(STREAM).await["first_block"].to_string();
    let subscriber =
        Build::Released.start(&rig, &["tail", STREAM, "--from", &first_block, "--json"]);
    let has_read = async |tip| Received::from(&subscriber.output()).progress == Some(tip);
    crate::support::until_true("the first read", async || has_read(60).await).await;
    rig.write_env_file("ALL_REPUBLISH_COUNT=1\nALL_REPUBLISH_END_BLOCK=30");
    rig.carried_out(1).await;
    rig.node.grow(1);
    crate::support::until_true("the next block", async || has_read(61).await).await;
    assert_eq!(Received::from(&subscriber.output()).corrections, []);
    publisher.stop().await;

    let before = rig.buckets.last_sequence(STREAM).await;
    Build::Released.start(&rig, &["run"]).logs("format 2").await;
    assert_eq!(rig.buckets.last_sequence(STREAM).await, before);
}
