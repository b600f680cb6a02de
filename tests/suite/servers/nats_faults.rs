//! NATS fails, and the publisher recovers without a restart.

use fuelcast::internals::Traffic;
use serde_json::json;

use crate::support::nats::{self, Nats};
use crate::support::rig::Rig;
use crate::support::{node, until, until_true};

#[tokio::test]
async fn it_waits_for_nats_and_rides_out_its_death_in_mid_write() {
    let mut rig = Rig::busy(vec![Nats::start().await], &["outputs", "blocks"]).await;
    rig.nats().stop();
    let mut publisher = rig.run(&[]);
    publisher.logs("cannot connect").await;
    rig.nats().resume().await;
    rig.caught_up().await;

    let writes = rig.buckets.record_writes("outputs").await;
    rig.node.sim.with_chain(|chain| chain.grow(40, Traffic::Transfers(40)));
    writes.reach(500).await;
    rig.nats().kill();
    rig.nats().resume().await;
    rig.assert_exact().await;
    assert!(publisher.is_running());
}

#[tokio::test]
async fn full_storage_holds_the_stream_until_there_is_room() {
    let rig = Rig::new(5, &["outputs", "blocks"]).await;
    let _publisher = rig.running(&[]).await;
    let limit = async |bytes: i64| {
        rig.buckets.reconfigure("KV_fuel_outputs_0_1", "max_bytes", bytes.into()).await
    };
    limit(200_000).await;
    rig.node.sim.with_chain(|chain| chain.grow(20, Traffic::Transfers(20)));

    rig.buckets.status_says("outputs", "maximum bytes exceeded").await;
    rig.buckets.checkpoint_where("blocks", "at the tip", |at| at["block_number"] == 25).await;
    let vouched = rig.buckets.checkpoint("outputs").await["block_number"].to_string();
    assert_ne!(vouched, "25");
    // A full 2.9 drops its oldest messages in spite of its settings, which counts as a loss and is mended.
    if nats::version().minor > 9 {
        assert_eq!(rig.verify(&["outputs", "--to", &vouched]).await.code, 0);
    }
    limit(-1).await;
    rig.assert_exact().await;
}

#[tokio::test]
async fn a_full_account_holds_every_write_until_there_is_room() {
    let account =
        "accounts { A { jetstream { max_file: 2MB }, users: [{ user: a }] } }\nno_auth_user: a";
    let rig =
        Rig::with(vec![Nats::with_config(account).await], node::chain(1, 5), &["outputs"]).await;
    let publisher = rig.running(&[]).await;
    rig.buckets.jetstream.create_stream("ballast").await.unwrap();
    for _ in 0..3 {
        rig.buckets
            .jetstream
            .publish("ballast", vec![0; 600_000].into())
            .await
            .unwrap()
            .await
            .unwrap();
    }
    rig.node.sim.with_chain(|chain| chain.grow(20, Traffic::Transfers(20)));
    publisher.logs("resource limits exceeded").await;
    // Now not even the lease fits.
    for bytes in [10_000, 100] {
        while rig
            .buckets
            .jetstream
            .publish("ballast", vec![0; bytes].into())
            .await
            .unwrap()
            .await
            .is_ok()
        {}
    }
    crate::support::until_true("the status to say why", async || {
        let status = rig.json(&["status"]).await["streams"][0].take();
        status["owner"].is_null()
            && status["problem"].to_string().contains("resource limits exceeded")
    })
    .await;

    rig.buckets.jetstream.delete_stream("ballast").await.unwrap();
    rig.assert_exact().await;
}

