//! `fuelcast_events`: which table and column holds what, and by which ABIs the rows were decoded.
//!
//! A name stays for as long as it is in use or has rows, whatever ABIs come later.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::fields::EventField;
use crate::abi::{Abi, Contracts};
use crate::mirror::{Database, Error};
use crate::values::{Height, HeightRange, Id};

const TABLE: &str = "fuelcast_events";

#[derive(Default, Serialize, Deserialize)]
pub struct EventLayout {
    /// By the type's name with paths.
    pub tables: BTreeMap<String, TableLayout>,
    pub decoding: StoredAbis,
}

#[derive(Serialize, Deserialize)]
pub struct TableLayout {
    pub name: String,
    /// Those that follow the common ones, each with its name.
    pub columns: Vec<(String, EventField)>,
}

/// All that decides which row a log becomes.
#[derive(Default, Serialize, Deserialize)]
pub struct StoredAbis {
    abis: Vec<Decodable>,
    /// From each height on, the place of an ABI.
    contracts: BTreeMap<Id, BTreeMap<Height, usize>>,
}

/// By log id, the type's name with paths, and its shape.
type Decodable = BTreeMap<u64, (String, Id)>;

/// Logs of one contract that are treated differently now.
#[derive(Debug, PartialEq, Eq)]
pub struct AbiChange {
    pub contract: Id,
    pub heights: HeightRange,
    /// `None` for all, since the contract was not wanted there, or no longer is.
    pub log_ids: Option<BTreeSet<u64>>,
    /// The types that they were decoded as.
    pub former_types: Vec<String>,
}

impl EventLayout {
    pub async fn read(database: &mut Database) -> Result<Self, Error> {
        if database.columns_of(TABLE).await?.is_empty() {
            return Ok(Self::default());
        }
        let text =
            database.query(&format!("SELECT layout FROM {TABLE}"), []).await?.concat().concat();
        // Its names go into statements.
        let is_sound = |layout: &Self| {
            let names = layout
                .tables
                .values()
                .flat_map(|table| table.columns.iter().map(|(name, _)| name).chain([&table.name]));
            names.into_iter().all(|name| !name.contains(['"', '\0']))
        };
        serde_json::from_str(&text).ok().filter(is_sound).ok_or_else(|| {
            Error::unusable(format!(
                "{TABLE} is damaged. To start over, drop it and the events' tables"
            ))
        })
    }

    /// Frees the names that a wrong ABI took and never put a row under. `in_use` gives the fields that a type
    /// has now, if it is still logged. Returns the tables that are to be dropped for that.
    pub fn release_unused(
        &mut self,
        empty: &BTreeSet<String>,
        in_use: impl Fn(&str) -> Option<Vec<EventField>>,
    ) -> Vec<String> {
        let mut outdated = Vec::new();
        self.tables.retain(|path, TableLayout { name, columns }| {
            let fields = in_use(path);
            let are_used =
                |fields: &Vec<EventField>| columns.iter().all(|(_, it)| fields.contains(it));
            if empty.contains(path) && !fields.as_ref().is_some_and(are_used) {
                outdated.push(name.clone());
                columns.clear();
            }
            fields.is_some() || !empty.contains(path)
        });
        outdated
    }

    pub async fn save(&self, database: &mut Database) -> Result<(), Error> {
        let text =
            serde_json::to_string(self).map_err(|error| Error::unusable(error.to_string()))?;
        database
            .execute(&format!("CREATE TABLE IF NOT EXISTS {TABLE} (layout TEXT NOT NULL)"), [])
            .await?;
        database.execute(&format!("DELETE FROM {TABLE}"), []).await?;
        database
            .execute(&format!("INSERT INTO {TABLE} VALUES ($1)"), [(*text).into()])
            .await
            .map(drop)
    }
}

impl StoredAbis {
    pub fn of(contracts: &Contracts) -> Self {
        let abis = contracts.abis();
        let places: BTreeMap<usize, usize> =
            abis.iter().map(|abi| abi.identity()).zip(0..).collect();
        let decodable = |abi: &&Abi| -> Decodable {
            let logged = abi.logged().iter();
            logged
                .filter_map(|(id, it)| {
                    Some((*id, (it.path.to_string(), it.of.as_ref().ok()?.shape)))
                })
                .collect()
        };
        let by_place = |abis: &BTreeMap<Height, Abi>| {
            abis.iter().map(|(from, abi)| (*from, places[&abi.identity()])).collect()
        };
        Self {
            abis: abis.iter().map(decodable).collect(),
            contracts: contracts.listed().iter().map(|(id, abis)| (*id, by_place(abis))).collect(),
        }
    }

    fn at(&self, contract: &Id, height: Height) -> Option<&Decodable> {
        self.abis.get(*self.contracts.get(contract)?.range(..=height).next_back()?.1)
    }

    pub fn changes_to(&self, new: &Self) -> Vec<AbiChange> {
        let mut starts = BTreeMap::<Id, BTreeSet<Height>>::new();
        for (contract, abis) in self.contracts.iter().chain(&new.contracts) {
            starts.entry(*contract).or_default().extend(abis.keys());
        }
        let mut changes = Vec::new();
        for (contract, starts) in starts {
            let ends = starts.iter().skip(1).map(|next| next - 1).chain([Height::MAX]);
            for heights in starts.iter().zip(ends).map(|(from, to)| HeightRange::new(*from, to)) {
                let (old, new) =
                    (self.at(&contract, heights.from), new.at(&contract, heights.from));
                let differs =
                    |id: &&u64| old.and_then(|it| it.get(id)) != new.and_then(|it| it.get(id));
                let ids = old.into_iter().chain(new).flat_map(BTreeMap::keys).filter(differs);
                let ids: BTreeSet<u64> = ids.copied().collect();
                let former = ids.iter().filter_map(|id| Some(old?.get(id)?.0.clone()));
                let former_types = former.collect();
                if old != new {
                    let log_ids = old.and(new).map(|_| ids);
                    changes.push(AbiChange { contract, heights, log_ids, former_types });
                }
            }
        }
        changes
    }
}
