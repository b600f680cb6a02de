//! Makes damaged files again: a Parquet file from its blocks, the index from the Parquet files, and a copy of
//! the catalog from memory.

use tracing::{error, info};

use super::committer::{Committer, swap_in};
use super::linked_blocks::{DutyFeed, OldIds};
use super::{Attempt, Duty, NextRound, Part, TUNING};
use crate::archive::Archive;
use crate::layout::{Catalog, DataFile, Work};
use crate::republisher::{ErrorCause, Measurement};
use crate::state::ArchiveChange;
use crate::values::{HeightRange, Ranges};

pub(super) struct Mender {
    pub source: DutyFeed,
    pub committer: Committer,
}

impl Duty for Mender {
    const PART: Part = Part::Mender;

    /// A file that cannot be made again does not keep the others from being mended.
    async fn round(&mut self) -> Attempt<NextRound> {
        let session = &self.source.session;
        let ((archive, catalog), suspects) = (session.current().await?, session.archive.suspects());
        let (mut first_failure, mut cleared) = (None, suspects.clone());
        // In the order of their heights, since each has to link to the one before.
        let files = catalog.stored().map(|(path, _, hash)| (path, hash));
        let lists = (!suspects.is_empty()).then(|| Archive::lists_of(&archive.contents, &catalog));
        let lists = lists.iter().flatten().map(|(path, hash)| (&**path, &**hash));
        let suspected = Vec::from_iter(files.chain(lists).filter(|it| suspects.contains(it.0)));
        for (path, hash) in suspected {
            if let Err(failure) = self.mend(&catalog, path, hash).await {
                cleared.remove(path);
                first_failure.get_or_insert(failure);
            }
        }
        cleared.iter().for_each(|path| session.archive.clear_suspect(path));
        // The job that has withdrawn heights indexes them as it refills them.
        let mut unindexed = catalog.unindexed.clone();
        archive.withdrawn().for_each(|withdrawn| unindexed.remove(withdrawn));
        let next = match unindexed.as_slice().first() {
            Some(heights) => self.index_again(&catalog, *heights).await.map(|()| NextRound::Now)?,
            None => NextRound::After(TUNING.idle_pause / 4),
        };
        first_failure.map_or(Ok(next), Err)
    }
}

impl Mender {
    async fn mend(&self, catalog: &Catalog, path: &str, hash: &str) -> Attempt {
        let store = &self.source.session.archive;
        // Any client can report a file as damaged, so check its hash before making it again.
        if store.is_intact(path, hash).await? {
            return Ok(());
        }
        error!(
            "the archive's file {}/{path} is damaged or missing, and is made again",
            store.name()
        );
        self.source.session.status.measure(Measurement::Error(ErrorCause::Damage));
        if let Some(file) = catalog.files.iter().find(|file| file.path == path) {
            return self.rebuild(file.clone()).await;
        }
        let path = path.to_owned();
        let forget = move |catalog: &mut Catalog| {
            catalog.drop_sublist_at(&path);
            catalog.drop_segment_of(&path);
            true
        };
        self.committer.rearrange(forget).await
    }

    async fn rebuild(&self, file: DataFile) -> Attempt {
        let (heights, mut blocks) = (file.heights(), self.source.up_to(file.to));
        let (new, mut rewritten) =
            blocks.rewrite(&file, &Ranges::of(heights), OldIds::MayDiffer).await?;
        blocks.check_followed(file.to).await?;
        blocks.note_history().await?;
        // Consumers need no correction if it is the file that they were given.
        if new.file.sha256 != file.sha256 {
            rewritten.changed.add(heights);
        }
        let why = format!("the archive's file {} was damaged or missing", file.path);
        let work = Work::mend(heights, &why);
        let swap = move |catalog: &mut _| swap_in(catalog, std::slice::from_ref(&file), &new);
        self.committer
            .commit(swap, |contents| ArchiveChange::Rebuild { contents, work, rewritten })
            .await?;
        info!("the archive has {heights} again");
        blocks.note_node().await
    }

    async fn index_again(&self, catalog: &Catalog, mut heights: HeightRange) -> Attempt {
        if let Some(first_left) = catalog.touching(heights).get(TUNING.indexed_files_per_commit) {
            heights.to = first_left.from - 1;
        }
        let (files, mut indexed) = (catalog.touching(heights).to_vec(), Vec::new());
        for file in &files {
            indexed.push(self.source.session.archive.index_file(file).await?);
        }
        let add = move |catalog: &mut Catalog| {
            catalog.index.extend(indexed.iter().filter_map(|(segment, _)| segment.clone()));
            catalog.unindexed.remove(heights);
            catalog.touching(heights) == files
        };
        self.committer.rearrange(add).await
    }
}
