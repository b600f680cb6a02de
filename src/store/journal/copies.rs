//! Copies a committed state to where plain NATS clients look: changelog, positions and checkpoint.

use std::iter::once;

use serde_json::json;

use super::{Journal, to_json};
use crate::layout::{
    ChangelogEntry, EntryState, FAR_BLOCKS, HeightRange, LastPublished, POSITION_INTERVAL, keys,
    now,
};
use crate::reader::{Book, Result, lowest_sequence};
use crate::values::Height;

pub(super) fn has_position(published: &LastPublished, height: Height) -> bool {
    height == published.first_block || height.is_multiple_of(POSITION_INTERVAL)
}

impl Journal {
    /// Finishes a commit that an earlier owner broke off, or refills bookkeeping that was lost.
    /// The state must be the committed one.
    pub async fn copy_outward(&mut self) -> Result<()> {
        self.copy_changelog_entry().await?;
        let published = &self.state.published;
        let is_copied =
            self.checkpoint.as_ref().is_some_and(|copy| copy.serial == published.serial);
        if published.block_number.is_none() || is_copied {
            return Ok(());
        }
        self.copy_positions().await?;
        self.lease.check()?;
        let (key, value) =
            (keys::last_published(self.store.stream()), to_json(&self.state.published)?);
        self.checkpoint_revision =
            self.store.set(Book::Checkpoints, &key, value, Some(self.checkpoint_revision)).await?;
        self.checkpoint = Some(self.state.published.clone());
        Ok(())
    }

    pub async fn copy_changelog_entry(&mut self) -> Result<()> {
        let Some(entry) = ChangelogEntry::of(self.store.stream(), &self.state.published) else {
            return Ok(());
        };
        let says_the_same = |copied: &ChangelogEntry| {
            ChangelogEntry { serial: copied.serial, ..entry.clone() } == *copied
        };
        if self.copied_entry.as_ref().is_some_and(says_the_same) {
            return Ok(());
        }
        let key = keys::changelog_entry(self.store.stream(), entry.number);
        let stored = self.store.entry(Book::Changelog, &key).await?;
        let is_current = |stored: ChangelogEntry| {
            let both_finished =
                (stored.state, entry.state) == (EntryState::Finished, EntryState::Finished);
            stored.id == entry.id && (stored.serial >= entry.serial || both_finished)
        };
        if !stored.parse().is_some_and(is_current) {
            self.lease.check()?;
            self.store.set(Book::Changelog, &key, to_json(&entry)?, Some(stored.revision)).await?;
        }
        self.copied_entry = Some(entry);
        Ok(())
    }

    /// The number for a new job's entry. After a restore, the changelog may be ahead of the state.
    pub async fn free_changelog_number(&mut self) -> Result<u64> {
        let mut number = self.state.published.changelog;
        loop {
            number += 1;
            let key = keys::changelog_entry(self.store.stream(), number);
            let stored = self.store.entry(Book::Changelog, &key).await?;
            let Some(entry) = stored.parse::<ChangelogEntry>() else { return Ok(number) };
            if entry.state == EntryState::Started {
                // Its job went with the lost state, and nobody should wait for it.
                let closed = ChangelogEntry {
                    state: EntryState::Finished,
                    finished_at: Some(now()),
                    ..entry
                };
                self.store
                    .set(Book::Changelog, &key, to_json(&closed)?, Some(stored.revision))
                    .await?;
            }
        }
    }

    async fn copy_positions(&mut self) -> Result<()> {
        let mut positions = std::mem::take(&mut self.positions);
        let published = &self.state.published;
        // After a loss sequences are used again, so no earlier position holds.
        let (from, end) = match &self.checkpoint {
            Some(copy) if copy.generation == published.generation => {
                (copy.next_block(), published.next_block())
            }
            Some(copy) => (published.first_block, copy.next_block().max(published.next_block())),
            None => (published.first_block, published.next_block()),
        };
        let multiples = multiples_between(from, end);
        let first_block = published.first_block;
        let earlier_first = self
            .checkpoint
            .as_ref()
            .map(|copy| copy.first_block)
            .filter(|earlier| *earlier < first_block);
        let first = (from <= first_block || earlier_first.is_some()).then_some(first_block);
        let known = positions.len();
        for height in first.into_iter().chain(multiples.filter(|height| *height > first_block)) {
            if !positions[..known].iter().any(|(known, _)| *known == height) {
                // A key far beyond the chain is a stranger's, and no record.
                let heights =
                    HeightRange::new(height, published.next_block().saturating_add(FAR_BLOCKS));
                let lowest = lowest_sequence(&*self.store, &self.state.runs, heights).await?;
                positions.push((height, lowest.unwrap_or(self.next_sequence())));
            }
        }
        for (height, sequence) in positions {
            self.lease.check()?;
            let key = keys::position(self.store.stream(), height);
            self.store
                .set(Book::Checkpoints, &key, to_json(&json!({ "sequence": sequence }))?, None)
                .await?;
        }
        // Before the checkpoint forgets where the stream used to start.
        for height in earlier_first
            .into_iter()
            .flat_map(|from| once(from).chain(multiples_between(from + 1, first_block)))
        {
            self.lease.check()?;
            self.store
                .unset(Book::Checkpoints, &keys::position(self.store.stream(), height))
                .await?;
        }
        Ok(())
    }
}

/// The heights from `from` to just below `end` that have a position by their number.
fn multiples_between(from: Height, end: Height) -> impl Iterator<Item = Height> {
    (from.div_ceil(POSITION_INTERVAL)..end.div_ceil(POSITION_INTERVAL))
        .map(|n| n * POSITION_INTERVAL)
}
