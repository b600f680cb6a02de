//! What is particular to SQLite.

use std::fs::{File, TryLockError};
use std::path::Path;

use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, Executor, SqliteConnection};

use super::{Database, Error, SqlColumn, SqlRow, SqlValue, bound};

/// With a write-ahead log, queries and the mirror never wait for each other. A power cut can then take
/// back the last commits, cursor and all, and cannot damage the file. A new index passes through the log whole, so
/// the log is cut back afterwards.
pub const TUNING: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -32768; \
                          PRAGMA wal_autocheckpoint = 10000; PRAGMA journal_size_limit = 268435456; PRAGMA threads = 4";

/// No memory, and a full disk.
pub const NO_ROOM: [&str; 2] = ["7", "13"];

/// Rows per statement. A few sizes, so that each is prepared only once.
const STATEMENT_ROWS: [usize; 3] = [128, 16, 1];

/// SQLite's limit for one statement.
const MAX_PARAMETERS: usize = 32_766;

pub async fn open(path: &Path) -> Result<Database, Error> {
    let unusable = |error: std::io::Error| Error::unusable(error.to_string());
    if path.parent().is_some_and(|folder| !folder.is_dir()) {
        return Err(Error::unusable("its folder does not exist"));
    }
    // A pipe would block.
    if path.exists() && !path.is_file() {
        return Err(Error::unusable("it is not a file"));
    }
    // The size counts only for a new file, which it makes a quarter quicker to fill.
    let options =
        SqliteConnectOptions::new().filename(path).create_if_missing(true).page_size(16_384);
    let mut connection = options.disable_statement_logging().connect().await?;
    // Fails for a file that is no database, before anything is put beside it.
    connection.execute("PRAGMA schema_version").await?;

    // A new index is sorted in temporary files as large as itself, and `/tmp` may be small, in memory or read-only.
    let path = path.canonicalize().map_err(unusable)?;
    if let Some(folder) = path.parent().and_then(Path::to_str) {
        let pragma = format!("PRAGMA temp_store_directory = '{}'", folder.replace('\'', "''"));
        connection.execute(sqlx::AssertSqlSafe(pragma)).await?;
    }

    // A file of its own, since on some systems any lock on the database would get in SQLite's way.
    let mut lock = path.into_os_string();
    lock.push("-fuelcast.lock");
    Ok(Database::Sqlite {
        connection,
        lock: File::options().append(true).create(true).open(lock).map_err(unusable)?,
    })
}

pub fn try_lock(lock: &File) -> Result<bool, Error> {
    match lock.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => {
            Err(Error::unusable(format!("it cannot be locked: {error}")))
        }
    }
}

pub async fn insert(
    connection: &mut SqliteConnection,
    statement: impl Fn(String) -> String,
    columns: &[SqlColumn],
    rows: Vec<SqlRow>,
) -> Result<u64, Error> {
    let width = columns.len() + columns.iter().filter(|column| column.digits.is_some()).count();
    let (mut rows, row) = (rows.into_iter(), format!("({})", vec!["?"; width].join(",")));
    let mut added = 0;
    for count in STATEMENT_ROWS.into_iter().filter(|count| count * width <= MAX_PARAMETERS) {
        while rows.len() >= count {
            let statement = statement(format!("VALUES {}", vec![&*row; count].join(",")));
            let values = rows.by_ref().take(count).flatten().zip(columns.iter().cycle());
            let query = bound!(statement, values.flat_map(stored));
            added += query.execute(&mut *connection).await?.rows_affected();
        }
    }
    Ok(added)
}

/// A large number is bound twice: for its own column, whose type converts it, and for that of its digits.
fn stored((value, column): (SqlValue, &SqlColumn)) -> impl Iterator<Item = SqlValue> + use<> {
    let number = column.digits.as_ref().map(|_| match &value {
        SqlValue::Text(Some(digits)) => {
            digits.parse().map_or_else(|_| value.clone(), |small| SqlValue::Integer(Some(small)))
        }
        null => null.clone(),
    });
    number.into_iter().chain([value])
}
