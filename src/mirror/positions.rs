//! `fuelcast_positions`: for each table, where it comes from, how far it is complete, and its cursor.

use std::sync::Arc;

use super::columns::ColumnType;
use super::rows::SqlValue;
use super::{Database, Error, TableGroup};
use crate::layout::{ApiVersion, Cursor};
use crate::schema::Schema;
use crate::util::text::excerpt;
use crate::values::Height;

const TABLE: &str = "fuelcast_positions";

/// A release refuses a higher one than it knows. Releases up to 0.1.1 wrote 1.
const FORMAT: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TableState {
    /// It is level with all other tables in this state.
    Following,
    /// It is new, reads what a wider request has added, or is behind the other tables.
    Filling,
    /// It lacks the right rows of a correction.
    Correcting,
}

impl TableState {
    fn name(self) -> &'static str {
        match self {
            Self::Following => "following",
            Self::Filling => "filling",
            Self::Correcting => "correcting",
        }
    }
}

#[derive(Clone)]
pub struct StoredPosition {
    pub stream: String,
    pub pattern: Arc<str>,
    pub version: ApiVersion,
    /// The highest schema revision whose fields the table has.
    pub revision: u32,
    pub cursor: Cursor,
    pub complete_height: Option<Height>,
    pub state: TableState,
    /// The stream that has long held back its new blocks.
    pub waits_for: Option<&'static str>,
    /// Whether it was read in an older format, so that its tables have to be upgraded.
    pub is_outdated: bool,
}

impl StoredPosition {
    pub fn new(stream: &str, pattern: &str, version: ApiVersion, cursor: Cursor) -> Self {
        Self {
            stream: stream.into(),
            pattern: pattern.into(),
            version,
            revision: 0,
            cursor,
            complete_height: None,
            state: TableState::Filling,
            waits_for: None,
            is_outdated: false,
        }
    }

    /// Makes the table, or adds the columns that an older format lacks.
    pub async fn create_table(database: &mut Database) -> Result<(), Error> {
        let chain_id = if database.is_sqlite() { "TEXT" } else { "NUMERIC(20)" };
        let statement = format!(
            "CREATE TABLE IF NOT EXISTS {TABLE} (stream TEXT PRIMARY KEY, first_height BIGINT NOT NULL, \
             complete_height BIGINT, updated_at BIGINT NOT NULL, chain_id {chain_id} NOT NULL, \
             api_version TEXT NOT NULL, key_filter TEXT NOT NULL, revision BIGINT NOT NULL, \
             format BIGINT NOT NULL, cursor TEXT NOT NULL)"
        );
        database.execute(&statement, []).await?;
        let present = database.types_of(TABLE).await?;
        for column in ["state", "waits_for"].into_iter().filter(|it| !present.contains_key(*it)) {
            database.execute(&format!("ALTER TABLE {TABLE} ADD COLUMN {column} TEXT"), []).await?;
        }
        Ok(())
    }

    pub async fn read_all(database: &mut Database) -> Result<Vec<Self>, Error> {
        let present = database.types_of(TABLE).await?;
        if present.is_empty() {
            return Ok(Vec::new());
        }
        if !database
            .query(&format!("SELECT stream FROM {TABLE} WHERE format > {FORMAT}"), [])
            .await?
            .is_empty()
        {
            return Err(Error::unusable("a newer fuelcast has written it. Use that release"));
        }
        let state = if present.contains_key("state") { "state" } else { "''" };
        let select = format!(
            "SELECT stream, key_filter, api_version, CAST(revision AS TEXT), cursor, CAST(format AS TEXT), {state} \
             FROM {TABLE}"
        );
        let parse = |row: &Vec<String>| {
            let [stream, pattern, version, revision, cursor, format, state] = &row[..] else {
                return None;
            };
            let (version, cursor) = (version.parse().ok()?, serde_json::from_str(cursor).ok()?);
            let behind = [TableState::Filling, TableState::Correcting];
            Some(Self {
                revision: revision.parse().ok()?,
                state: behind
                    .into_iter()
                    .find(|it| it.name() == state)
                    .unwrap_or(TableState::Following),
                is_outdated: format.parse::<u32>().ok()? < FORMAT,
                ..Self::new(stream, pattern, version, cursor)
            })
        };
        let damaged = |row: &Vec<String>| {
            let stream = excerpt(row.first().map_or("", String::as_str));
            Error::unusable(format!(
                "the row of {stream} in {TABLE} is damaged. To start over, delete it and drop its tables"
            ))
        };
        database
            .query(&select, [])
            .await?
            .iter()
            .map(|row| parse(row).ok_or_else(|| damaged(row)))
            .collect()
    }

