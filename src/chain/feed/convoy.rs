//! The feed's bookkeeping: which blocks are buffered, and who reads them. No IO.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::chain::{Block, NodeError};

/// What all convoys together may buffer. Each may go over its share by a page, and at the tip by as much again.
const BUFFER_BYTES: usize = 16 << 20;

/// How long a block that all riders have passed is kept for a reader that is about to rejoin.
const LINGER: Duration = Duration::from_secs(2);

/// Heights are 64-bit here, so that one past the last needs no special case.
pub struct Rider {
    pub convoy: Option<u64>,
    pub next: u64,
    pub last: u64,
    pub fresh_after: Instant,
}

struct Convoy {
    /// The height of `blocks[0]`.
    start: u64,
    blocks: VecDeque<(Arc<Block>, Instant)>,
    bytes: usize,
    freed_bytes: usize,
    trouble: Option<NodeError>,
    _fetcher: AbortOnDropHandle<()>,
}

impl Convoy {
    fn end(&self) -> u64 {
        self.start + self.blocks.len() as u64
    }

    fn entry(&self, height: u64) -> Option<&(Arc<Block>, Instant)> {
        self.blocks.get(height.checked_sub(self.start)? as usize)
    }

    fn serves(&self, rider: &Rider) -> bool {
        let is_fresh = |(_, fetched_at): &(_, Instant)| *fetched_at >= rider.fresh_after;
        rider.next == self.end() || self.entry(rider.next).is_some_and(is_fresh)
    }

    fn drop_oldest_while(&mut self, condition: impl Fn(&Self, Instant) -> bool) {
        while self.blocks.front().is_some_and(|(_, fetched_at)| condition(self, *fetched_at)) {
            let freed = self.blocks.pop_front().map_or(0, |(block, _)| block.weight_bytes);
            (self.bytes, self.freed_bytes) =
                (self.bytes - freed, self.freed_bytes.wrapping_add(freed));
            self.start += 1;
        }
    }
}

pub enum Taken {
    Block(Arc<Block>),
    NotYet,
    Finished,
}

/// What a convoy's fetcher needs to know.
pub struct Demand {
    /// The highest height that a rider wants.
    pub last: u64,
    pub share_bytes: usize,
    pub bytes: usize,
    /// In all.
    pub freed_bytes: usize,
    /// A rider has read all that there is.
    pub someone_waits: bool,
}

#[derive(Default)]
pub struct Convoys {
    convoys: BTreeMap<u64, Convoy>,
    riders: BTreeMap<u64, Rider>,
    last_id: u64,
}

impl Convoys {
    pub fn add_rider(&mut self, rider: Rider) -> u64 {
        self.last_id += 1;
        self.riders.insert(self.last_id, rider);
        self.last_id
    }

    pub fn remove_rider(&mut self, id: u64) {
        self.riders.remove(&id);
        self.drop_empty_convoys();
    }

    pub fn clear(&mut self) {
        self.convoys.clear();
    }

    fn drop_empty_convoys(&mut self) {
        self.convoys.retain(|id, _| self.riders.values().any(|rider| rider.convoy == Some(*id)));
    }

    /// Moves a rider to the foremost convoy that serves it, or to a new one, and takes its next block.
    pub fn take(
        &mut self,
        id: u64,
        start_fetcher: impl FnOnce(u64, u64) -> AbortOnDropHandle<()>,
    ) -> Taken {
        let Some(rider) = self.riders.get_mut(&id).filter(|rider| rider.next <= rider.last) else {
            return Taken::Finished;
        };
        let serving = self.convoys.iter().filter(|(_, convoy)| convoy.serves(rider));
        let best = serving.max_by_key(|(id, convoy)| (convoy.end(), Reverse(**id)));
        let (convoy_id, block) = match best {
            Some((id, convoy)) => (*id, convoy.entry(rider.next).map(|(block, _)| block.clone())),
            None => {
                self.last_id += 1;
                let convoy = Convoy {
                    start: rider.next,
                    blocks: VecDeque::new(),
                    bytes: 0,
                    freed_bytes: 0,
                    trouble: None,
                    _fetcher: start_fetcher(self.last_id, rider.next),
                };
                self.convoys.insert(self.last_id, convoy);
                (self.last_id, None)
            }
        };
        rider.next += u64::from(block.is_some());
        if rider.convoy.replace(convoy_id) != Some(convoy_id) {
            self.drop_empty_convoys();
        }
        block.map_or(Taken::NotYet, Taken::Block)
    }

    /// Frees what the convoy's riders have passed, and says what they still want.
    pub fn demand(&mut self, id: u64) -> Option<Demand> {
        let share_bytes = BUFFER_BYTES / self.convoys.len().max(1);
        let convoy = self.convoys.get_mut(&id)?;
        let (start, end) = (convoy.start, convoy.end());
        let riders =
            || self.riders.values().filter(|rider| rider.convoy == Some(id) && rider.next >= start);
        let slowest = riders().map(|rider| rider.next).min().unwrap_or(end);
        convoy.drop_oldest_while(|convoy, fetched_at| {
            convoy.start < slowest && (convoy.bytes >= share_bytes || fetched_at.elapsed() > LINGER)
        });
        Some(Demand {
            last: riders().map(|rider| rider.last).max().unwrap_or(0),
            share_bytes,
            bytes: convoy.bytes,
            freed_bytes: convoy.freed_bytes,
            someone_waits: riders().any(|rider| rider.next == end && rider.next <= rider.last),
        })
    }

    /// Makes room at the expense of the slowest riders, which go on in a convoy of their own.
    pub fn leave_laggards(&mut self, id: u64, keep_bytes: usize) {
        if let Some(convoy) = self.convoys.get_mut(&id) {
            convoy.drop_oldest_while(|convoy, _| convoy.bytes > keep_bytes);
        }
    }

    pub fn append(&mut self, id: u64, blocks: Vec<Block>) {
        let Some(convoy) = self.convoys.get_mut(&id) else { return };
        let now = Instant::now();
        convoy.trouble = None;
        for block in blocks {
            convoy.bytes += block.weight_bytes;
            convoy.blocks.push_back((Arc::new(block), now));
        }
    }

    pub fn set_trouble(&mut self, id: u64, trouble: Option<NodeError>) {
        if let Some(convoy) = self.convoys.get_mut(&id) {
            convoy.trouble = trouble;
        }
    }

    pub fn trouble_of(&self, rider: u64) -> Option<NodeError> {
        self.convoys.get(&self.riders.get(&rider)?.convoy?)?.trouble.clone()
    }
}
