//! One unbroken spell of owning a stream. Any error ends it, and the next one starts from what is stored.

mod archive_link;
mod blocks;
mod bucket_watch;
mod input;
mod inputs;
mod jobs;
mod node_watch;
mod open;
mod retention;
mod status;
mod turns;
mod writer;

use std::pin::pin;
use std::sync::Arc;

use futures::FutureExt;
use tokio::time::sleep_until;
use tracing::{error, info, warn};

use self::archive_link::ArchiveLink;
use self::bucket_watch::BucketWatch;
use self::input::Piece;
use self::inputs::Inputs;
use self::node_watch::NodeWatch;
use self::retention::Retention;
use self::turns::{Turns, or_never};
use self::writer::StreamWriter;
use super::archiver::{Proposal, Request};
use super::fork::{Fork, ForkFindings};
use super::plan::{self, Action, Facts, Notice, Plan};
use super::{Error, RepublishSettings, Republisher};
use crate::chain::NodeReport;
use crate::layout::LastPublished;
use crate::state::Transition;
use crate::store::Lease;

/// What a session waits for.
enum Event {
    Stop,
    NewSettings,
    /// A commit is due, or else a look at the buckets.
    Timer,
    NodeReport(NodeReport),
    Searched(Result<ForkFindings, Error>),
    Proposal(Result<Proposal, Error>),
    Piece(Result<Piece, Error>),
}

/// The loop of a stream's owner: wait for an event, hand it to the part that it is for, and ask the
/// planner what follows. Only this loop changes the state. The sources of events take turns.
pub(super) struct Session<'a> {
    task: &'a Republisher,
    settings: RepublishSettings,
    writer: StreamWriter<'a>,
    inputs: Inputs,
    node: NodeWatch,
    buckets: BucketWatch,
    retention: Retention,
    archive: Option<ArchiveLink>,
    /// The plan in force, whose action is to carry on, to prove or to halt.
    plan: Plan,
}

impl<'a> Session<'a> {
    /// Returns `Ok` only after a stop, with everything committed.
    pub async fn run(
        task: &'a Republisher,
        lease: &Arc<Lease>,
        remembered: &'a mut Option<LastPublished>,
    ) -> Result<(), Error> {
        let Some(session) =
            task.stop.run_until_cancelled(Self::open(task, lease, remembered)).await
        else {
            return Ok(());
        };
        let mut session = session?;
        let ended = session.work().await;
        // What was written before a stop, or before a block that cannot be used, still counts.
        if session.writer.commit_due().is_some() && !matches!(ended, Err(Error::Store(_))) {
            session.writer.commit().await?;
        }
        ended
    }

    async fn open(
        task: &'a Republisher,
        lease: &Arc<Lease>,
        remembered: &'a mut Option<LastPublished>,
    ) -> Result<Self, Error> {
        let mut writer = StreamWriter::open(task, lease, remembered).await?;
        let buckets = BucketWatch::open(&writer).await?;
        let mut retention = Retention::from_now();
        retention.allow_for_replay(&writer).await?;
        let (inputs, node, plan) = Default::default();
        let settings = task.settings.borrow().clone();
        let keeps_archive = task.policy.is_publisher || writer.published().archive.is_some();
        let access = task.archive.as_ref().filter(|_| keeps_archive);
        let archive = access.map(|access| ArchiveLink::start(access, &mut writer));
        Ok(Self { task, settings, writer, inputs, node, buckets, retention, archive, plan })
    }

    async fn work(&mut self) -> Result<(), Error> {
        let (mut settings, mut reports) = (self.task.settings.clone(), self.task.feed.reports());
        settings.mark_changed();
        let mut turns = Turns::default();
        loop {
            self.follow_plan().await?;
            let needs_room = self.is_settled()
                && self.archive.as_mut().is_some_and(|archive| archive.needs_room(&self.writer));
            if needs_room && self.writer.commit_due().is_some() {
                // The archiver goes by commits.
                self.writer.commit().await?;
            }
            let commit_due = self.writer.commit_due().filter(|due| *due <= self.buckets.check_due);
            let is_free = self.is_settled() && self.writer.published().has_no_job();
            let link = self.archive.as_mut().filter(|_| is_free);
            let inputs = Some(&mut self.inputs).filter(|_| !needs_room);
            let event = turns
                .next([
                    pin!(self.task.stop.cancelled().map(|()| Event::Stop)),
                    pin!(or_never(async {
                        settings.changed().await.ok().map(|()| Event::NewSettings)
                    })),
                    pin!(
                        sleep_until(commit_due.unwrap_or(self.buckets.check_due))
                            .map(|()| Event::Timer)
                    ),
                    pin!(reports.next().map(Event::NodeReport)),
                    pin!(or_never(self.node.searched()).map(Event::Searched)),
                    pin!(or_never(async { Some(Event::Proposal(link?.next_proposal().await)) })),
                    pin!(or_never(async { Some(Event::Piece(inputs?.next().await)) })),
                ])
                .await;
            match event {
                Event::Stop => return Ok(()),
                Event::NewSettings => self.settings = settings.borrow_and_update().clone(),
                Event::Timer if commit_due.is_some() => self.writer.commit().await?,
                Event::Timer => self.look_after_buckets().await?,
                Event::NodeReport(report) => {
                    let reads_new_blocks = self.inputs.reads_new_blocks();
                    self.node.hear(report, &mut self.writer, reads_new_blocks).await?;
                }
                Event::Searched(found) => self.node.confirm(found, &mut self.writer).await?,
                Event::Proposal(proposal) => self.serve_archiver(proposal?).await?,
                Event::Piece(piece) => match self.take(piece).await {
                    Err(Error::Diverged(height)) => {
                        self.inputs = Inputs::default();
                        self.node.diverged_at(height, &mut self.writer).await?;
                    }
                    taken => taken?,
                },
            }
        }
    }

