//! Keeps the state's count of live messages close to the truth, so that the loss of even one shows.
//!
//! The count follows this owner's writes, and errs low after a crash or an upgrade. It is made exact again
//! from the bucket's own total, less the markers, which are counted where the state says they may lie.

use futures::TryStreamExt;

use super::Journal;
use crate::layout::{Cause, Live, MAX_KEY_BYTES, OldestKept};
use crate::reader::{Detail, Kind, Result, Span, stored};

/// New blocks wait while markers are counted. With more to read, a loss shows only once it outnumbers them.
const MAX_COUNTED_MESSAGES: u64 = 50_000;

impl Journal {
    fn live(&self) -> Live {
        self.state.live().cloned().unwrap_or_default()
    }

    /// Gives a state of release 0.1.0, or a new one, its first count.
    pub(super) async fn begin_counting(&mut self) -> Result<()> {
        if self.state.live().is_some() {
            return Ok(());
        }
        let (mut live, everywhere) = (Live::default(), (1, self.writer.last_sequence()));
        self.state
            .marker_runs()
            .iter()
            .for_each(|run| live.note_markers(run.first_sequence, run.last_sequence));
        // A reorg's markers are in no run.
        for number in 1..=self.published().changelog {
            let (first, last) = match stored::changelog_entry(&*self.store, number).await? {
                Some(entry) if entry.cause != Cause::Reorg => continue,
                Some(entry) => (entry.first_sequence, entry.last_sequence.unwrap_or(everywhere.1)),
                None => everywhere,
            };
            live.note_markers(first, last.max(first));
            if (first, last) == everywhere {
                break;
            }
        }
        self.state.note_live(live);
        Ok(())
    }

    /// While there is no marker, each commit takes the count from the bucket.
    pub(super) fn has_to_count_writes(&self) -> bool {
        self.state.live().is_some_and(Live::may_have_markers)
    }

    pub(super) fn count_without_markers(&mut self, span: Span) {
        if !self.has_to_count_writes() {
            self.raise_count(span, &[]);
        }
    }

    /// Before retention removes up to this many, and leaves the record at `oldest_kept`.
    pub(super) fn lower_count_by(&mut self, messages: u64, oldest_kept: Option<u64>) {
        let (mut live, until) = (self.live(), self.next_sequence());
        live.messages = live.messages.saturating_sub(messages);
        live.oldest_kept = oldest_kept.map(|sequence| OldestKept { sequence, until });
        self.state.note_live(live);
    }

    /// Retention has removed messages from a bucket that had `before.0`, of which `before.1` were live.
    pub(super) async fn count_after_removing(&mut self, before: (u64, u64)) -> Result<()> {
        let (mut live, span) = (self.live(), self.store.span().await?);
        let removed = before.0.saturating_sub(span.messages);
        // The committed count allows for the most that retention could remove. More than that is a loss.
        live.messages = live.messages.max(before.1.saturating_sub(removed));
        self.counted_surplus
            .take_if(|_| live.marker_ranges().any(|range| *range.start() < span.first));
        self.state.note_live(live);
        Ok(())
    }

    /// `markers` are the sequences of all that there are.
    fn raise_count(&mut self, span: Span, markers: &[u64]) {
        let mut live = self.live();
        live.replace_markers(markers);
        // An earlier owner's removals may still land.
        if !self.has_expired_data() && span.first >= live.kept_from {
            live.messages = live.messages.max(span.messages.saturating_sub(markers.len() as u64));
        }
        self.state.note_live(live);
    }

    /// Counts the markers if their number may have changed. Returns whether records are missing.
    pub(super) async fn count_markers(&mut self, span: Span) -> Result<bool> {
        let live = self.live();
        let surplus = span.messages.saturating_sub(live.messages);
        if self.published().republish.is_some() {
            self.counted_surplus = None;
            return Ok(false);
        }
        if self.counted_surplus.replace(surplus) == Some(surplus) {
            return Ok(false);
        }
        let (mut markers, mut read) = (Vec::new(), 0);
        for range in live.marker_ranges() {
            let mut messages =
                self.store.messages(*range.start()..=span.last.min(*range.end()), Detail::Keys);
            while let Some(message) = messages.try_next().await? {
                read += 1;
                if read > MAX_COUNTED_MESSAGES {
                    return Ok(false);
                }
                let is_removable =
                    message.kind == Kind::Marker || message.name.len() > MAX_KEY_BYTES;
                markers.extend(is_removable.then_some(message.sequence));
            }
        }
        // Markers that were cleared during the read were in the total, and would pass for records.
        if live.may_have_markers() && self.store.span().await? != span {
            self.counted_surplus = None;
            return Ok(false);
        }
        self.raise_count(span, &markers);
        self.counted_surplus = Some(span.messages.saturating_sub(self.live().messages));
        Ok(markers.len() as u64 > surplus)
    }
}
