//! Follows the newest blocks without asking: the server pushes each stream's records, and then its state.
//!
//! A state is pushed only while it is its stream's newest, and whatever disturbs a record commits first. So a
//! state that differs from the last only by new blocks confirms the records that came before it, as a read of
//! the state would. On anything else this ends, and the follower asks.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures::future::try_join_all;
use futures::stream::{self, StreamExt};
use tokio::sync::mpsc::{self, error::TryRecvError};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use crate::batches::{Recent, Source, Sources, View, in_chain_order, readable_in_all};
use crate::client::Error;
use crate::layout::{self, Cursor, Pattern, control, height_of};
use crate::reader::{Kind, Message, Pushed};
use crate::state::{History, StreamState};
use crate::values::{Height, HeightRange, Order, Ranges};

/// A subscriber that leaves more than this untaken reads by asking, at its own pace.
const MAX_HELD_BYTES: usize = 8 << 20;
/// About what a state takes in memory.
const STATE_BYTES: usize = 4 << 10;

/// After this long with no block, the leader is asked whether there really is none.
const MAX_SILENCE: Duration = Duration::from_secs(2);
/// How long a commit that the leader has named may take to be pushed.
const PUSH_WAIT: Duration = Duration::from_millis(250);

/// A stream's new state, with the wanted records of the blocks that it adds.
struct Commit {
    place: usize,
    view: View,
    records: Vec<Message>,
    /// Messages were gone before their turn came. Mostly those are older states, but a purge looks the same.
    has_gap: bool,
}

pub(super) struct Tip {
    views: Vec<View>,
    /// By stream, those that are committed and not given out.
    records: Vec<VecDeque<Message>>,
    commits: mpsc::UnboundedReceiver<Commit>,
    held_bytes: Arc<AtomicUsize>,
    has_gap: bool,
    check_due: Instant,
    /// The leader has a commit that has not come yet.
    is_overdue: bool,
    _listener: JoinSet<()>,
}

impl Tip {
    /// Whether all that the cursor wants has yet to be written, and nothing else is being written.
    pub fn is_reached(views: &[View], cursor: &Cursor) -> bool {
        let is_quiet = |view: &View| {
            let published = view.published();
            published.republish.is_none()
                && !published.catching_up
                && view.kept.from <= cursor.next
                && view.has_nothing_from(cursor.next.min(published.next_block()))
        };
        cursor.replay.is_empty()
            && cursor.partial.is_empty()
            && cursor.is_past_its_changes()
            && views.iter().all(is_quiet)
    }

    /// `None` if a stream cannot be pushed. `while_pushed` is dropped when the pushing ends.
    pub async fn open(
        sources: &Sources,
        views: Vec<View>,
        while_pushed: impl Send + 'static,
    ) -> Result<Option<Self>, Error> {
        let pushes = sources.iter().zip(&views).map(|(source, view)| source.pushed(view));
        let Some(pushes) = try_join_all(pushes).await?.into_iter().collect::<Option<Vec<_>>>()
        else {
            return Ok(None);
        };
        let ((sender, commits), held_bytes) = (mpsc::unbounded_channel(), Arc::default());
        let listening = listen(sources, &views, pushes, sender, Arc::clone(&held_bytes));
        let mut listener = JoinSet::new();
        listener.spawn(async move {
            listening.await;
            drop(while_pushed);
        });
        Ok(Some(Self {
            records: vec![VecDeque::new(); views.len()],
            views,
            commits,
            held_bytes,
            // The views were taken before the consumers were made.
            has_gap: true,
            check_due: Instant::now() + MAX_SILENCE,
            is_overdue: false,
            _listener: listener,
        }))
    }

    /// Waits for the next blocks, and gives the views that hold them. `None` if the follower has to ask.
    pub async fn next(
        &mut self,
        sources: &Sources,
        cursor: &Cursor,
        last: Height,
    ) -> Result<Option<Vec<View>>, Error> {
        let Some(wanted) = HeightRange::new(cursor.next, last).non_empty() else { return Ok(None) };
        loop {
            // All that has come is looked at first, so that nothing is given out which a job has touched since.
            let commit = match self.commits.try_recv() {
                Ok(commit) => commit,
                Err(TryRecvError::Disconnected) => return Ok(None),
                // The window has passed a subscriber that paused, or that waits for another stream.
                Err(_) if self.views.iter().any(|view| view.kept.from > wanted.from) => {
                    return Ok(None);
                }
                Err(TryRecvError::Empty) => {
                    if let Some(heights) = readable_in_all(&self.views, wanted, Order::OldestFirst)
                    {
                        self.check_due = Instant::now() + MAX_SILENCE;
                        return Ok(Some(self.views_with(sources, heights)));
                    }
                    match timeout_at(self.check_due, self.commits.recv()).await {
                        Ok(Some(commit)) => commit,
                        Err(_) if !self.is_overdue => {
                            self.ask_leaders(sources, wanted.from).await?;
                            continue;
                        }
                        _ => return Ok(None),
                    }
                }
            };
            self.take(commit, wanted.from);
        }
    }

    fn take(&mut self, Commit { place, view, mut records, has_gap }: Commit, first: Height) {
        let early = records.extract_if(.., |record| height_of(&record.name) < first);
        self.held_bytes.fetch_sub(STATE_BYTES + early.map(|it| bytes(&it)).sum::<usize>(), Relaxed);
        self.is_overdue &= self.views[place].kept.to >= first;
        (self.views[place], self.has_gap) = (view, self.has_gap || has_gap);
        self.records[place].extend(records);
    }

