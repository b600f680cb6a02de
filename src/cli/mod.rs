//! The command line: arguments in, and text out.

mod abi;
mod adopt;
mod archive;
mod cancel;
mod changelog;
mod cursor_file;
mod dev;
#[cfg(feature = "mirror")]
mod export;
mod get;
mod health;
mod keys;
mod list_files;
#[cfg(feature = "mirror")]
mod mirror;
mod output;
mod plan;
mod replaced_file;
mod schema;
#[cfg(feature = "mirror")]
mod selection;
mod standalone;
mod status;
mod tail;
mod values_file;
mod verify;
mod versions;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::app::{self, Daemon, Deployment, Settings, SettingsError};
use crate::client::{Client, Options};
use crate::telemetry::logs;
use crate::util::text::cause_chain;

/// Publishes the Fuel blockchain to NATS, proves what it stored, and corrects it in place.
///
/// Settings come from the environment and from the file that ENV_FILE names.
#[derive(Parser)]
#[command(
    name = "fuelcast",
    version,
    after_help = "Examples:
  fuelcast dev                                      try it, with nothing else running
  FUEL_NODE_URL=http://127.0.0.1:4000 fuelcast run  publish a node's chain
  fuelcast status --watch                           see how the streams are doing
  fuelcast tail outputs --from 0                    read a stream"
)]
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
    /// Run NATS, the publisher and the service for a real node, and keep all they have in one folder
    #[command(
        after_help = "Examples:\n  FUEL_NODE_URL=http://127.0.0.1:4000 fuelcast standalone chain\n  FUEL_NODE_URL=http://127.0.0.1:4000 STREAMS=logs fuelcast standalone events"
    )]
    Standalone(standalone::Args),
    /// Answer DApps' queries and subscriptions, over NATS and at SERVE_ADDR. Any number may run
    #[command(
        after_help = "Examples:\n  fuelcast serve\n  SERVE_ADDR=0.0.0.0:8090 ARCHIVE_URL=s3://chain/fuel fuelcast serve"
    )]
    Serve,
    /// Show each stream's height, lag, state, owner, counters and job
    #[command(
        after_help = "Examples:\n  fuelcast status --watch\n  API_VERSION=0.2 fuelcast status --json"
    )]
    Status(status::Args),
    /// Say what the settings would republish, and change nothing
    #[command(
        after_help = "Examples:\n  fuelcast plan --env-file candidate.env\n  fuelcast plan --since \"2026-12-24 18:00\" --until 2026-12-25"
    )]
    Plan(plan::Args),
    /// End a mistaken job, and refill what it has withdrawn
    #[command(after_help = "Examples:\n  fuelcast cancel outputs\n  fuelcast cancel all")]
    Cancel(cancel::Args),
    /// Recompute records from the node and compare them with the buckets
    #[command(
        after_help = "Examples:\n  fuelcast verify\n  fuelcast verify outputs utxos --from 1000 --to 2000 --repair"
    )]
    Verify(verify::Args),
    /// Follow streams' records, progress and corrections
    #[command(
        after_help = "Examples:\n  fuelcast tail blocks\n  fuelcast tail outputs --from 0 --filter kind=coin,variable --cursor place.json --json\n  fuelcast tail inputs,outputs --filter owner=@wallets.txt --with-transactions"
    )]
    Tail(tail::Args),
    /// Keep tables in SQLite or PostgreSQL equal to the streams
    #[cfg(feature = "mirror")]
    #[command(
        after_help = "Examples:\n  fuelcast mirror sqlite://fuel.db\n  FUELCAST_URL=https://fuel.example.org fuelcast mirror sqlite://dex.db --abi amm-abi.json --contract 0x…\n  fuelcast mirror postgres://dapp@127.0.0.1/fuel outputs --from 1000 --filter owner=@wallets.txt"
    )]
    Mirror(mirror::Args),
    /// Write streams or a contract's events as Parquet files, up to the latest block
    #[cfg(feature = "mirror")]
    #[command(
        after_help = "Examples:\n  fuelcast export swaps --abi amm-abi.json --contract 0x…\n  fuelcast export december outputs --since 2026-12-01 --until 2026-12-31"
    )]
    Export(export::Args),
    /// Print one record
    #[command(after_help = "Example:\n  fuelcast get blocks 42")]
    Get(get::Args),
    /// Print what has been corrected
    #[command(
        after_help = "Examples:\n  fuelcast changelog\n  fuelcast changelog outputs --markdown"
    )]
    Changelog(changelog::Args),
    /// List, copy, deprecate and retire API versions
    #[command(
        subcommand,
        after_help = "Examples:\n  fuelcast versions list\n  fuelcast versions deprecate 0.1 --sunset 2027-03-31"
    )]
    Versions(versions::Command),
    /// Print, compare and drop the streams' schemas
    #[command(
        subcommand,
        after_help = "Examples:\n  fuelcast schema show outputs\n  fuelcast schema check"
    )]
    Schema(schema::Command),
    /// Check and copy the archive's files
    #[command(subcommand, after_help = "Example:\n  fuelcast archive check")]
    Archive(archive::Command),
    /// Ask `run` or `serve` at HTTP_ADDR whether it is alive, for a container's health check
    #[command(after_help = "Example:\n  fuelcast health")]
    Health,
    /// Print a shell's completions
    #[command(
        after_help = "Examples:\n  source <(fuelcast completions bash)\n  fuelcast completions zsh > ~/.zfunc/_fuelcast"
    )]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// The command could not run, or refused to.
