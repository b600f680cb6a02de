//! One subscriber's events, in batches.
//!
//! All that a subscriber needs is its cursor. So whenever it has to wait, for its own connection, for a turn at
//! reading history or for room in memory, the subscription and what that has read ahead are dropped, and opened again later.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::Service;
use super::cursors::{self, GivenCorrections};
use super::limits::{Allowance, Held};
use super::lines::{Line, Warning, json_line};
use super::packed::PackedRecords;
use super::presence::Present;
use super::problem::{Code, Problem};
use super::request::{Ids, Subscribe};
use super::revisions::RevisionConverter;
use super::turns::{SILENT_TURN, Turn};
use super::versions::{self, AllVersions};
use crate::client::{Error, Event, RawRecord, Start, Subscription};
use crate::layout::{Correction, Cursor};
use crate::values::Height;

/// A subscriber that has not taken its last batch by then is slow, and should [`Events::rest`].
pub const SLOW: Duration = Duration::from_secs(1);

/// Between tries while NATS or the archive is away, or the next height is withdrawn or not backfilled.
const PAUSE: Duration = Duration::from_secs(2);

/// Records, and after them one other event or all corrections. Or else one warning.
pub struct EventBatch {
    pub events: Vec<EventText>,
    pub warning: Option<Warning>,
    /// Whoever sends the batch keeps this until its bytes have left the process.
    pub room: Option<Held>,
}

pub struct EventText {
    pub json: String,
    /// The cursor just after the event. The last of a batch always has one.
    pub id: Option<String>,
}

pub struct Events {
    service: Arc<Service>,
    allowance: Allowance,
    asked: Subscribe,
    /// Just after the last batch. It owes no correction that was found here, since their reasons may be long.
    cursor: Cursor,
    subscription: Option<Subscription<RawRecord>>,
    converter: Option<RevisionConverter>,
    turn: Option<Turn>,
    /// Set aside for a batch that found no room when it was first read.
    room: Option<Held>,
    warnings: Warnings,
    is_complete: bool,
    _counted: (Held, Present),
}

/// What a subscriber has yet to be warned of, and what it need not hear again.
struct Warnings {
    due: VecDeque<Warning>,
    versions: watch::Receiver<AllVersions>,
    of_version: Option<Warning>,
    /// Why it has been waiting since its last event.
    waits_for: Option<Code>,
}

impl Events {
    /// Fails for all that can be known to be wrong before the first event.
    pub async fn open(
        service: Arc<Service>,
        allowance: Allowance,
        asked: Subscribe,
        start: Start,
    ) -> Result<Self, Problem> {
        let counted = allowance.take_subscription(asked.values)?;
        let mut due = VecDeque::new();
        let (cursor, owes_corrections) = first_cursor(&service, &asked, start, &mut due).await?;
        let mut versions = service.versions.watch().await;
        versions.mark_changed();
        Ok(Self {
            is_complete: !owes_corrections && cursor.wanted().from > asked.last,
            _counted: (counted, service.presence.enter(asked.query.stream_names())),
            converter: asked.revision.map(RevisionConverter::new),
            warnings: Warnings { due, versions, of_version: None, waits_for: None },
            subscription: None,
            turn: None,
            room: None,
            service,
            allowance,
            asked,
            cursor,
        })
    }

    /// What goes on after the last batch.
    pub fn id(&self) -> String {
        cursors::to_id_within(&self.cursor, self.asked.given_corrections)
    }

    /// The height before the first that it gives, if it starts at the tip and has given nothing yet.
    pub fn tip_at_start(&self) -> Option<Height> {
        self.cursor.start.checked_sub(1).filter(|_| self.asked.starts_at_tip)
    }

    pub fn has_ended(&self) -> bool {
        self.is_complete && self.warnings.due.is_empty()
    }

    /// Gives up its turn, and all memory but its cursor.
    pub fn rest(&mut self) {
        (self.subscription, self.turn, self.room) = (None, None, None);
    }

