//! An owner's hold on one stream: every write goes through it, and it commits in one place.
//!
//! A commit waits for all writes, stores the state in the data bucket, and then copies it outward:
//! to the changelog, the positions and last the checkpoint. So nothing outside is ever ahead of the data.

mod copies;
mod count;
mod expiry;
mod objects;
mod positions;

use std::sync::Arc;

use bytes::Bytes;

use super::{Lease, StreamStore, Writer, schemas, to_json};
use crate::layout::{
    Applied, ChangelogEntry, FAR_BLOCKS, LastPublished, MAX_KEY_BYTES, Peaks, ShortId,
    UnknownFields, control, height_of, keys,
};
use crate::reader::{Kind, Result, SharedBucket, Snapshot, StoreError, StreamReader, stored};
use crate::schema::Schema;
use crate::state::{StreamState, Transition};
use crate::streams::Encoded;
use crate::util::{clock, unique_name};
use crate::values::{Height, HeightRange};

/// The only writer of one stream, and the only holder of a state that can change.
///
/// It sends records and markers, notes each in the state, applies the caller's transitions, and makes
/// all of that durable in `commit`. It must not be used again after an error: open another, which
/// finds out what really landed.
pub struct Journal {
    store: Arc<dyn StreamStore>,
    lease: Arc<Lease>,
    release: String,
    writer: Writer,
    /// Runs ahead of what is stored, until the next commit.
    state: StreamState,
    has_committed: bool,
    checkpoint_kv_revision: u64,
    /// The checkpoint as it is stored.
    checkpoint: Option<LastPublished>,
    copied_entry: Option<ChangelogEntry>,
    /// Positions that became known while writing, and wait for the next commit.
    positions: Vec<(Height, u64)>,
    next_position_to_check: Height,
    /// How many more messages than live ones the bucket had, when its markers were last counted.
    counted_surplus: Option<u64>,
}

/// What was found when a journal was opened.
pub struct Opened {
    pub has_started: bool,
    /// Records or markers were written after the last commit.
    pub has_tail: bool,
    pub lost_from: Option<Height>,
}

/// What retention removes once its commit has landed.
#[derive(Default)]
struct Removal {
    /// All messages below this sequence go, and `others` above it.
    below: u64,
    others: u64,
    oldest_kept: Option<u64>,
    /// The last commit's anchor, or 0. The new state may have given it up.
    old_anchor: u64,
}

impl Journal {
    /// `remembered` is the last checkpoint that this process wrote, in case every bucket went back.
    pub async fn open(
        store: Arc<dyn StreamStore>,
        lease: Arc<Lease>,
        release: String,
        remembered: Option<&LastPublished>,
    ) -> Result<(Self, Opened)> {
        let (entry, checkpoint) = stored::checkpoint_entry(&*store).await?;
        checkpoint.iter().try_for_each(|checkpoint| check_writable(&*store, checkpoint))?;
        let is_checkpoint_damaged = entry.value.is_some() && checkpoint.is_none();
        // In this order: whoever takes the lease later also rewrites the checkpoint later.
        lease.confirm().await?;
        let mut checkpoint_kv_revision = entry.kv_revision;
        if let Some(value) = entry.value {
            // A new KV revision makes an earlier owner's next write fail.
            let key = keys::last_published(store.stream());
            checkpoint_kv_revision =
                store.set(SharedBucket::Checkpoints, &key, value, Some(entry.kv_revision)).await?;
        }

        let remembered = remembered.filter(|own| {
            !checkpoint.as_ref().is_some_and(|stored| has_later_archive(stored, own))
        });
        let newest = remembered.into_iter().chain(&checkpoint).max_by_key(|known| known.serial);
        let Snapshot { state, has_started, span, has_tail, lost_from, is_outdated, .. } =
            Snapshot::take(&*store, newest).await?;
        if is_outdated {
            return Err(StoreError::Conflict("another owner is still writing".into()));
        }
        check_writable(&*store, state.published())?;
        if is_checkpoint_damaged && !has_started {
            return Err(damaged_beyond_repair(&*store));
        }
        lease.confirm().await?;
        // What was written after the state can hide a loss from the state's own count.
        let is_short = span.messages < state.min_messages();
        let lost_from = is_short.then_some(state.published().first_block).or(lost_from);
        let mut journal = Self {
            writer: Writer::after(&*store, span.last).await?,
            store,
            lease,
            release,
            state,
            has_committed: false,
            checkpoint_kv_revision,
            checkpoint,
            copied_entry: None,
            positions: Vec::new(),
            next_position_to_check: 0,
            counted_surplus: None,
        };
        journal.begin_counting().await?;
        Ok((journal, Opened { has_started, has_tail, lost_from }))
    }

