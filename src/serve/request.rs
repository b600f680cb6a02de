//! Reads a request's parameters into a question. Nothing in them is trusted.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::ops::Bound;
use std::str::FromStr;

use super::cursors::{self, GivenCorrections};
use super::limits::{PAGE_BYTES, RequestSize};
use super::problem::{Code, Problem};
use super::routes::{Parameter, Route};
use crate::client::{Query, Start};
use crate::streams::{self, Condition, StreamDef};
use crate::util::text::{self, excerpt};
use crate::values::{Height, Id, Order};

/// A request, whichever way it came.
pub struct Request<'a> {
    pub route: Route,
    /// What its path has in place of the route's braces.
    pub value: &'a str,
    /// A URL's query, and a form.
    pub parameters: [&'a [u8]; 2],
    pub way: Way<'a>,
}

/// How a request came.
#[derive(Clone, Copy)]
pub enum Way<'a> {
    Http {
        /// It wins over `cursor`, which a browser sends again unchanged when it reconnects.
        last_event_id: Option<&'a [u8]>,
        ids: Ids,
    },
    Nats,
}

pub enum Question {
    Read(Read),
    Subscribe(Subscribe, Start),
    /// Where that subscription would start.
    Cursor(Subscribe, Start),
    OpenApi,
}

pub enum Read {
    Page {
        query: Query,
        names_streams: bool,
    },
    Block(Height),
    Transaction(Id),
    Activity {
        address: Id,
        heights: (Bound<Height>, Bound<Height>),
        limit: usize,
        page: Option<String>,
    },
}

pub struct Subscribe {
    pub query: Query,
    pub last: Height,
    /// How many values its filters have. A filter that is for several streams is kept, and counted, once for each.
    pub values: usize,
    /// It names no start, and has no cursor.
    pub starts_at_tip: bool,
    /// It asks for the lowest height that is held, with a cursor or without.
    pub starts_at_first: bool,
    pub skips_expired: bool,
    pub revision: Option<u32>,
    pub ids: Ids,
    /// Set if its cursor is the id of a correction that others followed.
    pub given_corrections: Option<GivenCorrections>,
}

/// Which events get an id.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ids {
    Events,
    /// Only the last of each batch, which about halves the bytes.
    Batches,
    /// The same, and a batch's records are [packed](super::packed) into one event.
    PackedBatches,
}

#[derive(Default)]
struct Parameters {
    named: BTreeMap<Parameter, String>,
    conditions: Vec<Condition>,
    values: usize,
}

fn parsed<T: FromStr>(name: &str, text: &str, allowed: &str) -> Result<T, Problem> {
    text.parse().map_err(|_| not_valid(name, text, allowed))
}

fn not_valid(name: &str, text: &str, allowed: &str) -> Problem {
    Problem::bad(format!("{name}={} is not valid. Allowed: {allowed}", excerpt(text)))
}

const HEIGHTS: &str = "a whole number from 0 to 4294967295";

impl Request<'_> {
    pub fn question(&self) -> Result<Question, Problem> {
        let given = Parameters::read(self)?;
        let id = || parsed("id", self.value, "64 hex digits, with or without 0x");
        Ok(Question::Read(match self.route {
            Route::OpenApi => return Ok(Question::OpenApi),
            Route::Subscribe => {
                let (asked, start) = match self.way {
                    Way::Http { last_event_id, ids } => given.subscription(last_event_id, ids)?,
                    Way::Nats => given.subscription(None, Ids::Batches)?,
                };
                return Ok(Question::Subscribe(asked, start));
            }
            Route::Cursor => {
                let (asked, start) = given.subscription(None, Ids::Batches)?;
                return Ok(Question::Cursor(asked, start));
            }
            Route::Stream(stream) => {
                Read::Page { query: given.page(&[*stream])?, names_streams: false }
            }
            Route::Records => {
                Read::Page { query: given.page(&given.streams()?)?, names_streams: true }
            }
            Route::Block => Read::Block(parsed("height", self.value, HEIGHTS)?),
            Route::Transaction => Read::Transaction(id()?),
            Route::Activity => Read::Activity {
                address: id()?,
                heights: given.bounds()?,
                limit: given.limit()?,
                page: given.named.get(&Parameter::Page).cloned(),
            },
        }))
    }
}

