//! `fuelcast_corrections`: each correction that was applied, for jobs that derive something from the tables.

use super::rows::SqlValue;
use super::{Database, Error};
use crate::layout::Correction;
use crate::values::{Height, HeightRange};

const TABLE: &str = "fuelcast_corrections";

pub async fn create_table(database: &mut Database) -> Result<(), Error> {
    let id = database.type_of_serial_key();
    let create = format!(
        "CREATE TABLE IF NOT EXISTS {TABLE} (id {id}, stream TEXT NOT NULL, from_height BIGINT NOT NULL, \
         to_height BIGINT NOT NULL, reason TEXT NOT NULL, applied_at BIGINT NOT NULL)"
    );
    database.execute(&create, []).await.map(drop)
}

/// Runs in the transaction that deletes the wrong rows.
pub async fn list(database: &mut Database, stream: &str, all: &[Correction]) -> Result<(), Error> {
    for Correction { from, to, reason } in all {
        let insert = format!(
            "INSERT INTO {TABLE} (from_height, to_height, stream, reason, applied_at) VALUES ($1, $2, $3, $4, $5)"
        );
        let heights = SqlValue::bounds(HeightRange::new(*from, *to));
        let others = [stream.into(), SqlValue::text(Some(reason)), SqlValue::now()];
        database.execute(&insert, heights.into_iter().chain(others)).await?;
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
