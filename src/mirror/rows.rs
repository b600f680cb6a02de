//! Turns a record into the values that are bound. What a database would refuse is caught here. No IO.

use serde_json::Value;

use super::columns::{ColumnType, RecordColumns};
use crate::client::RawRecord;
use crate::util::json;
use crate::values::{Height, HeightRange};

/// PostgreSQL cannot index much more than twice this.
const MAX_INDEXED_BYTES: usize = 1024;

/// A parameter. Even a null has a type, which PostgreSQL needs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum SqlValue {
    Integer(Option<i64>),
    Text(Option<String>),
}

/// A cell for each column.
pub type SqlRow = Vec<SqlValue>;

impl From<&str> for SqlValue {
    fn from(text: &str) -> Self {
        Self::Text(Some(text.to_owned()))
    }
}

impl From<Option<u32>> for SqlValue {
    fn from(number: Option<u32>) -> Self {
        Self::Integer(number.map(i64::from))
    }
}

impl SqlValue {
    pub fn null(kind: ColumnType) -> Self {
        match kind {
            ColumnType::Integer | ColumnType::Boolean => Self::Integer(None),

            ColumnType::Number { .. } | ColumnType::Text | ColumnType::Json => Self::Text(None),
        }
    }

    pub fn text(text: Option<&str>) -> Self {
        Self::Text(text.map(|text| without_nul(text.into())))
    }

    pub fn json(value: Value) -> Self {
        Self::Text((!value.is_null()).then(|| storable(value).to_string()))
    }

    /// In Unix seconds.
    pub fn now() -> Self {
        let since = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self::Integer(Some(since.as_secs().try_into().unwrap_or(i64::MAX)))
    }

    pub fn bounds(heights: HeightRange) -> [Self; 2] {
        [Some(heights.from).into(), Some(heights.to).into()]
    }

    fn is_spelt(&self, token: &str) -> bool {
        match self {
            Self::Integer(Some(number)) => itoa::Buffer::new().format(*number) == token,
            Self::Text(Some(text)) => text == token,
            Self::Integer(None) | Self::Text(None) => false,
        }
    }

    /// `None` if the JSON is not of that kind.
    pub fn parse(kind: ColumnType, json: &str) -> Option<Self> {
        let text = || json::text_of(json).map(String::from);
        let is_decimal = |text: &String| {
            (1..=20).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit())
        };
        Some(match kind {
            _ if json == "null" => Self::null(kind),
            ColumnType::Integer => Self::Integer(Some(json.parse().ok()?)),
            ColumnType::Boolean => Self::Integer(Some(json.parse::<bool>().ok()?.into())),
            ColumnType::Number { .. } => Self::Text(Some(text().filter(is_decimal)?)),
            ColumnType::Text => Self::Text(Some(without_nul(text()?))),
            ColumnType::Json => Self::json(serde_json::from_str(json).ok()?),
        })
    }
}

/// PostgreSQL's text cannot hold it.
fn without_nul(text: String) -> String {
    if memchr::memchr(0, text.as_bytes()).is_some() { text.replace('\0', "\u{fffd}") } else { text }
}

fn storable(value: Value) -> Value {
    match value {
        Value::String(text) => without_nul(text).into(),
        Value::Array(items) => items.into_iter().map(storable).collect(),
        Value::Object(fields) => {
            fields.into_iter().map(|(name, value)| (without_nul(name), storable(value))).collect()
        }
        scalar => scalar,
    }
}

impl RecordColumns {
    /// The record's schema revision and its row. The error says why it is no record.
    pub fn row(&self, height: Height, record: &RawRecord) -> Result<(u32, SqlRow), String> {
        let text = str::from_utf8(&record.value).map_err(|error| error.to_string())?;
        let (columns, mut fields) = (&self.all, vec![None; self.all.len()]);
        let take = |at: usize, json| fields[at] = Some(json);
        json::take_fields(text, columns.len(), |at| &columns[at].name, take)
            .map_err(|error| error.to_string())?;
        let number = |name| {
            fields[columns.iter().position(|column| column.name == name)?]?.parse::<u32>().ok()
        };
        let revision = number("schema").ok_or("it names no revision")?;
        // A correction finds its rows by this.
        if number("height") != Some(height) {
            return Err("its height is not its key's".into());
        }
        if record.key.len() > MAX_INDEXED_BYTES || record.key.contains('\0') {
            return Err("no record has such a key".into());
        }
        let mut row = Vec::with_capacity(self.all.len());
        row.push(SqlValue::from(&*record.key));
        for (column, json) in columns.iter().zip(fields).skip(1) {
            let cell = match json {
                Some(json) if column.is_indexed && json.len() > MAX_INDEXED_BYTES => None,
                Some(json) => SqlValue::parse(column.kind, json),
                None => Some(column.default.clone()),
            };
            row.push(cell.ok_or_else(|| format!("its {} does not fit the schema", column.name))?);
        }
        // The primary key may be made of these columns, and it must keep a key from appearing twice.
        for (column, position) in &self.place {
            if !record.key.split('.').nth(*position).is_some_and(|it| row[*column].is_spelt(it)) {
                return Err(format!("its {} is not its key's", self.all[*column].name));
            }
        }
        Ok((revision, row))
    }
}
