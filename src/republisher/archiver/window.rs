//! Moves the window's oldest blocks into a file, and lets them leave NATS once that is safe.

use std::time::Duration;

use tokio::time::sleep;

use super::commit::swap_in;
use super::history::trusted;
use super::{Archiver, Halt, Request, Step};
use crate::archive::FileBuilder;
use crate::chain::Need;
use crate::client::{self, Source};
use crate::layout::{ShortId, Work};
use crate::reader::{Detail, PublishedIds, StoreError};
use crate::republisher::{Error, Window};
use crate::state::{ArchiveChange, StreamState, WindowRead};
use crate::values::{Height, HeightRange};

/// About this many records leave NATS in one purge, which is all of a usual window's cut. Smaller purges would
/// not be much shorter, since after each the server writes out a list of all the keys that are left.
const EXPIRED_AT_ONCE: u64 = 100_000;

/// After a block's commit, the time that the other streams and the subscribers get to finish with it.
const DELIVERY_TIME: Duration = Duration::from_millis(100);

impl Archiver {
    pub(super) async fn move_from_window(&self) -> Step {
        let state = self.state();
        let published = state.published();
        let archive = published.archive.as_ref().ok_or(Halt::Outdated)?;
        let older = published
            .kept()
            .and_then(|kept| HeightRange::new(kept.from, kept.to.checked_sub(1)?).non_empty());
        let Some(older) = older.filter(|_| published.has_no_job()) else {
            return self.idle(&state).await;
        };
        match trusted(archive).around(older.from).and_then(|held| held.overlap(older)) {
            Some(archived) => self.expire(&state, archived).await,
            // A reorg is about to replace the archive's copy. Consumers that were told of it have read the
            // window's again, and only the window's own reorg will correct that.
            None if archive.contents.held.contains(older.from) => self.idle(&state).await,
            None if self.task.policy.window.is_due(&state) => self.take(&state, older).await,
            None => self.idle(&state).await,
        }
    }

    fn window_ids(&self, state: &StreamState) -> PublishedIds {
        PublishedIds::new(self.task.background.reader.clone(), state.ids().clone())
    }

    async fn expire(&self, state: &StreamState, heights: HeightRange) -> Step {
        let kept = state.published().kept().map_or(0, |kept| kept.len());
        let blocks =
            (EXPIRED_AT_ONCE.saturating_mul(kept) / state.records().max(1)).clamp(1, heights.len());
        let heights = HeightRange::new(heights.from, heights.from + (blocks - 1) as Height);
        // A reorg may have reached these blocks in NATS since they were archived.
        let (in_window, archived) =
            (self.window_ids(state).get(heights.to).await?, self.archived_id(heights.to).await?);
        if in_window.zip(archived).is_some_and(|(in_window, archived)| in_window != archived) {
            return Err(Error::Diverged(heights.to).into());
        }
        self.copy_outward(&mut *self.copied.lock().await).await?;
        self.wait_for_gap_between_blocks().await?;
        self.propose(ArchiveChange::Expire(WindowRead::new(state.published(), heights))).await
    }

    /// Writes wait for a purge. So at the tip it follows a block closely, and has until the next one.
    async fn wait_for_gap_between_blocks(&self) -> Step {
        let state = self.state();
        let is_at_tip = state.published().next_block() > self.task.feed.tip();
        if is_at_tip && self.task.policy.window.fullness(&state) < Window::WAIT_AT {
            self.idle(&state).await?;
            sleep(DELIVERY_TIME).await;
        }
        Ok(())
    }

    async fn take(&self, state: &StreamState, older: HeightRange) -> Step {
        let (stream, mut ids) = (self.task.stream, self.window_ids(state));
        let is_joined = self.is_held(older.from.checked_sub(1));
        self.check_follows(older.from, ids.get(older.from).await?).await?;
        let source = Source::new(
            self.task.background.reader.clone(),
            String::new(),
            Default::default(),
            stream.order,
        );
        let mut stored = source.blocks(state.runs(), older, Detail::Values);
        let (mut file, mut cut) =
            (FileBuilder::new(&stream, older.from)?, self.task.policy.window.cut(state));
        let mut ahead = stored.next().await?;
        while let height = file.next_block()
            && !file.is_full()
            && cut.takes(
                height,
                ahead
                    .as_ref()
                    .filter(|(next, _)| *next == height)
                    .map_or(0, |(_, records)| records.len()),
            )
        {
            let mut records = Vec::new();
            if let Some((_, messages)) = ahead.take_if(|(next, _)| *next == height) {
                for message in messages {
                    match source.whole(message).await {
                        Ok(record) => records.push((record.key, record.value)),
                        Err(client::Error::DamagedValue { .. }) => {
                            return self.have_mended(state, height).await;
                        }
                        Err(error) => return Err(StoreError::unavailable(error.to_string()).into()),
                    }
                }
                ahead = stored.next().await?;
            }
            file.add_block(ids.get(height).await?, &records, true)?;
            tokio::task::coop::consume_budget().await;
        }
        if file.is_empty() {
            return Err(Halt::Outdated);
        }
        let new = file.store(&self.archive).await?;
        let read = WindowRead::new(state.published(), new.file.heights());
        self.commit(
            |catalog| {
                self.is_held(older.from.checked_sub(1)) == is_joined && swap_in(catalog, &[], &new)
            },
            |contents| ArchiveChange::TakeFromWindow { contents, read },
        )
        .await
    }

    /// The archive and the window are filled apart, so only the node can say that one follows the other.
    async fn check_follows(&self, height: Height, id: Option<ShortId>) -> Step {
        let Some(below) = height.checked_sub(1) else { return Ok(()) };
        let Some(archived) = self.archived_id(below).await? else { return Ok(()) };
        if self.feed.fresh_info().await?.first > below {
            return Ok(());
        }
        let page = self.feed.node().page(height, 1, Need::Now).await?;
        let block = page.blocks.first().ok_or(Error::Unlinked(height))?;
        match block.parent_id.map(ShortId::from) {
            _ if id.is_some_and(|id| id != block.id.into()) => Err(Error::Diverged(height).into()),
            Some(parent) if parent != archived => Err(Error::Diverged(below).into()),
            _ => Ok(()),
        }
    }

    async fn have_mended(&self, state: &StreamState, height: Height) -> Step {
        // A job that has run since may have replaced the value.
        let (then, now) = (state.published(), self.state());
        if now.published().changelog == then.changelog
            && then.queue.waiting.iter().all(|work| !work.is_required)
        {
            let work = Work::mend(HeightRange::single(height), "an oversized value is damaged");
            self.ask(Request::Mend(work)).await?;
        }
        Err(Halt::Outdated)
    }
}
