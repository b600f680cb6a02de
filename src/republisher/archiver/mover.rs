//! Moves the window's oldest blocks into a file, and lets them leave NATS once that is safe.

use std::sync::Arc;

use tokio::time::sleep;
use tracing::error;

use super::committer::{Committer, swap_in};
use super::linked_blocks::check_link;
use super::{Attempt, Duty, Interruption, NextRound, Part, Request, SessionLink, TUNING};
use crate::archive::{self, FileBuilder};
use crate::batches::{BatchReader, EachHeight, NotRead, Source, View};
use crate::chain::{Feed, Need};
use crate::layout::{Catalog, Work};
use crate::reader::{PublishedIds, StoreError, StreamReader};
use crate::republisher::fork::archived_id;
use crate::republisher::plan::{Move, next_move};
use crate::republisher::window::Cut;
use crate::republisher::{Error, Window};
use crate::state::{ArchiveChange, StreamState, WindowRead};
use crate::values::{Height, HeightRange, LAST_HEIGHT, Ranges};

pub(super) struct Mover {
    pub session: SessionLink,
    pub committer: Committer,
    pub reader: Arc<dyn StreamReader>,
    /// The feed of new blocks, and that of the stream's jobs.
    pub feed: Feed,
    pub jobs: Feed,
    pub window: Window,
}

impl Duty for Mover {
    const PART: Part = Part::Mover;

    async fn round(&mut self) -> Attempt<NextRound> {
        let state = self.session.state();
        match next_move(self.window, &state, self.is_stranded(&state).await) {
            Some(Move::Archive(heights)) => {
                self.archive(&state, heights, Some(self.window.cut(&state))).await?
            }
            Some(Move::Flush(heights)) => self.archive(&state, heights, None).await?,
            Some(Move::Expire(heights)) => self.expire(&state, heights).await?,
            Some(Move::Skip(heights)) => self.skip(&state, heights).await?,
            None => return Ok(NextRound::AfterCommit),
        }
        Ok(NextRound::Now)
    }
}

impl Mover {
    fn ids(&self, state: &StreamState) -> PublishedIds {
        PublishedIds::new(self.reader.clone(), state.ids().clone())
    }

    /// Whether no source has the block that the window needs next.
    async fn is_stranded(&self, state: &StreamState) -> bool {
        let next = state.published().next_block();
        next < self.feed.first() && !self.feed.ask_sources().await.heights.contains(next)
    }

    /// With a cut, only the blocks that it takes go into the file.
    async fn archive(
        &self,
        state: &StreamState,
        heights: HeightRange,
        cut: Option<Cut>,
    ) -> Attempt {
        let (store, catalog) = (&self.session.archive, self.session.current().await?.1);
        let below = heights.from.checked_sub(1);
        let holds_below =
            move |catalog: &Catalog| below.and_then(|it| catalog.file_at(it)).is_some();
        if let Some(below) = below
            && let Some(archived) = archived_id(store, &catalog, below).await?
            && self.feed.fresh_info().await?.first <= below
        {
            let in_window = self.ids(state).get(heights.from).await?;
            let page = self.feed.node().page(heights.from, 1, Need::Now).await?;
            let block = page.blocks.first().ok_or(Error::Unlinked(heights.from))?;
            check_link(Some(archived), block, in_window)?;
        }
        let file = self.read_window(state, heights, cut).await?;
        self.check_untampered(state, HeightRange::new(heights.from, file.next_block() - 1)).await?;
        let new = file.store(store).await?;
        let read = WindowRead::new(state.published(), new.file.heights());
        // If the backfill has added the file below meanwhile, the two have not been checked to link.
        let held_below = holds_below(&catalog);
        let add = move |catalog: &mut Catalog| {
            holds_below(catalog) == held_below && swap_in(catalog, &[], &new)
        };
        self.committer
            .commit(add, |contents| ArchiveChange::TakeFromWindow { contents, read })
            .await
    }

    /// Reads the blocks that are due to leave the window, as far as they fit one file.
    async fn read_window(
        &self,
        state: &StreamState,
        heights: HeightRange,
        mut cut: Option<Cut>,
    ) -> Attempt<FileBuilder> {
        let (stream, mut ids) = (&self.session.archive.stream, self.ids(state));
        let source = Source::unfiltered(self.reader.clone(), stream.order);
        let view = View::of(state.clone(), 0).ok_or(Interruption::Outdated)?;
        let mut blocks = EachHeight::new(BatchReader::at(source.into(), vec![view]), heights.to);
        let mut file = FileBuilder::new(stream, heights.from)?;
        while !file.is_full() && heights.contains(file.next_block()) {
            let height = file.next_block();
            let found = blocks.at(height).await.map_err(|not_read| match not_read {
                NotRead::Yet(_) => Interruption::Outdated,
                NotRead::Failed(error) => StoreError::unavailable(error.to_string()).into(),
            })?;
            if cut.as_mut().is_some_and(|cut| !cut.takes(height, found.len())) {
                break;
            } else if found.iter().any(|it| it.is_damaged) {
                let heights = HeightRange::single(height);
                return self.have_mended(state, heights, "an oversized value is damaged").await;
            }
            let records: Vec<_> =
                found.into_iter().map(|it| (it.record.key, it.record.value)).collect();
            file.add_block(ids.get(height).await?, &records, true)?;
            tokio::task::coop::consume_budget().await;
        }
        if file.is_empty() { Err(Interruption::Outdated) } else { Ok(file) }
    }

