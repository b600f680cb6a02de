//! One table's Parquet file.

use std::fs::File;
use std::sync::Arc;

use parking_lot::Mutex;
use parquet::basic::{Compression, LogicalType, Repetition, Type as Physical, ZstdLevel};
use parquet::column::writer::ColumnWriter;
use parquet::data_type::ByteArray;
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{Type, TypePtr};

use super::folder::Staging;
use crate::mirror::Error;
use crate::mirror::columns::{ColumnType, SqlColumn};
use crate::mirror::rows::{SqlRow, SqlValue};
use crate::mirror::table::Table;

/// The most that fits 128 bits. A 64-bit number needs only 20, but some engines keep a column's precision for its sum.
const DECIMAL_DIGITS: i32 = 38;

const ROWS_AT_ONCE: usize = 1024;

pub struct TableFile {
    /// Shared with the thread that writes a row group.
    writer: Arc<Mutex<SerializedFileWriter<File>>>,
    /// For each of the file's columns, the place in a row that it is made from.
    sources: Vec<usize>,
    /// The rows of the next row group, and about how much memory they take.
    rows: Vec<SqlRow>,
    bytes: usize,
}

impl From<ParquetError> for Error {
    fn from(error: ParquetError) -> Self {
        Self::unusable(error.to_string())
    }
}

impl TableFile {
    pub fn create(staging: &Staging, table: &Table) -> Result<Self, Error> {
        let (mut sources, mut fields) = (Vec::new(), Vec::new());
        for (place, column) in table.columns.iter().enumerate() {
            fields.extend(fields_of(column)?);
            sources.resize(fields.len(), place);
        }
        let schema = Type::group_type_builder(&table.name).with_fields(fields).build()?;
        let properties =
            WriterProperties::builder().set_compression(Compression::ZSTD(ZstdLevel::default()));
        // No key comes twice, and as text keys are in no order.
        let properties = properties
            .set_column_dictionary_enabled("key".into(), false)
            .set_column_statistics_enabled("key".into(), EnabledStatistics::None);
        let file = File::create(staging.path(&table.name))?;
        let writer = SerializedFileWriter::new(file, schema.into(), Arc::new(properties.build()))?;
        Ok(Self { writer: Arc::new(Mutex::new(writer)), sources, rows: Vec::new(), bytes: 0 })
    }

    /// A table only ever gains columns.
    pub fn has_columns_of(&self, table: &Table) -> bool {
        self.sources.last().is_some_and(|last| last + 1 == table.columns.len())
    }

    pub fn add(&mut self, rows: Vec<SqlRow>) {
        let size = |value: &SqlValue| size_of::<SqlValue>() + text(value).map_or(0, str::len);
        self.bytes += rows.iter().flatten().map(size).sum::<usize>();
        self.rows.extend(rows);
    }

    pub fn buffered_bytes(&self) -> usize {
        self.bytes
    }

    /// Takes the rows that wait, and returns the work of writing them as a row group.
    pub fn take_row_group(&mut self) -> impl FnOnce() -> Result<(), Error> + use<> {
        let (writer, sources) = (self.writer.clone(), self.sources.clone());
        let rows = std::mem::take(&mut self.rows);
        self.bytes = 0;
        move || {
            let mut writer = writer.lock();
            let mut group = writer.next_row_group()?;
            for place in sources {
                let mut column =
                    group.next_column()?.ok_or_else(|| Error::unusable("too few columns"))?;
                // A slice's cells stay in the processor's cache until they are encoded.
                for slice in rows.chunks(ROWS_AT_ONCE) {
                    write(column.untyped(), slice.iter().map(|row| &row[place]))?;
                }
                column.close()?;
            }
            Ok(group.close().map(drop)?)
        }
    }

    /// Returns how many rows it has. No row group may be under way.
    pub fn finish(mut self) -> Result<u64, Error> {
        if !self.rows.is_empty() {
            self.take_row_group()()?;
        }
        let mut writer = self.writer.lock();
        let rows = writer.finish()?.file_metadata().num_rows();
        // Or a power cut could leave a short file under its final name.
        writer.inner().sync_all()?;
        Ok(rows.unsigned_abs())
    }
}

/// A number of more than 64 bits is a double, followed by its digits.
fn fields_of(column: &SqlColumn) -> ParquetResult<Vec<TypePtr>> {
    let field = |name, physical| {
        Type::primitive_type_builder(name, physical).with_repetition(Repetition::OPTIONAL)
    };
    let text =
        |name| field(name, Physical::BYTE_ARRAY).with_logical_type(Some(LogicalType::String));
    let SqlColumn { name, kind, digits, .. } = column;
    let fields = match *kind {
        ColumnType::Integer => vec![field(name, Physical::INT64)],
        ColumnType::Boolean => vec![field(name, Physical::BOOLEAN)],
        ColumnType::Text | ColumnType::Json => vec![text(name)],
        ColumnType::U64 => vec![
            field(name, Physical::FIXED_LEN_BYTE_ARRAY)
                .with_length(size_of::<u128>() as i32)
                .with_logical_type(Some(LogicalType::decimal(0, DECIMAL_DIGITS)))
                .with_precision(DECIMAL_DIGITS)
                .with_scale(0),
        ],
        ColumnType::Number { .. } => {
            [field(name, Physical::DOUBLE)].into_iter().chain(digits.as_deref().map(text)).collect()
        }
    };
    fields.into_iter().map(|field| field.build().map(TypePtr::new)).collect()
}

fn text(value: &SqlValue) -> Option<&str> {
    if let SqlValue::Text(text) = value { text.as_deref() } else { None }
}

fn integer(value: &SqlValue) -> Option<i64> {
    if let SqlValue::Integer(number) = value { *number } else { None }
}

fn write<'a>(
    column: &mut ColumnWriter<'_>,
    values: impl Iterator<Item = &'a SqlValue>,
) -> ParquetResult<usize> {
    fn batch<T: parquet::data_type::DataType>(
        column: &mut parquet::column::writer::ColumnWriterImpl<'_, T>,
        values: impl Iterator<Item = Option<T::T>>,
    ) -> ParquetResult<usize> {
        let mut present = Vec::new();
        let values: Vec<_> =
            values.inspect(|value| present.push(value.is_some().into())).flatten().collect();
        column.write_batch(&values, Some(&present), None)
    }
    let decimal = |value| {
        Some(ByteArray::from(text(value)?.parse::<u128>().ok()?.to_be_bytes().to_vec()).into())
    };
    match column {
        ColumnWriter::Int64ColumnWriter(column) => batch(column, values.map(integer)),
        ColumnWriter::BoolColumnWriter(column) => {
            batch(column, values.map(|it| Some(integer(it)? != 0)))
        }
        ColumnWriter::DoubleColumnWriter(column) => {
            batch(column, values.map(|it| text(it)?.parse().ok()))
        }
        ColumnWriter::FixedLenByteArrayColumnWriter(column) => batch(column, values.map(decimal)),
        ColumnWriter::ByteArrayColumnWriter(column) => {
            batch(column, values.map(|it| text(it).map(Into::into)))
        }
        _ => Err(ParquetError::General("a column of an unknown type".into())),
    }
}
