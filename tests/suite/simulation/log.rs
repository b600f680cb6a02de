//! A NATS stream in memory.

use std::collections::BTreeMap;

use bytes::Bytes;
use fuelcast::internals::{Kind, Message};

/// A NATS stream that keeps one message per subject.
#[derive(Clone, Default)]
pub struct Log {
    pub last: u64,
    pub lost_tails: u32,
    pub messages: BTreeMap<u64, Message>,
    pub(super) subjects: BTreeMap<(bool, String), u64>,
}

impl Log {
    pub fn append(&mut self, kind: Kind, name: &str, value: Bytes) -> u64 {
        self.last += 1;
        if let Some(replaced) =
            self.subjects.insert((kind == Kind::Control, name.to_owned()), self.last)
        {
            self.messages.remove(&replaced);
        }
        self.messages
            .insert(self.last, Message { sequence: self.last, kind, name: name.to_owned(), value });
        self.last
    }

    fn find(&self, is_control: bool, name: &str) -> Option<&Message> {
        self.messages.get(self.subjects.get(&(is_control, name.to_owned()))?)
    }

    pub fn control(&self, name: &str) -> Option<&Message> {
        self.find(true, name)
    }

    /// A key's record or marker.
    pub fn key(&self, key: &str) -> Option<&Message> {
        self.find(false, key)
    }

    pub fn record(&self, key: &str) -> Option<&Message> {
        self.key(key).filter(|message| message.kind == Kind::Record)
    }

    pub fn records_starting(&self, prefix: &str) -> impl Iterator<Item = &Message> {
        let subjects = self.subjects.range((false, prefix.to_owned())..);
        let matching = subjects
            .take_while(move |((is_control, name), _)| !is_control && name.starts_with(prefix));
        matching
            .map(|(_, sequence)| &self.messages[sequence])
            .filter(|message| message.kind == Kind::Record)
    }

    /// What the lost messages replaced does not come back.
    pub fn lose_tail(&mut self, count: u64) {
        self.last = self.last.saturating_sub(count);
        self.lost_tails += 1;
        self.messages.split_off(&(self.last + 1));
        self.subjects.retain(|_, sequence| *sequence <= self.last);
    }

    pub fn purge(&mut self, is_removed: impl Fn(&Message) -> bool) {
        self.messages.retain(|_, message| !is_removed(message));
        self.subjects.retain(|_, sequence| self.messages.contains_key(sequence));
    }
}
