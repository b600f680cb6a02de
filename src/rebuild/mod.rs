//! Makes stored records a source of blocks: the deployment's own, another's service, or an archive.
//!
//! Five streams hold every block whole, under its signature. So a block is put together from their records, and
//! checked as a node's would be. That shows that it was once made, and a [`Tie`] shows that it is the chain's.
//!
//! ```text
//!   records of five streams ──► put together ──► every check ──► tied to the chain ──► the feed
//! ```

mod archived;
mod block;
mod from_records;
mod history_tie;
mod own_tie;
mod published;
mod stored;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

pub use self::archived::ArchivedRecords;
pub use self::block::{block, header_only};
use self::history_tie::HistoryTie;
use self::own_tie::OwnTie;
pub use self::published::{OpenSources, PublishedRecords};
pub use self::stored::{StoredBlock, Values};
use self::stored::{Stretch, stretches};
use crate::chain::checks::{Signers, check_block};
use crate::chain::{
    Block, BlockSource, Delivery, Node, NodeError, Offer, Origin, Purpose, SourceError,
};
use crate::layout::ShortId;
use crate::streams::{StreamDef, records};
use crate::util::Failure;
use crate::values::{Height, HeightRange, Id};

/// The streams that a block is rebuilt from, with `blocks` first.
pub const PARTS: &[StreamDef] = &[
    StreamDef::of::<records::Block>(),
    StreamDef::of::<records::Transaction>(),
    StreamDef::of::<records::Input>(),
    StreamDef::of::<records::Output>(),
    StreamDef::of::<records::Receipt>(),
];
const HEADERS: &[StreamDef] = PARTS.split_at(1).0;

/// How many stretches are put together at once. Each mostly takes a few megabytes, and a huge one has its turn alone.
const STRETCHES_AT_ONCE: usize = 3;
const BYTES_AT_ONCE: u32 = 16 << 20;

/// No hash covers a failure's reason or a version's name, so a stranger could fill the archive through them.
const MAX_UNHASHED_TEXT_BYTES: usize = 4_096;

pub fn is_part(stream: &str) -> bool {
    PARTS.iter().any(|part| part.name == stream)
}

/// What a stream's jobs read blocks for.
pub fn purpose_of_jobs(stream: &str) -> Purpose {
    if is_part(stream) { Purpose::CorrectingPart } else { Purpose::Deriving }
}

/// The whole values of some consecutive heights, in rising order. A height that has none is left out.
pub struct RecordBatch {
    pub heights: HeightRange,
    pub blocks: Vec<(Height, Values)>,
    /// A job may have changed what the row groups of earlier batches hold for these heights.
    pub is_of_newer_view: bool,
}

/// A place that has the five streams. Nothing that it says is believed.
#[async_trait]
pub trait Records: Send + Sync {
    /// `None` if it does not have all five.
    async fn offer(&self) -> Result<Option<Offer>, Failure>;

    /// Batches that follow each other, and together cover the heights. The stream ends after its first error.
    async fn read(
        &self,
        streams: &'static [StreamDef],
        heights: HeightRange,
    ) -> Result<BoxStream<'static, Result<RecordBatch, SourceError>>, SourceError>;
}

/// What shows that a source's blocks are those of the node's chain.
#[async_trait]
trait Tie: Send + Sync {
    /// Returns once the ids up to `height` can be checked, and tells how far it is meanwhile.
    async fn reach(&self, height: Height, tell: &mpsc::Sender<Delivery>)
    -> Result<(), SourceError>;

    /// How many of these ids, which start at `from`, are the chain's.
    async fn count_tied(&self, from: Height, ids: &[Id]) -> Result<usize, SourceError>;
}

/// A source of blocks that rebuilds them from records.
pub struct Rebuilder {
    name: String,
    origin: Origin,
    records: Arc<dyn Records>,
    tie: Box<dyn Tie>,
    node: Arc<dyn Node>,
}

