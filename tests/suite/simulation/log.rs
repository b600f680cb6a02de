//! A NATS stream in memory.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use fuelcast::internals::{Kind, Message};

/// Each new one differs from all others.
#[derive(Clone, Copy, PartialEq)]
pub struct Life(u64);

impl Default for Life {
    fn default() -> Self {
        static LAST: AtomicU64 = AtomicU64::new(0);
        Self(LAST.fetch_add(1, Relaxed))
    }
}

/// A NATS stream that keeps one message per subject.
#[derive(Clone, Default)]
pub struct Log {
    pub last: u64,
    /// Changes whenever the stream loses its consumers: with its tail, or when it is deleted or restored.
    pub life: Life,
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

    /// The JSON of the last commit's state.
    pub fn state(&self) -> Option<serde_json::Value> {
        Some(serde_json::from_slice(&self.control("state")?.value).unwrap())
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
        self.life = Life::default();
        self.messages.split_off(&(self.last + 1));
        self.subjects.retain(|_, sequence| *sequence <= self.last);
    }

    /// As `nats stream restore` does, which takes a stream that has been deleted.
    pub fn restore(&mut self, backup: Self) {
        *self = Self { life: Life::default(), ..backup };
    }

    pub fn purge(&mut self, is_removed: impl Fn(&Message) -> bool) {
        self.messages.retain(|_, message| !is_removed(message));
        self.subjects.retain(|_, sequence| self.messages.contains_key(sequence));
    }
}
