//! What the simulation, the tests against real servers and the benchmarks need. None of it is an interface.

// To play a chain and its node.
pub use crate::chain::checks::{Signers, check_block};
pub use crate::chain::node::{
    HttpNode, MAX_BLOCK_REPLY_BYTES, check::block as decode_block, query,
};
pub use crate::chain::{
    Block, BlockSource, BlockSources, ChainInfo, Consensus, Delivery, Feed, Need, Node, NodeError,
    NotUnderstood, Offer, Origin, Page, Purpose, SourceError,
};
pub use crate::simulator::exchange::{EXCHANGE, log_id};
pub use crate::simulator::{CHAIN_ID, SimChain, SimNode, Traffic};

// To define a stream of their own.
pub use crate::schema::describe;
pub use crate::streams::{ChainOrder, Derive, Encoded, Object, Row, Sealed, StreamDef};

pub mod streams {
    pub use crate::streams::{ALL, named};
}

// To stand in for NATS, and to hold that to the real one.
pub use crate::reader::nats::{Api, NatsReader};
pub use crate::reader::{
    Detail, Entry, Kind, Message, Pushed, Result, SharedBucket, Span, StoreError, StreamReader,
};
pub use crate::store::nats::{BucketOptions, NatsStore};
pub use crate::store::{Pipe, StreamStore, Writer};

// To stand in for the archive's store, and to read what lies there.
pub use crate::archive::{Archive, DirectReader, Files, Listed, Location};
pub use crate::layout::Head;
pub use crate::reader::{ArchiveQuery, ArchiveReader, ArchivedBlocks};
pub use crate::util::Failure;

// To run the real publisher, client and mirror.
pub use crate::app::{Daemon, Deployment, Settings};
pub use crate::batches::{BatchReader, BatchSize, Broadcast, NotRead, Source, Sources};
pub use crate::client::{RawSubscription, follow_for_all};
pub use crate::mirror::Database;
pub use crate::ops::verify::{Checked, Checker, Report};
pub use crate::republisher::archiver::adopt;
pub use crate::republisher::{
    ArchiveAccess, Background, Policy, RepublishSettings, Republisher, Scope, StatusHandle, Window,
};
pub use crate::store::{request_cancel, request_repair};
pub use crate::util::clock::follow_virtual_time;

// To stand in for a service.
pub use crate::reader::remote::frame;

// To check what they stored.
pub use crate::layout::{
    Activity, Buckets, CancelRequest, CursorWithList, Job, LastPublished, LeaseValue,
    MAX_WRITES_IN_FLIGHT, Overflow, Pattern, Phase, Runs, ShortId, height_of,
};
pub use crate::reader::{ByHeight, Snapshot, stored};
pub use crate::values::{NO_HEIGHT, Ranges};
