//! Says what some settings would republish. It asks the publisher's own planner, applies the same
//! transitions to a copy of the state, and writes nothing.

mod estimate;
mod left_over;
mod period;

use std::sync::Arc;

use futures::future::try_join_all;
use serde::Serialize;

use self::period::Period;
use crate::archive::Archive;
use crate::chain::{Feed, Offered};
use crate::layout::{ApiVersion, JobProgress, SourceShare, Strategy, Work};
use crate::reader::{Registry, Result, StreamReader, unless_gone};
use crate::rebuild::purpose_of_jobs;
use crate::republisher::plan::{Action, Facts, Plan, plan_raises};
use crate::republisher::{Policy, RepublishSettings};
use crate::state::StreamState;
use crate::streams::StreamDef;
use crate::values::{HeightRange, NO_HEIGHT, Ranges};

/// The settings to try, and the deployment to try them on.
pub struct Candidate {
    pub registry: Registry,
    pub version: ApiVersion,
    pub feed: Option<Feed>,
    /// Without them, what a range holds is estimated from the whole archive's size.
    pub archives: Vec<Arc<Archive>>,
    pub policy: Policy,
    pub settings: RepublishSettings,
}

#[derive(Default, Serialize)]
pub struct Preview {
    /// The blocks of `--since` and `--until`.
    pub period: Option<Period>,
    /// Those that have a block.
    pub streams: Vec<StreamPreview>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct StreamPreview {
    pub stream: &'static str,
    /// The first of `jobs` that the settings ask for, or else the first.
    job: Option<JobPreview>,
    /// The jobs that would wait, in the order in which they would run.
    pub jobs: Vec<JobPreview>,
    /// The job in hand, which they would follow.
    pub running: Option<JobProgress>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Serialize)]
pub struct JobPreview {
    #[serde(flatten)]
    pub heights: HeightRange,
    pub strategy: Strategy,
    reason: Option<String>,
    /// About how many records the range holds now.
    pub records: u64,
    /// The heights that it stops serving until it has refilled them.
    pub withdrawn: Option<HeightRange>,
    /// The part of it that lies in the archive.
    pub archived: Option<ArchivedPart>,
    /// Who would serve its blocks, and how fast each of them is now.
    pub sources: Vec<SourceShare>,
    /// What asks for it, and where each setting comes from.
    pub because: Vec<String>,
}

/// What a job costs in the archive.
#[derive(Clone, Copy, Serialize)]
pub struct ArchivedPart {
    pub strategy: Strategy,
    /// Each is read from a source.
    pub blocks: u64,
    pub records: u64,
    /// Of the files that are read, and by `delete` all written again.
    pub bytes: u64,
}

const ACCEPTED: &str = "a raise that is accepted already";

impl Candidate {
    /// `since` and `until` are Unix seconds, both included. They take the place of the settings' bounds.
    pub async fn preview(
        mut self,
        streams: &[StreamDef],
        since: Option<i64>,
        until: Option<i64>,
    ) -> anyhow::Result<Preview> {
        let mut preview = Preview::default();
        if since.or(until).is_some() {
            let period =
                period::find(&self.registry, self.version, self.feed.as_ref(), since, until)
                    .await?;
            for scope in self.settings.scopes.values_mut() {
                scope.start_block = period.from.or(scope.start_block);
                scope.end_block = period.to.or(scope.end_block);
            }
            preview.period = Some(period);
        }
        let mut node = HeightRange::new(0, NO_HEIGHT);
        match &self.feed {
            Some(feed) => match feed.info().await {
                Ok(info) => node.from = info.first,
                Err(error) => {
                    preview.warnings.push(format!("{error}; no job starts until the node answers"))
                }
            },
            None => preview
                .warnings
                .push("FUEL_NODE_URL is not set, so the node is taken to have every block".into()),
        }
        // Side by side, since each samples its sources, and the jobs of one raise run so too.
        let is_range_new = preview.period.is_some();
        let previews = streams.iter().map(|stream| self.of_stream(stream.name, node, is_range_new));
        preview.streams.extend(try_join_all(previews).await?.into_iter().flatten());
        Ok(preview)
    }

