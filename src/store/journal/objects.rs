//! Looks after a stream's oversized values in the object store.

use super::Journal;
use crate::layout::{HeightRange, Objects, Overflow, height_of};
use crate::reader::{Kind, Result, StoreError};

impl Journal {
    /// The heights to repair, if the object store has lost the stream's newest object.
    pub async fn lost_objects(&mut self) -> Result<Option<HeightRange>> {
        let is_lost = self.is_newest_object_lost().await?;
        let Some(objects) = self.state.objects.as_mut().filter(|_| is_lost) else {
            return Ok(None);
        };
        objects.newest = None;
        let (heights, first_block) = (objects.heights, self.state.published.first_block);
        Ok(Some(HeightRange::new(heights.from.max(first_block), heights.to.max(first_block))))
    }

    async fn is_newest_object_lost(&self) -> Result<bool> {
        let Some(Objects { newest: Some((name, sequence)), .. }) = &self.state.objects else {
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

    pub(super) async fn note_object(&mut self, key: &str, name: &str, sequence: u64) -> Result<()> {
        // A loss that has not been dealt with must not be hidden behind a newer object.
        let is_lost = self.is_newest_object_lost().await?;
        let heights = HeightRange::new(height_of(key), height_of(key));
        let objects = self.state.objects.get_or_insert(Objects { heights, newest: None });
        objects.heights = objects.heights.hull(heights);
        if !is_lost && objects.newest.as_ref().is_none_or(|(_, newest)| *newest < sequence) {
            objects.newest = Some((name.to_owned(), sequence));
        }
        Ok(())
    }

    /// Deletes the objects of these heights that no record points to. All writes must be stored.
    pub async fn delete_unused_objects(&mut self, heights: HeightRange) -> Result<()> {
        let Some(objects) = self.state.objects.clone() else { return Ok(()) };
        if objects.heights.to < heights.from || heights.to < objects.heights.from {
            return Ok(());
        }
        let (mut sequence, mut newest, mut unused) = (1, None, Vec::new());
        let mut kept: Option<HeightRange> = None;
        while let Some((found, name)) = self.store.next_object(sequence).await? {
            sequence = found + 1;
            let Some(key) = Overflow::key_of(self.store.stream(), &name) else { continue };
            if !heights.contains(height_of(key)) || self.points_to(key, &name).await? {
                let height = HeightRange::new(height_of(key), height_of(key));
                kept = Some(kept.map_or(height, |kept| kept.hull(height)));
                newest = Some((name, found));
            } else {
                unused.push(name);
            }
        }
        if objects.newest.is_some_and(|(name, _)| unused.contains(&name))
            && let Some(objects) = &mut self.state.objects
        {
            // Committed first, or the deletion would look like a loss.
            objects.newest = newest;
            self.commit().await?;
        }
        for name in unused {
            // Deletions are not fenced, so each is made under a lease that was just seen to hold.
            self.lease.check()?;
            self.store.delete_object(&name).await?;
        }
        self.forget_expired_objects(kept).await
    }

    /// Keeps retention from listing all objects again until the lowest of those `kept` expires.
    async fn forget_expired_objects(&mut self, kept: Option<HeightRange>) -> Result<()> {
        let first_block = self.state.published.first_block;
        // Objects that were lost are not listed, and their heights are needed to mend them.
        let is_lost = self.is_newest_object_lost().await?;
        let Some(objects) =
            self.state.objects.as_mut().filter(|objects| objects.heights.from < first_block)
        else {
            return Ok(());
        };
        match kept {
            _ if is_lost => {}
            Some(kept) => objects.heights.from = kept.from.min(objects.heights.to),
            None => self.state.objects = None,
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