    /// Fails if no journal could be opened, however long that was tried. It writes nothing.
    pub async fn check_can_open(reader: &dyn StreamReader) -> Result<()> {
        let ((entry, checkpoint), (_, state)) =
            tokio::try_join!(stored::checkpoint_entry(reader), reader.state())?;
        let mut known =
            checkpoint.iter().chain(state.iter().map(StreamState::published)).peekable();
        if known.peek().is_none() && entry.value.is_some() {
            return Err(damaged_beyond_repair(reader));
        }
        known.try_for_each(|published| check_writable(reader, published))
    }

    pub fn state(&self) -> &StreamState {
        &self.state
    }

    pub fn published(&self) -> &LastPublished {
        self.state.published()
    }

    /// Changes the state. The next commit stores that.
    pub fn apply(&mut self, transition: Transition) -> Result<()> {
        Ok(self.state.apply(transition)?)
    }

    pub fn reader(&self) -> Arc<dyn StreamReader> {
        self.store.clone()
    }

    /// The checkpoint as it is stored.
    pub fn checkpoint(&self) -> Option<&LastPublished> {
        self.checkpoint.as_ref()
    }

    /// Waits for all writes, so that what is read next includes them.
    pub async fn flush(&mut self) -> Result<()> {
        self.writer.flush().await
    }

    /// No write from now on has a lower sequence.
    pub fn next_sequence(&self) -> u64 {
        self.writer.last_sequence() + 1
    }

    /// Must be done before a record of that schema is written. Returns its key's KV revision.
    pub async fn register_schema(&self, schema: &Schema) -> Result<u64> {
        let position = Applied {
            revision: schema.revision,
            from_block: self.published().next_block(),
            from_sequence: self.next_sequence(),
            release: self.release.clone(),
            since: clock::now(),
            unknown: UnknownFields::new(),
        };
        schemas::register_schema(&*self.store, schema, position).await
    }

    /// Call before a block's records are written.
    pub async fn begin_block(&mut self, height: Height, id: impl Into<ShortId>) -> Result<()> {
        if let Some(full) = self.state.note_id(height, id.into()) {
            let name = control::ids(full.from);
            if self.has_to_count_writes() && self.store.control(&name).await?.is_none() {
                self.state.note_added();
            }
            self.writer.send(Kind::Control, &name, to_json(&full)?).await?;
        }
        let above = HeightRange::new(height, height.saturating_add(FAR_BLOCKS));
        let nothing_above = || self.state.runs().touching(above).next().is_none();
        if positions::has_position(self.state.published(), height) && nothing_above() {
            self.writer.fence().await?;
            self.positions.push((height, self.next_sequence()));
        }
        Ok(())
    }

    /// Call after [`Self::begin_block`].
    pub fn note_peaks(&mut self, block_id: ShortId, peaks: Option<Peaks>) -> bool {
        self.state.note_peaks(block_id, peaks)
    }

    /// `is_new` if its key holds no record.
    pub async fn put(&mut self, record: Encoded, is_new: bool) -> Result<()> {
        if let Some(object) = record.object {
            self.store_object(&record.key, object).await?;
        }
        let sequence = self.writer.send(Kind::Record, &record.key, record.value).await?;
        self.state.note_write(height_of(&record.key), sequence, false);
        if is_new {
            self.state.note_added();
        }
        Ok(())
    }

