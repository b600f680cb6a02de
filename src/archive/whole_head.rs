//! Finds the newest commit of which a store has all files.
//!
//! A backup that was copied while the archive was written may have a head and lack what that head names.
//! Replaced files stay for a while, so such a copy still has all of an earlier commit.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use super::bookkeeping::HEADS;
use super::{Archive, Error, Result};
use crate::layout::{Catalog, Head};

/// A head, and what the store has of it.
pub struct WholeHead {
    /// Where the head lies, within the stream's folder.
    pub path: String,
    pub head: Head,
    /// The head as it is stored, with any fields of a later release.
    pub(super) bytes: Bytes,
    pub catalog: Arc<Catalog>,
    /// The paths of the files that the store lacks, or has at another size. No file's hash is checked.
    pub lacking: Vec<String>,
}

impl WholeHead {
    /// The index does not count, since it can be made again from the Parquet files.
    pub fn has_all_blocks(&self) -> bool {
        self.lacking.iter().all(|path| self.catalog.index_parts().any(|part| part.path == *path))
    }
}

impl Archive {
    /// The newest head that [has all its blocks](WholeHead::has_all_blocks). If none has, the newest whose catalog
    /// can be read, and `None` if there is not even that.
    pub async fn newest_whole_head(&self) -> Result<Option<WholeHead>> {
        // The heads are listed first. A head is stored after its files, so the second listing has those.
        let heads = self.list(HEADS).await?;
        let listed = self.list("").await?;
        let sizes: BTreeMap<&str, u64> = listed.iter().map(|it| (&*it.path, it.bytes)).collect();
        let mut incomplete = None;
        for file in heads.into_iter().rev().filter(|file| file.path.contains(".json")) {
            let Some(bytes) = self.get(&file.path).await? else { continue };
            let read = async {
                let head: Head = self.parse(&file.path, &bytes)?;
                Ok((self.catalog(&head.archive.contents).await?, head))
            };
            let (catalog, head) = match read.await {
                Err(Error::Damaged { .. }) => continue,
                read => read?,
            };
            let lacking =
                catalog.stored().filter(|(path, bytes, _)| sizes.get(path) != Some(bytes));
            let lacking = lacking.map(|(path, ..)| path.to_owned()).collect();
            let path = file.path.trim_end_matches(".copy").to_owned();
            let found = WholeHead { path, head, bytes, catalog, lacking };
            if found.has_all_blocks() {
                return Ok(Some(found));
            }
            incomplete = incomplete.or(Some(found));
        }
        Ok(incomplete)
    }
}
