//! Checks the promise at every write.
//!
//! A checkpoint's heights are checked when it first vouches for them, and no write may touch a height
//! that is vouched for. Together that shows that every checkpoint is true for as long as it stands.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash};
use std::sync::Arc;

use fuelcast::internals::{
    Job, Kind, LastPublished, LeaseValue, Message, NO_HEIGHT, Overflow, Phase, height_of,
};
use fuelcast::records::Id;
use fuelcast::{ChangelogEntry, EntryState, Strategy};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::chain::{Chain, records};
use super::disk::Disk;
use super::job_rules::JobRules;
use super::store::{Bucket, Buckets, Log, REMOVAL};

pub const STRANGER: &str = "stranger";

pub struct Promise {
    chain: Arc<Mutex<Chain>>,
    started: Instant,
    pub broken: Option<String>,
    pub digest: DefaultHasher,
    pub checkpoint: Option<LastPublished>,
    pub entries: BTreeMap<u64, ChangelogEntry>,
    /// Heights that a stranger has written to, of which nothing is promised.
    pub tampered: BTreeSet<u32>,
    /// Something has been lost, so some guarantees about history no longer hold.
    pub has_lost: bool,
    pub jobs: JobRules,
    pub disk: Option<Arc<Mutex<Disk>>>,
    /// Heights whose rewriting a restore has taken back.
    pub undone: BTreeSet<u32>,
    /// The highest block that there had been when the data bucket last lost anything.
    pub lost_to: Option<u32>,
    /// Data was lost, and no owner has started anew since.
    is_loss_unnoticed: bool,
    /// The heights that were written to, with the number of the newest entry at the time.
    touched: BTreeSet<(u64, u32)>,
    /// The heights that a checkpoint has kept, unless a fork has taken them back and they were written again since.
    vouched: BTreeSet<u32>,
    ever_in_gap: BTreeSet<u32>,
    last_state: bytes::Bytes,
    /// The generations that lost records. Their checkpoints may be false.
    damaged: BTreeSet<String>,
    lease_owner: Option<String>,
    owner_wrote_checkpoint: bool,
}

fn vouches(checkpoint: &LastPublished, height: u32) -> bool {
    let in_job = checkpoint
        .republish
        .as_ref()
        .is_some_and(|job| (job.work.next_block..=job.work.to).contains(&height));
    checkpoint.block_number.is_some_and(|last| (checkpoint.first_block..=last).contains(&height))
        && !in_job
}

/// Whether the bucket holds exactly this block's records.
pub fn holds(buckets: &Buckets, height: u32, id: Id) -> bool {
    let prefix = format!("{height}.");
    let stored = buckets[&Bucket::Data]
        .records_starting(&prefix)
        .map(|record| (record.name.clone(), record.value.clone()));
    stored.eq(records(height, id).into_iter().map(|record| (record.key, record.value)))
}

impl Promise {
    pub fn new(chain: Arc<Mutex<Chain>>) -> Self {
        Self {
            chain,
            started: Instant::now(),
            broken: None,
            digest: DefaultHasher::new(),
            checkpoint: None,
            entries: BTreeMap::new(),
            tampered: BTreeSet::new(),
            has_lost: false,
            jobs: JobRules::default(),
            disk: None,
            undone: BTreeSet::new(),
            lost_to: None,
            is_loss_unnoticed: false,
            touched: BTreeSet::new(),
            vouched: BTreeSet::new(),
            ever_in_gap: BTreeSet::new(),
            last_state: bytes::Bytes::new(),
            damaged: BTreeSet::new(),
            lease_owner: None,
            owner_wrote_checkpoint: false,
        }
    }

    pub fn note_loss(&mut self, bucket: Bucket) {
        self.has_lost = true;
        if bucket == Bucket::Data {
            self.is_loss_unnoticed = true;
            self.lost_to = self.chain.lock().ever.keys().last().copied();
            self.note_damage();
        }
    }

    pub fn state(&self) -> Option<LastPublished> {
        serde_json::from_slice(&self.last_state).ok()
    }

    /// Clients go by the state, which may be a commit ahead of the checkpoint.
    pub fn lowest_block(&self) -> Option<u32> {
        self.state().iter().chain(&self.checkpoint).map(LastPublished::lowest_block).max()
    }

    fn note_damage(&mut self) {
        self.damaged.extend(self.state().map(|state| state.generation));
    }

