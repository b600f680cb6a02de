//! Keeps the archive on the node's history.
//!
//! Whatever adds a block checks that it links to its neighbours, so each unbroken range of heights is of
//! one history, and its last id speaks for all of it. Only a damaged file has no id to link to. If a fork
//! hides below one, making that file again shows it.

use tokio::time::{Instant, timeout};
use tracing::info;

use super::{Archiver, Halt, Step};
use crate::archive::{self, Archive};
use crate::chain::{ChainInfo, Feed, NodeError};
use crate::layout::{ArchiveState, Catalog, Cause, Job, ShortId};
use crate::republisher::{Error, Measurement};
use crate::state::ArchiveChange;
use crate::values::{Height, HeightRange, LAST_HEIGHT, Ranges};

/// With no reason for doubt, the node is asked once in this many leases.
const LEASES_BETWEEN_CHECKS: u32 = 10;

/// When the history was last found to agree, and the generation and changelog entry then.
pub(super) type Watched = Option<(Instant, String, u64)>;

/// The heights that it holds, less those that a reorg has yet to replace.
pub(super) fn trusted(archive: &ArchiveState) -> Ranges {
    let mut trusted = archive.contents.held.clone();
    let reorgs = archive.jobs.iter().filter(|job| job.work.cause == Cause::Reorg);
    reorgs.for_each(|job| trusted.remove(job.work.remaining(LAST_HEIGHT)));
    trusted
}

/// `None` also if its file is damaged.
async fn id_at(
    archive: &Archive,
    catalog: &Catalog,
    height: Height,
) -> Result<Option<ShortId>, Error> {
    let Some(file) = catalog.file_at(height) else { return Ok(None) };
    match archive.open(file).await {
        Err(archive::Error::Damaged { path }) => {
            archive.suspect(&path);
            Ok(None)
        }
        blocks => Ok(blocks?.id(height)),
    }
}

/// The lowest height of an unbroken range at which the node has another block.
async fn find_fork(
    archive: &Archive,
    catalog: &Catalog,
    feed: &Feed,
    node: &ChainInfo,
    held: HeightRange,
) -> Result<Option<Height>, Error> {
    let Some(heights) = held.overlap(HeightRange::new(node.first, node.tip)) else {
        return Ok(None);
    };
    let agrees = async |height| {
        let Some(archived) = id_at(archive, catalog, height).await? else { return Ok(None) };
        let id = feed.node().id_at(height).await?;
        let id =
            id.ok_or_else(|| NodeError::failed(format!("the node no longer has block {height}")))?;
        Ok::<_, Error>(Some(archived == id.into()))
    };
    let mut differs = None;
    for file in catalog.touching(heights).iter().rev() {
        match agrees(file.to.min(heights.to)).await? {
            Some(true) => break,
            Some(false) => differs = Some(file.to.min(heights.to)),
            None => continue,
        }
        break;
    }
    let (mut low, Some(mut differs)) = (heights.from, differs) else { return Ok(None) };
    while low < differs {
        // An id that cannot be read is no evidence against a fork further down.
        let probe = low.midpoint(differs);
        if agrees(probe).await? == Some(true) { low = probe + 1 } else { differs = probe }
    }
    if differs == node.first && differs > held.from {
        let reason = format!(
            "the node's history differs at its first block, {differs}, and may have forked below it"
        );
        return Err(NodeError::failed(reason).into());
    }
    Ok(Some(differs))
}

/// How far a fork that has taken all of the window reaches into the archive.
pub async fn fork_below(
    archive: &Archive,
    state: &ArchiveState,
    feed: &Feed,
    first_block: Height,
) -> Result<Option<Height>, Error> {
    let Some(held) = first_block.checked_sub(1).and_then(|below| trusted(state).around(below))
    else {
        return Ok(None);
    };
    let (catalog, node) = (archive.catalog(&state.contents).await?, feed.fresh_info().await?);
    find_fork(archive, &catalog, feed, &node, held).await
}