/// What the node says that its chain's blocks must be.
struct ChainRules {
    chain_id: u64,
    chain_ids: Vec<u64>,
    signers: Signers,
}

/// The sound blocks at the start of a stretch, and what is wrong with the next.
type Checked = (Vec<Block>, Option<SourceError>);

fn of_node(error: NodeError) -> SourceError {
    Failure::of(error).into()
}

impl Rebuilder {
    /// The deployment's own records, which are tied by the ids that were stored when they were published.
    pub fn own(name: String, records: Arc<PublishedRecords>, node: Arc<dyn Node>) -> Self {
        let tie = Box::new(OwnTie(records.clone()));
        Self { name, origin: Origin::Own, records, tie, node }
    }

    /// Anyone's records, which are tied by the node's `prevRoot`. `own` has the ids between their end and the node's start.
    pub fn history(
        name: String,
        records: Arc<dyn Records>,
        own: Option<Arc<dyn Records>>,
        node: Arc<dyn Node>,
    ) -> Self {
        let tie = Box::new(HistoryTie::new(records.clone(), own, node.clone()));
        Self { name, origin: Origin::History, records, tie, node }
    }

    async fn rules(&self) -> Result<ChainRules, NodeError> {
        let (chain_id, chain_ids) = self.node.chain_ids().await?;
        Ok(ChainRules { chain_id, chain_ids, signers: self.node.signers().await? })
    }

    /// The blocks that pass every check. Stretches are put together side by side.
    async fn checked(
        &self,
        heights: HeightRange,
    ) -> Result<impl Stream<Item = Result<Checked, SourceError>> + use<>, SourceError> {
        let (rules, origin) = (Arc::new(self.rules().await.map_err(of_node)?), self.origin);
        let room = Arc::new(Semaphore::new(BYTES_AT_ONCE as usize));
        let start = move |stretch: Stretch| {
            let (rules, room) = (rules.clone(), room.clone());
            async move {
                let room =
                    room.acquire_many_owned(stretch.bytes.min(BYTES_AT_ONCE as usize) as u32).await;
                let check = async move { (rules.check_all(stretch, origin).await, room).0 };
                Ok(AbortOnDropHandle::new(tokio::spawn(check)))
            }
        };
        // An error waits for its turn, so that the stretches before it are not lost.
        let finish = async |started: Result<AbortOnDropHandle<Checked>, SourceError>| {
            started?.await.map_err(|_| SourceError::from("checking its blocks has panicked"))
        };
        let batches = self.records.read(PARTS, heights).await?;
        Ok(stretches(batches).and_then(start).map(finish).buffered(STRETCHES_AT_ONCE))
    }

    /// The id of the block below `height`, if the source has it and it is the chain's.
    async fn parent_id(&self, height: Height) -> Result<Option<Id>, SourceError> {
        let Some(below) = height.checked_sub(1) else { return Ok(None) };
        let tied = async {
            let id = said_id(&*self.records, below).await?;
            Ok((self.tie.count_tied(below, &[id]).await? == 1).then_some(id))
        };
        match tied.await {
            Err(SourceError { heights: Some(_), .. }) => Ok(None),
            id => id,
        }
    }
}

impl ChainRules {
    async fn check_all(&self, stretch: Stretch, origin: Origin) -> Checked {
        let mut blocks = Vec::new();
        for stored in stretch.into_blocks() {
            match self.check(&stored, origin) {
                Ok(block) => blocks.push(Block { chain_id: self.chain_id, origin, ..block }),
                Err(why) => {
                    return (
                        blocks,
                        Some(SourceError::at(HeightRange::single(stored.height), why)),
                    );
                }
            }
            tokio::task::yield_now().await;
        }
        (blocks, None)
    }

