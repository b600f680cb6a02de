//! Why a stream's session ended.

use crate::archive;
use crate::chain::{Lack, NodeError, NotUnderstood};
use crate::reader::StoreError;
use crate::values::Height;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Archive(#[from] archive::Error),
    #[error(transparent)]
    Node(#[from] NodeError),
    #[error(transparent)]
    NotUnderstood(#[from] NotUnderstood),
    /// The node has another block at this height than the stream has published.
    #[error("the node's block {0} is not the one that was published")]
    Diverged(Height),
    #[error("the node serves block {0} but not the one before it, so the two cannot be linked")]
    Unlinked(Height),
    #[error("the node is on chain {found}, but the stream holds chain {expected}")]
    WrongChain { expected: u64, found: u64 },
    #[error("the stream's task panicked")]
    Panicked,
    /// The settings ask for something that will not be done.
    #[error("{0}")]
    Refused(String),
}

impl From<Lack> for Error {
    fn from(lack: Lack) -> Self {
        Self::Node(NodeError::Lacks(lack))
    }
}

impl Error {
    /// Fails unless the node's chain is the stream's.
    pub fn check_chain(expected: u64, found: u64) -> Result<(), Self> {
        if found == expected { Ok(()) } else { Err(Self::WrongChain { expected, found }) }
    }

    /// Whether the process should stop, because trying again cannot help. A bucket that is unfit
    /// stops the start, but later only its own stream.
    pub fn is_fatal(&self) -> bool {
        matches!(self, Self::Refused(_))
    }

    pub fn cause(&self) -> ErrorCause {
        match self {
            Self::Store(StoreError::Conflict(_)) => ErrorCause::Conflict,
            Self::Store(
                StoreError::NoBucket(_) | StoreError::Unavailable(_) | StoreError::ServiceAway(_),
            ) => ErrorCause::Nats,
            Self::Store(StoreError::Unusable(_)) | Self::Refused(_) => ErrorCause::Refused,
            Self::Archive(_) => ErrorCause::Archive,
            Self::Node(_) => ErrorCause::Node,
            Self::NotUnderstood(_) => ErrorCause::Block,
            Self::Diverged(_) | Self::Unlinked(_) | Self::WrongChain { .. } => ErrorCause::Chain,
            Self::Panicked => ErrorCause::Panic,
        }
    }
}

/// The kinds of failure that are counted apart.
#[derive(Clone, Copy, Debug)]
pub enum ErrorCause {
    Node,
    Nats,
    /// Another writer got in first.
    Conflict,
    /// A bucket lost data.
    Loss,
    /// A block cannot be understood.
    Block,
    /// The node's chain is not the stream's.
    Chain,
    /// A setting, bucket or schema is refused.
    Refused,
    Panic,
    /// A step of the archive has failed.
    Archive,
    /// One of its files was damaged or missing.
    Damage,
}
