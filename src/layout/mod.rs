//! The stored format: what publisher and readers agree on. No IO.
//!
//! Every later release must read what these types write, so a new field needs a default.

mod changelog;
mod checkpoint;
mod history;
mod names;
mod overflow;
mod ranges;
mod runs;
mod state;

pub use changelog::{ChangelogEntry, EntryState};
pub use checkpoint::{Cause, Counters, Job, LastPublished, Phase, Strategy, Work};
pub use history::{IdPage, ShortId};
pub use names::{ApiVersion, Buckets, control, keys};
pub use overflow::{MAX_VALUE_BYTES, Overflow};
pub use ranges::{HeightRange, Ranges};
pub use runs::{Run, Runs};
pub use state::{Objects, StreamState};

use crate::values::Height;

/// The version of the bookkeeping's format. A release refuses a higher one than it knows.
pub const FORMAT: u32 = 1;

/// No writer sends more than this many messages past its last acknowledged one, so an owner that has
/// written this many in a row has shut out all earlier owners. Part of the format.
pub const WINDOW: u64 = 1024;

/// No record has a longer key. NATS closes a connection over a subject of about 4 KiB.
pub const MAX_KEY_BYTES: usize = 1024;

/// A key this far above a stream's records is a stranger's, or follows a very long silence.
pub const FAR_BLOCKS: Height = 1_000_000;

/// A `position` is kept for each multiple of this height.
pub const POSITION_INTERVAL: Height = 1000;

/// Where a key counts as lying if it does not start with a height: beyond any chain.
pub const NO_HEIGHT: Height = Height::MAX;

/// The highest height that a block can have.
pub const LAST_HEIGHT: Height = NO_HEIGHT - 1;

/// The height that a key starts with.
pub fn height_of(key: &str) -> Height {
    let end = key.bytes().position(|byte| byte == b'.').unwrap_or(key.len());
    key[..end].parse().unwrap_or(NO_HEIGHT)
}

/// Unix seconds.
pub fn now() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs())
}

/// A name that no other epoch, job, request or process has.
pub fn unique_name() -> String {
    use std::hash::{BuildHasher, RandomState};
    // `RandomState` is keyed by the operating system's generator.
    format!("{:016x}", RandomState::new().hash_one(std::time::SystemTime::now()))
}
