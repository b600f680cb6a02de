//! Reads the keys that match a filter, at a cost that follows the range.
//!
//! A server's search for the next match has no upper bound, and holds up writes to the bucket while it
//! runs. So the server filters only near the bucket's end. Further back, every key is read, a slice at a time.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::{NatsReader, Wanted, scan};
use crate::layout::Pattern;
use crate::reader::{Detail, Kind, Message, Result};

/// The most messages that the server is left to search.
const NEAR_END: u64 = 5_000;

const FIRST_SLICE: u64 = 2_000;
const SLICE: u64 = 20_000;
/// If fewer than one message in this many matches, only keys are read, and the matches are fetched singly.
const SPARSE: u64 = 100;
const FETCHED_AT_ONCE: usize = 16;

/// Other keys may come too, and then perhaps without their values. They show how far the read has got.
pub(super) fn messages(
    reader: &NatsReader,
    sequences: RangeInclusive<u64>,
    detail: Detail,
) -> BoxStream<'static, Result<Message>> {
    let (first, last) = sequences.into_inner();
    if reader.last_span.lock().last.max(last).saturating_sub(first) <= NEAR_END {
        return scan::messages(reader.clone(), first..=last, detail);
    }
    let pattern = reader.pattern.clone();
    let all = NatsReader {
        pattern: Pattern::default(),
        is_search: true,
        idle: Arc::default(),
        ..reader.clone()
    };
    let found = Arc::new(AtomicU64::new(u64::MAX));
    let slices = std::iter::successors(Some((first, FIRST_SLICE)), |(from, length)| {
        Some((from.checked_add(*length)?, SLICE))
    });
    let mut last_length = 0;
    let read = move |(from, length): (u64, u64)| {
        let is_sparse =
            found.swap(0, Relaxed) < std::mem::replace(&mut last_length, length) / SPARSE;
        let slice = from..=last.min(from.saturating_add(length - 1));
        let (pattern, found, reader) = (pattern.clone(), found.clone(), all.clone());
        let is_match = move |message: &Message| {
            let is_match = message.kind == Kind::Record && pattern.matches(&message.name);
            found.fetch_add(is_match.into(), Relaxed);
            is_match
        };
        if detail == Detail::Keys || !is_sparse {
            return scan::messages(reader, slice, detail)
                .inspect_ok(move |message| _ = is_match(message))
                .boxed();
        }
        let keys = scan::messages(all.clone(), slice, Detail::Keys)
            .try_ready_chunks(1024)
            .map_err(|error| error.1);
        let is_match = Arc::new(is_match);
        keys.and_then(move |keys| with_values(reader.clone(), keys, is_match.clone()))
            .map_ok(|messages| stream::iter(messages).map(Ok))
            .try_flatten()
            .boxed()
    };
    stream::iter(slices.take_while(move |(from, _)| *from <= last)).flat_map(read).boxed()
}

/// A match that has been replaced since its key was read is left out.
async fn with_values(
    reader: NatsReader,
    mut keys: Vec<Message>,
    is_match: Arc<impl Fn(&Message) -> bool>,
) -> Result<Vec<Message>> {
    let wanted: Vec<(usize, u64)> = keys
        .iter()
        .enumerate()
        .filter(|(_, key)| is_match(key))
        .map(|(at, key)| (at, key.sequence))
        .collect();
    let fetch = |(at, sequence)| {
        let reader = reader.clone();
        async move {
            reader
                .data_message(Wanted::Next { sequence, filter: ">" })
                .await
                .map(|found| (at, found))
        }
    };
    let fetched: Vec<_> =
        stream::iter(wanted).map(fetch).buffered(FETCHED_AT_ONCE).try_collect().await?;
    for (at, found) in fetched.into_iter().rev() {
        match found.filter(|found| found.sequence == keys[at].sequence) {
            Some(found) => keys[at] = found,
            None => drop(keys.remove(at)),
        }
    }
    Ok(keys)
}
