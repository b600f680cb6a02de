//! A DApp's question: which records, of which heights, in which order.

use std::ops::RangeBounds;
use std::sync::Arc;

use super::reads::{self, Bounds};
use super::{Client, Error, Source};
use crate::batches::Sources;
use crate::layout::{Allowed, Pattern};
use crate::reader::Migrator;
use crate::schema::Schema;
use crate::streams::records::Transaction;
use crate::streams::{self, ChainOrder, Filter, Record, schema_of};
use crate::util::text::excerpt;
use crate::values::{Height, Order};

/// One or more streams with their filters, for [`Client::follow`] and [`Client::page`].
///
/// Within a block, the streams' records come in the order in which the streams were added.
///
/// ```
/// use fuelcast::records::{Id, Input, Output};
/// use fuelcast::{Filter, Order, Query};
///
/// # let wallets: [Id; 2] = Default::default();
/// let query = Query::new()
///     .stream(Filter::<Input>::all().owner_in(wallets))
///     .stream(Filter::<Output>::all().owner_in(wallets))
///     .with_transactions()
///     .order(Order::NewestFirst)
///     .limit(20);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Query {
    streams: Vec<QueriedStream>,
    pub(super) heights: Bounds,
    pub(super) order: Order,
    pub(super) limit: Option<usize>,
    pub(super) page: Option<String>,
    pub(super) max_bytes: Option<usize>,
    pub(super) rewinds: bool,
}

#[derive(Clone, Debug)]
struct QueriedStream {
    stream: String,
    pattern: Pattern,
    /// What this build knows of the stream. Without it, the registered schema is asked.
    typed: Option<Typed>,
    follows_others: bool,
}

#[derive(Clone, Copy, Debug)]
struct Typed {
    order: ChainOrder,
    revision: u32,
    schema: fn() -> Schema,
}

impl Query {
    /// How many records a page has, unless [`Self::limit`] says otherwise.
    pub const USUAL_LIMIT: usize = 100;
    /// The most that it may say.
    pub const MAX_LIMIT: usize = 1_000;

    /// A query that has no stream yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a stream's records that match `filter`.
    pub fn stream<R: Record>(mut self, filter: Filter<R>) -> Self {
        let typed = Some(Typed { order: R::ORDER, revision: R::REVISION, schema: schema_of::<R> });
        let stream = R::STREAM.into();
        self.streams.push(QueriedStream {
            stream,
            pattern: filter.keys(),
            typed,
            follows_others: false,
        });
        self
    }

    /// The same for a stream by its name. `pattern` is as [`Filter::pattern`] makes it. Its records are not
    /// migrated to this build's schema revision.
    pub fn raw_stream(self, stream: &str, pattern: &str) -> Self {
        self.stream_named(stream, pattern.into())
    }

    pub(crate) fn stream_named(mut self, stream: &str, pattern: Pattern) -> Self {
        let stream = stream.into();
        self.streams.push(QueriedStream { stream, pattern, typed: None, follows_others: false });
        self
    }

    /// Adds `transactions`, but only those that a record of another stream belongs to. If that stream was
    /// added already, it keeps its place and its filter.
    pub fn with_transactions(mut self) -> Self {
        let is_it = |wanted: &QueriedStream| wanted.stream == Transaction::STREAM;
        if !self.streams.iter().any(is_it) {
            self = self.stream(Filter::<Transaction>::all());
        }
        self.streams.iter_mut().for_each(|wanted| wanted.follows_others |= is_it(wanted));
        self
    }

    /// Only these heights. A subscription ends after them, and [`Start::First`](super::Start::First) is the first of them.
    pub fn heights(self, heights: impl RangeBounds<Height>) -> Self {
        Self { heights: reads::bounds(heights), ..self }
    }

    /// Makes a subscription of it [rewind](super::Subscription::rewind). Pages are not affected.
    pub fn rewind(self) -> Self {
        Self { rewinds: true, ..self }
    }

    /// The order of pages. A subscription is always in chain order.
    pub fn order(self, order: Order) -> Self {
        Self { order, ..self }
    }

    /// The most records that a page has.
    pub fn limit(self, limit: usize) -> Self {
        Self { limit: Some(limit), ..self }
    }

    /// Asks for the page after the one that gave this [`next`](super::Page::next).
    pub fn page(self, next: impl Into<String>) -> Self {
        Self { page: Some(next.into()), ..self }
    }

