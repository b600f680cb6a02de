//! Checks every file of an archive against its hash. It needs neither a node nor NATS.

use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use crate::archive::{Archive, Error, MANIFEST, Manifest, Result};
use crate::values::HeightRange;

const FILES_AT_ONCE: usize = 4;

#[derive(Debug, Default, Serialize)]
pub struct CheckReport {
    pub stream: &'static str,
    /// The heights of the commit that was checked.
    pub heights: Vec<HeightRange>,
    /// Parquet and index files.
    pub files: u64,
    pub bytes: u64,
    /// The paths of those that are missing, or not what was written.
    pub damaged: Vec<String>,
}

/// `None` if the folder holds no archive. `progress` is told the bytes done and in all.
pub async fn check(archive: &Archive, progress: impl Fn(u64, u64)) -> Result<Option<CheckReport>> {
    let mut report = CheckReport { stream: archive.stream.name, ..CheckReport::default() };
    let newest = async {
        let Some(head) = archive.newest_head().await? else { return Ok(None) };
        Ok(Some((archive.catalog(&head.archive.contents).await?, head)))
    };
    let (catalog, head) = match newest.await {
        Ok(Some(newest)) => newest,
        Ok(None) => return Ok(None),
        Err(Error::Damaged { path }) => {
            report.damaged.push(path);
            // A publisher would go on from an earlier commit, so the operator has to know whether that is whole.
            let Some(earlier) = archive.newest_whole_head().await? else { return Ok(Some(report)) };
            (earlier.catalog, earlier.head)
        }
        Err(error) => return Err(error),
    };
    let contents = &head.archive.contents;
    report.heights = contents.held.as_slice().to_vec();
    for (path, hash) in Archive::lists_of(contents, &catalog) {
        if !archive.is_intact(&path, &hash).await? {
            report.damaged.push(path);
        }
    }
    let check = async |(path, bytes, hash): (&str, u64, &str)| {
        Ok::<_, Error>((path.to_owned(), bytes, archive.is_intact(path, hash).await?))
    };
    let mut checks = stream::iter(catalog.stored()).map(check).buffered(FILES_AT_ONCE);
    while let Some((path, bytes, is_intact)) = checks.try_next().await? {
        (report.files, report.bytes) = (report.files + 1, report.bytes + bytes);
        report.damaged.extend((!is_intact).then_some(path));
        progress(report.bytes, contents.bytes);
    }
    // It comes last, since a publisher stores it only after the head.
    let current = Manifest::of(&catalog, &head.archive);
    let merged = archive.manifest().await?.and_then(|stored| stored.merged_since(&current));
    report.damaged.extend(merged.is_none().then(|| MANIFEST.to_owned()));
    for line in merged.into_iter().flatten() {
        if !archive.is_intact(&line.path, &line.sha256).await? {
            report.damaged.push(line.path);
        }
    }
    // A publisher may have replaced some meanwhile.
    if let Some(newer) = archive.newest_head().await?.filter(|newer| newer.archive != head.archive)
        && let Ok(catalog) = archive.catalog(&newer.archive.contents).await
    {
        let used = Archive::paths_of(&newer.archive.contents, &catalog);
        report.damaged.retain(|damaged| used.contains(damaged));
    }
    Ok(Some(report))
}
