//! A subscription's events as lines for people.

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::Value;

use super::decoding::Decoding;
use crate::abi::Decoded;
use crate::client::{Error, Event, RawRecord};
use crate::layout::{Correction, height_of};
use crate::streams;
use crate::streams::records::{Log, Record};
use crate::util::text::{excerpt, printable};

const WORTH_SHOWING: [&str; 6] =
    ["amount", "total_fee", "reason", "len", "transactions_count", "producer"];

pub fn line(
    event: &Event<RawRecord>,
    names_stream: bool,
    decoding: Option<&Decoding>,
) -> Result<String, Error> {
    Ok(match event {
        Event::Progress(height) => format!("-- all is delivered up to {height}"),
        Event::Correction(Correction { from, to, reason }) => {
            format!("!! drop {from} to {to}; the right records follow ({})", printable(reason))
        }
        Event::Record(record) => {
            let stream =
                if names_stream { format!("{:<12} ", record.stream) } else { String::new() };
            format!("{:<9} {stream}{}", height_of(&record.key), words(record, decoding)?.join(" "))
        }
    })
}

fn words(record: &RawRecord, decoding: Option<&Decoding>) -> Result<Vec<String>, Error> {
    let mut value: Value = record.parse()?;
    if let Some((reason, stored)) =
        decoding.and_then(|it| it.reason.as_deref()).zip(value.get_mut("reason"))
    {
        *stored = reason.into();
    }
    let field = |name: &&str| {
        let value = value.get(name).filter(|value| !value.is_null())?;
        Some(format!("{name}={}", short(value)))
    };
    let event =
        decoding.and_then(|it| it.decoded.as_ref()).filter(|_| *record.stream == *Log::STREAM);
    if let Some(event) = event {
        let status = if value["status"] == "success" { &[][..] } else { &["status"] };
        let origin = ["contract_id", "tx_id"].iter().chain(status).filter_map(field);
        return Ok(vec![event_words(event), format!(" ({})", Vec::from_iter(origin).join(" "))]);
    }
    let tokens = streams::named(&record.stream).map_or(&[][..], |stream| stream.tokens);
    let identity: &[&str] = if tokens.len() == 1 { &["block_id", "time"] } else { &[] };
    let names = tokens.iter().skip(1).chain(identity).chain(&WORTH_SHOWING);
    let error = decoding.and_then(|it| it.decode_error.as_ref());
    Ok(names.filter_map(field).chain(error.map(|why| format!(" (not decoded: {why})"))).collect())
}

fn event_words(event: &Decoded) -> String {
    let fields = serde_json::Deserializer::from_str(event.json()).deserialize_map(InOrder);
    let words = fields.unwrap_or_else(|_| vec![short(&event.value())]);
    format!("{} {}", excerpt(event.name()), words.join(" "))
}

/// An object's fields as `name=value`, in the ABI's order, which a [`Value`] would lose.
struct InOrder;

impl<'de> Visitor<'de> for InOrder {
    type Value = Vec<String>;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Self::Value, A::Error> {
        let mut words = Vec::new();
        while let Some((name, value)) = fields.next_entry::<String, Value>()? {
            words.push(format!("{}={}", excerpt(&name), short(&value)));
        }
        Ok(words)
    }
}

/// An id is cut to its two ends.
fn short(value: &Value) -> String {
    match value {
        Value::String(id) if id.len() == 66 && id.is_ascii() && id.starts_with("0x") => {
            printable(&format!("{}…{}", &id[..8], &id[62..]))
        }
        Value::String(text) => excerpt(text),
        Value::Array(items) => {
            excerpt(&format!("[{}]", Vec::from_iter(items.iter().map(short)).join(",")))
        }
        Value::Object(fields) => {
            let fields = fields.iter().map(|(name, value)| format!("{name}:{}", short(value)));
            excerpt(&format!("{{{}}}", Vec::from_iter(fields).join(",")))
        }
        other => other.to_string(),
    }
}