    /// The next batch, whose records end after about `max_bytes`. `None` only at the end. Cancel safe.
    pub async fn next(&mut self, max_bytes: usize) -> Option<EventBatch> {
        while !self.has_ended() {
            if let Some(warning) = self.warnings.due.pop_front() {
                let batch = self.batch_of(&Line::Warning(&warning));
                return Some(EventBatch { warning: Some(warning), ..batch });
            }
            let mut versions = self.warnings.versions.clone();
            let read = tokio::select! {
                biased;
                Ok(()) = versions.changed() => {
                    self.note_version();
                    continue;
                }
                read = self.read(max_bytes) => read,
            };
            match read {
                Ok(None) => {}
                Ok(Some(batch)) => {
                    self.warnings.waits_for = None;
                    return Some(batch);
                }
                Err(problem) if problem.may_pass() => self.wait(problem).await,
                Err(problem) => match pass_expired(&self.asked, &mut self.cursor, problem) {
                    Ok(warning) => self.warnings.due.extend(warning),
                    Err(problem) => {
                        self.is_complete = true;
                        return Some(self.batch_of(&Line::Problem(&problem)));
                    }
                },
            }
        }
        None
    }

    fn batch_of(&self, line: &Line<'_>) -> EventBatch {
        let events = vec![EventText { json: line.text(), id: Some(self.id()) }];
        EventBatch { events, warning: None, room: None }
    }

    fn note_version(&mut self) {
        let all = self.warnings.versions.borrow_and_update().clone().unwrap_or_default();
        let warning = versions::warning(&all, self.service.version);
        if warning != self.warnings.of_version {
            self.warnings.due.extend(warning.clone());
            self.warnings.of_version = warning;
        }
    }

    /// The first time, it only says why. A height that the chain has yet to reach is no news.
    async fn wait(&mut self, problem: Problem) {
        self.rest();
        let is_news = self.warnings.waits_for.replace(problem.code) != Some(problem.code);
        if is_news && problem.code != Code::NotReached {
            self.warnings.due.push_back(Warning::Problem(problem));
        } else {
            sleep(PAUSE).await;
        }
    }

    /// Whether its next block has to be read for it alone, which needs a turn.
    fn reads_history(&self) -> bool {
        let (names, height) = (self.asked.query.stream_names(), self.cursor.wanted().from);
        self.service.streams.get().is_some_and(|streams| streams.is_history(names, height))
    }

    async fn take_turn(&mut self) -> Result<(), Problem> {
        let (names, height) = (self.asked.query.stream_names(), self.cursor.wanted().from);
        let pool = Turn::pool_for(self.service.streams()?.is_archived(names, height));
        if !self.reads_history() {
            self.turn = None;
        } else if self.turn.as_ref().is_none_or(|turn| turn.is_over(&self.allowance, pool)) {
            (self.subscription, self.turn) = (None, None);
            self.turn = Some(Turn::take(&self.allowance, pool).await);
        }
        Ok(())
    }

    async fn reopen(&mut self) -> Result<Subscription<RawRecord>, Problem> {
        let (client, query) = (&self.service.streams()?.client, &self.asked.query);
        // A job or a backfill may take days, which must not be spent in a turn.
        if self.turn.is_some() {
            let standing = client.standing(query, self.cursor.clone().into()).await?;
            if !standing.can_read && standing.cursor.owed.is_empty() {
                return Err(Problem::new(Code::NotReached, "the next height cannot be read yet"));
            }
        }
        Ok(client.follow_raw(query, self.cursor.clone().into()).await?.failing_at_an_outage())
    }

    /// `None` if it has to be called again. The cursor moves only when a batch is complete, so a call that
    /// fails or is dropped loses nothing.
    async fn read(&mut self, max_bytes: usize) -> Result<Option<EventBatch>, Problem> {
        self.take_turn().await?;
        let mut subscription = match self.subscription.take() {
            Some(subscription) => subscription,
            None => self.reopen().await?,
        };
        let Some(first) = self.next_event(&mut subscription).await else { return Ok(None) };
        let Gathered { mut events, bytes, end, .. } =
            self.gather(&mut subscription, first, max_bytes).await;
        let pool = Allowance::pool_for_batch(bytes);
        let set_aside = self.room.take().filter(|room| room.amount >= bytes);
        let Some(room) = set_aside.or_else(|| self.allowance.try_take(pool, bytes).ok()) else {
            drop((events, subscription));
            self.rest();
            // When the batch is read again, more records may have arrived for it.
            self.room = Some(self.allowance.take(pool, bytes + max_bytes).await);
            return Ok(None);
        };
        match end {
            // The events before the failure are given first, and the next read meets it again.
            End::Failure { problem, .. } if events.is_empty() => return Err(problem),
            End::Failure { cursor, .. } => self.cursor = *cursor,
            End::Batch | End::Subscription => {
                self.cursor.clone_from(subscription.cursor());
                self.warnings.due.extend(subscription.take_missed().map(Warning::of_missed));
                self.subscription = Some(subscription);
                self.is_complete = matches!(end, End::Subscription);
            }
        }
        self.asked.given_corrections = None;
        let Some(last) = events.last_mut() else { return Ok(None) };
        last.id = Some(self.id());
        Ok(Some(EventBatch { events, warning: None, room: Some(room) }))
    }

