//! Which keys of a stream are wanted: for each token, any value or a set of them.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::MAX_KEY_BYTES;
use crate::values::Id;

/// The values that one token may have. `None` allows any. Patterns share a set, since it may take megabytes.
pub type Allowed = Option<Arc<BTreeSet<String>>>;

/// A key matches if each of its tokens has an allowed value. It is cheap to clone.
///
/// As text it is like a key, with `*` for any value and commas within a set: `*.coin,change.*`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Pattern(Arc<[Allowed]>);

pub fn is_token(token: &str) -> bool {
    !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

impl Pattern {
    /// In all of its sets together.
    pub const MAX_VALUES: usize = 100_000;

    pub fn new(tokens: impl IntoIterator<Item = Allowed>) -> Self {
        Self(tokens.into_iter().collect())
    }

    pub fn tokens(&self) -> &[Allowed] {
        &self.0
    }

    pub fn values(&self) -> impl Iterator<Item = &String> {
        self.0.iter().flatten().flat_map(|set| set.iter())
    }

    /// Such a pattern lets even a stranger's key through, whatever its length.
    pub fn takes_all(&self) -> bool {
        self.0.iter().all(Option::is_none)
    }

    pub fn takes_none(&self) -> bool {
        self.0.iter().flatten().any(|set| set.is_empty())
    }

    /// Whether each value could be a token of a key, so that none has a meaning of its own in a NATS subject.
    pub fn has_only_tokens(&self) -> bool {
        self.values().all(|value| is_token(value) && value.len() <= MAX_KEY_BYTES)
            && self.widened(1).to_string().len() <= MAX_KEY_BYTES
    }

    pub fn matches(&self, key: &str) -> bool {
        let mut tokens = key.split('.');
        let mut allows = |allowed: &Allowed| {
            tokens
                .next()
                .is_some_and(|token| allowed.as_ref().is_none_or(|set| set.contains(token)))
        };
        self.takes_all() || (self.0.iter().all(&mut allows) && tokens.next().is_none())
    }

    /// The same with any value in place of each set that has none, or more than `max_values`.
    #[must_use]
    pub fn widened(&self, max_values: usize) -> Self {
        let is_kept = |set: &&Arc<BTreeSet<String>>| (1..=max_values).contains(&set.len());
        Self::new(self.0.iter().map(|allowed| allowed.as_ref().filter(is_kept).cloned()))
    }

    /// The same with only those values for the token at `place` that are also in `values`.
    #[must_use]
    pub fn narrowed(&self, place: usize, mut values: BTreeSet<String>) -> Self {
        let mut tokens = self.0.to_vec();
        if let Some(allowed) = tokens.get_mut(place) {
            values.retain(|value| allowed.as_ref().is_none_or(|set| set.contains(value)));
            *allowed = Some(values.into());
        }
        Self::new(tokens)
    }

    /// The keys that both match.
    #[must_use]
    pub fn and(&self, other: &Self) -> Self {
        let both = |(place, own): (usize, &Allowed)| match (own, other.0.get(place)) {
            (Some(own), Some(Some(other))) if own != other => Some(Arc::new(&**own & other)),
            (None, Some(other)) => other.clone(),
            _ => own.clone(),
        };
        Self::new(self.0.iter().enumerate().map(both))
    }

    /// Whether it matches every key that `other` does.
    #[cfg(feature = "mirror")]
    pub fn covers(&self, other: &Self) -> bool {
        self.0.len() == other.0.len() && other.and(self) == *other
    }

    /// Patterns that together match all keys that it does and `other` does not: one for each set that has gained values.
    /// Where a token has come to take any value, that is all of its keys.
    pub fn beyond(&self, other: &Self) -> Vec<Self> {
        let mut all = Vec::new();
        for (place, (own, other)) in self.0.iter().zip(&*other.0).enumerate() {
            match (own, other) {
                (None, Some(_)) => return vec![self.clone()],
                (Some(own), Some(other)) if !own.is_subset(other) => {
                    all.push(self.narrowed(place, &**own - other))
                }
                _ => {}
            }
        }
        all
    }

    /// Whether both have a set for the same tokens.
    pub fn has_tokens_of(&self, other: &Self) -> bool {
        self.0.iter().map(Option::is_some).eq(other.0.iter().map(Option::is_some))
    }

    /// The pattern that has this [`Self::name`], unless that is a hash.
    pub fn named(name: &str) -> Option<Self> {
        (!name.starts_with("sha256:")).then(|| name.into())
    }

    /// What a cursor knows it by: its text, or the hash of a long one.
    pub fn name(&self) -> String {
        match self.to_string() {
            text if text.len() > MAX_KEY_BYTES => {
                format!("sha256:{}", Id::sha256(&[text.as_bytes()]))
            }
            text => text,
        }
    }
}

impl From<&str> for Pattern {
    fn from(text: &str) -> Self {
        let set = |token: &str| Arc::new(token.split_terminator(',').map(str::to_owned).collect());
        Self::new(text.split('.').map(|token| (token != "*").then(|| set(token))))
    }
}

impl From<String> for Pattern {
    fn from(text: String) -> Self {
        Self::from(&*text)
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.to_string()
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = |allowed: &Allowed| match allowed {
            Some(set) => set.iter().map(String::as_str).collect::<Vec<_>>().join(","),
            None => "*".into(),
        };
        match &*self.0 {
            // Empty text would be read back as one empty set.
            [] => f.write_str("*"),
            tokens => f.write_str(&tokens.iter().map(text).collect::<Vec<_>>().join(".")),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn any_of_a_tokens_values_matches_and_all_tokens_must() {
        let pattern = Pattern::from("*.b,a.x");
        let keys = ["1.a.x", "1.b.x", "1.c.x", "1.a.y", "1.a", "1.a.x.z", "1.a,b.x"];
        let matched: Vec<_> = keys.into_iter().filter(|key| pattern.matches(key)).collect();
        assert_eq!(matched, ["1.a.x", "1.b.x"]);
        assert_eq!((pattern.name(), pattern.widened(1).name()), ("*.a,b.x".into(), "*.*.x".into()));
    }

    #[test]
    fn an_empty_set_matches_nothing() {
        let pattern = Pattern::new([None, Some(Arc::default())]);
        assert!(!pattern.matches("1.a") && !pattern.takes_all());
        assert_eq!(Pattern::from(pattern.to_string()), pattern);
    }

    #[test]
    fn one_with_no_tokens_still_takes_all_after_it_was_sent() {
        assert!(Pattern::from(Pattern::default().to_string()).matches("1.a.b"));
    }

    proptest! {
        #![proptest_config(crate::util::property_config())]

        #[test]
        fn what_two_patterns_share_and_what_lies_beyond_make_up_the_one(
            [one, other] in prop::array::uniform2("(\\*|a|b|a,b|a,b,c)\\.(\\*|a|b|a,b)"),
            key in "[abcd]\\.[abc]",
        ) {
            let (one, other) = (Pattern::from(one), Pattern::from(other));
            prop_assert_eq!(one.and(&other).matches(&key), one.matches(&key) && other.matches(&key));
            let is_beyond = one.beyond(&other).iter().any(|beyond| beyond.matches(&key));
            prop_assert_eq!(one.matches(&key), one.and(&other).matches(&key) || is_beyond);
            prop_assert!(!(one.has_tokens_of(&other) && is_beyond && other.matches(&key)));
        }

        #[test]
        fn a_widened_pattern_matches_no_less(text in "[ab*,.]{0,12}", key in "[ab](\\.[ab]){0,2}", max in 0..3usize) {
            let pattern = Pattern::from(text);
            prop_assert!(!pattern.matches(&key) || pattern.widened(max).matches(&key));
        }
    }
}
