//! Reads blocks from the node for the archive, checks that they are of one history with it, and makes files
//! of them. This is the archiver's only source of old blocks.

use std::sync::Arc;

use tokio::time::timeout;

use super::{Attempt, Part, SessionLink, TUNING};
use crate::archive::{FileBuilder, NewFile};
use crate::chain::{Block, Feed, Need, Reader};
use crate::layout::{DataFile, ShortId};
use crate::republisher::Error;
use crate::state::Rewritten;
use crate::streams::{Encoded, StreamDef};
use crate::values::{Height, Ranges};

/// One duty's way to the node.
pub(super) struct BlockSource {
    pub session: SessionLink,
    pub feed: Feed,
    /// Whose problem it is if the node fails.
    pub part: Part,
}

impl BlockSource {
    pub fn up_to(&self, last: Height) -> NodeBlocks<'_> {
        NodeBlocks { source: self, last, reading: None }
    }
}

/// Whether the node may have other blocks than the file that is made again.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OldIds {
    MustMatch,
    MayDiffer,
}

/// One reader for as many consecutive heights as are asked of it, so that streams share their fetches.
pub(super) struct NodeBlocks<'a> {
    source: &'a BlockSource,
    last: Height,
    /// With the height that it gives next, and the id of the block before.
    reading: Option<(Reader, Height, Option<ShortId>)>,
}

impl NodeBlocks<'_> {
    /// Waits for as long as it takes. The block follows the last one given, or else the archive's. Cancel safe.
    pub async fn at(&mut self, height: Height) -> Attempt<Arc<Block>> {
        let (BlockSource { session, feed, part }, status) =
            (self.source, &self.source.session.status);
        let (reader, next, parent) = match self.reading.take_if(|(_, next, _)| *next == height) {
            Some(kept) => self.reading.insert(kept),
            None => {
                let first = feed.fresh_info().await?.first;
                if height < first {
                    let lacks = format!(
                        "the archive needs block {height}, but the node starts at {first}. Use a node that has it"
                    );
                    return Err(Error::Refused(lacks).into());
                }
                let parent = session.linked_id(height.checked_sub(1)).await?;
                self.reading.insert((feed.read(height, self.last), height, parent))
            }
        };
        let block = loop {
            match timeout(TUNING.node_patience, reader.next()).await {
                Ok(block) => break block.ok_or(Error::Unlinked(height))?,
                Err(_) => {
                    status.show_archive_problem(*part, reader.trouble()().map(|it| it.to_string()))
                }
            }
        };
        Error::check_chain(session.state().published().chain_id, block.chain_id)?;
        let before = parent.replace(block.id.into());
        if before.zip(block.parent_id).is_some_and(|(before, parent)| before != parent.into()) {
            return Err(Error::Diverged(height - 1).into());
        }
        *next = height + 1;
        status.show_archive_problem(*part, None);
        status.count_archive_block();
        Ok(block)
    }

    /// Fails unless the archived block above `height`, which was given last, follows it.
    pub async fn check_followed(&self, height: Height) -> Attempt {
        let own = self.reading.as_ref().and_then(|(.., id)| *id);
        match self.source.session.linked_id(Some(height + 1)).await? {
            Some(above) => check_link(&self.source.feed, own, height + 1, Some(above)).await,
            None => Ok(()),
        }
    }

    /// Makes and stores a file again, with the heights `from_node` from the node and the others as they are.
    /// The old file is read only if some of it is kept, or its ids are compared. `changed` is left empty.
    pub async fn rewrite(
        &mut self,
        file: &DataFile,
        from_node: &Ranges,
        ids: OldIds,
    ) -> Attempt<(NewFile, Rewritten)> {
        let store = &self.source.session.archive;
        let needs_old = ids == OldIds::MustMatch || !from_node.covers(file.heights());
        let mut old = if needs_old { Some(store.open(file).await?) } else { None };
        let (mut new, mut written, mut kept) = (FileBuilder::new(&store.stream, file.from)?, 0, 0);
        for height in file.from..=file.to {
            let old_id = old.as_ref().and_then(|old| old.id(height));
            if let Some(old) = old.as_mut().filter(|_| !from_node.contains(height)) {
                let records = old.records(height).await?;
                kept += records.len() as u64;
                new.add_block(old_id, &records, false)?;
            } else {
                let block = self.at(height).await?;
                if ids == OldIds::MustMatch && old_id.is_some_and(|id| id != block.id.into()) {
                    return Err(Error::Diverged(height).into());
                }
                written += add_block(&mut new, &store.stream, &block)?;
            }
            tokio::task::coop::consume_budget().await;
        }
        let removed = file.rows.saturating_sub(kept);
        Ok((new.store(store).await?, Rewritten { written, removed, ..Rewritten::default() }))
    }
}

/// Adds a block's records to a file, and returns their number.
pub(super) fn add_block(file: &mut FileBuilder, stream: &StreamDef, block: &Block) -> Attempt<u64> {
    let records: Vec<_> = (stream.encode)(block)?.into_iter().map(Encoded::into_whole).collect();
    file.add_block(Some(block.id.into()), &records, true)?;
    Ok(records.len() as u64)
}

/// Fails unless the node's block at `height` has the id `upper`, and follows a block with the id `lower`.
/// Only the node can say so of two neighbours that were stored apart. An id that is not known is not checked.
pub(super) async fn check_link(
    feed: &Feed,
    lower: Option<ShortId>,
    height: Height,
    upper: Option<ShortId>,
) -> Attempt {
    let page = feed.node().page(height, 1, Need::Now).await?;
    let block = page.blocks.first().ok_or(Error::Unlinked(height))?;
    match block.parent_id.map(ShortId::from).zip(lower) {
        _ if upper.is_some_and(|upper| upper != block.id.into()) => {
            Err(Error::Diverged(height).into())
        }
        Some((parent, lower)) if parent != lower => Err(Error::Diverged(height - 1).into()),
        _ => Ok(()),
    }
}
