//! `fuelcast mirror`.

use std::process::ExitCode;

use anyhow::{Context, anyhow, bail};
use indicatif::{HumanCount, ProgressBar};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::json;
use tracing::{info, warn};

use super::{abi, keys, output};
use crate::abi::Contracts;
use crate::client::{Client, Error, Start};
use crate::layout::Pattern;
use crate::mirror::{self, DatabaseUrl, GroupReport, SqlMirror, TableGroup};
use crate::streams::StreamDef;
use crate::streams::records::{Log, Record, Transaction};
use crate::util::text::excerpt;
use crate::values::Height;

#[derive(clap::Args)]
pub struct Args {
    /// sqlite://PATH, or what psql takes: postgres://USER@HOST/DATABASE, or "host=… dbname=…"
    url: String,
    /// The streams to mirror [default: with an ABI none, and else those in STREAMS that are published]
    // As text, since clap would print a misplaced URL with its password.
    #[arg(value_name = "STREAM")]
    streams: Vec<String>,
    /// Where a new table starts, and how far back one that exists is filled [default: the stream's first height]
    #[arg(long, value_name = "HEIGHT")]
    from: Option<Height>,
    /// Exit once every table is complete up to this height
    #[arg(long, value_name = "HEIGHT")]
    to: Option<Height>,
    /// Only records whose key has this token, such as owner=A,B or owner=@FILE, or outputs.kind=coin for one stream; may be repeated
    #[arg(long, value_name = "[STREAM.]NAME=VALUE")]
    filter: Vec<String>,
    #[command(flatten)]
    abi: abi::Args,
    /// Also keep `transactions`, with only those that the other tables' rows belong to
    #[arg(long)]
    with_transactions: bool,
    /// Go on when blocks that a table needs have expired; its first_height rises past the gap
    #[arg(long)]
    skip_expired: bool,
    /// Print the tables' positions at the end as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct TableProgress {
    stream: &'static str,
    complete_height: Option<Height>,
    /// By this run.
    rows_written: u64,
    #[serde(skip)]
    line: ProgressBar,
}

impl TableProgress {
    fn text(&self) -> String {
        let complete = self
            .complete_height
            .map_or("no block is complete".into(), |height| format!("complete up to {height}"));
        format!("{complete}, {} rows written", HumanCount(self.rows_written))
    }
}

pub async fn command(args: Args) -> anyhow::Result<ExitCode> {
    keys::check_heights(args.from, args.to)?;
    let named =
        args.streams.iter().flat_map(|list| list.split(',')).map(|name| match keys::stream(name) {
            Err(_) if name.contains([':', '@']) => {
                Err(anyhow!("the URL goes first, and then the streams"))
            }
            named => named.map_err(|allowed| anyhow!("{} is no stream: {allowed}", excerpt(name))),
        });
    let named = named.collect::<anyhow::Result<Vec<_>>>()?;
    let location: DatabaseUrl = args.url.parse().map_err(|problem: String| anyhow!(problem))?;
    let contracts = args.abi.read()?;
    if contracts.as_ref().is_some_and(|contracts| contracts.listed().is_empty()) {
        bail!("--abi needs --contract, since any contract can log what looks like these events");
    }
    let (client, settings) = super::client().await?;
    let usual = if contracts.is_some() { &[][..] } else { &settings.streams };
    let streams =
        published(&client, &args, wanted(&args, keys::chosen(&named, usual), contracts)?).await?;
    let names: Vec<&str> = streams.iter().map(TableGroup::name).collect();
    info!("mirroring {} to {location}", names.join(", "));

    let table = |stream| TableProgress {
        stream,
        complete_height: None,
        rows_written: 0,
        line: output::spinner(stream, "starting"),
    };
    let tables = Mutex::new(names.into_iter().map(table).collect::<Vec<_>>());
    let on_commit = |commit: GroupReport<'_>| {
        for table in tables.lock().iter_mut().filter(|table| table.stream == commit.stream) {
            (table.complete_height, table.rows_written) =
                (commit.complete_height, table.rows_written + commit.rows);
            table.line.set_message(table.text());
        }
    };
    let mirror = SqlMirror {
        client,
        location: location.clone(),
        tables: streams,
        from: args.from,
        to: args.to,
        skips_expired: args.skip_expired,
        on_commit,
    };
    match super::stop_on_signal()?.run_until_cancelled(mirror.run()).await {
        Some(Err(mirror::Error::Source(error @ Error::BelowFirstBlock { .. }))) => {
            bail!("{error}. --skip-expired goes on from there")
        }
        Some(Err(mirror::Error::Source(error))) => return Err(error.into()),
        Some(Err(error)) => bail!("{location} cannot be used: {error}"),
        None if args.to.is_some() => bail!(
            "it was stopped before every table had reached --to, and goes on when it is run again"
        ),
        _ => {}
    }

    let tables = tables.into_inner();
    tables.iter().for_each(|table| table.line.finish_and_clear());
    output::report(args.json, &json!({ "tables": tables }), || {
        tables.iter().map(|table| format!("{:<12} {}\n", table.stream, table.text())).collect()
    })?;
    Ok(ExitCode::SUCCESS)
}

fn wanted(
    args: &Args,
    mut streams: Vec<StreamDef>,
    contracts: Option<Contracts>,
) -> anyhow::Result<Vec<TableGroup>> {
    streams.retain(|stream| !args.with_transactions || stream.name != Transaction::STREAM);
    let logs = crate::streams::named(Log::STREAM).filter(|_| contracts.is_some());
    let events = logs.map(|logs| StreamDef { name: TableGroup::EVENTS, ..*logs });
    let filtered: Vec<StreamDef> = streams.iter().copied().chain(events).collect();
    let mut patterns = keys::patterns(&filtered, &args.filter)?;
    let events = contracts.and_then(|contracts| {
        Some(TableGroup::Events { keys: Contracts::with_status(&patterns.pop()?), contracts })
    });
    let records =
        streams.iter().zip(patterns).map(|(it, keys)| TableGroup::Stream { stream: it.name, keys });
    Ok(records.chain(events).collect())
}

/// The tables. Asked before the database is opened, so that a slip makes no file.
async fn published(
    client: &Client,
    args: &Args,
    all: Vec<TableGroup>,
) -> anyhow::Result<Vec<TableGroup>> {
    let (mut tables, mut unpublished) = (Vec::new(), Vec::new());
    for group in all {
        let first_block = match client.follow_raw(&group.query(None), Start::First).await {
            Err(error @ Error::NotPublished { .. }) if args.streams.is_empty() => {
                unpublished.push((group.stream(), error));
                continue;
            }
            found => found?.cursor().first_height(),
        };
        if let Some(to) = args.to.filter(|to| *to < first_block) {
            bail!("--to {to} is below the lowest height of {}, {first_block}", group.stream());
        }
        tables.push(group);
    }
    if tables.is_empty() {
        return Err(unpublished.into_iter().next().context("no stream is chosen")?.1.into());
    }
    unpublished.iter().for_each(|(name, _)| warn!("{name} is not published, and gets no table"));
    if args.with_transactions {
        let mut filters: Vec<(&str, Pattern)> = Vec::new();
        for (stream, keys) in tables.iter().flat_map(TableGroup::filters) {
            match filters.iter().find(|(earlier, _)| *earlier == stream) {
                None => filters.push((stream, keys)),
                Some((_, earlier)) if earlier.covers(&keys) => {}
                Some(_) => bail!(
                    "with --with-transactions, the filter of logs must let all events through"
                ),
            }
        }
        tables.push(TableGroup::Touched(filters));
    }
    Ok(tables)
}
