//! `fuelcast dev`: a local nats-server, a simulated chain, the publisher and the service, all gone when it stops.

use std::io::IsTerminal;
use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;

use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::task::AbortOnDropHandle;

use crate::app::dev::{LocalDeployment, SimulatedChain};
use crate::app::spoiler::{self, Spoiling};
use crate::app::{Daemon, Deployment, Server};
use crate::archive::Location;
use crate::layout::OwnerStatus;
use crate::republisher::StatusHandle;
use crate::telemetry::logs::PROGRESS;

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
    let local = LocalDeployment::start(chain, nats_port, websocket_port).await?;
    if let Some(location) = &local.settings.archive {
        // A folder that is kept between runs meets a new NATS each time.
        location.make_folder()?;
        Deployment::open(local.settings.clone()).await?.adopt_archives().await?;
    }
    let daemon = Daemon::new(local.settings.clone())?.without_queries();
    let server = Server::new(local.settings.clone())?;
    super::print(welcome(&local, daemon.http_addr()?, &server.url()?, spoil.is_some()))?;
    let mut tasks =
        vec![AbortOnDropHandle::new(tokio::spawn(show_progress(daemon.monitor.streams.clone())))];
    tasks.push(AbortOnDropHandle::new(tokio::spawn(async {
        if let Err(error) = server.answer(None).await {
            tracing::error!("DApps are no longer answered: {error}");
        }
    })));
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
    let published = daemon.publish(stop).await;
    drop(tasks);
    local.stop().await?;
    published.map(|()| ExitCode::SUCCESS)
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
    let quoted = format!("'{}'", env_file.replace('\'', r"'\''"));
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
    format!(
        "NATS_URL={}\nNATS_WEBSOCKET={}\nFUEL_NODE_URL={node}\n{archive}{exchange}API: {api}/{stream}?order=desc\nStatus: http://{http}/\n\
         Nothing is kept after Ctrl-C. To {purpose}, run this in another terminal:\n\n  {raise}\n\n",
        nats.url, nats.websocket_url
    )
}

/// One line that is redrawn on a terminal; elsewhere, a log line now and then.
async fn show_progress(streams: Vec<(&'static str, StatusHandle)>) {
    let style = ProgressStyle::with_template("{wide_msg}")
        .unwrap_or_else(|_| ProgressStyle::default_spinner());
    let line = PROGRESS.add(ProgressBar::no_length().with_style(style));
    for tick in 1u64.. {
        tokio::time::sleep(Duration::from_millis(200)).await;
        let statuses: Vec<_> = streams.iter().map(|(name, status)| (*name, status.get())).collect();
        line.set_message(progress(&statuses));
        if PROGRESS.is_hidden() && tick % 25 == 5 {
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
    line
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::layout::Activity::{self, CatchingUp, Live, Waiting};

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
    }
}
