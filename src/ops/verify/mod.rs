//! Makes records anew from the blocks, and compares them with the buckets.

mod audit;
mod files;
mod offline;
mod repair;
mod report;
mod signers;
mod stored;
mod tally;
mod watched;

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

pub use self::audit::audit;
pub use self::offline::Offline;
pub use self::repair::Verification;
pub use self::report::{Report, places};
pub use self::signers::DeploymentSigners;
pub use self::stored::Checked;
use self::stored::Stored;
pub use self::tally::Tally;
use self::watched::{MAX_TRIES, Watched, parts};
use crate::chain::{Block, ChainInfo, Feed, Lack, LackCause, NodeError, Origin, Reader};
use crate::layout::{ShortId, height_of};
use crate::reader::stored::checkpoint;
use crate::reader::{ByHeight, Detail, PublishedIds, StoreError};
use crate::rebuild::is_part;
use crate::republisher;
use crate::util::Retry;
use crate::values::{Height, HeightRange, NO_HEIGHT, Ranges};

/// How long the node may fail before a check gives up.
const MAX_NODE_WAIT: Duration = Duration::from_secs(45);
/// The same for another source, whose heights then count as unchecked.
const MAX_SOURCE_WAIT: Duration = Duration::from_secs(5);

/// How long the node is given to reach a block. Behind a balancer, each answer may be another node's.
const MAX_LAG_WAIT: Duration = Duration::from_secs(5);
/// Longer than an owner leaves new blocks uncommitted.
const COMMIT_WAIT: Duration = Duration::from_millis(1_500);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Node(#[from] NodeError),
    #[error(transparent)]
    Stream(#[from] republisher::Error),
    #[error("{0}")]
    CannotCheck(String),
}

#[derive(Clone, Copy)]
enum Part {
    Blocks(HeightRange),
    BeyondChain { last: Height },
}

/// Checks one stream. It only reads, so it can run beside the stream's owner.
pub struct Checker {
    stream: Watched,
    feed: Feed,
    /// Blocks below this expired before they could be checked.
    expired_below: Height,
    /// The last heights that no source would give. They are not waited for again.
    lack: Option<Lack>,
}

impl Checker {
    /// `None` if the stream has no block yet.
    pub async fn open(checked: Checked, feed: Feed) -> Result<Option<Self>, Error> {
        Ok(Watched::open(checked).await?.map(|stream| Self {
            stream,
            feed,
            expired_below: 0,
            lack: None,
        }))
    }

    /// Checks the stream's blocks between the bounds. Without `to`, keys beyond the chain count as strays.
    pub async fn check(
        mut self,
        from: Option<Height>,
        to: Option<Height>,
        progress: impl Fn(u64, u64),
    ) -> Result<Report, Error> {
        let node = self.node_near_checkpoint().await?;
        let published = self.stream.view.published();
        let name = self.stream.checked.stream.name;
        if node.chain_id != published.chain_id {
            return Err(republisher::Error::WrongChain {
                expected: published.chain_id,
                found: node.chain_id,
            }
            .into());
        }
        let kept = self.stream.view.held();
        let mut heights = HeightRange::new(
            from.unwrap_or(0).max(kept.from),
            to.unwrap_or(NO_HEIGHT).min(kept.to),
        );
        let mut notes = Vec::new();
        if heights.len() == 0 {
            return Err(Error::CannotCheck(format!(
                "{name} has the blocks {kept}, and none of those asked for"
            )));
        }
        if heights.to > node.tip && self.is_only_behind(&node).await? {
            return Err(Error::CannotCheck(format!(
                "{name} has reached block {}, but the node is at {1}. Wait for it, or pass `--to {1}`",
                heights.to, node.tip
            )));
        }

        let mut tally = Tally::default();
        let served = HeightRange::new(heights.from, heights.to.min(node.tip));
        let mut checkable = served.non_empty().map(Ranges::of).unwrap_or_default();
        for absent in self.stream.unfilled(served) {
            notes.push(format!("{absent} was not checked: the archive is being filled with it"));
            checkable.remove(absent);
        }
        for part in parts(&checkable) {
            let progress = |height: Height| {
                progress(HeightRange::new(served.from, height).len(), served.len())
            };
            tally.absorb(self.undisturbed(Part::Blocks(part), progress).await?);
        }
        if let Some(archive) = &self.stream.checked.archive {
            tally
                .damaged_files
                .extend(files::damaged(archive, &*self.stream.checked.reader, heights).await?);
        }
        let last = to.unwrap_or(NO_HEIGHT);
        tally.absorb(self.undisturbed(Part::BeyondChain { last }, |_| {}).await?);
        heights.from = heights.from.max(self.expired_below);
        Ok(Report::new(name, self.stream.view.published(), heights, tally, notes))
    }

    /// The node's first answer that reaches the checkpoint, or else its furthest.
    async fn node_near_checkpoint(&self) -> Result<ChainInfo, Error> {
        let (deadline, mut retry) =
            (Instant::now() + MAX_LAG_WAIT, Retry::up_to(Duration::from_millis(250)));
        let mut furthest: Option<ChainInfo> = None;
        loop {
            let answer = self.feed.fresh_info().await;
            furthest = furthest.into_iter().chain(answer.clone()).max_by_key(|node| node.tip);
            let has_reached = furthest
                .is_some_and(|node| Some(node.tip) >= self.stream.view.published().block_number);
            if has_reached
                || Instant::now() > deadline
                || matches!(answer, Err(NodeError::WrongChain { .. }))
            {
                return Ok(furthest.map_or(answer, Ok)?);
            }
            retry.wait().await;
        }
    }

    /// Whether a node whose tip is below the checkpoint may be on the stream's own history.
    async fn is_only_behind(&self, node: &ChainInfo) -> Result<bool, Error> {
        let published = PublishedIds::new(
            self.stream.checked.reader.clone(),
            self.stream.view.state.ids().clone(),
        )
        .get(node.tip)
        .await?;
        Ok(published.is_none_or(|id| id == ShortId::from(node.tip_id)))
    }

    /// Faults that show while a job moves records may be none, so the check is repeated after the job.
    async fn undisturbed(&mut self, part: Part, progress: impl Fn(Height)) -> Result<Tally, Error> {
        for _ in 0..MAX_TRIES {
            let first_block = self.stream.view.published().lowest_block();
            let tally = match part {
                Part::Blocks(heights) => self.compare(heights, &progress).await?,
                Part::BeyondChain { last } => self.beyond_chain(last).await?,
            };
            let suspect = tally.faulty_heights().into_iter().chain(tally.unsound.ranges.hull());
            let suspect = suspect.reduce(HeightRange::hull);
            if suspect.is_none() || !self.stream.was_disturbed(suspect).await? {
                if matches!(part, Part::Blocks(heights) if heights.from < first_block) {
                    self.expired_below = first_block;
                }
                return Ok(tally);
            }
            self.lack = None;
            self.stream.wait_for_job().await?;
        }
        Err(Error::CannotCheck(format!(
            "jobs keep changing {}. Try again when it is quiet",
            self.stream.checked.stream.name
        )))
    }

    async fn compare(
        &mut self,
        part: HeightRange,
        progress: impl Fn(Height),
    ) -> Result<Tally, Error> {
        let mut tally = Tally::default();
        // A reorg or retention may have shortened the stream since the check began.
        let Some(heights) = self.stream.view.held().overlap(part) else { return Ok(tally) };
        let mut stored = Stored::new(&self.stream.checked, &self.stream.view, heights.to);
        let mut left = Some(heights);
        while let Some(HeightRange { from, to }) = left {
            let known = self.lack.clone().filter(|lack| lack.heights.contains(from));
            let mut lack =
                known.map(|it| Lack { heights: HeightRange { from, ..it.heights }, ..it });
            let mut blocks = self.feed.read(from, to);
            while lack.is_none() {
                match self.next_block(&mut blocks).await? {
                    Ok(Some(block)) => {
                        let records = stored.at(block.height, &mut tally).await?;
                        stored.compare(&block, records, &mut tally).await?;
                        if block.origin != Origin::Node {
                            tally.only_hashes.add(HeightRange::single(block.height));
                        }
                        progress(block.height);
                    }
                    Ok(None) => return Ok(tally),
                    Err(found) => lack = Some(found),
                }
            }
            let Some(lack) = lack else { break };
            let skipped = HeightRange::new(lack.heights.from, lack.heights.to.min(to));
            let is_own_fault =
                lack.cause == LackCause::Wrong(Origin::Own) && is_part(stored.name());
            if is_own_fault { &mut tally.unsound } else { &mut tally.unchecked }
                .add(skipped, &lack);
            (left, self.lack) = (HeightRange::new(skipped.to + 1, to).non_empty(), Some(lack));
        }
        Ok(tally)
    }

    /// A source that is away is given a moment to come back, and one that is being tied all the time that it takes.
    async fn next_block(
        &self,
        blocks: &mut Reader,
    ) -> Result<Result<Option<Arc<Block>>, Lack>, Error> {
        let started = Instant::now();
        loop {
            match timeout(MAX_NODE_WAIT, blocks.next_or_lack()).await {
                Ok(Err(lack))
                    if lack.cause == LackCause::Away && started.elapsed() < MAX_SOURCE_WAIT =>
                {
                    sleep(MAX_SOURCE_WAIT / 50).await;
                }
                Ok(block) => return Ok(block),
                Err(_) if self.feed.is_tying_source() => {}
                Err(_) => {
                    let silence = || NodeError::failed("no source sends the next block");
                    return Err(blocks.trouble()().unwrap_or_else(silence).into());
                }
            }
        }
    }

    async fn beyond_chain(&self, last: Height) -> Result<Tally, Error> {
        let (node, mut chain_end) =
            (self.node_near_checkpoint().await?, self.stream.view.published().next_block());
        if node.tip >= chain_end || !self.is_only_behind(&node).await? {
            chain_end = node.tip.saturating_add(1);
        }
        let tally = self.strays(HeightRange::new(chain_end, last)).await?;
        if tally.faulty_heights().is_none_or(|strays| strays.from == NO_HEIGHT) {
            return Ok(tally);
        }
        // They may be new blocks from a node that is ahead of this one, which their owner is about to commit.
        sleep(COMMIT_WAIT).await;
        let committed = checkpoint(&*self.stream.checked.reader)
            .await?
            .map_or(0, |published| published.next_block());
        match committed > self.stream.view.published().next_block() {
            true => self.strays(HeightRange::new(chain_end.max(committed), last)).await,
            false => Ok(tally),
        }
    }

    async fn strays(&self, heights: HeightRange) -> Result<Tally, Error> {
        let mut tally = Tally::default();
        if heights.len() > 0 {
            // The runs end where the bucket did when the state was read.
            let mut stored = ByHeight::new(
                &self.stream.checked.reader,
                self.stream.view.state.runs(),
                heights,
                Detail::Keys,
            );
            while let Some(message) = stored.next_up_to(heights.to).await? {
                tally.stray.add(height_of(&message.name), &message.name);
            }
        }
        Ok(tally)
    }
}
