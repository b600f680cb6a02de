//! The form of a stream's records: its schema revisions, how they differ, and how a record gets from
//! one to another. No IO.

mod comparison;
mod field;
mod step;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::comparison::Comparison;
pub use self::field::FieldKind;
pub use self::step::{Edit, Step};

/// One schema revision of a stream's format.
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

/// The schema revision that a value names.
pub fn revision_of(value: &[u8]) -> Option<u32> {
    #[derive(Deserialize)]
    struct Named {
        schema: u32,
    }
    // It comes first in all but pointers, which saves parsing the rest.
    let leading = value.strip_prefix(b"{\"schema\":").and_then(|rest| {
        let digits = rest.iter().take(11).position(|byte| *byte == b',')?;
        str::from_utf8(&rest[..digits]).ok()?.parse().ok()
    });
    leading.or_else(|| serde_json::from_slice::<Named>(value).ok().map(|named| named.schema))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_names_its_revision_anywhere() {
        let revisions = [
            r#"{"schema":12,"a":1}"#,
            r#"{"a":1, "schema": 3}"#,
            r#"{"schema":4}"#,
            r#"{"schema":"4",}"#,
            "junk",
        ];
        assert_eq!(
            revisions.map(|value| revision_of(value.as_bytes())),
            [Some(12), Some(3), Some(4), None, None]
        );
    }
}
