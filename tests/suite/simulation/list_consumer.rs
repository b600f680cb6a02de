//! A DApp whose filter gets other values whenever it is restarted. It keeps the records themselves.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use fuelcast::internals::{CursorWithList, Pattern, RawSubscription, height_of};
use fuelcast::{Cursor, Error, Event, RawRecord, Start};
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use tracing::debug;

use super::chain::{FIRST, records};
use super::question::Question;

/// How it goes on under a new filter.
#[derive(Clone, Copy, Debug)]
pub struct Habits {
    /// Otherwise it stores a bare cursor.
    pub keeps_list: bool,
    pub rewinds: bool,
}

struct Rows {
    /// With today's filter.
    question: Question,
    start: u32,
    by_height: BTreeMap<u32, Vec<RawRecord>>,
    /// Under today's filter.
    progress: Option<u32>,
    /// Earlier filters, each with the height up to which its records have to stay.
    earlier: Vec<(Pattern, u32)>,
    /// Heights of which it was told that a value is gone.
    damaged: Vec<u32>,
    complaint: Option<String>,
}

fn random_filter(rng: &mut fastrand::Rng) -> Pattern {
    let indexes = ["0", "1", "2", "0,1", "1,2", "0,2", "0,1,2"][rng.usize(..7)];
    format!("*.{indexes}.*.{}", ["0", "1", "0,1", "0,1"][rng.usize(..4)]).into()
}

impl Rows {
    fn starting_at(start: u32, question: Question) -> Self {
        let (by_height, earlier, damaged) = Default::default();
        Self { question, start, by_height, progress: None, earlier, damaged, complaint: None }
    }

    fn at(&self, height: u32) -> &[RawRecord] {
        self.by_height.get(&height).map_or(&[], |records| records)
    }

    fn change_filter(&mut self, filter: Pattern, habits: Habits) {
        debug!("the list consumer asks for {filter}");
        let earlier = std::mem::replace(&mut self.question.filter, filter);
        if earlier != self.question.filter {
            let reached = self.progress.take().filter(|_| habits.keeps_list);
            self.earlier.extend(reached.map(|reached| (earlier, reached)));
        }
    }

    fn apply(&mut self, event: Event<RawRecord>) -> Result<(), String> {
        match event {
            Event::Record(record) => {
                let held = self.by_height.entry(height_of(&record.key)).or_default();
                if held
                    .last()
                    .is_some_and(|it| Question::place_of(it) >= Question::place_of(&record))
                {
                    return Err(format!("{} comes twice, or out of order", record.key));
                }
                held.push(record);
            }
            Event::Correction(wrong) => {
                self.by_height.retain(|height, _| !(wrong.from..=wrong.to).contains(height));
                self.progress = self.progress.min(wrong.from.checked_sub(1));
            }
            Event::Progress(reached) => {
                let question = &self.question;
                // A filtered push does not show a purge, which is a stated limit. The correction follows.
                let lost_to =
                    question.streams.iter().filter_map(|it| it.promise.lock().lost_to).max();
                let from = self.progress.map_or(self.start, |before| before + 1);
                let is_partial = |height: &u32| {
                    !self.damaged.contains(height)
                        && Some(*height) > lost_to
                        && !question.could_be_whole(*height, question.part_of(self.at(*height)))
                };
                let lowest =
                    question.streams.iter().filter_map(|it| it.promise.lock().lowest_block());
                if let Some(height) = (lowest.fold(from, u32::max)..=reached).find(is_partial) {
                    return Err(format!(
                        "it has progress at {reached}, and only a part of {height}"
                    ));
                }
                self.progress = Some(reached);
            }
            _ => unreachable!(),
        }
        Ok(())
    }

    /// It has all records of its filters, and none that the chain lacks.
    fn is_right_at(&self, height: u32, habits: Habits) -> bool {
        let id = self.question.chain.lock().id_if_any(height);
        let truth = id.into_iter().flat_map(|id| records(height, id)).map(|it| it.into_whole());
        let (truth, held) = (Vec::from_iter(truth), self.at(height));
        let earlier = self.earlier.iter().filter(|(_, reached)| height <= *reached);
        let mut filters = earlier.map(|(filter, _)| filter).chain([&self.question.filter]);
        let has_all = |filter: &Pattern| {
            let question = Question { filter: filter.clone(), ..self.question.clone() };
            question.is_right(height, question.part_of(held))
        };
        let has_no_more = || self.question.part_of(held) == super::question::Digest::of(held);
        self.question.is_tampered(height)
            || (filters.all(has_all)
                && held.iter().all(|it| truth.contains(&(it.key.clone(), it.value.clone())))
                && (habits.keeps_list || has_no_more()))
    }
}

