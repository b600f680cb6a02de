//! Forks that reach through the window into the archive, and a node that is slow.

use std::time::Duration;

use fuelcast::internals::{Activity, Phase, Scope, Window};
use fuelcast::{Cause, HeightRange, Strategy};
use tokio::time::sleep;

use super::archive::ArchiveHazard;
use super::{Hazards, World};
use crate::simulation::chain::{FIRST, STREAM};
use crate::simulation::instance::Instance;

const TIP: u32 = FIRST + 200;
const FORK: u32 = FIRST + 120;

impl World {
    pub(super) fn restart_with_max_reorg_depth(&mut self, depth: u32) {
        let (store, node, settings) = (self.store("p1"), self.node.clone(), self.latest_settings());
        self.instances =
            vec![Instance::start(STREAM, store, node, settings, 1, depth, &self.keeping)];
    }

    /// A chain up to `TIP`, of which the window has the last 20 blocks and the archive all others.
    async fn with_long_archive(max_reorg_depth: u32) -> Self {
        let window = Window { blocks: Some(20), records: None };
        let hazards = Hazards { window, archive: Some(ArchiveHazard::None), ..Hazards::default() };
        let mut world = Self::new(fastrand::Rng::with_seed(1), hazards);
        world.node.change(|chain| chain.grow(TIP - chain.tip()));
        world.restart_with_max_reorg_depth(max_reorg_depth);
        world.assert_all_is_right().await;
        let at = world.checkpoint();
        assert_eq!((at.first_block, at.archive.unwrap().top()), (TIP - 19, Some(TIP - 20)));
        world
    }

    fn reorged(&self) -> Vec<HeightRange> {
        let promise = self.promise.lock();
        let reorgs = promise.entries.values().filter(|entry| entry.cause == Cause::Reorg);
        reorgs.flat_map(|entry| entry.changed.clone()).collect()
    }
}

/// The node has no block below the fork, and only its genesis block shows that the fork lies no lower.
#[tokio::test(start_paused = true)]
async fn the_archive_follows_a_chain_that_starts_anew_within_it() {
    let mut world = World::with_long_archive(1_000).await;
    world.node.change(|chain| {
        chain.start_anew(FORK);
        chain.grow(85);
    });
    sleep(Duration::from_secs(30)).await;
    let expected =
        [HeightRange { from: TIP - 19, to: TIP }, HeightRange { from: FORK, to: TIP - 20 }];
    assert_eq!(world.reorged(), expected);

    let strategy = Some(Strategy::Delete);
    world.raise("TEST", Scope { start_block: Some(FORK), strategy, ..Scope::default() });
    world.assert_all_is_right().await;
    assert_eq!(world.checkpoint().counters.stream, 1);
}

/// The archive's 61 blocks alone would be within the limit. A node that ends below the window takes that back too.
#[tokio::test(start_paused = true)]
async fn a_fork_that_is_too_deep_in_both_tiers_together_changes_neither() {
    for (new_blocks, activity) in [(85, Activity::Halted), (30, Activity::Live)] {
        let mut world = World::with_long_archive(70).await;
        let before = world.checkpoint().archive.unwrap().contents;
        world.node.change(|chain| chain.fork(81, new_blocks));
        sleep(Duration::from_secs(60)).await;
        let status = world.instances[0].status.get();
        assert_eq!(status.activity, activity);
        let words = format!("differs from block {FORK} on, which takes back 81 blocks");
        assert!(status.notices.iter().any(|notice| notice.contains(&words)), "{status:?}");

        world.node.change(|chain| chain.return_to_first_history(TIP));
        sleep(Duration::from_secs(60)).await;
        let archive = world.checkpoint().archive.unwrap();
        assert_eq!((world.reorged(), archive.contents, archive.deep_fork), (vec![], before, None));
        world.assert_all_is_right().await;
    }
}

