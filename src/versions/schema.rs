//! One revision of a stream's format.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Lists a field's known kinds. It is no `enum`, because a reader must allow for later ones.
pub const KINDS_KEYWORD: &str = "x-kinds";

/// One revision of a stream's format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Schema {
    /// What its records have in `schema`.
    pub revision: u32,
    /// The fields that make up a key, in order.
    pub key: Vec<String>,
    /// The JSON Schema of a whole value.
    pub value: Value,
}

pub fn describe<T: JsonSchema>(revision: u32, key: &[&str]) -> Schema {
    let settings = SchemaSettings::draft2020_12()
        .for_serialize()
        .with(|settings| settings.inline_subschemas = true);
    Schema {
        revision,
        key: key.iter().map(ToString::to_string).collect(),
        value: settings.into_generator().into_root_schema_for::<T>().to_value(),
    }
}
