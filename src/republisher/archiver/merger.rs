//! Merges short files, and small parts of the index.

use tracing::debug;

use super::committer::{Committer, swap_in};
use super::{Attempt, Duty, NextRound, Part, SessionLink};
use crate::archive::{FileBuilder, fullness, next_merge};
use crate::layout::{ArchiveState, Catalog, DataFile, Segment};

/// Neighbours that fit one file. None of them is most of it, so a row is rewritten only a few times.
fn short_files<'a>(catalog: &'a Catalog, archive: &ArchiveState) -> Option<&'a [DataFile]> {
    let share = |files: &[DataFile]| {
        let sum = |of: fn(&DataFile) -> u64| files.iter().map(of).sum();
        fullness(sum(|file| file.rows), sum(|file| file.bytes), sum(|file| file.heights().len()))
    };
    let is_in_job = |file: &DataFile| {
        archive.jobs.iter().any(|job| job.work.range().overlap(file.heights()).is_some())
    };
    let neighbours = catalog.files.chunk_by(|lower, upper| {
        lower.to + 1 == upper.from && !is_in_job(lower) && !is_in_job(upper)
    });
    neighbours.flat_map(|files| (0..files.len()).map(move |first| &files[first..])).find_map(
        |files| {
            let fitting = (1..=files.len().min(64))
                .take_while(|count| share(&files[..*count]) <= 1.0)
                .last()?;
            let (files, total) = (&files[..fitting], share(&files[..fitting]));
            let is_balanced = files.chunks(1).all(|file| share(file) <= total * 0.6);
            (files.len() > 1 && is_balanced && (files.len() >= 4 || total >= 0.5)).then_some(files)
        },
    )
}

pub(super) struct Merger {
    pub session: SessionLink,
    pub committer: Committer,
    /// The serial of the last catalog that had nothing to merge, and the number of jobs then.
    pub merged_to: Option<(u64, usize)>,
}

impl Duty for Merger {
    const PART: Part = Part::Merger;

    async fn round(&mut self) -> Attempt<NextRound> {
        let (archive, catalog) = self.session.current().await?;
        let now = Some((archive.contents.serial, archive.jobs.len()));
        if self.merged_to == now {
            return Ok(NextRound::AfterCommit);
        } else if let Some(segments) = next_merge(&catalog.index) {
            self.merge_segments(segments).await?;
        } else if let Some(files) = short_files(&catalog, &archive) {
            self.merge_files(files.to_vec()).await?;
        } else {
            self.merged_to = now;
        }
        Ok(NextRound::Now)
    }
}

impl Merger {
    async fn merge_segments(&self, segments: Vec<Segment>) -> Attempt {
        let (merged, _uncommitted) = self.session.archive.merge_segments(&segments).await?;
        let swap = move |catalog: &mut Catalog| {
            let dropped =
                catalog.index.extract_if(.., |segment| segments.contains(segment)).count();
            catalog.index.extend(merged.clone());
            dropped == segments.len()
        };
        self.committer.rearrange(swap).await
    }

    async fn merge_files(&self, files: Vec<DataFile>) -> Attempt {
        let (store, Some(first)) = (&self.session.archive, files.first()) else { return Ok(()) };
        let mut merged = FileBuilder::new(&store.stream, first.from)?;
        for file in &files {
            let mut blocks = store.open(file).await?;
            for height in file.from..=file.to {
                merged.add_block(blocks.id(height), &blocks.records(height).await?, false)?;
                tokio::task::coop::consume_budget().await;
            }
        }
        let new = merged.store(store).await?;
        debug!("{} files of {} are merged", files.len(), new.file.heights());
        let swap = move |catalog: &mut _| swap_in(catalog, &files, &new);
        self.committer.rearrange(swap).await
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::layout::{Extent, UnknownFields};

    #[test]
    fn short_files_stay_few_and_a_row_is_rewritten_a_few_times() {
        let file = |from, to, rows| DataFile {
            path: String::new(),
            from,
            to,
            rows,
            sha256: String::new(),
            bytes: 0,
            directory: Extent { offset: 0, length: 0, crc32: 0 },
            schema_revisions: BTreeSet::new(),
            unknown: UnknownFields::new(),
        };
        let (mut catalog, mut rewritten) = (Catalog::default(), 0);
        for height in 0..500 {
            assert!(catalog.replace(&[], file(height, height, 20_000)));
            while let Some(short) =
                short_files(&catalog, &ArchiveState::default()).map(<[_]>::to_vec)
            {
                let rows = short.iter().map(|file| file.rows).sum();
                rewritten += rows;
                assert!(
                    catalog.replace(&short, file(short[0].from, short[short.len() - 1].to, rows))
                );
            }
        }
        assert!(catalog.files.len() <= 25, "{}", catalog.files.len());
        assert!(rewritten <= 5 * 500 * 20_000, "{rewritten}");
    }
}
