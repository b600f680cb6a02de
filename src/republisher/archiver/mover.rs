//! Moves the window's oldest blocks into a file, and lets them leave NATS once that is safe.

use std::sync::Arc;

use tokio::time::sleep;

use super::committer::{Committer, swap_in};
use super::node_blocks::check_link;
use super::{Attempt, Duty, Interruption, NextRound, Part, Request, SessionLink, TUNING};
use crate::archive::FileBuilder;
use crate::batches::{BatchReader, EachHeight, NotRead, Source, View};
use crate::chain::Feed;
use crate::layout::{Catalog, Work};
use crate::reader::{PublishedIds, StoreError, StreamReader};
use crate::republisher::fork::archived_id;
use crate::republisher::plan::{Move, next_move};
use crate::republisher::{Error, Window};
use crate::state::{ArchiveChange, StreamState, WindowRead};
use crate::values::{Height, HeightRange};

pub(super) struct Mover {
    pub session: SessionLink,
    pub committer: Committer,
    pub reader: Arc<dyn StreamReader>,
    pub feed: Feed,
    pub window: Window,
}

impl Duty for Mover {
    const PART: Part = Part::Mover;

    async fn round(&mut self) -> Attempt<NextRound> {
        let state = self.session.state();
        match next_move(self.window, &state) {
            Some(Move::Archive(heights)) => self.archive(&state, heights).await?,
            Some(Move::Expire(heights)) => self.expire(&state, heights).await?,
            None => return Ok(NextRound::AfterCommit),
        }
        Ok(NextRound::Now)
    }
}

impl Mover {
    fn ids(&self, state: &StreamState) -> PublishedIds {
        PublishedIds::new(self.reader.clone(), state.ids().clone())
    }

    async fn archive(&self, state: &StreamState, heights: HeightRange) -> Attempt {
        let (store, catalog) = (&self.session.archive, self.session.current().await?.1);
        let below = heights.from.checked_sub(1);
        let holds_below =
            move |catalog: &Catalog| below.and_then(|it| catalog.file_at(it)).is_some();
        if let Some(below) = below
            && let Some(archived) = archived_id(store, &catalog, below).await?
            && self.feed.fresh_info().await?.first <= below
        {
            let in_window = self.ids(state).get(heights.from).await?;
            check_link(&self.feed, Some(archived), heights.from, in_window).await?;
        }
        let new = self.read_window(state, heights).await?.store(store).await?;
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
    async fn read_window(&self, state: &StreamState, heights: HeightRange) -> Attempt<FileBuilder> {
        let (stream, mut ids) = (&self.session.archive.stream, self.ids(state));
        let source = Source::unfiltered(self.reader.clone(), stream.order);
        let view = View::of(state.clone(), 0).ok_or(Interruption::Outdated)?;
        let mut blocks = EachHeight::new(BatchReader::at(source.into(), vec![view]), heights.to);
        let (mut file, mut cut) = (FileBuilder::new(stream, heights.from)?, self.window.cut(state));
        while !file.is_full() && heights.contains(file.next_block()) {
            let height = file.next_block();
            let found = blocks.at(height).await.map_err(|not_read| match not_read {
                NotRead::Yet(_) => Interruption::Outdated,
                NotRead::Failed(error) => StoreError::unavailable(error.to_string()).into(),
            })?;
            if !cut.takes(height, found.len()) {
                break;
            } else if found.iter().any(|it| it.is_damaged) {
                self.ask_for_mending(state, height).await?;
                return Err(Interruption::Outdated);
            }
            let records: Vec<_> =
                found.into_iter().map(|it| (it.record.key, it.record.value)).collect();
            file.add_block(ids.get(height).await?, &records, true)?;
            tokio::task::coop::consume_budget().await;
        }
        if file.is_empty() { Err(Interruption::Outdated) } else { Ok(file) }
    }

    async fn ask_for_mending(&self, state: &StreamState, height: Height) -> Attempt {
        // A job that has run since `state` may have replaced the value, and one that waits may do so.
        let (then, now) = (state.published(), self.session.state());
        if !state.history().is_undisturbed_until(&now.history())
            || then.queue.waiting.iter().any(|work| work.is_required)
        {
            return Ok(());
        }
        let work = Work::mend(HeightRange::single(height), "an oversized value is damaged");
        self.session.ask(Request::Mend(work)).await
    }

    async fn expire(&self, state: &StreamState, heights: HeightRange) -> Attempt {
        let kept = state.published().kept().map_or(0, |kept| kept.len());
        let blocks = TUNING.records_per_purge.saturating_mul(kept) / state.records().max(1);
        let last = heights.from + (blocks.clamp(1, heights.len()) - 1) as Height;
        // A reorg may have reached these blocks in NATS since they were archived.
        let in_window = self.ids(state).get(last).await?;
        let archived = self.session.linked_id(Some(last)).await?;
        if in_window.zip(archived).is_some_and(|(in_window, archived)| in_window != archived) {
            return Err(Error::Diverged(last).into());
        }
        self.committer.store_head().await?;
        self.wait_for_gap_between_blocks().await;
        let read = WindowRead::new(state.published(), HeightRange::new(heights.from, last));
        self.session.propose(ArchiveChange::Expire(read)).await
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
