//! One table in the database: its columns and indexes, and the statements that change its rows.

use tracing::info;

use super::columns::{ColumnType, SqlColumn};
use super::rows::SqlValue;
use super::{Database, Error};
use crate::values::{HeightRange, Id};

/// Ends the name of the column through which SQLite compares a large number.
pub const AS_NUMBER: &str = "_num";

pub struct Table {
    pub name: String,
    /// The first is `key`.
    pub columns: Vec<SqlColumn>,
    /// Tables and indexes share their names, so those that an ABI brings get indexes that it cannot name.
    pub has_hashed_indexes: bool,
}

impl Table {
    fn index_name(&self, column: &str) -> String {
        match self.has_hashed_indexes {
            true => {
                let hash = Id::sha256(&[self.name.as_bytes(), b".", column.as_bytes()]);
                format!("fuelcast_{}", const_hex::encode(&hash.0[..12]))
            }
            false => format!("{}_{column}", self.name),
        }
    }

    /// Makes the table, or adds the columns that it lacks.
    pub async fn fit(&self, database: &mut Database) -> Result<(), Error> {
        let (table, key) = (&self.name, database.type_of_key());
        let present = database.columns_of(table).await?;
        if present.is_empty() {
            let primary = self.index_name("pkey");
            let columns = format!(r#""key" {key} CONSTRAINT "{primary}" PRIMARY KEY"#);
            database.execute(&format!(r#"CREATE TABLE "{table}" ({columns})"#), []).await?;
        }
        for column @ SqlColumn { name, kind, .. } in self.columns.iter().skip(1) {
            if !present.contains(name) {
                self.add(database, column).await?;
                if !present.is_empty() {
                    info!("{table} gets the column {name}");
                }
            }
            let beside = format!("{name}{AS_NUMBER}");
            if database.is_sqlite() && kind.is_large_number() && !present.contains(&beside) {
                // It takes no room, and needs no filling.
                let value = format!(r#"GENERATED ALWAYS AS (CAST("{name}" AS NUMERIC)) VIRTUAL"#);
                let add = format!(r#"ALTER TABLE "{table}" ADD COLUMN "{beside}" NUMERIC {value}"#);
                database.execute(&add, []).await?;
            }
        }
        Ok(())
    }

    async fn add(&self, database: &mut Database, column: &SqlColumn) -> Result<(), Error> {
        let (table, SqlColumn { name, kind, default, is_indexed }) = (&self.name, column);
        let sql_type = match kind {
            ColumnType::Text if *is_indexed => database.type_of_key().into(),
            _ => database.type_of(*kind),
        };
        let add = format!(r#"ALTER TABLE "{table}" ADD COLUMN "{name}" {sql_type}"#);
        database.execute(&add, []).await?;
        if *default != SqlValue::null(*kind) {
            let value = database.converted("$1", *kind);
            let fill = format!(r#"UPDATE "{table}" SET "{name}" = {value}"#);
            database.execute(&fill, [default.clone()]).await?;
        }
        if *is_indexed {
            let index = self.index_name(name);
            database
                .execute(&format!(r#"CREATE INDEX "{index}" ON "{table}" ("{name}")"#), [])
                .await?;
        }
        Ok(())
    }

    pub async fn delete(&self, database: &mut Database, heights: HeightRange) -> Result<(), Error> {
        let delete = format!(r#"DELETE FROM "{}" WHERE "height" BETWEEN $1 AND $2"#, self.name);
        database.execute(&delete, SqlValue::bounds(heights)).await.map(drop)
    }
}
