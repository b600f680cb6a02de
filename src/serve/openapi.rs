//! The OpenAPI document, made of the routes, the streams' schemas and the types of the answers.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::answers::{ActivityPage, Beginning, RecordPage};
use super::examples;
use super::lines::Line;
use super::problem::Problem;
use super::routes::{self, Parameter, Route};
use crate::client::{Query, TransactionParts};
use crate::layout::ApiVersion;
use crate::streams::records::Block;
use crate::streams::{self, StreamDef};
use crate::values::{Height, KINDS_KEYWORD};

const PROBLEMS: [(u16, &str); 5] = [
    (400, "A bad request"),
    (404, "It does not exist in the heights that were searched, or nothing is published"),
    (410, "The height is no longer held, or the API version is retired"),
    (429, "Past a limit. With `Retry-After`, the same request may be answered later"),
    (503, "The heights are being corrected or backfilled, or NATS is away. It has `Retry-After`"),
];

/// A parameter: its name, its description and its schema.
type Described = (String, String, Value);

pub fn document(version: ApiVersion) -> Value {
    let mut types = SchemaSettings::draft2020_12()
        .for_serialize()
        .with(|settings| settings.definitions_path = "/components/schemas".into())
        .into_generator();
    let path = |route: Route| {
        (format!("{}/{}", routes::prefix(version), route.path()), operations(route, &mut types))
    };
    let paths: Map<String, Value> = Route::all().map(path).collect();
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "fuelcast",
            "version": version.to_string(),
            "description": "The Fuel blockchain's records, in pages and as subscriptions. The examples are of `fuelcast dev`.",
            "license": { "name": "Apache-2.0", "identifier": "Apache-2.0" },
        },
        "paths": paths,
        "components": { "schemas": types.take_definitions(true) },
    })
}

fn operations(route: Route, types: &mut SchemaGenerator) -> Value {
    let (summary, responses) = (summary(route), responses(route, types));
    let described: Vec<Described> =
        route.parameters().iter().map(|it| parameter(*it)).chain(filters(route)).collect();
    let is_required = |name: &str| name == Parameter::Streams.name();
    let in_query = described.iter().map(|(name, description, schema)| {
        let parameter = json!({
            "in": "query", "name": name, "description": description, "schema": schema,
            "required": is_required(name), "explode": false,
        });
        with_example(parameter, examples::of_parameter(name))
    });
    let in_path = match route {
        Route::Block => Some(("height", height())),
        Route::Transaction | Route::Activity => Some(("id", id())),
        _ => None,
    };
    let in_path = in_path.map(
        |(name, schema)| json!({ "in": "path", "name": name, "required": true, "schema": schema, "example": examples::in_path(route) }),
    );
    let in_header = matches!(route, Route::Subscribe).then(|| {
        json!({ "in": "header", "name": "Last-Event-ID", "description": "As `cursor`, and it wins", "schema": { "type": "string" } })
    });
    let parameters: Vec<Value> =
        in_path.into_iter().chain(in_query).chain(in_header.clone()).collect();
    let mut operations = json!({
        "get": { "operationId": route.name(), "summary": summary, "parameters": parameters, "responses": responses },
    });
    if route.takes_filters() {
        // In a form, a set of one value looks like that value.
        let field = |(name, _, schema): &Described| match schema.get("items") {
            Some(item) => (name.clone(), json!({ "anyOf": [schema, item] })),
            None => (name.clone(), schema.clone()),
        };
        let fields: Map<_, _> = described.iter().map(field).collect();
        let required: Vec<&String> = fields.keys().filter(|name| is_required(name)).collect();
        let form = json!({ "type": "object", "properties": fields, "required": required, "additionalProperties": false });
        operations["post"] = json!({
            "operationId": format!("{}_by_form", route.name()),
            "summary": "The same with the parameters as a form, for sets that are too large for a URL",
            "parameters": Vec::from_iter(in_header),
            "requestBody": {
                "required": !required.is_empty(),
                "content": { "application/x-www-form-urlencoded": { "schema": form } },
            },
            "responses": responses,
        });
    }
    operations
}

fn with_example(mut object: Value, example: Option<Value>) -> Value {
    example.into_iter().for_each(|example| object["example"] = example);
    object
}

fn summary(route: Route) -> String {
    match route {
        Route::Stream(stream) => return format!("A page of `{}`", stream.name),
        Route::Records => "A page of several streams, block by block",
        Route::Block => "One block",
        Route::Transaction => "A transaction with its inputs, outputs and receipts",
        Route::Activity => "An address's transactions, each with its net change of each asset",
        Route::Subscribe => "Records, progress and corrections, as server-sent events",
        Route::Cursor => "The cursor from which a subscription would start now",
        Route::OpenApi => "This document",
    }
    .into()
}

