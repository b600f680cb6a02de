//! Writes blocks, new or again.

use tokio::time::Instant;

use super::Session;
use crate::chain::Link;
use crate::layout::{HeightRange, Phase, ShortId, Strategy, Work};
use crate::republisher::{Difference, Error, plan};

impl Session<'_> {
    pub(super) async fn publish_new_block(&mut self, difference: Difference) -> Result<(), Error> {
        let (height, started) = (difference.link.height, Instant::now());
        self.check_link(difference.link)?;
        self.fork_trouble = None;
        if self.published().serial == 0 {
            // Records must never be in a bucket without a state that says where the stream starts.
            self.commit().await?;
        }
        if difference.overwrites() {
            // A crash followed by a reorg, or a stranger's key. Consumers may have seen what is there.
            if self.published().republish.is_none() {
                let work = plan::mend(
                    HeightRange::new(height, height),
                    "keys above the checkpoint were not the chain's",
                );
                self.begin_job(Work { next_block: height + 1, ..work }).await?;
                self.must_steer = true;
            }
            self.announce_changes([height]).await?;
        }
        let time = difference.time;
        self.write(difference).await?;
        let published = &mut self.journal.state.published;
        (published.block_number, published.block_time) = (Some(height), Some(time));
        self.commit_soon();
        if !self.is_behind() {
            // The other streams' records should not queue behind this one's bookkeeping.
            tokio::task::yield_now().await;
            self.commit().await?;
            self.task
                .status
                .measure(|metrics| metrics.latency.observe(started.elapsed().as_secs_f64()));
        }
        Ok(())
    }

    pub(super) async fn publish_job_blocks(&mut self, batch: Vec<Difference>) -> Result<(), Error> {
        if batch.is_empty() {
            // New blocks have extended what is left of the range, so it needs another lane.
            (self.lanes.job, self.must_steer) = (None, true);
        }
        if let Some(job) = self
            .journal
            .state
            .published
            .republish
            .as_mut()
            .filter(|job| job.work.strategy == Strategy::Delete && !job.work.is_cancelled)
            && batch.iter().any(Difference::overwrites)
        {
            // The job wrote these before a crash, and the chain has forked since.
            job.phase = Phase::Withdrawing;
            (self.lanes.job, self.must_steer) = (None, true);
            return self.commit().await;
        }
        let touched = batch
            .iter()
            .filter(|difference| !difference.is_empty())
            .map(|difference| difference.link.height);
        self.announce_changes(touched.collect::<Vec<_>>()).await?;
        for difference in batch {
            let height = difference.link.height;
            self.check_link(difference.link)?;
            if self.published().block_number == Some(height) {
                self.journal.state.published.block_time = Some(difference.time);
            }
            self.write(difference).await?;
            if let Some(job) = &mut self.journal.state.published.republish {
                job.work.next_block = height + 1;
                self.must_steer = true;
            }
            self.commit_soon();
        }
        Ok(())
    }

    /// A block that extends the stream's history must follow its last one.
    fn check_link(&self, link: Link) -> Result<(), Error> {
        let (expected, history) = (self.published().chain_id, &self.journal.state.history);
        if link.chain_id != expected {
            return Err(Error::WrongChain { expected, found: link.chain_id });
        }
        match (history.last().filter(|_| link.height == history.next()), link.parent_id) {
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
        self.task.status.measure(|metrics| {
            let bytes = difference.puts.iter().map(|(_, record)| {
                record.value.len() + record.object.as_ref().map_or(0, |object| object.bytes.len())
            });
            metrics.bytes_written.inc_by(bytes.sum::<usize>() as u64);
            metrics.records_written.inc_by(difference.puts.len() as u64);
            metrics.records_removed.inc_by(difference.strays.len() as u64);
        });
        for (_, record) in difference.puts {
            self.journal.put(record).await?;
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
