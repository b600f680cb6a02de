//! One suite that holds the simulation's store and real NATS to the same behaviour.

use std::sync::Arc;

use bytes::Bytes;
use fuelcast::internals::{
    Api, Buckets, ByHeight, Detail, Entry, Kind, Message, NatsReader, NatsStore, Runs,
    SharedBucket, Span, StoreError, StreamReader, StreamStore, Writer, height_of,
};
use fuelcast::{ApiVersion, HeightRange};
use futures::{FutureExt, StreamExt, TryStreamExt};

use crate::simulation::store::{MemoryStore, Server};
use crate::support::nats::Nats;

type Store = Arc<dyn StreamStore>;

macro_rules! on_both_stores {
    ($($case:ident),* $(,)?) => {
        mod in_memory {
            use super::*;
            $(#[tokio::test(start_paused = true)]
            async fn $case() {
                let server = Server::new(fastrand::Rng::with_seed(1));
                super::$case(Arc::new(MemoryStore::new(&server, "test"))).await;
            })*
        }
        mod on_nats {
            use super::*;
            $(#[tokio::test]
            async fn $case() {
                let nats = Nats::start().await;
                let api = Api::connect(&[nats.url().parse().unwrap()], &Default::default()).await.unwrap();
                let buckets = Buckets { prefix: "fuel".into(), version: ApiVersion::CURRENT };
                super::$case(Arc::new(NatsStore::new(NatsReader::new(api, buckets, "test"), fuelcast::internals::BucketOptions { replicas: 1, max_bytes: None }))).await;
            })*
        }
    };
}

on_both_stores!(
    buckets_are_missing_until_prepared,
    a_key_keeps_only_its_last_message,
    a_write_lands_only_in_its_slot_but_the_next_may_fit_again,
    a_fence_shuts_out_every_write_in_flight,
    entries_compare_and_set,
    removals_take_what_is_named_and_leave_no_marker,
    objects_are_stored_listed_and_deleted,
    long_reads_leave_nothing_out,
    scattered_records_are_read_by_height,
);

async fn write(store: &Store, messages: impl IntoIterator<Item = (Kind, String, Bytes)>) {
    store.prepare().await.unwrap();
    let mut pipe = store.pipe().await.unwrap();
    for (sequence, (kind, name, value)) in (store.span().await.unwrap().last + 1..).zip(messages) {
        pipe.send(sequence, kind, &name, value).await.unwrap();
        assert_eq!(pipe.acknowledged().await.unwrap(), sequence);
    }
}

fn record(key: impl ToString, value: impl Into<Bytes>) -> (Kind, String, Bytes) {
    (Kind::Record, key.to_string(), value.into())
}

async fn buckets_are_missing_until_prepared(store: Store) {
    assert!(matches!(store.span().await, Err(StoreError::NoBucket(_))));
    assert!(matches!(
        store.entry(SharedBucket::Changelog, "a").await,
        Err(StoreError::NoBucket(_))
    ));
    store.prepare().await.unwrap();
    store.prepare().await.unwrap();
    assert_eq!(store.span().await.unwrap(), Span { first: 1, last: 0, messages: 0 });
    assert_eq!(store.next_message(1).await.unwrap(), None);
}

async fn a_key_keeps_only_its_last_message(store: Store) {
    let (marker, control) =
        ((Kind::Marker, "2".into(), Bytes::new()), (Kind::Control, "1".into(), "c".into()));
    write(&store, [record(1, "old"), record(2, "x"), control, record(1, "new"), marker]).await;
    let message = |sequence, kind, name: &str, value: &'static str| Message {
        sequence,
        kind,
        name: name.into(),
        value: value.into(),
    };
    let left = [
        message(3, Kind::Control, "1", "c"),
        message(4, Kind::Record, "1", "new"),
        message(5, Kind::Marker, "2", ""),
    ];

    assert_eq!(store.span().await.unwrap(), Span { first: 3, last: 5, messages: 3 });
    for last in [5, 500] {
        assert_eq!(
            store.messages(1..=last, Detail::Values).try_collect::<Vec<_>>().await.unwrap(),
            left
        );
    }
    assert_eq!(store.next_message(1).await.unwrap().as_ref(), Some(&left[0]));
    assert_eq!(store.control("1").await.unwrap().as_ref(), Some(&left[0]));
    assert_eq!(store.record("1").await.unwrap().as_ref(), Some(&left[1]));
    assert_eq!(store.record("2").await.unwrap().as_ref(), Some(&left[2]));
    assert_eq!(
        (store.record("3").await.unwrap(), store.next_message(6).await.unwrap()),
        (None, None)
    );

    store.purge_key("1").await.unwrap();
    assert_eq!((store.record("1").await.unwrap(), store.span().await.unwrap().messages), (None, 2));
}

