//! Ties a stranger's records to the chain: all its block ids are fetched first, and held to the node's `prevRoot`.
//!
//! A header names no parent, but its `prevRoot` is the Merkle root of all earlier ids. So one block of the node vouches
//! for every id before it. Mainnet's ids take 2 GB, so only a hash of each few thousand is kept. Those few thousand
//! are fetched again when their blocks are read, and held to that hash.
//!
//! An old backup ends below the node's first block. The deployment's own `blocks` then give the ids in between.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tracing::info;

use super::{Records, Tie, block, headers, of_node};
use crate::chain::checks::block_id;
use crate::chain::{Block, Delivery, Need, Node, SourceError};
use crate::layout::Peaks;
use crate::streams::records;
use crate::values::{Height, HeightRange, Id};

const CHUNK_IDS: usize = if cfg!(test) { 16 } else { 4_096 };
/// One for each place at which streams are reading.
const CACHED_CHUNKS: usize = 16;
/// Progress is told after this many ids. A source that drips them then runs out of time.
const IDS_PER_REPORT: Height = 16_384;
/// How far above the node's first block the vouching block lies, so that the node does not prune it meanwhile.
const PRUNING_MARGIN: Height = 16;

/// Consecutive block ids, cut down to what it takes to recognise them again.
#[derive(Clone)]
struct IdDigest {
    start: Height,
    /// The hash of each full chunk of ids, and the ids after those.
    chunks: Vec<Id>,
    rest: Vec<Id>,
    tree: Option<Peaks>,
    /// The ids below this are of an earlier tree, for which no later block vouches.
    vouched_from: Height,
    /// Whether the last id's own header is known to have the root of the ids before it.
    last_vouches: bool,
}

fn hash_of(ids: &[Id]) -> Id {
    Id::sha256(&ids.iter().map(|id| &id.0[..]).collect::<Vec<_>>())
}

impl IdDigest {
    fn starting_at(start: Height) -> Self {
        let (chunks, rest) = Default::default();
        Self { start, chunks, rest, tree: None, vouched_from: start, last_vouches: false }
    }

    fn next(&self) -> Height {
        self.start + (self.chunks.len() * CHUNK_IDS + self.rest.len()) as Height
    }

    /// Only a genesis needs `vouches`: whether its header hashes to its id.
    fn push(&mut self, id: Id, prev_root: Id, vouches: bool) {
        // A regenesis may go on with the old tree, or begin another with its own id.
        let fresh = self.tree.as_ref().map(|tree| Peaks::of(tree.block_id));
        if let Some(fresh) = fresh.filter(|fresh| fresh.root() == prev_root) {
            if !self.last_vouches {
                self.vouched_from = self.next() - 1;
            }
            self.tree = Some(fresh);
        }
        self.last_vouches = vouches && self.has_root(prev_root);
        match &mut self.tree {
            Some(tree) => tree.push(id),
            None => self.tree = Some(Peaks::of(id)),
        }
        self.rest.push(id);
        if self.rest.len() == CHUNK_IDS {
            self.chunks.push(hash_of(&std::mem::take(&mut self.rest)));
        }
    }

    fn has_root(&self, prev_root: Id) -> bool {
        self.tree.as_ref().is_some_and(|tree| tree.root() == prev_root)
    }

    fn push_record(&mut self, record: &records::Block) {
        let hashes_to_its_id = || {
            block::header(record).is_ok_and(|it| block_id(&it.header, it.height) == record.block_id)
        };
        self.push(
            record.block_id,
            record.prev_root,
            record.genesis.is_some() && hashes_to_its_id(),
        );
    }

    /// Adds the node's block, and says whether that vouches for the ids before it.
    fn push_anchor(&mut self, anchor: &Block) -> bool {
        self.push(anchor.id, anchor.header.prev_root, true);
        self.last_vouches || self.next() == self.start + 1
    }
}

pub(super) struct HistoryTie {
    records: Arc<dyn Records>,
    own: Option<Arc<dyn Records>>,
    /// The last height whose id is asked of `records`, and not of `own`.
    last_of_source: Mutex<Height>,
    node: Arc<dyn Node>,
    /// What the node has vouched for.
    tied: Mutex<Option<Arc<IdDigest>>>,
    /// Held by the one read that is fetching ids. It keeps what an interrupted fetch has got, beyond `tied`.
    fetching: tokio::sync::Mutex<Option<IdDigest>>,
    percent: Mutex<u64>,
    /// By their hash.
    chunks: Cache<Id, Arc<[Id]>>,
}

