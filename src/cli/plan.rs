//! `fuelcast plan`.

use std::path::PathBuf;
use std::process::ExitCode;

use indicatif::{HumanBytes, HumanCount};

use super::{keys, output};
use crate::app::{self, Deployment, Settings};
use crate::layout::Strategy;
use crate::ops::preview::{Candidate, JobPreview, Preview, StreamPreview};
use crate::streams::StreamDef;
use crate::util::dates;
use crate::util::text::printable;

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

pub async fn command(args: Args) -> anyhow::Result<ExitCode> {
    let mut environment = app::environment();
    environment.extend(
        args.env_file.iter().map(|path| ("ENV_FILE".into(), path.to_string_lossy().into_owned())),
    );
    let deployment = Deployment::open(Settings::load(environment)?).await?;
    deployment.settings.source.warn_of_unused();
    let candidate = Candidate {
        registry: deployment.registry(),
        version: deployment.settings.api_version,
        feed: deployment.feed_if_set().await?,
        archives: deployment
            .settings
            .streams
            .iter()
            .filter_map(|stream| deployment.archive(*stream).ok()?)
            .collect(),
        policy: deployment.policy(true)?,
        settings: deployment.settings.republish.clone(),
    };
    let (since, until) = (args.since.map(|since| since.0), args.until.map(|until| until.1));
    let streams = keys::chosen(&args.streams, &deployment.settings.streams);
    let preview = candidate.preview(&streams, since, until).await?;
    if preview.streams.is_empty() {
        return Err(deployment.nothing_published("*"));
    }
    output::report(args.json, &preview, || readable(&preview))?;
    Ok(ExitCode::SUCCESS)
}

fn readable(preview: &Preview) -> String {
    let mut lines: Vec<String> = preview.period.iter().map(ToString::to_string).collect();
    for StreamPreview { stream, jobs, running, warnings, .. } in &preview.streams {
        if jobs.is_empty() {
            lines.push(format!("{stream:<12} no new job"));
        }
        for JobPreview { heights, records, withdrawn, archived, sources, because, .. } in jobs {
            let records = HumanCount(*records);
            let strategy = match withdrawn {
                None => "put",
                Some(withdrawn) if withdrawn == heights => "delete",
                Some(_) => "put or delete",
            };
            lines.push(format!(
                "{stream:<12} would {strategy} blocks {heights}, about {records} records"
            ));
            lines.extend(because.iter().map(|because| format!("  for {because}")));
            lines.extend(archived.iter().map(|part| {
                let (blocks, bytes) = (HumanCount(part.blocks), HumanBytes(part.bytes));
                let files = if part.strategy == Strategy::Delete {
                    "are written again"
                } else {
                    "are compared, and stay readable"
                };
                format!("  {blocks} of the blocks are archived: {bytes} of files {files}")
            }));
            lines.extend(sources.iter().map(|share| format!("  {share}")));
            lines.push(match withdrawn {
                Some(heights) => format!(
                    "  blocks {heights} are absent until the job refills them. Subscribers drop those records and wait: \
                     they get no new block meanwhile, even if the job has an end block"
                ),
                None => "  only records that differ are written, and the range stays readable".into(),
            });
        }
        lines.extend(running.iter().map(|running| format!("  running: {running}")));
        lines.extend(warnings.iter().map(|warning| format!("  warning: {warning}")));
    }
    lines.extend(preview.warnings.iter().map(|warning| format!("warning: {warning}")));
    lines.push("Nothing was changed.".into());
    lines.iter().flat_map(|line| line.split('\n')).map(|line| printable(line) + "\n").collect()
}