pub const COULD_NOT_RUN: u8 = 2;

/// Runs the command in the process's arguments. An error means that it could not run, or refused to.
pub async fn main() -> anyhow::Result<ExitCode> {
    let command = Cli::parse().command;
    // Settings that are refused are reported by the command, in the format that the environment asks for.
    let asks_for_json = || {
        app::environment()
            .get("LOG_FORMAT")
            .is_some_and(|format| format.eq_ignore_ascii_case("json"))
    };
    let logs_json = settings().map_or_else(|_| asks_for_json(), |settings| settings.logs_json);
    let level = match command {
        Command::Run | Command::Dev(_) | Command::Standalone(_) | Command::Serve => "info",
        #[cfg(feature = "mirror")]
        Command::Mirror(_) | Command::Export(_) => "info",
        _ => "warn",
    };
    logs::init(level, logs_json);
    match carry_out(command).await {
        Err(error) if logs_json => {
            tracing::error!("{}", describe(&error));
            Ok(ExitCode::from(COULD_NOT_RUN))
        }
        outcome => outcome,
    }
}

/// An error and its causes, as far as they are fit to show.
pub fn describe(error: &anyhow::Error) -> String {
    cause_chain(error.as_ref())
}

async fn carry_out(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Run => run().await,
        Command::Dev(args) => dev::command(args).await,
        Command::Standalone(args) => standalone::command(args).await,
        Command::Status(args) => status::command(args).await,
        Command::Plan(args) => plan::command(args).await,
        Command::Cancel(args) => cancel::command(args).await,
        Command::Verify(args) => verify::command(args).await,
        Command::Tail(args) => tail::command(args).await,
        #[cfg(feature = "mirror")]
        Command::Mirror(args) => mirror::command(args).await,
        #[cfg(feature = "mirror")]
        Command::Export(args) => export::command(args).await,
        Command::Get(args) => get::command(args).await,
        Command::Changelog(args) => changelog::command(args).await,
        Command::Versions(command) => versions::command(command).await,
        Command::Schema(command) => schema::command(command).await,
        Command::Archive(command) => archive::command(command).await,
        Command::Serve => {
            app::serve(settings()?, stop_on_signal()?).await?;
            Ok(ExitCode::SUCCESS)
        }
        Command::Health => health::command().await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "fuelcast", &mut script);
            print(String::from_utf8_lossy(&script))?;
            Ok(ExitCode::SUCCESS)
        }
    }
}

async fn run() -> anyhow::Result<ExitCode> {
    let stop = stop_on_signal()?;
    let settings = settings()?;
    settings.require_node()?;
    Daemon::new(settings)?.publish(stop).await?;
    Ok(ExitCode::SUCCESS)
}

fn settings() -> Result<Settings, SettingsError> {
    Settings::load(app::environment())
}

/// A client for the deployment that the settings name.
async fn client() -> anyhow::Result<(Client, Settings)> {
    client_with(Options::without_environment()).await
}

/// `options` are for a service's URL.
async fn client_with(options: Options) -> anyhow::Result<(Client, Settings)> {
    let settings = Settings::load_for_client(app::environment())?;
    let client = match &settings.service_url {
        Some(url) => {
            let options = options.headers(settings.service_headers.clone());
            let is_chosen = settings.source.is_set("API_VERSION");
            let options =
                if is_chosen { options.api_version(settings.api_version) } else { options };
            options.connect_to_service(url).await?
        }
        None => Deployment::open(settings.clone()).await?.client(settings.api_version).await?,
    };
    Ok((client, settings))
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
