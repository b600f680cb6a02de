//! Writes old blocks into the archive: for its jobs, a file at a time, and else through the backfill.

use tokio::time::Instant;
use tracing::info;

use super::backfill::{Backfill, lack_of};
use super::committer::{Committer, swap_in};
use super::linked_blocks::{DutyFeed, LinkedBlocks, OldIds};
use super::{Attempt, Duty, NextRound, Part, TUNING};
use crate::archive::NewFile;
use crate::layout::{Catalog, Cause, DataFile, Job, Strategy};
use crate::republisher::plan::{Fill, next_fill};
use crate::republisher::{Comparer, Error, Policy};
use crate::state::{ArchiveChange, Rewritten};
use crate::values::{Height, HeightRange, LAST_HEIGHT, Ranges};

pub(super) struct Filler {
    pub jobs: DutyFeed,
    pub backfill: Backfill,
    pub committer: Committer,
    pub comparer: Comparer,
    pub policy: Policy,
}

/// What a job has done since its last commit.
#[derive(Default)]
struct Progress {
    /// Each old file, and the new one that takes its place.
    swaps: Vec<(DataFile, NewFile)>,
    rewritten: Rewritten,
}

impl Duty for Filler {
    const PART: Part = Part::Filler;

    /// Works on what the planner puts first, until it puts something else first.
    async fn round(&mut self) -> Attempt<NextRound> {
        let (session, policy) = (&self.jobs.session, &self.policy);
        let state = session.state();
        let Some(fill) = next_fill(policy, state.published()) else {
            return Ok(NextRound::AfterCommit);
        };
        let superseded = session.until(|state| {
            !next_fill(policy, state.published()).is_some_and(|first| first.continues(&fill))
        });
        let work = async {
            let done = match fill {
                Fill::Job(job) => self.run_job(job).await,
                Fill::Backfill { gap, .. } => self.backfill.run(gap).await,
            };
            if let Some(lack) = lack_of(&done).filter(|_| policy.is_publisher) {
                self.backfill.save_beside(lack).await?;
            }
            done
        };
        tokio::select! {
            // First, since work that is busy would leave it no turn.
            biased;
            () = superseded => {}
            done = work => done?,
        }
        Ok(NextRound::Now)
    }
}

impl Filler {
    /// Heights that the archive does not hold yet are left to the backfill.
    async fn run_job(&self, job: &Job) -> Attempt {
        let (left, catalog) =
            (job.work.remaining(LAST_HEIGHT), self.jobs.session.current().await?.1);
        info!("{} over the archive's {left}", job.work.strategy);
        let (mut blocks, mut progress) = (self.jobs.up_to(left.to), Progress::default());
        let mut commit_due = Instant::now() + TUNING.progress_interval;
        let mut files = catalog.touching(left).iter().peekable();
        while let Some(file) = files.next() {
            let Some(heights) = file.heights().overlap(left) else { continue };
            let is_last = files.peek().is_none();
            if job.work.strategy == Strategy::Delete {
                let ids = if job.work.cause == Cause::Reorg {
                    OldIds::MayDiffer
                } else {
                    OldIds::MustMatch
                };
                let (new, rewritten) = blocks.rewrite(file, &Ranges::of(heights), ids).await?;
                if is_last {
                    blocks.check_followed(heights.to).await?;
                }
                blocks.note_history().await?;
                // Consumers wait for these heights, so each file is committed at once.
                progress = Progress { swaps: vec![(file.clone(), new)], rewritten };
                commit_due = Instant::now();
            } else {
                let changed =
                    self.compare(file, heights, &mut blocks, &mut progress.rewritten).await?;
                if let Some(hull) = changed.hull() {
                    if progress.swaps.is_empty() {
                        commit_due = Instant::now() + TUNING.max_uncommitted_time;
                    }
                    let mut again = self.jobs.up_to(hull.to);
                    let (new, _) = again.rewrite(file, &changed, OldIds::MustMatch).await?;
                    again.note_history().await?;
                    progress.swaps.push((file.clone(), new));
                }
            }
            if !is_last && Instant::now() >= commit_due {
                self.commit_up_to(job, heights.to, std::mem::take(&mut progress)).await?;
                blocks.note_node().await?;
                commit_due = Instant::now() + TUNING.progress_interval;
            }
        }
        self.jobs.session.status.forget_audit_faults_within(job.work.range());
        // The job's last commit ends this round, so nothing can follow it.
        blocks.note_node().await?;
        self.commit_up_to(job, left.to, progress).await
    }

    /// The heights at which a file differs from the chain. They and their records are added to `rewritten`.
    async fn compare(
        &self,
        file: &DataFile,
        heights: HeightRange,
        blocks: &mut LinkedBlocks<'_>,
        rewritten: &mut Rewritten,
    ) -> Attempt<Ranges> {
        let store = &self.jobs.session.archive;
        let (mut stored, mut changed) = (store.open(file).await?, Ranges::default());
        for height in heights.from..=heights.to {
            let block = blocks.at(height).await?;
            if stored.id(height).is_some_and(|id| id != block.id.into()) {
                return Err(Error::Diverged(height).into());
            }
            let records = stored.records(height).await?.into_iter().collect();
            let mut difference = self.comparer.archived_difference(&block, records).await?;
            difference.renew(store.stream.revision);
            if !difference.is_empty() {
                changed.add(HeightRange::single(height));
                rewritten.changed.add(HeightRange::single(height));
                rewritten.written += difference.puts.len() as u64;
                rewritten.removed += difference.strays.len() as u64;
            }
            tokio::task::yield_now().await;
        }
        Ok(changed)
    }

    /// Commits that the job's heights up to `to` are right.
    async fn commit_up_to(&self, job: &Job, to: Height, progress: Progress) -> Attempt {
        let Progress { swaps, rewritten } = progress;
        let (id, pass, next_block) = (job.id.clone(), job.pass, to + 1);
        let change =
            move |contents| ArchiveChange::PassJob { id, pass, next_block, contents, rewritten };
        if swaps.is_empty() {
            return self.jobs.session.propose(change(None)).await;
        }
        let refilled = swaps
            .first()
            .and_then(|(old, _)| old.heights().overlap(job.work.remaining(LAST_HEIGHT)));
        let (refilled, end) = (refilled.filter(|_| job.work.withdraws()), job.work.to);
        let swap = move |catalog: &mut Catalog| {
            if let Some(refilled) = refilled {
                // A `delete` indexes each height anew, so the old parts of the index in its range are of no use.
                let left = HeightRange::new(refilled.from, end);
                let old = catalog.index.extract_if(.., |segment| left.covers(segment.heights));
                old.for_each(|segment| catalog.unindexed.add(segment.heights));
                catalog.unindexed.remove(refilled);
            }
            swaps.iter().all(|(old, new)| swap_in(catalog, std::slice::from_ref(old), new))
        };
        self.committer.commit(swap, |contents| change(Some(contents))).await
    }
}
