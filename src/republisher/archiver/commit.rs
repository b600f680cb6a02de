//! An archive's commit: files, a catalog, its name under the stream's fence, and last a copy in the store.

use super::{Archiver, Halt, Step};
use crate::archive::{self, MANIFEST, NewFile};
use crate::layout::{
    ArchiveState, Catalog, Contents, Counters, DataFile, Formats, Head, LastPublished,
};
use crate::reader::stored;
use crate::state::ArchiveChange;

/// The commit that was last copied to the store.
#[derive(Default)]
pub(super) struct Copied {
    pub head_path: Option<String>,
    commit: Option<(String, Counters, ArchiveState)>,
}

impl Copied {
    /// The rest of the state changes with every block, and a new NATS needs none of it.
    fn is_as(&self, published: &LastPublished) -> bool {
        self.commit.as_ref().zip(published.archive.as_ref()).is_some_and(
            |((generation, counters, copied), archive)| {
                (generation, counters, &copied.contents, &copied.jobs, copied.start)
                    == (
                        &published.generation,
                        &published.counters,
                        &archive.contents,
                        &archive.jobs,
                        archive.start,
                    )
            },
        )
    }

    pub fn forget(&mut self) {
        self.commit = None;
    }
}

/// Puts a new file and its part of the index in the place of `replaced`, if those are still there.
#[must_use]
pub(super) fn swap_in(catalog: &mut Catalog, replaced: &[DataFile], new: &NewFile) -> bool {
    catalog.index.extend(new.segment.clone());
    catalog.replace(replaced, new.file.clone())
}

impl Archiver {
    /// `edit` says whether it still fits the catalog.
    pub(super) async fn commit(
        &self,
        edit: impl FnOnce(&mut Catalog) -> bool,
        change: impl FnOnce(Contents) -> ArchiveChange,
    ) -> Step {
        let mut copied = self.copied.lock().await;
        self.copy_outward(&mut copied).await?;
        let (_, archive, catalog) = self.current().await?;
        let mut catalog = Catalog::clone(&catalog);
        if !edit(&mut catalog) {
            return Err(Halt::Outdated);
        }
        let contents = self.archive.store_catalog(catalog, archive.contents.serial + 1).await?;
        self.check_ownership().await?;
        self.propose(change(contents)).await?;
        self.copy_outward(&mut copied).await
    }

    pub(super) async fn copy_each_commit(&self) -> Step {
        let state = self.state();
        self.copy_outward(&mut *self.copied.lock().await).await?;
        self.idle(&state).await
    }

    /// Stores the last commit's head and manifest, unless they are there.
    pub(super) async fn copy_outward(&self, copied: &mut Copied) -> Step {
        if copied.is_as(self.state().published()) {
            return Ok(());
        }
        let (state, archive, catalog) = self.current().await?;
        let LastPublished { chain_id, generation, counters, serial, .. } =
            state.published().clone();
        let schemas = stored::schemas(&*self.task.store).await?.1;
        let head = Head {
            formats: Formats::WITH_ARCHIVE,
            chain_id,
            generation,
            counters,
            archive,
            schemas,
        };
        self.check_ownership().await?;
        copied.head_path = Some(self.archive.store_head(&head, serial).await?);
        let is_listed = copied.commit.as_ref().is_some_and(|(.., before)| {
            (&before.contents, before.served()) == (&head.archive.contents, head.archive.served())
        });
        if !is_listed {
            self.archive.put(MANIFEST, vec![archive::manifest(&catalog, &head.archive)?]).await?;
        }
        copied.commit = Some((head.generation, counters, head.archive));
        Ok(())
    }
}
