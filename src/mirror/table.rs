//! One table in the database: its columns, and the statements that change its rows.

use std::collections::BTreeMap;

use tracing::{info, warn};

use super::columns::{ColumnType, SqlColumn};
use super::database::quoted_list;
use super::indexes::PrimaryKey;
use super::rows::SqlValue;
use super::{Database, Error};
use crate::values::HeightRange;

/// In SQLite, ends a second name of each large number, which queries written for release 0.1.1 use.
pub const AS_NUMBER: &str = "_num";

#[derive(Clone)]
pub struct Table {
    pub name: String,
    /// The first is `key`.
    pub columns: Vec<SqlColumn>,
    /// The columns that say where in the chain a row's record is, starting with the height. No two rows share those.
    /// It is empty if this release does not know the stream's keys.
    pub place: &'static [&'static str],
    /// Tables and indexes share their names, so those that an ABI brings get indexes that it cannot name.
    pub has_hashed_indexes: bool,
}

impl Table {
    /// Makes the table, or adds the columns that it lacks and widens those that are too narrow.
    pub async fn fit(&self, database: &mut Database) -> Result<(), Error> {
        if database.is_sqlite() {
            self.convert_text_numbers(database).await?;
        }
        let present = database.types_of(&self.name).await?;
        if present.is_empty() {
            return self.create(database).await;
        }
        for column @ SqlColumn { name, .. } in self.columns.iter().skip(1) {
            if let Some(sql_type) = present.get(name) {
                self.widen(database, column, sql_type).await?;
            } else {
                self.add(database, column).await?;
                info!("{} gets the column {name}", self.name);
            }
            if database.is_sqlite() {
                self.add_beside_number(database, column, &present).await?;
            }
        }
        Ok(())
    }

    /// With no more indexes than it takes to keep rows apart and to correct them. [`super::indexes`] has the others.
    async fn create(&self, database: &mut Database) -> Result<(), Error> {
        let mut parts = vec![format!(r#""key" {} NOT NULL"#, database.type_of_key())];
        for column in self.columns.iter().skip(1) {
            parts.push(definition(database, column));
            if let Some(digits) = column.digits.as_ref().filter(|_| database.is_sqlite()) {
                parts.extend([digits_definition(digits), alias_definition(&column.name)]);
            }
        }
        let is_by_place = self.primary_key_when_new(database) == PrimaryKey::Place;
        let primary = quoted_list(if is_by_place { self.place } else { &["key"] });
        parts.push(format!(r#"CONSTRAINT "{}" PRIMARY KEY ({primary})"#, self.index_name("pkey")));
        database.run(&format!(r#"CREATE TABLE "{}" ({})"#, self.name, parts.join(", "))).await?;
        if !is_by_place {
            self.index_on("height").create(database, &self.name).await?;
        }
        Ok(())
    }

    async fn add(&self, database: &mut Database, column: &SqlColumn) -> Result<(), Error> {
        self.add_as(database, definition(database, column)).await?;
        self.set_default(database, &column.name, column).await?;
        if column.is_indexed {
            self.index_on(&column.name).create(database, &self.name).await?;
        }
        Ok(())
    }

    async fn add_as(&self, database: &mut Database, definition: String) -> Result<(), Error> {
        database.run(&format!(r#"ALTER TABLE "{}" ADD COLUMN {definition}"#, self.name)).await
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
            self.add_as(database, digits_definition(digits)).await?;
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
        if !present.contains_key(&format!("{name}{AS_NUMBER}")) {
            self.add_as(database, alias_definition(name)).await?;
        }
        Ok(())
    }

    pub async fn delete(&self, database: &mut Database, heights: HeightRange) -> Result<(), Error> {
        let delete = format!(r#"DELETE FROM "{}" WHERE "height" BETWEEN $1 AND $2"#, self.name);
        database.execute(&delete, SqlValue::bounds(heights)).await.map(drop)
    }
}

fn definition(database: &Database, SqlColumn { name, kind, is_indexed, .. }: &SqlColumn) -> String {
    let sql_type = match kind {
        ColumnType::Text if *is_indexed => database.type_of_key().into(),
        _ => database.type_of(*kind),
    };
    format!(r#""{name}" {sql_type}"#)
}

fn digits_definition(digits: &str) -> String {
    format!(r#""{digits}" TEXT"#)
}

/// The column takes no room, and needs no filling.
fn alias_definition(number: &str) -> String {
    format!(r#""{number}{AS_NUMBER}" NUMERIC GENERATED ALWAYS AS ("{number}") VIRTUAL"#)
}
