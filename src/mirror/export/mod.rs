//! Writes the mirror's tables as Parquet files, for one range of heights.
//!
//! A file cannot take rows back. So a group whose rows are corrected is written again, and the files get their names
//! only once all are whole and no stream has a correction for them.

mod file;
mod folder;
mod period;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use serde::Serialize;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tracing::{info, warn};

use self::file::TableFile;
use self::folder::Staging;
pub use self::period::Period;
use self::period::PeriodHeights;
use super::table::Table;
use super::tables::Tables;
use super::{AskedStart, Error, TableGroup, start};
use crate::client::{self, Client, Event, Mirror, Query, RawRecord, Start};
use crate::layout::{Correction, Cursor, Pattern};
use crate::values::{Height, HeightRange};

/// How much a group's files hold in memory together. Beyond that, the fullest writes a row group while the
/// next rows gather.
const MAX_BUFFERED_BYTES: usize = 16 << 20;

/// Streams are published apart, so a shorter wait for one of them is usual.
const PATIENCE: Duration = Duration::from_secs(5);

/// One run of `fuelcast export`.
pub struct Export<F> {
    pub client: Client,
    pub folder: PathBuf,
    pub groups: Vec<TableGroup>,
    pub from: Option<AskedStart>,
    pub to: Height,
    pub period: Period,
    /// Whether a start below the stream's lowest height is raised to that.
    pub skips_expired: bool,
    /// Is told a group's place, how many of its blocks are done, and of how many.
    pub on_progress: F,
}

/// A file that was written.
#[derive(Serialize)]
pub struct ExportedTable {
    pub table: String,
    pub path: PathBuf,
    pub rows: u64,
    pub first_height: Height,
    pub complete_height: Height,
}

/// A group whose files are whole.
struct StagedGroup {
    tables: Vec<ExportedTable>,
    cursor: Cursor,
    last: Height,
}

/// Why a group's files were not finished.
#[derive(Debug, thiserror::Error)]
enum Setback {
    #[error(transparent)]
    Failed(#[from] Error),
    #[error("{0}")]
    Outdated(String),
}

impl From<client::Error> for Setback {
    fn from(error: client::Error) -> Self {
        Self::Failed(error.into())
    }
}

impl<F: Fn(usize, u64, u64) + Sync> Export<F> {
    pub async fn run(&self) -> Result<Vec<ExportedTable>, Error> {
        let mut periods = Vec::new();
        for group in &self.groups {
            let fresh = self.client.follow_raw(&group.query(None), Start::First).await?;
            let held = HeightRange::new(fresh.cursor().first_height(), self.to);
            periods
                .push((held.from, self.period.heights(&self.client, group.stream(), held).await?));
        }
        if periods.iter().all(|(_, period)| period.is_empty) {
            return Err(
                client::Error::invalid("no record of these streams is from those times").into()
            );
        }
        let mut ranges = Vec::new();
        for (group, (first_block, period)) in self.groups.iter().zip(periods) {
            ranges.push(self.range_of(group, first_block, period).await?);
        }
        let (staging, mut staged) = (Staging::open(&self.folder)?, Vec::new());
        for (place, range) in ranges.iter().enumerate() {
            staged.push(self.stage(&staging, place, range).await?);
        }
        while let Some(place) = self.first_corrected(&staged).await? {
            info!("{} was corrected meanwhile, and is written again", self.groups[place].name());
            staged[place] = self.stage(&staging, place, &ranges[place]).await?;
        }
        let tables: Vec<_> = staged.into_iter().flat_map(|group| group.tables).collect();
        tables.iter().try_for_each(|table| staging.publish(&table.table))?;
        Ok(tables)
    }

    /// Where a group starts, and its last height.
    async fn range_of(
        &self,
        group: &TableGroup,
        first_block: Height,
        PeriodHeights { first: since, last: until, .. }: PeriodHeights,
    ) -> Result<(Start, Height), Error> {
        let from = match (self.from, since) {
            (Some(AskedStart::Height(from)), Some(since)) if from > since => self.from,
            _ => since.map(AskedStart::Height).or(self.from),
        };
        let start =
            start::of_new_tables(&self.client, group, from, first_block, self.skips_expired)
                .await?;
        Ok((start, until.unwrap_or(self.to)))
    }

    async fn stage(
        &self,
        staging: &Staging,
        place: usize,
        (start, last): &(Start, Height),
    ) -> Result<StagedGroup, Error> {
        let (client, group) = (&self.client, &self.groups[place]);
        loop {
            let records = client.follow_raw(&group.query(None), start.clone()).await?.until(*last);
            let tables = Tables::new(client, group).await?;
            let all = tables.all();
            let files = all.iter().map(|table| TableFile::create(staging, table));
            let on_progress = |cursor: &Cursor| {
                let done = cursor
                    .height()
                    .map_or(0, |to| HeightRange::new(cursor.first_height(), to).len());
                let total = HeightRange::new(cursor.first_height(), *last).len();
                (self.on_progress)(place, done, total);
            };
            let mut files = GroupFiles {
                client,
                group,
                files: files.collect::<Result<_, _>>()?,
                tables,
                records: Vec::new(),
                writing: None,
                cursor: records.cursor().clone(),
                on_progress: &on_progress,
            };
            let read = records.mirror_into(&mut files).await;
            // Or it would write into the file that the next try begins.
            files.wait_for_row_group().await?;
            match read {
                Ok(()) => return files.finish(staging, &all, *last),
                Err(Setback::Failed(error)) => return Err(error),
                Err(Setback::Outdated(why)) => {
                    info!("{}: {why}, so it is written again", group.name())
                }
            }
        }
    }

