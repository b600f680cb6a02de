//! What events are called.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// A type as Sway code writes it: `events::Pair<u64,std::address::Address>`.
pub(super) fn with_paths(declaration: &str) -> String {
    let is_keyword = |word: &&str| ["struct ", "enum "].contains(word);
    words(declaration).filter(|word| !is_keyword(word)).collect()
}

/// The same as `Pair<u64,Address>`.
fn without_paths(name: &str) -> String {
    words(name).filter_map(|word| word.rsplit("::").next()).collect()
}

/// Each with the character that ends it.
fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split_inclusive(|letter: char| !letter.is_alphanumeric() && !"_:".contains(letter))
}

/// For each of these types, its name without paths unless two would clash.
pub(super) fn of<'a>(types: impl Iterator<Item = &'a Arc<str>>) -> BTreeMap<Arc<str>, Arc<str>> {
    let mut by_short_name = BTreeMap::<String, BTreeSet<&Arc<str>>>::new();
    for path in types {
        by_short_name.entry(without_paths(path)).or_default().insert(path);
    }
    let mut names = BTreeMap::new();
    for (short, paths) in by_short_name {
        let name =
            |path: &Arc<str>| if paths.len() == 1 { Arc::from(&*short) } else { path.clone() };
        names.extend(paths.iter().map(|path| ((*path).clone(), name(path))));
    }
    names
}
