use super::*;
use crate::abi::tests::{CONTRACT, doubling, every_type, log};

fn columns(events: &EventTables, table: &str) -> String {
    let table = events.tables.iter().find(|it| it.name == table).unwrap();
    let name = |it: &SqlColumn| format!("{}{}", it.name, if it.is_indexed { "*" } else { "" });
    table.columns[COMMON.len()..].iter().map(name).collect::<Vec<_>>().join(" ")
}

#[test]
fn structs_and_tuples_are_flattened_and_ids_indexed() {
    let events = EventTables::fresh(&every_type()).unwrap();
    for (table, expected) in [
        ("ids", "hash* signature owner* callee* asset* sender* sender_kind"),
        ("lists", "array tuple_0 tuple_1_x tuple_1_y points nested maybe"),
        ("options", "number twice thrice point_x point_y side outcome"),
        ("u8_b256", "value_0 value_1*"),
        ("failure", "value"),
        ("two_same", "x"),
    ] {
        assert_eq!(columns(&events, table), expected);
    }
}

#[test]
fn a_type_with_very_many_parts_keeps_them_as_json() {
    let contracts = Contracts::new().with(CONTRACT, &doubling(40, "u8"));
    assert_eq!(columns(&EventTables::fresh(&contracts).unwrap(), "e"), "f0 f1");
}

/// The tables after an upgrade at height 10, which changes the type of both fields of `E`.
fn upgraded(old: &str, new: &str) -> Result<EventTables, Error> {
    let contracts = Contracts::new().with(CONTRACT, &doubling(1, old));
    let before = EventTables::fresh(&contracts).unwrap();
    let contracts = contracts.with_from(CONTRACT, &doubling(1, new), 10);
    EventTables::new(&contracts, before.layout, &BTreeSet::new())
}

#[test]
fn a_field_keeps_its_column_when_a_newer_abi_widens_it() {
    let events = upgraded("u8", "u64").unwrap();
    let change = AbiChange {
        contracts: layout::Loggers::One(CONTRACT),
        heights: HeightRange::new(10, Height::MAX),
        log_ids: Some([7].into()),
        former_types: vec!["E".into()],
        are_wanted: true,
    };
    assert_eq!(events.changes, [change]);
    let (_, row) = events.row("key", &Log { height: 9, ..log(&events.contracts, "E", "0102") });
    assert_eq!(row[COMMON.len()..], ["1".into(), "2".into()]);

    for (old, new, kind) in [
        ("u8", "u64", ColumnType::U64),
        ("u256", "u64", ColumnType::Number { digits: 78 }),
        ("b256", "str", ColumnType::Text),
        ("str", "()", ColumnType::Text),
    ] {
        let events = upgraded(old, new).unwrap();
        assert_eq!(columns(&events, "e"), "f0 f1");
        assert_eq!(events.tables[1].columns[COMMON.len()].kind, kind);
    }
}

#[test]
fn types_that_cannot_share_a_column_are_refused() {
    let error = upgraded("u64", "b256").err().unwrap().to_string();
    assert!(error.contains("a number and an id in the column f0"), "{error}");
    assert!(error.contains("rename the field f0"), "{error}");

    let nested = Contracts::new().with(CONTRACT, &doubling(1, "u64"));
    let nested = nested.with_from(CONTRACT, &doubling(2, "u64"), 10);
    let refusal = EventTables::fresh(&nested);
    assert!(refusal.err().unwrap().to_string().contains("a number and a struct"));
}

#[test]
fn a_table_with_no_rows_frees_the_names_that_are_not_in_use() {
    let after = |before: EventLayout, contracts: &Contracts| {
        let all = before.tables.keys().cloned().collect();
        EventTables::new(contracts, before, &all).unwrap()
    };
    let [stale, right] = ["u8", "u64"].map(|it| Contracts::new().with(CONTRACT, &doubling(1, it)));
    let events = after(after(EventLayout::default(), &stale).layout, &right);
    assert_eq!((columns(&events, "e"), &events.outdated), ("f0 f1".into(), &vec!["e".into()]));
    let events = after(events.layout, &right);
    assert!(events.outdated.is_empty());
    let events = after(events.layout, &every_type());
    assert!(events.outdated == ["e"] && !events.layout.tables.contains_key("E"));
}
