//! What a process remembers of one source: its last offer, and its failures.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout};
use tracing::warn;

use super::{BlockSource, Offer, Origin, SourceError};
use crate::util::Failure;
use crate::util::text::printable;
use crate::values::{Height, HeightRange, LAST_HEIGHT, Ranges};

/// How long an offer holds. Asking the deployment's own NATS costs next to nothing.
const OWN_OFFER_LIFETIME: Duration = Duration::from_secs(1);
const HISTORY_OFFER_LIFETIME: Duration = Duration::from_secs(10);
const MAX_OFFER_WAIT: Duration = Duration::from_secs(15);

/// After a failure, nobody asks the source for those heights for this long. It doubles with each further failure.
const FIRST_REST: Duration = Duration::from_millis(500);
const MAX_REST: Duration = Duration::from_secs(30);
/// Where another source has the block, a failing one is left alone this many times as long as it has wasted.
const AVOIDANCE_PER_WASTED: u32 = 10;
const MAX_AVOIDANCE: Duration = Duration::from_secs(7 * 24 * 3_600);
/// Failures count, and the last is shown, until there has been none for this long.
const FAILURE_MEMORY: Duration = Duration::from_secs(600);
const LOG_INTERVAL: Duration = Duration::from_secs(10);

/// How ready a reader is to turn to a source that has failed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Choice {
    /// Only if it has been left alone for long enough.
    Sound,
    /// Also sooner, since no other has the block.
    Any,
}

pub struct KnownSource {
    pub source: Arc<dyn BlockSource>,
    standing: Mutex<Standing>,
    /// Held by whoever is asking for an offer.
    asking: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Default)]
struct Standing {
    /// The last answer, and when it came.
    offer: Option<(Result<Option<Offer>, Failure>, Instant)>,
    resting: Vec<Resting>,
    failures: Option<Failures>,
    logged_at: Option<Instant>,
    tied_percent: Option<u64>,
}

/// Heights that the source is not asked for, for a while.
struct Resting {
    heights: HeightRange,
    until: Instant,
    /// Whether its records of them were wrong, and not only away.
    is_wrong: bool,
}

struct Failures {
    count: u32,
    last: SourceError,
    last_at: Instant,
    avoided_until: Instant,
}

impl Standing {
    fn recent_failures(&self) -> Option<&Failures> {
        let is_recent = |it: &&Failures| Instant::now() < it.avoided_until + FAILURE_MEMORY;
        self.failures.as_ref().filter(is_recent)
    }
}

impl KnownSource {
    pub fn new(source: Arc<dyn BlockSource>) -> Self {
        Self { source, standing: Mutex::default(), asking: Arc::default() }
    }

    fn is_offer_current(&self) -> bool {
        let lifetime = match self.source.origin() {
            Origin::History => HISTORY_OFFER_LIFETIME,
            Origin::Own | Origin::Node => OWN_OFFER_LIFETIME,
        };
        self.standing.lock().offer.as_ref().is_some_and(|(_, at)| at.elapsed() < lifetime)
    }

    /// Asks for an offer if the last is old. A source that gave none last time is not waited for, since it may hang.
    pub async fn ask(self: &Arc<Self>) {
        if matches!(self.standing.lock().offer, Some((Err(_), _))) {
            return self.ask_later();
        }
        if !self.is_offer_current() {
            let _asking = self.asking.lock().await;
            if !self.is_offer_current() {
                let _ = self.ask_now().await;
            }
        }
    }

    /// The same in a task of its own.
    pub fn ask_later(self: &Arc<Self>) {
        if !self.is_offer_current()
            && let Ok(asking) = self.asking.clone().try_lock_owned()
        {
            let known = self.clone();
            tokio::spawn(async move { (known.ask_now().await.is_ok(), asking) });
        }
    }

    /// The error names the source.
    pub async fn ask_now(&self) -> Result<Option<Offer>, Failure> {
        let offer = timeout(MAX_OFFER_WAIT, self.source.offer()).await;
        let offer = offer.unwrap_or_else(|_| Err("it does not answer".into()));
        let mut standing = self.standing.lock();
        standing.offer = Some((offer.clone(), Instant::now()));
        offer.map_err(|failure| {
            self.log(&mut standing, &failure);
            Failure { message: self.passed_over_for(&failure), ..failure }
        })
    }

