use super::*;
use crate::abi::tests::{CONTRACT, doubling, every_type, log};

fn columns(events: &EventTables, table: &str) -> String {
    let table = events.tables.iter().find(|it| it.name == table).unwrap();
    let name = |it: &Column| format!("{}{}", it.name, if it.is_indexed { "*" } else { "" });
    table.columns[COMMON.len()..].iter().map(name).collect::<Vec<_>>().join(" ")
}

#[test]
fn structs_and_tuples_are_flattened_and_ids_indexed() {
    let events = EventTables::new(&every_type(), Layout::default()).unwrap();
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
    assert_eq!(columns(&EventTables::new(&contracts, Layout::default()).unwrap(), "e"), "f0 f1");
}

#[test]
fn a_newer_abi_adds_columns_and_leaves_the_older_ones_null() {
    let [old, new] = ["u8", "u64"].map(|field| doubling(1, field));
    let before =
        EventTables::new(&Contracts::new().with(CONTRACT, &old), Layout::default()).unwrap();
    let contracts = Contracts::new().with(CONTRACT, &old).with_from(CONTRACT, &new, 10);
    let events = EventTables::new(&contracts, before.layout).unwrap();
    assert_eq!(columns(&events, "e"), "f0 f1 f0_2 f1_2");
    let change = Change {
        contract: CONTRACT,
        heights: HeightRange::new(10, Height::MAX),
        log_ids: Some([7].into()),
        former_types: vec!["E".into()],
    };
    assert_eq!(events.changes, [change]);

    let (_, row) = events.row("key", &Log { height: 10, ..log(&contracts, "E", &"00".repeat(16)) });
    assert_eq!(
        row[COMMON.len()..],
        [Cell::Integer(None), Cell::Integer(None), "0".into(), "0".into()]
    );
}
