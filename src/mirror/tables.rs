//! The tables of one group, and how its records become their rows.

use std::sync::Arc;

use super::events::EventTables;
use super::records::RecordTable;
use super::rows::SqlRow;
use super::table::Table;
use super::{Error, TableGroup};
use crate::client::{Client, RawRecord};
use crate::values::Height;

pub enum Tables {
    Records(RecordTable),
    Events(Box<EventTables>),
}

/// Rows, with the tables as they were when the rows were made.
#[derive(Default)]
pub struct TableRows {
    pub tables: Arc<[Table]>,
    /// For each table, its rows.
    pub rows: Vec<Vec<SqlRow>>,
    /// Whether a record of a new schema revision may have added columns.
    pub has_new_columns: bool,
}

impl Tables {
    /// The group's tables as a new database would have them.
    pub async fn new(client: &Client, group: &TableGroup) -> Result<Self, Error> {
        Ok(match group {
            TableGroup::Events { contracts, .. } => {
                Self::Events(Box::new(EventTables::fresh(contracts)?))
            }
            _ => Self::Records(RecordTable::new(
                group.name(),
                &client.schemas(group.stream()).await?,
            )?),
        })
    }

    /// Also those of events that no ABI logs any more.
    pub fn names(&self) -> Vec<String> {
        match self {
            Self::Records(records) => vec![records.table.name.clone()],
            Self::Events(events) => events.names(),
        }
    }

    pub fn all(&self) -> Arc<[Table]> {
        match self {
            Self::Records(records) => [records.table.clone()].into(),
            Self::Events(events) => events.tables.clone(),
        }
    }

    pub async fn rows(
        &mut self,
        client: &Client,
        records: &[(Height, RawRecord)],
    ) -> Result<TableRows, Error> {
        let (rows, has_new_columns) = match self {
            Self::Events(events) => (events.rows(records), false),
            Self::Records(table) => {
                let (rows, has_new_columns) = table.rows(client, records).await?;
                (vec![rows], has_new_columns)
            }
        };
        Ok(TableRows { tables: self.all(), rows, has_new_columns })
    }
}
