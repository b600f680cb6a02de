//! Makes a whole copy of a live archive in another store, or brings one up to date.
//!
//! Files never change, so only those that the copy lacks are read. They are stored first and the head last, so a
//! copy that is interrupted still has all of the commit that it had before.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};
use serde::Serialize;

use super::bookkeeping::OWNER;
use super::whole_head::WholeHead;
use super::{Archive, Error, Manifest, Result, sha256};
use crate::layout::{CatalogName, Head};
use crate::values::HeightRange;

/// Each is held in memory.
const FILES_AT_ONCE: usize = 4;
/// Lies in a copy, and lists the catalogs that were last copied there. A head that names another is a publisher's.
const COPIED_CATALOGS: &str = "copied.json";

/// What one run has done for one stream.
#[derive(Debug, Default, Serialize)]
pub struct BackupReport {
    pub stream: &'static str,
    /// The heights that the copy now holds.
    pub heights: Vec<HeightRange>,
    /// The Parquet and index files that were read and stored.
    pub copied_files: u64,
    pub copied_bytes: u64,
    pub removed_files: u64,
    /// The source's files that are damaged or missing. If there are any, the copy stays at its earlier commit.
    pub damaged: Vec<String>,
}

fn catalog_path(head: &Head) -> Option<&str> {
    head.archive.contents.catalog.as_ref().map(|name| &*name.path)
}

/// Every path that a commit consists of.
fn paths_of(commit: &WholeHead) -> impl Iterator<Item = String> {
    let named = Archive::paths_of(&commit.head.archive.contents, &commit.catalog);
    named.into_iter().chain(Archive::with_copy(&commit.path))
}

impl Archive {
    /// `None` if this folder holds no archive. `progress` is told the bytes copied and to be copied.
    pub async fn copy_to(
        &self,
        copy: &Self,
        progress: impl Fn(u64, u64),
    ) -> Result<Option<BackupReport>> {
        let mut report = BackupReport { stream: self.stream.name, ..BackupReport::default() };
        let Some(mut commit) = self.newest_whole_head().await? else {
            let Some(head) = self.newest_head().await? else { return Ok(None) };
            report.damaged.extend(catalog_path(&head).map(str::to_owned));
            return Ok(Some(report));
        };
        // The copy is read after the source. If two URLs lead to one live folder, the copy is then never the older.
        let earlier = copy.newest_whole_head().await?;
        report
            .heights
            .extend(earlier.iter().flat_map(|it| it.head.archive.contents.held.as_slice()));
        loop {
            copy.check_can_become(&commit, earlier.as_ref()).await?;
            report.damaged = self.copy_files(copy, &commit, &mut report, &progress).await?;
            if report.damaged.is_empty() {
                break;
            }
            // A long copy outlasts the files that the publisher replaces meanwhile.
            let is_replaced = |newer: &WholeHead| {
                paths_of(newer).all(|path| !report.damaged.contains(&path))
                    && newer.path != commit.path
            };
            match self.newest_whole_head().await?.filter(is_replaced) {
                Some(newer) => commit = newer,
                None => return Ok(Some(report)),
            }
        }
        self.copy_head(copy, &commit, earlier.as_ref()).await?;
        report.heights = commit.head.archive.contents.held.as_slice().to_vec();
        if let Some(earlier) = earlier.filter(|earlier| earlier.path < commit.path) {
            report.removed_files = copy.remove_all_but([&earlier, &commit]).await?;
        }
        Ok(Some(report))
    }

    /// Refuses if making this folder a copy of `commit` would cost blocks, or overwrite another deployment's archive.
    async fn check_can_become(&self, commit: &WholeHead, own: Option<&WholeHead>) -> Result<()> {
        let new = &commit.head;
        let refuse = |why: String| Err(Error::Unusable(format!("{} {why}", self.name()).into()));
        let foreign = "holds the archive of another deployment. Copy to another URL";
        let Some(own) = own else {
            let is_foreign =
                self.ownership().await?.is_some_and(|it| it.holder != new.archive.owner);
            return if is_foreign { refuse(foreign.into()) } else { Ok(()) };
        };
        let own_files: BTreeSet<&str> = own.catalog.stored().map(|(path, ..)| path).collect();
        let shares_files = commit.catalog.stored().any(|(path, ..)| own_files.contains(path));
        let own = &own.head;
        let copied = self.get(COPIED_CATALOGS).await?.unwrap_or_default();
        let copied: Vec<Option<String>> = serde_json::from_slice(&copied).unwrap_or_default();
        let is_copy = copied.iter().any(|path| path.as_deref() == catalog_path(own));
        let (contents, new_contents) = (&own.archive.contents, &new.archive.contents);
        let lost = contents.held.as_slice().iter().find(|held| !new_contents.held.covers(**held));
        // An archive gets a new owner when it is adopted, and keeps its files. A stranger's has none of them.
        let is_adopted = is_copy && shares_files;
        if own.chain_id != new.chain_id || (own.archive.owner != new.archive.owner && !is_adopted) {
            refuse(foreign.into())
        } else if contents.serial > new_contents.serial {
            refuse(
                "has a later commit than ARCHIVE_URL. ARCHIVE_URL is the source, and URL the copy"
                    .into(),
            )
        } else if let Some(held) = lost {
            refuse(format!(
                "has blocks {held}, some of which ARCHIVE_URL lacks. Keep it, and copy to another URL"
            ))
        } else {
            Ok(())
        }
    }