/// The window's 20 blocks alone would be within the limit, and the node cannot say how much lower the fork lies.
#[tokio::test(start_paused = true)]
async fn the_window_stays_while_the_node_cannot_show_how_deep_its_fork_goes_in_the_archive() {
    let mut world = World::with_long_archive(70).await;
    world.node.change(|chain| {
        chain.fork(81, 85);
        chain.prune_below(FORK + 30);
    });
    sleep(Duration::from_secs(60)).await;
    let status = world.instances[0].status.get();
    assert!(format!("{status:?}").contains("may have forked below"), "{status:?}");
    assert_eq!(world.reorged(), []);

    world.node.change(|chain| {
        chain.return_to_first_history(TIP);
        chain.first = FIRST;
    });
    world.assert_all_is_right().await;
}

/// The archive's newest block then agrees with the node, and says nothing of the dead ones below it.
#[tokio::test(start_paused = true)]
async fn a_fork_in_the_archive_is_found_although_new_blocks_were_archived_above_it_on_a_pruned_node()
 {
    let mut world = World::with_long_archive(1_000).await;
    let first_block = world.checkpoint().first_block;
    world.node.change(|chain| {
        chain.fork(30, 70);
        chain.prune_below(first_block);
    });
    sleep(Duration::from_secs(60)).await;
    assert!(world.checkpoint().archive.unwrap().top() > Some(TIP));
    assert_eq!(world.reorged(), [HeightRange { from: first_block, to: TIP }]);

    world.node.change(|chain| chain.first = FIRST);
    sleep(Duration::from_secs(60)).await;
    assert_eq!(world.reorged()[1].from, TIP - 29);
    world.assert_all_is_right().await;
}

/// While a `delete` holds new blocks, each of the node's reports starts a search for a fork, and a search takes
/// longer than the time between two reports.
#[tokio::test(start_paused = true)]
async fn a_delete_moves_while_a_slow_node_keeps_making_blocks() {
    let mut world = World::new(fastrand::Rng::with_seed(1), Hazards::default());
    world.node.change(|chain| chain.grow(30));
    world.settle().await.unwrap();
    world.node.change(|chain| chain.answer_time = Duration::from_millis(1_200));
    world.raise("TEST", Scope { strategy: Some(Strategy::Delete), ..Scope::default() });
    let mut blocks_during_refill = 0;
    while world.checkpoint().counters.stream == 0 {
        sleep(Duration::from_millis(500)).await;
        let job = world.checkpoint().republish;
        if job.is_some_and(|job| job.phase == Phase::Publishing) {
            world.node.change(|chain| chain.grow(1));
            blocks_during_refill += 1;
        }
        assert!(blocks_during_refill < 100, "the refill does not move: {:?}", world.checkpoint());
    }
    assert!(blocks_during_refill > 10, "the job ended before the node had reported twice");
    world.node.change(|chain| chain.answer_time = Duration::ZERO);
    world.assert_all_is_right().await;
}

/// The archive waits while a `delete` reads its range, and that range grows with each new block.
#[tokio::test(start_paused = true)]
async fn a_delete_begins_while_new_blocks_come_as_fast_as_the_node_gives_old_ones() {
    let mut world = World::new(fastrand::Rng::with_seed(1), Hazards::default());
    world.node.change(|chain| chain.grow(60));
    world.settle().await.unwrap();
    let raised_at = world.node.chain.lock().tip();
    world.node.change(|chain| chain.answer_time = Duration::from_millis(1_200));
    world.node.change(|chain| chain.grow(400));
    world.raise("TEST", Scope { strategy: Some(Strategy::Delete), ..Scope::default() });
    while world.checkpoint().republish.is_none() {
        sleep(Duration::from_millis(500)).await;
    }
    let read_meanwhile = world.checkpoint().block_number.unwrap() - raised_at;
    assert!((10..200).contains(&read_meanwhile), "{read_meanwhile}");
    world.node.change(|chain| chain.answer_time = Duration::ZERO);
    world.assert_all_is_right().await;
}
