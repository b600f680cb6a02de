//! `fuelcast status`.

use std::io::{IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use super::{keys, output};
use crate::app::Deployment;
use crate::ops::status::{Place, Report, Span, StreamReport};
use crate::streams::StreamDef;
use crate::values::HeightRange;

const WATCH_INTERVAL: Duration = Duration::from_secs(1);
/// About how many characters a line of heights has.
const LINE_WIDTH: u64 = 60;
const JOB_SIGN: char = '+';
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
    let mut text = report.title() + "\n";
    let outdated = report.problem.iter();
    text.extend(outdated.map(|it| format!("PROBLEM: {it}. This is the last that was known.\n")));
    text.extend(report.problems.iter().map(|problem| format!("PROBLEM in {problem}\n")));
    text.extend(report.notices().iter().map(|notice| format!("Note for {notice}\n")));

    let mut lines =
        output::table(StreamReport::COLUMNS, report.streams.iter().map(StreamReport::cells));
    let common = report.common_remarks();
    for (line, stream) in lines.iter_mut().skip(1).zip(&report.streams) {
        let job = stream.job.as_ref().map(|job| format!("job: {job}"));
        let own = stream.remarks().into_iter().filter(|remark| !common.contains(remark));
        line.extend(job.into_iter().chain(own).map(|remark| format!("  {remark}\n")));
    }
    text.extend(lines);
    text.extend(common.iter().map(|remark| format!("All streams: {remark}\n")));
    text + &report.scale().map(|scale| height_lines(report, scale)).unwrap_or_default()
}

fn sign(place: Place) -> char {
    match place {
        Place::NotKept => ' ',
        Place::Archive => '=',
        Place::Gap => '.',
        Place::Window => '#',
        Place::Behind => '-',
    }
}

fn height_lines(report: &Report, scale: HeightRange) -> String {
    let indent = report.streams.iter().map(|it| it.stream.len()).max().unwrap_or(0) + 2;
    let tip = format!("{:>1$}", scale.to, LINE_WIDTH as usize - scale.from.to_string().len());
    let mut text = format!("\n{:indent$}{}{tip}\n", "", scale.from);
    for stream in &report.streams {
        let spans = stream.heights.over(scale);
        // Even the shortest span shows, at the cost of the longest.
        let width = |span: &Span| (span.heights.len() * LINE_WIDTH / scale.len()).max(1);
        let others = |at| spans.iter().map(width).sum::<u64>() - width(&spans[at]);
        let longest = (0..spans.len()).max_by_key(|at| spans[*at].heights.len());
        text += &format!("{:indent$}", stream.stream);
        for (at, span) in spans.iter().enumerate() {
            let is_longest = Some(at) == longest;
            let width =
                if is_longest { LINE_WIDTH.saturating_sub(others(at)) } else { width(span) };
            let sign = if span.in_job { JOB_SIGN } else { sign(span.place) };
            text.extend(std::iter::repeat_n(sign, width.max(1) as usize));
        }
        text.push('\n');
    }
    let places = Place::ALL.into_iter().filter(|place| *place != Place::NotKept);
    let key: String =
        places.map(|place| format!("{} {}   ", sign(place), place.meaning())).collect();
    format!("{text}{key}{JOB_SIGN} {}\n", Span::JOB)
}
