//! Builds a file in memory, a block at a time. The same blocks always give the same bytes.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{Compression, ZstdLevel};
use parquet::column::writer::ColumnWriter;
use parquet::data_type::ByteArray;
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use sha2::{Digest, Sha256};

use super::columns::{DECIMAL_BYTES, FileColumns, ParquetCell};
use super::{Directory, GROUP_RECORD_BYTES, GROUP_ROWS, RowGroup, fullness};
use crate::archive::index::NewEntries;
use crate::archive::{Archive, Error, Result, Uncommitted, new_path};
use crate::chain::{Block, NotUnderstood};
use crate::layout::{DataFile, Extent, Segment, ShortId, UnknownFields};
use crate::schema::revision_of;
use crate::streams::{Row, StreamDef};
use crate::values::{FieldValue, Height, HeightRange};

const ZSTD_LEVEL: i32 = 3;

/// One column of the row group that is being gathered.
#[derive(Default)]
struct GatheredColumn {
    /// For each row, 1 if it has a value.
    present: Vec<i16>,
    integers: Vec<i64>,
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

pub struct FileBuilder {
    stream: StreamDef,
    columns: FileColumns,
    writer: SerializedFileWriter<Vec<u8>>,
    /// What the writer has written, piece by piece.
    written: Vec<Bytes>,
    hash: Sha256,
    groups: Vec<RowGroup>,
    gathered: Vec<GatheredColumn>,
    gathered_heights: Option<HeightRange>,
    gathered_bytes: usize,
    from: Height,
    ids: Vec<u8>,
    rows: u64,
    schema_revisions: BTreeSet<u32>,
    entries: NewEntries,
    scratch: Vec<u8>,
}

/// A file and its part of the index, stored and not yet committed.
pub struct NewFile {
    pub file: DataFile,
    pub segment: Option<Segment>,
    _uncommitted: Vec<Uncommitted>,
}

impl FileBuilder {
    pub fn new(stream: &StreamDef, from: Height) -> Result<Self> {
        let columns = FileColumns::of(stream);
        let open = || {
            let mut properties = WriterProperties::builder()
                .set_compression(Compression::ZSTD(ZstdLevel::try_new(ZSTD_LEVEL)?))
                .set_statistics_enabled(EnabledStatistics::None)
                .set_offset_index_disabled(true);
            // Only these rise through a file, and so let an engine skip row groups.
            for name in ["height", "time"] {
                properties =
                    properties.set_column_statistics_enabled(name.into(), EnabledStatistics::Chunk);
            }
            SerializedFileWriter::new(
                Vec::new(),
                columns.parquet_schema()?,
                Arc::new(properties.build()),
            )
        };
        Ok(Self {
            writer: open().map_err(Error::unusable)?,
            gathered: std::iter::repeat_with(GatheredColumn::default)
                .take(columns.count())
                .collect(),
            stream: *stream,
            columns,
            written: Vec::new(),
            hash: Sha256::new(),
            groups: Vec::new(),
            gathered_heights: None,
            gathered_bytes: 0,
            from,
            ids: Vec::new(),
            rows: 0,
            schema_revisions: BTreeSet::new(),
            entries: NewEntries::new(stream),
            scratch: Vec::new(),
        })
    }

    /// The height that it takes next.
    pub fn next_block(&self) -> Height {
        self.from + (self.ids.len() / 8) as Height
    }

    pub fn is_empty(&self) -> bool {
        self.ids.is_empty()
    }

    pub fn is_full(&self) -> bool {
        fullness(self.rows, self.writer.bytes_written() as u64, self.ids.len() as u64 / 8) >= 1.0
    }

    /// Adds the next block's keys and whole values, in chain order. Unless `is_new`, the index has them already.
    pub fn add_block(
        &mut self,
        id: Option<ShortId>,
        records: &[(String, Bytes)],
        is_new: bool,
    ) -> Result<()> {
        for (key, value) in records {
            self.add_stored(key, value, is_new);
        }
        self.end_block(id, is_new)
    }

