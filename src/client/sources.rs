//! Reads one or several streams as one: each block whole in all of them, and all of the same history.
//!
//! Streams are published apart. One may be behind, in a job, or on a fork that another has left already.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;

use futures::future::try_join_all;

use super::blocks::Blocks;
use super::view::View;
use super::{Error, Source, corrections};
use crate::layout::{Cursor, Pattern};
use crate::reader::{ArchiveQuery, Message, PublishedIds};
use crate::values::{Height, HeightRange, Order};

/// Where `tx_id` stands in every key that has one.
const TX_ID_TOKEN: usize = 2;

/// What a record counts for in addition, if it brings its transaction along.
const TRANSACTION_BYTES: usize = 4 << 10;

/// A height's records, each with the place of its stream.
pub(super) type Block = (Height, Vec<(usize, Message)>);

/// A query's streams, in its order. There is at least one, and a slice of views has one for each.
pub struct Sources(Vec<Source>);

impl Deref for Sources {
    type Target = [Source];

    fn deref(&self) -> &[Source] {
        &self.0
    }
}

impl IntoIterator for Sources {
    type Item = Source;
    type IntoIter = std::vec::IntoIter<Source>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

pub(super) fn tx_id(record: &Message) -> Option<&str> {
    record.name.split('.').nth(TX_ID_TOKEN)
}

/// The heights that all streams answer for. They may have none in common.
pub(super) fn held(views: &[View]) -> HeightRange {
    let all = HeightRange::new(0, Height::MAX);
    views.iter().map(View::held).fold(all, |common, held| {
        HeightRange::new(common.from.max(held.from), common.to.min(held.to))
    })
}

/// The start of `wanted`, as far as it can be read now, and from one place in each stream.
pub(super) fn readable(views: &[View], wanted: HeightRange, order: Order) -> Option<HeightRange> {
    views.iter().try_fold(wanted, |wanted, view| view.readable(wanted, order))
}

impl Sources {
    pub fn new(sources: Vec<Source>) -> Result<Self, Error> {
        if sources.iter().any(|source| source.pattern.values().count() > Pattern::MAX_VALUES) {
            let limit = Pattern::MAX_VALUES;
            return Err(Error::invalid(format!("a stream's filter has at most {limit} values")));
        }
        Ok(Self(sources))
    }

    pub(super) fn forget(&mut self) {
        self.0.iter_mut().for_each(Source::forget);
    }

    /// The buckets and the filters, as a cursor names them.
    pub(super) fn names(&self) -> (String, String) {
        let filter = |source: &Source| {
            format!("{}{}", source.pattern.name(), if source.is_brought { "(touched)" } else { "" })
        };
        let buckets: Vec<&str> = self.iter().map(|source| &*source.bucket).collect();
        (buckets.join(" and "), self.iter().map(filter).collect::<Vec<_>>().join(" and "))
    }

    pub(super) async fn published_views(&self) -> Result<Vec<View>, Error> {
        try_join_all(self.iter().map(Source::published_view)).await
    }

    pub(super) fn check_kept(&self, views: &[View], height: Height) -> Result<(), Error> {
        // The error names a height at which all can start.
        let latest = self.iter().zip(views).max_by_key(|(_, view)| view.held().from);
        latest.map_or(Ok(()), |(source, view)| source.check_kept(view, height))
    }

    /// A cursor that has been given nothing yet.
    pub(super) async fn cursor_at(&self, views: &[View], start: Height) -> Result<Cursor, Error> {
        let seen =
            self.iter().zip(views).map(|(source, view)| corrections::seen(source, view, None));
        let ((buckets, filters), seen) = (self.names(), try_join_all(seen).await?);
        let chain_id = views.first().map_or(0, |view| view.published().chain_id);
        Ok(Cursor::new(&buckets, &filters, chain_id, start, seen))
    }

    /// Makes `cursor` owe a correction for every change of any stream.
    pub(super) async fn bring_up_to(
        &self,
        views: &[View],
        cursor: &mut Cursor,
    ) -> Result<corrections::Outcome, Error> {
        let mut worst = corrections::Outcome::Continued;
        for (place, (source, view)) in self.iter().zip(views).enumerate() {
            worst = worst.max(corrections::bring_up_to(source, view, cursor, place).await?);
        }
        Ok(worst)
    }

    /// Reads the streams that are not brought along. `open` starts the read of the one at a place.
    pub(super) fn read(&self, order: Order, open: impl Fn(usize) -> Blocks) -> JoinedBlocks {
        let leading = (0..self.len()).filter(|place| !self[*place].is_brought);
        let read = |place| Read { place, blocks: Some(open(place)), ahead: None };
        JoinedBlocks { order, reads: leading.map(read).collect() }
    }

    /// About how many bytes a block's records have, with what they bring along.
    pub(super) fn weight(&self, records: &[(usize, Message)]) -> usize {
        let brought = if self.iter().any(|it| it.is_brought) { TRANSACTION_BYTES } else { 0 };
        let each = records.iter().map(|(_, record)| Source::weight(record));
        each.fold(records.len() * brought, usize::saturating_add)
    }

