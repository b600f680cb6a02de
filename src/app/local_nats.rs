//! A nats-server of this process's own, on loopback, with all its files in one folder.

use std::ffi::OsString;
use std::fs::{File, TryLockError};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail};
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

const USUAL_PORT: u16 = 4222;
const USUAL_WEBSOCKET_PORT: u16 = 9222;
/// After a crash, a server reads all its files before it listens.
const START_TIMEOUT: Duration = Duration::from_secs(300);
/// How long a server gets to write out what it has, before it is killed.
const STOP_TIMEOUT: Duration = Duration::from_secs(15);
const LOOK_INTERVAL: Duration = Duration::from_millis(20);
const RESTART_PAUSE: Duration = Duration::from_secs(1);

/// The ports that were asked for. 0 is any, and `None` is the usual one if that is free.
#[derive(Clone, Copy)]
pub struct NatsPorts {
    pub clients: Option<u16>,
    pub websocket: Option<u16>,
    pub has_websocket: bool,
}

/// Killed when dropped.
pub struct LocalNats {
    pub url: String,
    pub websocket_url: Option<String>,
    address: SocketAddr,
    folder: PathBuf,
    server: Child,
}

fn reserve(flag: &str, port: Option<u16>, usual: u16) -> anyhow::Result<TcpListener> {
    let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    match port {
        Some(port) => bind(port).with_context(|| format!("{flag} {port} cannot be used")),
        None => Ok(bind(usual).or_else(|error| {
            warn!("port {usual} cannot be used ({error}), so any free port is; {flag} names one");
            bind(0)
        })?),
    }
}

impl LocalNats {
    /// No other process may be using `folder`, apart from a server that an earlier one has left behind.
    pub async fn start(folder: &Path, ports: NatsPorts) -> anyhow::Result<Self> {
        std::fs::create_dir_all(folder)?;
        // First, since a server that was left behind has the ports.
        let lock = take_over(folder).await?;
        let clients = reserve("--nats-port", ports.clients, USUAL_PORT)?;
        let websocket = || reserve("--websocket-port", ports.websocket, USUAL_WEBSOCKET_PORT);
        let websocket = ports.has_websocket.then(websocket).transpose()?;
        let (address, websocket) =
            (clients.local_addr()?, websocket.map(|it| it.local_addr()).transpose()?);
        drop(clients);
        let for_browsers =
            websocket.map(|at| format!("websocket {{ listen: {at}, no_tls: true }}\n"));
        let config = format!("listen: {address}\n{}", for_browsers.unwrap_or_default());
        std::fs::write(folder.join("nats.conf"), config)?;
        Ok(Self {
            url: format!("nats://{address}"),
            websocket_url: websocket.map(|at| format!("ws://{at}")),
            server: launch(folder, lock, address).await?,
            address,
            folder: folder.into(),
        })
    }

    /// Starts the server again whenever it ends. It returns only when that fails.
    pub async fn keep_running(&mut self) -> anyhow::Result<std::convert::Infallible> {
        loop {
            warn!("nats-server has ended ({}), and is started again", self.server.wait().await?);
            sleep(RESTART_PAUSE).await;
            self.server =
                launch(&self.folder, take_over(&self.folder).await?, self.address).await?;
        }
    }

    /// Returns once the server is gone, so that its folder can be removed or copied.
    pub async fn stop(mut self) -> std::io::Result<()> {
        if let Some(pid) = self.server.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            // SIGTERM is the same to it, apart from its exit code.
            kill_process(pid, Signal::INT)?;
        }
        match timeout(STOP_TIMEOUT, self.server.wait()).await {
            Ok(ended) => ended.map(drop),
            Err(_) => self.server.kill().await,
        }
    }
}

/// Takes the lock that a server holds for as long as it lives. Two servers would damage each other's files.
///
/// `kill -9` leaves a server behind. While that holds the lock its id cannot have gone to another process, so it is
/// safe to signal.
async fn take_over(folder: &Path) -> anyhow::Result<File> {
    let lock =
        File::options().read(true).append(true).create(true).open(folder.join("nats.lock"))?;
    let (started, mut sent) = (Instant::now(), None);
    loop {
        match lock.try_lock() {
            Ok(()) => return Ok(lock),
            Err(TryLockError::Error(error)) => return Err(error.into()),
            Err(TryLockError::WouldBlock) if started.elapsed() > 2 * STOP_TIMEOUT => {
                bail!("a nats-server is still using {}, and cannot be stopped", folder.display())
            }
            Err(TryLockError::WouldBlock) => {}
        }
        let signal = if started.elapsed() < STOP_TIMEOUT { Signal::INT } else { Signal::KILL };
        let text = std::fs::read_to_string(folder.join("nats.pid")).unwrap_or_default();
        let pid = text.trim().parse().ok().filter(|pid| *pid > 1).and_then(Pid::from_raw);
        if let Some(pid) = pid.filter(|_| sent != Some(signal)) {
            info!("stopping the nats-server that the last run has left behind");
            // It may have ended by itself just now.
            let _ = kill_process(pid, signal);
            sent = Some(signal);
        }
        sleep(LOOK_INTERVAL).await;
    }
}

async fn launch(folder: &Path, lock: File, address: SocketAddr) -> anyhow::Result<Child> {
    let program = std::env::var_os("NATS_SERVER_BIN").filter(|path| !path.is_empty());
    let program = program.unwrap_or_else(|| OsString::from("nats-server"));
    let [config, log, pid] = ["nats.conf", "nats.log", "nats.pid"].map(|name| folder.join(name));
    std::fs::write(&log, "")?;
    std::fs::write(&pid, "")?;
    let mut server = Command::new(&program)
        .arg("--config")
        .arg(config)
        .args(["--jetstream", "--store_dir"])
        .arg(folder)
        .arg("--log")
        .arg(&log)
        .arg("--pid")
        .arg(pid)
        // It inherits the lock in this way.
        .stdin(lock)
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

    let started = Instant::now();
    while tokio::net::TcpStream::connect(address).await.is_err() {
        if server.try_wait()?.is_some() || started.elapsed() > START_TIMEOUT {
            let log = std::fs::read_to_string(&log).unwrap_or_default();
            bail!(
                "{} did not start. {}",
                program.display(),
                log.lines().last().unwrap_or_default()
            );
        }
        sleep(LOOK_INTERVAL).await;
    }
    Ok(server)
}
