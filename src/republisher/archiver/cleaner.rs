//! Deletes the files that no commit names, and notices those that are missing.
//!
//! Deleting takes three steps: list the store, commit, and then delete the listed files that the commit does
//! not name. The commit proves that this process still owns the stream, so no other one can have started to
//! use those files. No step writes to the store, so the cleaner can free a disk that is full.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::committer::Committer;
use super::ownership::check_ownership;
use super::{Attempt, Duty, Interruption, NextRound, Part, SessionLink, TUNING};
use crate::archive::{Archive, Manifest};
use crate::layout::{Catalog, Contents, keys};
use crate::reader::SharedBucket;
use crate::state::ArchiveChange;
use crate::store::{StreamStore, to_json};
use crate::util::clock;

/// When each unused file was first seen to be so, in Unix seconds, by the CRC-32 of its path.
type UnusedSince = BTreeMap<u32, u64>;

pub(super) struct Cleaner {
    pub session: SessionLink,
    pub committer: Committer,
    pub nats: Arc<dyn StreamStore>,
    pub grace: Duration,
    /// NATS has a copy, so that the grace outlasts a restart. `None` until that has been read.
    pub unused: Option<UnusedSince>,
}

impl Duty for Cleaner {
    const PART: Part = Part::Cleaner;

    async fn round(&mut self) -> Attempt<NextRound> {
        let (store, head) = (self.session.archive.clone(), self.committer.store_head().await);
        let (archive, catalog) = self.session.current().await?;
        let listed = store.list("").await?;
        check_ownership(&self.session).await?;
        let sizes: BTreeMap<&str, u64> =
            listed.iter().map(|file| (&*file.path, file.bytes)).collect();
        let lacking = catalog.stored().filter(|(path, bytes, _)| sizes.get(path) != Some(bytes));
        lacking.for_each(|(path, ..)| store.suspect(path));
        let mut unused = self.unused_among(sizes.keys().copied().collect()).await?;
        // A merge may leave the manifest as it is. The grace of its old files starts when no query can find them.
        let manifest = store.manifest().await?;
        let in_manifest: BTreeSet<&str> =
            manifest.iter().flat_map(|manifest| &manifest.0).map(|line| &*line.path).collect();
        unused.retain(|path| !in_manifest.contains(path));
        self.delete_past_their_grace(unused).await?;

        let (head, is_there) = (head?, |path: &String| sizes.contains_key(&**path));
        let mut lost_lists = Archive::lists_of(&archive.contents, &catalog);
        lost_lists.retain(|(path, _)| !is_there(path));
        if !lost_lists.is_empty() {
            let forget = move |catalog: &mut Catalog| {
                lost_lists.iter().for_each(|(path, _)| catalog.drop_sublist_at(path));
                true
            };
            self.committer.rearrange(forget).await?;
        }
        // An earlier owner that was frozen may also have written an old manifest late.
        if !Archive::with_copy(&head).iter().all(is_there)
            || manifest != Some(Manifest::of(&catalog, &archive))
        {
            self.committer.store_head_again().await?;
        }
        Ok(NextRound::After((self.grace / 2).min(TUNING.max_listing_pause)))
    }
}

impl Cleaner {
    async fn delete_past_their_grace(&mut self, unused: Vec<&str>) -> Attempt {
        let (store, due) = (self.session.archive.clone(), self.past_their_grace(unused).await?);
        if !due.is_empty() {
            self.session.propose(ArchiveChange::Confirm).await?;
            check_ownership(&self.session).await?;
            for path in self.unused_among(due).await? {
                store.delete(path).await?;
            }
        }
        Ok(store.delete_unfinished(self.grace).await?)
    }

    /// Leaves out the files that wait for a commit, and those of the last commit. They are asked for in the order
    /// in which a file goes through these stages, so that none slips between two.
    async fn unused_among<'a>(&self, mut paths: Vec<&'a str>) -> Attempt<Vec<&'a str>> {
        let (store, mut used) = (&self.session.archive, self.session.archive.uncommitted());
        match self.committer.store_head().await {
            Ok(head) => used.extend(Archive::with_copy(&head)),
            // A new NATS would go on from an earlier head, so the files of that must stay too.
            Err(Interruption::Failed(_)) => {
                paths.retain(|path| !Archive::is_head(path));
                if let Some(whole) = store.newest_whole_head().await? {
                    used.extend(named_by(store, &whole.head.archive.contents).await?);
                }
            }
            Err(interruption) => return Err(interruption),
        }
        used.extend(named_by(store, &self.session.archive_state()?.contents).await?);
        paths.retain(|path| Archive::is_own(path) && !used.contains(*path));
        Ok(paths)
    }

    /// Notes that these files are unused now, and returns those that have been so for the whole grace.
    async fn past_their_grace<'a>(&mut self, mut unused: Vec<&'a str>) -> Attempt<Vec<&'a str>> {
        let (bucket, key) = (SharedBucket::Checkpoints, keys::unused_files(self.nats.stream()));
        let before = match self.unused.take() {
            Some(before) => before,
            None => self.nats.entry(bucket, &key).await?.understood().unwrap_or_default(),
        };
        let (now, hash) = (clock::now(), |path: &str| crc32fast::hash(path.as_bytes()));
        // The clock is rounded down, so a file that is new counts from the next second.
        let since = |path: &&str| (hash(path), before.get(&hash(path)).copied().unwrap_or(now + 1));
        let all = self.unused.insert(unused.iter().map(since).collect());
        if *all != before {
            let copy: UnusedSince =
                all.clone().into_iter().take(TUNING.remembered_unused_files).collect();
            self.nats.set(bucket, &key, to_json(&copy)?, None).await?;
        }
        unused.retain(|path| all[&hash(path)].saturating_add(self.grace.as_secs()) <= now);
        Ok(unused)
    }
}

/// The paths of a catalog and of all its files.
async fn named_by(store: &Archive, contents: &Contents) -> Attempt<BTreeSet<String>> {
    Ok(Archive::paths_of(contents, &*store.catalog(contents).await?))
}
