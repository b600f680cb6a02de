//! Asks the plan what to do, and sets the session's lanes to match.

use tracing::{error, info, warn};

use super::Session;
use crate::layout::{HeightRange, Phase};
use crate::republisher::Error;
use crate::republisher::lanes::{Lane, Sources};
use crate::republisher::plan::{self, Action, Facts, Notice, Plan};
use crate::values::Height;

impl Session<'_> {
    fn facts(&self) -> Facts<'_> {
        let node = self.node.as_ref().and_then(|report| report.as_ref().ok());
        Facts {
            stream: self.task.stream.name,
            release: &self.task.policy.release,
            max_reorg_depth: self.task.policy.max_reorg_depth,
            settings: &self.settings,
            obeys_counters: self.task.policy.follows_chain,
            published: self.published(),
            node: node.map(|node| HeightRange::new(node.first, self.task.feed.tip())),
            proved: self.proved,
            fork: self.fork,
            repair: self.repair.as_ref(),
            cancel: self.cancel.as_ref(),
        }
    }

    pub(super) fn sources(&self) -> Sources<'_> {
        Sources {
            stream: self.task.stream,
            feed: &self.task.feed,
            reader: self.journal.reader(),
            state: &self.journal.state,
        }
    }

    pub(super) async fn steer(&mut self) -> Result<(), Error> {
        let to_prove = loop {
            let Plan { action, notices } = plan::plan(self.facts());
            self.give_notice(notices);
            self.is_halted = action == Action::Halt;
            let to_prove = match action {
                Action::Adopt(counters) => {
                    self.journal.state.published.counters = counters;
                    if self.published().serial > 0 {
                        self.commit().await?;
                    }
                    continue;
                }
                Action::Accept { work, because } => {
                    self.journal.state.published.accepted = Some(work);
                    self.commit().await?;
                    info!("accepted {}", because.join(", and "));
                    continue;
                }
                Action::Start { work, fork, takes_accepted, because } => {
                    self.journal.state.published.accepted.take_if(|_| takes_accepted);
                    if let Some(fork) = fork {
                        self.rewind_to(fork).await?;
                    }
                    if let Some(job) = &mut self.journal.state.published.republish {
                        job.release = self.task.policy.release.to_string();
                    }
                    self.start_job(work, because).await?;
                    continue;
                }
                Action::DropAccepted(counters) => {
                    let published = &mut self.journal.state.published;
                    (published.counters, published.accepted) = (counters, None);
                    self.commit().await?;
                    info!("the raise is cancelled before its job has begun");
                    continue;
                }
                Action::CutShort(work) => {
                    self.cut_job_short(work).await?;
                    continue;
                }
                Action::Prove(heights) => Some(heights),
                Action::CarryOn | Action::Halt => None,
            };
            if !self.end_job_if_done().await? {
                break to_prove;
            }
        };
        self.must_steer = false;
        self.set_lanes(to_prove).await?;
        self.show_status();
        Ok(())
    }

    async fn end_job_if_done(&mut self) -> Result<bool, Error> {
        let published = self.published();
        let Some(job) = &published.republish else { return Ok(false) };
        let has_blocks_left =
            published.block_number.is_some_and(|last| job.work.remaining(last).len() > 0);
        match job.phase {
            Phase::Publishing if !has_blocks_left => self.finish_job(&job.work.clone()).await?,
            Phase::Finished => {
                self.close_job();
                self.allow_for_replay().await?;
                self.commit().await?;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    async fn set_lanes(&mut self, to_prove: Option<HeightRange>) -> Result<(), Error> {
        let published = self.published();
        let last = published.block_number.unwrap_or(0);
        let job = published.republish.as_ref();
        let wants_new_blocks = self.task.policy.follows_chain
            && self.fork.is_none()
            && self.journal.state.history.next() == published.next_block()
            && !job.is_some_and(|job| job.work.holds_new_blocks(last));
        let is_withdrawing = job.is_some_and(|job| job.phase == Phase::Withdrawing);
        let job_work = job
            .filter(|job| {
                self.fork.is_none()
                    && !(is_withdrawing && plan::unproved(self.facts(), &job.work).is_some())
            })
            .map(|job| job.work.clone());

        self.lanes.new_blocks.take_if(|_| !wants_new_blocks);
        self.lanes.job.take_if(|_| job_work.is_none());
        // A new lane reads what is stored, which must include this session's own writes.
        if wants_new_blocks && self.lanes.new_blocks.is_none() {
            self.journal.flush().await?;
            self.lanes.new_blocks = Some(Lane::new_blocks(self.sources()));
        }
        if let Some(work) = job_work.filter(|_| self.lanes.job.is_none()) {
            self.journal.flush().await?;
            self.lanes.job = Some(match is_withdrawing {
                true => Lane::stored_keys(self.sources(), work.withdrawn(last)),
                false => Lane::job_blocks(self.sources(), work.remaining(last)),
            });
        }

        let proof = self.lanes.proof.take();
        let Some(wanted) = to_prove else {
            self.proved.take_if(|_| !is_withdrawing);
            return Ok(());
        };
        self.proved.take_if(|proved| !proved.contains(wanted.from));
        let next = self.proved.map_or(wanted.from, |proved| proved.to + 1);
        let lane = match proof {
            Some((lane, left)) if left.from == next => lane,
            _ => {
                info!("reading {wanted} from the node before anything is removed");
                Lane::proof(self.sources(), next)
            }
        };
        self.lanes.proof = Some((lane, HeightRange::new(next, wanted.to)));
        Ok(())
    }

    pub(super) fn note_proved(&mut self, height: Height) {
        self.proved =
            Some(HeightRange::new(self.proved.map_or(height, |proved| proved.from), height));
        if let Some((_, left)) = &mut self.lanes.proof {
            left.from = height + 1;
            self.must_steer |= left.len() == 0;
        }
    }

    fn give_notice(&mut self, mut notices: Vec<Notice>) {
        // Until its first report, the node has only not been asked yet.
        notices.retain(|notice| self.node.is_some() || !matches!(notice, Notice::Pending { .. }));
        for notice in notices.iter().filter(|notice| !self.notices.contains(notice)) {
            match notice {
                Notice::TooDeep { .. } => error!("{notice}"),
                _ => warn!("{notice}"),
            }
        }
        self.notices = notices;
    }
}
