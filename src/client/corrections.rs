//! Finds out which of the heights that a cursor has passed have changed since.

use futures::future::try_join_all;

use crate::batches::{BatchReader, Error, NotRead, Source, Sources, View};
use crate::layout::{Cause, ChangelogEntry, Cursor, Run, Seen, Strategy, height_of};
use crate::reader::{Detail, Kind, PublishedIds, stored};
use crate::values::{Height, HeightRange, Hex, Ranges};

const RESTORED: &str = "the bucket lost data, or was restored from a backup";
const UNANNOUNCED: &str = "a record was written with no changelog entry";

/// What else there is to know, once a cursor owes its corrections.
#[derive(Default)]
pub(super) struct CaughtUp {
    /// A bucket may not be the one that the cursor knew, so nothing that is cached of its sequences holds.
    pub is_restored: bool,
    /// Delivered heights that have changed and have expired. No right records can follow, so they get no correction.
    pub missed: Option<HeightRange>,
}

impl CaughtUp {
    /// Has `cursor` owe a correction for the heights that are still held.
    fn correct(&mut self, cursor: &mut Cursor, view: &View, changed: HeightRange, reason: &str) {
        let held = HeightRange::new(view.held().from, Height::MAX);
        let passed = cursor.next.checked_sub(1).map(|to| HeightRange::new(cursor.start, to));
        let missed = changed.without(held).filter_map(|expired| expired.overlap(passed?));
        self.missed = missed.chain(self.missed).reduce(HeightRange::hull);
        changed.overlap(held).inspect(|changed| cursor.correct(*changed, reason));
    }
}

impl Sources {
    /// A cursor that has been given nothing yet.
    pub(super) async fn cursor_at(&self, views: &[View], start: Height) -> Result<Cursor, Error> {
        let seen = self.iter().zip(views).map(|(source, view)| seen(source, view, None));
        let ((buckets, filters), seen) = (self.names(), try_join_all(seen).await?);
        let chain_id = views.first().map_or(0, |view| view.published().chain_id);
        Ok(Cursor::new(&buckets, &filters, chain_id, start, seen))
    }

    /// Makes `cursor` owe a correction for every change of any stream up to `views`. After an error it is of no use.
    pub(super) async fn bring_up_to(
        &self,
        views: &[View],
        cursor: &mut Cursor,
    ) -> Result<CaughtUp, NotRead> {
        let mut caught_up = CaughtUp::default();
        for (place, (source, view)) in self.iter().zip(views).enumerate() {
            let is_restored = view.is_restored_since(cursor.seen_mut(place));
            bring_up_to(source, view, cursor, place, &mut caught_up).await?;
            // The rest of a block that was begun may now come from the archive, whose copy can be of another fork.
            let begun = cursor.partial.iter().map(|key| height_of(key));
            for height in Vec::from_iter(begun.filter(|it| is_restored && view.is_archived(*it))) {
                caught_up.correct(cursor, view, HeightRange::single(height), RESTORED);
            }
        }
        Ok(caught_up)
    }
}

