//! Exactly what a consumer has been given. DApps store it.

use std::collections::VecDeque;
use std::fmt::Write;

use serde::{Deserialize, Serialize};

use super::{KeptList, height_of};
use crate::values::{Height, HeightRange, Hex};

/// Heights that were delivered wrong. Drop what you derived from them; their right records follow.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct Correction {
    /// The lowest of them.
    pub from: Height,
    /// The highest of them.
    pub to: Height,
    /// Why, in words for people.
    pub reason: String,
}

impl Correction {
    /// A correction like one that a subscription gives, for testing a [`Mirror`](crate::Mirror).
    pub fn new(from: Height, to: Height, reason: impl Into<String>) -> Self {
        Self { from, to, reason: reason.into() }
    }
}

/// Where a subscription stands, just after the last event that it gave out.
///
/// Store it together with what you derived from those events, in any serde format. It belongs to one
/// chain, and to its streams and the tokens that they are filtered by. Under a filter with other values it goes on,
/// after a correction of all that it was given.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    pub(crate) format: u32,
    pub(crate) bucket: String,
    pub(crate) filter: Scope,
    pub(crate) chain_id: u64,
    pub(crate) start: Height,
    /// The lowest height that has never been delivered whole.
    pub(crate) next: Height,
    /// Heights below `next` that were corrected and are to be delivered again, ascending.
    pub(crate) replay: Vec<HeightRange>,
    /// The last key given out of each height that is only partly delivered. Among several streams, it has
    /// its stream's place as one more token.
    pub(crate) partial: Vec<String>,
    /// Corrections that are known and not yet given out.
    pub(crate) owed: VecDeque<Correction>,
    /// Of its first stream.
    pub(crate) seen: Seen,
    /// It may be megabytes, so whoever keeps one stores it beside the cursor.
    #[serde(skip)]
    pub(crate) list: Option<KeptList>,
}

/// A cursor's filters, and what it has seen of each stream after the first.
///
/// They are stored as one string, since a new field would break cursors that were saved in a format without field names.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Scope {
    pub name: String,
    seen: Vec<Seen>,
}

impl TryFrom<String> for Scope {
    type Error = serde_json::Error;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let (name, seen) = text.split_once('\n').unwrap_or((&text, "[]"));
        Ok(Self { name: name.into(), seen: serde_json::from_str(seen)? })
    }
}

impl From<Scope> for String {
    fn from(Scope { name, seen }: Scope) -> Self {
        if seen.is_empty() { name } else { format!("{name}\n{}", serde_json::json!(seen)) }
    }
}

/// The state of the stream that the rest of the cursor has been brought up to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seen {
    pub generation: String,
    pub serial: u64,
    pub term: Option<String>,
    pub sequence: u64,
    /// The stream's newest block, and the start of its id.
    pub tip: Option<(Height, Hex)>,
    /// The number of the newest changelog entry, and its id where that is known.
    pub changelog: u64,
    pub entry_id: Option<String>,
    /// If that entry's job was running: its pass, and the height below which its changes are dealt with.
    pub job: Option<(u64, Height)>,
}

impl Cursor {
    pub(crate) const FORMAT: u32 = 1;

    /// A cursor that has been given the heights `from` to `to`, for testing a [`Mirror`](crate::Mirror).
    /// It belongs to no stream, so no subscription goes on from it.
    pub fn for_test(from: Height, to: Height) -> Self {
        Self { next: to.saturating_add(1), ..Self::new("no stream", "*", 0, from, Vec::new()) }
    }

    /// A cursor that has been given nothing yet.
    pub(crate) fn new(
        bucket: &str,
        filter: &str,
        chain_id: u64,
        start: Height,
        seen: Vec<Seen>,
    ) -> Self {
        let mut seen = seen.into_iter();
        Self {
            format: Self::FORMAT,
            seen: seen.next().unwrap_or_default(),
            bucket: bucket.to_owned(),
            filter: Scope { name: filter.to_owned(), seen: seen.collect() },
            chain_id,
            start,
            next: start,
            replay: Vec::new(),
            partial: Vec::new(),
            owed: VecDeque::new(),
            list: None,
        }
    }

    /// Whether a subscription of this many streams can go on from it.
    pub(crate) fn is_sound(&self, streams: usize) -> bool {
        let list_fits = self.list.iter().all(|list| [0, streams].contains(&list.filters.len()));
        list_fits
            && self.filter.seen.len() + 1 == streams
            && self.replay.iter().all(|range| range.len() > 0)
    }

    /// What it has seen of the stream at this place.
    pub(crate) fn seen_mut(&mut self, place: usize) -> &mut Seen {
        let later = place.checked_sub(1).and_then(|at| self.filter.seen.get_mut(at));
        later.unwrap_or(&mut self.seen)
    }

    pub(crate) fn all_seen(&self) -> Vec<Seen> {
        [&self.seen].into_iter().chain(&self.filter.seen).cloned().collect()
    }

    /// The height up to which all has been delivered and nothing awaits its correction.
    pub fn height(&self) -> Option<Height> {
        self.wanted().from.checked_sub(1).filter(|height| *height >= self.start)
    }

    /// The height from which on nothing is left out.
    pub fn first_height(&self) -> Height {
        self.start
    }

    /// The chain that it belongs to.
    pub fn chain_id(&self) -> u64 {
        self.chain_id
    }

    /// Gives up what is still to come below `first_block`, so that a subscription can go on after
    /// [`Error::BelowFirstBlock`](crate::Error::BelowFirstBlock). If there is any, [`Self::first_height`] rises to it.
    pub fn skip_expired(&mut self, first_block: Height) {
        if self.wanted().from < first_block {
            self.start_at(first_block);
        }
    }