    /// Marks every table as left out of this run, so that none claims to be level with those that go on. A table that
    /// is behind keeps its state, which says where it goes on.
    pub async fn mark_all_idle(database: &mut Database) -> Result<(), Error> {
        let update = format!(
            "UPDATE {TABLE} SET state = 'idle', waits_for = NULL WHERE state IS NULL OR state = $1"
        );
        database.execute(&update, [TableState::Following.name().into()]).await.map(drop)
    }

    /// With `replaces`, only if that is still the stored cursor, so that two writers can never interleave.
    pub async fn save(
        &self,
        database: &mut Database,
        replaces: Option<&Cursor>,
    ) -> Result<(), Error> {
        let json = |cursor| {
            serde_json::to_string(cursor).map_err(|error| Error::unusable(error.to_string()))
        };
        let mut values = vec![
            SqlValue::from(&*self.stream),
            self.complete_height.into(),
            SqlValue::now(),
            Some(self.revision).into(),
            SqlValue::Text(Some(json(&self.cursor)?)),
            Some(self.cursor.first_height()).into(),
            self.state.name().into(),
            SqlValue::text(self.waits_for),
        ];
        let statement = if let Some(before) = replaces {
            values.push(SqlValue::Text(Some(json(before)?)));
            format!(
                "UPDATE {TABLE} SET complete_height = $2, updated_at = $3, revision = $4, cursor = $5, first_height = $6, \
                 state = $7, waits_for = $8 WHERE stream = $1 AND cursor = $9"
            )
        } else {
            database
                .execute(
                    &format!("DELETE FROM {TABLE} WHERE stream = $1"),
                    [SqlValue::from(&*self.stream)],
                )
                .await?;
            values.extend(
                [&*self.cursor.chain_id().to_string(), &self.version.to_string(), &self.pattern]
                    .map(SqlValue::from),
            );
            format!(
                "INSERT INTO {TABLE} (stream, complete_height, updated_at, revision, cursor, first_height, state, \
                 waits_for, chain_id, api_version, key_filter, format) \
                 VALUES ($1, $2, $3, $4, $5, $6, $7, $8, {}, $10, $11, {FORMAT})",
                database.converted("$9", ColumnType::U64)
            )
        };
        match database.execute(&statement, values).await? {
            1 => Ok(()),
            _ => Err(Error::Away(
                format!("something else has changed the position of {}", self.stream).into(),
            )),
        }
    }

    /// A table of an older API version can move to this one.
    pub fn check_source(&self, version: ApiVersion, chain_id: u64) -> Result<(), Error> {
        if self.version <= version && self.cursor.chain_id() == chain_id {
            return Ok(());
        }
        Err(Error::unusable(format!(
            "its tables hold chain {} in API version {}, and the streams are chain {chain_id} in API version {version}. \
             Give those a database of their own",
            self.cursor.chain_id(),
            self.version
        )))
    }

    /// A column that was dropped would come back empty.
    pub fn check_columns(&self, schemas: &[Schema], present: &[String]) -> Result<(), Error> {
        let known = schemas.iter().filter(|schema| schema.revision == self.revision);
        let mut fields = known
            .filter_map(|schema| schema.value["properties"].as_object())
            .flat_map(|fields| fields.keys());
        fields
            .find(|name| !present.contains(name))
            .map_or(Ok(()), |name| Err(Error::lost_column(&self.stream, name)))
    }

    pub fn refusal(&self, why: &str) -> Error {
        Error::unusable(match &*self.stream {
            TableGroup::EVENTS => {
                format!("each table of events {why}. To start over, drop them all")
            }
            table => format!("its table {table} {why}. To start it over, drop the table"),
        })
    }
}
