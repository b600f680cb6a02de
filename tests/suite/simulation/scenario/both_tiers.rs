//! Forks of blocks that are archived and still in the window. Consumers read the window's copy of those.

use std::time::Duration;

use fuelcast::Cause;
use tokio::time::sleep;

use super::World;

impl World {
    /// Has the archive begin its reorg of such blocks while the window knows of no fork, and returns the first.
    async fn fork_in_the_archive_first(&mut self) -> u32 {
        self.restart_with_max_reorg_depth(100);
        self.settle().await.unwrap();
        let disk = self.keeping.disk.clone().unwrap();
        let archived_to = |world: &Self| world.checkpoint().archive.unwrap().top().unwrap();
        self.node.change(|chain| chain.grow(3));
        self.wait_until("blocks are in both tiers", |world| {
            archived_to(world) >= world.checkpoint().first_block
        })
        .await;
        // Blocks leave the window only once their head is stored.
        disk.lock().is_full = true;
        sleep(Duration::from_secs(1)).await;

        // The node's new chain ends below the window, which therefore cannot be compared with it.
        let before = self.checkpoint();
        self.node
            .change(|chain| chain.fork_with_other_records(chain.tip() - before.first_block + 2, 1));
        self.wait_until("the archive begins a reorg", |world| {
            world.checkpoint().archive_jobs().iter().any(|job| job.work.cause == Cause::Reorg)
        })
        .await;
        let (at, fork) = (self.checkpoint(), before.first_block);
        assert!(at.archive_jobs()[0].work.to >= fork && at.kept() == before.kept());
        assert!(self.promise.lock().entries.values().all(|entry| entry.in_archive));
        disk.lock().is_full = false;
        sleep(Duration::from_secs(10)).await;
        fork
    }
}

#[tokio::test(start_paused = true)]
async fn forked_blocks_stay_in_the_window_until_it_has_followed_the_fork_too() {
    let mut world = World::archived().await;
    let fork = world.fork_in_the_archive_first().await;
    assert!(world.checkpoint().first_block <= fork);
    world.node.change(|chain| chain.grow(12));
    world.assert_all_is_right().await;
}

#[tokio::test(start_paused = true)]
async fn a_consumer_is_corrected_when_nats_is_lost_before_the_window_has_followed_the_fork() {
    let mut world = World::archived().await;
    world.fork_in_the_archive_first().await;
    world.instances.clear();
    world.lose_nats();
    world.node.change(|chain| chain.grow(12));
    world.restart_with_max_reorg_depth(100);
    world.assert_all_is_right().await;
}
