//! Every change of a stream's state, by name. No IO: the caller writes what the change stands for.
//!
//! The publisher, `versions copy` and `plan` all go through [`StreamState::apply`], so what one of them
//! does to a state, the others do too. `bucket` has the bookkeeping that only the journal can know of.

mod archive;
mod bucket;
mod jobs;
#[cfg(test)]
mod tests;

pub use self::archive::{ArchiveChange, Rewritten, WindowRead};
use super::StreamState;
use crate::layout::{ApiVersion, Counters, IdPage, LastPublished, Unserved, Work};
use crate::values::{Height, HeightRange, Ranges};

/// One change of a stream's state.
#[derive(Clone, Debug, PartialEq)]
pub enum Transition {
    /// Makes a stream of a bucket that has none.
    Start {
        first_block: Height,
        chain_id: u64,
        counters: Counters,
        generation: String,
        copied_from: Option<ApiVersion>,
    },
    /// The block after the checkpoint is written whole.
    AddBlock { height: Height, time: Option<i64> },
    /// A publisher has compared the checkpoint with the node's tip. It is no mere copy from now on.
    NoteLag { catching_up: bool },
    /// The bucket lost data of heights from `from` on. `oldest_sequence` is that of its oldest message.
    NoteLoss { generation: String, from: Height, oldest_sequence: u64 },
    /// Counts these as carried out: there is nothing to republish for them.
    AdoptCounters(Counters),
    /// Stores work that is to be done, so that no crash and no change of the settings alters it.
    Enqueue(Work),
    /// Counts the waiting work at this place as carried out: it is cancelled, or its heights are gone.
    DropWaiting(usize),
    /// The node lacks blocks that some work needs, or has them again.
    NoteUnserved(Option<Unserved>),
    /// The operator gives up the blocks below this height.
    GiveUpBelow(Height),
    /// These heights are about to be stored from a place in `HISTORY_URL`, or else have been compared with the node.
    NoteOrigin { heights: Ranges, is_history: bool },

    /// Makes `work` the job in hand. With `takes_waiting`, it stands for the first that waited.
    BeginJob { work: Work, takes_waiting: bool, rewind: Option<Rewind>, entry: NewEntry },
    /// Gives the job in hand more to do, since a fork or a loss has hit heights that it must restore.
    WidenJob { work: Work, rewind: Option<Rewind> },
    /// Another release does the job again from its start. One that is too old does not use up its raise.
    StartJobOver { release: String, is_too_old: bool },
    /// Ends a `put`'s changelog entry where it stands, and keeps the rest of it for later.
    PauseJob { now: u64 },
    /// Goes on with the paused job, in a new changelog entry.
    ResumeJob(NewEntry),
    /// Leaves of a cancelled job only the heights that it has touched.
    CutJobShort,
    /// Puts heights into the job's `changed`. It is committed before they are touched.
    Announce(Vec<Height>),
    /// No record of the job's range is left.
    EndWithdrawal,
    /// The range holds records that the job wrote before a crash, and the chain has forked since.
    WithdrawAgain,
    /// The job's next block is right.
    PassJobBlock { height: Height, time: i64 },
    /// No record of these heights, which lie beyond the chain, is left.
    ClearBeyondChain(HeightRange),
    /// The job's range is right. It stays in the state until the changelog says so too.
    FinishJob { now: u64 },
    /// Lets go of the finished job, and counts what asked for it as carried out.
    CloseJob,

    /// `entry` is used if the change has to be told to consumers.
    Archive { change: ArchiveChange, entry: NewEntry },
}

/// What a fork takes back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rewind {
    /// The newest page of ids that is left. It ends just below the fork.
    pub ids: IdPage,
    pub node_tip: Height,
}

/// What a job's new changelog entry is known by.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewEntry {
    pub number: u64,
    pub id: String,
    pub release: String,
    pub now: u64,
    pub first_sequence: u64,
}

