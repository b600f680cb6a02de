//! Deletes the files that no commit names, and notices those that are missing.
//!
//! Deleting takes three steps: list the store, commit, and then delete the listed files that the commit does
//! not name. The commit proves that this process still owns the stream, so no other one can have started to
//! use those files.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;

use super::committer::Committer;
use super::ownership::check_ownership;
use super::{Attempt, Duty, NextRound, Part, SessionLink, TUNING};
use crate::archive::{self, Archive, MANIFEST};
use crate::layout::Contents;
use crate::state::ArchiveChange;

pub(super) struct Cleaner {
    pub session: SessionLink,
    pub committer: Committer,
    pub grace: Duration,
    /// When each file that no commit names was first seen to be unused.
    pub unused: BTreeMap<String, Instant>,
}

impl Duty for Cleaner {
    const PART: Part = Part::Cleaner;

    async fn round(&mut self) -> Attempt<NextRound> {
        let (store, head) = (self.session.archive.clone(), self.committer.store_head().await?);
        let (archive, catalog) = self.session.current().await?;
        let listed = store.list("").await?;
        let sizes: BTreeMap<&str, u64> =
            listed.iter().map(|file| (&*file.path, file.bytes)).collect();
        let lacking = catalog.stored().filter(|(path, bytes, _)| sizes.get(path) != Some(bytes));
        lacking.for_each(|(path, ..)| store.suspect(path));
        self.delete_unused(sizes.keys().copied()).await?;

        let has_both =
            |path: &str| Archive::with_copy(path).iter().all(|it| sizes.contains_key(&**it));
        if !archive.contents.catalog.iter().all(|name| has_both(&name.path)) {
            self.committer.commit(|_| true, ArchiveChange::Replace).await?;
        }
        // An earlier owner that was frozen may have written an old manifest late.
        let manifest = archive::manifest(&catalog, &archive)?;
        if !has_both(&head) || store.get(MANIFEST).await? != Some(manifest) {
            self.committer.store_head_again().await?;
        }
        Ok(NextRound::After((self.grace / 2).min(TUNING.max_listing_pause)))
    }
}

impl Cleaner {
    async fn delete_unused(&mut self, listed: impl Iterator<Item = &str>) -> Attempt {
        let (store, used) = (self.session.archive.clone(), self.in_use().await?);
        let since = |path: &str| {
            (path.to_owned(), self.unused.get(path).copied().unwrap_or_else(Instant::now))
        };
        self.unused = listed
            .filter(|path| Archive::is_own(path) && !used.contains(*path))
            .map(since)
            .collect();
        let due = self.unused.iter().filter(|(_, since)| since.elapsed() >= self.grace);
        let due: BTreeSet<String> = due.map(|(path, _)| path.clone()).collect();
        if !due.is_empty() {
            check_ownership(&self.session).await?;
            self.session.propose(ArchiveChange::Confirm).await?;
            for path in due.difference(&self.in_use().await?) {
                store.delete(path).await?;
            }
        }
        Ok(store.delete_unfinished(self.grace).await?)
    }

    /// The files that wait for a commit, and those of the last commit. They are asked for in the order in which
    /// a file goes through these stages, so that none slips between two.
    async fn in_use(&self) -> Attempt<BTreeSet<String>> {
        let mut used = self.session.archive.uncommitted();
        used.extend(Archive::with_copy(&self.committer.store_head().await?));
        used.extend(
            named_by(&self.session.archive, &self.session.archive_state()?.contents).await?,
        );
        Ok(used)
    }
}

/// The paths of a catalog and of all its files.
async fn named_by(store: &Archive, contents: &Contents) -> Attempt<Vec<String>> {
    let catalog = store.catalog(contents).await?;
    let own = contents.catalog.iter().flat_map(|name| Archive::with_copy(&name.path));
    Ok(own.chain(catalog.stored().map(|(path, ..)| path.to_owned())).collect())
}
