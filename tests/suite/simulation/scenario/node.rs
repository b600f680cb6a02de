//! What a seed may do to its node, beyond failing and lagging.

use std::time::Duration;

use fuelcast::EntryState;
use fuelcast::internals::{Activity, Origin};
use tokio::time::sleep;
use tracing::info;

use super::World;
use crate::simulation::chain::{FIRST, STREAM};
use crate::simulation::sources::SourceHealth;

/// Longer than the time between two blocks, and than that between two looks at the node's tip.
const SLOW_ANSWER: Duration = Duration::from_millis(1_200);
const BLOCK_TIME: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum NodeHazard {
    Slow,
    Prunes,
    /// It prunes for good, and other sources have the blocks whenever they are well.
    PrunesBesideSources,
    StartsAnew,
}

impl NodeHazard {
    /// Most seeds have none, since a node that lacks blocks or is slow keeps much else from happening.
    pub fn at_random(rng: &mut fastrand::Rng) -> Option<Self> {
        let with_sources = Self::PrunesBesideSources;
        [Self::Slow, Self::Prunes, Self::StartsAnew, with_sources, with_sources]
            .get(rng.usize(..14))
            .copied()
    }
}

impl World {
    pub(super) fn mend_sources(&self) {
        for origin in [Origin::Own, Origin::History] {
            self.node.chain.lock().source(origin).health = SourceHealth::Well;
        }
    }

    pub(super) fn trouble_node(&mut self, hazard: NodeHazard) {
        let rng = &mut self.rng;
        self.node.change(|chain| match hazard {
            NodeHazard::Slow => {
                chain.answer_time = SLOW_ANSWER.mul_f32([0.0, 0.1, 0.3, 1.0][rng.usize(..4)]);
                info!("the node takes {:?} for each answer", chain.answer_time);
            }
            NodeHazard::Prunes => {
                match rng.u32(..3) {
                    0 => chain.first = FIRST,
                    _ => chain.prune_below(rng.u32(FIRST..=chain.tip())),
                }
                info!("the node starts at {}", chain.first);
            }
            NodeHazard::PrunesBesideSources if rng.bool() => {
                chain.prune_below(rng.u32(FIRST..=chain.tip()));
                info!("the node starts at {}", chain.first);
            }
            NodeHazard::PrunesBesideSources => {
                let (origin, from) =
                    ([Origin::Own, Origin::History][rng.usize(..2)], rng.u32(FIRST..=chain.tip()));
                let health = match rng.u32(..7) {
                    0 => SourceHealth::Down,
                    1 => SourceHealth::Stops,
                    2 => SourceHealth::Wrong(from..=from + rng.u32(..3)),
                    3 => SourceHealth::Frozen(chain.ids()),
                    4 if origin == Origin::Own => SourceHealth::Absent,
                    _ => SourceHealth::Well,
                };
                info!("the source {origin:?} is now {:.40}", format!("{health:?}"));
                chain.source(origin).health = health;
            }
            NodeHazard::StartsAnew => {
                // A genesis links to nothing, so no stream could know that it has dead blocks below one.
                let forked = (FIRST..=chain.tip()).find(|height| chain.has_forked_at(*height));
                let height = rng.u32(FIRST + 1..=forked.unwrap_or(chain.tip() + 1));
                info!("the chain starts anew at {height}");
                chain.start_anew(height);
                chain.grow(rng.u32(..4));
            }
        });
        self.highest_node_start = self.highest_node_start.max(self.node.chain.lock().first);
    }

    /// A job that the trouble has left must end, although a slow node always has news. Only the first is waited for:
    /// the chain grows at half of that node's pace, so each job with no end block takes a few times as long as the last.
    pub(super) async fn finish_a_job_on_a_slow_node(&mut self) -> Result<(), String> {
        self.node.change(|chain| chain.answer_time = SLOW_ANSWER);
        let counters = self.latest_settings().counters(STREAM.name);
        let finished = |world: &Self| {
            let promise = world.promise.lock();
            promise.entries.values().filter(|entry| entry.state == EntryState::Finished).count()
        };
        let finished_before = finished(self);
        for blocks in 0..1_200 {
            self.node.change(|chain| chain.grow(1));
            sleep(BLOCK_TIME).await;
            self.pass_on_damage();
            let at = self.promise.lock().checkpoint.clone();
            let is_done = at.is_some_and(|at| at.counters == counters && at.has_no_job());
            if is_done || finished(self) > finished_before || self.waits_for_a_raise() {
                self.node.change(|chain| chain.answer_time = Duration::ZERO);
                // Retention rests for as long as a job took, so that subscribers can read its blocks again.
                sleep(BLOCK_TIME * blocks).await;
                return Ok(());
            }
        }
        Err(format!("a slow node starves a job: {:?}", self.instances[0].status.get()))
    }

    fn waits_for_a_raise(&self) -> bool {
        let status = self.instances[0].status.get();
        let problem = status.archive.and_then(|archive| archive.problem);
        status.activity == Activity::Halted
            || problem.is_some_and(|problem| problem.contains("MAX_REORG_DEPTH"))
    }

    /// An operator finds a node with the old blocks, but only for a stream that says that it is held up.
    pub(super) fn bring_old_blocks_if_asked(&self) {
        let status = self.instances[0].status.get();
        let archive_problem = status.archive.and_then(|archive| archive.problem);
        let mut told = status.notices.iter().chain(&status.problem).chain(&archive_problem);
        self.node.change(|chain| {
            // No fork lies below a genesis.
            let is_mistaken = |text: &str| {
                text.contains("may have forked below") && chain.is_genesis(chain.first)
            };
            if chain.first > FIRST && told.any(|text| !is_mistaken(text)) {
                info!("the operator finds a node with the old blocks");
                chain.first = FIRST;
            }
        });
    }
}
