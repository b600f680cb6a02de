//! Keeps a session reading exactly what its plan needs.

use std::pin::pin;

use futures::StreamExt;
use tracing::info;

use super::StreamWriter;
use super::input::{Input, Piece};
use super::turns::{Turns, or_never};
use crate::chain::NodeError;
use crate::layout::{LastPublished, Phase};
use crate::republisher::Error;
use crate::republisher::fork::Fork;
use crate::republisher::plan::Action;
use crate::values::{Height, HeightRange};

/// A session's three inputs: new blocks, the job in hand, and the proof that a source serves a range.
///
/// An input reads ahead, so what it holds is good only while the job and the fork stay as they were
/// when it was made. [`Inputs::set_for`] sees to that, and no other code has to remember it.
#[derive(Default)]
pub(super) struct Inputs {
    new_blocks: Option<Input>,
    job: Option<Input>,
    proof: Option<Input>,
    made_for: Situation,
    /// The consecutive heights that the proof has read.
    proved: Option<HeightRange>,
    /// The new blocks that have been read meanwhile. They need no proof, or it would have to catch up with the chain.
    read_beside: Option<HeightRange>,
    /// The height that the proof reads next.
    proof_next: Height,
    turns: Turns,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Situation {
    changelog: u64,
    /// The job's pass, phase and range.
    job: Option<(u64, Phase, HeightRange)>,
    fork: Option<Height>,
    /// It jumps only when blocks are given up.
    next_block: Height,
}

impl Situation {
    fn of(published: &LastPublished, fork: Option<Fork>) -> Self {
        Self {
            changelog: published.changelog,
            job: published.republish.as_ref().map(|job| (job.pass, job.phase, job.work.range())),
            fork: fork.map(|fork| fork.height),
            next_block: published.next_block(),
        }
    }
}

impl Inputs {
    /// The inputs take turns, so that neither catching up nor a long job starves the other. Cancel safe.
    pub async fn next(&mut self) -> Result<Piece, Error> {
        let [new_blocks, job, proof] = [&mut self.new_blocks, &mut self.job, &mut self.proof]
            .map(|input| or_never(async { input.as_mut()?.pieces.next().await }));
        let piece = self.turns.next([pin!(new_blocks), pin!(job), pin!(proof)]).await?;
        match &piece {
            Piece::NewBlock(block) => {
                let height = block.link.height;
                self.made_for.next_block = height + 1;
                let from = self.read_beside.filter(|read| read.to + 1 == height).map(|it| it.from);
                self.read_beside =
                    self.proof.as_ref().map(|_| HeightRange::new(from.unwrap_or(height), height));
            }
            // It has read all that it was asked for, and new blocks have extended what is left.
            Piece::JobBlocks(batch) if batch.is_empty() => self.job = None,
            Piece::Proved(height) => {
                let from = self.proved.map_or(*height, |proved| proved.from);
                (self.proved, self.proof_next) =
                    (Some(HeightRange::new(from, *height)), height + 1);
            }
            _ => {}
        }
        Ok(piece)
    }

    /// What was proved before the fork was found, or moved, may be of another history.
    pub fn proved(&self, fork: Option<Fork>) -> Option<HeightRange> {
        let proved = self.proved.filter(|_| self.made_for.fork == fork.map(|fork| fork.height))?;
        let beside = self.read_beside.filter(|beside| beside.from <= proved.to + 1);
        Some(HeightRange::new(proved.from, beside.map_or(proved.to, |it| it.to.max(proved.to))))
    }

    /// The fork has become a job, for which what was proved still holds.
    pub fn note_followed(&mut self, fork: Fork) {
        self.proved = self.proved(Some(fork));
        self.made_for.fork = None;
    }

    /// The height that a proof has reached, while one runs.
    pub fn proving_at(&self) -> Option<Height> {
        self.proof.as_ref().map(|_| self.proof_next)
    }

    pub fn reads_new_blocks(&self) -> bool {
        self.new_blocks.is_some()
    }

    /// Why the node does not give one of them its blocks.
    pub fn trouble(&self) -> Option<NodeError> {
        [&self.new_blocks, &self.job, &self.proof].into_iter().flatten().find_map(Input::trouble)
    }

    pub async fn set_for(
        &mut self,
        action: &Action,
        fork: Option<Fork>,
        writer: &mut StreamWriter<'_>,
    ) -> Result<(), Error> {
        let published = writer.published();
        let situation = Situation::of(published, fork);
        if situation.fork != self.made_for.fork {
            (self.proof, self.proved, self.read_beside) = (None, None, None);
        }
        if std::mem::replace(&mut self.made_for, situation) != situation {
            (self.new_blocks, self.job) = (None, None);
        }

        let (job, last) = (published.republish.as_ref(), published.block_number.unwrap_or(0));
        let wants_new_blocks = writer.task.policy.is_publisher
            && fork.is_none()
            && writer.state().ids().next() == published.next_block()
            && !job.is_some_and(|job| job.work.holds_new_blocks(last));
        let is_withdrawing = job.is_some_and(|job| job.phase == Phase::Withdrawing);
        let below_fork = fork.map_or(last, |fork| last.min(fork.height.saturating_sub(1)));
        let job_heights =
            job.filter(|_| *action == Action::CarryOn).map(|job| match is_withdrawing {
                true => job.work.withdrawn(last),
                false => job.work.remaining(below_fork),
            });

        self.new_blocks.take_if(|_| !wants_new_blocks);
        self.job.take_if(|_| job_heights.is_none());
        // A new input reads what is stored, which must include this session's own writes.
        if wants_new_blocks && self.new_blocks.is_none() {
            writer.journal.flush().await?;
            self.new_blocks = Some(Input::new_blocks(writer));
        }
        if let Some(heights) = job_heights.filter(|_| self.job.is_none()) {
            writer.journal.flush().await?;
            let input = if is_withdrawing { Input::stored_keys } else { Input::job_blocks };
            self.job = Some(input(writer, heights));
        }
        match action {
            Action::Prove(wanted) => self.prove(*wanted, fork, writer),
            // A proof holds only for the withdrawal that it was made for.
            _ => {
                self.proved = self.proved(fork).filter(|_| is_withdrawing);
                (self.proof, self.read_beside) = (None, None);
            }
        }
        Ok(())
    }

    fn prove(&mut self, wanted: HeightRange, fork: Option<Fork>, writer: &StreamWriter<'_>) {
        self.proved.take_if(|proved| !proved.contains(wanted.from));
        let next = self.proved.map_or(wanted.from, |proved| proved.to + 1);
        if self.proving_at() != Some(next) {
            info!("reading {wanted} before anything is removed");
            let (task, job) = (writer.task, writer.published().running_job());
            let feed = match job {
                _ if fork.is_some() => &task.feed,
                Some(job) => task.feed_for(&job.work),
                None => &task.background.jobs,
            };
            (self.proof, self.proof_next) = (Some(Input::proof(task.stream, feed, next)), next);
        }
    }
}
