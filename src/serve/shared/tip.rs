//! One follower of a stream's tip, for all of its subscribers.
//!
//! The follower works in rounds: it copies the new messages, and then reads the state. A subscriber is answered
//! from the last round, so it sees what a client that is a moment late would. It reads anything older from NATS
//! or the archive, and then waits for a round that begins afterwards, since only a later state confirms a read.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::sync::{Notify, OnceCell, watch};
use tokio::time::{Instant, sleep};

use super::history_of;
use super::recent::Recent;
use crate::layout::Pattern;
use crate::reader::{
    ArchivePage, ArchiveQuery, ArchiveReader, Committed, Detail, Entry, Message, NoPage, Result,
    SharedBucket, Span, StoreError, StreamReader, with_span,
};
use crate::util::Retry;
use crate::values::Height;

/// The longest pause between rounds, in case a commit is not overheard.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// A round that has more to copy skips to the end.
const MAX_NEW_MESSAGES: u64 = 50_000;
/// After a longer gap, a delete marker may have come and been cleared away unseen.
const MAX_GAP: Duration = Duration::from_secs(60);

pub struct Tip {
    direct: Arc<dyn StreamReader>,
    /// How many rounds have begun to read the state.
    begun: AtomicU64,
    is_wanted: Notify,
    known: watch::Sender<Known>,
    commits: watch::Sender<()>,
}

struct Known {
    round: u64,
    reading: Result<Arc<Reading>>,
    recent: Recent,
}

/// Values that the first subscriber to want them fetches for all.
type Fetched<K, V> = Mutex<BTreeMap<K, Arc<OnceCell<V>>>>;

struct Reading {
    committed: Committed,
    span: Span,
    at: Instant,
    entries: Fetched<(SharedBucket, String), Entry>,
    objects: Fetched<String, Option<Bytes>>,
}

async fn once<K: Ord, V: Clone>(
    fetched: &Fetched<K, V>,
    key: K,
    fetch: impl Future<Output = Result<V>>,
) -> Result<V> {
    let cell = fetched.lock().entry(key).or_default().clone();
    cell.get_or_try_init(|| fetch).await.cloned()
}

impl Tip {
    pub fn new(direct: Arc<dyn StreamReader>) -> Arc<Self> {
        let reading = Err(StoreError::unavailable("the stream has not been read yet"));
        Arc::new(Self {
            direct,
            begun: AtomicU64::new(0),
            is_wanted: Notify::new(),
            known: watch::Sender::new(Known { round: 0, reading, recent: Recent::after(0) }),
            commits: watch::Sender::new(()),
        })
    }

    /// For one subscriber. Its cursor may come from a copy that is ahead, so it starts with a new round.
    pub fn reader(self: &Arc<Self>) -> Arc<dyn StreamReader> {
        Arc::new(TipReader {
            tip: self.clone(),
            direct: self.direct.clone(),
            pattern: Pattern::default(),
            round: Arc::new(AtomicU64::new(self.begun.load(SeqCst) + 1)),
        })
    }

    pub fn next_block(&self) -> Option<Height> {
        let reading = self.known.borrow().reading.clone().ok()?;
        Some(reading.committed.1.as_ref()?.published().next_block())
    }

    /// Runs until it is dropped. From the first subscriber on, `presence` runs beside it.
    pub async fn follow(self: Arc<Self>, presence: impl Future<Output = ()>) {
        self.is_wanted.notified().await;
        tokio::join!(presence, self.run_rounds());
    }

    async fn run_rounds(&self) {
        let (mut source, mut commit) = (None, None);
        let mut retry = Retry::up_to(POLL_INTERVAL);
        loop {
            if commit.is_none() {
                commit = self.direct.next_commit().await.ok();
            }
            match self.round(&mut source).await {
                // Subscribers wait meanwhile, and this alone tells of it.
                Err(error) => retry.warn_and_wait(error).await,
                Ok(()) => {
                    retry.reset();
                    tokio::select! {
                        Some(()) = futures::future::OptionFuture::from(commit.as_mut()) => commit = None,
                        () = self.is_wanted.notified() => {}
                        () = sleep(POLL_INTERVAL) => {}
                    }
                }
            }
        }
    }

