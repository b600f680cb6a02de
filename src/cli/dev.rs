//! `fuelcast dev`: a local nats-server, a simulated chain, the publisher and the service, all gone when it stops.
//! `standalone` runs the same.

use std::io::IsTerminal;
use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Context;
use indicatif::{HumanCount, HumanDuration, ProgressBar, ProgressStyle};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::app::local::{LocalDeployment, NatsPorts, SimulatedChain};
use crate::app::spoiler::{self, Spoiling};
use crate::app::{Daemon, Deployment, Server};
use crate::archive::Location;
use crate::layout::OwnerStatus;
use crate::republisher::StatusHandle;
use crate::telemetry::logs::PROGRESS;
use crate::util::text::for_shell;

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
    /// Publish wrong amounts at this old height, and leave them until you raise a counter
    #[arg(long, value_name = "HEIGHT", conflicts_with = "spoil_every")]
    spoil: Option<u32>,
    /// Every N blocks, publish wrong amounts in an old block, and correct them N/2 blocks later
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(2..))]
    spoil_every: Option<u32>,
    /// The local nats-server's port; 0 for any [default: 4222 if it is free]
    #[arg(long, value_name = "PORT")]
    nats_port: Option<u16>,
    /// Its WebSocket port, for browsers; 0 for any [default: 9222 if it is free]
    #[arg(long, value_name = "PORT")]
    websocket_port: Option<u16>,
}

pub async fn command(args: Args) -> anyhow::Result<ExitCode> {
    let stop = super::stop_on_signal()?;
    let Args { seed, block_ms, reorg_every, spoil, spoil_every, nats_port, websocket_port } = args;
    let spoiling =
        spoil.map(Spoiling::Once).or(spoil_every.map(|blocks| Spoiling::Every { blocks, seed }));
    let chain =
        SimulatedChain { seed, block_interval: Duration::from_millis(block_ms), reorg_every };
    let ports = NatsPorts { clients: nats_port, websocket: websocket_port, has_websocket: true };
    run(LocalDeployment::temporary(chain, ports).await?, spoiling, stop).await
}

/// Publishes and serves until `stop`, and then stops the nats-server.
pub async fn run(
    mut local: LocalDeployment,
    spoiling: Option<Spoiling>,
    stop: CancellationToken,
) -> anyhow::Result<ExitCode> {
    let ended = publish_and_serve(&mut local, spoiling, stop).await;
    local.stop().await?;
    ended.map(|()| ExitCode::SUCCESS)
}

async fn publish_and_serve(
    local: &mut LocalDeployment,
    spoiling: Option<Spoiling>,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let daemon = Daemon::new(local.settings.clone())?.without_queries();
    let server = Server::new(local.settings.clone())?;
    if local.settings.archive.is_some() {
        // An archive meets a new NATS at each run of `dev`, and in `standalone` after a restore.
        let deployment = Deployment::open(local.settings.clone()).await?;
        let Some(adopted) = stop.run_until_cancelled(deployment.adopt_archives()).await else {
            return Ok(());
        };
        adopted?;
    }
    let is_spoiled = matches!(spoiling, Some(Spoiling::Once(_)));
    super::print(welcome(local, daemon.http_addr()?, &server.url()?, is_spoiled))?;
    let log_interval = Duration::from_secs(if local.kept_folder().is_some() { 60 } else { 5 });
    let progress = show_progress(daemon.monitor.streams.clone(), log_interval);
    let mut tasks = vec![AbortOnDropHandle::new(tokio::spawn(progress))];
    let serving = AbortOnDropHandle::new(tokio::spawn(server.answer(None)));
    if let Some(spoiling) = spoiling {
        let (settings, url) = (local.settings.clone(), local.nats.url.clone());
        tasks.push(AbortOnDropHandle::new(tokio::spawn(async move {
            if let Err(error) = spoiler::spoil(settings, &url, spoiling).await {
                tracing::error!("no record can be spoiled: {error}");
            }
        })));
    }
    if std::io::stdin().is_terminal() {
        // From a terminal, SIGHUP means that it was closed, and nats-server must not be left behind.
        let (mut hangups, stop) = (signal(SignalKind::hangup())?, stop.clone());
        tasks.push(AbortOnDropHandle::new(tokio::spawn(async move {
            while hangups.recv().await.is_some() && std::io::stdin().is_terminal() {}
            stop.cancel();
        })));
    }
    let mut publishing = std::pin::pin!(daemon.publish(stop.clone()));
    tokio::select! {
        published = &mut publishing => published,
        Err(error) = local.nats.keep_running() => Err(error),
        served = serving => {
            stop.cancel();
            publishing.await?;
            served?.context("DApps are no longer answered")
        }
    }
}

