//! Works out what a bucket holds: its last state, what was written after it, and what was lost.

use futures::TryStreamExt;

use super::{Committed, Detail, Kind, Result, Span, StreamReader};
use crate::layout::{IdPage, LastPublished, MAX_KEY_BYTES, control, height_of};
use crate::state::StreamState;
use crate::values::{Height, HeightRange};

/// A bucket at one moment: its committed state, brought up to its last message.
///
/// An owner starts from one after every error, and a reader takes one before it reads.
pub struct Snapshot {
    /// Its runs cover every record up to the end of `span`, also if the stream has never started.
    pub state: StreamState,
    pub has_started: bool,
    pub span: Span,
    /// The sequence of the committed state.
    pub committed_at: u64,
    /// Records or markers were written after the committed state.
    pub has_tail: bool,
    /// The bucket lost data that was vouched for. Heights from here on may be affected.
    pub lost_from: Option<Height>,
    /// An owner committed again while this was being read.
    pub is_outdated: bool,
}

impl Snapshot {
    /// `checkpoint` is the newest one known, read before this call. It shows a bucket that has gone back.
    pub async fn take(
        reader: &dyn StreamReader,
        checkpoint: Option<&LastPublished>,
    ) -> Result<Self> {
        Self::after(reader, reader.state().await?, checkpoint).await
    }

    /// The same, from a state that has just been read.
    pub async fn after(
        reader: &dyn StreamReader,
        committed: Committed,
        checkpoint: Option<&LastPublished>,
    ) -> Result<Self> {
        let ((committed_at, committed), span) = with_span(reader, committed).await?;
        let has_started = committed.is_some() || checkpoint.is_some();
        let (state, lost_from) = match (committed, checkpoint) {
            (Some(mut state), _) => {
                let newer = checkpoint.filter(|newer| newer.serial > state.published().serial);
                let lost_from = match newer {
                    _ if span.shows_purge(&state) => Some(0),
                    newer => newer.map(|newer| lowest_lost(state.published(), newer)),
                };
                newer.inspect(|newer| state.catch_up_with(newer));
                (state, lost_from)
            }
            (None, Some(checkpoint)) => (StreamState::from_checkpoint(checkpoint), Some(0)),
            (None, None) => (StreamState::default(), None),
        };
        let mut snapshot = Self {
            lost_from: lost_from.map(|from| from.max(state.published().first_block)),
            state,
            has_started,
            span,
            committed_at,
            has_tail: false,
            is_outdated: false,
        };
        snapshot.read_tail(reader, committed_at).await?;
        Ok(snapshot)
    }

    /// Notes what lies after the state, which is the whole bucket if there is no state.
    async fn read_tail(&mut self, reader: &dyn StreamReader, committed_at: u64) -> Result<()> {
        let (mut surviving_ids, committed_runs) = (None, self.state.runs().clone());
        let mut tail = reader.messages(committed_at + 1..=self.span.last, Detail::Keys);
        while let Some(message) = tail.try_next().await? {
            if message.kind != Kind::Control {
                self.has_tail = true;
                let (height, is_marker) = (height_of(&message.name), message.kind == Kind::Marker);
                if message.name.len() > MAX_KEY_BYTES {
                    self.state.note_removable(message.sequence);
                } else if !is_marker
                    && committed_runs.touching(HeightRange::single(height)).next().is_none()
                {
                    self.state.note_added();
                }
                match self.lost_from {
                    // The checkpoint has counted these.
                    Some(_) => self.state.note_counted_write(height, message.sequence, is_marker),
                    None => self.state.note_write(height, message.sequence, is_marker),
                }
            } else if message.name == control::STATE {
                self.is_outdated = true;
            } else if committed_at == 0 {
                // Pages that were written one after the other are of one history.
                let after = |last: Height| last.saturating_add(IdPage::BLOCKS);
                let next = surviving_ids.map_or(self.state.ids().from, after);
                if message.name == control::ids(next) {
                    surviving_ids = Some(next);
                }
            }
        }
        if let Some(height) = surviving_ids
            && let Some(page) = reader.control(&control::ids(height)).await?
            && let Ok(page) = serde_json::from_slice(&page.value)
        {
            self.state.recover_ids(page);
        }
        Ok(())
    }
}

/// The bucket's span, with a state that is of the same moment as far as it matters.
async fn with_span(
    reader: &dyn StreamReader,
    mut committed: Committed,
) -> Result<(Committed, Span)> {
    loop {
        let span = reader.span().await?;
        // Either is a loss, unless the state is gone or replaced. Retention purges after a commit that allows for it.
        let is_at_odds = span.last < committed.0
            || committed.1.as_ref().is_some_and(|state| span.shows_purge(state));
        if !is_at_odds {
            return Ok((committed, span));
        }
        match reader.state().await? {
            same if same == committed && span.last >= same.0 => return Ok((same, span)),
            other => committed = other,
        }
    }
}

/// The lowest height that may be wrong in a bucket that went back from `newer` to `older`.
fn lowest_lost(older: &LastPublished, newer: &LastPublished) -> Height {
    let only_appended =
        older.history().is_undisturbed_until(&newer.history()) && older.republish.is_none();
    if only_appended { older.next_block() } else { newer.first_block }
}
