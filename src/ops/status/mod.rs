//! A version's streams at a glance: what `fuelcast status`, `/status` and the page show.

mod archive;
mod changelog;
mod line;
mod remarks;

use std::time::Duration;

use futures::StreamExt;
use futures::future::{join_all, try_join_all};
use serde::Serialize;
use tokio::time::timeout;

use self::archive::ArchiveReport;
pub use self::changelog::{ChangelogSearch, NewestEntries};
pub use self::line::{HeightLine, Place, Span};
pub use self::remarks::Remark;
use crate::layout::{
    Activity, ApiVersion, Audit, Counters, Job, JobProgress, LastPublished, OwnerStatus,
    SourceShare, Stage, Strategy, VersionStatus, Work, control,
};
use crate::ops::verify::places;
use crate::reader::nats::NatsReader;
use crate::reader::{Registry, Result, StreamReader, stored, unless_gone};
use crate::republisher::StatusHandle;
use crate::store::to_json;
use crate::util::text::{self, printable};
use crate::values::{Height, HeightRange, Ranges};

/// How long a process that holds no lease is given to say why.
const ANSWER_WAIT: Duration = Duration::from_millis(500);

#[derive(Debug, Serialize)]
pub struct Report {
    pub version: ApiVersion,
    pub status: Option<VersionStatus>,
    pub sunset: Option<String>,
    /// Why this is only what one process last knew.
    pub problem: Option<String>,
    /// All that is wrong with the streams, each thing once.
    pub problems: Vec<Remark>,
    pub streams: Vec<StreamReport>,
}

#[derive(Debug, Serialize)]
pub struct StreamReport {
    pub stream: String,
    /// The owner's state; `stopped` without an owner.
    pub state: String,
    pub block_number: Option<Height>,
    /// The lowest height, in NATS or in the archive. Totals over the stream lack all that is below it.
    pub start: Option<Height>,
    pub first_block: Option<Height>,
    pub node_tip: Option<Height>,
    pub lag_blocks: Option<u32>,
    pub lag_seconds: Option<u64>,
    /// While it catches up: how long that will take.
    pub seconds_to_tip: Option<u64>,
    pub heights: HeightLine,
    pub owner: Option<String>,
    pub release: Option<String>,
    /// As last carried out in full.
    pub counters: Option<Counters>,
    /// The job in hand, or else the one that the archive works on.
    pub job: Option<JobProgress>,
    #[serde(skip)]
    job_id: Option<String>,
    /// The jobs that follow it, in order.
    pub waiting: Vec<WaitingJob>,
    pub stuck_seconds: Option<u64>,
    pub problem: Option<String>,
    pub notices: Vec<String>,
    /// Who serves the old blocks that it has yet to read.
    pub sources: Vec<SourceShare>,
    /// The heights whose fields that no hash covers are the word of a place in `HISTORY_URL`.
    pub from_history: Vec<HeightRange>,
    pub audit: Audit,
    /// The number of the newest changelog entry.
    pub changelog: u64,
    #[serde(skip)]
    generation: String,
    pub archive: Option<ArchiveReport>,
}

/// What is left of a job that is paused, or has not begun.
#[derive(Debug, Serialize)]
pub struct WaitingJob {
    pub strategy: Strategy,
    #[serde(flatten)]
    pub heights: HeightRange,
    /// Only one that has begun has an id.
    #[serde(skip)]
    pub id: Option<String>,
}

impl WaitingJob {
    fn of(work: &Work) -> Self {
        Self {
            strategy: work.strategy,
            heights: HeightRange::new(work.next_block, work.to),
            id: None,
        }
    }

    fn of_job(job: &Job) -> Self {
        Self { id: Some(job.id.clone()), ..Self::of(&job.work) }
    }
}

