//! `Client::subscribe`.

use std::time::Duration;

use fuelcast::internals::Traffic;
use fuelcast::records::*;
use fuelcast::{ApiVersion, Client, Cursor, Error, Event, Filter, Options, Start};
use futures::{StreamExt, TryStreamExt};

use super::{connect, truth, up_to, withdraw};
use crate::support::buckets::{Stored, height};
use crate::support::nats::Nats;
use crate::support::rig::{Rig, all_streams};
use crate::support::services::is_over_url;
use crate::support::{node, until};

fn saved(cursor: &Cursor) -> Start {
    serde_json::from_str::<Cursor>(&serde_json::to_string(cursor).unwrap()).unwrap().into()
}

#[tokio::test]
async fn every_stream_comes_in_chain_order_from_a_bucket_that_put_has_disordered() {
    async fn check<R: Record + PartialEq + std::fmt::Debug>(rig: &Rig) {
        assert!(!rig.buckets.stored(R::STREAM).await.is_sorted_by_key(Stored::height));
        let mut events =
            connect(rig).await.subscribe(Filter::<R>::all(), Start::First).await.unwrap();
        assert_eq!(up_to(&mut events, 30).await, (truth::<R>(rig, 0..=30), vec![]));
    }
    let rig = Rig::new(30, &all_streams()).await;
    let _publisher = rig.running(&[]).await;
    for stream in &rig.streams {
        rig.plant(stream, [1, 10, 20]).await;
    }
    rig.write_env_file("ALL_REPUBLISH_COUNT=1\nALL_REPUBLISH_STRATEGY=put");
    for stream in &rig.streams {
        rig.buckets.finished(stream, 1).await;
    }
    tokio::join!(
        check::<Block>(&rig),
        check::<Transaction>(&rig),
        check::<Input>(&rig),
        check::<Output>(&rig)
    );
    tokio::join!(
        check::<Receipt>(&rig),
        check::<Log>(&rig),
        check::<Utxo>(&rig),
        check::<Identifier>(&rig)
    );
}

#[tokio::test]
async fn it_passes_from_history_to_live_and_through_a_server_restart() {
    let mut rig = Rig::new(20, &["outputs"]).await;
    let _publisher = rig.running(&[]).await;
    let client = connect(&rig).await;
    let mut from_five = client.subscribe(Filter::<Output>::all(), Start::Height(5)).await.unwrap();
    let mut from_tip = client.subscribe(Filter::<Output>::all(), Start::Tip).await.unwrap();
    let mut records = up_to(&mut from_five, 20).await.0;
    for tip in 21..=26 {
        if tip == 24 {
            rig.nats().stop();
            rig.nats().resume().await;
        }
        rig.node.sim.with_chain(|chain| chain.grow(1, Traffic::Transfers(10)));
        let (new, corrections) = up_to(&mut from_five, tip).await;
        records.extend(new);
        assert_eq!(corrections, []);
    }
    assert_eq!(records, truth::<Output>(&rig, 5..=26));
    assert_eq!(up_to(&mut from_tip, 26).await.0, truth::<Output>(&rig, 21..=26));
}

#[tokio::test]
async fn filters_are_applied_by_the_server_and_progress_comes_without_a_match() {
    let mut chain = node::chain(1, 40);
    chain.grow(1, Traffic::Log(2 << 20));
    let rig = Rig::with(vec![Nats::start().await], chain, &["outputs", "logs"]).await;
    let _publisher = rig.running(&[]).await;
    let client = connect(&rig).await;

    let mut expected = truth::<Output>(&rig, 0..=41);
    let (owner, asset) = (expected[0].owner, expected[0].asset_id.unwrap());
    expected.retain(|output| {
        (output.owner, output.asset_id, output.kind) == (owner, Some(asset), OutputKind::Change)
    });
    let filter = Filter::<Output>::all().owner(owner).asset(asset).kind(OutputKind::Change);
    let mut events = client.subscribe(filter.clone(), Start::First).await.unwrap();
    assert_eq!(up_to(&mut events, 41).await.0, expected);
    let stream = rig.buckets.kv("outputs").await.stream;
    let consumers: Vec<_> = stream.consumers().try_collect().await.unwrap();
    assert!(
        is_over_url()
            || consumers
                .iter()
                .any(|consumer| consumer.config.filter_subject.ends_with(&filter.pattern()))
    );

    let nobody =
        client.subscribe(Filter::<Output>::all().owner(Id([9; 32])), Start::First).await.unwrap();
    assert_eq!(nobody.until(40).try_collect::<Vec<_>>().await.unwrap(), [Event::Progress(40)]);

    let oversized = Filter::<Log>::all().contract(Id::ZERO).status(Status::Success).log_id(U64(77));
    let logs = up_to(&mut client.subscribe(oversized, Start::First).await.unwrap(), 41).await.0;
    assert_eq!(logs, truth::<Log>(&rig, 41..=41));
}

