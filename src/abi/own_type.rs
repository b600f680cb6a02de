//! Reads a decoded value as a DApp's own serde type.
//!
//! It differs from reading the JSON in three ways: a decimal string may fill an integer, an `Option`
//! inside another is an `Option` again, and a struct with no fields may fill a unit struct.

use serde::de::value::{MapAccessDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{Deserializer, Error as _, IntoDeserializer, Visitor};
use serde_json::{Error, Map, Value};

pub(super) struct OwnType {
    value: Value,
    is_inside_option: bool,
}

impl From<Value> for OwnType {
    fn from(value: Value) -> Self {
        Self { value, is_inside_option: false }
    }
}

impl IntoDeserializer<'_, Error> for OwnType {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

fn members(members: Map<String, Value>) -> impl Iterator<Item = (String, OwnType)> {
    members.into_iter().map(|(name, value)| (name, value.into()))
}

macro_rules! from_decimal_text {
    ($($method:ident => $visit:ident),*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            match &self.value {
                Value::String(text) => visitor.$visit(text.parse().map_err(Error::custom)?),
                _ => self.deserialize_any(visitor),
            }
        }
    )*};
}

impl<'de> Deserializer<'de> for OwnType {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            Value::Array(items) => {
                SeqDeserializer::new(items.into_iter().map(Self::from)).deserialize_any(visitor)
            }
            Value::Object(fields) => MapDeserializer::new(members(fields)).deserialize_any(visitor),
            scalar => scalar.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let value = match (self.value, self.is_inside_option) {
            (Value::Null, _) => return visitor.visit_none(),
            (value, false) => value,
            (Value::String(variant), true) if variant == "None" => return visitor.visit_none(),
            (Value::String(variant), true) if variant == "Some" => Value::Null,
            (mut other, true) => other.get_mut("Some").map(Value::take).unwrap_or(other),
        };
        visitor.visit_some(Self { value, is_inside_option: true })
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self.value {
            Value::Object(variant) => visitor
                .visit_enum(MapAccessDeserializer::new(MapDeserializer::new(members(variant)))),
            other => other.deserialize_enum(name, variants, visitor),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        match &self.value {
            Value::Object(fields) if fields.is_empty() => visitor.visit_unit(),
            _ => self.deserialize_any(visitor),
        }
    }

    from_decimal_text!(
        deserialize_u64 => visit_u64, deserialize_i64 => visit_i64, deserialize_f64 => visit_f64,
        deserialize_u128 => visit_u128, deserialize_i128 => visit_i128
    );

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 u8 u16 u32 f32 char str string bytes byte_buf unit seq tuple
        tuple_struct map struct identifier ignored_any
    }
}
