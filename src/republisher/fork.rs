//! Finds where the node's history parts from what a stream has published, in the window and in the archive.
//!
//! Every block that is added to a tier is checked to link to its neighbours. So an unbroken range of heights
//! is of one history, and comparing its last id with the node's shows whether it has forked. A damaged file
//! has no id to link to and can hide a fork below it, so heights at which a link has failed are compared too.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::Error;
use crate::archive::{self, Archive};
use crate::chain::{Block, ChainInfo, Feed, Link, Need, NodeError, Purpose};
use crate::layout::{ArchiveState, Catalog, ShortId};
use crate::reader::{PublishedIds, StreamReader};
use crate::state::{History, StreamState};
use crate::values::{Height, HeightRange, Ranges};

/// New blocks may be waiting for a search, so it gives up once it has waited this long for the store in all. The ids
/// that it has read stay cached, and the next search gets further.
const MAX_STORE_WAIT: Duration = Duration::from_secs(10);

/// Where the node's history parts from one tier's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fork {
    /// The lowest height of this tier at which they differ.
    pub height: Height,
    /// The lowest such height of either tier.
    pub lowest: Height,
    /// How many published blocks following the node takes back, in both tiers together.
    pub depth: u32,
    pub node_tip: Height,
}

/// How some stored heights compare with the node's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Comparison<T = Fork> {
    /// They have not been compared, or cannot be.
    #[default]
    Unknown,
    Same,
    Forked(T),
}

impl<T> Comparison<T> {
    pub fn fork(self) -> Option<T> {
        if let Self::Forked(fork) = self { Some(fork) } else { None }
    }
}

/// One search of a stream as it was at one moment. It only reads.
pub(super) struct ForkSearch {
    pub feed: Feed,
    pub state: StreamState,
    pub reader: Arc<dyn StreamReader>,
    pub archive: Option<Arc<Archive>>,
    /// Heights at which a fork was seen, or a block did not link.
    pub suspects: BTreeSet<Height>,
    /// The lowest height at which this session has seen a fork, or a block that did not link. If the node has pruned
    /// that, the places in `HISTORY_URL` say what the chain is below its first block.
    pub lowest_sign: Option<Height>,
    /// Without this, the archive is read only for a fork that takes back all of the window.
    pub includes_archive: bool,
}

pub(super) struct ForkFindings {
    /// What was searched.
    pub history: History,
    pub window: Option<Fork>,
    /// `None` if the archive was not searched. A store that fails does not fail the window's search.
    pub archive: Option<Result<Comparison, Error>>,
}

/// Where the chain's ids are read: from `first` on, and below the node's own first block in `HISTORY_URL`.
#[derive(Clone, Copy)]
struct ChainIds {
    node: ChainInfo,
    first: Height,
}

/// Where the ids of one tier's blocks are read.
enum Tier<'a> {
    Window(PublishedIds),
    Archive(&'a Archive, &'a Catalog, StorePatience),
}

/// How much longer a search may wait for the archive's store. The node's answers do not count.
struct StorePatience(Duration);

impl ForkSearch {
    /// A node that is merely behind, or lacks old blocks, has no fork.
    pub async fn run(self) -> Result<ForkFindings, Error> {
        let node = self.feed.fresh_info().await?;
        let at_node = self.search(ChainIds { node, first: node.first }).await;
        let error = match &at_node {
            Err(error) | Ok(ForkFindings { archive: Some(Err(error)), .. }) => Some(error),
            Ok(_) => None,
        };
        let may_lie_below = self.lowest_sign.is_some_and(|sign| sign < node.first)
            || matches!(error, Some(Error::Node(NodeError::DiffersAtFirst(_))));
        if !may_lie_below {
            return at_node;
        }
        let offered = self.history().ask_sources().await.heights;
        match node.first.checked_sub(1).and_then(|below| offered.around(below)) {
            Some(below) => self.search(ChainIds { node, first: below.from }).await,
            None => at_node,
        }
    }