/// A transition that would have made the state false. It is an error and no panic, since a stored
/// state comes from outside. The state must be dropped after it.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the stream's state would break a rule, so nothing is committed: {0}")]
pub struct BrokenInvariant(&'static str);

type Applied = Result<(), BrokenInvariant>;

fn require(holds: bool, rule: &'static str) -> Applied {
    if holds { Ok(()) } else { Err(BrokenInvariant(rule)) }
}

impl StreamState {
    pub fn apply(&mut self, transition: Transition) -> Applied {
        let LastPublished { counters, first_block, changelog, .. } = self.published;
        // The one transition that hands a raise back to the settings.
        let reached = match transition {
            Transition::StartJobOver { is_too_old: true, .. } => counters,
            _ => self.published.counters_reached(),
        };
        self.change(transition)?;
        let now = &self.published;
        require(now.counters.covers(counters), "counters never go back")?;
        require(now.counters_reached().covers(reached), "no accepted raise is forgotten")?;
        require(now.first_block >= first_block, "first_block never goes back")?;
        require(now.changelog >= changelog, "changelog numbers never go back")
    }

    fn change(&mut self, transition: Transition) -> Applied {
        let published = &mut self.published;
        match transition {
            Transition::Start { first_block, chain_id, counters, generation, copied_from } => {
                require(published.serial == 0, "a stream starts once")?;
                (published.first_block, published.chain_id) = (first_block, chain_id);
                (published.counters, published.generation) = (counters, generation);
                published.catching_up = copied_from.is_some();
                (self.ids, self.copied_from) = (IdPage::empty_at(first_block), copied_from);
            }
            Transition::AddBlock { height, time } => {
                require(height == published.next_block(), "blocks are added in order")?;
                require(self.ids.get(height).is_some(), "a block's id is noted before it")?;
                (published.block_number, published.block_time) = (Some(height), time);
            }
            Transition::NoteLag { catching_up } => {
                (published.catching_up, self.copied_from) = (catching_up, None);
            }
            Transition::NoteLoss { generation, from, oldest_sequence } => {
                self.note_loss(generation, from, oldest_sequence);
            }
            Transition::AdoptCounters(counters) => published.counters = counters,
            Transition::Enqueue(work) => published.queue.add(work),
            Transition::DropWaiting(at) => {
                require(at < published.queue.waiting.len(), "only waiting work is dropped")?;
                let work = published.queue.waiting.remove(at);
                published.count_as_done(work);
            }
            Transition::NoteUnserved(unserved) => published.unserved = unserved,
            Transition::GiveUpBelow(height) => self.give_up_below(height)?,
            Transition::NoteOrigin { heights, is_history: true } => {
                published.from_history.add_all(&heights);
            }
            Transition::NoteOrigin { heights, .. } => published.from_history.remove_all(&heights),
            Transition::BeginJob { work, takes_waiting, rewind, entry } => {
                self.begin_job(work, takes_waiting, entry)?;
                self.rewind(rewind)?;
            }
            Transition::WidenJob { work, rewind } => {
                self.widen_job(work)?;
                self.rewind(rewind)?;
            }
            Transition::StartJobOver { release, is_too_old } => {
                self.start_job_over(release, is_too_old)?;
            }
            Transition::PauseJob { now } => self.pause_job(now)?,
            Transition::ResumeJob(entry) => self.resume_job(entry)?,
            Transition::CutJobShort => self.cut_job_short()?,
            Transition::Announce(heights) => self.announce(&heights)?,
            Transition::EndWithdrawal => self.end_withdrawal()?,
            Transition::WithdrawAgain => self.withdraw_again()?,
            Transition::PassJobBlock { height, time } => self.pass_job_block(height, time)?,
            Transition::ClearBeyondChain(heights) => {
                require(heights.from >= published.next_block(), "no published height is cleared")?;
                self.runs.clear(heights);
            }
            Transition::FinishJob { now } => self.finish_job(now)?,
            Transition::CloseJob => self.close_job()?,
            Transition::Archive { change, entry } => self.change_archive(change, entry)?,
        }
        Ok(())
    }

    fn give_up_below(&mut self, height: Height) -> Applied {
        let published = &mut self.published;
        require(height > published.first_block, "only blocks that are kept are given up")?;
        let jobs = published.republish.iter_mut().chain(&mut published.queue.paused);
        for work in jobs.map(|job| &mut job.work) {
            // A range that is given up whole becomes one height that is done already.
            let next_block = if work.to < height { height.saturating_add(1) } else { height };
            work.next_block = work.next_block.max(next_block);
            (work.from, work.to) = (work.from.max(height), work.to.max(height));
        }
        (published.first_block, published.unserved) = (height, None);
        published.block_number = published.block_number.max(Some(height - 1));
        self.drop_expired_ids();
        Ok(())
    }

    /// An id below `first_block` cannot be searched for a fork, so no new block may have to link to it.
    fn drop_expired_ids(&mut self) {
        if self.ids.next() <= self.published.first_block {
            self.ids = IdPage::empty_at(self.published.first_block);
        }
    }
}
