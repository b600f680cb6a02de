//! The command line.

mod changelog;
mod connect;
mod dev;
mod get;
mod keys;
mod local_nats;
mod run;
mod tail;
mod verify;

use std::io::Write;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::telemetry::logs;

/// Publishes the Fuel blockchain to NATS, proves what it stored, and corrects it in place.
///
/// Settings come from the environment and from the file that ENV_FILE names.
#[derive(Parser)]
#[command(name = "fuelcast", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Publish the chain at FUEL_NODE_URL to NATS_URL
    #[command(
        after_help = "Example:\n  FUEL_NODE_URL=http://127.0.0.1:4000 START_BLOCK=latest fuelcast run"
    )]
    Run,
    /// Try it out, with a local nats-server and a simulated chain
    #[command(
        after_help = "Examples:\n  fuelcast dev\n  FUEL_NODE_URL=http://127.0.0.1:4000 fuelcast dev"
    )]
    Dev(dev::Args),
    /// Recompute records from the node and compare them with the buckets
    #[command(
        after_help = "Examples:\n  fuelcast verify\n  fuelcast verify outputs utxos --from 1000 --to 2000 --repair"
    )]
    Verify(verify::Args),
    /// Follow a stream's records, progress and corrections
    #[command(
        after_help = "Examples:\n  fuelcast tail blocks\n  fuelcast tail outputs --from 0 --filter kind=coin --cursor place.json --json"
    )]
    Tail(tail::Args),
    /// Print one record
    #[command(after_help = "Example:\n  fuelcast get blocks 42")]
    Get(get::Args),
    /// Print what has been corrected
    #[command(
        after_help = "Examples:\n  fuelcast changelog\n  fuelcast changelog outputs --markdown"
    )]
    Changelog(changelog::Args),
}

/// Runs the command in the process's arguments. An error means that it could not run, or refused to.
pub async fn main() -> anyhow::Result<ExitCode> {
    let command = Cli::parse().command;
    logs::init(if matches!(command, Command::Run | Command::Dev(_)) { "info" } else { "warn" });
    match command {
        Command::Run => run::command().await,
        Command::Dev(args) => dev::command(args).await,
        Command::Verify(args) => verify::command(args).await,
        Command::Tail(args) => tail::command(args).await,
        Command::Get(args) => get::command(args).await,
        Command::Changelog(args) => changelog::command(args).await,
    }
}

/// Cancelled by SIGTERM or SIGINT, which from now on no longer end the process by themselves.
fn stop_on_signal() -> std::io::Result<CancellationToken> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop = CancellationToken::new();
    let on_signal = stop.clone().drop_guard();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        drop(on_signal);
    });
    Ok(stop)
}

/// Prints to standard output. A reader that has gone, such as `head`, is no error.
fn print(text: impl std::fmt::Display) -> std::io::Result<()> {
    match logs::PROGRESS
        .suspend(|| write!(std::io::stdout(), "{text}").and_then(|()| std::io::stdout().flush()))
    {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        printed => printed,
    }
}
