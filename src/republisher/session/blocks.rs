//! Writes blocks, new or again.

use tokio::time::Instant;

use super::StreamWriter;
use crate::chain::{Link, Origin};
use crate::layout::{ShortId, Work};
use crate::republisher::{Difference, Error, Fault, Measurement};
use crate::state::Transition;
use crate::values::{HeightRange, Ranges};

impl StreamWriter<'_> {
    pub async fn publish_new_block(&mut self, difference: Difference) -> Result<(), Error> {
        let (height, time, started) = (difference.link.height, difference.time, Instant::now());
        self.check_link(difference.link)?;
        if self.published().serial == 0 {
            // Records must never be in a bucket without a state that says where the stream starts.
            self.commit().await?;
        }
        if difference.overwrites() {
            // A crash followed by a reorg, or a stranger's key. Consumers may have seen what is there.
            if self.published().republish.is_none() {
                let reason = "keys above the checkpoint were not the chain's";
                let work = Work {
                    next_block: height + 1,
                    ..Work::mend(HeightRange::single(height), reason)
                };
                let entry = self.journal.new_entry().await?;
                self.apply(Transition::BeginJob {
                    work,
                    takes_waiting: false,
                    rewind: None,
                    entry,
                })?;
            }
            self.announce(vec![height]).await?;
        }
        self.write(difference).await?;
        self.apply(Transition::AddBlock { height, time: Some(time) })?;
        self.commit_soon();
        if !self.is_behind() {
            // The other streams' records should not queue behind this one's bookkeeping.
            tokio::task::yield_now().await;
            self.commit().await?;
            self.task.status.measure(Measurement::Latency(started.elapsed()));
        }
        Ok(())
    }

    pub async fn publish_job_blocks(&mut self, batch: Vec<Difference>) -> Result<(), Error> {
        let withdraws = self.published().running_job().is_some_and(|job| job.work.withdraws());
        if withdraws && batch.iter().any(Difference::overwrites) {
            return self.apply_and_commit(Transition::WithdrawAgain).await;
        }
        let touched: Vec<_> =
            batch.iter().filter(|block| !block.is_empty()).map(|block| block.link.height).collect();
        self.announce(touched).await?;
        for difference in batch {
            let (height, time) = (difference.link.height, difference.time);
            self.check_link(difference.link)?;
            self.write(difference).await?;
            self.apply(Transition::PassJobBlock { height, time })?;
            self.commit_soon();
        }
        Ok(())
    }

    /// A block that extends the stream's history must follow its last one.
    fn check_link(&self, link: Link) -> Result<(), Error> {
        Error::check_chain(self.published().chain_id, link.chain_id)?;
        let ids = self.state().ids();
        match (ids.last().filter(|_| link.height == ids.next()), link.parent_id) {
            (Some(last), Some(parent)) if ShortId::from(parent) != last => {
                Err(Error::Diverged(link.height - 1))
            }
            // Only after a regenesis is it right for a node to lack the block before.
            (Some(_), None) if !link.is_genesis => Err(Error::Unlinked(link.height)),
            _ => Ok(()),
        }
    }

    async fn write(&mut self, difference: Difference) -> Result<(), Error> {
        self.journal.begin_block(difference.link.height, difference.link.id).await?;
        let Link { height, id, origin, .. } = difference.link;
        let is_history = origin == Origin::History;
        let is_news = match origin {
            Origin::History => !difference.is_empty() || height >= self.published().next_block(),
            Origin::Node => self.published().from_history.contains(height),
            Origin::Own => false,
        };
        if is_news {
            let heights = Ranges::of(HeightRange::single(height));
            self.apply(Transition::NoteOrigin { heights, is_history })?;
        }
        if self.journal.note_peaks(id.into(), difference.peaks.map(|peaks| *peaks)) {
            tracing::warn!("the check prev_root cannot be made from block {height} on");
        }
        let bytes = difference.puts.iter().map(|(_, record)| {
            record.value.len() + record.object.as_ref().map_or(0, |object| object.bytes.len())
        });
        let (records, bytes) = (difference.puts.len() as u64, bytes.sum::<usize>() as u64);
        self.task.status.measure(Measurement::Written { records, bytes });
        self.task.status.measure(Measurement::Removed { records: difference.strays.len() as u64 });
        for (fault, record) in difference.puts {
            self.journal.put(record, fault == Fault::Missing).await?;
        }
        for key in &difference.strays {
            self.journal.delete(key).await?;
        }
        for (key, object) in &difference.kept_objects {
            self.journal.keep_object(key, object).await?;
        }
        Ok(())
    }
}
