//! `fuelcast serve`: answers DApps' questions and requests for the archive, and writes nothing.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::ensure;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use super::{Archives, Deployment, Settings};
use crate::archive::LocalArchives;
use crate::reader::{Registry, StoreError};
use crate::serve::limits::Limits;
use crate::serve::{self, Service, limits};
use crate::telemetry::http;
use crate::util::Retry;

const DEFAULT_SERVE_ADDR: SocketAddr =
    SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 8090);

/// The service for DApps. It has its port from the start, so that it can say why it waits.
pub struct Server {
    settings: Settings,
    service: Arc<Service>,
    listener: TcpListener,
}

impl Server {
    pub fn new(settings: Settings) -> anyhow::Result<Self> {
        let listener = http::listen("SERVE_ADDR", settings.serve_addr, DEFAULT_SERVE_ADDR)?;
        let connections = limits::make_room_for_connections(settings.serve_max_connections);
        if connections < settings.serve_max_connections {
            warn!("the limit of open files leaves room for only {connections} connections");
        }
        let limits = Limits::new(connections, settings.serve_max_per_client);
        Ok(Self { service: Service::new(settings.api_version, limits)?, settings, listener })
    }

    /// Where its routes are.
    pub fn url(&self) -> std::io::Result<String> {
        Ok(format!("http://{}/v{}", self.listener.local_addr()?, self.settings.api_version))
    }

    /// Runs until it is dropped, or meets an error that waiting cannot mend. With `archives` it answers for those too.
    pub async fn answer(self, archives: Option<Archives>) -> anyhow::Result<()> {
        self.answer_until(archives, CancellationToken::new()).await
    }

    /// After `stop` it tells the subscribers that it pushes to, so that they go on at another copy at once.
    async fn answer_until(
        self,
        archives: Option<Archives>,
        stop: CancellationToken,
    ) -> anyhow::Result<()> {
        let Self { settings, service, listener } = self;
        let listener = tokio::net::TcpListener::from_std(listener)?;
        let (origins, header) =
            (settings.serve_origins.clone(), settings.serve_client_header.clone());
        let over_http = serve::http::serve(listener, service.clone(), origins, header);
        let over_nats = async {
            let Some(deployment) = stop.run_until_cancelled(wait_for_nats(&settings)).await else {
                return Ok(());
            };
            let registry = deployment?.registry();
            let runtime = Handle::current();
            let local = archives.map(|all| all.local(&registry, &settings)).unwrap_or_default();
            service.archives.get_or_init(|| local.clone());
            tokio::select! {
                () = service.run(registry.clone(), stop.clone()) => {}
                () = local.run(&registry.api.client, true, &runtime) => {}
            }
            ensure!(stop.is_cancelled(), "a task of the service has failed");
            Ok(())
        };
        tokio::select! {
            never = over_http => match never {},
            failed = over_nats => failed,
        }
    }
}

/// The service as a part of `fuelcast run`: only over NATS, and on the threads of `runtime`.
pub struct QueryService {
    pub settings: Settings,
    pub registry: Registry,
    pub archives: LocalArchives,
    pub runtime: Handle,
    pub stop: CancellationToken,
}

impl QueryService {
    /// It returns only if it has failed, and can then be run again.
    pub async fn run(&self) {
        let limits = Limits::new(self.settings.serve_max_connections, None);
        let Ok(service) = Service::new(self.settings.api_version, limits) else { return };
        service.archives.get_or_init(|| self.archives.clone());
        let (registry, stop) = (self.registry.clone(), self.stop.clone());
        let running = self.runtime.spawn(async move { service.run(registry, stop).await });
        // The panic hook has logged any failure.
        let _ = AbortOnDropHandle::new(running).await;
        if self.stop.is_cancelled() {
            std::future::pending().await
        }
    }
}

async fn wait_for_nats(settings: &Settings) -> Result<Deployment, StoreError> {
    let mut retry = Retry::up_to(Duration::from_secs(2));
    loop {
        match Deployment::open(settings.clone()).await {
            Err(StoreError::Unavailable(error)) => retry.warn_and_wait(error).await,
            opened => return opened,
        }
    }
}

/// The same as a process of its own, with its probes and metrics.
pub async fn serve(settings: Settings, stop: CancellationToken) -> anyhow::Result<()> {
    let archives = Archives::open(&settings)?;
    let private = http::listen("HTTP_ADDR", settings.http_addr, http::DEFAULT_HTTP_ADDR)?;
    let server = Server::new(settings)?;
    server.service.is_warming_up.store(true, Ordering::Relaxed);
    info!("it answers DApps at {}/", server.url()?);
    info!("its probes and metrics are at http://{}/", private.local_addr()?);
    if archives.is_some() {
        info!("it answers for the archives of {}", server.settings.buckets().data("*"));
    }
    server.settings.source.warn_of_unused();
    let router = serve::http::private_router(server.service.clone());
    tokio::select! {
        failed = http::serve(&private, router) => Ok(failed?),
        failed = server.answer_until(archives, stop) => failed,
    }
}
