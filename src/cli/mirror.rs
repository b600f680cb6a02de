//! `fuelcast mirror`.

use std::process::ExitCode;

use anyhow::{anyhow, bail};
use indicatif::{HumanCount, ProgressBar};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::json;
use tracing::info;

use super::output;
use super::selection::{self, Selection};

use crate::mirror::{DatabaseUrl, GroupReport, SqlMirror, TableGroup};
use crate::values::Height;

#[derive(clap::Args)]
pub struct Args {
    /// sqlite://PATH, or what psql takes: postgres://USER@HOST/DATABASE, or "host=… dbname=…"
    url: String,
    #[command(flatten)]
    tables: selection::Args,
    /// Go on when blocks that a table needs have expired; its first_height rises past the gap
    #[arg(long)]
    skip_expired: bool,
    /// Delete the rows of values and contracts that have left the filter; otherwise they stay, and are still corrected
    #[arg(long)]
    prune: bool,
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
    args.tables.check()?;
    let location: DatabaseUrl = args.url.parse().map_err(|problem: String| anyhow!(problem))?;
    let Selection { client, groups, from, to, lists } = args.tables.select(true).await?;
    let names: Vec<&str> = groups.iter().map(TableGroup::name).collect();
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
            let waiting = commit.waits_for.map(|stream| format!(", waiting for {stream}"));
            table.line.set_message(table.text() + &waiting.unwrap_or_default());
        }
    };
    let (groups, _following) = lists.follow(groups);
    let mirror = SqlMirror {
        client,
        location: location.clone(),
        tables: groups,
        from,
        to,
        skips_expired: args.skip_expired,
        prunes: args.prune,
        on_commit,
    };
    match super::stop_on_signal()?.run_until_cancelled(mirror.run()).await {
        Some(Err(error)) => return Err(selection::explained(error, &location)),
        None if to.is_some() => bail!(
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