impl Parameters {
    fn read(request: &Request<'_>) -> Result<Self, Problem> {
        let (mut given, known) = (Self::default(), request.route.parameters());
        let max_values = match request.way {
            Way::Http { .. } => RequestSize::OVER_HTTP.values,
            Way::Nats => RequestSize::OVER_NATS.values,
        };
        for (name, value) in request.parameters.into_iter().flat_map(url::form_urlencoded::parse) {
            match known.iter().find(|known| known.name() == name) {
                // As a form or a template leaves it.
                Some(_) if value.is_empty() => {}
                Some(known) => match given.named.get_mut(known) {
                    None => drop(given.named.insert(*known, value.into())),
                    Some(earlier) if *known == Parameter::Streams => earlier.extend([",", &value]),
                    Some(_) => return Err(Problem::bad(format!("{name} is given twice"))),
                },
                None if request.route.takes_filters() => {
                    given.values += value.split(',').count();
                    if given.values > max_values {
                        let message =
                            format!("a request's filters have at most {max_values} values");
                        return Err(Problem::new(Code::TooLarge, message));
                    }
                    let values = value.split(',').map(str::to_owned).collect();
                    given.conditions.push(Condition { name: name.into(), values });
                }
                None => {
                    let path = request.route.path();
                    return Err(Problem::bad(format!("/{path} takes no {}", excerpt(&name))));
                }
            }
        }
        Ok(given)
    }