    async fn take(&mut self, piece: Result<Piece, Error>) -> Result<(), Error> {
        match piece? {
            Piece::NewBlock(difference) => {
                self.writer.publish_new_block(difference).await?;
                self.node.note_linked_block();
                Ok(())
            }
            Piece::JobBlocks(batch) => self.writer.publish_job_blocks(batch).await,
            Piece::Withdraw(keys) => self.writer.withdraw(&keys).await,
            Piece::Withdrawn => self.writer.apply_and_commit(Transition::EndWithdrawal).await,
            // The inputs have noted it.
            Piece::Proved(_) => Ok(()),
        }
    }

    /// Commits or refuses what the archiver asks for.
    async fn serve_archiver(
        &mut self,
        Proposal { request, answer }: Proposal,
    ) -> Result<(), Error> {
        // What the archiver has read counts only if the bucket has lost nothing meanwhile.
        self.buckets.check(&mut self.writer).await?;
        let mut is_granted = self.writer.published().has_no_job() && !answer.is_closed();
        match request {
            _ if !is_granted => {}
            Request::Change(change) => is_granted = self.writer.change_archive(change).await?,
            Request::Mend(work) => self.writer.apply_and_commit(Transition::Enqueue(work)).await?,
            Request::LookForFork(height) => {
                self.task.background.forget();
                self.node.archive_suspect = Some(height);
            }
            Request::NoteOrigin { heights, is_history } => {
                let note = Transition::NoteOrigin { heights, is_history };
                self.writer.apply_and_commit(note).await?;
            }
        }
        // The archiver may have moved on meanwhile.
        let _ = answer.send(is_granted);
        Ok(())
    }

    /// Whether blocks may expire. Those that a proof is reading, or that a fork takes back, must stay.
    fn is_settled(&self) -> bool {
        self.plan.action == Action::CarryOn && self.node.fork().is_none()
    }

    async fn look_after_buckets(&mut self) -> Result<(), Error> {
        self.buckets.check(&mut self.writer).await?;
        if self.is_settled() {
            self.retention.expire(&mut self.writer).await?;
        }
        self.buckets.schedule_next_check(self.task.stream.name);
        Ok(())
    }

    /// Carries out the planner's actions until it has only reading left, and sets the inputs for that.
    async fn follow_plan(&mut self) -> Result<(), Error> {
        loop {
            let Plan { action, notices } = plan::plan(Facts {
                stream: self.task.stream.name,
                policy: &self.task.policy,
                settings: &self.settings,
                published: self.writer.published(),
                node: self.node.heights(&self.task.feed),
                elsewhere: self.node.elsewhere(),
                next_lack: self.task.feed.lack_cause_at(self.writer.published().next_block()),
                proved: self.inputs.proved(self.node.fork()),
                fork: self.node.fork(),
                archive: self.node.archive_comparison(self.writer.published()),
                repair: self.buckets.repair.as_ref(),
                cancel: self.buckets.cancel.as_ref(),
            });
            self.log_notices(notices);
            match action {
                Action::Apply { transition, why } => self.apply(transition, why).await?,
                Action::BeginJob { work, takes_waiting, fork, why } => {
                    self.writer.begin_job(work, takes_waiting, fork, &why).await?;
                    fork.inspect(|fork| self.note_followed(*fork));
                }
                Action::WidenJob { work, fork } => {
                    self.writer.widen_job(work, Some(fork)).await?;
                    self.note_followed(fork);
                }
                Action::ChangeArchive(change) => drop(self.writer.change_archive(change).await?),
                Action::PauseJob => self.writer.pause_job().await?,
                Action::ResumeJob => self.writer.resume_job().await?,
                Action::FinishJob => {
                    // Its proof says nothing about the next job.
                    self.inputs = Inputs::default();
                    self.writer.finish_job().await?;
                }
                Action::CloseJob => {
                    self.retention.allow_for_replay(&self.writer).await?;
                    self.writer.apply_and_commit(Transition::CloseJob).await?;
                }
                Action::CarryOn | Action::Prove(_) | Action::Halt => {
                    self.inputs.set_for(&action, self.node.fork(), &mut self.writer).await?;
                    self.plan.action = action;
                    status::show(&self.writer, &self.node, &self.inputs, &self.plan);
                    return Ok(());
                }
            }
        }
    }

    fn note_followed(&mut self, fork: Fork) {
        self.node.note_followed();
        self.inputs.note_followed(fork);
    }

    async fn apply(&mut self, transition: Transition, why: Option<String>) -> Result<(), Error> {
        let (is_raise, gives_up) = (
            matches!(transition, Transition::Enqueue(_)),
            matches!(transition, Transition::GiveUpBelow(_)),
        );
        self.writer.apply(transition)?;
        // An empty stream stores nothing until its first block.
        if self.writer.published().serial > 0 {
            self.writer.commit().await?;
        }
        match why {
            Some(why) if is_raise => info!("accepted {why}"),
            Some(why) if gives_up => warn!("{why}"),
            Some(why) => info!("{why}"),
            None => {}
        }
        Ok(())
    }

    fn log_notices(&mut self, mut notices: Vec<Notice>) {
        // Until their first answers, the sources have only not been asked yet.
        let has_report = self.node.report().is_some() && self.node.elsewhere().is_complete;
        notices.retain(|notice| has_report || !matches!(notice, Notice::Pending { .. }));
        for notice in notices.iter().filter(|notice| !self.plan.notices.contains(notice)) {
            match notice {
                Notice::TooDeep { .. } => error!("{notice}"),
                _ => warn!("{notice}"),
            }
        }
        self.plan.notices = notices;
    }
}