impl HistoryTie {
    pub fn new(
        records: Arc<dyn Records>,
        own: Option<Arc<dyn Records>>,
        node: Arc<dyn Node>,
    ) -> Self {
        let (last_of_source, tied, fetching, percent) = Default::default();
        let chunks = Cache::new(CACHED_CHUNKS);
        Self { records, own, last_of_source, node, tied, fetching, percent, chunks }
    }

    /// The source's records of `blocks`, and above its end the deployment's own.
    async fn headers(
        &self,
        heights: HeightRange,
    ) -> Result<BoxStream<'static, Result<records::Block, SourceError>>, SourceError> {
        let (of_source, mut parts) = (HeightRange::new(0, *self.last_of_source.lock()), Vec::new());
        if let Some(heights) = heights.overlap(of_source) {
            parts.push(headers(&*self.records, heights).await?.boxed());
        }
        if let Some((own, heights)) = self.own.clone().zip(heights.without(of_source).last()) {
            // Opened only when its turn comes, which may be hours from now.
            let open = async move { headers(&*own, heights).await };
            parts.push(stream::once(open).try_flatten().boxed());
        }
        Ok(stream::iter(parts).flatten().boxed())
    }

    /// The last height up to which the deployment's own ids follow those of the source without a gap.
    async fn end_of_own_ids(&self, held: HeightRange) -> Option<Height> {
        let offer = self.own.as_ref()?.offer().await.ok()??;
        Some(offer.heights.around(held.to.saturating_add(1))?.to)
    }

    /// The ids that are tied, unless the node has left their history since.
    async fn still_tied(&self) -> Result<Option<Arc<IdDigest>>, SourceError> {
        let Some(tied) = self.tied.lock().clone() else { return Ok(None) };
        let id = self.node.id_at(tied.next() - 1).await.map_err(of_node)?;
        let holds = match id {
            Some(id) => tied.tree.as_ref().is_some_and(|tree| tree.block_id == id),
            None => self.node.info().await.map_err(of_node)?.first >= tied.next(),
        };
        Ok(Some(tied).filter(|_| holds))
    }

    /// The lowest block of the node that can vouch for `height`, and the source's first height.
    async fn anchor(&self, height: Height) -> Result<(Block, Height), SourceError> {
        let node = self.node.info().await.map_err(of_node)?;
        let offered = self.records.offer().await?.map(|offer| offer.heights).unwrap_or_default();
        let held =
            offered.around(height).ok_or_else(|| format!("it no longer has block {height}"))?;
        let wanted = height.saturating_add(1).max(node.first.saturating_add(PRUNING_MARGIN));
        let last_id = match held.to.saturating_add(1) < node.first {
            true => self.end_of_own_ids(held).await.unwrap_or(held.to),
            false => held.to,
        };
        *self.last_of_source.lock() = held.to;
        let at = wanted.min(last_id.saturating_add(1)).min(node.tip);
        if at < node.first.max(height) {
            return Err(format!(
                "it cannot be tied to the chain: it has the blocks {held}, and the node {} to {}",
                node.first, node.tip
            )
            .into());
        }
        let page = self.node.page(at, 1, Need::Now).await.map_err(of_node)?;
        let anchor = page.blocks.into_iter().next();
        Ok((anchor.ok_or_else(|| format!("the node no longer has block {at}"))?, held.from))
    }

    /// Fetches the ids up to a block of the node above `height`, and holds them to that.
    async fn extend(
        &self,
        fetched: &mut Option<IdDigest>,
        tied: Option<Arc<IdDigest>>,
        height: Height,
        tell: &mpsc::Sender<Delivery>,
    ) -> Result<(), SourceError> {
        let (anchor, start) = self.anchor(height).await?;
        let goes_on = |digest: &IdDigest| digest.start == start && digest.next() <= anchor.height;
        let begun = fetched.take().filter(goes_on).or(tied.as_deref().cloned().filter(goes_on));
        let digest = fetched.insert(begun.unwrap_or_else(|| IdDigest::starting_at(start)));
        if digest.next() < anchor.height {
            let heights = HeightRange::new(digest.next(), anchor.height - 1);
            info!("fetching the ids of blocks {heights}, to tie a source to the node's chain");
            // A wrong record here keeps all of the source from being tied.
            let of_source = |error: SourceError| error.failure;
            let mut records = self.headers(heights).await.map_err(of_source)?;
            while let Some(record) = records.try_next().await.map_err(of_source)? {
                digest.push_record(&record);
                if record.height % IDS_PER_REPORT == 0 {
                    let percent =
                        u64::from(record.height - start) * 100 / u64::from(anchor.height - start);
                    *self.percent.lock() = percent;
                    let _ = tell.send(Delivery::Tying { percent }).await;
                }
            }
        }
        let is_whole =
            |digest: &mut IdDigest| digest.next() == anchor.height && digest.push_anchor(&anchor);
        let is_tied = is_whole(digest);
        *self.tied.lock() = fetched.take().filter(|_| is_tied).map(Arc::new);
        match (is_tied, start) {
            (true, _) => Ok(()),
            (false, 0) => Err(format!(
                "it cannot be tied to the chain: its block ids are not those that the node's block {} has the root of",
                anchor.height
            )
            .into()),
            (false, _) => Err(format!(
                "it cannot be tied to the chain: that takes every block id since genesis, and it has none below {start}"
            )
            .into()),
        }
    }

    /// The chain's ids from the start of the chunk that holds `height`, and that start.
    async fn chunk(
        &self,
        tied: &IdDigest,
        height: Height,
    ) -> Result<(Height, Arc<[Id]>), SourceError> {
        let number = (height - tied.start) as usize / CHUNK_IDS;
        let from = tied.start + (number * CHUNK_IDS) as Height;
        let Some(hash) = tied.chunks.get(number) else { return Ok((from, tied.rest[..].into())) };
        let fetch = async {
            let heights = HeightRange::new(from, from + CHUNK_IDS as Height - 1);
            let records = self.headers(heights).await?;
            let ids: Vec<Id> = records.map_ok(|record| record.block_id).try_collect().await?;
            let why =
                || format!("its ids of blocks {heights} are not those that it has sent before");
            (hash_of(&ids) == *hash).then(|| ids.into()).ok_or_else(|| SourceError::from(why()))
        };
        let ids = self.chunks.get_or_insert_async(hash, fetch).await;
        Ok((from, ids.map_err(|error| error.failure)?))
    }
}

