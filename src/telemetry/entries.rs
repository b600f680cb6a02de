//! A changelog entry in words, for the terminal, Markdown and the page.

use crate::layout::{ChangelogEntry, EntryState};
use crate::values::HeightRange;

/// More would bury the rest of the entry. Its JSON has them all.
const MAX_SHOWN_RANGES: usize = 20;

pub fn state(entry: &ChangelogEntry) -> &'static str {
    match entry.state {
        EntryState::Started => "running",
        EntryState::Finished if entry.paused => "paused",
        EntryState::Finished if entry.cancelled => "cancelled",
        EntryState::Finished => "finished",
    }
}

pub fn changed(entry: &ChangelogEntry) -> String {
    let (shown, rest) = entry.changed.split_at(entry.changed.len().min(MAX_SHOWN_RANGES));
    let mut parts: Vec<String> = shown.iter().map(ToString::to_string).collect();
    parts.extend(
        rest.iter().copied().reduce(HeightRange::hull).map(|rest| format!("and parts of {rest}")),
    );
    let ranges = if parts.is_empty() { "nothing".into() } else { parts.join(", ") };
    if entry.state == EntryState::Started { format!("{ranges} so far") } else { ranges }
}