/// The same for the stream at this place.
async fn bring_up_to(
    source: &Source,
    view: &View,
    cursor: &mut Cursor,
    place: usize,
    caught_up: &mut CaughtUp,
) -> Result<(), NotRead> {
    let published = view.published();
    if published.chain_id != cursor.chain_id {
        let (bucket, held, saved) = (&source.bucket, published.chain_id, cursor.chain_id);
        return Err(Error::invalid(format!(
            "the cursor is for chain {saved}, but {bucket} holds chain {held}"
        ))
        .into());
    }
    let before = cursor.seen_mut(place).clone();
    if view.is_as_seen(&before) {
        return Ok(());
    }
    if let Some(changes) = view.recent.as_ref().and_then(|recent| recent.changes_since(&before)) {
        // A shared follower has worked them out already.
        for change in changes {
            for wrong in &change.corrections {
                caught_up.correct(
                    cursor,
                    view,
                    HeightRange::new(wrong.from, wrong.to),
                    &wrong.reason,
                );
            }
            cursor.seen_mut(place).clone_from(&change.to);
        }
        caught_up.is_restored |= !before.history().shares_sequences_with(&view.state.history());
        return Ok(());
    }

    let Some(entries) = entries_since(source, view, &before).await? else {
        for heights in
            may_differ(view, &before).within(HeightRange::new(view.held().from, Height::MAX))
        {
            cursor.correct(heights, RESTORED);
        }
        *cursor.seen_mut(place) = seen(source, view, None).await?;
        caught_up.is_restored = true;
        return Ok(());
    };
    *cursor.seen_mut(place) = seen(source, view, Some(&before)).await?;
    for entry in &entries {
        let is_same_pass =
            |(pass, _): &(u64, Height)| (entry.number, entry.pass) == (before.changelog, *pass);
        let settled = before.job.filter(is_same_pass).map_or(0, |(_, settled)| settled);
        let end = cursor
            .seen_mut(place)
            .job
            .filter(|_| entry.number == published.changelog)
            .map_or(Height::MAX, |(_, settled)| settled);
        // Above `to` a job changes only what lay beyond the checkpoint, which nobody was given.
        let Some(news) = end
            .checked_sub(1)
            .and_then(|to| HeightRange::new(settled, to).overlap(HeightRange::new(0, entry.to)))
        else {
            continue;
        };
        let reason = reason_of(entry);
        entry
            .changed
            .iter()
            .filter_map(|changed| changed.overlap(news))
            .for_each(|changed| caught_up.correct(cursor, view, changed, &reason));
    }

    let late = late_heights(source, view, cursor, before.sequence).await?;
    for heights in late.as_slice() {
        BatchReader::at(source.clone().into(), vec![view.clone()]).confirm(*heights).await?;
        cursor.correct(*heights, UNANNOUNCED);
    }
    Ok(())
}

/// Makes `cursor` owe a correction for all that any job of the stream has changed.
#[cfg(feature = "mirror")]
pub(super) async fn owe_every_job(
    source: &Source,
    view: &View,
    cursor: &mut Cursor,
) -> Result<(), Error> {
    for number in 1..=view.published().changelog {
        let (changed, reason) = match entry(source, view, number).await? {
            Some(entry) => (entry.changed.clone(), reason_of(&entry)),
            None => (vec![view.held()], RESTORED.into()),
        };
        for heights in changed.iter().filter_map(|changed| changed.overlap(view.held())) {
            cursor.correct(heights, &reason);
        }
    }
    Ok(())
}

fn reason_of(ChangelogEntry { cause, reason, .. }: &ChangelogEntry) -> String {
    reason.as_ref().map_or(cause.to_string(), |reason| format!("{cause}: {reason}"))
}

/// What a loss or a restore may have changed: the window, and in the archive what the cursor has not seen.
fn may_differ(view: &View, before: &Seen) -> Ranges {
    let published = view.published();
    let from = |height| HeightRange::new(height, Height::MAX);
    let mut heights = Ranges::of(from(view.kept.from));
    let Some(archive) = &published.archive else { return heights };
    let unseen = before.changelog.saturating_add(before.job.is_none().into());
    match archive.changed_since(&before.generation, unseen, &published.generation) {
        Some(changed) => changed.for_each(|changed| heights.add(changed)),
        None => heights.add(from(0)),
    }
    if published.generation == before.generation && view.is_restored_since(before) {
        heights.add(from(view.state.first_block_after_term(before.term.as_ref())));
    }
    heights
}

fn tip(view: &View) -> Option<(Height, Hex)> {
    let history = view.state.ids();
    history.last().map(|id| (history.next() - 1, Hex(id.0.into())))
}

pub(super) async fn seen(
    source: &Source,
    view: &View,
    before: Option<&Seen>,
) -> Result<Seen, Error> {
    let published = view.published();
    let entry_id = match before.filter(|before| before.changelog == published.changelog) {
        Some(before) => before.entry_id.clone(),
        None => entry(source, view, published.changelog).await?.map(|entry| entry.id),
    };
    let running = published.running_job();
    // `delete` announces its whole range at once. `put` has settled a height once it has passed it.
    let job = running.map(|job| {
        (
            job.pass,
            if job.work.strategy == Strategy::Delete { Height::MAX } else { job.work.next_block },
        )
    });
    Ok(Seen {
        generation: published.generation.clone(),
        serial: published.serial,
        term: view.state.term_of(published.serial).cloned(),
        sequence: view.sequence,
        tip: tip(view),
        changelog: published.changelog,
        entry_id,
        job,
    })
}

