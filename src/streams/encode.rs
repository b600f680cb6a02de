//! Turns typed records into the keys and bytes that are stored.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde_json::Value;
use serde_json::value::RawValue;

use super::{Record, schema_of};
use crate::chain::{Block, NotUnderstood};
use crate::layout::{MAX_VALUE_BYTES, Overflow};
use crate::schema::Schema;
use crate::values::{FieldValue, Id};

/// How a record type is made from a block.
pub trait Derive: Record {
    /// Emits the block's records in chain order. The result may depend on nothing but the block.
    fn derive(block: &Block, emit: &mut dyn FnMut(Self)) -> Result<(), NotUnderstood>;
}

/// A stream as the engine sees it: a name, and a function from a block to records.
#[derive(Clone, Copy, Debug)]
pub struct StreamDef {
    pub name: &'static str,
    /// The fields that make up a key.
    pub tokens: &'static [&'static str],
    /// All fields, in the order of a record's JSON.
    pub fields: &'static [&'static str],
    pub order: super::ChainOrder,
    /// Text as a token is spelt in keys. The error says what is allowed.
    pub spell_token: fn(&str, &str) -> Result<String, String>,
    pub encode: fn(&Block) -> Result<Vec<Encoded>, NotUnderstood>,
    /// The same records for a table, which has no use for their JSON.
    pub rows: fn(&Block, &mut TakeRow<'_>) -> Result<(), NotUnderstood>,
    /// A value of this schema revision as it is stored under a key, with its fields in the stream's own order.
    pub encode_value: fn(String, Value) -> serde_json::Result<Encoded>,
    pub revision: u32,
    pub schema: fn() -> Schema,
}

impl StreamDef {
    pub const fn of<R: Derive>() -> Self {
        Self {
            name: R::STREAM,
            tokens: R::TOKENS,
            fields: R::FIELDS,
            order: R::ORDER,
            spell_token: R::spell_token,
            encode: encode_block::<R>,
            rows: rows::<R>,
            encode_value: |key, value| {
                encode(key, &serde_json::from_value::<R>(value)?, &mut Vec::new())
            },
            revision: R::REVISION,
            schema: schema_of::<R>,
        }
    }
}

/// A record on its way into a table.
pub enum Row<'a> {
    /// A value for each of the stream's fields. Its JSON spells each text as it is.
    Values(&'a [FieldValue<'a>]),
    Stored {
        key: &'a str,
        value: &'a [u8],
    },
}

pub type TakeRow<'a> = dyn FnMut(Row<'_>) + 'a;

/// A record as it is stored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Encoded {
    pub key: String,
    pub value: Bytes,
    /// The whole value, when `value` only points to it.
    pub object: Option<Object>,
}

impl Encoded {
    /// Its key and its whole value, as the archive holds it.
    pub fn into_whole(self) -> (String, Bytes) {
        (self.key, self.object.map_or(self.value, |object| object.bytes))
    }
}

/// An oversized value, bound for the object store.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Object {
    pub name: String,
    pub bytes: Bytes,
}

fn encode_block<R: Derive>(block: &Block) -> Result<Vec<Encoded>, NotUnderstood> {
    let (mut records, mut scratch, mut failure) = (Vec::new(), Vec::new(), None);
    R::derive(block, &mut |record| match encode(record.key(), &record, &mut scratch) {
        Ok(encoded) => records.push(encoded),
        Err(error) => failure = Some(error),
    })?;
    failure.map_or(Ok(records), |error| {
        Err(NotUnderstood::new(block.height, format!("a record has no JSON: {error}")))
    })
}

fn rows<R: Derive>(block: &Block, take: &mut TakeRow<'_>) -> Result<(), NotUnderstood> {
    let is_escaped = |byte| matches!(byte, ..b' ' | b'"' | b'\\');
    let has_escapes =
        |value: &FieldValue| matches!(value, FieldValue::Text(it) if it.bytes().any(is_escaped));
    R::derive(block, &mut |record| {
        record.with_values(|values| match values.is_empty() || values.iter().any(has_escapes) {
            false => take(Row::Values(values)),
            true => {
                let value = serde_json::to_vec(&record).unwrap_or_default();
                take(Row::Stored { key: &record.key(), value: &value })
            }
        })
    })
}

/// `scratch` is reused, so that each value costs one allocation of its exact size.
fn encode<R: Record>(
    key: String,
    record: &R,
    scratch: &mut Vec<u8>,
) -> serde_json::Result<Encoded> {
    scratch.clear();
    scratch.reserve(2048);
    serde_json::to_writer(&mut *scratch, record)?;
    if scratch.len() <= MAX_VALUE_BYTES {
        return Ok(Encoded { key, value: Bytes::copy_from_slice(scratch), object: None });
    }

    let whole = std::mem::take(scratch);
    let overflow = Overflow::new(R::STREAM, &key, whole.len() as u64, Id::sha256(&[&whole]));
    let pointer = serde_json::value::to_raw_value(&overflow)?;
    let mut fields: BTreeMap<&str, &RawValue> = serde_json::from_slice(&whole)?;
    fields.retain(|name, _| {
        ["schema", "block_id", "time", "status"].contains(name) || R::TOKENS.contains(name)
    });
    fields.insert("overflow", &pointer);
    let value = serde_json::to_vec(&fields)?.into();
    Ok(Encoded { key, value, object: Some(Object { name: overflow.object, bytes: whole.into() }) })
}
