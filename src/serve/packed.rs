//! Packs a batch's records into one event, for a subscriber that asks for `records=packed`. No IO.
//!
//! Neighbours have most fields in common, and parsing those again is most of what a record costs a JavaScript client. So
//! the event is `{"event": "records", "rows": […]}`, where a row is either a record's usual event or
//! `[base, key, mask, …values]`. That is a record like the one in row `base`, but with these values for the fields
//! whose bit is set in `mask`. A list or an object is always among them, so that no two records share one.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use serde_json::value::RawValue;

use super::lines::record_line;
use crate::client::{Error, RawRecord};

/// A mask then stays a small integer in JavaScript.
const MAX_FIELDS: usize = 30;
/// Receipts have the most kinds of record, each with other fields.
const MAX_BASES: usize = 32;

#[derive(Default)]
pub struct PackedRecords {
    text: String,
    rows: usize,
    /// The last record of each stream and list of fields, the newest first.
    bases: Vec<Base>,
    /// Only to save an allocation.
    fields: Vec<Field>,
}

struct Base {
    row: usize,
    stream: Arc<str>,
    value: Bytes,
    fields: Vec<Field>,
}

/// Where `"name":value` lies in a record, and where its value starts.
#[derive(Clone, Copy)]
struct Field {
    start: usize,
    value: usize,
    end: usize,
}

impl Field {
    fn value(self) -> Range<usize> {
        self.value..self.end
    }
}

impl PackedRecords {
    pub fn bytes(&self) -> usize {
        self.text.len()
    }

