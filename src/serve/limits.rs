//! What the public may make the service spend, in all and for each client. `docs/serving.md` states these limits.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use rustix::process::Resource::Nofile;
use rustix::process::{Rlimit, getrlimit, setrlimit};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::problem::{Code, Problem};

/// The largest request that a way in takes.
#[derive(Clone, Copy)]
pub struct RequestSize {
    pub bytes: usize,
    /// In all of its filters together.
    pub values: usize,
}

impl RequestSize {
    pub const OVER_HTTP: Self = Self { bytes: 2 << 20, values: 25_000 };
    /// A client of NATS has a login, and may ask for the largest filter that the Rust client takes.
    pub const OVER_NATS: Self = Self { bytes: 8 << 20, values: 100_000 };
    /// The Rust client sends a filter only once. To correct a list's removed values, it adds those to the largest one.
    pub const OF_BATCHES: Self = Self { bytes: 16 << 20, values: 240_000 };

    pub fn check_bytes(self, bytes: usize) -> Result<(), Problem> {
        if bytes <= self.bytes {
            return Ok(());
        }
        Err(Problem::new(Code::TooLarge, format!("a request has at most {} MiB", self.bytes >> 20)))
    }
}

/// A page ends with the record that takes it past this, so that it usually fits one NATS message.
pub const PAGE_BYTES: usize = 700 << 10;

/// How long a request waits for its turn, and how long it may then take.
pub const MAX_WAIT: Duration = Duration::from_secs(5);
pub const MAX_WORK: Duration = Duration::from_secs(15);
/// A request that has been worked on for this long counts among the slow ones, if there is room.
pub const SLOW_WORK: Duration = Duration::from_secs(1);

/// A subscription counts as one more for this many values in its filters, which it keeps in memory.
const VALUES_A_SUBSCRIPTION: usize = 500;
/// A request or an answer up to this size is not counted, so that large ones cannot shut it out.
const SMALL_BYTES: usize = 32 << 10;
/// A larger batch counts among the large answers that are on their way.
const SMALL_BATCH_BYTES: usize = 96 << 10;
/// A client that has all of its subscriptions open can still make this many requests beside them.
const SPARE_CONNECTIONS: usize = 16;

/// For NATS, the archive's files, the probes, and connections that are being refused.
const OTHER_DESCRIPTORS: u64 = 512;
/// The most that macOS lets a process ask for.
const USUAL_DESCRIPTORS: u64 = 10_240;

/// Something of which the service has only so much.
#[derive(Clone, Copy, PartialEq)]
pub enum Resource {
    /// HTTP connections, and requests over NATS.
    Connections,
    Subscriptions,
    /// The values of the large filters that are kept between the Rust client's requests.
    FilterValues,
    /// Requests that are being worked on.
    Requests,
    /// Requests that have taken long. They mostly wait for the archive's store, and must not shut out the others.
    SlowRequests,
    /// Turns at reading history from NATS. A subscription holds some megabytes during its turn.
    Turns,
    /// The same for the archive, so that a bad store holds up no reader of the window.
    ArchiveTurns,
    /// The bytes of large requests that are on their way, however slowly they travel.
    Arriving,
    /// The same for large answers and events.
    Leaving,
    /// The same for small batches of events, which large ones must not shut out.
    Batches,
}

impl Resource {
    const ALL: [Self; 10] = [
        Self::Connections,
        Self::Subscriptions,
        Self::FilterValues,
        Self::Requests,
        Self::SlowRequests,
        Self::Turns,
        Self::ArchiveTurns,
        Self::Arriving,
        Self::Leaving,
        Self::Batches,
    ];

    fn total(self, max_connections: usize) -> usize {
        match self {
            Self::Connections => max_connections,
            // They leave a tenth of the connections to other requests.
            Self::Subscriptions => max_connections - max_connections / 10,
            Self::FilterValues => {
                Self::Subscriptions.total(max_connections) * VALUES_A_SUBSCRIPTION
            }
            Self::Requests => 64,
            Self::SlowRequests => 256,
            Self::Turns | Self::ArchiveTurns => 32,
            Self::Arriving => 64 << 20,
            Self::Leaving => 128 << 20,
            Self::Batches => 64 << 20,
        }
    }

