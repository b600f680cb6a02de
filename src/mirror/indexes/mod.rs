//! Which indexes a table should have, and how that differs from what it has.
//!
//! Sorting a full table once costs far less than keeping an index up row by row. So a new table has only its primary
//! key and a way to find a height, and gets its other indexes just before the commit that brings it up to date.
//! Nothing is stored about that: after a kill, the database's catalog shows which ones are still missing.

mod upgrade;

use tracing::{info, warn};

pub use self::upgrade::upgrade_in_background;
use super::columns::SqlColumn;
use super::database::quoted_list;
use super::table::Table;
use super::{Database, Error};
use crate::values::Id;

/// Tokens that many rows share a few values of. An index would not speed up a search for such a value.
const COARSE_TOKENS: [&str; 5] = ["tx_index", "index", "event", "kind", "status"];

/// The values of a coarse token that few rows have. Only those rows are indexed.
fn rare_values(stream: &str, token: &str) -> &'static [&'static str] {
    match (stream, token) {
        (_, "status") => &["failure"],
        ("transactions", "kind") => &["create", "upgrade", "upload", "blob"],
        ("inputs" | "utxos", "kind") => &["message"],
        ("outputs", "kind") => &["contract_created"],
        ("receipts", "kind") => {
            &["panic", "revert", "log", "transfer_out", "message_out", "mint", "burn"]
        }
        ("identifiers", "kind") => &["predicate"],
        _ => &[],
    }
}

/// What a table's primary key is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PrimaryKey {
    /// The columns of [`Table::place`], whose index is a fifth of the size of one on `key`.
    Place,
    /// The column `key`. It stays so in SQLite, which has no smaller index that could find a key.
    Key,
    /// The column `key`, as in every table of releases up to 0.1.1, and it is to become the place.
    Outdated,
}

pub struct Index {
    name: String,
    is_unique: bool,
    /// What follows the table's name in `CREATE INDEX`.
    definition: String,
}

/// What has to be done to give a table the indexes that it should have.
pub struct IndexChanges {
    table: Table,
    primary_key: PrimaryKey,
    /// What an interrupted `CONCURRENTLY` has left. No query uses such an index, but writes may keep it up.
    invalid: Vec<String>,
    missing: Vec<Index>,
    outdated: Vec<String>,
}

impl Table {
    pub fn index_name(&self, column: &str) -> String {
        match self.has_hashed_indexes {
            true => {
                let hash = Id::sha256(&[self.name.as_bytes(), b".", column.as_bytes()]);
                format!("fuelcast_{}", const_hex::encode(&hash.0[..12]))
            }
            false => format!("{}_{column}", self.name),
        }
    }

    /// A name that no table of events can have taken.
    fn reserved_name(&self, purpose: &str) -> String {
        let prefix = if self.has_hashed_indexes { "" } else { "fuelcast_" };
        format!("{prefix}{}", self.index_name(purpose))
    }

