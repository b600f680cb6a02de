//! `fuelcast_fills`: what a table lacks at heights that its cursor has passed, because more is wanted now.
//!
//! A fill only adds rows, and the cursor stands still meanwhile. Whatever changes in the stream during a fill
//! is therefore news to the cursor, whose correction replaces those heights whole. So a fill needs no cursor.

use super::rows::SqlValue;
use super::{Database, Error};
use crate::layout::Pattern;
use crate::values::{Height, HeightRange};

const TABLE: &str = "fuelcast_fills";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fill {
    /// The keys that may be missing. `None` for all that is wanted.
    pub keys: Option<Pattern>,
    /// Whose keys those are, where the rows are the transactions of other streams' records.
    pub stream: Option<&'static str>,
    /// Those that are left.
    pub heights: HeightRange,
}

impl Fill {
    /// Over all heights.
    pub fn of(keys: Option<Pattern>) -> Self {
        Self { keys, stream: None, heights: HeightRange::new(0, Height::MAX) }
    }

    pub fn keys_text(&self) -> Option<String> {
        let stream = self.stream.map_or(String::new(), |stream| format!("{stream} "));
        self.keys.as_ref().map(|keys| format!("{stream}{keys}"))
    }
}

/// A stream's fills. They are done from the last to the first.
#[derive(Default)]
pub struct Fills(pub Vec<Fill>);

impl Fills {
    pub async fn read(database: &mut Database, stream: &str) -> Result<Self, Error> {
        if database.columns_of(TABLE).await?.is_empty() {
            return Ok(Self::default());
        }
        let select = format!(
            "SELECT key_filter, CAST(from_height AS TEXT), CAST(to_height AS TEXT) FROM {TABLE} \
             WHERE stream = $1 ORDER BY place"
        );
        let parse = |row: Vec<String>| {
            let [keys, from, to] = &row[..] else { return None };
            let heights = HeightRange::new(from.parse().ok()?, to.parse().ok()?);
            let (stream, keys) = match keys.split_once(' ') {
                Some((stream, keys)) => (Some(crate::streams::named(stream)?.name), keys),
                None => (None, &**keys),
            };
            Some(Fill { keys: (!keys.is_empty()).then(|| Pattern::from(keys)), stream, heights })
        };
        let rows = database.query(&select, [stream.into()]).await?;
        let fills = rows.into_iter().map(parse).collect::<Option<_>>();
        fills.map(Self).ok_or_else(|| Error::unusable(format!("a row of {TABLE} is damaged")))
    }

    pub async fn save(&self, database: &mut Database, stream: &str) -> Result<(), Error> {
        let create = format!(
            "CREATE TABLE IF NOT EXISTS {TABLE} (stream TEXT NOT NULL, place BIGINT NOT NULL, key_filter TEXT, \
             from_height BIGINT NOT NULL, to_height BIGINT NOT NULL, PRIMARY KEY (stream, place))"
        );
        database.execute(&create, []).await?;
        database
            .execute(&format!("DELETE FROM {TABLE} WHERE stream = $1"), [stream.into()])
            .await?;
        for (place, fill) in (1..).zip(&self.0) {
            let keys = SqlValue::Text(fill.keys_text());
            let cells = [stream.into(), SqlValue::Integer(Some(place)), keys];
            let insert = format!("INSERT INTO {TABLE} VALUES ($1, $2, $3, $4, $5)");
            database
                .execute(&insert, cells.into_iter().chain(SqlValue::bounds(fill.heights)))
                .await?;
        }
        Ok(())
    }

    /// The last one is done below `next`, and is dropped if that is all of it.
    pub fn advance(&mut self, next: Height) -> Option<FillProgress> {
        let place = self.0.len().try_into().ok()?;
        let heights = &mut self.0.last_mut()?.heights;
        heights.from = heights.from.max(next);
        let left = heights.non_empty();
        self.0.pop_if(|_| left.is_none());
        Some(FillProgress { place, left })
    }

    /// The lowest height that is not whole.
    pub fn first(&self) -> Option<Height> {
        self.0.iter().map(|fill| fill.heights.from).min()
    }
}

/// The heights that are left of one fill.
pub struct FillProgress {
    place: i64,
    left: Option<HeightRange>,
}

impl FillProgress {
    pub async fn save(&self, database: &mut Database, stream: &str) -> Result<(), Error> {
        let statement = match self.left {
            Some(_) => {
                format!("UPDATE {TABLE} SET from_height = $3 WHERE stream = $1 AND place = $2")
            }
            None => format!("DELETE FROM {TABLE} WHERE stream = $1 AND place = $2"),
        };
        let from = self.left.map(|left| Some(left.from).into());
        let values = [stream.into(), SqlValue::Integer(Some(self.place))].into_iter().chain(from);
        database.execute(&statement, values).await.map(drop)
    }
}
