//! Reads old blocks for the archive, checks that they are of one history with it, and makes files of them.

use std::sync::Arc;

use tokio::time::timeout;

use super::{Attempt, Part, Request, SessionLink, TUNING};
use crate::archive::{FileBuilder, NewFile};
use crate::chain::{Block, Feed, Origin, Reader};
use crate::layout::{DataFile, ShortId};
use crate::reader::{PublishedIds, StreamReader};
use crate::republisher::Error;
use crate::state::Rewritten;
use crate::values::{Height, HeightRange, Ranges};

/// One duty's way to old blocks.
pub(super) struct DutyFeed {
    pub session: SessionLink,
    pub feed: Feed,
    pub window: Arc<dyn StreamReader>,
    /// Whose problem it is if no block comes.
    pub part: Part,
}

impl DutyFeed {
    pub fn up_to(&self, last: Height) -> LinkedBlocks<'_> {
        LinkedBlocks {
            source: self,
            last,
            reading: None,
            origins: Origins::default(),
            is_own: false,
        }
    }

    async fn id_in_window(&self, height: Height) -> Attempt<Option<ShortId>> {
        let state = self.session.state();
        if !state.published().kept().is_some_and(|kept| kept.contains(height)) {
            return Ok(None);
        }
        Ok(PublishedIds::new(self.window.clone(), state.ids().clone()).get(height).await?)
    }

    /// Meanwhile the status says what keeps the block from coming. Cancel safe.
    async fn next_of(&self, reader: &mut Reader, height: Height) -> Attempt<Arc<Block>> {
        let show = |problem| self.session.status.show_archive_problem(self.part, problem);
        loop {
            match timeout(TUNING.node_patience, reader.next_or_lack()).await {
                Ok(block) => {
                    let block = block?.ok_or(Error::Unlinked(height))?;
                    show(None);
                    return Ok(block);
                }
                Err(_) => show(reader.trouble()().map(|it| it.to_string())),
            }
        }
    }
}

/// Whether the node may have other blocks than the file that is made again.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OldIds {
    MustMatch,
    MayDiffer,
}

/// One reader for as many consecutive heights as are asked of it, so that streams share their fetches.
pub(super) struct LinkedBlocks<'a> {
    source: &'a DutyFeed,
    last: Height,
    /// With the height that it gives next, and the id of the block before.
    reading: Option<(Reader, Height, Option<ShortId>)>,
    origins: Origins,
    /// The last block came from the deployment's own records.
    is_own: bool,
}

/// Where the blocks came from that the state has not been told of.
#[derive(Default)]
struct Origins {
    history: Ranges,
    node: Ranges,
}

impl LinkedBlocks<'_> {
    /// Waits for as long as some source has the block. It follows the last one given, or else the archive's.
    /// Cancel safe.
    pub async fn at(&mut self, height: Height) -> Attempt<Arc<Block>> {
        let DutyFeed { session, feed, .. } = self.source;
        let (reader, next, parent) = match self.reading.take_if(|(_, next, _)| *next == height) {
            Some(kept) => self.reading.insert(kept),
            None => {
                feed.fresh_info().await?;
                let parent = session.linked_id(height.checked_sub(1)).await?;
                self.reading.insert((feed.read(height, self.last), height, parent))
            }
        };
        let block = self.source.next_of(reader, height).await?;
        Error::check_chain(session.state().published().chain_id, block.chain_id)?;
        let before = parent.replace(block.id.into());
        if before.zip(block.parent_id).is_some_and(|(before, parent)| before != parent.into()) {
            return Err(Error::Diverged(height - 1).into());
        }
        (*next, self.is_own) = (height + 1, block.origin == Origin::Own);
        session.status.count_archive_block(self.source.part, height);
        match block.origin {
            Origin::History => self.origins.history.add(HeightRange::single(height)),
            Origin::Node => self.origins.node.add(HeightRange::single(height)),
            Origin::Own => {}
        }
        Ok(block)
    }

    /// Has the state name the heights that came from `HISTORY_URL`. Call it before their files are committed.
    pub async fn note_history(&mut self) -> Attempt {
        let (session, heights) = (&self.source.session, std::mem::take(&mut self.origins.history));
        match heights.is_empty() {
            true => Ok(()),
            false => session.ask(Request::NoteOrigin { heights, is_history: true }).await,
        }
    }

    /// Has it forget that of the heights that came from the node. Call it once their files are right.
    pub async fn note_node(&mut self) -> Attempt {
        let (session, heights) = (&self.source.session, std::mem::take(&mut self.origins.node));
        let state = session.state();
        let is_named =
            |it: &HeightRange| state.published().from_history.within(*it).next().is_some();
        match heights.as_slice().iter().any(is_named) {
            true => session.ask(Request::NoteOrigin { heights, is_history: false }).await,
            false => Ok(()),
        }
    }

    /// Fails unless the archived block above `height`, which was given last, follows it.
    ///
    /// The deployment's own records may be on a fork that the node has left and pruned. So those are also held to a
    /// block that is still in the window, since the node may have pruned that too by the time that it is archived.
    pub async fn check_followed(&self, height: Height) -> Attempt {
        let own = self.reading.as_ref().and_then(|(.., id)| *id);
        let above = height + 1;
        let stored = match self.source.session.linked_id(Some(above)).await? {
            None if self.is_own => self.source.id_in_window(above).await?,
            archived => archived,
        };
        let Some(stored) = stored else { return Ok(()) };
        let block = self.source.next_of(&mut self.source.feed.read(above, above), above).await?;
        check_link(own, &block, Some(stored))
    }

    /// Makes and stores a file again, with the heights `fresh` from the feed and the others as they are.
    /// The old file is read only if some of it is kept, or its ids are compared. `changed` is left empty.
    pub async fn rewrite(
        &mut self,
        file: &DataFile,
        fresh: &Ranges,
        ids: OldIds,
    ) -> Attempt<(NewFile, Rewritten)> {
        let store = &self.source.session.archive;
        let needs_old = ids == OldIds::MustMatch || !fresh.covers(file.heights());
        let mut old = if needs_old { Some(store.open(file).await?) } else { None };
        let (mut new, mut written, mut kept) = (FileBuilder::new(&store.stream, file.from)?, 0, 0);
        for height in file.from..=file.to {
            let old_id = old.as_ref().and_then(|old| old.id(height));
            if let Some(old) = old.as_mut().filter(|_| !fresh.contains(height)) {
                let records = old.records(height).await?;
                kept += records.len() as u64;
                new.add_block(old_id, &records, false)?;
            } else {
                let block = self.at(height).await?;
                if ids == OldIds::MustMatch && old_id.is_some_and(|id| id != block.id.into()) {
                    return Err(Error::Diverged(height).into());
                }
                written += new.add_chain_block::<Error>(&block)?;
            }
            tokio::task::coop::consume_budget().await;
        }
        let removed = file.rows.saturating_sub(kept);
        Ok((new.store(store).await?, Rewritten { written, removed, ..Rewritten::default() }))
    }
}

/// Fails unless the chain's block has the id `upper`, and follows a block with the id `lower`. Only the chain can
/// say so of two neighbours that were stored apart. An id that is not known is not checked.
pub(super) fn check_link(lower: Option<ShortId>, block: &Block, upper: Option<ShortId>) -> Attempt {
    let height = block.height;
    match block.parent_id.map(ShortId::from).zip(lower) {
        _ if upper.is_some_and(|upper| upper != block.id.into()) => {
            Err(Error::Diverged(height).into())
        }
        Some((parent, lower)) if parent != lower => Err(Error::Diverged(height - 1).into()),
        _ => Ok(()),
    }
}
