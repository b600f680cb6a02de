//! A version's streams at a glance: what `fuelcast status`, `/status` and the page show.

mod archive;

use std::time::Duration;

use futures::StreamExt;
use futures::future::{join_all, try_join_all};
use serde::Serialize;
use tokio::time::timeout;

use self::archive::ArchiveReport;
use crate::layout::{
    Activity, ApiVersion, Audit, ChangelogEntry, Counters, JobProgress, LastPublished, OwnerStatus,
    SourceShare, Stage, Strategy, VersionStatus, Work, control,
};
use crate::ops::verify::places;
use crate::reader::nats::NatsReader;
use crate::reader::{Registry, Result, StreamReader, stored, unless_gone};
use crate::republisher::StatusHandle;
use crate::store::to_json;
use crate::util::text::{self, printable};
use crate::values::{Height, HeightRange};

/// How long a process that holds no lease is given to say why.
const ANSWER_WAIT: Duration = Duration::from_millis(500);

#[derive(Debug, Serialize)]
pub struct Report {
    pub version: ApiVersion,
    pub status: Option<VersionStatus>,
    pub sunset: Option<String>,
    /// Why this is only what one process last knew.
    pub problem: Option<String>,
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
    pub owner: Option<String>,
    pub release: Option<String>,
    /// As last carried out in full.
    pub counters: Option<Counters>,
    pub job: Option<JobProgress>,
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
    pub archive: Option<ArchiveReport>,
}

/// What is left of a job that is paused, or has not begun.
#[derive(Debug, Serialize)]
pub struct WaitingJob {
    pub strategy: Strategy,
    #[serde(flatten)]
    pub heights: HeightRange,
}

impl WaitingJob {
    fn of(work: &Work) -> Self {
        Self { strategy: work.strategy, heights: HeightRange::new(work.next_block, work.to) }
    }
}

impl Report {
    pub async fn read(registry: &Registry, version: ApiVersion, streams: &[&str]) -> Result<Self> {
        let streams = streams.iter().map(|stream| async move {
            StreamReport::read(&registry.reader(version, stream)).await
        });
        let info = unless_gone(registry.get(version).await)?.and_then(|(_, info)| info);
        Ok(Self {
            version,
            status: info.as_ref().map(|info| info.status),
            sunset: info.and_then(|info| info.sunset),
            problem: None,
            streams: try_join_all(streams).await?,
        })
    }

    pub fn of_process(
        version: ApiVersion,
        streams: Vec<(&str, OwnerStatus)>,
        problem: String,
    ) -> Self {
        let streams = streams
            .into_iter()
            .map(|(name, status)| StreamReport::new(name, status, None, None))
            .collect();
        Self { version, status: None, sunset: None, problem: Some(problem), streams }
    }

    pub fn title(&self) -> String {
        let status = self.status.map(|status| format!(", {status}")).unwrap_or_default();
        let sunset = self
            .sunset
            .as_deref()
            .map(|day| format!(", sunset {}", printable(day)))
            .unwrap_or_default();
        format!("API version {}{status}{sunset}", self.version)
    }

    /// Newest first.
    pub async fn newest_entries(
        &self,
        registry: &Registry,
        count: usize,
    ) -> Result<Vec<ChangelogEntry>> {
        let keys = self.streams.iter().flat_map(|of| {
            (1..=of.changelog).rev().take(count).map(move |number| (&of.stream, number))
        });
        let mut reads = Vec::new();
        for (stream, number) in keys {
            let reader = registry.reader(self.version, stream);
            reads.push(async move { stored::changelog_entry(&reader, number).await });
        }
        let mut entries: Vec<ChangelogEntry> =
            try_join_all(reads).await?.into_iter().flatten().collect();
        entries.sort_by_key(|entry| std::cmp::Reverse(entry.started_at));
        entries.truncate(count);
        Ok(entries)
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
            let in_hand = published.republish.as_ref().map(JobProgress::of);
            let seconds_left = status.job.as_ref().and_then(|job| job.seconds_left);
            let checking = status.job.take().filter(|job| job.stage == Stage::Checking);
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
        Self {
            stream: stream.to_owned(),
            state: status.state(),
            block_number: status.block_number,
            start: published
                .as_ref()
                .filter(|_| status.block_number.is_some())
                .map(LastPublished::lowest_block),
            first_block: published.as_ref().map(|published| published.first_block),
            node_tip: status.node_tip,
            lag_blocks: status.lag_blocks(),
            lag_seconds: status.lag_seconds(),
            owner,
            counters: published.as_ref().map(|published| published.counters),
            changelog: published.as_ref().map_or(0, |published| published.changelog),
            waiting: published
                .iter()
                .flat_map(|published| published.queue.works())
                .skip(is_checked.into())
                .map(WaitingJob::of)
                .collect(),
            archive: ArchiveReport::new(status.archive, published.as_ref()),
            sources: status.sources,
            from_history: published
                .iter()
                .flat_map(|it| {
                    it.from_history.within(HeightRange::new(it.lowest_block(), it.next_block()))
                })
                .collect(),
            release: published.map(|published| published.release),
            job: status.job,
            stuck_seconds: status.stuck_seconds,
            problem: status.problem,
            notices: status.notices,
            audit: status.audit,
        }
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

    /// What else there is to say, in printable text.
    pub fn remarks(&self) -> Vec<String> {
        let audit = self.audit.last_faults.map(|heights| {
            format!(
                "the audit has found faults, last at {heights}; `fuelcast verify {}` lists them",
                self.stream
            )
        });
        let waiting = self
            .waiting
            .iter()
            .map(|job| format!("waiting: {} over {}", job.strategy, job.heights));
        let remarks = self.problem.iter().chain(&self.notices).chain(&audit);
        let archive = self.archive.iter().flat_map(|archive| archive.remarks(self.first_block));
        let sources = self.sources.iter().map(|share| printable(&share.to_string()));
        let history = Some(places(&self.from_history)).filter(|places| !places.is_empty());
        let history = history.map(|places| format!("blocks {places} came from HISTORY_URL"));
        let remarks = waiting.chain(remarks.map(|remark| printable(remark)));
        remarks.chain(archive).chain(sources).chain(history).collect()
    }
}
