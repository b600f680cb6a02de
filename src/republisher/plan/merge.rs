//! Makes one job of two that meet.

use semver::Version;

use crate::layout::{Strategy, Work};

/// Reasons are joined as jobs meet, and all of it is in every state message.
const MAX_REASON_BYTES: usize = 8 << 10;

/// The smallest job that does all that `older` has left to do, and all of `newer`.
pub fn merge(older: Work, newer: Work) -> Work {
    let range = older.range().hull(newer.range());
    let strategy = older.strategy.max(newer.strategy);
    // Heights that `put` has passed were never withdrawn, which `delete` promises for its whole range.
    let next_block = match (older.strategy, strategy) {
        (Strategy::Put, Strategy::Delete) => range.from,
        _ => older.next_block.min(newer.next_block),
    };
    Work {
        cause: older.cause.max(newer.cause),
        strategy,
        from: range.from,
        to: range.to,
        next_block,
        open_ended: older.open_ended || newer.open_ended,
        counters: older.counters.highest(newer.counters),
        min_release: min_release(&older)
            .max(min_release(&newer))
            .map(|release| release.to_string()),
        reason: match (older.reason, newer.reason) {
            (Some(older), Some(newer))
                if !older.split("; ").any(|part| part == newer)
                    && older.len() < MAX_REASON_BYTES =>
            {
                Some(format!("{older}; {newer}"))
            }
            (older, newer) => older.or(newer),
        },
        repair: newer.repair.or(older.repair),
        is_required: older.is_required || newer.is_required,
        is_cancelled: false,
    }
}

pub(super) fn min_release(work: &Work) -> Option<Version> {
    work.min_release.as_ref()?.parse().ok()
}