    /// One client's part of the total, if it may have `per_client` subscriptions.
    fn share(self, max_connections: usize, per_client: usize) -> usize {
        let total = self.total(max_connections);
        match self {
            Self::Connections => per_client + SPARE_CONNECTIONS,
            Self::Subscriptions => per_client,
            Self::FilterValues => per_client * VALUES_A_SUBSCRIPTION,
            // These are held only briefly, so a client gets at least a quarter.
            _ => (total.saturating_mul(per_client) / max_connections).max(total / 4),
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Connections => "connections",
            Self::Subscriptions => "subscriptions",
            Self::FilterValues => "values in its filters",
            Self::Requests => "requests",
            Self::SlowRequests => "slow requests",
            Self::Turns => "readers of history",
            Self::ArchiveTurns => "readers of the archive",
            Self::Arriving => "large requests on their way",
            Self::Leaving => "large answers on their way",
            Self::Batches => "events on their way",
        }
    }
}

struct Pool {
    size: usize,
    free: Arc<Semaphore>,
}

impl Pool {
    /// Something that is larger than the pool takes all of it, and so passes when it is alone.
    fn permits(&self, amount: usize) -> u32 {
        amount.min(self.size) as u32
    }
}

/// A pool of each resource.
struct Pools([Pool; Resource::ALL.len()]);

impl Pools {
    fn new(size_of: impl Fn(Resource) -> usize) -> Arc<Self> {
        let pool = |size| Pool { size, free: Arc::new(Semaphore::new(size)) };
        Arc::new(Self(Resource::ALL.map(size_of).map(pool)))
    }

    fn of(&self, resource: Resource) -> &Pool {
        &self.0[resource as usize]
    }
}

/// The service's totals, and the share of each client that holds anything.
pub struct Limits {
    max_connections: usize,
    per_client: usize,
    totals: Arc<Pools>,
    shares: Mutex<HashMap<IpAddr, Weak<Pools>>>,
}

impl Limits {
    /// `per_client` is a number of subscriptions, and by default a tenth of `max_connections`.
    pub fn new(max_connections: usize, per_client: Option<usize>) -> Self {
        Self {
            max_connections,
            per_client: per_client.unwrap_or(max_connections.div_ceil(10)),
            totals: Pools::new(|resource| resource.total(max_connections)),
            shares: Mutex::default(),
        }
    }

    pub fn in_use(&self, resource: Resource) -> usize {
        let pool = self.totals.of(resource);
        pool.size - pool.free.available_permits()
    }

    /// For a client that cannot be told from others, such as any over NATS. Only the totals bound it.
    pub fn of_anyone(&self) -> Allowance {
        Allowance { share: None, totals: self.totals.clone() }
    }

    pub fn of_client(&self, client: IpAddr) -> Allowance {
        let mut shares = self.shares.lock();
        let share = shares.get(&client).and_then(Weak::upgrade).unwrap_or_else(|| {
            // Clients that hold nothing are forgotten before the map would grow.
            if shares.len() == shares.capacity() {
                shares.retain(|_, share| share.strong_count() > 0);
                let left = shares.len();
                shares.reserve(left);
            }
            let share = Pools::new(|it| it.share(self.max_connections, self.per_client));
            shares.insert(client, Arc::downgrade(&share));
            share
        });
        Allowance { share: Some(share), totals: self.totals.clone() }
    }
}

/// What one client may spend. All that it takes comes out of its share and out of the totals.
#[derive(Clone)]
pub struct Allowance {
    share: Option<Arc<Pools>>,
    totals: Arc<Pools>,
}

/// An amount of a resource, which is given back when this is dropped.
pub struct Held {
    pub resource: Resource,
    pub amount: usize,
    _permits: Vec<OwnedSemaphorePermit>,
    /// Without it the client could be forgotten, and get a second share.
    _share: Option<Arc<Pools>>,
}

impl Allowance {
    /// The share comes first, so that a client waits behind its own requests before it queues with others.
    fn pools(&self, resource: Resource) -> impl Iterator<Item = (&'static str, &Pool)> {
        let share = self.share.iter().map(move |share| ("this client", share.of(resource)));
        share.chain([("the service", self.totals.of(resource))])
    }

    pub fn try_take(&self, resource: Resource, amount: usize) -> Result<Held, Problem> {
        let take = |(whose, pool): (&str, &Pool)| {
            let permit = pool.free.clone().try_acquire_many_owned(pool.permits(amount));
            permit.map_err(|_| Problem::busy(whose, resource.name()))
        };
        let _permits = self.pools(resource).map(take).collect::<Result<_, _>>()?;
        Ok(Held { resource, amount, _permits, _share: self.share.clone() })
    }

