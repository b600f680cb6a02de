//! A chain of bare ids, a stream that makes records of them, and a node that is not always well.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use fuelcast::internals::{
    Block, ChainInfo, ChainOrder, Consensus, Encoded, Need, Node, NodeError, NotUnderstood, Object,
    Origin, Overflow, Page, Purpose, StreamDef, describe,
};
use fuelcast::records::Id;
use parking_lot::Mutex;
use sha2::Digest;
use tokio::sync::Notify;

use super::sources::SourceState;

/// Just below a page of ids and a position, so that a short run crosses both.
pub const FIRST: u32 = 990;

pub const STREAM: StreamDef = StreamDef {
    name: "test",
    tokens: &["height", "tx_index", "tx_id", "flavour"],
    fields: &[],
    order: ChainOrder::USUAL,
    spell_token: |_, text| Ok(text.into()),
    encode,
    rows: |block, take| {
        for (key, value) in encode(block)?.into_iter().map(Encoded::into_whole) {
            take(fuelcast::internals::Row::Stored { key: &key, value: &value });
        }
        Ok(())
    },
    encode_value: |_, _| unreachable!(),
    revision: 1,
    schema: || describe::<String>(1, STREAM.tokens),
};

fn encode(block: &Block) -> Result<Vec<Encoded>, NotUnderstood> {
    Ok(records(block.height, block.id))
}

/// A block's records of one flavour belong to one transaction.
pub fn key(height: u32, index: u8, flavour: u8) -> String {
    format!("{height}.{index}.{height}{flavour}.{flavour}")
}

/// Up to three records. Two forks share some keys, and now and then a value is in the object store.
pub fn records(height: u32, id: Id) -> Vec<Encoded> {
    let [count, flavour, size, ..] = id.0;
    let record = |index: u8| {
        let (key, whole) = (key(height, index, (flavour >> index) % 2), id.0.to_vec());
        if index > 0 || size % 12 > 0 {
            return Encoded { key, value: whole.into(), object: None };
        }
        let overflow =
            Overflow::new(STREAM.name, &key, 32, Id(sha2::Sha256::digest(&whole).into()));
        let value = serde_json::json!({ "overflow": overflow }).to_string().into();
        Encoded { key, value, object: Some(Object { name: overflow.object, bytes: whole.into() }) }
    };
    (0..count % 4).map(record).collect()
}

pub struct Chain {
    rng: fastrand::Rng,
    ids: Vec<Id>,
    /// Every block that has ever been at each height.
    pub ever: BTreeMap<u32, Vec<Id>>,
    /// How many of the newest blocks the node does not have yet.
    pub lag: u32,
    /// The share of requests that fail.
    pub failure_rate: f32,
    /// No page that starts below this is sent.
    pub withholds_below: u32,
    /// What each answer takes, beyond a few milliseconds.
    pub answer_time: Duration,
    /// The lowest height that the node serves. Raising it prunes the node, and lowering it gives the blocks back.
    pub first: u32,
    /// The blocks with which the chain has started anew.
    geneses: Vec<Id>,
    /// The deployment's own records, and a place in `HISTORY_URL`.
    sources: [SourceState; 2],
    /// Which of them the stream's jobs ask, and in what order.
    pub purpose_of_jobs: Purpose,
    /// The heights of the blocks that the node has sent.
    pub sent: Vec<u32>,
}

impl Chain {
    pub fn tip(&self) -> u32 {
        FIRST + self.ids.len() as u32 - 1
    }

    pub fn id(&self, height: u32) -> Id {
        self.ids[(height - FIRST) as usize]
    }

    pub fn ids(&self) -> Vec<Id> {
        self.ids.clone()
    }

    pub fn source(&mut self, origin: Origin) -> &mut SourceState {
        &mut self.sources[usize::from(origin == Origin::History)]
    }

    pub fn short_delay(&mut self) -> Duration {
        Duration::from_millis(self.rng.u64(0..20))
    }

    pub fn block(&self, height: u32, id: Id, parent_id: Option<Id>) -> Block {
        let consensus = match self.geneses.contains(&id) {
            true => Consensus::Genesis(Default::default()),
            false => Consensus::Unknown,
        };
        // Heavy enough that a job's batch is a few blocks.
        let weight_bytes = 700 << 10;
        Block { height, id, parent_id, consensus, chain_id: 7, weight_bytes, ..Block::default() }
    }

    pub fn id_if_any(&self, height: u32) -> Option<Id> {
        self.ids.get(height.checked_sub(FIRST)? as usize).copied()
    }

    /// Whether a block at this height has ever been taken back.
    pub fn has_forked_at(&self, height: u32) -> bool {
        self.ever.get(&height).is_some_and(|ever| ever.len() > 1 || height > self.tip())
    }

    pub fn grow(&mut self, blocks: u32) {
        for _ in 0..blocks {
            let mut id = Id::ZERO;
            self.rng.fill(&mut id.0);
            self.ids.push(id);
            self.ever.entry(self.tip()).or_default().push(id);
        }
    }

