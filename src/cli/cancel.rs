//! `fuelcast cancel`.

use std::process::ExitCode;

use anyhow::{Context, bail};
use serde::Serialize;
use tokio::time::sleep;

use super::{Deployment, keys, output};
use crate::layout::{self, ChangelogEntry, Counters, LastPublished, Phase};
use crate::reader::{Book, checkpoint, unless_gone};
use crate::republisher::Stall;
use crate::store::{CancelRequest, LeaseValue, StreamStore};
use crate::streams::StreamDef;
use crate::telemetry::{JobProgress, entries};
use crate::text::printable;

#[derive(clap::Args)]
pub struct Args {
    /// The stream whose job is to end
    #[arg(value_parser = keys::stream)]
    stream: StreamDef,
    /// Print the outcome as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Outcome {
    stream: &'static str,
    /// The raise is used up, so the next job needs higher ones.
    counters: Counters,
    /// `None` if the job had not begun.
    entry: Option<ChangelogEntry>,
}

pub async fn command(args: Args) -> anyhow::Result<ExitCode> {
    let deployment = Deployment::open(super::settings()?).await?;
    let (store, name) = (deployment.store(&args.stream), args.stream.name);
    let published = unless_gone(checkpoint(&*store).await)?.and_then(|(_, published)| published);
    let before = published.ok_or_else(|| deployment.nothing_published("*"))?;
    let request = CancelRequest::of(&before);
    let running = before.republish.as_ref().filter(|job| job.phase != Phase::Finished);
    match running {
        _ if is_open(&request, &before) => request.file(&*store).await?,
        Some(_) => {
            bail!("the job of {name} follows a reorg or mends lost data, so it has to finish")
        }
        None => bail!(
            "{name} has no job. To take back a raise that is refused or pending, lower its counter again"
        ),
    }

    let stop = super::stop_on_signal()?;
    let ended = match deployment.feed_if_set().await? {
        Some(feed) => {
            deployment
                .standby(args.stream, feed, &stop)?
                .run_until(ended(&*store, &request))
                .await?
        }
        None if LeaseValue::held(&*store).await?.is_some() => {
            stop.run_until_cancelled(ended(&*store, &request)).await
        }
        None => bail!(
            "no publisher runs {name}. The next one ends the job; with FUEL_NODE_URL set, this command does"
        ),
    };
    let after = ended.context("interrupted; a publisher ends the job")??;
    let mut entry = None;
    if running.is_some() || after.changelog != before.changelog {
        entry = store
            .entry(Book::Changelog, &layout::keys::changelog_entry(name, after.changelog))
            .await?
            .parse();
    }
    let outcome = Outcome { stream: name, counters: after.counters, entry };
    output::report(args.json, &outcome, || readable(&outcome))?;
    Ok(ExitCode::SUCCESS)
}

/// Whether there is work that the request ends, or has cut short.
fn is_open(request: &CancelRequest, published: &LastPublished) -> bool {
    published.republish.as_ref().is_some_and(|job| job.work.is_cancelled || request.covers_job(job))
        || published.accepted.as_ref().is_some_and(|work| request.covers(work))
}

async fn ended(store: &dyn StreamStore, request: &CancelRequest) -> anyhow::Result<LastPublished> {
    let spinner = output::spinner(store.stream(), "cancelling");
    let mut stall = Stall::from_now();
    loop {
        let published = checkpoint(store).await?.1.unwrap_or_default();
        if !is_open(request, &published) {
            return Ok(published);
        }
        if let Some(job) = &published.republish {
            spinner.set_message(JobProgress::of(job).to_string());
        }
        if stall.length(published.republish.as_ref()) > Stall::PATIENCE {
            let problem = LeaseValue::read(store).await?.1.and_then(|lease| lease.status.problem);
            bail!(
                "the job is cancelled, but its range is not whole yet and is not moving. {}",
                printable(&problem.unwrap_or_default())
            );
        }
        sleep(Stall::LOOK_INTERVAL).await;
    }
}

fn readable(Outcome { stream, counters, entry }: &Outcome) -> String {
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
            "{stream}.{} was not cancelled: it had finished, or had joined other work",
            entry.number
        ),
    };
    format!(
        "{what}.\nLeave the counters as they are: all {}, own {}.\n",
        counters.all, counters.stream
    )
}