    /// `source` keeps its consumer from round to round, for as long as the copy goes on.
    async fn round(&self, source: &mut Option<Arc<dyn StreamReader>>) -> Result<()> {
        let (before, copied_to) = {
            let known = self.known.borrow();
            (known.reading.clone().ok(), known.recent.last())
        };
        let kept =
            source.take().filter(|_| before.as_ref().is_some_and(|it| it.at.elapsed() < MAX_GAP));
        let copied = match &kept {
            Some(source) => copy_after(&**source, copied_to).await,
            None => Ok(None),
        };
        let round = self.begun.fetch_add(1, SeqCst) + 1;
        let (copied, reading) = match async { Ok((copied?, self.read().await?)) }.await {
            Err(error @ StoreError::Unavailable(_)) => return Err(error),
            Err(error) => (None, Err(error)),
            Ok((copied, reading)) => (copied, Ok(Arc::new(reading))),
        };
        let both = before.as_deref().zip(reading.as_deref().ok());
        let history = |reading: &Reading| history_of(reading.committed.1.as_ref());
        let copied = copied.filter(|copied| {
            both.is_some_and(|(before, now)| {
                history(before).shares_sequences_with(&history(now))
                    && copied.last() <= now.span.last
            })
        });
        let has_committed = both.is_none_or(|(before, now)| before.committed.0 != now.committed.0);
        let kept = kept.filter(|_| copied.is_some());
        *source = Some(kept.unwrap_or_else(|| self.direct.filtered(&Pattern::default())));
        let last = reading.as_ref().map_or(0, |reading| reading.span.last);
        self.known.send_modify(|known| {
            match copied {
                Some(copied) => known.recent.append(copied),
                None => known.recent = Recent::after(last),
            }
            (known.round, known.reading) = (round, reading);
        });
        if has_committed {
            self.commits.send_replace(());
        }
        Ok(())
    }

    async fn read(&self) -> Result<Reading> {
        let (committed, span) = with_span(&*self.direct, self.direct.state().await?).await?;
        let (entries, objects) = Default::default();
        Ok(Reading { committed, span, at: Instant::now(), entries, objects })
    }

    /// Looks at what is known once this round is over.
    async fn after<T>(&self, round: u64, look: impl FnOnce(&Known) -> T) -> T {
        let mut known = self.known.subscribe();
        while known.borrow_and_update().round < round {
            self.is_wanted.notify_one();
            // It fails only without a sender, and that is part of `self`.
            let _ = known.changed().await;
        }
        look(&self.known.borrow())
    }

    /// Looks at the copy once it reaches as far as any state that has been given out.
    async fn copy<T>(&self, look: impl FnOnce(&Recent) -> T) -> Result<T> {
        let round = {
            let known = self.known.borrow();
            let last = known.reading.as_ref().map_or(0, |reading| reading.span.last);
            (known.round + u64::from(known.recent.last() < last)).max(1)
        };
        self.after(round, |known| known.reading.clone().map(|_| look(&known.recent))).await
    }
}

/// `None` if the bucket has gone back, or on too far.
async fn copy_after(source: &dyn StreamReader, copied_to: u64) -> Result<Option<Recent>> {
    let last = source.span().await?.last;
    if last.checked_sub(copied_to).is_none_or(|new| new > MAX_NEW_MESSAGES) {
        return Ok(None);
    }
    let (mut copied, mut messages) =
        (Recent::after(copied_to), source.messages(copied_to + 1..=last, Detail::Values));
    while let Some(message) = messages.try_next().await? {
        // A value shares its memory with others, which would stay too.
        copied.push(Message { value: Bytes::copy_from_slice(&message.value), ..message });
    }
    copied.reach(last);
    Ok(Some(copied))
}

#[derive(Clone)]
struct TipReader {
    tip: Arc<Tip>,
    direct: Arc<dyn StreamReader>,
    pattern: Pattern,
    /// The first round whose state is newer than all that the subscriber has read by itself.
    round: Arc<AtomicU64>,
}

