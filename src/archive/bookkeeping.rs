//! Reads and writes what lies beside the Parquet files and their catalogs: the heads and the owner.

use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::manifest::EMPTY_FILE;
use super::{Archive, Error, Listed, MANIFEST, Result};
use crate::layout::{self, ArchiveState, Head, Ownership, Unreadable};
use crate::util::Failure;

pub(super) const OWNER: &str = "owner.json";
pub(super) const HEADS: &str = "heads/";
const SUBFOLDERS: [&str; 4] = ["data/", "index/", "catalogs/", HEADS];

pub(super) fn to_json(value: &impl Serialize) -> Result<Bytes> {
    serde_json::to_vec(value).map(Bytes::from).map_err(Error::unusable)
}

impl Archive {
    /// A catalog or a head cannot be made again from the node, so each is stored twice.
    pub fn with_copy(path: &str) -> [String; 2] {
        [path.to_owned(), format!("{path}.copy")]
    }

    pub(super) async fn put_twice(&self, path: &str, bytes: Vec<Bytes>) -> Result<()> {
        let [first, second] = Self::with_copy(path);
        tokio::try_join!(self.put(&first, bytes.clone()), self.put(&second, bytes)).map(drop)
    }

    pub(super) fn parse<T: DeserializeOwned>(&self, path: &str, bytes: &[u8]) -> Result<T> {
        layout::parse(bytes).map_err(|why| match why {
            Unreadable::Damaged(_) => Error::damaged(path),
            why => {
                Error::Unusable(Failure::caused_by(format!("{}/{path} {why}", self.name()), why))
            }
        })
    }

    /// Whether this folder holds the archive that a stream's state describes. It asks the store, and no cache.
    /// No two catalogs have one name, so the catalog proves it. Until there is one, the owner's name does.
    pub(super) async fn is_named_by(&self, state: &ArchiveState) -> Result<bool> {
        match state.contents.catalog {
            Some(_) => self.has_catalog(&state.contents).await,
            None => Ok(self.ownership().await?.is_some_and(|found| found.holder == state.owner)),
        }
    }

    /// Whether the store has a file now, whatever has been cached of it.
    pub async fn has(&self, path: &str) -> Result<bool> {
        Ok(self.files.get(&self.path(path), Some(0..1)).await?.is_some())
    }

    /// `commit` is the serial of the stream's state. Returns its path, by which later heads sort higher.
    pub async fn store_head(&self, head: &Head, commit: u64) -> Result<String> {
        let path = format!("{HEADS}{:020}-{commit:020}.json", head.archive.contents.serial);
        self.put_twice(&path, vec![to_json(head)?]).await.map(|()| path)
    }

    /// The newest that can be read. It fails if there is none, and the folder has had one.
    pub async fn newest_head(&self) -> Result<Option<Head>> {
        let heads = match self.list(HEADS).await {
            Ok(heads) => heads,
            // The library says of a read, and not of a listing, whether the login was refused.
            Err(error) => {
                return Err(self.has(OWNER).await.err().filter(Error::is_refusal).unwrap_or(error));
            }
        };
        let (is_whole, mut damaged) = (|file: &Listed| file.path.contains(".json"), None);
        for file in heads.into_iter().rev().filter(is_whole) {
            let bytes = self
                .get(&file.path)
                .await?
                .ok_or_else(|| Failure::from("a head has just been replaced"))?;
            match self.parse(&file.path, &bytes) {
                Err(error @ Error::Damaged { .. }) => damaged = damaged.or(Some(error)),
                head => return head.map(Some),
            }
        }
        if let Some(error) = damaged {
            return Err(error);
        } else if !self.has_listed_blocks().await? {
            return Ok(None);
        }
        // A manifest is stored only after its head, but a writer may have stored both since the listing.
        match self.list(HEADS).await?.iter().any(is_whole) {
            true => Err(Failure::from("the first head has just been stored").into()),
            false => Err(Error::damaged(HEADS)),
        }
    }

    pub fn is_head(path: &str) -> bool {
        path.starts_with(HEADS)
    }

    /// Whether a path lies where fuelcast keeps its own files. Anything else in the folder is left alone.
    pub fn is_own(path: &str) -> bool {
        SUBFOLDERS.iter().any(|folder| path.starts_with(folder))
    }

    pub async fn delete_unfinished(&self, age: Duration) -> Result<()> {
        for folder in SUBFOLDERS.into_iter().chain([""]) {
            self.files.delete_unfinished(&self.path(folder), age).await?;
        }
        Ok(())
    }

    /// The owner's file goes last, so that a second try still finds the folder to be its own.
    pub async fn delete_all(&self) -> Result<()> {
        self.delete(MANIFEST).await?;
        self.delete(EMPTY_FILE).await?;
        self.delete_unfinished(Duration::ZERO).await?;
        let listed = self.list("").await?;
        let own = listed.iter().filter(|file| Self::is_own(&file.path));
        stream::iter(own)
            .map(Ok)
            .try_for_each_concurrent(16, |file| self.delete(&file.path))
            .await?;
        self.delete(OWNER).await
    }

    /// `None` also if it is damaged: whoever is running writes it again.
    pub async fn ownership(&self) -> Result<Option<Ownership>> {
        Ok(self.get(OWNER).await?.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
    }

    pub async fn store_ownership(&self, ownership: &Ownership) -> Result<()> {
        self.put(OWNER, vec![to_json(ownership)?]).await
    }
}
