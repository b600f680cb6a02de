//! `fuelcast versions`.

use std::process::ExitCode;

use anyhow::{Context, bail};
use futures::future::join_all;
use indicatif::{HumanBytes, HumanCount};
use serde_json::json;
use time::Date;
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;

use super::{keys, output};
use crate::app::Deployment;
use crate::layout::{ApiVersion, VersionStatus};
use crate::ops::copy::{self, Copy};
use crate::ops::lifecycle::{self, VersionArchive};
use crate::ops::usage::{self, Usage};
use crate::streams::StreamDef;
use crate::util::dates;
use crate::util::text::{excerpt, printable};

const MAX_NOTE_BYTES: usize = 4096;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show each version's status, lag, size and consumers
    #[command(after_help = "Example:\n  fuelcast versions list --json")]
    List {
        /// Print them as JSON
        #[arg(long)]
        json: bool,
    },
    /// Seed a new version from an old one, without the node. Run it again to go on
    #[command(after_help = "Example:\n  fuelcast versions copy 0.1 0.2")]
    Copy {
        /// The version to read
        from: ApiVersion,
        /// The version to write, in this build's schemas
        to: ApiVersion,
        /// The streams to copy [default: those in STREAMS]
        #[arg(value_name = "STREAM", value_parser = keys::stream)]
        streams: Vec<StreamDef>,
        /// Print the outcome as JSON
        #[arg(long)]
        json: bool,
    },
    /// Tell a version's users that it is going away
    #[command(
        after_help = "Example:\n  fuelcast versions deprecate 0.1 --sunset 2027-03-31 --note \"move to 0.2\""
    )]
    Deprecate {
        /// The version
        version: ApiVersion,
        /// The day from which it may be retired, in UTC
        #[arg(long, value_name = "DATE", value_parser = dates::day)]
        sunset: Date,
        /// What its users should do
        #[arg(long, value_name = "TEXT")]
        note: Option<String>,
        /// Print its entry as JSON
        #[arg(long)]
        json: bool,
    },
    /// Delete a version's buckets for good, and its archive if a live version has the same heights
    #[command(after_help = "Example:\n  fuelcast versions retire 0.1")]
    Retire {
        /// The version
        version: ApiVersion,
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
        /// Also before its sunset, and while a publisher holds it, which then stops
        #[arg(long)]
        force: bool,
        /// Also delete an archive with heights that no live version has. It may be their only copy
        #[arg(long)]
        delete_archive: bool,
        /// Print the outcome as JSON
        #[arg(long)]
        json: bool,
    },
}

pub async fn command(command: Command) -> anyhow::Result<ExitCode> {
    let deployment = Deployment::open(super::settings()?).await?;
    match command {
        Command::List { json } => list(&deployment, json).await,
        Command::Copy { from, to, streams, json } => {
            copy(deployment, from, to, &streams, json).await
        }
        Command::Deprecate { version, sunset, note, json } => {
            deprecate(&deployment, version, sunset, note.as_deref(), json).await
        }
        Command::Retire { version, yes, force, delete_archive, json } => {
            retire(&deployment, version, yes, force, delete_archive, json).await
        }
    }?;
    Ok(ExitCode::SUCCESS)
}

async fn list(deployment: &Deployment, as_json: bool) -> anyhow::Result<()> {
    let node_tip = match deployment.feed_if_set().await? {
        Some(feed) => feed.info().await.ok().map(|node| node.tip),
        None => None,
    };
    let versions = usage::all(&deployment.registry(), node_tip).await?;
    let warning =
        usage::excess(versions.iter().map(|usage| &usage.info), deployment.settings.max_versions);
    warning.iter().for_each(|warning| warn!("{warning}"));
    output::report(as_json, &json!({ "versions": versions, "warning": warning }), || {
        if versions.is_empty() {
            return format!("{} has no version yet.\n", deployment.registry().bucket().name());
        }
        let head = [
            "version",
            "status",
            "height",
            "lag",
            "records",
            "bytes",
            "archive",
            "consumers",
            "publishers",
            "sunset",
            "note",
        ];
        output::table(head, versions.iter().map(cells)).concat()
    })
}

fn cells(usage: &Usage) -> [String; 11] {
    let or_dash = |text: Option<String>| text.map_or("-".into(), |text| excerpt(&text));
    [
        usage.info.version.to_string(),
        usage.info.status.to_string(),
        or_dash(usage.block_number.map(|height| height.to_string())),
        or_dash(usage.lag_blocks.map(|lag| lag.to_string())),
        HumanCount(usage.records).to_string(),
        HumanBytes(usage.bytes).to_string(),
        or_dash((usage.archive_bytes > 0).then(|| HumanBytes(usage.archive_bytes).to_string())),
        usage.consumers.to_string(),
        usage.publishers.len().to_string(),
        or_dash(usage.info.sunset.clone()),
        or_dash(usage.info.note.clone()),
    ]
}