#[tokio::test]
async fn put_corrects_only_what_it_changed_and_a_reorg_takes_back_its_blocks() {
    let rig = Rig::new(30, &["outputs"]).await;
    let _publisher = rig.running(&[]).await;
    let key = rig.buckets.matching("outputs", "1.>").await.remove(2).key;
    rig.buckets.kv("outputs").await.delete(key).await.unwrap();
    let mut events =
        connect(&rig).await.subscribe(Filter::<Output>::all(), Start::First).await.unwrap();
    up_to(&mut events, 30).await;

    rig.write_env_file(
        "ALL_REPUBLISH_COUNT=1\nALL_REPUBLISH_STRATEGY=put\nALL_REPUBLISH_REASON=one was missing",
    );
    rig.buckets.finished("outputs", 1).await;
    let Some(Ok(Event::Correction(wrong))) = events.next().await else { panic!() };
    assert_eq!((wrong.from, wrong.to, &*wrong.reason), (1, 1, "republish: one was missing"));
    assert_eq!(up_to(&mut events, 30).await, (truth(&rig, 1..=1), vec![]));

    rig.write_env_file("ALL_REPUBLISH_COUNT=2\nALL_REPUBLISH_STRATEGY=put");
    rig.buckets.finished("outputs", 2).await;
    rig.node.grow(1);
    assert_eq!(up_to(&mut events, 31).await, (truth(&rig, 31..=31), vec![]));

    rig.node.fork(27, 2);
    assert_eq!(up_to(&mut events, 28).await, (truth(&rig, 27..=28), vec![(27, 31)]));
}

#[tokio::test]
async fn a_subscription_waits_at_a_range_that_is_withdrawn() {
    let rig = Rig::new(30, &["blocks"]).await;
    let _publisher = rig.running(&[]).await;
    let client = connect(&rig).await;
    let mut earlier = client.subscribe(Filter::<Block>::all(), Start::First).await.unwrap();
    up_to(&mut earlier, 30).await;
    withdraw(&rig, "blocks", 10, 15).await;

    let mut events = client.subscribe(Filter::<Block>::all(), Start::First).await.unwrap();
    assert_eq!(up_to(&mut events, 9).await.0, truth::<Block>(&rig, 0..=9));
    assert!(
        matches!(earlier.next().await, Some(Ok(Event::Correction(wrong))) if (wrong.from, wrong.to) == (10, 15))
    );
    let either = futures::future::select(events.next(), earlier.next());
    assert!(tokio::time::timeout(Duration::from_millis(1_200), either).await.is_err());

    rig.node.behave();
    assert_eq!(up_to(&mut events, 30).await, (truth(&rig, 10..=30), vec![]));
    assert_eq!(up_to(&mut earlier, 30).await, (truth(&rig, 10..=15), vec![]));
}

#[tokio::test]
async fn a_cursor_resumes_in_mid_block_and_learns_what_it_missed() {
    let rig = Rig::new(20, &["receipts"]).await;
    let _publisher = rig.running(&[]).await;
    let (client, all) = (connect(&rig).await, Filter::<Receipt>::all);
    let mut events = client.subscribe(all(), Start::First).await.unwrap();
    let first: Vec<_> = (&mut events).take(5).try_collect().await.unwrap();
    let mut events = client.subscribe(all(), saved(events.cursor())).await.unwrap();
    let expected = truth::<Receipt>(&rig, 0..=20);
    assert_eq!(first, expected[..5].iter().cloned().map(Event::Record).collect::<Vec<_>>());
    assert_eq!(
        (up_to(&mut events, 20).await.0, events.cursor().height()),
        (expected[5..].to_vec(), Some(20))
    );

    rig.write_env_file(
        "ALL_REPUBLISH_COUNT=1\nALL_REPUBLISH_START_BLOCK=1\nALL_REPUBLISH_END_BLOCK=4",
    );
    rig.buckets.finished("receipts", 1).await;
    rig.node.fork(19, 4);
    rig.buckets.finished("receipts", 2).await;
    rig.caught_up().await;
    let mut back = client.subscribe(all(), saved(events.cursor())).await.unwrap();
    let replayed = [truth::<Receipt>(&rig, 1..=4), truth(&rig, 19..=22)].concat();
    assert_eq!(up_to(&mut back, 22).await, (replayed, vec![(1, 4), (19, 20)]));

    let other_filter =
        client.subscribe(all().status(Status::Failure), saved(events.cursor())).await;
    assert!(other_filter.unwrap_err().to_string().starts_with("the cursor is for *.*.*"));
}