    /// Fails, and adds nothing, if the value is no JSON.
    pub fn add(&mut self, record: &RawRecord, names_stream: bool) -> Result<(), Error> {
        let (value, fields) = (&record.value, &mut self.fields);
        let mut alike =
            self.bases.iter().enumerate().filter(|(_, base)| base.stream == record.stream);
        let found = alike.find_map(|(at, base)| Some((at, base.changes_to(value, fields)?)));
        let whole =
            if found.is_none() { record_line(record, names_stream)? } else { String::new() };
        self.text.push_str(if self.rows == 0 { r#"{"event":"records","rows":["# } else { "," });
        if let Some((at, mask)) = found {
            let (base, mut digits) = (&mut self.bases[at], itoa::Buffer::new());
            self.text.extend(["[", digits.format(base.row), ","]);
            match is_plain(record.key.as_bytes()) {
                true => self.text.extend(["\"", &record.key, "\""]),
                false => self.text.push_str(&serde_json::json!(record.key).to_string()),
            }
            self.text.extend([",", digits.format(mask)]);
            for (_, field) in fields.iter().enumerate().filter(|(bit, _)| mask >> bit & 1 == 1) {
                self.text.extend([",", str::from_utf8(&value[field.value()]).unwrap_or("null")]);
            }
            self.text.push(']');
            (base.row, base.value) = (self.rows, value.clone());
            std::mem::swap(&mut base.fields, fields);
            self.bases[..=at].rotate_right(1);
        } else {
            self.text.push_str(&whole);
            if let Some(fields) = fields_of(value) {
                let (stream, value) = (record.stream.clone(), value.clone());
                self.bases.truncate(MAX_BASES - 1);
                self.bases.insert(0, Base { row: self.rows, stream, value, fields });
            }
        }
        self.rows += 1;
        Ok(())
    }

    /// The event, if it has any record. The next record begins a new one.
    pub fn take(&mut self) -> Option<String> {
        (self.rows > 0).then(|| std::mem::take(self).text + "]}")
    }
}

impl Base {
    /// The mask of the fields in which `json` differs, if it is an object with the same fields. Those go into `fields`.
    fn changes_to(&self, json: &[u8], fields: &mut Vec<Field>) -> Option<u32> {
        let (mut mask, mut end) = (0, 0);
        fields.clear();
        for (bit, own) in self.fields.iter().enumerate() {
            let start =
                (*json.get(end)? == if bit == 0 { b'{' } else { b',' }).then_some(end + 1)?;
            let (rest, value) = (&json[start..], start + own.value - own.start);
            let is_same = rest
                .strip_prefix(&self.value[own.start..own.end])
                .is_some_and(|after| matches!(after.first(), Some(b',' | b'}')))
                && !matches!(self.value[own.value], b'[' | b'{');
            end = if is_same {
                start + own.end - own.start
            } else {
                mask |= 1 << bit;
                value + length_of_value(rest.strip_prefix(&self.value[own.start..own.value])?)?
            };
            fields.push(Field { start, value, end });
        }
        (&json[end..] == b"}").then_some(mask)
    }
}

/// `None` unless `json` is an object with no spaces, whose names JavaScript keeps as they are and in their order.
fn fields_of(json: &[u8]) -> Option<Vec<Field>> {
    let (mut fields, mut end) = (Vec::<Field>::new(), 0);
    while *json.get(end)? == if fields.is_empty() { b'{' } else { b',' } {
        let rest = json[end + 1..].strip_prefix(b"\"")?;
        let name = rest.iter().position(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_')?;
        let (start, value) = (end + 1, end + 1 + name + br#""":"#.len());
        let is_new = |field: &Field| json[field.start..field.value] != json[start..value];
        let is_name = rest[0].is_ascii_alphabetic() && rest[name..].starts_with(b"\":");
        if !(is_name && fields.len() < MAX_FIELDS && fields.iter().all(is_new)) {
            return None;
        }
        end = value + length_of_value(&json[value..])?;
        fields.push(Field { start, value, end });
    }
    (&json[end..] == b"}" && !fields.is_empty()).then_some(fields)
}

/// How long the value is that `json` starts with. `None` if it is no JSON, or would not stay on one line.
fn length_of_value(json: &[u8]) -> Option<usize> {
    if let Some(text) = json.strip_prefix(b"\"")
        && let Some(length) = memchr::memchr(b'"', text).filter(|end| is_plain(&text[..*end]))
    {
        return Some(length + 2);
    }
    let mut values = serde_json::Deserializer::from_slice(json).into_iter::<&RawValue>();
    let value = values.next()?.ok()?.get();
    (value.len() == values.byte_offset() && !value.contains(['\n', '\r'])).then_some(value.len())
}

/// Whether it stands for itself between quotes. With no early exit, the loop takes many bytes at a time.
fn is_plain(text: &[u8]) -> bool {
    let is_plain = |byte: &u8| (b' '..=b'~').contains(byte) & (*byte != b'"') & (*byte != b'\\');
    text.iter().fold(true, |all, byte| all & is_plain(byte))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    fn record(key: &str, value: &str) -> RawRecord {
        RawRecord::new(key, value.to_owned())
    }

    #[test]
    fn a_record_has_only_what_differs_from_the_last_with_its_fields() {
        let mut packed = PackedRecords::default();
        for (key, value) in [
            ("1.a", r#"{"height":1,"id":"x","list":[]}"#),
            ("1.b", r#"{"height":1}"#),
            ("12.a", r#"{"height":12,"id":"x","list":[]}"#),
            ("12.\"", r#"{"height":12,"id":"\n","list":null}"#),
        ] {
            packed.add(&record(key, value), false).unwrap();
        }
        assert!(packed.add(&record("13", r#"{"height":01}"#), false).is_err());
        let event: Value = serde_json::from_str(&packed.take().unwrap()).unwrap();
        let rows = [json!([0, "12.a", 0b101, 12, []]), json!([2, "12.\"", 0b110, "\n", null])];
        assert_eq!(event["rows"].as_array().unwrap()[2..], rows);
        assert_eq!(packed.take(), None);
    }

    proptest! {
        #![proptest_config(crate::util::property_config())]

        #[test]
        fn any_values_come_back_as_they_would_one_by_one(values in prop::collection::vec(
            r#"\{"a":(1|12|1e|"x"|"x\\"y"|"é"|\[1\]|\[\n\]| 1|null|"x)(,"(b|a|0)":(1|"x"|\{\}))?(\}|\}|\}|\} |\}\}|)|\[\]|\{\}|"#,
            1..12,
        )) {
            let (mut packed, mut expected) = (PackedRecords::default(), Vec::new());
            for value in &values {
                let parsed = serde_json::from_str::<Value>(value).ok();
                prop_assert_eq!(packed.add(&record("1", value), false).is_ok(), parsed.is_some());
                expected.extend(parsed);
            }
            let text = packed.take().unwrap_or(r#"{"rows":[]}"#.into());
            let (event, mut found): (Value, Vec<Value>) = (serde_json::from_str(&text).unwrap(), Vec::new());
            for row in event["rows"].as_array().unwrap() {
                let Some([base, _, mask, changes @ ..]) = row.as_array().map(Vec::as_slice) else {
                    found.push(row["value"].clone());
                    continue;
                };
                // The only names that can be packed here are in the order of the alphabet, as `Value` has them.
                let mut value = found[base.as_u64().unwrap() as usize].clone();
                let fields = value.as_object_mut().unwrap().values_mut().enumerate();
                let changed = fields.filter(|(bit, _)| mask.as_u64().unwrap() >> bit & 1 == 1);
                changed.zip(changes).for_each(|((_, field), change)| *field = change.clone());
                found.push(value);
            }
            prop_assert_eq!((found, text.contains('\n')), (expected, false));
        }
    }
}
