//! `fuelcast export`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{bail, ensure};
use indicatif::HumanCount;
use serde_json::json;

use super::output;
use super::selection::{self, Selection};
use crate::mirror::{Export, ExportedTable, Period};
use crate::util::dates;
use crate::util::text::excerpt;

#[derive(clap::Args)]
pub struct Args {
    /// Where each TABLE.parquet is written; it is made if it is missing
    folder: PathBuf,
    #[command(flatten)]
    tables: selection::Args,
    /// Start at the first block from this time on: a day, a minute or a second, in UTC unless it has an offset
    #[arg(long, value_name = "TIME", value_parser = dates::period)]
    since: Option<(i64, i64)>,
    /// End with the last block of this day, minute or second
    #[arg(long, value_name = "TIME", value_parser = dates::period)]
    until: Option<(i64, i64)>,
    /// Start at the stream's lowest height, if the blocks from --from on have expired
    #[arg(long)]
    skip_expired: bool,
    /// Print the files as JSON
    #[arg(long)]
    json: bool,
}

pub async fn command(args: Args) -> anyhow::Result<ExitCode> {
    let period = Period { since: args.since.map(|it| it.0), until: args.until.map(|it| it.1) };
    let is_backwards = period.since.zip(period.until).is_some_and(|(since, until)| since > until);
    ensure!(!is_backwards, "--since is after --until");
    ensure!(
        !args.folder.to_string_lossy().contains("://"),
        "export writes to a folder, and not to a URL"
    );
    let Selection { client, groups, from, to, .. } =
        args.tables.or_to_latest().select(false).await?;
    let bars: Vec<_> =
        groups.iter().map(|group| output::progress(group.name(), "blocks")).collect();
    let folder = excerpt(&args.folder.to_string_lossy());
    let export = Export {
        client,
        folder: args.folder,
        groups,
        from,
        to: to.unwrap_or(crate::values::Height::MAX),
        period,
        skips_expired: args.skip_expired,
        on_progress: move |place: usize, done, total| bars[place](done, total),
    };
    let Some(ended) = super::stop_on_signal()?.run_until_cancelled(export.run()).await else {
        bail!("it was stopped, and has written no file");
    };
    drop(export);
    let tables = ended.map_err(|error| selection::explained(error, &folder))?;
    output::report(args.json, &json!({ "tables": tables }), || {
        let line =
            |ExportedTable { path, rows, first_height, complete_height, .. }: &ExportedTable| {
                format!(
                    "{}: {} rows of blocks {first_height} to {complete_height}\n",
                    path.display(),
                    HumanCount(*rows)
                )
            };
        tables.iter().map(line).collect()
    })?;
    Ok(ExitCode::SUCCESS)
}