#[tokio::test]
async fn a_restored_backup_brings_a_correction_even_if_the_publisher_cannot_tell() {
    let all = ["KV_fuel_blocks_0_1", "KV_fuel_checkpoints_0_1", "KV_fuel_changelog_0_1"];
    // The last case has too many restarts for the state to remember, and a fork instead.
    for (buckets, restarts) in [(&all[..1], 1), (&all[..], 1), (&all[..], 12)] {
        let mut rig = Rig::new(10, &["blocks"]).await;
        rig.running(&[]).await.stop().await;
        let backup = rig.nats().back_up(buckets).await;
        rig.node.grow(5);
        rig.running(&[]).await.stop().await;
        let mut events =
            connect(&rig).await.subscribe(Filter::<Block>::all(), Start::Height(3)).await.unwrap();
        up_to(&mut events, 15).await;

        rig.nats().restore(&backup).await;
        if restarts > 1 {
            rig.node.fork(13, 3);
        }
        // Far enough that the restored bucket has used all of the cursor's numbers again.
        for _ in 0..restarts {
            let publisher = rig.running(&[]).await;
            for _ in 0..12 / restarts {
                rig.node.grow(1);
                rig.caught_up().await;
            }
            publisher.stop().await;
        }
        let mut back = connect(&rig)
            .await
            .subscribe(Filter::<Block>::all(), saved(events.cursor()))
            .await
            .unwrap();
        assert_eq!(up_to(&mut back, 27).await, (truth(&rig, 3..=27), vec![(3, 15)]));
    }
}

#[tokio::test]
async fn a_record_behind_the_cursor_is_surfaced_with_no_publisher_running() {
    let rig = Rig::new(20, &["outputs"]).await;
    rig.running(&[]).await.stop().await;
    let mut events =
        connect(&rig).await.subscribe(Filter::<Output>::all(), Start::First).await.unwrap();
    up_to(&mut events, 20).await;

    let key = rig.buckets.matching("outputs", "1.>").await.remove(0).key;
    rig.buckets.kv("outputs").await.put(&key, "{}".into()).await.unwrap();
    let Some(Ok(Event::Correction(wrong))) = events.next().await else { panic!() };
    assert_eq!(
        (wrong.from, wrong.to, &*wrong.reason),
        (height(&key), 1, "a record was written with no changelog entry")
    );
    assert!(
        matches!(events.next().await, Some(Err(Error::NotARecord { key: named, .. })) if named == key)
    );
    assert_eq!(up_to(&mut events, 20).await.0, truth::<Output>(&rig, 1..=1)[1..]);
}

#[tokio::test]
async fn a_record_that_is_replaced_during_a_bounded_read_is_not_left_out() {
    let mut chain = node::chain(1, 0);
    chain.grow(30, Traffic::Log(150 << 10));
    let rig = Rig::with(vec![Nats::start().await], chain, &["logs"]).await;
    rig.running(&[]).await.stop().await;
    let mut events =
        connect(&rig).await.subscribe(Filter::<Log>::all(), Start::First).await.unwrap().until(30);
    events.next().await.unwrap().unwrap();

    let Stored { key, value, .. } = rig.buckets.matching("logs", "29.>").await.remove(0);
    rig.buckets.kv("logs").await.put(key, value.unwrap().into()).await.unwrap();
    let rest: Vec<Event<Log>> = events.try_collect().await.unwrap();
    assert!(rest.contains(&Event::Record(truth(&rig, 29..=29).remove(0))));
}

