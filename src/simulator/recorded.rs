//! Serves blocks that were saved earlier, for tests that must not depend on today's simulated traffic.

use std::sync::Arc;

use serde_json::Value;

use super::traffic::Wallets;
use super::{Json, SimBlock, SimChain};
use crate::values::U64;

impl SimChain {
    /// Takes blocks as [`SimChain::block_json`] gives them, a line each. The first replaces the block
    /// of its height and all above it, so a recording can be a whole chain or a fork.
    pub fn play(&mut self, lines: &str) -> serde_json::Result<()> {
        let wallets = Arc::new(Wallets::at_genesis());
        for line in lines.lines() {
            let mut block: Value = serde_json::from_str(line)?;
            let height: U64 = serde_json::from_value(block["height"].take())?;
            self.blocks.truncate(height.0 as usize);
            self.blocks.push(SimBlock {
                id: serde_json::from_value(block["id"].take())?,
                tai64: serde_json::from_value(block["header"]["time"].take())?,
                json: Json::Plain(line.to_owned()),
                wallets: wallets.clone(),
            });
        }
        // Cutting off nothing still recomputes the root of the ids, which the next block needs.
        self.cut_from(self.tip() + 1);
        Ok(())
    }
}
