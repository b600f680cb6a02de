//! The publisher as a whole: its streams, the env file, the audit, the version's status and HTTP.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::join_all;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::{error, info, warn};

use super::archives::Archives;
use super::server::QueryService;
use super::settings::EnvFileFollower;
use super::supervisor::Supervisor;
use super::{Deployment, Settings, background, base_asset, block_sources};
use crate::archive::{Location, hear_of_damage};
use crate::chain::{Feed, NodeError};
use crate::ops::verify::{Checked, audit};
use crate::ops::{lifecycle, status, usage};
use crate::reader::{Registry, StoreError};
use crate::republisher::RepublisherFactory;
use crate::store::{Journal, check_schema};
use crate::telemetry::{Monitor, http};
use crate::util::Retry;

/// One `fuelcast run`. It has its HTTP port from the start, so that it can say why it waits.
pub struct Daemon {
    settings: Settings,
    pub monitor: Arc<Monitor>,
    listener: TcpListener,
    answers_queries: bool,
}

impl Daemon {
    pub fn new(settings: Settings) -> anyhow::Result<Self> {
        // At once, and not only when NATS has answered.
        settings.archive.iter().try_for_each(Location::make_folder)?;
        Archives::open(&settings)?;
        block_sources::history(&settings, None)?;
        let listener = http::listen("HTTP_ADDR", settings.http_addr, http::DEFAULT_HTTP_ADDR)?;
        let monitor =
            Monitor::new(settings.api_version, &settings.stream_names(), settings.stuck_after)?;
        let answers_queries = settings.serves_archive;
        Ok(Self { monitor: Arc::new(monitor), listener, settings, answers_queries })
    }

    /// For a process that has a [`Server`](super::Server) too, which answers them.
    pub fn without_queries(self) -> Self {
        Self { answers_queries: false, ..self }
    }

