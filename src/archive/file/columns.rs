//! Turns a record into a row's cells, and cells into exactly the key and the bytes that it had. No IO.

use std::borrow::Cow;

use parquet::basic::{LogicalType, Repetition, Type as Physical};
use parquet::schema::types::{Type, TypePtr};
use serde::{Deserialize, Serialize};

use crate::schema::FieldKind;
use crate::streams::StreamDef;
use crate::util::json;
use crate::values::FieldValue;

/// Two more columns follow the fields. They are null unless the fields do not give back the key or the
/// value exactly, as with a record of another schema revision, or a stranger's.
const RAW_COLUMNS: [&str; 2] = ["raw_key", "raw"];

/// `DECIMAL(20,0)` takes this many bytes.
pub(super) const DECIMAL_BYTES: usize = 9;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct FileColumns {
    /// In the order of a record's JSON.
    pub fields: Vec<FileField>,
    /// The places of the fields that make up a key.
    pub key: Vec<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct FileField {
    pub name: String,
    pub kind: FieldKind,
    /// A record spells out its null. Other fields are left out when they have no value.
    is_required: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) enum ParquetCell<'a> {
    #[default]
    Null,
    Integer(i64),
    Decimal(u64),
    /// A string's text, or any other JSON as it is written.
    Bytes(Cow<'a, [u8]>),
}

impl FileColumns {
    pub fn of(stream: &StreamDef) -> Self {
        let schema = (stream.schema)().value;
        let field = |name: &&str| FileField {
            name: (*name).to_owned(),
            kind: FieldKind::of(&schema["properties"][name]),
            is_required: schema["required"]
                .as_array()
                .is_some_and(|all| all.iter().any(|required| required == name)),
        };
        let place = |token| stream.fields.iter().position(|field| field == token);
        Self {
            fields: stream.fields.iter().map(field).collect(),
            key: stream.tokens.iter().filter_map(place).collect(),
        }
    }

    /// The fields' and then the two raw ones.
    pub fn count(&self) -> usize {
        self.fields.len() + RAW_COLUMNS.len()
    }

    /// The place of the column for a key that the fields do not give.
    pub fn raw_key(&self) -> usize {
        self.fields.len()
    }

    pub fn parquet_schema(&self) -> parquet::errors::Result<TypePtr> {
        let column = |name, physical| {
            Type::primitive_type_builder(name, physical).with_repetition(Repetition::OPTIONAL)
        };
        let fields = self.fields.iter().map(|FileField { name, kind, .. }| match kind {
            FieldKind::Integer => column(name, Physical::INT64),
            FieldKind::Decimal => column(name, Physical::FIXED_LEN_BYTE_ARRAY)
                .with_length(DECIMAL_BYTES as i32)
                .with_logical_type(Some(LogicalType::decimal(0, 20)))
                .with_precision(20)
                .with_scale(0),
            _ => column(name, Physical::BYTE_ARRAY).with_logical_type(Some(LogicalType::String)),
        });
        let all = fields.chain(RAW_COLUMNS.map(|name| column(name, Physical::BYTE_ARRAY)));
        let all = all.map(|column| column.build().map(TypePtr::new)).collect::<Result<_, _>>()?;
        Type::group_type_builder("record").with_fields(all).build().map(TypePtr::new)
    }

    /// A cell for each column. `scratch` is only to save an allocation.
    pub fn split<'a>(
        &self,
        key: &'a str,
        value: &'a [u8],
        scratch: &mut Vec<u8>,
    ) -> Vec<ParquetCell<'a>> {
        let mut cells = vec![ParquetCell::Null; self.count()];
        if let Ok(text) = str::from_utf8(value) {
            // What cannot be read stays null, and the value goes into `raw`.
            let fields = &self.fields;
            let take = |at: usize, json| {
                cells[at] = ParquetCell::parse(fields[at].kind, json).unwrap_or_default()
            };
            let _ = json::take_fields(text, fields.len(), |at| &fields[at].name, take);
        }
        let raw = self.raw_key();
        scratch.clear();
        self.write_key(|at| cells[at].as_ref(), scratch);
        let key_bytes = scratch.len();
        self.write_value(|at| cells[at].as_ref(), scratch);
        for (at, exact, written) in
            [(raw, key.as_bytes(), &scratch[..key_bytes]), (raw + 1, value, &scratch[key_bytes..])]
        {
            if exact != written {
                cells[at] = ParquetCell::Bytes(exact.into());
            }
        }
        cells
    }

    /// How many bytes the key and the JSON of a record with these values have together.
    pub fn record_bytes(&self, values: &[FieldValue<'_>]) -> usize {
        let digits = |number: u64| number.checked_ilog10().unwrap_or(0) as usize + 1;
        // The length of a value's text, and that of the quotes around it.
        let lengths = |value: &FieldValue<'_>| match value {
            FieldValue::Null => None,
            FieldValue::Integer(it) => Some((usize::from(*it < 0) + digits(it.unsigned_abs()), 0)),
            FieldValue::Decimal(number) => Some((digits(*number), 2)),
            FieldValue::Hex(bytes) => Some((2 + 2 * bytes.len(), 2)),
            FieldValue::Text(text) => Some((text.len(), 2)),
            FieldValue::Json(json) => Some((json.len(), 0)),
        };
        let tokens = self.key.iter().map(|at| 1 + lengths(&values[*at]).map_or(1, |it| it.0));
        let fields = self.fields.iter().zip(values).filter_map(|(field, value)| {
            let (text, quotes) = lengths(value).or(field.is_required.then_some((4, 0)))?;
            Some(field.name.len() + r#","":"#.len() + text + quotes)
        });
        // The key has one dot fewer than tokens, and the JSON has its closing brace.
        tokens.chain(fields).sum()
    }

    pub fn write_key<'a>(&self, cell: impl Fn(usize) -> ParquetCell<'a>, out: &mut Vec<u8>) {
        if let ParquetCell::Bytes(raw) = cell(self.raw_key()) {
            return out.extend_from_slice(&raw);
        }
        for (token, at) in self.key.iter().enumerate() {
            out.extend((token > 0).then_some(b'.'));
            cell(*at).write_token(out);
        }
    }

    pub fn write_value<'a>(&self, cell: impl Fn(usize) -> ParquetCell<'a>, out: &mut Vec<u8>) {
        if let ParquetCell::Bytes(raw) = cell(self.raw_key() + 1) {
            return out.extend_from_slice(&raw);
        }
        let mut before = b'{';
        for (at, field) in self.fields.iter().enumerate() {
            let cell = cell(at);
            let is_null = matches!(cell, ParquetCell::Null);
            if is_null && !field.is_required {
                continue;
            }
            out.extend_from_slice(&[std::mem::replace(&mut before, b','), b'"']);
            out.extend_from_slice(field.name.as_bytes());
            out.extend_from_slice(b"\":");
            let quote = (!is_null && matches!(field.kind, FieldKind::Decimal | FieldKind::Text))
                .then_some(b'"');
            out.extend(quote);
            cell.write(b"null", out);
            out.extend(quote);
        }
        out.push(b'}');
    }
}

