//! The names of buckets, keys and control messages.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A version of the published format, such as 0.1. Each has its own buckets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ApiVersion {
    major: u32,
    minor: u32,
}

impl ApiVersion {
    /// The version that this build's record types belong to.
    pub const CURRENT: Self = Self { major: 0, minor: 1 };

    /// As bucket names and keys spell it.
    pub(crate) fn suffix(self) -> String {
        format!("{}_{}", self.major, self.minor)
    }
}

impl fmt::Display for ApiVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

impl Serialize for ApiVersion {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for ApiVersion {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

impl FromStr for ApiVersion {
    type Err = crate::values::ParseValueError;

    /// Takes `0.1`, `v0.1` or `0_1`.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let numbers = text.strip_prefix(['v', 'V']).unwrap_or(text).split_once(['.', '_']);
        numbers
            .and_then(|(major, minor)| {
                Some(Self { major: major.parse().ok()?, minor: minor.parse().ok()? })
            })
            .ok_or(crate::values::ParseValueError("two numbers, such as 0.1"))
    }
}

/// The buckets of one deployment and API version.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Buckets {
    pub prefix: String,
    pub version: ApiVersion,
}

impl Buckets {
    pub const DEFAULT_PREFIX: &str = "fuel";
    pub const PREFIX_RULE: &str = "up to 64 letters, digits, `-` and `_`";

    pub fn is_valid_prefix(prefix: &str) -> bool {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_';
        (1..=64).contains(&prefix.len()) && prefix.bytes().all(allowed)
    }

    pub fn is_stream_name(name: &str) -> bool {
        (1..=64).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_')
    }

    /// The one bucket that all versions share.
    pub fn versions(prefix: &str) -> String {
        format!("{prefix}_versions")
    }

    pub fn data(&self, stream: &str) -> String {
        format!("{}_{stream}_{}", self.prefix, self.version.suffix())
    }

    pub fn checkpoints(&self) -> String {
        self.data("checkpoints")
    }

    pub fn changelog(&self) -> String {
        self.data("changelog")
    }

    pub fn overflow(&self) -> String {
        self.data("overflow")
    }
}

/// Keys in the checkpoints, changelog and versions buckets.
pub mod keys {
    use crate::values::Height;

    pub fn last_published(stream: &str) -> String {
        format!("last_published.{stream}")
    }

    pub fn position(stream: &str, height: Height) -> String {
        format!("position.{stream}.{height}")
    }

    pub fn lease(stream: &str) -> String {
        format!("lease.{stream}")
    }

    pub fn repair(stream: &str) -> String {
        format!("repair.{stream}")
    }

    pub fn cancel(stream: &str) -> String {
        format!("cancel.{stream}")
    }

    /// The name by which the archive's `owner.json` knows this deployment, for as long as no state has it.
    pub fn archive_owner(stream: &str) -> String {
        format!("archive_owner.{stream}")
    }

    /// Since when files of the archive have been unused.
    pub fn unused_files(stream: &str) -> String {
        format!("unused_files.{stream}")
    }

    /// It follows the version, as in `0_1.schema.blocks`.
    pub fn schema(stream: &str) -> String {
        format!("schema.{stream}")
    }

    pub fn changelog_entry(stream: &str, number: u64) -> String {
        format!("{stream}.{number}")
    }
}

/// Messages that travel in a data bucket's NATS stream, in order with its records, and are no keys.
pub mod control {
    use crate::values::Height;

    /// The stream's state, written after everything that it covers was acknowledged.
    pub const STATE: &str = "state";
    /// Fillers that shut out earlier owners.
    pub const FENCE: &str = "fence";
    /// Older than every record that was written with it in place, so a purge takes it first.
    pub const ANCHOR: &str = "anchor";

    /// Nothing is ever written here. A subscription shows that it exists by a consumer of it.
    pub const PRESENCE: &str = "presence";

    /// An anchor for a time when older messages have expired.
    pub fn spare_anchor(sequence: u64) -> String {
        format!("{ANCHOR}.{sequence}")
    }

    pub fn subject_prefix(bucket: &str) -> String {
        format!("fuelcast.{bucket}.")
    }

    /// Where an owner says that it has committed. No stream stores this, so a reader may listen without being able to write.
    pub fn commit_notice(bucket: &str) -> String {
        format!("fuelcast.committed.{bucket}")
    }

    /// Where a process that cannot store its lease, as when NATS is full, can still be asked why.
    pub fn status_request(bucket: &str) -> String {
        format!("fuelcast.status.{bucket}")
    }

    /// Where a client asks for a stream's archived records. Those who answer are one queue group.
    pub fn archive_request(bucket: &str) -> String {
        format!("fuelcast.archive.{bucket}")
    }

    /// Where a DApp asks `fuelcast serve` a question. Those who answer are one queue group.
    pub fn query_request(buckets: &super::Buckets) -> String {
        format!("fuelcast.query.{}_{}", buckets.prefix, buckets.version.suffix())
    }

    /// Where whoever finds a damaged file names it to the stream's owner.
    pub fn damage_notice(bucket: &str) -> String {
        format!("fuelcast.damaged.{bucket}")
    }

    /// Whether an answer may go there. A reply subject could name a key, and the answer would be stored.
    pub fn is_safe_reply(subject: &str) -> bool {
        !subject.starts_with('$') && !subject.starts_with("fuelcast.")
    }

    /// The page of block ids that holds `height`.
    pub fn ids(height: Height) -> String {
        format!("ids.{}", crate::layout::IdPage::start_of(height))
    }
}