fn welcome(local: &LocalDeployment, http: SocketAddr, api: &str, is_spoiled: bool) -> String {
    let LocalDeployment { settings, env_file, nats, node_url: node, .. } = local;
    let stream = settings.streams.first().map_or("blocks", |stream| stream.name);
    let counters = settings.republish.counters(stream);
    let (purpose, name, count) = match is_spoiled {
        true => ("correct the wrong records".into(), "ALL".into(), counters.all + 1),
        false => {
            (format!("republish `{stream}`"), stream.to_ascii_uppercase(), counters.stream + 1)
        }
    };
    let counter = format!("{name}_REPUBLISH_COUNT");
    let quoted = for_shell(env_file);
    let raise = match std::path::Path::new(env_file).is_dir() {
        true => format!("echo {count} > {quoted}/{counter}"),
        false => format!("echo {counter}={count} >> {quoted}"),
    };
    let archive = match &settings.archive {
        Some(Location::Folder(folder)) => format!("ARCHIVE_URL={}\n", folder.display()),
        _ => String::new(),
    };
    let exchange = local.exchange.as_ref().map_or(String::new(), |(id, abi)| {
        format!("EXCHANGE={id}\nEXCHANGE_ABI={}\n", abi.display())
    });
    let websocket =
        nats.websocket_url.as_ref().map_or(String::new(), |url| format!("NATS_WEBSOCKET={url}\n"));
    let kept = local.kept_folder().map_or("Nothing is kept after Ctrl-C".into(), |folder| {
        format!("Everything is kept in {}", folder.display())
    });
    format!(
        "NATS_URL={}\n{websocket}FUEL_NODE_URL={node}\n{archive}{exchange}API: {api}/{stream}?order=desc\nStatus: http://{http}/\n\
         {kept}. To {purpose}, run this in another terminal:\n\n  {raise}\n\n",
        nats.url
    )
}

/// One line that is redrawn on a terminal; elsewhere, a log line ever more seldom, down to one in `log_interval`.
async fn show_progress(streams: Vec<(&'static str, StatusHandle)>, log_interval: Duration) {
    let style = ProgressStyle::with_template("{wide_msg}")
        .unwrap_or_else(|_| ProgressStyle::default_spinner());
    let line = PROGRESS.add(ProgressBar::no_length().with_style(style));
    let (mut log_at, mut pause) = (Instant::now() + Duration::from_secs(1), Duration::from_secs(5));
    loop {
        tokio::time::sleep(Duration::from_millis(200)).await;
        let statuses: Vec<_> = streams.iter().map(|(name, status)| (*name, status.get())).collect();
        line.set_message(progress(&statuses));
        if PROGRESS.is_hidden() && log_at <= Instant::now() {
            (log_at, pause) = (Instant::now() + pause, log_interval.min(2 * pause));
            tracing::info!("{}", line.message());
        }
    }
}

/// Only the streams that are not in the commonest state are named.
fn progress(streams: &[(&str, OwnerStatus)]) -> String {
    let states: Vec<String> =
        streams.iter().map(|(_, status)| status.state().replace('_', " ")).collect();
    let count = |state: &String| states.iter().filter(|other| *other == state).count();
    let Some(usual) = states.iter().max_by_key(|state| count(state)) else { return String::new() };
    let in_usual = || {
        streams
            .iter()
            .zip(&states)
            .filter(|(_, state)| *state == usual)
            .map(|((_, status), _)| status)
    };
    let mut line = format!(
        "{} {} {usual}",
        count(usual),
        if count(usual) == 1 { "stream" } else { "streams" }
    );
    if let Some(height) = in_usual().map(|status| status.block_number).min().flatten() {
        line += &format!(" at block {}", HumanCount(height.into()));
        // At the tip, a block is always on its way.
        let tip = in_usual()
            .filter_map(|status| status.node_tip)
            .max()
            .filter(|tip| *tip > height.saturating_add(1));
        line.extend(tip.map(|tip| format!(" of {}", HumanCount(tip.into()))));
    }
    for ((name, status), state) in streams.iter().zip(&states).filter(|(_, state)| *state != usual)
    {
        line += &format!("; {name} {state}");
        line.extend(status.job.as_ref().map(|job| format!(" {}%", job.percent)));
    }
    let archives = streams.iter().filter_map(|(_, status)| status.archive.as_ref());
    if let Some(slowest) =
        archives.filter(|it| it.backfill_blocks > 0).max_by_key(|it| it.backfill_blocks)
    {
        line += &format!("; {} older blocks to fill in", HumanCount(slowest.backfill_blocks));
        line.extend(
            slowest
                .seconds_left
                .map(|left| format!(", about {}", HumanDuration(Duration::from_secs(left)))),
        );
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::layout::Activity::{self, CatchingUp, Live, Waiting};
    use crate::layout::ArchiveStatus;

    #[test]
    fn progress_is_one_short_line() {
        let at = |activity: Activity, height| OwnerStatus {
            activity,
            block_number: Some(height),
            node_tip: Some(1_200),
            ..OwnerStatus::default()
        };
        let line = |logs, others: OwnerStatus| {
            progress(&[("blocks", others.clone()), ("logs", logs), ("utxos", others)])
        };
        assert_eq!(line(at(Live, 1_200), at(Live, 1_200)), "3 streams live at block 1,200");
        assert_eq!(
            line(at(CatchingUp, 7), at(CatchingUp, 9)),
            "3 streams catching up at block 7 of 1,200"
        );
        assert_eq!(
            line(at(Waiting, 7), at(Live, 1_200)),
            "2 streams live at block 1,200; logs waiting"
        );
        let archive = ArchiveStatus {
            backfill_blocks: 1_000,
            seconds_left: Some(7_200),
            ..Default::default()
        };
        assert_eq!(
            line(OwnerStatus { archive: Some(archive), ..at(Live, 1_200) }, at(Live, 1_200)),
            "3 streams live at block 1,200; 1,000 older blocks to fill in, about 2 hours"
        );
    }
}
