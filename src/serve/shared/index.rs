//! Finds a filter's few records in NATS without reading every key there.
//!
//! It keeps a short hash of each token of each key. A hit is only a hint: its message is fetched, and the
//! caller checks the key. So a key that has been replaced since needs no care.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::{self, BoxFuture};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use parking_lot::RwLock;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::layout::Pattern;
use crate::reader::{
    ArchiveReader, Committed, Detail, Entry, Kind, Message, Pushed, Result, SharedBucket, Span,
    StreamReader,
};
use crate::state::{History, StreamState};
use crate::util::Retry;

/// The newest so many sequences are indexed, in up to 40 MB.
const MAX_SEQUENCES: u64 = 1_000_000;
/// The tokens after the height that are hashed.
const TOKENS: usize = 8;
const SLICE: u64 = 50_000;
/// New keys are added no more often than the first, and no less often than the second.
const MIN_PAUSE: Duration = Duration::from_millis(200);
const MAX_PAUSE: Duration = Duration::from_secs(10);
/// Fetching one message costs about as much as reading this many in a row.
const FETCH_COST: u64 = 20;
const FETCHED_AT_ONCE: usize = 8;

pub struct KeyIndex {
    direct: Arc<dyn StreamReader>,
    is_wanted: Notify,
    /// Cancelled once the first pass over the bucket has ended, well or not.
    first_pass: CancellationToken,
    keys: RwLock<Keys>,
}

/// Every record above `after` and up to `last` that `history` has.
#[derive(Default)]
struct Keys {
    history: History,
    after: u64,
    last: u64,
    hashed: VecDeque<Hashed>,
}

struct Hashed {
    sequence: u64,
    tokens: [u32; TOKENS],
}

fn history_of(state: Option<&StreamState>) -> History {
    state.map(StreamState::history).unwrap_or_default()
}

fn hash(token: &str) -> u32 {
    crc32fast::hash(token.as_bytes())
}

impl Hashed {
    fn of(message: &Message) -> Self {
        let mut tokens = message.name.split('.').skip(1).map(hash);
        Self {
            sequence: message.sequence,
            tokens: [(); TOKENS].map(|()| tokens.next().unwrap_or(0)),
        }
    }
}

impl Keys {
    /// Adds the records of these sequences, and forgets those below `first`, which are gone.
    fn extend(&mut self, sequences: RangeInclusive<u64>, hashed: Vec<Hashed>, first: u64) {
        if *sequences.start() > first.max(self.last + 1) {
            self.after = sequences.start() - 1;
        }
        self.last = *sequences.end();
        self.after = self.after.max(self.last.saturating_sub(MAX_SEQUENCES));
        let lowest = first.max(self.after + 1);
        self.hashed.drain(..self.hashed.partition_point(|key| key.sequence < lowest));
        self.hashed.extend(hashed);
    }

    /// The part of `sequences` that is indexed, and those in it that may match. `None` if reading all is quicker.
    fn find(
        &self,
        pattern: &Pattern,
        sequences: &RangeInclusive<u64>,
    ) -> Option<(RangeInclusive<u64>, Vec<u64>)> {
        let (first, last) =
            ((self.after + 1).max(*sequences.start()), self.last.min(*sequences.end()));
        let most = FETCHED_AT_ONCE + (last.checked_sub(first)? / FETCH_COST) as usize;
        let mut sets = Vec::new();
        for (place, allowed) in pattern.tokens().iter().skip(1).take(TOKENS).enumerate() {
            if let Some(values) = allowed {
                let mut hashes: Vec<u32> = values.iter().map(|value| hash(value)).collect();
                hashes.sort_unstable();
                sets.push((place, hashes));
            }
        }
        let keys = self.hashed.range(self.hashed.partition_point(|key| key.sequence < first)..);
        let hits: Vec<u64> = keys
            .take_while(|key| key.sequence <= last)
            .filter(|key| {
                sets.iter().all(|(place, set)| set.binary_search(&key.tokens[*place]).is_ok())
            })
            .map(|key| key.sequence)
            .take(most + 1)
            .collect();
        (hits.len() <= most).then_some((first..=last, hits))
    }
}

impl KeyIndex {
    pub fn new(direct: Arc<dyn StreamReader>) -> Arc<Self> {
        let (is_wanted, first_pass, keys) = Default::default();
        Arc::new(Self { direct, is_wanted, first_pass, keys })
    }

    /// Has the index built, unless it is, and waits for that.
    pub async fn build(&self) {
        self.is_wanted.notify_one();
        self.first_pass.cancelled().await;
    }

    pub fn reader(self: &Arc<Self>) -> Arc<dyn StreamReader> {
        Arc::new(IndexedReader {
            index: self.clone(),
            direct: self.direct.clone(),
            pattern: Pattern::default(),
        })
    }

    /// Every read begins with this, so none goes by the index of another history.
    async fn state(&self) -> Result<Committed> {
        let committed = self.direct.state().await?;
        let history = history_of(committed.1.as_ref());
        if !self.keys.read().history.shares_sequences_with(&history) {
            *self.keys.write() = Keys { history, ..Keys::default() };
        }
        Ok(committed)
    }

    /// Runs until it is dropped.
    pub async fn follow(self: Arc<Self>) {
        self.is_wanted.notified().await;
        let mut retry = Retry::up_to(MAX_PAUSE);
        loop {
            let commit = async {
                let commit = self.direct.next_commit().await?;
                while self.add_slice().await? {}
                Result::<_>::Ok(commit)
            };
            let commit = commit.await;
            self.first_pass.cancel();
            match commit {
                Ok(commit) => {
                    retry.reset();
                    sleep(MIN_PAUSE).await;
                    let _ = timeout(MAX_PAUSE, commit).await;
                }
                // Reads go on without it, and tell of the same error.
                Err(_) => retry.wait().await,
            }
        }
    }

