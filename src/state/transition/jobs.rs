//! The transitions of a job's life: begun, withdrawing, publishing, finished, closed.

use super::{Applied, BrokenInvariant, NewEntry, Rewind, require};
use crate::layout::{Counters, Job, LastPublished, Phase, Strategy, Work};
use crate::state::StreamState;
use crate::values::{CoarseRanges, Height, HeightRange, NO_HEIGHT};

fn running_job(published: &mut LastPublished) -> Result<&mut Job, BrokenInvariant> {
    let running = published.republish.as_mut().filter(|job| job.phase != Phase::Finished);
    running.ok_or(BrokenInvariant("only a running job changes"))
}

impl Job {
    pub(super) fn new(work: Work, entry: NewEntry) -> Self {
        let mut job = Self {
            work,
            phase: Phase::Publishing,
            pass: 0,
            id: entry.id,
            release: entry.release,
            started_at: entry.now,
            finished_at: None,
            first_sequence: entry.first_sequence,
            written: 0,
            removed: 0,
            changed: CoarseRanges::default(),
            withdrawn_to: None,
            rewriting_to: None,
            is_paused: false,
            in_archive: false,
            window_to: None,
        };
        job.begin_pass();
        job
    }

    /// Starts at `next_block`, which may have gone back. `delete` announces its whole range at once.
    fn begin_pass(&mut self) {
        self.pass = self.pass.saturating_add(1);
        // Its range may lie wholly in the archive.
        let has_any = self.work.withdraws() && self.work.next_block <= self.work.to;
        self.phase = if has_any { Phase::Withdrawing } else { Phase::Publishing };
        if self.work.withdraws() {
            self.changed.add(self.work.range());
        }
    }

    /// The highest height that the job may have written to.
    fn touched_to(&self) -> Option<Height> {
        let written_to = match (self.work.strategy, self.phase) {
            (Strategy::Put, _) => self.announced_to(),
            // An earlier pass may have left a block half written anywhere.
            (Strategy::Delete, Phase::Withdrawing) if self.pass == 1 => self.withdrawn_to,
            (Strategy::Delete, _) => Some(self.work.to),
        };
        let passed_to = self.work.next_block.checked_sub(1);
        let touched_to = written_to.max(passed_to).filter(|to| *to >= self.work.from);
        touched_to.map(|to| to.min(self.work.to))
    }
}

impl StreamState {
    pub(super) fn begin_job(
        &mut self,
        work: Work,
        takes_waiting: bool,
        entry: NewEntry,
    ) -> Applied {
        let published = &mut self.published;
        require(published.republish.is_none(), "one job runs at a time")?;
        require(entry.number > published.changelog, "each job has an entry of its own")?;
        require(work.from <= work.to && work.from <= work.next_block, "a job has a range")?;
        if takes_waiting {
            require(!published.queue.waiting.is_empty(), "only waiting work is taken")?;
            published.queue.waiting.remove(0);
        }
        // A reorg or a loss concerns only the window.
        let is_asked_for = (takes_waiting && !work.mends_loss()) || !work.is_required;
        let rest = if is_asked_for { self.split_off_archived(work, &entry) } else { Some(work) };
        if let Some(work) = rest {
            self.published.changelog = entry.number;
            self.published.republish = Some(Job::new(work, entry));
        }
        Ok(())
    }

    pub(super) fn widen_job(&mut self, work: Work) -> Applied {
        let job = running_job(&mut self.published)?;
        let before = &job.work;
        require(
            work.range().covers(before.range()) && work.next_block <= before.next_block,
            "a job keeps all that it had left to do",
        )?;
        require(work.is_required, "only work that has to finish widens a job")?;
        require(work.strategy <= before.strategy, "a `put` never becomes a `delete`")?;
        // All that it has left counts as incomplete from now on.
        (job.work, job.rewriting_to) = (work, None);
        job.begin_pass();
        Ok(())
    }

    /// Takes back what the stream knows from a fork on. The job must cover that.
    pub(super) fn rewind(&mut self, rewind: Option<Rewind>) -> Applied {
        let Some(Rewind { ids, node_tip }) = rewind else { return Ok(()) };
        let published = &mut self.published;
        let forked = HeightRange::new(ids.next(), published.block_number.unwrap_or(0));
        let job = running_job(published)?;
        let left = HeightRange::new(job.work.next_block, job.work.to);
        require(left.covers(forked), "a job covers all that a fork takes back")?;
        job.changed.add(forked);
        if let Some(archive) = &mut published.archive
            && forked.from <= published.first_block
        {
            archive.note_seam_below(published.first_block);
        }
        published.block_number = published.block_number.min(Some(node_tip));
        (self.ids, published.block_time) = (ids, None);
        Ok(())
    }

