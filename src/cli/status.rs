//! `fuelcast status`.

use std::io::{IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use super::{keys, output};
use crate::app::Deployment;
use crate::ops::status::{Report, StreamReport};
use crate::streams::StreamDef;

const WATCH_INTERVAL: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct Args {
    /// The streams to show [default: those in STREAMS]
    #[arg(value_name = "STREAM", value_parser = keys::stream)]
    streams: Vec<StreamDef>,
    /// Show it again every second, until Ctrl-C
    #[arg(long)]
    watch: bool,
    /// Print it as JSON, as /status does; with --watch, a line each time
    #[arg(long)]
    json: bool,
}

pub async fn command(args: Args) -> anyhow::Result<ExitCode> {
    let deployment = Deployment::open(super::settings()?).await?;
    let names: Vec<&str> = keys::chosen(&args.streams, &deployment.settings.streams)
        .iter()
        .map(|stream| stream.name)
        .collect();
    let (registry, version) = (deployment.registry(), deployment.settings.api_version);
    let report = Report::read(&registry, version, &names).await?;
    if !args.watch {
        if report.status.is_none()
            && report.streams.iter().all(|stream| stream.block_number.is_none())
        {
            return Err(deployment.nothing_published("*"));
        }
        output::report(args.json, &report, || readable(&report))?;
        return Ok(ExitCode::SUCCESS);
    }

    let clear = if std::io::stdout().is_terminal() { CLEAR_SCREEN } else { "" };
    let watch = async {
        let mut report = report;
        loop {
            let text = if args.json {
                serde_json::to_string(&report)?
            } else {
                format!("{clear}{}", readable(&report))
            };
            // The reader has gone.
            if writeln!(std::io::stdout(), "{text}").is_err() {
                return anyhow::Ok(());
            }
            tokio::time::sleep(WATCH_INTERVAL).await;
            match Report::read(&registry, version, &names).await {
                Ok(newer) => report = newer,
                Err(error) => report.problem = Some(error.to_string()),
            }
        }
    };
    super::stop_on_signal()?.run_until_cancelled(watch).await.transpose()?;
    Ok(ExitCode::SUCCESS)
}

fn readable(report: &Report) -> String {
    let mut lines =
        output::table(StreamReport::COLUMNS, report.streams.iter().map(StreamReport::cells));
    for (line, stream) in lines.iter_mut().skip(1).zip(&report.streams) {
        let job = stream.job.as_ref().map(|job| format!("job: {job}"));
        line.extend(job.into_iter().chain(stream.remarks()).map(|remark| format!("  {remark}\n")));
    }
    let problem = report
        .problem
        .as_ref()
        .map(|problem| format!("{problem}. This is the last that was known.\n"));
    format!("{}\n{}{}", report.title(), problem.unwrap_or_default(), lines.concat())
}