    /// Gives up all below `start`. If that is lower than before, the heights between count as delivered.
    pub(crate) fn start_at(&mut self, start: Height) {
        (self.start, self.next) = (start, self.next.max(start));
        let kept = HeightRange::new(start, Height::MAX);
        self.replay = self.replay.iter().filter_map(|range| range.overlap(kept)).collect();
        self.partial.retain(|key| height_of(key) >= start);
    }

    /// It stands where it stood, and belongs to the streams and filters of `fresh`. What those add at the
    /// heights that it has passed is the caller's to read, after `fresh` was made.
    #[cfg(feature = "mirror")]
    pub(crate) fn in_scope_of(&self, fresh: &Self) -> Self {
        let mut cursor =
            Self { bucket: fresh.bucket.clone(), filter: fresh.filter.clone(), ..self.clone() };
        let own: Vec<_> = self.bucket.split(" and ").zip(self.all_seen()).collect();
        for (place, (bucket, seen)) in fresh.bucket.split(" and ").zip(fresh.all_seen()).enumerate()
        {
            let known = own.iter().find(|(known, _)| *known == bucket);
            *cursor.seen_mut(place) = known.map_or(seen, |(_, seen)| seen.clone());
        }
        cursor
    }

    /// The heights to deliver next.
    pub(crate) fn wanted(&self) -> HeightRange {
        self.replay.first().copied().unwrap_or(HeightRange::new(self.next, Height::MAX))
    }

    /// Whether nothing has been given out yet.
    pub(crate) fn is_untouched(&self) -> bool {
        self.next == self.start && self.partial.is_empty()
    }

    /// The last key that was given out of a height, with its stream's place, if only a part of it was.
    pub(crate) fn last_given_of(&self, height: Height) -> Option<(usize, &str)> {
        let key = self.partial.iter().find(|key| height_of(key) == height)?;
        if self.filter.seen.is_empty() {
            return Some((0, key));
        }
        let (key, place) = key.rsplit_once('.')?;
        Some((place.parse().ok()?, key))
    }

    /// The heights from which the consumer may have derived something, ascending.
    pub(crate) fn delivered(&self) -> Vec<HeightRange> {
        let never = HeightRange::new(self.next, Height::MAX);
        let mut from = self.start;
        let mut delivered = Vec::new();
        for gap in self.replay.iter().chain([&never]) {
            let end = gap.from.saturating_add(self.last_given_of(gap.from).is_some().into());
            delivered.extend((from < end).then(|| HeightRange::new(from, end - 1)));
            from = gap.to.saturating_add(1);
        }
        delivered
    }

    /// Owes the consumer a correction for whichever of these heights it was given.
    pub(crate) fn correct(&mut self, changed: HeightRange, reason: &str) {
        for wrong in self.delivered().into_iter().filter_map(|delivered| delivered.overlap(changed))
        {
            self.owed.push_back(Correction {
                from: wrong.from,
                to: wrong.to,
                reason: reason.to_owned(),
            });
            self.partial.retain(|key| !wrong.contains(height_of(key)));
            self.replay.push(wrong);
        }
        self.replay.sort_by_key(|range| range.from);
        // Ranges that touch become one, unless the upper one is partly delivered.
        let partial = &self.partial;
        let is_partial = |height| partial.iter().any(|key| height_of(key) == height);
        self.replay.dedup_by(|upper, lower| {
            let joins = upper.from <= lower.to.saturating_add(1) && !is_partial(upper.from);
            lower.to = if joins { lower.to.max(upper.to) } else { lower.to };
            joins
        });
        // A range that reaches `next` is not replayed but taken back: after a reorg the chain may be shorter.
        while let Some(last) = self
            .replay
            .pop_if(|last| last.to.saturating_add(1) >= self.next && !is_partial(self.next))
        {
            self.next = last.from.min(self.next);
        }
    }

    /// Turns all that is to be corrected into one correction, which reaches from the lowest such height to the last
    /// that was delivered. Everything from there on is then delivered again.
    pub(crate) fn rewind(&mut self) {
        if self.owed.is_empty() && self.replay.is_empty() {
            return;
        }
        let from = self.owed.iter().map(|wrong| wrong.from).fold(self.wanted().from, Height::min);
        let delivered = self.delivered().into_iter().map(|heights| heights.to);
        let to = self.owed.iter().map(|wrong| wrong.to).chain(delivered).fold(from, Height::max);
        let lowest = self.owed.drain(..).min_by_key(|wrong| wrong.from);
        let reason = lowest.map_or("a correction was under way".into(), |wrong| wrong.reason);
        self.owed.push_back(Correction { from, to, reason });
        self.replay.clear();
        self.partial.clear();
        self.next = from;
    }

    /// All of the wanted heights below `height` are delivered.
    pub(crate) fn reach(&mut self, height: Height) {
        let from = self.wanted().from;
        if height <= from {
            return;
        }
        self.partial.retain(|key| !(from..height).contains(&height_of(key)));
        if self.replay.is_empty() {
            self.next = height;
        }
        self.replay.drain(..self.replay.partition_point(|range| range.to < height));
        if let Some(first) = self.replay.first_mut() {
            first.from = first.from.max(height);
        }
    }

    /// Returns the record's height.
    pub(crate) fn note_given(&mut self, place: usize, key: &str) -> Height {
        let height = height_of(key);
        self.reach(height);
        let at = self.partial.iter().position(|last| height_of(last) == height);
        let at = at.unwrap_or_else(|| {
            self.partial.push(String::new());
            self.partial.len() - 1
        });
        let last = &mut self.partial[at];
        key.clone_into(last);
        if !self.filter.seen.is_empty() {
            // Writing to a `String` cannot fail.
            let _ = write!(last, ".{place}");
        }
        height
    }
}
