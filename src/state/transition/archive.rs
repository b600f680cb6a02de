//! The transitions of a stream's archive.
//!
//! Older clients allow for only one job that is not finished, so the archive's jobs are never the job in
//! hand for longer than a commit. Whatever one of them changes is told in an entry that is finished at once.

use super::{Applied, BrokenInvariant, NewEntry, require};
use crate::layout::{
    ArchiveState, Cause, Contents, Counters, Formats, Head, Job, LastPublished, Phase, Strategy,
    Work,
};
use crate::state::{History, StreamState};
use crate::values::{CoarseRanges, Height, HeightRange, NO_HEIGHT};

/// One change of the archive's part of the state. Apart from `Open`, it waits until no job is in hand.
#[derive(Clone, Debug, PartialEq)]
pub enum ArchiveChange {
    /// Gives the stream an archive with no file yet, and shuts out publishers that know of none.
    Open {
        owner: String,
        start: Height,
    },
    /// Goes on from a commit that NATS has lost, or that another deployment has left.
    Adopt {
        head: Box<Head>,
        generation: String,
    },
    SetStart(Height),
    NoteFork(Option<Height>),
    /// Files that change nothing which a consumer was given: backfilled, merged, or of the index.
    Replace(Contents),
    /// The store has lost the newest commits, and these are the contents of an earlier one. The backfill adds
    /// the heights that they lack, and a `put` job compares those that may be `outdated`.
    GoBack {
        contents: Contents,
        outdated: Option<HeightRange>,
    },
    /// A file of the window's oldest blocks.
    TakeFromWindow {
        contents: Contents,
        read: WindowRead,
    },
    /// Those blocks are safe in the archive. The journal removes them.
    Expire(WindowRead),
    /// All of the window is safe in the archive, and no source has the next block. The window goes on from a later
    /// one, and the backfill takes the heights between.
    Skip {
        read: WindowRead,
        to: Height,
    },
    /// Withdraws archived heights that the chain has left behind.
    BeginReorg(HeightRange),
    /// A job's heights below `next_block` are right in these contents, or in the present ones.
    PassJob {
        id: String,
        pass: u64,
        next_block: Height,
        contents: Option<Contents>,
        rewritten: Rewritten,
    },
    /// Another release does a job again from its start.
    StartJobOver {
        id: String,
    },
    /// Ends a job where it stands. What it has withdrawn and not refilled is served again as it was.
    CancelJob {
        id: String,
    },
    /// A damaged file is made again from the node.
    Rebuild {
        contents: Contents,
        work: Work,
        rewritten: Rewritten,
    },
    /// Nothing. Its commit shows that the proposer still owns the stream.
    Confirm,
}

/// Heights of the window, as they were at one moment with no job in hand.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WindowRead {
    pub heights: HeightRange,
    history: History,
    /// The first changelog entry that came after the read.
    next_entry: u64,
}

impl WindowRead {
    pub fn new(published: &LastPublished, heights: HeightRange) -> Self {
        Self { heights, history: published.history(), next_entry: published.changelog + 1 }
    }
}

/// What some rewritten files have changed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rewritten {
    /// The heights that consumers have yet to be told of.
    pub changed: CoarseRanges,
    pub written: u64,
    pub removed: u64,
}

const NO_ARCHIVE: BrokenInvariant = BrokenInvariant("only an open archive changes");

impl StreamState {
    /// Whether a change that was worked out from an earlier state is still right for this one.
    pub fn is_current(&self, change: &ArchiveChange) -> bool {
        let published = &self.published;
        let Some(archive) = &published.archive else {
            return matches!(change, ArchiveChange::Open { .. });
        };
        let follows =
            |contents: &Contents| contents.serial.checked_sub(1) == Some(archive.contents.serial);
        let is_untouched = |read: &WindowRead| {
            let (WindowRead { heights, history, next_entry }, generation) =
                (read, &published.generation);
            let changes = archive.changed_since(generation, *next_entry, generation);
            history.leads_to(&published.history())
                && heights.from == published.first_block
                && Some(heights.to) <= published.block_number
                && changes
                    .is_some_and(|mut all| all.all(|changed| changed.overlap(*heights).is_none()))
        };
        let is_safe =
            |read: &WindowRead| is_untouched(read) && archive.contents.held.covers(read.heights);
        match change {
            ArchiveChange::Open { .. } => false,
            ArchiveChange::Replace(contents)
            | ArchiveChange::GoBack { contents, .. }
            | ArchiveChange::Rebuild { contents, .. } => follows(contents),
            ArchiveChange::TakeFromWindow { contents, read } => {
                follows(contents) && is_untouched(read)
            }
            ArchiveChange::Expire(read) => {
                is_safe(read) && Some(read.heights.to) < published.block_number
            }
            ArchiveChange::Skip { read, to } => {
                is_safe(read) && published.kept() == Some(read.heights) && *to > read.heights.to
            }
            ArchiveChange::PassJob { id, pass, contents, .. } => {
                archive.jobs.iter().any(|job| (&job.id, job.pass) == (id, *pass))
                    && contents.iter().all(follows)
            }
            _ => true,
        }
    }

