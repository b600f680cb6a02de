//! Answers "is this still the history that I knew?" for every reader of a stream's state.

use super::StreamState;
use crate::layout::{LastPublished, Seen};

/// Where one commit stands in a stream's history.
///
/// Three things can come between two commits besides new blocks, and each changes one field. A loss of data starts
/// a new generation, another owner starts a new term, and a job adds an entry to the changelog.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct History {
    generation: String,
    /// A checkpoint does not name its term.
    term: Option<String>,
    changelog: u64,
    serial: u64,
}

impl History {
    /// Whether `later` follows this commit with no loss in between, and with no job begun. A job that was running
    /// already may have gone on.
    pub fn is_undisturbed_until(&self, later: &Self) -> bool {
        self.leads_to(later) && self.changelog == later.changelog
    }

    /// Whether `later` is this commit or follows it, with no loss in between.
    pub fn leads_to(&self, later: &Self) -> bool {
        self.generation == later.generation
            && self.serial <= later.serial
            && self.changelog <= later.changelog
    }

    /// Whether a sequence means the same message at both commits. A loss or a restore can give a sequence to
    /// another message, and the owner that finds one begins a new term.
    pub fn shares_sequences_with(&self, other: &Self) -> bool {
        self.generation == other.generation && self.term == other.term
    }

    /// How many commits `later` is ahead of this one, if the same owner made them all and began no job.
    pub fn quiet_commits_until(&self, later: &Self) -> Option<u64> {
        let is_quiet = self.shares_sequences_with(later) && self.is_undisturbed_until(later);
        is_quiet.then(|| later.serial - self.serial)
    }
}

impl LastPublished {
    pub fn history(&self) -> History {
        let Self { generation, changelog, serial, .. } = self;
        History {
            generation: generation.clone(),
            term: None,
            changelog: *changelog,
            serial: *serial,
        }
    }
}

impl StreamState {
    pub fn history(&self) -> History {
        History { term: self.term_of(self.published.serial).cloned(), ..self.published.history() }
    }
}

impl Seen {
    pub fn history(&self) -> History {
        let Self { generation, term, changelog, serial, .. } = self.clone();
        History { generation, term, changelog, serial }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(generation: &str, term: &str, changelog: u64, serial: u64) -> History {
        History { generation: generation.into(), term: Some(term.into()), changelog, serial }
    }

    #[test]
    fn each_comparison_notices_what_it_names_and_nothing_else() {
        let before = at("first", "one", 3, 10);
        let answers = |later: History| {
            (
                before.leads_to(&later),
                before.is_undisturbed_until(&later),
                before.shares_sequences_with(&later),
                before.quiet_commits_until(&later),
            )
        };
        assert_eq!(answers(at("first", "one", 3, 12)), (true, true, true, Some(2)), "new blocks");
        assert_eq!(answers(at("first", "one", 4, 12)), (true, false, true, None), "a job");
        assert_eq!(answers(at("first", "two", 3, 12)), (true, true, false, None), "another owner");
        assert_eq!(answers(at("second", "one", 3, 12)), (false, false, false, None), "a loss");
        assert_eq!(answers(at("first", "one", 3, 9)), (false, false, true, None), "a restore");
    }
}
