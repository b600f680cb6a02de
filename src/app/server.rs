//! `fuelcast serve`: answers for the archive, and writes nothing.

use std::time::Duration;

use anyhow::Context;
use tokio::runtime::Handle;
use tracing::{error, info};

use super::{Archives, Deployment, Settings};
use crate::reader::StoreError;
use crate::util::Retry;

/// Runs until it is dropped, or meets an error that waiting cannot mend.
pub async fn serve(settings: Settings) -> anyhow::Result<()> {
    let archives = Archives::open(&settings)?.context(Archives::NOT_SET)?;
    settings.source.warn_of_unused();
    let mut retry = Retry::up_to(Duration::from_secs(2));
    loop {
        match Deployment::open(settings.clone()).await {
            Err(error @ StoreError::Unusable(_)) => return Err(error.into()),
            Err(error) => retry.warn_and_wait(error).await,
            Ok(deployment) => {
                info!("answering for the archives of {}", settings.buckets().data("*"));
                archives.serve(&deployment.registry(), &settings, &Handle::current()).await;
                error!("the archive's service has failed, and is started again");
                retry.wait().await;
            }
        }
    }
}