async fn a_write_lands_only_in_its_slot_but_the_next_may_fit_again(store: Store) {
    write(&store, [record(1, "mine"), record(2, "a rival's")]).await;
    let mut pipe = store.pipe().await.unwrap();
    for sequence in [2, 3, 5] {
        pipe.send(sequence, Kind::Record, &sequence.to_string(), "late".into()).await.unwrap();
    }
    assert!(matches!(pipe.acknowledged().await, Err(StoreError::Conflict(_))));
    assert_eq!(pipe.acknowledged().await.unwrap(), 3);
    assert!(matches!(pipe.acknowledged().await, Err(StoreError::Conflict(_))));
    assert_eq!(store.record("2").await.unwrap().unwrap().value, "a rival's");
}

async fn a_fence_shuts_out_every_write_in_flight(store: Store) {
    store.prepare().await.unwrap();
    let mut old = Writer::after(&*store, 0).await.unwrap();
    old.fence().await.unwrap();
    let mut new = Writer::after(&*store, old.last_sequence()).await.unwrap();
    new.fence().await.unwrap();

    let mut sent = 0;
    while old.send(Kind::Record, &sent.to_string(), "late".into()).await.is_ok() {
        sent += 1;
    }
    assert_eq!(sent, store.max_writes_in_flight());
    new.send(Kind::Record, "new", Bytes::new()).await.unwrap();
    new.flush().await.unwrap();
    let left: Vec<Message> =
        store.messages(1..=u64::MAX - 1, Detail::Keys).try_collect().await.unwrap();
    assert_eq!(left.iter().map(|message| &*message.name).collect::<Vec<_>>(), ["fence", "new"]);
}

async fn entries_compare_and_set(store: Store) {
    store.prepare().await.unwrap();
    let set = async |key, value: &'static str, expected| {
        store.set(SharedBucket::Checkpoints, key, value.into(), expected).await
    };
    assert_eq!(store.entry(SharedBucket::Checkpoints, "a").await.unwrap(), Entry::default());
    let first = set("a", "1", Some(0)).await.unwrap();
    set("b", "other", None).await.unwrap();
    assert!(matches!(set("a", "2", Some(0)).await, Err(StoreError::Conflict(_))));
    assert!(matches!(set("c", "2", Some(first)).await, Err(StoreError::Conflict(_))));
    let second = set("a", "3", Some(first)).await.unwrap();
    assert!(matches!(set("a", "4", Some(first)).await, Err(StoreError::Conflict(_))));
    assert_eq!(
        store.entry(SharedBucket::Checkpoints, "a").await.unwrap(),
        Entry { kv_revision: second, value: Some("3".into()) }
    );
    assert_eq!(store.entry(SharedBucket::Changelog, "a").await.unwrap(), Entry::default());
}

async fn removals_take_what_is_named_and_leave_no_marker(store: Store) {
    write(&store, (1..=6).map(|key| record(key, "value"))).await;
    let message = async |key| store.record(key).await.unwrap();
    let (third, fifth) = (message("3").await.unwrap(), message("5").await.unwrap());
    store.purge_below(1).await.unwrap();
    assert!(message("1").await.is_some());

    store.purge_below(third.sequence).await.unwrap();
    store.erase(&fifth).await.unwrap();
    store.erase(&fifth).await.unwrap();
    store.purge_key("*").await.unwrap();
    let left = store.messages(1..=u64::MAX - 1, Detail::Keys).map_ok(|message| message.name);
    assert_eq!(left.try_collect::<Vec<_>>().await.unwrap(), ["3", "4", "6"]);

    store.set(SharedBucket::Checkpoints, "position", "{}".into(), None).await.unwrap();
    for _ in 0..2 {
        store.unset(SharedBucket::Checkpoints, "position").await.unwrap();
        assert_eq!(
            store.entry(SharedBucket::Checkpoints, "position").await.unwrap(),
            Entry::default()
        );
    }
}

