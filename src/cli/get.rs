//! `fuelcast get`.

use std::process::ExitCode;

use anyhow::Context;
use serde_json::value::RawValue;

use super::keys;
use crate::streams::StreamDef;

#[derive(clap::Args)]
pub struct Args {
    /// The record's stream
    #[arg(value_parser = keys::stream)]
    stream: StreamDef,
    /// The record's whole key; for a block, its height
    key: String,
    /// Print the value on one line, exactly as it is stored
    #[arg(long)]
    json: bool,
}

pub async fn command(args: Args) -> anyhow::Result<ExitCode> {
    let key = keys::key(&args.stream, &args.key)?;
    let source = super::client().await?.0.source(
        args.stream.name,
        Default::default(),
        args.stream.order,
    );
    let record = source
        .get(&key)
        .await?
        .with_context(|| format!("{} has no record {key}", source.bucket))?;
    if args.json {
        super::print(format_args!("{}\n", record.parse::<Box<RawValue>>()?))?;
    } else {
        super::print(format_args!("{:#}\n", record.parse::<serde_json::Value>()?))?;
    }
    Ok(ExitCode::SUCCESS)
}
