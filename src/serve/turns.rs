//! Turns at reading history, so that a few readers cannot keep all others waiting.

use std::time::Duration;

use tokio::time::Instant;

use super::limits::{Allowance, Held, Resource};

/// While others wait, a turn ends with the first batch after this.
const TURN: Duration = Duration::from_secs(2);
/// A turn also ends when no batch comes for this long. That outlasts the wait for a store that hangs, so that the
/// reader is told of the store.
pub const SILENT_TURN: Duration = Duration::from_secs(12);

pub struct Turn {
    began: Instant,
    held: Held,
}

impl Turn {
    pub fn pool_for(is_archived: bool) -> Resource {
        if is_archived { Resource::ArchiveTurns } else { Resource::Turns }
    }

    /// Waits in line.
    pub async fn take(allowance: &Allowance, pool: Resource) -> Self {
        let held = allowance.take(pool, 1).await;
        Self { began: Instant::now(), held }
    }

    /// Whether a reader whose next batch needs a turn of `pool` has to queue again.
    pub fn is_over(&self, allowance: &Allowance, pool: Resource) -> bool {
        self.held.resource != pool || (self.began.elapsed() > TURN && allowance.is_used_up(pool))
    }
}
