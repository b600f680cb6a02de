//! The archives that this process reads for DApps: their limits, and whether its store is the right one.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, watch};
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use super::cache::Caches;
use super::index::FEW_VALUES;
use super::{Archive, DirectReader, Files};
use crate::layout::ArchiveState;
use crate::reader::{ArchivePage, ArchiveQuery, ArchiveReader, NoPage, StreamReader};
use crate::streams::StreamDef;

/// How many pages a stream makes at once. They mostly wait for the store, and each takes a few megabytes.
/// Streams do not share these turns, so one whose files hang does not hold up another.
const TURNS: usize = 8;
/// Half of a client's patience.
const MAX_WAIT_FOR_TURN: Duration = Duration::from_secs(10);
const BUSY: &str = "the archive's service has more requests than it can answer. More of `fuelcast serve` would share them";

/// The store is checked this often, ten times as often while it is not usable, and after a failed read.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);
const MIN_CHECK_INTERVAL: Duration = Duration::from_millis(250);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// What the checks of the store have found.
#[derive(Clone, Debug, PartialEq)]
enum StoreHealth {
    Unchecked,
    Usable,
    Unusable { problem: String },
}

/// What one check has found.
enum StoreCheck {
    /// The stream has no archive to compare the store with.
    NothingToCompare,
    HasArchive,
    LacksArchive,
    Failed(super::Error),
    /// NATS is away, or has just named another catalog.
    Inconclusive,
}

/// One stream's archive, as this process reads it for DApps, whether they ask over NATS or HTTP.
pub struct LocalArchive {
    direct: DirectReader,
    turns: Semaphore,
    /// Filters with more than [`FEW_VALUES`] get only half of the turns.
    turns_for_many_values: Semaphore,
    health: watch::Sender<StoreHealth>,
    /// Whether the store has ever been seen to hold the stream's archive.
    has_been_right: AtomicBool,
    check_now: Notify,
    failed_reads: AtomicU64,
    warned_at: Mutex<Option<Instant>>,
}

impl LocalArchive {
    pub fn stream(&self) -> &'static str {
        self.archive().stream.name
    }

    pub(super) fn archive(&self) -> &Archive {
        &self.direct.archive
    }

    pub fn is_usable(&self) -> bool {
        *self.health.borrow() == StoreHealth::Usable
    }

    /// The pages that the store has failed to give.
    pub fn failed_reads(&self) -> u64 {
        self.failed_reads.load(Relaxed)
    }

    pub(super) async fn until_usable_is(&self, wanted: bool) {
        let mut health = self.health.subscribe();
        // The sender is this object's own, so it cannot be gone.
        let _ = health.wait_for(|health| (*health == StoreHealth::Usable) == wanted).await;
    }

    /// Why the process is not ready. A store that has once been right is none: its outage would take every
    /// process out of the balancer at once, and with them the reads that need no store.
    fn obstacle(&self) -> Option<String> {
        let problem = match &*self.health.borrow() {
            StoreHealth::Usable => None,
            StoreHealth::Unchecked => {
                Some(format!("the archive at {} is not checked yet", self.archive().name()))
            }
            StoreHealth::Unusable { problem } => Some(problem.clone()),
        };
        problem.filter(|_| !self.has_been_right.load(Relaxed))
    }

    /// A page from this process's own store.
    pub(super) async fn own_page(&self, query: ArchiveQuery) -> Result<ArchivePage, NoPage> {
        let turn = async {
            let share = match query.count_values() > FEW_VALUES {
                true => Some(self.turns_for_many_values.acquire().await),
                false => None,
            };
            (share, self.turns.acquire().await)
        };
        let _turn =
            timeout(MAX_WAIT_FOR_TURN, turn).await.map_err(|_| NoPage::unavailable(BUSY))?;
        let page = self.direct.page(query).await;
        match &page {
            Ok(_) => self.has_been_right.store(true, Relaxed),
            Err(NoPage::Unavailable { message }) => self.note_failed_read(message),
            Err(NoPage::NotHeld { .. } | NoPage::Damaged { .. }) => {}
        }
        page
    }

    fn note_failed_read(&self, problem: &str) {
        self.failed_reads.fetch_add(1, Relaxed);
        self.check_now.notify_one();
        let mut warned_at = self.warned_at.lock();
        if warned_at.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL) {
            *warned_at = Some(Instant::now());
            warn!("a read of {} has failed: {problem}", self.archive().name());
        }
    }

    async fn check_store(&self) -> StoreCheck {
        let read_state = async || -> Option<Option<ArchiveState>> {
            let (_, state) = self.direct.reader.state().await.ok()?;
            Some(state.and_then(|state| state.published().archive.clone()))
        };
        let Some(state) = read_state().await else { return StoreCheck::Inconclusive };
        let Some(state) = state else { return StoreCheck::NothingToCompare };
        match self.archive().is_named_by(&state).await {
            Ok(true) => StoreCheck::HasArchive,
            Ok(false) => match read_state().await.flatten() {
                Some(now) if now.contents == state.contents => StoreCheck::LacksArchive,
                _ => StoreCheck::Inconclusive,
            },
            Err(error) => StoreCheck::Failed(error),
        }
    }

    /// Checks again and again that the store answers, and holds the archive that the stream's state names.
    pub async fn keep_checking(&self) {
        let (name, mut has_failed) = (self.archive().name(), false);
        loop {
            let check = self.check_store().await;
            let had_failed =
                std::mem::replace(&mut has_failed, matches!(check, StoreCheck::Failed(_)));
            let unusable = |problem| Some(StoreHealth::Unusable { problem });
            let health = match check {
                StoreCheck::Inconclusive => None,
                StoreCheck::NothingToCompare => Some(StoreHealth::Usable),
                StoreCheck::HasArchive => {
                    self.has_been_right.store(true, Relaxed);
                    Some(StoreHealth::Usable)
                }
                StoreCheck::LacksArchive => unusable(format!(
                    "{name} does not hold the archive that the stream's state names. Check ARCHIVE_URL"
                )),
                // Any store fails a request now and then.
                StoreCheck::Failed(_) if !had_failed && self.is_usable() => None,
                StoreCheck::Failed(error) => unusable(format!("{name} cannot be read: {error}")),
            };
            let is_settled = health == Some(StoreHealth::Usable);
            health.into_iter().for_each(|health| self.set_health(health));
            sleep(MIN_CHECK_INTERVAL).await;
            let pause = if is_settled { CHECK_INTERVAL } else { CHECK_INTERVAL / 10 };
            let _ = timeout(pause, self.check_now.notified()).await;
        }
    }

    fn set_health(&self, health: StoreHealth) {
        match (self.health.send_replace(health.clone()), health) {
            (StoreHealth::Unusable { .. }, StoreHealth::Unusable { .. }) => {}
            (_, StoreHealth::Unusable { problem }) => {
                warn!("{problem}. This process leaves that archive's reads to others");
            }
            (StoreHealth::Unusable { .. }, _) => {
                info!("{} can be read again", self.archive().name());
            }
            _ => {}
        }
    }
}

