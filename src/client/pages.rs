//! Answers a query a page at a time, oldest or newest first, from the window and the archive.
//!
//! A page's token names the last record given and not a count of them, so neither new blocks, nor a job,
//! nor a move into the archive shifts the pages that follow.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::reads::patiently;
use super::{Error, Query, RawRecord};
use crate::batches::{BatchReader, BatchSize, Found, NotRead, Sources, View};
use crate::layout::{Correction, Cursor, Seen, Strategy};
use crate::reader::Message;
use crate::util::packed;
use crate::values::{Height, HeightRange, Hex, Id, Order};

/// A search that has not filled its page by then gives what it has, and a token.
const MAX_SEARCH_TIME: Duration = Duration::from_secs(3);
/// A page ends with the record that takes it past this.
const MAX_PAGE_BYTES: usize = 8 << 20;

const SHORTER: &str = "the stream has become shorter since the last page";

/// A part of a query's answer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Page<R> {
    /// In the query's order. A long search, or large records, can leave fewer than the limit before the last page.
    pub records: Vec<R>,
    /// What [`Query::page`] takes for the following page. `None` on the last.
    pub next: Option<String>,
    /// The heights that this page searched, if any.
    pub searched: Option<HeightRange>,
    /// Heights of earlier pages that have changed since those were given, and any that this page has passed over
    /// because a fork has made the chain shorter.
    pub corrected: Vec<Correction>,
    /// The keys of values that are no records, and that are left out for that reason. A repair mends them.
    pub unreadable: Vec<String>,
}

impl<R> Page<R> {
    pub(super) fn with_records<T>(self, records: Vec<T>) -> Page<T> {
        let Self { next, searched, corrected, unreadable, .. } = self;
        Page { records, next, searched, corrected, unreadable }
    }

    /// Notes a value that is no record. As in a subscription, it must not keep the records after it from being read.
    pub(super) fn unless_unreadable<T>(
        &mut self,
        read: Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        let Err(Error::NotARecord { key, .. }) = read else { return read.map(Some) };
        self.unreadable.push(key);
        Ok(None)
    }

    pub(crate) fn try_map<T>(
        mut self,
        read: impl Fn(R) -> Result<T, Error>,
    ) -> Result<Page<T>, Error> {
        let mut records = Vec::new();
        for record in std::mem::take(&mut self.records) {
            records.extend(self.unless_unreadable(read(record))?);
        }
        Ok(self.with_records(records))
    }
}

/// Where the pages so far have ended. It comes back from outside, so nothing in it is trusted.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Token {
    /// The start of a hash of the streams, filters and order.
    query: Hex,
    /// The heights that were given, of which the last may be given only in part.
    given: HeightRange,
    /// If it is, the name of its last item that was.
    last: Option<String>,
    seen: Vec<Seen>,
}

impl Token {
    fn query(sources: &Sources, order: Order) -> Hex {
        let (buckets, filters) = sources.names();
        Hex(Id::sha256(&[buckets.as_bytes(), filters.as_bytes(), &[order as u8]]).0[..8].into())
    }

    fn parse(text: &str) -> Option<Self> {
        packed::unpack::<Self>(text.as_bytes()).filter(|token| token.given.len() > 0)
    }
}

/// One of the things that a page's limit counts: its name within its block, and its records.
pub(super) type Item = (String, Vec<RawRecord>);

/// What a page is made of.
#[derive(Clone, Copy)]
pub(super) struct Itemise {
    /// Makes a block's items of its records, both in chain order.
    pub split: fn(Vec<RawRecord>) -> Vec<Item>,
    /// How many those are at least, before their transactions are added.
    pub count: fn(&[(usize, Message)]) -> usize,
}

const RECORDS: Itemise = Itemise { split: each_record, count: <[_]>::len };

fn each_record(records: Vec<RawRecord>) -> Vec<Item> {
    records
        .into_iter()
        .map(|record| (format!("{} {}", record.stream, record.key), vec![record]))
        .collect()
}

impl Sources {
    /// A page of these streams. `query` gives the heights, the order, the limit and the page before.
    pub async fn page(&self, query: &Query) -> Result<Page<RawRecord>, Error> {
        page(self, query, RECORDS).await?.try_map(|mut item| Ok(item.remove(0)))
    }
}

