//! A copy of a bucket's newest messages.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;

use crate::reader::{Kind, Message};

/// About ten of mainnet's blocks, in its largest stream.
const MAX_BYTES: usize = 16 << 20;

/// What the bucket held from `first` on when `last` was its last sequence. As there, a message replaces the
/// earlier one of its name.
pub struct Recent {
    first: u64,
    last: u64,
    messages: BTreeMap<u64, Message>,
    /// By whether it is a control message, and its name.
    sequences: HashMap<(bool, String), u64>,
    bytes: usize,
}

fn name_of(message: &Message) -> (bool, String) {
    (message.kind == Kind::Control, message.name.clone())
}

fn weight(message: &Message) -> usize {
    2 * (size_of::<Message>() + message.name.len()) + message.value.len()
}

impl Recent {
    /// It has nothing yet, and takes what follows `last`.
    pub fn after(last: u64) -> Self {
        let (messages, sequences) = Default::default();
        Self { first: last.saturating_add(1), last, messages, sequences, bytes: 0 }
    }

    pub fn last(&self) -> u64 {
        self.last
    }

    pub fn push(&mut self, message: Message) {
        if let Some(replaced) = self.sequences.insert(name_of(&message), message.sequence) {
            self.bytes -= self.messages.remove(&replaced).as_ref().map_or(0, weight);
        }
        self.bytes += weight(&message);
        self.last = message.sequence;
        self.messages.insert(message.sequence, message);
        while self.bytes > MAX_BYTES
            && let Some((sequence, oldest)) = self.messages.pop_first()
        {
            self.sequences.remove(&name_of(&oldest));
            (self.first, self.bytes) = (sequence + 1, self.bytes - weight(&oldest));
        }
    }

    /// Notes that nothing more lies up to `last`.
    pub fn reach(&mut self, last: u64) {
        self.last = self.last.max(last);
    }

    /// Goes on with a later stretch, or is replaced by it if something lies between.
    pub fn append(&mut self, later: Self) {
        if later.first != self.last.saturating_add(1) {
            *self = later;
            return;
        }
        later.messages.into_values().for_each(|message| self.push(message));
        self.reach(later.last);
    }

    /// `None` if the range begins before the copy does.
    pub fn within(&self, range: &RangeInclusive<u64>) -> Option<impl Iterator<Item = &Message>> {
        let (first, last) = (*range.start(), *range.end());
        let messages = self.messages.range(first..).map(|(_, message)| message);
        (first >= self.first).then(|| messages.take_while(move |message| message.sequence <= last))
    }

    pub fn control(&self, name: &str) -> Option<&Message> {
        self.messages.get(self.sequences.get(&(true, name.to_owned()))?)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::util::property_config())]

        #[test]
        fn it_gives_exactly_what_the_bucket_holds_or_nothing(
            rounds in prop::collection::vec(prop::collection::vec((0..12u8, 0..3usize, 0..5usize), 0..9), 1..9),
        ) {
            static LARGE: [u8; 4 << 20] = [0; 4 << 20];
            let (mut recent, mut bucket, mut last) = (Recent::after(0), Vec::<Message>::new(), 0);
            for writes in rounds {
                let mut fetched = Recent::after(last);
                for (name, kind, mib) in writes {
                    last += 1;
                    let kind = [Kind::Record, Kind::Marker, Kind::Control][kind];
                    let message = Message { sequence: last, kind, name: name.to_string(), value: LARGE[..mib << 20].into() };
                    bucket.retain(|earlier| name_of(earlier) != name_of(&message));
                    bucket.push(message);
                }
                let new = bucket.iter().filter(|message| message.sequence > recent.last());
                new.for_each(|message| fetched.push(message.clone()));
                recent.append(fetched);
                prop_assert!(recent.bytes <= MAX_BYTES && recent.within(&(last..=last)).is_some() == (last > 0));
                for first in 1..=last {
                    let held = bucket.iter().map(|message| message.sequence).filter(|sequence| *sequence >= first);
                    let range = first..=last;
                    let given = recent.within(&range);
                    prop_assert!(given.is_none_or(|given| given.map(|message| message.sequence).eq(held)));
                }
            }
        }
    }
}
