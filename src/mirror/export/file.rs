//! One table's Parquet file.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use parquet::basic::{Compression, LogicalType, Repetition, Type as Physical, ZstdLevel};
use parquet::column::writer::{ColumnWriter, ColumnWriterImpl};
use parquet::data_type::{ByteArray, DataType};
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

pub struct TableFile {
    /// Shared with the thread that writes a row group.
    writer: Arc<Mutex<SerializedFileWriter<File>>>,
    /// For each of the file's columns, the place in a row that it is made from.
    sources: Vec<usize>,
    /// The next row group, by the place in a row.
    cells: Vec<Cells>,
}

/// One column's cells, side by side. Rows of many small strings would take twice the memory, and be slow to go through
/// column by column.
#[derive(Clone, Default)]
struct Cells {
    /// For each row, 1 if it has a value and otherwise 0, as Parquet takes it.
    present: Vec<i16>,
    integers: Vec<i64>,
    text: String,
    /// Where each value ends in `text`.
    ends: Vec<usize>,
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
        Ok(Self {
            writer: Arc::new(Mutex::new(writer)),
            sources,
            cells: vec![Cells::default(); table.columns.len()],
        })
    }

    /// A table only ever gains columns.
    pub fn has_columns_of(&self, table: &Table) -> bool {
        self.cells.len() == table.columns.len()
    }

    pub fn add(&mut self, rows: Vec<SqlRow>) {
        for row in rows {
            self.cells.iter_mut().zip(&row).for_each(|(cells, value)| cells.add(value));
        }
    }

    pub fn buffered_bytes(&self) -> usize {
        self.cells.iter().map(Cells::bytes).sum()
    }

    /// Takes the rows that wait, and returns the work of writing them as a row group.
    pub fn take_row_group(&mut self) -> impl FnOnce() -> Result<(), Error> + use<> {
        let (writer, sources) = (self.writer.clone(), self.sources.clone());
        let cells: Vec<Cells> = self.cells.iter_mut().map(std::mem::take).collect();
        move || {
            let mut writer = writer.lock();
            let mut group = writer.next_row_group()?;
            for place in sources {
                let mut column =
                    group.next_column()?.ok_or_else(|| Error::unusable("too few columns"))?;
                cells[place].write(column.untyped())?;
                column.close()?;
            }
            Ok(group.close().map(drop)?)
        }
    }

    /// Returns how many rows it has. No row group may be under way.
    pub fn finish(mut self) -> Result<u64, Error> {
        if self.buffered_bytes() > 0 {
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

impl Cells {
    fn add(&mut self, value: &SqlValue) {
        match value {
            SqlValue::Integer(Some(number)) => self.integers.push(*number),
            SqlValue::Text(Some(text)) => {
                self.text.push_str(text);
                self.ends.push(self.text.len());
            }
            SqlValue::Integer(None) | SqlValue::Text(None) => return self.present.push(0),
        }
        self.present.push(1);
    }

    fn bytes(&self) -> usize {
        let Self { present, integers, text, ends } = self;
        size_of_val(&**present) + size_of_val(&**integers) + text.len() + size_of_val(&**ends)
    }

    fn spans(&self) -> impl Iterator<Item = Range<usize>> {
        [0].iter().chain(&self.ends).zip(&self.ends).map(|(start, end)| *start..*end)
    }

    fn write(&self, column: &mut ColumnWriter<'_>) -> ParquetResult<usize> {
        let texts = self.spans().map(|span| &self.text[span]);
        let decimal = |text: &str| {
            Some(ByteArray::from(text.parse::<u128>().ok()?.to_be_bytes().to_vec()).into())
        };
        match column {
            ColumnWriter::Int64ColumnWriter(column) => {
                self.write_as(column, self.integers.iter().copied().map(Some))
            }
            ColumnWriter::BoolColumnWriter(column) => {
                self.write_as(column, self.integers.iter().map(|it| Some(*it != 0)))
            }
            ColumnWriter::DoubleColumnWriter(column) => {
                self.write_as(column, texts.map(|it| it.parse().ok()))
            }
            ColumnWriter::FixedLenByteArrayColumnWriter(column) => {
                self.write_as(column, texts.map(decimal))
            }
            ColumnWriter::ByteArrayColumnWriter(column) => {
                let all = Bytes::copy_from_slice(self.text.as_bytes());
                self.write_as(column, self.spans().map(|span| Some(all.slice(span).into())))
            }
            _ => Err(ParquetError::General("a column of an unknown type".into())),
        }
    }

    /// `values` has one for each row that is present. `None` among them becomes a null.
    fn write_as<T: DataType>(
        &self,
        column: &mut ColumnWriterImpl<'_, T>,
        mut values: impl Iterator<Item = Option<T::T>>,
    ) -> ParquetResult<usize> {
        let (mut present, mut kept) = (self.present.clone(), Vec::new());
        for level in present.iter_mut().filter(|level| **level == 1) {
            match values.next().flatten() {
                Some(value) => kept.push(value),
                None => *level = 0,
            }
        }
        column.write_batch(&kept, Some(&present), None)
    }
}
