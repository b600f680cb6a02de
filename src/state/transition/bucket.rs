//! The transitions that keep the state true of its bucket: what is written, committed, expired or lost.

use super::{Applied, require};
use crate::layout::{
    Cause, IdPage, Job, LastPublished, Live, Peaks, Phase, Runs, ShortId, UnknownFields,
};
use crate::state::{Objects, StreamState};
use crate::values::{Height, HeightRange, NO_HEIGHT};

const MAX_TERMS: usize = 8;

/// How many anchors are spread over the blocks that are kept.
const SPARE_ANCHORS: Height = 16;

impl StreamState {
    /// Notes the id of a block that is about to be written, unless it has one for that height.
    /// Returns a page that has become full, which must be stored.
    pub fn note_id(&mut self, height: Height, id: ShortId) -> Option<IdPage> {
        (height == self.ids.next()).then(|| self.ids.push(id)).flatten()
    }

    /// Keeps a block's peaks if it is the newest. Returns whether they are lost with it.
    pub fn note_peaks(&mut self, block_id: ShortId, peaks: Option<Peaks>) -> bool {
        let has_them = self.peaks.as_ref().is_some_and(|it| ShortId::from(it.block_id) == block_id);
        if has_them || self.ids.last() != Some(block_id) {
            return false;
        }
        std::mem::replace(&mut self.peaks, peaks).is_some() && self.peaks.is_none()
    }

    /// Notes a record or a delete marker. Every one must be noted, in order of sequence.
    pub fn note_write(&mut self, height: Height, sequence: u64, is_marker: bool) {
        // An owner writes to a height below its checkpoint only for a job, which announces that first.
        let is_jobs =
            |job: &Job| job.changed.contains(height) && job.work.remaining(height).contains(height);
        let is_strangers = self.published.kept().is_some_and(|kept| kept.contains(height))
            && !self.published.running_job().is_some_and(is_jobs);
        if let Some(archive) = self.published.archive.as_mut().filter(|_| is_strangers) {
            archive.tampered.add(HeightRange::single(height));
        }
        let running = self.published.republish.as_mut().filter(|job| job.phase != Phase::Finished);
        if let Some(job) = running {
            if job.changed.contains(height) || (height == NO_HEIGHT && is_marker) {
                let count = if is_marker { &mut job.removed } else { &mut job.written };
                *count = count.saturating_add(1);
            }
            job.withdrawn_to = job.withdrawn_to.max(is_marker.then_some(height));
        }
        self.note_counted_write(height, sequence, is_marker);
    }

    /// The same for a write that the job's numbers include already.
    pub fn note_counted_write(&mut self, height: Height, sequence: u64, is_marker: bool) {
        self.published.last_sequence = sequence;
        if is_marker {
            self.note_removable(sequence);
            self.change_live(|live| live.messages = live.messages.saturating_sub(1));
        }
        let block_number = self.published.block_number.unwrap_or(0);
        let work = self.published.running_job().map(|job| &job.work);
        if !is_marker {
            let beside_new_blocks = work.filter(|work| !work.holds_new_blocks(block_number));
            self.runs.note(height, sequence, beside_new_blocks.map(|work| work.to));
        } else if work.is_none_or(|work| work.cause != Cause::Reorg) {
            self.marker_runs.note(height, sequence, None);
        }
    }

    /// Notes a message whose removal is no loss.
    pub fn note_removable(&mut self, sequence: u64) {
        self.change_live(|live| live.note_markers(sequence, sequence));
    }

    /// Notes a write to a subject that had no message, or only a marker.
    pub fn note_added(&mut self) {
        self.change_live(|live| live.messages = live.messages.saturating_add(1));
    }

    /// Takes a count that the journal has made.
    pub fn note_live(&mut self, live: Live) {
        self.live = Some(live);
    }

    fn change_live(&mut self, change: impl FnOnce(&mut Live)) {
        if let Some(live) = &mut self.live {
            change(live);
        }
    }

    pub fn note_anchor(&mut self, sequence: u64) {
        self.anchor = sequence;
    }

    pub(super) fn note_loss(&mut self, generation: String, from: Height, oldest_sequence: u64) {
        let LastPublished { archive, generation: ended, first_block, .. } = &mut self.published;
        if let Some(archive) = archive {
            archive.note_loss(ended, *first_block);
            archive.note_seam_below(*first_block);
        }
        *ended = generation;
        // The bucket has only gone back to this state, whose anchor and count must show any further loss.
        if from > self.published.first_block {
            return;
        }
        // Pages of ids went with the anchor. Without them a shallow fork would look like a deep one.
        if (1..oldest_sequence).contains(&self.anchor) {
            self.ids = IdPage::empty_at(self.published.first_block);
        }
        self.change_live(|live| (live.messages, live.oldest_kept) = (0, None));
        // An anchor that has survived is still older than the records, which a new one is not.
        let anchor = if oldest_sequence == self.anchor { self.anchor } else { 0 };
        (self.anchor, self.messages) = (anchor, 0);
        self.spare_anchors.clear();
    }

