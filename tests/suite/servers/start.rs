//! What is refused at the start, and where a stream starts.

use async_nats::jetstream::stream;
use serde_json::json;

use crate::support::nats::Nats;
use crate::support::node::{self, Fault};
use crate::support::process::Process;
use crate::support::rig::Rig;

#[tokio::test]
async fn bad_settings_exit_2_and_name_every_problem() {
    let rig = Rig::new(1, &["blocks"]).await;
    let ended = rig
        .run(&[("BLOCK_REPUBLISH_COUNT", "1"), ("ALL_REPUBLISH_STRATEGY", "fast")])
        .ended()
        .await;
    ended.assert_refused(&[
        "Did you mean BLOCKS_REPUBLISH_COUNT?",
        "ALL_REPUBLISH_STRATEGY=fast",
        "put (or availability)",
    ]);
    rig.run(&[("FUEL_NODE_URL", "")]).ended().await.assert_refused(&["FUEL_NODE_URL is not set"]);
    Process::start(&["publish"], &[]).ended().await.assert_refused(&["unrecognized subcommand"]);
}

#[tokio::test]
async fn a_server_that_cannot_keep_the_promises_is_refused() {
    let rig = Rig::with(
        vec![Nats::with_config("max_payload: 256KB").await],
        node::chain(1, 1),
        &["blocks"],
    )
    .await;
    rig.run(&[]).ended().await.assert_refused(&["max_payload is 262144"]);

    let rig = Rig::new(1, &["blocks"]).await;
    rig.run(&[("NATS_REPLICAS", "3")]).ended().await.assert_refused(&["NATS_REPLICAS=3"]);
}

#[tokio::test]
async fn credentials_in_the_url_are_used_and_never_shown() {
    let rig = Rig::new(3, &["blocks"]).await;
    let guarded =
        Nats::with_config("authorization { user: fuel, password: \"p@ss-secret\" }").await;
    let url = |password: &str| guarded.url().replace("://", &format!("://fuel:{password}@"));
    let refused = rig.run(&[("NATS_URL", &url("wrong-secret"))]).ended().await;
    refused.assert_refused(&["credentials"]);

    let publisher = rig.run(&[("NATS_URL", &url("p%40ss-secret"))]);
    publisher.logs("starting at block 0").await;
    assert!(!(publisher.stop().await + &refused.stderr).contains("secret"));
}

#[tokio::test]
async fn a_bucket_made_by_hand_is_used_if_it_is_fit() {
    let rig = Rig::new(3, &["blocks"]).await;
    for (stream, history) in [("blocks", 1), ("logs", 5)] {
        let config = stream::Config {
            name: format!("KV_fuel_{stream}_0_1"),
            subjects: vec![format!("$KV.fuel_{stream}_0_1.>")],
            max_messages_per_subject: history,
            ..Default::default()
        };
        rig.buckets.jetstream.create_stream(config).await.unwrap();
    }
    rig.run(&[("STREAMS", "logs")]).ended().await.assert_refused(&["KV_fuel_logs_0_1", "history"]);
    let _publisher = rig.run(&[]);
    rig.assert_exact().await;
}

#[tokio::test]
async fn a_newer_format_is_left_alone() {
    let rig = Rig::new(3, &["blocks"]).await;
    rig.running(&[]).await.stop().await;
    let mut checkpoint = rig.buckets.checkpoint("blocks").await;
    checkpoint["format"] = 4.into();
    rig.buckets
        .kv("checkpoints")
        .await
        .put("last_published.blocks", checkpoint.to_string().into())
        .await
        .unwrap();
    rig.run(&[]).ended().await.assert_refused(&["format 4"]);

    // Mere damage is mended from the state in the data bucket.
    rig.buckets.kv("checkpoints").await.put("last_published.blocks", "junk".into()).await.unwrap();
    let _publisher = rig.running(&[]).await;
}

#[tokio::test]
async fn a_first_start_far_behind_is_refused_with_its_cost() {
    let rig = Rig::new(3, &["blocks"]).await;
    rig.node.misbehave(|_| {
        Some(Fault::Edit(|reply| {
            reply["data"]["chain"]["latestBlock"]["height"] = "40000000".into()
        }))
    });
    rig.run(&[]).ended().await.assert_refused(&[
        "40000000 blocks behind",
        "GiB of memory",
        "START_BLOCK",
        "RETENTION_BLOCKS",
    ]);
    assert_eq!(rig.buckets.last_sequence("blocks").await, 0);

    let _publisher = rig.run(&[("START_BLOCK", "0")]);
    let at = rig.buckets.checkpoint_where("blocks", "at 3", |at| at["block_number"] == 3).await;
    assert_eq!(at["catching_up"], true);
}

#[tokio::test]
async fn an_empty_stream_starts_where_the_settings_say() {
    let mut rig = Rig::new(30, &["blocks"]).await;
    rig.node.sim.with_chain(|chain| chain.serve_from(4));
    rig.run(&[("START_BLOCK", "2")])
        .ended()
        .await
        .assert_refused(&["START_BLOCK=2", "Use 4 or more"]);
    let mistaken = rig.run(&[("START_BLOCK", "3000")]);
    mistaken.logs("starting at block 3000").await;
    mistaken.stop().await;

    let cases = [
        ("blocks", ("START_BLOCK", "latest"), 30),
        ("transactions", ("RETENTION_BLOCKS", "10"), 21),
        ("outputs", ("START_BLOCK", ""), 4),
    ];
    for (stream, setting, first_block) in cases {
        rig.streams = vec![stream];
        rig.running(&[setting]).await.stop().await;
        assert_eq!(rig.buckets.checkpoint(stream).await["first_block"], json!(first_block));
        rig.assert_exact().await;
    }
}