#[tokio::test]
async fn each_bucket_can_be_deleted_under_it() {
    let mut chain = node::chain(1, 20);
    chain.grow(1, Traffic::Log(600 << 10));
    let rig = Rig::with(vec![Nats::start().await], chain, &["logs"]).await;
    let _publisher =
        rig.running(&[("ALLOW_REPUBLISHING", "false"), ("LOGS_REPUBLISH_COUNT", "4")]).await;
    let delete = async |stream: &str| {
        assert!(rig.buckets.jetstream.delete_stream(stream).await.unwrap().success)
    };

    let before = rig.buckets.checkpoint("logs").await;
    delete("KV_fuel_checkpoints_0_1").await;
    rig.caught_up().await;
    assert_eq!(rig.buckets.checkpoint("logs").await, before);
    assert!(rig.buckets.json("checkpoints", "position.logs.0").await.is_some());

    delete("KV_fuel_logs_0_1").await;
    let entry = rig.buckets.finished("logs", 1).await;
    assert_eq!(
        (&entry["cause"], &entry["written"]),
        (&json!("repair"), &json!(rig.expected("logs", 0).len()))
    );
    assert_ne!(rig.buckets.checkpoint("logs").await["generation"], before["generation"]);

    delete("OBJ_fuel_overflow_0_1").await;
    assert_eq!(rig.buckets.finished("logs", 2).await["changed"], json!([{ "from": 21, "to": 21 }]));

    delete("KV_fuel_changelog_0_1").await;
    rig.buckets.kv("changelog").await;
    rig.buckets.kv("logs").await.stream.purge().await.unwrap();
    rig.buckets.finished("logs", 3).await;

    rig.assert_exact().await;
    assert_eq!(rig.verify(&[]).await.code, 0);
    assert_eq!(rig.buckets.checkpoint("logs").await["republish_count"], 4);
}

#[tokio::test]
async fn restored_records_are_mended_and_a_restored_checkpoint_repeats_no_job() {
    let mut rig = Rig::new(20, &["outputs"]).await;
    let _publisher = rig.running(&[]).await;
    rig.plant("outputs", [3, 6, 9]).await;
    let records = rig.nats().back_up(&["KV_fuel_outputs_0_1"]).await;
    let checkpoints = rig.nats().back_up(&["KV_fuel_checkpoints_0_1"]).await;
    rig.node.grow(10);
    rig.write_env_file("OUTPUTS_REPUBLISH_COUNT=1");
    rig.buckets.finished("outputs", 1).await;
    rig.assert_exact().await;

    rig.nats().restore(&checkpoints).await;
    rig.caught_up().await;
    assert_eq!(rig.buckets.changelog("outputs").await.len(), 1);

    // The backup brings back the faults that the job had mended.
    rig.nats().restore(&records).await;
    assert_eq!(rig.buckets.finished("outputs", 2).await["cause"], "repair");
    rig.assert_exact().await;
    assert_eq!(rig.buckets.checkpoint("outputs").await["republish_count"], 1);
}

#[tokio::test]
async fn a_tail_that_was_lost_under_its_checkpoint_is_published_again() {
    let mut rig = Rig::new(40, &["outputs"]).await;
    rig.running(&[]).await.stop().await;
    rig.nats().lose_tail("KV_fuel_outputs_0_1", 20_000).await;
    let lost = rig.expected("outputs", 0).len() - rig.buckets.contents("outputs").await.len();
    assert!(lost > 0);
    assert_eq!(rig.verify(&["--json"]).await.json()["streams"][0]["missing"]["records"], lost);

    let _publisher = rig.run(&[]);
    assert_eq!(rig.buckets.finished("outputs", 1).await["written"], lost);
    rig.assert_exact().await;
}

#[tokio::test]
async fn lost_blocks_that_the_node_lacks_are_given_up_only_when_asked() {
    for first in [8, 23] {
        let rig = Rig::new(20, &["blocks"]).await;
        rig.running(&[]).await.stop().await;
        rig.node.grow(10);
        rig.node.sim.with_chain(|chain| chain.serve_from(first));
        rig.buckets.jetstream.delete_stream("KV_fuel_blocks_0_1").await.unwrap();
        let publisher = rig.run(&[]);
        publisher.logs(&format!("give up the blocks below with START_BLOCK={first}")).await;
        publisher.stop().await;

        let _publisher = rig.run(&[("START_BLOCK", &first.to_string())]);
        rig.assert_exact().await;
        assert_eq!(rig.buckets.checkpoint("blocks").await["first_block"], first);
        assert_eq!(rig.buckets.changelog("blocks").await[0]["from"], first);
    }
}

