//! `--prune`: deletes the rows that a filter no longer matches.

use std::collections::BTreeSet;

use super::rows::SqlValue;
use super::{Database, Error};
use crate::layout::{Pattern, Removal, RemovedValues};
use crate::streams::records::{Record, Transaction};
use crate::values::{Height, HeightRange, Ranges};

/// How many values one statement names.
const VALUES_AT_ONCE: usize = 1_000;

/// About how many keys are read at once.
const KEYS_AT_ONCE: usize = 10_000;

/// What has left a group's filter.
pub struct Unwanted {
    pub values: RemovedValues,
    /// A token that took any value has a set now.
    pub is_narrowed: bool,
    /// The names of the tokens of the stream's key.
    pub tokens: Vec<String>,
}

/// Deletes rows within a transaction, and notes their heights.
pub struct Pruner<'a> {
    database: &'a mut Database,
    heights: BTreeSet<Height>,
}

impl<'a> Pruner<'a> {
    pub fn new(database: &'a mut Database) -> Self {
        Self { database, heights: BTreeSet::new() }
    }

    /// The heights that have lost rows.
    pub fn finish(self) -> Ranges {
        self.heights.into_iter().collect()
    }

    /// `condition` is about the heights from `$1` to `$2`.
    pub async fn within(
        &mut self,
        table: &str,
        condition: &str,
        heights: HeightRange,
    ) -> Result<(), Error> {
        self.delete(table, condition, SqlValue::bounds(heights)).await
    }

    /// Ids are found by their column's index. For anything else, every key of the table is looked at.
    pub async fn by_filter(
        &mut self,
        table: &str,
        filter: &Pattern,
        unwanted: &Unwanted,
    ) -> Result<(), Error> {
        let columns = self.database.columns_of(table).await?;
        let column_of = |Removal { token, values, .. }: &Removal| {
            let are_ids = values.iter().all(|value| value.starts_with("0x"));
            unwanted.tokens.get(*token).filter(|name| are_ids && columns.contains(name))
        };
        let indexed: Option<Vec<_>> =
            unwanted.values.iter().map(|it| Some((column_of(it)?, it))).collect();
        let Some(indexed) = indexed.filter(|_| !unwanted.is_narrowed) else {
            return self.by_keys(table, filter).await;
        };
        for (column, Removal { values, .. }) in indexed {
            self.delete_any_of(table, None, column, values.iter().cloned().collect()).await?;
        }
        Ok(())
    }

    /// The transactions that no row of these tables belongs to.
    pub async fn untouched_transactions(&mut self, tables: &[String]) -> Result<(), Error> {
        let own = Transaction::STREAM;
        let mut conditions = vec!["TRUE".to_owned()];
        for table in tables {
            if self.database.columns_of(table).await?.iter().any(|column| column == "tx_id") {
                conditions.push(format!(
                    r#"NOT EXISTS (SELECT 1 FROM "{table}" WHERE "{table}"."tx_id" = "{own}"."tx_id")"#
                ));
            }
        }
        self.delete(own, &conditions.join(" AND "), []).await
    }

    /// Goes through the table by height, since its keys may have no index that gives them in order.
    async fn by_keys(&mut self, table: &str, filter: &Pattern) -> Result<(), Error> {
        let page_end = format!(
            r#"SELECT CAST("height" AS TEXT) FROM "{table}" WHERE "height" >= $1
               ORDER BY "{table}"."height" LIMIT 1 OFFSET {KEYS_AT_ONCE}"#
        );
        let select = format!(r#"SELECT "key" FROM "{table}" WHERE "height" BETWEEN $1 AND $2"#);
        let mut next: Option<Height> = Some(0);
        while let Some(from) = next {
            let to = self.database.query(&page_end, [next.into()]).await?.concat().concat();
            let heights = HeightRange::new(from, to.parse().unwrap_or(Height::MAX));
            let mut keys = self.database.query(&select, SqlValue::bounds(heights)).await?.concat();
            keys.retain(|key| !filter.matches(key));
            self.delete_any_of(table, Some(heights), "key", keys).await?;
            next = heights.to.checked_add(1);
        }
        Ok(())
    }

    async fn delete_any_of(
        &mut self,
        table: &str,
        heights: Option<HeightRange>,
        column: &str,
        values: Vec<String>,
    ) -> Result<(), Error> {
        for some in values.chunks(VALUES_AT_ONCE) {
            let places: Vec<String> = (1..=some.len()).map(|place| format!("${place}")).collect();
            let mut condition = format!(r#""{column}" IN ({})"#, places.join(", "));
            if let Some(HeightRange { from, to }) = heights {
                condition += &format!(r#" AND "height" BETWEEN {from} AND {to}"#);
            }
            let values: Vec<SqlValue> = some.iter().map(|value| (**value).into()).collect();
            self.delete(table, &condition, values).await?;
        }
        Ok(())
    }

    async fn delete(
        &mut self,
        table: &str,
        condition: &str,
        values: impl IntoIterator<Item = SqlValue>,
    ) -> Result<(), Error> {
        let delete =
            format!(r#"DELETE FROM "{table}" WHERE {condition} RETURNING CAST("height" AS TEXT)"#);
        let rows = self.database.query(&delete, values).await?;
        self.heights
            .extend(rows.iter().flatten().filter_map(|height| height.parse::<Height>().ok()));
        Ok(())
    }
}
