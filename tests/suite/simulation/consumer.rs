//! A DApp on the real client: it sums amounts per height, obeys corrections, and is often restarted.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use fuelcast::RawRecord;
use fuelcast::internals::{RawSubscription, Source, Sources, height_of};
use fuelcast::{Cursor, Error, Event, Start};
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::chain::{FIRST, STREAM, records};
use super::promise::Promise;
use super::store::MemoryStore;

/// The sum of a block's amounts.
pub fn true_total(height: u32, id: fuelcast::records::Id) -> u64 {
    records(height, id)
        .into_iter()
        .map(|record| amount(&record.object.map_or(record.value, |object| object.bytes)))
        .sum()
}

fn amount(value: &[u8]) -> u64 {
    value.iter().fold(1, |sum, byte| sum + u64::from(*byte))
}

#[derive(Clone, Default)]
pub struct Totals {
    pub start: u32,
    pub by_height: BTreeMap<u32, u64>,
    pub progress: Option<u32>,
    pub lowest_corrected: Option<u32>,
    /// The highest height that an event has spoken of, and the last key.
    highest: Option<u32>,
    last_key: Option<String>,
    /// Heights that were corrected, and may come out of order.
    corrected: Vec<u32>,
    /// Heights of which it was told that a value is gone.
    damaged: Vec<u32>,
    complaint: Option<String>,
}

impl Totals {
    fn apply(&mut self, event: Event<RawRecord>, promise: &Promise) -> Result<(), String> {
        match event {
            Event::Record(RawRecord { key, value, .. }) => {
                let height = height_of(&key);
                let is_next = self.progress < Some(height)
                    && self
                        .last_key
                        .as_ref()
                        .is_none_or(|last| height_of(last) < height || *last < key);
                if height < self.start || !(is_next || self.corrected.contains(&height)) {
                    return Err(format!("{key} is out of order"));
                }
                *self.by_height.entry(height).or_default() += amount(&value);
                self.highest = self.highest.max(Some(height));
                self.last_key = Some(key);
            }
            Event::Progress(height) => {
                let total = |height: &u32| self.by_height.get(height).copied().unwrap_or(0);
                let mut newly_whole =
                    self.progress.map_or(self.start, |before| before + 1)..=height;
                if let Some(height) = newly_whole.find(|height| {
                    !self.damaged.contains(height) && !promise.could_total(*height, total(height))
                }) {
                    return Err(format!("it was given only a part of {height}"));
                }
                (self.progress, self.highest, self.last_key) =
                    (Some(height), self.highest.max(Some(height)), None);
                self.corrected.retain(|corrected| *corrected > height);
            }
            Event::Correction(wrong) => {
                if wrong.from < self.start || wrong.from > wrong.to || Some(wrong.to) > self.highest
                {
                    return Err(format!("{wrong:?} is not of heights that were delivered"));
                }
                self.by_height.retain(|height, _| !(wrong.from..=wrong.to).contains(height));
                self.lowest_corrected = self.lowest_corrected.into_iter().chain([wrong.from]).min();
                self.corrected.extend(wrong.from..=wrong.to);
                self.progress = self.progress.min(wrong.from.checked_sub(1));
            }
            _ => unreachable!(),
        }
        Ok(())
    }
}

pub struct Consumer {
    totals: Arc<Mutex<Totals>>,
    is_calm: Arc<AtomicBool>,
    _task: AbortOnDropHandle<()>,
}

impl Consumer {
    pub fn start(
        store: MemoryStore,
        mut rng: fastrand::Rng,
        promise: Arc<Mutex<Promise>>,
        blocks_expire: bool,
    ) -> Self {
        let start = FIRST + rng.u32(..2);
        let totals = Arc::new(Mutex::new(Totals { start, ..Totals::default() }));
        let is_calm = Arc::new(AtomicBool::new(false));
        let task = tokio::spawn(consume(
            store,
            rng,
            promise,
            totals.clone(),
            is_calm.clone(),
            blocks_expire,
        ));
        Self { totals, is_calm, _task: AbortOnDropHandle::new(task) }
    }

    pub fn complaint(&self) -> Option<String> {
        self.totals.lock().complaint.clone()
    }

    pub fn totals(&self) -> Totals {
        self.totals.lock().clone()
    }

    /// Gives it time to catch up, without restarts.
    pub async fn settle(&self) {
        self.is_calm.store(true, Relaxed);
        sleep(Duration::from_secs(4)).await;
    }
}

async fn consume(
    store: MemoryStore,
    mut rng: fastrand::Rng,
    promise: Arc<Mutex<Promise>>,
    totals: Arc<Mutex<Totals>>,
    is_calm: Arc<AtomicBool>,
    blocks_expire: bool,
) {
    let mut saved: Option<String> = None;
    loop {
        let source =
            Source::new(Arc::new(store.clone()), "test".into(), "*.*.*".into(), STREAM.order);
        let first = Start::Height(totals.lock().start);
        let start = saved
            .as_ref()
            .map_or(first, |saved| serde_json::from_str::<Cursor>(saved).unwrap().into());
        let opened = RawSubscription::open(Sources::new(vec![source]).unwrap(), start).await;
        let mut left_behind_at = opened.as_ref().err().and_then(lowest_height);
        if let Ok(mut events) = opened {
            // It is stopped after some events, in the middle of a block as likely as not, or while it waits.
            let (mut events_left, patience) =
                (rng.u32(1..40), Duration::from_millis(rng.u64(1..2_000)));
            while is_calm.load(Relaxed) || events_left > 0 {
                events_left = events_left.saturating_sub(1);
                // Now and then it is busy for a while, and leaves a read half done.
                let is_busy = rng.u32(..3) == 0 && !is_calm.load(Relaxed);
                let wait = if is_busy { Duration::from_millis(rng.u64(1..12)) } else { patience };
                let Ok(event) = timeout(wait, events.next()).await else {
                    if is_busy {
                        sleep(Duration::from_millis(rng.u64(..600))).await;
                    } else {
                        events_left = 0;
                    }
                    continue;
                };
                tracing::debug!(
                    "the consumer gets {:?}",
                    event.as_ref().map(|event| event.as_ref().map(brief))
                );
                let applied = match event {
                    Some(Ok(event)) => totals.lock().apply(event, &promise.lock()),
                    Some(Err(Error::DamagedValue { key, .. })) => {
                        totals.lock().damaged.push(height_of(&key));
                        Ok(())
                    }
                    Some(Err(error @ Error::BelowFirstBlock { .. })) if blocks_expire => {
                        left_behind_at = lowest_height(&error);
                        break;
                    }
                    other => Err(format!("the subscription ends with {other:?}")),
                };
                if let Err(complaint) = applied {
                    totals.lock().complaint = Some(format!("the consumer: {complaint}"));
                    return;
                }
            }
            saved = Some(serde_json::to_string(events.cursor()).unwrap());
        }
        if let Some(start) = left_behind_at {
            (*totals.lock(), saved) = (Totals { start, ..Totals::default() }, None);
            continue;
        }
        let longest_ms = [10, 100, 3_000][rng.usize(..3)];
        sleep(Duration::from_millis(rng.u64(1..longest_ms))).await;
    }
}

fn lowest_height(error: &Error) -> Option<u32> {
    if let Error::BelowFirstBlock { first_block, .. } = error { Some(*first_block) } else { None }
}

fn brief(event: &Event<RawRecord>) -> String {
    match event {
        Event::Record(record) => record.key.clone(),
        other => format!("{other:?}"),
    }
}
