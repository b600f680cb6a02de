//! Makes damaged files again: a Parquet file from the node, and the index from the Parquet files.

use tracing::{error, info};

use super::commit::swap_in;
use super::node_blocks::NodeBlocks;
use super::rewrite::History;
use super::{Archiver, Duty, IDLE_PAUSE, Step};
use crate::layout::{ArchiveChange, Catalog, DataFile, Work};
use crate::republisher::{ErrorCause, Measurement};
use crate::values::Ranges;

impl Archiver {
    pub(super) async fn mend(&self) -> Step {
        let (_, _, catalog) = self.current().await?;
        // In the order of their heights, since each has to link to the one before.
        let suspects = self.archive.suspects();
        for (path, _, hash) in catalog.stored().filter(|(path, ..)| suspects.contains(*path)) {
            // Anyone may have named it.
            if !self.archive.is_intact(path, hash).await? {
                let problem = format!(
                    "the archive's file {}/{path} is damaged or missing",
                    self.archive.name()
                );
                error!("{problem}, and is made again");
                self.task.status.measure(Measurement::Error(ErrorCause::Loss));
                match catalog.files.iter().find(|file| file.path == path) {
                    Some(file) => self.rebuild(file).await?,
                    None => {
                        self.commit(|catalog| drop_segment(catalog, path), ArchiveChange::Replace)
                            .await?
                    }
                }
            }
            self.archive.clear_suspect(path);
        }
        suspects.iter().for_each(|path| self.archive.clear_suspect(path));
        match catalog
            .unindexed
            .as_slice()
            .iter()
            .find_map(|heights| catalog.touching(*heights).first())
        {
            Some(file) => self.index_again(file).await,
            None if catalog.unindexed.count() > 0 => {
                let heights = catalog.unindexed.clone();
                let forget = |now: &mut Catalog| std::mem::take(&mut now.unindexed) == heights;
                self.commit(forget, ArchiveChange::Replace).await
            }
            None => {
                tokio::time::sleep(IDLE_PAUSE / 4).await;
                Ok(())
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
            outcome.changed = Ranges::of(heights);
        }
        let work = Work::mend(
            heights,
            &format!("the archive's file {} was damaged or missing", file.path),
        );
        let swap = |catalog: &mut Catalog| swap_in(catalog, std::slice::from_ref(file), &new);
        self.commit(swap, |contents| ArchiveChange::Rebuild { contents, work, outcome }).await?;
        info!("the archive has {heights} again");
        Ok(())
    }

    async fn index_again(&self, file: &DataFile) -> Step {
        let (segment, _uncommitted) = self.archive.index_file(file).await?;
        let add = |catalog: &mut Catalog| {
            catalog.index.extend(segment);
            catalog.unindexed.remove(file.heights());
            catalog.file_at(file.from) == Some(file)
        };
        self.commit(add, ArchiveChange::Replace).await
    }
}

fn drop_segment(catalog: &mut Catalog, path: &str) -> bool {
    catalog.drop_segment_of(path);
    true
}