fn responses(route: Route, types: &mut SchemaGenerator) -> Value {
    fn of<T: JsonSchema>(types: &mut SchemaGenerator) -> Value {
        types.subschema_for::<T>().to_value()
    }
    let schema = match route {
        Route::Stream(stream) => {
            let mut value = (stream.schema)().value;
            value.as_object_mut().map(|fields| fields.remove("$schema"));
            let row = json!({ "properties": { "value": value } });
            json!({ "allOf": [of::<RecordPage>(types), { "properties": { "records": { "items": row } } }] })
        }
        Route::Records => of::<RecordPage>(types),
        Route::Block => of::<Block>(types),
        Route::Transaction => of::<TransactionParts>(types),
        Route::Activity => of::<ActivityPage>(types),
        Route::Subscribe => json!({ "type": "string", "x-data": of::<Line>(types) }),
        Route::Cursor => of::<Beginning>(types),
        Route::OpenApi => json!({ "type": "object" }),
    };
    let content = |schema: Value, example| with_example(json!({ "schema": schema }), example);
    let response = |description: &str, content: Value| json!({ "description": description, "content": { "application/json": content } });
    let answer = content(schema, examples::answer(route));
    let mut responses = match route {
        Route::Subscribe => json!({
            "200": {
                "description": "Each `data` is an `Event`, and each `id` a cursor",
                "content": { "text/event-stream": answer },
            },
            "204": { "description": "All up to `to_block` has been delivered" },
        }),
        _ => json!({ "200": response("The answer", answer) }),
    };
    responses["414"] = json!({ "description": "The URL is longer than 64 KiB. A POST takes more" });
    for (status, description) in PROBLEMS {
        let problem = content(of::<Problem>(types), Some(json!(examples::problem(status))));
        responses[status.to_string()] = response(description, problem);
    }
    responses
}

fn height() -> Value {
    json!({ "type": "integer", "minimum": 0, "maximum": Height::MAX })
}

fn id() -> Value {
    json!({ "type": "string", "pattern": "^(0[xX])?[0-9a-fA-F]{64}$" })
}

fn parameter(parameter: Parameter) -> Described {
    let (description, schema) = match parameter {
        Parameter::Streams => {
            let names: Vec<_> = streams::ALL.iter().map(|stream| stream.name).collect();
            let items = json!({ "type": "string", "enum": names });
            (
                "Within a block they come in this order. A filter that names no stream, such as `owner`, is for all",
                json!({ "type": "array", "items": items, "minItems": 1, "uniqueItems": true }),
            )
        }
        Parameter::WithTransactions => {
            ("Also give the transactions that the records belong to", json!({ "type": "boolean" }))
        }
        Parameter::FromBlock => (
            "The lowest height, or `first` for the lowest that is held. A subscription with no heights starts at the next block",
            json!({ "anyOf": [height(), { "type": "string", "enum": ["first"] }] }),
        ),
        Parameter::ToBlock => ("The highest height", height()),
        Parameter::Order => (
            "Oldest or newest first",
            json!({ "type": "string", "enum": ["asc", "desc"], "default": "asc" }),
        ),
        Parameter::Limit => (
            "The most rows of a page",
            json!({ "type": "integer", "minimum": 1, "maximum": Query::MAX_LIMIT, "default": Query::USUAL_LIMIT }),
        ),
        Parameter::Page => ("The `next` of the page before", json!({ "type": "string" })),
        Parameter::Cursor => {
            ("Goes on after the event with this `id`", json!({ "type": "string" }))
        }
        Parameter::SkipExpired => (
            "Goes on at the lowest height that is held when the next has expired, with a warning in the place of the error",
            json!({ "type": "boolean" }),
        ),
        Parameter::Rewind => (
            "Each correction reaches up to the last height that was delivered, and all of that comes again in order",
            json!({ "type": "boolean" }),
        ),
        Parameter::Revision => (
            "For one stream: gives records in this schema revision, or else in the nearest that is registered",
            json!({ "type": "integer", "minimum": 1, "maximum": u32::MAX }),
        ),
    };
    (parameter.name().into(), description.into(), schema)
}

fn filters(route: Route) -> Vec<Described> {
    match route {
        Route::Stream(stream) => tokens(stream, ""),
        _ if route.takes_filters() => {
            streams::ALL.iter().flat_map(|it| tokens(it, &format!("{}.", it.name))).collect()
        }
        _ => Vec::new(),
    }
}

fn tokens(stream: &StreamDef, prefix: &str) -> Vec<Described> {
    let fields = &(stream.schema)().value["properties"];
    let describe = |token: &&str| {
        let (field, takes) = (&fields[*token], |text| (stream.spell_token)(token, text).is_ok());
        let mut value = match &field[KINDS_KEYWORD] {
            Value::Array(kinds) => json!({ "type": "string", "enum": kinds }),
            _ if takes("4294967296") => {
                json!({ "type": "integer", "minimum": 0, "maximum": u64::MAX })
            }
            _ if takes("0") => height(),
            _ => id(),
        };
        if takes("_") {
            value = json!({ "anyOf": [value, { "const": "_", "description": "None" }] });
        }
        let schema = json!({ "type": "array", "items": value, "minItems": 1 });
        let description = field["description"].as_str().unwrap_or_default();
        (format!("{prefix}{token}"), format!("{description} Any of these values matches."), schema)
    };
    stream.tokens.iter().skip(1).map(describe).collect()
}
