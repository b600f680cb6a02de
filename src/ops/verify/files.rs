//! The archive's files as wholes. Comparing records does not read their footers, nor the index.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::time::sleep;

use super::Error;
use crate::archive::Archive;
use crate::layout::{Catalog, Contents};
use crate::ops::stall::StallTimer;
use crate::reader::{StreamReader, stored};
use crate::republisher::{self, Republisher};
use crate::values::HeightRange;

async fn catalog(
    archive: &Archive,
    reader: &dyn StreamReader,
) -> Result<(Contents, Arc<Catalog>), Error> {
    let state = reader.state().await?.1.and_then(|state| state.published().archive.clone());
    let contents = state.unwrap_or_default().contents;
    let catalog = archive.catalog(&contents).await.map_err(republisher::Error::from)?;
    Ok((contents, catalog))
}

/// Those that lie wholly within these heights, and are not what was written. The catalog spans all heights.
pub(super) async fn damaged(
    archive: &Archive,
    reader: &dyn StreamReader,
    heights: HeightRange,
) -> Result<BTreeSet<String>, Error> {
    let ((contents, checked), mut damaged) = (catalog(archive, reader).await?, BTreeSet::new());
    let is_all = contents.held.hull().is_some_and(|held| heights.covers(held));
    let lists = if is_all { Archive::lists_of(&contents, &checked) } else { Vec::new() };
    let files = checked
        .files
        .iter()
        .filter(|file| heights.covers(file.heights()))
        .map(|file| (&file.path, &file.sha256));
    let segments = checked.index.iter().filter(|segment| heights.covers(segment.heights));
    let all: Vec<_> = files
        .chain(segments.flat_map(|segment| &segment.parts).map(|part| (&part.path, &part.sha256)))
        .chain(lists.iter().map(|(path, hash)| (path, hash)))
        .collect();
    for (path, hash) in all {
        if !archive.is_intact(path, hash).await.map_err(republisher::Error::from)? {
            damaged.insert(path.clone());
        }
    }
    still_in_use(archive, reader, damaged).await
}

async fn still_in_use(
    archive: &Archive,
    reader: &dyn StreamReader,
    mut paths: BTreeSet<String>,
) -> Result<BTreeSet<String>, Error> {
    let (contents, catalog) = catalog(archive, reader).await?;
    let used = Archive::paths_of(&contents, &catalog);
    paths.retain(|path| used.contains(path));
    Ok(paths)
}

/// Names the files to the stream's owner until it has replaced them all.
pub(super) async fn rebuilt(
    standby: &Republisher,
    archive: &Archive,
    mut paths: BTreeSet<String>,
) -> Result<(), Error> {
    let mut stall = StallTimer::from_now();
    while !paths.is_empty() {
        for path in paths.iter().take(100) {
            archive.suspect(path);
            standby.store.announce_damage(path).await;
        }
        sleep(StallTimer::LOOK_INTERVAL * 5).await;
        let (before, problem) = (
            paths.len(),
            stored::lease(&*standby.store).await?.and_then(|lease| lease.status.archive?.problem),
        );
        paths = still_in_use(archive, &*standby.store, paths).await?;
        match problem {
            Some(problem) if paths.len() == before && stall.length(None) > StallTimer::PATIENCE => {
                return Err(Error::CannotCheck(format!(
                    "the archive's files are not being rebuilt. {problem}"
                )));
            }
            Some(_) if paths.len() == before => {}
            _ => stall = StallTimer::from_now(),
        }
    }
    Ok(())
}
