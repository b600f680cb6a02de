//! Reads a stream's archived records by height, from whoever can answer for its archive.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::{Buf, Bytes};
use futures::{Stream, stream};
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

use super::{HashedSet, Kind, Message};
use crate::layout::{Pattern, ShortId, height_of};
use crate::values::{Height, HeightRange, Order};

/// The records of these heights whose keys match.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ArchiveQuery {
    #[serde(flatten)]
    pub heights: HeightRange,
    pub filter: Pattern,
    /// The sets that are too large for `filter`, which has any value in their place.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hashed: Vec<HashedSet>,
    /// Says at which end the page starts.
    #[serde(default)]
    pub order: Order,
    /// The page may end once it has this many records.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub enough: Option<usize>,
    /// The page is to have the blocks' ids in the place of records, from the lowest height on. Each key is a height.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub only_id: bool,
    /// The values may be left empty, which saves decoding most columns.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub only_keys: bool,
    /// A row group whose records are all wanted, and all of this schema revision, may come as it is stored. It is then
    /// one record, whose key is its first height.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub packed_revision: Option<u32>,
}

impl ArchiveQuery {
    /// A larger set is sent as hashes.
    pub const MAX_SET_VALUES: usize = 256;

    pub fn new(heights: HeightRange, filter: Pattern) -> Self {
        let order = Order::OldestFirst;
        Self {
            heights,
            filter,
            hashed: Vec::new(),
            order,
            enough: None,
            only_id: false,
            only_keys: false,
            packed_revision: None,
        }
    }

    /// The same as it is sent. It may match a few more keys.
    #[must_use]
    pub fn with_large_sets_hashed(mut self) -> Self {
        // With the values that have left it, a filter can outgrow a request. The asker then does the filtering.
        let mut room = Pattern::MAX_VALUES;
        for (place, allowed) in self.filter.tokens().iter().enumerate() {
            let sizes = Self::MAX_SET_VALUES + 1..=room;
            if let Some(set) = allowed.as_ref().filter(|set| sizes.contains(&set.len())) {
                self.hashed.push(HashedSet::of(place, set));
                room -= set.len();
            }
        }
        Self { filter: self.filter.widened(Self::MAX_SET_VALUES), ..self }
    }

    pub fn takes_all_keys(&self) -> bool {
        self.filter.takes_all() && self.hashed.is_empty()
    }

    /// Whether the row group of these heights, in a file of these schema revisions, may come as it is stored.
    pub fn takes_packed(&self, heights: HeightRange, revisions: &BTreeSet<u32>) -> bool {
        self.packed_revision.is_some_and(|wanted| revisions.iter().eq([&wanted]))
            && self.takes_all_keys()
            && self.heights.covers(heights)
    }

    pub fn matches(&self, key: &str) -> bool {
        let has =
            |set: &HashedSet| key.split('.').nth(set.place).is_some_and(|it| set.may_contain(it));
        self.filter.matches(key) && self.hashed.iter().all(has)
    }

    /// How many values all its sets have.
    pub fn count_values(&self) -> usize {
        self.filter.values().count()
            + self.hashed.iter().map(|set| set.hashes().len()).sum::<usize>()
    }

    #[must_use]
    pub fn over(&self, heights: HeightRange) -> Self {
        Self { heights, ..self.clone() }
    }
}

/// The start of an answer: all matching records from the height at which the query starts to `to`.
/// They are in chain order, whatever the query's is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ArchivePage {
    pub to: Height,
    /// For each, the lengths of its key and its value in four big-endian bytes each, and then the two.
    pub records: Bytes,
}

impl ArchivePage {
    /// What each record takes before its key.
    pub const LENGTH_BYTES: usize = 8;

    /// Adds a record to `records`. `write_value` appends its value.
    pub fn push(records: &mut Vec<u8>, key: &[u8], write_value: impl FnOnce(&mut Vec<u8>)) {
        let start = records.len();
        records.extend((key.len() as u32).to_be_bytes());
        records.extend([0; 4]);
        records.extend_from_slice(key);
        write_value(records);
        let length = (records.len() - start - Self::LENGTH_BYTES - key.len()) as u32;
        records[start + 4..start + 8].copy_from_slice(&length.to_be_bytes());
    }

    /// The heights that have records, with those. `None` if the bytes are no page.
    pub fn blocks(&self) -> Option<VecDeque<(Height, Vec<Message>)>> {
        let (mut rest, mut blocks) =
            (self.records.clone(), VecDeque::<(Height, Vec<Message>)>::new());
        while !rest.is_empty() {
            let (key, value) =
                (rest.try_get_u32().ok()? as usize, rest.try_get_u32().ok()? as usize);
            let name = str::from_utf8(rest.get(..key)?).ok()?.to_owned();
            rest.advance(key);
            let value = (value <= rest.len()).then(|| rest.split_to(value))?;
            let height = height_of(&name);
            let message = Message { sequence: 0, kind: Kind::Record, name, value };
            match blocks.back_mut() {
                Some((last, records)) if *last == height => records.push(message),
                Some((last, _)) if *last > height => return None,
                _ => blocks.push_back((height, vec![message])),
            }
        }
        Some(blocks)
    }
}

