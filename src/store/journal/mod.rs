//! An owner's hold on one stream: every write goes through it, and it commits in one place.
//!
//! A commit waits for all writes, stores the state in the data bucket, and then copies it outward:
//! to the changelog, the positions and last the checkpoint. So nothing outside is ever ahead of the data.

mod copies;
mod expiry;
mod objects;

use std::sync::Arc;

use bytes::Bytes;

use super::{Lease, StreamStore, Writer, to_json};
use crate::layout::{
    ChangelogEntry, FAR_BLOCKS, FORMAT, HeightRange, LastPublished, MAX_KEY_BYTES, ShortId,
    StreamState, control, height_of, keys, now,
};
use crate::reader::{Book, Kind, Result, Snapshot, StoreError, StreamReader, checkpoint};
use crate::streams::Encoded;
use crate::values::Height;
use crate::versions::{Applied, Schema};

/// Must not be used again after an error: open another, which finds out what really landed.
pub struct Journal {
    store: Arc<dyn StreamStore>,
    lease: Arc<Lease>,
    release: String,
    writer: Writer,
    /// Runs ahead of what is stored, until the next commit.
    pub state: StreamState,
    has_committed: bool,
    checkpoint_revision: u64,
    /// The checkpoint as it is stored.
    checkpoint: Option<LastPublished>,
    copied_entry: Option<ChangelogEntry>,
    /// Positions that became known while writing, and wait for the next commit.
    positions: Vec<(Height, u64)>,
}

/// What was found when a journal was opened.
pub struct Opened {
    pub has_started: bool,
    /// Records or markers were written after the last commit.
    pub has_tail: bool,
    pub lost_from: Option<Height>,
}

impl Journal {
    /// `remembered` is the last checkpoint that this process wrote, in case every bucket went back.
    pub async fn open(
        store: Arc<dyn StreamStore>,
        lease: Arc<Lease>,
        release: String,
        remembered: Option<&LastPublished>,
    ) -> Result<(Self, Opened)> {
        let (entry, stored) = checkpoint(&*store).await?;
        // In this order: whoever takes the lease later also rewrites the checkpoint later.
        lease.confirm().await?;
        let mut checkpoint_revision = entry.revision;
        if let Some(value) = entry.value {
            // A new revision makes an earlier owner's next write fail.
            let key = keys::last_published(store.stream());
            checkpoint_revision =
                store.set(Book::Checkpoints, &key, value, Some(entry.revision)).await?;
        }

        let witness =
            remembered.into_iter().chain(&stored).max_by_key(|published| published.serial);
        let Snapshot { state, unstarted, last_sequence, has_tail, lost_from, is_outdated } =
            Snapshot::take(&*store, witness).await?;
        if is_outdated {
            return Err(StoreError::Conflict("another owner is still writing".into()));
        }
        lease.confirm().await?;
        let opened = Opened { has_started: state.is_some(), has_tail, lost_from };
        let journal = Self {
            writer: Writer::after(&*store, last_sequence).await?,
            store,
            lease,
            release,
            state: state.unwrap_or(unstarted),
            has_committed: false,
            checkpoint_revision,
            checkpoint: stored,
            copied_entry: None,
            positions: Vec::new(),
        };
        Ok((journal, opened))
    }

    pub fn reader(&self) -> Arc<dyn StreamReader> {
        self.store.clone()
    }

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

    /// Where a schema applies from, if this owner is the first to write it.
    pub fn position_of(&self, schema: &Schema) -> Applied {
        Applied {
            revision: schema.revision,
            from_block: self.state.published.next_block(),
            from_sequence: self.next_sequence(),
            release: self.release.clone(),
            since: now(),
        }
    }

    /// Call before a block's records are written.
    pub async fn begin_block(&mut self, height: Height, id: impl Into<ShortId>) -> Result<()> {
        if height == self.state.history.next()
            && let Some(full) = self.state.history.push(id)
        {
            self.writer.send(Kind::Control, &control::ids(full.from), to_json(&full)?).await?;
        }
        let above = HeightRange::new(height, height.saturating_add(FAR_BLOCKS));
        let nothing_above = || self.state.runs.touching(above).next().is_none();
        if copies::has_position(&self.state.published, height) && nothing_above() {
            self.writer.fence().await?;
            self.positions.push((height, self.next_sequence()));
        }
        Ok(())
    }

    pub async fn put(&mut self, record: Encoded) -> Result<()> {
        if let Some(object) = record.object {
            let sequence = self.store.put_object(&object.name, object.bytes).await?;
            self.note_object(&record.key, &object.name, sequence).await?;
        }
        let sequence = self.writer.send(Kind::Record, &record.key, record.value).await?;
        self.state.note(height_of(&record.key), sequence, false);
        Ok(())
    }

    pub async fn delete(&mut self, key: &str) -> Result<()> {
        if key.len() > MAX_KEY_BYTES {
            // A stranger's, so it needs no fence. With a marker's headers it could be too long for the server.
            return self.store.purge_key(key).await;
        }
        let sequence = self.writer.send(Kind::Marker, key, Bytes::new()).await?;
        self.state.note(height_of(key), sequence, true);
        Ok(())
    }

    pub async fn commit(&mut self) -> Result<()> {
        self.commit_before_removing(0, 0).await
    }

    /// Commits a state that stays true when all below a sequence goes, and `others` messages above it.
    async fn commit_before_removing(&mut self, below: u64, others: u64) -> Result<()> {
        self.lease.check()?;
        if self.state.anchor == 0 {
            self.state.anchor =
                self.writer.send(Kind::Control, control::ANCHOR, Bytes::new()).await?;
        }
        let published = &mut self.state.published;
        published.serial = published.serial.saturating_add(1);
        published.epoch_timestamp = now();
        published.republish_count =
            published.counters.all.saturating_add(published.counters.stream);
        published.release.clone_from(&self.release);
        published.format = FORMAT;
        if !std::mem::replace(&mut self.has_committed, true) {
            self.state.begin_term();
        }

        // Not pipelined: if a rival took the slot of a record, the state could still land in its own.
        self.writer.flush().await?;
        let span = self.store.span().await?;
        if span.shows_purge(&self.state) {
            return Err(StoreError::Conflict("the stream's bucket was purged".into()));
        }
        self.state.messages =
            span.messages.saturating_sub(below.saturating_sub(span.first) + others);
        self.writer.send(Kind::Control, control::STATE, to_json(&self.state)?).await?;
        self.writer.flush().await?;
        self.copy_outward().await?;
        self.store.announce_commit().await;
        Ok(())
    }

    /// Fails if a bucket is not as this owner left it. An idle stream would not notice otherwise.
    pub async fn check(&mut self) -> Result<()> {
        self.writer.flush().await?;
        let stream = self.store.stream();
        let (checkpoint_key, entry_key) =
            (keys::last_published(stream), keys::changelog_entry(stream, 0));
        let (span, checkpoint, _changelog_exists) = tokio::try_join!(
            self.store.span(),
            self.store.entry(Book::Checkpoints, &checkpoint_key),
            self.store.entry(Book::Changelog, &entry_key),
        )?;

        if span.last != self.writer.last_sequence() || span.shows_purge(&self.state) {
            return Err(StoreError::Conflict("something else changed the stream's bucket".into()));
        }
        if checkpoint.revision != self.checkpoint_revision {
            return Err(StoreError::Conflict("something else changed the checkpoint".into()));
        }
        Ok(())
    }
}
