//! Old blocks from other sources than the node.

use std::time::Duration;

use fuelcast::internals::{Origin, Purpose, Scope, Window};
use fuelcast::records::Id;
use fuelcast::{Error, HeightRange, Strategy};
use tokio::time::sleep;

use super::archive::ArchiveHazard;
use super::{Hazards, World};
use crate::simulation::chain::FIRST;
use crate::simulation::sources::SourceHealth;
use crate::simulation::store::Bucket;

const TIP: u32 = FIRST + 60;

impl World {
    /// A chain up to `TIP`. With an archive, the window has its last ten blocks.
    async fn published_to_tip(has_archive: bool) -> Self {
        let window = Window { blocks: has_archive.then_some(10), records: None };
        let archive = has_archive.then_some(ArchiveHazard::None);
        let mut world = Self::new(
            fastrand::Rng::with_seed(1),
            Hazards { window, archive, ..Hazards::default() },
        );
        world.node.change(|chain| chain.grow(TIP - chain.tip()));
        world.assert_all_is_right().await;
        world
    }

    fn set_health(&self, origin: Origin, health: SourceHealth) {
        self.node.chain.lock().source(origin).health = health;
    }

    /// The heights that a source has sent since the last call, each once.
    fn sent_by(&self, origin: Origin) -> Vec<u32> {
        let chain = &mut *self.node.chain.lock();
        let sent =
            if origin == Origin::Node { &mut chain.sent } else { &mut chain.source(origin).sent };
        let mut sent = std::mem::take(sent);
        sent.sort_unstable();
        sent.dedup();
        sent
    }

    fn raise_over(&mut self, from: u32, to: u32, strategy: Strategy) {
        let (start_block, end_block, strategy) = (Some(from), Some(to), Some(strategy));
        self.raise("TEST", Scope { start_block, end_block, strategy, ..Scope::default() });
    }

    /// The publisher is down while the chain grows by 40 blocks, of which the node keeps 20.
    fn miss_twenty_blocks(&mut self) {
        self.instances.clear();
        self.node.change(|chain| {
            chain.grow(40);
            chain.prune_below(TIP + 21);
        });
        self.start_instance(0, 1);
    }

