//! A table for each type that a DApp's contracts log, and one for their logs that do not decode.

mod fields;
mod layout;
mod names;
mod sharing;
#[cfg(test)]
mod tests;
mod upgrade;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use tracing::{info, warn};

use self::fields::EventField;
use self::layout::{AbiChange, EventLayout, StoredAbis, TableLayout};
use super::columns::{ColumnType, MAX_COLUMNS, SqlColumn, name_digits};
use super::fills::Fill;
use super::positions::StoredPosition;
use super::prune::Pruner;
use super::rows::{SqlRow, SqlValue};
use super::table::Table;
use super::{Database, Error, records};
use crate::abi::Contracts;
use crate::client::RawRecord;
use crate::streams::Filter;
use crate::streams::records::{Log, Record};
use crate::util::text::excerpt;
use crate::values::{Height, HeightRange, Id, U64};

const UNDECODED: &str = "undecoded_logs";

/// Each table's first columns: the name, the kind, and whether it has an index.
const COMMON: [(&str, ColumnType, bool); 8] = [
    ("key", ColumnType::Text, false),
    ("height", ColumnType::Integer, true),
    ("time", ColumnType::Integer, false),
    ("tx_id", ColumnType::Text, true),
    ("contract_id", ColumnType::Text, true),
    ("tx_index", ColumnType::Integer, false),
    ("log_index", ColumnType::Integer, false),
    ("tx_status", ColumnType::Text, false),
];
const OF_UNDECODED: [(&str, ColumnType, bool); 3] = [
    ("log_id", ColumnType::Text, false),
    ("data", ColumnType::Text, false),
    ("error", ColumnType::Text, false),
];

/// All are made in one transaction, which PostgreSQL's usual limit on locks allows for this many.
const MAX_TABLES: usize = 250;

pub struct EventTables {
    /// The first is [`UNDECODED`].
    pub tables: Arc<[Table]>,
    /// Those that the last run left, as far as they stay.
    earlier_tables: Vec<Table>,
    contracts: Contracts,
    layout: EventLayout,
    /// By the type's name with paths and its shape.
    targets: HashMap<(Arc<str>, Id), Destination>,
    /// Since the last run.
    changes: Vec<AbiChange>,
    /// The log ids whose table was dropped; `None` for all.
    dropped: Option<BTreeSet<U64>>,
    /// Empty tables that were made for an ABI which is no longer given.
    outdated: Vec<String>,
    /// Whether rows that are no longer wanted are deleted.
    prunes: bool,
    /// Of a log that does not decode.
    has_warned: bool,
}

/// Where the events of one type and shape go.
struct Destination {
    table: usize,
    /// Each with the place of its column.
    fields: Vec<(usize, EventField)>,
}

fn column(&(name, kind, is_indexed): &(&str, ColumnType, bool)) -> SqlColumn {
    SqlColumn::new(name, kind, is_indexed)
}

fn table(name: &str, own: impl Iterator<Item = SqlColumn>) -> Table {
    let mut columns: Vec<_> = COMMON.iter().map(column).chain(own).collect();
    name_digits(&mut columns);
    Table {
        name: name.into(),
        columns,
        place: &["height", "tx_index", "log_index"],
        has_hashed_indexes: true,
    }
}

fn table_of(TableLayout { name, columns }: &TableLayout) -> Table {
    table(name, columns.iter().map(|(name, it)| SqlColumn::new(name, it.kind(), it.is_indexed())))
}

