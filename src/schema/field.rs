//! What a field becomes in a table.

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FieldKind {
    Integer,
    Boolean,
    /// An unsigned 64-bit number, for which SQL has no integer type.
    Decimal,
    Text,
    Json,
}

impl FieldKind {
    /// `field` is its JSON Schema.
    pub fn of(field: &Value) -> Self {
        let mut nullable = field["type"].as_array().into_iter().flatten().filter_map(Value::as_str);
        match field["type"].as_str().or_else(|| nullable.find(|name| *name != "null")) {
            Some("integer") => Self::Integer,
            Some("boolean") => Self::Boolean,
            Some("string")
                if field["pattern"]
                    .as_str()
                    .is_some_and(|pattern| pattern.starts_with("^[0-9]")) =>
            {
                Self::Decimal
            }
            Some("string") => Self::Text,
            _ => Self::Json,
        }
    }
}
