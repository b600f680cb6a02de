//! Forks of blocks that are archived and still in the window. Consumers read the window's copy of those.

use std::time::Duration;

use fuelcast::Cause;
use tokio::time::sleep;

use super::World;

impl World {
    /// Has the archive begin its reorg of such a block while the window knows of no fork, and returns its height.
    /// The consumer is corrected, and reads the dead block again from the window.
    async fn fork_in_the_archive_first(&self) -> u32 {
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

        // The window waits for its next block to show a fork, and the node does not send that.
        let (fork, before) = (archived_to(self), self.checkpoint());
        self.node.change(|chain| {
            let depth = chain.tip() - fork + 1;
            chain.fork_with_other_records(depth, depth + 1);
            chain.withholds_below = u32::MAX;
        });
        self.wait_until("the archive begins a reorg", |world| {
            world.checkpoint().archive_jobs().iter().any(|job| job.work.cause == Cause::Reorg)
        })
        .await;
        self.consumer.settle().await;
        let (at, totals) = (self.checkpoint(), self.consumer.totals());
        assert!(at.first_block <= fork && at.block_number == before.block_number);
        assert!(self.promise.lock().entries.values().all(|entry| entry.in_archive));
        assert_eq!((totals.lowest_corrected, totals.progress), (Some(fork), at.block_number));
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
    world.node.change(|chain| chain.withholds_below = 0);
    world.assert_all_is_right().await;
}

#[tokio::test(start_paused = true)]
async fn a_consumer_is_corrected_when_nats_is_lost_before_the_window_has_followed_the_fork() {
    let mut world = World::archived().await;
    world.fork_in_the_archive_first().await;
    world.instances.clear();
    world.lose_nats();
    world.node.change(|chain| chain.withholds_below = 0);
    world.start_instance(0, 1);
    world.assert_all_is_right().await;
}