#[async_trait]
impl Tie for HistoryTie {
    async fn reach(
        &self,
        height: Height,
        tell: &mpsc::Sender<Delivery>,
    ) -> Result<(), SourceError> {
        let reaches = |tied: &Option<Arc<IdDigest>>| tied.iter().any(|it| height < it.next());
        if reaches(&self.still_tied().await?) {
            return Ok(());
        }
        let mut fetched = loop {
            match timeout(Duration::from_secs(1), self.fetching.lock()).await {
                Ok(fetched) => break fetched,
                Err(_) => {
                    let percent = *self.percent.lock();
                    let _ = tell.send(Delivery::Tying { percent }).await;
                }
            }
        };
        match self.still_tied().await? {
            tied if reaches(&tied) => Ok(()),
            tied => self.extend(&mut fetched, tied, height, tell).await,
        }
    }

    async fn count_tied(&self, from: Height, ids: &[Id]) -> Result<usize, SourceError> {
        let tied = self.tied.lock().clone().ok_or("it is no longer tied to the chain")?;
        if from < tied.vouched_from {
            let heights = HeightRange::new(0, tied.vouched_from - 1);
            let why = format!(
                "nothing of the node's vouches for its blocks {heights}, below a regenesis"
            );
            return if from < tied.start { Ok(0) } else { Err(SourceError::at(heights, why)) };
        }
        let mut count = 0;
        while count < ids.len() && (from + count as Height) < tied.next() {
            let height = from + count as Height;
            let (start, chunk) = self.chunk(&tied, height).await?;
            let pairs = chunk[(height - start) as usize..].iter().zip(&ids[count..]);
            match pairs.take_while(|(tied, id)| tied == id).count() {
                0 => break,
                same => count += same,
            }
        }
        Ok(count)
    }
}
