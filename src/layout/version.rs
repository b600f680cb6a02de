//! Where an API version is in its life.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{ApiVersion, UnknownFields};
use crate::util::text::excerpt;

/// The stages of an API version's life, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum VersionStatus {
    /// Its streams have yet to reach the chain's tip, or its archives to be filled.
    Syncing,
    /// It is the one to use.
    Live,
    /// It still works, until its sunset.
    Deprecated,
    /// Its buckets are deleted.
    Retired,
    /// A status that is newer than this build.
    #[serde(other)]
    Unknown,
}

impl fmt::Display for VersionStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What a deployment says of one API version.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct VersionInfo {
    /// The version.
    pub version: ApiVersion,
    /// Where it is in its life.
    pub status: VersionStatus,
    /// When it got that status, in Unix seconds.
    #[serde(default)]
    pub since: u64,
    /// The day from which it may be retired, as `YYYY-MM-DD` in UTC.
    pub sunset: Option<String>,
    /// The operator's words to its users.
    pub note: Option<String>,
    /// While it is syncing: every stream is at the tip, and only archives are still being filled.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_backfilling: bool,
    #[serde(flatten)]
    unknown: UnknownFields,
}

impl VersionInfo {
    /// A version that has just been entered.
    pub(crate) fn syncing(version: ApiVersion, now: u64) -> Self {
        let (status, unknown) = (VersionStatus::Syncing, UnknownFields::new());
        Self {
            version,
            status,
            since: now,
            sunset: None,
            note: None,
            is_backfilling: false,
            unknown,
        }
    }

    pub(crate) fn with_status(self, status: VersionStatus, now: u64) -> Self {
        let since = if self.status == status { self.since } else { now };
        Self { since, status, is_backfilling: false, ..self }
    }

    pub(crate) fn backfilling(self, is_backfilling: bool) -> Self {
        Self { is_backfilling, ..self }
    }

    /// What a user of this version should know, given `all` the versions. Nothing if it is live.
    pub(crate) fn notice(&self, all: &[Self]) -> Option<String> {
        let what = match (self.status, &self.sunset) {
            (VersionStatus::Syncing, _) if self.is_backfilling => {
                "is still syncing: it has the newest blocks, and lacks older ones until its archive is filled".into()
            }
            (VersionStatus::Syncing, _) => "is still syncing, so it lacks the newest blocks".into(),
            (VersionStatus::Deprecated, Some(day)) => {
                format!("is deprecated, and may be retired from {}", excerpt(day))
            }
            (VersionStatus::Deprecated | VersionStatus::Retired, _) => {
                format!("is {}", self.status)
            }
            (VersionStatus::Live | VersionStatus::Unknown, _) => return None,
        };
        let note =
            self.note.as_deref().map(|note| format!(" ({})", excerpt(note))).unwrap_or_default();
        let others = all.iter().filter(|other| other.version != self.version);
        Some(format!("API version {} {what}{note}. {}", self.version, Self::alternatives(others)))
    }

    /// A sentence that names those of these versions that can be used.
    pub(crate) fn alternatives<'a>(others: impl Iterator<Item = &'a Self>) -> String {
        let usable = others.filter(|other| other.status != VersionStatus::Retired);
        let named: Vec<String> =
            usable.map(|other| format!("{} ({})", other.version, other.status)).collect();
        if named.is_empty() {
            "There is no other version".into()
        } else {
            format!("Other versions: {}", named.join(", "))
        }
    }
}
