//! `fuelcast dev`: a local nats-server, a simulated chain and the publisher, all gone when it stops.

use std::io::IsTerminal;
use std::net::{Ipv4Addr, SocketAddr};
use std::process::ExitCode;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::task::AbortOnDropHandle;

use super::local_nats::LocalNats;
use crate::chain::sim::{self, SimChain, SimNode, Traffic};
use crate::config::{self, Settings};
use crate::daemon::Daemon;
use crate::telemetry::logs::PROGRESS;
use crate::telemetry::{StatusHandle, StreamStatus};
use crate::urls::without_secrets;

/// Enough history for a republish to have something to do.
const FIRST_BLOCKS: u32 = 200;
const REORG_DEPTH: u32 = 2;

#[derive(Clone, Copy, clap::Args)]
pub struct Args {
    /// The simulated chain's seed
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// The simulated chain's time between blocks
    #[arg(long, value_name = "MS", default_value_t = 1000, value_parser = clap::value_parser!(u64).range(10..=3_600_000))]
    block_ms: u64,
    /// Make the simulated chain fork at every Nth block, so that a DApp meets corrections
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(2..))]
    reorg_every: Option<u32>,
    /// The local nats-server's port; 0 for any [default: 4222 if it is free]
    #[arg(long, value_name = "PORT")]
    nats_port: Option<u16>,
    /// Its WebSocket port, for browsers; 0 for any [default: 9222 if it is free]
    #[arg(long, value_name = "PORT")]
    websocket_port: Option<u16>,
}

pub async fn command(args: Args) -> anyhow::Result<ExitCode> {
    let stop = super::stop_on_signal()?;
    let folder = tempfile::Builder::new().prefix("fuelcast-dev-").tempdir()?;
    let mut environment = config::environment();
    if !environment.contains_key("ENV_FILE") {
        let env_file = folder.path().join("fuelcast.env");
        std::fs::write(&env_file, "")?;
        environment.insert("ENV_FILE".into(), env_file.to_string_lossy().into_owned());
    }
    let env_file = environment["ENV_FILE"].clone();
    let mut settings = Settings::load(environment)?;

    let nats = LocalNats::start(folder.path(), args.nats_port, args.websocket_port).await?;
    // Never the settings' own NATS: a simulated chain must not reach real buckets.
    (settings.nats_urls, settings.nats_replicas) = (vec![nats.url.parse()?], 1);
    settings.nats_access = Default::default();
    let mut tasks = Vec::new();
    let node = if let Some(url) = settings.node_urls.first() {
        without_secrets(url)
    } else {
        let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let url = format!("http://{}", listener.local_addr()?);
        settings.node_urls = vec![format!("{url}/v1/graphql").parse()?];
        tasks.push(AbortOnDropHandle::new(tokio::spawn(simulate(listener, args))));
        url
    };
    let daemon = Daemon::new(settings.clone()).await?;
    super::print(welcome(&settings, &nats, &node, daemon.listener.local_addr()?, &env_file))?;
    tasks.push(AbortOnDropHandle::new(tokio::spawn(show_progress(daemon.monitor.streams.clone()))));
    if std::io::stdin().is_terminal() {
        // From a terminal, SIGHUP means that it was closed, and nats-server must not be left behind.
        let (mut hangups, stop) = (signal(SignalKind::hangup())?, stop.clone());
        tasks.push(AbortOnDropHandle::new(tokio::spawn(async move {
            while hangups.recv().await.is_some() && std::io::stdin().is_terminal() {}
            stop.cancel();
        })));
    }
    let published = daemon.publish(stop).await;
    nats.stop().await?;
    published.map(|()| ExitCode::SUCCESS)
}

fn welcome(
    settings: &Settings,
    nats: &LocalNats,
    node: &str,
    http: SocketAddr,
    env_file: &str,
) -> String {
    let stream = settings.streams.first().map_or("blocks", |stream| stream.name);
    let (counter, count) = (
        format!("{}_REPUBLISH_COUNT", stream.to_ascii_uppercase()),
        settings.republish.counters(stream).stream + 1,
    );
    let quoted = format!("'{}'", env_file.replace('\'', r"'\''"));
    let raise = match std::path::Path::new(env_file).is_dir() {
        true => format!("echo {count} > {quoted}/{counter}"),
        false => format!("echo {counter}={count} >> {quoted}"),
    };
    format!(
        "NATS_URL={}\nNATS_WEBSOCKET={}\nFUEL_NODE_URL={node}\nStatus: http://{http}/\n\
         Nothing is kept after Ctrl-C. To republish `{stream}`, run this in another terminal:\n\n  {raise}\n\n",
        nats.url, nats.websocket_url
    )
}

/// Serves a chain that keeps growing.
async fn simulate(listener: tokio::net::TcpListener, args: Args) {
    let mut chain = SimChain::new(sim::CHAIN_ID, args.seed);
    chain.grow(1, Traffic::EveryKind);
    chain.grow(FIRST_BLOCKS, Traffic::Mixed);
    let node = SimNode::new(chain);
    let grow = async {
        loop {
            tokio::time::sleep(Duration::from_millis(args.block_ms)).await;
            node.with_chain(|chain| {
                let next = chain.tip() + 1;
                let depth = if args.reorg_every.is_some_and(|every| next.is_multiple_of(every)) {
                    REORG_DEPTH
                } else {
                    0
                };
                if depth > 0 {
                    chain.cut_from(next - depth);
                }
                chain.grow(depth + 1, Traffic::Mixed);
            });
        }
    };
    tokio::select! {
        Err(error) = axum::serve(listener, node.router()) => tracing::error!("the simulated node stopped: {error}"),
        () = grow => {}
    }
}

/// A line per stream that is redrawn on a terminal; elsewhere, a log line now and then.
async fn show_progress(streams: Vec<(&'static str, StatusHandle)>) {
    let describe = |status: StreamStatus| match (status.block_number, status.node_tip) {
        (Some(height), Some(tip)) => {
            format!("{} at block {height} of {}", status.state(), tip.max(height))
        }
        _ => status.state(),
    };
    let style = ProgressStyle::with_template("  {prefix:<13} {wide_msg}")
        .unwrap_or_else(|_| ProgressStyle::default_spinner());
    let line = |(name, _): &(&'static str, _)| {
        PROGRESS.add(ProgressBar::no_length().with_style(style.clone()).with_prefix(*name))
    };
    let lines: Vec<ProgressBar> = streams.iter().map(line).collect();
    for tick in 1u64.. {
        tokio::time::sleep(Duration::from_millis(200)).await;
        lines
            .iter()
            .zip(&streams)
            .for_each(|(line, (_, status))| line.set_message(describe(status.get())));
        if PROGRESS.is_hidden() && tick % 25 == 5 {
            let all: Vec<String> = streams
                .iter()
                .map(|(name, status)| format!("{name} {}", describe(status.get())))
                .collect();
            tracing::info!("{}", all.join(", "));
        }
    }
}
