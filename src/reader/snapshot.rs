//! Works out what a bucket holds: its last state, what was written after it, and what was lost.

use futures::TryStreamExt;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{Book, Detail, Entry, Kind, Result, StoreError, StreamReader};
use crate::layout::{FORMAT, IdPage, LastPublished, StreamState, control, height_of, keys};
use crate::values::Height;

pub struct Snapshot {
    /// `None` if the stream has never started. `state.runs` covers every record up to `last_sequence`.
    pub state: Option<StreamState>,
    /// What is in the bucket of a stream that has never started.
    pub unstarted: StreamState,
    pub last_sequence: u64,
    /// Records or markers were written after the state.
    pub has_tail: bool,
    /// The bucket lost data that was vouched for. Heights from here on may be affected.
    pub lost_from: Option<Height>,
    /// An owner committed again while this was being read.
    pub is_outdated: bool,
}

/// The checkpoint's entry, and its value unless that is missing or unreadable.
pub async fn checkpoint(reader: &dyn StreamReader) -> Result<(Entry, Option<LastPublished>)> {
    let entry = reader.entry(Book::Checkpoints, &keys::last_published(reader.stream())).await?;
    let published =
        entry.value.as_deref().map(|value| parse_stored(reader, value)).transpose()?.flatten();
    Ok((entry, published))
}

/// `None` if it is unreadable, and an error if it is of a newer format.
pub fn parse_stored<T: DeserializeOwned>(
    reader: &dyn StreamReader,
    value: &[u8],
) -> Result<Option<T>> {
    #[derive(Deserialize)]
    struct Format {
        format: u32,
    }
    match serde_json::from_slice(value) {
        Ok(Format { format }) if format > FORMAT => Err(StoreError::Unusable(format!(
            "the stream {} is stored in format {format}, and this fuelcast knows only format {FORMAT}. \
             Use a newer release",
            reader.stream()
        ))),
        _ => Ok(serde_json::from_slice(value).ok()),
    }
}

impl Snapshot {
    /// The last state that was committed, with nothing checked, and its sequence.
    pub async fn committed(reader: &dyn StreamReader) -> Result<(u64, Option<StreamState>)> {
        let Some(message) = reader.control(control::STATE).await? else { return Ok((0, None)) };
        Ok((message.sequence, parse_stored(reader, &message.value)?))
    }

    /// `witness` is the newest checkpoint known, read before this call.
    pub async fn take(reader: &dyn StreamReader, witness: Option<&LastPublished>) -> Result<Self> {
        Self::after(reader, Self::committed(reader).await?, witness).await
    }

    /// The same, from a state that has just been read.
    pub async fn after(
        reader: &dyn StreamReader,
        (mut committed_at, mut committed): (u64, Option<StreamState>),
        witness: Option<&LastPublished>,
    ) -> Result<Self> {
        let (span, was_purged) = loop {
            let span = reader.span().await?;
            if !committed.as_ref().is_some_and(|state| span.shows_purge(state)) {
                break (span, false);
            }
            // Retention purges too, but only after a commit that allows for it.
            match Self::committed(reader).await? {
                (sequence, _) if sequence == committed_at => break (span, true),
                newer => (committed_at, committed) = newer,
            }
        };

        let (state_sequence, mut state, lost_from) = match (committed, witness) {
            (Some(mut state), witness) => {
                let newer = witness.filter(|witness| witness.serial > state.published.serial);
                let lost_from = match newer {
                    _ if was_purged => Some(state.published.first_block),
                    Some(newer) => Some(rewind_point(&state.published, newer)),
                    None => None,
                };
                if let Some(newer) = newer {
                    let block_number = newer.block_number.max(state.published.block_number);
                    let last_sequence = state.published.last_sequence;
                    state.published =
                        LastPublished { block_number, last_sequence, ..newer.clone() };
                }
                // Retention may have moved on since the state that survived.
                let first_block = state.published.first_block;
                if state.history.next() < first_block {
                    state.history = IdPage::empty_at(first_block);
                }
                (committed_at, Some(state), lost_from.map(|from| from.max(first_block)))
            }
            (None, Some(witness)) => {
                let published = LastPublished { last_sequence: 0, ..witness.clone() };
                let history = IdPage::empty_at(witness.first_block);
                (
                    0,
                    Some(StreamState { published, history, ..StreamState::default() }),
                    Some(witness.first_block),
                )
            }
            (None, None) => (0, None, None),
        };

        let mut unstarted = StreamState::default();
        let scanned = state.as_mut().unwrap_or(&mut unstarted);
        let (mut has_tail, mut is_outdated, mut surviving_ids) = (false, false, None);
        let job = scanned.published.republish.clone();
        let mut tail = reader.messages(state_sequence + 1..=span.last, Detail::Keys);
        while let Some(message) = tail.try_next().await? {
            if message.kind != Kind::Control {
                has_tail = true;
                scanned.note(
                    height_of(&message.name),
                    message.sequence,
                    message.kind == Kind::Marker,
                );
            } else if message.name == control::STATE {
                is_outdated |= message.sequence > committed_at;
            } else if state_sequence == 0 {
                // Pages that were written one after the other are of one history.
                let next = surviving_ids.map_or(scanned.history.from, |last: Height| {
                    last.saturating_add(IdPage::BLOCKS)
                });
                if message.name == control::ids(next) {
                    surviving_ids = Some(next);
                }
            }
        }
        if lost_from.is_some() {
            // The witness has counted these writes already.
            scanned.published.republish = job;
        }
        if let Some(height) = surviving_ids
            && let Some(page) = reader.control(&control::ids(height)).await?
            && let Ok(page) = serde_json::from_slice::<IdPage>(&page.value)
            && page.next() <= scanned.published.next_block()
        {
            scanned.history = page;
        }
        Ok(Self { state, unstarted, last_sequence: span.last, has_tail, lost_from, is_outdated })
    }
}

/// The lowest height that may be wrong in a bucket that went back from `newer` to `older`.
fn rewind_point(older: &LastPublished, newer: &LastPublished) -> Height {
    let only_appended = older.generation == newer.generation
        && older.changelog == newer.changelog
        && older.republish.is_none();
    if only_appended { older.next_block() } else { newer.first_block }
}