pub struct ListConsumer {
    rows: Arc<Mutex<Rows>>,
    habits: Habits,
    is_calm: Arc<AtomicBool>,
    _task: AbortOnDropHandle<()>,
}

impl ListConsumer {
    pub fn start(question: Question, habits: Habits, mut rng: fastrand::Rng) -> Self {
        let question = Question { filter: random_filter(&mut rng), ..question };
        let rows = Arc::new(Mutex::new(Rows::starting_at(FIRST + rng.u32(..2), question)));
        let is_calm = Arc::new(AtomicBool::new(false));
        let task = tokio::spawn(consume(rows.clone(), habits, rng, is_calm.clone()));
        Self { rows, habits, is_calm, _task: AbortOnDropHandle::new(task) }
    }

    pub fn complaint(&self) -> Option<String> {
        self.rows.lock().complaint.clone()
    }

    /// The streams must be right by now.
    pub async fn check_has_chain(&self) -> Result<(), String> {
        self.is_calm.store(true, Relaxed);
        sleep(Duration::from_secs(10)).await;
        self.complaint().map_or(Ok(()), Err)?;
        let rows = self.rows.lock();
        let tip = rows.question.chain.lock().tip();
        let mut heights = rows.start.max(rows.question.lowest_block())..=tip + 20;
        match heights.find(|height| !rows.is_right_at(*height, self.habits)) {
            Some(height) => Err(format!("in the end, the list consumer has {height} wrong")),
            None => Ok(()),
        }
    }
}

async fn consume(
    rows: Arc<Mutex<Rows>>,
    habits: Habits,
    mut rng: fastrand::Rng,
    is_calm: Arc<AtomicBool>,
) {
    let mut saved = None::<String>;
    loop {
        if rng.u32(..3) == 0 && !is_calm.load(Relaxed) {
            rows.lock().change_filter(random_filter(&mut rng), habits);
        }
        let (question, first) = {
            let rows = rows.lock();
            (rows.question.clone(), rows.start)
        };
        let start = saved.as_ref().map_or(Start::Height(first), |saved| match habits.keeps_list {
            true => Cursor::from(serde_json::from_str::<CursorWithList>(saved).unwrap()).into(),
            false => serde_json::from_str::<Cursor>(saved).unwrap().into(),
        });
        let mut failure = None;
        match RawSubscription::open(question.sources(), start).await {
            Err(error) => failure = Some(error),
            Ok(events) => {
                let events = if habits.keeps_list { events.keeping_list() } else { events };
                let mut events = if habits.rewinds { events.rewinding() } else { events };
                // It is stopped after some events, or in the middle of a read or a search.
                let longest_ms = [12, 2_000, 2_000][rng.usize(..3)];
                let (mut left, patience) =
                    (rng.u32(1..60), Duration::from_millis(rng.u64(1..longest_ms)));
                while failure.is_none() && (is_calm.load(Relaxed) || left > 0) {
                    let Ok(event) = timeout(patience, events.next()).await else {
                        left = 0;
                        continue;
                    };
                    debug!("the list consumer gets {event:?}");
                    left = left.saturating_sub(1);
                    let mut rows = rows.lock();
                    match event.unwrap() {
                        Ok(event) => {
                            let complaint = rows.apply(event).err();
                            rows.complaint = complaint.map(|it| format!("the list consumer: {it}"));
                        }
                        Err(Error::DamagedValue { key, .. }) => rows.damaged.push(height_of(&key)),
                        Err(error) => failure = Some(error),
                    }
                    if rows.complaint.is_some() {
                        return;
                    }
                }
                saved = Some(
                    serde_json::to_string(&CursorWithList::from(events.cursor().clone())).unwrap(),
                );
            }
        }
        match failure {
            Some(error) if !question.may_fail_with(&error) => {
                rows.lock().complaint = Some(format!("the list consumer ends with {error}"));
                return;
            }
            Some(Error::BelowFirstBlock { first_block, .. }) => {
                (*rows.lock(), saved) = (Rows::starting_at(first_block, question), None);
            }
            _ => {}
        }
        let longest_ms = [10, 100, 3_000][rng.usize(..3)];
        sleep(Duration::from_millis(rng.u64(1..longest_ms))).await;
    }
}
