//! Stores the base asset that the node names, for clients that cannot ask a node.

use std::time::Duration;

use tokio::time::sleep;
use tracing::debug;

use crate::chain::Feed;
use crate::layout::BaseAsset;
use crate::reader::{SharedBucket, StoreError, stored};
use crate::store::{StreamStore, to_json};

/// The key is looked at again this often, since its bucket may be lost and made anew.
const CHECK_INTERVAL: Duration = Duration::from_secs(60);

/// Runs until it is dropped.
pub async fn keep_stored(feed: &Feed, store: &dyn StreamStore) {
    let mut reports = feed.reports();
    loop {
        let named = reports.next().await.ok().and_then(|_| feed.node().base_asset());
        let Some(asset_id) = named else { continue };
        match store_if_changed(store, BaseAsset { asset_id }).await {
            Ok(()) => sleep(CHECK_INTERVAL).await,
            // The streams report what is wrong with NATS.
            Err(error) => debug!("cannot store the base asset: {error}"),
        }
    }
}

async fn store_if_changed(store: &dyn StreamStore, named: BaseAsset) -> Result<(), StoreError> {
    if stored::base_asset(store).await?.as_ref() != Some(&named) {
        store.set(SharedBucket::Checkpoints, BaseAsset::KEY, to_json(&named)?, None).await?;
    }
    Ok(())
}