async fn objects_are_stored_listed_and_deleted(store: Store) {
    store.prepare().await.unwrap();
    let large = Bytes::from((0..300_000u32).flat_map(u32::to_le_bytes).collect::<Vec<_>>());
    let first = store.put_object("test.1.a", large.clone()).await.unwrap();
    let second = store.put_object("test.22.b", "small".into()).await.unwrap();
    assert_eq!(store.object("test.1.a").await.unwrap(), Some(large));
    assert_eq!(store.object_sequence("test.22.b").await.unwrap(), Some(second));
    assert_eq!(store.next_object(1).await.unwrap(), Some((first, "test.1.a".into())));

    store.delete_object("test.1.a", first).await.unwrap();
    assert_eq!(
        (store.object("test.1.a").await.unwrap(), store.object_sequence("test.1.a").await.unwrap()),
        (None, None)
    );
    assert_eq!(store.next_object(1).await.unwrap(), Some((second, "test.22.b".into())));
    assert_eq!(store.next_object(second + 1).await.unwrap(), None);

    // A deletion that lands late spares the object that was stored again.
    store.put_object("test.1.a", "again".into()).await.unwrap();
    store.delete_object("test.1.a", first).await.unwrap();
    assert_eq!(store.object("test.1.a").await.unwrap(), Some("again".into()));
}

async fn long_reads_leave_nothing_out(store: Store) {
    let size = |key: u64| if key.is_multiple_of(100) { 500 << 10 } else { 10 };
    write(&store, (1..=1_500).map(|key| record(key, vec![b'x'; size(key)]))).await;
    let read: Vec<Message> = store.messages(7..=1_490, Detail::Values).try_collect().await.unwrap();
    assert!(
        read.iter()
            .map(|message| (message.sequence, message.value.len()))
            .eq((7..=1_490).map(|key| (key, size(key))))
    );
    let keys: Vec<Message> = store.messages(1..=2_000, Detail::Keys).try_collect().await.unwrap();
    assert!(
        keys.iter().map(|message| message.name.clone()).eq((1..=1_500).map(|key| key.to_string()))
    );
}

/// A store with keys such as `507.7`, whose first token is their sequence.
async fn large_store(keys: u64) -> (Nats, Api, NatsStore) {
    let nats = Nats::start().await;
    let api = Api::connect(&[nats.url().parse().unwrap()], &Default::default()).await.unwrap();
    let buckets = Buckets { prefix: "fuel".into(), version: ApiVersion::CURRENT };
    let options = fuelcast::internals::BucketOptions { replicas: 1, max_bytes: None };
    let store = NatsStore::new(NatsReader::new(api.clone(), buckets, "test"), options);
    store.prepare().await.unwrap();
    for key in 1..=keys {
        let subject = format!("$KV.fuel_test_0_1.{key}.{}", key % 500);
        // An acknowledgement now and then, since a server drops what piles up.
        match key % 2_000 {
            0 => drop(api.client.request(subject, "x".into()).await.unwrap()),
            _ => api.client.publish(subject, "x".into()).await.unwrap(),
        }
    }
    assert_eq!(store.span().await.unwrap().messages, keys);
    (nats, api, store)
}

/// After a purge the server would write out every key that is left, and writes would wait.
#[tokio::test]
async fn a_small_part_of_a_large_bucket_is_deleted_and_a_large_part_is_purged() {
    let (_nats, api, store) = large_store(60_000).await;
    let mut replies = api.client.subscribe("_INBOX.>").await.unwrap();
    let mut purged_below = async |first: u64| {
        store.purge_below(first).await.unwrap();
        let left = Span { first, last: 60_000, messages: 60_001 - first };
        assert_eq!(store.span().await.unwrap(), left);
        loop {
            let reply: serde_json::Value =
                serde_json::from_slice(&replies.next().await.unwrap().payload).unwrap();
            if let Some(purged) = reply["purged"].as_u64() {
                return purged;
            }
        }
    };
    assert_eq!((purged_below(501).await, purged_below(5_001).await), (0, 4_500));
    let name = "KV_fuel_test_0_1";
    let mut info: serde_json::Value = api.call("STREAM.INFO", name, &().into()).await.unwrap();
    info["config"]["deny_delete"] = true.into();
    api.call::<serde_json::Value>("STREAM.UPDATE", name, &info["config"]).await.unwrap();
    assert_eq!(purged_below(5_501).await, 500);
}