    /// A page ends with the record that takes it past this.
    pub(crate) fn max_bytes(self, bytes: usize) -> Self {
        Self { max_bytes: Some(bytes), ..self }
    }

    pub(crate) fn stream_names(&self) -> impl Iterator<Item = &str> {
        self.streams.iter().map(|wanted| &*wanted.stream)
    }

    /// Whether a stream's filter has more values than a subscription takes.
    #[cfg(feature = "publisher")]
    pub(crate) fn check_size(&self) -> Result<(), Error> {
        self.streams.iter().try_for_each(|wanted| Sources::check_size(&wanted.pattern))
    }

    /// The same with other keys of one stream, if it has that.
    #[cfg(feature = "publisher")]
    pub(crate) fn with_keys(mut self, stream: &str, keys: impl Fn(&Pattern) -> Pattern) -> Self {
        for wanted in self.streams.iter_mut().filter(|wanted| wanted.stream == stream) {
            wanted.pattern = keys(&wanted.pattern);
        }
        self
    }

    /// A query as people write it. Transactions that are added for other records take no filter.
    #[cfg(feature = "publisher")]
    pub(crate) fn written(
        named: &[streams::StreamDef],
        conditions: &[streams::Condition],
        with_transactions: bool,
    ) -> Result<Self, String> {
        let is_filtered = |name| !with_transactions || name != Transaction::STREAM;
        let filtered: Vec<_> = named.iter().copied().filter(|it| is_filtered(it.name)).collect();
        let (mut query, mut patterns) =
            (Self::new(), streams::patterns(&filtered, conditions)?.into_iter());
        for stream in named {
            match is_filtered(stream.name).then(|| patterns.next()).flatten() {
                Some(pattern) => query.streams.push(QueriedStream {
                    stream: stream.name.into(),
                    pattern,
                    typed: None,
                    follows_others: false,
                }),
                None => query = query.with_transactions(),
            }
        }
        Ok(if with_transactions { query.with_transactions() } else { query })
    }

    /// With `migrates`, typed streams' records come in this build's schema revision.
    pub(super) async fn sources(&self, client: &Client, migrates: bool) -> Result<Sources, Error> {
        if self.streams.iter().all(|wanted| wanted.follows_others) {
            return Err(Error::invalid(
                "a query needs a stream, beside the transactions of its records",
            ));
        }
        let mut sources = Vec::<Source>::new();
        for wanted in &self.streams {
            if sources.iter().any(|source| *source.stream == wanted.stream) {
                return Err(Error::invalid(format!("a query has {} twice", wanted.stream)));
            }
            let order = match wanted.typed {
                Some(typed) => typed.order,
                None => wanted.registered_order(client).await?,
            };
            let mut source = client.source(&wanted.stream, wanted.pattern.clone(), order);
            source.follows_others = wanted.follows_others;
            source.migrator = wanted.typed.filter(|_| migrates).map(|typed| {
                Arc::new(Migrator::new(source.reader.clone(), typed.revision, typed.schema))
            });
            sources.push(source);
        }
        Sources::new(sources)
    }
}

impl QueriedStream {
    /// Also checks that the pattern fits the stream's keys.
    async fn registered_order(&self, client: &Client) -> Result<ChainOrder, Error> {
        let Self { stream, pattern, .. } = self;
        let tokens =
            client.schemas(stream).await?.pop().map(|schema| schema.key).unwrap_or_default();
        let fits = pattern.tokens().len() == tokens.len() && pattern.has_only_tokens();
        let is_empty = |set: &Allowed| set.as_ref().is_some_and(|set| set.is_empty());
        let none = pattern.tokens().iter().zip(&tokens).find(|(set, _)| is_empty(set));
        if let Some((_, token)) = none.filter(|_| pattern.tokens().len() == tokens.len()) {
            let token = excerpt(token);
            return Err(Error::invalid(format!(
                "the filters of {stream} leave no value for {token}"
            )));
        }
        if !fits {
            let (pattern, key) = (excerpt(&pattern.to_string()), excerpt(&tokens.join(".")));
            return Err(Error::invalid(format!(
                "{pattern} needs a value or * for each token of {key}"
            )));
        }
        Ok(streams::order_of(stream, &tokens))
    }
}
