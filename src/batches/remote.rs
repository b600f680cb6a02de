//! Has a service do the reading, for a client that has only its URL.
//!
//! One request names a query's streams and some heights. The service takes its own views, sends those, and then sends
//! batch after batch that its own [`BatchReader`](super::BatchReader) has confirmed as of them. So history needs no round
//! trip for each batch. A subscription goes by those same views, and at the tip it has the service wait for the next
//! ones, so that a block costs it one request.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Batch, BatchSize, Found, Needs, RawRecord, Recent, Source, Sources, View, ViewChange};
use crate::layout::{self, ApiVersion, Cursor, MAX_KEY_BYTES, Seen, height_of};
use crate::reader::remote::frame::SentRecord;
use crate::reader::remote::{BATCHES_ROUTE, Frames, Remote};
use crate::reader::{Result, stored};
use crate::values::{Height, HeightRange, Order};

/// A request spells out no second filter that would take it beyond this.
const MAX_FILTER_BYTES: usize = 7 << 20;
/// Behind a balancer, each try may meet another copy of the service, which lacks other filters.
const MAX_TRIES: usize = 32;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct BatchesRequest {
    pub streams: Vec<AskedStream>,
    /// Without them, only the views are wanted.
    pub heights: Option<HeightRange>,
    pub order: Order,
    pub needs: Needs,
    /// Only one batch is wanted, which may end after this many records.
    pub enough: Option<usize>,
    pub views: Views,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct AskedStream {
    pub stream: String,
    /// Its filter's text. A long one is left out until the service says that it does not know `filter_name`.
    pub filter: Option<String>,
    pub filter_name: Option<String>,
    /// Narrows the filter to these few heights, so that a long one need not be sent again for each stretch of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub only_heights: Option<Vec<Height>>,
    pub follows_others: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub packed_revision: Option<u32>,
    /// What a subscription's cursor has seen of it.
    pub seen: Option<Seen>,
}

/// Which views will do.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Views {
    /// Those that NATS gives when it is asked.
    #[default]
    UpToDate,
    /// Also those of the service's follower, which may be a moment late.
    Shared,
    /// The same, but the service waits a while for views that the cursor has not seen.
    Newer,
}

/// What a frame of the answer says.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Head {
    /// The first frame has one for each stream that has blocks.
    Views(Vec<Option<SentView>>),
    /// In the place of the views.
    UnknownFilter,
    /// The frame has all matching records up to and including this height.
    Batch(Height),
    Stop(Stop),
}

#[derive(Serialize, Deserialize)]
pub struct SentView {
    state: Box<RawValue>,
    sequence: u64,
    committed_at: u64,
    /// Only with a view of the service's follower: the steps to it from what the cursor has seen, if those are known.
    changes: Option<Vec<ViewChange>>,
}

/// Why no more batches follow.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    /// A job is in the way or came in between, or the heights are not held.
    Disturbed,
    OnDifferentForks {
        height: Height,
    },
    Failed {
        message: String,
    },
}

impl SentView {
    pub fn of(view: &View, seen: Option<&Seen>) -> serde_json::Result<Self> {
        let changes = |recent: &Arc<Recent>| {
            seen.and_then(|seen| recent.changes_since(seen))
                .into_iter()
                .flatten()
                .cloned()
                .collect()
        };
        Ok(Self {
            state: serde_json::value::to_raw_value(&*view.state)?,
            sequence: view.sequence,
            committed_at: view.committed_at,
            changes: view.recent.as_ref().map(changes),
        })
    }

    fn into_view(self, stream: &str) -> Result<Option<View>> {
        let state = layout::parse(self.state.get().as_bytes())
            .map_err(|why| stored::unusable(&format!("the state of {stream}"), why))?;
        let recent = self.changes.map(|changes| {
            let changes = changes.into_iter().map(Arc::new).collect();
            Arc::new(Recent { changes, ..Recent::default() })
        });
        // No bucket gets near the last sequence, and a reader counts on from it.
        let sequence = self.sequence.min(u64::MAX / 2);
        Ok(View::of(state, self.committed_at).map(|view| View { sequence, recent, ..view }))
    }
}

/// The service that some streams are read through.
pub struct Service {
    pub remote: Remote,
    version: ApiVersion,
}

impl Service {
    pub fn of(source: &Source) -> Option<Self> {
        let deployment = source.deployment.as_ref()?;
        Some(Self { remote: deployment.remote()?.clone(), version: deployment.version })
    }

    pub(super) async fn view(self, source: &Source) -> Result<Option<View>> {
        let stream = AskedStream { stream: source.stream.to_string(), ..AskedStream::default() };
        let request = BatchesRequest { streams: vec![stream], ..BatchesRequest::default() };
        Ok(self.ask(&[], request).await?.views.pop().flatten())
    }

    pub(super) async fn read(
        &self,
        sources: &Sources,
        heights: HeightRange,
        order: Order,
        needs: Needs,
        size: BatchSize,
    ) -> Result<Answer> {
        let (streams, heights) = (sources.iter().map(asked_stream).collect(), Some(heights));
        let (enough, views) = (size.items, Views::UpToDate);
        self.ask(sources, BatchesRequest { streams, heights, order, needs, enough, views }).await
    }

