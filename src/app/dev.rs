//! What `fuelcast dev` runs beside the publisher: a local nats-server, and a simulated chain.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::time::Duration;

use tempfile::TempDir;
use tokio_util::task::AbortOnDropHandle;

use super::local_nats::LocalNats;
use super::{Settings, environment};
use crate::archive::Location;
use crate::simulator::exchange::{EXCHANGE, EXCHANGE_ABI};
use crate::simulator::{self, SimChain, SimNode, Traffic};
use crate::util::urls::without_secrets;
use crate::values::Id;

/// Enough history for a republish to have something to do.
const FIRST_BLOCKS: u32 = 200;
const REORG_DEPTH: u32 = 2;

#[derive(Clone, Copy)]
pub struct SimulatedChain {
    pub seed: u64,
    pub block_interval: Duration,
    pub reorg_every: Option<u32>,
}

/// Settings that point to local servers only, and those servers. Nothing of it is left once it has stopped.
pub struct LocalDeployment {
    pub settings: Settings,
    pub env_file: String,
    pub nats: LocalNats,
    /// The simulated node's, unless the settings name one.
    pub node_url: String,
    /// The id of the simulated chain's exchange, and the file of its ABI.
    pub exchange: Option<(Id, PathBuf)>,
    _node: Option<AbortOnDropHandle<()>>,
    _folder: TempDir,
}

impl LocalDeployment {
    pub async fn start(
        chain: SimulatedChain,
        nats_port: Option<u16>,
        websocket_port: Option<u16>,
    ) -> anyhow::Result<Self> {
        let folder = tempfile::Builder::new().prefix("fuelcast-dev-").tempdir()?;
        let mut environment = environment();
        if !environment.contains_key("ENV_FILE") {
            let env_file = folder.path().join("fuelcast.env");
            std::fs::write(&env_file, "")?;
            environment.insert("ENV_FILE".into(), env_file.to_string_lossy().into_owned());
        }
        let env_file = environment["ENV_FILE"].clone();
        let mut settings = Settings::load(environment)?;

        let nats = LocalNats::start(folder.path(), nats_port, websocket_port).await?;
        // Never the settings' own NATS: a simulated chain must not reach real buckets.
        (settings.nats_urls, settings.nats_replicas) = (vec![nats.url.parse()?], 1);
        settings.nats_access = Default::default();
        // Nor a real archive. All of a real chain goes into a temporary one only if START_BLOCK asks for that.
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
        Ok(Self { settings, env_file, nats, node_url, exchange, _node: node, _folder: folder })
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
