//! Looks up which block a stream published at a height.

use std::sync::Arc;

use super::{Result, StreamReader};
use crate::layout::{IdPage, ShortId, control};
use crate::values::Height;

/// The ids of the blocks that a stream has published. It keeps the last page that it read.
pub struct PublishedIds {
    reader: Arc<dyn StreamReader>,
    newest: IdPage,
    last_read: IdPage,
}

impl PublishedIds {
    /// `newest` is the page in the stream's state. Stored pages above it are left over from a fork.
    pub fn new(reader: Arc<dyn StreamReader>, newest: IdPage) -> Self {
        Self { reader, newest, last_read: IdPage::default() }
    }

    pub async fn get(&mut self, height: Height) -> Result<Option<ShortId>> {
        Ok(self.page_of(height).await?.get(height))
    }

    /// The newest page that is left if the ids from `height` on are dropped.
    pub async fn page_below(&mut self, height: Height) -> Result<IdPage> {
        if height >= self.newest.next() {
            return Ok(self.newest.clone());
        }
        let mut page = self.page_of(height.saturating_sub(1)).await?.clone();
        page.cut_from(height);
        Ok(if page.next() == height { page } else { IdPage::empty_at(height) })
    }

    async fn page_of(&mut self, height: Height) -> Result<&IdPage> {
        if height >= IdPage::start_of(self.newest.from) {
            return Ok(&self.newest);
        }
        if self.last_read.get(height).is_none() {
            let stored = self.reader.control(&control::ids(height)).await?;
            self.last_read = stored
                .and_then(|page| serde_json::from_slice(&page.value).ok())
                .unwrap_or_default();
        }
        Ok(&self.last_read)
    }
}
