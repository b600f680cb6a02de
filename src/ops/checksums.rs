//! Checks every file of an archive against its hash. It needs neither a node nor NATS.

use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use crate::archive::{Archive, Error, MANIFEST, Result, manifest};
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
    let is_listed = archive.get(MANIFEST).await? == Some(manifest(&catalog, &head.archive)?);
    let check = async |(path, bytes, hash): (&str, u64, &str)| {
        Ok::<_, Error>((path.to_owned(), bytes, archive.is_intact(path, hash).await?))
    };
    let mut checks = stream::iter(catalog.stored()).map(check).buffered(FILES_AT_ONCE);
    while let Some((path, bytes, is_intact)) = checks.try_next().await? {
        (report.files, report.bytes) = (report.files + 1, report.bytes + bytes);
        report.damaged.extend((!is_intact).then_some(path));
        progress(report.bytes, contents.bytes);
    }
    report.damaged.extend((!is_listed).then(|| MANIFEST.to_owned()));
    // A publisher may have replaced some meanwhile.
    if let Some(newer) = archive.newest_head().await?.filter(|newer| newer.archive != head.archive)
        && let Ok(catalog) = archive.catalog(&newer.archive.contents).await
    {
        report.damaged.retain(|damaged| catalog.stored().any(|(path, ..)| path == damaged));
    }
    Ok(Some(report))
}