    /// Views for a cursor, followed by the batches that it wants up to `last`.
    pub async fn follow(
        &self,
        sources: &Sources,
        cursor: &Cursor,
        last: Height,
        views: Views,
    ) -> Result<Answer> {
        let with_seen = |(source, seen)| AskedStream { seen: Some(seen), ..asked_stream(source) };
        let streams = sources.iter().zip(cursor.all_seen()).map(with_seen).collect();
        let heights = cursor.wanted().overlap(HeightRange::new(0, last));
        self.ask(sources, BatchesRequest { streams, heights, views, ..Default::default() }).await
    }

    async fn ask(&self, sources: &[Source], mut request: BatchesRequest) -> Result<Answer> {
        let remote = &self.remote;
        for _ in 0..MAX_TRIES {
            let (first, frames) = remote.ask(self.version, BATCHES_ROUTE, &request).await?;
            let sent = match remote.head_of(&first)? {
                Head::Views(sent) if sent.len() == request.streams.len() => sent,
                Head::UnknownFilter => {
                    spell_out_filters(sources, &mut request.streams);
                    continue;
                }
                Head::Stop(Stop::Failed { message }) => return Err(remote.away(&message)),
                _ => return Err(remote.garbled("it does not begin with the views")),
            };
            let view = |(sent, asked): (Option<SentView>, &AskedStream)| {
                sent.map_or(Ok(None), |sent| sent.into_view(&asked.stream))
            };
            return Ok(Answer {
                views: sent.into_iter().zip(&request.streams).map(view).collect::<Result<_>>()?,
                left: request.heights.filter(|_| !first.is_last),
                order: request.order,
                remote: remote.clone(),
                frames,
            });
        }
        Err(remote.away("it does not keep the filter"))
    }
}

fn asked_stream(source: &Source) -> AskedStream {
    let only_heights = source.narrowing.as_ref().map(|it| it.heights.clone());
    let name = source.at_any_height().pattern_name().to_owned();
    // A short filter's name is its text.
    let is_text = name.len() <= MAX_KEY_BYTES && !name.contains(':');
    let (filter, filter_name) = if is_text { (Some(name), None) } else { (None, Some(name)) };
    let (stream, follows_others) = (source.stream.to_string(), source.follows_others);
    let (packed_revision, seen) = (source.packed_revision, None);
    AskedStream { stream, filter, filter_name, only_heights, follows_others, packed_revision, seen }
}

/// Adds the text of as many long filters as fit, chosen at random so that each gets its turn.
fn spell_out_filters(sources: &[Source], streams: &mut [AskedStream]) {
    let mut long: Vec<_> =
        streams.iter_mut().zip(sources).filter(|(asked, _)| asked.filter_name.is_some()).collect();
    fastrand::shuffle(&mut long);
    let mut bytes = 0;
    for (asked, source) in long {
        let (text, is_first) = (source.at_any_height().pattern.to_string(), bytes == 0);
        bytes += text.len();
        asked.filter = (is_first || bytes <= MAX_FILTER_BYTES).then_some(text);
    }
}

/// A service's answer whose views have come.
pub struct Answer {
    /// `None` for a stream that has no view.
    pub views: Vec<Option<View>>,
    /// The heights that its next frame begins with. `None` after the last frame.
    left: Option<HeightRange>,
    order: Order,
    remote: Remote,
    frames: Frames,
}

pub(super) enum Reply {
    Batch(Batch),
    Stop(Stop),
}

impl Answer {
    pub(super) fn goes_on_with(&self, heights: HeightRange) -> bool {
        self.left == Some(heights)
    }

    pub(super) async fn next(&mut self, sources: &Sources) -> Result<Reply> {
        let Some(left) = self.left.take() else { return Ok(Reply::Stop(Stop::Disturbed)) };
        let frame = self.remote.next_of(&mut self.frames).await?;
        let end = match self.remote.head_of(&frame)? {
            Head::Batch(end) if left.contains(end) => end,
            Head::Stop(stop) => return Ok(Reply::Stop(stop)),
            _ => return Err(self.remote.garbled("it has no batch of the heights that are next")),
        };
        let heights = self.order.through(left, end);
        let blocks = blocks_of(frame.records, sources, heights, self.order)
            .ok_or_else(|| self.remote.garbled("it has records that were not asked for"))?;
        self.left = self.order.after(left, end).filter(|_| !frame.is_last);
        Ok(Reply::Batch(Batch { heights, blocks }))
    }
}

/// `None` unless the records are of these streams, filters and heights, and in this order.
fn blocks_of(
    records: Vec<SentRecord>,
    sources: &Sources,
    heights: HeightRange,
    order: Order,
) -> Option<Vec<(Height, Vec<Found>)>> {
    let mut blocks = Vec::<(Height, Vec<Found>)>::new();
    for SentRecord { place, is_damaged, key, value } in records {
        let source = sources.get(place).filter(|source| source.pattern.matches(&key))?;
        let height = Some(height_of(&key)).filter(|height| heights.contains(*height))?;
        let record = RawRecord { stream: source.stream.clone(), key, value };
        let found = Found { place, record, is_damaged };
        match blocks.last_mut() {
            Some((last, block)) if *last == height => block.push(found),
            Some((last, _)) if order.earlier(*last, height) == height => return None,
            _ => blocks.push((height, vec![found])),
        }
    }
    Some(blocks)
}

impl From<Found> for SentRecord {
    fn from(Found { place, record, is_damaged }: Found) -> Self {
        Self { place, is_damaged, key: record.key, value: record.value }
    }
}
