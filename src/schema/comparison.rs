//! Compares two schemas: what changed, whether that breaks a reader, and how to migrate. No IO.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::Schema;
use super::step::{EACH, Edit, Step};
use crate::util::text::excerpt;
use crate::values::KINDS_KEYWORD;

/// Keywords that say nothing of a value's form, or that are compared on their own.
const SET_APART: [&str; 9] = [
    "$schema",
    "title",
    "description",
    "examples",
    "default",
    "properties",
    "required",
    "items",
    KINDS_KEYWORD,
];

#[derive(Debug, Default)]
pub struct Comparison {
    pub step: Step,
    /// The differences that a migration bridges.
    pub changes: Vec<String>,
    /// The differences that none can.
    pub breaks: Vec<String>,
    /// Readers of either schema cope with these, but a stream may never lose a kind.
    pub lost_kinds: Vec<String>,
}

impl Comparison {
    pub fn of(from: &Schema, to: &Schema) -> Self {
        let mut comparison = Self::default();
        if from.key != to.key {
            let (from, to) = (excerpt(&from.key.join(".")), excerpt(&to.key.join(".")));
            comparison.breaks.push(format!("the key changes from {from} to {to}"));
        }
        comparison.values(&from.value, &to.value, &[]);
        comparison
    }

    pub fn is_same(&self) -> bool {
        self.changes.is_empty() && self.breaking().is_empty()
    }

    /// What may not happen to a stream within one API version.
    pub fn breaking(&self) -> Vec<String> {
        [&self.breaks[..], &self.lost_kinds].concat()
    }

    fn values(&mut self, from: &Value, to: &Value, path: &[String]) {
        let field = name_of(path);
        if form(from) != form(to) {
            let (from, to) = (described(from), described(to));
            return self.breaks.push(format!("{field} changes from {from} to {to}"));
        }
        let (old_kinds, new_kinds) = (names(from, KINDS_KEYWORD), names(to, KINDS_KEYWORD));
        for kind in new_kinds.difference(&old_kinds) {
            self.changes.push(format!("{field} gains the kind {}", excerpt(kind)));
        }
        for kind in old_kinds.difference(&new_kinds) {
            self.lost_kinds.push(format!("{field} loses the kind {}", excerpt(kind)));
        }
        if from.get("items").or(to.get("items")).is_some() {
            self.values(&from["items"], &to["items"], &[path, &[EACH.into()]].concat());
        }
        self.fields(from, to, path);
    }

    fn fields(&mut self, from: &Value, to: &Value, path: &[String]) {
        let (old, new) = (Field::all_of(from), Field::all_of(to));
        for name in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
            let path = [path, &[(*name).to_owned()]].concat();
            match (old.get(name), new.get(name)) {
                (Some(old), Some(new)) if old.is_required != new.is_required => {
                    let now = if new.is_required { "required" } else { "optional" };
                    self.breaks.push(format!("{} becomes {now}", name_of(&path)));
                }
                (Some(old), Some(new)) => self.values(old.schema, new.schema, &path),
                (Some(field), None) => self.one_sided(field, path, false),
                (None, Some(field)) => self.one_sided(field, path, true),
                (None, None) => {}
            }
        }
    }

    fn one_sided(&mut self, field: &Field<'_>, path: Vec<String>, is_added: bool) {
        let Step { forward, backward } = &mut self.step;
        let (verb, to_have_it, to_lack_it) =
            if is_added { ("added", forward, backward) } else { ("removed", backward, forward) };
        let change = format!("{} is {verb}", name_of(&path));
        match field.default() {
            _ if !field.is_required => {}
            Some(value) => to_have_it.push(Edit::Default { path: path.clone(), value }),
            None => {
                return self
                    .breaks
                    .push(format!("{change}, and is neither optional nor has a default"));
            }
        }
        to_lack_it.push(Edit::Remove { path });
        self.changes.push(change);
    }
}

struct Field<'a> {
    schema: &'a Value,
    is_required: bool,
}

impl<'a> Field<'a> {
    fn all_of(object: &'a Value) -> BTreeMap<&'a str, Self> {
        let required = names(object, "required");
        let field = |(name, schema): (&'a String, _)| {
            (name.as_str(), Self { schema, is_required: required.contains(name.as_str()) })
        };
        object["properties"].as_object().into_iter().flatten().map(field).collect()
    }

    fn default(&self) -> Option<Value> {
        let may_be_null = names(self.schema, "type").contains("null");
        self.schema.get("default").cloned().or(may_be_null.then_some(Value::Null))
    }
}

fn names<'a>(schema: &'a Value, keyword: &str) -> BTreeSet<&'a str> {
    schema[keyword].as_array().into_iter().flatten().filter_map(Value::as_str).collect()
}

fn form(schema: &Value) -> Value {
    let mut form = schema.clone();
    form.as_object_mut()
        .into_iter()
        .for_each(|form| form.retain(|keyword, _| !SET_APART.contains(&keyword.as_str())));
    form
}

fn described(schema: &Value) -> String {
    excerpt(&form(schema).to_string())
}

fn name_of(path: &[String]) -> String {
    if path.is_empty() { "the value".into() } else { format!("`{}`", excerpt(&path.join("."))) }
}
