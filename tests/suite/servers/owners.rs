//! Two instances at once.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::nats::Nats;
use crate::support::rig::Rig;
use crate::support::until_true;

#[tokio::test]
async fn a_rolling_deploy_runs_its_raise_once_and_an_older_instance_never_repeats_it() {
    let rig = Rig::new(30, &["blocks", "outputs"]).await;
    // So long a lease that only its release lets the next instance in.
    let old = rig.running(&[("LEASE_SECONDS", "600")]).await;
    let new = rig.run(&[("ALL_REPUBLISH_COUNT", "1")]);
    new.logs("standing by").await;
    rig.node.grow(2);
    rig.caught_up().await;
    assert!(rig.buckets.changelog("blocks").await.is_empty());

    old.stop().await;
    rig.buckets.finished("blocks", 1).await;
    rig.buckets.finished("outputs", 1).await;
    let rolled_back = rig.run(&[]);
    rolled_back.logs("standing by").await;
    new.kill();
    rolled_back.logs("ALL_REPUBLISH_COUNT=0 is below the 1").await;

    rig.node.grow(2);
    rig.assert_exact().await;
    assert_eq!(rig.buckets.changelog("blocks").await.len(), 1);
    assert_eq!(
        rig.buckets.checkpoint("blocks").await["counters"],
        json!({ "all": 1, "stream": 0 })
    );
}

#[tokio::test]
async fn an_owner_that_was_frozen_in_a_job_changes_nothing_when_it_wakes() {
    let rig = Rig::busy(vec![Nats::start().await], &["outputs"]).await;
    let frozen = rig.running(&[]).await;
    let writes = rig.buckets.record_writes("outputs").await;
    rig.write_env_file("OUTPUTS_REPUBLISH_COUNT=1");
    writes.reach(300).await;
    frozen.signal(Signal::SIGSTOP);
    assert_eq!(rig.buckets.checkpoint("outputs").await["republish"]["phase"], "withdrawing");

    let _successor = rig.run(&[("LEASE_SECONDS", "20")]);
    rig.buckets.finished("outputs", 1).await;
    rig.assert_exact().await;
    let (checkpoint, sequence) =
        (rig.buckets.checkpoint("outputs").await, rig.buckets.last_sequence("outputs").await);

    frozen.signal(Signal::SIGCONT);
    frozen.logs("standing by").await;
    assert_eq!(rig.buckets.checkpoint("outputs").await, checkpoint);
    assert_eq!(rig.buckets.last_sequence("outputs").await, sequence);
    rig.node.grow(2);
    rig.assert_exact().await;
}

#[tokio::test]
async fn streams_can_be_spread_over_processes() {
    let rig = Rig::new(20, &["blocks", "logs", "utxos"]).await;
    let _one = rig.run(&[("STREAMS", "blocks")]);
    let other = rig.run(&[("STREAMS", "Logs, utxos")]);
    rig.assert_exact().await;
    assert_ne!(
        rig.buckets.lease("blocks").await["owner"],
        rig.buckets.lease("logs").await["owner"]
    );

    other.stop().await;
    rig.node.grow(1);
    until_true("blocks to go on alone", async || {
        rig.buckets.checkpoint("blocks").await["block_number"] == 21
    })
    .await;
    assert_eq!(rig.buckets.checkpoint("logs").await["block_number"], 20);
}
