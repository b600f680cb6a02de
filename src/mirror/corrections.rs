//! `fuelcast_corrections`: each correction that was applied, for jobs that derive something from the tables.

use super::rows::SqlValue;
use super::{Database, Error};
use crate::values::{Height, HeightRange};

const TABLE: &str = "fuelcast_corrections";
const ROWS_AT_ONCE: usize = 500;

/// The reasons for changes of old heights that the mirror makes by itself.
pub const FILLED: &str = "rows were added, since more is wanted";
pub const PRUNED: &str = "rows were pruned, since less is wanted";

pub async fn create_table(database: &mut Database) -> Result<(), Error> {
    let id = database.type_of_serial_key();
    let create = format!(
        "CREATE TABLE IF NOT EXISTS {TABLE} (id {id}, stream TEXT NOT NULL, from_height BIGINT NOT NULL, \
         to_height BIGINT NOT NULL, reason TEXT NOT NULL, applied_at BIGINT NOT NULL)"
    );
    database.execute(&create, []).await.map(drop)
}

/// Runs in the transaction that changes the rows.
pub async fn list(
    database: &mut Database,
    stream: &str,
    heights: &[HeightRange],
    reason: &str,
) -> Result<(), Error> {
    for some in heights.chunks(ROWS_AT_ONCE) {
        let rows: Vec<_> =
            some.iter().map(|it| format!("({}, {}, $1, $2, $3)", it.from, it.to)).collect();
        let insert = format!(
            "INSERT INTO {TABLE} (from_height, to_height, stream, reason, applied_at) VALUES {}",
            rows.join(", ")
        );
        // Not `execute`, which would keep each of these statements prepared.
        database
            .query(&insert, [stream.into(), SqlValue::text(Some(reason)), SqlValue::now()])
            .await?;
    }
    Ok(())
}

/// The highest height that any listed correction of `stream` reaches.
pub async fn highest(database: &mut Database, stream: &str) -> Result<Option<Height>, Error> {
    if database.columns_of(TABLE).await?.is_empty() {
        return Ok(None);
    }
    let select = format!("SELECT CAST(max(to_height) AS TEXT) FROM {TABLE} WHERE stream = $1");
    Ok(database.query(&select, [stream.into()]).await?.concat().concat().parse().ok())
}
