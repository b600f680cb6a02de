//! `fuelcast verify`.

use std::process::ExitCode;

use futures::future::try_join_all;
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

use super::{keys, output};
use crate::app::Deployment;
use crate::ops::verify::Verification;
use crate::streams::StreamDef;
use crate::values::Height;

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

pub async fn command(args: Args) -> anyhow::Result<ExitCode> {
    keys::check_heights(args.from, args.to)?;
    let settings = super::settings()?;
    settings.require_node()?;
    let deployment = Deployment::open(settings).await?;
    let feed = deployment.feed().await?;
    let wanted = keys::chosen(&args.streams, &deployment.settings.streams);
    let (stop, mut tasks) = (super::stop_on_signal()?, Vec::new());
    for stream in &wanted {
        let (standby, name) = (deployment.standby(*stream, feed.clone(), &stop)?, stream.name);
        let verification =
            Verification { standby, from: args.from, to: args.to, repairs: args.repair };
        let run = verification.run(
            move || output::progress(name, "blocks"),
            move || output::spinner(name, "repairing"),
        );
        tasks.push(AbortOnDropHandle::new(tokio::spawn(run)));
    }
    let (mut reports, mut unstarted) = (Vec::new(), Vec::new());
    for (stream, report) in wanted.iter().zip(try_join_all(tasks).await?) {
        match report? {
            Some(report) => reports.push(report),
            None => unstarted.push(stream.name),
        }
    }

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
