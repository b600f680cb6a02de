//! What a client says of its API version's status, and how its subscriptions are counted.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::AbortHandle;
use tracing::warn;

use super::Error;
use crate::layout::{ApiVersion, Buckets, VersionInfo, VersionStatus};
use crate::reader::remote::{Remote, RemoteReader};
use crate::reader::{Registry, StoreError, StreamReader, stored};
use crate::schema::Schema;

/// How often a subscription looks whether its version has been deprecated.
const LOOK_INTERVAL: Duration = Duration::from_secs(30);

/// One API version of one deployment.
#[derive(Clone)]
pub struct PublishedVersion {
    pub origin: Origin,
    pub version: ApiVersion,
}

/// The way by which a deployment is read.
#[derive(Clone)]
pub enum Origin {
    Nats(Registry),
    Service { remote: Remote, bucket_prefix: String },
}

/// A subscription counts as a consumer of its version until this is dropped.
pub struct Presence {
    task: AbortHandle,
    /// How many consumers stand for the subscription already.
    others: watch::Sender<usize>,
}

/// While it lives, a subscription keeps no consumer just for its presence.
pub struct ShownOtherwise(watch::Sender<usize>);

impl Presence {
    pub fn show_otherwise(&self) -> ShownOtherwise {
        self.others.send_modify(|others| *others += 1);
        ShownOtherwise(self.others.clone())
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Drop for ShownOtherwise {
    fn drop(&mut self) {
        self.0.send_modify(|others| *others -= 1);
    }
}

impl PublishedVersion {
    pub fn buckets(&self) -> Buckets {
        match &self.origin {
            Origin::Nats(registry) => registry.buckets_of(self.version),
            Origin::Service { bucket_prefix, .. } => {
                Buckets { prefix: bucket_prefix.clone(), version: self.version }
            }
        }
    }

    pub fn reader(&self, stream: &str) -> Arc<dyn StreamReader> {
        match &self.origin {
            Origin::Nats(registry) => Arc::new(registry.reader(self.version, stream)),
            Origin::Service { remote, .. } => Arc::new(RemoteReader {
                remote: remote.clone(),
                version: self.version,
                stream: stream.into(),
            }),
        }
    }

    pub fn remote(&self) -> Option<&Remote> {
        if let Origin::Service { remote, .. } = &self.origin { Some(remote) } else { None }
    }

    /// Every version of the deployment, oldest first.
    pub async fn all(&self) -> Result<Vec<VersionInfo>, StoreError> {
        match &self.origin {
            Origin::Nats(registry) => registry.all().await,
            Origin::Service { remote, .. } => Ok(remote.about(self.version).await?.versions),
        }
    }

    /// Whether a reader of `own` schemas can take its streams.
    pub async fn is_readable_as(&self, own: &[(&str, Schema)]) -> Result<bool, StoreError> {
        for (stream, schema) in own {
            if !stored::schemas(&*self.reader(stream)).await?.1.is_readable_as(schema) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The version's status and what to say of it, unless it is live. NATS being away is no news.
    async fn notice(&self) -> Option<(VersionStatus, String)> {
        let all = self.all().await.ok()?;
        let own = all.iter().find(|info| info.version == self.version)?;
        Some((own.status, own.notice(&all)?))
    }

    /// Fails if the version is retired, and warns if it is not live.
    pub async fn check(&self) -> Result<(), Error> {
        match self.notice().await {
            Some((VersionStatus::Retired, notice)) => {
                return Err(Error::Retired { version: self.version, notice });
            }
            Some((_, notice)) => warn!("{notice}"),
            None => {}
        }
        Ok(())
    }

    /// Why a bucket has nothing.
    pub async fn absence(&self, bucket: String) -> Error {
        let all = self.all().await.unwrap_or_default();
        let own = all.iter().find(|info| info.version == self.version);
        match own.map(|own| (own.status, own.notice(&all))) {
            Some((VersionStatus::Retired, Some(notice))) => {
                Error::Retired { version: self.version, notice }
            }
            Some((_, Some(advice))) => Error::NotPublished { bucket, advice },
            None if !all.is_empty() => {
                Error::NotPublished { bucket, advice: VersionInfo::alternatives(all.iter()) }
            }
            _ if self.remote().is_some() => Error::NotPublished {
                bucket,
                advice: "The service's publisher has yet to start it".into(),
            },
            _ => Error::not_published(bucket),
        }
    }

    /// Shows a subscription to `fuelcast versions list`, and warns when its version is deprecated under it.
    pub fn show_presence(&self, stream: &str) -> Presence {
        let deployment = self.clone();
        // A service counts its subscribers itself.
        let reader = match &self.origin {
            Origin::Nats(registry) => Some(registry.reader(self.version, stream)),
            Origin::Service { .. } => None,
        };
        let (others, mut count) = watch::channel(0);
        let show = async move {
            let Some(reader) = reader else { return };
            while count.wait_for(|others| *others == 0).await.is_ok() {
                tokio::select! {
                    _ = reader.be_present() => return,
                    _ = count.wait_for(|others| *others > 0) => {}
                }
            }
        };
        let watch = async move {
            let mut told = deployment.notice().await;
            loop {
                tokio::time::sleep(LOOK_INTERVAL).await;
                if let Some(news @ (VersionStatus::Deprecated, _)) = deployment.notice().await
                    && told.as_ref() != Some(&news)
                {
                    warn!("{}", news.1);
                    told = Some(news);
                }
            }
        };
        let task = tokio::spawn(async move { tokio::join!(show, watch) }).abort_handle();
        Presence { task, others }
    }
}
