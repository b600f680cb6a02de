//! What a simulated DApp asks for, and the model that says which answers are right.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use fuelcast::RawRecord;
use fuelcast::internals::{Broadcast, Pattern, Source, Sources, follow_for_all};
use fuelcast::records::Id;
use parking_lot::Mutex;
use tokio::task::JoinSet;

use super::chain::{Chain, STREAM, records};
use super::promise::Promise;
use super::store::MemoryStore;

/// The names that a DApp knows the streams by, in the order of its query.
const NAMES: [&str; 2] = ["test", "other"];

/// One stream, as a DApp reaches it and as the checks know it.
#[derive(Clone)]
pub struct Stream {
    pub store: MemoryStore,
    pub promise: Arc<Mutex<Promise>>,
    /// Where the DApp subscribes through the service, what the stream's one follower sends there.
    pub broadcast: Option<Arc<Broadcast>>,
}

/// One or two streams of the same chain, and the records that are wanted of them.
#[derive(Clone)]
pub struct Question {
    pub streams: Vec<Stream>,
    pub chain: Arc<Mutex<Chain>>,
    pub filter: Pattern,
    /// The second stream stands for `transactions`: it takes no filter, and gives only the records whose
    /// `tx_id` a matching record of the first has too.
    pub with_transactions: bool,
    /// Old blocks are removed, and no archive keeps them.
    pub blocks_expire: bool,
}

/// Stands for a sequence of records. Another record, or another order, gives another digest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Digest(u64);

impl Digest {
    pub fn of<'a>(records: impl IntoIterator<Item = &'a RawRecord>) -> Self {
        records.into_iter().fold(Self::default(), Self::then)
    }

    #[must_use]
    pub fn then(self, record: &RawRecord) -> Self {
        self.then_parts(&record.stream, &record.key, &record.value)
    }

    fn then_parts(self, stream: &str, key: &str, value: &[u8]) -> Self {
        let mut hasher = DefaultHasher::new();
        (self.0, stream, key, value).hash(&mut hasher);
        Self(hasher.finish())
    }
}

impl Question {
    /// Half of the questions have no filter.
    pub fn with_random_filter(&self, rng: &mut fastrand::Rng) -> Self {
        let filter = ["*.*.*.1", "*.0.*.*", "*.1,2.*.0"].get(rng.usize(..6)).unwrap_or(&"*.*.*.*");
        let with_transactions = self.streams.len() > 1 && rng.bool();
        Self { filter: (*filter).into(), with_transactions, ..self.clone() }
    }

    /// Starts the service's follower of each stream, and gives the same question as the service asks it.
    pub fn served(&self, followers: &mut JoinSet<()>) -> Self {
        let mut served = self.clone();
        for stream in &mut served.streams {
            let source = Source::unfiltered(Arc::new(stream.store.clone()), STREAM.order);
            followers
                .spawn(follow_for_all(source, stream.broadcast.insert(Arc::default()).clone()));
        }
        served
    }

    /// The same question, asked of NATS itself.
    pub fn direct(&self) -> Self {
        let mut direct = self.clone();
        direct.streams.iter_mut().for_each(|stream| stream.broadcast = None);
        direct
    }

    pub fn source(&self, place: usize) -> Source {
        let follows_others = self.with_transactions && place == 1;
        let filter = if follows_others { "*.*.*.*".into() } else { self.filter.clone() };
        let (reader, name) = (Arc::new(self.streams[place].store.clone()), NAMES[place]);
        let mut source = Source::new(reader, name.into(), filter, STREAM.order);
        source.stream = name.into();
        source.follows_others = follows_others;
        source.broadcast.clone_from(&self.streams[place].broadcast);
        source
    }

    pub fn sources(&self) -> Sources {
        Sources::new((0..self.streams.len()).map(|place| self.source(place)).collect()).unwrap()
    }

    /// Where a record stands among those of its block.
    pub fn place_of(record: &RawRecord) -> (bool, String) {
        (&*record.stream != NAMES[0], record.key.clone())
    }

    /// The digest that follows `before` when this block is given whole.
    pub fn answer_after(&self, before: Digest, height: u32, id: Id) -> Digest {
        let block: Vec<_> = records(height, id).into_iter().map(|it| it.into_whole()).collect();
        let matching = || block.iter().map(|(key, _)| key).filter(|key| self.filter.matches(key));
        let is_wanted = |place: usize, key: &str| match self.with_transactions && place == 1 {
            true => matching().any(|other| other.split('.').nth(2) == key.split('.').nth(2)),
            false => self.filter.matches(key),
        };
        let mut digest = before;
        for (place, name) in NAMES.iter().enumerate().take(self.streams.len()) {
            for (key, value) in block.iter().filter(|(key, _)| is_wanted(place, key)) {
                digest = digest.then_parts(name, key, value);
            }
        }
        digest
    }

    /// The digest of those of a block's records that this question asks for.
    pub fn part_of(&self, held: &[RawRecord]) -> Digest {
        let is_brought = |it: &RawRecord| self.with_transactions && *it.stream == *NAMES[1];
        let matching = || held.iter().filter(|it| !is_brought(it) && self.filter.matches(&it.key));
        Digest::of(held.iter().filter(|it| match is_brought(it) {
            true => matching().any(|other| other.key.split('.').nth(2) == it.key.split('.').nth(2)),
            false => self.filter.matches(&it.key),
        }))
    }

    pub fn any_promise(&self, holds: impl Fn(&Promise) -> bool) -> bool {
        self.streams.iter().any(|stream| holds(&stream.promise.lock()))
    }

    /// Nothing is promised of a height that a stranger has written to.
    pub fn is_tampered(&self, height: u32) -> bool {
        self.any_promise(|promise| promise.tampered.contains(&height))
    }

    /// Whether this is all of some block that has ever been at the height. It may have been forked away since.
    pub fn could_be_whole(&self, height: u32, given: Digest) -> bool {
        let ever = self.chain.lock().ever.get(&height).cloned().unwrap_or_default();
        ever.iter().any(|id| self.answer_after(Digest::default(), height, *id) == given)
            || self.is_tampered(height)
            || self.any_promise(|promise| promise.undone.contains(&height))
    }

    /// Whether this is all that the chain has at the height now.
    pub fn is_right(&self, height: u32, given: Digest) -> bool {
        let id = self.chain.lock().id_if_any(height);
        let truth = id.map(|id| self.answer_after(Digest::default(), height, id));
        given == truth.unwrap_or_default() || self.is_tampered(height)
    }

    /// The lowest height that all the streams answer for.
    pub fn lowest_block(&self) -> u32 {
        let lowest = |it: &Stream| Some(it.promise.lock().checkpoint.as_ref()?.lowest_block());
        self.streams.iter().filter_map(lowest).max().unwrap_or(0)
    }

    /// Whether a read may fail in this way while there is trouble.
    pub fn may_fail_with(&self, error: &fuelcast::Error) -> bool {
        use fuelcast::Error::*;
        match error {
            BelowFirstBlock { .. } => self.blocks_expire,
            DataLost { .. } => self.any_promise(|promise| promise.has_lost),
            Unavailable { .. }
            | NotPublished { .. }
            | Republishing { .. }
            | Backfilling { .. }
            | NotReached { .. }
            | DamagedValue { .. } => true,
            _ => false,
        }
    }
}
