//! Records that something else removes, and markers that an operator clears away.

use fuelcast::records::Output;
use fuelcast::{Error, Filter, Start};

use super::client::{connect, truth, up_to};
use crate::support::buckets::Stored;
use crate::support::rig::Rig;
use crate::support::until_true;

async fn remove(rig: &Rig, which: impl Fn(&Stored) -> bool) -> usize {
    let (kv, stored) = (rig.buckets.kv("outputs").await, rig.buckets.stored("outputs").await);
    for message in stored.iter().filter(|message| which(message)) {
        kv.stream.delete_message(message.revision).await.unwrap();
    }
    stored.iter().filter(|message| which(message)).count()
}

#[tokio::test]
async fn readers_say_that_data_was_lost_until_a_purge_by_subject_is_repaired() {
    let rig = Rig::new(60, &["outputs"]).await;
    rig.running(&[]).await.stop().await;
    let key = rig.expected("outputs", 0).into_keys().next().unwrap();
    let stream = rig.buckets.kv("outputs").await.stream;
    let purged =
        stream.purge().filter("$KV.fuel_outputs_0_1.*.*.*.*.variable.>").await.unwrap().purged;
    assert!((1..rig.expected("outputs", 0).len() as u64 / 3).contains(&purged));
    let client = connect(&rig).await;
    assert!(matches!(
        client.subscribe(Filter::<Output>::all(), Start::First).await,
        Err(Error::DataLost { .. })
    ));
    rig.command(&["get", "outputs", &key]).await.assert_refused(&["has lost data"]);

    rig.node.go_down();
    let _publisher = rig.run(&[]);
    rig.buckets.checkpoint_where("outputs", "mending", |at| !at["republish"].is_null()).await;
    rig.command(&["get", "outputs", &key])
        .await
        .assert_refused(&["has lost data and is republishing"]);
    let mut outputs = client.subscribe(Filter::<Output>::all(), Start::First).await.unwrap();
    rig.node.behave();
    assert_eq!(up_to(&mut outputs, 60).await.0, truth::<Output>(&rig, 0..=60));
    assert_eq!(rig.buckets.finished("outputs", 1).await["written"], purged);
}

#[tokio::test]
async fn one_lost_record_is_noticed_among_markers_and_clearing_those_sets_nothing_off() {
    let rig = Rig::new(60, &["outputs"]).await;
    let publisher = rig.running(&[]).await;
    rig.node.fork(10, 2);
    rig.buckets.finished("outputs", 1).await;
    let last = rig.buckets.contents("outputs").await.into_keys().last().unwrap();
    remove(&rig, |message| message.key == last).await;
    assert_eq!(rig.buckets.finished("outputs", 2).await["written"], 1);

    // Most of the bucket.
    assert!(
        remove(&rig, |message| message.value.is_none()).await > rig.expected("outputs", 0).len()
    );
    rig.node.grow(1);
    rig.caught_up().await;
    until_true("the markers to be counted", async || {
        rig.node.grow(1);
        rig.buckets.state("outputs").await["live"]["markers"].is_null()
    })
    .await;
    rig.assert_exact().await;
    assert_eq!(publisher.metric("errors_total", &["cause=\"loss\""]).await, Some(1.0));
}