    /// `BLOCK_CHECKS` does not count here: without the checks, nothing would vouch for a rebuilt block.
    fn check(&self, stored: &StoredBlock, origin: Origin) -> Result<Block, Failure> {
        let (height, block) = (stored.height, block(stored).map_err(Failure::of)?);
        let reasons = block.transactions.iter().filter_map(|tx| tx.reason.as_ref());
        let longest = reasons.chain([&block.version, &block.header.version]).map(String::len).max();
        if origin == Origin::History && longest > Some(MAX_UNHASHED_TEXT_BYTES) {
            return Err(format!("its block {height} has a reason or a version that no node gives, of over {MAX_UNHASHED_TEXT_BYTES} bytes").into());
        }
        check_block(&block, &self.chain_ids, &self.signers).map_err(Failure::of)?;
        // The checks leave out what this build cannot read.
        for tx in &block.transactions {
            tx.body().and(tx.receipts()).map_err(Failure::of)?;
        }
        Ok(block)
    }
}

/// The records of `blocks` for these heights, one for each.
async fn headers(
    records: &dyn Records,
    heights: HeightRange,
) -> Result<impl Stream<Item = Result<records::Block, SourceError>> + use<>, SourceError> {
    let header = |stored: StoredBlock| {
        let header = block::header_record(&stored);
        header.map_err(|it| SourceError::at(HeightRange::single(stored.height), Failure::of(it)))
    };
    let of_stretch = move |it: Stretch| futures::stream::iter(it.into_blocks()).map(header);
    Ok(stretches(records.read(HEADERS, heights).await?).map_ok(of_stretch).try_flatten())
}

async fn said_id(records: &dyn Records, height: Height) -> Result<Id, SourceError> {
    let header = headers(records, HeightRange::single(height)).await?.boxed().try_next().await?;
    Ok(header.ok_or_else(|| format!("it has left out block {height}"))?.block_id)
}

#[async_trait]
impl BlockSource for Rebuilder {
    fn origin(&self) -> Origin {
        self.origin
    }

    fn name(&self) -> String {
        self.name.clone()
    }

    async fn offer(&self) -> Result<Option<Offer>, Failure> {
        match self.records.offer().await? {
            None if self.origin == Origin::History => {
                let names: Vec<_> = PARTS.iter().map(|part| part.name).collect();
                Err(format!("it does not have all of the streams {}", names.join(", ")).into())
            }
            offer => Ok(offer),
        }
    }

    async fn id_at(&self, height: Height) -> Result<ShortId, Failure> {
        Ok(said_id(&*self.records, height).await.map_err(|error| error.failure)?.into())
    }

    async fn read(
        &self,
        heights: HeightRange,
        deliveries: &mpsc::Sender<Delivery>,
    ) -> Result<(), SourceError> {
        self.tie.reach(heights.to, deliveries).await?;
        let (mut parent_id, checked) =
            tokio::try_join!(self.parent_id(heights.from), self.checked(heights))?;
        let mut checked = std::pin::pin!(checked);
        while let Some((mut blocks, mut error)) = checked.try_next().await? {
            if let Some(from) = blocks.first().map(|block| block.height) {
                let ids: Vec<Id> = blocks.iter().map(|block| block.id).collect();
                let tied = self.tie.count_tied(from, &ids).await?;
                if let Some(Block { height, .. }) = blocks.drain(tied..).next() {
                    let why = format!("its block {height} is not the one that the chain has there");
                    error = Some(SourceError::at(HeightRange::single(height), why));
                }
            }
            for block in &mut blocks {
                block.parent_id = parent_id.replace(block.id);
            }
            if !blocks.is_empty() && deliveries.send(Delivery::Blocks(blocks)).await.is_err() {
                break;
            }
            error.map_or(Ok(()), Err)?;
        }
        Ok(())
    }

    async fn sample(&self, heights: HeightRange, time: Duration) -> Result<u64, SourceError> {
        let mut count = 0;
        let read = async {
            let add = |(blocks, _): Checked| {
                count += blocks.len() as u64;
                std::future::ready(Ok(()))
            };
            self.checked(heights).await?.try_for_each(add).await
        };
        timeout(time, read).await.unwrap_or(Ok(()))?;
        Ok(count)
    }
}
