//! How a stream is doing. Its owner stores this in the lease.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{JobProgress, LastPublished, SourceShare};
use crate::values::{Height, HeightRange};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Activity {
    #[default]
    Starting,
    /// Another process owns the stream.
    Standby,
    CatchingUp,
    Live,
    Republishing,
    /// For the node.
    Waiting,
    /// Until the operator acts.
    Halted,
    /// It is being restarted after an error.
    Failing,
    Stopped,
    /// Written by a newer release.
    #[serde(other)]
    Unknown,
}

impl fmt::Display for Activity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What a process says of one of its streams: what it is doing, and what is in its way.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct OwnerStatus {
    pub activity: Activity,
    pub block_number: Option<Height>,
    pub block_time: Option<i64>,
    pub node_tip: Option<Height>,
    pub node_tip_time: Option<i64>,
    /// Whether this process holds the lease.
    #[serde(skip)]
    pub is_owner: bool,
    /// For how long nothing has moved, once that is longer than `STUCK_SECONDS`.
    pub stuck_seconds: Option<u64>,
    /// While it catches up: how long that will take, if it gains on the chain.
    pub seconds_to_tip: Option<u64>,
    /// The job in hand. Its time left is that of its part in the window.
    pub job: Option<JobProgress>,
    pub held: HeldCounters,
    /// What keeps the stream from going on.
    pub problem: Option<String>,
    /// Counters that are lowered, refused or pending, and the like.
    pub notices: Vec<String>,
    pub refuses_repair: bool,
    /// Who serves the old blocks that the stream has yet to read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<SourceShare>,
    pub audit: Audit,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub archive: Option<ArchiveStatus>,
}

/// What a stream's owner says of its archive.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ArchiveStatus {
    pub records: u64,
    pub bytes: u64,
    /// The window's size, as a percentage of its setting.
    pub window_percent: u64,
    /// The blocks that the backfill has yet to read, and those that jobs have.
    pub backfill_blocks: u64,
    pub job_blocks: u64,
    /// The highest height that a job has read since its last commit.
    pub job_reached: Option<Height>,
    /// For both, at the recent pace.
    pub seconds_left: Option<u64>,
    /// What keeps blocks from being archived, or from being served.
    pub problem: Option<String>,
}

impl ArchiveStatus {
    pub fn blocks_left(&self) -> u64 {
        self.backfill_blocks + self.job_blocks
    }

    /// Sets what a checkpoint tells.
    pub fn take_counts(&mut self, published: &LastPublished) {
        let contents = published.archive.as_ref().map(|archive| &archive.contents);
        (self.records, self.bytes) =
            contents.map_or((0, 0), |contents| (contents.records, contents.bytes));
        self.backfill_blocks = published.archive_gaps().count();
        self.job_blocks =
            published.archive_jobs().iter().map(|job| job.work.remaining(Height::MAX).len()).sum();
    }
}

impl OwnerStatus {
    /// The notice of a process that can no longer be told of raises.
    pub const BROKEN_ENV_FILE: &str = "the publisher's ENV_FILE is broken or gone, so it sees no raise. The last good settings hold, and its log says what is wrong";

    /// The activity, unless it is stuck.
    pub fn state(&self) -> String {
        match self.stuck_seconds {
            Some(_) if self.activity != Activity::Halted => "stuck".into(),
            _ => self.activity.to_string(),
        }
    }

    pub fn lag_blocks(&self) -> Option<u32> {
        Some(self.node_tip?.saturating_sub(self.block_number?))
    }

    /// From the time of its newest block to that of the node's.
    pub fn lag_seconds(&self) -> Option<u64> {
        if self.lag_blocks()? == 0 {
            return Some(0);
        }
        // A genesis block has no time.
        let own = self.block_time.filter(|time| *time > 0)?;
        Some(self.node_tip_time?.saturating_sub(own).max(0).unsigned_abs())
    }
}

/// What the background audit has seen since the process started.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Audit {
    pub blocks: u64,
    pub faults: u64,
    pub last_faults: Option<HeightRange>,
}

/// How many raises and repairs do not lead to a job, by why.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct HeldCounters {
    pub refused: u32,
    pub pending: u32,
    pub lowered: u32,
}
