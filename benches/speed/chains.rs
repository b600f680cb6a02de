//! The chains that are measured, and their records ready-made.

use std::ops::RangeInclusive;

use fuelcast::internals::{CHAIN_ID, Encoded, SimChain, Traffic, streams};
use fuelcast::records::Record;

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    /// Only the mint.
    Empty,
    /// The mint and one transfer.
    NearlyEmpty,
    /// A hundred trades among a million addresses.
    Mainnet,
}

impl Shape {
    pub fn name(self) -> &'static str {
        ["empty", "nearly empty", "mainnet-shaped"][self as usize]
    }

    pub fn traffic(self) -> Traffic {
        match self {
            Self::Mainnet => Traffic::Trades(100),
            _ => Traffic::Transfers([0, 1][self as usize]),
        }
    }

    /// Enough for a few seconds of publishing.
    pub fn usual_blocks(self) -> u32 {
        [60_000, 30_000, 120][self as usize]
    }

    /// Chains of one shape are the same as far as both go.
    pub fn chain(self, blocks: u32) -> SimChain {
        let mut chain = opening();
        chain.grow(blocks, self.traffic());
        chain
    }
}

/// The records of a mainnet-shaped block.
pub fn mainnet_block_records() -> u64 {
    count(&records(&Shape::Mainnet.chain(1), 2..=2)) as u64
}

/// A quiet stretch, and then as many blocks of trades, which have about this many records.
pub fn mainnet(records: u64) -> SimChain {
    let (mut chain, blocks) = (opening(), records.div_ceil(mainnet_block_records()) as u32);
    chain.grow(blocks, Shape::NearlyEmpty.traffic());
    chain.compress();
    chain.grow(blocks, Shape::Mainnet.traffic());
    chain
}

/// The first record of a stream at this height that is wanted.
pub fn sample<R: Record>(chain: &SimChain, height: u32, is_wanted: impl Fn(&R) -> bool) -> R {
    let encoded =
        (streams::named(R::STREAM).unwrap().encode)(&chain.block(height).unwrap()).unwrap();
    encoded
        .iter()
        .map(|record| serde_json::from_slice(&record.value).unwrap())
        .find(is_wanted)
        .unwrap()
}

/// The height that a publisher has reached before the clock starts.
pub const OPENING: u32 = 1;

pub fn opening() -> SimChain {
    let mut chain = SimChain::new(CHAIN_ID, 1);
    chain.grow(OPENING, Traffic::EveryKind);
    chain
}

/// By stream, in the order of `streams::ALL`.
pub type Records = Vec<Vec<Encoded>>;

pub fn records(chain: &SimChain, heights: RangeInclusive<u32>) -> Records {
    let mut records = vec![Vec::new(); streams::ALL.len()];
    for block in heights.map(|height| chain.block(height).unwrap()) {
        for (stream, of_stream) in streams::ALL.iter().zip(&mut records) {
            of_stream.extend((stream.encode)(&block).unwrap());
        }
    }
    records
}

pub fn count(records: &Records) -> usize {
    records.iter().map(Vec::len).sum()
}