/// Why there is no page. It travels as JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(tag = "code", rename_all = "snake_case")]
pub enum NoPage {
    /// Trying again may help.
    #[error("{message}")]
    Unavailable { message: String },
    /// The height is withdrawn, or not backfilled yet.
    #[error("the archive does not hold block {height} now")]
    NotHeld { height: Height },
    #[error(
        "the archive's file {path}, of blocks {heights}, is damaged or missing. Its publisher rebuilds it"
    )]
    Damaged { path: String, heights: HeightRange },
}

impl NoPage {
    pub fn unavailable(problem: impl ToString) -> Self {
        Self::Unavailable { message: problem.to_string() }
    }
}

/// A stream's archive as of its newest commit. Whatever changes an archived height also adds a changelog
/// entry, so a reader confirms a page against the state just as it does a read from NATS.
#[async_trait]
pub trait ArchiveReader: Send + Sync {
    async fn page(&self, query: ArchiveQuery) -> Result<ArchivePage, NoPage>;

    /// Which blocks the archive has at the start of `heights`, as far as it knows each. A service that does not know
    /// the question gives none.
    async fn block_ids(&self, heights: HeightRange) -> Result<Vec<ShortId>, NoPage> {
        let query = ArchiveQuery::new(heights, "no_key".into());
        let blocks = self.page(ArchiveQuery { only_id: true, ..query }).await?.blocks();
        let id = |(wanted, (height, ids)): (Height, (Height, Vec<Message>))| {
            ids.first().filter(|_| height == wanted)?.value[..].try_into().ok().map(ShortId)
        };
        Ok((heights.from..=heights.to).zip(blocks.unwrap_or_default()).map_while(id).collect())
    }
}

/// The matching records of a range, a height at a time. The next page is fetched while one is used.
pub struct ArchivedBlocks {
    reader: Arc<dyn ArchiveReader>,
    filter: Pattern,
    /// What no page has answered yet.
    rest: Option<ArchiveQuery>,
    fetching: JoinSet<Result<ArchivePage, NoPage>>,
    blocks: VecDeque<(Height, Vec<Message>)>,
}

impl ArchivedBlocks {
    pub fn new(reader: Arc<dyn ArchiveReader>, query: ArchiveQuery) -> Self {
        let filter = query.filter.clone();
        let rest = Some(query.with_large_sets_hashed()).filter(|query| query.heights.len() > 0);
        Self { reader, filter, rest, fetching: JoinSet::new(), blocks: VecDeque::new() }
    }

    /// The next height that has any, and its records. Each page also gives its last height. Cancel safe.
    pub async fn next(&mut self) -> Result<Option<(Height, Vec<Message>)>, NoPage> {
        if self.blocks.is_empty() {
            self.fetch();
            let Some((fetched, query)) = self.fetching.join_next().await.zip(self.rest.as_mut())
            else {
                return Ok(None);
            };
            let page = fetched.map_err(NoPage::unavailable)??;
            let (order, answered) = (query.order, query.order.through(query.heights, page.to));
            let fits = |blocks: &VecDeque<(Height, _)>| {
                query.heights.contains(page.to)
                    && blocks.iter().all(|(height, _)| answered.contains(*height))
            };
            let blocks = page.blocks().filter(fits);
            let blocks =
                blocks.ok_or_else(|| NoPage::unavailable("the archive's answer is garbled"))?;
            self.blocks = order.arrange(blocks.into_iter()).collect();
            if query.filter != self.filter {
                self.blocks.retain_mut(|(_, records)| {
                    records.retain(|record| self.filter.matches(&record.name));
                    !records.is_empty()
                });
            }
            if self.blocks.back().is_none_or(|(height, _)| *height != page.to) {
                self.blocks.push_back((page.to, Vec::new()));
            }
            self.rest = order.after(query.heights, page.to).map(|rest| query.over(rest));
            // A reader that wants only a few is likely to have them now.
            if self.rest.as_ref().is_some_and(|rest| rest.enough.is_none()) {
                self.fetch();
            }
        }
        Ok(self.blocks.pop_front())
    }

    pub fn into_stream(self) -> impl Stream<Item = Result<(Height, Vec<Message>), NoPage>> {
        let next = async |mut blocks: Self| Ok(blocks.next().await?.map(|block| (block, blocks)));
        stream::try_unfold(self, next)
    }

    fn fetch(&mut self) {
        if let Some(query) = self.rest.clone().filter(|_| self.fetching.is_empty()) {
            let reader = self.reader.clone();
            self.fetching.spawn(async move { reader.page(query).await });
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::util::property_config())]

        #[test]
        fn a_page_that_is_cut_within_a_record_is_refused(values in prop::collection::vec(any::<Vec<u8>>(), 1..5), cut in 1..9usize) {
            let mut records = Vec::new();
            for (height, value) in values.iter().enumerate() {
                ArchivePage::push(&mut records, format!("{height}.a").as_bytes(), |out| out.extend(value));
            }
            let whole = ArchivePage { to: 9, records: records.into() };
            let read: Vec<Vec<u8>> = whole.blocks().unwrap().iter().map(|(_, records)| records[0].value.to_vec()).collect();
            prop_assert_eq!(read, values);
            let records = whole.records.slice(..whole.records.len() - cut);
            prop_assert_eq!(ArchivePage { to: 9, records }.blocks(), None);
        }
    }
}
