//! `fuelcast verify`.

use std::process::ExitCode;

use anyhow::Context;
use futures::future::try_join_all;

use serde_json::json;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::{Deployment, keys, output};
use crate::chain::Feed;

use crate::streams::StreamDef;

use crate::values::Height;
use crate::verify::{self, Checker, Report};

#[derive(Clone, clap::Args)]
pub struct Args {
    /// The streams to check [default: those in STREAMS]
    #[arg(value_name = "STREAM", value_parser = keys::stream)]
    streams: Vec<StreamDef>,
    /// The first height [default: the stream's first]
    #[arg(long, value_name = "HEIGHT")]
    from: Option<Height>,
    /// The last height [default: the stream's checkpoint]
    #[arg(long, value_name = "HEIGHT")]
    to: Option<Height>,
    /// Mend what is found with a `put` job, then check again
    #[arg(long)]
    repair: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone)]
struct Verification {
    args: Args,
    deployment: Deployment,
    feed: Feed,
    stop: CancellationToken,
}

pub async fn command(args: Args) -> anyhow::Result<ExitCode> {
    keys::check_heights(args.from, args.to)?;
    let settings = super::settings()?;
    settings.require_node()?;
    let deployment = Deployment::open(settings).await?;
    let feed = deployment.feed().await?;
    let wanted = keys::chosen(&args.streams, &deployment.settings.streams);
    let verification = Verification { args, deployment, feed, stop: super::stop_on_signal()? };

    let tasks = wanted
        .iter()
        .map(|stream| AbortOnDropHandle::new(tokio::spawn(verification.clone().of(*stream))));
    let (mut reports, mut unstarted) = (Vec::new(), Vec::new());
    for (stream, report) in wanted.iter().zip(try_join_all(tasks).await?) {
        match report? {
            Some(report) => reports.push(report),
            None => unstarted.push(stream.name),
        }
    }
    let Verification { args, deployment, .. } = verification;
    if let Some(stream) =
        unstarted.first().filter(|_| reports.is_empty() || !args.streams.is_empty())
    {
        return Err(deployment.nothing_published(stream));
    }

    let ok = reports.iter().all(|report| report.ok);
    if args.json {
        super::print(format_args!(
            "{}\n",
            json!({ "ok": ok, "streams": reports, "unpublished": unstarted })
        ))?;
    } else {
        reports.iter().try_for_each(super::print)?;
        unstarted
            .iter()
            .try_for_each(|stream| super::print(format_args!("{stream:<12} has no block yet\n")))?;
    }
    Ok(ExitCode::from(u8::from(!ok)))
}

impl Verification {
    async fn of(self, stream: StreamDef) -> anyhow::Result<Option<Report>> {
        let Some(mut report) = self.check(stream).await? else { return Ok(None) };
        let Some(faulty) = report.tally.faulty_heights().filter(|_| self.args.repair) else {
            return Ok(Some(report));
        };
        if !self.deployment.settings.republish.allow {
            report.notes.push("the repair is refused, because ALLOW_REPUBLISHING is false".into());
            return Ok(Some(report));
        }
        let standby = self.deployment.standby(stream, self.feed.clone(), &self.stop)?;
        let bar = output::spinner(stream.name, "repairing");
        let repaired = verify::repair(standby, faulty).await;
        drop(bar);
        if let Err(error) = repaired {
            report.notes.push(error.to_string());
            return Ok(Some(report));
        }
        let found = report.tally.faults();
        let after = self.check(stream).await?;
        Ok(after
            .map(|after| Report { repaired: found.saturating_sub(after.tally.faults()), ..after }))
    }

    async fn check(&self, stream: StreamDef) -> anyhow::Result<Option<Report>> {
        let progress = output::progress(stream.name, "blocks");
        let checked = async {
            let store = self.deployment.store(&stream);
            match Checker::open(stream, store, self.feed.clone()).await? {
                Some(checker) => {
                    checker.check(self.args.from, self.args.to, progress).await.map(Some)
                }
                None => Ok(None),
            }
        };
        Ok(self.stop.run_until_cancelled(checked).await.context("interrupted")??)
    }
}
