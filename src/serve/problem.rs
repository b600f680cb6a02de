//! Why a request has no answer, as a DApp is told.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Serialize;

use super::routes;
use crate::client::Error;
use crate::layout::ApiVersion;
use crate::util::text::excerpt;
use crate::values::{Height, HeightRange};

/// The kind of a problem. Each keeps its name and status, and later releases may add more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    BadRequest,
    NotFound,
    NotPublished,
    MethodNotAllowed,
    Expired,
    Retired,
    TooLarge,
    Busy,
    Republishing,
    Backfilling,
    NotReached,
    DataLost,
    Damaged,
    Unavailable,
}

/// Why a request has no answer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Problem {
    pub code: Code,
    /// In words for people.
    pub message: String,
    /// With `not_found`: the heights that were searched.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub searched: Option<HeightRange>,
    /// With `expired`: the lowest height that is held.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_block: Option<Height>,
    /// With `damaged`: the key of a value that is no record, and that a subscription has gone past.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skipped: Option<String>,
}

impl Problem {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), searched: None, first_block: None, skipped: None }
    }

    pub fn bad(message: impl Into<String>) -> Self {
        Self::new(Code::BadRequest, message)
    }

    pub fn busy(who: &str, with: &str) -> Self {
        Self::new(Code::Busy, format!("{who} has as many {with} as it may"))
    }

    pub fn no_route(path: &str, version: ApiVersion) -> Self {
        let (path, prefix) = (excerpt(path), routes::prefix(version));
        Self::new(
            Code::NotFound,
            format!("there is no {path}. {prefix}/openapi.json has the routes"),
        )
    }

    pub fn not_found(what: &str, searched: HeightRange) -> Self {
        let message =
            format!("there is no {what} in the blocks {searched}, which are all that are held");
        Self { searched: Some(searched), ..Self::new(Code::NotFound, message) }
    }

    /// As HTTP has them.
    pub fn status(&self) -> u16 {
        match self.code {
            Code::BadRequest => 400,
            Code::NotFound | Code::NotPublished => 404,
            Code::MethodNotAllowed => 405,
            Code::Expired | Code::Retired => 410,
            Code::TooLarge | Code::Busy => 429,
            Code::Republishing
            | Code::Backfilling
            | Code::NotReached
            | Code::DataLost
            | Code::Damaged
            | Code::Unavailable => 503,
        }
    }

    /// In seconds, if the same request may then be answered.
    pub fn retry_after(&self) -> Option<u32> {
        match self.code {
            Code::Backfilling | Code::Damaged => Some(30),
            Code::Republishing | Code::DataLost => Some(5),
            Code::Busy | Code::NotReached | Code::Unavailable => Some(1),
            _ => None,
        }
    }

    /// A stream that had blocks is without any only until its publisher has mended a loss.
    pub fn may_pass(&self) -> bool {
        self.retry_after().is_some() || self.code == Code::NotPublished
    }

    pub fn json(&self) -> Vec<u8> {
        serde_json::to_vec(self).unwrap_or_default()
    }
}

/// During an outage every request fails, and every subscriber's next try. The log gets one line for this long.
const WARNING_INTERVAL: Duration = Duration::from_secs(5);

fn warn_of(error: &Error) {
    static WARNED_AT: Mutex<Option<Instant>> = Mutex::new(None);
    let mut warned_at = WARNED_AT.lock();
    if warned_at.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL) {
        *warned_at = Some(Instant::now());
        tracing::warn!("a request has failed: {error}");
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let code = match error {
            Error::Invalid { source: None, .. } => Code::BadRequest,
            // Their words may name servers, users and files.
            Error::Invalid { .. } | Error::Unavailable { .. } => {
                warn_of(&error);
                return Self::new(Code::Unavailable, "NATS or the archive does not answer");
            }
            Error::BelowFirstBlock { first_block, .. } => {
                let expired = Self::new(Code::Expired, error.to_string());
                return Self { first_block: Some(first_block), ..expired };
            }
            Error::NotPublished { .. } | Error::NoLiveVersion { .. } => Code::NotPublished,
            Error::Retired { .. } => Code::Retired,
            Error::DataLost { .. } => Code::DataLost,
            Error::Republishing { .. } => Code::Republishing,
            Error::Backfilling { .. } => Code::Backfilling,
            Error::NotReached { .. } => Code::NotReached,
            Error::NotARecord { ref key, .. } => {
                let damaged = Self::new(Code::Damaged, error.to_string());
                return Self { skipped: Some(key.clone()), ..damaged };
            }
            Error::DamagedValue { .. } => Code::Damaged,
        };
        Self::new(code, error.to_string())
    }
}
