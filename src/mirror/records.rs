//! A stream's table, which gets new columns as the stream gets new schema revisions.

use tracing::warn;

use super::columns::{RecordColumns, place_of};
use super::rows::SqlRow;
use super::table::Table;
use super::{Database, Error};
use crate::client::{Client, RawRecord};
use crate::schema::Schema;
use crate::util::text::{excerpt, printable};
use crate::values::Height;

pub struct RecordTable {
    pub table: Table,
    columns: RecordColumns,
}

impl RecordTable {
    pub fn new(stream: &str, schemas: &[Schema]) -> Result<Self, Error> {
        let columns = RecordColumns::of(stream, schemas)?;
        let table = Table {
            name: stream.into(),
            columns: columns.all.clone(),
            place: place_of(stream, schemas),
            has_hashed_indexes: false,
        };
        Ok(Self { table, columns })
    }

    /// The highest schema revision whose fields it has.
    pub fn revision(&self) -> u32 {
        self.columns.revisions.iter().copied().max().unwrap_or(0)
    }

    /// The records as rows, and whether the columns had to be read again for a new schema revision.
    pub async fn rows(
        &mut self,
        client: &Client,
        records: &[(Height, RawRecord)],
    ) -> Result<(Vec<SqlRow>, bool), Error> {
        let parse = |columns: &RecordColumns| -> Vec<_> {
            records.iter().map(|(height, record)| columns.row(*height, record)).collect()
        };
        let mut parsed = parse(&self.columns);
        let has_new_revision =
            parsed.iter().flatten().any(|(revision, _)| !self.columns.revisions.contains(revision));
        if has_new_revision {
            *self = Self::new(&self.table.name, &client.schemas(&self.table.name).await?)?;
            parsed = parse(&self.columns);
        }
        let rows = parsed.into_iter().zip(records).filter_map(|(row, (_, record))| {
            row.inspect_err(|why| leave_out(record, why)).ok().map(|(_, row)| row)
        });
        Ok((rows.collect(), has_new_revision))
    }

    /// Schema revisions are numbered within an API version, and a copy gives all records the same one.
    pub async fn renumber(&self, database: &mut Database) -> Result<(), Error> {
        let table = &self.table.name;
        let update = format!(r#"UPDATE "{table}" SET "schema" = $1 WHERE "schema" <> $1"#);
        database.execute(&update, [Some(self.revision()).into()]).await.map(drop)
    }
}

pub fn leave_out(record: &RawRecord, why: &str) {
    let (key, stream, why) = (printable(&record.key), &record.stream, excerpt(why));
    warn!("{key} in {stream} is left out, because it is not a record: {why}");
}
