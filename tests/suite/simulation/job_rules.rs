//! Checks that jobs stay apart: each does what was asked of it, no more and no less.
//!
//! Every raise has a reason of its own, so a job's reason lists what it stands for.

use std::collections::BTreeMap;

use fuelcast::internals::{CancelRequest, Job, LastPublished, Scope};
use fuelcast::{ChangelogEntry, EntryState, Strategy};

use super::chain::Chain;

#[derive(Default)]
pub struct JobRules {
    /// By reason.
    raises: BTreeMap<String, Scope>,
    /// The highest counters that an operator has cancelled.
    cancelled: (u64, u64),
    /// A fork within a damaged file of the archive is taken to be at its start.
    pub has_damaged_files: bool,
}

fn parts(reason: &Option<String>) -> impl Iterator<Item = &str> {
    reason.iter().flat_map(|reason| reason.split("; "))
}

fn fork_in(part: &str) -> Option<u32> {
    part.strip_prefix("the node's history differs from block ")?.strip_suffix(" on")?.parse().ok()
}

impl JobRules {
    /// Gives a raise its reason.
    pub fn named(&mut self, scope: Scope) -> Scope {
        let reason = format!("raise {}", self.raises.len());
        self.raises.insert(reason.clone(), scope.clone());
        Scope { reason: Some(reason), ..scope }
    }

    pub fn note_cancel(&mut self, CancelRequest { counters, .. }: &CancelRequest) {
        self.cancelled =
            (self.cancelled.0.max(counters.all), self.cancelled.1.max(counters.stream));
    }

    /// What this part of a reason asks for a height.
    fn asked(&self, part: &str, height: u32, chain: &Chain) -> Option<Strategy> {
        if let Some(Scope { start_block, end_block, strategy, .. }) = self.raises.get(part) {
            let covers =
                (start_block.unwrap_or(0)..=end_block.unwrap_or(u32::MAX)).contains(&height);
            return covers.then_some(strategy.unwrap_or(Strategy::Delete));
        }
        match fork_in(part) {
            Some(fork) => (fork <= height
                && (chain.ever[&fork].len() > 1 || self.has_damaged_files))
                .then_some(Strategy::Delete),
            // A repair or a loss, whose range the product works out.
            None => Some(Strategy::Put),
        }
    }

    pub fn check_range(
        &self,
        checkpoint: &LastPublished,
        chain: &Chain,
    ) -> Result<(), &'static str> {
        let Some(Job { work, .. }) = &checkpoint.republish else { return Ok(()) };
        for height in work.from..=work.to {
            match parts(&work.reason).filter_map(|part| self.asked(part, height, chain)).max() {
                None => return Err("a job compares a height that nothing asked for"),
                Some(most) if most < work.strategy => {
                    return Err("a job withdraws a height that no `delete` or fork covers");
                }
                Some(_) => {}
            }
        }
        Ok(())
    }

    /// Holds only while nothing is lost.
    pub fn check_change(
        &self,
        old: &LastPublished,
        new: &LastPublished,
        entries: &BTreeMap<u64, ChangelogEntry>,
    ) -> Result<(), &'static str> {
        if let Some((before, after)) = old.republish.as_ref().zip(new.republish.as_ref())
            && before.id == after.id
            && before.work.strategy == Strategy::Put
        {
            // One that a crash caught in a batch may become the reorg, once only forked blocks are left of it.
            let is_all_forked = parts(&after.work.reason)
                .filter_map(fork_in)
                .any(|fork| fork <= after.work.next_block);
            if after.work.strategy == Strategy::Delete {
                return Err("a `put` has become a `delete`");
            }
            if after.work.is_required && !before.work.is_required && !is_all_forked {
                return Err("a `put` can no longer be cancelled");
            }
        }
        for work in old.works() {
            let is_cancelled =
                work.counters.all <= self.cancelled.0 && work.counters.stream <= self.cancelled.1;
            let is_gone = new.kept().is_none_or(|kept| {
                kept.to < work.from || (work.to < new.lowest_block() && !work.open_ended)
            });
            for raise in parts(&work.reason).filter(|part| self.raises.contains_key(*part)) {
                let names_it = |reason| parts(reason).any(|part| part == raise);
                let has_ended =
                    |entry: &&ChangelogEntry| entry.state == EntryState::Finished && !entry.paused;
                let is_done =
                    entries.values().filter(has_ended).any(|entry| names_it(&entry.reason));
                if !(is_cancelled
                    || is_gone
                    || is_done
                    || new.works().any(|work| names_it(&work.reason)))
                {
                    return Err("a raise is forgotten");
                }
            }
        }
        Ok(())
    }
}
