//! Reads a batch of whole blocks, and confirms it.

use futures::FutureExt;
use futures::future::try_join_all;
use tokio::time::Instant;

use super::joined::{JoinedBlock, JoinedBlocks};
use super::remote::{Answer, Reply, Service, Stop};
use super::{Error, Found, Needs, NotRead, RawRecord, Sources, View, held_by_all, readable_in_all};
use crate::reader::Message;
use crate::state::StreamState;
use crate::values::{Height, HeightRange, Order};

/// All matching records of some heights, as they were at the reader's views.
pub struct Batch {
    pub heights: HeightRange,
    /// The heights that have records, in the reader's order. Within a block the streams come in the query's order,
    /// and each stream's records in chain order.
    pub blocks: Vec<(Height, Vec<Found>)>,
}

/// When a batch is large enough. It always ends with a whole block.
#[derive(Clone, Copy)]
pub struct BatchSize {
    /// The batch waits for no block beyond the one that takes it past this.
    pub bytes: usize,
    /// It takes blocks that have arrived already up to this, since each confirmation queues behind the next read.
    pub max_bytes: usize,
    /// It ends with the block that brings this many items. The archive is told, and may then read less.
    pub items: Option<usize>,
    /// How many items a block's records make at least.
    pub count_items: fn(&[(usize, Message)]) -> usize,
    /// A search for rare records goes on until then. Without it, the batch ends whenever a tier tells its progress.
    pub deadline: Option<Instant>,
}

impl BatchSize {
    pub const USUAL: Self = Self {
        bytes: 1 << 20,
        max_bytes: 4 << 20,
        items: None,
        count_items: <[_]>::len,
        deadline: None,
    };
}

/// Reads one or several streams as one, as of one view of each: every block is whole in all of them, and of the
/// same history in all of them.
pub struct BatchReader {
    sources: Sources,
    views: Vec<View>,
    order: Order,
    skips_expired: bool,
    /// The read that the last batch came from, and the heights that it has left.
    unfinished: Option<(JoinedBlocks, HeightRange)>,
    /// The same, where a service reads for it.
    answer: Option<Answer>,
}

impl BatchReader {
    /// Reads as of now.
    pub async fn open(sources: &Sources) -> Result<Self, Error> {
        Ok(Self::at(sources.clone(), sources.published_views().await?))
    }

    pub fn at(sources: Sources, views: Vec<View>) -> Self {
        let order = Order::OldestFirst;
        Self { sources, views, order, skips_expired: false, unfinished: None, answer: None }
    }

    /// Goes on with the answer in which a service has given the reader's views.
    #[must_use]
    pub fn continuing(self, answer: Option<Answer>) -> Self {
        Self { answer, ..self }
    }

    /// Frees all that it has read ahead.
    pub fn rest(&mut self) {
        (self.unfinished, self.answer) = (None, None);
    }

    #[must_use]
    pub fn in_order(self, order: Order) -> Self {
        Self { order, ..self }
    }

    #[must_use]
    pub fn needing(mut self, needs: Needs) -> Self {
        self.views.iter_mut().for_each(|view| view.needs = needs);
        self
    }

    /// Leaves out the heights that retention removes during a read. Otherwise they make the read fail for now.
    #[must_use]
    pub fn skipping_expired(self, skips_expired: bool) -> Self {
        Self { skips_expired, ..self }
    }

    pub fn views(&self) -> &[View] {
        &self.views
    }

    /// The heights that all streams answer for. Retention may have raised their start since the reader was made.
    pub fn held(&self) -> HeightRange {
        held_by_all(&self.views)
    }

    pub fn check_kept(&self, height: Height) -> Result<(), Error> {
        self.sources.check_kept(&self.views, height)
    }

    /// The start of `wanted`, as far as one batch could reach.
    pub fn readable(&self, wanted: HeightRange) -> Option<HeightRange> {
        readable_in_all(&self.views, wanted, self.order)
    }

    /// The first batch of `wanted`. A call for the rest goes on with the same read.
    pub async fn read(&mut self, wanted: HeightRange, size: BatchSize) -> Result<Batch, NotRead> {
        if let Some(service) = Service::of(&self.sources[0]) {
            return self.read_through(service, wanted, size).await;
        }
        loop {
            let start = self.order.start(wanted);
            let readable = self.readable(wanted).ok_or_else(|| self.obstacle_at(start))?;
            let mut reading = match self.unfinished.take() {
                Some((reading, left)) if left == readable => Some(reading),
                _ => Some(self.start_reading(readable, size)),
            };
            let (mut stored, end) = gather(&self.sources, &mut reading, size).await?;
            let heights = end.map_or(readable, |end| self.order.through(readable, end));
            let rest = self.order.after(readable, self.order.end(heights));
            let ((), agree) = tokio::try_join!(
                self.sources.add_transactions(&self.views, &mut stored),
                self.sources.agree(&self.views, heights.to),
            )?;
            let mut blocks = complete(&self.sources, &self.views, stored).await?;

            // Only a later state can tell whether a job has removed a missing value.
            let has_damage = blocks.iter().flat_map(|(_, found)| found).any(|it| it.is_damaged);
            // The same goes for an id that `agree` has fetched, whose page a reorg may have replaced.
            let has_fetched_id = self.views.len() > 1
                && self.views.iter().any(|view| view.state.ids().get(heights.to).is_none());
            if !self.confirm_in_window(heights, has_damage || has_fetched_id).await?
                && !self.drop_expired(wanted, heights, &mut blocks)?
            {
                continue;
            }
            if !agree {
                return Err(self.not_reached(heights.to));
            }
            self.unfinished = reading.zip(rest);
            return Ok(Batch { heights, blocks });
        }
    }

