//! `lease.{stream}`: which process writes a stream.
//!
//! A lease only keeps owners from getting in each other's way; the writer's fence keeps the data safe.
//! No clocks are compared: a lease has run out when a watcher has seen no renewal for its lifetime.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout_at};

use super::{StreamStore, to_json};
use crate::layout::{keys, now};
use crate::reader::{Book, Result, StoreError, StreamReader, unless_gone};
use crate::telemetry::{StatusHandle, StreamStatus};

/// How often a standby looks, which bounds the takeover after a clean stop.
const STANDBY_POLL: Duration = Duration::from_millis(150);

const RENEWALS_PER_LIFETIME: u32 = 6;

/// How long a report waits for a sign of life.
const MAX_WATCH: Duration = Duration::from_secs(2);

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
    #[serde(default)]
    pub status: StreamStatus,
}

impl LeaseValue {
    /// The value, and its key's revision.
    pub async fn read(reader: &dyn StreamReader) -> Result<(u64, Option<Self>)> {
        let entry = reader.entry(Book::Checkpoints, &keys::lease(reader.stream())).await?;
        Ok((entry.revision, entry.parse()))
    }

    /// The lease, if its owner seems to be alive. One that looks old is watched for a renewal, since
    /// the owner's clock may be off.
    pub async fn held(reader: &dyn StreamReader) -> Result<Option<Self>> {
        let owned = |value: Option<Self>| value.filter(|value| value.owner.is_some());
        let (revision, value) = unless_gone(Self::read(reader).await)?.unwrap_or_default();
        let Some(value) = owned(value) else { return Ok(None) };
        if now().abs_diff(value.renewed_at) <= value.lifetime().as_secs() / 2 {
            return Ok(Some(value));
        }
        let deadline =
            Instant::now() + (value.lifetime() / RENEWALS_PER_LIFETIME * 3 / 2).min(MAX_WATCH);
        while Instant::now() < deadline {
            sleep(STANDBY_POLL).await;
            match unless_gone(Self::read(reader).await)?.unwrap_or_default() {
                (same, _) if same == revision => {}
                (_, renewed) => return Ok(owned(renewed)),
            }
        }
        Ok(None)
    }

    fn lifetime(&self) -> Duration {
        Duration::from_millis(self.lifetime_ms).min(MAX_LIFETIME)
    }
}

pub struct Lease {
    store: Arc<dyn StreamStore>,
    key: String,
    owner: String,
    lifetime: Duration,
    status: StatusHandle,
    /// Counted from before the last renewal was sent, so it ends before any standby's count does.
    valid_until: Mutex<Instant>,
}

impl Lease {
    pub fn new(
        store: Arc<dyn StreamStore>,
        owner: String,
        lifetime: Duration,
        status: StatusHandle,
    ) -> Self {
        let key = keys::lease(store.stream());
        Self { store, key, owner, lifetime, status, valid_until: Mutex::new(Instant::now()) }
    }

    async fn write(&self, owner: Option<&str>, revision: u64) -> Result<()> {
        let value = LeaseValue {
            owner: owner.map(str::to_owned),
            lifetime_ms: self.lifetime.as_millis() as u64,
            renewed_at: now(),
            status: self.status.get(),
        };
        let sent_at = Instant::now();
        self.store.set(Book::Checkpoints, &self.key, to_json(&value)?, Some(revision)).await?;
        *self.valid_until.lock() = sent_at + self.lifetime;
        Ok(())
    }

    /// Waits until the lease is free, and takes it. `standing_by` is told of each other owner seen.
    pub async fn acquire(&self, mut standing_by: impl FnMut(&str)) -> Result<()> {
        let mut unchanged: Option<(u64, Instant)> = None;
        loop {
            let (revision, value) = LeaseValue::read(&*self.store).await?;
            if let Some(value) = value
                && let Some(other) = value.owner.as_ref().filter(|other| **other != self.owner)
            {
                let since = unchanged
                    .filter(|(seen, _)| *seen == revision)
                    .map_or_else(Instant::now, |(_, at)| at);
                unchanged = Some((revision, since));
                if since.elapsed() < value.lifetime() {
                    standing_by(other);
                    sleep(STANDBY_POLL).await;
                    continue;
                }
            }
            match self.write(Some(&self.owner), revision).await {
                Err(StoreError::Conflict(_)) => {}
                taken => return taken,
            }
        }
    }

    /// Fails unless the stored lease is this process's. Returns its revision.
    pub async fn confirm(&self) -> Result<u64> {
        match LeaseValue::read(&*self.store).await? {
            (revision, Some(value)) if value.owner.as_ref() == Some(&self.owner) => Ok(revision),
            _ => Err(StoreError::Conflict("the lease is no longer this process's".into())),
        }
    }

    /// Fails if the lease may have run out, as after the process was frozen.
    pub fn check(&self) -> Result<()> {
        if Instant::now() < *self.valid_until.lock() { Ok(()) } else { Err(Self::ran_out()) }
    }

    fn ran_out() -> StoreError {
        StoreError::Conflict("the lease ran out before it could be renewed".into())
    }

    /// Renews the lease until it is lost, and returns why.
    pub async fn keep(&self) -> StoreError {
        loop {
            let deadline = *self.valid_until.lock();
            let renewal = async {
                sleep(self.lifetime / RENEWALS_PER_LIFETIME).await;
                self.check()?;
                self.write(Some(&self.owner), self.confirm().await?).await
            };
            match timeout_at(deadline, renewal).await {
                Ok(Ok(()) | Err(StoreError::Unavailable(_))) => {}
                Ok(Err(error)) => return error,
                Err(_) => return Self::ran_out(),
            }
        }
    }

    /// Lets a standby take over at once.
    pub async fn release(&self) -> Result<()> {
        match self.write(None, self.confirm().await?).await {
            // A renewal that was on its way landed first.
            Err(StoreError::Conflict(_)) => self.write(None, self.confirm().await?).await,
            released => released,
        }
    }
}
