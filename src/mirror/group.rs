//! What is to be mirrored under one cursor, and how that compares with what an earlier run wanted. No IO.

use super::fills::Fill;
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

    /// Those of [`Self::filters`] that concern `fill`, each for the keys that it may lack.
    pub fn filters_for(&self, fill: &Fill) -> Vec<(&'static str, Pattern)> {
        let own = self
            .filters()
            .into_iter()
            .filter(|(stream, _)| fill.stream.is_none_or(|it| it == *stream));
        let lacking = own.map(|(stream, keys)| match &fill.keys {
            Some(only) => (stream, only.and(&keys)),
            None => (stream, keys),
        });
        lacking.filter(|(_, keys)| !keys.takes_none()).collect()
    }

    /// With `only`, for the keys that this fill may lack.
    pub fn query(&self, only: Option<&Fill>) -> Query {
        let add = |query: Query, (stream, keys): (&str, Pattern)| query.stream_named(stream, keys);
        let filters = only.map_or_else(|| self.filters(), |fill| self.filters_for(fill));
        let query = filters.into_iter().fold(Query::new(), add);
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

    /// How it differs from an earlier [`Self::filter`]. `None` if the rows cannot be carried over.
    pub fn beside(&self, earlier: &str) -> Option<FilterChange> {
        let (own, old): (_, Vec<(&str, Pattern)>) = match (self, earlier.strip_prefix(TOUCHED)) {
            (Self::Touched(own), Some(filters)) => {
                let each = filters.split(" and ").map(|it| it.split_once(' ').unwrap_or_default());
                (own.clone(), each.map(|(stream, keys)| (stream, keys.into())).collect())
            }
            (Self::Stream { keys, .. }, Some(_)) if keys.takes_all() => {
                return Some(FilterChange {
                    added: vec![Fill::of(None)],
                    ..FilterChange::default()
                });
            }
            (Self::Stream { keys, .. } | Self::Events { keys, .. }, None) => {
                (vec![(self.stream(), keys.clone())], vec![(self.stream(), earlier.into())])
            }
            _ => return None,
        };
        let place_of = |(stream, _): &(&str, Pattern)| own.iter().position(|(it, _)| it == stream);
        let places = old.iter().map(place_of).collect::<Option<_>>()?;
        let mut change = FilterChange { places, ..FilterChange::default() };
        for (stream, keys) in &own {
            let old = old.iter().find(|(it, _)| it == stream).map(|(_, keys)| keys);
            let added = old.map_or_else(|| vec![keys.clone()], |old| keys.beyond(old));
            let stream = matches!(self, Self::Touched(_)).then_some(*stream);
            change
                .added
                .extend(added.into_iter().map(|keys| Fill { stream, ..Fill::of(Some(keys)) }));
            let old = old.unwrap_or(keys);
            let mut tokens = old.tokens().iter().zip(keys.tokens());
            change.is_narrowed |= tokens.any(|(old, new)| old.is_none() && new.is_some());
            change.earlier.push(old.clone());
        }
        Some(change)
    }
}

/// How a group's filters differ from those that its rows were read with.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct FilterChange {
    /// All that is new matches one of these.
    pub added: Vec<Fill>,
    /// What each of today's streams was filtered by.
    pub earlier: Vec<Pattern>,
    /// For each of the earlier streams, its place today.
    pub places: Vec<usize>,
    /// A token that took any value has a set now, so the values that are no longer wanted cannot be listed.
    pub is_narrowed: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The fills, and whether it is narrowed.
    fn beside(group: &TableGroup, earlier: &str) -> Option<(String, bool)> {
        let FilterChange { added, is_narrowed, .. } = group.beside(earlier)?;
        let fills: Vec<_> =
            added.iter().map(|fill| fill.keys_text().unwrap_or("all".into())).collect();
        Some((fills.join("; "), is_narrowed))
    }

    #[test]
    fn only_what_was_added_is_filled_in() {
        let stream = |keys: &str| TableGroup::Stream { stream: "outputs", keys: keys.into() };
        let touched = TableGroup::Touched(vec![("inputs", "*.a,b".into()), ("logs", "*.*".into())]);
        for (group, earlier, change) in [
            (&stream("*.a,b"), "*.a,b", Some(("", false))),
            (&stream("*.a,b"), "*.a,c", Some(("*.b", false))),
            (&stream("x,y.a,b"), "x.a", Some(("y.a,b; x,y.b", false))),
            (&stream("x.*"), "*.a", Some(("x.*", true))),
            (&stream("*.*"), "those of inputs *.a", Some(("all", false))),
            (&stream("*.a"), "those of inputs *.a", None),
            (&touched, "those of inputs *.a", Some(("inputs *.b; logs *.*", false))),
            (&touched, "those of inputs *.* and logs *.*", Some(("", true))),
            (&touched, "those of inputs *.a and outputs *.a", None),
            (&touched, "*.*", None),
        ] {
            let change = change.map(|(fills, is_narrowed)| (fills.to_owned(), is_narrowed));
            assert_eq!(beside(group, earlier), change, "{earlier}");
        }
        assert_eq!(touched.beside("those of logs *.*").unwrap().places, [1]);
    }
}
