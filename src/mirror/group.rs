//! What is to be mirrored under one cursor, and how that compares with what an earlier run wanted. No IO.

use crate::abi::Contracts;
use crate::client::Query;
use crate::layout::Pattern;
use crate::streams::Filter;
use crate::streams::records::{Log, Record, Transaction};
use crate::values::U64;

const TOUCHED: &str = "those of ";

pub enum TableGroup {
    /// One table, with a stream's records.
    Stream { stream: &'static str, keys: Pattern },
    /// `transactions`, with only those that these streams' records belong to.
    Touched(Vec<(&'static str, Pattern)>),
    /// A table for each logged type. `keys` leaves the choice of contracts to `contracts`.
    Events { contracts: Contracts, keys: Pattern },
}

impl TableGroup {
    pub const EVENTS: &str = "events";

    /// What `fuelcast_positions` calls it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Events { .. } => Self::EVENTS,
            _ => self.stream(),
        }
    }

    /// The stream that its rows come from.
    pub fn stream(&self) -> &'static str {
        match self {
            Self::Stream { stream, .. } => stream,
            Self::Touched(_) => Transaction::STREAM,
            Self::Events { .. } => Log::STREAM,
        }
    }

    /// The streams that choose its rows, each with its keys.
    pub fn filters(&self) -> Vec<(&'static str, Pattern)> {
        match self {
            Self::Stream { stream, keys } => vec![(stream, keys.clone())],
            Self::Touched(filters) => filters.clone(),
            Self::Events { contracts, keys } => {
                // From contracts that are not named, only the ABI's own events are wanted, and not every log of the chain.
                let logged = contracts.others().map(|abi| abi.logged().keys().copied().map(U64));
                let known =
                    logged.map_or(Filter::<Log>::all(), |ids| Filter::<Log>::all().log_id_in(ids));
                vec![(Log::STREAM, contracts.narrow(keys).and(&known.keys()))]
            }
        }
    }

    /// With `only`, for those of its keys that also match that.
    pub fn query(&self, only: Option<&Pattern>) -> Query {
        let add = |query: Query, (stream, keys): (&str, Pattern)| {
            let keys = only.map_or(keys.clone(), |only| keys.and(only));
            query.raw_stream(stream, &keys.to_string())
        };
        let query = self.filters().into_iter().fold(Query::new(), add);
        if matches!(self, Self::Touched(_)) { query.with_transactions() } else { query }
    }

    /// Stored with the position, so that no table goes on with rows that it should not have.
    pub fn filter(&self) -> String {
        match self {
            Self::Stream { keys, .. } | Self::Events { keys, .. } => keys.to_string(),
            Self::Touched(filters) => {
                let each = filters.iter().map(|(stream, keys)| format!("{stream} {keys}"));
                format!("{TOUCHED}{}", each.collect::<Vec<_>>().join(" and "))
            }
        }
    }

    /// How it differs from an earlier [`Self::filter`].
    pub fn beside(&self, earlier: &str) -> Widening {
        let still_has = |filter: &str| {
            let (stream, keys) = filter.split_once(' ').unwrap_or_default();
            self.filters().iter().any(|own| own.0 == stream && own.1.covers(&keys.into()))
        };
        match (self, earlier.strip_prefix(TOUCHED)) {
            _ if self.filter() == earlier => Widening::Same,
            (Self::Touched(_), Some(filters)) if filters.split(" and ").all(still_has) => {
                Widening::By(None)
            }
            (Self::Stream { keys, .. }, Some(_)) if keys.takes_all() => Widening::By(None),
            (Self::Stream { keys, .. } | Self::Events { keys, .. }, None)
                if keys.covers(&earlier.into()) =>
            {
                Widening::By(Some(keys.beyond(&earlier.into())))
            }
            _ => Widening::Narrower,
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Widening {
    Same,
    /// All that is new matches this. `None` says nothing about it.
    By(Option<Pattern>),
    /// Some rows are no longer wanted.
    Narrower,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_filter_that_keeps_every_row_is_wider() {
        let stream = |keys: &str| TableGroup::Stream { stream: "outputs", keys: keys.into() };
        assert_eq!(stream("*.a,b").beside("*.a,b"), Widening::Same);
        assert_eq!(stream("*.a,b").beside("*.a"), Widening::By(Some("*.b".into())));
        assert_eq!(stream("*.a,b").beside("*.a,c"), Widening::Narrower);
        assert_eq!(stream("*.*").beside("those of inputs *.a"), Widening::By(None));
        assert_eq!(stream("*.a").beside("those of inputs *.a"), Widening::Narrower);

        let touched = TableGroup::Touched(vec![("inputs", "*.a,b".into()), ("logs", "*.*".into())]);
        assert_eq!(touched.beside("those of inputs *.a"), Widening::By(None));
        for earlier in ["those of inputs *.a and outputs *.a", "those of inputs *.*", "*.*"] {
            assert_eq!(touched.beside(earlier), Widening::Narrower);
        }
    }
}
