//! Reads and stores catalogs with their sublists.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};

use super::bookkeeping::to_json;
use super::{Archive, Error, Result, new_path, sha256};
use crate::layout::{Catalog, CatalogName, Contents, Sublist};

/// A catalog lists about this many files itself. At 15,000 files, the names of its sublists take as much room again.
pub(super) const FILES_A_SUBLIST: usize = 128;
const SUBLISTS_AT_ONCE: usize = 32;

impl Archive {
    /// The catalog that a commit names, whole. Sublists that the last one had too are not read again.
    pub async fn catalog(&self, contents: &Contents) -> Result<Arc<Catalog>> {
        let Some(name) = &contents.catalog else { return Ok(Arc::default()) };
        let mut kept = self.catalog.lock().await;
        let (kept_path, known) = kept.clone().unwrap_or_default();
        if kept_path == name.path {
            return Ok(known);
        }
        let (_, mut catalog) = self.read_list(name.clone()).await?;
        let unread = catalog.take_sublists_from(&known).into_iter();
        let reads = Vec::from_iter(unread.map(|name| self.read_list(name)));
        let mut reads = stream::iter(reads).buffered(SUBLISTS_AT_ONCE);
        while let Some((name, contents)) = reads.try_next().await? {
            catalog.add_sublist(name, contents);
        }
        Ok(kept.insert((name.path.clone(), Arc::new(catalog))).1.clone())
    }

    async fn read_list(&self, name: CatalogName) -> Result<(CatalogName, Catalog)> {
        let list = self.parse(&name.path, &self.get_either_copy(&name).await?)?;
        Ok((name, list))
    }

    pub(super) async fn get_either_copy(&self, name: &CatalogName) -> Result<Bytes> {
        for path in Self::with_copy(&name.path) {
            let is_intact = |bytes: &Bytes| sha256(std::slice::from_ref(bytes)) == name.sha256;
            match self.get(&path).await?.filter(is_intact) {
                Some(bytes) => return Ok(bytes),
                // A sublist may be in use for years, so it must not be left with one copy.
                None => self.suspect(&path),
            }
        }
        Err(Error::damaged(&name.path))
    }

    /// The path and hash of both copies of a catalog, and of each of its sublists.
    pub fn lists_of(contents: &Contents, catalog: &Catalog) -> Vec<(String, String)> {
        let copies =
            |name: &CatalogName| Self::with_copy(&name.path).map(|it| (it, name.sha256.clone()));
        catalog.list_names(contents).flat_map(copies).collect()
    }

    /// The paths of those lists, and of all the files that they name.
    pub fn paths_of(contents: &Contents, catalog: &Catalog) -> BTreeSet<String> {
        let lists = Self::lists_of(contents, catalog).into_iter().map(|(path, _)| path);
        lists.chain(catalog.stored().map(|(path, ..)| path.to_owned())).collect()
    }

    /// Whether the store has either copy of a catalog now. An archive that has no file yet needs none.
    pub async fn has_catalog(&self, contents: &Contents) -> Result<bool> {
        let Some(name) = &contents.catalog else { return Ok(true) };
        let [first, second] = Self::with_copy(&name.path);
        Ok(self.has(&first).await? || self.has(&second).await?)
    }

    /// It counts only once a commit names what this returns. The catalog's sublists must be those of the last
    /// commit, since any other may be deleted at any moment.
    pub async fn store_catalog(&self, mut catalog: Catalog, serial: u64) -> Result<Contents> {
        catalog.drop_outdated_sublists();
        let due = catalog.due_sublists(self.files_a_sublist).into_iter();
        let stores = Vec::from_iter(due.map(|contents| async move {
            let name = self.store_list("catalogs/sublist", &contents).await?;
            Ok::<_, Error>(Sublist::new(name, &contents))
        }));
        let stored: Vec<_> = stream::iter(stores).buffered(SUBLISTS_AT_ONCE).try_collect().await?;
        catalog.sublists.extend(stored);
        let start = format!("catalogs/{serial:010}");
        let name = self.store_list(&start, &catalog.stored_form()).await?;
        let (path, contents) = (name.path.clone(), catalog.contents(serial, name));
        *self.catalog.lock().await = Some((path, Arc::new(catalog)));
        Ok(contents)
    }

