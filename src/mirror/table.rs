//! One table in the database: its columns and indexes, and the statements that change its rows.

use std::collections::BTreeMap;

use tracing::{info, warn};

use super::columns::{ColumnType, SqlColumn};
use super::rows::SqlValue;
use super::{Database, Error};
use crate::values::{HeightRange, Id};

/// In SQLite, ends a second name of each large number, which queries written for release 0.1.1 use.
pub const AS_NUMBER: &str = "_num";

#[derive(Clone)]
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

    /// Makes the table, or adds the columns that it lacks and widens those that are too narrow.
    pub async fn fit(&self, database: &mut Database) -> Result<(), Error> {
        let (table, key) = (&self.name, database.type_of_key());
        if database.is_sqlite() {
            self.convert_text_numbers(database).await?;
        }
        let present = database.types_of(table).await?;
        if present.is_empty() {
            let primary = self.index_name("pkey");
            let columns = format!(r#""key" {key} CONSTRAINT "{primary}" PRIMARY KEY"#);
            database.execute(&format!(r#"CREATE TABLE "{table}" ({columns})"#), []).await?;
        }
        for column @ SqlColumn { name, .. } in self.columns.iter().skip(1) {
            if let Some(sql_type) = present.get(name) {
                self.widen(database, column, sql_type).await?;
            } else {
                self.add(database, column).await?;
                if !present.is_empty() {
                    info!("{table} gets the column {name}");
                }
            }
            if database.is_sqlite() {
                self.add_beside_number(database, column, &present).await?;
            }
        }
        Ok(())
    }

    async fn add(&self, database: &mut Database, column: &SqlColumn) -> Result<(), Error> {
        let (table, SqlColumn { name, kind, is_indexed, .. }) = (&self.name, column);
        let sql_type = match kind {
            ColumnType::Text if *is_indexed => database.type_of_key().into(),
            _ => database.type_of(*kind),
        };
        let add = format!(r#"ALTER TABLE "{table}" ADD COLUMN "{name}" {sql_type}"#);
        database.execute(&add, []).await?;
        self.set_default(database, name, column).await?;
        if *is_indexed {
            self.add_index(database, name).await?;
        }
        Ok(())
    }

    /// Gives `column`'s default to every row, in the column `name`.
    async fn set_default(
        &self,
        database: &mut Database,
        name: &str,
        SqlColumn { kind, default, .. }: &SqlColumn,
    ) -> Result<(), Error> {
        if *default != SqlValue::null(*kind) {
            let value = database.converted("$1", *kind);
            let fill = format!(r#"UPDATE "{}" SET "{name}" = {value}"#, self.name);
            database.execute(&fill, [default.clone()]).await?;
        }
        Ok(())
    }

    pub async fn add_index(&self, database: &mut Database, column: &str) -> Result<(), Error> {
        let (table, index) = (&self.name, self.index_name(column));
        let create = format!(r#"CREATE INDEX IF NOT EXISTS "{index}" ON "{table}" ("{column}")"#);
        database.execute(&create, []).await.map(drop)
    }

    /// Changes what the table has as `earlier` and cannot keep. It comes before [`Self::fit`].
    pub async fn make_way(&self, database: &mut Database, earlier: &Self) -> Result<(), Error> {
        let table = &self.name;
        for (old, new) in earlier.columns.iter().zip(&self.columns) {
            // The column held ids, and now takes text that may be too long for PostgreSQL to index.
            if old.is_indexed && !new.is_indexed {
                let index = self.index_name(&old.name);
                database.execute(&format!(r#"DROP INDEX IF EXISTS "{index}""#), []).await?;
            }
            // A new field has the name under which a number's digits were.
            if let (Some(from), Some(to)) = (&old.digits, &new.digits)
                && from != to
                && database.columns_of(table).await?.contains(from)
            {
                warn!("{table} gets a field {from}, so the digits of {} move to {to}", old.name);
                let rename = format!(r#"ALTER TABLE "{table}" RENAME COLUMN "{from}" TO "{to}""#);
                database.execute(&rename, []).await?;
            }
        }
        Ok(())
    }

    /// Makes a column that has `sql_type` wide enough for its numbers.
    async fn widen(
        &self,
        database: &mut Database,
        SqlColumn { name, kind, .. }: &SqlColumn,
        sql_type: &str,
    ) -> Result<(), Error> {
        if !database.is_too_narrow(sql_type, *kind) {
            return Ok(());
        }
        let (table, wider) = (&self.name, database.type_of(*kind));
        info!("{table}: the column {name} becomes {wider}");
        let alter = format!(r#"ALTER TABLE "{table}" ALTER COLUMN "{name}" TYPE {wider}"#);
        database.execute(&alter, []).await.map(drop).map_err(|error| match error {
            Error::Unusable(why) => Error::unusable(format!(
                "the column {name} of {table} has to become {wider}: {why}. \
                 Drop any view that uses the column, run the mirror again, and then make the view again"
            )),
            passing => passing,
        })
    }

    /// Releases up to 0.1.1 kept large numbers in SQLite as text, or in columns with no type.
    async fn convert_text_numbers(&self, database: &mut Database) -> Result<(), Error> {
        let present = database.types_of(&self.name).await?;
        let is_text = |column: &&SqlColumn| {
            let has_old_type =
                present.get(&column.name).is_some_and(|it| matches!(&**it, "TEXT" | ""));
            has_old_type && column.kind.is_large_number()
        };
        let columns: Vec<_> = self.columns.iter().filter(is_text).collect();
        if !columns.is_empty() {
            info!("{}: converting its large numbers, which copies the table once", self.name);
            database.convert_to_numbers(&self.name, &columns).await?;
        }
        Ok(())
    }

    /// Adds `NAME_text` and `NAME_num` beside a large number in SQLite, unless they are among those `present`.
    async fn add_beside_number(
        &self,
        database: &mut Database,
        column: &SqlColumn,
        present: &BTreeMap<String, String>,
    ) -> Result<(), Error> {
        let (table, SqlColumn { name, digits: Some(digits), .. }) = (&self.name, column) else {
            return Ok(());
        };
        if !present.contains_key(digits) {
            let add = format!(r#"ALTER TABLE "{table}" ADD COLUMN "{digits}" TEXT"#);
            database.execute(&add, []).await?;
            match present.get(name).map(String::as_str) {
                None => self.set_default(database, digits, column).await?,
                // The column has been widened, and its values so far are exact.
                Some("INTEGER") => {
                    let copy = format!(r#"UPDATE "{table}" SET "{digits}" = "{name}""#);
                    database.execute(&copy, []).await?;
                }
                Some(_) => return Err(Error::lost_column(table, digits)),
            }
        }
        let alias = format!("{name}{AS_NUMBER}");
        if !present.contains_key(&alias) {
            // It takes no room, and needs no filling.
            let value = format!(r#"GENERATED ALWAYS AS ("{name}") VIRTUAL"#);
            let add = format!(r#"ALTER TABLE "{table}" ADD COLUMN "{alias}" NUMERIC {value}"#);
            database.execute(&add, []).await?;
        }
        Ok(())
    }

    pub async fn delete(&self, database: &mut Database, heights: HeightRange) -> Result<(), Error> {
        let delete = format!(r#"DELETE FROM "{}" WHERE "height" BETWEEN $1 AND $2"#, self.name);
        database.execute(&delete, SqlValue::bounds(heights)).await.map(drop)
    }
}