struct PageSearch<'a> {
    sources: &'a Sources,
    reader: BatchReader,
    order: Order,
    limit: usize,
    max_bytes: usize,
    itemise: Itemise,
    deadline: Instant,
    /// The heights that are not given whole yet.
    left: Option<HeightRange>,
    /// The last item given of the first of them.
    last: Option<String>,
    items: Vec<Vec<RawRecord>>,
    bytes: usize,
}

pub(super) async fn page(
    sources: &Sources,
    query: &Query,
    itemise: Itemise,
) -> Result<Page<Vec<RawRecord>>, Error> {
    let (order, limit) = (query.order, query.limit.unwrap_or(Query::USUAL_LIMIT));
    if !(1..=Query::MAX_LIMIT).contains(&limit) {
        return Err(Error::invalid(format!(
            "the limit is {limit}. Allowed: 1 to {}",
            Query::MAX_LIMIT
        )));
    }
    let own = Token::query(sources, order);
    let parse = |text| match Token::parse(text) {
        Some(token) if token.query != own => {
            Err(Error::invalid("the page is of a query with other streams, filters or order"))
        }
        Some(token) if token.seen.len() == sources.len() => Ok(token),
        _ => Err(Error::invalid("the page is not the `next` of an earlier answer")),
    };
    let token = query.page.as_deref().map(parse).transpose()?;
    let deadline = Instant::now() + MAX_SEARCH_TIME;
    let token = token.as_ref();
    patiently(|| async move {
        let reader = BatchReader::open(sources).await?.in_order(order);
        let wanted = wanted_heights(&reader, query, token)?;
        let is_begun = |token: &&Token| {
            wanted.map(|wanted| order.start(wanted)) == Some(order.end(token.given))
        };
        let mut search = PageSearch {
            sources,
            reader,
            order,
            limit,
            max_bytes: query.max_bytes.unwrap_or(MAX_PAGE_BYTES),
            itemise,
            deadline,
            left: wanted,
            last: token.filter(is_begun).and_then(|token| token.last.clone()),
            items: Vec::new(),
            bytes: 0,
        };
        search.run().await?;
        let passed_over = token.and_then(|token| above_the_tip(&search.reader, query, token));
        let mut page = search.into_page(wanted, token).await?;
        page.corrected.extend(passed_over);
        Ok(page)
    })
    .await
}

/// The query's heights that are published, less those that earlier pages gave whole.
fn wanted_heights(
    reader: &BatchReader,
    query: &Query,
    token: Option<&Token>,
) -> Result<Option<HeightRange>, Error> {
    let all = query.heights.within(HeightRange::new(0, Height::MAX));
    let left = match token {
        None => all,
        Some(Token { given, last, .. }) => {
            let end = query.order.end(*given);
            all.and_then(|all| left_after(query.order, all, end, last.is_some()))
        }
    };
    let Some(left) = left else { return Ok(None) };
    // Heights that expire between two pages must not be passed over in silence.
    if query.heights.has_start() || (token.is_some() && query.order == Order::OldestFirst) {
        reader.check_kept(left.from)?;
    } else {
        reader.check_kept(left.to)?;
    }
    Ok(left.overlap(reader.held()))
}

/// The heights that come after `reached`, and that height too if it was only begun.
fn left_after(
    order: Order,
    heights: HeightRange,
    reached: Height,
    is_begun: bool,
) -> Option<HeightRange> {
    let begun = heights.overlap(HeightRange::single(reached)).filter(|_| is_begun);
    order.after(heights, reached).into_iter().chain(begun).reduce(HeightRange::hull)
}

/// A fork or a loss can leave the stream's tip below the last page. Pages from the newest block down then go on at
/// that tip, and pass over heights that will soon have blocks again.
fn above_the_tip(reader: &BatchReader, query: &Query, token: &Token) -> Option<Correction> {
    let between =
        HeightRange::new(reader.held().to.checked_add(1)?, token.given.from.checked_sub(1)?);
    let HeightRange { from, to } = query.heights.within(between.non_empty()?)?;
    (query.order == Order::NewestFirst).then(|| Correction::new(from, to, SHORTER))
}

/// The heights that a fork has taken from the stream, and that its `put` has yet to settle. A subscription waits for
/// their correction. A page cannot, since it may be the last.
fn unsettled_above_the_tip(view: &View) -> Option<HeightRange> {
    let job = view.published().running_job().filter(|job| job.work.strategy == Strategy::Put)?;
    HeightRange::new(view.kept.to.checked_add(1)?, job.work.to).non_empty()
}

