//! Adds rows to a table, by the quickest way that suits them.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use tracing::warn;

use super::{Database, Error, SqlRow, copy, postgres, quoted_list, sqlite};
use crate::mirror::table::Table;

/// `COPY` takes a round trip more than `INSERT`, and cannot be prepared.
const MIN_COPIED_ROWS: usize = 32;

impl Database {
    /// Returns how many rows it added. With `may_be_there`, one that the table has already is left out.
    pub async fn insert(
        &mut self,
        table: &Table,
        rows: Vec<SqlRow>,
        may_be_there: bool,
    ) -> Result<u64, Error> {
        let (Table { name, columns, .. }, count, is_sqlite) = (table, rows.len(), self.is_sqlite());
        if rows.is_empty() {
            return Ok(0);
        }
        let names = quoted_list(columns.iter().flat_map(|column| {
            [Some(&column.name), column.digits.as_ref().filter(|_| is_sqlite)].into_iter().flatten()
        }));
        let target = format!(r#""{name}" ({names})"#);
        let may_clash = may_be_there || (!is_sqlite && may_share_a_place(table, &rows));
        let copies =
            !may_clash && count >= MIN_COPIED_ROWS && self.takes_copy(table, &target).await?;
        let end = if may_clash { "ON CONFLICT DO NOTHING" } else { "" };
        let statement = |source: String| format!("INSERT INTO {target} {source} {end}");
        let added = match self {
            Self::Sqlite { connection, .. } => {
                sqlite::insert(connection, statement, columns, rows).await?
            }
            Self::Postgres { connection, .. } => {
                match copies.then(|| copy::encode(columns, &rows)).flatten() {
                    Some(bytes) => postgres::copy(connection, &target, bytes).await?,
                    None => postgres::insert(connection, statement, columns, rows).await?,
                }
            }
        };
        if may_clash && !may_be_there && added < count as u64 {
            warn!(
                "{name}: a record is left out, because another has the same {}. `fuelcast verify --repair` removes the false one",
                table.place.join(", ")
            );
        }
        Ok(added)
    }

    /// Whether `COPY` would store just what `INSERT` does. It asks once for each `target`.
    async fn takes_copy(&mut self, table: &Table, target: &str) -> Result<bool, Error> {
        match self {
            Self::Sqlite { .. } => return Ok(false),
            Self::Postgres { takes_copy, .. } => {
                if let Some(known) = takes_copy.get(target) {
                    return Ok(*known);
                }
            }
        }
        let types = self.types_of(&table.name).await?;
        let has_own_types = table.columns.iter().all(|column| {
            types.get(&column.name).is_some_and(|it| copy::is_read_by(it, column.kind))
        });
        let answer = has_own_types && !self.needs_inserts(&table.name).await?;
        if let Self::Postgres { takes_copy, .. } = self {
            takes_copy.insert(target.into(), answer);
        }
        Ok(answer)
    }
}

/// A stray key in a bucket can claim a real record's place, which must not stop the mirror. A block's rows are all
/// added at once, so both are among `rows`.
fn may_share_a_place(table: &Table, rows: &[SqlRow]) -> bool {
    let columns = table.columns.iter().enumerate();
    let place: Vec<usize> =
        columns.filter(|(_, it)| table.place.contains(&&*it.name)).map(|(at, _)| at).collect();
    let (hasher, mut seen) = (RandomState::new(), HashSet::with_capacity(rows.len()));
    let mut cells = Vec::new();
    !place.is_empty()
        && !rows.iter().all(|row| {
            cells.clear();
            cells.extend(place.iter().map(|at| &row[*at]));
            seen.insert(hasher.hash_one(&cells))
        })
}
