//! `fuelcast schema`.

mod check;
mod show;

use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::json;

use super::{keys, output};
use crate::app::Deployment;
use crate::ops::schemas;
use crate::streams::StreamDef;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print this build's schemas, or the registered ones
    #[command(
        after_help = "Examples:\n  fuelcast schema show outputs --json\n  fuelcast schema show --registered"
    )]
    Show {
        /// The streams to show [default: those in STREAMS]
        #[arg(value_name = "STREAM", value_parser = keys::stream)]
        streams: Vec<StreamDef>,
        /// Those in NATS under API_VERSION, with their history
        #[arg(long)]
        registered: bool,
        /// Print them as JSON, with each value's JSON Schema
        #[arg(long)]
        json: bool,
    },
    /// Compare this build's schemas with the committed and the registered ones
    ///
    /// It reads the folder `schemas` if there is one, and NATS if NATS_URL is set or there is no folder.
    #[command(
        after_help = "Examples:\n  fuelcast schema check --write\n  NATS_URL=nats://127.0.0.1:4222 fuelcast schema check"
    )]
    Check {
        /// The folder of committed schemas [default: schemas]
        #[arg(long, value_name = "DIR")]
        dir: Option<PathBuf>,
        /// Add new revisions to the folder, if the API version allows them
        #[arg(long)]
        write: bool,
        /// Print the outcome as JSON
        #[arg(long)]
        json: bool,
    },
    /// Unregister a revision, once no record uses it
    #[command(after_help = "Example:\n  fuelcast schema drop outputs 1")]
    Drop {
        /// The stream
        #[arg(value_parser = keys::stream)]
        stream: StreamDef,
        /// The revision
        revision: u32,
        /// Print the outcome as JSON
        #[arg(long)]
        json: bool,
    },
}

pub async fn command(command: Command) -> anyhow::Result<ExitCode> {
    let settings = super::settings()?;
    match command {
        Command::Show { streams, registered, json } => {
            let streams = keys::chosen(&streams, &settings.streams);
            if registered {
                show::registered(&Deployment::open(settings).await?, &streams, json).await
            } else {
                show::own(&streams, json)
            }
        }
        Command::Check { dir, write, json } => check::check(settings, dir, write, json).await,
        Command::Drop { stream, revision, json } => {
            unregister(&Deployment::open(settings).await?, stream, revision, json).await
        }
    }?;
    Ok(ExitCode::SUCCESS)
}

async fn unregister(
    deployment: &Deployment,
    stream: StreamDef,
    revision: u32,
    as_json: bool,
) -> anyhow::Result<()> {
    let (store, name) = (deployment.store(&stream), stream.name);
    schemas::drop_revision(
        &*store,
        deployment.archive(stream)?.as_deref(),
        revision,
        output::progress(name, "messages"),
    )
    .await?;
    output::report(as_json, &json!({ "stream": name, "dropped": revision }), || {
        format!("No record of {name} uses revision {revision}, and it is dropped.\n")
    })
}
