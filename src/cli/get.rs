//! `fuelcast get`.

use std::process::ExitCode;

use anyhow::Context;
use serde_json::value::RawValue;

use super::tail::Decoding;
use super::{abi, keys};
use crate::client::TransactionParts;
use crate::streams::StreamDef;
use crate::streams::records::{Record, Transaction};

#[derive(clap::Args)]
pub struct Args {
    /// The record's stream
    #[arg(value_parser = keys::stream)]
    stream: StreamDef,
    /// The record's whole key; for a block, its height. A transaction's id gives it with its inputs, outputs and receipts
    key: String,
    #[command(flatten)]
    abi: abi::Args,
    /// Print the value on one line, exactly as it is stored
    #[arg(long)]
    json: bool,
}

pub async fn command(args: Args) -> anyhow::Result<ExitCode> {
    if args.stream.name == Transaction::STREAM && !args.key.contains('.') {
        return transaction(&args).await;
    }
    anyhow::ensure!(
        args.abi.read(&mut Default::default())?.is_none(),
        "an ABI is for a transaction's id, or for `tail logs`"
    );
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

#[derive(serde::Serialize)]
struct Explained {
    #[serde(flatten)]
    parts: TransactionParts,
    #[serde(flatten)]
    revert: Option<Decoding>,
}

async fn transaction(args: &Args) -> anyhow::Result<ExitCode> {
    let contracts = args.abi.read(&mut Default::default())?;
    let id = args.stream.spell("tx_id", &args.key).map_err(anyhow::Error::msg)?;
    let client = super::client().await?.0;
    let held = client.source_named(Transaction::STREAM)?.held().await?;
    let Some(parts) = client.transaction(id.parse()?).await? else {
        anyhow::bail!(
            "no transaction {id} is in the blocks {held}, which are all that the stream holds"
        );
    };
    let revert = contracts.and_then(|contracts| contracts.revert(&parts.receipts));
    let parts = Explained { parts, revert: revert.map(Decoding::from) };
    let text = if args.json {
        serde_json::to_string(&parts)
    } else {
        serde_json::to_string_pretty(&parts)
    };
    super::print(format_args!("{}\n", text?))?;
    Ok(ExitCode::SUCCESS)
}
