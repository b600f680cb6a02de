//! `fuelcast run`: the daemon.

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use super::connect;
use crate::backoff::Backoff;
use crate::chain::{Feed, NodeError};
use crate::config::{self, Settings};
use crate::reader::nats::Api;
use crate::reader::{StoreError, StreamReader};
use crate::republisher::RepublisherFactory;
use crate::telemetry::StatusHandle;
use crate::verify::audit;

pub async fn command() -> anyhow::Result<ExitCode> {
    let stop = super::stop_on_signal()?;
    let settings = Settings::load(config::environment())?;
    settings.require_node()?;
    let statuses = settings.streams.iter().map(|_| StatusHandle::default()).collect();
    publish(settings, statuses, stop).await?;
    Ok(ExitCode::SUCCESS)
}

/// Publishes until `stop`. `statuses` has a handle for each of the settings' streams.
pub async fn publish(
    settings: Settings,
    statuses: Vec<StatusHandle>,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let (changes, republish) = watch::channel(settings.republish.clone());
    let reloads =
        config::follow_env_file(settings.source.clone(), signal(SignalKind::hangup())?, changes);
    let _reloads = AbortOnDropHandle::new(tokio::spawn(reloads));
    let names: Vec<&str> = settings.streams.iter().map(|stream| stream.name).collect();
    info!(
        "fuelcast {} publishes {} to {}",
        env!("CARGO_PKG_VERSION"),
        names.join(", "),
        settings.buckets.data("*")
    );
    settings.source.warn_of_unused();
    if settings.retention_blocks.is_some() {
        warn!(
            "RETENTION_BLOCKS sets where an empty stream starts; this release removes no old blocks"
        );
    }

    let Some(connected) = stop.run_until_cancelled(wait_for_nats(&settings)).await else {
        return Ok(());
    };
    let (api, feed) = connected?;
    let mut factory = RepublisherFactory::new(
        feed.clone(),
        connect::policy(&settings, true)?,
        republish,
        stop.clone(),
    );
    let mut audited = Vec::new();
    for (stream, status) in settings.streams.iter().zip(statuses) {
        let store = connect::store(&settings, &api, stream);
        audited.push((*stream, store.clone() as Arc<dyn StreamReader>, status.clone()));
        factory.spawn(*stream, store, status);
    }
    let _audit = AbortOnDropHandle::new(tokio::spawn(audit(
        audited,
        feed.clone(),
        settings.audit_blocks_per_minute,
    )));

    let checked = async {
        let checked = stop.run_until_cancelled(check_chain(&feed)).await.unwrap_or(Ok(()));
        checked.inspect_err(|_| stop.cancel())
    };
    let (checked, published) = tokio::join!(checked, factory.join());
    checked?;
    published?;
    info!("stopped");
    Ok(())
}

/// NATS may start after fuelcast does.
async fn wait_for_nats(settings: &Settings) -> Result<(Api, Feed), StoreError> {
    let mut backoff = Backoff::up_to(Duration::from_secs(2));
    let mut last_problem = String::new();
    loop {
        let attempt = async {
            let api = Api::connect(&settings.nats_urls).await?;
            for stream in &settings.streams {
                connect::store(settings, &api, stream).prepare().await?;
            }
            let feed = connect::feed(settings, &api).await?;
            Ok((api, feed))
        };
        match attempt.await {
            Err(error @ StoreError::Unusable(_)) => return Err(error),
            Err(error) if error.to_string() != last_problem => {
                last_problem = error.to_string();
                warn!("{last_problem}; trying again");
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
