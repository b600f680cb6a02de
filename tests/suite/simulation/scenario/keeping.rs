//! The archive may be the only copy of history, so it has to survive its operator and its store.

use std::collections::BTreeSet;
use std::time::Duration;

use fuelcast::internals::{Kind, Scope, height_of};
use fuelcast::{Cause, HeightRange, Strategy};
use tokio::time::sleep;

use super::World;
use crate::simulation::chain::FIRST;
use crate::simulation::disk::{Disk, MemoryFiles};
use crate::simulation::instance::GRACE;
use crate::simulation::promise::STRANGER;
use crate::simulation::store::Bucket;

impl World {
    fn paths(&self, subfolder: &str) -> BTreeSet<String> {
        let (disk, start) =
            (self.keeping.disk.as_ref().unwrap().lock(), format!("test/{subfolder}"));
        disk.files.keys().filter(|path| path.starts_with(&start)).cloned().collect()
    }

    fn archive_problem(&self) -> String {
        self.instances[0].status.get().archive.unwrap().problem.unwrap_or_default()
    }

    /// Writes or deletes a record of the window's oldest block that has any, and returns its height.
    fn tamper_with_oldest_record(&self, kind: Kind) -> u32 {
        let mut server = self.server.lock();
        let keys = server.buckets[&Bucket::Data].records_starting("").map(|it| it.name.clone());
        let key = keys.min_by_key(|key| height_of(key)).unwrap();
        server.write(STRANGER, Bucket::Data, kind, &key, "wrong".into()).unwrap();
        height_of(&key)
    }
}

#[tokio::test(start_paused = true)]
async fn a_raise_with_no_strategy_withdraws_only_the_window() {
    let mut world = World::archived().await;
    let before = world.checkpoint();
    world.node.change(|chain| chain.withholds_below = FIRST + 20);
    world.raise("TEST", Scope::default());
    sleep(Duration::from_secs(5)).await;
    let (archive, entry) =
        (world.checkpoint().archive.unwrap(), world.promise.lock().entries[&1].clone());
    assert_eq!((entry.strategy, entry.changed), (Strategy::Delete, vec![before.kept().unwrap()]));
    assert_eq!(
        (archive.jobs[0].work.from, archive.served()),
        (FIRST, archive.contents.held.clone())
    );

    world.node.change(|chain| chain.withholds_below = 0);
    world.assert_all_is_right().await;
    assert_eq!(world.consumer.totals().lowest_corrected, Some(before.first_block));
}

#[tokio::test(start_paused = true)]
async fn a_key_that_a_stranger_deleted_is_mended_when_it_is_about_to_be_archived() {
    let mut world = World::archived().await;
    let height = world.tamper_with_oldest_record(Kind::Marker);
    sleep(Duration::from_secs(5)).await;
    world.instances.clear();
    world.start_instance(0, 1);
    world.settle().await.unwrap();
    assert_eq!(world.checkpoint().changelog, 0);

    world.node.change(|chain| chain.grow(20));
    world.settle().await.unwrap();
    let (at, entry) = (world.checkpoint(), world.promise.lock().entries[&1].clone());
    assert_eq!(
        (entry.cause, entry.changed),
        (Cause::Repair, vec![HeightRange { from: height, to: height }])
    );
    assert!(at.first_block > height && at.archive.unwrap().tampered.is_empty());
    world.promise.lock().tampered.clear();
    world.assert_all_is_right().await;
}

#[tokio::test(start_paused = true)]
async fn a_new_nats_leaves_the_archive_alone_until_it_is_adopted() {
    let mut world = World::archived().await;
    world.instances.clear();
    world.lose_nats();
    let disk = world.keeping.disk.clone().unwrap();
    sleep(Duration::from_secs(1)).await;
    let before = disk.lock().files.clone();
    world.keeping.never_adopts = true;
    world.start_instance(0, 1);
    sleep(Duration::from_secs(30)).await;
    assert!(world.instances[0].status.get().problem.unwrap().contains("archive adopt"));
    assert!(disk.lock().files == before);

    world.keeping.never_adopts = false;
    world.instances.clear();
    world.start_instance(0, 1);
    world.assert_all_is_right().await;
}