    /// Adds the transactions that the blocks' records belong to, if those are wanted.
    pub(super) async fn bring_along(
        &self,
        views: &[View],
        blocks: &mut [Block],
    ) -> Result<(), Error> {
        let Some(place) = self.iter().position(|source| source.is_brought) else { return Ok(()) };
        let (source, view) = (&self[place], &views[place]);
        let touched: BTreeSet<(Height, &str)> = blocks
            .iter()
            .flat_map(|(height, records)| records.iter().map(move |(_, record)| (*height, record)))
            .filter_map(|(height, record)| Some((height, tx_id(record)?)))
            .collect();
        let touched: Vec<_> = touched.into_iter().collect();
        let is_archived = touched.first().is_some_and(|(height, _)| view.is_archived(*height));
        let mut found = BTreeMap::<Height, BTreeMap<String, Message>>::new();
        // So many at a time that the archive's index takes them.
        for some in
            touched.chunks(if is_archived { ArchiveQuery::MAX_SET_VALUES } else { usize::MAX })
        {
            let heights = HeightRange::new(some[0].0, some[some.len() - 1].0);
            let ids = some.iter().map(|(_, id)| (*id).to_owned()).collect();
            let only = source.with_pattern(source.pattern.narrowed(TX_ID_TOKEN, ids));
            let mut read = only.read_blocks(view, view.state.runs(), heights);
            while let Some((height, records)) = read.next().await? {
                let by_key = records.into_iter().map(|record| (record.name.clone(), record));
                found.entry(height).or_default().extend(by_key);
            }
        }
        for (height, records) in blocks {
            let mut brought: Vec<Message> =
                found.remove(height).unwrap_or_default().into_values().collect();
            brought.sort_by(|one, other| {
                source.order.place_of(&one.name).cmp(&source.order.place_of(&other.name))
            });
            let at = records.partition_point(|(other, _)| *other < place);
            records.splice(at..at, brought.into_iter().map(|record| (place, record)));
        }
        Ok(())
    }

    /// The same for one block whose records are all at hand, by stream: drops the transactions that are not touched.
    pub(super) fn keep_touched(&self, block: &mut [Vec<Message>]) {
        let Some(place) = self.iter().position(|source| source.is_brought) else { return };
        let mut brought = std::mem::take(&mut block[place]);
        let touched: BTreeSet<&str> = block.iter().flatten().filter_map(tx_id).collect();
        brought.retain(|record| tx_id(record).is_some_and(|id| touched.contains(id)));
        block[place] = brought;
    }

    /// Whether all streams have the same blocks up to `height`. One id speaks for all below it.
    pub(super) async fn agree(&self, views: &[View], height: Height) -> Result<bool, Error> {
        if self.len() == 1 {
            return Ok(true);
        }
        // Only the window has ids, so the lowest height in all windows stands in for an archived one.
        let in_all = views.iter().map(|view| view.kept.from).fold(height, Height::max);
        let height = in_all.min(held(views).to).max(height);
        let id = async |(source, view): (&Source, &View)| match view.kept.contains(height) {
            true => {
                PublishedIds::new(source.reader.clone(), view.state.ids().clone()).get(height).await
            }
            false => Ok(None),
        };
        let mut reads = Vec::new();
        for stream in self.iter().zip(views) {
            reads.push(id(stream));
        }
        let ids: Vec<_> = try_join_all(reads).await?.into_iter().flatten().collect();
        Ok(ids.windows(2).all(|pair| pair[0] == pair[1]))
    }

    /// Whether no job has disturbed what was read of these heights.
    pub(super) async fn confirm(
        &self,
        views: &[View],
        heights: HeightRange,
    ) -> Result<bool, Error> {
        let answers = self.iter().zip(views).map(|(source, view)| source.confirms(view, heights));
        Ok(try_join_all(answers).await?.into_iter().all(|is_whole| is_whole))
    }
}

/// Several streams' reads of the same heights, merged.
pub(super) struct JoinedBlocks {
    order: Order,
    reads: Vec<Read>,
}

struct Read {
    place: usize,
    /// `None` after its end.
    blocks: Option<Blocks>,
    ahead: Option<(Height, Vec<Message>)>,
}

impl Read {
    async fn look_ahead(&mut self) -> Result<(), Error> {
        if let Some(blocks) = self.blocks.as_mut().filter(|_| self.ahead.is_none()) {
            self.ahead = blocks.next().await?;
            self.blocks.take_if(|_| self.ahead.is_none());
        }
        Ok(())
    }
}

impl JoinedBlocks {
    /// As [`Blocks::next`]. Cancel safe.
    pub async fn next(&mut self) -> Result<Option<Block>, Error> {
        try_join_all(self.reads.iter_mut().map(Read::look_ahead)).await?;
        let heights = self.reads.iter().filter_map(|read| Some(read.ahead.as_ref()?.0));
        let Some(height) = heights.reduce(|one, other| self.order.earlier(one, other)) else {
            return Ok(None);
        };
        let mut records = Vec::new();
        for Read { place, ahead, .. } in &mut self.reads {
            if let Some((_, own)) = ahead.take_if(|(next, _)| *next == height) {
                records.extend(own.into_iter().map(|record| (*place, record)));
            }
        }
        Ok(Some((height, records)))
    }
}