    /// Each stream follows a reorg by itself, so one may still be on the old fork, with no correction yet.
    async fn wait_for_one_history(&self, staged: &[StagedGroup]) -> Result<(), Error> {
        let by_stream: BTreeMap<_, _> = self.groups.iter().flat_map(TableGroup::filters).collect();
        let first = staged.iter().map(|group| group.cursor.first_height()).max();
        let last = staged.iter().map(|group| group.last).min().filter(|last| Some(*last) >= first);
        let Some(last) = last.filter(|_| by_stream.len() > 1) else { return Ok(()) };
        let add = |query: Query, (stream, keys): (&&str, &Pattern)| {
            query.raw_stream(stream, &keys.to_string())
        };
        let query = by_stream.iter().fold(Query::new(), add);
        // A subscription to several streams gives a block only once it has the same id in all of them.
        let events = self.client.follow_raw(&query, Start::Height(last)).await?.until(last);
        let mut agreed = std::pin::pin!(events.for_each(|_| std::future::ready(())));
        if timeout(PATIENCE, agreed.as_mut()).await.is_err() {
            warn!(
                "it waits until all streams have the same block {last}. `fuelcast status` shows why"
            );
            agreed.await;
        }
        Ok(())
    }

    /// The place of a group whose stream has a correction for its files.
    async fn first_corrected(&self, staged: &[StagedGroup]) -> Result<Option<usize>, Error> {
        self.wait_for_one_history(staged).await?;
        for (place, (group, StagedGroup { cursor, last, .. })) in
            self.groups.iter().zip(staged).enumerate()
        {
            let events = self.client.follow_raw(&group.query(None), cursor.clone().into()).await?;
            let mut events = events.until(*last);
            while let Some(event) = events.try_next().await? {
                if matches!(event, Event::Correction(_)) {
                    return Ok(Some(place));
                }
            }
        }
        Ok(None)
    }
}

/// Takes a group's subscription into its files.
struct GroupFiles<'a> {
    client: &'a Client,
    group: &'a TableGroup,
    tables: Tables,
    files: Vec<TableFile>,
    records: Vec<(Height, RawRecord)>,
    /// The row group that a thread of its own is encoding.
    writing: Option<JoinHandle<Result<(), Error>>>,
    cursor: Cursor,
    on_progress: &'a (dyn Fn(&Cursor) + Sync),
}

impl GroupFiles<'_> {
    async fn wait_for_row_group(&mut self) -> Result<(), Error> {
        let Some(writing) = self.writing.take() else { return Ok(()) };
        writing.await.map_err(|error| Error::unusable(error.to_string()))?
    }

    fn finish(
        self,
        staging: &Staging,
        tables: &[Table],
        last: Height,
    ) -> Result<StagedGroup, Error> {
        let finish = |(file, table): (TableFile, &Table)| {
            Ok(ExportedTable {
                table: table.name.clone(),
                path: staging.final_path(&table.name),
                rows: file.finish()?,
                first_height: self.cursor.first_height(),
                complete_height: last,
            })
        };
        let tables =
            self.files.into_iter().zip(tables.iter()).map(finish).collect::<Result<_, Error>>()?;
        Ok(StagedGroup { tables, cursor: self.cursor, last })
    }
}

impl Mirror<RawRecord> for GroupFiles<'_> {
    type Error = Setback;

    async fn apply(&mut self, height: Height, records: Vec<RawRecord>) -> Result<(), Setback> {
        let own = records.into_iter().filter(|record| *record.stream == *self.group.stream());
        self.records.extend(own.map(|record| (height, record)));
        Ok(())
    }

    async fn undo(&mut self, Correction { from, to, .. }: &Correction) -> Result<(), Setback> {
        Err(Setback::Outdated(format!("blocks {from} to {to} were corrected")))
    }

    async fn commit(&mut self, cursor: &Cursor) -> Result<(), Setback> {
        let added = self.tables.rows(self.client, &std::mem::take(&mut self.records)).await?;
        if !self
            .files
            .iter()
            .zip(added.tables.iter())
            .all(|(file, table)| file.has_columns_of(table))
        {
            return Err(Setback::Outdated("a new schema revision has added columns".into()));
        }
        self.files.iter_mut().zip(added.rows).for_each(|(file, rows)| file.add(rows));
        while self.files.iter().map(TableFile::buffered_bytes).sum::<usize>() > MAX_BUFFERED_BYTES {
            self.wait_for_row_group().await?;
            let fullest = self.files.iter_mut().max_by_key(|file| file.buffered_bytes());
            self.writing = fullest.map(|file| tokio::task::spawn_blocking(file.take_row_group()));
        }
        self.cursor = cursor.clone();
        (self.on_progress)(cursor);
        Ok(())
    }
}
