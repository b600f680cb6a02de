//! Where blocks come from: their model, the node's client, the shared feed and a simulated chain.

mod block;
mod feed;
pub mod node;
mod receipt;
pub mod sim;
mod source;

pub use block::{Block, Consensus, Header, Link, NotUnderstood, Tx};
pub use feed::{Feed, NodeReport, Reader};
pub use receipt::Receipt;
pub use source::{ChainInfo, Need, Node, NodeError, Page};
