//! Keeps a session's knowledge of forks up to date.
//!
//! A search takes several of the node's answers, and a slow node's reports come faster than that. So routine
//! searches run beside the session. The session itself searches only when a block does not link, or when a
//! routine search finds something new: the state that such a search began with may be outdated by its end.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, warn};

use super::StreamWriter;
use crate::chain::{ChainInfo, Feed, NodeError, NodeReport, Offered};
use crate::layout::{LastPublished, ShortId};
use crate::republisher::Error;
use crate::republisher::archiver::{Part, TUNING};
use crate::republisher::fork::{Comparison, Fork, ForkFindings, ForkSearch};
use crate::state::History;
use crate::values::{Height, HeightRange};

/// Keeps a node that contradicts itself from being asked in a tight loop.
const PAUSE_AFTER_CONTRADICTION: Duration = Duration::from_millis(500);

/// What a session knows of the node: its last report, and whether its chain has forked from the stream's.
#[derive(Default)]
pub(super) struct NodeWatch {
    report: Option<NodeReport>,
    /// What the other sources of the stream's jobs said they have, at that time.
    elsewhere: Offered,
    /// The window's fork.
    fork: Option<Fork>,
    /// The node's tip and the stream's own, when they were last compared.
    compared: Option<(ChainInfo, Option<ShortId>)>,
    /// Why it is not known whether the window has a fork.
    trouble: Option<NodeError>,
    archive: Option<ArchiveComparison>,
    /// A height at which the archiver has met a block that does not link. The next search compares it too.
    pub archive_suspect: Option<Height>,
    routine_search: Option<AbortOnDropHandle<Result<ForkFindings, Error>>>,
}

/// The outcome of the archive's last search.
struct ArchiveComparison {
    comparison: Comparison,
    /// It holds only until a job or a loss changes the stream.
    history: History,
    due_again: Instant,
}

impl NodeWatch {
    pub fn report(&self) -> Option<&NodeReport> {
        self.report.as_ref()
    }

    /// The heights that the node says it has, unless it does not answer.
    pub fn heights(&self, feed: &Feed) -> Option<HeightRange> {
        Some(HeightRange::new(self.report()?.as_ref().ok()?.first, feed.tip()))
    }

    pub fn elsewhere(&self) -> &Offered {
        &self.elsewhere
    }

    pub fn fork(&self) -> Option<Fork> {
        self.fork
    }

    pub fn archive_comparison(&self, published: &LastPublished) -> Comparison {
        self.current_archive(published).map_or(Comparison::Unknown, |last| last.comparison)
    }

    fn current_archive(&self, published: &LastPublished) -> Option<&ArchiveComparison> {
        self.archive.as_ref().filter(|last| last.history.is_undisturbed_until(&published.history()))
    }

    pub fn trouble(&self) -> Option<&NodeError> {
        self.trouble.as_ref()
    }

    /// A job has taken back the window's history from the fork on.
    pub fn note_followed(&mut self) {
        (self.fork, self.archive, self.routine_search) = (None, None, None);
    }

    /// A new block has followed the stream's last one, so there is no fork.
    pub fn note_linked_block(&mut self) {
        self.trouble = None;
    }

    /// Takes a report, and starts a search if one is due.
    pub async fn hear(
        &mut self,
        report: NodeReport,
        writer: &mut StreamWriter<'_>,
        reads_new_blocks: bool,
    ) -> Result<(), Error> {
        let had_answer = matches!(self.report, Some(Ok(_)));
        let (published, ids) = (writer.published(), writer.state().ids());
        // While the node has all that the stream holds, nobody else is asked.
        self.elsewhere = match writer.task.feed.first() > published.lowest_block() {
            true => writer.task.background.jobs.offered(),
            false => Offered { is_complete: true, ..Offered::default() },
        };
        let Ok(node) = *self.report.insert(report) else { return Ok(()) };
        Error::check_chain(published.chain_id, node.chain_id)?;

        // A fork that adds a block shows when that block does not link. One that adds none shows only here.
        let agrees = ids.get(node.tip) == Some(ShortId::from(node.tip_id));
        let next_block_will_tell = had_answer && reads_new_blocks && node.tip >= ids.next();
        let compared = Some((node, ids.last()));
        self.trouble.take_if(|_| agrees && self.fork.is_none());
        let is_window_due = (self.fork.is_some() || !(agrees || next_block_will_tell))
            && (self.compared != compared || self.trouble.is_some());
        let is_archive_due = writer.task.archive.is_some()
            && published.archive.as_ref().is_some_and(|archive| archive.top().is_some())
            && (self.archive_suspect.is_some()
                || self.current_archive(published).is_none_or(|it| it.due_again <= Instant::now()));

        if is_window_due && !had_answer {
            // A raise that was made for a fork while nobody listened must not be accepted before that is known.
            self.compared = compared;
            self.search_now(None, false, writer).await?;
        } else if (is_window_due || is_archive_due) && self.routine_search.is_none() {
            self.compared = compared;
            let suspect = self.archive_suspect.take();
            let search =
                self.search(suspect, is_archive_due, writer).await?.run().in_current_span();
            let search = writer.task.background.runtime.spawn(search);
            self.routine_search = Some(AbortOnDropHandle::new(search));
        }
        Ok(())
    }

