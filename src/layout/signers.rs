//! Who signs a deployment's chain, as it is remembered while `BLOCK_SIGNERS` is not set.

use serde::{Deserialize, Serialize};

use crate::values::{Height, Id};

/// A key that signs from a height on, until a signer with a higher `from` replaces it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signer {
    pub address: Id,
    pub from: Height,
}

/// The value of the key [`StoredSigners::KEY`] in the checkpoints bucket.
#[derive(Debug, Serialize, Deserialize)]
pub struct StoredSigners {
    pub signers: Vec<Signer>,
}

impl StoredSigners {
    pub const KEY: &str = "signers";
}
