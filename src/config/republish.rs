//! The settings that may change while the process runs.

use std::collections::BTreeMap;

use semver::Version;
use serde::Deserialize;

use super::parse::{self, Problems};
use super::{Variables, names};
use crate::layout::{Counters, Strategy};
use crate::values::Height;

/// The scope that stands for every stream.
pub const ALL_STREAMS: &str = "ALL";

/// Two of them add up to a number that JavaScript still reads exactly.
const MAX_COUNT: u64 = 999_999_999_999_999;

/// The `X_REPUBLISH_…` variables of one `X`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scope {
    pub count: u64,
    pub start_block: Option<Height>,
    pub end_block: Option<Height>,
    pub strategy: Option<Strategy>,
    pub reason: Option<String>,
    pub min_release: Option<Version>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RepublishSettings {
    pub allow: bool,
    /// By `ALL` or a stream's name in capitals.
    pub scopes: BTreeMap<String, Scope>,
}

#[derive(Default, Deserialize)]
struct Text {
    count: Option<String>,
    start_block: Option<String>,
    end_block: Option<String>,
    strategy: Option<String>,
    reason: Option<String>,
    min_release: Option<String>,
}

impl RepublishSettings {
    pub fn scope(&self, name: &str) -> &Scope {
        static UNSET: Scope = Scope {
            count: 0,
            start_block: None,
            end_block: None,
            strategy: None,
            reason: None,
            min_release: None,
        };
        self.scopes.get(name).unwrap_or(&UNSET)
    }

    pub fn counters(&self, stream: &str) -> Counters {
        Counters {
            all: self.scope(ALL_STREAMS).count,
            stream: self.scope(&stream.to_ascii_uppercase()).count,
        }
    }

    pub(super) fn parse(variables: &Variables, problems: &mut Problems) -> Self {
        let allow = variables.get(names::ALLOW_REPUBLISHING).cloned();
        let allow =
            problems.value(names::ALLOW_REPUBLISHING, allow, parse::boolean).unwrap_or(true);
        let scopes = names::scopes().map(|name| {
            let scope = Scope::parse(&format!("{name}_REPUBLISH_"), variables, problems);
            (name, scope)
        });
        Self { allow, scopes: scopes.collect() }
    }
}

impl Scope {
    fn parse(prefix: &str, variables: &Variables, problems: &mut Problems) -> Self {
        let text: Text = problems.envy(envy::prefixed(prefix).from_iter(variables.clone()));
        let name = |suffix: &str| format!("{prefix}{suffix}");
        let scope = Self {
            count: problems.number(&name("COUNT"), text.count, 0..=MAX_COUNT).unwrap_or(0),
            start_block: problems.number(&name("START_BLOCK"), text.start_block, parse::HEIGHTS),
            end_block: problems.number(&name("END_BLOCK"), text.end_block, parse::HEIGHTS),
            strategy: problems.value(&name("STRATEGY"), text.strategy, parse::strategy),
            reason: problems.value(&name("REASON"), text.reason, parse::reason),
            min_release: problems.value(&name("MIN_RELEASE"), text.min_release, parse::release),
        };
        if let Some((start, end)) =
            scope.start_block.zip(scope.end_block).filter(|(start, end)| start > end)
        {
            problems.0.push(format!(
                "{prefix}END_BLOCK={end} is below {prefix}START_BLOCK={start}. Allowed: {start} or more, or no end block"
            ));
        }
        scope
    }
}
