//! `lease.{stream}`: which process writes a stream.
//!
//! A lease only keeps owners from getting in each other's way; the writer's fence keeps the data safe.
//! No clocks are compared: a lease has run out when a watcher has seen no renewal for its lifetime.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout_at};

use super::{StreamStore, to_json};
use crate::layout::{LeaseValue, OwnerStatus, keys};
use crate::reader::{Result, SharedBucket, StoreError, stored};
use crate::util::clock;

/// How often a standby looks, which bounds the takeover after a clean stop.
const STANDBY_POLL: Duration = Duration::from_millis(150);

/// One process's claim to write one stream. It is taken once free, renewed six times a lifetime, and
/// released at a clean stop. Each renewal also stores what `status` says.
pub struct Lease {
    store: Arc<dyn StreamStore>,
    key: String,
    owner: String,
    lifetime: Duration,
    status: Box<dyn Fn() -> OwnerStatus + Send + Sync>,
    /// Counted from before the last renewal was sent, so it ends before any standby's count does.
    valid_until: Mutex<Instant>,
}

impl Lease {
    pub fn new(
        store: Arc<dyn StreamStore>,
        owner: String,
        lifetime: Duration,
        status: impl Fn() -> OwnerStatus + Send + Sync + 'static,
    ) -> Self {
        let key = keys::lease(store.stream());
        Self {
            store,
            key,
            owner,
            lifetime,
            status: Box::new(status),
            valid_until: Mutex::new(Instant::now()),
        }
    }

    async fn write(&self, owner: Option<&str>, kv_revision: u64) -> Result<()> {
        let value = LeaseValue {
            owner: owner.map(str::to_owned),
            lifetime_ms: self.lifetime.as_millis() as u64,
            renewed_at: clock::now(),
            status: (self.status)(),
        };
        let sent_at = Instant::now();
        self.store
            .set(SharedBucket::Checkpoints, &self.key, to_json(&value)?, Some(kv_revision))
            .await?;
        *self.valid_until.lock() = sent_at + self.lifetime;
        Ok(())
    }

    /// Waits until the lease is free, and takes it. `standing_by` is told of each other owner seen.
    pub async fn acquire(&self, mut standing_by: impl FnMut(&str)) -> Result<()> {
        let mut unchanged: Option<(u64, Instant)> = None;
        loop {
            let entry = stored::lease_entry(&*self.store).await?;
            let kv_revision = entry.kv_revision;
            let held = match entry.understood::<LeaseValue>() {
                Some(value) => value.owner.clone().zip(Some(value.lifetime())),
                // It may be a later release's, so it counts as held for as long as it is renewed.
                None => entry.value.map(|_| ("an unknown process".into(), self.lifetime)),
            };
            if let Some((other, lifetime)) = held.filter(|(other, _)| *other != self.owner) {
                let since = unchanged
                    .filter(|(seen, _)| *seen == kv_revision)
                    .map_or_else(Instant::now, |(_, at)| at);
                unchanged = Some((kv_revision, since));
                if since.elapsed() < lifetime {
                    standing_by(&other);
                    sleep(STANDBY_POLL).await;
                    continue;
                }
            }
            match self.write(Some(&self.owner), kv_revision).await {
                Err(StoreError::Conflict(_)) => {}
                taken => return taken,
            }
        }
    }

    /// Fails unless the stored lease is this process's. Returns its KV revision.
    pub async fn confirm(&self) -> Result<u64> {
        let entry = stored::lease_entry(&*self.store).await?;
        match entry.understood::<LeaseValue>().and_then(|value| value.owner) {
            Some(owner) if owner == self.owner => Ok(entry.kv_revision),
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
                sleep(self.lifetime / LeaseValue::RENEWALS_PER_LIFETIME).await;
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