    pub async fn delete(&mut self, key: &str) -> Result<()> {
        if key.len() > MAX_KEY_BYTES {
            // A stranger's, so it needs no fence. With a marker's headers it could be too long for the server.
            return self.store.purge_key(key).await;
        }
        let sequence = self.writer.send(Kind::Marker, key, Bytes::new()).await?;
        self.state.note_write(height_of(key), sequence, true);
        Ok(())
    }

    pub async fn commit(&mut self) -> Result<()> {
        self.commit_before_removing(Removal::default()).await.map(drop)
    }

    /// Commits a state that stays true after the removal.
    /// Returns how many messages the bucket has until then, and how many of them are live.
    async fn commit_before_removing(&mut self, removal: Removal) -> Result<(u64, u64)> {
        let Removal { below, others, oldest_kept, old_anchor } = removal;
        self.lease.check()?;
        // Before the look at the bucket below, which should be the last thing ahead of the state.
        self.writer.fence().await?;
        if self.state.anchor() == 0 {
            let sequence = self.writer.send(Kind::Control, control::ANCHOR, Bytes::new()).await?;
            self.state.note_anchor(sequence);
        }
        // Not pipelined: if a rival took the slot of a record, the state could still land in its own.
        self.writer.flush().await?;
        let span = self.store.span().await?;
        // Retention looks for its cut in the bucket, so it would take a stranger's purge just before for its own.
        if span.shows_purge(&self.state) || (1..span.first).contains(&old_anchor) {
            return Err(StoreError::Conflict("the stream's bucket was purged".into()));
        }
        let messages = span.messages.saturating_sub(below.saturating_sub(span.first) + others);
        self.count_without_markers(span);
        let counts = (span.messages, self.state.min_messages());
        self.lower_count_by(below.saturating_sub(span.first) + others, oldest_kept);
        let new_term = (!std::mem::replace(&mut self.has_committed, true)).then(unique_name);
        self.state.stamp_commit(clock::now(), &self.release, new_term, messages);
        self.writer.send(Kind::Control, control::STATE, to_json(&self.state)?).await?;
        self.writer.flush().await?;
        self.copy_outward().await?;
        self.store.announce_commit().await;
        Ok(counts)
    }

    /// Fails if a bucket is not as this owner left it. An idle stream would not notice otherwise.
    /// Returns whether it has found a loss that markers had hidden, which no later session would see.
    pub async fn check(&mut self) -> Result<bool> {
        self.writer.flush().await?;
        let stream = self.store.stream();
        let (checkpoint_key, entry_key) =
            (keys::last_published(stream), keys::changelog_entry(stream, 0));
        let (span, checkpoint, _changelog_exists) = tokio::try_join!(
            self.store.span(),
            self.store.entry(SharedBucket::Checkpoints, &checkpoint_key),
            self.store.entry(SharedBucket::Changelog, &entry_key),
        )?;

        if span.last != self.writer.last_sequence() || span.shows_purge(&self.state) {
            return Err(StoreError::Conflict("something else changed the stream's bucket".into()));
        }
        if checkpoint.kv_revision != self.checkpoint_kv_revision {
            return Err(StoreError::Conflict("something else changed the checkpoint".into()));
        }
        self.restore_positions().await?;
        self.count_markers(span).await
    }
}

/// After the loss of all buckets, another process may have begun the stream anew from its archive. That stream's
/// serials start again, so it looks like a restored backup. Only the archive's serial rises across such a loss.
fn has_later_archive(stored: &LastPublished, remembered: &LastPublished) -> bool {
    let serial = |published: &LastPublished| Some(published.archive.as_ref()?.contents.serial);
    serial(stored) > serial(remembered)
}

fn check_writable(reader: &dyn StreamReader, published: &LastPublished) -> Result<()> {
    let refused = |why| stored::unusable(&format!("the stream {}", reader.stream()), why);
    published.formats.check_writable().map_err(refused)
}

fn damaged_beyond_repair(reader: &dyn StreamReader) -> StoreError {
    let stream = reader.stream();
    StoreError::unusable(format!(
        "the checkpoint of {stream} is damaged, and its bucket has no state to write it again from. \
         Restore either, or delete the key {} to start the stream as new",
        keys::last_published(stream)
    ))
}
