//! How the stored format grows without an older release misreading or destroying it.
//!
//! A later release may add fields, which this one keeps. If keeping them is not enough, it raises the
//! format that a writer needs, and only if readers would go wrong too, the format that they need.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The highest format that this build understands.
pub const FORMAT: u32 = 2;

/// The fields of a stored object that a later release has added. They are written back as they were.
pub type UnknownFields = Map<String, Value>;

/// The lowest formats that a build must understand to read a stream, and to write it.
///
/// Release 0.1.0 knows only `format`. Its clients look at it in the state, and its publisher in the
/// checkpoint as well. So once the two formats differ, `format` is the read format in the state and the
/// write format in the checkpoint, and the other one stands beside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Formats {
    format: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    read_format: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    write_format: Option<u32>,
}

impl Default for Formats {
    fn default() -> Self {
        Self { format: 1, read_format: None, write_format: None }
    }
}

impl Formats {
    /// A publisher of format 1 would drop the archive from the state, or leave it behind a correction.
    pub const WITH_ARCHIVE: Self = Self { format: 1, read_format: None, write_format: Some(2) };

    fn to_read(self) -> u32 {
        self.read_format.unwrap_or(self.format)
    }

    fn to_write(self) -> u32 {
        self.write_format.unwrap_or(0).max(self.format)
    }

    pub fn in_state(self) -> Self {
        let (format, other) = (self.to_read(), self.to_write());
        Self { format, read_format: None, write_format: (other != format).then_some(other) }
    }

    pub fn in_checkpoint(self) -> Self {
        let (format, other) = (self.to_write(), self.to_read());
        Self { format, read_format: (other != format).then_some(other), write_format: None }
    }

    pub fn check_writable(self) -> Result<(), Unreadable> {
        match self.to_write() {
            needed if needed > FORMAT => Err(Unreadable::ReadOnly(needed)),
            _ => Ok(()),
        }
    }
}

/// Why a value that is stored cannot be used. It is never the same as there being none.
#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error(
        "is stored in format {0}, and this fuelcast knows only formats up to {FORMAT}. Use a newer release"
    )]
    NewerFormat(u32),
    #[error(
        "may be written only by a release that knows format {0}, and this one knows only formats up to {FORMAT}. \
         Use a newer release"
    )]
    ReadOnly(u32),
    /// A JSON object, so it may well be a later release's.
    #[error("is not as this fuelcast knows it ({}). Use a newer release", excerpt_of(.0))]
    NotUnderstood(#[source] serde_json::Error),
    /// No release writes such a thing.
    #[error("is damaged ({})", excerpt_of(.0))]
    Damaged(#[source] serde_json::Error),
}

fn excerpt_of(error: &serde_json::Error) -> String {
    crate::util::text::excerpt(&error.to_string())
}

/// Reads any stored value of the bookkeeping.
pub fn parse<T: DeserializeOwned>(value: &[u8]) -> Result<T, Unreadable> {
    if let Ok(formats) = serde_json::from_slice::<Formats>(value)
        && formats.to_read() > FORMAT
    {
        return Err(Unreadable::NewerFormat(formats.to_read()));
    }
    serde_json::from_slice(value).map_err(|error| {
        match serde_json::from_slice::<UnknownFields>(value) {
            Ok(_) => Unreadable::NotUnderstood(error),
            Err(_) => Unreadable::Damaged(error),
        }
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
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
        assert!(matches!(state_with("format", 3.into()), Err(Unreadable::NewerFormat(3))));
        assert!(matches!(parse::<StreamState>(b"{\"runs"), Err(Unreadable::Damaged(_))));
    }

    #[test]
    fn a_higher_write_format_stops_only_writers() {
        let in_state = json!({ "format": 1, "write_format": 3 });
        let in_checkpoint = json!({ "format": 3, "read_format": 1 });
        for stored in [in_state, in_checkpoint] {
            let formats: Formats = parse(stored.to_string().as_bytes()).unwrap();
            assert!(matches!(formats.check_writable(), Err(Unreadable::ReadOnly(3))));
        }
        assert!(Formats::default().check_writable().is_ok());
    }
}
