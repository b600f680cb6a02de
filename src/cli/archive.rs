//! `fuelcast archive`.

use std::process::ExitCode;

use anyhow::{Context, anyhow, ensure};
use indicatif::HumanBytes;
use serde::Serialize;
use serde_json::json;

use super::{keys, output};
use crate::app::{Archives, Settings};
use crate::archive::{self, Archive, BackupReport, Location};
use crate::ops::checksums::{self, CheckReport};
use crate::streams::StreamDef;
use crate::util::text::printable;
use crate::values::HeightRange;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Read every file at ARCHIVE_URL and compare it with its checksum. It needs no node and no NATS
    #[command(
        after_help = "Example:\n  ARCHIVE_URL=/var/lib/fuelcast fuelcast archive check outputs"
    )]
    Check(ChosenStreams),
    /// Make a whole copy of ARCHIVE_URL, or bring one up to date, while it is written. It needs no node and no NATS
    #[command(
        after_help = "Example:\n  ARCHIVE_URL=/var/lib/fuelcast fuelcast archive copy /mnt/backup"
    )]
    Copy {
        /// Where the copy is: a folder, file:///path or s3://bucket/prefix
        url: String,
        #[command(flatten)]
        chosen: ChosenStreams,
    },
    /// Let the deployment at NATS_URL write an archive that another has written, as after the loss of NATS
    #[command(after_help = "Example:\n  ARCHIVE_URL=/var/lib/fuelcast fuelcast archive adopt")]
    Adopt(super::adopt::Args),
}

#[derive(clap::Args)]
pub struct ChosenStreams {
    /// The streams [default: those in STREAMS]
    #[arg(value_name = "STREAM", value_parser = keys::stream)]
    streams: Vec<StreamDef>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

pub async fn command(command: Command) -> anyhow::Result<ExitCode> {
    let settings = super::settings()?;
    match command {
        Command::Adopt(args) => super::adopt::command(args).await,
        Command::Check(chosen) => {
            let check = async |archive: &Archive| {
                checksums::check(archive, output::progress(archive.stream.name, "bytes")).await
            };
            for_each_stream(&settings, chosen, check).await
        }
        Command::Copy { url, chosen } => {
            // The URL is not repeated, since a wrong one may hold a secret.
            let location = Location::parse(&url)
                .map_err(|allowed| anyhow!("URL is wrong. Allowed: {allowed}"))?;
            ensure!(!url.is_empty(), "URL is empty");
            ensure!(settings.archive.is_some(), Archives::NOT_SET);
            ensure!(settings.archive.as_ref() != Some(&location), "URL is ARCHIVE_URL itself");
            if let Location::Folder(folder) = &location {
                std::fs::create_dir_all(folder)
                    .with_context(|| format!("{} cannot be used as a folder", folder.display()))?;
            }
            let copies = Archives::at(&location, &settings)?;
            let copy = async |archive: &Archive| {
                let progress = output::progress(archive.stream.name, "bytes");
                archive.copy_to(&copies.of(&settings.buckets(), archive.stream), progress).await
            };
            for_each_stream(&settings, chosen, copy).await
        }
    }
}

/// What a command has found in one stream's folder.
trait FolderReport: Serialize {
    fn damaged(&self) -> &[String];
    fn summary(&self) -> String;
}

impl FolderReport for CheckReport {
    fn damaged(&self) -> &[String] {
        &self.damaged
    }

    fn summary(&self) -> String {
        format!("{} files, {}, {}", self.files, HumanBytes(self.bytes), blocks(&self.heights))
    }
}

impl FolderReport for BackupReport {
    fn damaged(&self) -> &[String] {
        &self.damaged
    }

    fn summary(&self) -> String {
        let (files, bytes) = (self.copied_files, HumanBytes(self.copied_bytes));
        format!("{files} files copied, {bytes}; the copy has {}", blocks(&self.heights))
    }
}

fn blocks(heights: &[HeightRange]) -> String {
    match heights {
        [] => "no blocks".into(),
        _ => {
            format!("blocks {}", Vec::from_iter(heights.iter().map(ToString::to_string)).join(", "))
        }
    }
}

/// Runs `work` on each stream's folder, and prints its reports. A stream with no archive there is a fault.
async fn for_each_stream<R: FolderReport>(
    settings: &Settings,
    chosen: ChosenStreams,
    work: impl AsyncFn(&Archive) -> archive::Result<Option<R>>,
) -> anyhow::Result<ExitCode> {
    let archives = Archives::open(settings)?.context(Archives::NOT_SET)?;
    let (mut reports, mut missing, mut text) = (Vec::new(), Vec::new(), String::new());
    for stream in keys::chosen(&chosen.streams, &settings.streams) {
        let (archive, name) = (archives.of(&settings.buckets(), stream), stream.name);
        let Some(report) = work(&archive).await? else {
            text += &format!("{name:<12} FAULTS {} holds no archive\n", archive.name());
            missing.push(name);
            continue;
        };
        let verdict = if report.damaged().is_empty() { "ok" } else { "FAULTS" };
        text += &format!("{name:<12} {verdict:<6} {}\n", report.summary());
        for path in report.damaged() {
            text += &format!("  damaged or missing: {}\n", printable(path));
        }
        if !report.damaged().is_empty() {
            text += &format!("  to rebuild them, run `fuelcast verify {name} --repair`\n");
        }
        reports.push(report);
    }
    ensure!(
        !reports.is_empty(),
        "ARCHIVE_URL holds no {}. Check it, API_VERSION and BUCKET_PREFIX",
        settings.buckets().data(if let [only] = missing[..] { only } else { "*" })
    );
    if !missing.is_empty() {
        text += "If the deployment has fewer streams, set STREAMS as it does.\n";
    }
    let ok = missing.is_empty() && reports.iter().all(|report| report.damaged().is_empty());
    let report = json!({ "ok": ok, "streams": reports, "missing": missing });
    output::report(chosen.json, &report, || text)?;
    Ok(ExitCode::from(u8::from(!ok)))
}
