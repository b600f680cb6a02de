//! Takes a JSON object apart without parsing its values.

use std::fmt;

use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;

/// Gives `take` the JSON of each field that is among `count` wanted ones, with its place among them. It is quickest if
/// the fields come in that order. A name that has an escape is an error.
pub fn take_fields<'a, 'n>(
    object: &'a str,
    count: usize,
    name_at: impl Fn(usize) -> &'n str,
    mut take: impl FnMut(usize, &'a str),
) -> serde_json::Result<()> {
    let (mut reader, mut next) = (serde_json::Deserializer::from_str(object), 0);
    reader.deserialize_map(EachField(|name, json| {
        if let Some(at) = (next..count).chain(0..next).find(|at| name_at(*at) == name) {
            take(at, json);
            next = at + 1;
        }
    }))?;
    reader.end()
}

struct EachField<F>(F);

impl<'a, F: FnMut(&'a str, &'a str)> Visitor<'a> for EachField<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> Result<(), M::Error> {
        while let Some((name, json)) = map.next_entry::<&str, &RawValue>()? {
            (self.0)(name, json.get());
        }
        Ok(())
    }
}

/// The text of a valid JSON value, if that is a string.
pub fn text_of(json: &str) -> Option<std::borrow::Cow<'_, str>> {
    match memchr::memchr(b'\\', json.as_bytes()) {
        Some(_) => serde_json::from_str::<String>(json).ok().map(Into::into),
        None => json.strip_prefix('"')?.strip_suffix('"').map(Into::into),
    }
}