/// The server would go through every key to make it, and writes would wait.
#[tokio::test]
async fn a_search_makes_no_consumer_in_the_older_part_of_a_large_bucket() {
    let (_nats, api, store) = large_store(510_000).await;
    let mut made = api.client.subscribe("$JS.API.CONSUMER.CREATE.>").await.unwrap();
    let mut read = async |pattern: &str, sequences| {
        let (pattern, mut found) = (fuelcast::internals::Pattern::from(pattern), Vec::new());
        let mut messages = store.filtered(&pattern).messages(sequences, Detail::Values);
        while let Some(message) = messages.try_next().await.unwrap() {
            found.extend(pattern.matches(&message.name).then_some(message.sequence));
        }
        let request: serde_json::Value =
            serde_json::from_slice(&made.next().await.unwrap().payload).unwrap();
        (found, request["config"]["opt_start_seq"].as_u64().unwrap())
    };
    let (found, start) = read("*.*", 1..=40_000).await;
    assert!(found.into_iter().eq(1..=40_000));
    assert!(start > 1, "a long read makes one only once it has gone on for a while");
    let (found, start) = read("*.7", 305_001..=310_000).await;
    assert!(found.into_iter().eq((305_007..310_000).step_by(500)));
    assert!((306_000..306_100).contains(&start), "a search makes one at {start}");
}

/// The server ends such a batch in silence. A reader that waited would give up on its consumer.
#[tokio::test]
async fn a_batch_that_meets_its_limit_to_the_byte_is_not_waited_for() {
    const BATCH_BYTES: usize = 1 << 20;
    let nats = Nats::start().await;
    let api = Api::connect(&[nats.url().parse().unwrap()], &Default::default()).await.unwrap();
    let store_with = async |stream: &str, first_bytes: usize| {
        let buckets = Buckets { prefix: "fuel".into(), version: ApiVersion::CURRENT };
        let store: Store = Arc::new(NatsStore::new(
            NatsReader::new(api.clone(), buckets, stream),
            fuelcast::internals::BucketOptions { replicas: 1, max_bytes: None },
        ));
        let size = |key| [first_bytes, 400_000, 400_000].get(key).copied().unwrap_or(1);
        write(&store, (0..20).map(|key| record(key, vec![b'x'; size(key)]))).await;
        store
    };
    let read = async |store: Store| {
        let read: Vec<Message> =
            store.messages(1..=20, Detail::Values).try_collect().await.unwrap();
        assert_eq!(read.len(), 20);
    };

    // What three messages count for, with their subjects and headers.
    let (trial, deliveries) =
        (store_with("trial", 0).await, api.client.subscribe("_INBOX.*").await.unwrap());
    read(trial).await;
    let deliveries =
        deliveries.filter(|message| std::future::ready(message.subject.starts_with("$KV.")));
    let counted: usize =
        deliveries.take(3).fold(0, async |sum, message| sum + message.length).await;

    let exact = store_with("exact", BATCH_BYTES - counted).await;
    let mut creations = api.client.subscribe("$JS.API.CONSUMER.CREATE.>").await.unwrap();
    read(exact).await;
    creations.next().await.unwrap();
    assert!(creations.next().now_or_never().is_none());
}

/// Enough disorder that runs are joined, and enough bytes that a joined run takes several passes.
async fn scattered_records_are_read_by_height(store: Store) {
    let mut heights: Vec<u32> = (0..1_000).collect();
    heights.extend((0..200).map(|step| 999 - step * 5));
    let value = |index: usize| vec![0; if index < 1_000 { 1 } else { 400 << 10 }];
    write(
        &store,
        heights
            .iter()
            .enumerate()
            .map(|(index, height)| record(format!("{height}.{index}"), value(index))),
    )
    .await;
    let mut runs = Runs::default();
    (1..).zip(&heights).for_each(|(sequence, height)| runs.note(*height, sequence, None));

    let reader: Arc<dyn StreamReader> = store;
    for wanted in [HeightRange { from: 0, to: 999 }, HeightRange { from: 700, to: 710 }] {
        let (mut stored, mut read) =
            (ByHeight::new(&reader, &runs, wanted, Detail::Values), Vec::new());
        for height in wanted.from..=wanted.to {
            read.extend(stored.at(height).await.unwrap().keys().map(|key| height_of(key)));
        }
        let mut expected: Vec<u32> = heights
            .iter()
            .copied()
            .filter(|height| (wanted.from..=wanted.to).contains(height))
            .collect();
        expected.sort_unstable();
        assert_eq!(read, expected);
    }
}
