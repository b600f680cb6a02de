//! Reads and writes what lies beside the Parquet files: catalogs, heads, the owner and the manifest.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Archive, Error, FileBuilder, Result, new_path, sha256};
use crate::layout::{
    self, ArchiveState, Catalog, CatalogName, Contents, DataFile, Head, Ownership, Unreadable,
};
use crate::util::Failure;
use crate::values::Height;

pub const MANIFEST: &str = "manifest.jsonl";
pub(super) const OWNER: &str = "owner.json";
pub(super) const HEADS: &str = "heads/";
const EMPTY_FILE: &str = "empty.parquet";
const EMPTY_MANIFEST: &str =
    "{\"path\":\"empty.parquet\",\"from\":null,\"to\":null,\"rows\":0,\"sha256\":null}\n";
const SUBFOLDERS: [&str; 4] = ["data/", "index/", "catalogs/", HEADS];

fn to_json(value: &impl Serialize) -> Result<Bytes> {
    serde_json::to_vec(value).map(Bytes::from).map_err(Error::unusable)
}

/// A line for each file that has any height which is served. With no such file it lists one that has no rows,
/// since SQL engines refuse an empty list.
pub fn manifest(catalog: &Catalog, archive: &ArchiveState) -> Result<Bytes> {
    #[derive(Serialize)]
    struct Line<'a> {
        path: &'a str,
        from: Height,
        to: Height,
        rows: u64,
        sha256: &'a str,
    }
    let (mut lines, served) = (Vec::new(), archive.served());
    for DataFile { path, from, to, rows, sha256, .. } in
        catalog.files.iter().filter(|file| served.within(file.heights()).next().is_some())
    {
        let line = Line { path, from: *from, to: *to, rows: *rows, sha256 };
        serde_json::to_writer(&mut lines, &line).map_err(Error::unusable)?;
        lines.push(b'\n');
    }
    Ok(if lines.is_empty() { EMPTY_MANIFEST.into() } else { lines.into() })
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

    pub async fn catalog(&self, contents: &Contents) -> Result<Arc<Catalog>> {
        let Some(name) = &contents.catalog else { return Ok(Arc::default()) };
        let mut kept = self.catalog.lock().await;
        if let Some((_, catalog)) = kept.as_ref().filter(|(path, _)| *path == name.path) {
            return Ok(catalog.clone());
        }
        let catalog = Arc::new(self.parse(&name.path, &self.get_either_copy(name).await?)?);
        Ok(kept.insert((name.path.clone(), catalog)).1.clone())
    }

    pub(super) async fn get_either_copy(&self, name: &CatalogName) -> Result<Bytes> {
        for path in Self::with_copy(&name.path) {
            let is_intact = |bytes: &Bytes| sha256(std::slice::from_ref(bytes)) == name.sha256;
            if let Some(bytes) = self.get(&path).await?.filter(is_intact) {
                return Ok(bytes);
            }
        }
        Err(Error::damaged(&name.path))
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

    /// The same for either copy of a catalog. An archive that has no file yet needs none.
    pub async fn has_catalog(&self, contents: &Contents) -> Result<bool> {
        let Some(name) = &contents.catalog else { return Ok(true) };
        let [first, second] = Self::with_copy(&name.path);
        Ok(self.has(&first).await? || self.has(&second).await?)
    }

    /// It counts only once a commit names what this returns.
    pub async fn store_catalog(&self, catalog: Catalog, serial: u64) -> Result<Contents> {
        let bytes = vec![to_json(&catalog)?];
        let name = CatalogName {
            path: new_path(&format!("catalogs/{serial:010}"), "json"),
            sha256: sha256(&bytes),
        };
        let path = name.path.clone();
        self.put_twice(&path, bytes).await?;
        let contents = catalog.contents(serial, name);
        *self.catalog.lock().await = Some((path, Arc::new(catalog)));
        Ok(contents)
    }

    /// `commit` is the serial of the stream's state. Returns its path, by which later heads sort higher.
    pub async fn store_head(&self, head: &Head, commit: u64) -> Result<String> {
        let path = format!("{HEADS}{:020}-{commit:020}.json", head.archive.contents.serial);
        self.put_twice(&path, vec![to_json(head)?]).await.map(|()| path)
    }

    /// The newest that can be read. It fails if there is none, and the folder has had one.
    pub async fn newest_head(&self) -> Result<Option<Head>> {
        let mut damaged = None;
        for file in
            self.list(HEADS).await?.into_iter().rev().filter(|file| file.path.contains(".json"))
        {
            let bytes = self
                .get(&file.path)
                .await?
                .ok_or_else(|| Failure::from("a head has just been replaced"))?;
            match self.parse(&file.path, &bytes) {
                Err(error @ Error::Damaged { .. }) => damaged = damaged.or(Some(error)),
                head => return head.map(Some),
            }
        }
        // A manifest is stored only after its head.
        let is_listed =
            self.get(MANIFEST).await?.is_some_and(|it| !it.is_empty() && it != EMPTY_MANIFEST);
        damaged.or(is_listed.then(|| Error::damaged(HEADS))).map_or(Ok(None), Err)
    }

    pub async fn store_manifest(&self, catalog: &Catalog, archive: &ArchiveState) -> Result<()> {
        let manifest = manifest(catalog, archive)?;
        if manifest == EMPTY_MANIFEST {
            FileBuilder::new(&self.stream, 1)?.store_as(self, EMPTY_FILE.into()).await?;
        }
        self.put(MANIFEST, vec![manifest]).await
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
