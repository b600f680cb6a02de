//! Decodes one column of a row group. No IO.
//!
//! The Parquet library makes a counted reference for each row, and a zstd context for each column. That was most of a
//! read's time. So it only finds the pages here, and a row is a place among values that stay in those pages.

use std::cell::RefCell;
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{Encoding, Type as Physical};
use parquet::column::page::Page;
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::ColumnDescPtr;
use zstd::zstd_safe::{DCtx, get_frame_content_size};

use super::columns::{DECIMAL_BYTES, ParquetCell};

/// The place of a row that has no value.
const NULL: u32 = u32::MAX;

/// Where a value lies.
#[derive(Clone, Copy)]
struct Span {
    page: u32,
    start: u32,
    end: u32,
}

pub(super) struct DecodedColumn {
    physical: Physical,
    pages: Vec<Vec<u8>>,
    /// Those of the dictionary, and then any that did not fit into it.
    values: Vec<Span>,
    /// For each row, the place of its value.
    places: Vec<u32>,
}

impl DecodedColumn {
    /// `room` is how many bytes the pages may still unpack to.
    pub fn decode(
        description: ColumnDescPtr,
        chunk: Bytes,
        rows: usize,
        room: &mut usize,
    ) -> ParquetResult<Self> {
        let (physical, (pages, values)) = (description.physical_type(), Default::default());
        let mut column = Self { physical, pages, values, places: Vec::with_capacity(rows) };
        // With no compression named, the library leaves the pages packed.
        let metadata = ColumnChunkMetaData::builder(description)
            .set_total_compressed_size(chunk.len() as i64)
            .build()?;
        let malformed = || ParquetError::General("a page is malformed or too large".into());
        for page in SerializedPageReader::new(Arc::new(chunk), &metadata, rows, None)? {
            column.add_page(&page?, rows, room).ok_or_else(malformed)?;
        }
        Ok(column)
    }

    fn add_page(&mut self, page: &Page, rows: usize, room: &mut usize) -> Option<()> {
        let (bytes, count) = (unpack(page.buffer(), room)?, page.num_values() as usize);
        if self.places.len() + count > rows || self.values.len() > rows {
            return None;
        }
        match page {
            Page::DictionaryPage { .. } => self.add_values(&bytes, 0, count)?,
            Page::DataPage { encoding, .. } => self.add_rows(&bytes, *encoding, count)?,
            Page::DataPageV2 { .. } => return None,
        }
        self.pages.push(bytes);
        Some(())
    }

    /// A data page says which rows have a value, and then has those values or their places in the dictionary.
    fn add_rows(&mut self, page: &[u8], encoding: Encoding, rows: usize) -> Option<()> {
        let start = 4 + u32::from_le_bytes(*page.first_chunk()?) as usize;
        let is_present = runs(page.get(4..start)?, 1, rows)?;
        let (count, first) = (is_present.iter().filter(|it| **it > 0).count(), self.values.len());
        let places = match encoding {
            _ if count == 0 => Vec::new(),
            Encoding::PLAIN => {
                self.add_values(page, start, count)?;
                (first as u32..).take(count).collect()
            }
            Encoding::RLE_DICTIONARY => runs(page.get(start + 1..)?, *page.get(start)?, count)?,
            _ => return None,
        };
        if count == rows {
            self.places.extend(places);
        } else {
            let mut places = places.into_iter();
            let place = |is_present: u32| if is_present > 0 { places.next() } else { None };
            self.places.extend(is_present.into_iter().map(place).map(|it| it.unwrap_or(NULL)));
        }
        Some(())
    }

    /// Notes where `count` plain values lie in the page that is added next.
    fn add_values(&mut self, page: &[u8], mut start: usize, count: usize) -> Option<()> {
        self.values.reserve(count);
        for _ in 0..count {
            let length = match self.physical {
                Physical::INT64 => 8,
                Physical::FIXED_LEN_BYTE_ARRAY => DECIMAL_BYTES,
                _ => {
                    start += 4;
                    u32::from_le_bytes(*page.get(start - 4..)?.first_chunk()?) as usize
                }
            };
            let end = Some(start + length).filter(|end| *end <= page.len())?;
            let page = self.pages.len() as u32;
            self.values.push(Span { page, start: start as u32, end: end as u32 });
            start = end;
        }
        Some(())
    }

    pub fn has_values(&self) -> bool {
        !self.values.is_empty()
    }

    #[inline]
    pub fn has_value_at(&self, row: usize) -> bool {
        self.places.get(row).is_some_and(|place| *place != NULL)
    }

    /// What the values of all rows take together.
    pub fn bytes_of_rows(&self) -> usize {
        let spans = self.places.iter().filter_map(|place| self.values.get(*place as usize));
        spans.map(|span| (span.end - span.start) as usize).sum()
    }

    #[inline]
    pub fn cell(&self, row: usize) -> ParquetCell<'_> {
        self.places.get(row).and_then(|place| self.value(*place)).unwrap_or_default()
    }

    #[inline]
    fn value(&self, place: u32) -> Option<ParquetCell<'_>> {
        let Span { page, start, end } = *self.values.get(place as usize)?;
        let bytes = self.pages.get(page as usize)?.get(start as usize..end as usize)?;
        Some(match self.physical {
            Physical::INT64 => ParquetCell::Integer(i64::from_le_bytes(*bytes.first_chunk()?)),
            Physical::FIXED_LEN_BYTE_ARRAY => {
                ParquetCell::Decimal(u64::from_be_bytes(*bytes.last_chunk()?))
            }
            _ => ParquetCell::Bytes(bytes.into()),
        })
    }

    /// Says of a row whether `is_wanted` takes its cell, and asks that only once for each value.
    pub fn test(
        &self,
        mut is_wanted: impl FnMut(ParquetCell<'_>) -> bool,
    ) -> impl FnMut(usize) -> bool {
        // The last answer is that for null.
        let mut answers = vec![None; self.values.len() + 1];
        move |row| {
            let place = self.places.get(row).map_or(usize::MAX, |place| *place as usize);
            *answers[place.min(self.values.len())].get_or_insert_with(|| is_wanted(self.cell(row)))
        }
    }
}