    pub(super) fn change_archive(&mut self, change: ArchiveChange, entry: NewEntry) -> Applied {
        require(self.is_current(&change), "the archive changes only from its present state")?;
        let published = &mut self.published;
        if let ArchiveChange::Open { owner, start } = change {
            let start = start.min(published.first_block);
            published.archive = Some(ArchiveState { owner, start, ..ArchiveState::default() });
            published.formats = Formats::WITH_ARCHIVE;
            return Ok(());
        }
        require(published.has_no_job(), "the archive changes only between jobs")?;
        let archive = published.archive.as_mut().ok_or(NO_ARCHIVE)?;
        let place = |id: &str| {
            let found = archive.jobs.iter().position(|job| job.id == id);
            found.ok_or(BrokenInvariant("only a job that the archive has changes"))
        };
        let told = match change {
            ArchiveChange::Open { .. } | ArchiveChange::Expire(_) | ArchiveChange::Confirm => None,
            ArchiveChange::Adopt { head, generation } => return self.adopt(*head, generation),
            ArchiveChange::Skip { to, .. } => {
                archive.tampered.remove(HeightRange::new(0, to - 1));
                return self.give_up_below(to);
            }
            ArchiveChange::SetStart(start) => {
                archive.start = start;
                None
            }
            ArchiveChange::NoteFork(fork) => {
                archive.deep_fork = fork;
                None
            }
            ArchiveChange::Replace(contents) => {
                archive.contents = contents;
                None
            }
            ArchiveChange::GoBack { contents, outdated } => {
                archive.contents = contents;
                archive.jobs.extend(outdated.map(|heights| {
                    let mend = Work::mend(heights, "the archive went back to an earlier commit");
                    Job::of_archive(Work { is_required: false, ..mend }, &entry)
                }));
                None
            }
            ArchiveChange::TakeFromWindow { contents, .. } => {
                (archive.contents, archive.unlike_window) = (contents, None);
                None
            }
            ArchiveChange::BeginReorg(heights) => {
                let why = format!("the node's history differs from block {} on", heights.from);
                let mend = Work::mend(heights, &why);
                let job = Job::of_archive(
                    Work { cause: Cause::Reorg, strategy: Strategy::Delete, ..mend },
                    &entry,
                );
                let in_window = Some(heights.from.max(published.first_block));
                let in_window = in_window.filter(|from| *from <= heights.to);
                archive.unlike_window = archive.unlike_window.into_iter().chain(in_window).min();
                archive.deep_fork = None;
                archive.jobs.push(job.clone());
                Some(job.so_far(CoarseRanges::of(heights)))
            }
            ArchiveChange::PassJob { id, next_block, contents, rewritten, .. } => {
                let at = place(&id)?;
                let job = &mut archive.jobs[at];
                require(next_block >= job.work.next_block, "a job passes its blocks in order")?;
                job.work.next_block = next_block;
                job.written = job.written.saturating_add(rewritten.written);
                job.removed = job.removed.saturating_add(rewritten.removed);
                archive.contents = contents.unwrap_or_else(|| archive.contents.clone());
                match rewritten.changed {
                    changed if next_block > job.work.to => {
                        Some(Job { changed, ..archive.jobs.remove(at) })
                    }
                    changed if changed.hull().is_none() => None,
                    changed => {
                        let told = job.so_far(changed);
                        (job.written, job.removed) = (0, 0);
                        Some(told)
                    }
                }
            }
            ArchiveChange::StartJobOver { id } => {
                let at = place(&id)?;
                let job = &mut archive.jobs[at];
                let passed = job
                    .work
                    .next_block
                    .checked_sub(1)
                    .map(|to| HeightRange::new(job.work.from, to));
                job.work.next_block = job.work.from;
                job.pass = job.pass.saturating_add(1);
                job.release.clone_from(&entry.release);
                let withdrawn =
                    passed.and_then(HeightRange::non_empty).filter(|_| job.work.withdraws());
                withdrawn.map(|withdrawn| job.so_far(CoarseRanges::of(withdrawn)))
            }
            ArchiveChange::CancelJob { id } => {
                let mut job = archive.jobs.remove(place(&id)?);
                require(!job.work.is_required, "a job that has to finish is not cancelled")?;
                job.work.to = job.work.next_block.saturating_sub(1).max(job.work.from);
                job.work.is_cancelled = true;
                Some(job)
            }
            ArchiveChange::Rebuild { contents, work, rewritten } => {
                archive.contents = contents;
                let Rewritten { changed, written, removed } = rewritten;
                Some(Job { changed, written, removed, ..Job::of_archive(work, &entry) })
            }
        };
        let lowest_held = archive.contents.held.hull().map_or(NO_HEIGHT, |held| held.from);
        archive.start = archive.start.min(lowest_held).min(published.first_block);
        if let Some(mut job) = told {
            require(entry.number > published.changelog, "each job has an entry of its own")?;
            // In this commit, whose head may be the last that is stored before NATS is lost.
            if let Some(changed) = job.changed.hull() {
                archive.note_change(&published.generation, Some(entry.number), changed);
            }
            job.work.next_block = job.work.to.saturating_add(1);
            (job.phase, job.finished_at) = (Phase::Finished, Some(entry.now));
            job.first_sequence = entry.first_sequence;
            (published.changelog, published.republish) = (entry.number, Some(job));
        }
        Ok(())
    }

