//! The reading halves of a session's work. Each is a stream, so that a slow one holds up no other.

use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::StreamWriter;
use crate::chain::{Feed, NodeError, Reader};
use crate::layout::ShortId;
use crate::reader::{ByHeight, Detail, PublishedIds};
use crate::republisher::{Comparer, Difference, Error};
use crate::streams::StreamDef;
use crate::values::{Height, HeightRange, LAST_HEIGHT, NO_HEIGHT};

// A job's heights are logged as changed a batch at a time, and a new block waits for at most one batch.
const BATCH_TIME: Duration = Duration::from_millis(10);
const BATCH_BLOCKS: usize = 256;
const BATCH_BYTES: usize = 2 << 20;
const BATCH_KEYS: usize = 1024;
/// Each batch of a withdrawal costs a commit, so they are larger when no new block could wait for one.
const OPEN_ENDED_BATCH_KEYS: usize = 4096;

/// One piece of work, read and ready to be written.
pub(super) enum Piece {
    NewBlock(Difference),
    /// Consecutive blocks of the job's range; none once the input has read all that it was asked for.
    JobBlocks(Vec<Difference>),
    Withdraw(Vec<String>),
    Withdrawn,
    /// A source has served this block, and the stream can read it.
    Proved(Height),
}

/// Reads from a feed and the bucket, and yields pieces. It writes nothing, so it can be dropped at any time.
pub(super) struct Input {
    pub pieces: BoxStream<'static, Result<Piece, Error>>,
    trouble: Box<dyn Fn() -> Option<NodeError> + Send + Sync>,
}

impl Input {
    /// Why the node does not give this input its blocks.
    pub fn trouble(&self) -> Option<NodeError> {
        (self.trouble)()
    }

    fn reading<S>(blocks: Reader, pieces: impl FnOnce(Reader) -> S) -> Self
    where
        S: Stream<Item = Result<Piece, Error>> + Send + 'static,
    {
        Self { trouble: Box::new(blocks.trouble()), pieces: pieces(blocks).fuse().boxed() }
    }

    /// The blocks after the checkpoint. Records may be there already, from a crash or a stranger.
    pub fn new_blocks(writer: &StreamWriter<'_>) -> Self {
        let (stream, reader, state) = (writer.task.stream, writer.journal.reader(), writer.state());
        state.peaks().into_iter().for_each(|peaks| writer.task.feed.go_on_from(peaks.clone()));
        let heights = HeightRange::new(state.published().next_block(), LAST_HEIGHT);
        let stored = ByHeight::new(&reader, state.runs(), heights, Detail::Values);
        Self::reading(writer.task.feed.read(heights.from, heights.to), |blocks| {
            stream::try_unfold(
                (blocks, stored, Comparer::new(stream, reader)),
                move |(mut blocks, mut stored, comparer)| async move {
                    let Some(block) = blocks.next().await else { return Ok(None) };
                    let difference =
                        comparer.difference(&block, stored.at(block.height).await?).await?;
                    Ok(Some((Piece::NewBlock(difference), (blocks, stored, comparer))))
                },
            )
        })
    }

    /// The same, read on the threads of `runtime` and a piece ahead.
    fn on(self, runtime: &Handle) -> Self {
        let (Self { mut pieces, trouble }, (sender, receiver)) = (self, mpsc::channel(1));
        let read = async move {
            while let Ok(room) = sender.reserve().await
                && let Some(piece) = pieces.next().await
            {
                room.send(piece);
            }
        };
        let task = AbortOnDropHandle::new(runtime.spawn(read.in_current_span()));
        let pieces = stream::unfold((receiver, task), async |(mut receiver, task)| {
            Some((receiver.recv().await.unwrap_or(Err(Error::Panicked)), (receiver, task)))
        });
        Self { pieces: pieces.boxed(), trouble }
    }

    pub fn job_blocks(writer: &StreamWriter<'_>, heights: HeightRange) -> Self {
        let (task, state) = (writer.task, writer.state());
        // Subscribers wait for any other job.
        let work = state.published().running_job().map(|job| &job.work);
        let can_wait = work.is_some_and(|work| !work.starts_incomplete());
        let feed = work.map_or(&task.feed, |work| task.feed_for(work));
        let reader =
            if can_wait { task.background.reader.clone() } else { writer.journal.reader() };
        let stored = ByHeight::new(&reader, state.runs(), heights, Detail::Values);
        let ids = PublishedIds::new(reader.clone(), state.ids().clone());
        let input = Self::reading(feed.read(heights.from, heights.to), |blocks| {
            stream::try_unfold(
                JobReader {
                    schema_revision: task.stream.revision,
                    comparer: Comparer::new(task.stream, reader),
                    blocks,
                    stored,
                    ids,
                },
                async |mut job| Ok(Some((Piece::JobBlocks(job.batch().await?), job))),
            )
        });
        if can_wait { input.on(&task.background.runtime) } else { input }
    }

    /// The keys of a range, and then [`Piece::Withdrawn`].
    pub fn stored_keys(writer: &StreamWriter<'_>, heights: HeightRange) -> Self {
        let stored =
            ByHeight::new(&writer.journal.reader(), writer.state().runs(), heights, Detail::Keys);
        let batch_keys = if heights.to == NO_HEIGHT { OPEN_ENDED_BATCH_KEYS } else { BATCH_KEYS };
        let pieces = stream::try_unfold(stored, move |mut stored| async move {
            let mut keys = Vec::new();
            while keys.len() < batch_keys
                && let Some(message) = stored.next_up_to(NO_HEIGHT).await?
            {
                keys.push(message.name);
            }
            Ok(Some((
                if keys.is_empty() { Piece::Withdrawn } else { Piece::Withdraw(keys) },
                stored,
            )))
        });
        Self { pieces: pieces.boxed(), trouble: Box::new(|| None) }
    }

    /// Reads blocks only to see that it can be done.
    pub fn proof(stream: StreamDef, feed: &Feed, from: Height) -> Self {
        Self::reading(feed.read(from, LAST_HEIGHT), |blocks| {
            stream::try_unfold(blocks, move |mut blocks| async move {
                let Some(block) = blocks.next().await else { return Ok(None) };
                (stream.encode)(&block)?;
                Ok(Some((Piece::Proved(block.height), blocks)))
            })
        })
    }
}

struct JobReader {
    schema_revision: u32,
    comparer: Comparer,
    blocks: Reader,
    stored: ByHeight,
    ids: PublishedIds,
}

impl JobReader {
    async fn batch(&mut self) -> Result<Vec<Difference>, Error> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        let mut next = self.blocks.next().await;
        let deadline = Instant::now() + BATCH_TIME;
        while let Some(block) = next.take() {
            if self
                .ids
                .get(block.height)
                .await?
                .is_some_and(|published| published != ShortId::from(block.id))
            {
                return Err(Error::Diverged(block.height));
            }
            let stored = self.stored.at(block.height).await?;
            let mut difference = self.comparer.difference(&block, stored).await?;
            difference.renew(self.schema_revision);
            batch.push(difference);
            bytes += block.weight_bytes;
            // New blocks may be read in the same task.
            tokio::task::yield_now().await;
            if batch.len() < BATCH_BLOCKS && bytes < BATCH_BYTES && Instant::now() < deadline {
                next = timeout_at(deadline, self.blocks.next()).await.ok().flatten();
            }
        }
        Ok(batch)
    }
}
