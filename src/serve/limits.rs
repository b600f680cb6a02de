//! What the public may make the service spend. `docs/serving.md` states these.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::problem::Problem;

pub const MAX_REQUEST_BYTES: usize = 2 << 20;
/// In all of a request's sets together.
pub const MAX_VALUES: usize = 25_000;
/// A page ends with the record that takes it past this, so that it usually fits one NATS message.
pub const PAGE_BYTES: usize = 700 << 10;

pub const REQUESTS_AT_ONCE: usize = 64;
/// How long a request waits to be one of those, and how long it may then take.
pub const MAX_WAIT: Duration = Duration::from_secs(5);
pub const MAX_WORK: Duration = Duration::from_secs(15);

/// Subscriptions that read history. Each holds some megabytes while it does, so the others wait their turn.
pub const CATCHING_UP_AT_ONCE: usize = 32;
/// A subscription counts as one more for this many values in its filters, which it keeps in memory.
const VALUES_A_PLACE: usize = 500;

/// For the requests, and the answers, that are on their way, however slowly they travel. Small ones are not counted.
const ARRIVING_BYTES: usize = 64 << 20;
const LEAVING_BYTES: usize = 256 << 20;
const SMALL_BYTES: usize = 32 << 10;

/// For NATS, the archive's files, the probes, and connections that are being refused.
const OTHER_DESCRIPTORS: u64 = 512;
/// The most that macOS lets a process ask for.
const USUAL_DESCRIPTORS: u64 = 10_240;

pub struct Limits {
    pub max_connections: usize,
    /// HTTP connections, and requests over NATS.
    pub connections: Arc<Semaphore>,
    pub requests: Arc<Semaphore>,
    pub catching_up: Arc<Semaphore>,
    pub subscriptions: Arc<Semaphore>,
    arriving: Arc<Semaphore>,
    leaving: Arc<Semaphore>,
}

impl Limits {
    pub fn new(max_connections: usize) -> Self {
        let of = |permits| Arc::new(Semaphore::new(permits));
        Self {
            max_connections,
            connections: of(max_connections),
            requests: of(REQUESTS_AT_ONCE),
            catching_up: of(CATCHING_UP_AT_ONCE),
            subscriptions: of(Self::places(max_connections)),
            arriving: of(ARRIVING_BYTES),
            leaving: of(LEAVING_BYTES),
        }
    }

    /// Subscriptions leave a tenth of the connections to other requests.
    pub fn places(max_connections: usize) -> usize {
        max_connections - max_connections / 10
    }

    pub fn place_for(&self, values: usize) -> Result<OwnedSemaphorePermit, Problem> {
        let places = (1 + values / VALUES_A_PLACE).min(Self::places(self.max_connections));
        let taken = self.subscriptions.clone().try_acquire_many_owned(places as u32);
        taken.map_err(|_| Problem::busy("subscriptions"))
    }

    pub fn room_for_request(&self, bytes: usize) -> Result<OwnedSemaphorePermit, Problem> {
        room(&self.arriving, bytes).ok_or_else(|| Problem::busy("large requests on their way"))
    }

    fn room_for_answer(&self, bytes: usize) -> Result<OwnedSemaphorePermit, Problem> {
        room(&self.leaving, bytes).ok_or_else(|| Problem::busy("large answers on their way"))
    }

    /// The same bytes, which count until the last of them is sent.
    pub fn counted(&self, bytes: Vec<u8>) -> Result<Bytes, Problem> {
        struct Counted {
            bytes: Vec<u8>,
            _room: OwnedSemaphorePermit,
        }
        impl AsRef<[u8]> for Counted {
            fn as_ref(&self) -> &[u8] {
                &self.bytes
            }
        }
        Ok(Bytes::from_owner(Counted { _room: self.room_for_answer(bytes.len())?, bytes }))
    }
}

fn room(all: &Arc<Semaphore>, bytes: usize) -> Option<OwnedSemaphorePermit> {
    let counted = if bytes <= SMALL_BYTES { 0 } else { bytes.min(LEAVING_BYTES) };
    all.clone().try_acquire_many_owned(counted as u32).ok()
}

/// Raises the process's limit of descriptors, which is often 1,024. Returns how many of `wanted` then fit.
pub fn make_room_for_connections(wanted: usize) -> usize {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let needed = wanted as u64 + OTHER_DESCRIPTORS;
    let is_granted = |limit: &u64| {
        current.is_none_or(|current| current >= *limit)
            || setrlimit(Resource::Nofile, Rlimit { current: Some(*limit), maximum }).is_ok()
    };
    let tries = [needed, maximum.unwrap_or(needed), USUAL_DESCRIPTORS].map(|it| it.min(needed));
    let granted = tries.into_iter().find(is_granted).or(current).unwrap_or(needed);
    (granted.saturating_sub(OTHER_DESCRIPTORS) as usize).clamp(1, wanted)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_answers_count_until_they_are_sent_and_small_ones_always_pass() {
        let limits = Limits::new(10);
        let _most = limits.room_for_answer(LEAVING_BYTES - (1 << 20)).unwrap();
        let unsent = limits.counted(vec![0; 1 << 20]).unwrap().slice(..1);
        assert!(
            limits.room_for_answer(SMALL_BYTES + 1).is_err()
                && limits.room_for_answer(SMALL_BYTES).is_ok()
        );
        drop(unsent);
        assert!(limits.room_for_answer(1 << 20).is_ok());
    }
}
