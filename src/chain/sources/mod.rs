//! The places beside the node that have old blocks, and the order in which they are asked.
//!
//! Only the node says what the chain is. Another source gives a block only once that has passed every check and
//! is tied to the node's chain, so a reader of the [feed](super::Feed) need not know where a block came from.

mod lack;
mod standing;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use tokio::sync::mpsc;

pub use self::lack::{Lack, LackCause};
pub(super) use self::standing::{Choice, KnownSource};
use super::Block;
use crate::layout::ShortId;
use crate::util::Failure;
use crate::values::{Height, HeightRange, Ranges};

/// The kind of place that a block came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Origin {
    #[default]
    Node,
    /// The deployment's own records.
    Own,
    /// A place in `HISTORY_URL`. The fields that no hash covers are that place's word.
    History,
}

/// What blocks are read for. It decides which source is asked first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// New blocks, reorgs and the audit. They wait for a node that has the block, even while that fails.
    Following,
    /// A job or a check of a stream that no block is rebuilt from, such as `logs`.
    Deriving,
    /// A job of one of the five streams that blocks are rebuilt from. Those records may be what is wrong.
    CorrectingPart,
    /// A check of one of those five. Their own hashes are the last thing that they can be held to.
    CheckingPart,
    /// Filling the archive, for which a node is the slowest source.
    Backfill,
}

impl Purpose {
    pub(super) fn order(self) -> &'static [Origin] {
        use Origin::{History, Node, Own};
        match self {
            Self::Following => &[Node, Own, History],
            Self::Deriving => &[Own, Node, History],
            Self::CorrectingPart => &[Node, History],
            Self::CheckingPart => &[Node, History, Own],
            Self::Backfill => &[Own, History, Node],
        }
    }
}

/// What a source says that it has.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Offer {
    /// The lowest height that it has, or is being filled with.
    pub start: Height,
    pub heights: Ranges,
}

/// Why a source's read ended early.
#[derive(Clone, Debug)]
pub struct SourceError {
    /// The heights that it cannot give. `None` if the source as a whole has failed.
    pub heights: Option<HeightRange>,
    /// Whether its records of those heights are wrong or damaged. Otherwise they are away, as during a job.
    pub is_wrong: bool,
    pub failure: Failure,
}

impl SourceError {
    pub fn at(heights: HeightRange, failure: impl Into<Failure>) -> Self {
        Self { heights: Some(heights), is_wrong: true, failure: failure.into() }
    }
}

impl<F: Into<Failure>> From<F> for SourceError {
    fn from(failure: F) -> Self {
        Self { heights: None, is_wrong: false, failure: failure.into() }
    }
}

pub enum Delivery {
    /// The next blocks, at least one.
    Blocks(Vec<Block>),
    /// No block comes before the source is tied to the chain, and it has sent this share of the ids for that.
    Tying { percent: u64 },
}

/// A place that has old blocks. Each call makes one attempt, and the caller limits its time.
#[async_trait]
pub trait BlockSource: Send + Sync {
    fn origin(&self) -> Origin;

    /// Without any secret of its URL.
    fn name(&self) -> String;

    /// `None` if it has nothing to rebuild a block from, and that is no fault.
    async fn offer(&self) -> Result<Option<Offer>, Failure>;

    /// Which block it says that it has at a height that it offers.
    async fn id_at(&self, height: Height) -> Result<ShortId, Failure>;

    /// Sends these heights' blocks in order, checked and tied. Those before a wrong one are sent too.
    async fn read(
        &self,
        heights: HeightRange,
        deliveries: &mpsc::Sender<Delivery>,
    ) -> Result<(), SourceError>;

    /// How many of these blocks it gives in this time. They are not tied, since that may take longer.
    async fn sample(&self, heights: HeightRange, time: Duration) -> Result<u64, SourceError>;
}

/// What the sources of one purpose offer together.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Offered {
    pub heights: Ranges,
    /// Whether each has answered or failed at least once.
    pub is_complete: bool,
}

/// A process's sources, which all its feeds share.
#[derive(Default)]
pub struct BlockSources(Vec<Arc<KnownSource>>);

impl BlockSources {
    /// Those of one origin are asked in this order.
    pub fn new(sources: impl IntoIterator<Item = Arc<dyn BlockSource>>) -> Self {
        Self(sources.into_iter().map(|source| Arc::new(KnownSource::new(source))).collect())
    }

    pub(super) fn of(&self, origin: Origin) -> impl Iterator<Item = &Arc<KnownSource>> {
        self.0.iter().filter(move |known| known.source.origin() == origin)
    }

    pub(super) fn serving(&self, purpose: Purpose) -> impl Iterator<Item = &Arc<KnownSource>> {
        purpose.order().iter().flat_map(|origin| self.of(*origin))
    }

    /// Brings the offers up to date.
    pub(super) async fn ask(&self, purpose: Purpose) {
        join_all(self.serving(purpose).map(KnownSource::ask)).await;
    }

    /// The last offers. Those that are old are asked for again, for the next call.
    pub(super) fn offered(&self, purpose: Purpose) -> Offered {
        let mut offered = Offered { heights: Ranges::default(), is_complete: true };
        for known in self.serving(purpose) {
            known.ask_later();
            offered.heights.add_all(&known.usable(Choice::Any));
            offered.is_complete &= known.was_asked();
        }
        offered
    }

    /// The lowest height that a new stream can expect of any source. It fails while one that may have older blocks does
    /// not answer, so that an outage cannot make a stream begin in the middle.
    pub(super) async fn lowest_start(&self) -> Result<Option<Height>, Failure> {
        let mut offers: FuturesUnordered<_> = self.0.iter().map(|known| known.ask_now()).collect();
        let (mut lowest, mut failure) = (None, None);
        while lowest != Some(0)
            && let Some(offer) = offers.next().await
        {
            match offer {
                Ok(offer) => lowest = lowest.into_iter().chain(offer.map(|it| it.start)).min(),
                Err(newer) => failure = failure.or(Some(newer)),
            }
        }
        failure.filter(|_| lowest != Some(0)).map_or(Ok(lowest), Err)
    }

    /// Why each source that has failed lately was passed over.
    pub(super) fn problems(&self, purpose: Purpose) -> Vec<String> {
        self.serving(purpose).filter_map(|known| known.problem()).collect()
    }
}
