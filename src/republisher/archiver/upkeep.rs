//! Merges short files and small parts of the index, and removes what no commit names.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tracing::debug;

use super::commit::swap_in;
use super::{Archiver, Duty, IDLE_PAUSE, Step};
use crate::archive::{self, Archive, FileBuilder, MANIFEST, fullness, next_merge};
use crate::layout::{ArchiveState, Catalog, DataFile};
use crate::state::ArchiveChange;
use crate::values::HeightRange;

/// Listing a large archive takes many requests, so it is done no more often than it has to be.
const MAX_LISTING_PAUSE: Duration = Duration::from_secs(600);

/// Since when each file that no commit names has been seen so.
pub(super) type Unused = BTreeMap<String, Instant>;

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

impl Archiver {
    pub(super) async fn merge(&self) -> Step {
        let (_, archive, catalog) = self.current().await?;
        if let Some(segments) = next_merge(&catalog.index) {
            let (merged, _uncommitted) = self.archive.merge_segments(&segments).await?;
            let swap = |catalog: &mut Catalog| {
                let dropped =
                    catalog.index.extract_if(.., |segment| segments.contains(segment)).count();
                catalog.index.extend(merged);
                dropped == segments.len()
            };
            return self.commit(swap, ArchiveChange::Replace).await;
        }
        match short_files(&catalog, &archive) {
            Some(files) => self.merge_files(files).await,
            None => {
                self.show_problem(Duty::Merge, None);
                let mut states = self.states.clone();
                let is_news = |now: &ArchiveState| {
                    (&now.contents, now.jobs.len()) != (&archive.contents, archive.jobs.len())
                };
                if states
                    .wait_for(|state| state.published().archive.as_ref().is_some_and(is_news))
                    .await
                    .is_err()
                {
                    sleep(IDLE_PAUSE).await;
                }
                Ok(())
            }
        }
    }

    async fn merge_files(&self, files: &[DataFile]) -> Step {
        let Some(heights) = files.iter().map(DataFile::heights).reduce(HeightRange::hull) else {
            return Ok(());
        };
        let mut merged = FileBuilder::new(&self.task.stream, heights.from)?;
        for file in files {
            let mut blocks = self.archive.open(file).await?;
            for height in file.from..=file.to {
                merged.add_block(blocks.id(height), &blocks.records(height).await?, false)?;
                tokio::task::coop::consume_budget().await;
            }
        }
        let new = merged.store(&self.archive).await?;
        self.commit(|catalog| swap_in(catalog, files, &new), ArchiveChange::Replace).await?;
        debug!("{} files of {heights} are merged", files.len());
        Ok(())
    }

    /// Also notices files that are missing, and a manifest that an earlier owner has written late.
    pub(super) async fn remove_unused(&self, unused: &mut Unused) -> Step {
        let mut copied = self.copied.lock().await;
        self.copy_outward(&mut copied).await?;
        let (_, archive, catalog) = self.current().await?;
        let listed = self.archive.list("").await?;
        let sizes: BTreeMap<&str, u64> =
            listed.iter().map(|file| (&*file.path, file.bytes)).collect();
        let lacking = catalog.stored().filter(|(path, bytes, _)| sizes.get(path) != Some(bytes));
        lacking.for_each(|(path, ..)| self.archive.suspect(path));

        let catalog_paths: Vec<String> = archive
            .contents
            .catalog
            .iter()
            .flat_map(|name| Archive::with_copy(&name.path))
            .collect();
        let head_paths: Vec<String> =
            copied.head_path.iter().flat_map(|path| Archive::with_copy(path)).collect();
        let (uncommitted, mut used) = (self.archive.uncommitted(), BTreeSet::new());
        used.extend(catalog.stored().map(|(path, ..)| path));
        used.extend(
            catalog_paths.iter().chain(&uncommitted).chain(&head_paths).map(String::as_str),
        );
        let is_unused = |path: &&str| Archive::is_own(path) && !used.contains(path);
        let since =
            |path: &str| (path.to_owned(), unused.get(path).copied().unwrap_or_else(Instant::now));
        *unused = sizes.keys().copied().filter(is_unused).map(since).collect();
        let due: Vec<&String> = unused
            .iter()
            .filter(|(_, since)| since.elapsed() >= self.grace)
            .map(|(path, _)| path)
            .collect();
        if !due.is_empty() {
            // Whoever owns the stream after this commit names only files that were not there before it.
            self.check_ownership().await?;
            self.propose(ArchiveChange::Confirm).await?;
            if self.current().await?.1.contents != archive.contents {
                return Err(super::Halt::Outdated);
            }
        }
        let is_there = |path: &String| sizes.contains_key(&**path);
        let (has_catalog, has_head) =
            (catalog_paths.iter().all(is_there), head_paths.iter().all(is_there));
        if !has_head
            || self.archive.get(MANIFEST).await? != Some(archive::manifest(&catalog, &archive)?)
        {
            copied.forget();
            self.copy_outward(&mut copied).await?;
        }
        drop(copied);
        if !has_catalog {
            self.commit(|_| true, ArchiveChange::Replace).await?;
        }
        for path in due {
            self.archive.delete(path).await?;
        }
        self.archive.delete_unfinished(self.grace).await?;
        self.show_problem(Duty::RemoveUnused, None);
        sleep((self.grace / 2).min(MAX_LISTING_PAUSE)).await;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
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
