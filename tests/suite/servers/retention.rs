//! `RETENTION_BLOCKS`.

use fuelcast::internals::Traffic;
use fuelcast::records::{Block, Output};
use fuelcast::{Error, Filter, Start};
use futures::StreamExt;
use serde_json::json;

use super::client::{connect, truth, up_to};
use crate::support::nats::Nats;
use crate::support::node;
use crate::support::rig::Rig;
use crate::support::until_true;

/// Waits until nothing below `first_block` is left, markers included, and asserts that the rest is whole.
async fn assert_kept_from(rig: &Rig, first_block: u32) {
    for stream in &rig.streams {
        rig.buckets
            .checkpoint_where(stream, &format!("from {first_block}"), |at| {
                at["first_block"] == first_block
            })
            .await;
        let is_clean = async || {
            rig.buckets.stored(stream).await.iter().all(|stored| stored.height() >= first_block)
        };
        until_true(&format!("nothing of {stream} below {first_block}"), is_clean).await;
    }
    rig.assert_exact().await;
    assert_eq!(rig.verify(&[]).await.code, 0);
}

#[tokio::test]
async fn old_blocks_go_with_their_objects_and_positions_and_no_loss_is_seen() {
    let mut chain = node::chain(1, 5);
    chain.grow(1, Traffic::Log(400_000));
    chain.grow(1_040, Traffic::Transfers(0));
    chain.grow(1, Traffic::Log(400_000));
    let rig = Rig::with(vec![Nats::start().await], chain, &["blocks", "logs"]).await;
    rig.running(&[]).await.stop().await;
    let generation = rig.buckets.checkpoint("blocks").await["generation"].clone();
    let overflow = rig.buckets.jetstream.get_stream("OBJ_fuel_overflow_0_1").await.unwrap();
    let messages_of_one = overflow.cached_info().state.messages / 2;

    let publisher = rig.run(&[("RETENTION_BLOCKS", "20")]);
    assert_kept_from(&rig, 1_028).await;
    until_true("one object", async || {
        overflow.get_info().await.unwrap().state.messages == messages_of_one
    })
    .await;
    rig.node.grow(25);
    assert_kept_from(&rig, 1_053).await;
    until_true("no object", async || overflow.get_info().await.unwrap().state.messages == 0).await;

    let positions = rig.buckets.matching("checkpoints", "position.blocks.*").await;
    assert_eq!(
        positions.iter().map(|stored| &stored.key).collect::<Vec<_>>(),
        ["position.blocks.1053"]
    );
    assert_eq!(
        rig.buckets.json("checkpoints", "position.blocks.1053").await.unwrap()["sequence"],
        rig.buckets.stored("blocks").await[0].revision
    );
    let data = rig.buckets.kv("blocks").await.stream.get_info().await.unwrap();
    assert!(data.state.messages < 20 + 10, "{:?}", data.state);

    publisher.kill();
    rig.node.fork(1_060, 20);
    let _publisher = rig.run(&[("RETENTION_BLOCKS", "20")]);
    assert_kept_from(&rig, 1_060).await;
    let at = rig.buckets.checkpoint("blocks").await;
    assert_eq!((&at["generation"], &at["changelog"]), (&generation, &json!(1)));
}

#[tokio::test]
async fn what_a_job_wrote_later_goes_too_and_a_republish_is_clamped() {
    let rig = Rig::new(40, &["outputs"]).await;
    let publisher = rig.running(&[("RETENTION_BLOCKS", "30")]).await;
    rig.plant("outputs", [12, 14, 16]).await;
    rig.write_env_file("OUTPUTS_REPUBLISH_COUNT=1\nOUTPUTS_REPUBLISH_START_BLOCK=0\nOUTPUTS_REPUBLISH_END_BLOCK=20");
    assert_eq!(rig.buckets.finished("outputs", 1).await["from"], 11);
    publisher.logs("clamped to the blocks that the stream has (11 to 40)").await;
    assert!(rig.buckets.stored("outputs").await.iter().any(|stored| stored.value.is_none()));

    rig.node.grow(7);
    assert_kept_from(&rig, 18).await;
    rig.node.grow(7);
    assert_kept_from(&rig, 25).await;
    assert_eq!(rig.buckets.changelog("outputs").await.len(), 1);
}

#[tokio::test]
async fn a_subscriber_that_keeps_up_is_undisturbed_and_one_that_does_not_is_told() {
    let rig = Rig::new(20, &["outputs"]).await;
    let _publisher = rig.running(&[("RETENTION_BLOCKS", "10")]).await;
    let client = connect(&rig).await;
    let subscribe = async |start| client.subscribe(Filter::<Output>::all(), start).await.unwrap();
    let (mut quick, mut slow, mut late) = (
        subscribe(Start::First).await,
        subscribe(Start::Height(11)).await,
        subscribe(Start::First).await,
    );
    assert_eq!(up_to(&mut quick, 20).await, (truth(&rig, 11..=20), vec![]));
    rig.node.grow(8);
    assert_kept_from(&rig, 19).await;
    assert_eq!(up_to(&mut quick, 28).await, (truth(&rig, 21..=28), vec![]));
    assert_eq!(up_to(&mut late, 28).await, (truth(&rig, 19..=28), vec![]));
    assert!(matches!(
        slow.next().await,
        Some(Err(Error::BelowFirstBlock { height: 11, first_block: 19, .. }))
    ));

    rig.write_env_file("OUTPUTS_REPUBLISH_COUNT=1");
    rig.buckets.finished("outputs", 1).await;
    rig.node.grow(3);
    assert_eq!(up_to(&mut quick, 31).await, (truth(&rig, 19..=31), vec![(19, 28)]));
}

#[tokio::test]
async fn a_fork_below_what_is_kept_and_a_strangers_purge_are_both_mended() {
    let rig = Rig::new(30, &["blocks"]).await;
    let _publisher = rig.running(&[("RETENTION_BLOCKS", "5")]).await;
    rig.node.grow(4);
    assert_kept_from(&rig, 30).await;
    rig.node.fork(20, 20);
    assert_kept_from(&rig, 35).await;

    rig.buckets.kv("blocks").await.stream.purge().await.unwrap();
    assert_eq!(rig.buckets.finished("blocks", 2).await["cause"], "repair");
    assert_eq!(
        connect(&rig).await.read(Filter::<Block>::all(), ..).await.unwrap(),
        truth(&rig, 35..=39)
    );
}

#[tokio::test]
async fn a_bucket_that_forbids_deleting_is_purged_key_by_key() {
    let rig = Rig::new(20, &["blocks"]).await;
    for bucket in ["blocks", "checkpoints"] {
        let config = async_nats::jetstream::stream::Config {
            name: format!("KV_fuel_{bucket}_0_1"),
            subjects: vec![format!("$KV.fuel_{bucket}_0_1.>")],
            max_messages_per_subject: 1,
            deny_delete: true,
            ..Default::default()
        };
        rig.buckets.jetstream.create_stream(config).await.unwrap();
    }
    let publisher = rig.running(&[]).await;
    rig.write_env_file("BLOCKS_REPUBLISH_COUNT=1\nBLOCKS_REPUBLISH_END_BLOCK=5");
    rig.buckets.finished("blocks", 1).await;
    publisher.stop().await;
    let _publisher = rig.run(&[("RETENTION_BLOCKS", "10")]);
    assert_kept_from(&rig, 11).await;
    assert_eq!(rig.buckets.matching("checkpoints", "position.blocks.*").await.len(), 1);
}
