//! What only tests do to a chain.

use super::traffic::Executed;
use super::{SimChain, Traffic};
use crate::values::{Height, Id};

impl SimChain {
    /// Adds a new genesis block at the next height.
    pub fn regenesis(&mut self) {
        self.seal(Vec::new(), self.blocks[self.tip() as usize].wallets.clone(), true);
    }

    /// The same, but the later blocks' `prevRoot` starts with that block.
    pub fn regenesis_with_new_tree(&mut self) {
        self.regenesis();
        self.earlier_ids.clear();
        self.earlier_ids.push(&self.blocks[self.tip() as usize].id.0);
    }

    /// The address that signs every block.
    pub fn producer() -> Id {
        Id(*super::traffic::secret_key("producer").public_key().hash())
    }

    /// Gives the chain another id from the next block on, as an upgrade can.
    pub fn change_chain_id(&mut self, chain_id: u64) {
        self.former_chain_ids.push(std::mem::replace(&mut self.chain_id, chain_id));
    }

    /// Has another key sign from the next block on, and returns its address.
    pub fn change_producer(&mut self, name: &str) -> Id {
        self.producer = super::traffic::secret_key(name);
        Id(*self.producer.public_key().hash())
    }

    pub fn use_header(&mut self, version: &'static str) {
        self.header_version = version;
    }

    pub fn use_executor(&mut self, version: u32) {
        self.executor_version = version;
    }

    /// Leaves the ids so far out of the next blocks' `prevRoot`, as a second signer's history would.
    pub fn forget_earlier_ids(&mut self) {
        self.earlier_ids.clear();
    }

    /// The address that makes the `rank`-th most trades.
    pub fn trader(rank: u32) -> Id {
        Id(super::trades::numbered("trader", rank))
    }

    /// Keeps the blocks that are added from now on compressed.
    pub fn compress(&mut self) {
        self.compresses = true;
    }

    /// Serves no block below `height`.
    pub fn serve_from(&mut self, height: Height) {
        self.first = height;
    }

    /// Adds a block whose first transaction is `payload`, whatever that holds.
    pub fn grow_with_payload(&mut self, payload: Vec<u8>) {
        let (mut executed, wallets) = self.execute(Traffic::Transfers(0), Vec::new());
        executed.insert(
            0,
            Executed { id: Id::sha256(&[&payload]), payload, receipts: Vec::new(), fee: 0 },
        );
        self.seal(executed, wallets, false);
    }

    /// Adds a block in which `contract` logs these ids and data.
    pub fn grow_with_logs(&mut self, contract: Id, logs: &[(u64, Vec<u8>)]) {
        let call = super::exchange::call(contract, logs, None);
        let (executed, wallets) = self.execute(Traffic::Transfers(0), vec![call]);
        self.seal(executed, wallets, false);
    }
}