    /// What the subscription gives next. `None` if its turn has been silent for too long, or if it has come to need one.
    async fn next_event(
        &mut self,
        subscription: &mut Subscription<RawRecord>,
    ) -> Option<Option<Result<Event<RawRecord>, Error>>> {
        if self.turn.is_some() {
            return timeout(SILENT_TURN, subscription.next()).await.ok();
        }
        // A burst of large blocks can leave all subscribers behind while they wait, and each would then read its own copy.
        poll_fn(move |context| match self.reads_history() {
            true => Poll::Ready(None),
            false => subscription.poll_next_unpin(context).map(Some),
        })
        .await
    }

    /// Makes a batch of `first` and of the events that are ready behind it.
    async fn gather(
        &mut self,
        subscription: &mut Subscription<RawRecord>,
        first: Option<Result<Event<RawRecord>, Error>>,
        max_bytes: usize,
    ) -> Gathered {
        let (mut gathered, names_stream) =
            (Gathered::default(), self.asked.query.stream_names().count() > 1);
        let mut next = Some(first);
        while let Some(event) = next.take() {
            match event {
                None => gathered.end = End::Subscription,
                Some(Ok(Event::Correction(first))) => {
                    self.add_corrections(&mut gathered, subscription, first)
                }
                Some(Ok(mut event)) => {
                    if let Err(problem) = self.convert(&mut event).await {
                        // The subscription has moved past the record, so the whole batch is read again.
                        let cursor = Box::new(self.cursor.clone());
                        let end = End::Failure { problem, cursor };
                        return Gathered { end, ..Gathered::default() };
                    }
                    let added = match (&event, self.asked.ids) {
                        (Event::Record(record), Ids::PackedBatches) => {
                            gathered.packed.add(record, names_stream)
                        }
                        (event, ids) => json_line(event, names_stream).map(|json| {
                            let has_id = ids == Ids::Events && matches!(event, Event::Record(_));
                            gathered
                                .add(json, has_id.then(|| cursors::to_id(subscription.cursor())));
                        }),
                    };
                    let has_room = gathered.bytes + gathered.packed.bytes() < max_bytes;
                    match added {
                        Err(error) => gathered.add(Line::Problem(&error.into()).text(), None),
                        Ok(()) if has_room && matches!(event, Event::Record(_)) => {
                            next = subscription.next().now_or_never();
                        }
                        Ok(()) => {}
                    }
                }
                Some(Err(error)) => match Problem::from(error) {
                    problem if problem.code == Code::Damaged => {
                        gathered.add(Line::Problem(&problem).text(), None)
                    }
                    problem => {
                        let cursor = Box::new(subscription.cursor().clone());
                        gathered.end = End::Failure { problem, cursor };
                    }
                },
            }
        }
        gathered.end_packed();
        gathered
    }

    async fn convert(&mut self, event: &mut Event<RawRecord>) -> Result<(), Problem> {
        if let (Event::Record(record), Some(converter)) = (event, &mut self.converter) {
            converter.convert(&self.service.streams()?.client, record).await?;
        }
        Ok(())
    }

