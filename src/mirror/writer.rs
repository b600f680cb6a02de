//! Writes the tables that share one cursor. All that changes them happens in `commit`, in one transaction.

use tokio::sync::Mutex;
use tracing::info;

use super::events::EventTables;
use super::fills::{Fill, Fills};
use super::positions::StoredPosition;
use super::records::RecordTable;
use super::table::Table;
use super::{Database, Error, TableGroup};
use crate::client::{Client, Mirror, RawRecord, Start};
use crate::layout::{Correction, Cursor};
use crate::util::text::printable;
use crate::values::{Height, HeightRange};

/// How the tables stand after a commit.
pub struct GroupReport<'a> {
    /// Their [`TableGroup::name`].
    pub stream: &'a str,
    pub complete_height: Option<Height>,
    /// The rows that this commit added.
    pub rows: u64,
}

pub enum Tables {
    Records(RecordTable),
    Events(Box<EventTables>),
}

impl Tables {
    pub fn all(&self) -> &[Table] {
        match self {
            Self::Records(records) => std::slice::from_ref(&records.table),
            Self::Events(events) => &events.tables,
        }
    }
}

pub struct GroupWriter<'a> {
    pub client: &'a Client,
    pub database: &'a Mutex<Database>,
    pub on_commit: &'a (dyn Fn(GroupReport<'_>) + Sync),
    pub group: &'a TableGroup,
    pub tables: Tables,
    pub position: StoredPosition,
    pub fills: Fills,
    pub pending: Pending,
}

/// What the next commit covers.
#[derive(Default)]
pub struct Pending {
    is_filling: bool,
    undone: Vec<HeightRange>,
    records: Vec<(Height, RawRecord)>,
}

impl GroupWriter<'_> {
    /// Fills in what is missing, and then follows the stream, until the tables are complete up to `last`.
    pub async fn run(mut self, start: Start, last: Height) -> Result<(), Error> {
        self.pending.is_filling = true;
        while let Some(Fill { keys, heights }) = self.fills.0.last().cloned() {
            info!("{}: filling in {heights}", self.group.name());
            let query = self.group.query(keys.as_ref());
            let records = self.client.follow_raw(&query, Start::Height(heights.from)).await?;
            // A fill goes to its end whatever `last` is, since the next one waits for it.
            records.until(heights.to).mirror_into(&mut self).await?;
            self.store(Advance::Filled(heights.to.saturating_add(1))).await?;
        }
        self.pending.is_filling = false;
        let records = self.client.follow_raw(&self.group.query(None), start).await?;
        records.until(last).mirror_into(&mut self).await
    }

    /// Makes or alters the tables, and stores where they stand.
    pub async fn create(&mut self, database: &mut Database, has_moved: bool) -> Result<(), Error> {
        if let Tables::Events(events) = &self.tables {
            events.drop_outdated(database).await?;
        }
        self.fit(database).await?;
        match &self.tables {
            Tables::Events(events) => {
                events.save(database, self.position.cursor.first_height()).await?
            }
            Tables::Records(records) if has_moved => records.renumber(database).await?,
            Tables::Records(_) => {}
        }
        self.fills.save(database, self.group.name()).await?;
        self.position.save(database, None, self.complete_height()).await
    }

    async fn fit(&mut self, database: &mut Database) -> Result<(), Error> {
        for table in self.tables.all() {
            table.fit(database).await?;
        }
        if let Tables::Records(records) = &self.tables {
            self.position.revision = records.revision();
        }
        Ok(())
    }

    fn complete_height(&self) -> Option<Height> {
        let cursor = &self.position.cursor;
        let whole = self.fills.first().map_or(Some(Height::MAX), |first| first.checked_sub(1));
        cursor.height().min(whole).filter(|height| *height >= cursor.first_height())
    }

    pub fn report(&self, rows: u64) {
        let (stream, complete_height) = (self.group.name(), self.complete_height());
        (self.on_commit)(GroupReport { stream, complete_height, rows });
    }

    async fn store(&mut self, step: Advance<'_>) -> Result<(), Error> {
        let records = std::mem::take(&mut self.pending.records);
        let (rows, has_news) = match &mut self.tables {
            Tables::Events(events) => (events.rows(&records), false),
            Tables::Records(table) => {
                let (rows, has_news) = table.rows(self.client, &records).await?;
                (vec![rows], has_news)
            }
        };
        drop(records);

        let mut database = self.database.lock().await;
        database.begin().await?;
        if has_news {
            self.fit(&mut database).await?;
        }
        let before = self.position.cursor.clone();
        match step {
            Advance::Followed(cursor) => self.position.cursor = cursor.clone(),
            Advance::Filled(next) => {
                self.fills.advance(&mut database, self.group.name(), next).await?
            }
        }
        self.position.save(&mut database, Some(&before), self.complete_height()).await?;
        let (undone, mut added) = (std::mem::take(&mut self.pending.undone), 0);
        for (table, rows) in self.tables.all().iter().zip(rows) {
            for heights in &undone {
                table.delete(&mut database, *heights).await?;
            }
            added +=
                database.insert(&table.name, &table.columns, rows, self.pending.is_filling).await?;
        }
        database.commit().await?;
        self.report(added);
        Ok(())
    }
}

enum Advance<'a> {
    Followed(&'a Cursor),
    /// The fill in hand is done below this height.
    Filled(Height),
}

impl Mirror<RawRecord> for GroupWriter<'_> {
    type Error = Error;

    async fn apply(&mut self, height: Height, records: Vec<RawRecord>) -> Result<(), Error> {
        // A height that the cursor has yet to replay gets all its rows then.
        let has_passed = || self.position.cursor.delivered().iter().any(|it| it.contains(height));
        if !self.pending.is_filling || has_passed() {
            let own = records.into_iter().filter(|record| *record.stream == *self.group.stream());
            self.pending.records.extend(own.map(|record| (height, record)));
        }
        Ok(())
    }

    async fn undo(&mut self, Correction { from, to, reason }: &Correction) -> Result<(), Error> {
        if !self.pending.is_filling {
            info!("{}: replacing {from} to {to} ({})", self.group.name(), printable(reason));
            self.pending.undone.push(HeightRange::new(*from, *to));
        }
        Ok(())
    }

    async fn commit(&mut self, cursor: &Cursor) -> Result<(), Error> {
        let step = match self.fills.0.last().filter(|_| self.pending.is_filling) {
            // Its last height is left for `run`, so that the fill in hand stays the same one.
            Some(fill) => Advance::Filled(cursor.wanted().from.min(fill.heights.to)),
            None => Advance::Followed(cursor),
        };
        self.store(step).await
    }
}
