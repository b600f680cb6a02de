//! A stream's older blocks, in Parquet files: their format, their index, and the store that holds them.
//!
//! Nothing here decides what is archived. The stream's owner does, in `republisher::archiver`.

mod backup;
mod bookkeeping;
mod cache;
mod catalogs;
mod credentials;
mod error;
mod file;
mod files;
mod index;
mod local;
mod location;
mod manifest;
mod requests;
mod search;
mod service;
mod whole_head;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use sha2::{Digest, Sha256};
use tokio::sync::Notify;

pub use self::backup::BackupReport;
use self::cache::Caches;
pub use self::error::{Error, Result};
pub use self::file::{FileBuilder, NewFile, PackedGroup, fullness};
pub use self::files::{Files, Listed};
pub use self::index::next_merge;
pub use self::local::{LocalArchive, LocalArchives};
pub use self::location::{Location, S3Login};
pub use self::manifest::{MANIFEST, Manifest};
pub use self::search::DirectReader;
pub use self::service::hear_of_damage;
use crate::layout::{Catalog, Extent};
use crate::streams::StreamDef;

/// How many files' lists of row groups are kept. Each takes about 50 KiB.
const CACHED_DIRECTORIES: usize = 128;

/// One stream's folder of the archive. A file in it never changes, so whatever is read of one may be kept.
pub struct Archive {
    pub stream: StreamDef,
    /// Such as `fuel_outputs_0_1`.
    pub folder: String,
    /// Only tests change it, so that a small archive has sublists too.
    pub files_a_sublist: usize,
    files: Arc<dyn Files>,
    catalog: tokio::sync::Mutex<Option<(String, Arc<Catalog>)>>,
    directories: Cache<String, Arc<file::Directory>>,
    caches: Caches,
    uncommitted: Arc<Mutex<BTreeSet<String>>>,
    suspects: Mutex<BTreeSet<String>>,
    has_new_suspect: Notify,
}

/// Keeps a new file from being taken for an orphan while its commit is on the way.
#[must_use]
pub struct Uncommitted(Arc<Mutex<BTreeSet<String>>>, String);

impl Drop for Uncommitted {
    fn drop(&mut self) {
        self.0.lock().remove(&self.1);
    }
}

fn sha256(chunks: &[Bytes]) -> String {
    const_hex::encode(chunks.iter().fold(Sha256::new(), Digest::chain_update).finalize())
}

/// The pieces as one. A single piece is not copied.
fn joined(pieces: Vec<Bytes>) -> Bytes {
    match &pieces[..] {
        [only] => only.clone(),
        pieces => pieces.concat().into(),
    }
}

/// No name is ever used twice, so no write can replace a file that is in use.
fn new_path(start: &str, extension: &str) -> String {
    format!("{start}-{:016x}.{extension}", fastrand::u64(..))
}

impl Archive {
    /// Notices come from outside, so only this many are kept.
    const MAX_SUSPECTS: usize = 1_024;

    pub fn new(stream: StreamDef, folder: String, files: Arc<dyn Files>) -> Self {
        Self {
            stream,
            folder,
            files_a_sublist: catalogs::FILES_A_SUBLIST,
            files,
            catalog: tokio::sync::Mutex::default(),
            directories: Cache::new(CACHED_DIRECTORIES),
            caches: Caches::default(),
            uncommitted: Arc::default(),
            suspects: Mutex::default(),
            has_new_suspect: Notify::new(),
        }
    }

    /// For a message.
    pub fn name(&self) -> String {
        format!("{}/{}", self.files.name(), self.folder)
    }

    fn path(&self, path: &str) -> String {
        format!("{}/{path}", self.folder)
    }

    pub async fn get(&self, path: &str) -> Result<Option<Bytes>> {
        Ok(self.files.get(&self.path(path), None).await?)
    }

    pub async fn put(&self, path: &str, chunks: Vec<Bytes>) -> Result<()> {
        Ok(self.files.put(&self.path(path), chunks).await?)
    }

    async fn put_new(&self, path: &str, chunks: Vec<Bytes>) -> Result<Uncommitted> {
        self.uncommitted.lock().insert(path.to_owned());
        let uncommitted = Uncommitted(self.uncommitted.clone(), path.to_owned());
        self.put(path, chunks).await.map(|()| uncommitted)
    }

    pub fn uncommitted(&self) -> BTreeSet<String> {
        self.uncommitted.lock().clone()
    }

    pub async fn delete(&self, path: &str) -> Result<()> {
        Ok(self.files.delete(&self.path(path)).await?)
    }

    /// Copies a file of another stream's or version's folder to the same path in this one.
    pub async fn copy_from(&self, source: &Self, path: &str) -> Result<()> {
        match self.files.copy(&source.path(path), &self.path(path)).await? {
            true => Ok(()),
            false => Err(Error::damaged(path)),
        }
    }

    /// What lies in a subfolder, or with an empty name in all of the folder, by path. It is never the truth
    /// about what the archive holds: that is the catalog.
    pub async fn list(&self, subfolder: &str) -> Result<Vec<Listed>> {
        let (start, listed) = (self.path(""), self.files.list(&self.path(subfolder)).await?);
        let relative = |file: Listed| {
            Some(Listed { path: file.path.strip_prefix(&start)?.to_owned(), ..file })
        };
        let mut listed: Vec<Listed> = listed.into_iter().filter_map(relative).collect();
        listed.sort_by(|one, other| one.path.cmp(&other.path));
        Ok(listed)
    }

    /// Reads a part of a file, and fails if it is not what was written.
    fn read(&self, path: &str, extent: Extent) -> impl Future<Output = Result<Bytes>> + use<> {
        let range = extent.offset..extent.offset.saturating_add(extent.length);
        self.read_range(path, range, move |bytes: &[u8]| crc32fast::hash(bytes) == extent.crc32)
    }

    /// The read borrows nothing, so that a cache can finish it in a task of its own.
    fn read_range<F: FnOnce(&[u8]) -> bool>(
        &self,
        path: &str,
        range: Range<u64>,
        is_intact: F,
    ) -> impl Future<Output = Result<Bytes>> + use<F> {
        let (files, in_store, path) = (self.files.clone(), self.path(path), path.to_owned());
        async move {
            let length = range.end - range.start;
            let read = files.get(&in_store, Some(range)).await?;
            read.filter(|bytes| bytes.len() as u64 == length && is_intact(bytes))
                .ok_or_else(|| Error::damaged(&path))
        }
    }

    /// Whether a whole file is there, and has this hash.
    pub async fn is_intact(&self, path: &str, hash: &str) -> Result<bool> {
        Ok(self.get(path).await?.is_some_and(|bytes| sha256(&[bytes]) == hash))
    }

    /// Notes that a file may be damaged, for the stream's owner to look at.
    pub fn suspect(&self, path: &str) {
        let mut suspects = self.suspects.lock();
        if suspects.len() < Self::MAX_SUSPECTS {
            suspects.insert(path.to_owned());
            self.has_new_suspect.notify_one();
        }
    }

    pub fn suspects(&self) -> BTreeSet<String> {
        self.suspects.lock().clone()
    }

    pub fn clear_suspect(&self, path: &str) {
        self.suspects.lock().remove(path);
    }
}
