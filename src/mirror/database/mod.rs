//! The one connection of a mirror, with the lock that keeps a second mirror out.

mod backend;
mod postgres;
mod sqlite;
mod sqlite_numbers;

use std::collections::BTreeMap;
use std::time::Duration;

use sqlx::{Connection, Executor, PgConnection, Row as _, SqliteConnection};
use tokio::time::{Instant, sleep, timeout};

use super::columns::{ColumnType, SqlColumn};
use super::rows::{SqlRow, SqlValue};
use super::{DatabaseUrl, Error};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A database may take a moment to notice that the mirror before this one was killed.
const LOCK_PATIENCE: Duration = Duration::from_secs(3);

/// Must not be used again after an error. Dropping it rolls back what is not committed.
pub enum Database {
    Sqlite { connection: SqliteConnection, lock: std::fs::File },
    Postgres(PgConnection),
}

/// Runs the same code on either connection, whose types share no object-safe trait.
macro_rules! on_either {
    ($database:expr, $connection:ident => $body:expr) => {
        match $database {
            Database::Sqlite { connection: $connection, .. } => $body,
            Database::Postgres($connection) => $body,
        }
    };
}

/// A statement with its parameters. Its text holds names from the schemas, and never a value.
macro_rules! bound {
    ($statement:expr, $cells:expr) => {
        $cells.into_iter().fold(sqlx::query(sqlx::AssertSqlSafe($statement)), |query, cell| {
            match cell {
                SqlValue::Integer(number) => query.bind(number),
                SqlValue::Text(text) => query.bind(text),
            }
        })
    };
}
use bound;

impl Database {
    /// Changes nothing in a database that exists.
    pub async fn open(location: &DatabaseUrl) -> Result<Self, Error> {
        let mut database = Self::connect(location).await?;
        let deadline = Instant::now() + LOCK_PATIENCE;
        while !database.try_lock().await? {
            if Instant::now() > deadline {
                return Err(Error::Taken);
            }
            sleep(Duration::from_millis(100)).await;
        }
        Ok(database)
    }

    async fn connect(location: &DatabaseUrl) -> Result<Self, Error> {
        match location {
            DatabaseUrl::Sqlite(path) => {
                timeout(CONNECT_TIMEOUT, sqlite::open(path)).await.map_err(|_| Error::Silent)?
            }
            DatabaseUrl::Postgres(conninfo) => postgres::open(conninfo).await,
        }
    }

    pub fn is_sqlite(&self) -> bool {
        matches!(self, Self::Sqlite { .. })
    }

    async fn try_lock(&mut self) -> Result<bool, Error> {
        match self {
            Self::Sqlite { lock, .. } => sqlite::try_lock(lock),
            Self::Postgres(connection) => postgres::try_lock(connection).await,
        }
    }

    /// May change the database for good, so it comes after every check.
    pub async fn tune(&mut self) -> Result<(), Error> {
        match self {
            Self::Sqlite { .. } => self.run(sqlite::TUNING).await,
            Self::Postgres(_) => Ok(()),
        }
    }

    pub async fn begin(&mut self) -> Result<(), Error> {
        // A deferred one could not wait for another writer.
        self.run(if self.is_sqlite() { "BEGIN IMMEDIATE" } else { "BEGIN" }).await
    }

    /// In PostgreSQL, those who `LISTEN fuelcast` hear of the commit once they can see it.
    pub async fn commit(&mut self) -> Result<(), Error> {
        self.run(if self.is_sqlite() { "COMMIT" } else { "NOTIFY fuelcast; COMMIT" }).await
    }

    /// Begins a transaction in which a table can be replaced by a copy. With foreign keys on, SQLite would delete
    /// the user's rows that refer to the replaced table.
    pub async fn begin_altering(&mut self) -> Result<(), Error> {
        if self.is_sqlite() {
            self.run("PRAGMA foreign_keys = OFF").await?;
        }
        self.begin().await
    }

    pub async fn commit_altering(&mut self) -> Result<(), Error> {
        self.commit().await?;
        if self.is_sqlite() { self.run("PRAGMA foreign_keys = ON").await } else { Ok(()) }
    }

    pub async fn close(self) -> Result<(), Error> {
        on_either!(self, connection => connection.close().await).map_err(Error::from)
    }

    async fn run(&mut self, statements: &'static str) -> Result<(), Error> {
        on_either!(self, connection => connection.execute(statements).await.map(drop))
            .map_err(Error::from)
    }

    /// Returns the number of rows that it changed.
    pub async fn execute(
        &mut self,
        statement: &str,
        cells: impl IntoIterator<Item = SqlValue>,
    ) -> Result<u64, Error> {
        Ok(
            on_either!(self, connection => bound!(statement, cells).execute(connection).await?.rows_affected()),
        )
    }

