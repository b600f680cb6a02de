//! How the stored format grows without an older release misreading or destroying it.
//!
//! A later release may add fields, which this one keeps. If keeping them is not enough, it raises the
//! format that a writer needs, and only if readers would go wrong too, the format that they need.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The highest format that this build understands.
pub const FORMAT: u32 = 3;

/// The fields of a stored object that a later release has added. They are written back as they were.
pub type UnknownFields = Map<String, Value>;

/// The lowest formats that a build must understand to read a stream, and to write it.
///
/// When the two differ, `format` is the read format in the state, where clients look, and the write format
/// in the checkpoint. The other one is then stored beside it.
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

    /// Of a catalog that names sublists. A release of format 2 would take their files for orphans.
    pub const WITH_SUBLISTS: Self = Self { format: 3, read_format: None, write_format: None };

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