    /// `None` if the stream has no block yet.
    async fn of_stream(
        &self,
        stream: &'static str,
        node: HeightRange,
        is_range_new: bool,
    ) -> Result<Option<StreamPreview>> {
        let reader: Arc<dyn StreamReader> = Arc::new(self.registry.reader(self.version, stream));
        let state = unless_gone(reader.state().await)?.and_then(|(_, state)| state);
        let Some((kept, before)) = state.and_then(|state| Some((state.published().kept()?, state)))
        else {
            return Ok(None);
        };
        let mut warnings = Vec::new();
        let feed = self.feed.as_ref().map(|feed| feed.beside(purpose_of_jobs(stream)));
        let elsewhere = match &feed {
            Some(feed) if node.from > before.published().lowest_block() => feed.ask_sources().await,
            _ => Offered::default(),
        };
        let waiting =
            self.waiting(stream, before.clone(), kept, (node, &elsewhere), &mut warnings)?;
        if !is_range_new {
            warnings
                .extend(left_over::warning(&*reader, &self.settings, before.published()).await?);
        }
        let mut jobs = Vec::new();
        for (work, because) in waiting {
            let (heights, strategy) = (work.range(), work.strategy);
            let archive = self.archives.iter().find(|archive| archive.stream.name == stream);
            let archived = estimate::archived(archive, before.published(), &work).await;
            let in_window = match heights.overlap(kept) {
                Some(heights) => estimate::records(reader.clone(), before.runs(), heights).await?,
                None => 0,
            };
            let records = in_window + archived.map_or(0, |part| part.records);
            let withdrawn = match work.archive_strategy() {
                Strategy::Delete => Some(heights),
                Strategy::Put => heights.overlap(kept).filter(|_| strategy == Strategy::Delete),
            };
            let sources = match &feed {
                Some(feed) => feed.sampled_shares(&Ranges::of(heights)).await,
                None => Vec::new(),
            };
            jobs.push(JobPreview {
                sources,
                withdrawn,
                heights,
                strategy,
                reason: work.reason,
                records,
                archived,
                because,
            });
        }
        warnings.extend(feed.iter().flat_map(Feed::source_problems));
        let job = jobs.iter().find(|job| job.because != [ACCEPTED]).or(jobs.first()).cloned();
        let running = JobProgress::in_hand(before.published());
        Ok(Some(StreamPreview { stream, job, jobs, running, warnings }))
    }

    /// The raises that would wait once the settings are accepted, each with what asks for it.
    fn waiting(
        &self,
        stream: &str,
        mut state: StreamState,
        kept: HeightRange,
        (node, elsewhere): (HeightRange, &Offered),
        warnings: &mut Vec<String>,
    ) -> Result<Vec<(Work, Vec<String>)>> {
        let mut because = vec![vec![ACCEPTED.to_owned()]; state.published().queue.waiting.len()];
        loop {
            let (policy, settings, published) = (&self.policy, &self.settings, state.published());
            let (node, proved) = (Some(node), None);
            let facts = Facts {
                stream,
                policy,
                settings,
                published,
                node,
                elsewhere,
                next_lack: None,
                proved,
                fork: None,
                archive: Default::default(),
                repair: None,
                cancel: None,
            };
            let Plan { action, notices } = plan_raises(facts, kept);
            for notice in notices.iter().map(ToString::to_string) {
                if !warnings.contains(&notice) {
                    warnings.push(notice);
                }
            }
            let Action::Apply { transition, why } = action else {
                let waiting = published.queue.waiting.iter().cloned().zip(because);
                return Ok(waiting.filter(|(work, _)| !work.is_required).collect());
            };
            state.apply(transition)?;
            // A raise joins the last work, or becomes it.
            because.resize(state.published().queue.waiting.len(), Vec::new());
            if let Some(last) = because.last_mut() {
                last.extend(why);
            }
        }
    }
}