    /// A job that a restore takes back within one of a client's reads leaves no trace, which is a stated limit.
    pub fn note_restore(&mut self, lost: &Log, backup: &Log) {
        let replaced =
            |key: &&Message| lost.key(&key.name).is_some_and(|later| later.sequence > backup.last);
        self.undone
            .extend(backup.records_starting("").filter(replaced).map(|key| height_of(&key.name)));
    }

    pub fn observe(&mut self, buckets: &Buckets, writer: &str, bucket: Bucket, write: &Message) {
        (self.started.elapsed(), writer, bucket, &write.name).hash(&mut self.digest);
        if !write.name.starts_with("lease") {
            tracing::debug!(
                "{:?} {writer} writes {bucket:?} {} {:?} {}",
                self.started.elapsed(),
                write.sequence,
                write.kind,
                write.name
            );
        }
        let checked = match bucket {
            Bucket::Data if writer == STRANGER => {
                self.tampered.insert(height_of(&write.name));
                Ok(())
            }
            Bucket::Data if write.kind != Kind::Control => {
                self.touched.extend(
                    self.entries.keys().last().map(|number| (*number, height_of(&write.name))),
                );
                let (height, at) = (height_of(&write.name), self.checkpoint.as_ref());
                if at.is_some_and(|at| height >= at.next_block()) {
                    self.vouched.remove(&height);
                }
                self.record(buckets, write)
            }
            Bucket::Data if write.name.starts_with(REMOVAL) => {
                self.removal(height_of(&write.name[REMOVAL.len()..]))
            }
            Bucket::Data if write.name == "state" => {
                self.last_state = write.value.clone();
                // A commit that was on its way when the loss came.
                if self.is_loss_unnoticed {
                    self.note_damage();
                }
                Ok(())
            }
            Bucket::Data if write.name == "fence" => {
                self.is_loss_unnoticed = false;
                Ok(())
            }
            Bucket::Checkpoints if write.name.starts_with("last_published") => {
                self.checkpoint(buckets, writer, write)
            }
            Bucket::Checkpoints if write.name.starts_with("lease") => {
                let owner = serde_json::from_slice::<LeaseValue>(&write.value).unwrap().owner;
                self.owner_wrote_checkpoint &= owner == self.lease_owner;
                self.lease_owner = owner;
                Ok(())
            }
            Bucket::Changelog => self.entry(write),
            _ => Ok(()),
        };
        if let Err(broken) = checked {
            self.broken.get_or_insert(format!(
                "after {:?}, {writer} wrote {}: {broken}",
                self.started.elapsed(),
                write.name
            ));
        }
    }

    /// The last height of the checkpoint, unless a loss may have taken the bucket back.
    pub fn surely_published(&self) -> Option<u32> {
        self.checkpoint.as_ref().filter(|checkpoint| !self.is_damaged(checkpoint))?.block_number
    }

    fn is_damaged(&self, checkpoint: &LastPublished) -> bool {
        self.damaged.contains(&checkpoint.generation)
    }

