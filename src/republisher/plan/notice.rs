//! What an operator should know about a decision.

use super::Facts;
use crate::republisher::fork::Fork;
use crate::values::{Height, HeightRange};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Notice {
    #[error("{variable}={value} is below the {done} already reached, and changes nothing; {} would start the next job", done + 1)]
    Lowered { variable: String, value: u64, done: u64 },
    #[error("{what} is refused and stays pending, because ALLOW_REPUBLISHING is false")]
    Refused { what: String },
    #[error("the repair of {0} is refused and stays pending, because ALLOW_REPUBLISHING is false")]
    RepairRefused(HeightRange),
    #[error(
        "START_BLOCK={start} changes nothing: the stream starts at block {first_block}. To publish older blocks, set ARCHIVE_URL or use another BUCKET_PREFIX"
    )]
    StartsLater { start: Height, first_block: Height },
    #[error("{what} stays pending until {until}")]
    Pending { what: String, until: String },
    #[error(
        "{what} asks for no block that the stream has ({has}), so it is used up with nothing republished"
    )]
    NothingToDo { what: String, has: String },
    #[error(
        "stopped: the node's history differs from block {height} on, which takes back {depth} blocks, and \
         MAX_REORG_DEPTH is {max}. If the node is wrong, mend it or change FUEL_NODE_URL. If it is right, set \
         {scope}_REPUBLISH_START_BLOCK={height} and {scope}_REPUBLISH_COUNT={count}"
    )]
    TooDeep { height: Height, depth: u32, max: u32, scope: String, count: u64 },
}

impl Notice {
    pub(super) fn too_deep(facts: Facts<'_>, fork: Fork) -> Self {
        Self::TooDeep {
            height: fork.lowest,
            depth: fork.depth,
            max: facts.policy.max_reorg_depth,
            scope: facts.stream.to_ascii_uppercase(),
            count: facts.published.counters_reached().stream + 1,
        }
    }
}