#[tokio::test]
async fn a_purge_that_spares_the_control_messages_is_noticed_and_withdraws_nothing() {
    let rig = Rig::new(40, &["blocks"]).await;
    let _publisher = rig.running(&[]).await;
    let mut reads = 0;
    // The job may prove its range, and then stalls with that withdrawn.
    rig.node.misbehave(move |asked| {
        reads += u32::from(asked.page.is_some_and(|(from, _)| from == 30));
        (reads > 1 && asked.page.is_some()).then_some(node::Fault::Status(500, ""))
    });
    rig.write_env_file(
        "BLOCKS_REPUBLISH_COUNT=1\nBLOCKS_REPUBLISH_START_BLOCK=30\nBLOCKS_REPUBLISH_END_BLOCK=35",
    );
    rig.buckets
        .checkpoint_where("blocks", "stalled", |at| at["republish"]["phase"] == "publishing")
        .await;

    rig.buckets
        .kv("blocks")
        .await
        .stream
        .purge()
        .filter("$KV.fuel_blocks_0_1.*")
        .keep(9)
        .await
        .unwrap();
    rig.buckets.checkpoint_where("blocks", "mending", |at| at["republish"]["from"] == 0).await;
    rig.node.behave();
    let entry = rig.buckets.finished("blocks", 1).await;
    assert_eq!(
        (&entry["strategy"], &entry["removed"], &entry["written"]),
        (&json!("put"), &json!(6), &json!(38))
    );
    rig.assert_exact().await;
}

#[tokio::test]
async fn a_bucket_that_becomes_unfit_stops_only_its_own_stream() {
    let rig = Rig::new(5, &["blocks", "logs"]).await;
    let publisher = rig.running(&[]).await;
    rig.buckets.reconfigure("KV_fuel_logs_0_1", "max_age", 3_600_000_000_000_i64.into()).await;
    rig.buckets.kv("logs").await.delete("1.stray").await.unwrap();
    publisher.logs("has a max age").await;
    rig.node.grow(1);
    rig.buckets.checkpoint_where("blocks", "at the tip", |at| at["block_number"] == 6).await;
    rig.buckets.reconfigure("KV_fuel_logs_0_1", "max_age", 0.into()).await;
    rig.assert_exact().await;
}

#[tokio::test]
async fn a_cluster_loses_its_leader_in_mid_write() {
    let mut rig = Rig::busy(Nats::cluster().await, &["outputs", "blocks"]).await;
    if nats::version() < semver::Version::new(2, 9, 21) {
        return rig.run(&[]).ended().await.assert_refused(&["NATS_REPLICAS=3", "2.9.21"]);
    }
    let mut publisher = rig.running(&[]).await;
    let cluster = async |rig: &Rig| {
        rig.buckets
            .jetstream
            .get_stream("KV_fuel_outputs_0_1")
            .await
            .ok()?
            .cached_info()
            .cluster
            .clone()
    };
    let leader = until("a leader", async || {
        cluster(&rig).await.filter(|cluster| cluster.replicas.len() == 2)?.leader
    })
    .await;
    let leader = rig.servers.iter().position(|server| server.name == leader).unwrap();

    let writes = rig.buckets.record_writes("outputs").await;
    rig.write_env_file("OUTPUTS_REPUBLISH_COUNT=1");
    writes.reach(500).await;
    rig.servers[leader].kill();
    rig.node.grow(5);
    rig.buckets.finished("outputs", 1).await;
    rig.caught_up().await;

    rig.servers[leader].resume().await;
    // NATS does not always call a replica current again, and fuelcast must be right while one lags.
    until_true("the old leader to rejoin", async || {
        cluster(&rig).await.is_some_and(|cluster| cluster.replicas.iter().all(|peer| !peer.offline))
    })
    .await;
    rig.node.grow(5);
    rig.caught_up().await;
    let verified = rig.verify(&[]).await;
    assert_eq!(verified.code, 0, "{}{}", verified.stdout, verified.stderr);
    assert!(publisher.is_running());
}