    async fn search(&self, chain: ChainIds) -> Result<ForkFindings, Error> {
        let (node, published) = (chain.node, self.state.published());
        let (first_block, ids) = (published.first_block, self.state.ids());
        Error::check_chain(published.chain_id, node.chain_id)?;
        // A range whose `from` is above its `to` is empty.
        let kept = match ids.next().checked_sub(1) {
            Some(newest) => HeightRange::new(first_block, newest),
            None => HeightRange::new(1, 0),
        };
        let mut window = Tier::Window(PublishedIds::new(self.reader.clone(), ids.clone()));
        let window = self.compare(&mut window, kept, chain).await?;
        let takes_whole_window = window == Comparison::Forked(first_block);
        let archived = match self.archive.as_ref().zip(published.archive.as_ref()) {
            Some((archive, state)) if self.includes_archive || takes_whole_window => {
                match self.forked_in_archive(archive, state, chain).await {
                    // The fork may go on in the archive, and would pass for a shallow one.
                    Err(error @ Error::Node(_)) if takes_whole_window => return Err(error),
                    forked => Some(forked),
                }
            }
            _ => None,
        };

        let mut taken_back = archived.iter().flatten().next().cloned().unwrap_or_default();
        // A node that has not reached the window yet, and differs below it, will take back the window too.
        let in_window = HeightRange::new(window.fork().unwrap_or(first_block), kept.to);
        if window != Comparison::Same && in_window.len() > 0 {
            taken_back.add(in_window);
        }
        let fork_at = |height, taken_back: &Ranges| Fork {
            height,
            lowest: taken_back.hull().map_or(height, |all| all.from),
            depth: taken_back.count() as u32,
            node_tip: node.tip,
        };
        let of_archive = |forked: Ranges| match forked.hull() {
            Some(forked) => Comparison::Forked(fork_at(forked.from, &taken_back)),
            None => Comparison::Same,
        };
        // A window that still starts on the node's history has a fork of its own, whatever the archive has.
        let of_window = |height| match takes_whole_window {
            true => fork_at(height, &taken_back),
            false => fork_at(height, &Ranges::of(in_window)),
        };
        let archive = archived.map(|forked| forked.map(of_archive));
        Ok(ForkFindings {
            history: published.history(),
            window: window.fork().map(of_window),
            archive,
        })
    }

    /// The deployment's own records may be on the same fork as this stream, so they are not asked.
    fn history(&self) -> Feed {
        self.feed.beside(Purpose::CorrectingPart)
    }

    /// The chain's block at a height that the node has pruned.
    async fn pruned_block(&self, height: Height) -> Result<Option<Link>, NodeError> {
        let block = self.history().read(height, height).next_or_lack().await;
        Ok(block.map_err(NodeError::Lacks)?.map(|block| block.link()))
    }

    async fn forked_in_archive(
        &self,
        archive: &Archive,
        state: &ArchiveState,
        chain: ChainIds,
    ) -> Result<Ranges, Error> {
        let mut patience = StorePatience(MAX_STORE_WAIT);
        let catalog = patience.wait_for(archive.catalog(&state.contents)).await?;
        let (mut tier, mut forked) =
            (Tier::Archive(archive, &catalog, patience), Ranges::default());
        for held in state.linked().as_slice() {
            if let Comparison::Forked(height) = self.compare(&mut tier, *held, chain).await? {
                forked.add(HeightRange::new(height, held.to));
            }
        }
        Ok(forked)
    }

    /// Compares one unbroken range of a tier with the node, and finds the lowest height that differs.
    async fn compare(
        &self,
        tier: &mut Tier<'_>,
        held: HeightRange,
        chain: ChainIds,
    ) -> Result<Comparison<Height>, Error> {
        let Some(shared) = held.overlap(HeightRange::new(chain.first, chain.node.tip)) else {
            return Ok(Comparison::Unknown);
        };
        let mut comparison = Comparison::Unknown;
        for &end in self.suspects.range(shared.from..shared.to).chain([&shared.to]) {
            // An id that cannot be read is no evidence of a fork, so the nearest below it is compared.
            let mut next = Some(end);
            while let Some(height) = next {
                next = match self.agrees(tier, chain, height).await? {
                    None => tier.below_file_at(height).filter(|below| *below >= shared.from),
                    Some(true) => {
                        comparison = Comparison::Same;
                        None
                    }
                    Some(false) => {
                        let lowest = self.descend(tier, chain, shared.from, height).await?;
                        if lowest == chain.first && lowest > held.from {
                            self.check_starts_anew(chain).await?;
                        }
                        return Ok(Comparison::Forked(lowest));
                    }
                };
            }
        }
        Ok(comparison)
    }

