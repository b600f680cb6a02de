//! The publisher as a whole: its streams, the env file, the audit, the version's status and HTTP.

use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::backoff::Backoff;
use crate::chain::{Feed, NodeError};
use crate::config::{self, Settings};
use crate::reader::nats::Api;
use crate::reader::{StoreError, StreamReader};
use crate::republisher::RepublisherFactory;
use crate::store::check_schema;
use crate::telemetry::{Monitor, http};
use crate::verify::audit;
use crate::versions::{Registry, life, survey};

pub struct Daemon {
    settings: Settings,
    pub monitor: Arc<Monitor>,
    pub listener: TcpListener,
}

impl Daemon {
    pub async fn new(settings: Settings) -> anyhow::Result<Self> {
        let listener = http::listen(settings.http_addr).await.map_err(anyhow::Error::msg)?;
        Ok(Self { monitor: Arc::new(Monitor::new(&settings)?), listener, settings })
    }

    /// Publishes until `stop`, or an error that waiting cannot mend.
    pub async fn publish(self, stop: CancellationToken) -> anyhow::Result<()> {
        let Self { settings, monitor, listener } = self;
        let names: Vec<&str> = settings.streams.iter().map(|stream| stream.name).collect();
        let (release, buckets) = (env!("CARGO_PKG_VERSION"), settings.buckets.data("*"));
        info!("fuelcast {release} publishes {} to {buckets}", names.join(", "));
        info!("its status is at http://{}/", listener.local_addr()?);
        settings.source.warn_of_unused();

        // Aborted when this returns.
        let mut helpers = JoinSet::new();
        let server = axum::serve(listener, http::router(monitor.clone()));
        helpers.spawn(async { drop(server.await) });
        let ((changes, republish), told) =
            (watch::channel(settings.republish.clone()), monitor.clone());
        let is_usable = move |is_usable| told.note_env_file(is_usable);
        helpers.spawn(config::follow_env_file(
            settings.source.clone(),
            signal(SignalKind::hangup())?,
            changes,
            is_usable,
        ));

        let Some(connected) = stop.run_until_cancelled(wait_for_nats(&settings, &monitor)).await
        else {
            return Ok(());
        };
        let (api, feed) = connected?;
        let registry = settings.registry(&api);
        monitor.connected(registry.clone(), feed.clone());
        helpers.spawn(warn_of_excess(registry.clone(), settings.max_versions));

        let mut factory =
            RepublisherFactory::new(feed.clone(), settings.policy(true)?, republish, stop.clone());
        let mut audited = Vec::new();
        for (stream, (_, status)) in settings.streams.iter().zip(&monitor.streams) {
            let store = settings.store(&api, stream);
            audited.push((*stream, store.clone() as Arc<dyn StreamReader>, status.clone()));
            factory.spawn(*stream, store, status.clone());
        }
        helpers.spawn(audit(audited, feed.clone(), settings.audit_blocks_per_minute));

        let refusal = async {
            let _stops_the_streams = stop.clone().drop_guard();
            tokio::select! {
                Err(wrong_chain) = check_chain(&feed) => Err(anyhow::Error::from(wrong_chain)),
                retired = life::watch(&registry, settings.buckets.version, &names) => Err(retired.into()),
                () = stop.cancelled() => Ok(()),
            }
        };
        let (refusal, published) = tokio::join!(refusal, factory.join());
        refusal?;
        published?;
        info!("stopped");
        Ok(())
    }
}

/// NATS may start after fuelcast does.
async fn wait_for_nats(settings: &Settings, monitor: &Monitor) -> Result<(Api, Feed), StoreError> {
    let mut backoff = Backoff::up_to(Duration::from_secs(2));
    let mut last_problem = String::new();
    loop {
        let attempt = async {
            let api = settings.connect().await?;
            for stream in &settings.streams {
                let store = settings.store(&api, stream);
                store.prepare().await?;
                check_schema(&*store, &(stream.schema)()).await?;
            }
            let feed = settings.feed(&api).await?;
            Ok((api, feed))
        };
        match attempt.await {
            Err(error @ StoreError::Unusable(_)) => return Err(error),
            Err(error) if error.to_string() != last_problem => {
                last_problem = error.to_string();
                warn!("{last_problem}; trying again");
                for (_, status) in &monitor.streams {
                    status.update(|status| status.problem = Some(last_problem.clone()));
                }
            }
            Err(_) => {}
            Ok(connected) => return Ok(connected),
        }
        sleep(backoff.pause()).await;
    }
}

/// Waits for the node's first answer. The wrong chain then is a wrong setting; later it is a passing fault.
async fn check_chain(feed: &Feed) -> Result<(), NodeError> {
    loop {
        match feed.info().await {
            Err(NodeError::Failed { .. }) => sleep(Duration::from_millis(500)).await,
            answered => return answered.map(drop),
        }
    }
}

async fn warn_of_excess(registry: Registry, max_versions: u32) {
    if let Some(warning) =
        registry.all().await.ok().and_then(|all| survey::excess(all.iter(), max_versions))
    {
        warn!("{warning}");
    }
}