/// The backup has a wrong record that a job has mended since, and lacks the newest blocks.
#[tokio::test(start_paused = true)]
async fn a_backup_that_is_put_back_is_used_and_only_the_difference_is_filled() {
    for is_restarted in [false, true] {
        let mut world = World::archived().await;
        let (disk, wrong) =
            (world.keeping.disk.clone().unwrap(), world.tamper_with_oldest_record(Kind::Record));
        world.node.change(|chain| {
            chain.prune_below(wrong + 1);
            chain.grow(10);
        });
        world.assert_all_is_right().await;
        let backup = disk.lock().files.clone();
        // From here on, the blocks below `wrong` are nowhere but in the archive.
        world.node.change(|chain| {
            chain.first = wrong;
            chain.grow(20);
        });
        sleep(Duration::from_secs(2)).await;
        world.raise(
            "TEST",
            Scope { start_block: Some(wrong), end_block: Some(wrong), ..Scope::default() },
        );
        world.settle().await.unwrap();
        world.promise.lock().tampered.clear();
        world.assert_all_is_right().await;

        disk.lock().files = backup;
        if is_restarted {
            world.instances.clear();
            world.start_instance(1, 1);
        }
        sleep(Duration::from_secs(10)).await;
        world.assert_all_is_right().await;
        let last = world.promise.lock().entries.values().last().cloned().unwrap();
        assert_eq!(
            (last.cause, last.changed),
            (Cause::Repair, vec![HeightRange { from: wrong, to: wrong }])
        );
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_committed_to_the_mount_point_of_a_volume_that_has_dropped_out() {
    let mut world = World::archived().await;
    let (disk, before) = (world.keeping.disk.clone().unwrap(), world.checkpoint());
    let volume = std::mem::take(&mut disk.lock().files);
    world.node.change(|chain| {
        chain.prune_below(before.first_block);
        chain.grow(20);
    });
    sleep(Duration::from_secs(40)).await;
    assert!(world.archive_problem().contains("mount its volume"), "{}", world.archive_problem());
    assert_eq!(world.checkpoint().first_block, before.first_block);
    assert_eq!((world.paths("heads/"), world.paths("owner")), Default::default());

    disk.lock().files = volume;
    world.assert_all_is_right().await;
}

#[tokio::test(start_paused = true)]
async fn leftovers_are_freed_on_a_full_disk_by_a_process_that_keeps_restarting() {
    let mut world = World::archived().await;
    let (disk, used) = (world.keeping.disk.clone().unwrap(), world.paths(""));
    disk.lock().is_full = true;
    disk.lock().files.insert("test/data/left-over.parquet".into(), "PAR1".into());
    for lives in 1..=8 {
        world.instances[0].stop.cancel();
        sleep(Duration::from_millis(100)).await;
        world.instances.clear();
        world.start_instance(0, 1);
        sleep(GRACE / 3).await;
        assert!(world.archive_problem().contains("full"), "{}", world.archive_problem());
        assert!(lives > 2 || world.paths("") != used, "it has gone before its grace ended");
    }
    assert_eq!(world.paths(""), used);
    disk.lock().is_full = false;
    world.assert_all_is_right().await;
}

#[tokio::test(start_paused = true)]
async fn a_delete_leaves_no_part_of_the_old_index() {
    let mut world = World::archived().await;
    let (old, files) = (world.paths("index/"), world.paths("data/").len());
    world.raise("TEST", Scope { strategy: Some(Strategy::Delete), ..Scope::default() });
    world.assert_all_is_right().await;
    let new = world.paths("index/");
    assert!(!old.is_empty() && new.is_disjoint(&old) && new.len() <= files, "{old:?} {new:?}");
}

#[tokio::test(start_paused = true)]
async fn an_archive_that_gets_its_first_head_during_a_look_is_not_taken_for_damaged() {
    let world = World::archived().await;
    let written = world.keeping.disk.as_ref().unwrap().lock().files.clone();
    let disk = Disk::new(fastrand::Rng::with_seed(0));
    let archive = MemoryFiles::never_frozen(&disk);
    let mut came_in_between = 0;
    for delay_ms in (0..10).cycle().take(100) {
        disk.lock().files.clear();
        let write = async {
            sleep(Duration::from_millis(delay_ms)).await;
            disk.lock().files.clone_from(&written);
        };
        if let (Err(error), ()) = tokio::join!(archive.newest_head(), write) {
            assert!(error.to_string().contains("has just been stored"), "{error}");
            came_in_between += 1;
        }
    }
    assert!(came_in_between > 0);
}
