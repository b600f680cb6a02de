//! `lease.{stream}`: which process writes a stream, and what it says of it.

use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize};

use super::OwnerStatus;

/// A stored lifetime beyond this is taken for damage.
const MAX_LIFETIME: Duration = Duration::from_secs(600);

#[derive(Debug, Serialize, Deserialize)]
pub struct LeaseValue {
    /// `None` once released.
    pub owner: Option<String>,
    pub lifetime_ms: u64,
    /// Unix seconds, by the owner's clock. Only reports go by it.
    #[serde(default)]
    pub renewed_at: u64,
    /// What the owner says of the stream, for those who have only NATS to ask.
    #[serde(default, deserialize_with = "status_if_understood")]
    pub status: OwnerStatus,
}

impl LeaseValue {
    pub const RENEWALS_PER_LIFETIME: u32 = 6;

    pub fn lifetime(&self) -> Duration {
        Duration::from_millis(self.lifetime_ms).min(MAX_LIFETIME)
    }
}

/// A later release's status must not hide that it holds the lease.
fn status_if_understood<'de, D: Deserializer<'de>>(from: D) -> Result<OwnerStatus, D::Error> {
    let status = serde_json::from_value(serde_json::Value::deserialize(from)?);
    Ok(status.unwrap_or(OwnerStatus { activity: super::Activity::Unknown, ..Default::default() }))
}
