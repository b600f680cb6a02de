//! What the service knows of the deployment's API versions, so that it can tell DApps of a sunset.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::sleep;

use super::lines::Warning;
use super::problem::{Code, Problem};
use crate::layout::{ApiVersion, VersionInfo, VersionStatus};
use crate::reader::Registry;

const LOOK_INTERVAL: Duration = Duration::from_secs(2);

/// Every version, as last read. `None` until the first reading.
pub type AllVersions = Option<Arc<[VersionInfo]>>;

#[derive(Default)]
pub struct Versions {
    all: watch::Sender<AllVersions>,
    is_wanted: Notify,
}

impl Versions {
    /// Keeps the list up to date from its first use on, until this is dropped.
    pub async fn follow(&self, registry: &Registry) {
        self.is_wanted.notified().await;
        loop {
            // While NATS is away, the last reading stands.
            let read = registry.all().await.ok().map(Arc::from);
            let known = self.all.borrow().clone();
            let now = Some(read.or(known.clone()).unwrap_or_default());
            if now != known {
                self.all.send_replace(now);
            }
            sleep(LOOK_INTERVAL).await;
        }
    }

    /// Waits for the first reading, which [`Self::follow`] must be running to make.
    pub async fn watch(&self) -> watch::Receiver<AllVersions> {
        let mut all = self.all.subscribe();
        self.is_wanted.notify_one();
        let _ = all.wait_for(Option::is_some).await;
        all
    }

    pub async fn all(&self) -> Arc<[VersionInfo]> {
        self.watch().await.borrow().clone().unwrap_or_default()
    }
}

/// What a subscriber is told of a version that it can read, but that is not live.
pub fn warning(all: &[VersionInfo], version: ApiVersion) -> Option<Warning> {
    let own = all.iter().find(|info| info.version == version)?;
    let code = match own.status {
        VersionStatus::Syncing => "syncing",
        VersionStatus::Deprecated => "deprecated",
        _ => return None,
    };
    Some(Warning::Notice { code, message: own.notice(all)? })
}

/// Why no service answers for `version`, if that is more than an outage.
pub fn why_unanswered(all: &[VersionInfo], version: ApiVersion) -> Option<Problem> {
    match all.iter().find(|info| info.version == version) {
        Some(own) if own.status == VersionStatus::Retired => {
            Some(Problem::new(Code::Retired, own.notice(all)?))
        }
        None if !all.is_empty() => {
            let others = VersionInfo::alternatives(all.iter());
            let message = format!("nothing is published in API version {version}. {others}");
            Some(Problem::new(Code::NotPublished, message))
        }
        _ => None,
    }
}
