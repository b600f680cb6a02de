//! Reads a file a row group at a time. No byte is used before its checksum has been seen to hold.

use std::cell::{OnceCell, RefCell};
use std::cmp::Reverse;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::schema::types::SchemaDescriptor;
use tokio_util::task::AbortOnDropHandle;

use super::chunk::DecodedColumn;
use super::columns::{FileColumns, ParquetCell};
use super::{Directory, PackedGroup, RowGroup};
use crate::archive::{Archive, Error, Result, cache, joined};
use crate::layout::{DataFile, Pattern, ShortId, height_of};
use crate::reader::{ArchivePage, ArchiveQuery};
use crate::values::{Height, HeightRange};

/// Several times what gas allows a block. A stranger's file in `HISTORY_URL` may claim anything.
const MAX_GROUP_CELLS: usize = 1 << 27;
const MAX_GROUP_BYTES: usize = 1 << 30;

/// How many stored bytes are fetched ahead of a page at most.
const READ_AHEAD_BYTES: u64 = 4 << 20;

/// A row group's columns, each decoded when it is first needed.
pub(super) struct GroupColumns<'a> {
    schema: SchemaDescriptor,
    group: &'a RowGroup,
    bytes: &'a Bytes,
    decoded: Vec<OnceCell<DecodedColumn>>,
    /// How many bytes the other columns may still unpack to.
    room: RefCell<usize>,
}

impl<'a> GroupColumns<'a> {
    pub fn new(
        columns: &FileColumns,
        group: &'a RowGroup,
        bytes: &'a Bytes,
        room: usize,
    ) -> ParquetResult<Self> {
        let schema = SchemaDescriptor::new(columns.parquet_schema()?);
        let decoded = (0..columns.count()).map(|_| OnceCell::new()).collect();
        Ok(Self { schema, group, bytes, decoded, room: room.into() })
    }

    pub fn into_decoded(self) -> ParquetResult<Vec<DecodedColumn>> {
        (0..self.decoded.len()).try_for_each(|at| self.get(at).map(drop))?;
        Ok(self.decoded.into_iter().filter_map(OnceCell::into_inner).collect())
    }

    fn get(&self, at: usize) -> ParquetResult<&DecodedColumn> {
        let (chunks, missing) = (&self.group.chunks, || ParquetError::EOF("a column".into()));
        let (kept, description) =
            self.decoded.get(at).zip(self.schema.columns().get(at)).ok_or_else(missing)?;
        if let Some(column) = kept.get() {
            return Ok(column);
        }
        let start = chunks.iter().take(at).fold(0_usize, |sum, it| sum.saturating_add(*it));
        let chunk = chunks.get(at).and_then(|length| self.bytes.get(start..)?.get(..*length));
        let (chunk, room) = (self.bytes.slice_ref(chunk.ok_or_else(missing)?), &self.room);
        let column = DecodedColumn::decode(
            description.clone(),
            chunk,
            self.group.rows,
            &mut room.borrow_mut(),
        )?;
        Ok(kept.get_or_init(|| column))
    }
}

/// The rows that may match, found by the few columns that the query names.
fn narrow(
    columns: &FileColumns,
    group: &GroupColumns<'_>,
    query: &ArchiveQuery,
) -> ParquetResult<Vec<usize>> {
    let (mut rows, mut text) = (Vec::from_iter(0..group.group.rows), Vec::new());
    let takes_all_heights = query.heights.covers(group.group.heights);
    // A stranger's key says nothing of its row's fields.
    if group.get(columns.raw_key())?.has_values() {
        return Ok(rows);
    }
    let set_at = |place: usize| query.filter.tokens().get(place).and_then(Option::as_ref);
    let hashed_at = |place: usize| query.hashed.iter().find(|set| set.place == place);
    let mut tokens: Vec<_> = columns.key.iter().enumerate().collect();
    // A height rules out more rows than an id does, and an id more than a kind. A large set is one of ids.
    tokens.sort_by_key(|(place, _)| {
        let length = set_at(*place).and_then(|set| Some(set.first()?.len()));
        Reverse((*place == 0, hashed_at(*place).is_some(), length))
    });
    for (place, at) in tokens {
        let (set, hashed) = (set_at(place), hashed_at(place));
        if rows.is_empty()
            || (set.is_none() && hashed.is_none() && (place > 0 || takes_all_heights))
        {
            continue;
        }
        let mut may_match = group.get(*at)?.test(|cell| {
            text.clear();
            cell.write_token(&mut text);
            str::from_utf8(&text).is_ok_and(|token| {
                set.is_none_or(|set| set.contains(token))
                    && hashed.is_none_or(|set| set.may_contain(token))
                    && (place > 0 || query.heights.contains(height_of(token)))
            })
        });
        rows.retain(|row| may_match(*row));
    }
    Ok(rows)
}