    /// Adds all corrections that are owed, but for those that an earlier connection has given already.
    fn add_corrections(
        &self,
        gathered: &mut Gathered,
        subscription: &mut Subscription<RawRecord>,
        first: Correction,
    ) {
        gathered.end_packed();
        let mut corrections = vec![first];
        while !subscription.cursor().owed.is_empty()
            && let Some(Some(Ok(Event::Correction(next)))) = subscription.next().now_or_never()
        {
            corrections.push(next);
        }
        let counts = GivenCorrections::after_each(&corrections);
        let last_id = gathered.events.last().and_then(|record| record.id.as_ref());
        let after_records = last_id.and_then(|id| cursors::from_id(id.as_bytes()));
        let before = after_records.as_ref().map_or(&self.cursor, |(cursor, _)| cursor);
        let given = self.asked.given_corrections.filter(|_| gathered.events.is_empty());
        let skipped = counts.iter().position(|count| Some(*count) == given).map_or(0, |at| at + 1);
        for (correction, count) in corrections.iter().zip(counts).skip(skipped) {
            let has_id = self.asked.ids == Ids::Events;
            let id = has_id.then(|| cursors::to_id_within(before, Some(count)));
            gathered.add(Line::Correction(correction).text(), id);
        }
    }
}

#[derive(Default)]
struct Gathered {
    events: Vec<EventText>,
    /// The records after those events, if they are to be packed.
    packed: PackedRecords,
    bytes: usize,
    end: End,
}

/// What has ended a batch.
#[derive(Default)]
enum End {
    /// More events follow.
    #[default]
    Batch,
    /// All is delivered up to the last height.
    Subscription,
    /// The subscription cannot go on. `cursor` is just after the batch.
    Failure { problem: Problem, cursor: Box<Cursor> },
}

impl Gathered {
    fn end_packed(&mut self) {
        if let Some(json) = self.packed.take() {
            self.add(json, None);
        }
    }

    fn add(&mut self, json: String, id: Option<String>) {
        self.end_packed();
        self.bytes += json.len() + id.as_ref().map_or(0, String::len);
        self.events.push(EventText { json, id });
    }
}

/// Where a subscription begins, and whether it begins with corrections. It adds to `warnings` what the subscriber has missed.
async fn first_cursor(
    service: &Service,
    asked: &Subscribe,
    mut start: Start,
    warnings: &mut VecDeque<Warning>,
) -> Result<(Cursor, bool), Problem> {
    let client = &service.streams()?.client;
    loop {
        let standing = client.standing(&asked.query, start.clone()).await.map_err(Problem::from);
        start = match (standing, start) {
            (Ok(standing), Start::Cursor(given)) if !standing.cursor.owed.is_empty() => {
                return Ok((*given, true));
            }
            // All that was asked for has expired, which is an error when it is asked for by height.
            (Ok(standing), Start::First) if standing.cursor.start > asked.last => {
                let standing = client.standing(&asked.query, Start::Height(asked.last)).await?;
                return Ok((standing.cursor, false));
            }
            (Ok(standing), _) => {
                warnings.extend(standing.missed.map(Warning::of_missed));
                return Ok((standing.cursor, false));
            }
            (Err(problem), _) if problem.code != Code::Expired => return Err(problem),
            // A cursor that has reached its end needs none of what has expired.
            (Err(_), Start::Cursor(given))
                if given.start <= asked.last && given.wanted().from > asked.last =>
            {
                let owes_corrections = !given.owed.is_empty();
                return Ok((*given, owes_corrections));
            }
            (Err(expired), Start::Cursor(mut given)) => {
                warnings.extend(pass_expired(asked, &mut given, expired)?);
                Start::Cursor(given)
            }
            (Err(expired), Start::Height(_)) if asked.skips_expired => {
                warnings.push_back(Warning::Problem(expired));
                Start::First
            }
            (Err(expired), _) => return Err(expired),
        };
    }
}

/// Moves `cursor` past heights that have expired, if that is the problem and the subscriber allows it.
fn pass_expired(
    asked: &Subscribe,
    cursor: &mut Cursor,
    problem: Problem,
) -> Result<Option<Warning>, Problem> {
    let Some(first_block) = problem.first_block.filter(|first| cursor.wanted().from < *first)
    else {
        return Err(problem);
    };
    // A subscriber that asked for the lowest height, and holds nothing yet, loses nothing.
    let is_harmless = asked.starts_at_first && cursor.is_untouched() && first_block <= asked.last;
    if !(is_harmless || asked.skips_expired) {
        return Err(problem);
    }
    cursor.skip_expired(first_block);
    Ok((!is_harmless).then_some(Warning::Problem(problem)))
}
