//! `fuelcast schema show`.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::app::Deployment;
use crate::cli::output;
use crate::layout::{Applied, SchemaHistory};
use crate::reader::stored;
use crate::schema::{Comparison, Schema};
use crate::streams::StreamDef;
use crate::util::dates;
use crate::util::text::printable;
use crate::values::KINDS_KEYWORD;

pub fn own(streams: &[StreamDef], as_json: bool) -> anyhow::Result<()> {
    let schemas: BTreeMap<&str, Schema> =
        streams.iter().map(|stream| (stream.name, (stream.schema)())).collect();
    output::report(as_json, &schemas, || {
        let described = streams.iter().map(|stream| described(stream.name, &schemas[stream.name]));
        described.collect::<Vec<_>>().join("\n")
    })
}

fn described(stream: &str, schema: &Schema) -> String {
    let required = schema.value["required"].as_array().cloned().unwrap_or_default();
    let mut fields: Vec<_> = schema.value["properties"].as_object().into_iter().flatten().collect();
    // The required ones are listed in the order of the record.
    let place = |name: &str| required.iter().position(|required| required == name);
    fields.sort_by_key(|(name, _)| place(name).unwrap_or(usize::MAX));
    let row = |(name, field): (&String, &Value)| {
        let absence = match place(name) {
            None => ", optional",
            Some(_) if field["type"].as_array().is_some() => " or null",
            Some(_) => "",
        };
        let kinds = field[KINDS_KEYWORD].as_array().map(|kinds| {
            format!(
                " One of {}.",
                kinds.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(", ")
            )
        });
        let meaning = field["description"].as_str().unwrap_or_default().replace('\n', " ");
        [name.clone(), type_of(field) + absence, meaning + &kinds.unwrap_or_default()]
    };
    let table = output::table(["field", "type", "meaning"], fields.into_iter().map(row));
    format!(
        "{stream}, revision {}, key {}\n  {}",
        schema.revision,
        schema.key.join("."),
        table.join("  ")
    )
}

fn type_of(field: &Value) -> String {
    match (field["type"].as_str().or(field["type"][0].as_str()), field["pattern"].as_str()) {
        (Some("array"), _) => format!("list of {}", type_of(&field["items"])),
        (_, Some(pattern)) if pattern.contains("{64}") => "id".into(),
        (_, Some(pattern)) if pattern.starts_with("^0x") => "hex".into(),
        (_, Some(_)) => "decimal string".into(),
        (name, None) => name.unwrap_or("any").into(),
    }
}

pub async fn registered(
    deployment: &Deployment,
    streams: &[StreamDef],
    as_json: bool,
) -> anyhow::Result<()> {
    let mut histories = BTreeMap::new();
    for stream in streams {
        histories.insert(stream.name, stored::schemas(&*deployment.store(stream)).await?.1);
    }
    histories.retain(|_, history| !history.revisions.is_empty());
    if histories.is_empty() {
        return Err(deployment.nothing_published("*"));
    }
    output::report(as_json, &histories, || {
        histories
            .iter()
            .flat_map(|(name, history)| told(name, history))
            .map(|line| printable(&line) + "\n")
            .collect()
    })
}

fn told(stream: &str, history: &SchemaHistory) -> Vec<String> {
    let (mut lines, mut before) = (vec![stream.to_owned()], None);
    for schema in history.schemas() {
        let what = match before.replace(schema) {
            Some(before) => Comparison::of(before, schema).changes.join("; "),
            None => format!("key {}", schema.key.join(".")),
        };
        lines.push(format!("  revision {}: {what}", schema.revision));
        for Applied { from_block, from_sequence, release, since, .. } in
            history.applied.iter().filter(|applied| applied.revision == schema.revision)
        {
            lines.push(format!("    written from block {from_block}, sequence {from_sequence}, by release {release} since {}", dates::shown(*since)));
        }
    }
    lines
}