    /// Waits for the end of the routine search, if one runs. Cancel safe.
    pub async fn searched(&mut self) -> Option<Result<ForkFindings, Error>> {
        let found = self.routine_search.as_mut()?.await;
        self.routine_search = None;
        Some(found.unwrap_or(Err(Error::Panicked)))
    }

    /// Takes a routine search's findings. A fork that is news is searched for again, in the present state.
    pub async fn confirm(
        &mut self,
        found: Result<ForkFindings, Error>,
        writer: &mut StreamWriter<'_>,
    ) -> Result<(), Error> {
        let Ok(ForkFindings { window, archive, .. }) = &found else {
            return self.note(found, writer);
        };
        let place = |fork: Fork| (fork.height, fork.depth);
        let news = |found: Option<Fork>, known: Option<Fork>| {
            found.filter(|found| Some(place(*found)) != known.map(place))
        };
        let archived = archive.iter().flatten().find_map(|comparison| comparison.fork());
        let archived = news(archived, self.archive_comparison(writer.published()).fork());
        match archived.or(news(*window, self.fork)) {
            Some(fork) => self.search_now(Some(fork.height), archived.is_some(), writer).await,
            None => self.note(found, writer),
        }
    }

    /// The node has sent another block for this height than the one that is published.
    pub async fn diverged_at(
        &mut self,
        height: Height,
        writer: &mut StreamWriter<'_>,
    ) -> Result<(), Error> {
        // Only the first time, since it costs the other streams their buffered blocks.
        if self.trouble.is_none() {
            writer.task.forget_blocks();
        }
        self.compared = None;
        self.search_now(Some(height), false, writer).await?;
        if self.fork.is_none() {
            if height < writer.task.feed.first() {
                self.trouble.get_or_insert(NodeError::failed(format!(
                    "another source's block {height} is not the one that was published, and the node has pruned it. \
                     Only a place in HISTORY_URL, or a node that has it, can say which is right"
                )));
            }
            sleep(PAUSE_AFTER_CONTRADICTION).await;
        }
        Ok(())
    }

    async fn search_now(
        &mut self,
        suspect: Option<Height>,
        is_archive_due: bool,
        writer: &mut StreamWriter<'_>,
    ) -> Result<(), Error> {
        self.routine_search = None;
        let search = self.search(suspect, is_archive_due, writer).await?;
        self.note(search.run().await, writer)
    }

    /// A search of the present state, which also looks at each fork that is known.
    async fn search(
        &self,
        suspect: Option<Height>,
        is_archive_due: bool,
        writer: &mut StreamWriter<'_>,
    ) -> Result<ForkSearch, Error> {
        writer.journal.flush().await?;
        let (task, published) = (writer.task, writer.published());
        let archived = self.archive_comparison(published).fork();
        let known = self.fork.into_iter().chain(archived).map(|fork| fork.height).chain(suspect);
        let noted =
            published.archive.iter().flat_map(|it| it.deep_fork.iter().chain(&it.seams)).copied();
        Ok(ForkSearch {
            feed: task.feed.clone(),
            state: writer.state().clone(),
            reader: writer.journal.reader(),
            archive: task.archive.as_ref().map(|access| access.archive.clone()),
            lowest_sign: known.clone().min(),
            suspects: known.chain(noted).collect(),
            includes_archive: is_archive_due || archived.is_some(),
        })
    }

    fn note(
        &mut self,
        found: Result<ForkFindings, Error>,
        writer: &StreamWriter<'_>,
    ) -> Result<(), Error> {
        let task = writer.task;
        let ForkFindings { history, mut window, archive } = match found {
            Err(Error::Node(error)) => {
                if self.trouble.is_none() {
                    warn!("cannot compare the stream's history with the node's: {error}");
                }
                self.trouble = Some(error);
                return Ok(());
            }
            found => found?,
        };
        if window.map(|found| found.height) != self.fork.map(|known| known.height) {
            task.forget_blocks();
        } else if let (Some(found), Some(known), Some(Err(_))) = (&mut window, self.fork, &archive)
        {
            // A store that fails must not make a deep fork look shallow.
            (found.lowest, found.depth) = (known.lowest, known.depth);
        }
        (self.fork, self.trouble) = (window, None);
        if let Some(compared) = archive {
            let problem = compared.as_ref().err().map(ToString::to_string);
            task.status.show_archive_problem(Part::ForkSearch, problem);
            let comparison = compared.unwrap_or_default();
            let leases = if comparison == Comparison::Same { TUNING.leases_per_search } else { 1 };
            let due_again = Instant::now() + task.policy.lease_lifetime * leases;
            self.archive = Some(ArchiveComparison { comparison, history, due_again });
        }
        Ok(())
    }
}
