//! The stored format: the names and the types of all that is stored. It does no IO.
//!
//! Every later release must read what these types write, so a new field needs a default. The clients of
//! earlier releases must go on reading them too, so a stored enum can gain no variant.

mod archive;
mod base_asset;
mod changelog;
mod checkpoint;
mod cursor;
mod format;
mod ids;
mod job;
mod kept_list;
mod lease;
mod live;
mod names;
mod overflow;
mod pattern;
mod peaks;
mod progress;
mod queue;
mod requests;
mod runs;
mod schemas;
mod shares;
mod signers;
mod status;
mod version;

pub use archive::{
    ArchiveState, Catalog, CatalogName, Contents, DataFile, Extent, Head, IndexPart, Ownership,
    Segment, Sublist,
};
pub use base_asset::BaseAsset;
pub use changelog::{ChangelogEntry, EntryState};
pub use checkpoint::{Counters, LastPublished, Unserved};
pub use cursor::{Correction, Cursor, Seen};
pub use format::{Formats, UnknownFields, Unreadable, parse};
pub use ids::{IdPage, ShortId};
pub use job::{Cause, Job, Phase, Strategy, Work};
#[cfg(feature = "publisher")]
pub use kept_list::CursorWithList;
pub use kept_list::{KeptList, Search};
#[cfg(feature = "mirror")]
pub use kept_list::{Removal, RemovedValues};
pub use lease::LeaseValue;
pub use live::{Live, OldestKept};
pub use names::{ApiVersion, Buckets, control, keys};
pub use overflow::{MAX_VALUE_BYTES, Overflow};
pub use pattern::{Allowed, Pattern, is_token};
pub use peaks::Peaks;
pub use progress::{JobProgress, Stage};
pub use queue::Queue;
pub use requests::{CancelRequest, RepairRequest};
pub use runs::{Run, Runs};
pub use schemas::{Applied, Refusal, SchemaHistory};
pub use shares::SourceShare;
pub use signers::{Signer, StoredSigners};
pub use status::{Activity, ArchiveStatus, Audit, HeldCounters, OwnerStatus};
pub use version::{VersionInfo, VersionStatus};

use crate::values::{Height, NO_HEIGHT};

/// No writer sends more than this many messages past its last acknowledged one, so an owner that has
/// written this many in a row has shut out all earlier owners. Part of the format.
pub const MAX_WRITES_IN_FLIGHT: u64 = 1024;

/// No record has a longer key. NATS closes a connection over a subject of about 4 KiB.
pub const MAX_KEY_BYTES: usize = 1024;

/// A key this far above a stream's records is a stranger's, or follows a very long silence.
pub const FAR_BLOCKS: Height = 1_000_000;

/// A `position` is kept for each multiple of this height.
pub const POSITION_INTERVAL: Height = 1000;

/// The height that a key starts with.
pub fn height_of(key: &str) -> Height {
    let end = key.bytes().position(|byte| byte == b'.').unwrap_or(key.len());
    key[..end].parse().unwrap_or(NO_HEIGHT)
}
