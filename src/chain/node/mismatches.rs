//! What follows from a block that fails a check.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::warn;

use crate::chain::checks::{Check, Level, Mismatch};
use crate::values::Height;

const LOG_INTERVAL: Duration = Duration::from_secs(10);
const MAX_REMEMBERED: usize = 1024;

pub enum Verdict {
    Publish,
    AskAgain,
    AskNextNode,
}

#[derive(Default)]
pub struct Mismatches {
    counts: [AtomicU64; Check::NAMES.len()],
    /// Each node, by its place, that has failed once at a height.
    failed_once: Mutex<BTreeSet<(usize, Height)>>,
    logged_at: Mutex<Option<Instant>>,
}

impl Mismatches {
    pub fn judge(&self, level: Level, node: usize, mismatch: &Mismatch) -> Verdict {
        if level == Level::Off {
            return Verdict::Publish;
        }
        self.count(mismatch.check);
        if level == Level::Warn {
            let mut logged_at = self.logged_at.lock();
            if logged_at.is_none_or(|at| at.elapsed() > LOG_INTERVAL) {
                *logged_at = Some(Instant::now());
                warn!("{mismatch}. It is used all the same, since BLOCK_CHECKS=warn");
            }
            return Verdict::Publish;
        }
        let mut failed_once = self.failed_once.lock();
        if failed_once.remove(&(node, mismatch.height)) {
            return Verdict::AskNextNode;
        }
        if failed_once.len() >= MAX_REMEMBERED {
            failed_once.clear();
        }
        failed_once.insert((node, mismatch.height));
        Verdict::AskAgain
    }

    pub fn count(&self, check: Check) {
        self.counts[check as usize].fetch_add(1, Relaxed);
    }

    /// How often each check has failed, by its name.
    pub fn counts(&self) -> Vec<(&'static str, u64)> {
        Check::NAMES.into_iter().zip(self.counts.iter().map(|count| count.load(Relaxed))).collect()
    }
}