#[async_trait]
impl ArchiveReader for LocalArchive {
    /// While this process's store is not usable, it asks whoever answers over NATS.
    async fn page(&self, query: ArchiveQuery) -> Result<ArchivePage, NoPage> {
        let is_unusable = matches!(*self.health.borrow(), StoreHealth::Unusable { .. });
        match is_unusable {
            true => self.direct.reader.archive().page(query).await,
            false => self.own_page(query).await,
        }
    }
}

/// A [`LocalArchive`] for each of the process's streams. They share their caches.
#[derive(Clone, Default)]
pub struct LocalArchives(Vec<Arc<LocalArchive>>);

impl LocalArchives {
    /// Each stream comes with its folder in `files`, and the reader of its state.
    pub fn new(
        files: &Arc<dyn Files>,
        streams: impl Iterator<Item = (StreamDef, String, Arc<dyn StreamReader>)>,
    ) -> Self {
        let new_caches = Caches::for_process(files.is_remote());
        let local = |(stream, folder, reader)| {
            let archive =
                Archive { caches: new_caches(), ..Archive::new(stream, folder, files.clone()) };
            Arc::new(LocalArchive {
                direct: DirectReader { archive: Arc::new(archive), reader },
                turns: Semaphore::new(TURNS),
                turns_for_many_values: Semaphore::new(TURNS / 2),
                health: watch::Sender::new(StoreHealth::Unchecked),
                has_been_right: AtomicBool::new(false),
                check_now: Notify::new(),
                failed_reads: AtomicU64::new(0),
                warned_at: Mutex::default(),
            })
        };
        Self(streams.map(local).collect())
    }

    pub fn all(&self) -> &[Arc<LocalArchive>] {
        &self.0
    }

    /// `None` if the stream is not among the process's.
    pub fn of(&self, stream: &str) -> Option<Arc<dyn ArchiveReader>> {
        Some(self.0.iter().find(|archive| archive.stream() == stream)?.clone())
    }

    /// Why a rollout must not go on to this process: its `ARCHIVE_URL` has never been seen to work.
    pub fn obstacles(&self) -> Vec<String> {
        self.0.iter().filter_map(|archive| archive.obstacle()).collect()
    }
}