/// Appends the group's records that match the query, as a page holds them, and counts them.
fn write_records(
    columns: &FileColumns,
    group: &RowGroup,
    bytes: &Bytes,
    query: &ArchiveQuery,
    out: &mut Vec<u8>,
) -> ParquetResult<usize> {
    let too_large = || ParquetError::General("a row group is larger than any block".into());
    if group.rows.saturating_mul(columns.count()) > MAX_GROUP_CELLS {
        return Err(too_large());
    }
    let all = GroupColumns::new(columns, group, bytes, MAX_GROUP_BYTES)?;
    let rows = narrow(columns, &all, query)?;
    if rows.is_empty() {
        return Ok(0);
    }
    let is_needed = |at| !query.only_keys || at == columns.raw_key() || columns.key.contains(&at);
    let decoded = (0..columns.count()).map(|at| is_needed(at).then(|| all.get(at)).transpose());
    let mut decoded: Vec<Option<&DecodedColumn>> = decoded.collect::<ParquetResult<_>>()?;
    decoded.iter_mut().for_each(|column| _ = column.take_if(|it| !it.has_values()));
    if !query.only_keys {
        let row_bytes = group.record_bytes.min(MAX_GROUP_BYTES) / group.rows;
        out.reserve(rows.len() * (row_bytes + ArchivePage::LENGTH_BYTES + 1));
    }
    let (mut key, mut count) = (Vec::new(), 0);
    for row in rows {
        let cell = |at: usize| {
            decoded.get(at).copied().flatten().map_or(ParquetCell::Null, |it| it.cell(row))
        };
        key.clear();
        columns.write_key(cell, &mut key);
        let is_wanted = |key| query.heights.contains(height_of(key)) && query.matches(key);
        if str::from_utf8(&key).is_ok_and(is_wanted) {
            ArchivePage::push(out, &key, |out| {
                if !query.only_keys {
                    columns.write_value(cell, out)
                }
            });
            count += 1;
        }
        if out.len() > MAX_GROUP_BYTES {
            return Err(too_large());
        }
    }
    Ok(count)
}

/// Those of a page's records that match the query, and their number. Neighbours are not copied.
fn select_records(all: Bytes, query: &ArchiveQuery) -> Option<(Bytes, usize)> {
    let blocks = ArchivePage { to: query.heights.to, records: all.clone() }.blocks()?;
    let (mut spans, mut end, mut count) = (Vec::<Range<usize>>::new(), 0, 0);
    for (height, records) in blocks {
        for record in records {
            let start = end;
            end += ArchivePage::LENGTH_BYTES + record.name.len() + record.value.len();
            if query.heights.contains(height) && query.matches(&record.name) {
                let neighbour = spans.pop_if(|last| last.end == start);
                spans.push(neighbour.map_or(start, |last| last.start)..end);
                count += 1;
            }
        }
    }
    Some((joined(spans.into_iter().map(|span| all.slice(span)).collect()), count))
}

impl Archive {
    pub(in crate::archive) async fn directory(&self, file: &DataFile) -> Result<Arc<Directory>> {
        let load = async {
            let bytes = self.read(&file.path, file.directory).await?;
            serde_json::from_slice(&bytes).map(Arc::new).map_err(Error::unusable)
        };
        self.directories.get_or_insert_async(&file.path, load).await
    }

    /// Begins to fetch the first of these row groups, all at once. It does nothing for a folder, which needs no round trip.
    pub(in crate::archive) fn read_ahead<'a>(
        &self,
        groups: impl Iterator<Item = (&'a DataFile, usize)>,
    ) -> Option<()> {
        let (cache, mut room) = (self.caches.row_groups.as_ref()?, READ_AHEAD_BYTES);
        for (file, at) in groups {
            let extent = self.directories.peek(&file.path)?.groups.get(at)?.extent;
            room = room.checked_sub(extent.length)?;
            cache.load_ahead((self.path(&file.path), extent.offset), self.read(&file.path, extent));
        }
        Some(())
    }

