//! `manifest.jsonl`, the list of files for SQL engines.
//!
//! Engines read it as one file, so it is uploaded whole: 2.8 MB at 15,000 files. A merge changes no row, so in a
//! large archive it gets no manifest of its own. Until the next one, the manifest lists the files from before the merge.

use serde::{Deserialize, Serialize};

use super::{Archive, Error, FileBuilder, Result};
use crate::layout::{ArchiveState, Catalog, DataFile};
use crate::values::Height;

pub const MANIFEST: &str = "manifest.jsonl";
/// SQL engines refuse an empty list, so a manifest with no file lists this one, which has no rows.
pub(super) const EMPTY_FILE: &str = "empty.parquet";
const EMPTY_MANIFEST: &str =
    "{\"path\":\"empty.parquet\",\"from\":null,\"to\":null,\"rows\":0,\"sha256\":null}\n";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ManifestLine {
    pub path: String,
    from: Height,
    to: Height,
    rows: u64,
    pub sha256: String,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Manifest(pub Vec<ManifestLine>);

impl Manifest {
    /// A line for each file that has any height which is served.
    pub fn of(catalog: &Catalog, archive: &ArchiveState) -> Self {
        let served = archive.served();
        let is_served = |file: &&DataFile| served.within(file.heights()).next().is_some();
        let line = |&DataFile { ref path, from, to, rows, ref sha256, .. }: &DataFile| {
            ManifestLine { path: path.clone(), from, to, rows, sha256: sha256.clone() }
        };
        Self(catalog.files.iter().filter(is_served).map(line).collect())
    }

    /// `None` if it is damaged. Release 0.1.1 stored no bytes for no files, which engines cannot read.
    fn parse(bytes: &[u8]) -> Option<Self> {
        if bytes == EMPTY_MANIFEST.as_bytes() {
            return Some(Self::default());
        }
        let lines = serde_json::Deserializer::from_slice(bytes).into_iter();
        lines.collect::<Result<Vec<_>, _>>().ok().filter(|lines| !lines.is_empty()).map(Self)
    }

    /// The lines that `current` lacks, if it differs only in that it has merged their files.
    pub fn merged_since(&self, current: &Self) -> Option<Vec<ManifestLine>> {
        let (mut left, mut merged) = (&self.0[..], Vec::new());
        for whole in &current.0 {
            let pieces;
            (pieces, left) = left.split_at(left.iter().position(|line| line.to >= whole.to)? + 1);
            if pieces != std::slice::from_ref(whole) {
                let [first, .., last] = pieces else { return None };
                let rows = pieces.iter().map(|piece| piece.rows).fold(0, u64::saturating_add);
                let is_unbroken =
                    pieces.windows(2).all(|pair| pair[0].to.checked_add(1) == Some(pair[1].from));
                if !is_unbroken || (first.from, last.to, rows) != (whole.from, whole.to, whole.rows)
                {
                    return None;
                }
                merged.extend_from_slice(pieces);
            }
        }
        left.is_empty().then_some(merged)
    }
}

impl Archive {
    /// `None` if it is missing or damaged.
    pub async fn manifest(&self) -> Result<Option<Manifest>> {
        Ok(self.get(MANIFEST).await?.and_then(|bytes| Manifest::parse(&bytes)))
    }

    /// Whether there is a manifest that lists any block, even a damaged one.
    pub(super) async fn has_listed_blocks(&self) -> Result<bool> {
        Ok(self.get(MANIFEST).await?.is_some_and(|it| !it.is_empty() && it != EMPTY_MANIFEST))
    }

    pub async fn store_manifest(&self, manifest: &Manifest) -> Result<()> {
        let mut bytes = Vec::new();
        for line in &manifest.0 {
            serde_json::to_writer(&mut bytes, line).map_err(Error::unusable)?;
            bytes.push(b'\n');
        }
        if bytes.is_empty() {
            FileBuilder::new(&self.stream, 1)?.store_as(self, EMPTY_FILE.into()).await?;
            bytes.extend(EMPTY_MANIFEST.bytes());
        }
        self.put(MANIFEST, vec![bytes.into()]).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each file has a name, its heights, and a row for each height.
    fn manifest(files: &[(&str, Height, Height)]) -> Manifest {
        let line = |&(path, from, to): &(&str, Height, Height)| ManifestLine {
            path: path.into(),
            from,
            to,
            rows: (to - from + 1).into(),
            sha256: String::new(),
        };
        Manifest(files.iter().map(line).collect())
    }

    #[test]
    fn a_manifest_may_be_behind_by_a_merge_and_by_nothing_else() {
        let current = manifest(&[("a", 0, 9), ("bc", 10, 29)]);
        let behind = |files| Some(manifest(files).merged_since(&current)?.len());
        assert_eq!(behind(&[("a", 0, 9), ("bc", 10, 29)]), Some(0));
        assert_eq!(behind(&[("a", 0, 9), ("b", 10, 19), ("c", 20, 29)]), Some(2));
        for wrong in [
            &[("a", 0, 9)][..],
            &[("uncorrected", 0, 9), ("bc", 10, 29)],
            &[("a", 0, 9), ("b", 10, 19), ("c", 21, 29)],
            &[("a", 0, 9), ("bc", 10, 29), ("withdrawn", 30, 39)],
            &[("bc", 10, 29)],
        ] {
            assert_eq!(behind(wrong), None, "{wrong:?}");
        }
    }
}