    /// The service confirms each batch as of its own views, which are no older than the reader's. So its states
    /// stand in for the later ones that the reader would fetch.
    async fn read_through(
        &mut self,
        service: Service,
        wanted: HeightRange,
        size: BatchSize,
    ) -> Result<Batch, NotRead> {
        loop {
            let start = self.order.start(wanted);
            let readable = self.readable(wanted).ok_or_else(|| self.obstacle_at(start))?;
            let (mut answer, is_fresh) = match self.answer.take() {
                Some(answer) if answer.goes_on_with(wanted) || answer.goes_on_with(readable) => {
                    (answer, false)
                }
                _ => {
                    let (order, needs) = (self.order, self.views[0].needs);
                    (service.read(&self.sources, readable, order, needs, size).await?, true)
                }
            };
            let (mut batch, stop) = match answer.next(&self.sources).await {
                Ok(Reply::Batch(batch)) => (batch, None),
                // A service drops a reader that pauses for long. Any other trouble shows again in a new answer.
                _ if !is_fresh => continue,
                Ok(Reply::Stop(stop)) => {
                    (Batch { heights: HeightRange::single(start), blocks: Vec::new() }, Some(stop))
                }
                Err(error) => return Err(error.into()),
            };
            let heights = batch.heights;
            if self.views.iter().any(|view| view.first_blocked(heights).is_some())
                || heights.to > self.held().to
            {
                return Err(self.disturbed(heights));
            }
            let states = answer.views.iter().map(|view| Some(&*view.as_ref()?.state));
            if !self.confirm_by(states.enumerate(), heights)? {
                if !self.drop_expired(wanted, heights, &mut batch.blocks)? {
                    continue;
                }
            } else if let Some(stop) = stop {
                return Err(match stop {
                    Stop::Disturbed => self.disturbed(heights),
                    Stop::OnDifferentForks { height } => self.not_reached(height),
                    Stop::Failed { message } => service.remote.away(&message).into(),
                });
            }
            for found in batch.blocks.iter_mut().flat_map(|(_, found)| found) {
                self.sources[found.place].migrate(found).await?;
            }
            self.answer = Some(answer);
            return Ok(batch);
        }
    }

    /// For a batch some of whose `heights` have left the window. Returns `false` if it has to be read again.
    fn drop_expired(
        &self,
        wanted: HeightRange,
        heights: HeightRange,
        blocks: &mut Vec<(Height, Vec<Found>)>,
    ) -> Result<bool, NotRead> {
        let held = self.held();
        if held.from <= heights.from {
            // The blocks have moved into the archive, where the next try finds them. If a job has withdrawn
            // them there, it is for the caller's next views to say so.
            return self.readable(wanted).map(|_| false).ok_or_else(|| self.disturbed(heights));
        } else if !self.skips_expired {
            return Err(self.disturbed(heights));
        }
        blocks.retain(|(height, _)| held.contains(*height));
        Ok(true)
    }

    /// Confirms what the caller has read of these heights in the window by itself, such as their ids.
    pub async fn confirm(&mut self, heights: HeightRange) -> Result<(), NotRead> {
        let is_whole = self.confirm_in_window(heights, true).await?;
        if is_whole { Ok(()) } else { Err(self.disturbed(heights)) }
    }

    fn start_reading(&self, heights: HeightRange, size: BatchSize) -> JoinedBlocks {
        let streams = self.sources.iter().zip(&self.views).enumerate();
        let leading = streams.filter(|(_, (source, _))| !source.follows_others);
        let reads = leading.map(|(place, (source, view))| {
            (place, source.blocks(view, heights, self.order, size.items))
        });
        JoinedBlocks::new(self.order, reads)
    }

