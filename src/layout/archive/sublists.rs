//! Splits a large catalog, so that a commit stores only the entries near its change.
//!
//! A sublist is a stored file with some of a catalog's Parquet files, or some of its index. The catalog names it in
//! place of those entries, and so does each later catalog that still has all of them. When a commit replaces one of
//! them, the sublist is given up, and its other entries go back into the catalog until they fill a new one.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Catalog, CatalogName, Segment};
use crate::layout::Formats;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sublist {
    #[serde(flatten)]
    pub name: CatalogName,
    /// The paths of its entries, once it has been read. An entry never changes, so its path stands for it.
    #[serde(skip)]
    entries: Arc<[String]>,
}

impl Sublist {
    pub fn new(name: CatalogName, contents: &Catalog) -> Self {
        Self { name, entries: contents.entries().map(str::to_owned).collect() }
    }
}

fn first_path(segment: &Segment) -> &str {
    segment.parts.first().map_or("", |part| &part.path)
}

fn entries_of(sublists: &[Sublist]) -> HashSet<&str> {
    sublists.iter().flat_map(|sublist| &*sublist.entries).map(String::as_str).collect()
}

impl Catalog {
    fn entries(&self) -> impl Iterator<Item = &str> {
        self.files.iter().map(|file| &*file.path).chain(self.index.iter().map(first_path))
    }

    /// Only the files and segments whose path is wanted, and nothing else of the catalog.
    fn selection(&self, is_wanted: impl Fn(&str) -> bool) -> Self {
        Self {
            files: self.files.iter().filter(|file| is_wanted(&file.path)).cloned().collect(),
            index: self.index.iter().filter(|it| is_wanted(first_path(it))).cloned().collect(),
            ..Self::default()
        }
    }

    /// Gives up each sublist that has an entry which the catalog no longer has.
    pub fn drop_outdated_sublists(&mut self) {
        let mut sublists = std::mem::take(&mut self.sublists);
        let entries: HashSet<&str> = self.entries().collect();
        sublists.retain(|sublist| sublist.entries.iter().all(|path| entries.contains(&**path)));
        self.sublists = sublists;
    }

    /// The catalog as it is stored: without the entries that are in its sublists.
    pub fn stored_form(&self) -> Self {
        let in_sublists = entries_of(&self.sublists);
        Self {
            formats: if self.sublists.is_empty() { self.formats } else { Formats::WITH_SUBLISTS },
            sublists: self.sublists.clone(),
            unindexed: self.unindexed.clone(),
            unknown: self.unknown.clone(),
            ..self.selection(|path| !in_sublists.contains(path))
        }
    }

    /// The contents of the sublists that are due, each with about `size` files. The highest Parquet files and the
    /// smallest segments stay out of them, since those are soon merged.
    pub fn due_sublists(&self, size: usize) -> Vec<Self> {
        let Self { files, mut index, .. } = self.stored_form();
        let spare = size / 4;
        let settled = &files[..files.len().saturating_sub(spare)];
        let of_files = |files: &[_]| Self { files: files.to_vec(), ..Self::default() };
        let mut due: Vec<Self> = settled.chunks_exact(size).map(of_files).collect();

        index.sort_by_key(|segment| Reverse(segment.parts.len()));
        let mut parts_left: usize = index.iter().map(|segment| segment.parts.len()).sum();
        let mut next = Self::default();
        for segment in index {
            parts_left -= segment.parts.len();
            let is_settled = parts_left + segment.parts.len() > spare;
            next.index.push(segment);
            if is_settled && next.index_parts().count() >= size {
                due.push(std::mem::take(&mut next));
            }
        }
        due
    }

    /// For a catalog in its stored form: takes the entries of those sublists that `known` has too. Returns the
    /// others, which have to be read and [added](Self::add_sublist).
    pub fn take_sublists_from(&mut self, known: &Self) -> Vec<CatalogName> {
        let mut unread = Vec::new();
        for Sublist { name, .. } in std::mem::take(&mut self.sublists) {
            match known.sublists.iter().find(|sublist| sublist.name == name) {
                Some(sublist) => self.sublists.push(sublist.clone()),
                None => unread.push(name),
            }
        }
        let shared = entries_of(&self.sublists);
        let entries = known.selection(|path| shared.contains(path));
        self.add_entries(entries);
        unread
    }

    pub fn add_sublist(&mut self, name: CatalogName, contents: Self) {
        self.sublists.push(Sublist::new(name, &contents));
        self.add_entries(contents);
    }

    fn add_entries(&mut self, Self { files, index, .. }: Self) {
        self.files.extend(files);
        self.files.sort_by_key(|file| file.from);
        self.index.splice(..0, index);
    }
}
