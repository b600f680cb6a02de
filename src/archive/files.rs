//! The little that the archive needs of a store. It needs no conditional write.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};

use crate::util::Failure;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    pub path: String,
    pub bytes: u64,
}

/// A folder or an S3 bucket; in the simulation, memory. After an error, a write may still land later.
#[async_trait]
pub trait Files: Send + Sync {
    /// Where they are, for a message.
    fn name(&self) -> &str;

    /// Replaces a file whole. It is durable when this returns.
    async fn put(&self, path: &str, chunks: Vec<Bytes>) -> Result<(), Failure>;

    /// `None` if there is no such file. Of a range beyond its end, less is returned, or `None`.
    async fn get(&self, path: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>, Failure>;

    /// Every file under a folder, at any depth.
    async fn list(&self, folder: &str) -> Result<Vec<Listed>, Failure>;

    /// Returns whether there was such a file.
    async fn copy(&self, from: &str, to: &str) -> Result<bool, Failure>;

    /// It is no error if there is no such file.
    async fn delete(&self, path: &str) -> Result<(), Failure>;

    /// Removes from a folder what killed writers left half written this long ago. No listing shows that.
    async fn delete_unfinished(&self, _folder: &str, _age: Duration) -> Result<(), Failure> {
        Ok(())
    }
}

pub(super) struct StoredFiles {
    pub name: String,
    pub store: Arc<dyn ObjectStore>,
    /// Where they are on disk, unless on S3.
    pub folder: Option<PathBuf>,
}

fn if_present<T>(outcome: object_store::Result<T>) -> Result<Option<T>, Failure> {
    match outcome {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        outcome => outcome.map(Some).map_err(Failure::of),
    }
}

#[async_trait]
impl Files for StoredFiles {
    fn name(&self) -> &str {
        &self.name
    }

    async fn put(&self, path: &str, chunks: Vec<Bytes>) -> Result<(), Failure> {
        self.store
            .put(&Path::from(path), chunks.into_iter().collect())
            .await
            .map(drop)
            .map_err(Failure::of)
    }

    async fn get(&self, path: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>, Failure> {
        let path = Path::from(path);
        let Some(range) = range else {
            return if_present(async { self.store.get(&path).await?.bytes().await }.await);
        };
        match if_present(self.store.get_range(&path, range.clone()).await) {
            // A range beyond the end of a file that was cut short is an error like any other.
            Err(failure) => match self.store.head(&path).await {
                Ok(file) if file.size < range.end => Ok(None),
                _ => Err(failure),
            },
            read => read,
        }
    }

    async fn list(&self, folder: &str) -> Result<Vec<Listed>, Failure> {
        let listed = self.store.list(Some(&Path::from(folder)));
        let listed = listed.map_ok(|file| Listed { path: file.location.into(), bytes: file.size });
        listed.try_collect().await.map_err(Failure::of)
    }

    async fn copy(&self, from: &str, to: &str) -> Result<bool, Failure> {
        Ok(if_present(self.store.copy(&Path::from(from), &Path::from(to)).await)?.is_some())
    }

    async fn delete(&self, path: &str) -> Result<(), Failure> {
        if_present(self.store.delete(&Path::from(path)).await).map(drop)
    }

    async fn delete_unfinished(&self, folder: &str, age: Duration) -> Result<(), Failure> {
        let Some(folder) = self.folder.as_ref().map(|root| root.join(folder)) else {
            return Ok(());
        };
        let Ok(mut entries) = tokio::fs::read_dir(folder).await else { return Ok(()) };
        while let Some(entry) = entries.next_entry().await.map_err(Failure::of)? {
            // The library writes `name#1`, and renames that.
            let name = entry.file_name();
            let is_unfinished = name
                .to_string_lossy()
                .rsplit_once('#')
                .is_some_and(|(_, number)| number.parse::<u32>().is_ok());
            let is_old = async || {
                entry
                    .metadata()
                    .await
                    .ok()?
                    .modified()
                    .ok()?
                    .elapsed()
                    .ok()
                    .filter(|elapsed| *elapsed >= age)
            };
            if is_unfinished && is_old().await.is_some() {
                // Its writer may have woken and finished it.
                let _ = tokio::fs::remove_file(entry.path()).await;
            }
        }
        Ok(())
    }
}
