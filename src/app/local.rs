//! What `dev` and `standalone` run beside the publisher: a local nats-server, and for `dev` a simulated chain.

use std::fs::{File, TryLockError};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use tempfile::TempDir;
use tokio_util::task::AbortOnDropHandle;

use super::local_nats::LocalNats;
pub use super::local_nats::NatsPorts;
use super::{Settings, environment};
use crate::archive::Location;
use crate::simulator::exchange::{EXCHANGE, EXCHANGE_ABI};
use crate::simulator::{self, SimChain, SimNode, Traffic};
use crate::util::text::{excerpt, for_shell};
use crate::util::urls::without_secrets;
use crate::values::Id;

const ENV_FILE: &str = "fuelcast.env";
/// A shell reads this file to point an operator's commands at the deployment, whose port may differ at each start.
const SHELL_FILE: &str = "env.sh";

/// With the usual window, all streams of mainnet take 2 GiB, which a small machine does not have to spare.
const SMALL_WINDOW_RECORDS: u64 = 50_000;

/// Enough history for a republish to have something to do.
const FIRST_BLOCKS: u32 = 200;
const REORG_DEPTH: u32 = 2;

#[derive(Clone, Copy)]
pub struct SimulatedChain {
    pub seed: u64,
    pub block_interval: Duration,
    pub reorg_every: Option<u32>,
}

/// Settings that point to local servers only, and those servers.
pub struct LocalDeployment {
    pub settings: Settings,
    pub env_file: String,
    pub nats: LocalNats,
    /// The simulated node's, unless the settings name one.
    pub node_url: String,
    /// The id of the simulated chain's exchange, and the file of its ABI.
    pub exchange: Option<(Id, PathBuf)>,
    _node: Option<AbortOnDropHandle<()>>,
    folder: Folder,
}

enum Folder {
    Temporary { _removed_on_drop: TempDir },
    Kept { path: PathBuf, _lock: File },
}

/// The settings with their `ENV_FILE`, which lies in `folder` unless the environment names one.
fn settings_in(folder: &Path) -> anyhow::Result<(Settings, String)> {
    let mut environment = environment();
    if !environment.contains_key("ENV_FILE") {
        let env_file = folder.join(ENV_FILE);
        File::options().append(true).create(true).open(&env_file)?;
        environment.insert("ENV_FILE".into(), env_file.to_string_lossy().into_owned());
    }
    let env_file = environment["ENV_FILE"].clone();
    Ok((Settings::load(environment)?, env_file))
}

/// Never the settings' own NATS: a simulated chain must not reach real buckets.
async fn own_nats(
    settings: &mut Settings,
    folder: &Path,
    ports: NatsPorts,
) -> anyhow::Result<LocalNats> {
    let nats = LocalNats::start(&folder.join("nats"), ports).await?;
    (settings.nats_urls, settings.nats_replicas) = (vec![nats.url.parse()?], 1);
    settings.nats_access = Default::default();
    // No other process would answer for the archive.
    settings.serves_archive = true;
    Ok(nats)
}