    /// Adds the next block's records straight from the chain's block, and returns their number. After an error the
    /// file is of no use.
    pub fn add_chain_block<E>(&mut self, block: &Block) -> Result<u64, E>
    where
        E: From<Error> + From<NotUnderstood>,
    {
        let before = self.rows;
        (self.stream.rows)(block, &mut |row| match row {
            Row::Values(values) => self.add_values(values),
            Row::Stored { key, value } => self.add_stored(key, value, true),
        })?;
        self.end_block(Some(block.id.into()), true)?;
        Ok(self.rows - before)
    }

    fn add_stored(&mut self, key: &str, value: &[u8], is_new: bool) {
        let cells = self.columns.split(key, value, &mut self.scratch);
        self.gathered.iter_mut().zip(cells).for_each(|(column, cell)| column.push(&cell));
        if is_new {
            self.entries.add_key(key);
        }
        self.count_row(revision_of(value), key.len() + value.len());
    }

    fn add_values(&mut self, values: &[FieldValue<'_>]) {
        let with_no_raw = values.iter().chain(std::iter::repeat(&FieldValue::Null));
        self.gathered.iter_mut().zip(with_no_raw).for_each(|(column, it)| column.push_value(it));
        for (place, at) in self.columns.key.iter().enumerate() {
            self.entries.add_token(place, |text| match values[*at] {
                FieldValue::Null => ParquetCell::Null.write_token(text),
                FieldValue::Integer(number) => ParquetCell::Integer(number).write_token(text),
                FieldValue::Decimal(number) => ParquetCell::Decimal(number).write_token(text),
                _ => text.extend(self.gathered[*at].last_bytes()),
            });
        }
        self.count_row(Some(self.stream.revision), self.columns.record_bytes(values));
    }

    fn count_row(&mut self, revision: Option<u32>, record_bytes: usize) {
        let height = self.next_block();
        self.schema_revisions.extend(revision);
        (self.rows, self.gathered_bytes) = (self.rows + 1, self.gathered_bytes + record_bytes);
        self.gathered_heights.get_or_insert(HeightRange::single(height)).to = height;
    }

    fn end_block(&mut self, id: Option<ShortId>, is_new: bool) -> Result<()> {
        if is_new {
            self.entries.end_block(self.next_block());
        }
        self.ids.extend(id.map_or([0; 8], |id| id.0));
        if self.gathered[0].present.len() >= GROUP_ROWS || self.gathered_bytes >= GROUP_RECORD_BYTES
        {
            self.write_group().map_err(Error::unusable)?;
        }
        Ok(())
    }

    /// Takes what has been written since the last call.
    fn take_written(&mut self) -> ParquetResult<Extent> {
        self.writer.flush()?;
        let bytes = Bytes::from(std::mem::take(self.writer.inner_mut()).into_boxed_slice());
        let offset = (self.writer.bytes_written() - bytes.len()) as u64;
        let extent = Extent { offset, length: bytes.len() as u64, crc32: crc32fast::hash(&bytes) };
        self.hash.update(&bytes);
        self.written.push(bytes);
        Ok(extent)
    }

    fn write_group(&mut self) -> ParquetResult<()> {
        let Some(heights) = self.gathered_heights.take() else { return Ok(()) };
        self.take_written()?;
        let rows = self.gathered[0].present.len();
        let mut group = self.writer.next_row_group()?;
        for gathered in &mut self.gathered {
            let mut column =
                group.next_column()?.ok_or(ParquetError::General("too few columns".into()))?;
            std::mem::take(gathered).write(column.untyped())?;
            column.close()?;
        }
        let chunks: Vec<usize> =
            group.close()?.columns().iter().map(|chunk| chunk.byte_range().1 as usize).collect();
        let extent = self.take_written()?;
        if chunks.iter().sum::<usize>() as u64 != extent.length {
            return Err(ParquetError::General("a row group has more than its columns".into()));
        }
        let record_bytes = std::mem::take(&mut self.gathered_bytes);
        self.groups.push(RowGroup { heights, rows, record_bytes, extent, chunks });
        Ok(())
    }

    /// Returns where the directory lies.
    fn finish(&mut self) -> ParquetResult<Extent> {
        self.write_group()?;
        self.take_written()?;
        self.writer.write_all(&self.ids)?;
        let ids = self.take_written()?;
        let directory = Directory {
            columns: self.columns.clone(),
            groups: std::mem::take(&mut self.groups),
            ids,
        };
        self.writer.write_all(&serde_json::to_vec(&directory).map_err(std::io::Error::from)?)?;
        let directory = self.take_written()?;
        self.writer.finish()?;
        self.take_written().map(|_| directory)
    }

    /// Its first row group, as that travels. `None` if it has no record.
    #[cfg(test)]
    pub fn into_packed(mut self) -> Option<Bytes> {
        self.write_group().ok()?;
        let mut value = Vec::new();
        super::PackedGroup::write(
            &self.columns,
            self.groups.first()?,
            &self.written[1],
            &mut value,
        );
        Some(value.into())
    }

    /// It must have a block.
    pub async fn store(self, archive: &Archive) -> Result<NewFile> {
        let path =
            new_path(&format!("data/{:010}-{:010}", self.from, self.next_block() - 1), "parquet");
        self.store_as(archive, path).await
    }

    /// No other contents may ever have had this path.
    pub async fn store_as(mut self, archive: &Archive, path: String) -> Result<NewFile> {
        let (directory, from, to) =
            (self.finish().map_err(Error::unusable)?, self.from, self.next_block() - 1);
        let file = DataFile {
            path,
            from,
            to,
            rows: self.rows,
            sha256: const_hex::encode(self.hash.finalize()),
            bytes: self.writer.bytes_written() as u64,
            directory,
            schema_revisions: self.schema_revisions,
            unknown: UnknownFields::new(),
        };
        let (stored, (segment, mut uncommitted)) = tokio::try_join!(
            archive.put_new(&file.path, self.written),
            self.entries.store(archive)
        )?;
        uncommitted.push(stored);
        Ok(NewFile { file, segment, _uncommitted: uncommitted })
    }
}

impl GatheredColumn {
    fn push(&mut self, cell: &ParquetCell<'_>) {
        self.present.push((!matches!(cell, ParquetCell::Null)).into());
        match cell {
            ParquetCell::Null => return,
            ParquetCell::Integer(number) => return self.integers.push(*number),
            ParquetCell::Decimal(number) => {
                self.bytes.extend(&u128::from(*number).to_be_bytes()[16 - DECIMAL_BYTES..])
            }
            ParquetCell::Bytes(bytes) => self.bytes.extend_from_slice(bytes),
        }
        self.ends.push(self.bytes.len());
    }

