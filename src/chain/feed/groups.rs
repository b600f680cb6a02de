//! The feed's bookkeeping: which blocks are buffered, and who reads them. No IO.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::chain::{Block, NodeError};

/// What all groups together may buffer. Each may go over its share by a page, and at the tip by as much again.
const BUFFER_BYTES: usize = 16 << 20;

/// How long a block that all members have passed is kept for a reader that is about to rejoin.
const KEEP_PASSED_FOR: Duration = Duration::from_secs(2);

/// Heights are 64-bit here, so that one past the last needs no special case.
pub struct Member {
    pub group: Option<u64>,
    pub next: u64,
    pub last: u64,
    pub fresh_after: Instant,
}

struct Group {
    /// The height of `blocks[0]`.
    start: u64,
    blocks: VecDeque<(Arc<Block>, Instant)>,
    bytes: usize,
    freed_bytes: usize,
    trouble: Option<NodeError>,
    _fetcher: AbortOnDropHandle<()>,
}

impl Group {
    fn end(&self) -> u64 {
        self.start + self.blocks.len() as u64
    }

    fn entry(&self, height: u64) -> Option<&(Arc<Block>, Instant)> {
        self.blocks.get(height.checked_sub(self.start)? as usize)
    }

    fn serves(&self, member: &Member) -> bool {
        let is_fresh = |(_, fetched_at): &(_, Instant)| *fetched_at >= member.fresh_after;
        member.next == self.end() || self.entry(member.next).is_some_and(is_fresh)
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

/// What a group's fetcher needs to know.
pub struct Demand {
    /// The highest height that a member wants.
    pub last: u64,
    pub share_bytes: usize,
    pub bytes: usize,
    /// In all.
    pub freed_bytes: usize,
    /// A member has read all that there is.
    pub someone_waits: bool,
}

#[derive(Default)]
pub struct Groups {
    groups: BTreeMap<u64, Group>,
    members: BTreeMap<u64, Member>,
    last_id: u64,
}

impl Groups {
    pub fn add_member(&mut self, member: Member) -> u64 {
        self.last_id += 1;
        self.members.insert(self.last_id, member);
        self.last_id
    }

    pub fn remove_member(&mut self, id: u64) {
        self.members.remove(&id);
        self.drop_empty_groups();
    }

    pub fn clear(&mut self) {
        self.groups.clear();
    }

    fn drop_empty_groups(&mut self) {
        self.groups.retain(|id, _| self.members.values().any(|member| member.group == Some(*id)));
    }

    /// Moves a member to the foremost group that serves it, or to a new one, and takes its next block.
    pub fn take(
        &mut self,
        id: u64,
        start_fetcher: impl FnOnce(u64, u64) -> AbortOnDropHandle<()>,
    ) -> Taken {
        let Some(member) = self.members.get_mut(&id).filter(|member| member.next <= member.last)
        else {
            return Taken::Finished;
        };
        let serving = self.groups.iter().filter(|(_, group)| group.serves(member));
        let best = serving.max_by_key(|(id, group)| (group.end(), Reverse(**id)));
        let (group_id, block) = match best {
            Some((id, group)) => (*id, group.entry(member.next).map(|(block, _)| block.clone())),
            None => {
                self.last_id += 1;
                let group = Group {
                    start: member.next,
                    blocks: VecDeque::new(),
                    bytes: 0,
                    freed_bytes: 0,
                    trouble: None,
                    _fetcher: start_fetcher(self.last_id, member.next),
                };
                self.groups.insert(self.last_id, group);
                (self.last_id, None)
            }
        };
        member.next += u64::from(block.is_some());
        if member.group.replace(group_id) != Some(group_id) {
            self.drop_empty_groups();
        }
        block.map_or(Taken::NotYet, Taken::Block)
    }

    /// Frees what the group's members have passed, and says what they still want.
    pub fn demand(&mut self, id: u64) -> Option<Demand> {
        let share_bytes = BUFFER_BYTES / self.groups.len().max(1);
        let group = self.groups.get_mut(&id)?;
        let (start, end) = (group.start, group.end());
        let members = || {
            self.members.values().filter(|member| member.group == Some(id) && member.next >= start)
        };
        let slowest = members().map(|member| member.next).min().unwrap_or(end);
        group.drop_oldest_while(|group, fetched_at| {
            group.start < slowest
                && (group.bytes >= share_bytes || fetched_at.elapsed() > KEEP_PASSED_FOR)
        });
        Some(Demand {
            last: members().map(|member| member.last).max().unwrap_or(0),
            share_bytes,
            bytes: group.bytes,
            freed_bytes: group.freed_bytes,
            someone_waits: members().any(|member| member.next == end && member.next <= member.last),
        })
    }

    /// Makes room at the expense of the slowest members, which go on in a group of their own.
    pub fn leave_slow_members(&mut self, id: u64, keep_bytes: usize) {
        if let Some(group) = self.groups.get_mut(&id) {
            group.drop_oldest_while(|group, _| group.bytes > keep_bytes);
        }
    }

    pub fn append(&mut self, id: u64, blocks: Vec<Block>) {
        let Some(group) = self.groups.get_mut(&id) else { return };
        let now = Instant::now();
        group.trouble = None;
        for block in blocks {
            group.bytes += block.weight_bytes;
            group.blocks.push_back((Arc::new(block), now));
        }
    }

    pub fn set_trouble(&mut self, id: u64, trouble: Option<NodeError>) {
        if let Some(group) = self.groups.get_mut(&id) {
            group.trouble = trouble;
        }
    }

    pub fn trouble_of(&self, member: u64) -> Option<NodeError> {
        self.groups.get(&self.members.get(&member)?.group?)?.trouble.clone()
    }
}
