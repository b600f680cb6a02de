//! `fuelcast get`.

use std::process::ExitCode;

use anyhow::Context;
use serde_json::value::RawValue;

use super::keys;
use crate::streams::StreamDef;
use crate::streams::records::{Record, Transaction};

#[derive(clap::Args)]
pub struct Args {
    /// The record's stream
    #[arg(value_parser = keys::stream)]
    stream: StreamDef,
    /// The record's whole key; for a block, its height. A transaction's id gives it with its inputs, outputs and receipts
    key: String,
    /// Print the value on one line, exactly as it is stored
    #[arg(long)]
    json: bool,
}

pub async fn command(args: Args) -> anyhow::Result<ExitCode> {
    if args.stream.name == Transaction::STREAM && !args.key.contains('.') {
        return transaction(&args).await;
    }
    let key = keys::key(&args.stream, &args.key)?;
    let source =
        super::client().await?.0.source(args.stream.name, Default::default(), args.stream.order);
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

async fn transaction(args: &Args) -> anyhow::Result<ExitCode> {
    let id = args.stream.spell("tx_id", &args.key).map_err(anyhow::Error::msg)?;
    let client = super::client().await?.0;
    let held = client.source_named(Transaction::STREAM)?.held().await?;
    let Some(parts) = client.transaction(id.parse()?).await? else {
        anyhow::bail!(
            "no transaction {id} is in the blocks {held}, which are all that the stream holds"
        );
    };
    let text = if args.json {
        serde_json::to_string(&parts)
    } else {
        serde_json::to_string_pretty(&parts)
    };
    super::print(format_args!("{}\n", text?))?;
    Ok(ExitCode::SUCCESS)
}
