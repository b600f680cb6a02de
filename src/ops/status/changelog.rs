//! The newest changelog entries, with reorgs apart: a chain can make thousands of those between two republishes.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use parking_lot::Mutex;

use super::{Report, StreamReport};
use crate::layout::{Cause, ChangelogEntry, EntryState};
use crate::reader::{Registry, Result, StreamReader, stored};
use crate::values::{HeightRange, Ranges};

const MAX_JOBS: usize = 20;
const MAX_REORGS: usize = 3;
/// One look reads no more of a stream's entries than this. The next goes on below them.
const MAX_READS: usize = 10 * MAX_JOBS;

/// Each list is newest first.
#[derive(Default)]
pub struct NewestEntries {
    /// Republishes and repairs. A job that has several entries, as after a pause, has them joined in its newest.
    pub jobs: Vec<ChangelogEntry>,
    /// The newest few of each stream.
    pub reorgs: Vec<ChangelogEntry>,
    /// Whether older entries, which have not been read yet, may belong among `jobs`.
    pub is_partial: bool,
}

impl NewestEntries {
    fn add_older(&mut self, older: ChangelogEntry) {
        let Some(newer) = self.jobs.iter_mut().find(|newer| newer.id == older.id) else {
            return self.jobs.push(older);
        };
        let mut changed = Ranges::default();
        older.changed.iter().chain(&newer.changed).for_each(|heights| changed.add(*heights));
        (newer.from, newer.to) = (newer.from.min(older.from), newer.to.max(older.to));
        (newer.changed, newer.started_at) = (changed.as_slice().into(), older.started_at);
    }
}

/// Remembers which entries are reorgs, so that each look need not read them again.
#[derive(Default)]
pub struct ChangelogSearch {
    /// By stream: its generation, and the entries' numbers.
    reorgs: Mutex<BTreeMap<String, (String, Ranges)>>,
}

impl ChangelogSearch {
    pub async fn newest(&self, registry: &Registry, report: &Report) -> Result<NewestEntries> {
        let of_stream = |stream| async move {
            let stream: &StreamReport = stream;
            self.of_stream(&registry.reader(report.version, &stream.stream), stream).await
        };
        let mut all = NewestEntries::default();
        for found in try_join_all(report.streams.iter().map(of_stream)).await? {
            all.jobs.extend(found.jobs);
            all.reorgs.extend(found.reorgs);
            all.is_partial |= found.is_partial;
        }
        for entries in [&mut all.jobs, &mut all.reorgs] {
            entries.sort_by_key(|entry| std::cmp::Reverse(entry.started_at));
        }
        all.jobs.truncate(MAX_JOBS);
        Ok(all)
    }

    async fn of_stream(
        &self,
        reader: &dyn StreamReader,
        of: &StreamReport,
    ) -> Result<NewestEntries> {
        let newest = u32::try_from(of.changelog).unwrap_or(u32::MAX);
        // After a loss or a restore, other entries have those numbers.
        let is_valid = |(generation, known): &(String, Ranges)| {
            *generation == of.generation && known.hull().is_none_or(|known| known.to <= newest)
        };
        let known = self.reorgs.lock().get(&of.stream).cloned().filter(is_valid);
        let mut known = known.unwrap_or_default().1;
        let mut unread = Ranges::default();
        HeightRange::new(1, newest).non_empty().inspect(|all| unread.add(*all));
        known.as_slice().iter().for_each(|known| unread.remove(*known));
        let newest_first = |numbers: &Ranges, count| {
            let numbers = numbers.as_slice().iter().rev().flat_map(|it| (it.from..=it.to).rev());
            Vec::from_iter(numbers.take(count))
        };
        let read = |numbers: Vec<u32>| {
            try_join_all(numbers.into_iter().map(|it| stored::changelog_entry(reader, it.into())))
        };

        let (mut found, numbers) = (NewestEntries::default(), newest_first(&unread, MAX_READS));
        for some in numbers.chunks(MAX_JOBS) {
            for (number, entry) in some.iter().zip(read(some.into()).await?) {
                match entry {
                    Some(entry) if entry.cause != Cause::Reorg => found.add_older(entry),
                    Some(entry) if entry.state == EntryState::Started => found.reorgs.push(entry),
                    // The newest may not have been copied from the state yet.
                    None if *number == newest => {}
                    _ => known.add(HeightRange::single(*number)),
                }
            }
            if found.jobs.len() >= MAX_JOBS {
                break;
            }
        }
        found.is_partial = found.jobs.len() < MAX_JOBS && unread.count() > MAX_READS as u64;
        found.reorgs.extend(read(newest_first(&known, MAX_REORGS)).await?.into_iter().flatten());
        self.reorgs.lock().insert(of.stream.clone(), (of.generation.clone(), known));
        Ok(found)
    }
}
