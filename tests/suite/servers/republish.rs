//! Raising a counter.

use std::os::unix::fs::symlink;

use fuelcast::internals::Traffic;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::buckets::{Stored, height};
use crate::support::nats::Nats;
use crate::support::node::Fault;
use crate::support::rig::{Rig, all_streams, assert_same};

async fn other_sequences(rig: &Rig) -> Vec<u64> {
    let others = rig.streams.iter().filter(|stream| **stream != "outputs");
    futures::future::join_all(others.map(|stream| rig.buckets.last_sequence(stream))).await
}

fn ranges(heights: &[(u32, u32)]) -> Value {
    heights.iter().map(|(from, to)| json!({ "from": from, "to": to })).collect()
}

async fn mends_planted_faults(strategy: &str, by_restart: bool) {
    let rig = Rig::new(60, &all_streams()).await;
    let mut publisher = rig.running(&[]).await;
    let (fresh, others) = (rig.buckets.contents("outputs").await, other_sequences(&rig).await);
    let planted = rig.plant("outputs", [10, 30, 50]).await;
    let before = rig.buckets.last_sequence("outputs").await;

    let raise = [
        ("OUTPUTS_REPUBLISH_COUNT", "1"),
        ("OUTPUTS_REPUBLISH_STRATEGY", strategy),
        ("OUTPUTS_REPUBLISH_REASON", "a \"bad\" amount"),
    ];
    if by_restart {
        publisher.stop().await;
        publisher = rig.run(&raise);
    } else {
        rig.write_env_file(&raise.map(|(name, value)| format!("{name}={value}\n")).concat());
    }
    let entry = rig.buckets.finished("outputs", 1).await;

    assert_same("outputs", &rig.buckets.contents("outputs").await, &fresh);
    assert_eq!(other_sequences(&rig).await, others);
    let at = rig.buckets.checkpoint("outputs").await;
    assert_eq!(
        (&at["counters"], &at["republish_count"]),
        (&json!({ "all": 0, "stream": 1 }), &json!(1))
    );
    let heights =
        [height(&planted.wrong), height(&planted.missing), 50].map(|height| (height, height));
    let (written, removed, changed) = match strategy {
        "put" => (2, 1, ranges(&heights)),
        _ => (fresh.len(), fresh.len(), ranges(&[(0, 60)])),
    };
    let expected = json!({
        "stream": "outputs", "cause": "republish", "strategy": strategy, "from": 0, "to": 60, "reason": "a \"bad\" amount",
        "release": env!("CARGO_PKG_VERSION"), "written": written, "removed": removed, "changed": changed,
    });
    expected
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(field, value)| assert_eq!(&entry[field], value, "{field}"));
    assert!(entry["started_at"].as_u64() <= entry["finished_at"].as_u64());
    let rewritten: Vec<Stored> = rig
        .buckets
        .stored("outputs")
        .await
        .into_iter()
        .filter(|stored| stored.revision > before)
        .collect();
    assert!(entry["first_sequence"].as_u64().unwrap() <= rewritten[0].revision);
    assert_eq!(entry["last_sequence"], rewritten.last().unwrap().revision);
    assert_eq!(rewritten.iter().filter(|stored| stored.value.is_some()).count(), written);
    publisher.logs(&format!("strategy {strategy} (OUTPUTS_REPUBLISH_STRATEGY)")).await;
}

#[tokio::test]
async fn delete_raised_by_restart() {
    mends_planted_faults("delete", true).await;
}

#[tokio::test]
async fn delete_raised_by_file() {
    mends_planted_faults("delete", false).await;
}

#[tokio::test]
async fn put_raised_by_restart() {
    mends_planted_faults("put", true).await;
}

#[tokio::test]
async fn put_raised_by_file() {
    mends_planted_faults("put", false).await;
}

async fn busy_rig() -> Rig {
    Rig::busy(vec![Nats::start().await], &["outputs", "blocks"]).await
}

