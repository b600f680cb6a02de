//! Goes on from what the store has, when it lacks the catalog that the stream's state names.
//!
//! That is so after a backup was put back, and after a publisher wrote into the mount point of a volume that was
//! away. The newest whole head is used, and the backfill and a `put` job then make up the difference.

use std::collections::BTreeSet;

use tracing::warn;

use super::{Attempt, Interruption, SessionLink};
use crate::archive::{self, Archive};
use crate::layout::{ArchiveState, Catalog, Head, Strategy};
use crate::republisher::Error;
use crate::state::ArchiveChange;
use crate::values::{HeightRange, LAST_HEIGHT};

pub(super) async fn recover_catalog(session: &SessionLink) -> Attempt {
    let (store, own) = (&session.archive, session.archive_state()?);
    let known = match store.catalog(&own.contents).await {
        Err(archive::Error::Damaged { .. }) => None,
        catalog => Some(catalog?),
    };
    let (mut catalog, outdated) = match known {
        Some(_) if store.has_catalog(&own.contents).await? => return Ok(()),
        // Only the list is lost, and this process still has it in memory.
        Some(catalog) if has_files_of(store, &catalog).await? => (Catalog::clone(&catalog), None),
        _ => match store.newest_whole_head().await? {
            Some(whole) => {
                warn!(
                    "the archive at {} lacks the newest commit, so it goes on from an earlier one",
                    store.name()
                );
                (Catalog::clone(&whole.catalog), changed_since(&whole.head, &own))
            }
            None => (give_up(store, &own)?, None),
        },
    };
    // The store may lack any of them, or be about to delete it.
    catalog.sublists.clear();
    let contents = store.store_catalog(catalog, own.contents.serial + 1).await?;
    session.propose(ArchiveChange::GoBack { contents, outdated }).await
}

async fn has_files_of(store: &Archive, catalog: &Catalog) -> Attempt<bool> {
    let there: BTreeSet<String> =
        store.list("data/").await?.into_iter().map(|file| file.path).collect();
    Ok(catalog.files.iter().all(|file| there.contains(&file.path)))
}

/// The heights of an earlier head that jobs have changed since, or had yet to pass then.
fn changed_since(head: &Head, now: &ArchiveState) -> Option<HeightRange> {
    let then = &head.archive;
    let later = now.changes.iter().filter(|change| !then.changes.contains(change));
    let unfinished = then.jobs.iter().map(|job| job.work.remaining(LAST_HEIGHT));
    let changed = later.map(|change| change.heights).chain(unfinished);
    changed.flat_map(|heights| then.contents.held.within(heights)).reduce(HeightRange::hull)
}

/// A volume that is not mounted looks just like an archive that is lost. So the archive starts again from nothing
/// only if an operator has withdrawn all of it.
fn give_up(store: &Archive, own: &ArchiveState) -> Result<Catalog, Interruption> {
    let is_asked_for =
        own.jobs.iter().any(|job| job.work.strategy == Strategy::Delete && !job.work.is_required);
    if !is_asked_for || !own.served().is_empty() {
        return Err(Error::Refused(format!(
            "{} holds no commit of the stream's archive. Point ARCHIVE_URL at the stream's archive, mount its volume, or \
             restore a backup. If it is lost for good, raise the stream's counter with the strategy `delete` and no range",
            store.name()
        ))
        .into());
    }
    warn!("the archive is lost, so it is filled anew");
    Ok(Catalog::default())
}