    /// Has those of these heights that a stranger has written to compared with the chain, before they leave NATS.
    async fn check_untampered(&self, state: &StreamState, heights: HeightRange) -> Attempt {
        let archive = state.published().archive.as_ref().ok_or(Interruption::Outdated)?;
        let Some(tampered) = archive.tampered.within(heights).reduce(HeightRange::hull) else {
            return Ok(());
        };
        let first = self.feed.fresh_info().await?.first;
        let mut served = if tampered.from < first {
            self.jobs.ask_sources().await.heights
        } else {
            Ranges::default()
        };
        served.add(HeightRange::new(first, LAST_HEIGHT));
        let parts = archive.tampered.within(tampered).flat_map(|it| served.within(it));
        let is_unbroken =
            |one: HeightRange, other| Some(one.hull(other)).filter(|it| served.covers(*it));
        if let Some(comparable) = parts.reduce(|one, other| is_unbroken(one, other).unwrap_or(one))
        {
            return self
                .have_mended(state, comparable, "another writer has changed these heights")
                .await;
        }
        // Waiting would only fill NATS, since a node does not get pruned blocks back.
        error!(
            "another writer has changed {tampered}, which no source has, so they are archived as they are"
        );
        Ok(())
    }

    /// Asks for a job in the window. It always ends the round, since that job outdates what was read.
    async fn have_mended<T>(
        &self,
        state: &StreamState,
        heights: HeightRange,
        why: &str,
    ) -> Attempt<T> {
        // A job that has run since `state` may have mended the heights, and one that waits may do so.
        if state.history().is_undisturbed_until(&self.session.state().history())
            && !state.published().queue.waiting.iter().any(|work| work.is_required)
        {
            self.session.ask(Request::Mend(Work::mend(heights, why))).await?;
        }
        Err(Interruption::Outdated)
    }

    async fn expire(&self, state: &StreamState, heights: HeightRange) -> Attempt {
        let kept = state.published().kept().map_or(0, |kept| kept.len());
        let blocks = TUNING.records_per_purge.saturating_mul(kept) / state.records().max(1);
        let last = heights.from + (blocks.clamp(1, heights.len()) - 1) as Height;
        let heights = HeightRange::new(heights.from, last);
        self.make_safe(state, heights).await?;
        self.wait_for_gap_between_blocks().await;
        let read = WindowRead::new(state.published(), heights);
        self.session.propose(ArchiveChange::Expire(read)).await
    }

    async fn skip(&self, state: &StreamState, heights: HeightRange) -> Attempt {
        self.make_safe(state, heights).await?;
        let node = self.feed.fresh_info().await?;
        if node.first <= state.published().next_block() {
            return Err(Interruption::Outdated);
        }
        let read = WindowRead::new(state.published(), heights);
        self.session.propose(ArchiveChange::Skip { read, to: node.tip }).await
    }

    /// Returns once these archived heights would outlive their copy in NATS.
    async fn make_safe(&self, state: &StreamState, heights: HeightRange) -> Attempt {
        let last = heights.to;
        self.check_untampered(state, heights).await?;
        // A reorg may have reached these blocks in NATS since they were archived.
        let in_window = self.ids(state).get(last).await?;
        let archived = self.session.linked_id(Some(last)).await?;
        if in_window.zip(archived).is_some_and(|(in_window, archived)| in_window != archived) {
            return Err(Error::Diverged(last).into());
        }
        // A file that was written while its volume was away is not in the store, though a commit names it.
        for file in self.session.current().await?.1.touching(heights) {
            if !self.session.archive.has(&file.path).await? {
                return Err(archive::Error::Damaged { path: file.path.clone() }.into());
            }
        }
        self.committer.store_head().await.map(drop)
    }

    /// NATS holds up writes during a purge. So at the tip a purge starts just after a block, to end before the next.
    async fn wait_for_gap_between_blocks(&self) {
        let state = self.session.state();
        let is_at_tip = state.published().next_block() > self.feed.tip();
        if is_at_tip && self.window.fullness(&state) < Window::WAIT_AT {
            self.session.commit_after(&state).await;
            sleep(TUNING.delivery_time).await;
        }
    }
}