    /// Copies what `copy` lacks of a commit's catalog and files. Returns the paths that this folder has not got whole.
    async fn copy_files(
        &self,
        copy: &Self,
        commit: &WholeHead,
        report: &mut BackupReport,
        progress: impl Fn(u64, u64),
    ) -> Result<Vec<String>> {
        let listed = copy.list("").await?;
        let sizes: BTreeMap<&str, u64> = listed.iter().map(|it| (&*it.path, it.bytes)).collect();
        let mut damaged = Vec::new();
        let is_lacking = |name: &&CatalogName| {
            Self::with_copy(&name.path).iter().any(|path| !sizes.contains_key(&**path))
        };
        for name in commit.catalog.list_names(&commit.head.archive.contents).filter(is_lacking) {
            match self.get_either_copy(name).await {
                Err(Error::Damaged { path }) => damaged.push(path),
                bytes => copy.put_twice(&name.path, vec![bytes?]).await?,
            }
        }
        let mut lacking: Vec<_> = commit
            .catalog
            .stored()
            .filter(|(path, bytes, _)| sizes.get(path) != Some(bytes))
            .collect();
        // The newest first, since those are the ones that the publisher soon merges and removes.
        lacking.reverse();
        let total = report.copied_bytes + lacking.iter().map(|(_, bytes, _)| bytes).sum::<u64>();
        let copy_file = async |(path, size, hash): (&str, u64, &str)| {
            let bytes = self.get(path).await?.map(|bytes| vec![bytes]);
            let bytes = bytes.filter(|bytes| sha256(bytes) == hash);
            copy.put(path, bytes.ok_or_else(|| Error::damaged(path))?).await.map(|()| size)
        };
        let mut copies = stream::iter(lacking).map(copy_file).buffer_unordered(FILES_AT_ONCE);
        while let Some(copied) = copies.next().await {
            match copied {
                Err(Error::Damaged { path }) => damaged.push(path),
                bytes => {
                    report.copied_bytes += bytes?;
                    report.copied_files += 1;
                    progress(report.copied_bytes, total);
                }
            }
        }
        Ok(damaged)
    }

    async fn copy_head(
        &self,
        copy: &Self,
        commit: &WholeHead,
        earlier: Option<&WholeHead>,
    ) -> Result<()> {
        let manifest = Manifest::of(&commit.catalog, &commit.head.archive);
        if earlier.is_none_or(|earlier| earlier.head != commit.head) {
            let catalogs = earlier.into_iter().chain([commit]).map(|it| catalog_path(&it.head));
            let catalogs =
                serde_json::to_vec(&Vec::from_iter(catalogs)).map_err(Error::unusable)?;
            copy.put(COPIED_CATALOGS, vec![catalogs.into()]).await?;
            if let Some(owner) = self.get(OWNER).await? {
                copy.put(OWNER, vec![owner]).await?;
            }
            copy.put_twice(&commit.path, vec![commit.bytes.clone()]).await?;
        } else if copy.manifest().await?.as_ref() == Some(&manifest) {
            return Ok(());
        }
        copy.store_manifest(&manifest).await
    }

    /// The commit before the newest is kept too, for queries that are still reading its files.
    async fn remove_all_but(&self, commits: [&WholeHead; 2]) -> Result<u64> {
        let kept: BTreeSet<String> = commits.into_iter().flat_map(paths_of).collect();
        let mut unused = self.list("").await?;
        unused.retain(|file| Self::is_own(&file.path) && !kept.contains(&file.path));
        for file in &unused {
            self.delete(&file.path).await?;
        }
        Ok(unused.len() as u64)
    }
}
