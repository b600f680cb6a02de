//! Fills the gaps of the archive. What a pruning node alone has comes first, since it may be gone later.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use tracing::info;

use super::committer::{Committer, swap_in};
use super::linked_blocks::{DutyFeed, LinkedBlocks};
use super::{Attempt, Interruption, Part, TUNING};
use crate::archive::FileBuilder;
use crate::chain::{Lack, NodeError};
use crate::layout::Catalog;
use crate::republisher::{Error, StatusHandle};
use crate::state::ArchiveChange;
use crate::values::{Height, HeightRange, LAST_HEIGHT, Ranges};

pub(super) struct Backfill {
    pub source: DutyFeed,
    pub committer: Committer,
}

/// Keeps a lack in the status while the filler works on other heights.
struct ShownLack<'a>(&'a StatusHandle);

impl<'a> ShownLack<'a> {
    fn new(status: &'a StatusHandle, lack: &Lack) -> Self {
        status.show_archive_problem(Part::Lack, Some(lack.to_string()));
        Self(status)
    }
}

impl Drop for ShownLack<'_> {
    fn drop(&mut self) {
        self.0.show_archive_problem(Part::Lack, None);
    }
}

/// The heights that no source gives, if that is why an attempt has failed.
pub(super) fn lack_of<T>(attempt: &Attempt<T>) -> Option<&Lack> {
    match attempt {
        Err(Interruption::Failed(Error::Node(NodeError::Lacks(lack)))) => Some(lack),
        _ => None,
    }
}

impl Backfill {
    /// Fills this gap, which is the lowest. That may take days, so it first fills what only a pruning node has.
    pub async fn run(&self, gap: HeightRange) -> Attempt {
        let DutyFeed { session, feed, .. } = &self.source;
        let first = feed.fresh_info().await?.first;
        if gap.from < first {
            let mut only_at_node = self.gaps_from(first);
            only_at_node.remove_all(&feed.ask_sources().await.heights);
            if let Some(heights) = only_at_node.as_slice().first() {
                let _shown = feed.lack_at(gap.from).map(|it| ShownLack::new(&session.status, &it));
                return self.save_from_node(*heights).await;
            }
        }
        self.fill(gap).await
    }

    /// Work that waits for a block must not hold up the backfill of those that the node is about to prune.
    pub async fn save_beside(&self, lack: &Lack) -> Attempt {
        let at_node = self.gaps_from(self.source.feed.fresh_info().await?.first);
        let Some(gap) = at_node.as_slice().first() else { return Ok(()) };
        let _shown = ShownLack::new(&self.source.session.status, lack);
        self.save_from_node(*gap).await
    }

    fn gaps_from(&self, height: Height) -> Ranges {
        let gaps = self.source.session.state().published().archive_gaps();
        gaps.intersection(&Ranges::of(HeightRange::new(height, LAST_HEIGHT)))
    }

    /// A node that prunes with each new block may have dropped its first one before that is read. So each further
    /// try starts twice as far above it.
    async fn save_from_node(&self, mut heights: HeightRange) -> Attempt {
        let mut lead: Height = 1;
        loop {
            let filled = self.fill(heights).await;
            let Some(lack) = lack_of(&filled) else { return filled };
            let above = self.gaps_from(lack.node_first.saturating_add(lead));
            let Some(left) = above.within(heights).next() else { return filled };
            (heights, lead) = (left, lead.saturating_mul(2));
        }
    }

    /// Fills a gap from its lowest height on, so that a subscription can follow.
    async fn fill(&self, gap: HeightRange) -> Attempt {
        let mut blocks = self.source.up_to(gap.to);
        let (mut read, mut next, mut time) = (None, gap.from, TUNING.first_file_time);
        while next <= gap.to {
            // One file is stored while the next is read, or this stream would fall behind the others' shared fetch.
            let (stored, file) = tokio::join!(
                self.add(read.take(), false),
                self.read_file(&mut blocks, HeightRange::new(next, gap.to), time)
            );
            let file = stored.and(file)?;
            if next == gap.from && !file.is_empty() {
                info!("filling the archive with {gap}");
            }
            blocks.note_history().await?;
            (next, time) = (file.next_block(), (time * 2).min(TUNING.max_file_time));
            read = Some(file).filter(|file| !file.is_empty());
        }
        let is_above_held = self.source.session.archive_state()?.contents.held.contains(next);
        blocks.check_followed(gap.to).await?;
        self.add(read, is_above_held).await
    }

    async fn read_file(
        &self,
        blocks: &mut LinkedBlocks<'_>,
        heights: HeightRange,
        time: Duration,
    ) -> Attempt<FileBuilder> {
        let (stream, deadline) = (&self.source.session.archive.stream, Instant::now() + time);
        let mut file = FileBuilder::new(stream, heights.from)?;
        while let height = file.next_block()
            && height <= heights.to
            && !file.is_full()
            && Instant::now() < deadline
            && let Ok(block) = timeout_at(deadline, blocks.at(height)).await
        {
            match block {
                // What lies below a block that no source gives is stored. The next file meets the lack again.
                lack if lack_of(&lack).is_some() && !file.is_empty() => break,
                block => file.add_chain_block::<Error>(&*block?)?,
            };
            tokio::task::yield_now().await;
        }
        Ok(file)
    }

    /// The mover may add the file above this one meanwhile. The two have then not been checked to link, so the
    /// commit is refused unless that file is there exactly if it was at the check, as `is_above_held` says.
    async fn add(&self, file: Option<FileBuilder>, is_above_held: bool) -> Attempt {
        let Some(file) = file else { return Ok(()) };
        let (above, new) = (file.next_block(), file.store(&self.source.session.archive).await?);
        let add = move |catalog: &mut Catalog| {
            catalog.file_at(above).is_some() == is_above_held && swap_in(catalog, &[], &new)
        };
        self.committer.commit(add, ArchiveChange::Replace).await
    }
}
