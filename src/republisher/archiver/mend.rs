//! Makes damaged files again: a Parquet file from the node, and the index from the Parquet files.

use tracing::{error, info};

use super::commit::swap_in;
use super::node_blocks::NodeBlocks;
use super::rewrite::History;
use super::{Archiver, Duty, IDLE_PAUSE, Step};
use crate::layout::{Catalog, DataFile, Work};
use crate::republisher::{ErrorCause, Measurement};
use crate::state::ArchiveChange;
use crate::values::{HeightRange, Ranges};

/// A large part of the index spans thousands of files, and each commit writes the whole catalog.
const FILES_A_COMMIT: usize = 32;

impl Archiver {
    /// One file that cannot be made again keeps no other from it.
    pub(super) async fn mend(&self) -> Step {
        let (catalog, suspects) = (self.current().await?.2, self.archive.suspects());
        let (mut outcome, mut cleared) = (Ok(()), suspects.clone());
        // In the order of their heights, since each has to link to the one before.
        for (path, _, hash) in catalog.stored().filter(|(path, ..)| suspects.contains(*path)) {
            if let Err(halt) = self.mend_file(&catalog, path, hash).await {
                cleared.remove(path);
                outcome = outcome.and(Err(halt));
            }
        }
        cleared.iter().for_each(|path| self.archive.clear_suspect(path));
        match catalog.unindexed.as_slice().first() {
            Some(heights) => self.index_again(&catalog, *heights).await?,
            None => tokio::time::sleep(IDLE_PAUSE / 4).await,
        }
        outcome
    }

    async fn mend_file(&self, catalog: &Catalog, path: &str, hash: &str) -> Step {
        // Anyone may have named it.
        if self.archive.is_intact(path, hash).await? {
            return Ok(());
        }
        error!(
            "the archive's file {}/{path} is damaged or missing, and is made again",
            self.archive.name()
        );
        self.task.status.measure(Measurement::Error(ErrorCause::Damage));
        match catalog.files.iter().find(|file| file.path == path) {
            Some(file) => self.rebuild(file).await,
            None => {
                self.commit(|catalog| drop_segment(catalog, path), ArchiveChange::Replace).await
            }
        }
    }

    async fn rebuild(&self, file: &DataFile) -> Step {
        let (heights, mut blocks) = (file.heights(), NodeBlocks::up_to(self, Duty::Mend, file.to));
        let (new, mut outcome) =
            self.rewrite(file, &Ranges::of(heights), &mut blocks, History::New).await?;
        blocks.check_followed(file.to).await?;
        // Consumers need no correction if it is the file that they were given.
        if new.file.sha256 != file.sha256 {
            outcome.changed.add(heights);
        }
        let work = Work::mend(
            heights,
            &format!("the archive's file {} was damaged or missing", file.path),
        );
        let swap = |catalog: &mut Catalog| swap_in(catalog, std::slice::from_ref(file), &new);
        self.commit(swap, |contents| ArchiveChange::Rebuild { contents, work, rewritten: outcome }).await?;
        info!("the archive has {heights} again");
        Ok(())
    }

    async fn index_again(&self, catalog: &Catalog, unindexed: HeightRange) -> Step {
        let files = catalog.touching(unindexed);
        let (files, is_all) =
            (&files[..files.len().min(FILES_A_COMMIT)], files.len() <= FILES_A_COMMIT);
        let done = HeightRange::new(
            unindexed.from,
            files.last().filter(|_| !is_all).map_or(unindexed.to, |last| last.to),
        );
        let (mut segments, mut uncommitted) = (Vec::new(), Vec::new());
        for file in files {
            let (segment, parts) = self.archive.index_file(file).await?;
            segments.extend(segment);
            uncommitted.extend(parts);
        }
        let add = |now: &mut Catalog| {
            now.index.extend(segments);
            now.unindexed.remove(done);
            now.touching(done) == files
        };
        self.commit(add, ArchiveChange::Replace).await
    }
}

fn drop_segment(catalog: &mut Catalog, path: &str) -> bool {
    catalog.drop_segment_of(path);
    true
}
