//! Answers DApps' questions over NATS and HTTP. It only reads, and a copy that starts anew has lost nothing.
//!
//! Both ways in take the same [`request`] and give the same JSON. The reading is the client's own, through
//! readers that [`shared`] puts before NATS. The Rust client has two routes of its own, in [`remote`].

mod answers;
mod clients;
mod connections;
mod cursors;
mod events;
mod examples;
mod front;
mod gzip;
pub mod http;
pub mod limits;
pub mod lines;
mod metrics;
mod nats;
mod openapi;
mod packed;
mod presence;
mod problem;
mod push;
mod remote;
mod request;
mod revisions;
mod routes;
mod sender;
mod shared;
mod sse;
mod turns;
mod versions;

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use self::events::Events;
use self::front::FrontPage;
use self::limits::{Allowance, Limits, Resource};
use self::metrics::ServiceMetrics;
use self::presence::SubscriberCounts;
use self::problem::{Code, Problem};
use self::remote::KeptFilters;
use self::request::{Question, Read, Request};
use self::shared::Streams;
use self::versions::Versions;
use crate::archive::LocalArchives;
use crate::layout::ApiVersion;
use crate::reader::Registry;
use crate::telemetry::archive_metrics;

/// What all requests of one process share.
pub struct Service {
    version: ApiVersion,
    /// Unset until NATS has first been reached.
    streams: OnceLock<Streams>,
    /// Unset until then too.
    pub archives: OnceLock<LocalArchives>,
    /// Set if it is to index the window before it is ready, and until it has.
    pub is_warming_up: AtomicBool,
    versions: Versions,
    front_page: FrontPage,
    presence: SubscriberCounts,
    filters: KeptFilters,
    limits: Limits,
    metrics: ServiceMetrics,
}

enum Answer {
    Json(Vec<u8>),
    Events(Box<Events>),
}

impl Service {
    pub fn new(version: ApiVersion, limits: Limits) -> prometheus::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            version,
            streams: OnceLock::new(),
            archives: OnceLock::new(),
            is_warming_up: AtomicBool::new(false),
            versions: Versions::default(),
            front_page: FrontPage::default(),
            presence: SubscriberCounts::new(),
            filters: KeptFilters::default(),
            limits,
            metrics: ServiceMetrics::new(version)?,
        }))
    }

    /// Reads from this NATS, and answers there. It returns after `stop`, or if one of its tasks has panicked.
    ///
    /// Until the first request it only listens, unless it is to warm up.
    pub async fn run(self: &Arc<Self>, registry: Registry, stop: CancellationToken) {
        let mut tasks = JoinSet::new();
        let streams = self
            .streams
            .get_or_init(|| Streams::new(&registry, self.version, self.archives.get(), &mut tasks));
        tasks.spawn(nats::serve(self.clone(), registry.clone(), stop));
        let warm_up = async {
            if self.is_warming_up.load(Relaxed) {
                streams.index_wallets().await;
                self.is_warming_up.store(false, Relaxed);
            }
            std::future::pending().await
        };
        tokio::select! {
            _ = tasks.join_next() => {}
            () = warm_up => {}
            () = self.versions.follow(&registry) => {}
            () = self.filters.forget_unused() => {}
            () = self.presence.show(&registry, self.version) => {}
        }
    }

    fn metrics(&self) -> prometheus::Result<String> {
        Ok(self.metrics.text(&self.limits)? + &archive_metrics(self.version, self.archives.get())?)
    }

    fn streams(&self) -> Result<&Streams, Problem> {
        let streams = self.streams.get().filter(|streams| streams.is_connected());
        streams.ok_or_else(|| Problem::new(Code::Unavailable, "NATS is away"))
    }

    async fn answer(
        self: &Arc<Self>,
        request: Request<'_>,
        allowance: Allowance,
    ) -> Result<Answer, Problem> {
        let answer = async {
            match request.question()? {
                Question::OpenApi => answers::json(&openapi::document(self.version)),
                Question::Read(read) => {
                    let streams = self.streams()?;
                    if matches!(read, Read::Activity { .. }) {
                        streams.index_wallets().await;
                    }
                    answers::read(&streams.client, read).await
                }
                Question::Cursor(asked, start) => {
                    let standing = self.streams()?.client.standing(&asked.query, start).await?;
                    answers::json(&answers::Beginning { cursor: cursors::to_id(&standing.cursor) })
                }
                Question::Subscribe(asked, start) => {
                    let events =
                        Events::open(self.clone(), allowance.clone(), asked, start).await?;
                    return Ok(Answer::Events(Box::new(events)));
                }
            }
            .map(Answer::Json)
        };
        within_limits(&allowance, answer).await
    }
}

/// Works on a request once it has its turn, and for no longer than it may take.
async fn within_limits<T>(
    allowance: &Allowance,
    answer: impl Future<Output = Result<T, Problem>>,
) -> Result<T, Problem> {
    let admitted = match timeout(limits::MAX_WAIT, allowance.take(Resource::Requests, 1)).await {
        Ok(admitted) => admitted,
        // This says whether the client's limit is in the way, or the service's.
        Err(_) => allowance.try_take(Resource::Requests, 1)?,
    };
    let late = |_| Problem::new(Code::Unavailable, "the answer took too long");
    let mut answer = pin!(timeout(limits::MAX_WORK, answer));
    if let Ok(answered) = timeout(limits::SLOW_WORK, &mut answer).await {
        return answered.map_err(late)?;
    }
    let _counted = allowance.try_take(Resource::SlowRequests, 1).unwrap_or(admitted);
    answer.await.map_err(late)?
}
