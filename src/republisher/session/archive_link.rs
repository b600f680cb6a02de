//! A session's end of its archiver: it commits what that proposes, and tells it of each commit.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, info};

use super::StreamWriter;
use crate::republisher::archiver::{self, ArchiveAccess, Message, Proposal, Request, SessionLink};
use crate::republisher::{Error, Measurement, Window};
use crate::state::{ArchiveChange, Transition};
use crate::values::Height;

/// A stream that is catching up waits no longer than this for its archive. Then the window grows.
const MAX_WAIT: Duration = Duration::from_secs(20);

pub(super) struct ArchiveLink {
    archiver: AbortOnDropHandle<Error>,
    messages: mpsc::UnboundedReceiver<Message>,
    pending: VecDeque<Proposal>,
    /// Until when new blocks may wait for room. `None` while the window is too large for another reason.
    waits_until: Option<Instant>,
}

impl ArchiveLink {
    pub fn start(access: &ArchiveAccess, writer: &mut StreamWriter<'_>) -> Self {
        let ((sender, messages), task) = (mpsc::unbounded_channel(), writer.task);
        let (archive, commits) = (access.archive.clone(), writer.watch_commits());
        let session = SessionLink { archive, commits, messages: sender };
        let archiver = archiver::run(task.clone(), access.grace, session).in_current_span();
        let archiver = AbortOnDropHandle::new(task.background.runtime.spawn(archiver));
        Self { archiver, messages, pending: VecDeque::new(), waits_until: None }
    }

    /// Waits for a message, and keeps a proposal for later. Returns the height at which the archiver suspects a
    /// fork, if that was the message. Fails if the archiver has ended. Cancel safe.
    pub async fn hear(link: Option<&mut Self>) -> Result<Option<Height>, Error> {
        let Some(link) = link else { return std::future::pending().await };
        match link.messages.recv().await {
            Some(Message::Proposal(proposal)) => link.pending.push_back(*proposal),
            Some(Message::Diverged(height)) => return Ok(Some(height)),
            None => return Err((&mut link.archiver).await.unwrap_or(Error::Panicked)),
        }
        Ok(None)
    }

    /// Commits or refuses one proposal, if one waits. The stream must have no job in hand, and no fork.
    pub async fn decide(&mut self, writer: &mut StreamWriter<'_>) -> Result<(), Error> {
        let Some(Proposal { request, answer }) = self.pending.pop_front() else { return Ok(()) };
        let is_committed = match request {
            _ if answer.is_closed() => false,
            Request::Mend(work) => {
                writer.apply_and_commit(Transition::Enqueue(work)).await.map(|()| true)?
            }
            Request::Change(change) => writer.change_archive(change).await?,
        };
        // The archiver may have moved on meanwhile.
        let _ = answer.send(is_committed);
        Ok(())
    }

    pub fn has_proposal(&self) -> bool {
        !self.pending.is_empty()
    }

    /// Whether a stream that is catching up is to wait, so that its window stays within twice the setting.
    /// At the tip nothing waits, and nothing does for an archive that is failing.
    pub fn needs_room(&mut self, writer: &StreamWriter<'_>) -> bool {
        let (task, now) = (writer.task, Instant::now());
        if task.policy.window.fullness(writer.state()) < Window::WAIT_AT {
            self.waits_until = Some(now + MAX_WAIT);
            return false;
        }
        let is_failing =
            || task.status.get().archive.is_some_and(|archive| archive.problem.is_some());
        self.waits_until.take_if(|until| *until < now || is_failing());
        self.waits_until.is_some()
            && writer.published().has_no_job()
            && writer.published().next_block() < task.feed.tip()
    }
}

impl StreamWriter<'_> {
    /// Returns whether the change was still current, and so is committed.
    pub async fn change_archive(&mut self, change: ArchiveChange) -> Result<bool, Error> {
        if !self.state().is_current(&change) {
            return Ok(false);
        }
        if let ArchiveChange::BeginReorg(heights) = &change {
            info!("the node's history differs from the archive's, so {heights} is archived again");
            self.task.status.measure(Measurement::Reorg);
            self.task.background.feed.forget();
        }
        if let ArchiveChange::Expire(read) = &change {
            self.journal.expire_below(read.heights.to + 1).await?;
        } else {
            let entry = self.journal.new_entry().await?;
            self.apply(Transition::Archive { change, entry })?;
        }
        self.commit().await?;
        if let Some(job) = &self.published().republish {
            let (number, range, written, removed) =
                (self.published().changelog, job.work.range(), job.written, job.removed);
            info!(
                "job {number}, of the archive's {range}: {written} records written, {removed} removed"
            );
            self.task.status.measure(Measurement::FinishedJob(job.work.cause));
        }
        Ok(true)
    }
}
