//! `fuelcast plan`: asks the publisher's own planner, and writes nothing.

mod estimate;
mod period;

use std::path::PathBuf;
use std::process::ExitCode;

use serde::Serialize;

use super::{Deployment, keys, output};
use crate::config::{self, ALL_STREAMS, RepublishSettings, Settings};
use crate::dates;
use crate::layout::{self, Cause, ChangelogEntry, HeightRange, LastPublished, NO_HEIGHT, Strategy};
use crate::reader::{Book, Snapshot, StreamReader, unless_gone};
use crate::republisher::plan::{self, Action, Facts};
use crate::streams::StreamDef;
use crate::telemetry::JobProgress;
use crate::text::printable;

/// How far back in the changelog the last republish is looked for, past reorgs and repairs.
const MAX_ENTRIES_BACK: usize = 200;

#[derive(clap::Args)]
pub struct Args {
    /// The streams to plan for [default: those in STREAMS]
    #[arg(value_name = "STREAM", value_parser = keys::stream)]
    streams: Vec<StreamDef>,
    /// Read this in the place of ENV_FILE
    #[arg(long, value_name = "CANDIDATE")]
    env_file: Option<PathBuf>,
    /// Start at the first block from this time on: a day, a minute or a second, in UTC unless it has an offset
    #[arg(long, value_name = "TIME", value_parser = dates::period)]
    since: Option<(i64, i64)>,
    /// End with the last block of this day, minute or second
    #[arg(long, value_name = "TIME", value_parser = dates::period)]
    until: Option<(i64, i64)>,
    /// Print the plan as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Preview {
    /// The blocks of `--since` and `--until`.
    period: Option<period::Period>,
    streams: Vec<StreamPreview>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct StreamPreview {
    stream: &'static str,
    /// The job that the settings would start.
    job: Option<JobPreview>,
    /// The job in hand, which a new one would join.
    running: Option<JobProgress>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct JobPreview {
    #[serde(flatten)]
    heights: HeightRange,
    strategy: Strategy,
    reason: Option<String>,
    /// About how many records the range holds now.
    records: u64,
    /// What asks for it, and where each setting comes from.
    because: Vec<String>,
}

pub async fn command(args: Args) -> anyhow::Result<ExitCode> {
    let mut environment = config::environment();
    environment.extend(
        args.env_file.iter().map(|path| ("ENV_FILE".into(), path.to_string_lossy().into_owned())),
    );
    let mut deployment = Deployment::open(Settings::load(environment)?).await?;
    deployment.settings.source.warn_of_unused();
    let feed = deployment.feed_if_set().await?;

    let mut preview = Preview { period: None, streams: Vec::new(), warnings: Vec::new() };
    if args.since.or(args.until).is_some() {
        let (since, until) = (args.since.map(|since| since.0), args.until.map(|until| until.1));
        let period = period::find(&deployment, feed.as_ref(), since, until).await?;
        for scope in deployment.settings.republish.scopes.values_mut() {
            (scope.start_block, scope.end_block) =
                (period.from.or(scope.start_block), period.to.or(scope.end_block));
        }
        preview.period = Some(period);
    }
    let mut node = HeightRange::new(0, NO_HEIGHT);
    match feed {
        Some(feed) => match feed.info().await {
            Ok(info) => node = HeightRange::new(info.first, NO_HEIGHT),
            Err(error) => {
                preview.warnings.push(format!("{error}; no job starts until the node answers"))
            }
        },
        None => preview
            .warnings
            .push("FUEL_NODE_URL is not set, so the node is taken to have every block".into()),
    }
    for stream in keys::chosen(&args.streams, &deployment.settings.streams) {
        preview
            .streams
            .extend(of_stream(&deployment, stream, node, preview.period.is_some()).await?);
    }
    if preview.streams.is_empty() {
        return Err(deployment.nothing_published("*"));
    }
    output::report(args.json, &preview, || readable(&preview))?;
    Ok(ExitCode::SUCCESS)
}

/// `None` if the stream has no block yet.
async fn of_stream(
    deployment: &Deployment,
    stream: StreamDef,
    node: HeightRange,
    is_range_new: bool,
) -> anyhow::Result<Option<StreamPreview>> {
    let (store, settings) = (deployment.store(&stream), &deployment.settings);
    let state = unless_gone(Snapshot::committed(&*store).await)?.and_then(|(_, state)| state);
    let Some(state) = state.filter(|state| state.published.kept().is_some()) else {
        return Ok(None);
    };
    let (policy, mut published) = (settings.policy(true)?, state.published.clone());
    // Another release would start the job in hand over, which is not what is being asked.
    published.republish.iter_mut().for_each(|job| job.release = policy.release.to_string());

    let running = published.republish.as_ref().map(JobProgress::of);
    let mut preview =
        StreamPreview { stream: stream.name, job: None, running, warnings: Vec::new() };
    let asked = loop {
        let plan = plan::plan(Facts {
            stream: stream.name,
            release: &policy.release,
            max_reorg_depth: policy.max_reorg_depth,
            settings: &settings.republish,
            obeys_counters: true,
            published: &published,
            node: Some(node),
            proved: Some(node),
            fork: None,
            repair: None,
            cancel: None,
        });
        for notice in plan.notices.iter().map(ToString::to_string) {
            if !preview.warnings.contains(&notice) {
                preview.warnings.push(notice);
            }
        }
        match plan.action {
            Action::Adopt(counters) => published.counters = counters,
            Action::Accept { work, because } => break Some((work, because)),
            _ => {
                break published
                    .accepted
                    .clone()
                    .map(|work| (work, vec!["a raise that is accepted already".into()]));
            }
        }
    };
    if !is_range_new {
        preview.warnings.extend(left_over(&*store, &settings.republish, &published).await?);
    }
    if let Some((asked, because)) = asked {
        let work = published
            .republish
            .into_iter()
            .filter(|job| !job.work.is_cancelled)
            .fold(asked, |asked, job| plan::merge(job.work, asked));
        let records = estimate::records(store, &state.runs, work.range()).await?;
        preview.job = Some(JobPreview {
            heights: work.range(),
            strategy: work.strategy,
            reason: work.reason,
            records,
            because,
        });
    }
    Ok(Some(preview))
}

/// A warning, if the stream's next raise would get a bound that its last republish had.
async fn left_over(
    reader: &dyn StreamReader,
    settings: &RepublishSettings,
    published: &LastPublished,
) -> anyhow::Result<Option<String>> {
    let mut last = None;
    for number in (1..=published.changelog).rev().take(MAX_ENTRIES_BACK) {
        let entry = reader
            .entry(Book::Changelog, &layout::keys::changelog_entry(reader.stream(), number))
            .await?;
        last = entry.parse::<ChangelogEntry>().filter(|entry| entry.cause == Cause::Republish);
        if last.is_some() {
            break;
        }
    }
    // While it runs, its settings are in use and not left over.
    let (done, wanted) = (published.counters_reached(), settings.counters(reader.stream()));
    let Some(last) = last.filter(|last| last.finished_at.is_some() || done.highest(wanted) != done)
    else {
        return Ok(None);
    };

    let own = reader.stream().to_ascii_uppercase();
    let only_all_is_raised = wanted.all > done.all && wanted.stream <= done.stream;
    let scopes = [own.as_str(), ALL_STREAMS].into_iter().skip(only_all_is_raised.into());
    let start =
        scopes.clone().find_map(|name| Some((name, "START", settings.scope(name).start_block?)));
    let end = scopes.clone().find_map(|name| Some((name, "END", settings.scope(name).end_block?)));
    // A job that was cancelled ends short of its setting.
    let stale = start.filter(|(.., height)| *height == last.from).into_iter().chain(
        end.filter(|(.., height)| *height == last.to || (last.cancelled && *height > last.to)),
    );
    let stale: Vec<String> = stale
        .map(|(scope, bound, height)| format!("{scope}_REPUBLISH_{bound}_BLOCK={height}"))
        .collect();
    Ok((!stale.is_empty()).then(|| {
        let (job, range) = (
            layout::keys::changelog_entry(reader.stream(), last.number),
            HeightRange::new(last.from, last.to),
        );
        format!(
            "{} may be left over from job {job} ({range}), and would narrow this one too",
            stale.join(" and ")
        )
    }))
}

fn readable(preview: &Preview) -> String {
    let mut lines: Vec<String> = preview.period.iter().map(ToString::to_string).collect();
    for StreamPreview { stream, job, running, warnings } in &preview.streams {
        lines.push(match job {
            Some(JobPreview { heights, strategy, records, .. }) => {
                format!(
                    "{stream:<12} would {strategy} blocks {heights}, about {} records",
                    indicatif::HumanCount(*records)
                )
            }
            None => format!("{stream:<12} no new job"),
        });
        for job in job.iter() {
            lines.extend(job.because.iter().map(|because| format!("  for {because}")));
            lines.push(match job.strategy {
                Strategy::Delete => "  the range is absent until the job refills it, and DApps aggregate all of it again".into(),
                Strategy::Put => "  only records that differ are written, and the range stays readable".into(),
            });
        }
        lines.extend(running.iter().map(|running| format!("  running: {running}")));
        lines.extend(warnings.iter().map(|warning| format!("  warning: {warning}")));
    }
    lines.extend(preview.warnings.iter().map(|warning| format!("warning: {warning}")));
    lines.push("Nothing was changed.".into());
    lines.iter().flat_map(|line| line.split('\n')).map(|line| printable(line) + "\n").collect()
}