    pub(super) fn start_job_over(&mut self, release: String, is_too_old: bool) -> Applied {
        let first_block = self.published.first_block;
        let job = running_job(&mut self.published)?;
        require(job.rewriting_to.is_none(), "a `put` starts over only when its blocks are whole")?;
        (job.work.next_block, job.release) = (job.work.from.max(first_block), release);
        job.begin_pass();
        if is_too_old {
            let raise = Work { repair: None, is_required: false, ..job.work.clone() };
            (job.work.counters, job.work.min_release) = (Counters::default(), None);
            // The settings ask for it again, unless a later raise has taken its place in them.
            if !raise.is_cancelled
                && self.published.counters_reached().reaches_either_of(raise.counters)
            {
                let waiting = &mut self.published.queue.waiting;
                waiting.insert(waiting.partition_point(|work| work.is_required), raise);
            }
        }
        Ok(())
    }

    pub(super) fn pause_job(&mut self, now: u64) -> Applied {
        require(self.published.queue.paused.is_none(), "one job is paused at a time")?;
        let job = running_job(&mut self.published)?;
        require(job.incomplete().is_none(), "only a job whose blocks are all whole is paused")?;
        let paused = Job { changed: CoarseRanges::default(), ..job.clone() };
        // What asked for it is carried out only when its last part ends.
        (job.work.counters, job.work.repair) = (Counters::default(), None);
        (job.phase, job.finished_at, job.is_paused) = (Phase::Finished, Some(now), true);
        self.published.queue.paused = Some(paused);
        Ok(())
    }

    pub(super) fn resume_job(&mut self, entry: NewEntry) -> Applied {
        let paused = self.published.queue.paused.take();
        let Job { work, id, release, .. } =
            paused.ok_or(BrokenInvariant("only a paused job is resumed"))?;
        require(self.published.republish.is_none(), "one job runs at a time")?;
        require(entry.number > self.published.changelog, "each job has an entry of its own")?;
        self.published.changelog = entry.number;
        self.published.republish = Some(Job::new(work, NewEntry { id, release, ..entry }));
        Ok(())
    }

    /// What it has withdrawn is refilled by comparing, so what it has not stays in place.
    pub(super) fn cut_job_short(&mut self) -> Applied {
        let job = running_job(&mut self.published)?;
        require(!job.work.is_required, "a job that has to finish is not cancelled")?;
        let (touched_to, work) = (job.touched_to(), &mut job.work);
        let untouched_from = touched_to.map_or(work.from, |to| to.saturating_add(1));
        if let Some(untouched) = HeightRange::new(untouched_from, work.to).non_empty() {
            job.changed.remove(untouched);
        }
        match touched_to {
            Some(to) => work.to = to,
            None => (work.next_block, work.to) = (work.from.saturating_add(1), work.from),
        }
        (work.open_ended, work.is_cancelled, job.phase) = (false, true, Phase::Publishing);
        Ok(())
    }

    pub(super) fn announce(&mut self, heights: &[Height]) -> Applied {
        let job = running_job(&mut self.published)?;
        for &height in heights.iter().filter(|height| **height != NO_HEIGHT) {
            job.changed.add(HeightRange::single(height));
            if job.phase == Phase::Withdrawing {
                job.withdrawn_to = job.withdrawn_to.max(Some(height));
            } else if job.rewrites_in_place(height) {
                job.rewriting_to = job.rewriting_to.max(Some(height));
            }
        }
        Ok(())
    }

    pub(super) fn end_withdrawal(&mut self) -> Applied {
        let block_number = self.published.block_number.unwrap_or(0);
        let job = running_job(&mut self.published)?;
        require(job.phase == Phase::Withdrawing, "only a withdrawal ends")?;
        self.runs.clear(job.work.withdrawn(block_number));
        job.phase = Phase::Publishing;
        Ok(())
    }

    pub(super) fn withdraw_again(&mut self) -> Applied {
        let job = running_job(&mut self.published)?;
        require(job.work.withdraws(), "only `delete` withdraws")?;
        (job.phase, job.withdrawn_to) = (Phase::Withdrawing, Some(job.work.to));
        Ok(())
    }

    pub(super) fn pass_job_block(&mut self, height: Height, time: i64) -> Applied {
        let job = running_job(&mut self.published)?;
        require(
            job.phase == Phase::Publishing && height == job.work.next_block,
            "a job passes its blocks in order",
        )?;
        job.work.next_block = height.saturating_add(1);
        job.rewriting_to.take_if(|to| *to <= height);
        if let Some(archive) = &mut self.published.archive {
            archive.tampered.remove(HeightRange::single(height));
        }
        if self.published.block_number == Some(height) {
            self.published.block_time = Some(time);
        }
        Ok(())
    }

    pub(super) fn finish_job(&mut self, now: u64) -> Applied {
        require(self.published.is_job_done(), "a job finishes only when its range is right")?;
        let job = running_job(&mut self.published)?;
        (job.phase, job.finished_at) = (Phase::Finished, Some(now));
        Ok(())
    }

    pub(super) fn close_job(&mut self) -> Applied {
        let finished = self.published.republish.take_if(|job| job.phase == Phase::Finished);
        let job = finished.ok_or(BrokenInvariant("only a finished job is closed"))?;
        let LastPublished { archive, generation, changelog, .. } = &mut self.published;
        if let Some((archive, changed)) =
            archive.as_mut().zip(job.changed.hull()).filter(|_| !job.in_archive)
        {
            archive.note_change(generation, Some(*changelog), changed);
        }
        self.published.count_as_done(job.work);
        Ok(())
    }
}
