//! A row group that travels as it is stored, and whose rows become records with no JSON in between. No IO.
//!
//! A reader of whole blocks asks for these. Whoever holds the archive then decodes nothing and compresses nothing.
//! Such a value is a zero byte, with which no JSON starts, the group's description in JSON, and its columns.

use std::sync::OnceLock;

use bytes::Bytes;
use serde::de::DeserializeOwned;

use super::RowGroup;
use super::chunk::DecodedColumn;
use super::columns::{FileColumns, ParquetCell};
use super::read::GroupColumns;
use super::row::{self, FieldColumn};
use crate::layout::height_of;
use crate::util::parse_json;
use crate::values::{Height, HeightRange};

// A stranger's group may claim anything. With these, its `record_bytes` bounds what it takes in memory.
const MIN_RECORD_BYTES: usize = 64;
const MAX_COLUMNS: usize = 128;
const MAX_DESCRIPTION_BYTES: usize = 32 << 10;
/// A row may have its fields and also its raw value, and a column adds a length to each.
const MAX_UNPACKED_PER_RECORD_BYTE: usize = 4;
const MAX_UNPACKED_PER_COLUMN: usize = 64;

pub struct PackedGroup {
    columns: FileColumns,
    group: RowGroup,
    bytes: Bytes,
    /// `None` if the bytes are not what the description says.
    rows: OnceLock<Option<Rows>>,
}

struct Rows {
    heights: Vec<Height>,
    /// The fields that any row has.
    fields: Vec<FieldColumn>,
    raw_values: DecodedColumn,
}

impl Rows {
    fn record<R: DeserializeOwned>(&self, row: usize) -> serde_json::Result<R> {
        match self.raw_values.cell(row) {
            ParquetCell::Bytes(value) => parse_json(&value),
            _ => row::read(&self.fields, row),
        }
    }
}

impl PackedGroup {
    /// Any other group travels as its records.
    pub(super) fn can_hold(columns: &FileColumns, group: &RowGroup) -> bool {
        !group.is_large()
            && group.rows <= group.record_bytes / MIN_RECORD_BYTES
            && columns.count() <= MAX_COLUMNS
            && columns.count() == group.chunks.len()
            && columns.count() >= columns.key.len()
    }

    pub(super) fn write(columns: &FileColumns, group: &RowGroup, bytes: &[u8], out: &mut Vec<u8>) {
        out.push(0);
        // Writing to memory does not fail, and these types have no map.
        let _ = serde_json::to_writer(&mut *out, &(columns, group));
        out.extend_from_slice(bytes);
    }

    /// `None` for any other value. It decodes no column yet.
    pub fn in_value(value: &Bytes) -> Option<Self> {
        let start = value.strip_prefix(&[0])?;
        let start = &start[..start.len().min(MAX_DESCRIPTION_BYTES)];
        let mut description = serde_json::Deserializer::from_slice(start).into_iter();
        let (columns, group) = description.next()?.ok()?;
        let (bytes, rows) = (value.slice(1 + description.byte_offset()..), OnceLock::new());
        Self::can_hold(&columns, &group).then_some(Self { columns, group, bytes, rows })
    }

    pub fn heights(&self) -> HeightRange {
        self.group.heights
    }

    /// What its records would take as keys and JSON.
    pub fn record_bytes(&self) -> usize {
        self.group.record_bytes
    }

    /// The records of one block. A row that is no such record is left out, and so is all of a malformed group.
    pub fn records<R: DeserializeOwned>(&self, height: Height) -> impl Iterator<Item = R> {
        self.rows.get_or_init(|| self.decode()).iter().flat_map(move |rows| {
            let first = rows.heights.partition_point(|other| *other < height);
            let end = rows.heights.partition_point(|other| *other <= height);
            (first..end).filter_map(|row| rows.record(row).ok())
        })
    }

    fn decode(&self) -> Option<Rows> {
        let Self { columns, group, bytes, .. } = self;
        let room = group.record_bytes * MAX_UNPACKED_PER_RECORD_BYTE
            + columns.count() * MAX_UNPACKED_PER_COLUMN;
        let all = GroupColumns::new(columns, group, bytes, room).ok()?;
        let mut all = all.into_decoded().ok()?;
        // Through a dictionary, each row could name the same long value.
        if all.iter().map(DecodedColumn::bytes_of_rows).sum::<usize>() > room {
            return None;
        }
        let (raw_values, raw_keys) = (all.pop()?, all.pop()?);
        let heights = all.get(*columns.key.first()?)?;
        let height = |row| match (raw_keys.cell(row), heights.cell(row)) {
            (ParquetCell::Bytes(key), _) => str::from_utf8(&key).ok().map(height_of),
            (_, ParquetCell::Integer(height)) => height.try_into().ok(),
            _ => None,
        };
        let heights = (0..group.rows).map(height).collect::<Option<_>>()?;
        let fields =
            columns.fields.iter().cloned().zip(all).filter(|(_, column)| column.has_values());
        Some(Rows { heights, fields: fields.collect(), raw_values })
    }
}