    /// Fails if a job has touched these heights since the views were taken. Returns `false` if some of them have left
    /// a window in which they were read. That view then has the window's new start.
    async fn confirm_in_window(
        &mut self,
        heights: HeightRange,
        must_ask: bool,
    ) -> Result<bool, NotRead> {
        let is_sure = |view: &View| {
            let is_confirmed = view.recent_with(heights).is_some_and(|it| it.is_confirmed);
            view.needs == Needs::Nothing || (is_confirmed && !must_ask)
        };
        let unsure: Vec<_> =
            (0..self.views.len()).filter(|at| !is_sure(&self.views[*at])).collect();
        let states = try_join_all(unsure.iter().map(|at| self.sources[*at].intact_state())).await?;
        self.confirm_by(unsure.into_iter().zip(states.iter().map(Option::as_ref)), heights)
    }

    /// The same by later states that are at hand, each with the place of its stream.
    fn confirm_by<'a>(
        &mut self,
        states: impl Iterator<Item = (usize, Option<&'a StreamState>)>,
        heights: HeightRange,
    ) -> Result<bool, NotRead> {
        let mut is_whole = true;
        for (at, later) in states {
            let view = &self.views[at];
            let Some(later) = later.filter(|later| view.outlasts(later, heights)) else {
                return Err(self.disturbed(heights));
            };
            let later = later.published();
            if later.first_block <= heights.from || view.is_archived(heights.to) {
                continue;
            }
            // The view cannot say where the heights have gone, if the stream's archive is newer than the view.
            if later.archive.is_some() != view.published().archive.is_some() {
                return Err(self.disturbed(heights));
            }
            let view = &mut self.views[at];
            view.kept.from = later.first_block.min(view.kept.to.saturating_add(1));
            (view.recent, is_whole) = (None, false);
        }
        Ok(is_whole)
    }

    fn disturbed(&self, heights: HeightRange) -> NotRead {
        NotRead::Yet(self.sources[0].republishing(&self.views[0], heights))
    }

    fn not_reached(&self, height: Height) -> NotRead {
        NotRead::Yet(Error::NotReached { bucket: self.sources.names().0, height })
    }

    /// Why a height is not readable.
    fn obstacle_at(&self, height: Height) -> NotRead {
        if let Err(expired) = self.check_kept(height) {
            return expired.into();
        }
        for (source, view) in self.sources.iter().zip(&self.views) {
            if let Some(blocked) = view.first_blocked(HeightRange::single(height)) {
                let error = source.republishing(view, blocked);
                // A `put` passes a height in a moment, whereas a refill or the backfill may take days.
                let is_absent = view.absent().contains(height);
                return if is_absent { error.into() } else { NotRead::Yet(error) };
            }
        }
        self.not_reached(height)
    }
}

/// A batch's blocks, and the height that it reaches unless that is the read's last.
async fn gather(
    sources: &Sources,
    reading: &mut Option<JoinedBlocks>,
    size: BatchSize,
) -> Result<(Vec<JoinedBlock>, Option<Height>), Error> {
    let (mut blocks, mut bytes, mut items, mut end) = (Vec::new(), 0_usize, 0, None);
    while let Some(open) = reading {
        let next = match bytes < size.bytes || end.is_none() {
            true => Some(open.next().await),
            false => open.next().now_or_never(),
        };
        let (height, records) = match next {
            Some(Ok(Some(block))) => block,
            Some(Ok(None)) => return Ok((blocks, None)),
            Some(Err(error)) if end.is_none() => return Err(error),
            // What lies before a damaged file is given first, and the next read meets the error again.
            Some(Err(_)) => {
                *reading = None;
                break;
            }
            None => break,
        };
        bytes = bytes.saturating_add(sources.weight(&records));
        (items, end) = (items + (size.count_items)(&records), Some(height));
        // Every packed row group ends with a height that has no record, which is no sign of a long search.
        let is_searching = records.is_empty() && (blocks.is_empty() || !sources.takes_packed());
        let is_due = size.deadline.map_or(is_searching, |due| due <= Instant::now());
        blocks.extend((!records.is_empty()).then_some((height, records)));
        if is_due || bytes >= size.max_bytes || size.items.is_some_and(|most| items >= most) {
            break;
        }
    }
    Ok((blocks, end))
}

/// Makes records of stored messages.
async fn complete(
    sources: &Sources,
    views: &[View],
    stored: Vec<JoinedBlock>,
) -> Result<Vec<(Height, Vec<Found>)>, Error> {
    let mut blocks = Vec::with_capacity(stored.len());
    for (height, messages) in stored {
        let mut records = Vec::with_capacity(messages.len());
        for (place, Message { name: key, value, .. }) in messages {
            let source = &sources[place];
            let record = RawRecord { stream: source.stream.clone(), key, value };
            let mut found = Found { place, record, is_damaged: false };
            if !matches!(views[place].needs, Needs::Nothing | Needs::Keys) {
                source.complete(&mut found).await?;
            }
            records.push(found);
        }
        blocks.push((height, records));
    }
    Ok(blocks)
}