    /// The window then starts above the archive, since the two may not agree where they overlap.
    fn adopt(&mut self, head: Head, generation: String) -> Applied {
        let published = &mut self.published;
        let own = published.archive.take().ok_or(NO_ARCHIVE)?;
        let mut archive = head.archive;
        published.from_history.add_all(&head.from_history);
        let above = archive.top().map_or(0, |top| top.saturating_add(1));
        let lost_from = archive.unlike_window.take().map_or(above, |from| from.min(above));
        if published.serial == 0 {
            archive.note_loss(&head.generation, lost_from);
        } else {
            let unknown = archive.changes.iter().filter(|change| !own.changes.contains(change));
            let from =
                unknown.map(|change| change.heights.from).fold(published.first_block, Height::min);
            archive.changes = own.changes;
            archive.note_loss(&published.generation, from);
        }
        if archive.owner == own.owner {
            published.counters = published.counters.highest(head.counters);
        }
        let reached = archive
            .jobs
            .iter()
            .fold(published.counters, |done, job| done.highest(job.work.counters));
        archive.jobs.extend(own.jobs.into_iter().filter(|job| !reached.covers(job.work.counters)));
        archive.contents.serial = archive.contents.serial.saturating_add(1);
        (archive.owner, archive.term_starts) = (own.owner, own.term_starts);
        archive.tampered = own.tampered;
        archive.note_seam_below(above);
        archive.start = archive.start.min(own.start);
        (published.archive, published.generation) = (Some(archive), generation);
        if above > published.first_block { self.give_up_below(above) } else { Ok(()) }
    }

    /// Hands the archived heights of a raise or a repair to the archive, and returns what is left for
    /// the job in hand. A `delete` of both tiers keeps its whole range there, so that one entry announces all of it.
    pub(super) fn split_off_archived(&mut self, work: Work, entry: &NewEntry) -> Option<Work> {
        let published = &mut self.published;
        let (first_block, Some(archive)) = (published.first_block, &mut published.archive) else {
            return Some(work);
        };
        let top = archive.top().max(first_block.checked_sub(1));
        let Some(to) = top.map(|top| top.min(work.to)).filter(|to| *to >= work.from) else {
            return Some(work);
        };
        let part = Work {
            cause: work.cause.min(Cause::Republish),
            strategy: work.archive_strategy(),
            spares_archive: false,
            to,
            next_block: work.from,
            open_ended: false,
            is_required: false,
            ..work.clone()
        };
        let next_block = work.next_block.max(first_block);
        let rest = match part.strategy {
            Strategy::Delete => {
                archive.note_change(&published.generation, Some(entry.number), part.range());
                Some(Work { next_block, ..work })
            }
            Strategy::Put => {
                (next_block <= work.to).then_some(Work { from: next_block, next_block, ..work })
            }
        };
        let window_to = rest.as_ref().map(|rest| rest.to);
        archive.jobs.push(Job { window_to, ..Job::of_archive(part, entry) });
        rest
    }

    /// The lowest height that was in the window, or withdrawn, when the term after `term` began. If all buckets were
    /// restored together, that is as far down as the restore can have changed anything.
    pub fn first_block_after_term(&self, term: Option<&String>) -> Height {
        let at = self.terms.iter().position(|(_, name)| Some(name) == term).map_or(0, |at| at + 1);
        let starts = self.published.archive.iter().flat_map(|archive| &archive.term_starts);
        let later = starts
            .filter(|(serial, _)| self.terms.get(at).is_some_and(|(first, _)| serial >= first));
        later.map(|(_, height)| *height).fold(self.published.first_block, Height::min)
    }
}

impl Job {
    fn of_archive(work: Work, entry: &NewEntry) -> Self {
        let job = Self::new(work, entry.clone());
        Self { phase: Phase::Publishing, changed: CoarseRanges::default(), in_archive: true, ..job }
    }

    /// An entry for a job that goes on, and so has carried out nothing yet.
    fn so_far(&self, changed: CoarseRanges) -> Self {
        let work = Work { counters: Counters::default(), repair: None, ..self.work.clone() };
        Self { work, changed, ..self.clone() }
    }
}

impl LastPublished {
    /// A raise or a repair is carried out only when the archive's part of it, and of earlier raises, is.
    pub(super) fn count_as_done(&mut self, work: Work) {
        let jobs = self.archive.iter_mut().flat_map(|archive| &mut archive.jobs);
        let mut unfinished: Vec<&mut Work> = jobs.map(|job| &mut job.work).collect();
        if unfinished.iter().all(|other| other.repair != work.repair) {
            self.repaired = work.repair.or(self.repaired.take());
        }
        let earlier =
            unfinished.iter_mut().rfind(|other| work.counters.reaches_either_of(other.counters));
        let counters = earlier.map_or(&mut self.counters, |earlier| &mut earlier.counters);
        *counters = counters.highest(work.counters);
    }
}
