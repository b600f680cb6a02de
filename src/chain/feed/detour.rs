//! The part of a group's task that chooses a source for each height, and reads any other than the node.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::Shared;
use crate::chain::sources::{Choice, KnownSource};
use crate::chain::{Block, Delivery, Lack, LackCause, NodeError, Origin, Purpose, SourceError};
use crate::layout::ShortId;
use crate::util::text;
use crate::values::{Height, HeightRange, Ranges};

/// A source has this long for each [`PACE_BYTES`] of blocks, so one that drips fails as one that stops does.
const HISTORY_PATIENCE: Duration = Duration::from_secs(15);
const OWN_PATIENCE: Duration = Duration::from_secs(60);
const PACE_BYTES: usize = 256 << 10;
/// Slow is better than never, so the patience with the last source doubles with each failure, this many times.
const MAX_DOUBLINGS: u32 = 6;

/// After its pages have failed for a while, the node is left alone this long where another source has the block.
const NODE_AVOIDANCE: Duration = Duration::from_secs(30);
const PAUSE_AFTER_NODE_FAILURE: Duration = Duration::from_millis(500);

/// Who is asked for a height.
enum Pick {
    Node,
    /// With the heights from there on that it is asked for.
    Other(Arc<KnownSource>, HeightRange, Choice),
}

/// One source's read of consecutive heights.
struct OpenRead {
    known: Arc<KnownSource>,
    left: HeightRange,
    deliveries: mpsc::Receiver<Delivery>,
    task: AbortOnDropHandle<Result<(), SourceError>>,
    patience: Duration,
    /// How long it has been waited for, and what it has sent, since it last kept the pace.
    waited: Duration,
    bytes: usize,
    last_block_at: Instant,
}

#[derive(Default)]
pub(super) struct Detour(Option<OpenRead>);

impl Detour {
    /// The first of these blocks, or `None` if the node is to be asked for them.
    pub async fn blocks(&mut self, shared: &Shared, wanted: HeightRange) -> Option<Vec<Block>> {
        loop {
            // A node cannot name the parent of its first block, so a read from below goes on through that.
            let crosses_over = wanted.from == shared.heard.first();
            let mut read = self.0.take().filter(|read| read.left.non_empty().is_some());
            read.take_if(|read| read.left.from != wanted.from);
            if read.is_none() || !crosses_over {
                let Pick::Other(known, heights, choice) = shared.pick(wanted).await else {
                    return None;
                };
                read.take_if(|read| !Arc::ptr_eq(&read.known, &known));
                if read.is_none() {
                    let Ok(started) = OpenRead::start(shared, known, heights, choice).await else {
                        // The node has failed, and its own task says how. That task may turn back here at once.
                        sleep(PAUSE_AFTER_NODE_FAILURE).await;
                        return None;
                    };
                    read = started;
                }
            }
            let Some(mut read) = read else { continue };
            match read.next().await {
                Ok(blocks) => {
                    shared.rates.count(&read.known.source.name(), blocks.len());
                    self.0 = Some(read);
                    return Some(blocks);
                }
                Err(mut error) => {
                    // Or the source would be asked for the same block again at once.
                    error.heights.take_if(|heights| !heights.contains(read.left.from));
                    read.known.pass_over(error, read.last_block_at.elapsed());
                }
            }
        }
    }
}

impl Shared {
    async fn pick(&self, wanted: HeightRange) -> Pick {
        let (first, tip) = (self.heard.first(), self.heard.tip());
        let node_fails = self.node_failed_at.lock().is_some_and(|at| at.elapsed() < NODE_AVOIDANCE);
        // Only the node's tip says how far another source's blocks are the chain's.
        let Some(wanted) = wanted.overlap(HeightRange::new(0, tip)) else { return Pick::Node };
        for choice in [Choice::Sound, Choice::Any] {
            let mut wanted = wanted;
            for origin in self.purpose.order() {
                if *origin == Origin::Node && (choice == Choice::Any || !node_fails) {
                    // A stream that goes on at the node's first block needs that block's parent, too.
                    let needs_parent =
                        self.purpose == Purpose::Following && first > 0 && choice == Choice::Sound;
                    if first < wanted.from || (first == wanted.from && !needs_parent) {
                        return Pick::Node;
                    }
                    wanted.to =
                        wanted.to.min(first - u32::from(self.purpose == Purpose::CheckingPart));
                }
                for known in self.sources.of(*origin) {
                    known.ask().await;
                    let usable = known.usable(choice).around(wanted.from);
                    if let Some(heights) = usable.and_then(|usable| usable.overlap(wanted)) {
                        return Pick::Other(known.clone(), heights, choice);
                    }
                }
            }
        }
        Pick::Node
    }

    /// Whether the group's task should stop asking the node for this block, which has failed for so long.
    pub(super) async fn turns_from_node(&self, height: Height, failing_for: Duration) -> bool {
        const NODE_PATIENCE: Duration = Duration::from_secs(5);
        if self.purpose != Purpose::Following && failing_for > NODE_PATIENCE {
            *self.node_failed_at.lock() = Some(Instant::now());
        }
        matches!(self.pick(HeightRange::single(height)).await, Pick::Other(..))
    }

