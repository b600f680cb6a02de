//! Looks after a stream's oversized values in the object store.

use super::Journal;
use crate::layout::{Overflow, height_of};
use crate::reader::{Kind, Result, StoreError};
use crate::state::Objects;
use crate::streams::Object;
use crate::values::{Height, HeightRange};

impl Journal {
    /// The heights to mend, if the object store has lost the stream's newest object. That is told only
    /// once, so the work for them must be in the next commit.
    pub async fn take_lost_objects(&mut self) -> Result<Option<HeightRange>> {
        if !self.is_newest_object_lost().await? {
            return Ok(None);
        }
        self.state.replace_newest_object(None);
        let kept = |height: Height| height.max(self.published().first_block);
        let heights = self.state.objects().map(|objects| objects.heights);
        Ok(heights.map(|heights| HeightRange::new(kept(heights.from), kept(heights.to))))
    }

    async fn is_newest_object_lost(&self) -> Result<bool> {
        let Some(Objects { newest: Some((name, sequence)), .. }) = self.state.objects() else {
            return Ok(false);
        };
        Ok(self.store.object_sequence(name).await?.is_none_or(|found| found < *sequence))
    }

    /// Notes an object that was found in place, so that its loss is noticed too.
    pub async fn keep_object(&mut self, key: &str, name: &str) -> Result<()> {
        match self.store.object_sequence(name).await? {
            Some(sequence) => self.note_object(key, name, sequence).await,
            None => Err(StoreError::Conflict(format!("the object {name} has vanished"))),
        }
    }

    pub(super) async fn store_object(&mut self, key: &str, object: Object) -> Result<()> {
        // Storing the newest again would hide the loss of the others. The next session starts by noting that.
        if self.is_newest_object_lost().await? {
            return Err(StoreError::Conflict("the object store lost data".into()));
        }
        let newest = self.state.objects().and_then(|objects| objects.newest.as_ref());
        if newest.is_some_and(|(name, _)| *name == object.name)
            && self.store.object(&object.name).await?.as_ref() == Some(&object.bytes)
        {
            return self.keep_object(key, &object.name).await;
        }
        let sequence = self.store.put_object(&object.name, object.bytes).await?;
        self.note_object(key, &object.name, sequence).await
    }

    async fn note_object(&mut self, key: &str, name: &str, sequence: u64) -> Result<()> {
        // A loss that has not been dealt with must not be hidden behind a newer object.
        let is_lost = self.is_newest_object_lost().await?;
        self.state.note_object(height_of(key), (!is_lost).then_some((name, sequence)));
        Ok(())
    }

    /// Deletes the objects of these heights that no record points to. All writes must be stored.
    pub async fn delete_unused_objects(&mut self, heights: HeightRange) -> Result<()> {
        let Some(objects) = self.state.objects().cloned() else { return Ok(()) };
        if objects.heights.to < heights.from || heights.to < objects.heights.from {
            return Ok(());
        }
        let (mut sequence, mut newest, mut unused) = (1, None, Vec::new());
        let mut lowest_kept: Option<Height> = None;
        while let Some((found, name)) = self.store.next_object(sequence).await? {
            sequence = found + 1;
            let Some(key) = Overflow::key_of(self.store.stream(), &name) else { continue };
            if !heights.contains(height_of(key)) || self.points_to(key, &name).await? {
                lowest_kept = lowest_kept.into_iter().chain([height_of(key)]).min();
                newest = Some((name, found));
            } else {
                unused.push((name, found));
            }
        }
        if objects.newest.is_some_and(|(newest, _)| unused.iter().any(|(name, _)| *name == newest))
        {
            // Committed first, or the deletion would look like a loss.
            self.state.replace_newest_object(newest);
            self.commit().await?;
        }
        for (name, sequence) in unused {
            self.lease.check()?;
            self.store.delete_object(&name, sequence).await?;
        }
        // Keeps retention from listing all objects again until the lowest expires. Objects that were lost
        // are not listed, and their heights are needed to mend them.
        if objects.heights.from < self.published().first_block
            && !self.is_newest_object_lost().await?
        {
            self.state.forget_expired_objects(lowest_kept);
        }
        Ok(())
    }

    async fn points_to(&self, key: &str, object: &str) -> Result<bool> {
        let record = self.store.record(key).await?.filter(|message| message.kind == Kind::Record);
        Ok(record
            .and_then(|record| Overflow::in_value(&record.value))
            .is_some_and(|to| to.object == object))
    }
}
