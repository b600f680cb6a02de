//! The limits that a server or an account can set.

use fuelcast::records::{Block, Output};
use fuelcast::{Filter, Start};

use super::client::{connect, truth, up_to};
use crate::support::nats::{self, Nats};
use crate::support::node;
use crate::support::process::Env;
use crate::support::rig::Rig;
use crate::support::until_true;

async fn with_account(account: &str, streams: &[&'static str]) -> Rig {
    let config =
        format!("accounts {{ A {{ {account}, users: [{{ user: a }}] }} }}\nno_auth_user: a");
    Rig::with(vec![Nats::with_config(&config).await], node::chain(1, 60), streams).await
}

async fn assert_refused(account: &str, env: Env<'_>, words: &[&str]) {
    with_account(account, &["blocks"]).await.run(env).ended().await.assert_refused(words);
}

#[tokio::test]
async fn an_account_that_requires_sizes_gets_them() {
    let rig =
        with_account("jetstream { max_bytes_required: true, max_file: 1GB }", &["blocks"]).await;
    rig.command(&["run"]).await.assert_refused(&["Set BUCKET_MAX_BYTES"]);
    let _publisher = rig.running(&[("BUCKET_MAX_BYTES", "100 MiB")]).await;
    assert_eq!(rig.buckets.config("KV_fuel_blocks_0_1").await["max_bytes"], 100 << 20);
}

#[tokio::test]
async fn a_limit_that_waiting_cannot_mend_is_named_with_its_cure() {
    let size = [("BUCKET_MAX_BYTES", "2GiB")];
    assert_refused("jetstream { max_streams: 4 }", &[], &["name fewer in STREAMS"]).await;
    assert_refused("jetstream { max_file: 1GB }", &size, &["lower BUCKET_MAX_BYTES"]).await;
    assert_refused("jetstream { disk_max_stream_bytes: 1GB }", &size, &["limit for one stream"])
        .await;
    assert_refused("jetstream: disabled", &[], &["Enable JetStream"]).await;
}

#[tokio::test]
async fn a_user_that_may_not_make_buckets_is_told_so() {
    let users = r#"authorization { users: [{ user: a, permissions: { publish: { deny: "$JS.API.STREAM.CREATE.>" } } }] }"#;
    let rig = Rig::with(
        vec![Nats::with_config(&format!("{users}\nno_auth_user: a")).await],
        node::chain(1, 1),
        &["blocks"],
    )
    .await;
    rig.command(&["run"]).await.assert_refused(&[
        "Permissions Violation",
        "STREAM.CREATE",
        "publisher's role",
    ]);
}

#[tokio::test]
async fn with_no_consumer_to_spare_jobs_retention_and_subscribers_go_on() {
    let rig = with_account("jetstream { max_consumers: 2 }", &["outputs"]).await;
    let _publisher = rig.running(&[("RETENTION_BLOCKS", "61")]).await;
    let stream = rig.buckets.kv("outputs").await.stream;
    for name in ["one", "two"] {
        let config = async_nats::jetstream::consumer::pull::Config {
            durable_name: Some(name.into()),
            ..Default::default()
        };
        until_true("a free slot", async || stream.create_consumer(config.clone()).await.is_ok())
            .await;
    }
    let mut outputs =
        connect(&rig).await.subscribe(Filter::<Output>::all(), Start::Height(20)).await.unwrap();
    assert_eq!(up_to(&mut outputs, 60).await.0, truth::<Output>(&rig, 20..=60));

    rig.write_env_file("ALL_REPUBLISH_COUNT=1");
    rig.buckets.finished("outputs", 1).await;
    rig.node.grow(10);
    rig.buckets.checkpoint_where("outputs", "moved on", |at| at["first_block"] == 10).await;
    assert_eq!(rig.verify(&[]).await.code, 0);
}

#[tokio::test]
async fn more_than_a_thousand_consumers_fit_also_in_a_bucket_of_the_first_release() {
    let rig = Rig::new(1, &["blocks"]).await;
    let config = serde_json::json!({ "name": "KV_fuel_blocks_0_1", "subjects": ["$KV.fuel_blocks_0_1.>"], "max_msgs_per_subject": 1, "allow_direct": true });
    let _: serde_json::Value =
        rig.buckets.jetstream.request("STREAM.CREATE.KV_fuel_blocks_0_1", &config).await.unwrap();
    let _publisher = rig.running(&[]).await;
    // Only from 2.15 on is there a default to get past.
    let wanted = if nats::version().minor >= 15 { 1_100 } else { 10 };
    let request = serde_json::json!({ "stream_name": "KV_fuel_blocks_0_1", "config": { "ack_policy": "none", "mem_storage": true, "inactive_threshold": 600_000_000_000_u64 } });
    for _ in 0..wanted {
        let created: serde_json::Value = rig
            .buckets
            .jetstream
            .request("CONSUMER.CREATE.KV_fuel_blocks_0_1", &request)
            .await
            .unwrap();
        assert!(created["error"].is_null(), "{created}");
    }
}

#[tokio::test]
async fn a_limit_on_the_messages_of_a_pull_is_kept_to() {
    let nats = Nats::with_config("jetstream { limits { max_request_batch: 5 } }").await;
    let rig = Rig::with(vec![nats], node::chain(1, 60), &["blocks"]).await;
    let _publisher = rig.running(&[]).await;
    let mut created = rig.buckets.client.subscribe("$JS.API.CONSUMER.CREATE.>").await.unwrap();
    rig.buckets.client.flush().await.unwrap();
    assert_eq!(
        connect(&rig).await.read(Filter::<Block>::all(), ..).await.unwrap(),
        truth(&rig, 0..=60)
    );
    created.drain().await.unwrap();
    assert!(futures::StreamExt::count(created).await < 5);
}
