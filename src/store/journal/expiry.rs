//! Removes a stream's oldest blocks: `first_block` rises first, and then what lies below it goes.
//!
//! Most of that is the start of the bucket, and goes in one purge. What a job wrote later goes a message at a time.

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};

use super::{Journal, Removal};
use crate::layout::{FAR_BLOCKS, IdPage, Run, Runs, control, height_of};
use crate::reader::{Detail, Kind, Message, Result, first_sequence};
use crate::values::{Height, HeightRange};

/// The most single messages that one call removes, since new blocks wait for it.
const MAX_ERASED: usize = 2_048;
const ERASED_AT_ONCE: usize = 64;

/// A run, and the sequence from which it is kept, if any of it is.
type Cut = (Run, Option<u64>);

impl Journal {
    /// Whether anything below `first_block` may still be stored.
    pub fn has_expired_data(&self) -> bool {
        let state = &self.state;
        let lowest_heights =
            state.runs().iter().chain(state.marker_runs().iter()).map(|run| run.from);
        let objects = state.objects().map(|objects| objects.heights.from);
        lowest_heights.chain(objects).any(|height| height < state.published().first_block)
    }

    /// Makes `first_block` the lowest height kept. Call it again while [`Self::has_expired_data`].
    /// The state is to be committed afterwards.
    pub async fn expire_below(&mut self, first_block: Height) -> Result<()> {
        let Some(expired) = first_block.checked_sub(1).map(|to| HeightRange::new(0, to)) else {
            return Ok(());
        };
        self.writer.fence().await?;
        self.writer.flush().await?;
        let records = self.cuts(self.state.runs(), Kind::Record, first_block).await?;
        let markers = self.cuts(self.state.marker_runs(), Kind::Marker, first_block).await?;
        // A stranger's key beyond the chain must not hold on to all that came after it.
        let chain_end = self.state.published().next_block().saturating_add(FAR_BLOCKS);
        let starts = records
            .iter()
            .chain(&markers)
            .filter(|(run, _)| run.from < chain_end)
            .filter_map(|(_, start)| *start);
        let kept_from = starts
            .chain(self.oldest_needed_ids(first_block).await?)
            .fold(self.next_sequence(), u64::min);

        let oldest_kept = self.oldest_record(&records, kept_from, first_block).await?;
        let mut leftovers = Vec::new();
        self.find_leftovers(&records, Kind::Record, expired, kept_from, &mut leftovers).await?;
        self.find_leftovers(&markers, Kind::Marker, expired, kept_from, &mut leftovers).await?;
        if self.state.published().first_block != first_block {
            self.positions.retain(|(height, _)| *height > first_block);
            self.positions.push((first_block, kept_from));
        }
        let (others, old_anchor) = (leftovers.len() as u64, self.state.anchor());
        self.state.expire_below(first_block, kept_from)?;
        if self.state.needs_spare_anchor() {
            let name = control::spare_anchor(self.next_sequence());
            let sequence = self.writer.send(Kind::Control, &name, Bytes::new()).await?;
            self.state.note_spare_anchor(sequence);
            self.state.note_added();
        }
        let removal = Removal { below: kept_from, others, oldest_kept, old_anchor };
        let counts = self.commit_before_removing(removal).await?;

        // Removals are not fenced, so they are made under a lease that was just seen to hold.
        self.lease.check()?;
        self.store.purge_below(kept_from).await?;
        let erase = |message: Message| {
            let (store, lease) = (self.store.clone(), self.lease.clone());
            async move {
                lease.check()?;
                store.erase(&message).await
            }
        };
        let is_all = leftovers.len() < MAX_ERASED;
        stream::iter(leftovers)
            .map(erase)
            .buffer_unordered(ERASED_AT_ONCE)
            .try_collect::<()>()
            .await?;
        self.count_after_removing(counts).await?;
        if is_all {
            let left = |cuts: &[Cut]| remainder(cuts, first_block, kept_from);
            self.state.note_removed(left(&records), left(&markers));
            self.delete_unused_objects(expired).await?;
        }
        Ok(())
    }

    async fn cuts(&self, runs: &Runs, kind: Kind, first_block: Height) -> Result<Vec<Cut>> {
        let mut cuts = Vec::new();
        for run in runs.iter() {
            cuts.push((*run, first_sequence(&*self.store, run, kind, first_block).await?));
        }
        Ok(cuts)
    }

    /// The sequence of the oldest record that is kept, unless another kind of message lies where that is looked for.
    async fn oldest_record(
        &self,
        cuts: &[Cut],
        kept_from: u64,
        first_block: Height,
    ) -> Result<Option<u64>> {
        let Some(start) =
            cuts.iter().filter_map(|(_, start)| start.filter(|start| *start >= kept_from)).min()
        else {
            return Ok(None);
        };
        let is_kept = |it: &Message| it.kind == Kind::Record && height_of(&it.name) >= first_block;
        Ok(self.store.next_message(start).await?.filter(is_kept).map(|it| it.sequence))
    }

    /// The sequence of the oldest page of ids that a search for a fork may ask for.
    async fn oldest_needed_ids(&self, first_block: Height) -> Result<Option<u64>> {
        let stored_pages = IdPage::start_of(first_block)..IdPage::start_of(self.state.ids().from);
        for height in stored_pages.step_by(IdPage::BLOCKS as usize) {
            if let Some(page) = self.store.control(&control::ids(height)).await? {
                return Ok(Some(page.sequence));
            }
        }
        Ok(None)
    }

    /// Adds the expired messages that a purge below `kept_from` leaves.
    async fn find_leftovers(
        &self,
        cuts: &[Cut],
        kind: Kind,
        expired: HeightRange,
        kept_from: u64,
        found: &mut Vec<Message>,
    ) -> Result<()> {
        for (run, start) in cuts {
            let Some(heights) = run.heights().overlap(expired) else { continue };
            let last = start.filter(|_| run.ordered).map_or(run.last_sequence, |start| start - 1);
            let mut messages =
                self.store.messages(run.first_sequence.max(kept_from)..=last, Detail::Keys);
            while found.len() < MAX_ERASED
                && let Some(message) = messages.try_next().await?
            {
                if message.kind == kind && heights.contains(height_of(&message.name)) {
                    found.push(message);
                }
            }
        }
        Ok(())
    }
}

fn remainder(cuts: &[Cut], first_block: Height, kept_from: u64) -> Runs {
    let kept = |(run, start): &Cut| {
        let first_sequence = (*start)?.max(kept_from);
        (first_sequence <= run.last_sequence).then_some(Run {
            from: run.from.max(first_block),
            first_sequence,
            ..*run
        })
    };
    cuts.iter().filter_map(kept).collect()
}