async fn copy(
    mut deployment: Deployment,
    from: ApiVersion,
    to: ApiVersion,
    streams: &[StreamDef],
    as_json: bool,
) -> anyhow::Result<()> {
    if from == to {
        bail!("both versions are {from}");
    }
    let registry = deployment.registry();
    lifecycle::known(&registry, from).await?;
    let client = deployment.client(from).await?;
    deployment.settings.api_version = to;
    let (policy, stop) = (deployment.policy(false)?, super::stop_on_signal()?);
    let mut tasks = Vec::new();
    for stream in keys::chosen(streams, &deployment.settings.streams) {
        let source = client.source(stream.name, Default::default(), stream.order);
        let copy = Copy {
            stream,
            from,
            source,
            target: deployment.store(&stream),
            archives: deployment
                .archives()?
                .map(|all| [from, to].map(|version| all.of(&registry.buckets_of(version), stream))),
            policy: policy.clone(),
            stop: stop.clone(),
        };
        tasks.push(AbortOnDropHandle::new(tokio::spawn(async move {
            copy.run(output::progress(stream.name, "blocks")).await
        })));
    }
    let mut reports = Vec::new();
    for report in join_all(tasks).await {
        reports.push(
            report?.context("the copy stopped, and goes on from there when it is run again")?,
        );
    }
    let check = format!("API_VERSION={to} fuelcast verify");
    output::report(
        as_json,
        &json!({ "from": from, "to": to, "streams": reports, "check_with": check }),
        || {
            let lines: String = reports.iter().map(copied).collect();
            format!(
                "{lines}Start the publisher of {to}, which goes on from here. A copy carries over any wrong record, so then run:\n  {check}\n"
            )
        },
    )
}

fn copied(report: &copy::Report) -> String {
    let mut lines = vec![match report.blocks {
        Some(blocks) => format!(
            "{:<12} has blocks {blocks}; {} records copied now",
            report.stream,
            HumanCount(report.records)
        ),
        None => format!("{:<12} not copied", report.stream),
    }];
    lines.extend(report.archive.iter().map(|archive| {
        format!(
            "  archive: {} files copied and {} rewritten now",
            archive.copied, archive.rewritten
        )
    }));
    lines.extend(report.left.iter().map(|why| format!("  left for the publisher: {why}")));
    if !report.changes.is_empty() {
        lines.push(format!(
            "  migrated: {}. `verify --repair` fills in what only the node knows",
            report.changes.join("; ")
        ));
    }
    if report.unreadable > 0 {
        lines.push(format!("  {} values were no records, and are left out", report.unreadable));
    }
    lines.iter().map(|line| printable(line) + "\n").collect()
}

async fn deprecate(
    deployment: &Deployment,
    version: ApiVersion,
    sunset: Date,
    note: Option<&str>,
    as_json: bool,
) -> anyhow::Result<()> {
    if note.is_some_and(|note| note.len() > MAX_NOTE_BYTES) {
        bail!("--note is longer than {MAX_NOTE_BYTES} bytes");
    }
    let registry = deployment.registry();
    let info = lifecycle::deprecate(&registry, version, sunset, note).await?;
    let all = registry.all().await?;
    if sunset <= dates::today() {
        warn!("{sunset} has come already, so its users get no notice");
    }
    if all.iter().all(|other| other.status != VersionStatus::Live) {
        warn!("no version is live, so its users have nowhere to go");
    }
    output::report(as_json, &info, || {
        format!("Its clients are now told: {}\n", info.notice(&all).unwrap_or_default())
    })
}

async fn retire(
    deployment: &Deployment,
    version: ApiVersion,
    yes: bool,
    force: bool,
    delete_archive: bool,
    as_json: bool,
) -> anyhow::Result<()> {
    let registry = deployment.registry();
    let check = async || {
        let info = lifecycle::known(&registry, version).await?;
        let objections = if force {
            Vec::new()
        } else {
            lifecycle::objections(&registry, &info, dates::today()).await?
        };
        if !objections.is_empty() {
            bail!(
                "API version {version} is not retired, because {}. --force does it anyway",
                objections.join(", and ")
            );
        }
        Ok(info)
    };
    let mut info = check().await?;
    let all = deployment.archives()?;
    let archive_of = |stream| Some(all.as_ref()?.of(&registry.buckets_of(version), stream));
    let archives = lifecycle::archives(&registry, version, archive_of).await?;
    let is_deleted = |it: &VersionArchive| delete_archive || it.only_here.count() == 0;
    let (doomed, kept): (Vec<_>, Vec<_>) = archives.into_iter().partition(is_deleted);
    let kept_lines: String = kept.iter().map(|it| format!("\nKept: {}", describe(it))).collect();
    if !yes {
        let lines: String =
            doomed.iter().map(|it| format!("\nDeleted too: {}", describe(it))).collect();
        confirm(&usage::one(&registry, info).await?, &(lines + &kept_lines)).await?;
        // The answer may have taken a while.
        info = check().await?;
    }
    let deleted = lifecycle::retire(&registry, &info, &doomed).await?;
    let kept: Vec<String> = kept.iter().map(|it| it.archive.name()).collect();
    let outcome = json!({ "version": version, "status": VersionStatus::Retired, "deleted": deleted, "kept": kept });
    output::report(as_json, &outcome, || {
        let deleted = if deleted.is_empty() { "nothing".into() } else { deleted.join(", ") };
        format!("API version {version} is retired. Deleted: {deleted}{kept_lines}\n")
    })
}

fn describe(VersionArchive { archive, contents, only_here }: &VersionArchive) -> String {
    let (records, bytes) = (HumanCount(contents.records), HumanBytes(contents.bytes));
    let heights: Vec<String> = only_here.as_slice().iter().map(ToString::to_string).collect();
    let copies = match &heights[..] {
        [] => "A live version has all its blocks".into(),
        _ => format!("No live version has its blocks {}", heights.join(", ")),
    };
    format!("the archive at {}, with {records} records, {bytes}. {copies}", archive.name())
}

/// `archives` has a line for each of the version's archives.
async fn confirm(usage: &Usage, archives: &str) -> anyhow::Result<()> {
    let (version, records, bytes) =
        (usage.info.version, HumanCount(usage.records), HumanBytes(usage.bytes));
    let what = format!(
        "This deletes the buckets of API version {version} for good: {records} records, {bytes}; consumers connected: {}{archives}",
        usage.consumers
    );
    output::confirm(&what, &version.to_string()).await
}