    /// Waits in line.
    pub async fn take(&self, resource: Resource, amount: usize) -> Held {
        let mut _permits = Vec::new();
        for (_, pool) in self.pools(resource).collect::<Vec<_>>() {
            _permits.extend(pool.free.clone().acquire_many_owned(pool.permits(amount)).await);
        }
        Held { resource, amount, _permits, _share: self.share.clone() }
    }

    /// Whether none is left, which is also so whenever somebody waits for some.
    pub fn is_used_up(&self, resource: Resource) -> bool {
        self.pools(resource).any(|(_, pool)| pool.free.available_permits() == 0)
    }

    /// Whether at most a twentieth is left.
    pub fn is_scarce(&self, resource: Resource) -> bool {
        self.pools(resource).any(|(_, pool)| pool.free.available_permits() <= pool.size / 20)
    }

    /// `values` is how many its filters have, over all of its streams.
    pub fn take_subscription(&self, values: usize) -> Result<Held, Problem> {
        self.try_take(Resource::Subscriptions, 1 + values / VALUES_A_SUBSCRIPTION)
    }

    /// Which room a batch of this size takes while it is on its way.
    pub fn pool_for_batch(bytes: usize) -> Resource {
        if bytes > SMALL_BATCH_BYTES { Resource::Leaving } else { Resource::Batches }
    }

    pub fn room_for_request(&self, bytes: usize) -> Result<Held, Problem> {
        self.try_take(Resource::Arriving, unless_small(bytes))
    }

    /// The same bytes, which count until the last of them is sent.
    pub fn counted(&self, bytes: Vec<u8>) -> Result<Bytes, Problem> {
        struct Counted {
            bytes: Vec<u8>,
            _room: Held,
        }
        impl AsRef<[u8]> for Counted {
            fn as_ref(&self) -> &[u8] {
                &self.bytes
            }
        }
        let _room = self.try_take(Resource::Leaving, unless_small(bytes.len()))?;
        Ok(Bytes::from_owner(Counted { bytes, _room }))
    }
}

fn unless_small(bytes: usize) -> usize {
    if bytes <= SMALL_BYTES { 0 } else { bytes }
}

/// Raises the process's limit of descriptors, which is often 1,024. Returns how many of `wanted` then fit.
pub fn make_room_for_connections(wanted: usize) -> usize {
    let Rlimit { current, maximum } = getrlimit(Nofile);
    let needed = wanted as u64 + OTHER_DESCRIPTORS;
    let is_granted = |limit: &u64| {
        current.is_none_or(|current| current >= *limit)
            || setrlimit(Nofile, Rlimit { current: Some(*limit), maximum }).is_ok()
    };
    let tries = [needed, maximum.unwrap_or(needed), USUAL_DESCRIPTORS].map(|it| it.min(needed));
    let granted = tries.into_iter().find(is_granted).or(current).unwrap_or(needed);
    (granted.saturating_sub(OTHER_DESCRIPTORS) as usize).clamp(1, wanted)
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    #[test]
    fn large_answers_count_until_they_are_sent_and_small_ones_always_pass() {
        let anyone = Limits::new(10, None).of_anyone();
        let _most = anyone.try_take(Resource::Leaving, 127 << 20).unwrap();
        let unsent = anyone.counted(vec![0; 1 << 20]).unwrap().slice(..1);
        assert!(anyone.counted(vec![0; SMALL_BYTES + 1]).is_err());
        assert!(anyone.counted(vec![0; SMALL_BYTES]).is_ok());
        drop(unsent);
        assert!(anyone.counted(vec![0; 1 << 20]).is_ok());
    }

    #[test]
    fn a_client_keeps_its_one_share_while_many_others_come_and_go() {
        let limits = Limits::new(100, None);
        let of = |number| limits.of_client(Ipv4Addr::from_bits(number).into());
        let held = of(0).take_subscription(9 * VALUES_A_SUBSCRIPTION).unwrap();
        (1..10_000).for_each(|number| drop(of(number).take_subscription(0).unwrap()));
        assert!(limits.shares.lock().len() < 100);
        assert!(of(0).take_subscription(0).is_err_and(|it| it.message.contains("this client")));
        assert_eq!(limits.in_use(Resource::Subscriptions), 10);
        drop(held);
        assert!(of(0).take_subscription(0).is_ok());
    }
}