#[tokio::test]
async fn a_damaged_oversized_value_is_an_error_and_is_tried_again() {
    let mut chain = node::chain(1, 2);
    chain.grow(1, Traffic::Log(600 << 10));
    let rig = Rig::with(vec![Nats::start().await], chain, &["logs"]).await;
    rig.running(&[]).await.stop().await;
    let stub: serde_json::Value =
        serde_json::from_str(&rig.buckets.matching("logs", "3.>").await.remove(0).value.unwrap())
            .unwrap();
    let objects = rig.buckets.jetstream.get_object_store("fuel_overflow_0_1").await.unwrap();
    objects.put(stub["overflow"]["object"].as_str().unwrap(), &mut &b"{}"[..]).await.unwrap();

    let mut events =
        connect(&rig).await.subscribe(Filter::<Log>::all(), Start::First).await.unwrap();
    assert_eq!(up_to(&mut events, 2).await.0, truth::<Log>(&rig, 0..=2));
    assert!(matches!(events.next().await, Some(Err(Error::DamagedValue { .. }))));
    assert_eq!(rig.verify(&["--repair"]).await.code, 0);
    assert_eq!(up_to(&mut events, 3).await, (truth(&rig, 3..=3), vec![]));
}

#[tokio::test]
async fn what_cannot_be_subscribed_to_says_why() {
    let rig = Rig::new(20, &["blocks"]).await;
    let _publisher = rig.running(&[("START_BLOCK", "7")]).await;
    let too_low =
        connect(&rig).await.subscribe(Filter::<Block>::all(), Start::Height(6)).await.unwrap_err();
    assert_eq!(too_low.to_string(), "fuel_blocks_0_1 has no block 6: its lowest height is 7");

    let other = Options::default()
        .api_version("0.2".parse().unwrap())
        .bucket_prefix("test")
        .connect(&rig.servers[0].url())
        .await
        .unwrap();
    let unpublished = other.subscribe(Filter::<Block>::all(), Start::Tip).await.unwrap_err();
    assert!(
        matches!(unpublished, Error::NotPublished { bucket, .. } if bucket == "test_blocks_0_2")
    );
    assert_eq!(connect(&rig).await.api_version(), ApiVersion::CURRENT);
    assert!(
        matches!(Client::connect("ftp://a:secret@b").await, Err(Error::Invalid { reason, .. }) if !reason.contains("secret"))
    );
    assert!(Options::default().bucket_prefix("a.>").connect(&rig.servers[0].url()).await.is_err());
}

#[tokio::test]
async fn a_slow_consumer_is_sent_only_a_bounded_part() {
    let mut chain = node::chain(1, 0);
    chain.grow(60, Traffic::Log(150 << 10));
    let rig = Rig::with(vec![Nats::start().await], chain, &["logs"]).await;
    let _publisher = rig.running(&[]).await;
    let mut events =
        connect(&rig).await.subscribe(Filter::<Log>::all(), Start::First).await.unwrap();
    events.next().await.unwrap().unwrap();

    // Over a URL the consumer is the service's, which reads ahead by as much as the sockets hold.
    if !is_over_url() {
        let stream = rig.buckets.kv("logs").await.stream;
        let consumer =
            until("its consumer", async || stream.consumers().try_next().await.unwrap()).await;
        assert!(consumer.delivered.consumer_sequence < 15, "{consumer:?}");
    }
    assert_eq!(up_to(&mut events, 60).await.0.len(), 59);
}

#[tokio::test]
async fn a_mirror_stops_before_a_value_that_is_no_record() {
    struct Heights(Vec<u32>);
    impl fuelcast::Mirror<Block> for Heights {
        type Error = Error;
        async fn apply(&mut self, height: u32, _: Vec<Block>) -> Result<(), Error> {
            self.0.push(height);
            Ok(())
        }
        async fn undo(&mut self, _: &fuelcast::Correction) -> Result<(), Error> {
            unreachable!()
        }
        async fn commit(&mut self, _: &fuelcast::Cursor) -> Result<(), Error> {
            Ok(())
        }
    }
    let rig = Rig::new(5, &["blocks"]).await;
    let _publisher = rig.running(&[]).await;
    rig.buckets.kv("blocks").await.put("3", "{}".into()).await.unwrap();
    let (client, mut heights) = (connect(&rig).await, Heights(Vec::new()));
    for (last, is_ok) in [(2, true), (5, false)] {
        let blocks = client.subscribe(Filter::<Block>::all(), Start::First).await.unwrap();
        let ended = blocks.until(last).mirror_into(&mut heights).await;
        assert!(
            matches!((&ended, is_ok), (Ok(()), true) | (Err(Error::NotARecord { .. }), false)),
            "{ended:?}"
        );
        assert_eq!(heights.0, [0, 1, 2]);
    }
}
