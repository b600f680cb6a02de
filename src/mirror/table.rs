//! One stream's table. All that changes it happens in `commit`, in one transaction.

use tokio::sync::Mutex;
use tracing::{info, warn};

use super::columns::{Column, Columns, Kind};
use super::positions::Position;
use super::rows::{Cell, Row};
use super::{Database, Error};
use crate::client::{Client, Mirror, RawRecord};
use crate::layout::{Correction, Cursor};
use crate::schema::Schema;
use crate::util::text::{excerpt, printable};
use crate::values::Height;

/// How a table stands after a commit.
pub struct Commit<'a> {
    pub stream: &'a str,
    pub complete_height: Option<Height>,
    /// The rows that this commit added.
    pub rows: u64,
}

pub struct Table<'a> {
    client: &'a Client,
    database: &'a Mutex<Database>,
    on_commit: &'a (dyn Fn(Commit<'_>) + Sync),
    position: Position,
    columns: Columns,
    undone: Vec<Correction>,
    records: Vec<(Height, RawRecord)>,
}

impl<'a> Table<'a> {
    pub fn new(
        client: &'a Client,
        database: &'a Mutex<Database>,
        position: Position,
        schemas: &[Schema],
        on_commit: &'a (dyn Fn(Commit<'_>) + Sync),
    ) -> Result<Self, Error> {
        Ok(Self {
            client,
            database,
            on_commit,
            position,
            columns: Columns::of(schemas)?,
            undone: Vec::new(),
            records: Vec::new(),
        })
    }

    pub async fn create(&mut self, database: &mut Database) -> Result<(), Error> {
        self.fit_columns(database).await?;
        self.position.save(database, None).await
    }

    /// Makes the table, or adds the columns that it lacks.
    async fn fit_columns(&mut self, database: &mut Database) -> Result<(), Error> {
        let table = &self.position.stream;
        let present = database.columns_of(table).await?;
        if present.is_empty() {
            database
                .execute(
                    &format!(
                        r#"CREATE TABLE "{table}" ("key" {} PRIMARY KEY)"#,
                        database.type_of_key()
                    ),
                    [],
                )
                .await?;
        }
        for Column { name, kind, default, is_indexed } in
            self.columns.all.iter().skip(1).filter(|column| !present.contains(&column.name))
        {
            let sql_type = if *is_indexed && *kind == Kind::Text {
                database.type_of_key()
            } else {
                database.type_of(*kind)
            };
            database
                .execute(&format!(r#"ALTER TABLE "{table}" ADD COLUMN "{name}" {sql_type}"#), [])
                .await?;
            if *default != Cell::null(*kind) {
                let fill = format!(
                    r#"UPDATE "{table}" SET "{name}" = {}"#,
                    database.converted("$1", *kind)
                );
                database.execute(&fill, [default.clone()]).await?;
            }
            if *is_indexed {
                database
                    .execute(
                        &format!(r#"CREATE INDEX "{table}_{name}" ON "{table}" ("{name}")"#),
                        [],
                    )
                    .await?;
            }
            if !present.is_empty() {
                info!("{table} gets the column {name}");
            }
        }
        self.position.revision = self.columns.revisions.iter().copied().max().unwrap_or(0);
        Ok(())
    }

    /// Each pending record's schema revision and row, or why it is no record.
    fn parsed(&self) -> Vec<Result<(u32, Row), String>> {
        self.records.iter().map(|(height, record)| self.columns.row(*height, record)).collect()
    }

    /// The pending records as rows, and whether the columns had to be read again for a new schema revision.
    async fn take_rows(&mut self) -> Result<(Vec<Row>, bool), Error> {
        let (mut parsed, stream) = (self.parsed(), &self.position.stream);
        let has_news =
            parsed.iter().flatten().any(|(revision, _)| !self.columns.revisions.contains(revision));
        if has_news {
            self.columns = Columns::of(&self.client.schemas(stream).await?)?;
            parsed = self.parsed();
        }
        let mut rows = Vec::with_capacity(parsed.len());
        for (row, (_, record)) in parsed.into_iter().zip(self.records.drain(..)) {
            match row {
                Ok((_, row)) => rows.push(row),
                Err(why) => warn!(
                    "{} in {stream} is left out, because it is not a record: {}",
                    printable(&record.key),
                    excerpt(&why)
                ),
            }
        }
        Ok((rows, has_news))
    }

    pub fn report(&self, rows: u64) {
        (self.on_commit)(Commit {
            stream: &self.position.stream,
            complete_height: self.position.cursor.height(),
            rows,
        });
    }
}

impl Mirror<RawRecord> for Table<'_> {
    type Error = Error;

    async fn apply(&mut self, height: Height, records: Vec<RawRecord>) -> Result<(), Error> {
        let own = records.into_iter().filter(|record| *record.stream == self.position.stream);
        self.records.extend(own.map(|record| (height, record)));
        Ok(())
    }

    async fn undo(&mut self, wrong: &Correction) -> Result<(), Error> {
        info!(
            "{}: replacing {} to {} ({})",
            self.position.stream,
            wrong.from,
            wrong.to,
            printable(&wrong.reason)
        );
        self.undone.push(wrong.clone());
        Ok(())
    }

    async fn commit(&mut self, cursor: &Cursor) -> Result<(), Error> {
        let (rows, has_news) = self.take_rows().await?;
        let added = rows.len() as u64;

        let mut database = self.database.lock().await;
        database.begin().await?;
        if has_news {
            self.fit_columns(&mut database).await?;
        }
        let before = std::mem::replace(&mut self.position.cursor, cursor.clone());
        self.position.save(&mut database, Some(&before)).await?;
        let table = &self.position.stream;
        for wrong in std::mem::take(&mut self.undone) {
            let delete = format!(r#"DELETE FROM "{table}" WHERE "height" BETWEEN $1 AND $2"#);
            database.execute(&delete, [Some(wrong.from).into(), Some(wrong.to).into()]).await?;
        }
        database.insert(table, &self.columns.all, rows).await?;
        database.commit().await?;
        self.report(added);
        Ok(())
    }
}
