//! A record's field as a table holds it, with no JSON in between.

use serde::Serialize;

use super::{Hex, Id, U64};

pub enum FieldValue<'a> {
    Null,
    Integer(i64),
    Decimal(u64),
    /// It stands for its text: `0x` and hex digits.
    Hex(&'a [u8]),
    Text(&'a str),
    Json(Vec<u8>),
}

/// The type of a record's field. Unless it says otherwise, a table holds its JSON.
pub trait Field: Serialize {
    fn value(&self) -> FieldValue<'_> {
        serde_json::to_vec(self).map_or(FieldValue::Null, FieldValue::Json)
    }
}

macro_rules! fields {
    ($($type:ty: |$it:ident| $value:expr,)*) => {$(
        impl Field for $type {
            fn value(&self) -> FieldValue<'_> {
                let $it = self;
                $value
            }
        }
    )*};
}
fields! {
    u32: |it| FieldValue::Integer((*it).into()),
    i64: |it| FieldValue::Integer(*it),
    U64: |it| FieldValue::Decimal(it.0),
    Id: |it| FieldValue::Hex(&it.0),
    Hex: |it| FieldValue::Hex(&it.0),
    String: |it| FieldValue::Text(it),
}

impl<T: Field> Field for Option<T> {
    fn value(&self) -> FieldValue<'_> {
        self.as_ref().map_or(FieldValue::Null, T::value)
    }
}

impl<T: Serialize> Field for Vec<T> {}
