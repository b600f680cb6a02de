//! Shares one fetch and one decode of each block between the streams that are in step.
//!
//! Readers near the same height ride in one convoy, whose task fetches ahead of them. A reader that
//! falls out of its convoy's buffer starts another, and rejoins when it has caught up.

mod convoy;
mod fetch;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use self::convoy::{Convoys, Rider};
use super::{Block, ChainInfo, Node, NodeError};
use crate::values::Height;

/// Readers that start this close together may share blocks. Anything older is fetched again, so
/// that a republish reads the node and not what a faulty node said earlier.
const FRESH_FOR: Duration = Duration::from_millis(300);

/// How often the node is asked about its chain, however many streams want to know.
const INFO_MAX_AGE: Duration = Duration::from_millis(900);

/// How often a lasting failure is logged.
const TROUBLE_LOG_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Feed(Arc<Shared>);

struct Shared {
    node: Arc<dyn Node>,
    parallel_pages: usize,
    convoys: Mutex<Convoys>,
    /// Wakes readers.
    arrived: Notify,
    /// Wakes fetchers that wait for room.
    advanced: Notify,
    tip: AtomicU32,
    failures: AtomicU64,
    info: tokio::sync::Mutex<Option<(Instant, Result<ChainInfo, NodeError>)>>,
    trouble_logged_at: Mutex<Option<Instant>>,
}

impl Feed {
    pub fn new(node: Arc<dyn Node>, parallel_pages: usize) -> Self {
        Self(Arc::new(Shared {
            node,
            parallel_pages,
            convoys: Mutex::default(),
            arrived: Notify::new(),
            advanced: Notify::new(),
            tip: AtomicU32::new(0),
            failures: AtomicU64::new(0),
            info: tokio::sync::Mutex::default(),
            trouble_logged_at: Mutex::default(),
        }))
    }

    /// What the node held a moment ago.
    pub async fn info(&self) -> Result<ChainInfo, NodeError> {
        let mut cached = self.0.info.lock().await;
        if let Some((_, info)) = cached.as_ref().filter(|(at, _)| at.elapsed() < INFO_MAX_AGE) {
            return info.clone();
        }
        let info = self.fresh_info().await;
        *cached = Some((Instant::now(), info.clone()));
        info
    }

    /// What the node holds now.
    pub async fn fresh_info(&self) -> Result<ChainInfo, NodeError> {
        let info = self.0.node.info().await.inspect_err(|error| self.0.log_trouble(error))?;
        self.0.tip.store(info.tip, Relaxed);
        Ok(info)
    }

    /// The node's tip, as of its latest reply.
    pub fn tip(&self) -> Height {
        self.0.tip.load(Relaxed)
    }

    /// How many requests to the node have failed.
    pub fn failures(&self) -> u64 {
        self.0.failures.load(Relaxed)
    }

    /// For questions that must not be answered from a buffer.
    pub fn node(&self) -> &dyn Node {
        &*self.0.node
    }

    /// Reads the blocks `from..=to`, waiting for those that do not exist yet.
    pub fn read(&self, from: Height, to: Height) -> Reader {
        let fresh_after = Instant::now().checked_sub(FRESH_FOR).unwrap_or_else(Instant::now);
        let rider = Rider { convoy: None, next: from.into(), last: to.into(), fresh_after };
        Reader { id: self.0.convoys.lock().add_rider(rider), shared: self.0.clone() }
    }

    /// Drops every buffered block, because the node's history has changed.
    pub fn forget(&self) {
        self.0.convoys.lock().clear();
        self.0.arrived.notify_waiters();
    }
}

impl Shared {
    fn log_trouble(&self, error: &NodeError) {
        self.failures.fetch_add(1, Relaxed);
        let mut logged_at = self.trouble_logged_at.lock();
        if logged_at.is_none_or(|at| at.elapsed() > TROUBLE_LOG_INTERVAL) {
            *logged_at = Some(Instant::now());
            tracing::warn!("{error}; trying again");
        }
    }
}

pub struct Reader {
    id: u64,
    shared: Arc<Shared>,
}

impl Reader {
    /// The next block, or `None` after the last. The node's failures are retried. Cancel safe.
    pub async fn next(&mut self) -> Option<Arc<Block>> {
        loop {
            let arrived = self.shared.arrived.notified();
            let start_fetcher = |convoy, from| {
                AbortOnDropHandle::new(tokio::spawn(fetch::run(self.shared.clone(), convoy, from)))
            };
            let taken = self.shared.convoys.lock().take(self.id, start_fetcher);
            self.shared.advanced.notify_waiters();
            match taken {
                convoy::Taken::Block(block) => return Some(block),
                convoy::Taken::Finished => return None,
                convoy::Taken::NotYet => arrived.await,
            }
        }
    }

    /// Why the blocks that this reader waits for do not come, if the node is failing.
    pub fn trouble(&self) -> impl Fn() -> Option<NodeError> + Send + Sync + use<> {
        let (shared, id) = (self.shared.clone(), self.id);
        move || shared.convoys.lock().trouble_of(id)
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.shared.convoys.lock().remove_rider(self.id);
        self.shared.advanced.notify_waiters();
    }
}
