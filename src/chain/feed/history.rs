//! Checks each block's `prevRoot`, which can be done only in order.

use std::collections::VecDeque;

use parking_lot::Mutex;

use crate::chain::checks::check_prev_root;
use crate::chain::{Block, Node, NodeError};
use crate::layout::Peaks;

/// More than a reorg takes back by default.
const KEPT_TREES: usize = 2048;

/// The trees of ids that end with the blocks which were fetched last. A group starts from one of them.
#[derive(Default)]
pub struct RecentTrees(Mutex<VecDeque<Peaks>>);

impl RecentTrees {
    pub fn add(&self, peaks: Peaks) {
        let mut recent = self.0.lock();
        if recent.len() == KEPT_TREES {
            recent.pop_front();
        }
        recent.push_back(peaks);
    }

    /// Gives each block its tree, and drops those from one that the node objects to. `last` is the group's own
    /// newest tree, which another group's long read cannot push out.
    pub fn check(
        &self,
        node: &dyn Node,
        blocks: &mut Vec<Block>,
        last: &mut Option<Peaks>,
    ) -> Result<(), NodeError> {
        for (at, block) in blocks.iter_mut().enumerate() {
            // A pruned node cannot name the parent of its first block, but `prevRoot` does.
            if block.parent_id.is_none() {
                let fits = |peaks: &&Peaks| peaks.root() == block.header.prev_root;
                block.parent_id = self.0.lock().iter().rfind(fits).map(|peaks| peaks.block_id);
            }
            let is_parents = |peaks: &&Peaks| Some(peaks.block_id) == block.parent_id;
            let known = last.iter().find(is_parents).cloned();
            let known = known.or_else(|| self.0.lock().iter().rfind(is_parents).cloned());
            match check_prev_root(block, known).or_else(|it| node.judge(it).map(|()| None)) {
                Ok(peaks) => block.peaks = peaks,
                Err(error) => {
                    blocks.truncate(at);
                    return Err(error);
                }
            }
            last.clone_from(&block.peaks);
            last.iter().for_each(|peaks| self.add(peaks.clone()));
        }
        Ok(())
    }
}
