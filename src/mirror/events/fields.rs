//! How an event's value is spread over columns. No IO.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::abi::{Component, Form, Type};
use crate::mirror::columns::ColumnType;
use crate::mirror::rows::SqlValue;

/// An event that would have more is not flattened.
const MAX_FIELDS: usize = 100;

/// The part of an event that one column holds. Mirrors store it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EventField {
    /// Names of fields, and places in tuples, from the event down. It is empty for the event itself.
    pub path: Vec<String>,
    pub holds: Holds,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Holds {
    Boolean,
    Integer,
    /// An unsigned number of up to this many digits.
    Digits(u8),
    Text,
    Id,
    /// The address or contract id within an `Identity`.
    IdentityId,
    /// Which of the two that is.
    IdentityKind,
    Json,
}

/// Flat if that fits, or else a column for each of its own fields, or else one for all.
pub fn of(event: &Type) -> Vec<EventField> {
    let spread = |levels| {
        let mut fields = Vec::new();
        flatten(event, &mut Vec::new(), levels, &mut fields);
        Some(fields).filter(|fields| fields.len() <= MAX_FIELDS)
    };
    match &event.form {
        Form::Unit => Vec::new(),
        Form::Struct(members) if members.is_empty() => Vec::new(),
        _ => [usize::MAX, 1, 0].into_iter().find_map(spread).unwrap_or_default(),
    }
}

/// It stops soon after there are too many, since a small ABI can describe a type with billions.
fn flatten(of: &Type, path: &mut Vec<String>, levels: usize, fields: &mut Vec<EventField>) {
    let parts: Vec<(String, &Type)> = match &of.form {
        _ if fields.len() > MAX_FIELDS => return,
        Form::Struct(members) => members.iter().map(|it| (it.name.clone(), &*it.of)).collect(),
        Form::Tuple(items) => {
            items.iter().enumerate().map(|(at, it)| (at.to_string(), &**it)).collect()
        }
        Form::Option(inner) if has_value_that_is_never_null(inner) => {
            return flatten(inner, path, levels, fields);
        }
        _ => Vec::new(),
    };
    if parts.is_empty() || levels == 0 {
        fields.extend(
            held_by(of).iter().map(|holds| EventField { path: path.clone(), holds: *holds }),
        );
        return;
    }
    for (name, part) in parts {
        path.push(name);
        flatten(part, path, levels - 1, fields);
        path.pop();
    }
}

/// Otherwise columns that are all null would not tell `None` from `Some`.
fn has_value_that_is_never_null(of: &Type) -> bool {
    let is_plain = |part: &Type| {
        !matches!(part.form, Form::Unit | Form::Option(_) | Form::Struct(_) | Form::Tuple(_))
    };
    // Only the first part is looked into, which keeps this quick for any type.
    let among = |parts: Vec<&Type>| {
        parts.iter().any(|part| is_plain(part))
            || parts.first().is_some_and(|first| has_value_that_is_never_null(first))
    };
    match &of.form {
        Form::Struct(members) => among(members.iter().map(|member| &*member.of).collect()),
        Form::Tuple(items) => among(items.iter().map(|item| &**item).collect()),
        _ => is_plain(of),
    }
}

fn held_by(of: &Type) -> &'static [Holds] {
    let is_id = |of: &Type| matches!(of.form, Form::Bytes { length: Some(32) });
    let is_identity = |variants: &[Component]| {
        variants.iter().map(|variant| &*variant.name).eq(["Address", "ContractId"])
            && variants.iter().all(|variant| is_id(&variant.of))
    };
    match &of.form {
        Form::Bool => &[Holds::Boolean],
        Form::Unsigned { bytes: ..8 } => &[Holds::Integer],
        Form::Unsigned { bytes: 8 } => &[Holds::Digits(20)],
        Form::Unsigned { bytes: 16 } => &[Holds::Digits(39)],
        Form::Unsigned { .. } => &[Holds::Digits(78)],
        _ if is_id(of) => &[Holds::Id],
        Form::Bytes { .. } | Form::Text { .. } => &[Holds::Text],
        Form::Enum(variants) if is_identity(variants) => &[Holds::IdentityId, Holds::IdentityKind],
        Form::Enum(variants) if variants.iter().all(|variant| variant.of.is_unit()) => {
            &[Holds::Text]
        }
        _ => &[Holds::Json],
    }
}

impl EventField {
    pub fn kind(&self) -> ColumnType {
        match self.holds {
            Holds::Boolean => ColumnType::Boolean,
            Holds::Integer => ColumnType::Integer,
            Holds::Digits(digits) => ColumnType::Number { digits },
            Holds::Text | Holds::Id | Holds::IdentityId | Holds::IdentityKind => ColumnType::Text,
            Holds::Json => ColumnType::Json,
        }
    }

    pub fn is_indexed(&self) -> bool {
        matches!(self.holds, Holds::Id | Holds::IdentityId)
    }

    /// What its column is called, before that is made fit for SQL.
    pub fn words(&self) -> String {
        let is_named = self.path.first().is_some_and(|first| first.parse::<usize>().is_err());
        let before = (!is_named).then_some("value");
        let after = (self.holds == Holds::IdentityKind).then_some("kind");
        let words = before.into_iter().chain(self.path.iter().map(String::as_str)).chain(after);
        words.collect::<Vec<_>>().join("_")
    }

    /// Its value in `event`, for a column of type `column`, which may be wider than its own.
    pub fn value_in(&self, event: &Value, column: ColumnType) -> SqlValue {
        let value = self.path.iter().fold(event, |value, step| match value {
            Value::Array(_) => &value[step.parse().unwrap_or(usize::MAX)],
            _ => &value[step],
        });
        let variant = || value.as_object().and_then(|variant| variant.iter().next());
        match (self.holds, column, value) {
            (Holds::IdentityId, ..) => SqlValue::text(variant().and_then(|(_, id)| id.as_str())),
            (Holds::IdentityKind, ..) => SqlValue::text(variant().map(|(kind, _)| &**kind)),
            (_, ColumnType::Boolean, _) => SqlValue::Integer(value.as_bool().map(i64::from)),
            (_, ColumnType::Integer, _) => SqlValue::Integer(value.as_i64()),
            (_, ColumnType::Number { .. } | ColumnType::Text, Value::String(text)) => {
                SqlValue::text(Some(text))
            }
            // The JSON of a small number is its digits.
            _ => SqlValue::json(value.clone()),
        }
    }
}