impl Report {
    pub async fn read(registry: &Registry, version: ApiVersion, streams: &[&str]) -> Result<Self> {
        let streams = streams.iter().map(|stream| async move {
            StreamReport::read(&registry.reader(version, stream)).await
        });
        let info = unless_gone(registry.get(version).await)?.and_then(|(_, info)| info);
        let streams = try_join_all(streams).await?;
        Ok(Self {
            version,
            status: info.as_ref().map(|info| info.status),
            sunset: info.and_then(|info| info.sunset),
            problem: None,
            problems: Remark::gather(&streams, StreamReport::problems),
            streams,
        })
    }

    pub fn of_process(
        version: ApiVersion,
        streams: Vec<(&str, OwnerStatus)>,
        problem: String,
    ) -> Self {
        let streams: Vec<_> = streams
            .into_iter()
            .map(|(name, status)| StreamReport::new(name, status, None, None))
            .collect();
        let problems = Remark::gather(&streams, StreamReport::problems);
        Self { version, status: None, sunset: None, problem: Some(problem), problems, streams }
    }

    pub fn problem_count(&self) -> usize {
        self.problems.len() + usize::from(self.problem.is_some())
    }

    pub fn title(&self) -> String {
        // A version stays `live` whatever happens to its streams, and the word would belie their problems.
        let count = self.problem_count();
        let status = self.status.filter(|status| count == 0 || *status != VersionStatus::Live);
        let parts = [
            Some(format!("API version {}", self.version)),
            status.map(|status| status.to_string()),
            self.sunset.as_deref().map(|day| format!("sunset {}", printable(day))),
            (count > 0).then(|| format!("{count} problem{}", if count == 1 { "" } else { "s" })),
        ];
        Vec::from_iter(parts.into_iter().flatten()).join(", ")
    }

    /// What the operator may have to act on, although nothing is wrong: raises that start no job, and the like.
    pub fn notices(&self) -> Vec<Remark> {
        Remark::gather(&self.streams, |stream| {
            let notices = stream.notices.iter().filter(|it| *it != OwnerStatus::BROKEN_ENV_FILE);
            notices.map(|notice| printable(notice)).collect()
        })
    }

    /// The streams' remarks that all of them have alike.
    pub fn common_remarks(&self) -> Vec<String> {
        let all = Remark::gather(&self.streams, StreamReport::remarks).into_iter();
        all.filter(|remark| remark.is_of_all).map(|remark| remark.message).collect()
    }

    pub fn scale(&self) -> Option<HeightRange> {
        HeightLine::scale(self.streams.iter().map(|stream| &stream.heights))
    }
}

/// Answers for the streams that fail, since those may be unable to store their status. Runs until it is dropped.
pub async fn answer_requests(
    registry: &Registry,
    version: ApiVersion,
    streams: &[(&str, StatusHandle)],
) {
    let (client, buckets) = (&registry.api.client, registry.buckets_of(version));
    let answer = async |(stream, status): &(&str, StatusHandle)| {
        let mut requests =
            client.subscribe(control::status_request(&buckets.data(stream))).await.ok()?;
        while let Some(request) = requests.next().await {
            let status = Some(status.get()).filter(|status| status.activity == Activity::Failing);
            let reply = request.reply.filter(|reply| control::is_safe_reply(reply));
            if let Some((reply, status)) = reply.zip(status) {
                client.publish(reply, to_json(&status).ok()?).await.ok()?;
            }
        }
        Some(())
    };
    join_all(streams.iter().map(answer)).await;
}

async fn ask_process(reader: &NatsReader) -> Option<OwnerStatus> {
    let asked = reader.api.client.request(control::status_request(reader.data.name()), "".into());
    serde_json::from_slice(&timeout(ANSWER_WAIT, asked).await.ok()?.ok()?.payload).ok()
}

