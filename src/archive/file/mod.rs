//! A Parquet file of whole blocks, in chain order.
//!
//! After its row groups it has two parts that Parquet readers pass over: the start of each block's id,
//! and a directory. The directory lets one row group be fetched and checked without the footer, which is
//! twenty times its size.

mod chunk;
mod columns;
mod packed;
mod read;
mod row;
#[cfg(test)]
mod tests;
mod write;

use serde::{Deserialize, Serialize};

use self::columns::FileColumns;
pub use self::packed::PackedGroup;
pub use self::write::{FileBuilder, NewFile};
use crate::layout::{Catalog, DataFile, Extent};
use crate::values::HeightRange;

// A file ends with the block that reaches one of these. Each stream holds one in memory as it writes.
const MAX_ROWS: u64 = 1_000_000;
const MAX_BYTES: u64 = 24 << 20;
const MAX_HEIGHTS: u64 = 250_000;

// A row group ends with the block that reaches either. A lookup reads one whole.
const GROUP_ROWS: usize = 4_096;
const GROUP_RECORD_BYTES: usize = 2 << 20;
/// A row group with more than this has a huge block. It is a page by itself, which takes several answers.
const LARGE_GROUP_RECORD_BYTES: usize = 4 << 20;

/// About how many row groups hold these heights, from the catalog alone.
pub(super) fn estimated_groups(catalog: &Catalog, heights: HeightRange) -> usize {
    let in_file = |file: &DataFile| {
        // Records take at least twice their stored size.
        let groups =
            (file.rows / GROUP_ROWS as u64).max(2 * file.bytes / GROUP_RECORD_BYTES as u64);
        let wanted = file.heights().overlap(heights).map_or(0, HeightRange::len);
        1 + (groups.saturating_mul(wanted) / file.heights().len().max(1)) as usize
    };
    catalog.touching(heights).iter().map(in_file).sum()
}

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

impl RowGroup {
    pub fn is_large(&self) -> bool {
        self.record_bytes > LARGE_GROUP_RECORD_BYTES
    }
}

impl Directory {
    /// The places of the row groups that may hold any of these heights.
    pub fn touching(&self, heights: HeightRange) -> std::ops::Range<usize> {
        let first = self.groups.partition_point(|group| group.heights.to < heights.from);
        first..self.groups.partition_point(|group| group.heights.from <= heights.to).max(first)
    }
}