    /// The node keeps its first block, and any genesis.
    pub fn fork(&mut self, depth: u32, blocks: u32) {
        let genesis = (FIRST..=self.tip()).rfind(|height| self.is_genesis(*height));
        let last_kept = self.tip().saturating_sub(depth).max(self.first).max(genesis.unwrap_or(0));
        self.ids.truncate((last_kept - FIRST) as usize + 1);
        self.grow(blocks);
    }

    /// The same, but the first new block has records, so that a consumer which misses it is wrong.
    pub fn fork_with_other_records(&mut self, depth: u32, blocks: u32) {
        self.fork(depth, 1);
        while records(self.tip(), self.id(self.tip())).is_empty() {
            self.fork(1, 1);
        }
        self.grow(blocks - 1);
    }

    /// The node is mended, and has the blocks up to `tip` that it had before any fork.
    pub fn return_to_first_history(&mut self, tip: u32) {
        self.ids = self.ever.range(..=tip).map(|(_, ids)| ids[0]).collect();
    }

    /// The node drops the blocks below `height`, but never its tip.
    pub fn prune_below(&mut self, height: u32) {
        self.first = height.clamp(self.first, self.tip());
    }

    /// A genesis block takes the place of all from `height` on, and the node has nothing older.
    pub fn start_anew(&mut self, height: u32) {
        self.ids.truncate((height - FIRST) as usize);
        self.grow(1);
        self.first = self.tip();
        self.geneses.push(self.id(self.first));
    }

    pub fn is_genesis(&self, height: u32) -> bool {
        self.geneses.contains(&self.id(height))
    }

    fn served_tip(&self) -> u32 {
        self.tip().saturating_sub(self.lag).max(self.first)
    }

    fn served(&self, height: u32) -> Option<Id> {
        (self.first..=self.served_tip()).contains(&height).then(|| self.id(height))
    }
}

#[derive(Clone)]
pub struct MemoryNode {
    pub chain: Arc<Mutex<Chain>>,
    changed: Arc<Notify>,
}

impl MemoryNode {
    pub fn new(rng: fastrand::Rng) -> Self {
        let mut chain = Chain {
            rng,
            ids: Vec::new(),
            ever: BTreeMap::new(),
            lag: 0,
            failure_rate: 0.0,
            withholds_below: 0,
            answer_time: Duration::ZERO,
            first: FIRST,
            geneses: Vec::new(),
            sources: Default::default(),
            purpose_of_jobs: Purpose::Deriving,
            sent: Vec::new(),
        };
        chain.grow(1);
        Self { chain: Arc::new(Mutex::new(chain)), changed: Arc::default() }
    }

    pub fn change(&self, change: impl FnOnce(&mut Chain)) {
        change(&mut self.chain.lock());
        self.changed.notify_waiters();
    }

    /// The answer is true when it is made, and may be old when it arrives.
    async fn answer<T>(&self, read: impl FnOnce(&mut Chain) -> T) -> Result<T, NodeError> {
        let (answer, fails, delay) = {
            let chain = &mut *self.chain.lock();
            let (answer, fails) = (read(chain), chain.rng.f32() < chain.failure_rate);
            (answer, fails, chain.answer_time + chain.short_delay())
        };
        tokio::time::sleep(delay).await;
        if fails { Err(NodeError::failed("simulated")) } else { Ok(answer) }
    }
}

#[async_trait]
impl Node for MemoryNode {
    async fn info(&self) -> Result<ChainInfo, NodeError> {
        self.answer(|chain| ChainInfo {
            chain_id: 7,
            first: chain.first,
            tip: chain.served_tip(),
            tip_id: chain.id(chain.served_tip()),
            tip_time: None,
        })
        .await
    }

    async fn id_at(&self, height: u32) -> Result<Option<Id>, NodeError> {
        self.answer(|chain| chain.served(height)).await
    }

    async fn page(&self, from: u32, count: u32, need: Need) -> Result<Page, NodeError> {
        let changed = self.changed.notified();
        if need == Need::WhenMade && self.chain.lock().served_tip() < from {
            changed.await;
        }
        if from < self.chain.lock().withholds_below {
            return Err(NodeError::failed("withheld"));
        }
        self.answer(|chain| {
            if from < chain.first {
                return Err(NodeError::failed(format!("the node no longer has block {from}")));
            }
            let count = chain.rng.u32(1..=count);
            let block =
                |height| Some(chain.block(height, chain.served(height)?, chain.served(height - 1)));
            let blocks: Vec<_> = (from..from + count).map_while(block).collect();
            chain.sent.extend(blocks.iter().map(|block| block.height));
            Ok(Page { blocks, tip: chain.served_tip() })
        })
        .await?
    }

    fn page_blocks(&self) -> u32 {
        4
    }
}
