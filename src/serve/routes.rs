//! The paths and their parameters. Requests are read by this table, and the OpenAPI document is made of it.

use crate::layout::ApiVersion;
use crate::streams::{self, StreamDef};

#[derive(Clone, Copy, Debug)]
pub enum Route {
    Stream(&'static StreamDef),
    Records,
    Block,
    Transaction,
    Activity,
    Subscribe,
    Cursor,
    OpenApi,
}

/// A parameter that is no token of a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Parameter {
    Streams,
    WithTransactions,
    FromBlock,
    ToBlock,
    Order,
    Limit,
    Page,
    Cursor,
    SkipExpired,
    Revision,
    Rewind,
}

impl Parameter {
    pub fn name(self) -> &'static str {
        match self {
            Self::Streams => "streams",
            Self::WithTransactions => "with_transactions",
            Self::FromBlock => "from_block",
            Self::ToBlock => "to_block",
            Self::Order => "order",
            Self::Limit => "limit",
            Self::Page => "page",
            Self::Cursor => "cursor",
            Self::SkipExpired => "skip_expired",
            Self::Revision => "revision",
            Self::Rewind => "rewind",
        }
    }
}

impl Route {
    pub fn all() -> impl Iterator<Item = Self> {
        use Route::*;
        let others = [Records, Block, Transaction, Activity, Subscribe, Cursor, OpenApi];
        streams::ALL.iter().map(Stream).chain(others)
    }

    /// What it is called in metrics, and in a generated client.
    pub fn name(self) -> &'static str {
        match self {
            Self::Stream(stream) => stream.name,
            Self::Records => "records",
            Self::Block => "block",
            Self::Transaction => "transaction",
            Self::Activity => "activity",
            Self::Subscribe => "subscribe",
            Self::Cursor => "cursor",
            Self::OpenApi => "openapi",
        }
    }

    /// Its path below the version's, without the first slash. A part in braces stands for a value.
    pub fn path(self) -> &'static str {
        match self {
            Self::Block => "blocks/{height}",
            Self::Transaction => "transactions/{id}",
            Self::Activity => "addresses/{id}/activity",
            Self::OpenApi => "openapi.json",
            _ => self.name(),
        }
    }

    pub fn parameters(self) -> &'static [Parameter] {
        use Parameter::*;
        match self {
            Self::Stream(_) => &[FromBlock, ToBlock, Order, Limit, Page],
            Self::Records => &[Streams, WithTransactions, FromBlock, ToBlock, Order, Limit, Page],
            Self::Activity => &[FromBlock, ToBlock, Limit, Page],
            Self::Subscribe => &[
                Streams,
                WithTransactions,
                FromBlock,
                ToBlock,
                Cursor,
                SkipExpired,
                Revision,
                Rewind,
            ],
            Self::Cursor => &[Streams, WithTransactions, FromBlock],
            Self::Block | Self::Transaction | Self::OpenApi => &[],
        }
    }

    /// Whether it takes tokens as parameters. Their sets may be too large for a URL, so it also takes a POST.
    pub fn takes_filters(self) -> bool {
        matches!(self, Self::Stream(_) | Self::Records | Self::Subscribe | Self::Cursor)
    }

    /// The route of a path below the version's, and the value that the path has.
    pub fn of(path: &str) -> Option<(Self, &str)> {
        let path = path.trim_matches('/');
        Self::all().find_map(|route| match route.path().split_once('{') {
            None => (route.path() == path).then_some((route, "")),
            Some((before, rest)) => {
                let value = path.strip_prefix(before)?.strip_suffix(rest.split_once('}')?.1)?;
                (!value.contains('/')).then_some((route, value))
            }
        })
    }
}

/// What the paths of a version begin with.
pub fn prefix(version: ApiVersion) -> String {
    format!("/v{version}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_finds_its_route_and_no_parameter_hides_a_token() {
        let found = |path| Route::of(path).map(|(route, value)| (route.name(), value));
        assert_eq!(found("/blocks/"), Some(("blocks", "")));
        assert_eq!(found("/blocks/7"), Some(("block", "7")));
        assert_eq!(found("/addresses/0xab/activity"), Some(("activity", "0xab")));
        assert_eq!([found("/blocks/7/8"), found("/addresses/0xab"), found("")], [None; 3]);
        let is_token = |name| streams::ALL.iter().any(|stream| stream.tokens.contains(&name));
        assert!(!Route::all().flat_map(Route::parameters).any(|it| is_token(it.name())));
    }
}
