//! A query's streams, and what ties their records together.
//!
//! Streams are published apart. One may be behind, in a job, or on a fork that another has left already.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::sync::Arc;

use futures::TryStreamExt;
use futures::future::try_join_all;

use super::joined::JoinedBlock;
use super::{Error, Source, View, in_chain_order};
use crate::layout::{Cursor, Pattern};
use crate::reader::{ArchiveQuery, Message};
use crate::values::{Height, HeightRange, Order};

/// Where `tx_id` stands in every key that has one.
const TX_ID_TOKEN: usize = 2;

/// What a record counts for in addition, if its transaction is wanted too.
const TRANSACTION_BYTES: usize = 4 << 10;

/// A query's streams, in its order. There is at least one, and a slice of views has one for each.
#[derive(Clone)]
pub struct Sources(Arc<[Source]>);

impl Deref for Sources {
    type Target = [Source];

    fn deref(&self) -> &[Source] {
        &self.0
    }
}

impl From<Source> for Sources {
    fn from(source: Source) -> Self {
        Self([source].into())
    }
}

pub fn tx_id(record: &Message) -> Option<&str> {
    record.name.split('.').nth(TX_ID_TOKEN)
}

impl Sources {
    /// Ends the name of the filter of a stream that follows the others.
    pub const TOUCHED: &str = "(touched)";

    /// The same streams as a query's that was checked, or some of them, with filters of any size.
    pub fn unchecked(sources: Vec<Source>) -> Self {
        Self(sources.into())
    }

    pub fn new(sources: Vec<Source>) -> Result<Self, Error> {
        sources.iter().try_for_each(|source| Self::check_size(&source.pattern))?;
        Ok(Self(sources.into()))
    }

    pub fn check_size(filter: &Pattern) -> Result<(), Error> {
        if filter.values().count() > Pattern::MAX_VALUES {
            let limit = Pattern::MAX_VALUES;
            return Err(Error::invalid(format!("a stream's filter has at most {limit} values")));
        }
        Ok(())
    }

    /// Drops what is cached of the buckets' sequences, which a loss may have given to other messages.
    pub fn forget(&mut self) {
        self.0 = self.iter().map(|source| source.with_pattern(source.pattern.clone())).collect();
    }

    /// The buckets and the filters, as a cursor names them.
    pub fn names(&self) -> (String, String) {
        let filter = |source: &Source| {
            let suffix = if source.follows_others { Self::TOUCHED } else { "" };
            format!("{}{suffix}", source.pattern_name())
        };
        let buckets: Vec<&str> = self.iter().map(|source| &*source.bucket).collect();
        (buckets.join(" and "), self.iter().map(filter).collect::<Vec<_>>().join(" and "))
    }

    pub async fn published_views(&self) -> Result<Vec<View>, Error> {
        try_join_all(self.iter().map(Source::published_view)).await
    }

    /// Each stream's view for a cursor: a broadcast's where `may_share` allows that, and otherwise a new one.
    pub async fn views_for(
        &self,
        cursor: &Cursor,
        may_share: bool,
    ) -> Result<Vec<Option<View>>, Error> {
        let mut views = Vec::new();
        for (source, seen) in self.iter().zip(cursor.all_seen()) {
            let shared = source.broadcast.as_ref();
            let shared = shared.and_then(|it| it.view_for(&seen, cursor.wanted().from));
            views.push(async move {
                if may_share && shared.is_some() { Ok(shared) } else { source.view().await }
            });
        }
        Ok(try_join_all(views).await?)
    }

    /// Fails if a stream starts above `height`. The error names a height at which all can start.
    pub fn check_kept(&self, views: &[View], height: Height) -> Result<(), Error> {
        match self.iter().zip(views).max_by_key(|(_, view)| view.held().from) {
            Some((source, view)) if height < view.held().from => Err(Error::BelowFirstBlock {
                bucket: source.bucket.clone(),
                height,
                first_block: view.held().from,
            }),
            _ => Ok(()),
        }
    }

    /// About how many bytes a block's records have, with the transactions that will be added to them.
    pub(super) fn weight(&self, records: &[(usize, Message)]) -> usize {
        let added = if self.iter().any(|it| it.follows_others) { TRANSACTION_BYTES } else { 0 };
        let each = records.iter().map(|(_, record)| Source::weight(record));
        each.fold(records.len() * added, usize::saturating_add)
    }

    pub fn takes_packed(&self) -> bool {
        self.iter().any(|it| it.packed_revision.is_some())
    }

    /// Adds the transactions that the blocks' records belong to, if those are wanted.
    pub(super) async fn add_transactions(
        &self,
        views: &[View],
        blocks: &mut [JoinedBlock],
    ) -> Result<(), Error> {
        let Some(place) = self.iter().position(|it| it.follows_others) else { return Ok(()) };
        let (source, view) = (&self[place], &views[place]);
        let touched: BTreeSet<(Height, &str)> = blocks
            .iter()
            .flat_map(|(height, records)| records.iter().map(move |(_, record)| (*height, record)))
            .filter_map(|(height, record)| Some((height, tx_id(record)?)))
            .collect();
        let touched: Vec<_> = touched.into_iter().collect();
        let is_archived = touched.first().is_some_and(|(height, _)| view.is_archived(*height));
        let mut found = BTreeMap::<Height, Vec<Message>>::new();
        // The archive's index takes only so many ids at a time.
        for some in
            touched.chunks(if is_archived { ArchiveQuery::MAX_SET_VALUES } else { usize::MAX })
        {
            let heights = HeightRange::new(some[0].0, some[some.len() - 1].0);
            let ids = some.iter().map(|(_, id)| (*id).to_owned()).collect();
            let only = source.with_pattern(source.pattern.narrowed(TX_ID_TOKEN, ids));
            let mut read = only.blocks(view, heights, Order::OldestFirst, None);
            while let Some((height, records)) = read.try_next().await? {
                found.entry(height).or_default().extend(records);
            }
        }
        for (height, records) in blocks {
            let added = in_chain_order(found.remove(height).unwrap_or_default(), source.order);
            let at = records.partition_point(|(other, _)| *other < place);
            records.splice(at..at, added.into_iter().map(|record| (place, record)));
        }
        Ok(())
    }

    /// Whether all streams have the same blocks up to `height`. Each tier of each stream follows a fork by itself, but
    /// within one unbroken range of a tier, a block's id stands for all blocks below it.
    pub async fn agree(&self, views: &[View], height: Height) -> Result<bool, Error> {
        if self.len() == 1 {
            return Ok(true);
        }
        let ids = self.iter().zip(views).map(|(source, view)| source.block_id(view, height));
        let ids: Vec<_> = try_join_all(ids).await?.into_iter().flatten().collect();
        Ok(ids.windows(2).all(|pair| pair[0] == pair[1]))
    }
}
