//! The one connection of a mirror, with the lock that keeps a second mirror out.

mod backend;
mod catalog;
mod copy;
mod insert;
mod postgres;
mod sqlite;
mod sqlite_numbers;

use std::collections::HashMap;
use std::time::Duration;

use sqlx::{Connection, Executor, PgConnection, Row as _, SqliteConnection};
use tokio::time::{Instant, sleep, timeout};

use super::columns::{ColumnType, SqlColumn};
use super::rows::{SqlRow, SqlValue};
use super::{DatabaseUrl, Error};
use crate::util::Retry;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A database may take a moment to notice that the mirror before this one was killed.
const LOCK_PATIENCE: Duration = Duration::from_secs(3);

const MAX_LOCK_RETRY_PAUSE: Duration = Duration::from_secs(5);

/// Must not be used again after an error. Dropping it rolls back what is not committed.
pub enum Database {
    Sqlite {
        connection: SqliteConnection,
        lock: std::fs::File,
    },
    Postgres {
        connection: PgConnection,
        /// For each table with its list of columns, whether `COPY` can write to it.
        takes_copy: HashMap<String, bool>,
    },
}

/// Names for a statement, with commas between them.
pub fn quoted_list(names: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    names.into_iter().map(|name| format!(r#""{name}""#)).collect::<Vec<_>>().join(", ")
}

/// Runs the same code on either connection, whose types share no object-safe trait.
macro_rules! on_either {
    ($database:expr, $connection:ident => $body:expr) => {
        match $database {
            Database::Sqlite { connection: $connection, .. } => $body,
            Database::Postgres { connection: $connection, .. } => $body,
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

    /// Without the lock.
    pub async fn connect(location: &DatabaseUrl) -> Result<Self, Error> {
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
            Self::Postgres { connection, .. } => postgres::try_lock(connection).await,
        }
    }

    /// May change the database for good, so it comes after every check.
    pub async fn tune(&mut self) -> Result<(), Error> {
        match self {
            Self::Sqlite { .. } => self.run(sqlite::TUNING).await,
            Self::Postgres { .. } => Ok(()),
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

    /// For statements that have no parameters.
    pub async fn run(&mut self, statements: &str) -> Result<(), Error> {
        let statements = sqlx::AssertSqlSafe(statements);
        on_either!(self, connection => connection.execute(statements).await.map(drop))
            .map_err(Error::from)
    }

    /// For a statement outside a transaction. Returns the database's words if it had no room for it, on disk or in memory.
    pub async fn run_if_room(&mut self, statement: &str) -> Result<Option<String>, Error> {
        let statement = sqlx::AssertSqlSafe(statement);
        let codes: &[&str] = if self.is_sqlite() { &sqlite::NO_ROOM } else { &postgres::NO_ROOM };
        match on_either!(self, connection => connection.execute(statement).await.map(drop)) {
            Err(sqlx::Error::Database(refusal))
                if refusal.code().is_some_and(|code| codes.contains(&&*code)) =>
            {
                Ok(Some(refusal.message().into()))
            }
            outcome => Ok(outcome.map(|()| None)?),
        }
    }

    /// For PostgreSQL only: runs quick statements that lock a table against everyone, in one transaction.
    ///
    /// While such a statement waits for a long query, all later queries wait behind it. So it gives up soon, and is
    /// tried again until it finds the table free. Autovacuum gives way only to a longer wait, so the transaction first
    /// waits for a weaker lock, which holds up no query.
    pub async fn run_between_queries(
        &mut self,
        table: &str,
        statements: &[&str],
    ) -> Result<(), Error> {
        let statements = format!(
            r#"BEGIN; LOCK "{table}" IN SHARE UPDATE EXCLUSIVE MODE; SET LOCAL lock_timeout = '250ms'; {}; COMMIT"#,
            statements.join("; ")
        );
        let mut retry = Retry::up_to(MAX_LOCK_RETRY_PAUSE);
        loop {
            let statements = sqlx::AssertSqlSafe(&*statements);
            match on_either!(self, connection => connection.execute(statements).await.map(drop)) {
                Err(error) if postgres::is_lock_timeout(&error) => {
                    self.run("ROLLBACK").await?;
                    retry.wait().await
                }
                outcome => return Ok(outcome?),
            }
        }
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

    pub fn type_of(&self, kind: ColumnType) -> String {
        match (self, kind) {
            (Self::Postgres { .. }, _) => postgres::type_of(kind),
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
            Self::Postgres { .. } => "BIGINT GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY",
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
