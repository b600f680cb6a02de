//! Migrations as data, so that a reader can follow schema revisions that are newer than itself.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// In a path, every item of an array.
pub const EACH: &str = "*";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "snake_case")]
pub enum Edit {
    /// Sets a field that is absent.
    Default {
        path: Vec<String>,
        value: Value,
    },
    Remove {
        path: Vec<String>,
    },
}

/// How a value gets from one schema revision to another, and back.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub forward: Vec<Edit>,
    pub backward: Vec<Edit>,
}

impl Edit {
    pub fn apply(&self, record: &mut Value) {
        match self {
            Self::Default { path, value } => visit(record, path, &mut |fields, name| {
                fields.entry(name).or_insert_with(|| value.clone());
            }),
            Self::Remove { path } => visit(record, path, &mut |fields, name| {
                fields.remove(name);
            }),
        }
    }
}

/// Calls `edit` with each object that holds, or could hold, the field at `path`.
fn visit(value: &mut Value, path: &[String], edit: &mut impl FnMut(&mut Map<String, Value>, &str)) {
    match (value, path) {
        (Value::Object(fields), [name]) => edit(fields, name),
        (Value::Object(fields), [name, rest @ ..]) => {
            fields.get_mut(name).into_iter().for_each(|inner| visit(inner, rest, edit));
        }
        (Value::Array(items), [each, rest @ ..]) if each == EACH => {
            items.iter_mut().for_each(|item| visit(item, rest, edit));
        }
        _ => {}
    }
}
