use super::*;
use crate::abi::tests::{CONTRACT, doubling, every_type, log};

fn columns(events: &EventTables, table: &str) -> String {
    let table = events.tables.iter().find(|it| it.name == table).unwrap();
    let name = |it: &SqlColumn| format!("{}{}", it.name, if it.is_indexed { "*" } else { "" });
    table.columns[COMMON.len()..].iter().map(name).collect::<Vec<_>>().join(" ")
}

#[test]
fn structs_and_tuples_are_flattened_and_ids_indexed() {
    let events = EventTables::new(&every_type(), EventLayout::default(), &BTreeSet::new()).unwrap();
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
    assert_eq!(
        columns(
            &EventTables::new(&contracts, EventLayout::default(), &BTreeSet::new()).unwrap(),
            "e"
        ),
        "f0 f1"
    );
}

#[test]
fn a_newer_abi_adds_columns_and_leaves_the_older_ones_null() {
    let [old, new] = ["u8", "u64"].map(|field| doubling(1, field));
    let before = EventTables::new(
        &Contracts::new().with(CONTRACT, &old),
        EventLayout::default(),
        &BTreeSet::new(),
    )
    .unwrap();
    let contracts = Contracts::new().with(CONTRACT, &old).with_from(CONTRACT, &new, 10);
    let events = EventTables::new(&contracts, before.layout, &BTreeSet::new()).unwrap();
    assert_eq!(columns(&events, "e"), "f0 f1 f0_2 f1_2");
    let change = AbiChange {
        contract: CONTRACT,
        heights: HeightRange::new(10, Height::MAX),
        log_ids: Some([7].into()),
        former_types: vec!["E".into()],
    };
    assert_eq!(events.changes, [change]);

    let (_, row) = events.row("key", &Log { height: 10, ..log(&contracts, "E", &"00".repeat(16)) });
    assert_eq!(
        row[COMMON.len()..],
        [SqlValue::Integer(None), SqlValue::Integer(None), "0".into(), "0".into()]
    );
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