impl PageSearch<'_> {
    fn is_full(&self) -> bool {
        self.items.len() >= self.limit || self.bytes >= self.max_bytes
    }

    async fn run(&mut self) -> Result<(), NotRead> {
        let start = self.left;
        while let Some(left) = self.left.filter(|_| !self.is_full())
            && (self.left == start || Instant::now() < self.deadline)
        {
            let size = BatchSize {
                bytes: self.max_bytes - self.bytes,
                max_bytes: self.max_bytes - self.bytes,
                items: Some(self.limit - self.items.len()),
                count_items: self.itemise.count,
                deadline: Some(self.deadline),
            };
            match self.reader.read(left, size).await {
                Ok(batch) => self.take(batch.blocks, self.order.end(batch.heights))?,
                // A backfill may take days, and what lies before it is of use meanwhile.
                Err(NotRead::Failed(Error::Backfilling { .. })) if !self.items.is_empty() => break,
                Err(not_read) => return Err(not_read),
            }
        }
        Ok(())
    }

    /// Adds items until the page is full.
    fn take(&mut self, blocks: Vec<(Height, Vec<Found>)>, reached: Height) -> Result<(), Error> {
        let (order, Some(left)) = (self.order, self.left) else { return Ok(()) };
        let begun = self.last.take();
        for (height, found) in blocks {
            let records = found.into_iter().map(Found::whole).collect::<Result<_, _>>()?;
            let items: Vec<Item> =
                order.arrange((self.itemise.split)(records).into_iter()).collect();
            // If that item is gone, the block was corrected, and all of it comes again.
            let begun = begun.as_ref().filter(|_| height == order.start(left));
            let given =
                items.iter().position(|(name, _)| Some(name) == begun).map_or(0, |at| at + 1);
            let mut items = items.into_iter().skip(given).peekable();
            while let Some((name, records)) = items.next() {
                self.bytes += records
                    .iter()
                    .map(|record| record.key.len() + record.value.len())
                    .sum::<usize>();
                self.items.push(records);
                if self.is_full() {
                    self.last = items.peek().map(|_| name);
                    self.left = left_after(order, left, height, self.last.is_some());
                    return Ok(());
                }
            }
        }
        self.left = order.after(left, reached);
        Ok(())
    }

    async fn into_page(
        self,
        wanted: Option<HeightRange>,
        token: Option<&Token>,
    ) -> Result<Page<Vec<RawRecord>>, NotRead> {
        let (sources, views, order) = (self.sources, self.reader.views(), self.order);
        let searched = match (wanted, self.left) {
            (Some(wanted), Some(left)) if self.last.is_some() => {
                Some(order.through(wanted, order.start(left)))
            }
            (Some(wanted), Some(left)) => order.before(wanted, order.start(left)),
            (wanted, _) => wanted,
        };
        // A cursor that was given the same heights knows what has changed of them.
        let mut cursor = match token {
            None => sources.cursor_at(views, 0).await?,
            Some(Token { given, seen, last, .. }) => {
                let chain_id = views[0].published().chain_id;
                let cursor = Cursor::new("", "", chain_id, given.from, seen.clone());
                let partial = last.iter().map(|_| order.end(*given).to_string()).collect();
                let mut cursor = Cursor { next: given.to.saturating_add(1), partial, ..cursor };
                sources.bring_up_to(views, &mut cursor).await?;
                for taken in views.iter().filter_map(unsettled_above_the_tip) {
                    cursor.correct(taken, SHORTER);
                }
                cursor
            }
        };
        let given =
            token.map(|token| token.given).into_iter().chain(searched).reduce(HeightRange::hull);
        let next = self.left.and(given).map(|given| {
            let query = Token::query(sources, order);
            packed::pack(&Token { query, given, last: self.last, seen: cursor.all_seen() })
        });
        let corrected = cursor.owed.drain(..).collect();
        Ok(Page { records: self.items, next, searched, corrected, unreadable: Vec::new() })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::util::property_config())]

        #[test]
        fn a_token_reads_back_and_a_damaged_one_gives_no_empty_range(from: u32, to: u32, last: Option<String>, at: usize, letter in "[ -~]") {
            let token = Token { query: Hex(vec![1; 8]), given: HeightRange::new(from, to), last, seen: vec![Seen::default()] };
            let mut text = packed::pack(&token);
            prop_assert_eq!(Token::parse(&text), (from <= to).then_some(token));
            let at = at % text.len();
            text.replace_range(at..=at, &letter);
            prop_assert!(Token::parse(&text).is_none_or(|token| token.given.from <= token.given.to));
        }
    }
}
