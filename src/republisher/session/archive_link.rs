//! A session's end of its archiver: it commits what that proposes, and tells it of each commit.

use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, info, warn};

use super::StreamWriter;
use crate::republisher::archiver::{self, ArchiveAccess, Proposal, SessionLink};
use crate::republisher::{Error, Measurement, Window};
use crate::state::{ArchiveChange, Transition};

/// A stream that is catching up waits no longer than this for its archive. Then the window grows.
const MAX_WAIT: Duration = Duration::from_secs(20);

pub(super) struct ArchiveLink {
    archiver: AbortOnDropHandle<Error>,
    proposals: mpsc::UnboundedReceiver<Proposal>,
    /// Until when new blocks may wait for room. `None` while the window is too large for another reason.
    waits_until: Option<Instant>,
}

impl ArchiveLink {
    pub fn start(access: &ArchiveAccess, writer: &mut StreamWriter<'_>) -> Self {
        let ((sender, proposals), task) = (mpsc::unbounded_channel(), writer.task);
        let session = SessionLink {
            archive: access.archive.clone(),
            commits: writer.watch_commits(),
            proposals: sender,
            status: task.status.clone(),
            lease_lifetime: task.policy.lease_lifetime,
        };
        let archiver = archiver::run(task.clone(), access.grace, session).in_current_span();
        let archiver = AbortOnDropHandle::new(task.background.runtime.spawn(archiver));
        Self { archiver, proposals, waits_until: None }
    }

    /// Fails if the archiver has ended. Cancel safe.
    pub async fn next_proposal(&mut self) -> Result<Proposal, Error> {
        match self.proposals.recv().await {
            Some(proposal) => Ok(proposal),
            None => Err((&mut self.archiver).await.unwrap_or(Error::Panicked)),
        }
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
            self.task.background.forget();
        }
        if let ArchiveChange::Skip { read, to } = &change {
            let next = read.heights.to + 1;
            warn!(
                "no source has block {next}, so the window goes on at {to}, and the archive takes the blocks between"
            );
        }
        if let ArchiveChange::Expire(read) = &change {
            self.journal.expire_below(read.heights.to + 1).await?;
        } else {
            let entry = self.journal.new_entry().await?;
            self.apply(Transition::Archive { change, entry })?;
        }
        self.commit().await?;
        self.report_finished_job();
        Ok(true)
    }
}
