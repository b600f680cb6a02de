//! A cursor as an event's id. After scattered corrections it lists hundreds of ranges, and must still fit a header.
//!
//! The TypeScript client reads and writes both forms, so they are fixed.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

use crate::layout::{Correction, Cursor};
use crate::util::packed;

/// An id that would be longer is compressed, and then begins with [`COMPRESSED`].
const LONG_BYTES: usize = 3 << 10;
const COMPRESSED: &str = "z.";
/// Some 14,000 ranges.
const MAX_JSON_BYTES: usize = 512 << 10;

/// What an id holds.
#[derive(Serialize, Deserialize)]
struct EventId<C> {
    #[serde(flatten)]
    cursor: C,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    given_corrections: Option<GivenCorrections>,
}

/// Stands for the first few of the corrections that follow a cursor.
///
/// Between two corrections, the exact cursor would list all that are still owed, with their reasons, and outgrow a
/// header. So the id has the cursor from before them, and a checksum of those that were given. A subscription that
/// resumes finds the corrections again, and leaves out a start that has this checksum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GivenCorrections(usize, u32);

impl GivenCorrections {
    pub fn after_each(corrections: &[Correction]) -> Vec<Self> {
        let mut checksum = crc32fast::Hasher::new();
        let after = |(count, correction): (usize, &Correction)| {
            checksum.update(&correction.from.to_be_bytes());
            checksum.update(&correction.to.to_be_bytes());
            Self(count, checksum.clone().finalize())
        };
        (1..).zip(corrections).map(after).collect()
    }
}

pub fn to_id(cursor: &Cursor) -> String {
    to_id_within(cursor, None)
}

/// The same for a place among the corrections that follow `cursor`.
pub fn to_id_within(cursor: &Cursor, given_corrections: Option<GivenCorrections>) -> String {
    let id = EventId { cursor, given_corrections };
    let plain = packed::pack(&id);
    let compressed = || zstd::bulk::compress(&serde_json::to_vec(&id).ok()?, 3).ok();
    match (plain.len() > LONG_BYTES).then(compressed).flatten() {
        Some(bytes) => format!("{COMPRESSED}{}", URL_SAFE_NO_PAD.encode(bytes)),
        None => plain,
    }
}

pub fn from_id(id: &[u8]) -> Option<(Cursor, Option<GivenCorrections>)> {
    let EventId { cursor, given_corrections } = match id.strip_prefix(COMPRESSED.as_bytes()) {
        None => packed::unpack(id)?,
        Some(text) => {
            let bytes = URL_SAFE_NO_PAD.decode(text).ok()?;
            serde_json::from_slice(&zstd::bulk::decompress(&bytes, MAX_JSON_BYTES).ok()?).ok()?
        }
    };
    Some((cursor, given_corrections))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::values::HeightRange;

    #[test]
    fn one_with_many_ranges_fits_a_header_and_a_bomb_is_refused() {
        let mut cursor = Cursor::for_test(0, 90_000_000);
        assert_eq!(from_id(to_id(&cursor).as_bytes()), Some((cursor.clone(), None)));
        cursor.replay = (0..512).map(|at| HeightRange::single(at * 131_071)).collect();
        assert!(to_id(&cursor).len() < 7_000);
        assert_eq!(from_id(to_id(&cursor).as_bytes()), Some((cursor.clone(), None)));
        cursor.bucket = "x".repeat(MAX_JSON_BYTES);
        assert_eq!(from_id(to_id(&cursor).as_bytes()), None);
    }

    proptest! {
        #![proptest_config(crate::util::property_config())]

        #[test]
        fn a_damaged_id_is_refused_or_is_a_cursor_that_reads_back(
            ranges in prop::sample::select(vec![0, 3, 512]),
            damage in prop::collection::vec((any::<usize>(), "[A-Za-z0-9_.-]"), 1..4),
            cut in 0..3usize,
        ) {
            let mut cursor = Cursor::for_test(0, 90_000_000);
            cursor.replay = (0..ranges).map(|at| HeightRange::single(at * 131_071)).collect();
            let mut id = to_id(&cursor).into_bytes();
            for (at, letter) in damage {
                let at = at % id.len();
                id[at] = letter.as_bytes()[0];
            }
            if let Some(read) = from_id(&id[..id.len() - cut]) {
                prop_assert_eq!(from_id(to_id_within(&read.0, read.1).as_bytes()), Some(read));
            }
        }
    }
}
