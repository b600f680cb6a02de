//! How a record points to a value that is too large for its bucket.

use std::sync::LazyLock;

use memchr::memmem::Finder;
use serde::{Deserialize, Serialize};

use crate::values::Id;

/// A larger value goes to the object store. Half of NATS's default `max_payload`.
pub const MAX_VALUE_BYTES: usize = 512 << 10;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Overflow {
    /// `{stream}.{key}.{sha256}`. With the hash in the name, no write can replace a right value.
    pub object: String,
    pub size: u64,
    pub sha256: Id,
}

/// A value that points to the object store is never longer.
const MAX_POINTER_BYTES: usize = 2048;

static POINTER_FIELD: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(b"\"overflow\""));

impl Overflow {
    /// As [`Self::in_value`], and quick for the many values that point nowhere.
    pub fn pointed_to_by(value: &[u8]) -> Option<Self> {
        let may_point = value.len() <= MAX_POINTER_BYTES && POINTER_FIELD.find(value).is_some();
        may_point.then(|| Self::in_value(value)).flatten()
    }

    pub fn new(stream: &str, key: &str, size: u64, sha256: Id) -> Self {
        Self { object: format!("{stream}.{key}.{sha256}"), size, sha256 }
    }

    /// The key of the record that an object belongs to, if it belongs to `stream`.
    pub fn key_of<'a>(stream: &str, object: &'a str) -> Option<&'a str> {
        Some(object.strip_prefix(stream)?.strip_prefix('.')?.rsplit_once('.')?.0)
    }

    /// The pointer in a stored value, if it has one.
    pub fn in_value(value: &[u8]) -> Option<Self> {
        #[derive(Deserialize)]
        struct Pointer {
            overflow: Overflow,
        }
        serde_json::from_slice::<Pointer>(value).ok().map(|pointer| pointer.overflow)
    }
}
