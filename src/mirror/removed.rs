//! `fuelcast_removed`: the values that have left a table's filter, and whose rows are still corrected.

use super::{Database, Error};
use crate::layout::RemovedValues;

const TABLE: &str = "fuelcast_removed";

pub async fn read(database: &mut Database, stream: &str) -> Result<RemovedValues, Error> {
    if database.columns_of(TABLE).await?.is_empty() {
        return Ok(RemovedValues::default());
    }
    let select = format!("SELECT removed FROM {TABLE} WHERE stream = $1");
    match database.query(&select, [stream.into()]).await?.concat().first() {
        Some(json) => serde_json::from_str(json)
            .map_err(|_| Error::unusable(format!("the row of {stream} in {TABLE} is damaged"))),
        None => Ok(RemovedValues::default()),
    }
}

pub async fn save(
    database: &mut Database,
    stream: &str,
    removed: &RemovedValues,
) -> Result<(), Error> {
    let create = format!(
        "CREATE TABLE IF NOT EXISTS {TABLE} (stream TEXT PRIMARY KEY, removed TEXT NOT NULL)"
    );
    database.execute(&create, []).await?;
    database.execute(&format!("DELETE FROM {TABLE} WHERE stream = $1"), [stream.into()]).await?;
    if !removed.is_empty() {
        let json = serde_json::json!(removed).to_string();
        let insert = format!("INSERT INTO {TABLE} VALUES ($1, $2)");
        database.execute(&insert, [stream.into(), (*json).into()]).await?;
    }
    Ok(())
}