#[tokio::test]
async fn delete_resumes_after_kills_in_both_phases() {
    let rig = busy_rig().await;
    rig.running(&[]).await.stop().await;
    let (fresh, others) = (rig.buckets.contents("outputs").await, other_sequences(&rig).await);
    rig.plant("outputs", [10, 30, 50]).await;
    let writes = rig.buckets.record_writes("outputs").await;

    rig.write_env_file("OUTPUTS_REPUBLISH_COUNT=1");
    for (sent, phase) in [(200, "withdrawing"), (fresh.len() + 200, "publishing")] {
        let publisher = rig.run(&[("LEASE_SECONDS", "1")]);
        writes.reach(sent).await;
        publisher.kill();
        assert_eq!(rig.buckets.checkpoint("outputs").await["republish"]["phase"], phase);
    }
    // A job that has started is seen to, whatever the settings say now.
    rig.write_env_file("ALLOW_REPUBLISHING=no");
    let _publisher = rig.run(&[]);
    let entry = rig.buckets.finished("outputs", 1).await;

    assert_same("outputs", &rig.buckets.contents("outputs").await, &fresh);
    assert_eq!(other_sequences(&rig).await, others);
    assert_eq!((&entry["written"], &entry["removed"]), (&json!(fresh.len()), &json!(fresh.len())));
    assert_eq!(rig.buckets.changelog("outputs").await.len(), 1);
    assert_eq!(rig.buckets.checkpoint("outputs").await["republish_count"], 1);
    assert!(
        writes.seen().is_sorted_by_key(|write| write.value.is_some()),
        "a record came before the last marker"
    );
}

#[tokio::test]
async fn put_resumes_after_a_kill_and_new_blocks_go_on_meanwhile() {
    let rig = busy_rig().await;
    rig.running(&[]).await.stop().await;
    let others = other_sequences(&rig).await;
    let planted = rig.plant("outputs", [10, 45, 50]).await;

    let stall = || {
        rig.node.misbehave(|asked| {
            asked.page.filter(|(from, _)| (30..=61).contains(from)).map(|_| Fault::Status(500, ""))
        })
    };
    stall();
    rig.write_env_file("OUTPUTS_REPUBLISH_COUNT=1\nOUTPUTS_REPUBLISH_STRATEGY=availability");
    let publisher = rig.run(&[("LEASE_SECONDS", "1")]);
    rig.buckets
        .checkpoint_where("outputs", "half way", |at| at["republish"]["next_block"] == 30)
        .await;
    publisher.kill();
    let entry = &rig.buckets.changelog("outputs").await[0];
    assert_eq!((&entry["state"], &entry["changed"]), (&json!("started"), &ranges(&[(10, 10)])));

    let asked_before = rig.node.asked().len();
    let _publisher = rig.run(&[]);
    rig.buckets.status_says("outputs", "HTTP 500").await;
    assert_eq!(other_sequences(&rig).await, others);
    rig.node.grow(2);
    let at =
        rig.buckets.checkpoint_where("outputs", "at the tip", |at| at["block_number"] == 63).await;
    assert_eq!(at["republish"]["to"], 61);

    rig.node.behave();
    let entry = rig.buckets.finished("outputs", 1).await;
    rig.assert_exact().await;
    assert_eq!((&entry["written"], &entry["removed"]), (&json!(2), &json!(1)));
    assert_eq!(entry["changed"], ranges(&[(10, 10), (height(&planted.missing), 45), (50, 50)]));
    assert!(
        rig.node.asked()[asked_before..]
            .iter()
            .all(|asked| asked.page.is_none_or(|(from, _)| from >= 30)),
        "it started over"
    );
}

#[tokio::test]
async fn new_blocks_wait_for_delete_so_that_order_holds() {
    let rig = busy_rig().await;
    let _publisher = rig.running(&[]).await;
    let writes = rig.buckets.record_writes("outputs").await;
    rig.write_env_file("OUTPUTS_REPUBLISH_COUNT=1\nOUTPUTS_REPUBLISH_START_BLOCK=5");
    writes.reach(1).await;
    rig.node.sim.with_chain(|chain| chain.grow(3, Traffic::Transfers(1)));

    rig.assert_exact().await;
    assert!(rig.buckets.stored("outputs").await.is_sorted_by_key(Stored::height));
    assert!(writes.seen().iter().all(|write| write.height() >= 5));
}

