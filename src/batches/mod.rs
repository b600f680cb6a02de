//! The one way to read a stream's records: [`BatchReader`] gives confirmed batches for heights, a filter and an order.
//!
//! A publisher may rewrite any height at any time, and readers take no lock. So every read has three steps:
//!
//! 1. Take a [`View`] of each stream's state, which says where each height lies and which ones a job is rewriting.
//! 2. Read a batch of whole blocks from the tier that holds them.
//! 3. Read the state again. A job commits before it writes, so one that has disturbed the batch shows there.
//!
//! The tiers are the archive, the window in NATS, and [`Recent`] blocks in memory. [`Source::blocks`] chooses among
//! them, and nothing above it knows which one answered. Subscriptions, pages, point reads, `verify`, `versions copy`
//! and the archiver differ only in which heights they ask for, and in what they do when a job is in the way.
//!
//! A reader of a service's URL has the service do the last two steps, as [`remote`] describes.

mod each_height;
mod error;
mod joined;
mod reader;
mod recent;
mod record;
pub mod remote;
mod source;
mod sources;
mod version;
mod view;
mod window;

pub use self::each_height::EachHeight;
pub use self::error::{Error, NotRead};
#[cfg(feature = "publisher")]
pub use self::joined::JoinedBlocks;
pub use self::reader::{Batch, BatchReader, BatchSize};
pub use self::recent::{Broadcast, Recent, ViewChange};
pub use self::record::{Found, RawRecord};
pub use self::source::Source;
pub use self::sources::{Sources, tx_id};
pub use self::version::{Origin, Presence, PublishedVersion};
pub use self::view::{Needs, View, held_by_all, readable_in_all};
pub use self::window::in_chain_order;
