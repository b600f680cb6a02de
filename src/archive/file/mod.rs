//! A Parquet file of whole blocks, in chain order.
//!
//! After its row groups it has two parts that Parquet readers pass over: the start of each block's id,
//! and a directory. The directory lets one row group be fetched and checked without the footer, which is
//! twenty times its size.

mod columns;
mod read;
#[cfg(test)]
mod tests;
mod write;

use serde::{Deserialize, Serialize};

use self::columns::FileColumns;
pub use self::write::{FileBuilder, NewFile};
use crate::layout::Extent;
use crate::values::HeightRange;

// A file ends with the block that reaches one of these. Each stream holds one in memory as it writes.
const MAX_ROWS: u64 = 1_000_000;
const MAX_BYTES: u64 = 24 << 20;
const MAX_HEIGHTS: u64 = 250_000;

/// How far a file is towards the first of its limits, where 1 is full.
pub fn fullness(rows: u64, bytes: u64, heights: u64) -> f64 {
    let shares = [(rows, MAX_ROWS), (bytes, MAX_BYTES), (heights, MAX_HEIGHTS)];
    shares.into_iter().map(|(used, limit)| used as f64 / limit as f64).fold(0.0, f64::max)
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Directory {
    columns: FileColumns,
    pub groups: Vec<RowGroup>,
    /// Eight bytes for each height; zeros where the id was not known.
    ids: Extent,
}

/// A row group. No block is split between two.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct RowGroup {
    /// From its first row's to its last row's.
    pub heights: HeightRange,
    rows: usize,
    /// Of its keys and values, as NATS had them.
    pub record_bytes: usize,
    extent: Extent,
    /// The length of each column's part of it, in order.
    chunks: Vec<usize>,
}

impl Directory {
    /// The places of the row groups that may hold any of these heights.
    pub fn touching(&self, heights: HeightRange) -> std::ops::Range<usize> {
        let first = self.groups.partition_point(|group| group.heights.to < heights.from);
        first..self.groups.partition_point(|group| group.heights.from <= heights.to).max(first)
    }
}
