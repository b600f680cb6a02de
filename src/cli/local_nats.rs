//! A nats-server of `fuelcast dev`'s own, on loopback.

use std::ffi::OsString;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, bail};
use tokio::process::{Child, Command};

const USUAL_PORT: u16 = 4222;
const START_TIMEOUT: Duration = Duration::from_secs(20);

/// Killed when dropped.
pub struct LocalNats {
    pub url: String,
    server: Child,
}

impl LocalNats {
    /// Listens on `port`; without one on the usual port, or on any if that is taken.
    pub async fn start(folder: &Path, port: Option<u16>) -> anyhow::Result<Self> {
        let free = |port| {
            TcpListener::bind((Ipv4Addr::LOCALHOST, port))
                .and_then(|listener| listener.local_addr())
        };
        let address = match port {
            Some(port) => {
                free(port).with_context(|| format!("--nats-port {port} cannot be used"))?
            }
            None => free(USUAL_PORT).or_else(|_| free(0))?,
        };
        let program = std::env::var_os("NATS_SERVER_BIN").filter(|path| !path.is_empty());
        let program = program.unwrap_or_else(|| OsString::from("nats-server"));
        let log = folder.join("nats.log");
        let mut server = Command::new(&program)
            .args([
                "--jetstream",
                "--addr",
                "127.0.0.1",
                "--port",
                &address.port().to_string(),
                "--store_dir",
            ])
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
        Ok(Self { url: format!("nats://{address}"), server })
    }

    /// Returns once the server is gone, so that its folder can be removed.
    pub async fn stop(mut self) -> std::io::Result<()> {
        self.server.kill().await
    }
}
