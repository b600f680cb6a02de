//! How a stream is doing, for a DApp that shows its lag or waits for a height.

use super::{Error, Source};
use crate::layout::Cause;
use crate::reader::stored;
use crate::values::{Height, HeightRange};

/// How a stream is doing, as [`Client::status`](super::Client::status) reads it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StreamStatus {
    /// The chain that it holds.
    pub chain_id: u64,
    /// The lowest height that it has, in NATS or in its archive.
    pub first_block: Height,
    /// How many heights above that its archive has yet to be filled with.
    pub backfill_blocks: u64,
    /// The highest height that it has.
    pub block_number: Height,
    /// The time of that block in Unix seconds, where it is known.
    pub block_time: Option<i64>,
    /// Whether a publisher is running it.
    pub has_publisher: bool,
    /// The chain's highest height, as that publisher last heard it from its node.
    pub node_tip: Option<Height>,
    /// The heights that a job has yet to make right, and why it runs.
    pub correcting: Option<(HeightRange, Cause)>,
    /// What keeps the publisher from going on, in words for people.
    pub problem: Option<String>,
}

impl StreamStatus {
    /// How many blocks it is behind the chain, if a publisher knows.
    pub fn lag_blocks(&self) -> Option<u32> {
        Some(self.node_tip?.saturating_sub(self.block_number))
    }
}

pub(super) async fn read(source: &Source) -> Result<StreamStatus, Error> {
    let owner = stored::held_lease(&*source.reader).await?.map(|lease| lease.status);
    let view = source.published_view().await?;
    let published = view.published();
    let left = |work: &crate::layout::Work| HeightRange::new(work.next_block, work.to).non_empty();
    Ok(StreamStatus {
        chain_id: published.chain_id,
        first_block: view.held().from,
        backfill_blocks: published.archive_gaps().count(),
        block_number: view.kept.to,
        block_time: published.block_time,
        has_publisher: owner.is_some(),
        // The lease is up to a second older than the state.
        node_tip: owner.as_ref().and_then(|owner| Some(owner.node_tip?.max(view.kept.to))),
        correcting: published
            .running_job()
            .into_iter()
            .chain(published.archive_jobs())
            .find_map(|job| Some((left(&job.work)?, job.work.cause))),
        problem: owner.and_then(|owner| owner.problem.or_else(|| owner.archive?.problem)),
    })
}
