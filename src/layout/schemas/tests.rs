//! Which changes of a record type are a new schema revision, and how values get from one to another.

use serde_json::{Value, json};

use super::{Refusal, SchemaHistory};
use crate::schema::{Comparison, Schema};

/// The transactions' schema, changed.
fn edited(revision: u32, edit: impl FnOnce(&mut Value)) -> Schema {
    let committed = include_str!("../../../schemas/0.1/transactions.json");
    let mut schema =
        serde_json::from_str::<SchemaHistory>(committed).unwrap().get(1).unwrap().clone();
    schema.revision = revision;
    edit(&mut schema.value);
    schema
}

fn add(object: &mut Value, name: &str, field: Value, is_required: bool) {
    object["properties"][name] = field;
    object["required"].as_array_mut().unwrap().extend(is_required.then(|| name.into()));
}

fn remove(object: &mut Value, name: &str) {
    object["properties"].as_object_mut().unwrap().remove(name).unwrap();
    object["required"].as_array_mut().unwrap().retain(|required| required != name);
}

fn history(schemas: &[&Schema]) -> SchemaHistory {
    let mut history = SchemaHistory::default();
    schemas.iter().for_each(|schema| history.admit(schema).unwrap());
    // Readers have only the stored form.
    serde_json::from_value(serde_json::to_value(history).unwrap()).unwrap()
}

fn migrated(history: &SchemaHistory, from: u32, to: &Schema, mut value: Value) -> Value {
    history.migration(from, to).unwrap().iter().for_each(|edit| edit.apply(&mut value));
    value
}

#[test]
fn any_other_change_is_refused_by_the_name_of_its_field() {
    let first = history(&[&edited(1, |_| {})]);
    type Edit = fn(&mut Value);
    let changes: [(&str, Edit); 8] = [
        ("`fee` is added", |value| add(value, "fee", json!({ "type": "string" }), true)),
        ("`total_gas` is removed", |value| remove(value, "total_gas")),
        ("`total_fee` changes", |value| {
            value["properties"]["total_fee"] = json!({ "type": "integer" })
        }),
        ("`script` changes", |value| value["properties"]["script"]["pattern"] = "^[0-9]+$".into()),
        ("`total_gas` becomes optional", |value| {
            value["required"].as_array_mut().unwrap().retain(|name| name != "total_gas")
        }),
        ("`witnesses.*` changes", |value| {
            value["properties"]["witnesses"]["items"]["type"] = "integer".into()
        }),
        ("`storage_slots.*.key` is removed", |value| {
            remove(&mut value["properties"]["storage_slots"]["items"], "key")
        }),
        ("`kind` loses the kind blob", |value| {
            drop(value["properties"]["kind"]["x-kinds"].as_array_mut().unwrap().pop())
        }),
    ];
    for (words, edit) in changes {
        let refusal = first.allows(&edited(2, edit)).unwrap_err().to_string();
        assert!(refusal.contains(words) && refusal.contains("raise API_VERSION"), "{refusal}");
    }
    let mut other_key = edited(2, |_| {});
    other_key.key.truncate(1);
    assert!(first.allows(&other_key).unwrap_err().to_string().contains("the key changes"));
}

#[test]
fn a_removed_field_cannot_return_as_another_type() {
    let (first, second) = (edited(1, |_| {}), edited(2, |value| remove(value, "salt")));
    let third = edited(3, |value| value["properties"]["salt"] = json!({ "type": "integer" }));
    assert_eq!(history(&[&second]).allows(&third), Ok(()));
    assert!(matches!(
        history(&[&first, &second]).allows(&third),
        Err(Refusal::Breaks { other: 1, .. })
    ));
}

#[test]
fn a_change_needs_its_own_number_and_new_wording_does_not() {
    let first = history(&[&edited(1, |_| {})]);
    let refusal = first.allows(&edited(1, |value| remove(value, "salt")));
    assert!(matches!(refusal, Err(Refusal::NumberTaken { free: 2, .. })));
    assert_eq!(first.allows(&edited(1, |value| value["properties"]["salt"]["description"] = "Salt.".into())), Ok(()));
}

#[test]
fn a_new_kind_is_a_revision_that_can_be_rolled_back() {
    let first = edited(1, |_| {});
    let second = edited(2, |value| {
        value["properties"]["kind"]["x-kinds"].as_array_mut().unwrap().push("swap".into())
    });
    assert_eq!(Comparison::of(&first, &second).changes, ["`kind` gains the kind swap"]);
    assert_eq!(history(&[&second]).allows(&first), Ok(()));
}

#[test]
fn a_value_goes_through_the_steps_both_ways() {
    let with_weight = |value: &mut Value| {
        add(
            &mut value["properties"]["storage_slots"]["items"],
            "weight",
            json!({ "type": "integer", "default": 7 }),
            true,
        )
    };
    let (first, second) = (edited(1, |_| {}), edited(2, with_weight));
    let third = edited(3, |value| {
        with_weight(value);
        add(value, "payer", json!({ "type": ["string", "null"] }), true);
        remove(value, "salt");
        remove(&mut value["properties"]["policies"], "tip");
    });
    let oldest = json!({ "salt": "0x1", "policies": { "tip": "5" }, "storage_slots": [{ "key": "a" }, { "key": "b" }] });
    let newest = json!({ "payer": null, "policies": {}, "storage_slots": [{ "key": "a", "weight": 7 }, { "key": "b", "weight": 7 }] });
    let returned =
        json!({ "policies": { "tip": null }, "storage_slots": [{ "key": "a" }, { "key": "b" }] });

    let mut all = history(&[&third, &first, &second]);
    for dropped in [None, Some(2)] {
        dropped.into_iter().for_each(|revision| all.drop_revision(revision));
        assert_eq!(migrated(&all, 1, &third, oldest.clone()), newest);
        assert_eq!(migrated(&all, 3, &first, newest.clone()), returned);
    }
    // A reader whose own schema revision is not registered.
    all.drop_revision(1);
    assert_eq!(migrated(&all, 3, &first, newest), returned);
    assert_eq!(
        migrated(&all, 3, &first, json!({ "storage_slots": 5, "policies": null })),
        json!({ "storage_slots": 5, "policies": null })
    );
    assert_eq!(all.migration(9, &first), None);
}
