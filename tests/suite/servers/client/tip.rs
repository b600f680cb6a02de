//! At the tip, blocks are pushed.

use std::sync::atomic::Ordering::Relaxed;

use fuelcast::records::{AnyRecord, Output, OutputKind};
use fuelcast::{Error, Filter, Options, Start, Subscription};
use futures::StreamExt;

use super::queries::{of_owners, owned, wallets};
use super::{truth, up_to};
use crate::support::rig::Rig;
use crate::support::{PATIENCE, nats, until_true};

/// A subscriber with a connection of its own, so that its requests can be counted.
struct Subscriber<R> {
    connection: fuelcast::async_nats::Client,
    events: Subscription<R>,
    records: Vec<R>,
}

impl<R> Subscriber<R> {
    async fn of(rig: &Rig, open: impl AsyncFnOnce(fuelcast::Client) -> Subscription<R>) -> Self {
        let connection = fuelcast::async_nats::connect(rig.servers[0].url()).await.unwrap();
        let client = Options::default().connect_over(connection.clone()).await.unwrap();
        Self { connection, events: open(client).await, records: Vec::new() }
    }

    /// Takes new blocks one by one, until ten in a row have cost less than a request each.
    async fn settle(&mut self, rig: &Rig) {
        let sent = |it: &Self| it.connection.statistics().out_messages.load(Relaxed);
        let is_pushed = async || {
            let before = sent(self);
            for _ in 0..10 {
                rig.node.grow(1);
                let (records, corrections) = up_to(&mut self.events, rig.node.tip()).await;
                assert_eq!(corrections, []);
                self.records.extend(records);
            }
            sent(self) - before < 10
        };
        until_true("ten blocks for few requests", is_pushed).await;
    }
}

async fn has_one_consumer(rig: &Rig, stream: &str) {
    let bucket = rig.buckets.kv(stream).await.stream;
    let is_one = async || bucket.get_info().await.unwrap().state.consumer_count == 1;
    until_true("one consumer", is_one).await;
}

fn filters_are_pushed() -> bool {
    nats::version() >= semver::Version::new(2, 10, 0)
}

#[tokio::test]
async fn a_subscriber_takes_one_consumer_and_asks_only_when_a_job_or_a_restart_shows() {
    let rig = Rig::new(10, &["outputs"]).await;
    let publisher = rig.running(&[]).await;
    let all = Filter::<Output>::all();
    let open = async |client: fuelcast::Client| client.subscribe(all, Start::First).await.unwrap();
    let mut subscriber = Subscriber::of(&rig, open).await;
    subscriber.settle(&rig).await;
    has_one_consumer(&rig, "outputs").await;

    let (fork, tip) = (rig.node.tip() - 1, rig.node.tip());
    rig.node.fork(fork, 4);
    let (records, corrections) = up_to(&mut subscriber.events, rig.node.tip()).await;
    assert_eq!(corrections.first(), Some(&(fork, tip)));
    subscriber.records.retain(|record| record.height < fork);
    subscriber.records.extend(records);
    subscriber.settle(&rig).await;

    publisher.stop().await;
    let _successor = rig.running(&[]).await;
    subscriber.settle(&rig).await;
    assert!(subscriber.records == truth::<Output>(&rig, 0..=rig.node.tip()));
}

#[tokio::test]
async fn a_subscriber_that_the_window_has_passed_is_told() {
    let rig = Rig::new(10, &["outputs"]).await;
    let _publisher = rig.running(&[("RETENTION_BLOCKS", "20")]).await;
    let all = Filter::<Output>::all();
    let open = async |client: fuelcast::Client| client.subscribe(all, Start::Tip).await.unwrap();
    let mut subscriber = Subscriber::of(&rig, open).await;
    subscriber.settle(&rig).await;
    let next = rig.node.tip() + 1;
    let has_expired = async || {
        rig.node.grow(1);
        rig.caught_up().await;
        rig.buckets.checkpoint("outputs").await["first_block"].as_u64() > Some(next.into())
    };
    until_true("retention", has_expired).await;
    let event = tokio::time::timeout(PATIENCE, subscriber.events.next()).await.unwrap();
    assert!(matches!(event, Some(Err(Error::BelowFirstBlock { .. }))), "{event:?}");
}

#[tokio::test]
async fn a_filter_is_pushed_too() {
    if !filters_are_pushed() {
        return;
    }
    let rig = Rig::new(10, &["outputs"]).await;
    let _publisher = rig.running(&[]).await;
    let filter = Filter::<Output>::all().kind(OutputKind::Change);
    let open =
        async |client: fuelcast::Client| client.subscribe(filter, Start::First).await.unwrap();
    let mut subscriber = Subscriber::of(&rig, open).await;
    subscriber.settle(&rig).await;
    has_one_consumer(&rig, "outputs").await;
    let mut expected = truth::<Output>(&rig, 0..=rig.node.tip());
    expected.retain(|output| output.kind == OutputKind::Change);
    assert!(subscriber.records == expected);
}

#[tokio::test]
async fn several_streams_are_pushed_as_whole_blocks() {
    let rig = Rig::new(10, &["transactions", "inputs", "outputs"]).await;
    let _publisher = rig.running(&[]).await;
    let owners = wallets(&rig);
    let open = async |client: fuelcast::Client| {
        client.follow(&of_owners(&owners), Start::First).await.unwrap()
    };
    let mut subscriber = Subscriber::<AnyRecord>::of(&rig, open).await;
    subscriber.settle(&rig).await;
    assert!(subscriber.records == owned(&rig, &owners));
}
