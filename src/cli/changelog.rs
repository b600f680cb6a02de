//! `fuelcast changelog`.

use std::process::ExitCode;

use super::keys;
use crate::client::Error;
use crate::layout::ChangelogEntry;
use crate::streams::StreamDef;
use crate::telemetry::entries::{changed, state};
use crate::util::dates;
use crate::util::text::printable;
use crate::values::HeightRange;

#[derive(clap::Args)]
pub struct Args {
    /// The streams to show [default: those in STREAMS]
    #[arg(value_name = "STREAM", value_parser = keys::stream)]
    streams: Vec<StreamDef>,
    /// Print a Markdown table, for release notes
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
    /// Print the entries as a JSON array
    #[arg(long)]
    json: bool,
}

pub async fn command(args: Args) -> anyhow::Result<ExitCode> {
    let (client, settings) = super::client().await?;
    let (mut entries, mut unpublished) = (Vec::new(), Vec::new());
    let streams = keys::chosen(&args.streams, &settings.streams);
    for stream in &streams {
        match client.changelog(stream.name).await {
            Err(error @ Error::NotPublished { .. }) if args.streams.is_empty() => {
                unpublished.push(error)
            }
            of_stream => entries.extend(of_stream?),
        }
    }
    if unpublished.len() == streams.len() {
        return Err(unpublished.remove(0).into());
    }
    entries.sort_by_key(|entry| entry.started_at);

    super::print(match () {
        () if args.json => serde_json::to_string(&entries)? + "\n",
        () if entries.is_empty() => "No stream has been corrected.\n".into(),
        () if args.markdown => markdown(&entries),
        () => entries.iter().map(readable).collect(),
    })?;
    Ok(ExitCode::SUCCESS)
}

fn readable(entry: &ChangelogEntry) -> String {
    let ChangelogEntry { number, cause, strategy, written, removed, .. } = entry;
    let state = state(entry);
    let reason = entry
        .reason
        .as_deref()
        .map(|reason| format!("  reason: {}\n", printable(reason)))
        .unwrap_or_default();
    format!(
        "{}.{number}  {}  {cause}, by {strategy} over {}  {state}\n  changed: {} ({written} written, {removed} removed)\n{reason}",
        printable(&entry.stream),
        dates::shown(entry.started_at),
        HeightRange::new(entry.from, entry.to),
        changed(entry),
    )
}

fn markdown(entries: &[ChangelogEntry]) -> String {
    let row = |entry: &ChangelogEntry| {
        let (stream, reason) =
            (escaped(&entry.stream), escaped(entry.reason.as_deref().unwrap_or_default()));
        format!(
            "| {} | {stream} | {} | {} | {reason} |\n",
            dates::shown(entry.started_at),
            entry.cause,
            changed(entry)
        )
    };
    let head =
        "| when | stream | cause | heights to aggregate again | reason |\n|---|---|---|---|---|\n";
    std::iter::once(head.to_owned()).chain(entries.iter().map(row)).collect()
}

/// Text that stays text in a Markdown table.
fn escaped(text: &str) -> String {
    let one_line = printable(&text.split_whitespace().collect::<Vec<_>>().join(" "));
    let escape = |character: char| {
        ["\\`*_[]<>|&!#~@:$".contains(character).then_some('\\'), Some(character)]
    };
    one_line.chars().flat_map(escape).flatten().collect()
}