#[tokio::test]
async fn a_range_limits_the_job_and_all_ignores_a_leftover() {
    let rig = Rig::new(40, &["blocks", "logs"]).await;
    let publisher = rig.running(&[]).await;
    let blocks = rig.buckets.kv("blocks").await;
    for key in ["9", "10", "20", "21"] {
        blocks.put(key, "wrong".into()).await.unwrap();
    }

    let narrow =
        "BLOCKS_REPUBLISH_COUNT=1\nBLOCKS_REPUBLISH_START_BLOCK=10\nALL_REPUBLISH_END_BLOCK=20\n";
    rig.write_env_file(narrow);
    assert_eq!(rig.buckets.finished("blocks", 1).await["changed"], ranges(&[(10, 20)]));
    let wrong: Vec<String> = rig
        .buckets
        .contents("blocks")
        .await
        .into_iter()
        .filter(|(_, value)| value == "wrong")
        .map(|(key, _)| key)
        .collect();
    assert_eq!(wrong, ["21", "9"]);
    publisher.logs("start 10 (BLOCKS_REPUBLISH_START_BLOCK), end 20 (ALL_REPUBLISH_END_BLOCK), strategy delete (the default)").await;

    rig.write_env_file(&format!(
        "{narrow}ALL_REPUBLISH_END_BLOCK=\nALL_REPUBLISH_COUNT=1\nALL_REPUBLISH_STRATEGY=put"
    ));
    assert_eq!(rig.buckets.finished("blocks", 2).await["changed"], ranges(&[(9, 9), (21, 21)]));
    let untouched = rig.buckets.finished("logs", 1).await;
    assert_eq!((&untouched["written"], &untouched["changed"]), (&json!(0), &json!([])));
    rig.assert_exact().await;
    assert_eq!(rig.buckets.checkpoint("blocks").await["republish_count"], 2);
}

#[tokio::test]
async fn counters_are_adopted_at_first_and_a_lowered_one_changes_nothing() {
    let rig = Rig::new(10, &["blocks"]).await;
    rig.running(&[("ALL_REPUBLISH_COUNT", "3"), ("BLOCKS_REPUBLISH_COUNT", "5")])
        .await
        .stop()
        .await;
    let sequence = rig.buckets.last_sequence("blocks").await;

    let publisher = rig.run(&[("ALL_REPUBLISH_COUNT", "3"), ("BLOCKS_REPUBLISH_COUNT", "2")]);
    publisher.logs("BLOCKS_REPUBLISH_COUNT=2 is below the 5 already reached, and changes nothing; 6 would start the next job").await;
    publisher.stop().await;
    assert_eq!(
        rig.buckets.checkpoint("blocks").await["counters"],
        json!({ "all": 3, "stream": 5 })
    );
    assert_eq!(rig.buckets.last_sequence("blocks").await, sequence);
    assert!(rig.buckets.changelog("blocks").await.is_empty());
}

#[tokio::test]
async fn a_raise_stays_pending_while_it_is_not_allowed_or_the_release_is_too_old() {
    let rig = Rig::new(10, &["blocks"]).await;
    let publisher = rig.running(&[]).await;
    for (hindrance, says) in [
        ("ALLOW_REPUBLISHING=False", "is refused and stays pending"),
        ("ALL_REPUBLISH_MIN_RELEASE=v99.1", "until release 99.1.0 runs"),
    ] {
        rig.write_env_file(&format!("BLOCKS_REPUBLISH_COUNT=1\n{hindrance}"));
        publisher.logs(says).await;
        rig.buckets.status_says("blocks", says).await;
        rig.node.grow(1);
        rig.caught_up().await;
        assert!(rig.buckets.changelog("blocks").await.is_empty());
    }
    rig.write_env_file("BLOCKS_REPUBLISH_COUNT=1\nALL_REPUBLISH_MIN_RELEASE=0.1");
    rig.buckets.finished("blocks", 1).await;
}