impl TipReader {
    /// Notes that this did not come from the follower.
    fn own<T>(&self, read: T) -> T {
        self.round.fetch_max(self.tip.begun.load(SeqCst) + 1, SeqCst);
        read
    }

    async fn reading(&self) -> Result<Arc<Reading>> {
        self.tip.after(self.round.load(SeqCst), |known| known.reading.clone()).await
    }

    fn own_messages(
        self,
        sequences: RangeInclusive<u64>,
        detail: Detail,
    ) -> BoxStream<'static, Result<Message>> {
        let mut messages = self.direct.messages(sequences, detail);
        stream::poll_fn(move |context| messages.poll_next_unpin(context).map(|next| self.own(next)))
            .boxed()
    }
}

#[async_trait]
impl StreamReader for TipReader {
    fn stream(&self) -> &str {
        self.direct.stream()
    }

    async fn state(&self) -> Result<Committed> {
        Ok(self.reading().await?.committed.clone())
    }

    async fn span(&self) -> Result<Span> {
        Ok(self.reading().await?.span)
    }

    async fn next_message(&self, sequence: u64) -> Result<Option<Message>> {
        let first = |recent: &Recent| Some(recent.within(&(sequence..=u64::MAX))?.next().cloned());
        match self.tip.copy(first).await? {
            Some(message) => Ok(message),
            None => self.own(self.direct.next_message(sequence).await),
        }
    }

    fn messages(
        &self,
        sequences: RangeInclusive<u64>,
        detail: Detail,
    ) -> BoxStream<'static, Result<Message>> {
        if sequences.is_empty() {
            return stream::empty().boxed();
        }
        let reader = self.clone();
        let opened = async move {
            let matching = |recent: &Recent| {
                let all = recent.within(&sequences)?;
                Some(
                    all.filter(|message| reader.pattern.matches(&message.name))
                        .cloned()
                        .collect::<Vec<_>>(),
                )
            };
            Ok::<_, StoreError>(match reader.tip.copy(matching).await? {
                Some(messages) => stream::iter(messages).map(Ok).boxed(),
                None => reader.own_messages(sequences, detail),
            })
        };
        stream::once(opened).try_flatten().boxed()
    }

    fn filtered(&self, pattern: &Pattern) -> Arc<dyn StreamReader> {
        Arc::new(Self {
            direct: self.direct.filtered(pattern),
            pattern: pattern.clone(),
            ..self.clone()
        })
    }

    fn archive(&self) -> Arc<dyn ArchiveReader> {
        Arc::new(self.clone())
    }

    async fn next_commit(&self) -> Result<BoxFuture<'static, ()>> {
        let mut commits = self.tip.commits.subscribe();
        Ok(async move { drop(commits.changed().await) }.boxed())
    }

    async fn control(&self, name: &str) -> Result<Option<Message>> {
        match self.tip.copy(|recent| recent.control(name).cloned()).await? {
            Some(message) => Ok(Some(message)),
            None => self.own(self.direct.control(name).await),
        }
    }

    async fn record(&self, key: &str) -> Result<Option<Message>> {
        self.own(self.direct.record(key).await)
    }

    /// It has to be no older than the state, and nothing has to confirm it.
    async fn entry(&self, bucket: SharedBucket, key: &str) -> Result<Entry> {
        let fetch = self.direct.entry(bucket, key);
        match self.reading().await {
            Ok(reading) => once(&reading.entries, (bucket, key.to_owned()), fetch).await,
            Err(_) => fetch.await,
        }
    }

    async fn object_sequence(&self, name: &str) -> Result<Option<u64>> {
        self.own(self.direct.object_sequence(name).await)
    }

    /// Its hash confirms one that is there. Only a later state can tell why one is not.
    async fn object(&self, name: &str) -> Result<Option<Bytes>> {
        let reading = self.tip.after(1, |known| known.reading.clone()).await?;
        let object = once(&reading.objects, name.to_owned(), self.direct.object(name)).await?;
        Ok(object.or_else(|| self.own(None)))
    }
}

#[async_trait]
impl ArchiveReader for TipReader {
    async fn page(&self, query: ArchiveQuery) -> Result<ArchivePage, NoPage> {
        self.own(self.direct.archive().page(query).await)
    }
}
