//! A filter's values, kept beside a cursor so that a change of them costs only what it adds. No IO.
//!
//! ```text
//!              start                  the change
//! kept value   |==========================|=========>
//! removed      |==========================|              still read when these heights are corrected
//! added        |...=.......=..............|=========>    searched for, and corrected where it matches
//! ```

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Cursor, Pattern};
use crate::values::{Height, HeightRange};

/// What a bare cursor does not know of its filters. A slice of filters has one for each of the cursor's streams.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeptList {
    /// Empty while they are not known.
    pub(crate) filters: Vec<Pattern>,
    pub(crate) removed: RemovedValues,
    /// They are done from the first to the last.
    pub(crate) searches: Vec<Search>,
    /// No correction that was given has reached this height. The cursor itself forgets how far it once was.
    pub(crate) corrected_below: Height,
}

/// Delivered heights that may lack records of added values.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Search {
    /// For each stream, the keys that are new, if any are.
    pub keys: Vec<Option<Pattern>>,
    pub heights: HeightRange,
}

impl Search {
    /// Whether a subscription that ends at `last` has to go on with it, or to drop it as done.
    pub fn concerns(&self, last: Height) -> bool {
        self.heights.from <= last || self.heights.len() == 0
    }
}

/// A cursor as it is stored with its list. Read as a [`Cursor`], it is a bare one.
#[derive(Serialize, Deserialize)]
pub struct CursorWithList {
    #[serde(flatten)]
    cursor: Cursor,
    #[serde(default)]
    list: KeptList,
}

impl From<Cursor> for CursorWithList {
    fn from(mut cursor: Cursor) -> Self {
        Self { list: cursor.list.take().unwrap_or_default(), cursor }
    }
}

impl From<CursorWithList> for Cursor {
    fn from(CursorWithList { cursor, list }: CursorWithList) -> Self {
        Self { list: Some(list), ..cursor }
    }
}

/// The values that have left a filter. It is cheap to clone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<Removal>", into = "Vec<Removal>")]
pub struct RemovedValues(Arc<[Removal]>);

/// Values of one token that have left a filter at the same time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Removal {
    /// The stream's place among the cursor's.
    pub stream: usize,
    /// The token's place in the key.
    pub token: usize,
    pub values: BTreeSet<String>,
    /// They are still wanted below this height.
    pub below: Height,
}

impl From<Vec<Removal>> for RemovedValues {
    fn from(all: Vec<Removal>) -> Self {
        Self(all.into())
    }
}

impl From<RemovedValues> for Vec<Removal> {
    fn from(RemovedValues(all): RemovedValues) -> Self {
        all.to_vec()
    }
}

impl RemovedValues {
    pub fn iter(&self) -> impl Iterator<Item = &Removal> {
        self.0.iter()
    }

    #[cfg(feature = "mirror")]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Those of one token of one stream.
    pub fn of(&self, stream: usize, token: usize) -> impl Iterator<Item = &String> {
        let own = self.iter().filter(move |it| (it.stream, it.token) == (stream, token));
        own.flat_map(|it| &it.values)
    }

    /// Adds the values that `old` has and `new` lacks, and forgets those that are back.
    #[must_use]
    pub fn after_change(&self, old: &[Pattern], new: &[Pattern], below: Height) -> Self {
        let mut all = self.0.to_vec();
        for (stream, old) in old.iter().enumerate() {
            for (token, values) in old.tokens().iter().enumerate() {
                let Some(mut values) = values.as_deref().cloned() else { continue };
                self.of(stream, token).for_each(|earlier| _ = values.remove(earlier));
                all.push(Removal { stream, token, values, below });
            }
        }
        all.retain_mut(|Removal { stream, token, values, .. }| {
            let wanted = new.get(*stream).and_then(|new| new.tokens().get(*token)?.as_ref());
            values.retain(|value| wanted.is_some_and(|wanted| !wanted.contains(value)));
            !values.is_empty()
        });
        all.into()
    }

    /// The last height up to which the same values are wanted as at `height`. `None` if none is wanted there.
    pub fn last_like(&self, height: Height) -> Option<Height> {
        self.iter().filter(|it| height < it.below).map(|it| it.below - 1).min()
    }

