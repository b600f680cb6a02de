//! What earlier releases stored reads whole, and what later ones add is kept.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::StreamState;
use crate::layout::*;

fn first_format() -> Value {
    serde_json::from_str(include_str!("../../tests/golden/format-1.json")).unwrap()
}

fn state_with(field: &str, value: Value) -> Result<StreamState, Unreadable> {
    let mut state = first_format()["state"].take();
    state[field] = value;
    parse(state.to_string().as_bytes())
}

fn assert_kept<T: Serialize + DeserializeOwned>(stored: &Value) {
    let again = json!(parse::<T>(stored.to_string().as_bytes()).unwrap());
    for (field, value) in stored.as_object().unwrap() {
        assert_eq!(&again[field], value, "{field}");
    }
}

fn assert_all_kept(stored: &Value) {
    assert_kept::<StreamState>(&stored["state"]);
    assert_kept::<ChangelogEntry>(&stored["changelog"]);
    assert_kept::<LeaseValue>(&stored["lease"]);
    assert_kept::<RepairRequest>(&stored["repair"]);
    assert_kept::<CancelRequest>(&stored["cancel"]);
    assert_kept::<VersionInfo>(&stored["version"]);
    assert_kept::<Cursor>(&stored["cursor"]);
    assert_kept::<SchemaHistory>(&stored["schemas"]);
}

/// Every later release must read these, whatever it adds.
#[test]
fn the_first_format_still_reads_whole() {
    assert_all_kept(&first_format());
}

#[test]
fn what_a_later_release_adds_is_written_back() {
    let mut stored = first_format();
    for object in [
        "/state",
        "/state/republish",
        "/state/objects",
        "/changelog",
        "/version",
        "/schemas",
        "/schemas/revisions/1",
        "/schemas/applied/0",
    ] {
        stored.pointer_mut(object).unwrap()["later"] = json!({ "at": object, "n": u64::MAX });
    }
    assert_all_kept(&stored);
}

#[test]
fn each_way_of_being_unreadable_is_told_apart() {
    let mut job = first_format()["state"]["republish"].take();
    job["cause"] = "compaction".into();
    assert!(matches!(state_with("republish", job), Err(Unreadable::NotUnderstood(_))));
    assert!(matches!(state_with("format", 4.into()), Err(Unreadable::NewerFormat(4))));
    assert!(matches!(parse::<StreamState>(b"{\"runs"), Err(Unreadable::Damaged(_))));
}

#[test]
fn a_higher_write_format_stops_only_writers() {
    let in_state = json!({ "format": 1, "write_format": 4 });
    let in_checkpoint = json!({ "format": 4, "read_format": 1 });
    for stored in [in_state, in_checkpoint] {
        let formats: Formats = parse(stored.to_string().as_bytes()).unwrap();
        assert!(matches!(formats.check_writable(), Err(Unreadable::ReadOnly(4))));
    }
    assert!(Formats::default().check_writable().is_ok());
}