    /// Returns whether more is left. It stops at the last commit, since what follows can be lost in silence.
    async fn add_slice(&self) -> Result<bool> {
        let ((committed_at, state), span) = (self.state().await?, self.direct.span().await?);
        let (history, last) = (history_of(state.as_ref()), self.keys.read().last);
        let from = (last + 1).max(span.first).max(committed_at.saturating_sub(MAX_SEQUENCES));
        let to = committed_at.min(from + SLICE);
        if from > to {
            return Ok(false);
        }
        let hash = |key: Message| future::ok((key.kind == Kind::Record).then(|| Hashed::of(&key)));
        let hashed = self
            .direct
            .messages(from..=to, Detail::Keys)
            .try_filter_map(hash)
            .try_collect()
            .await?;
        let (later, _) = self.state().await?;
        let mut keys = self.keys.write();
        if keys.history.shares_sequences_with(&history)
            && keys.last == last
            && later >= committed_at
        {
            keys.extend(from..=to, hashed, span.first);
        }
        Ok(to < committed_at)
    }
}

struct IndexedReader {
    index: Arc<KeyIndex>,
    direct: Arc<dyn StreamReader>,
    pattern: Pattern,
}

#[async_trait]
impl StreamReader for IndexedReader {
    fn stream(&self) -> &str {
        self.direct.stream()
    }

    async fn state(&self) -> Result<Committed> {
        self.index.state().await
    }

    fn messages(
        &self,
        sequences: RangeInclusive<u64>,
        detail: Detail,
    ) -> BoxStream<'static, Result<Message>> {
        let find = || {
            self.index.is_wanted.notify_one();
            self.index.keys.read().find(&self.pattern, &sequences)
        };
        let Some((indexed, hits)) = (!self.pattern.takes_all()).then(find).flatten() else {
            return self.direct.messages(sequences, detail);
        };
        let direct = self.direct.clone();
        let fetch = move |sequence| {
            let direct = direct.clone();
            async move { Ok(direct.next_message(sequence).await?.filter(|it| it.sequence == sequence)) }
        };
        let fetched =
            stream::iter(hits).map(fetch).buffered(FETCHED_AT_ONCE).try_filter_map(future::ok);
        let parts = [
            self.direct.messages(*sequences.start()..=indexed.start() - 1, detail),
            fetched.boxed(),
            self.direct.messages(indexed.end() + 1..=*sequences.end(), detail),
        ];
        stream::iter(parts).flatten().boxed()
    }

    fn filtered(&self, pattern: &Pattern) -> Arc<dyn StreamReader> {
        let (index, direct) = (self.index.clone(), self.direct.filtered(pattern));
        Arc::new(Self { index, direct, pattern: pattern.clone() })
    }

    async fn span(&self) -> Result<Span> {
        self.direct.span().await
    }

    async fn next_message(&self, sequence: u64) -> Result<Option<Message>> {
        self.direct.next_message(sequence).await
    }

    fn archive(&self) -> Arc<dyn ArchiveReader> {
        self.direct.archive()
    }

    async fn next_commit(&self) -> Result<BoxFuture<'static, ()>> {
        self.direct.next_commit().await
    }

    async fn pushed(&self, sequence: u64, is_counted: bool) -> Result<Option<Pushed>> {
        self.direct.pushed(sequence, is_counted).await
    }

    async fn control(&self, name: &str) -> Result<Option<Message>> {
        self.direct.control(name).await
    }

    async fn record(&self, key: &str) -> Result<Option<Message>> {
        self.direct.record(key).await
    }

    async fn entry(&self, bucket: SharedBucket, key: &str) -> Result<Entry> {
        self.direct.entry(bucket, key).await
    }

    async fn object_sequence(&self, name: &str) -> Result<Option<u64>> {
        self.direct.object_sequence(name).await
    }

    async fn object(&self, name: &str) -> Result<Option<Bytes>> {
        self.direct.object(name).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hashed(sequences: RangeInclusive<u64>) -> Vec<Hashed> {
        let record = |sequence| Message {
            sequence,
            kind: Kind::Record,
            name: format!("{sequence}.coin.{}", sequence % 100),
            value: Bytes::new(),
        };
        sequences.map(|sequence| Hashed::of(&record(sequence))).collect()
    }

    #[test]
    fn it_answers_for_what_it_has_seen_and_only_where_that_is_quicker() {
        let mut keys = Keys::default();
        let find = |keys: &Keys, pattern: &str| keys.find(&pattern.into(), &(1..=9_000));
        assert_eq!(find(&keys, "*.*.7"), None);
        keys.extend(101..=300, hashed(101..=300), 101);
        assert_eq!(find(&keys, "*.coin.7,8"), Some((1..=300, vec![107, 108, 207, 208])));
        assert_eq!(
            (find(&keys, "*.change.7"), find(&keys, "*.coin.*")),
            (Some((1..=300, vec![])), None)
        );
        keys.extend(301..=400, hashed(301..=400), 200);
        assert_eq!(find(&keys, "*.*.7"), Some((1..=400, vec![207, 307])));
        keys.extend(601..=700, hashed(601..=700), 200);
        assert_eq!(find(&keys, "*.*.7"), Some((601..=700, vec![607])));
    }
}