async fn entry(source: &Source, view: &View, number: u64) -> Result<Option<ChangelogEntry>, Error> {
    let stream = source.reader.stream();
    // The changelog is copied from the state, and may not have the job in hand yet.
    match ChangelogEntry::of(stream, view.published()).filter(|entry| entry.number == number) {
        None if number > 0 => Ok(stored::changelog_entry(&*source.reader, number).await?),
        in_hand => Ok(in_hand),
    }
}

/// The jobs that have run since `before`. `None` if the stream's past is not the one that it knew.
async fn entries_since(
    source: &Source,
    view: &View,
    before: &Seen,
) -> Result<Option<Vec<ChangelogEntry>>, Error> {
    let published = view.published();
    if view.is_restored_since(before) {
        return Ok(None);
    }

    let mut entries = Vec::new();
    if before.entry_id.is_some() || before.job.is_some() {
        match entry(source, view, before.changelog).await? {
            Some(last) if Some(&last.id) != before.entry_id.as_ref() => return Ok(None),
            last if before.job.is_some() => entries.push(last),
            _ => {}
        }
    }
    for number in before.changelog.saturating_add(1)..=published.changelog {
        entries.push(entry(source, view, number).await?);
    }
    // An entry that is missing, or that a restore took back to before its end, may hide any change.
    let is_whole = |entry: &ChangelogEntry| {
        entry.finished_at.is_some()
            || (entry.number == published.changelog && published.republish.is_some())
    };
    let Some(entries) =
        entries.into_iter().map(|entry| entry.filter(is_whole)).collect::<Option<Vec<_>>>()
    else {
        return Ok(None);
    };

    // After more restarts than the terms remember, only the blocks themselves may tell of a restore.
    if let Some((height, id)) = before.tip.as_ref().filter(|(height, _)| *height >= view.kept.from)
        && entries.iter().all(|entry| entry.cause != Cause::Reorg)
    {
        let now =
            PublishedIds::new(source.reader.clone(), view.state.ids().clone()).get(*height).await?;
        if now.is_none_or(|now| now.0[..] != id.0) {
            return Ok(None);
        }
    }
    Ok(Some(entries))
}

/// The delivered heights that have a record above `sequence` which no job accounts for.
async fn late_heights(
    source: &Source,
    view: &View,
    cursor: &Cursor,
    sequence: u64,
) -> Result<Ranges, Error> {
    let mut late = Ranges::default();
    for heights in cursor
        .delivered()
        .into_iter()
        .filter_map(|delivered| delivered.overlap(HeightRange::new(view.kept.from, Height::MAX)))
    {
        let mut runs = Vec::new();
        for run in view.state.runs().above(sequence, 0).touching(heights) {
            if !starts_above(source, run, heights.to).await? {
                runs.push(*run);
            }
        }
        let mut blocks = source.in_runs(&runs.into_iter().collect(), heights, Detail::Keys);
        while let Some((height, records)) = blocks.next().await? {
            let height = HeightRange::new(height, height);
            if !records.is_empty() && view.first_blocked(height).is_none() {
                late.add(height);
            }
        }
    }
    Ok(late)
}

/// A quick look that settles the usual case, in which a run has only grown by new blocks.
async fn starts_above(source: &Source, run: &Run, height: Height) -> Result<bool, Error> {
    let mut sequence = run.first_sequence;
    while let Some(message) = source.reader.next_message(sequence).await? {
        if message.kind != Kind::Control {
            let first = height_of(&message.name);
            return Ok(run.ordered
                && message.kind == Kind::Record
                && first > height
                && first <= run.to);
        }
        if message.sequence >= run.last_sequence {
            break;
        }
        sequence = message.sequence + 1;
    }
    Ok(true)
}