impl Archiver {
    pub(super) fn is_held(&self, height: Option<Height>) -> bool {
        let state = self.state();
        state
            .published()
            .archive
            .as_ref()
            .zip(height)
            .is_some_and(|(archive, height)| archive.contents.held.contains(height))
    }

    pub(super) async fn archived_id(&self, height: Height) -> Step<Option<ShortId>> {
        Ok(id_at(&self.archive, &self.current().await?.2, height).await?)
    }

    /// The id that a new neighbour of this height must link to, if any.
    pub(super) async fn trusted_id(&self, height: Option<Height>) -> Step<Option<ShortId>> {
        let (_, archive, catalog) = self.current().await?;
        let Some(height) = height.filter(|height| trusted(&archive).contains(*height)) else {
            return Ok(None);
        };
        Ok(id_at(&self.archive, &catalog, height).await?)
    }

    pub(super) async fn watch_history(&self, watched: &mut Watched) -> Step {
        let (state, policy) = (self.state(), &self.task.policy);
        let published = state.published();
        let is_known = watched.as_ref().is_some_and(|(at, generation, changelog)| {
            (generation, *changelog) == (&published.generation, published.changelog)
                && at.elapsed() < policy.lease_lifetime * LEASES_BETWEEN_CHECKS
        });
        if is_known {
            if timeout(super::IDLE_PAUSE / 4, self.doubt.notified()).await.is_ok() {
                *watched = None;
            }
            return Ok(());
        }
        let (_, archive, catalog) = self.current().await?;
        let doubted = [self.doubted.lock().take(), archive.deep_fork];
        for held in trusted(&archive).as_slice() {
            let node = self.feed.fresh_info().await?;
            if node.chain_id != published.chain_id {
                return Err(Error::WrongChain {
                    expected: published.chain_id,
                    found: node.chain_id,
                }
                .into());
            }
            let mut ends = vec![held.to];
            ends.extend(doubted.iter().flatten().filter(|end| (held.from..held.to).contains(end)));
            for end in ends {
                let heights = HeightRange::new(held.from, end);
                let fork = find_fork(&self.archive, &catalog, &self.feed, &node, heights).await?;
                if let Some(fork) = fork {
                    return self.follow(&archive, HeightRange::new(fork, held.to)).await;
                }
            }
        }
        if archive.deep_fork.is_some() {
            self.propose(ArchiveChange::NoteFork(None)).await?;
        }
        *watched = Some((Instant::now(), published.generation.clone(), published.changelog));
        Ok(())
    }

    async fn follow(&self, archive: &ArchiveState, forked: HeightRange) -> Step {
        let (fork, max) = (forked.from, self.task.policy.max_reorg_depth);
        let allows = |job: &Job| job.work.from <= fork && job.work.allows_fork >= Some(fork);
        if forked.len() <= max.into() || archive.jobs.iter().any(allows) {
            self.feed.forget();
            self.propose(ArchiveChange::BeginReorg(forked)).await?;
            self.task.status.measure(Measurement::Reorg);
            info!("the node's history differs from the archive's, so {forked} is archived again");
            return Ok(());
        }
        if archive.deep_fork != Some(fork) {
            self.propose(ArchiveChange::NoteFork(Some(fork))).await?;
        }
        let (scope, count) = (
            self.task.stream.name.to_ascii_uppercase(),
            self.state().published().counters_reached().stream + 1,
        );
        Err(Halt::Failed(Error::Refused(format!(
            "the node's history differs from the archive's from block {fork} on, which takes back {} blocks, and \
             MAX_REORG_DEPTH is {max}. If the node is wrong, mend it or change FUEL_NODE_URL. If it is right, set \
             {scope}_REPUBLISH_START_BLOCK={fork} and {scope}_REPUBLISH_COUNT={count}",
            forked.len()
        ))))
    }
}
