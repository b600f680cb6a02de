//! Where blocks come from: their model and its checks, the node's client, other sources and the shared feed.

mod block;
pub mod checks;
mod feed;
pub mod node;
mod receipt;
mod source;
mod sources;

pub use block::{Block, Consensus, GenesisRoots, Header, Link, NotUnderstood, Tx};
pub use feed::{Feed, NodeReport, Reader};
pub use receipt::Receipt;
pub use source::{ChainInfo, Need, Node, NodeError, Page};
pub use sources::{
    BlockSource, BlockSources, Delivery, Lack, LackCause, Offer, Offered, Origin, Purpose,
    SourceError,
};
