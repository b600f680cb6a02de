//! Blocks that are archived and still in the window. Consumers read the window's copy of those.

use std::time::Duration;

use fuelcast::internals::{BatchReader, BatchSize, NotRead, RawSubscription, Scope};
use fuelcast::{Cause, Event, HeightRange, Query, Start, Strategy};
use futures::StreamExt;
use tokio::time::sleep;

use super::World;
use crate::simulation::chain::{FIRST, records};

impl World {
    /// Blocks leave the window only once their head is stored, so this leaves the disk full.
    async fn hold_blocks_in_both_tiers(&self) {
        let archived_to = |world: &Self| world.checkpoint().archive.unwrap().top().unwrap();
        self.node.change(|chain| chain.grow(3));
        self.wait_until("blocks are in both tiers", |world| {
            archived_to(world) >= world.checkpoint().first_block
        })
        .await;
        self.keeping.disk.as_ref().unwrap().lock().is_full = true;
        sleep(Duration::from_secs(1)).await;
    }

    /// Has the archive begin its reorg of such blocks while the window knows of no fork, and returns the first.
    async fn fork_in_the_archive_first(&mut self) -> u32 {
        self.restart_with_max_reorg_depth(100);
        self.settle().await.unwrap();
        self.hold_blocks_in_both_tiers().await;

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
        self.keeping.disk.as_ref().unwrap().lock().is_full = false;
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

#[tokio::test(start_paused = true)]
async fn a_read_waits_for_a_block_that_leaves_the_window_while_the_archive_has_withdrawn_it() {
    let mut world = World::archived().await;
    world.hold_blocks_in_both_tiers().await;
    let height = world.checkpoint().first_block;
    world.node.change(|chain| chain.withholds_below = FIRST + 20);
    let strategy = Some(Strategy::Delete);
    world.raise("TEST", Scope { end_block: Some(height), strategy, ..Scope::default() });
    sleep(Duration::from_secs(3)).await;
    let at = world.checkpoint();
    assert!(at.first_block == height && at.republish.is_none(), "{at:?}");
    assert!(at.archive.unwrap().withdrawn().any(|it| it.to == height));

    let mut reader = BatchReader::open(&world.question.sources()).await.unwrap();
    world.keeping.disk.as_ref().unwrap().lock().is_full = false;
    world.wait_until("the block leaves", |world| world.checkpoint().first_block > height).await;
    let read = reader.read(HeightRange { from: height, to: height }, BatchSize::USUAL).await;
    assert!(matches!(read, Err(NotRead::Yet(_))), "{:?}", read.err());
}

/// A new NATS serves the archive's copy of such a block, and cannot know that the window's was the same.
#[tokio::test(start_paused = true)]
async fn a_block_that_was_begun_in_the_window_comes_again_from_the_archive_after_nats_is_lost() {
    let mut world = World::archived().await;
    world.hold_blocks_in_both_tiers().await;
    let at = world.checkpoint();
    let has_several = |it: &u32| records(*it, world.node.chain.lock().id(*it)).len() > 1;
    let height = (at.first_block..=at.archive.unwrap().top().unwrap()).find(has_several).unwrap();
    let sources = world.question.sources();
    let mut events = RawSubscription::open(sources.clone(), Start::Height(height)).await.unwrap();
    assert!(matches!(events.next().await, Some(Ok(Event::Record(_)))));
    let begun = events.cursor().clone();
    let query = Query::new().heights(height..=height).limit(1);
    let next_page = sources.page(&query).await.unwrap().next.unwrap();

    world.keeping.disk.as_ref().unwrap().lock().is_full = false;
    world.settle().await.unwrap();
    world.instances.clear();
    world.lose_nats();
    world.start_instance(0, 1);
    world.settle().await.unwrap();
    assert!(world.checkpoint().first_block > height);
    let corrected = sources.page(&query.page(next_page)).await.unwrap().corrected;
    assert!(matches!(&corrected[..], [it] if it.from == height), "{corrected:?}");
    let first = RawSubscription::open(sources, begun.into()).await.unwrap().next().await;
    assert!(matches!(&first, Some(Ok(Event::Correction(it))) if it.from == height), "{first:?}");
}

/// The archive's newest head then has the job still to do, and the second refill may be of another fork.
#[tokio::test(start_paused = true)]
async fn a_refill_that_only_the_lost_nats_knew_of_is_corrected() {
    let mut world = World::archived().await;
    let (disk, height) = (world.keeping.disk.clone().unwrap(), FIRST + 5);
    let (start_block, end_block, strategy) = (Some(height), Some(height), Some(Strategy::Delete));
    world.node.change(|chain| chain.withholds_below = FIRST + 20);
    world.raise("TEST", Scope { start_block, end_block, strategy, ..Scope::default() });
    sleep(Duration::from_secs(2)).await;
    assert_eq!(world.checkpoint().archive_jobs().len(), 1);
    world.node.change(|chain| chain.withholds_below = 0);
    let is_refilled =
        |world: &World| world.promise.lock().state().unwrap().archive_jobs().is_empty();
    world.wait_until("the refill is committed", is_refilled).await;
    disk.lock().is_full = true;
    sleep(Duration::from_secs(1)).await;
    let sources = world.question.sources();
    let mut events = RawSubscription::open(sources.clone(), Start::Height(height)).await.unwrap();
    while !matches!(events.next().await, Some(Ok(Event::Progress(_)))) {}

    world.instances.clear();
    world.lose_nats();
    disk.lock().is_full = false;
    world.start_instance(0, 1);
    world.settle().await.unwrap();
    let cursor = events.cursor().clone();
    let first = RawSubscription::open(sources, cursor.into()).await.unwrap().next().await;
    assert!(matches!(&first, Some(Ok(Event::Correction(it))) if it.from == height), "{first:?}");
}
