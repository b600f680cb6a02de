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
    /// The names of columns that only this kind of database uses for itself.
    #[serde(skip)]
    pub reserved: &'static [&'static str],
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
    /// The place of the ABI of all other contracts.
    #[serde(default)]
    others: Option<usize>,
}

/// By log id, the type's name with paths, and its shape.
type Decodable = BTreeMap<u64, (String, Id)>;

/// Logs that are treated differently now.
#[derive(Debug, PartialEq, Eq)]
pub struct AbiChange {
    pub contracts: Loggers,
    pub heights: HeightRange,
    /// `None` for all, since the contract was not wanted there, or no longer is.
    pub log_ids: Option<BTreeSet<u64>>,
    /// The types that they were decoded as.
    pub former_types: Vec<String>,
    /// Whether they have an ABI now.
    pub are_wanted: bool,
}

/// The contracts that a change concerns.
#[derive(Debug, PartialEq, Eq)]
pub enum Loggers {
    One(Id),
    AllBut(Vec<Id>),
}

impl Loggers {
    pub fn one(&self) -> Option<Id> {
        if let Self::One(id) = self { Some(*id) } else { None }
    }

    /// The SQL condition for their rows at the heights from `$1` to `$2`.
    pub fn condition(&self) -> String {
        let heights = r#""height" BETWEEN $1 AND $2"#;
        match self {
            Self::One(id) => format!(r#"{heights} AND "contract_id" = '{id}'"#),
            Self::AllBut(ids) if ids.is_empty() => heights.into(),
            Self::AllBut(ids) => {
                let ids: Vec<String> = ids.iter().map(|id| format!("'{id}'")).collect();
                format!(r#"{heights} AND "contract_id" NOT IN ({})"#, ids.join(", "))
            }
        }
    }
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
        database.identify_rows_whole(TABLE).await?;
        database.execute(&format!("DELETE FROM {TABLE}"), []).await?;
        database
            .execute(&format!("INSERT INTO {TABLE} VALUES ($1)"), [(*text).into()])
            .await
            .map(drop)
    }
}

fn decodable(abi: &Abi) -> Decodable {
    let logged = abi.logged().iter();
    logged
        .filter_map(|(id, it)| Some((*id, (it.path.to_string(), it.of.as_ref().ok()?.shape))))
        .collect()
}

impl StoredAbis {
    /// `given`, and each stored contract that it lacks, as far as its ABIs decode all that the contract's did.
    pub fn with_removed(&self, given: &Contracts) -> Contracts {
        let abis: Vec<_> = given.abis().into_iter().map(|abi| (abi, decodable(abi))).collect();
        let successor = |stored: &Decodable| {
            let able = abis
                .iter()
                .filter(|(_, own)| stored.iter().all(|(id, it)| own.get(id) == Some(it)));
            able.min_by_key(|(_, own)| own.len()).map(|(abi, _)| *abi)
        };
        let successors: Vec<Option<&Abi>> = self.abis.iter().map(successor).collect();
        let mut all = given.clone();
        for (id, stored) in
            self.contracts.iter().filter(|(id, _)| given.abi_at(**id, Height::MAX).is_none())
        {
            let each =
                stored.iter().map(|(from, place)| Some((*from, (*successors.get(*place)?)?)));
            for (from, abi) in each.collect::<Option<Vec<_>>>().unwrap_or_default() {
                all = all.with_from(*id, abi, from);
            }
        }
        all
    }

    pub fn of(contracts: &Contracts) -> Self {
        let abis = contracts.abis();
        let places: BTreeMap<usize, usize> =
            abis.iter().map(|abi| abi.identity()).zip(0..).collect();
        let by_place = |abis: &BTreeMap<Height, Abi>| {
            abis.iter().map(|(from, abi)| (*from, places[&abi.identity()])).collect()
        };
        Self {
            abis: abis.iter().copied().map(decodable).collect(),
            contracts: contracts.listed().iter().map(|(id, abis)| (*id, by_place(abis))).collect(),
            others: contracts.others().map(|abi| places[&abi.identity()]),
        }
    }

    /// `None` stands for a contract that is not listed.
    fn at(&self, contract: Option<Id>, height: Height) -> Option<&Decodable> {
        self.abis.get(match contract.and_then(|id| self.contracts.get(&id)) {
            Some(abis) => *abis.range(..=height).next_back()?.1,
            None => self.others?,
        })
    }

    pub fn changes_to(&self, new: &Self) -> Vec<AbiChange> {
        let mut starts = BTreeMap::<Id, BTreeSet<Height>>::new();
        for (contract, abis) in self.contracts.iter().chain(&new.contracts) {
            starts.entry(*contract).or_insert([0].into()).extend(abis.keys());
        }
        let mut changes = Vec::new();
        for (contract, starts) in &starts {
            let ends = starts.iter().skip(1).map(|next| next - 1).chain([Height::MAX]);
            for heights in starts.iter().zip(ends).map(|(from, to)| HeightRange::new(*from, to)) {
                changes.extend(self.change_to(new, Loggers::One(*contract), heights));
            }
        }
        let others = Loggers::AllBut(starts.into_keys().collect());
        changes.extend(self.change_to(new, others, HeightRange::new(0, Height::MAX)));
        changes
    }

    fn change_to(&self, new: &Self, contracts: Loggers, heights: HeightRange) -> Option<AbiChange> {
        let [old, new] = [self, new].map(|abis| abis.at(contracts.one(), heights.from));
        let differs = |id: &&u64| old.and_then(|it| it.get(id)) != new.and_then(|it| it.get(id));
        let ids = old.into_iter().chain(new).flat_map(BTreeMap::keys).filter(differs);
        let ids: BTreeSet<u64> = ids.copied().collect();
        let former_types = ids.iter().filter_map(|id| Some(old?.get(id)?.0.clone())).collect();
        let (log_ids, are_wanted) = (old.and(new).map(|_| ids), new.is_some());
        (old != new).then_some(AbiChange { contracts, heights, log_ids, former_types, are_wanted })
    }
}
