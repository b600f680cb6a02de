//! Where a stream's task leaves its status. It is timed here, so that a task which hangs shows as stuck too.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::warn;

use super::ErrorCause;
use super::archiver::Part;
use crate::layout::{Activity, Cause, JobProgress, OwnerStatus};
use crate::util::text;
use crate::values::{Height, HeightRange};

/// The time left of the archive and of catching up is worked out from the pace of about this long.
const PACE_MEMORY: Duration = Duration::from_secs(600);

/// Something that a stream's task or its audit has done, for the metrics.
#[derive(Clone, Copy, Debug)]
pub enum Measurement {
    Written {
        records: u64,
        bytes: u64,
    },
    Removed {
        records: u64,
    },
    Reorg,
    FinishedJob(Cause),
    /// From a new block's records being made to its checkpoint, at the tip.
    Latency(Duration),
    Audited {
        blocks: u64,
        faults: u64,
    },
    Error(ErrorCause),
}

/// Shared by a stream's task, which updates it, and by its lease and the HTTP endpoints, which read it.
#[derive(Clone)]
pub struct StatusHandle {
    timed: Arc<Mutex<Timed>>,
    stuck_after: Duration,
    meter: Arc<dyn Fn(Measurement) + Send + Sync>,
}

struct Timed {
    status: OwnerStatus,
    is_env_file_usable: bool,
    moved_at: Instant,
    /// When the job's stage was first seen, and the blocks that it had done by then.
    stage_began: (Instant, u64),
    archive_problems: BTreeMap<Part, String>,
    /// Since when the archive has had blocks to read, and how many it has read since.
    archive_pace: Option<(Instant, u64)>,
    /// Since when the stream has been catching up, and its lag then.
    lag_began: Option<(Instant, u32)>,
}

impl Default for StatusHandle {
    fn default() -> Self {
        Self::new(Duration::MAX, |_| {})
    }
}

impl StatusHandle {
    pub fn new(stuck_after: Duration, meter: impl Fn(Measurement) + Send + Sync + 'static) -> Self {
        let now = Instant::now();
        let timed = Timed {
            status: OwnerStatus::default(),
            is_env_file_usable: true,
            moved_at: now,
            stage_began: (now, 0),
            archive_problems: BTreeMap::new(),
            archive_pace: None,
            lag_began: None,
        };
        Self { timed: Arc::new(Mutex::new(timed)), stuck_after, meter: Arc::new(meter) }
    }

    pub fn get(&self) -> OwnerStatus {
        let timed = self.timed.lock();
        let (mut status, still_for) = (timed.status.clone(), timed.moved_at.elapsed());
        if !timed.is_env_file_usable {
            status.notices.push(OwnerStatus::BROKEN_ENV_FILE.into());
        }
        if still_for >= self.stuck_after && status.activity != Activity::Standby {
            status.stuck_seconds = Some(still_for.as_secs());
            let (what, how_long) = (
                if status.job.is_some() { "the job" } else { "the stream" },
                text::duration(still_for.as_secs()),
            );
            status.problem.get_or_insert_with(|| match status.activity {
                Activity::Live => format!("the node answers, but has made no block for {how_long}"),
                _ => format!("{what} has not moved for {how_long}"),
            });
        } else if let Some(job) = &mut status.job {
            let (began_at, done_then) = timed.stage_began;
            let pace = (began_at, job.blocks_done.saturating_sub(done_then));
            job.seconds_left = seconds_for(job.steps_left(), pace);
        }
        if let Some(((began_at, lag_then), lag)) = timed.lag_began.zip(status.lag_blocks()) {
            let gained = lag_then.saturating_sub(lag);
            status.seconds_to_tip = seconds_for(lag.into(), (began_at, gained.into()));
        }
        if let Some((archive, pace)) = status.archive.as_mut().zip(timed.archive_pace) {
            archive.seconds_left = seconds_for(archive.blocks_left(), pace);
        }
        status
    }

    pub fn update(&self, change: impl FnOnce(&mut OwnerStatus)) {
        let stage = |job: &JobProgress| (job.from, job.to, job.stage);
        // While there is a job, new blocks must not hide that it stands still.
        let position = |status: &OwnerStatus| match &status.job {
            Some(job) => (Some(job.stage), job.blocks_done),
            None => (None, status.block_number.map_or(0, |height| u64::from(height) + 1)),
        };
        let timed = &mut *self.timed.lock();
        let before =
            (position(&timed.status), timed.status.job.as_ref().map(stage), timed.status.activity);
        let job_blocks = timed.status.archive.as_ref().map(|archive| archive.job_blocks);
        change(&mut timed.status);
        if let Some(archive) = &mut timed.status.archive {
            archive.job_reached.take_if(|_| Some(archive.job_blocks) != job_blocks);
        }
        let lag =
            timed.status.lag_blocks().filter(|_| timed.status.activity == Activity::CatchingUp);
        timed.lag_began = lag.map(|lag| match timed.lag_began {
            Some((since, then)) if since.elapsed() > PACE_MEMORY => {
                (since + since.elapsed() / 2, then.midpoint(lag))
            }
            began => began.unwrap_or((Instant::now(), lag)),
        });
        if position(&timed.status) != before.0 || before.2 == Activity::Standby {
            timed.moved_at = Instant::now();
        }
        if let Some(job) = timed.status.job.as_ref().filter(|job| Some(stage(job)) != before.1) {
            timed.stage_began = (Instant::now(), job.blocks_done);
        }
        let has_work = timed.status.archive.as_ref().is_some_and(|it| it.blocks_left() > 0);
        timed.archive_pace = has_work.then(|| timed.archive_pace.unwrap_or((Instant::now(), 0)));
    }

    /// Notes one part's problem, or that it has none. A problem is logged when it begins.
    pub(super) fn show_archive_problem(&self, part: Part, problem: Option<String>) {
        let Timed { status, archive_problems: problems, .. } = &mut *self.timed.lock();
        match problem {
            Some(problem) => {
                if problems.insert(part, problem.clone()).is_none() {
                    warn!("{problem}; the archive waits");
                }
            }
            None => drop(problems.remove(&part)),
        }
        status.archive.get_or_insert_default().problem = problems.values().next().cloned();
    }

    /// The archive has read a block from the node.
    pub(super) fn count_archive_block(&self, part: Part, height: Height) {
        let Timed { status, archive_pace, .. } = &mut *self.timed.lock();
        if let Some(archive) =
            status.archive.as_mut().filter(|it| it.job_blocks > 0 && part == Part::Filler)
        {
            archive.job_reached = archive.job_reached.max(Some(height));
        }
        if let Some((since, blocks)) = archive_pace {
            *blocks += 1;
            if since.elapsed() > PACE_MEMORY {
                (*since, *blocks) = (*since + since.elapsed() / 2, blocks.div_ceil(2));
            }
        }
    }

    /// A job has made these heights right. If it has not, the audit finds the faults again.
    pub(super) fn forget_audit_faults_within(&self, heights: HeightRange) {
        self.timed.lock().status.audit.last_faults.take_if(|faults| heights.covers(*faults));
    }

    pub fn note_env_file(&self, is_usable: bool) {
        self.timed.lock().is_env_file_usable = is_usable;
    }

    pub fn measure(&self, measurement: Measurement) {
        (self.meter)(measurement);
    }
}

/// How long some blocks will take, if `done` others have taken the time since `began_at`.
fn seconds_for(blocks: u64, (began_at, done): (Instant, u64)) -> Option<u64> {
    (done > 0)
        .then(|| (began_at.elapsed().as_secs_f64() / done as f64 * blocks as f64).ceil() as u64)
}
