//! A nats-server of `fuelcast dev`'s own, on loopback.

use std::ffi::OsString;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, bail};
use tokio::process::{Child, Command};

const USUAL_PORT: u16 = 4222;
const USUAL_WEBSOCKET_PORT: u16 = 9222;
const START_TIMEOUT: Duration = Duration::from_secs(20);

/// Killed when dropped.
pub struct LocalNats {
    pub url: String,
    pub websocket_url: String,
    server: Child,
}

/// The port that was asked for; without one the usual port, or any if that is taken.
fn reserve(flag: &str, port: Option<u16>, usual: u16) -> anyhow::Result<TcpListener> {
    let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    match port {
        Some(port) => bind(port).with_context(|| format!("{flag} {port} cannot be used")),
        None => Ok(bind(usual).or_else(|_| bind(0))?),
    }
}

impl LocalNats {
    pub async fn start(
        folder: &Path,
        port: Option<u16>,
        websocket_port: Option<u16>,
    ) -> anyhow::Result<Self> {
        let reserved = [
            reserve("--nats-port", port, USUAL_PORT)?,
            reserve("--websocket-port", websocket_port, USUAL_WEBSOCKET_PORT)?,
        ];
        let (address, websocket) = (reserved[0].local_addr()?, reserved[1].local_addr()?);
        drop(reserved);
        let config = folder.join("nats.conf");
        std::fs::write(
            &config,
            format!("listen: {address}\nwebsocket {{ listen: {websocket}, no_tls: true }}\n"),
        )?;
        let program = std::env::var_os("NATS_SERVER_BIN").filter(|path| !path.is_empty());
        let program = program.unwrap_or_else(|| OsString::from("nats-server"));
        let log = folder.join("nats.log");
        let mut server = Command::new(&program)
            .arg("--config")
            .arg(config)
            .args(["--jetstream", "--store_dir"])
            .arg(folder)
            .arg("--log")
            .arg(&log)
            .stdin(Stdio::null())
            // Ctrl-C must not reach it before the publisher has made its last commit.
            .process_group(0)
            .kill_on_drop(true)
            .spawn()
            .with_context(|| {
                format!(
                    "cannot start {}. Install nats-server, or set NATS_SERVER_BIN to its path",
                    program.display()
                )
            })?;

        let started = tokio::time::Instant::now();
        while tokio::net::TcpStream::connect(address).await.is_err() {
            if server.try_wait()?.is_some() || started.elapsed() > START_TIMEOUT {
                let log = std::fs::read_to_string(&log).unwrap_or_default();
                bail!(
                    "{} did not start. {}",
                    program.display(),
                    log.lines().last().unwrap_or_default()
                );
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(Self {
            url: format!("nats://{address}"),
            websocket_url: format!("ws://{websocket}"),
            server,
        })
    }

    /// Returns once the server is gone, so that its folder can be removed.
    pub async fn stop(mut self) -> std::io::Result<()> {
        self.server.kill().await
    }
}