fn unpack(packed: &[u8], room: &mut usize) -> Option<Vec<u8>> {
    thread_local! {
        static CONTEXT: RefCell<DCtx<'static>> = RefCell::default();
    }
    let size = usize::try_from(get_frame_content_size(packed).ok()??).ok()?;
    *room = room.checked_sub(size)?;
    let mut bytes = Vec::with_capacity(size);
    CONTEXT.with_borrow_mut(|context| context.decompress(&mut bytes, packed)).ok()?;
    Some(bytes)
}

/// Decodes `count` numbers of `width` bits from Parquet's mix of repeated and bit-packed runs.
fn runs(mut bytes: &[u8], width: u8, count: usize) -> Option<Vec<u32>> {
    let (width, mut numbers) = (usize::from(width), Vec::with_capacity(count));
    let mask = u32::try_from(1_u64.checked_shl(width as u32)? - 1).ok()?;
    let number_at = |bytes: &[u8], bit: usize| {
        let rest = bytes.get(bit / 8..).unwrap_or_default();
        let word = rest.first_chunk().map_or_else(
            || rest.iter().rfold(0, |word, byte| word << 8 | u64::from(*byte)),
            |word| u64::from_le_bytes(*word),
        );
        (word >> (bit % 8)) as u32 & mask
    };
    while let left @ 1.. = count - numbers.len() {
        let (digits, rest) = bytes.split_at(bytes.iter().take(5).position(|it| *it < 0x80)? + 1);
        let head = digits.iter().rfold(0, |head, digit| head << 7 | usize::from(digit & 0x7f));
        let length = if head % 2 == 0 {
            numbers.extend(std::iter::repeat_n(number_at(rest, 0), left.min(head / 2)));
            width.div_ceil(8)
        } else {
            numbers.extend((0..left.min(head / 2 * 8)).map(|at| number_at(rest, at * width)));
            head / 2 * width
        };
        bytes = rest.get(length..)?;
    }
    Some(numbers)
}

#[cfg(test)]
mod tests {
    use parquet::basic::{Compression, ZstdLevel};
    use parquet::data_type::{ByteArray, ByteArrayType};
    use parquet::file::properties::WriterProperties;
    use parquet::file::writer::SerializedFileWriter;
    use parquet::schema::parser::parse_message_type;
    use proptest::prelude::*;

    use super::*;

    /// The library's own chunk, with pages and a dictionary so small that a few values fill them.
    fn written(cells: &[Option<Vec<u8>>]) -> (ColumnDescPtr, Bytes) {
        let schema = parse_message_type("message record { optional binary field; }").unwrap();
        let properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_dictionary_page_size_limit(600)
            .set_data_page_row_count_limit(100)
            .set_write_batch_size(50);
        let mut file =
            SerializedFileWriter::new(Vec::new(), schema.into(), properties.build().into())
                .unwrap();
        let (description, mut group) =
            (file.schema_descr().column(0), file.next_row_group().unwrap());
        let mut column = group.next_column().unwrap().unwrap();
        let values: Vec<ByteArray> = cells.iter().flatten().cloned().map(Into::into).collect();
        let present: Vec<i16> = cells.iter().map(|cell| cell.is_some().into()).collect();
        column.typed::<ByteArrayType>().write_batch(&values, Some(&present), None).unwrap();
        column.close().unwrap();
        let (start, length) = group.close().unwrap().column(0).byte_range();
        let bytes = Bytes::from(file.into_inner().unwrap());
        (description, bytes.slice(start as usize..(start + length) as usize))
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, ..crate::util::property_config() })]

        #[test]
        fn it_reads_what_the_library_writes_unless_that_unpacks_to_too_much(
            stretches in prop::collection::vec((prop::option::of(prop::collection::vec(0..3u8, 0..9)), prop_oneof![1..3usize, 1..40usize]), 1..120),
        ) {
            let cells: Vec<_> = stretches.into_iter().flat_map(|(cell, times)| vec![cell; times]).collect();
            let (description, chunk) = written(&cells);
            let decode = |mut room| DecodedColumn::decode(description.clone(), chunk.clone(), cells.len(), &mut room);
            let column = decode(1 << 20).unwrap();
            let read = (0..cells.len()).map(|row| match column.cell(row) {
                ParquetCell::Bytes(bytes) => Some(bytes.to_vec()),
                _ => None,
            });
            prop_assert!(read.eq(cells.iter().cloned()));
            prop_assert!(decode(3).is_err());
        }

        #[test]
        fn any_bytes_are_refused_or_are_as_many_rows_as_were_asked_for(
            levels in prop::collection::vec(0..6u8, 0..6),
            rest in prop::collection::vec(prop_oneof![0..9u8, any::<u8>()], 0..40),
            encoding in prop_oneof![Just(Encoding::PLAIN), Just(Encoding::RLE_DICTIONARY)],
            rows in 0..6usize,
        ) {
            let (pages, values, places) = Default::default();
            let mut column = DecodedColumn { physical: Physical::BYTE_ARRAY, pages, values, places };
            let page = [&(levels.len() as u32).to_le_bytes()[..], &levels, &rest].concat();
            prop_assert!(column.add_rows(&page, encoding, rows).is_none() || column.places.len() == rows);
        }
    }
}
