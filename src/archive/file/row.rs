//! Gives serde a row's cells as the record's JSON would have them. No IO.

use std::borrow::Cow;

use serde::de::value::{MapAccessDeserializer, StrDeserializer};
use serde::de::{DeserializeOwned, DeserializeSeed, Deserializer, Error as _, MapAccess, Visitor};
use serde_json::{Error, Result};

use super::chunk::DecodedColumn;
use super::columns::{FileField, ParquetCell};
use crate::schema::FieldKind;

pub(super) type FieldColumn = (FileField, DecodedColumn);

pub(super) fn read<R: DeserializeOwned>(fields: &[FieldColumn], row: usize) -> Result<R> {
    R::deserialize(MapAccessDeserializer::new(Row { fields, row }))
}

/// A row's fields that are not read yet. Serde's own `MapDeserializer` copies each cell, which takes twice as long.
struct Row<'a> {
    fields: &'a [FieldColumn],
    row: usize,
}

impl<'de> MapAccess<'de> for Row<'de> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>> {
        while let [(field, column), rest @ ..] = self.fields {
            if column.has_value_at(self.row) {
                return seed.deserialize(StrDeserializer::new(&field.name)).map(Some);
            }
            self.fields = rest;
        }
        Ok(None)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value> {
        let field =
            self.fields.split_off_first().ok_or_else(|| Error::custom("no field is left"))?;
        seed.deserialize(Cell(field, self.row))
    }
}

struct Cell<'a>(&'a FieldColumn, usize);

fn text(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(Error::custom)
}

impl<'de> Deserializer<'de> for Cell<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let Self((field, column), row) = self;
        match column.cell(row) {
            ParquetCell::Integer(number) => visitor.visit_i64(number),
            ParquetCell::Decimal(number) => visitor.visit_str(itoa::Buffer::new().format(number)),
            ParquetCell::Bytes(Cow::Borrowed(bytes)) => match field.kind {
                FieldKind::Text => visitor.visit_str(text(bytes)?),
                _ => serde_json::Deserializer::from_str(text(bytes)?).deserialize_any(visitor),
            },
            _ => Err(Error::custom("the row has no such value")),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_some(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        let Self((_, column), row) = self;
        match column.cell(row) {
            ParquetCell::Bytes(name) => visitor.visit_enum(StrDeserializer::new(text(&name)?)),
            _ => Err(Error::custom("a kind is text")),
        }
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit unit_struct
        newtype_struct seq tuple tuple_struct map struct identifier ignored_any
    }
}
