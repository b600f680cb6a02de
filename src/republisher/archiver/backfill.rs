//! Fills the archive straight from the node, lowest heights first, so that a subscription can follow it.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use tracing::info;

use super::commit::swap_in;
use super::node_blocks::NodeBlocks;
use super::{Archiver, Duty, Step};
use crate::archive::FileBuilder;
use crate::state::ArchiveChange;
use crate::streams::Encoded;
use crate::values::HeightRange;

// A file is ended after a time that doubles from the first of these to the second. A restart loses no more.
const FIRST_FILE_TIME: Duration = Duration::from_secs(4);
const MAX_FILE_TIME: Duration = Duration::from_secs(60);

impl Archiver {
    pub(super) async fn backfill(&self, gap: HeightRange) -> Step {
        info!("filling the archive with {gap} from the node");
        let mut blocks = NodeBlocks::up_to(self, Duty::Fill, gap.to);
        let (mut read, mut next, mut time) = (None, gap.from, FIRST_FILE_TIME);
        while next <= gap.to {
            // One file is stored while the next is read, or this stream would fall behind the others' shared fetch.
            let earlier = read.take();
            let store = async {
                match earlier {
                    Some(file) => self.add(file, || true).await,
                    None => Ok(()),
                }
            };
            let (stored, file) = tokio::join!(
                store,
                self.read_file(&mut blocks, HeightRange::new(next, gap.to), time)
            );
            stored?;
            let file = file?;
            (next, time) = (file.next_block(), (time * 2).min(MAX_FILE_TIME));
            read = Some(file).filter(|file| !file.is_empty());
        }
        let is_joined = self.is_held(Some(next));
        blocks.check_followed(gap.to).await?;
        if let Some(file) = read {
            self.add(file, || self.is_held(Some(next)) == is_joined).await?;
        }
        info!("the archive is filled with {gap}");
        Ok(())
    }

    async fn read_file(
        &self,
        blocks: &mut NodeBlocks<'_>,
        heights: HeightRange,
        time: Duration,
    ) -> Step<FileBuilder> {
        let (mut file, deadline) =
            (FileBuilder::new(&self.task.stream, heights.from)?, Instant::now() + time);
        while let height = file.next_block()
            && height <= heights.to
            && !file.is_full()
            && Instant::now() < deadline
            && let Ok(block) = timeout_at(deadline, blocks.at(height)).await
        {
            let block = block?;
            let records: Vec<_> =
                (self.task.stream.encode)(&block)?.into_iter().map(Encoded::into_whole).collect();
            file.add_block(Some(block.id.into()), &records, true)?;
            tokio::task::yield_now().await;
        }
        Ok(file)
    }

    async fn add(&self, file: FileBuilder, is_still_right: impl FnOnce() -> bool) -> Step {
        let new = file.store(&self.archive).await?;
        self.commit(
            |catalog| is_still_right() && swap_in(catalog, &[], &new),
            ArchiveChange::Replace,
        )
        .await
    }
}
