//! Runs the archive's part of a job, a file at a time. Heights that it does not hold yet are left to the backfill.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tracing::info;

use super::commit::swap_in;
use super::node_blocks::NodeBlocks;
use super::rewrite::History;
use super::{Archiver, Duty, IDLE_PAUSE, Step};
use crate::archive::NewFile;
use crate::layout::{Cause, DataFile, Job, Strategy};
use crate::republisher::{Comparer, Error};
use crate::state::{ArchiveChange, Rewritten, StreamState};
use crate::values::{Height, HeightRange, LAST_HEIGHT, Ranges};

/// A `put` swaps all its files in one commit, unless the first has waited this long: a restart would lose them.
const MAX_UNCOMMITTED_TIME: Duration = Duration::from_secs(600);
/// With nothing to swap, it notes its progress this often.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

/// What the node is read for.
#[derive(PartialEq)]
enum Next {
    Job { id: String, pass: u64 },
    Backfill { start: Height },
    Nothing,
}

impl Archiver {
    /// What is withdrawn comes first, since consumers wait for it.
    fn next_job<'a>(&self, state: &'a StreamState) -> Option<&'a Job> {
        let release = self.task.policy.release.to_string();
        let own = state.published().archive_jobs().iter().filter(|job| job.release == release);
        own.min_by_key(|job| {
            (
                !job.work.is_required,
                job.work.strategy == Strategy::Put,
                job.work.is_required.then_some(job.work.next_block),
            )
        })
    }

    fn next(&self, state: &StreamState) -> Next {
        let published = state.published();
        match self.next_job(state) {
            Some(job) => Next::Job { id: job.id.clone(), pass: job.pass },
            None if self.task.policy.is_publisher && published.archive_gaps().count() > 0 => {
                Next::Backfill { start: published.lowest_block() }
            }
            None => Next::Nothing,
        }
    }

    /// Works on what comes first, until something else does.
    pub(super) async fn fill(&self) -> Step {
        let (state, mut states) = (self.state(), self.states.clone());
        let next = self.next(&state);
        let gap = state.published().archive_gaps().as_slice().first().copied();
        let work = async {
            match (self.next_job(&state), gap) {
                (Some(job), _) => self.run_job(job).await,
                (None, Some(gap)) if next != Next::Nothing => self.backfill(gap).await,
                _ => {
                    *self.pace.lock() = (Instant::now() + IDLE_PAUSE, 0);
                    self.idle(&state).await?;
                    self.pace.lock().0 = Instant::now();
                    Ok(())
                }
            }
        };
        let show_time_left = async {
            loop {
                self.show_time_left();
                sleep(IDLE_PAUSE).await;
            }
        };
        tokio::select! {
            biased;
            done = work => done,
            true = async { states.wait_for(|state| self.next(state) != next).await.is_ok() } => Ok(()),
            never = show_time_left => never,
        }
    }

    async fn run_job(&self, job: &Job) -> Step {
        let (left, catalog) = (job.work.remaining(LAST_HEIGHT), self.current().await?.2);
        info!("{} over the archive's {left}", job.work.strategy);
        let mut blocks = NodeBlocks::up_to(self, Duty::Fill, left.to);
        let (mut swaps, mut outcome) = (Vec::new(), Rewritten::default());
        let mut commit_due = Instant::now() + PROGRESS_INTERVAL;
        let files = catalog.touching(left);
        for (at, file) in files.iter().enumerate() {
            let Some(heights) = file.heights().overlap(left) else { continue };
            let is_last = at + 1 == files.len();
            if job.work.strategy == Strategy::Delete {
                let history =
                    if job.work.cause == Cause::Reorg { History::New } else { History::Same };
                let (new, outcome) =
                    self.rewrite(file, &Ranges::of(heights), &mut blocks, history).await?;
                if is_last {
                    blocks.check_followed(heights.to).await?;
                }
                self.pass(
                    job,
                    if is_last { left.to } else { heights.to },
                    vec![(file, new)],
                    outcome,
                )
                .await?;
                continue;
            }
            let changed = self.compare(file, heights, &mut blocks, &mut outcome).await?;
            if let Some(hull) = changed.hull() {
                let mut again = NodeBlocks::up_to(self, Duty::Fill, hull.to);
                if swaps.is_empty() {
                    commit_due = Instant::now() + MAX_UNCOMMITTED_TIME;
                }
                swaps
                    .push((file, self.rewrite(file, &changed, &mut again, History::Same).await?.0));
                changed.as_slice().iter().for_each(|changed| outcome.changed.add(*changed));
            }
            if is_last || Instant::now() >= commit_due {
                let passed_to = if is_last { left.to } else { heights.to };
                self.pass(job, passed_to, std::mem::take(&mut swaps), std::mem::take(&mut outcome))
                    .await?;
                commit_due = Instant::now() + PROGRESS_INTERVAL;
            }
        }
        if files.is_empty() {
            self.pass(job, left.to, swaps, outcome).await?;
        }
        Ok(())
    }

    /// The heights at which a file differs from the node. Their records are counted into `outcome`.
    async fn compare(
        &self,
        file: &DataFile,
        heights: HeightRange,
        blocks: &mut NodeBlocks<'_>,
        outcome: &mut Rewritten,
    ) -> Step<Ranges> {
        let comparer = Comparer::new(self.task.stream, self.task.store.clone());
        let (mut stored, mut changed) = (self.archive.open(file).await?, Ranges::default());
        for height in heights.from..=heights.to {
            let block = blocks.at(height).await?;
            if stored.id(height).is_some_and(|id| id != block.id.into()) {
                return Err(Error::Diverged(height).into());
            }
            let mut difference = comparer
                .archived_difference(&block, stored.records(height).await?.into_iter().collect())
                .await?;
            difference.renew(self.task.stream.revision);
            if !difference.is_empty() {
                changed.add(HeightRange::single(height));
                outcome.written += difference.puts.len() as u64;
                outcome.removed += difference.strays.len() as u64;
            }
            tokio::task::yield_now().await;
        }
        Ok(changed)
    }

    async fn pass(
        &self,
        job: &Job,
        to: Height,
        swaps: Vec<(&DataFile, NewFile)>,
        outcome: Rewritten,
    ) -> Step {
        let (id, pass, next_block) = (job.id.clone(), job.pass, to + 1);
        let change = |contents| ArchiveChange::PassJob { id, pass, next_block, contents, rewritten: outcome };
        if to == job.work.to {
            // The commit ends the job, and with it this step.
            self.task.status.update(|status| {
                status.audit.last_faults.take_if(|faults| job.work.range().covers(*faults));
            });
        }
        if swaps.is_empty() {
            return self.propose(change(None)).await;
        }
        let swap = |catalog: &mut _| {
            swaps.iter().all(|(old, new)| swap_in(catalog, std::slice::from_ref(old), new))
        };
        self.commit(swap, |contents| change(Some(contents))).await
    }
}