    fn get<T>(
        &self,
        parameter: Parameter,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, Problem> {
        let read = |text: &String| {
            parse(text).map_err(|allowed| not_valid(parameter.name(), text, &allowed))
        };
        self.named.get(&parameter).map(read).transpose()
    }

    fn streams(&self) -> Result<Vec<StreamDef>, Problem> {
        let allowed = || format!("some of {}, each once", streams::names());
        let parse = |text: &str| {
            let mut named = Vec::<StreamDef>::new();
            for name in text.split(',') {
                let is_new = |stream: &&StreamDef| named.iter().all(|it| it.name != stream.name);
                named.push(*streams::named(name.trim()).filter(is_new).ok_or_else(allowed)?);
            }
            Ok(named)
        };
        self.get(Parameter::Streams, parse)?.ok_or_else(|| not_valid("streams", "", &allowed()))
    }

    fn heights(&self) -> Result<[Option<Height>; 2], Problem> {
        let height =
            |parameter| self.get(parameter, |text| text.parse().map_err(|_| HEIGHTS.into()));
        let from = if self.starts_at_first() { None } else { height(Parameter::FromBlock)? };
        match [from, height(Parameter::ToBlock)?] {
            [Some(from), Some(to)] if from > to => {
                Err(Problem::bad(format!("from_block={from} is above to_block={to}")))
            }
            heights => Ok(heights),
        }
    }

    fn starts_at_first(&self) -> bool {
        self.named.get(&Parameter::FromBlock).is_some_and(|from| from == "first")
    }

    fn bounds(&self) -> Result<(Bound<Height>, Bound<Height>), Problem> {
        Ok(self.heights()?.map(|height| height.map_or(Bound::Unbounded, Bound::Included)).into())
    }

    fn limit(&self) -> Result<usize, Problem> {
        let allowed = format!("1 to {}", Query::MAX_LIMIT);
        let parse =
            |text: &str| text.parse().ok().filter(|limit| *limit > 0).ok_or(allowed.clone());
        match self.get(Parameter::Limit, parse)?.unwrap_or(Query::USUAL_LIMIT) {
            limit if limit > Query::MAX_LIMIT => Err(Problem {
                code: Code::TooLarge,
                ..not_valid("limit", &limit.to_string(), &allowed)
            }),
            limit => Ok(limit),
        }
    }

    fn query(&self, streams: &[StreamDef]) -> Result<Query, Problem> {
        let with_transactions = self.get(Parameter::WithTransactions, text::boolean)?;
        Query::written(streams, &self.conditions, with_transactions.unwrap_or(false))
            .map_err(Problem::bad)
    }

    fn page(&self, streams: &[StreamDef]) -> Result<Query, Problem> {
        let order = self.get(Parameter::Order, |text| match text {
            "asc" => Ok(Order::OldestFirst),
            "desc" => Ok(Order::NewestFirst),
            _ => Err("asc or desc".into()),
        })?;
        let query = self.query(streams)?.heights(self.bounds()?).order(order.unwrap_or_default());
        let query = query.limit(self.limit()?).max_bytes(PAGE_BYTES);
        Ok(self.named.get(&Parameter::Page).into_iter().fold(query, Query::page))
    }

    fn subscription(
        &self,
        last_event_id: Option<&[u8]>,
        ids: Ids,
    ) -> Result<(Subscribe, Start), Problem> {
        let cursor = self.named.get(&Parameter::Cursor).map(String::as_bytes);
        let id = last_event_id.filter(|id| !id.is_empty());
        let not_an_id = || Problem::bad("the cursor is not the `id` of an earlier event");
        let resumed = id.or(cursor).map(|id| cursors::from_id(id).ok_or_else(not_an_id));
        let ((cursor, given_corrections), [from, to]) =
            (resumed.transpose()?.unzip(), self.heights()?);
        let start = match (cursor, from, to) {
            (Some(cursor), ..) => cursor.into(),
            (None, Some(from), _) => Start::Height(from),
            (None, None, None) if !self.starts_at_first() => Start::Tip,
            (None, None, _) => Start::First,
        };
        let last = to.unwrap_or(Height::MAX);
        let query = self.query(&self.streams()?)?.heights(..=last);
        let rewinds = self.get(Parameter::Rewind, text::boolean)?.unwrap_or(false);
        let query = if rewinds { query.rewind() } else { query };
        let streams = query.stream_names().count();
        let revision =
            self.get(Parameter::Revision, |text| match text.parse().map(NonZero::get) {
                Ok(revision) if streams == 1 => Ok(revision),
                _ => Err("a whole number from 1, for one stream".into()),
            })?;
        let copies = |condition: &Condition| if condition.name.contains('.') { 1 } else { streams };
        let asked = Subscribe {
            last,
            values: self.conditions.iter().map(|it| it.values.len() * copies(it)).sum(),
            starts_at_tip: matches!(start, Start::Tip),
            starts_at_first: self.starts_at_first() || matches!(start, Start::First),
            skips_expired: self.get(Parameter::SkipExpired, text::boolean)?.unwrap_or(false),
            ids,
            given_corrections: given_corrections.flatten(),
            revision,
            query,
        };
        Ok((asked, start))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn ask(path: &str, query: &str) -> Result<Question, Problem> {
        let (route, value) = Route::of(path).unwrap();
        let way = Way::Http { last_event_id: None, ids: Ids::Events };
        Request { route, value, parameters: [query.as_bytes(), &[]], way }.question()
    }

    #[test]
    fn a_refusal_names_its_cause() {
        let many = format!("index={}", vec!["1"; RequestSize::OVER_HTTP.values + 1].join(","));
        for (path, query, status, words) in [
            ("outputs", "colour=red", 400, "cannot be filtered by colour"),
            ("outputs", "owner=", 400, "64 hex digits"),
            ("outputs", "owner=@/etc/passwd", 400, "64 hex digits"),
            ("outputs", "limit=0", 400, "1 to 1000"),
            ("outputs", "limit=1001", 429, "1 to 1000"),
            ("outputs", "limit=1&limit=2", 400, "twice"),
            ("outputs", "from_block=2&to_block=1", 400, "is above"),
            ("outputs", &many, 429, "at most 25000 values"),
            ("records", "streams=logs,logs", 400, "each once"),
            ("subscribe", "", 400, "streams="),
            ("subscribe", "streams=logs&cursor=x", 400, "cursor"),
            ("subscribe", "streams=logs&outputs.kind=coin", 400, "no stream that is read"),
            ("subscribe", "streams=logs&revision=0", 400, "revision=0"),
            ("subscribe", "streams=logs,blocks&revision=1", 400, "one stream"),
            ("blocks/-1", "", 400, "height=-1"),
            ("blocks/1", "limit=1", 400, "takes no limit"),
        ] {
            let problem = ask(path, query).err().unwrap();
            assert!(problem.status() == status && problem.message.contains(words), "{problem:?}");
        }
        assert!(ask("outputs", "kind=coin%2Cchange&kind=variable&from_block=&page=").is_ok());
    }

    proptest! {
        #![proptest_config(crate::util::property_config())]

        #[test]
        fn any_query_is_read_or_refused_in_few_printable_words(
            path in "records|subscribe|outputs|(blocks|transactions)/[^/]{1,70}",
            query in "(&(streams|outputs\\.|kind|owner|limit|cursor|order|to_block|\\PC){1,2}=(outputs|logs|coin|,|\\*|_|\\.|%[0-9a-f]{2}|[0-9]{1,12}|[0a]{64}|\\PC){0,4}){0,5}",
        ) {
            if let Err(problem) = ask(&path, &query) {
                prop_assert!([400, 429].contains(&problem.status()) && problem.message.len() < 2_000);
                prop_assert!(!problem.message.contains(char::is_control));
            }
        }
    }
}
