//! `fuelcast cancel`.

use std::process::ExitCode;

use super::{keys, output};
use crate::app::Deployment;
use crate::layout::JobProgress;
use crate::ops::cancel::{Cancelled, cancel};
use crate::streams::StreamDef;
use crate::telemetry::entries;

#[derive(clap::Args)]
pub struct Args {
    /// The stream whose job is to end
    #[arg(value_parser = keys::stream)]
    stream: StreamDef,
    /// Print the outcome as JSON
    #[arg(long)]
    json: bool,
}

pub async fn command(args: Args) -> anyhow::Result<ExitCode> {
    let (deployment, stop) =
        (Deployment::open(super::settings()?).await?, super::stop_on_signal()?);
    let standby =
        deployment.feed_if_set().await?.map(|feed| deployment.standby(args.stream, feed, &stop));
    let spinner = output::spinner(args.stream.name, "cancelling");
    let progress = move |job: JobProgress| spinner.set_message(job.to_string());
    let outcome =
        cancel(&*deployment.store(&args.stream), standby.transpose()?, &stop, progress).await?;
    let outcome = outcome.ok_or_else(|| deployment.nothing_published("*"))?;
    output::report(args.json, &outcome, || readable(&outcome))?;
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
