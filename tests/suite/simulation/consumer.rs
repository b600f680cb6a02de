//! A DApp that subscribes: it keeps a digest of each height, obeys corrections, and is often restarted.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use fuelcast::internals::{RawSubscription, height_of};
use fuelcast::{Cursor, Error, Event, RawRecord, Start};
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::chain::FIRST;
use super::question::{Digest, Question};

#[derive(Clone, Default)]
pub struct Totals {
    pub start: u32,
    by_height: BTreeMap<u32, Digest>,
    pub progress: Option<u32>,
    pub lowest_corrected: Option<u32>,
    /// The highest height that an event has spoken of, and where the last record stood.
    highest: Option<u32>,
    last_record: Option<(u32, (bool, String))>,
    /// Heights that were corrected, and may come out of order.
    corrected: Vec<u32>,
    /// Heights of which it was told that a value is gone.
    damaged: Vec<u32>,
    /// Only a consumer that has asked for rewinding has one.
    fold: Option<Fold>,
    complaint: Option<String>,
}

/// A state that depends on the order of all records so far, and that can only be rolled back.
#[derive(Clone, Default)]
struct Fold {
    /// The state after each record, with that record's height.
    states: Vec<(u32, Digest)>,
    /// The last height that was delivered, in whole or in part, and not rolled back.
    reached: Option<u32>,
}

impl Fold {
    fn state_below(&self, height: u32) -> Digest {
        let earlier = self.states.iter().rfind(|(at, _)| *at < height);
        earlier.map(|(_, state)| *state).unwrap_or_default()
    }

    fn apply(&mut self, event: &Event<RawRecord>) -> Result<(), String> {
        match event {
            Event::Record(record) if Some(height_of(&record.key)) < self.reached => {
                return Err(format!("{} comes after a later block, with no rewind", record.key));
            }
            Event::Record(record) => {
                let height = height_of(&record.key);
                self.states.push((height, self.state_below(u32::MAX).then(record)));
                self.reached = Some(height);
            }
            Event::Progress(height) => self.reached = self.reached.max(Some(*height)),
            Event::Correction(wrong) if Some(wrong.to) < self.reached => {
                return Err(format!("{wrong:?} does not reach the last height that was delivered"));
            }
            Event::Correction(wrong) => {
                self.states.retain(|(height, _)| *height < wrong.from);
                self.reached = self.reached.min(wrong.from.checked_sub(1));
            }
            _ => unreachable!(),
        }
        Ok(())
    }

    /// Whether the state went through this height as the chain's block there takes it.
    fn is_right_at(&self, height: u32, question: &Question) -> bool {
        let (before, id) = (self.state_below(height), question.chain.lock().id_if_any(height));
        let after = id.map_or(before, |id| question.answer_after(before, height, id));
        self.state_below(height + 1) == after || question.is_tampered(height)
    }
}

impl Totals {
    fn starting_at(start: u32, rewinds: bool) -> Self {
        Self { start, fold: rewinds.then(Fold::default), ..Self::default() }
    }

    fn is_right_at(&self, height: u32, question: &Question) -> bool {
        question.is_right(height, self.digest(height))
            && self.fold.as_ref().is_none_or(|fold| fold.is_right_at(height, question))
    }

    fn digest(&self, height: u32) -> Digest {
        self.by_height.get(&height).copied().unwrap_or_default()
    }

    fn apply(&mut self, event: Event<RawRecord>, question: &Question) -> Result<(), String> {
        self.fold.iter_mut().try_for_each(|fold| fold.apply(&event))?;
        match event {
            Event::Record(record) => {
                let height = height_of(&record.key);
                let place = Some((height, Question::place_of(&record)));
                let is_next = self.progress < Some(height) && self.last_record < place;
                if height < self.start || !(is_next || self.corrected.contains(&height)) {
                    return Err(format!("{} is out of order", record.key));
                }
                self.by_height.insert(height, self.digest(height).then(&record));
                (self.highest, self.last_record) = (self.highest.max(Some(height)), place);
            }
            Event::Progress(height) => {
                // A filtered push does not show a purge, which is a stated limit. The correction follows.
                let lost_to = question.streams[0].promise.lock().lost_to;
                let lost_to = lost_to.filter(|_| !question.filter.takes_all());
                let mut newly_whole =
                    self.progress.map_or(self.start, |before| before + 1)..=height;
                if let Some(height) = newly_whole.find(|height| {
                    !self.damaged.contains(height)
                        && Some(*height) > lost_to
                        && !question.could_be_whole(*height, self.digest(*height))
                }) {
                    return Err(format!("it was given only a part of {height}"));
                }
                (self.progress, self.highest, self.last_record) =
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
    question: Question,
    totals: Arc<Mutex<Totals>>,
    is_calm: Arc<AtomicBool>,
    _task: AbortOnDropHandle<()>,
}

impl Consumer {
    pub fn start(question: Question, rewinds: bool, mut rng: fastrand::Rng) -> Self {
        let start = FIRST + rng.u32(..2);
        let totals = Arc::new(Mutex::new(Totals::starting_at(start, rewinds)));
        let is_calm = Arc::new(AtomicBool::new(false));
        let task = tokio::spawn(consume(question.clone(), rng, totals.clone(), is_calm.clone()));
        Self { question, totals, is_calm, _task: AbortOnDropHandle::new(task) }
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

    /// Once the streams are right, a consumer that has obeyed its corrections has exactly the chain.
    pub async fn check_has_chain(&self) -> Result<(), String> {
        self.settle().await;
        self.complaint().map_or(Ok(()), Err)?;
        let (totals, tip) = (self.totals(), self.question.chain.lock().tip());
        if totals.progress != Some(tip) {
            return Err(format!("the consumer ends at {:?}", totals.progress));
        }
        let mut heights = totals.start.max(self.question.lowest_block())..=tip + 20;
        match heights.find(|height| !totals.is_right_at(*height, &self.question)) {
            Some(height) => Err(format!("in the end, the consumer has {height} wrong")),
            None => Ok(()),
        }
    }
}

async fn consume(
    question: Question,
    mut rng: fastrand::Rng,
    totals: Arc<Mutex<Totals>>,
    is_calm: Arc<AtomicBool>,
) {
    let (mut saved, rewinds) = (None::<String>, totals.lock().fold.is_some());
    loop {
        let first = Start::Height(totals.lock().start);
        let start = saved
            .as_ref()
            .map_or(first, |saved| serde_json::from_str::<Cursor>(saved).unwrap().into());
        // A cursor can move between the service and NATS.
        let sources =
            if rng.u32(..4) == 0 { question.direct().sources() } else { question.sources() };
        let opened = RawSubscription::open(sources, start).await;
        let opened = opened.map(|events| if rewinds { events.rewinding() } else { events });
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
                    Some(Ok(event)) => totals.lock().apply(event, &question),
                    Some(Err(Error::DamagedValue { key, .. })) => {
                        totals.lock().damaged.push(height_of(&key));
                        Ok(())
                    }
                    Some(Err(error @ Error::BelowFirstBlock { .. })) if question.blocks_expire => {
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
            assert_eq!(events.cursor().first_height(), totals.lock().start);
            saved = Some(serde_json::to_string(events.cursor()).unwrap());
        }
        if let Some(start) = left_behind_at {
            (*totals.lock(), saved) = (Totals::starting_at(start, rewinds), None);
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
