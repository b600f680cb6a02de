//! When a read does without a consumer, because making one would hold up the bucket's writer. No IO.
//!
//! For a consumer that starts in the older half of a bucket, nats-server 2.10 and later go through every key,
//! and writes wait meanwhile. Asking for one message never costs that.

use std::time::Duration;

use crate::reader::Span;

/// With fewer messages, the wait is not worth avoiding.
const SMALL_BUCKET: u64 = 50_000;
/// An archive's usual window stays below this.
const LARGE_BUCKET: u64 = 500_000;
/// Enough to find where a height starts.
const SHORT_READ: Duration = Duration::from_millis(10);
/// About how long writes wait for each key.
const WAIT_NANOS: u64 = 250;
/// Enough for a search that is near the server to get through the older half.
const SEARCH_NANOS: u64 = 50_000;

/// How long a read asks for messages one by one before it makes a consumer at `start`.
///
/// That is as long as writes would wait, so its cost follows its length. A search, which skips what it does
/// not want, gives up only if it is so far from the server that it would take hours.
pub(super) fn time_without(span: Span, start: u64, is_search: bool) -> Duration {
    // The server halves its files and not its messages, so this leaves a margin.
    let is_in_newer_half = span.last.saturating_sub(start) < span.messages / 5 * 2;
    let for_each_key = if is_search { SEARCH_NANOS } else { WAIT_NANOS };
    match span.messages {
        _ if is_in_newer_half => Duration::ZERO,
        ..SMALL_BUCKET => Duration::ZERO,
        SMALL_BUCKET..LARGE_BUCKET => SHORT_READ,
        messages => Duration::from_nanos(messages.saturating_mul(for_each_key)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_older_part_of_a_large_bucket_is_read_singly() {
        let ms = |messages, start, is_search| {
            time_without(Span { first: 1, last: messages, messages }, start, is_search).as_millis()
        };
        assert_eq!([ms(0, 1, true), ms(40_000, 1, true), ms(4_000_000, 2_500_000, true)], [0; 3]);
        assert_eq!([ms(300_000, 1, true), ms(300_000, 1, false)], [10; 2]);
        assert_eq!(ms(4_000_000, 2_100_000, false), 1_000);
        assert_eq!(ms(4_000_000, 2_100_000, true), 200_000);
    }
}
