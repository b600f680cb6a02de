//! Reads blocks from the node for the archive, and checks that they are of one history with it.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::{Archiver, Duty, Step};
use crate::chain::{Block, Reader};
use crate::layout::ShortId;
use crate::republisher::Error;
use crate::values::Height;

/// A block that takes longer than this is a reason to say what is wrong with the node.
const PATIENCE: Duration = Duration::from_secs(2);

/// One reader for as many consecutive heights as are asked of it, so that streams share their fetches.
pub(super) struct NodeBlocks<'a> {
    archiver: &'a Archiver,
    duty: Duty,
    last: Height,
    /// With the height that it gives next, and the id of the block before.
    reading: Option<(Reader, Height, Option<ShortId>)>,
}

impl<'a> NodeBlocks<'a> {
    pub fn up_to(archiver: &'a Archiver, duty: Duty, last: Height) -> Self {
        Self { archiver, duty, last, reading: None }
    }

    /// Waits for as long as it takes. The block follows the last one given, or else the archive's. Cancel safe.
    pub async fn at(&mut self, height: Height) -> Step<Arc<Block>> {
        let Self { archiver, duty, last, reading } = self;
        let (reader, next, parent) = match reading.take_if(|(_, next, _)| *next == height) {
            Some(kept) => reading.insert(kept),
            None => {
                let first = archiver.feed.fresh_info().await?.first;
                if height < first {
                    let lacks = format!(
                        "the archive needs block {height}, but the node starts at {first}. Use a node that has it"
                    );
                    return Err(Error::Refused(lacks).into());
                }
                let parent = archiver.trusted_id(height.checked_sub(1)).await?;
                reading.insert((archiver.feed.read(height, *last), height, parent))
            }
        };
        let block = loop {
            match timeout(PATIENCE, reader.next()).await {
                Ok(block) => break block.ok_or(Error::Unlinked(height))?,
                Err(_) => archiver
                    .show_problem(*duty, reader.trouble()().map(|trouble| trouble.to_string())),
            }
        };
        let expected = archiver.state().published().chain_id;
        if block.chain_id != expected {
            return Err(Error::WrongChain { expected, found: block.chain_id }.into());
        }
        let before = parent.replace(block.id.into());
        if before.zip(block.parent_id).is_some_and(|(before, parent)| before != parent.into()) {
            return Err(Error::Diverged(height - 1).into());
        }
        archiver.show_problem(*duty, None);
        *next = height + 1;
        archiver.pace.lock().1 += 1;
        Ok(block)
    }

    /// Fails unless the archived block above `height`, which was given last, follows it.
    pub async fn check_followed(&self, height: Height) -> Step {
        let (above, own) = (height + 1, self.reading.as_ref().and_then(|(.., id)| *id));
        let Some(archived) = self.archiver.trusted_id(Some(above)).await? else { return Ok(()) };
        let page = self.archiver.feed.node().page(above, 1, crate::chain::Need::Now).await?;
        let block = page.blocks.first().ok_or(Error::Unlinked(above))?;
        let follows = archived == block.id.into()
            && block.parent_id.is_none_or(|parent| Some(parent.into()) == own);
        if follows { Ok(()) } else { Err(Error::Diverged(above).into()) }
    }
}

impl Archiver {
    /// Says how long the backfill and the jobs will take, at the pace of the last minutes.
    pub(super) fn show_time_left(&self) {
        const MEMORY: Duration = Duration::from_secs(600);
        let (since, blocks) = &mut *self.pace.lock();
        let seconds_each = since.elapsed().as_secs_f64() / *blocks as f64;
        if since.elapsed() > MEMORY {
            (*since, *blocks) =
                (Instant::now() - MEMORY / 2, (MEMORY.as_secs_f64() / 2.0 / seconds_each) as u64);
        }
        self.task.status.update(|status| {
            let archive = status.archive.get_or_insert_default();
            let left = (archive.backfill_blocks + archive.job_blocks) as f64 * seconds_each;
            archive.seconds_left = (left.is_finite() && left > 0.0).then(|| left.ceil() as u64);
        });
    }
}