#[tokio::test]
async fn nothing_is_removed_until_the_node_has_served_the_range() {
    let rig = Rig::new(40, &["blocks"]).await;
    let _publisher = rig.running(&[]).await;
    let writes = rig.buckets.record_writes("blocks").await;

    rig.node.sim.with_chain(|chain| chain.serve_from(5));
    rig.write_env_file("BLOCKS_REPUBLISH_COUNT=1");
    rig.buckets
        .status_says("blocks", "has 0 to 4, or its range starts at the node's first block, 5")
        .await;
    rig.node.misbehave(|asked| {
        asked
            .page
            .filter(|(from, count)| (*from..from + count).contains(&25))
            .map(|_| Fault::Status(500, ""))
    });
    rig.node.sim.with_chain(|chain| chain.serve_from(0));
    rig.buckets.status_says("blocks", "HTTP 500").await;
    rig.node.grow(1);
    rig.caught_up().await;
    assert_eq!(writes.seen().iter().map(Stored::height).collect::<Vec<_>>(), [41]);

    // The raise was fixed when it was accepted, so a narrower one joins it and does not replace it.
    rig.write_env_file("BLOCKS_REPUBLISH_COUNT=2\nBLOCKS_REPUBLISH_START_BLOCK=38");
    rig.buckets
        .checkpoint_where("blocks", "with both", |at| at["accepted"]["counters"]["stream"] == 2)
        .await;
    rig.node.behave();
    assert_eq!(rig.buckets.finished("blocks", 1).await["removed"], 42);
}

#[tokio::test]
async fn a_broken_or_vanished_file_keeps_the_last_good_settings() {
    let rig = Rig::new(5, &["blocks"]).await;
    rig.write_env_file("ALLOW_REPUBLISHING=false");
    let publisher = rig.running(&[]).await;

    rig.write_env_file("BLOCKS_REPUBLISH_COUNT=1\nBLOCKS_REPUBLISH_END_BLOCK=ten");
    publisher
        .logs("keeping the last good settings: BLOCKS_REPUBLISH_END_BLOCK=ten is not valid")
        .await;
    rig.write_env_file("BLOCK_REPUBLISH_COUNT=1");
    publisher.logs("Did you mean BLOCKS_REPUBLISH_COUNT?").await;
    std::fs::remove_file(rig.env_file()).unwrap();
    publisher.logs("No such file").await;
    rig.node.grow(1);
    rig.caught_up().await;
    assert!(rig.buckets.changelog("blocks").await.is_empty());

    rig.write_env_file("BLOCKS_REPUBLISH_COUNT=1\nAPI_VERSION=0.2");
    publisher.signal(Signal::SIGHUP);
    rig.buckets.finished("blocks", 1).await;
    publisher.logs("API_VERSION has changed in ENV_FILE, which needs a restart").await;
}

#[tokio::test]
async fn a_mounted_config_map_is_followed_through_its_symlink_swap() {
    let rig = Rig::new(5, &["blocks"]).await;
    let mount = rig.folder.path().join("mount");
    let swap_in = |revision: &str, count: &str| {
        std::fs::create_dir_all(mount.join(revision)).unwrap();
        std::fs::write(mount.join(revision).join("BLOCKS_REPUBLISH_COUNT"), count).unwrap();
        symlink(revision, mount.join("..data_tmp")).unwrap();
        std::fs::rename(mount.join("..data_tmp"), mount.join("..data")).unwrap();
    };
    swap_in("..1", "0\n");
    symlink("..data/BLOCKS_REPUBLISH_COUNT", mount.join("BLOCKS_REPUBLISH_COUNT")).unwrap();
    let _publisher = rig
        .running(&[("ENV_FILE", mount.to_str().unwrap()), ("BLOCKS_REPUBLISH_COUNT", "9")])
        .await;

    swap_in("..2", "1\n");
    rig.buckets.finished("blocks", 1).await;
    assert_eq!(
        rig.buckets.checkpoint("blocks").await["republish_count"],
        1,
        "the file wins over the environment"
    );
}
