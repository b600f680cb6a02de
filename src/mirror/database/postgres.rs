//! What is particular to PostgreSQL.

use std::collections::HashMap;

use sqlx::postgres::PgConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, Executor, PgConnection};
use tokio::time::timeout;

use super::{ColumnType, Database, Error, SqlColumn, SqlRow, SqlValue};
use crate::mirror::conninfo::Conninfo;

/// So that the server lets go of the lock of a mirror whose machine has vanished.
const SESSION: &str = "SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3; \
                       SET client_min_messages = warning";

/// Building an index may take hours, so no time limit of the user's role may end it. But if the mirror is killed
/// meanwhile, the server has to notice that and let go of the lock. Older servers lack some of these settings.
const LONG_STATEMENTS: [&str; 3] = [
    "SET statement_timeout = 0",
    "SELECT set_config(name, '0', false) FROM pg_settings WHERE name = 'transaction_timeout'",
    "SELECT set_config(name, '1s', false) FROM pg_settings WHERE name = 'client_connection_check_interval'",
];

/// `off` if the session may write. One that is read-only by its own settings stays so, however long it waits.
const ACCESS: &str = "SELECT CASE WHEN setting = 'on' AND source IN ('client', 'user', 'database user') THEN 'asked for'
    ELSE current_setting('transaction_read_only') END FROM pg_settings WHERE name = 'default_transaction_read_only'";

/// A full disk, no memory, and `temp_file_limit`.
pub const NO_ROOM: [&str; 3] = ["53100", "53200", "53400"];

/// Connects to the first of the servers that takes writes.
pub async fn open(conninfo: &Conninfo) -> Result<Database, Error> {
    let mut failure: Option<Error> = None;
    for ways in conninfo.servers().map_err(Error::unusable)? {
        match timeout(conninfo.timeout(), open_server(&ways)).await.unwrap_or(Err(Error::Silent)) {
            Ok(connection) => {
                return Ok(Database::Postgres { connection, takes_copy: HashMap::new() });
            }
            // While one server is only away, the refusal of another is no reason to give up.
            Err(error) => {
                failure = failure
                    .filter(|first| matches!(first, Error::Away(_) | Error::Silent))
                    .or(Some(error))
            }
        }
    }
    Err(failure.unwrap_or(Error::Silent))
}

async fn open_server(ways: &[PgConnectOptions]) -> Result<PgConnection, Error> {
    let mut connected = Err(Error::Silent);
    for (tried, way) in ways.iter().enumerate() {
        match way.connect().await.map_err(Error::from) {
            // The first refusal says more: the other way is often refused only for being that way.
            Err(Error::Unusable(_)) if tried > 0 => {}
            outcome => connected = outcome,
        }
        if !matches!(connected, Err(Error::Unusable(_))) {
            break;
        }
    }
    let mut connection = connected?;
    connection.execute(SESSION).await?;
    for setting in LONG_STATEMENTS {
        match connection.execute(setting).await {
            // A server on Windows cannot check for a lost client.
            Ok(_) | Err(sqlx::Error::Database(_)) => {}
            Err(error) => return Err(error.into()),
        }
    }
    match sqlx::query_scalar::<_, String>(ACCESS).fetch_one(&mut connection).await?.as_str() {
        "off" => Ok(connection),
        "asked for" => {
            Err(Error::unusable("its options, or its user's, make every transaction read-only"))
        }
        _ => Err(Error::Away("it is read-only, as during a failover".into())),
    }
}

/// The lock is the session's, so no write can outlive it. Each schema has its own.
pub async fn try_lock(connection: &mut PgConnection) -> Result<bool, Error> {
    let lock =
        "SELECT pg_try_advisory_lock(hashtext('fuelcast mirror'), hashtext(current_schema()))";
    let is_held: Option<bool> = sqlx::query_scalar(lock).fetch_one(connection).await?;
    is_held.ok_or_else(|| Error::unusable("its search path names no schema that this user may use"))
}

pub fn is_lock_timeout(error: &sqlx::Error) -> bool {
    error.as_database_error().is_some_and(|error| error.code().as_deref() == Some("55P03"))
}

pub fn type_of(kind: ColumnType) -> String {
    match kind {
        ColumnType::Integer => "BIGINT".into(),
        ColumnType::Boolean => "BOOLEAN".into(),

        ColumnType::Number { digits } => format!("NUMERIC({digits})"),
        ColumnType::Text => "TEXT".into(),
        ColumnType::Json => "JSONB".into(),
    }
}

/// `sql_type` is as [`Database::types_of`] gives it.
pub fn is_too_narrow(sql_type: &str, kind: ColumnType) -> bool {
    let ColumnType::Number { digits } = kind else { return false };
    let has = sql_type
        .strip_prefix("numeric(")
        .and_then(|rest| rest.strip_suffix(",0)")?.parse::<u8>().ok());
    sql_type == "bigint" || has.is_some_and(|has| has < digits)
}

pub fn converted(cell: &str, kind: ColumnType) -> String {
    if kind == ColumnType::Boolean {
        format!("{cell} <> 0")
    } else {
        format!("{cell}::{}", type_of(kind))
    }
}

/// `target` is a table with a list of its columns.
pub async fn copy(
    connection: &mut PgConnection,
    target: &str,
    rows: Vec<u8>,
) -> Result<u64, Error> {
    let mut copy =
        connection.copy_in_raw(&format!("COPY {target} FROM STDIN (FORMAT binary)")).await?;
    copy.send(rows).await?;
    Ok(copy.finish().await?)
}

/// An array per column, so that one prepared statement takes any number of rows.
pub async fn insert(
    connection: &mut PgConnection,
    statement: impl Fn(String) -> String,
    columns: &[SqlColumn],
    rows: Vec<SqlRow>,
) -> Result<u64, Error> {
    let list = |item: fn(usize, ColumnType) -> String| {
        (1..).zip(columns).map(|(at, column)| item(at, column.kind)).collect::<Vec<_>>().join(", ")
    };
    let statement = statement(format!(
        "SELECT {} FROM unnest({}) AS bound({})",
        list(|at, kind| converted(&format!("c{at}"), kind)),
        list(|at, _| format!("${at}")),
        list(|at, _| format!("c{at}")),
    ));
    let mut arrays = vec![(Vec::new(), Vec::new()); columns.len()];
    for row in rows {
        for (cell, (numbers, texts)) in row.into_iter().zip(&mut arrays) {
            match cell {
                SqlValue::Integer(number) => numbers.push(number),
                SqlValue::Text(text) => texts.push(text),
            }
        }
    }
    let query = arrays.into_iter().fold(
        sqlx::query(AssertSqlSafe(statement)),
        |query, (numbers, texts)| {
            if texts.is_empty() { query.bind(numbers) } else { query.bind(texts) }
        },
    );
    Ok(query.execute(connection).await?.rows_affected())
}
