//! Mends the rows that release 0.1.1 left in the tables of events.

use serde_json::json;
use tracing::info;

use super::{COMMON, EventTables, UNDECODED};
use crate::mirror::columns::ColumnType;
use crate::mirror::{Database, Error};
use crate::streams::records::Log;

/// A log can have megabytes.
const LOGS_AT_ONCE: usize = 64;

impl EventTables {
    /// Runs once, after the tables have been fitted.
    pub async fn upgrade_rows(&self, database: &mut Database) -> Result<(), Error> {
        self.join_twins(database).await?;
        self.decode_cut_texts(database).await
    }

    /// Copies the values of a column such as `amount_2` into `amount`.
    async fn join_twins(&self, database: &mut Database) -> Result<(), Error> {
        for layout in self.layout.tables.values() {
            let Some(table) = self.tables.iter().find(|it| it.name == layout.name) else {
                continue;
            };
            for places in layout.twins() {
                let [into, from] = [places.0, places.1].map(|at| &table.columns[COMMON.len() + at]);
                info!("{}: {} gets the values of {} too", table.name, into.name, from.name);
                let value = format!(r#""{}""#, from.name);
                let converted = match (from.kind, into.kind) {
                    (ColumnType::Json, ColumnType::Text) => database.json_as_text(&value),
                    (ColumnType::Text, ColumnType::Json) => database.text_as_json(&value),
                    _ => value.clone(),
                };
                let mut sets = format!(r#""{}" = {converted}"#, into.name);
                if let Some(digits) = into.digits.as_ref().filter(|_| database.is_sqlite()) {
                    let exact = from.digits.as_ref().unwrap_or(&from.name);
                    sets += &format!(r#", "{digits}" = "{exact}""#);
                }
                let update =
                    format!(r#"UPDATE "{}" SET {sets} WHERE {value} IS NOT NULL"#, table.name);
                database.execute(&update, []).await?;
            }
        }
        Ok(())
    }

    /// Decodes the logs that were set aside for text that is not UTF-8. Their rows have all that this needs, so it
    /// also works for blocks that have expired.
    async fn decode_cut_texts(&self, database: &mut Database) -> Result<(), Error> {
        let names =
            self.tables[0].columns.iter().map(|it| format!(r#"CAST("{}" AS TEXT)"#, it.name));
        let select = format!(
            r#"SELECT {} FROM {UNDECODED} WHERE "key" > $1 AND error LIKE '%: a text has %'
               ORDER BY {UNDECODED}."key" LIMIT {LOGS_AT_ONCE}"#,
            names.collect::<Vec<_>>().join(", ")
        );
        let mut last = String::new();
        loop {
            let found = database.query(&select, [(*last).into()]).await?;
            let Some(key) = found.last().and_then(|row| row.first()) else { return Ok(()) };
            last.clone_from(key);
            for (key, log) in found.iter().filter_map(|row| stored_log(row)) {
                let delete = format!(r#"DELETE FROM {UNDECODED} WHERE "key" = $1"#);
                database.execute(&delete, [key.into()]).await?;
                let (place, row) = self.row(key, &log);
                database.insert(&self.tables[place], vec![row], true).await?;
            }
        }
    }
}

/// The key and the log in a row of `undecoded_logs`, as far as decoding needs it.
fn stored_log(row: &[String]) -> Option<(&str, Log)> {
    let [key, height, time, tx_id, contract_id, tx_index, index, status, log_id, data, _] = row
    else {
        return None;
    };
    let log = Log {
        height: height.parse().ok()?,
        time: time.parse().ok()?,
        tx_id: tx_id.parse().ok()?,
        contract_id: contract_id.parse().ok()?,
        tx_index: tx_index.parse().ok()?,
        index: index.parse().ok()?,
        status: serde_json::from_value(json!(status)).ok()?,
        log_id: log_id.parse().ok()?,
        data: Some(data.parse().ok()?),
        ..Log::default()
    };
    Some((key, log))
}
