//! Checks every file of an archive against its hash. It needs neither a node nor NATS.

use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use crate::archive::{Archive, Error, MANIFEST, Result, manifest};

const FILES_AT_ONCE: usize = 4;

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub stream: &'static str,
    /// Parquet and index files.
    pub files: u64,
    pub bytes: u64,
    /// The paths of those that are missing, or not what was written.
    pub damaged: Vec<String>,
}

/// `None` if the folder holds no archive. `progress` is told the bytes done and in all.
pub async fn check(archive: &Archive, progress: impl Fn(u64, u64)) -> Result<Option<Report>> {
    let Some(head) = archive.newest_head().await? else { return Ok(None) };
    let (contents, mut report) =
        (&head.archive.contents, Report { stream: archive.stream.name, ..Report::default() });
    let catalog = match archive.catalog(contents).await {
        Err(Error::Damaged { path }) => return Ok(Some(Report { damaged: vec![path], ..report })),
        catalog => catalog?,
    };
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
    {
        let catalog = archive.catalog(&newer.archive.contents).await?;
        report.damaged.retain(|damaged| catalog.stored().any(|(path, ..)| path == damaged));
    }
    Ok(Some(report))
}
