//! What one build has stored goes on under the other: an upgrade, and a rollback.

use fuelcast::internals::Traffic;

use super::{Build, Received, STREAM};
use crate::servers::client::withdraw;
use crate::servers::jobs::{raise, stall_a_put};
use crate::support::nats::Nats;
use crate::support::node::{self, Fault};
use crate::support::rig::{Rig, all_streams};
use crate::support::sql::Sql;

async fn buckets_cursors_and_mirrors_go_on(before: Build, after: Build) {
    let mut chain = node::chain(1, 120);
    chain.grow(1, Traffic::Log(600 << 10));
    let rig = Rig::with(vec![Nats::start().await], chain, &all_streams()).await;
    let file = |name: &str| rig.folder.path().join(name).to_str().unwrap().to_owned();
    let database = |name: &str| Sql(format!("sqlite://{}", file(name)));
    let (cursor, mirror) = (file("cursor.json"), database("kept.db"));
    let tail = ["tail", STREAM, "--from", "0", "--json", "--cursor", &cursor, "--to"];

    let publisher = before.start(&rig, &["run"]);
    rig.caught_up().await;
    let mut lines = before.output(&rig, &[&tail[..], &["121"]].concat()).await;
    before.output(&rig, &["mirror", &mirror.0, "--to", "121"]).await;
    publisher.stop().await;

    rig.node.fork(99, 10);
    rig.node.sim.with_chain(|chain| chain.grow(1, Traffic::Log(600 << 10)));
    rig.node.grow(20);
    let _publisher = after.start(&rig, &["run"]);
    rig.assert_exact().await;
    after.output(&rig, &["verify"]).await;

    lines += &after.output(&rig, &[&tail[..], &["129"]].concat()).await;
    let received = Received::from(&lines);
    assert!(received.equals(&rig.expected(STREAM, 0)));
    assert_eq!(received.corrections, [(99, 121)]);

    let fresh = database("fresh.db");
    for sql in [&mirror, &fresh] {
        after.output(&rig, &["mirror", &sql.0, "--to", "129"]).await;
    }
    for stream in &rig.streams {
        assert_eq!(mirror.rows(stream).await, fresh.rows(stream).await, "{stream}");
    }
}

async fn half_done_jobs_are_finished(before: Build, after: Build) {
    let rig = Rig::new(60, &[STREAM]).await;
    let publisher = before.start(&rig, &["run"]);
    rig.caught_up().await;
    withdraw(&rig, STREAM, 10, 19).await;
    publisher.kill();
    rig.node.behave();
    let publisher = after.start(&rig, &["run"]);
    assert_eq!(rig.buckets.finished(STREAM, 1).await["strategy"], "delete");
    rig.assert_exact().await;
    publisher.stop().await;

    rig.plant(STREAM, [5, 45, 50]).await;
    rig.node.withhold(30..=60);
    rig.write_env_file("OUTPUTS_REPUBLISH_COUNT=2\nOUTPUTS_REPUBLISH_STRATEGY=put");
    let publisher = before.start(&rig, &["run"]);
    rig.buckets
        .checkpoint_where(STREAM, "half way", |at| at["republish"]["next_block"] == 30)
        .await;
    publisher.kill();
    rig.node.behave();
    let _publisher = after.start(&rig, &["run"]);
    assert_eq!(rig.buckets.finished(STREAM, 2).await["written"], 2);
    rig.assert_exact().await;
    assert_eq!(rig.buckets.checkpoint(STREAM).await["republish_count"], 2);
}

#[tokio::test]
#[ignore = "needs the released build: scripts/test --all"]
async fn an_upgrade_keeps_buckets_cursors_and_mirrors() {
    buckets_cursors_and_mirrors_go_on(Build::Released, Build::Today).await;
}

#[tokio::test]
#[ignore = "needs the released build: scripts/test --all"]
async fn a_rollback_keeps_buckets_cursors_and_mirrors() {
    buckets_cursors_and_mirrors_go_on(Build::Today, Build::Released).await;
}

#[tokio::test]
#[ignore = "needs the released build: scripts/test --all"]
async fn an_upgrade_finishes_half_done_jobs() {
    half_done_jobs_are_finished(Build::Released, Build::Today).await;
}

#[tokio::test]
#[ignore = "needs the released build: scripts/test --all"]
async fn a_rollback_finishes_half_done_jobs() {
    half_done_jobs_are_finished(Build::Today, Build::Released).await;
}

#[tokio::test]
#[ignore = "needs the released build: scripts/test --all"]
async fn a_rollback_forgets_no_job_that_is_paused_or_waiting() {
    let rig = Rig::new(300, &[STREAM]).await;
    let publisher = rig.running(&[]).await;
    rig.plant(STREAM, [150, 250, 280]).await;
    stall_a_put(&rig, STREAM).await;
    for (count, from) in [(2, 275), (3, 245)] {
        rig.write_env_file(&raise(count, "delete", from, from + 10));
        publisher.logs(&format!("accepted ALL_REPUBLISH_COUNT={count}")).await;
    }
    // The reorg gets its proof, and then stalls.
    let mut reads = 0;
    rig.node.misbehave(move |asked| {
        let from = asked.page?.0;
        reads += u32::from(from == 299);
        (from < 299 || (from == 299 && reads > 1)).then_some(Fault::Status(500, ""))
    });
    rig.node.fork(299, 2);
    rig.buckets
        .checkpoint_where(STREAM, "in the reorg", |at| {
            at["republish"]["cause"] == "reorg" && !at["paused"].is_null()
        })
        .await;
    publisher.kill();

    rig.write_env_file("");
    rig.node.behave();
    let _publisher = Build::Released.start(&rig, &["run"]);
    rig.buckets.checkpoint_where(STREAM, "done", |at| at["republish_count"] == 3).await;
    rig.assert_exact().await;
}
