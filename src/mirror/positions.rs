//! `fuelcast_positions`: for each table, where it comes from, how far it is complete, and its cursor.

use super::columns::ColumnType;
use super::rows::SqlValue;
use super::{Database, Error, TableGroup};
use crate::layout::{ApiVersion, Cursor};
use crate::schema::Schema;
use crate::util::text::excerpt;
use crate::values::Height;

const TABLE: &str = "fuelcast_positions";

/// A release refuses a higher one than it knows.
const FORMAT: u32 = 1;

#[derive(Clone)]
pub struct StoredPosition {
    pub stream: String,
    pub pattern: String,
    pub version: ApiVersion,
    /// The highest schema revision whose fields the table has.
    pub revision: u32,
    pub cursor: Cursor,
}

impl StoredPosition {
    pub fn new(stream: &str, pattern: &str, version: ApiVersion, cursor: Cursor) -> Self {
        Self { stream: stream.into(), pattern: pattern.into(), version, revision: 0, cursor }
    }

    pub async fn create_table(database: &mut Database) -> Result<(), Error> {
        let chain_id = database.type_of(ColumnType::Decimal);
        let statement = format!(
            "CREATE TABLE IF NOT EXISTS {TABLE} (stream TEXT PRIMARY KEY, first_height BIGINT NOT NULL, \
             complete_height BIGINT, updated_at BIGINT NOT NULL, chain_id {chain_id} NOT NULL, \
             api_version TEXT NOT NULL, key_filter TEXT NOT NULL, revision BIGINT NOT NULL, \
             format BIGINT NOT NULL, cursor TEXT NOT NULL)"
        );
        database.execute(&statement, []).await.map(drop)
    }

    pub async fn read_all(database: &mut Database) -> Result<Vec<Self>, Error> {
        if database.columns_of(TABLE).await?.is_empty() {
            return Ok(Vec::new());
        }
        if !database
            .query(&format!("SELECT stream FROM {TABLE} WHERE format > {FORMAT}"), [])
            .await?
            .is_empty()
        {
            return Err(Error::unusable("a newer fuelcast has written it. Use that release"));
        }
        let select = format!(
            "SELECT stream, key_filter, api_version, CAST(revision AS TEXT), cursor FROM {TABLE}"
        );
        let parse = |row: &Vec<String>| {
            let [stream, pattern, version, revision, cursor] = &row[..] else { return None };
            let position = Self::new(
                stream,
                pattern,
                version.parse().ok()?,
                serde_json::from_str(cursor).ok()?,
            );
            Some(Self { revision: revision.parse().ok()?, ..position })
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

    /// With `replaces`, only if that is still the stored cursor, so that two writers can never interleave.
    pub async fn save(
        &self,
        database: &mut Database,
        replaces: Option<&Cursor>,
        complete_height: Option<Height>,
    ) -> Result<(), Error> {
        let json = |cursor| {
            serde_json::to_string(cursor).map_err(|error| Error::unusable(error.to_string()))
        };
        let now =
            std::time::UNIX_EPOCH.elapsed().ok().and_then(|since| since.as_secs().try_into().ok());
        let mut values = vec![
            SqlValue::from(&*self.stream),
            complete_height.into(),
            SqlValue::Integer(now.or(Some(0))),
            Some(self.revision).into(),
            SqlValue::Text(Some(json(&self.cursor)?)),
            Some(self.cursor.first_height()).into(),
        ];
        let statement = if let Some(before) = replaces {
            values.push(SqlValue::Text(Some(json(before)?)));
            format!(
                "UPDATE {TABLE} SET complete_height = $2, updated_at = $3, revision = $4, cursor = $5, first_height = $6 \
                 WHERE stream = $1 AND cursor = $7"
            )
        } else {
            database
                .execute(
                    &format!("DELETE FROM {TABLE} WHERE stream = $1"),
                    [SqlValue::from(&*self.stream)],
                )
                .await?;
            values.extend(
                [&self.cursor.chain_id().to_string(), &self.version.to_string(), &self.pattern]
                    .map(|text| SqlValue::from(&**text)),
            );
            format!(
                "INSERT INTO {TABLE} (stream, complete_height, updated_at, revision, cursor, first_height, chain_id, \
                 api_version, key_filter, format) VALUES ($1, $2, $3, $4, $5, $6, {}, $8, $9, {FORMAT})",
                database.converted("$7", ColumnType::Decimal)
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
