//! `fuelcast cancel`.

use std::process::ExitCode;

use anyhow::ensure;
use futures::future::join_all;
use serde_json::json;
use tracing::warn;

use super::{keys, output};
use crate::app::Deployment;
use crate::layout::JobProgress;
use crate::ops::cancel::{Cancelled, NothingToCancel, cancel};
use crate::streams::StreamDef;
use crate::telemetry::entries;

#[derive(clap::Args)]
pub struct Args {
    /// The stream whose job is to end, or `all` for every stream in STREAMS
    #[arg(value_name = "STREAM", value_parser = target)]
    target: Target,
    /// Print the outcome as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy)]
enum Target {
    All,
    One(StreamDef),
}

fn target(name: &str) -> Result<Target, String> {
    if name.eq_ignore_ascii_case("all") {
        Ok(Target::All)
    } else {
        keys::stream(name).map(Target::One)
    }
}

pub async fn command(args: Args) -> anyhow::Result<ExitCode> {
    let (deployment, stop) =
        (Deployment::open(super::settings()?).await?, super::stop_on_signal()?);
    let feed = deployment.feed_if_set().await?;
    let cancel_one = async |stream: StreamDef| {
        let standby = feed.clone().map(|feed| deployment.standby(stream, feed, &stop));
        let spinner = output::spinner(stream.name, "cancelling");
        let progress = move |job: JobProgress| spinner.set_message(job.to_string());
        cancel(&*deployment.store(&stream), standby.transpose()?, &stop, progress).await
    };
    if let Target::One(stream) = args.target {
        let cancelled =
            cancel_one(stream).await?.ok_or_else(|| deployment.nothing_published("*"))?;
        output::report(args.json, &cancelled, || readable(&cancelled))?;
        return Ok(ExitCode::SUCCESS);
    }

    // Side by side, so that a stream whose refill is stuck keeps no other job running.
    let streams = &deployment.settings.streams;
    let (mut cancelled, mut failures) = (Vec::new(), Vec::new());
    for (stream, ended) in
        streams.iter().zip(join_all(streams.iter().copied().map(cancel_one)).await)
    {
        match ended.map_err(anyhow::Error::downcast) {
            Ok(outcome) => cancelled.extend(outcome),
            Err(Ok(NothingToCancel::NoJob(_))) => {}
            Err(Ok(has_to_finish)) => warn!("{has_to_finish}"),
            Err(Err(error)) => {
                failures.push(format!("{}: {}", stream.name, super::describe(&error)))
            }
        }
    }
    if !cancelled.is_empty() {
        let text =
            || cancelled.iter().map(|it| format!("{}: {}", it.stream, readable(it))).collect();
        output::report(args.json, &json!({ "streams": cancelled }), text)?;
    }
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    ensure!(!cancelled.is_empty(), "no stream has a job that can be cancelled");
    Ok(ExitCode::SUCCESS)
}

fn readable(Cancelled { stream, counters, entry }: &Cancelled) -> String {
    let what = match entry {
        None => "The raise is cancelled. Its job had not begun, so nothing has changed".into(),
        Some(entry) if entry.cancelled => format!(
            "{stream}.{} is cancelled, and every block is whole. It changed {} ({} written, {} removed)",
            entry.number,
            entries::changed(entry),
            entry.written,
            entry.removed
        ),
        Some(entry) => format!(
            "{stream}.{} was not cancelled: it had finished, or had to follow a reorg or a loss",
            entry.number
        ),
    };
    format!(
        "{what}.\nLeave the counters as they are: all {}, own {}.\n",
        counters.all, counters.stream
    )
}
