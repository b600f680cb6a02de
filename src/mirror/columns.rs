//! A table's columns, from its stream's schemas. No IO.

use super::Error;
use super::rows::SqlValue;
use crate::schema::{FieldKind, Schema};
use crate::util::text::excerpt;

/// PostgreSQL cuts a name at 63 bytes, and an index's has the table's before it.
const MAX_NAME_BYTES: usize = 40;
/// With the rows of one statement, within the parameters that SQLite allows.
pub const MAX_COLUMNS: usize = 250;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnType {
    Integer,
    Boolean,
    /// A record's unsigned 64-bit number, which SQLite keeps as text.
    Decimal,
    /// An event's unsigned number, which SQLite keeps as an integer if it fits one and else as text.
    Number {
        digits: u8,
    },
    Text,
    Json,
}

impl ColumnType {
    fn of(field: &serde_json::Value) -> Self {
        match FieldKind::of(field) {
            FieldKind::Integer => Self::Integer,
            FieldKind::Boolean => Self::Boolean,
            FieldKind::Decimal => Self::Decimal,
            FieldKind::Text => Self::Text,
            FieldKind::Json => Self::Json,
        }
    }

    pub fn is_large_number(self) -> bool {
        matches!(self, Self::Decimal | Self::Number { .. })
    }
}

#[derive(Clone, Debug)]
pub struct SqlColumn {
    pub name: String,
    pub kind: ColumnType,
    /// For a record whose schema revision lacks the field.
    pub default: SqlValue,
    pub is_indexed: bool,
}

/// `key`, and then every field that any schema revision has, so that no query breaks when one is removed.
#[derive(Clone, Debug)]
pub struct RecordColumns {
    pub all: Vec<SqlColumn>,
    pub revisions: Vec<u32>,
}

impl RecordColumns {
    pub fn of(schemas: &[Schema]) -> Result<Self, Error> {
        let key = SqlColumn {
            name: "key".into(),
            kind: ColumnType::Text,
            default: SqlValue::Text(None),
            is_indexed: false,
        };
        let mut all = vec![key];
        for schema in schemas {
            let required = schema.value["required"].as_array().cloned().unwrap_or_default();
            let place = |name: &str| required.iter().position(|required| required == name);
            let mut fields: Vec<_> =
                schema.value["properties"].as_object().into_iter().flatten().collect();
            fields.sort_by_key(|(name, _)| place(name).unwrap_or(usize::MAX));
            for (name, field) in fields {
                // A name is the one thing from NATS that goes into a statement's text.
                if !is_plain(name) || name == "key" || all.len() > MAX_COLUMNS {
                    return Err(Error::unusable(format!(
                        "the field {} of revision {} cannot be a column",
                        excerpt(name),
                        schema.revision
                    )));
                }
                if all.iter().all(|column| column.name != *name) {
                    let (kind, default) = (
                        ColumnType::of(field),
                        field.get("default").filter(|_| place(name).is_some()),
                    );
                    let default =
                        default.and_then(|default| SqlValue::parse(kind, &default.to_string()));
                    all.push(SqlColumn {
                        name: name.clone(),
                        kind,
                        default: default.unwrap_or(SqlValue::null(kind)),
                        is_indexed: schema.key.contains(name),
                    });
                }
            }
        }
        Ok(Self { all, revisions: schemas.iter().map(|schema| schema.revision).collect() })
    }
}

fn is_plain(name: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_';
    (1..=MAX_NAME_BYTES).contains(&name.len()) && name.bytes().all(allowed)
}
