//! Copies a committed state to where plain NATS clients look: changelog, positions and checkpoint.

use super::{Journal, to_json};
use crate::layout::{ChangelogEntry, EntryState, keys};
use crate::reader::{Result, SharedBucket};
use crate::state::NewEntry;
use crate::util::{clock, unique_name};

impl Journal {
    /// Finishes a commit that an earlier owner broke off, or refills bookkeeping that was lost.
    /// The state must be the committed one.
    pub async fn copy_outward(&mut self) -> Result<()> {
        self.copy_changelog_entry().await?;
        let published = self.state.published();
        let is_copied =
            self.checkpoint.as_ref().is_some_and(|copy| copy.serial == published.serial);
        if published.block_number.is_none() || is_copied {
            return Ok(());
        }
        self.copy_positions().await?;
        self.lease.check()?;
        let (key, mut published) =
            (keys::last_published(self.store.stream()), self.state.published().clone());
        published.formats = published.formats.in_checkpoint();
        let expected = Some(self.checkpoint_kv_revision);
        self.checkpoint_kv_revision =
            self.store.set(SharedBucket::Checkpoints, &key, to_json(&published)?, expected).await?;
        self.checkpoint = Some(published);
        Ok(())
    }

    pub async fn copy_changelog_entry(&mut self) -> Result<()> {
        let Some(entry) = ChangelogEntry::of(self.store.stream(), self.state.published()) else {
            return Ok(());
        };
        let says_the_same = |copied: &ChangelogEntry| {
            ChangelogEntry { serial: copied.serial, ..entry.clone() } == *copied
        };
        if self.copied_entry.as_ref().is_some_and(says_the_same) {
            return Ok(());
        }
        let key = keys::changelog_entry(self.store.stream(), entry.number);
        let stored = self.store.entry(SharedBucket::Changelog, &key).await?;
        let earlier =
            stored.understood::<ChangelogEntry>().filter(|earlier| earlier.id == entry.id);
        let is_current = |earlier: &ChangelogEntry| {
            earlier.serial >= entry.serial
                || (earlier.state, entry.state) == (EntryState::Finished, EntryState::Finished)
        };
        if !earlier.as_ref().is_some_and(is_current) {
            let unknown = earlier.map(|earlier| earlier.unknown).unwrap_or_default();
            let value = to_json(&ChangelogEntry { unknown, ..entry.clone() })?;
            self.lease.check()?;
            self.store.set(SharedBucket::Changelog, &key, value, Some(stored.kv_revision)).await?;
        }
        self.copied_entry = Some(entry);
        Ok(())
    }

    /// A changelog entry for a job that is about to begin.
    pub async fn new_entry(&mut self) -> Result<NewEntry> {
        Ok(NewEntry {
            number: self.free_changelog_number().await?,
            id: unique_name(),
            release: self.release.clone(),
            now: clock::now(),
            first_sequence: self.next_sequence(),
        })
    }

    /// After a restore, the changelog may be ahead of the state.
    async fn free_changelog_number(&self) -> Result<u64> {
        let mut number = self.state.published().changelog;
        loop {
            number = number.saturating_add(1);
            let key = keys::changelog_entry(self.store.stream(), number);
            let stored = self.store.entry(SharedBucket::Changelog, &key).await?;
            if stored.value.is_none() || number == u64::MAX {
                return Ok(number);
            }
            let entry = stored.understood::<ChangelogEntry>();
            if let Some(entry) = entry.filter(|entry| entry.state == EntryState::Started) {
                // Its job went with the lost state, and nobody should wait for it.
                let (state, finished_at) = (EntryState::Finished, Some(clock::now()));
                let closed = to_json(&ChangelogEntry { state, finished_at, ..entry })?;
                self.store
                    .set(SharedBucket::Changelog, &key, closed, Some(stored.kv_revision))
                    .await?;
            }
        }
    }
}
