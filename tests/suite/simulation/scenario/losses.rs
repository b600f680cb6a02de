//! Losses that land at the one moment at which they are hard to notice, or to recover from.

use std::time::Duration;

use fuelcast::internals::{Kind, Message, RawSubscription, height_of};
use fuelcast::{Error, Event, Start};
use futures::StreamExt;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};

use super::World;
use crate::simulation::chain::{FIRST, key, records};
use crate::simulation::promise::STRANGER;
use crate::simulation::store::Bucket;

/// No state vouches for a stranger's write, so nothing shows its loss, and the next block takes its sequence.
#[tokio::test(start_paused = true)]
async fn a_subscriber_gets_the_record_that_takes_the_sequence_of_a_lost_write() {
    for push_refusal_rate in [0.0, 1.0] {
        let world = World::settled(None).await;
        world.server.lock().push_refusal_rate = push_refusal_rate;
        let generation = world.checkpoint().generation;
        // The loss comes at each step of the subscriber's way to the tip.
        for head_start_ms in 1..25 {
            world.instances[0].freeze(Duration::from_millis(100));
            let lost = world
                .server
                .lock()
                .write(STRANGER, Bucket::Data, Kind::Marker, &key(5_000, 0, 0), "".into())
                .unwrap();
            let sources = world.question.sources();
            let mut events = RawSubscription::open(sources, Start::Tip).await.unwrap();
            timeout(Duration::from_millis(head_start_ms), events.next()).await.unwrap_err();
            world.damage(Bucket::Data, |log| log.lose_tail(1));
            world.node.change(|chain| chain.fork_with_other_records(0, 1));
            sleep(Duration::from_millis(500)).await;

            let tip = world.node.chain.lock().tip();
            let block = records(tip, world.node.chain.lock().id(tip));
            let keys: Vec<String> = block.into_iter().map(|record| record.key).collect();
            assert_eq!(world.server.lock().buckets[&Bucket::Data].messages[&lost].name, keys[0]);
            assert_eq!(world.checkpoint().generation, generation);
            let mut given = Vec::new();
            while let Event::Record(record) = events.next().await.unwrap().unwrap() {
                given.push(record.key);
            }
            assert_eq!(given, keys, "{push_refusal_rate} {head_start_ms}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_purge_between_retentions_commit_and_its_count_is_noticed() {
    let mut world = World::settled(Some(20)).await;
    sleep(Duration::from_secs(3)).await;
    let before = world.checkpoint();
    world.node.change(|chain| chain.grow(3));
    world
        .wait_until("retention commits", |world| {
            world.checkpoint().first_block > before.first_block
        })
        .await;
    let first_block = world.checkpoint().first_block;
    world.damage(Bucket::Data, |log| {
        let has_expired = log.records_starting("").any(|it| height_of(&it.name) < first_block);
        assert!(has_expired, "retention should not have removed anything yet");
        log.purge(|message| message.kind == Kind::Record);
    });
    sleep(Duration::from_secs(3)).await;
    assert_ne!(world.checkpoint().generation, before.generation);
    world.assert_all_is_right().await;
}

impl World {
    fn stored_state(&self) -> Value {
        self.server.lock().buckets[&Bucket::Data].state().unwrap()
    }

    fn purge_through_anchor(&self) {
        let anchor = self.stored_state()["anchor"].as_u64().unwrap();
        self.damage(Bucket::Data, |log| log.purge(|message| message.sequence <= anchor));
    }

    /// Archived blocks are due to leave a window that has just been repaired. A stranger's key below the window
    /// keeps the state from counting its messages again, so only the anchor can show another loss.
    async fn due_to_expire_with_no_count() -> Self {
        let world = Self::archived().await;
        let generation = world.checkpoint().generation;
        world.node.change(|chain| chain.grow(12));
        let is_due = |world: &Self| {
            let at = world.checkpoint();
            at.archive.as_ref().unwrap().contents.held.contains(at.first_block)
        };
        world.wait_until("the window's first block is archived", is_due).await;
        world.purge_through_anchor();
        let below_window = key(FIRST, 0, 0);
        let (bucket, kind) = (Bucket::Data, Kind::Record);
        world.server.lock().write(STRANGER, bucket, kind, &below_window, "".into()).unwrap();
        let is_repaired = |world: &Self| {
            world.checkpoint().generation != generation && world.checkpoint().has_no_job()
        };
        world.wait_until("the loss is repaired", is_repaired).await;
        assert!(is_due(&world) && world.stored_state()["live"]["messages"].as_u64() < Some(10));
        world
    }
}

#[tokio::test(start_paused = true)]
async fn a_purge_while_retention_looks_for_its_cut_is_noticed() {
    let until_retention = {
        let world = World::due_to_expire_with_no_count().await;
        let (first_block, began) = (world.checkpoint().first_block, Instant::now());
        world.wait_until("retention commits", |it| it.checkpoint().first_block > first_block).await;
        began.elapsed()
    };
    for lead_ms in (8..40).step_by(2) {
        let mut world = World::due_to_expire_with_no_count().await;
        sleep(until_retention.saturating_sub(Duration::from_millis(lead_ms))).await;
        let generation = world.checkpoint().generation;
        world.purge_through_anchor();
        sleep(Duration::from_secs(3)).await;
        assert_ne!(world.checkpoint().generation, generation, "{lead_ms}");
        world.assert_all_is_right().await;
    }
}

/// The sequences that retention gives up have holes, so its commit allows for more removals than there will be.
#[tokio::test(start_paused = true)]
async fn a_purge_that_takes_one_record_more_than_retention_is_noticed() {
    let mut world = World::settled(Some(20)).await;
    for _ in 0..25 {
        world.node.change(|chain| chain.grow(1));
        sleep(Duration::from_millis(300)).await;
    }
    let before = world.checkpoint();
    world.node.change(|chain| chain.grow(3));
    world
        .wait_until("retention commits", |it| it.checkpoint().first_block > before.first_block)
        .await;
    let first_block = world.checkpoint().first_block;
    world.damage(Bucket::Data, |log| {
        let (expired, kept): (Vec<_>, Vec<_>) =
            log.records_starting("").partition(|it| height_of(&it.name) < first_block);
        assert!(!expired.is_empty(), "retention should not have removed anything yet");
        let oldest_kept = kept.iter().map(|it| it.sequence).min().unwrap();
        log.purge(|message| message.sequence <= oldest_kept);
    });
    sleep(Duration::from_secs(3)).await;
    assert_ne!(world.checkpoint().generation, before.generation);
    world.assert_all_is_right().await;
}

#[tokio::test(start_paused = true)]
async fn a_strangers_key_that_retention_removes_is_no_loss() {
    let mut world = World::settled(Some(5)).await;
    let generation = world.checkpoint().generation;
    world.server.lock().write(STRANGER, Bucket::Data, Kind::Record, "junk", "".into()).unwrap();
    sleep(Duration::from_secs(3)).await;
    world.node.change(|chain| chain.grow(20));
    world.settle().await.unwrap();
    assert!(world.server.lock().buckets[&Bucket::Data].record("junk").is_none());
    assert_eq!(world.checkpoint().generation, generation);
}

#[tokio::test(start_paused = true)]
async fn a_stranger_that_replaces_the_oldest_record_after_a_crash_in_retention_is_no_loss() {
    let mut world = World::settled(Some(20)).await;
    sleep(Duration::from_secs(3)).await;
    let before = world.checkpoint();
    world.node.change(|chain| chain.grow(3));
    let oldest = |world: &World| {
        let server = world.server.lock();
        let log = &server.buckets[&Bucket::Data];
        let state = log.state()?;
        let (sequence, oldest) = log.messages.first_key_value()?;
        (state["live"]["oldest_kept"]["sequence"] == *sequence).then(|| oldest.name.clone())
    };
    // Pages of ids would be older than any record.
    while world.checkpoint().first_block <= 1_000 {
        world.node.change(|chain| chain.grow(1));
        sleep(Duration::from_secs(2)).await;
    }
    world.node.change(|chain| chain.grow(3));
    world.wait_until("retention has purged", |world| oldest(world).is_some()).await;
    world.instances.clear();
    let key = oldest(&world).unwrap();
    world.server.lock().write(STRANGER, Bucket::Data, Kind::Record, &key, "wrong".into()).unwrap();
    world.start_instance(0, 1);
    world.settle().await.unwrap();
    assert_eq!(world.checkpoint().generation, before.generation);
}

impl World {
    /// NATS is lost, and another process begins the stream anew further up. It archives some of its window,
    /// while the node withholds the blocks between that and the older files. Returns the lowest of those.
    async fn begin_anew_above_a_gap(&mut self) -> u32 {
        let gap = self.checkpoint().archive.unwrap().top().unwrap() + 1;
        self.lose_nats();
        self.node.change(|chain| {
            chain.grow(20);
            chain.withholds_below = gap + 10;
        });
        self.start_instance(0, 1);
        self.wait_until("the stream begins anew", |world| world.checkpoint().first_block > gap)
            .await;
        self.node.change(|chain| chain.grow(4));
        self.wait_until("the archive has a gap", |world| {
            world.checkpoint().archive.unwrap().contents.held.as_slice().len() == 2
        })
        .await;
        sleep(Duration::from_millis(200)).await;
        gap
    }
}

/// Its own last checkpoint has a higher serial than the new stream's, as after a restore.
#[tokio::test(start_paused = true)]
async fn an_owner_that_outlived_nats_goes_on_with_the_stream_that_another_has_begun_anew() {
    let mut world = World::archived().await;
    let remembered = world.checkpoint();
    world.instances[0].freeze(Duration::from_secs(30));
    world.begin_anew_above_a_gap().await;
    let anew = world.checkpoint();
    assert!(anew.serial < remembered.serial && anew.generation != remembered.generation);

    world.instances.truncate(1);
    world
        .wait_until("it takes over", |world| {
            world.checkpoint().serial > anew.serial || {
                let status = world.instances[0].status.get();
                status.is_owner && status.node_tip == Some(world.node.chain.lock().tip())
            }
        })
        .await;
    world.node.change(|chain| chain.withholds_below = 0);
    world.assert_all_is_right().await;
    assert_eq!(world.checkpoint().generation, anew.generation);
}

#[tokio::test(start_paused = true)]
async fn a_restored_nats_adopts_its_archive_with_a_gap_once_the_node_has_those_blocks() {
    let mut world = World::archived().await;
    world.instances.clear();
    let backup = world.server.lock().buckets.clone();
    let gap = world.begin_anew_above_a_gap().await;
    world.instances.clear();
    world.server.lock().buckets = backup;
    world.promise.lock().note_loss(Bucket::Data);

    world.node.change(|chain| (chain.withholds_below, chain.first) = (0, gap + 1));
    world.start_instance(0, 1);
    world
        .wait_until("the archive is refused", |world| {
            let problem = world.instances[0].status.get().archive.and_then(|it| it.problem);
            problem.is_some_and(|problem| problem.contains("that has them in HISTORY_URL"))
        })
        .await;
    assert_eq!(world.checkpoint().first_block, gap);
    world.node.change(|chain| chain.first = FIRST);
    world.assert_all_is_right().await;
}

#[tokio::test(start_paused = true)]
async fn a_request_that_fails_after_a_loss_is_no_sign_that_nothing_was_published() {
    let mut world = World::settled(None).await;
    world.instances.clear();
    sleep(Duration::from_secs(1)).await;
    world.damage(Bucket::Data, |log| log.purge(|_| true));
    let source = world.question.source(0);
    assert!(matches!(source.held().await, Err(Error::DataLost { .. })));

    world.server.lock().fault_rate = 0.2;
    for _ in 0..100 {
        let error = source.held().await.unwrap_err();
        assert!(matches!(error, Error::DataLost { .. } | Error::Unavailable { .. }), "{error}");
    }
}

/// The restored checkpoint names heights that a fork has taken back since, and the owner is writing those again.
#[tokio::test(start_paused = true)]
async fn a_checkpoint_that_is_restored_while_the_owner_writes_is_put_right() {
    let mut world = World::settled(None).await;
    let old_tip = world.checkpoint().block_number.unwrap();
    let backup = world.server.lock().buckets[&Bucket::Checkpoints].clone();
    world.node.change(|chain| chain.fork(6, 1));
    world.assert_all_is_right().await;

    let last = |world: &World| world.server.lock().buckets[&Bucket::Data].last;
    let before = last(&world);
    world.node.change(|chain| chain.fork_with_other_records(0, 5));
    world.wait_until("the owner writes", |world| last(world) > before).await;
    let restored = backup.record("last_published.test").unwrap().clone();
    world.damage(Bucket::Checkpoints, |log| log.restore(backup));
    // A standby that finds the restored lease begins by writing the checkpoint again as it is.
    let (bucket, Message { kind, name, value, .. }) = (Bucket::Checkpoints, restored);
    world.server.lock().write("standby", bucket, kind, &name, value).unwrap();
    let rewritten_at = last(&world);

    world.assert_all_is_right().await;
    let is_vouched_for =
        |it: &Message| it.sequence > rewritten_at && height_of(&it.name) <= old_tip;
    assert!(world.server.lock().buckets[&Bucket::Data].records_starting("").any(is_vouched_for));
}
