//! Courses that random seeds take too rarely, each set up by hand.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use fuelcast::internals::{
    Kind, LastPublished, Overflow, Scope, Snapshot, StreamDef, StreamReader, Window, height_of,
};
use fuelcast::{Cause, Strategy};
use tokio::time::{Instant, sleep};

use super::{Hazards, World};
use crate::simulation::chain::{FIRST, STREAM};
use crate::simulation::instance::Instance;
use crate::simulation::store::{Bucket, Log};

impl World {
    /// A stream that has published a chain of over 30 blocks, with no fault.
    pub(super) async fn settled(retention: Option<u32>) -> Self {
        let mut world = Self::new(
            fastrand::Rng::with_seed(1),
            Hazards { window: Window { blocks: retention, records: None }, ..Hazards::default() },
        );
        world.node.change(|chain| chain.grow(30));
        world.settle().await.unwrap();
        world
    }

    pub(super) fn checkpoint(&self) -> LastPublished {
        self.promise.lock().checkpoint.clone().unwrap()
    }

    pub(super) fn damage(&self, bucket: Bucket, damage: impl FnOnce(&mut Log)) {
        damage(self.server.lock().buckets.get_mut(&bucket).unwrap());
        self.promise.lock().note_loss(bucket);
    }

    /// Returns within a millisecond of the moment that the situation arises, and fails if it does not.
    pub(super) async fn wait_until(&self, situation: &str, has_arisen: impl Fn(&Self) -> bool) {
        let deadline = Instant::now() + Duration::from_secs(60);
        while !has_arisen(self) {
            assert!(Instant::now() < deadline, "it never happens that {situation}");
            sleep(Duration::from_millis(1)).await;
        }
    }

    pub(super) async fn assert_all_is_right(&mut self) {
        self.settle().await.unwrap();
        self.check_outcome().await.unwrap();
    }

