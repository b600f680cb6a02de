//! The bookkeeping that lies in an archive's folder, beside its Parquet files.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{ArchiveState, CatalogName, Contents, Sublist};
use crate::layout::{Counters, Formats, SchemaHistory, UnknownFields};
use crate::values::{CoarseRanges, Height, HeightRange, Ranges};

/// Every file of an archive at one moment. It never changes: a commit names a new one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Catalog {
    #[serde(flatten)]
    pub formats: Formats,
    /// Ascending. No height is in two.
    pub files: Vec<DataFile>,
    pub index: Vec<Segment>,
    /// Heights whose part of the index was damaged. They are searched without it until it is made again.
    #[serde(default)]
    pub unindexed: Ranges,
    /// The files that hold some of `files` and `index` in the store. In memory, those two are always whole.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sublists: Vec<Sublist>,
    #[serde(flatten)]
    pub(super) unknown: UnknownFields,
}

/// A Parquet file with all records of its heights.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DataFile {
    pub path: String,
    pub from: Height,
    pub to: Height,
    pub rows: u64,
    pub sha256: String,
    pub bytes: u64,
    /// Where the file lists its row groups.
    pub directory: Extent,
    pub schema_revisions: BTreeSet<u32>,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

impl DataFile {
    pub fn heights(&self) -> HeightRange {
        HeightRange::new(self.from, self.to)
    }
}

/// A part of a file that can be read and checked by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    pub offset: u64,
    pub length: u64,
    pub crc32: u32,
}

/// One sorted list of the index, in as many files as it takes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Segment {
    /// It has no entry outside these.
    pub heights: HeightRange,
    pub parts: Vec<IndexPart>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IndexPart {
    pub path: String,
    /// Its lowest entry.
    pub first: u64,
    pub sha256: String,
    /// Where it lists its pages. The entries lie before that, and nothing after it.
    pub pages: Extent,
}

impl IndexPart {
    pub fn bytes(&self) -> u64 {
        self.pages.offset.saturating_add(self.pages.length)
    }
}

impl Catalog {
    /// The files that hold any of these heights.
    pub fn touching(&self, heights: HeightRange) -> &[DataFile] {
        let first = self.files.partition_point(|file| file.to < heights.from);
        let end = self.files.partition_point(|file| file.from <= heights.to);
        self.files.get(first..end).unwrap_or_default()
    }

    pub fn file_at(&self, height: Height) -> Option<&DataFile> {
        self.touching(HeightRange::single(height)).first()
    }

    pub fn index_parts(&self) -> impl Iterator<Item = &IndexPart> {
        self.index.iter().flat_map(|segment| &segment.parts)
    }

    /// The path, size and hash of each Parquet and index file.
    pub fn stored(&self) -> impl Iterator<Item = (&str, u64, &str)> {
        let files = self.files.iter().map(|file| (&*file.path, file.bytes, &*file.sha256));
        files.chain(self.index_parts().map(|part| (&*part.path, part.bytes(), &*part.sha256)))
    }

    /// What the catalog is stored as: the file that `contents` names, and the sublists.
    pub fn list_names<'a>(
        &'a self,
        contents: &'a Contents,
    ) -> impl Iterator<Item = &'a CatalogName> {
        contents.catalog.iter().chain(self.sublists.iter().map(|sublist| &sublist.name))
    }

    /// Puts a file in the place of those that hold its heights. It is refused unless those are `replaced`.
    #[must_use]
    pub fn replace(&mut self, replaced: &[DataFile], file: DataFile) -> bool {
        let is_current = self.touching(file.heights()) == replaced
            && replaced.iter().all(|old| file.heights().covers(old.heights()));
        if is_current {
            let at = self.files.partition_point(|other| other.to < file.from);
            self.files.splice(at..at + replaced.len(), [file]);
        }
        is_current
    }

    pub fn contents(&self, serial: u64, name: CatalogName) -> Contents {
        let mut held = Ranges::default();
        self.files.iter().for_each(|file| held.add(file.heights()));
        Contents {
            serial,
            catalog: Some(name),
            held,
            files: self.files.len() as u64,
            records: self.files.iter().map(|file| file.rows).fold(0, u64::saturating_add),
            bytes: self.stored().map(|(_, bytes, _)| bytes).fold(0, u64::saturating_add),
        }
    }
}

/// A copy of a commit, from which a new NATS goes on. It is stored only after that commit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Head {
    #[serde(flatten)]
    pub formats: Formats,
    pub chain_id: u64,
    pub generation: String,
    pub counters: Counters,
    pub archive: ArchiveState,
    #[serde(default, skip_serializing_if = "CoarseRanges::is_empty")]
    pub from_history: CoarseRanges,
    pub schemas: SchemaHistory,
}

/// `owner.json`: the deployment that writes an archive, and any other that asks to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ownership {
    pub holder: String,
    /// How often the holder looks at this file while it runs.
    pub looks_every_ms: u64,
    /// A holder that is running strikes this out. If it does not, the claimant takes its place.
    pub claimant: Option<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(from: Height, to: Height) -> DataFile {
        DataFile {
            path: format!("{from}-{to}"),
            from,
            to,
            rows: 1,
            sha256: String::new(),
            bytes: 1,
            directory: Extent { offset: 0, length: 0, crc32: 0 },
            schema_revisions: BTreeSet::new(),
            unknown: UnknownFields::new(),
        }
    }

    #[test]
    fn no_height_gets_into_two_files_and_none_is_dropped() {
        let mut catalog = Catalog::default();
        assert!(catalog.replace(&[], file(10, 19)) && catalog.replace(&[], file(0, 9)));
        assert!(!catalog.replace(&[], file(19, 30)));
        assert!(!catalog.replace(&[file(10, 19)], file(10, 18)));
        assert!(!catalog.replace(&[file(0, 9)], file(0, 19)));
        assert!(catalog.replace(&[], file(30, 39)));
        assert!(catalog.replace(&[file(0, 9), file(10, 19)], file(0, 19)));
        assert_eq!(catalog.files, [file(0, 19), file(30, 39)]);
    }
}
