//! A table's columns, from its stream's schemas. No IO.

use super::Error;
use super::rows::SqlValue;
use crate::schema::{FieldKind, Schema};
use crate::util::text::excerpt;

/// PostgreSQL cuts a name at 63 bytes, and an index's has the table's before it.
const MAX_NAME_BYTES: usize = 40;
/// SQLite allows 2,000, and a large number takes three there.
pub const MAX_COLUMNS: usize = 250;

/// It is no token of a key, but has an index, since it joins a spent coin to the row that made it.
pub const UTXO_ID: &str = "utxo_id";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnType {
    Integer,
    Boolean,
    /// An unsigned number of 64 bits or more.
    Number {
        digits: u8,
    },
    Text,
    Json,
}

impl ColumnType {
    pub const U64: Self = Self::Number { digits: 20 };
    fn of(field: &serde_json::Value) -> Self {
        match FieldKind::of(field) {
            FieldKind::Integer => Self::Integer,
            FieldKind::Boolean => Self::Boolean,
            FieldKind::Decimal => Self::U64,
            FieldKind::Text => Self::Text,
            FieldKind::Json => Self::Json,
        }
    }

    pub fn is_large_number(self) -> bool {
        matches!(self, Self::Number { .. })
    }
}

#[derive(Clone, Debug)]
pub struct SqlColumn {
    pub name: String,
    pub kind: ColumnType,
    /// For a record whose schema revision lacks the field.
    pub default: SqlValue,
    pub is_indexed: bool,
    /// For a large number, the name of the column with all its digits. PostgreSQL does not need it.
    pub digits: Option<String>,
}

impl SqlColumn {
    pub fn new(name: &str, kind: ColumnType, is_indexed: bool) -> Self {
        Self { name: name.into(), kind, default: SqlValue::null(kind), is_indexed, digits: None }
    }
}

/// Gives each large number its `NAME_text`. A field that is itself called so keeps its name, and the digits then
/// go to `NAME_text_2`.
pub fn name_digits(columns: &mut [SqlColumn]) {
    let taken: Vec<String> = columns.iter().map(|column| column.name.clone()).collect();
    for column in columns.iter_mut().filter(|column| column.kind.is_large_number()) {
        let is_taken = |name: &str| taken.iter().any(|taken| taken == name);
        column.digits = Some(numbered(&format!("{}_text", column.name), is_taken));
    }
}

/// The name, with a number after it if it is taken.
pub fn numbered(name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let others = (2u32..).map(|number| format!("{name}_{number}"));
    [name.to_owned()].into_iter().chain(others).find(|name| !is_taken(name)).unwrap_or_default()
}

/// `key`, and then every field that any schema revision has, so that no query breaks when one is removed.
#[derive(Clone, Debug)]
pub struct RecordColumns {
    pub all: Vec<SqlColumn>,
    pub revisions: Vec<u32>,
    /// For each token of [`place_of`], the position of its column and its position in a key.
    pub place: Vec<(usize, usize)>,
}

/// The tokens that say where in the chain a stream's record is. There are none if a schema has other keys than this
/// release knows.
pub fn place_of(stream: &str, schemas: &[Schema]) -> &'static [&'static str] {
    let tokens = crate::streams::named(stream).map_or(&[][..], |stream| stream.tokens);
    match stream {
        _ if schemas.iter().any(|schema| schema.key != tokens) => &[],
        "blocks" => &["height"],
        "transactions" => &["height", "tx_index"],
        "inputs" | "outputs" | "receipts" | "logs" => &["height", "tx_index", "index"],
        "utxos" => &["height", "tx_index", "event", "index"],
        "identifiers" => &["height", "tx_index", "kind", "id"],
        _ => &[],
    }
}

impl RecordColumns {
    pub fn of(stream: &str, schemas: &[Schema]) -> Result<Self, Error> {
        let mut all = vec![SqlColumn::new("key", ColumnType::Text, false)];
        for schema in schemas {
            let required = schema.value["required"].as_array().cloned().unwrap_or_default();
            let place = |name: &str| required.iter().position(|required| required == name);
            let mut fields: Vec<_> =
                schema.value["properties"].as_object().into_iter().flatten().collect();
            fields.sort_by_key(|(name, _)| place(name).unwrap_or(usize::MAX));
            for (name, field) in fields {
                // A name is the one thing from NATS that goes into a statement's text.
                let has_digits = |column: &SqlColumn| column.digits.as_ref() == Some(name);
                if !is_plain(name)
                    || name == "key"
                    || all.iter().any(has_digits)
                    || all.len() > MAX_COLUMNS
                {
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
                    let column =
                        SqlColumn::new(name, kind, schema.key.contains(name) || name == UTXO_ID);
                    all.push(SqlColumn {
                        default: default.unwrap_or(SqlValue::null(kind)),
                        ..column
                    });
                }
            }
            name_digits(&mut all);
        }
        let locate = |name: &&str| {
            let column = all.iter().position(|column| column.name == *name)?;
            Some((column, schemas.first()?.key.iter().position(|token| token == name)?))
        };
        let place = place_of(stream, schemas).iter().filter_map(locate).collect();
        Ok(Self { all, revisions: schemas.iter().map(|schema| schema.revision).collect(), place })
    }
}

fn is_plain(name: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_';
    (1..=MAX_NAME_BYTES).contains(&name.len()) && name.bytes().all(allowed)
}