    pub fn http_addr(&self) -> std::io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Publishes until `stop`, or an error that waiting cannot mend.
    pub async fn publish(self, stop: CancellationToken) -> anyhow::Result<()> {
        let Self { settings, monitor, listener, answers_queries } = self;
        let names = settings.stream_names();
        let (release, buckets) = (env!("CARGO_PKG_VERSION"), settings.buckets().data("*"));
        info!("fuelcast {release} publishes {} to {buckets}", names.join(", "));
        info!("its status is at http://{}/", listener.local_addr()?);
        settings.source.warn_of_unused();

        let mut helpers = Supervisor::new(monitor.clone());
        helpers.spawn("HTTP", (listener, monitor.clone()), |(listener, monitor)| {
            Box::pin(async {
                if let Err(error) = http::serve(listener, http::router(monitor.clone())).await {
                    error!("cannot answer over HTTP: {error}");
                }
            })
        });
        let (follower, republish) = EnvFileFollower::new(&settings, signal(SignalKind::hangup())?);
        helpers.spawn("ENV_FILE", (follower, monitor.clone()), |(follower, monitor)| {
            Box::pin(follower.follow(|is_usable| monitor.note_env_file(is_usable)))
        });

        let Some(connected) = stop.run_until_cancelled(wait_for_nats(&settings, &monitor)).await
        else {
            return Ok(());
        };
        let Connected { deployment, behind, feed } = connected?;
        let registry = deployment.registry();
        monitor.connected(registry.clone(), feed.clone());
        let _warning = AbortOnDropHandle::new(tokio::spawn(warn_of_excess(
            registry.clone(),
            settings.max_versions,
        )));

        helpers.spawn(
            "status",
            (registry.clone(), settings.api_version, monitor.streams.clone()),
            |(registry, version, streams)| {
                Box::pin(status::answer_requests(registry, *version, streams))
            },
        );

        if let Some(store) = settings.streams.first().map(|stream| deployment.store(stream)) {
            helpers.spawn("the base asset", (feed.clone(), store), |(feed, store)| {
                Box::pin(base_asset::keep_stored(feed, &**store))
            });
        }

        let mut factory = RepublisherFactory::new(
            feed.clone(),
            deployment.policy(true)?,
            republish,
            stop.clone(),
        );
        let (mut audited, mut archives) = (Vec::new(), Vec::new());
        for (stream, (_, status)) in settings.streams.iter().zip(&monitor.streams) {
            let (access, background) =
                (deployment.archive_access(*stream)?, behind.background(stream, &feed)?);
            let archive = access.as_ref().map(|access| access.archive.clone());
            archives.extend(archive.clone());
            audited.push((
                Checked { stream: *stream, reader: background.reader.clone(), archive },
                status.clone(),
            ));
            factory.spawn(*stream, deployment.store(stream), background, access, status.clone());
        }
        if let Some(all) = deployment.archives()? {
            helpers.spawn(
                "notices of damage",
                (registry.api.client.clone(), archives),
                |(client, archives)| {
                    let hear = archives
                        .iter()
                        .map(|archive| hear_of_damage(client.clone(), archive.clone()));
                    Box::pin(join_all(hear).map(drop))
                },
            );
            let local = all.local(&behind.registry(), &settings);
            monitor.archives.get_or_init(|| local.clone());
            helpers.spawn(
                "the archive's service",
                (local, behind.registry().api.client, settings.serves_archive, background()?),
                |(local, client, answers, runtime)| Box::pin(local.run(client, *answers, runtime)),
            );
        }
        if answers_queries {
            let service = QueryService {
                settings: settings.clone(),
                registry: behind.registry(),
                archives: monitor.archives.get().cloned().unwrap_or_default(),
                runtime: background()?,
                stop: stop.clone(),
            };
            helpers.spawn("DApps' queries", service, |service| Box::pin(service.run()));
        }
        if let Some(pace) = std::num::NonZero::new(settings.audit_blocks_per_minute) {
            helpers.spawn("the audit", (audited, feed.clone(), pace), |(streams, feed, pace)| {
                Box::pin(audit(streams, feed, *pace))
            });
        }

        let refusal = async {
            let _stops_the_streams = stop.clone().drop_guard();
            tokio::select! {
                Err(wrong_chain) = check_chain(&feed) => Err(anyhow::Error::from(wrong_chain)),
                retired = lifecycle::watch(&registry, settings.api_version, &names) => Err(retired.into()),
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

struct Connected {
    deployment: Deployment,
    /// The same over the connection for old blocks, which the feed reads the deployment's own records over.
    behind: Deployment,
    feed: Feed,
}

/// NATS may start after fuelcast does.
async fn wait_for_nats(settings: &Settings, monitor: &Monitor) -> Result<Connected, StoreError> {
    let mut retry = Retry::up_to(Duration::from_secs(2));
    loop {
        match connect(settings).await {
            Err(error @ StoreError::Unusable(_)) => return Err(error),
            Err(error) => {
                for (_, status) in &monitor.streams {
                    status.update(|status| status.problem = Some(error.to_string()));
                }
                retry.warn_and_wait(error).await;
            }
            connected => return connected,
        }
    }
}

/// Also makes the buckets, and refuses those that this build must not write.
async fn connect(settings: &Settings) -> Result<Connected, StoreError> {
    let deployment = Deployment::open(settings.clone()).await?;
    for stream in &settings.streams {
        let store = deployment.store(stream);
        store.prepare().await?;
        Journal::check_can_open(&*store).await?;
        check_schema(&*store, &(stream.schema)()).await?;
    }
    let behind = deployment.in_background().await?;
    let feed = behind.publishers_feed().await?;
    Ok(Connected { deployment, behind, feed })
}

/// Waits for the node's first answer. The wrong chain then is a wrong setting; later it is a passing fault.
async fn check_chain(feed: &Feed) -> Result<(), NodeError> {
    let mut reports = feed.reports();
    loop {
        match reports.next().await {
            Err(NodeError::Failed { .. }) => {}
            answered => return answered.map(drop),
        }
    }
}

async fn warn_of_excess(registry: Registry, max_versions: u32) {
    if let Some(warning) =
        registry.all().await.ok().and_then(|all| usage::excess(all.iter(), max_versions))
    {
        warn!("{warning}");
    }
}
