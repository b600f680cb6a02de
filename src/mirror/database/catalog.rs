//! What a database says of its own tables.

use std::collections::BTreeMap;

use super::{Database, Error};

/// The table named `$1` in the schema that new tables go to, and not one further along the search path.
const POSTGRES_TABLE: &str = "to_regclass(quote_ident(current_schema()) || '.' || quote_ident($1))";

/// A primary key on the column `key` in PostgreSQL.
pub struct KeyConstraint {
    pub quoted_name: String,
    /// Whether a foreign key or a view needs it, or the subscribers of a publication identify rows by it.
    pub is_relied_on: bool,
}

impl Database {
    /// Empty if there is no such table.
    pub async fn columns_of(&mut self, table: &str) -> Result<Vec<String>, Error> {
        Ok(self.types_of(table).await?.into_keys().collect())
    }

    /// Each column's type, by the column's name.
    pub async fn types_of(&mut self, table: &str) -> Result<BTreeMap<String, String>, Error> {
        let select = match self.is_sqlite() {
            // Only of the file's own tables, and not of built-in ones such as `dbstat`.
            true => {
                "SELECT own.name, own.type FROM sqlite_master AS listed, pragma_table_xinfo(listed.name) AS own \
                     WHERE listed.name = $1 COLLATE NOCASE"
            }
            false => &format!(
                "SELECT attname::text, format_type(atttypid, atttypmod) FROM pg_attribute \
                 WHERE attnum > 0 AND NOT attisdropped AND attrelid = {POSTGRES_TABLE}"
            ),
        };
        self.pairs(select, table).await
    }

    /// Whether each index is valid, by its name.
    pub async fn indexes_of(&mut self, table: &str) -> Result<BTreeMap<String, bool>, Error> {
        let select = match self.is_sqlite() {
            true => "SELECT name, 'true' FROM pragma_index_list($1)",
            false => &format!(
                "SELECT relname::text, indisvalid::text FROM pg_index JOIN pg_class ON pg_class.oid = indexrelid \
                 WHERE indrelid = {POSTGRES_TABLE}"
            ),
        };
        let indexes = self.pairs(select, table).await?.into_iter();
        Ok(indexes.map(|(name, is_valid)| (name, is_valid == "true")).collect())
    }

    /// For PostgreSQL only.
    pub async fn constraint_on_key(&mut self, table: &str) -> Result<Option<KeyConstraint>, Error> {
        let select = format!(
            "SELECT quote_ident(conname), (
                EXISTS (SELECT FROM pg_depend WHERE deptype = 'n' AND refobjid IN (own.oid, conindid)
                        AND refclassid IN ('pg_constraint'::regclass, 'pg_class'::regclass))
                OR EXISTS (SELECT FROM pg_index WHERE indexrelid = conindid AND indisreplident)
                OR EXISTS (SELECT FROM pg_publication_tables WHERE schemaname = current_schema() AND tablename = $1)
             )::text
             FROM pg_constraint AS own JOIN pg_attribute ON attrelid = conrelid AND conkey = ARRAY[attnum]
             WHERE contype = 'p' AND attname = 'key' AND conrelid = {POSTGRES_TABLE}"
        );
        let found = self.pairs(&select, table).await?.pop_first();
        Ok(found.map(|(quoted_name, it)| KeyConstraint { quoted_name, is_relied_on: it == "true" }))
    }

    /// For PostgreSQL only, whose `COPY` would skip a table's rules, and refuses to work under row-level security.
    pub(super) async fn needs_inserts(&mut self, table: &str) -> Result<bool, Error> {
        let select = format!(
            "SELECT relname::text FROM pg_class WHERE oid = {POSTGRES_TABLE} AND (relhasrules OR row_security_active(oid))"
        );
        Ok(!self.query(&select, [table.into()]).await?.is_empty())
    }

    /// Lets rows be deleted from a table that has no primary key. PostgreSQL refuses that while it publishes the table
    /// to replicas, unless it is told to identify rows by all their columns.
    pub async fn identify_rows_whole(&mut self, table: &str) -> Result<(), Error> {
        let lacks_identity = format!(
            "SELECT relname::text FROM pg_class WHERE oid = {POSTGRES_TABLE} AND relreplident = 'd'"
        );
        if !self.is_sqlite() && !self.query(&lacks_identity, [table.into()]).await?.is_empty() {
            self.execute(&format!(r#"ALTER TABLE "{table}" REPLICA IDENTITY FULL"#), []).await?;
        }
        Ok(())
    }

    async fn pairs(
        &mut self,
        select: &str,
        table: &str,
    ) -> Result<BTreeMap<String, String>, Error> {
        let rows = self.query(select, [table.into()]).await?.into_iter();
        Ok(rows.filter_map(|row| <[String; 2]>::try_from(row).ok().map(Into::into)).collect())
    }
}