    /// Has a `put` over the first 20 blocks begin, for which the node sends nothing, and then a fork at the tip.
    async fn fork_during_a_stalled_put(&mut self) {
        self.node.change(|chain| chain.withholds_below = FIRST + 20);
        self.raise(
            "TEST",
            Scope {
                strategy: Some(Strategy::Put),
                end_block: Some(FIRST + 19),
                ..Scope::default()
            },
        );
        sleep(Duration::from_secs(2)).await;
        self.node.change(|chain| chain.fork(1, 3));
        sleep(Duration::from_secs(2)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_repair_moves_when_the_last_restored_id_has_expired_and_was_forked_away() {
    let mut world = World::settled(Some(5)).await;
    let (tip, backup) = (
        world.checkpoint().block_number.unwrap(),
        world.server.lock().buckets[&Bucket::Data].clone(),
    );
    world.node.change(|chain| chain.fork(1, 6));
    world.settle().await.unwrap();
    assert_eq!(world.checkpoint().first_block, tip + 1);

    world.damage(Bucket::Data, |log| log.restore(backup));
    sleep(Duration::from_secs(2)).await;
    world.assert_all_is_right().await;
}

#[tokio::test(start_paused = true)]
async fn a_tail_that_is_lost_just_after_the_state_was_read_is_noticed() {
    let mut world = World::settled(None).await;
    world.instances.clear();
    let store = world.store("test");
    let read = store.state().await.unwrap();
    world.damage(Bucket::Data, |log| log.lose_tail(5));
    let snapshot = Snapshot::after(&store, read, Some(&world.checkpoint())).await.unwrap();
    assert_eq!(snapshot.lost_from, Some(FIRST));
}

/// A checkpoint's write that lands after a purge leaves this, as does a restore to the same KV revision.
#[tokio::test(start_paused = true)]
async fn positions_that_are_lost_beside_an_unchanged_checkpoint_are_written_again() {
    let mut world = World::settled(None).await;
    world.damage(Bucket::Checkpoints, |log| {
        log.purge(|message| message.name.starts_with("position"))
    });
    world.assert_all_is_right().await;
}

#[tokio::test(start_paused = true)]
async fn a_job_that_stores_the_newest_object_again_does_not_hide_the_loss_of_the_others() {
    let mut world = World::settled(None).await;
    world.node.change(|chain| chain.grow(60));
    world.settle().await.unwrap();
    let objects: Vec<_> =
        world.server.lock().buckets[&Bucket::Objects].messages.values().cloned().collect();
    let [_, .., newest] = &objects[..] else { panic!("the chain should have two objects") };
    let height = Some(height_of(Overflow::key_of(STREAM.name, &newest.name).unwrap()));
    world.raise(
        "TEST",
        Scope {
            strategy: Some(Strategy::Put),
            start_block: height,
            end_block: height,
            ..Scope::default()
        },
    );
    // Between two of the owner's checks, and before the job has read its block.
    while world.checkpoint().republish.is_none() {
        sleep(Duration::from_millis(1)).await;
    }
    world.damage(Bucket::Objects, |log| log.purge(|_| true));
    sleep(Duration::from_secs(2)).await;
    world.assert_all_is_right().await;
}

#[tokio::test(start_paused = true)]
async fn a_shallow_fork_stays_shallow_after_a_purge_has_taken_pages_of_ids() {
    let mut world = World::settled(None).await;
    world.node.change(|chain| chain.grow(1_101 - chain.tip()));
    world.settle().await.unwrap();
    world.damage(Bucket::Data, |log| log.purge(|message| message.name != "state"));
    sleep(Duration::from_secs(2)).await;
    world.settle().await.unwrap();
    world.node.change(|chain| chain.fork(3, 4));
    world.assert_all_is_right().await;
    assert_eq!(world.promise.lock().entries[&2].from, 1_099);
}

#[tokio::test(start_paused = true)]
async fn the_loss_of_one_record_is_noticed_also_among_markers_and_new_blocks() {
    for (has_markers, retention) in
        [(false, None), (true, None), (false, Some(20)), (true, Some(20))]
    {
        let mut world = World::settled(retention).await;
        world.node.change(|chain| chain.fork(if has_markers { 6 } else { 0 }, 8));
        world.settle().await.unwrap();
        sleep(Duration::from_secs(2)).await;
        let log = world.server.lock().buckets[&Bucket::Data].clone();
        assert_eq!(log.messages.values().any(|message| message.kind == Kind::Marker), has_markers);

        let (lost, generation) =
            (log.records_starting("").last().unwrap(), world.checkpoint().generation);
        world.damage(Bucket::Data, |log| log.purge(|message| message == lost));
        world.node.change(|chain| chain.grow(5));
        sleep(Duration::from_secs(2)).await;
        assert_ne!(world.checkpoint().generation, generation, "{has_markers} {retention:?}");
        world.assert_all_is_right().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancel_refills_a_record_whose_marker_was_lost_with_the_tail() {
    let mut world = World::settled(None).await;
    world.raise("TEST", Scope::default());
    let data = |world: &World| world.server.lock().buckets[&Bucket::Data].clone();
    while data(&world).messages.values().filter(|message| message.kind == Kind::Marker).count() < 8
    {
        sleep(Duration::from_millis(1)).await;
    }
    world.instances.clear();
    world.server.lock().restarts += 1;
    world.damage(Bucket::Data, |log| log.lose_tail(4));
    world.cancel().await;
    world.start_instance(1, 1);
    world.assert_all_is_right().await;
    assert_eq!(world.checkpoint().changelog, 1);
}

#[tokio::test(start_paused = true)]
async fn a_reorg_does_not_wait_for_a_put_and_a_crash_does_not_forget_that() {
    let mut world = World::settled(None).await;
    world.fork_during_a_stalled_put().await;
    assert_eq!(world.checkpoint().block_number, Some(world.node.chain.lock().tip()));

    world.instances.clear();
    world.start_instance(0, 1);
    world.node.change(|chain| chain.withholds_below = 0);
    world.assert_all_is_right().await;
    let jobs: Vec<_> = world
        .promise
        .lock()
        .entries
        .values()
        .map(|entry| (entry.cause, entry.strategy, entry.paused))
        .collect();
    assert_eq!(
        jobs,
        [
            (Cause::Republish, Strategy::Put, true),
            (Cause::Reorg, Strategy::Delete, false),
            (Cause::Republish, Strategy::Put, false)
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn a_put_that_has_met_a_reorg_can_be_cancelled() {
    let mut world = World::settled(None).await;
    world.fork_during_a_stalled_put().await;
    world.cancel().await;
    world.assert_all_is_right().await;
    assert!(world.promise.lock().entries[&3].cancelled);
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_panics_is_restarted_with_backoff() {
    static PANICS: AtomicU32 = AtomicU32::new(0);
    let panicking = StreamDef {
        encode: |block| match block.height == FIRST + 50 && PANICS.fetch_add(1, Relaxed) < 9 {
            true => std::panic::resume_unwind(Box::new("a bug")),
            false => (STREAM.encode)(block),
        },
        ..STREAM
    };
    let mut world = World::settled(None).await;
    world.instances = vec![Instance::start(
        panicking,
        world.store("p1"),
        world.node.clone(),
        world.latest_settings(),
        1,
        0,
        &world.keeping,
    )];
    world.node.change(|chain| chain.grow(30));
    sleep(Duration::from_secs(5)).await;
    assert!(
        world.checkpoint().block_number < Some(FIRST + 50)
            && (2..9).contains(&PANICS.load(Relaxed))
    );
    sleep(Duration::from_secs(60)).await;
    world.assert_all_is_right().await;
}

#[tokio::test(start_paused = true)]
async fn a_purge_is_noticed_at_any_moment_of_the_recovery_from_a_restore() {
    for delay_ms in (0..60).step_by(2) {
        let mut world = World::settled(None).await;
        let backup = world.server.lock().buckets[&Bucket::Data].clone();
        world.node.change(|chain| chain.grow(2));
        world.settle().await.unwrap();
        world.instances[0].stop.cancel();
        sleep(Duration::from_secs(1)).await;
        world.instances.clear();
        world.damage(Bucket::Data, |log| log.restore(backup));
        world.start_instance(0, 1);
        sleep(Duration::from_millis(delay_ms)).await;
        world.damage(Bucket::Data, |log| log.purge(|_| true));
        world.assert_all_is_right().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_keeps_the_blocks_that_its_node_prunes_or_leaves_behind_a_genesis() {
    let mut world = World::settled(None).await;
    world.node.change(|chain| {
        chain.prune_below(chain.tip() - 2);
        chain.fork(1, 2);
    });
    world.assert_all_is_right().await;
    world.node.change(|chain| {
        chain.start_anew(chain.tip() - 1);
        chain.grow(3);
    });
    world.assert_all_is_right().await;
    assert_eq!((world.checkpoint().first_block, world.checkpoint().changelog), (FIRST, 2));
}
