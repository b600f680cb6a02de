//! Whether one height's records are those of a signed header, and what that comes to over many.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use fuel_tx::UpgradeMetadata;
use serde::Serialize;

use crate::chain::checks::{Check, Mismatch, Signers, check_block, check_prev_root};
use crate::chain::{Block, Tx};
use crate::layout::Peaks;
use crate::ops::verify::report::places;
use crate::rebuild::{self, StoredBlock};
use crate::values::{CoarseRanges, Height, HeightRange, Id};

/// More are of no use to a reader, and a stranger could sign each block with another key.
const MAX_SHOWN_SIGNERS: usize = 16;
const MAX_CHAIN_IDS: usize = 256;

/// What `verify --offline` says of the blocks as wholes.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Proof {
    pub from: Height,
    pub to: Height,
    /// How many blocks match their header.
    pub blocks: u64,
    /// Without the streams that a block is rebuilt from, only headers are checked.
    pub covers_contents: bool,
    /// How many blocks' `prevRoot` was checked.
    pub prev_roots: u64,
    /// How many blocks are a genesis, which nobody signs.
    pub unsigned: u64,
    pub signers: BTreeSet<Id>,
    /// Whether those were held to a list that is not the deployment's own word.
    pub signers_are_listed: bool,
    pub chain_ids: Vec<u64>,
    pub failed: BTreeMap<Check, Failed>,
    #[serde(skip)]
    last: Option<(Height, Id, Option<Peaks>)>,
    /// The last block, if it is a genesis that the next one has yet to vouch for.
    #[serde(skip)]
    open_genesis: Option<Height>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Failed {
    pub blocks: u64,
    pub ranges: CoarseRanges,
    pub example: String,
}

impl Proof {
    pub fn new(heights: HeightRange, covers_contents: bool, chain_ids: Vec<u64>) -> Self {
        Self { from: heights.from, to: heights.to, covers_contents, chain_ids, ..Self::default() }
    }

    pub fn failed_blocks(&self) -> u64 {
        self.failed.values().map(|failed| failed.blocks).sum()
    }

    /// The block that these records make up, if it passes every check. Heights must come in rising order.
    pub fn add(&mut self, stored: &StoredBlock, signers: &Signers) -> Option<Block> {
        let height = stored.height;
        let parent = self.last.take().filter(|(last, ..)| last.checked_add(1) == Some(height));
        let (parent_id, tree) = parent.map_or((None, None), |(_, id, tree)| (Some(id), tree));
        let put_together = if self.covers_contents { rebuild::block } else { rebuild::header_only };
        let checked = put_together(stored).and_then(|block| {
            let block = Block { parent_id, ..block };
            check_block(&block, &self.chain_ids, signers)?;
            Ok((check_prev_root(&block, tree)?, block))
        });
        if matches!(checked, Ok((Some(_), _))) {
            self.open_genesis = None;
        }
        self.finish();
        let (tree, block) = checked.map_err(|mismatch| self.fail(&mismatch)).ok()?;
        self.open_genesis =
            Some(height).filter(|_| block.producer().is_none() && height > self.from);
        self.blocks += 1;
        self.prev_roots += u64::from(tree.is_some());
        self.unsigned += u64::from(block.producer().is_none());
        let has_room = self.signers.len() < MAX_SHOWN_SIGNERS;
        self.signers.extend(block.producer().filter(|_| has_room));
        self.signers_are_listed = signers.are_independent(&self.chain_ids);
        for id in block.transactions.iter().filter_map(upgraded_chain_id) {
            if !self.chain_ids.contains(&id) && self.chain_ids.len() < MAX_CHAIN_IDS {
                self.chain_ids.insert(0, id);
            }
        }
        self.last = Some((height, block.id, tree));
        Some(block)
    }

    /// Anyone can put a genesis in the place of a block, unless a signed block's `prevRoot` covers it.
    pub fn finish(&mut self) {
        let Some(height) = self.open_genesis.take() else { return };
        let why = "it is a genesis, which nobody signs, and the next block does not vouch for it. \
                   If the chain had a regenesis here, check the heights below it and those from it on apart";
        self.blocks -= 1;
        self.fail(&Mismatch { height, check: Check::Signer, why: why.into() });
    }

    fn fail(&mut self, mismatch: &Mismatch) {
        let first = || Failed { example: mismatch.to_string(), ..Failed::default() };
        let failed = self.failed.entry(mismatch.check).or_insert_with(first);
        failed.blocks += 1;
        failed.ranges.add(HeightRange::single(mismatch.height));
    }
}

fn upgraded_chain_id(tx: &Tx) -> Option<u64> {
    match UpgradeMetadata::compute(tx.body().ok()?.as_upgrade()?).ok()? {
        UpgradeMetadata::ConsensusParameters { consensus_parameters, .. } => {
            Some(consensus_parameters.chain_id().into())
        }
        UpgradeMetadata::StateTransition => None,
    }
}

impl fmt::Display for Proof {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { from, to, blocks, prev_roots, unsigned, .. } = self;
        let verdict = if self.failed.is_empty() { "ok" } else { "FAULTS" };
        writeln!(
            f,
            "{:<12} {verdict:<6} blocks {from} to {to}, of which {blocks} match their header",
            "hashes"
        )?;
        for Failed { ranges, example, .. } in self.failed.values() {
            writeln!(f, "  not {}: {example}", places(ranges.as_slice()))?;
        }
        if self.failed.contains_key(&Check::TransactionId) {
            writeln!(f, "  note: if the chain has had other ids, name them all with --chain-id")?;
        }
        let chain_ids: Vec<_> = self.chain_ids.iter().map(u64::to_string).collect();
        writeln!(f, "  of chain {}", chain_ids.join(" or "))?;
        self.signers.iter().try_for_each(|signer| writeln!(f, "  signed by {signer}"))?;
        if !self.signers_are_listed {
            writeln!(
                f,
                "  note: nothing outside the deployment vouches for that key. Set BLOCK_SIGNERS to the chain's own"
            )?;
        }
        if !self.covers_contents {
            writeln!(
                f,
                "  note: only headers were checked, since a block's other parts are not all published"
            )?;
        }
        writeln!(
            f,
            "  {prev_roots} are tied to all blocks before them, and {unsigned} are a genesis, which has no signature"
        )
    }
}
