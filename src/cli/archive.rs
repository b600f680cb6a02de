//! `fuelcast archive`.

use std::process::ExitCode;

use anyhow::{Context, ensure};
use indicatif::HumanBytes;
use serde_json::json;

use super::{keys, output};
use crate::app::Archives;
use crate::ops::checksums::{self, Report};
use crate::streams::StreamDef;
use crate::util::text::printable;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Read every file at ARCHIVE_URL and compare it with its checksum. It needs no node and no NATS
    #[command(
        after_help = "Example:\n  ARCHIVE_URL=/var/lib/fuelcast fuelcast archive check outputs"
    )]
    Check {
        /// The streams to check [default: those in STREAMS]
        #[arg(value_name = "STREAM", value_parser = keys::stream)]
        streams: Vec<StreamDef>,
        /// Print the report as JSON
        #[arg(long)]
        json: bool,
    },
}

pub async fn command(Command::Check { streams, json }: Command) -> anyhow::Result<ExitCode> {
    let settings = super::settings()?;
    let archives = Archives::open(&settings)?.context(Archives::NOT_SET)?;
    let mut reports = Vec::new();
    for stream in keys::chosen(&streams, &settings.streams) {
        let archive = archives.of(&settings.buckets(), stream);
        let report = checksums::check(&archive, output::progress(stream.name, "bytes")).await?;
        ensure!(report.is_some() || streams.is_empty(), "{} holds no archive", archive.name());
        reports.extend(report);
    }
    ensure!(
        !reports.is_empty(),
        "ARCHIVE_URL holds no {}. Check it, API_VERSION and BUCKET_PREFIX",
        settings.buckets().data("*")
    );
    let ok = reports.iter().all(|report| report.damaged.is_empty());
    output::report(json, &json!({ "ok": ok, "streams": reports }), || {
        reports.iter().map(readable).collect()
    })?;
    Ok(ExitCode::from(u8::from(!ok)))
}

fn readable(Report { stream, files, bytes, damaged }: &Report) -> String {
    let verdict = if damaged.is_empty() { "ok" } else { "FAULTS" };
    let mut text = format!("{stream:<12} {verdict:<6} {files} files, {}\n", HumanBytes(*bytes));
    text.extend(damaged.iter().map(|path| format!("  damaged or missing: {}\n", printable(path))));
    if !damaged.is_empty() {
        text += &format!("  to rebuild them, run `fuelcast verify {stream} --repair`\n");
    }
    text
}