    /// Readies the state to be stored. `new_term` names an owner's first commit.
    pub fn stamp_commit(
        &mut self,
        now: u64,
        release: &str,
        new_term: Option<String>,
        messages: u64,
    ) {
        let published = &mut self.published;
        published.serial = published.serial.saturating_add(1);
        published.epoch_timestamp = now;
        published.republish_count =
            published.counters.all.saturating_add(published.counters.stream);
        release.clone_into(&mut published.release);
        self.messages = messages;
        if let Some(name) = new_term {
            self.terms.drain(..self.terms.len().saturating_sub(MAX_TERMS - 1));
            self.terms.push((published.serial, name));
            if let Some(archive) = &mut published.archive {
                let withdrawn = archive.withdrawn().map(|heights| heights.from);
                let lowest = withdrawn.fold(published.first_block, Height::min);
                let starts = &mut archive.term_starts;
                starts.drain(..starts.len().saturating_sub(MAX_TERMS - 1));
                starts.push((published.serial, lowest));
            }
        }
    }

    /// Gives up the blocks below `first_block`, and the anchors below the sequence `kept_from`.
    pub fn expire_below(&mut self, first_block: Height, kept_from: u64) -> Applied {
        let published = &mut self.published;
        require(first_block >= published.first_block, "first_block never goes back")?;
        require(published.has_no_job(), "a job's range stays whole until the job is done")?;
        if let Some(archive) =
            published.archive.as_mut().filter(|_| first_block > published.first_block)
        {
            let leaving = HeightRange::new(published.first_block, first_block - 1);
            require(archive.contents.held.covers(leaving), "nothing leaves NATS unarchived")?;
            archive.tampered.remove(HeightRange::new(0, leaving.to));
        }
        published.first_block = first_block;
        self.change_live(|live| live.kept_from = live.kept_from.max(kept_from));
        self.spare_anchors.retain(|(_, sequence)| *sequence >= kept_from);
        if self.anchor < kept_from {
            self.anchor = self.spare_anchors.first().map_or(0, |(_, sequence)| *sequence);
        }
        Ok(())
    }

    pub fn needs_spare_anchor(&self) -> bool {
        let height = self.published.next_block();
        let spacing = height.saturating_sub(self.published.first_block) / SPARE_ANCHORS;
        let last = self.spare_anchors.last();
        // A stranger's key, or a job, can keep old anchors from expiring.
        last.is_none_or(|(last, _)| height.saturating_sub(*last) > spacing)
            && self.spare_anchors.len() <= 2 * SPARE_ANCHORS as usize
    }

    pub fn note_spare_anchor(&mut self, sequence: u64) {
        self.spare_anchors.push((self.published.next_block(), sequence));
        if self.anchor == 0 {
            self.anchor = sequence;
        }
    }

    /// All that had expired is removed, and these runs are left.
    pub fn note_removed(&mut self, runs: Runs, marker_runs: Runs) {
        (self.runs, self.marker_runs) = (runs, marker_runs);
    }

    /// Notes an oversized value. `stored` is its name and sequence, if it may count as the newest.
    pub fn note_object(&mut self, height: Height, stored: Option<(&str, u64)>) {
        let heights = HeightRange::single(height);
        let first = Objects { heights, newest: None, unknown: UnknownFields::new() };
        let objects = self.objects.get_or_insert(first);
        objects.heights = objects.heights.hull(heights);
        if let Some((name, sequence)) = stored
            && objects.newest.as_ref().is_none_or(|(_, newest)| *newest < sequence)
        {
            objects.newest = Some((name.to_owned(), sequence));
        }
    }

    /// The newest object is lost or about to be deleted, and this one takes its place.
    pub fn replace_newest_object(&mut self, newest: Option<(String, u64)>) {
        if let Some(objects) = &mut self.objects {
            objects.newest = newest;
        }
    }

    /// The expired objects are deleted, and `lowest` is the height of the lowest that is left.
    pub fn forget_expired_objects(&mut self, lowest: Option<Height>) {
        match (lowest, &mut self.objects) {
            (Some(lowest), Some(objects)) => objects.heights.from = lowest.min(objects.heights.to),
            (_, objects) => *objects = None,
        }
    }

    /// What is known of a stream whose bucket has lost its state.
    pub fn from_checkpoint(checkpoint: &LastPublished) -> Self {
        let published = LastPublished {
            last_sequence: 0,
            formats: checkpoint.formats.in_state(),
            ..checkpoint.clone()
        };
        let (ids, live) = (IdPage::empty_at(checkpoint.first_block), Some(Live::default()));
        Self { published, ids, live, ..Self::default() }
    }

    /// Takes what a checkpoint knows that is newer than this state, which a restore has brought back.
    pub fn catch_up_with(&mut self, checkpoint: &LastPublished) {
        let block_number = checkpoint.block_number.max(self.published.block_number);
        let last_sequence = self.published.last_sequence;
        let (formats, restored_first) = (checkpoint.formats.in_state(), self.published.first_block);
        self.published =
            LastPublished { block_number, last_sequence, formats, ..checkpoint.clone() };
        // A reader may have found these heights purged, and then have been confirmed by the restored state.
        if let Some(archive) = &mut self.published.archive
            && restored_first < checkpoint.first_block
        {
            let purged = HeightRange::new(restored_first, checkpoint.first_block - 1);
            archive.note_change(&checkpoint.generation, None, purged);
        }
        // After the loss of all buckets, another process may have begun the stream anew, further up.
        if self.ids.next() > self.published.next_block() {
            self.ids = IdPage::empty_at(self.published.first_block);
        }
        // Retention may have moved on meanwhile.
        self.drop_expired_ids();
    }

    /// Takes a stored page of ids that has outlived the state, unless it reaches above the checkpoint.
    pub fn recover_ids(&mut self, page: IdPage) {
        if page.next() <= self.published.next_block() {
            self.ids = page;
            self.drop_expired_ids();
        }
    }
}