    /// Every column must be text. A null comes as empty text.
    pub async fn query(
        &mut self,
        statement: &str,
        cells: impl IntoIterator<Item = SqlValue>,
    ) -> Result<Vec<Vec<String>>, Error> {
        on_either!(self, connection => {
            let rows = bound!(statement, cells).persistent(false).fetch_all(connection).await?;
            let texts = rows.iter().map(|row| {
                (0..row.len()).map(|at| Ok(row.try_get::<Option<String>, _>(at)?.unwrap_or_default())).collect()
            });
            texts.collect()
        })
    }

    /// Empty if there is no such table.
    pub async fn columns_of(&mut self, table: &str) -> Result<Vec<String>, Error> {
        Ok(self.types_of(table).await?.into_keys().collect())
    }

    /// Each column's type, by the column's name.
    pub async fn types_of(&mut self, table: &str) -> Result<BTreeMap<String, String>, Error> {
        let statement = if self.is_sqlite() { sqlite::COLUMNS } else { postgres::COLUMNS };
        let rows = self.query(statement, [table.into()]).await?.into_iter();
        Ok(rows.filter_map(|row| <[String; 2]>::try_from(row).ok().map(Into::into)).collect())
    }

    /// Lets rows be deleted from a table that has no primary key. PostgreSQL refuses that while it publishes the table
    /// to replicas, unless it is told to identify rows by all their columns.
    pub async fn identify_rows_whole(&mut self, table: &str) -> Result<(), Error> {
        if !self.is_sqlite()
            && !self.query(postgres::LACKS_IDENTITY, [table.into()]).await?.is_empty()
        {
            self.execute(&format!(r#"ALTER TABLE "{table}" REPLICA IDENTITY FULL"#), []).await?;
        }
        Ok(())
    }

    /// Returns how many rows it added. With `may_be_there`, one whose key the table has is left out.
    pub async fn insert(
        &mut self,
        table: &str,
        columns: &[SqlColumn],
        rows: Vec<SqlRow>,
        may_be_there: bool,
    ) -> Result<u64, Error> {
        let is_sqlite = self.is_sqlite();
        let names = columns.iter().flat_map(|column| {
            [Some(&column.name), column.digits.as_ref().filter(|_| is_sqlite)].into_iter().flatten()
        });
        let names: Vec<String> = names.map(|name| format!(r#""{name}""#)).collect();
        let (names, end) =
            (names.join(", "), if may_be_there { "ON CONFLICT DO NOTHING" } else { "" });
        let statement =
            |source: String| format!(r#"INSERT INTO "{table}" ({names}) {source} {end}"#);
        match self {
            _ if rows.is_empty() => Ok(0),
            Self::Sqlite { connection, .. } => {
                sqlite::insert(connection, statement, columns, rows).await
            }
            Self::Postgres(connection) => {
                postgres::insert(connection, statement, columns, rows).await
            }
        }
    }

    pub fn type_of(&self, kind: ColumnType) -> String {
        match (self, kind) {
            (Self::Postgres(_), _) => postgres::type_of(kind),
            (_, ColumnType::Integer | ColumnType::Boolean) => "INTEGER".into(),
            (_, ColumnType::Text | ColumnType::Json) => "TEXT".into(),
            // It makes an integer of digits below 2^63, and a real of others.
            (_, ColumnType::Number { .. }) => "NUMERIC".into(),
        }
    }

    /// Whether a column of `sql_type` cannot hold every value of `kind`. In SQLite, any number fits any numeric column.
    pub fn is_too_narrow(&self, sql_type: &str, kind: ColumnType) -> bool {
        !self.is_sqlite() && postgres::is_too_narrow(sql_type, kind)
    }

    /// A primary key that counts up, and does not reuse the numbers of deleted rows.
    pub fn type_of_serial_key(&self) -> &'static str {
        match self {
            Self::Sqlite { .. } => "INTEGER PRIMARY KEY AUTOINCREMENT",
            Self::Postgres(_) => "BIGINT GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY",
        }
    }

    /// The expression for a JSON string's text, and for any other value's JSON.
    pub fn json_as_text(&self, json: &str) -> String {
        if self.is_sqlite() {
            format!("json_extract({json}, '$')")
        } else {
            format!("{json} #>> '{{}}'")
        }
    }

    /// The expression for text as a JSON string.
    pub fn text_as_json(&self, text: &str) -> String {
        format!("{}({text})", if self.is_sqlite() { "json_quote" } else { "to_jsonb" })
    }

    /// Text that is compared by its bytes, which is quicker than by a language's rules.
    pub fn type_of_key(&self) -> &'static str {
        if self.is_sqlite() { "TEXT" } else { r#"TEXT COLLATE "C""# }
    }

    /// The expression that makes a column's value of a bound cell.
    pub fn converted(&self, cell: &str, kind: ColumnType) -> String {
        if self.is_sqlite() { cell.into() } else { postgres::converted(cell, kind) }
    }
}
