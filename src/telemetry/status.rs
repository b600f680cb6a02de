//! How a stream is doing. Its owner stores this in the lease.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::layout::HeightRange;
use crate::values::Height;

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

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct StreamStatus {
    pub activity: Activity,
    pub block_number: Option<Height>,
    pub node_tip: Option<Height>,
    /// What keeps the stream from going on.
    pub problem: Option<String>,
    /// Counters that are lowered, refused or pending, and the like.
    pub notices: Vec<String>,
    pub refuses_repair: bool,
    pub audit: Audit,
}

/// What the background audit has seen since the process started.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Audit {
    pub blocks: u64,
    pub faults: u64,
    pub last_faults: Option<HeightRange>,
}

#[derive(Clone, Debug, Default)]
pub struct StatusHandle(Arc<Mutex<StreamStatus>>);

impl StatusHandle {
    pub fn get(&self) -> StreamStatus {
        self.0.lock().clone()
    }

    pub fn update(&self, change: impl FnOnce(&mut StreamStatus)) {
        change(&mut self.0.lock());
    }
}