    /// The lowest height from `low` on that differs, given that `differs` does.
    async fn descend(
        &self,
        tier: &mut Tier<'_>,
        chain: ChainIds,
        mut low: Height,
        mut differs: Height,
    ) -> Result<Height, Error> {
        // Forks are mostly shallow: step back in doubling strides, then bisect.
        let mut stride = Some(1u32);
        while low < differs {
            let probe = stride
                .map_or(low.midpoint(differs), |stride| differs.saturating_sub(stride).max(low));
            // An id that cannot be read is no evidence against a fork further down.
            if self.agrees(tier, chain, probe).await? == Some(true) {
                (low, stride) = (probe + 1, None);
            } else {
                (differs, stride) = (probe, stride.map(|stride| stride.saturating_mul(2)));
            }
        }
        Ok(differs)
    }

    /// The node's oldest block differs. Unless that is a genesis block, the fork may lie among the blocks
    /// that the node has pruned, and following it would splice two histories.
    async fn check_starts_anew(&self, ChainIds { node, first }: ChainIds) -> Result<(), NodeError> {
        let block = match first < node.first {
            true => self.pruned_block(first).await?,
            false => {
                self.feed.node().page(first, 1, Need::Now).await?.blocks.first().map(Block::link)
            }
        };
        if block.is_some_and(|block| block.is_genesis) {
            return Ok(());
        }
        Err(NodeError::DiffersAtFirst(node.first))
    }

    /// `None` if the tier has no id for this height.
    async fn agrees(
        &self,
        tier: &mut Tier<'_>,
        chain: ChainIds,
        height: Height,
    ) -> Result<Option<bool>, Error> {
        let stored = match tier {
            Tier::Window(ids) => ids.get(height).await?,
            Tier::Archive(archive, catalog, patience) => {
                patience.wait_for(archived_id(archive, catalog, height)).await?
            }
        };
        let Some(stored) = stored else { return Ok(None) };
        let id = match height < chain.node.first {
            true => self.pruned_block(height).await?.map(|block| block.id),
            false => self.feed.node().id_at(height).await?,
        };
        match id {
            Some(id) => Ok(Some(ShortId::from(id) == stored)),
            None => Err(NodeError::failed(format!("the node no longer has block {height}")).into()),
        }
    }
}

impl Tier<'_> {
    /// The last height of the file before the one that holds `height`. The window has no files.
    fn below_file_at(&self, height: Height) -> Option<Height> {
        let Self::Archive(_, catalog, _) = self else { return None };
        catalog.file_at(height)?.from.checked_sub(1)
    }
}

impl StorePatience {
    async fn wait_for<T>(
        &mut self,
        read: impl Future<Output = archive::Result<T>>,
    ) -> archive::Result<T> {
        let began = Instant::now();
        let answer = timeout(self.0, read).await;
        self.0 = self.0.saturating_sub(began.elapsed());
        answer
            .map_err(|_| archive::Error::Unavailable("no answer while looking for a fork".into()))?
    }
}

/// The id of an archived block. `None` also if its file is damaged, which is then reported for mending.
pub(super) async fn archived_id(
    archive: &Archive,
    catalog: &Catalog,
    height: Height,
) -> archive::Result<Option<ShortId>> {
    let Some(file) = catalog.file_at(height) else { return Ok(None) };
    match archive.open(file).await {
        Err(archive::Error::Damaged { path }) => {
            archive.suspect(&path);
            Ok(None)
        }
        blocks => Ok(blocks?.id(height)),
    }
}
