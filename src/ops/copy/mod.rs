//! Seeds a stream of a new version from an old one, without the node.
//!
//! It writes as a publisher does, under the lease and the fence, so a publisher can go on from any commit.

mod archive;
mod converter;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use self::converter::Converter;
use crate::archive::Archive;
use crate::batches::{self, BatchReader, BatchSize, Found, NotRead, Source, View};
use crate::layout::{ApiVersion, LastPublished, OwnerStatus, ShortId};
use crate::reader::{ByHeight, Detail, PublishedIds, StoreError, stored};
use crate::republisher::Policy;
use crate::state::{ArchiveChange, Transition};
use crate::store::{Journal, Lease, StreamStore};
use crate::streams::StreamDef;
use crate::util::unique_name;
use crate::values::{Height, HeightRange, LAST_HEIGHT};

// A part is held in memory and committed as a whole.
const PART_BLOCKS: Height = 2_000;
const PART_SIZE: BatchSize = BatchSize { bytes: BatchSize::USUAL.max_bytes, ..BatchSize::USUAL };

/// How long a job in the source may keep the next block from being read.
const MAX_JOB_WAIT: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Source(#[from] batches::Error),
    #[error(transparent)]
    Archive(#[from] crate::archive::Error),
    #[error(transparent)]
    Claim(#[from] crate::republisher::Error),
    #[error("{0}")]
    Held(String),
    #[error("it was interrupted")]
    Interrupted,
}

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub stream: &'static str,
    /// The blocks that the new version has from this copy and earlier ones.
    pub blocks: Option<HeightRange>,
    /// The records that this run wrote.
    pub records: u64,
    /// Those that it left out, because they could not be migrated or their oversized value is gone.
    pub unreadable: u64,
    /// Why the stream, or the rest of it, is left for the publisher.
    pub left: Option<String>,
    /// How the records differ from their source's.
    pub changes: Vec<String>,
    /// What this run did for the archive.
    pub archive: Option<archive::Report>,
}

/// The copy of one stream.
pub struct Copy {
    pub stream: StreamDef,
    pub from: ApiVersion,
    /// As stored, with no migration.
    pub source: Source,
    pub target: Arc<dyn StreamStore>,
    /// The source's and the target's, if `ARCHIVE_URL` is set.
    pub archives: Option<[Arc<Archive>; 2]>,
    pub policy: Policy,
    pub stop: CancellationToken,
}

struct SourceBlock {
    height: Height,
    id: ShortId,
    records: Vec<Found>,
}

enum Part {
    Blocks(Vec<SourceBlock>),
    /// The source no longer goes on from what was copied.
    Parted(String),
}

impl Copy {
    /// Copies up to the source's present checkpoint. `progress` is told the blocks done and in all.
    pub async fn run(&self, progress: impl Fn(u64, u64)) -> Result<Report, Error> {
        let mut report = Report { stream: self.stream.name, ..Report::default() };
        let Some(view) = self.source.view().await? else {
            return Ok(Report {
                left: Some(format!("version {} has none of it", self.from)),
                ..report
            });
        };
        let converter =
            match Converter::new(self.stream, &stored::schemas(&*self.source.reader).await?.1) {
                Ok(converter) => converter,
                Err(why) => {
                    return Ok(Report {
                        left: Some(format!("it cannot be migrated, because {why}")),
                        ..report
                    });
                }
            };
        report.changes = converter.changes.iter().cloned().collect();

        if view.published().archive.is_some() && self.archives.is_none() {
            return Err(Error::Held(format!(
                "version {} has an archive. Set ARCHIVE_URL, so that it is copied too",
                self.from
            )));
        }

        self.target.prepare().await?;
        let Policy { owner, lease_lifetime, .. } = &self.policy;
        let lease = Arc::new(Lease::new(
            self.target.clone(),
            owner.clone(),
            *lease_lifetime,
            OwnerStatus::default,
        ));
        let mut holder = String::new();
        let acquired = lease.acquire(|other| holder = crate::util::text::excerpt(other));
        let Ok(acquired) = timeout(*lease_lifetime + Duration::from_secs(1), acquired).await else {
            return Err(Error::Held(format!(
                "{holder} is writing {} in the new version. Stop it first",
                self.stream.name
            )));
        };
        acquired?;
        let copied = tokio::select! {
            biased;
            lost = lease.keep() => Err(lost.into()),
            () = self.stop.cancelled() => Err(Error::Interrupted),
            copied = self.own(&lease, view, &converter, &mut report, progress) => copied,
        };
        let released = lease.release().await;
        copied?;
        Ok(released.map(|()| report)?)
    }

    async fn own(
        &self,
        lease: &Arc<Lease>,
        mut view: View,
        converter: &Converter,
        report: &mut Report,
        progress: impl Fn(u64, u64),
    ) -> Result<(), Error> {
        let release = self.policy.release.to_string();
        let (mut journal, opened) =
            Journal::open(self.target.clone(), lease.clone(), release, None).await?;
        if opened.has_started
            && (journal.state().copied_from() != Some(self.from) || opened.lost_from.is_some())
        {
            report.left = Some("the new version has blocks of its own".into());
            return Ok(());
        }
        if !opened.has_started {
            let mut head = None;
            if let Some(archives) =
                self.archives.as_ref().filter(|_| view.published().archive.is_some())
            {
                let (newer, copied) = self.copy_archive(archives, view, converter, report).await?;
                (view, head) = (newer, Some(Box::new(copied)));
            }
            let LastPublished { first_block, chain_id, counters, .. } = *view.published();
            let (generation, copied_from) = (unique_name(), Some(self.from));
            journal.apply(Transition::Start {
                first_block,
                chain_id,
                counters,
                generation: generation.clone(),
                copied_from,
            })?;
            if let Some(head) = head {
                let open = ArchiveChange::Open {
                    owner: head.archive.owner.clone(),
                    start: head.archive.start,
                };
                for change in [open, ArchiveChange::Adopt { head, generation }] {
                    let entry = journal.new_entry().await?;
                    journal.apply(Transition::Archive { change, entry })?;
                }
            }
        }
        journal.register_schema(&(self.stream.schema)()).await?;
        journal.commit().await?;

        let mut moved_at = Instant::now();
        while let next = journal.published().next_block()
            && next <= view.kept.to
            && report.left.is_none()
        {
            match self.read(&journal, HeightRange::new(next, view.kept.to)).await {
                Ok(Part::Blocks(blocks)) => {
                    write(&mut journal, blocks, converter, report).await?;
                    moved_at = Instant::now();
                }
                Ok(Part::Parted(why)) => report.left = Some(why),
                Err(NotRead::Failed(
                    error @ (batches::Error::Unavailable { .. } | batches::Error::Invalid { .. }),
                )) => return Err(error.into()),
                Err(_) if moved_at.elapsed() < MAX_JOB_WAIT => {
                    sleep(Duration::from_millis(200)).await
                }
                Err(_) => {
                    report.left = Some(format!(
                        "a job keeps block {next} of version {} from being read",
                        self.from
                    ))
                }
            }
            let published = journal.published();
            progress(
                published.kept().map_or(0, HeightRange::len),
                HeightRange::new(published.first_block, view.kept.to).len(),
            );
        }
        let published = journal.published();
        report.blocks =
            published.kept().map(|kept| HeightRange::new(published.lowest_block(), kept.to));
        Ok(())
    }

    /// The first blocks of `wanted`, all from one state of the source.
    async fn read(&self, journal: &Journal, wanted: HeightRange) -> Result<Part, NotRead> {
        let mut reader = BatchReader::open(&self.source.clone().into()).await?;
        let (from, version, view) = (wanted.from, self.from, &reader.views()[0]);
        if from < view.kept.from {
            return Ok(Part::Parted(format!("version {version} no longer keeps block {from}")));
        }
        let mut ids = PublishedIds::new(self.source.reader.clone(), view.state.ids().clone());
        let parent = ids.get(from.saturating_sub(1)).await?;
        if journal.state().ids().last().zip(parent).is_some_and(|(copied, parent)| copied != parent)
        {
            return Ok(Part::Parted(format!(
                "the chain has forked below block {from}, which the publisher follows"
            )));
        }
        let wanted = HeightRange::new(from, wanted.to.min(from.saturating_add(PART_BLOCKS - 1)));
        let batch = reader.read(wanted, PART_SIZE).await?;
        let (mut found, mut blocks) = (BTreeMap::from_iter(batch.blocks), Vec::new());
        for height in from..=batch.heights.to {
            let lacking =
                || batches::Error::NotReached { bucket: self.source.bucket.clone(), height };
            let id = ids.get(height).await?.ok_or_else(lacking)?;
            blocks.push(SourceBlock {
                height,
                id,
                records: found.remove(&height).unwrap_or_default(),
            });
        }
        reader.confirm(batch.heights).await?;
        Ok(Part::Blocks(blocks))
    }
}

async fn write(
    journal: &mut Journal,
    blocks: Vec<SourceBlock>,
    converter: &Converter,
    report: &mut Report,
) -> Result<(), Error> {
    let rest = HeightRange::new(journal.published().next_block(), LAST_HEIGHT);
    let mut stored = ByHeight::new(&journal.reader(), journal.state().runs(), rest, Detail::Values);
    for SourceBlock { height, id, records } in blocks {
        // What a run that was cut off wrote after its last commit.
        let mut there = stored.at(height).await?;
        journal.begin_block(height, id).await?;
        for record in records {
            let Some(record) = record.whole().ok().and_then(|record| converter.convert(record))
            else {
                report.unreadable += 1;
                continue;
            };
            let found = there.remove(&record.key);
            match (found.as_ref().filter(|found| found.value == record.value), &record.object) {
                (Some(_), Some(object)) => journal.keep_object(&record.key, &object.name).await?,
                (Some(_), None) => {}
                (None, _) => {
                    journal.put(record, found.is_none()).await?;
                    report.records += 1;
                }
            }
        }
        for key in there.keys() {
            journal.delete(key).await?;
        }
        journal.apply(Transition::AddBlock { height, time: None })?;
    }
    Ok(journal.commit().await?)
}
