//! A large set of a token's values, in a form that is small enough to send with every request.

use std::collections::BTreeSet;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

/// What the archive's index knows a value by. It is part of the stored format.
pub fn token_hash(place: usize, token: impl AsRef<[u8]>) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(place as u32);
    hasher.update(token.as_ref());
    hasher.finalize()
}

/// It lets a few other values through too, so whoever asked has to match the records again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HashedSet {
    /// The token's place in the key.
    pub place: usize,
    hashes: Hashes,
}

/// Ascending. They travel as the differences between neighbours, in LEB128 and then base64, so that the largest
/// filter fits one NATS message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
struct Hashes(Arc<[u32]>);

impl HashedSet {
    pub fn of(place: usize, values: &BTreeSet<String>) -> Self {
        let mut hashes: Vec<u32> = values.iter().map(|value| token_hash(place, value)).collect();
        hashes.sort_unstable();
        Self { place, hashes: Hashes(hashes.into()) }
    }

    pub fn hashes(&self) -> &[u32] {
        &self.hashes.0
    }

    pub fn may_contain(&self, token: &str) -> bool {
        self.hashes().binary_search(&token_hash(self.place, token)).is_ok()
    }
}

impl From<Hashes> for String {
    fn from(Hashes(hashes): Hashes) -> Self {
        let (mut bytes, mut last) = (Vec::new(), 0);
        for hash in hashes.iter().copied() {
            let mut gap = hash - std::mem::replace(&mut last, hash);
            while gap >= 0x80 {
                bytes.push(gap as u8 | 0x80);
                gap >>= 7;
            }
            bytes.push(gap as u8);
        }
        URL_SAFE_NO_PAD.encode(bytes)
    }
}

impl TryFrom<String> for Hashes {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        const GARBLED: &str = "the hashes of a set are garbled";
        let (bytes, mut last) = (URL_SAFE_NO_PAD.decode(text).map_err(|_| GARBLED)?, 0_u32);
        let next = |digits: &[u8]| {
            let add = |gap: u32, digit: &u8| Some(gap.checked_mul(0x80)? | u32::from(digit & 0x7f));
            last = last.checked_add(digits.iter().rev().try_fold(0, add)?)?;
            Some(last).filter(|_| digits.last().is_some_and(|digit| *digit < 0x80))
        };
        let hashes = bytes.split_inclusive(|digit| *digit < 0x80).map(next);
        hashes.collect::<Option<_>>().map(Self).ok_or(GARBLED)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::layout::Pattern;

    #[test]
    fn the_largest_set_fits_a_message_and_lets_few_strangers_through() {
        let id = |number: usize| crate::values::Id::sha256(&[&number.to_be_bytes()]).to_string();
        let set = HashedSet::of(3, &(0..Pattern::MAX_VALUES).map(id).collect());
        let sent = serde_json::to_string(&set).unwrap();
        assert!(sent.len() < 400_000, "{}", sent.len());
        let set: HashedSet = serde_json::from_str(&sent).unwrap();
        let passing = (50_000..150_000).filter(|number| set.may_contain(&id(*number))).count();
        assert!((50_000..50_010).contains(&passing), "{passing}");
    }

    proptest! {
        #![proptest_config(crate::util::property_config())]

        #[test]
        fn any_bytes_are_refused_or_are_ascending_hashes_that_read_back(bytes: Vec<u8>) {
            if let Ok(hashes) = Hashes::try_from(URL_SAFE_NO_PAD.encode(bytes)) {
                prop_assert!(hashes.0.is_sorted());
                prop_assert_eq!(Hashes::try_from(String::from(hashes.clone())), Ok(hashes));
            }
        }
    }
}