impl StreamReport {
    async fn read(reader: &NatsReader) -> Result<Self> {
        let lease = stored::held_lease(reader).await?;
        let published = stored::checkpoint(reader).await?;
        let stopped = OwnerStatus { activity: Activity::Stopped, ..OwnerStatus::default() };
        let (owner, mut status) = match lease {
            Some(lease) => (lease.owner, lease.status),
            None => (None, ask_process(reader).await.unwrap_or(stopped)),
        };
        // The lease is up to a second older than the checkpoint.
        if let Some(published) = &published {
            status.node_tip =
                status.node_tip.map(|tip| tip.max(published.block_number.unwrap_or(0)));
            (status.block_number, status.block_time) =
                (published.block_number, published.block_time);
            let seconds_left = status.job.as_ref().and_then(|job| job.seconds_left);
            let checking = status.job.take().filter(|job| job.stage == Stage::Checking);
            let in_hand = JobProgress::in_hand(published);
            status.job = checking.or(in_hand.map(|job| JobProgress { seconds_left, ..job }));
        }
        Ok(Self::new(reader.stream(), status, owner, published))
    }

    fn new(
        stream: &str,
        status: OwnerStatus,
        owner: Option<String>,
        published: Option<LastPublished>,
    ) -> Self {
        // While its range is read from the node, the first that waits is shown as the job.
        let is_checked = status.job.is_some()
            && published.as_ref().is_some_and(|published| published.republish.is_none());
        let archive = ArchiveReport::new(status.archive.clone(), published.as_ref());
        let (job_id, job) = foremost_job(status.job.clone(), published.as_ref(), archive.as_ref());
        let is_live = status.activity == Activity::Live && status.stuck_seconds.is_none();
        let mut report = Self {
            stream: stream.to_owned(),
            state: match job {
                Some(_) if is_live => Activity::Republishing.to_string(),
                _ => status.state(),
            },
            block_number: status.block_number,
            start: published
                .as_ref()
                .filter(|_| status.block_number.is_some())
                .map(LastPublished::lowest_block),
            first_block: published.as_ref().map(|published| published.first_block),
            node_tip: status.node_tip,
            lag_blocks: status.lag_blocks(),
            lag_seconds: status.lag_seconds(),
            seconds_to_tip: status.seconds_to_tip,
            heights: HeightLine::default(),
            owner,
            counters: published.as_ref().map(|published| published.counters),
            changelog: published.as_ref().map_or(0, |published| published.changelog),
            waiting: published
                .iter()
                .flat_map(|published| published.queue.works())
                .skip(is_checked.into())
                .map(WaitingJob::of)
                .collect(),
            sources: status.sources,
            from_history: published
                .iter()
                .flat_map(|it| {
                    it.from_history.within(HeightRange::new(it.lowest_block(), it.next_block()))
                })
                .collect(),
            archive,
            release: published.as_ref().map(|published| published.release.clone()),
            generation: published.as_ref().map(|it| it.generation.clone()).unwrap_or_default(),
            job,
            job_id,
            stuck_seconds: status.stuck_seconds,
            problem: status.problem,
            notices: status.notices,
            audit: status.audit,
        };
        if let Some(published) = &published {
            let mut in_jobs = Ranges::default();
            let shown = report.job.iter().flat_map(JobProgress::heights_left).flatten();
            let others = report.other_archive_jobs().chain(&report.waiting);
            let others = others.filter_map(|job| job.heights.non_empty());
            shown.chain(others).for_each(|heights| in_jobs.add(heights));
            report.heights = HeightLine::new(published, report.node_tip, &in_jobs);
        }
        report
    }

    fn other_archive_jobs(&self) -> impl Iterator<Item = &WaitingJob> {
        self.archive.iter().flat_map(|it| &it.jobs).filter(|job| job.id != self.job_id)
    }

    pub const COLUMNS: [&str; 7] =
        ["stream", "state", "start", "height", "lag", "counters", "owner"];