    fn push_value(&mut self, value: &FieldValue<'_>) {
        match value {
            FieldValue::Null => self.present.push(0),
            FieldValue::Integer(number) => self.push(&ParquetCell::Integer(*number)),
            FieldValue::Decimal(number) => self.push(&ParquetCell::Decimal(*number)),
            FieldValue::Text(text) => self.push(&ParquetCell::Bytes(text.as_bytes().into())),
            FieldValue::Json(json) => self.push(&ParquetCell::Bytes(json.into())),
            FieldValue::Hex(bytes) => {
                self.bytes.extend(b"0x");
                let start = self.bytes.len();
                self.bytes.resize(start + 2 * bytes.len(), 0);
                // It fails only for a slice of another length.
                let _ = const_hex::encode_to_slice(bytes, &mut self.bytes[start..]);
                self.push(&ParquetCell::Bytes(Default::default()));
            }
        }
    }

    /// Those of the value that was pushed last.
    fn last_bytes(&self) -> &[u8] {
        &self.bytes[self.ends.iter().nth_back(1).map_or(0, |end| *end)..]
    }

    fn write(self, column: &mut ColumnWriter<'_>) -> ParquetResult<usize> {
        let (present, bytes, mut start) = (Some(&self.present[..]), Bytes::from(self.bytes), 0);
        let values = self
            .ends
            .iter()
            .map(|end| ByteArray::from(bytes.slice(std::mem::replace(&mut start, *end)..*end)));
        match column {
            ColumnWriter::Int64ColumnWriter(column) => {
                column.write_batch(&self.integers, present, None)
            }
            ColumnWriter::ByteArrayColumnWriter(column) => {
                column.write_batch(&values.collect::<Vec<_>>(), present, None)
            }
            ColumnWriter::FixedLenByteArrayColumnWriter(column) => {
                column.write_batch(&values.map(Into::into).collect::<Vec<_>>(), present, None)
            }
            _ => Err(ParquetError::General("a column of an unknown type".into())),
        }
    }
}