impl<'a> ParquetCell<'a> {
    fn parse(kind: FieldKind, json: &'a str) -> Option<Self> {
        Some(match kind {
            _ if json == "null" => Self::Null,
            FieldKind::Integer => Self::Integer(json.parse().ok()?),
            FieldKind::Decimal => Self::Decimal(json::text_of(json)?.parse().ok()?),
            FieldKind::Text => Self::Bytes(match json::text_of(json)? {
                Cow::Borrowed(text) => text.as_bytes().into(),
                Cow::Owned(text) => text.into_bytes().into(),
            }),
            FieldKind::Boolean | FieldKind::Json => Self::Bytes(json.as_bytes().into()),
        })
    }

    fn as_ref(&self) -> ParquetCell<'_> {
        match self {
            Self::Bytes(bytes) => ParquetCell::Bytes(Cow::Borrowed(bytes)),
            other => other.clone(),
        }
    }

    pub fn write_token(&self, out: &mut Vec<u8>) {
        self.write(b"_", out);
    }

    fn write(&self, null: &[u8], out: &mut Vec<u8>) {
        let mut digits = itoa::Buffer::new();
        out.extend_from_slice(match self {
            Self::Null => null,
            Self::Integer(number) => digits.format(*number).as_bytes(),
            Self::Decimal(number) => digits.format(*number).as_bytes(),
            Self::Bytes(bytes) => bytes,
        });
    }
}