    /// The heights from this one on that lie below the node's first block, and that no other source gives either.
    pub(super) fn lack_at(&self, height: Height) -> Option<Lack> {
        let (first, sources) = (self.heard.first(), || self.sources.serving(self.purpose));
        let mut lacking = Ranges::of(HeightRange::new(height, first.checked_sub(1)?).non_empty()?);
        lacking.remove_all(&self.sources.offered(self.purpose).heights);
        let mut heights = lacking.around(height)?;
        let refusing = sources().filter(|known| !known.is_away_at(height));
        let refused =
            refusing.filter_map(|it| Some((it.source.origin(), it.offered().around(height)?)));
        let cause = match refused.min_by_key(|(origin, _)| *origin != Origin::Own) {
            Some((origin, refused)) => {
                heights.to = heights.to.min(refused.to);
                LackCause::Wrong(origin)
            }
            None if sources().any(|known| known.is_away_at(height)) => LackCause::Away,
            None => LackCause::NotOffered,
        };
        let problems = self.sources.problems(self.purpose);
        Some(Lack { heights, node_first: first, cause, problems })
    }
}

impl OpenRead {
    /// `None` if the source is passed over.
    async fn start(
        shared: &Shared,
        known: Arc<KnownSource>,
        heights: HeightRange,
        choice: Choice,
    ) -> Result<Option<Self>, NodeError> {
        let usual = match known.source.origin() {
            Origin::History => HISTORY_PATIENCE,
            Origin::Own | Origin::Node => OWN_PATIENCE,
        };
        let doublings = if choice == Choice::Any { known.failure_count() } else { 0 };
        let (patience, started) = (usual * 2_u32.pow(doublings.min(MAX_DOUBLINGS)), Instant::now());
        let left = match agreed_heights(shared, &known, heights, patience).await? {
            Ok(heights) => heights,
            Err(error) => {
                known.pass_over(error, started.elapsed());
                return Ok(None);
            }
        };
        let ((sender, deliveries), source) = (mpsc::channel(1), known.source.clone());
        let read = async move { source.read(left, &sender).await };
        let task = AbortOnDropHandle::new(tokio::spawn(read.in_current_span()));
        let (waited, bytes, last_block_at) = (Duration::ZERO, 0, started);
        Ok(Some(Self { known, left, deliveries, task, patience, waited, bytes, last_block_at }))
    }

    async fn next(&mut self) -> Result<Vec<Block>, SourceError> {
        loop {
            let (started, time_left) = (Instant::now(), self.patience.saturating_sub(self.waited));
            let Ok(delivery) = timeout(time_left, self.deliveries.recv()).await else {
                let patience = text::duration(self.patience.as_secs());
                return Err(format!("it has sent next to nothing for {patience}").into());
            };
            match delivery {
                Some(Delivery::Tying { percent }) => {
                    self.known.note_tied_percent(Some(percent));
                    self.waited = Duration::ZERO;
                }
                Some(Delivery::Blocks(blocks)) => {
                    self.known.note_tied_percent(None);
                    self.left.from = self.left.from.saturating_add(blocks.len() as Height);
                    self.bytes += blocks.iter().map(|block| block.weight_bytes).sum::<usize>();
                    (self.waited, self.last_block_at) =
                        (self.waited + started.elapsed(), Instant::now());
                    if self.bytes >= PACE_BYTES {
                        (self.waited, self.bytes) = (Duration::ZERO, 0);
                    }
                    return Ok(blocks);
                }
                None => {
                    (&mut self.task).await.map_err(|_| "reading it has panicked")??;
                    return Err(format!("it has left out block {}", self.left.from).into());
                }
            }
        }
    }
}

/// The start of `heights`, up to which the source's chain is the node's. A source that is still on a fork which the
/// node has left has blocks that pass every check.
async fn agreed_heights(
    shared: &Shared,
    known: &KnownSource,
    heights: HeightRange,
    patience: Duration,
) -> Result<Result<HeightRange, SourceError>, NodeError> {
    let node = shared.ask_for_info().await?;
    let Some(heights) = heights.overlap(HeightRange::new(0, node.tip)) else {
        return Err(NodeError::failed(format!("the node has gone back to block {}", node.tip)));
    };
    let in_both = known.offered().within(HeightRange::new(node.first, node.tip)).last();
    let Some(HeightRange { to: newest, .. }) = in_both else { return Ok(Ok(heights)) };
    let id =
        match newest == node.tip {
            true => node.tip_id,
            false => shared.node.id_at(newest).await?.ok_or_else(|| {
                NodeError::failed(format!("the node no longer has block {newest}"))
            })?,
        };
    Ok(match timeout(patience, known.source.id_at(newest)).await {
        Ok(Ok(said)) if said == ShortId::from(id) => Ok(heights),
        Ok(Ok(_)) => Err(format!(
            "its block {newest} is not the node's, so it is of another chain, or of a fork that has lost"
        )
        .into()),
        Ok(Err(failure)) => Err(failure.into()),
        Err(_) => Err("it does not answer".into()),
    })
}