    /// Its line of a table, in printable text.
    pub fn cells(&self) -> [String; 7] {
        let lag = self.lag_blocks.map(|blocks| match self.lag_seconds.filter(|_| blocks > 0) {
            Some(seconds) => format!("{blocks} ({})", text::duration(seconds)),
            None => blocks.to_string(),
        });
        let counters =
            self.counters.map(|counters| format!("all {}, own {}", counters.all, counters.stream));
        let height = self.block_number.map(|height| height.to_string());
        [
            Some(self.stream.clone()),
            Some(self.state.clone()),
            self.start.map(|height| height.to_string()),
            height,
            lag,
            counters,
            self.owner.clone(),
        ]
        .map(|cell| cell.map_or("-".into(), |cell| printable(&cell)))
    }

    /// What is wrong, in printable text.
    pub fn problems(&self) -> Vec<String> {
        let audit = self.audit.last_faults.map(|heights| {
            format!(
                "the audit has found faults, last at {heights}; `fuelcast verify {}` lists them",
                self.stream
            )
        });
        let stopped =
            (self.state == Activity::Stopped.to_string()).then(|| "no publisher runs".to_owned());
        let of_archive = self.archive.iter().flat_map(|archive| &archive.status.problem);
        let env_file = self.notices.iter().filter(|it| *it == OwnerStatus::BROKEN_ENV_FILE);
        // A halted stream has its reason among the notices.
        let halted = (self.state == Activity::Halted.to_string())
            .then(|| "it publishes nothing until an operator acts".to_owned());
        let own = self.problem.iter().chain(&stopped).chain(&halted);
        own.chain(of_archive).chain(env_file).chain(&audit).map(|it| printable(it)).collect()
    }

    /// What it is doing beside its job, in printable text.
    pub fn remarks(&self) -> Vec<String> {
        let catching_up = self
            .seconds_to_tip
            .map(|left| format!("catching up: about {} left", text::duration(left)));
        let waiting = self
            .waiting
            .iter()
            .map(|job| format!("waiting: {} over {}", job.strategy, job.heights));
        let archive_jobs = self
            .other_archive_jobs()
            .map(|job| format!("archive job: {} has {} left", job.strategy, job.heights));
        let archive = self.archive.as_ref().and_then(ArchiveReport::summary);
        // With one source, the lines above have the time left, and a second estimate would only contradict them.
        let has_several = self.sources.windows(2).any(|pair| pair[0].source != pair[1].source);
        let sources = self.sources.iter().map(|share| {
            let seconds_left = share.seconds_left.filter(|_| has_several);
            printable(&SourceShare { seconds_left, ..share.clone() }.to_string())
        });
        let history = Some(places(&self.from_history)).filter(|places| !places.is_empty());
        let history = history.map(|places| format!("blocks {places} came from HISTORY_URL"));
        let own = catching_up.into_iter().chain(waiting).chain(archive).chain(archive_jobs);
        own.chain(sources).chain(history).collect()
    }
}

/// The job that is shown, with its id if it has begun, and with one time left for both tiers.
fn foremost_job(
    in_hand: Option<JobProgress>,
    published: Option<&LastPublished>,
    archive: Option<&ArchiveReport>,
) -> (Option<String>, Option<JobProgress>) {
    let (id, mut job) = match in_hand {
        Some(job) => {
            let begun = published.and_then(|published| published.republish.as_ref());
            (begun.map(|begun| begun.id.clone()), job)
        }
        None => {
            let jobs = published.into_iter().flat_map(LastPublished::archive_jobs);
            let Some(job) = jobs.min_by_key(|job| job.archive_rank()) else { return (None, None) };
            let reached = archive.and_then(|archive| archive.status.job_reached);
            let progress = JobProgress::in_archive(job, reached);
            (Some(job.id.clone()), JobProgress { seconds_left: Some(0), ..progress })
        }
    };
    if job.stage != Stage::Checking && job.archive_blocks_left > 0 {
        let in_archive = archive.and_then(|archive| archive.seconds_for(job.archive_blocks_left));
        job.seconds_left = job.seconds_left.zip(in_archive).map(|(one, other)| one.max(other));
    }
    (id, Some(job))
}