    pub fn was_asked(&self) -> bool {
        self.standing.lock().offer.is_some()
    }

    /// The heights that it last said it has.
    pub fn offered(&self) -> Ranges {
        match &self.standing.lock().offer {
            Some((Ok(Some(offer)), _)) => offer.heights.clone(),
            _ => Ranges::default(),
        }
    }

    /// Those of them that it may be asked for now.
    pub fn usable(&self, choice: Choice) -> Ranges {
        let (mut heights, now) = (self.offered(), Instant::now());
        let mut standing = self.standing.lock();
        if choice == Choice::Sound && standing.failures.iter().any(|it| now < it.avoided_until) {
            return Ranges::default();
        }
        standing.resting.retain(|resting| now < resting.until);
        standing.resting.iter().for_each(|resting| heights.remove(resting.heights));
        heights
    }

    /// Notes a read that has failed, `wasted` after its last block or its start.
    pub fn pass_over(&self, error: SourceError, wasted: Duration) {
        let (mut standing, now) = (self.standing.lock(), Instant::now());
        let earlier = standing.recent_failures().map_or(0, |failures| failures.count);
        let rest = (FIRST_REST * 2_u32.pow(earlier.min(16))).min(MAX_REST);
        // One wrong block says nothing of the next, but many do: each costs a new read.
        let avoidance = match error.heights {
            Some(_) => (rest - FIRST_REST) / 8,
            None => (rest + wasted * AVOIDANCE_PER_WASTED).min(MAX_AVOIDANCE),
        };
        // Trying a wrong block again costs as much each time, and only a repair can change it.
        let rest = if error.heights.is_some() { rest.max(10 * FIRST_REST) } else { rest };
        let heights = error.heights.unwrap_or(HeightRange::new(0, LAST_HEIGHT));
        let is_wrong = error.is_wrong && error.heights.is_some();
        standing.resting.push(Resting { heights, until: now + rest, is_wrong });
        self.log(&mut standing, &error.failure);
        let (count, avoided_until) = (earlier.saturating_add(1), now + avoidance);
        standing.failures = Some(Failures { count, last: error, last_at: now, avoided_until });
        standing.tied_percent = None;
    }

    fn log(&self, standing: &mut Standing, failure: &Failure) {
        if standing.logged_at.is_none_or(|at| at.elapsed() > LOG_INTERVAL) {
            standing.logged_at = Some(Instant::now());
            warn!("{}", self.passed_over_for(failure));
        }
    }

    fn passed_over_for(&self, failure: &Failure) -> String {
        format!("the source {} is passed over: {}", self.source.name(), printable(&failure.message))
    }

    pub fn problem(&self) -> Option<String> {
        let standing = self.standing.lock();
        let failure = match &standing.offer {
            Some((Err(failure), _)) => failure,
            _ => &standing.recent_failures()?.last.failure,
        };
        Some(self.passed_over_for(failure))
    }

    /// Whether the source has just failed with no wrong record to blame, so that it may give this block in a moment.
    pub fn is_away_at(&self, height: Height) -> bool {
        let standing = self.standing.lock();
        let has_just_failed = |it: &Failures| it.last_at.elapsed() < MAX_REST;
        matches!(standing.offer, Some((Err(_), _)))
            || standing.failures.iter().any(|it| it.last.heights.is_none() && has_just_failed(it))
            || standing.resting.iter().any(|it| !it.is_wrong && it.heights.contains(height))
    }

    /// How many times in a row it has failed lately.
    pub fn failure_count(&self) -> u32 {
        self.standing.lock().recent_failures().map_or(0, |failures| failures.count)
    }

    /// `None` once blocks come.
    pub fn note_tied_percent(&self, percent: Option<u64>) {
        self.standing.lock().tied_percent = percent;
    }

    pub fn tied_percent(&self) -> Option<u64> {
        self.standing.lock().tied_percent
    }
}