    fn status_text(&self) -> String {
        format!("{:?}", self.instances[0].status.get())
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_asks_the_node_only_for_the_block_that_the_own_records_have_wrong() {
    for strategy in [Strategy::Put, Strategy::Delete] {
        let mut world = World::published_to_tip(true).await;
        world.set_health(Origin::Own, SourceHealth::Wrong(FIRST + 20..=FIRST + 20));
        world.sent_by(Origin::Node);
        world.raise_over(FIRST, FIRST + 40, strategy);
        world.assert_all_is_right().await;
        let (own, node) = (world.sent_by(Origin::Own), world.sent_by(Origin::Node));
        assert!(own.contains(&FIRST) && own.contains(&(FIRST + 40)), "{own:?}");
        assert!(node.first() == Some(&(FIRST + 20)) && node.len() <= 4, "{node:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn own_records_that_are_still_on_a_fork_which_has_lost_are_not_used() {
    let mut world = World::published_to_tip(false).await;
    let dead = world.node.chain.lock().ids();
    world.set_health(Origin::Own, SourceHealth::Frozen(dead));
    world.node.change(|chain| chain.fork(4, 5));
    world.assert_all_is_right().await;
    world.raise_over(TIP - 8, TIP, Strategy::Delete);
    world.assert_all_is_right().await;
    assert_eq!(world.sent_by(Origin::Own), [0; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_delete_of_a_part_waits_until_a_source_other_than_its_own_records_has_the_range() {
    let mut world = World::published_to_tip(true).await;
    world.node.change(|chain| {
        chain.purpose_of_jobs = Purpose::CorrectingPart;
        chain.prune_below(TIP - 5);
    });
    world.set_health(Origin::Own, SourceHealth::Well);
    world.restart_with_max_reorg_depth(6);
    world.raise_over(FIRST, FIRST + 40, Strategy::Delete);
    sleep(Duration::from_secs(30)).await;
    assert!(world.status_text().contains("HISTORY_URL names a place that has 990 to 1030"));
    assert_eq!(world.checkpoint().archive_jobs(), []);

    world.set_health(Origin::History, SourceHealth::Well);
    world.assert_all_is_right().await;
    assert_eq!(world.sent_by(Origin::Own), [0; 0]);
    let named = [HeightRange { from: FIRST, to: FIRST + 40 }];
    assert_eq!(world.checkpoint().from_history.as_slice(), named);

    // A comparison with a node is the only thing that vouches for the fields which no hash covers.
    world.node.change(|chain| chain.first = FIRST);
    world.raise_over(FIRST + 10, FIRST + 40, Strategy::Put);
    world.assert_all_is_right().await;
    let named = [HeightRange { from: FIRST, to: FIRST + 9 }];
    assert_eq!(world.checkpoint().from_history.as_slice(), named);
}

#[tokio::test(start_paused = true)]
async fn a_gap_is_filled_from_the_next_source_when_the_first_stops() {
    let mut world = World::published_to_tip(false).await;
    world.set_health(Origin::Own, SourceHealth::Stops);
    world.set_health(Origin::History, SourceHealth::Well);
    world.miss_twenty_blocks();
    sleep(Duration::from_secs(90)).await;
    world.assert_all_is_right().await;
    // The node's first block too, since the node cannot name its parent.
    assert_eq!(world.sent_by(Origin::History), Vec::from_iter(TIP + 1..=TIP + 21));
}

#[tokio::test(start_paused = true)]
async fn with_no_source_for_a_gap_the_nodes_blocks_are_saved_before_it_prunes_them() {
    let mut world = World::published_to_tip(true).await;
    world.miss_twenty_blocks();
    sleep(Duration::from_secs(30)).await;
    let (at, gap) = (world.checkpoint(), HeightRange { from: TIP + 1, to: TIP + 20 });
    assert_eq!((at.block_number, at.archive_gaps().as_slice()), (Some(TIP + 40), &[gap][..]));
    assert!(
        world.status_text().contains("blocks 1051 to 1070 are needed"),
        "{}",
        world.status_text()
    );

    world.node.change(|chain| chain.prune_below(TIP + 40));
    world.set_health(Origin::History, SourceHealth::Well);
    world.assert_all_is_right().await;
    assert_eq!(world.checkpoint().from_history.as_slice(), [gap]);
}

#[tokio::test(start_paused = true)]
async fn a_source_that_has_only_the_start_of_a_gap_does_not_keep_the_nodes_blocks_from_being_saved()
{
    let mut world = World::published_to_tip(true).await;
    world.miss_twenty_blocks();
    world.node.change(|chain| chain.answer_time = Duration::from_millis(200));
    let mut ids = world.node.chain.lock().ids();
    ids.truncate((TIP + 11 - FIRST) as usize);
    world.set_health(Origin::History, SourceHealth::Frozen(ids));
    sleep(Duration::from_secs(60)).await;
    // The window takes the source's blocks and is stranded after them. Nothing of the node's is lost meanwhile.
    let gap = HeightRange { from: TIP + 11, to: TIP + 20 };
    assert_eq!(world.checkpoint().archive_gaps().as_slice(), [gap]);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_prunes_its_first_block_before_each_answer_still_has_the_rest_saved() {
    let mut world = World::published_to_tip(true).await;
    world.instances.clear();
    world.node.change(|chain| {
        chain.grow(400);
        chain.prune_below(TIP + 21);
        chain.answer_time = Duration::from_millis(300);
    });
    world.start_instance(0, 1);
    for first in TIP + 22..TIP + 322 {
        sleep(Duration::from_millis(250)).await;
        world.node.change(|chain| chain.prune_below(first));
    }
    let gaps = world.checkpoint().archive_gaps();
    assert!(gaps.hull().is_some_and(|gaps| gaps.to < TIP + 200), "{gaps:?}");
}

#[tokio::test(start_paused = true)]
async fn a_fork_among_the_blocks_that_the_node_has_pruned_is_followed_by_a_tied_source() {
    for (has_archive, new_blocks) in [(false, 40), (true, 40), (false, 3)] {
        let mut world = World::published_to_tip(has_archive).await;
        world.instances.clear();
        world.node.change(|chain| {
            chain.fork_with_other_records(3, new_blocks);
            chain.prune_below(chain.tip() - 1);
        });
        world.set_health(Origin::History, SourceHealth::Well);
        world.start_instance(0, 1);
        world.assert_all_is_right().await;
        assert!(world.sent_by(Origin::History).contains(&(TIP - 2)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_window_that_starts_anew_before_its_checkpoint_says_so_has_lost_nothing() {
    let mut world = World::published_to_tip(true).await;
    world.miss_twenty_blocks();
    let state_is_ahead = |world: &World| {
        let state = world.promise.lock().state().unwrap();
        state.kept().is_none() && world.checkpoint().kept().is_some()
    };
    world.wait_until("only the state has an empty window", state_is_ahead).await;
    world.instances.clear();
    let view = world.question.source(0).published_view().await;
    assert!(state_is_ahead(&world));
    assert!(matches!(view, Err(Error::NotPublished { .. })), "{:?}", view.err());
}

/// The node has pruned the window's first block by the time that is archived, so no link can be checked then.
#[tokio::test(start_paused = true)]
async fn a_backfill_from_a_fork_that_has_lost_is_not_put_below_the_window() {
    let window = Window { blocks: Some(10), records: None };
    let hazards = Hazards { window, archive: Some(ArchiveHazard::None), ..Hazards::default() };
    let mut world = World::new(fastrand::Rng::with_seed(1), hazards);
    world.node.change(|chain| chain.grow(TIP - chain.tip()));
    world.set_health(Origin::Own, SourceHealth::Stops);
    world.instances.clear();
    world.start_instance(0, 1);
    sleep(Duration::from_secs(10)).await;
    world.node.change(|chain| chain.grow(1));
    sleep(Duration::from_secs(10)).await;
    let (at, mut dead) = (world.checkpoint(), world.node.chain.lock().ids());
    let last = at.archive_gaps().hull().unwrap().to;
    assert_eq!(at.first_block, last + 1);

    dead.truncate((last - FIRST) as usize);
    dead.push(Id([7; 32]));
    world.node.change(|chain| chain.prune_below(last + 2));
    world.set_health(Origin::Own, SourceHealth::Frozen(dead));
    world.instances.clear();
    world.start_instance(0, 1);
    sleep(Duration::from_secs(30)).await;
    assert!(world.sent_by(Origin::Own).contains(&last));
    assert!(world.checkpoint().archive_gaps().contains(last));
    world.mend_sources();
    world.assert_all_is_right().await;
}

#[tokio::test(start_paused = true)]
async fn a_request_that_fails_while_the_window_starts_anew_is_no_sign_of_a_loss() {
    let mut world = World::published_to_tip(true).await;
    let checkpoints = world.server.lock().buckets[&Bucket::Checkpoints].clone();
    world.miss_twenty_blocks();
    world.wait_until("the window is empty", |world| world.checkpoint().kept().is_none()).await;
    // The publisher has died before its checkpoint could say so.
    world.instances.clear();
    sleep(Duration::from_secs(1)).await;
    world.server.lock().buckets.insert(Bucket::Checkpoints, checkpoints);
    let source = world.question.source(0);
    assert!(matches!(source.held().await, Err(Error::NotPublished { .. })));

    world.server.lock().fault_rate = 0.2;
    for _ in 0..100 {
        let error = source.held().await.unwrap_err();
        assert!(matches!(error, Error::NotPublished { .. } | Error::Unavailable { .. }), "{error}");
    }
}