    pub fn index_on(&self, column: &str) -> Index {
        let (name, definition) = (self.index_name(column), format!(r#"("{column}")"#));
        Index { name, is_unique: false, definition }
    }

    /// The index that becomes the primary key of an outdated table. No column's name has a space.
    fn index_on_place(&self) -> Index {
        let definition = format!("({})", quoted_list(self.place));
        Index { name: self.reserved_name("new pkey"), is_unique: true, definition }
    }

    /// Every index that any release gives the table beside its primary key, and whether it is wanted now.
    fn known_indexes(&self, primary_key: PrimaryKey) -> Vec<(Index, bool)> {
        let (name, definition) = (self.reserved_name("key"), r#"USING hash ("key")"#.into());
        let mut all = vec![
            (self.index_on_place(), primary_key == PrimaryKey::Outdated),
            (Index { name, is_unique: false, definition }, primary_key != PrimaryKey::Key),
        ];
        for SqlColumn { name, .. } in self.columns.iter().filter(|column| column.is_indexed) {
            let is_coarse = !self.has_hashed_indexes && COARSE_TOKENS.contains(&&**name);
            let leads_primary_key = name == "height" && primary_key == PrimaryKey::Place;
            all.push((self.index_on(name), !is_coarse && !leads_primary_key));
            if let rare @ [_, ..] = rare_values(&self.name, name)
                && is_coarse
            {
                // SQLite would not see that `IN` covers a query for one of the values.
                let each: Vec<_> = rare.iter().map(|it| format!(r#""{name}" = '{it}'"#)).collect();
                let definition = format!(r#"("{name}") WHERE {}"#, each.join(" OR "));
                let name = self.reserved_name(name);
                all.push((Index { name, is_unique: false, definition }, true));
            }
        }
        all
    }

    pub fn primary_key_when_new(&self, database: &Database) -> PrimaryKey {
        if database.is_sqlite() || self.place.is_empty() {
            PrimaryKey::Key
        } else {
            PrimaryKey::Place
        }
    }

    async fn primary_key(&self, database: &mut Database) -> Result<PrimaryKey, Error> {
        if self.primary_key_when_new(database) == PrimaryKey::Key {
            return Ok(PrimaryKey::Key);
        }
        Ok(match database.constraint_on_key(&self.name).await? {
            None => PrimaryKey::Place,
            Some(constraint) if constraint.is_relied_on => PrimaryKey::Key,
            Some(_) => PrimaryKey::Outdated,
        })
    }

    /// Only reads. Indexes that the user has added are left alone.
    pub async fn index_changes(&self, database: &mut Database) -> Result<IndexChanges, Error> {
        let primary_key = self.primary_key(database).await?;
        let present = database.indexes_of(&self.name).await?;
        let (mut invalid, mut missing, mut outdated) = (Vec::new(), Vec::new(), Vec::new());
        for (index, is_wanted) in self.known_indexes(primary_key) {
            let is_valid = present.get(&index.name).copied();
            if is_valid == Some(false) {
                invalid.push(index.name.clone());
            }
            match (is_wanted, is_valid == Some(true)) {
                (true, false) => missing.push(index),
                (false, true) => outdated.push(index.name),
                _ => {}
            }
        }
        // The new primary key is the one that damaged rows can make fail, so it must not keep the others from being built.
        missing.sort_by_key(|index| index.is_unique);
        Ok(IndexChanges { table: self.clone(), primary_key, invalid, missing, outdated })
    }
}

impl Index {
    pub async fn create(&self, database: &mut Database, table: &str) -> Result<(), Error> {
        database.run(&self.statement(table, "IF NOT EXISTS")).await
    }

    fn statement(&self, table: &str, manner: &str) -> String {
        let Self { name, definition, is_unique } = self;
        let index = if *is_unique { "UNIQUE INDEX" } else { "INDEX" };
        format!(r#"CREATE {index} {manner} "{name}" ON "{table}" {definition}"#)
    }
}

impl IndexChanges {
    pub fn is_empty(&self) -> bool {
        self.missing.is_empty() && !self.is_upgrade()
    }

    /// Whether an earlier release has made the table, which is then in use with the indexes that it has.
    pub fn is_upgrade(&self) -> bool {
        self.primary_key == PrimaryKey::Outdated
            || !self.invalid.is_empty()
            || !self.outdated.is_empty()
    }

    /// Queries go on meanwhile, but writes wait. It must run outside a transaction, so that a kill loses one index at most.
    pub async fn apply(&self, database: &mut Database) -> Result<(), Error> {
        info!("{}: building its indexes", self.table.name);
        for index in &self.missing {
            let (table, statement) =
                (&self.table.name, index.statement(&self.table.name, "IF NOT EXISTS"));
            // Sorting again would fail again, and no table would get its rows meanwhile.
            if let Some(why) = database.run_if_room(&statement).await? {
                warn!(
                    "{table} lacks some indexes until the mirror starts again with more room to sort: {why}"
                );
                return Ok(());
            }
        }
        for name in &self.outdated {
            database.run(&format!(r#"DROP INDEX "{name}""#)).await?;
        }
        Ok(())
    }
}