    /// The records of the row group at this place that match the query, as a page holds them, and their number.
    pub(in crate::archive) async fn read_group(
        &self,
        file: &DataFile,
        at: usize,
        query: &ArchiveQuery,
    ) -> Result<(Bytes, usize)> {
        let directory = self.directory(file).await?;
        let Some(group) = directory.groups.get(at) else { return Ok((Bytes::new(), 0)) };
        let (place, read) =
            ((self.path(&file.path), group.extent.offset), self.read(&file.path, group.extent));
        let is_kept = !group.is_large() || group.extent.length <= READ_AHEAD_BYTES;
        let (stored, key) = (self.caches.row_groups.clone().filter(|_| is_kept), place.clone());
        let read = async move { cache::through(stored.as_ref(), key, read).await };
        if query.takes_packed(group.heights, &file.schema_revisions)
            && PackedGroup::can_hold(&directory.columns, group)
        {
            let (bytes, mut page) = (read.await?, Vec::new());
            ArchivePage::push(&mut page, group.heights.from.to_string().as_bytes(), |out| {
                PackedGroup::write(&directory.columns, group, &bytes, out)
            });
            return Ok((page.into(), group.rows));
        }
        let large_groups = self.caches.large_groups.as_ref().filter(|_| group.is_large());
        let asked = match large_groups {
            Some(_) => ArchiveQuery::new(group.heights, Pattern::default()),
            None => query.clone(),
        };
        let decode = move |bytes: Bytes| {
            let (group, mut records) = (&directory.groups[at], Vec::new());
            let count = write_records(&directory.columns, group, &bytes, &asked, &mut records);
            count.map(|count| (records, count)).map_err(Error::unusable)
        };
        let Some(large_groups) = large_groups else {
            let bytes = read.await?;
            // In a task, so that the groups of a page share the cores.
            let decoded = AbortOnDropHandle::new(tokio::spawn(async move { decode(bytes) }));
            let (records, count) = decoded.await.map_err(Error::unusable)??;
            return Ok((records.into(), count));
        };
        // Decoding takes up to seconds, for which a thread of the runtime would answer nobody else.
        let load = async move {
            let bytes = read.await?;
            let decoded = tokio::task::spawn_blocking(move || decode(bytes)).await;
            Ok(decoded.map_err(Error::unusable)??.0.into_boxed_slice().into())
        };
        let all = large_groups.get_or_load(place, load).await?;
        select_records(all, query).ok_or_else(|| Error::damaged(&file.path))
    }

    /// A file's block ids, with none of its records read yet.
    pub async fn open<'a>(&'a self, file: &'a DataFile) -> Result<FileBlocks<'a>> {
        let directory = self.directory(file).await?;
        let (place, read) =
            ((self.path(&file.path), directory.ids.offset), self.read(&file.path, directory.ids));
        let ids = cache::through(self.caches.row_groups.as_ref(), place, read).await?;
        Ok(FileBlocks {
            archive: self,
            file,
            directory,
            ids,
            read_to: None,
            blocks: VecDeque::new(),
        })
    }
}

/// The blocks of one file.
pub struct FileBlocks<'a> {
    archive: &'a Archive,
    file: &'a DataFile,
    directory: Arc<Directory>,
    ids: Bytes,
    /// The last height of the last row group that was read, and what is left of that.
    read_to: Option<Height>,
    blocks: VecDeque<(Height, Vec<crate::reader::Message>)>,
}

impl FileBlocks<'_> {
    pub fn id(&self, height: Height) -> Option<ShortId> {
        let at = height.checked_sub(self.file.from)? as usize;
        self.ids.as_chunks().0.get(at).copied().filter(|id| *id != [0; 8]).map(ShortId)
    }

    /// A block's keys and values, in chain order. Heights must be asked for in rising order.
    pub async fn records(&mut self, height: Height) -> Result<Vec<(String, Bytes)>> {
        if let Some(at) = self
            .directory
            .touching(HeightRange::single(height))
            .next()
            .filter(|_| self.read_to < Some(height))
        {
            let heights = self.directory.groups[at].heights;
            let (records, _) = self
                .archive
                .read_group(self.file, at, &ArchiveQuery::new(heights, Pattern::default()))
                .await?;
            let blocks = ArchivePage { to: heights.to, records }.blocks();
            self.blocks = blocks.ok_or_else(|| Error::damaged(&self.file.path))?;
            self.read_to = Some(heights.to);
        }
        while self.blocks.pop_front_if(|(other, _)| *other < height).is_some() {}
        let block = self.blocks.pop_front_if(|(other, _)| *other == height);
        Ok(block
            .into_iter()
            .flat_map(|(_, records)| records)
            .map(|record| (record.name, record.value))
            .collect())
    }
}