/// Makes the folder if need be, and keeps other processes out of it.
fn lock(folder: &Path) -> anyhow::Result<(PathBuf, File)> {
    std::fs::create_dir_all(folder)?;
    let lock = File::options().append(true).create(true).open(folder.join("fuelcast.lock"))?;
    match lock.try_lock() {
        Ok(()) => Ok((folder.canonicalize()?, lock)),
        Err(TryLockError::WouldBlock) => bail!("another `fuelcast standalone` is running in it"),
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}

impl LocalDeployment {
    /// For a real node. With the archive, NATS holds only a window, and new blocks do not wait for history.
    pub async fn kept_in(folder: &Path, ports: NatsPorts) -> anyhow::Result<Self> {
        ensure!(
            !folder.to_string_lossy().contains("://"),
            "standalone takes a folder, and not a URL"
        );
        if !folder.join(ENV_FILE).exists() {
            // Before anything is made.
            Settings::load(environment())?.require_node()?;
        }
        let unusable = || format!("{} cannot be used", excerpt(&folder.to_string_lossy()));
        let (path, lock) = lock(folder).with_context(unusable)?;
        let (mut settings, env_file) = settings_in(&path)?;
        settings.require_node()?;
        if settings.retention_blocks.is_none() {
            settings.retention_records.get_or_insert(SMALL_WINDOW_RECORDS);
        }
        let archive = Location::Folder(path.join("archive"));
        let is_own =
            |it: &Location| matches!(it, Location::Folder(it) if *it == path.join("archive"));
        if settings.archive.replace(archive).is_some_and(|other| !is_own(&other)) {
            tracing::warn!(
                "ARCHIVE_URL is not used, since standalone keeps the archive in its folder"
            );
        }
        let nats = own_nats(&mut settings, &path, ports).await?;
        let (file, archive) = (std::path::absolute(&env_file)?, path.join("archive"));
        let [file, archive] = [file, archive].map(|path| for_shell(&path.to_string_lossy()));
        let exports =
            format!("export NATS_URL={} ENV_FILE={file} ARCHIVE_URL={archive}\n", nats.url);
        std::fs::write(path.join(SHELL_FILE), exports).with_context(unusable)?;
        Ok(Self {
            nats,
            node_url: settings.node_urls.first().map(without_secrets).unwrap_or_default(),
            settings,
            env_file,
            exchange: None,
            _node: None,
            folder: Folder::Kept { path, _lock: lock },
        })
    }

    /// Nothing of it is left once it has stopped.
    pub async fn temporary(chain: SimulatedChain, ports: NatsPorts) -> anyhow::Result<Self> {
        let folder = tempfile::Builder::new().prefix("fuelcast-dev-").tempdir()?;
        let (mut settings, env_file) = settings_in(folder.path())?;
        let nats = own_nats(&mut settings, folder.path(), ports).await?;
        // A simulated chain must not reach a real archive. All of a real chain goes into a temporary one only if START_BLOCK asks for that.
        if !matches!(settings.archive, Some(Location::Folder(_))) {
            let is_bounded = settings.node_urls.is_empty() || settings.start_block.is_some();
            settings.archive = is_bounded.then(|| Location::Folder(folder.path().join("archive")));
        }
        let (node_url, node) = match settings.node_urls.first() {
            Some(url) => (without_secrets(url), None),
            None => {
                let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
                let url = format!("http://{}", listener.local_addr()?);
                settings.block_signers = Default::default();
                settings.node_urls = vec![format!("{url}/v1/graphql").parse()?];
                (url, Some(AbortOnDropHandle::new(tokio::spawn(simulate(listener, chain)))))
            }
        };
        let abi = folder.path().join("exchange-abi.json");
        std::fs::write(&abi, EXCHANGE_ABI)?;
        let exchange = node.is_some().then_some((EXCHANGE, abi));
        let folder = Folder::Temporary { _removed_on_drop: folder };
        Ok(Self { settings, env_file, nats, node_url, exchange, _node: node, folder })
    }

    /// Where all that it has outlasts it.
    pub fn kept_folder(&self) -> Option<&Path> {
        if let Folder::Kept { path, .. } = &self.folder { Some(path) } else { None }
    }

    pub async fn stop(self) -> std::io::Result<()> {
        self.nats.stop().await
    }
}

/// Serves a chain that keeps growing.
async fn simulate(listener: tokio::net::TcpListener, wanted: SimulatedChain) {
    let mut chain = SimChain::new(simulator::CHAIN_ID, wanted.seed);
    chain.grow(1, Traffic::EveryKind);
    chain.grow(FIRST_BLOCKS, Traffic::Exchange);
    let node = SimNode::new(chain);
    let grow = async {
        loop {
            tokio::time::sleep(wanted.block_interval).await;
            node.with_chain(|chain| {
                let next = chain.tip() + 1;
                let depth = if wanted.reorg_every.is_some_and(|every| next.is_multiple_of(every)) {
                    REORG_DEPTH
                } else {
                    0
                };
                if depth > 0 {
                    chain.cut_from(next - depth);
                }
                chain.grow(depth + 1, Traffic::Exchange);
            });
        }
    };
    tokio::select! {
        Err(error) = axum::serve(listener, node.router()) => tracing::error!("the simulated node stopped: {error}"),
        () = grow => {}
    }
}