    /// One stream's filter, with the values that are still wanted at `height`.
    pub fn added_to(&self, filter: &Pattern, stream: usize, height: Height) -> Pattern {
        let mut tokens = filter.tokens().to_vec();
        for removal in self.iter().filter(|it| it.stream == stream && height < it.below) {
            if let Some(Some(set)) = tokens.get_mut(removal.token) {
                Arc::make_mut(set).extend(removal.values.iter().cloned());
            }
        }
        Pattern::new(tokens)
    }
}

impl KeptList {
    /// Notes that `cursor` goes on under `filters`.
    pub(crate) fn change_to(&mut self, filters: Vec<Pattern>, cursor: &Cursor) {
        let old = std::mem::replace(&mut self.filters, filters);
        let below = cursor.passed_below().max(self.corrected_below);
        self.removed = self.removed.after_change(&old, &self.filters, below);

        for Search { keys, .. } in &mut self.searches {
            for (keys, filter) in keys.iter_mut().zip(&self.filters) {
                *keys = keys.as_ref().map(|it| it.and(filter)).filter(|it| !it.takes_none());
            }
        }
        self.searches.retain(|search| search.keys.iter().any(Option::is_some));
        let Some(heights) = cursor.delivered().into_iter().reduce(HeightRange::hull) else {
            return;
        };
        // All streams are searched together, so that a height at which two of them match is corrected once.
        let added = self.filters.iter().zip(&old).map(|(new, old)| new.beyond(old).into_iter());
        let mut added: Vec<_> = added.collect();
        while added.iter().any(|left| left.len() > 0) {
            self.searches
                .push(Search { keys: added.iter_mut().map(Iterator::next).collect(), heights });
        }
    }
}

impl Cursor {
    /// The height below which the consumer has derived something, or is about to again.
    pub(crate) fn passed_below(&self) -> Height {
        let owed = self.owed.iter().map(|wrong| wrong.to);
        let passed = self.delivered().into_iter().map(|heights| heights.to).chain(owed);
        passed.map(|to| to.saturating_add(1)).fold(self.next, Height::max)
    }

    /// Whether delivered heights may still lack records of added values.
    pub(crate) fn is_searching(&self) -> bool {
        self.list.as_ref().is_some_and(|list| !list.searches.is_empty())
    }

    /// Whether the heights from its next on take just its filters' values.
    pub(crate) fn is_past_its_changes(&self) -> bool {
        let is_past = |list: &KeptList| list.removed.last_like(self.next).is_none();
        !self.is_searching() && self.list.as_ref().is_none_or(is_past)
    }

    /// Whether it knows the values of its filters, and not only their name.
    pub(crate) fn knows_values(&self) -> bool {
        self.list.as_ref().is_some_and(|list| !list.filters.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn change(list: &mut KeptList, filters: [&str; 2], next: Height) {
        list.change_to(filters.map(Pattern::from).into(), &Cursor::for_test(0, next - 1));
    }

    #[test]
    fn a_removed_value_is_wanted_below_the_height_of_its_removal_until_it_is_back() {
        let mut list = KeptList { filters: vec!["*.a,b,c".into(); 2], ..KeptList::default() };
        change(&mut list, ["*.a,b", "*.a,b,c"], 10);
        change(&mut list, ["*.a", "*.a,b,c"], 20);
        let at = |list: &KeptList, height| {
            let filter = list.removed.added_to(&list.filters[0], 0, height);
            (filter.to_string(), list.removed.last_like(height))
        };
        assert_eq!(at(&list, 9), ("*.a,b,c".into(), Some(9)));
        assert_eq!(at(&list, 10), ("*.a,b".into(), Some(19)));
        assert_eq!((at(&list, 20), &*list.searches), (("*.a".into(), None), &[][..]));

        change(&mut list, ["*.a,c,d", "*.a,b,c,d"], 30);
        assert_eq!(at(&list, 0), ("*.a,b,c,d".into(), Some(19)));
        let search = |keys: [Option<&str>; 2]| Search {
            keys: keys.map(|it| it.map(Pattern::from)).into(),
            heights: HeightRange::new(0, 29),
        };
        assert_eq!(list.searches, [search([Some("*.c,d"), Some("*.d")])]);
        change(&mut list, ["*.a,c", "*.a,b,c"], 30);
        assert_eq!(list.searches, [search([Some("*.c"), None])]);
    }
}