    async fn store_list(&self, path_start: &str, list: &Catalog) -> Result<CatalogName> {
        let bytes = vec![to_json(list)?];
        let name = CatalogName { path: new_path(path_start, "json"), sha256: sha256(&bytes) };
        self.put_twice(&name.path, bytes).await.map(|()| name)
    }
}

impl Catalog {
    /// Has the next commit store the entries of the sublist anew that has a copy at this path, if there is one.
    pub fn drop_sublist_at(&mut self, path: &str) {
        let is_at = |name: &CatalogName| Archive::with_copy(&name.path).iter().any(|it| it == path);
        self.sublists.retain(|sublist| !is_at(&sublist.name));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::archive::files::StoredFiles;
    use crate::layout::{DataFile, Extent, IndexPart, Segment, UnknownFields};
    use crate::streams;
    use crate::values::{Height, HeightRange};

    const NOWHERE: Extent = Extent { offset: 0, length: 0, crc32: 0 };

    fn file(height: Height) -> DataFile {
        DataFile {
            path: new_path("data/", ""),
            from: height,
            to: height,
            rows: 1,
            sha256: String::new(),
            bytes: 1,
            directory: NOWHERE,
            schema_revisions: BTreeSet::new(),
            unknown: UnknownFields::new(),
        }
    }

    fn segment(height: Height, parts: usize) -> Segment {
        let path = |_| new_path("index/", "");
        let part = |path| IndexPart { path, first: 0, sha256: String::new(), pages: NOWHERE };
        Segment {
            heights: HeightRange::single(height),
            parts: (0..parts).map(path).map(part).collect(),
        }
    }

    /// The order of the index means nothing.
    fn entries(catalog: &Catalog) -> (Vec<DataFile>, Vec<Segment>) {
        let mut index = catalog.index.clone();
        index.sort_by(|one, other| one.parts[0].path.cmp(&other.parts[0].path));
        (catalog.files.clone(), index)
    }

    #[tokio::test]
    async fn whatever_a_commit_changes_it_stores_little_and_reads_back_whole() {
        const SIZE: usize = 8;
        let store = Arc::new(object_store::memory::InMemory::new());
        let files = Arc::new(StoredFiles::new("memory".into(), store, None));
        let open = || Archive {
            files_a_sublist: SIZE,
            ..Archive::new(streams::ALL[0], "test".into(), files.clone())
        };
        let (writer, follower, mut rng) = (open(), open(), fastrand::Rng::with_seed(1));
        let mut contents = Contents::default();
        for serial in 1..=200 {
            let mut catalog = Catalog::clone(&writer.catalog(&contents).await.unwrap());
            let (height, before) = (rng.u32(..150), catalog.sublists.clone());
            let replaced = catalog.touching(HeightRange::single(height)).to_vec();
            assert!(catalog.replace(&replaced, file(height)));
            if !catalog.index.is_empty() && rng.bool() {
                catalog.index.remove(rng.usize(..catalog.index.len()));
            }
            catalog.index.push(segment(height, rng.usize(1..=3)));
            let expected = entries(&catalog);
            contents = writer.store_catalog(catalog, serial).await.unwrap();

            for reader in [&follower, &open()] {
                assert_eq!(entries(&reader.catalog(&contents).await.unwrap()), expected);
            }
            let (_, stored) = open().read_list(contents.catalog.clone().unwrap()).await.unwrap();
            let is_new = |it: &&Sublist| before.iter().all(|old| old.name != it.name);
            assert!(stored.sublists.iter().filter(is_new).count() <= 3);
            assert!(stored.stored().count() <= 3 * SIZE);
            // Release 0.1.1 reads format 2, and would take the files of a sublist for orphans.
            let format = serde_json::json!(stored)["format"].take();
            assert_eq!(format, if stored.sublists.is_empty() { 1 } else { 3 });
        }
    }
}
