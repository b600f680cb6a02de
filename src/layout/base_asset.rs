//! The chain's base asset, which messages carry and no record names.

use serde::{Deserialize, Serialize};

use crate::values::Id;

/// The value of the key [`BaseAsset::KEY`] in the checkpoints bucket.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BaseAsset {
    pub asset_id: Id,
}

impl BaseAsset {
    pub const KEY: &str = "base_asset";
}