impl EventTables {
    /// Only reads. Also tells whether the tables go on from `earlier`, which they do unless all were dropped.
    pub async fn prepare(
        database: &mut Database,
        contracts: &Contracts,
        earlier: Option<&StoredPosition>,
        prunes: bool,
    ) -> Result<(Self, bool), Error> {
        let reserved = if database.is_sqlite() { names::SQLITE_COLUMNS } else { &[] };
        let layout = EventLayout { reserved, ..EventLayout::read(database).await? };
        let [mut kept, mut dropped, mut empty] = std::array::from_fn(|_| BTreeSet::new());
        for (path, TableLayout { name, columns }) in &layout.tables {
            let present = database.columns_of(name).await?;
            let mut own = COMMON.iter().map(|it| it.0).chain(columns.iter().map(|it| &*it.0));
            if present.is_empty() {
                dropped.insert(path.clone());
            } else if let Some(lost) = own.find(|own| present.iter().all(|it| it != own)) {
                return Err(Error::lost_column(name, lost));
            } else {
                kept.insert(name.clone());
            }
            let any = format!(r#"SELECT "key" FROM "{name}" LIMIT 1"#);
            if present.is_empty() || database.query(&any, []).await?.is_empty() {
                empty.insert(path.clone());
            }
        }
        if earlier.is_some() && !database.columns_of(UNDECODED).await?.is_empty() {
            kept.insert(UNDECODED.into());
        }
        if earlier.is_none() {
            kept.clear();
        }

        let keeps_removed = !prunes && !kept.is_empty();
        let decoded =
            if keeps_removed { layout.decoding.with_removed(contracts) } else { contracts.clone() };
        let mut events = Self { prunes, ..Self::new(&decoded, layout, &empty)? };
        // The rows of a removed contract stay as they are, also if its ABI has gained events.
        let is_removed = |id| contracts.abi_at(id, Height::MAX).is_none();
        events
            .changes
            .retain(|it| it.log_ids.is_none() || !it.contracts.one().is_some_and(is_removed));
        for Table { name, .. } in events.tables.iter().filter(|table| !kept.contains(&table.name)) {
            if !database.columns_of(name).await?.is_empty() {
                return Err(Error::not_own(name));
            }
            info!("events get the table {name}");
        }
        let logged = contracts.abis().into_iter().flat_map(|abi| abi.logged());
        let ids = logged.filter(|(_, it)| dropped.contains(&*it.path)).map(|(id, _)| U64(*id));
        events.dropped = kept.contains(UNDECODED).then(|| ids.collect());
        events.check_changes(database, &kept).await?;
        Ok((events, !kept.is_empty()))
    }

    /// With no database behind them.
    pub fn fresh(contracts: &Contracts) -> Result<Self, Error> {
        Self::new(contracts, EventLayout::default(), &BTreeSet::new())
    }

    /// Adds the tables and columns that `layout` lacks. The types in `empty` have no rows.
    fn new(
        contracts: &Contracts,
        mut layout: EventLayout,
        empty: &BTreeSet<String>,
    ) -> Result<Self, Error> {
        let mut types = BTreeMap::<_, Vec<_>>::new();
        for logged in contracts.abis().into_iter().flat_map(|abi| abi.logged().values()) {
            match &logged.of {
                Ok(of) => types.entry(logged.path.clone()).or_default().push(of),
                Err(why) => warn!("every {} goes to {UNDECODED}: {why}", excerpt(&logged.path)),
            }
        }
        if types.len() > MAX_TABLES {
            return Err(Error::unusable(format!("the ABIs log more than {MAX_TABLES} types")));
        }

        let outdated = layout.release_unused(empty, |path| {
            types.get(path).map(|shapes| shapes.iter().flat_map(|of| fields::of(of)).collect())
        });
        let earlier_tables = layout.tables.values().map(table_of).collect();
        let mut tables = vec![table(UNDECODED, OF_UNDECODED.iter().map(column))];
        let mut targets = HashMap::new();
        let common = [&COMMON.map(|(name, ..)| name), layout.reserved].concat();
        for (path, shapes) in types {
            let is_taken = |name: &str| layout.tables.values().any(|table| table.name == name);
            let name = names::table(contracts.name_of(&path), is_taken);
            let own = layout
                .tables
                .entry(path.to_string())
                .or_insert(TableLayout { name, columns: Vec::new() });
            for of in shapes {
                let mut fields = Vec::new();
                for field in fields::of(of) {
                    let places = own.places_of(&field, &common)?.into_iter();
                    fields.extend(places.map(|place| (COMMON.len() + place, field.clone())));
                }
                if COMMON.len() + own.columns.len() > MAX_COLUMNS {
                    return Err(Error::unusable(format!(
                        "its table {} would have too many columns",
                        own.name
                    )));
                }
                targets
                    .insert((path.clone(), of.shape), Destination { table: tables.len(), fields });
            }
            tables.push(table_of(own));
        }
        let decoding = StoredAbis::of(contracts);
        let changes =
            std::mem::replace(&mut layout.decoding, decoding).changes_to(&layout.decoding);
        Ok(Self {
            tables: tables.into(),
            earlier_tables,
            contracts: contracts.clone(),
            layout,
            targets,
            changes,
            outdated,
            dropped: None,
            prunes: false,
            has_warned: false,
        })
    }

    /// Those whose events it decodes, which include the removed ones.
    pub fn contracts(&self) -> &Contracts {
        &self.contracts
    }

    /// Of all tables, also those of types that no ABI logs any more.
    pub fn names(&self) -> Vec<String> {
        let named = self.layout.tables.values().map(|table| table.name.clone());
        named.chain([UNDECODED.into()]).collect()
    }

    /// Deletes the events of contracts that are no longer wanted.
    pub async fn prune(&self, pruner: &mut Pruner<'_>) -> Result<(), Error> {
        for change in self.changes.iter().filter(|change| self.prunes && !change.are_wanted) {
            for table in self.names() {
                pruner.within(&table, &change.contracts.condition(), change.heights).await?;
            }
        }
        Ok(())
    }

    /// Decoded rows are given up only on request, since a wrong file or id is the likeliest reason for that.
    async fn check_changes(
        &self,
        database: &mut Database,
        kept: &BTreeSet<String>,
    ) -> Result<(), Error> {
        for AbiChange { contracts, heights, log_ids, former_types, .. } in
            self.changes.iter().filter(|it| it.are_wanted || !self.prunes)
        {
            let tables = former_types.iter().filter_map(|path| self.layout.tables.get(path));
            for TableLayout { name, .. } in tables.filter(|table| kept.contains(&table.name)) {
                let select = format!(
                    r#"SELECT "contract_id", CAST("height" AS TEXT) FROM "{name}" WHERE {} LIMIT 1"#,
                    contracts.condition()
                );
                let found = database.query(&select, SqlValue::bounds(*heights)).await?.concat();
                let [contract, height] = &found[..] else { continue };
                let (what, cure) = match log_ids {
                    Some(_) => (
                        "its ABI would read that differently now",
                        "Give each ABI its `from` in a --contracts file",
                    ),
                    None => {
                        ("that is no longer wanted", "Name the contract as before, give --prune")
                    }
                };
                return Err(Error::unusable(format!(
                    "its table {name} has an event of {contract} in block {height}, and {what}. {cure}, or drop the table"
                )));
            }
        }
        Ok(())
    }

    /// What has to be read again, in as few passes as are worth it.
    pub fn missing(&self) -> Vec<Fill> {
        let logs = Filter::<Log>::all;
        let fill = |has_ids: bool| {
            let changes =
                || self.changes.iter().filter(|change| change.log_ids.is_some() == has_ids);
            let heights = changes().map(|change| change.heights).reduce(HeightRange::hull)?;
            let named: Option<Vec<Id>> = changes().map(|change| change.contracts.one()).collect();
            let keys = named.map_or(logs(), |named| logs().contract_in(named));
            let ids =
                changes().flat_map(|change| change.log_ids.iter().flatten().copied().map(U64));
            let keys = if has_ids { keys.log_id_in(ids) } else { keys }.keys();
            Some(Fill { heights, ..Fill::of(Some(keys)) })
        };
        let dropped = match &self.dropped {
            Some(ids) if ids.is_empty() => None,
            ids => Some(ids.as_ref().map(|ids| logs().log_id_in(ids.iter().copied()).keys())),
        };
        [fill(false), fill(true), dropped.map(Fill::of)].into_iter().flatten().collect()
    }

    /// The lowest start height of a contract that is newly wanted. 0 stands for as far back as the stream goes.
    pub fn newly_wanted_from(&self) -> Option<Height> {
        let is_new = |change: &&AbiChange| change.log_ids.is_none() && change.are_wanted;
        self.changes.iter().filter(is_new).map(|change| change.heights.from).min()
    }

    /// Makes or alters the tables, which are complete from `start` on.
    pub async fn alter(&self, database: &mut Database, start: Height) -> Result<(), Error> {
        for name in &self.outdated {
            database.execute(&format!(r#"DROP TABLE IF EXISTS "{name}""#), []).await?;
        }
        for table in self.tables.iter() {
            if let Some(earlier) = self.earlier_tables.iter().find(|it| it.name == table.name) {
                table.make_way(database, earlier).await?;
            }
            table.fit(database).await?;
        }
        self.save(database, start).await
    }

    /// Stores the layout, and drops the undecoded logs that are to be tried again from `start` on.
    async fn save(&self, database: &mut Database, start: Height) -> Result<(), Error> {
        for AbiChange { contracts, heights, log_ids, .. } in &self.changes {
            let ids = log_ids.iter().flatten().map(|id| format!("'{id}'")).collect::<Vec<_>>();
            let only = if ids.is_empty() {
                String::new()
            } else {
                format!("AND log_id IN ({})", ids.join(", "))
            };
            let heights = HeightRange::new(heights.from.max(start), heights.to);
            let delete = format!("DELETE FROM {UNDECODED} WHERE {} {only}", contracts.condition());
            database.execute(&delete, SqlValue::bounds(heights)).await?;
        }
        self.layout.save(database).await
    }

    /// For each table, its rows.
    pub fn rows(&mut self, records: &[(Height, RawRecord)]) -> Vec<Vec<SqlRow>> {
        let mut rows = vec![Vec::new(); self.tables.len()];
        for (_, record) in records {
            match record.read::<Log>() {
                Err(error) => records::leave_out(record, &error.to_string()),
                // A correction finds its rows by the height.
                Ok(log) if log.key() != record.key => {
                    records::leave_out(record, "its key is not its own")
                }
                Ok(log) if self.contracts.is_too_early(&log) => {}
                Ok(log) => {
                    let (table, row) = self.row(&record.key, &log);
                    if table == 0 && !std::mem::replace(&mut self.has_warned, true) {
                        warn!(
                            "a log in block {} does not decode. {UNDECODED} has all such, and why",
                            log.height
                        );
                    }
                    rows[table].push(row);
                }
            }
        }
        rows
    }

    fn row(&self, key: &str, log: &Log) -> (usize, SqlRow) {
        let text = |value: &dyn ToString| SqlValue::Text(Some(value.to_string()));
        let common = [
            key.into(),
            Some(log.height).into(),
            SqlValue::Integer(Some(log.time)),
            log.tx_id.with_text(|id| id.into()),
            log.contract_id.with_text(|id| id.into()),
            Some(log.tx_index).into(),
            Some(log.index).into(),
            text(&log.status),
        ];
        let target = || {
            let logged =
                self.contracts.abi_at(log.contract_id, log.height)?.logged().get(&log.log_id.0)?;
            self.targets.get(&(logged.path.clone(), logged.of.as_ref().ok()?.shape))
        };
        match (self.contracts.decode(log), target()) {
            (Ok(event), Some(Destination { table, fields })) => {
                let (columns, value) = (&self.tables[*table].columns, event.value());
                let own = columns[COMMON.len()..].iter().map(|column| column.default.clone());
                let mut row: SqlRow = common.into_iter().chain(own).collect();
                for (place, field) in fields {
                    row[*place] = field.value_in(&value, columns[*place].kind);
                }
                (*table, row)
            }
            (failed, _) => {
                let data = log.data.as_ref().map(|data| const_hex::encode_prefixed(&data.0));
                let error = failed.err().map(|error| error.to_string());
                let own = [text(&log.log_id), SqlValue::Text(data), SqlValue::Text(error)];
                (0, common.into_iter().chain(own).collect())
            }
        }
    }
}