    /// A consumer may be gone, or sit on a replica that lags.
    async fn ask_leaders(&mut self, sources: &Sources, height: Height) -> Result<(), Error> {
        let lacking = sources.iter().zip(&self.views).filter(|(_, view)| view.kept.to < height);
        let (sources, views): (Vec<_>, Vec<_>) = lacking.unzip();
        let states = try_join_all(sources.into_iter().map(Source::intact_state)).await?;
        let newest = states.iter().map(|state| state.as_ref().map(StreamState::history));
        self.is_overdue = newest.ne(views.into_iter().map(|view| Some(view.state.history())));
        self.check_due = Instant::now() + if self.is_overdue { PUSH_WAIT } else { MAX_SILENCE };
        Ok(())
    }

    /// Moves the records of these heights into the views.
    fn views_with(&mut self, sources: &Sources, heights: HeightRange) -> Vec<View> {
        let (is_confirmed, mut views) = (!std::mem::take(&mut self.has_gap), self.views.clone());
        for ((view, held), source) in views.iter_mut().zip(&mut self.records).zip(&**sources) {
            let mut blocks = BTreeMap::<Height, Vec<Message>>::new();
            while let Some(record) = held.pop_front_if(|it| height_of(&it.name) <= heights.to) {
                self.held_bytes.fetch_sub(bytes(&record), Relaxed);
                blocks.entry(height_of(&record.name)).or_default().push(record);
            }
            let sorted = |(height, records)| (height, in_chain_order(records, source.order).into());
            let (heights, blocks) = (Ranges::of(heights), blocks.into_iter().map(sorted).collect());
            view.recent =
                Some(Arc::new(Recent { heights, blocks, is_confirmed, ..Recent::default() }));
        }
        views
    }
}

fn bytes(record: &Message) -> usize {
    // An oversized value counts as large, and yet no single one ends the pushing.
    Source::weight(record).min(MAX_HELD_BYTES / 2)
}

/// Turns the pushed messages into commits, also while the subscriber is busy. It ends at the first message that
/// is no part of a new block, when a push ends, or when too much is held.
fn listen(
    sources: &Sources,
    views: &[View],
    pushes: Vec<Pushed>,
    commits: mpsc::UnboundedSender<Commit>,
    held_bytes: Arc<AtomicUsize>,
) -> impl Future<Output = Option<()>> + use<> {
    let (mut streams, mut all) = (Vec::new(), stream::SelectAll::new());
    for (place, Pushed { messages, is_filtered }) in pushes.into_iter().enumerate() {
        streams.push(Listened::after(&views[place], sources[place].pattern.clone(), is_filtered));
        all.push(messages.map(move |message| Some((place, message))).chain(stream::iter([None])));
    }
    async move {
        loop {
            let (place, message) = all.next().await??;
            let stream = &mut streams[place];
            let is_new = stream.note_sequence(message.sequence);
            let more_bytes = match message.kind {
                Kind::Control if message.name == control::STATE => {
                    let state = layout::parse(&message.value).ok()?;
                    if is_new || Position::of(&state) != stream.position {
                        held_bytes.fetch_add(STATE_BYTES, Relaxed);
                        commits.send(stream.commit(place, state, message.sequence)?).ok()?;
                    }
                    0
                }
                Kind::Record | Kind::Marker if is_new && stream.pattern.matches(&message.name) => {
                    bytes(stream.add(message)?)
                }
                _ => 0,
            };
            if held_bytes.fetch_add(more_bytes, Relaxed) + more_bytes > MAX_HELD_BYTES {
                return None;
            }
        }
    }
}

/// Where a state stands.
#[derive(PartialEq)]
struct Position {
    history: History,
    next_block: Height,
}

impl Position {
    fn of(state: &StreamState) -> Self {
        Self { history: state.history(), next_block: state.published().next_block() }
    }
}

/// What has come of one stream since its last state.
struct Listened {
    pattern: Pattern,
    is_filtered: bool,
    position: Position,
    sequence: u64,
    records: Vec<Message>,
    has_gap: bool,
}

impl Listened {
    fn after(view: &View, pattern: Pattern, is_filtered: bool) -> Self {
        let (position, sequence) = (Position::of(&view.state), view.committed_at);
        Self { pattern, is_filtered, position, sequence, records: Vec::new(), has_gap: false }
    }

    /// Returns whether it lies beyond the view that the pushing began from.
    fn note_sequence(&mut self, sequence: u64) -> bool {
        self.has_gap |= !self.is_filtered && sequence > self.sequence.saturating_add(1);
        sequence > std::mem::replace(&mut self.sequence, sequence)
    }

    /// `None` unless it is a record of a new block.
    fn add(&mut self, message: Message) -> Option<&Message> {
        let lowest = self.records.last().map_or(self.position.next_block, |it| height_of(&it.name));
        (message.kind == Kind::Record && height_of(&message.name) >= lowest).then_some(())?;
        self.records.push(message);
        self.records.last()
    }

    /// `None` unless the state differs from the last only by the blocks that have come.
    fn commit(&mut self, place: usize, state: StreamState, sequence: u64) -> Option<Commit> {
        let before = std::mem::replace(&mut self.position, Position::of(&state));
        let (now, view) = (&self.position, View::of(state, sequence)?);
        let commits =
            before.history.quiet_commits_until(&now.history).filter(|count| *count > 0)?;
        let only_adds = view.published().republish.is_none()
            && (view.kept.from..=now.next_block).contains(&before.next_block)
            && self.records.last().is_none_or(|last| height_of(&last.name) <= view.kept.to);
        let has_gap = std::mem::take(&mut self.has_gap) || commits > 1;
        let records = std::mem::take(&mut self.records);
        only_adds.then_some(Commit { place, view, records, has_gap })
    }
}
