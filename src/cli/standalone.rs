//! `fuelcast standalone`: what `dev` runs, for a real node and in a folder that is kept.

use std::path::PathBuf;
use std::process::ExitCode;

use crate::app::local::{LocalDeployment, NatsPorts};

#[derive(clap::Args)]
pub struct Args {
    /// Where NATS, the archive and the settings are kept; it is made if it is missing
    folder: PathBuf,
    /// The local nats-server's port; 0 for any [default: 4222 if it is free]
    #[arg(long, value_name = "PORT")]
    nats_port: Option<u16>,
    /// Also let browsers reach that server, at this port; 0 for any. Any page that is open on this machine can then write to it
    #[arg(long, value_name = "PORT")]
    websocket_port: Option<u16>,
}

pub async fn command(Args { folder, nats_port, websocket_port }: Args) -> anyhow::Result<ExitCode> {
    let stop = super::stop_on_signal()?;
    let has_websocket = websocket_port.is_some();
    let ports = NatsPorts { clients: nats_port, websocket: websocket_port, has_websocket };
    match stop.run_until_cancelled(LocalDeployment::kept_in(&folder, ports)).await {
        Some(local) => super::dev::run(local?, None, stop).await,
        None => Ok(ExitCode::SUCCESS),
    }
}
