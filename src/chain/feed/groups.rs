//! The feed's bookkeeping: which blocks are buffered, and who reads them. No IO.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::patience::{MAX_WAIT, Pace, Patience};
use super::tuner::Tuner;
use crate::chain::{Block, Lack, NodeError};

/// What all groups together may buffer. Each may go over its share by a page, and at the tip by as much again.
const BUFFER_BYTES: usize = 16 << 20;

/// How long a block that all members have passed is kept for a reader that is about to rejoin. For a group
/// that is behind, it is kept while there is room.
const KEEP_PASSED_FOR: Duration = Duration::from_secs(2);

/// A group waits for none behind it with fewer blocks than this left to share, so new blocks wait for nobody.
const MIN_SHARED_BLOCKS: u64 = 100;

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
    /// The first height that its fetcher has not asked for.
    unasked: u64,
    /// When it began, or last got blocks.
    moved_at: Instant,
    waits_for_followers: bool,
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
    pub pace: Pace,
}

#[derive(Default)]
pub struct Groups {
    groups: BTreeMap<u64, Group>,
    members: BTreeMap<u64, Member>,
    last_id: u64,
    pub patience: Patience,
    /// What a fetcher has last found out, for the next one to start from.
    pub tuner: Tuner,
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

    /// The foremost group that has a member's next block, or gets it next.
    fn best_for<'a>(groups: &'a BTreeMap<u64, Group>, member: &Member) -> Option<(u64, &'a Group)> {
        let serving = groups.iter().filter(|(_, group)| group.serves(member));
        let best = serving.max_by_key(|(id, group)| (group.end(), group.unasked, Reverse(**id)));
        best.map(|(id, group)| (*id, group))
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
        let (group_id, block) = match Self::best_for(&self.groups, member) {
            Some((id, group)) => (id, group.entry(member.next).map(|(block, _)| block.clone())),
            None => {
                self.last_id += 1;
                let group = Group {
                    start: member.next,
                    blocks: VecDeque::new(),
                    unasked: member.next,
                    moved_at: Instant::now(),
                    waits_for_followers: false,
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
        let end = self.groups.get(&id)?.end();
        let is_followed = self.groups.values().any(|other| other.end() < end);
        let group = self.groups.get_mut(&id)?;
        let start = group.start;
        let wants_more = |member: &&Member| (start..=member.last).contains(&member.next);
        let members =
            || self.members.values().filter(|member| member.group == Some(id)).filter(wants_more);
        let someone_waits = members().any(|member| member.next == end);
        let slowest = members().map(|member| member.next).min().unwrap_or(end);
        // A member whose last block is buffered shares no further fetch, so nobody waits for its sake.
        let sharing = members().filter(|member| !someone_waits || member.last >= end);
        let slowest_sharing = sharing.map(|member| member.next).min().unwrap_or(end);
        group.drop_oldest_while(|group, fetched_at| {
            let is_stale = !is_followed && fetched_at.elapsed() > KEEP_PASSED_FOR;
            (group.start < slowest && is_stale)
                || (group.start < slowest_sharing && group.bytes >= share_bytes)
        });
        Some(Demand {
            last: members().map(|member| member.last).max().unwrap_or(0),
            share_bytes,
            bytes: group.bytes,
            freed_bytes: group.freed_bytes,
            someone_waits,
            pace: self.patience.pace(share_bytes),
        })
    }

    /// Whether a group should ask for nothing during `time`, so that one behind it catches up and both share a fetch.
    ///
    /// The gap must be no longer than what the two would share afterwards. A node that is busy with both then brings
    /// even the foremost group to its end sooner.
    pub fn should_wait_for_followers(&mut self, id: u64, tip: u64, time: Duration) -> bool {
        let Some(ahead) = self.groups.get(&id) else { return false };
        let last_of = |id| {
            let members = self.members.values().filter(|member| member.group == Some(id));
            members.map(|member| member.last).max().unwrap_or(0).min(tip)
        };
        let is_followed = self.groups.iter().any(|(other_id, other)| {
            let gap = ahead.end().saturating_sub(other.end());
            let shared = last_of(id).min(last_of(*other_id)).saturating_sub(ahead.end());
            let is_moving = other.trouble.is_none() && other.moved_at.elapsed() < 2 * MAX_WAIT;
            gap > 0 && shared >= gap.max(MIN_SHARED_BLOCKS) && is_moving
        });
        let waits = is_followed && self.patience.allows_catching_up(BUFFER_BYTES, time);
        self.groups.entry(id).and_modify(|group| group.waits_for_followers = waits);
        waits
    }

    /// The height from which a group ahead can serve all of this one's members, who then move there. Only a
    /// group that waits counts: any other frees those blocks before they are reached.
    pub fn joins_at(&self, id: u64) -> Option<u64> {
        let own = self.groups.get(&id)?;
        let members = self.members.values().filter(|member| member.group == Some(id));
        let fresh_after = members.map(|member| member.fresh_after).max()?;
        let first_fresh = |ahead: &Group| {
            ahead.start + ahead.blocks.partition_point(|(_, at)| *at < fresh_after) as u64
        };
        let ahead = self.groups.values().filter(|other| other.end() > own.end());
        ahead.filter(|other| other.waits_for_followers).map(first_fresh).min()
    }

    pub fn note_asked_below(&mut self, id: u64, unasked: u64) {
        if let Some(group) = self.groups.get_mut(&id) {
            group.unasked = unasked;
        }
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
        (group.trouble, group.moved_at) = (None, now);
        for block in blocks {
            group.bytes += block.weight_bytes;
            group.blocks.push_back((Arc::new(block), now));
        }
        // The members of a group that this one has caught up with move now, before these blocks can be freed.
        for member in self.members.values_mut().filter(|member| member.group.is_some()) {
            if Self::best_for(&self.groups, member).is_some_and(|(best, _)| best == id) {
                member.group = Some(id);
            }
        }
        self.drop_empty_groups();
    }

    pub fn set_trouble(&mut self, id: u64, trouble: Option<NodeError>) {
        if let Some(group) = self.groups.get_mut(&id) {
            group.trouble = trouble;
        }
    }

    /// The lack that keeps a member from its next block, if that is its trouble.
    pub fn lack_of(&self, member: u64) -> Option<Lack> {
        let NodeError::Lacks(lack) = self.trouble_of(member)? else { return None };
        (u64::from(lack.heights.from) == self.members.get(&member)?.next).then_some(lack)
    }

    pub fn trouble_of(&self, member: u64) -> Option<NodeError> {
        self.groups.get(&self.members.get(&member)?.group?)?.trouble.clone()
    }
}
