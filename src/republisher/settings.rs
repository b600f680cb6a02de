//! What a stream's task is told: the settings that are fixed, and those that may change while it runs.

use std::collections::BTreeMap;
use std::time::Duration;

use semver::Version;

use super::Window;
use crate::layout::{Counters, Strategy};
use crate::values::Height;

/// The scope that stands for every stream.
pub const ALL_STREAMS: &str = "ALL";

/// The settings that are fixed while a process runs.
#[derive(Clone, Debug)]
pub struct Policy {
    /// Names this process in its leases.
    pub owner: String,
    pub release: Version,
    pub start_block: Option<StartBlock>,
    pub window: Window,
    pub max_reorg_depth: u32,
    pub lease_lifetime: Duration,
    /// False for `verify --repair` and `cancel`, which leave new blocks and raises to a publisher.
    pub is_publisher: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StartBlock {
    At(Height),
    Latest,
}

/// The `X_REPUBLISH_…` variables of one `X`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scope {
    pub count: u64,
    pub start_block: Option<Height>,
    pub end_block: Option<Height>,
    pub strategy: Option<Strategy>,
    pub reason: Option<String>,
    pub min_release: Option<Version>,
}

/// The settings that may change while the process runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RepublishSettings {
    pub allow: bool,
    /// By `ALL` or a stream's name in capitals.
    pub scopes: BTreeMap<String, Scope>,
}

impl RepublishSettings {
    pub fn scope(&self, name: &str) -> &Scope {
        static UNSET: Scope = Scope {
            count: 0,
            start_block: None,
            end_block: None,
            strategy: None,
            reason: None,
            min_release: None,
        };
        self.scopes.get(name).unwrap_or(&UNSET)
    }

    pub fn counters(&self, stream: &str) -> Counters {
        Counters {
            all: self.scope(ALL_STREAMS).count,
            stream: self.scope(&stream.to_ascii_uppercase()).count,
        }
    }
}