    fn removal(&self, height: u32) -> Result<(), &'static str> {
        let is_unarchived =
            self.disk.as_ref().is_some_and(|disk| !disk.lock().ever_archived.contains(&height));
        // A window that skips a gap drops what a crash has left there, perhaps only after the gap has been filled.
        let is_left_over = self.ever_in_gap.contains(&height) && !self.vouched.contains(&height);
        if is_unarchived && !is_left_over && !self.has_lost && !self.tampered.contains(&height) {
            return Err("it leaves NATS before it is in the archive");
        }
        let has_expired =
            self.checkpoint.as_ref().is_some_and(|checkpoint| height < checkpoint.first_block);
        (has_expired || self.has_lost || self.tampered.contains(&height))
            .then_some(())
            .ok_or("first_block has not passed that height")
    }

    fn record(&self, buckets: &Buckets, write: &Message) -> Result<(), &'static str> {
        let height = height_of(&write.name);
        let checkpoint = self.checkpoint.as_ref();
        if checkpoint
            .is_some_and(|checkpoint| vouches(checkpoint, height) && !self.is_damaged(checkpoint))
        {
            return Err("the checkpoint vouches for that height");
        }
        if self.has_lost {
            return Ok(());
        }
        if let Some(overflow) = Overflow::in_value(&write.value)
            && buckets[&Bucket::Objects].record(&overflow.object).is_none()
        {
            return Err("its object is not stored yet");
        }
        let replaced = buckets[&Bucket::Data].record(&write.name);
        let job = checkpoint
            .and_then(|checkpoint| checkpoint.republish.as_ref())
            .filter(|job| job.work.range().from <= height && height <= job.work.to);
        if self.tampered.contains(&height) && job.is_none() || height == NO_HEIGHT {
            return Ok(());
        }
        if write.kind == Kind::Record
            && replaced.is_some_and(|replaced| replaced.value == write.value)
        {
            return Err("the record is stored twice");
        }
        let is_old_height =
            checkpoint.is_some_and(|checkpoint| checkpoint.block_number >= Some(height));
        let is_announced = self.entries.values().any(|entry| {
            entry.state == EntryState::Started
                && entry.changed.iter().any(|range| (range.from..=range.to).contains(&height))
        });
        if (is_old_height || replaced.is_some()) && !is_announced {
            return Err("the changelog does not have that height");
        }
        let is_withdrawn = |job: &&Job| {
            job.work.strategy == Strategy::Delete
                && !job.work.is_cancelled
                && !self.tampered.contains(&height)
        };
        match job.filter(is_withdrawn).filter(|_| write.kind == Kind::Record && is_old_height) {
            Some(job) if job.phase == Phase::Withdrawing || replaced.is_some() => {
                Err("a new record is beside an old one")
            }
            _ => Ok(()),
        }
    }

    fn checkpoint(
        &mut self,
        buckets: &Buckets,
        writer: &str,
        write: &Message,
    ) -> Result<(), &'static str> {
        let new: LastPublished = serde_json::from_slice(&write.value).unwrap();
        // A new owner writes the checkpoint again as it finds it, even a restored one, and so promises nothing new.
        let is_unchanged = buckets[&Bucket::Checkpoints]
            .record(&write.name)
            .is_some_and(|stored| stored.value == write.value);
        let old = self.checkpoint.clone();
        if !is_unchanged {
            self.checkpoint = Some(new.clone());
        }
        self.vouched.extend(new.kept().into_iter().flat_map(|kept| kept.from..=kept.to));
        self.ever_in_gap
            .extend(new.archive_gaps().as_slice().iter().flat_map(|it| it.from..=it.to));
        if self.lease_owner.as_deref() == Some(writer) {
            self.owner_wrote_checkpoint = true;
        } else if self.owner_wrote_checkpoint && !self.has_lost {
            return Err("its successor has taken over");
        }
        if let Some(old) = old.as_ref().filter(|_| !self.has_lost) {
            if new.serial < old.serial || new.counters.highest(old.counters) != new.counters {
                return Err("the checkpoint goes back");
            }
            if new.generation != old.generation {
                return Err("it sees a loss where there was none");
            }
            self.jobs.check_change(old, &new, &self.entries)?;
        }
        self.jobs.check_range(&new, &self.chain.lock())?;
        if self.is_damaged(&new) || is_unchanged {
            return Ok(());
        }
        if new.last_sequence > buckets[&Bucket::Data].last {
            return Err("last_sequence is ahead of the bucket");
        }
        let was_checked =
            |height| old.as_ref().is_some_and(|old| vouches(old, height) && !self.is_damaged(old));
        let chain = self.chain.lock();
        for height in new.first_block..=new.block_number.unwrap() {
            if vouches(&new, height)
                && !was_checked(height)
                && !self.tampered.contains(&height)
                && !chain
                    .ever
                    .get(&height)
                    .into_iter()
                    .flatten()
                    .any(|id| holds(buckets, height, *id))
            {
                tracing::debug!("height {height} is wrong");
                return Err("it vouches for records that are not there");
            }
        }
        Ok(())
    }

    fn entry(&mut self, write: &Message) -> Result<(), &'static str> {
        let new: ChangelogEntry = serde_json::from_slice(&write.value).unwrap();
        let Some(old) = self.entries.insert(new.number, new.clone()).filter(|_| !self.has_lost)
        else {
            return Ok(());
        };
        let has = |entry: &ChangelogEntry, height| {
            entry.changed.iter().any(|range| (range.from..=range.to).contains(&height))
        };
        // A cancelled job takes back what it has announced and not touched.
        let is_kept = |height| {
            has(&new, height) || (new.cancelled && !self.touched.contains(&(new.number, height)))
        };
        if old.state == EntryState::Finished || old.id != new.id {
            return Err("a finished entry is rewritten");
        }
        old.changed
            .iter()
            .flat_map(|range| range.from..=range.to)
            .all(is_kept)
            .then_some(())
            .ok_or("`changed` shrinks")
    }
}
