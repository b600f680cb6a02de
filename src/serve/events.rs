//! One subscriber's events, in batches.
//!
//! All that a subscriber needs is its cursor. So whenever it has to wait, for its own connection or for a
//! turn at reading history, the subscription and what that has read ahead are dropped, and opened again later.

use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep, timeout};

use super::lines::{Line, json_line};
use super::problem::{Code, Problem};
use super::request::Subscribe;
use super::{Service, cursors};
use crate::client::{Event, RawRecord, Standing, Start, Subscription};
use crate::layout::Cursor;
use crate::values::Height;

/// A subscriber that is further behind reads history, and needs a turn.
const NEAR_BLOCKS: Height = 10;
/// While others wait, a turn ends with the first batch after this, or when none comes for that long.
const TURN: Duration = Duration::from_secs(2);
const SILENT_TURN: Duration = Duration::from_secs(10);
/// Between tries while NATS is away, or the next height is withdrawn or not backfilled.
const PAUSE: Duration = Duration::from_secs(2);

pub struct Events {
    service: Arc<Service>,
    asked: Subscribe,
    /// Just after the last batch. It owes no correction that was found here, since their reasons may be long.
    cursor: Cursor,
    subscription: Option<Subscription<RawRecord>>,
    /// With the time at which it began.
    turn: Option<(OwnedSemaphorePermit, Instant)>,
    has_ended: bool,
    _place: OwnedSemaphorePermit,
}

impl Events {
    /// Fails for all that can be known to be wrong before the first event.
    pub async fn open(
        service: Arc<Service>,
        asked: Subscribe,
        start: Start,
    ) -> Result<Self, Problem> {
        let _place = service.limits.place_for(asked.values)?;
        let client = &service.streams()?.for_subscribers;
        let Standing { cursor, .. } = client.standing(&asked.query, start.clone()).await?;
        let has_ended = cursor.owed.is_empty() && cursor.wanted().from > asked.last;
        let cursor = match start {
            Start::Cursor(given) if !cursor.owed.is_empty() => *given,
            // It fails, since all that was asked for has expired.
            Start::First if has_ended => {
                client.standing(&asked.query, Start::Height(asked.last)).await?.cursor
            }
            _ => cursor,
        };
        Ok(Self { service, asked, cursor, subscription: None, turn: None, has_ended, _place })
    }

    /// What goes on after the last batch.
    pub fn cursor(&self) -> String {
        cursors::to_id(&self.cursor)
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Gives up its turn, and all memory but its cursor.
    pub fn rest(&mut self) {
        (self.subscription, self.turn) = (None, None);
    }

    /// The next events as JSON: records up to about `max_bytes`, and after them one other event or all corrections.
    /// There are none only at the end. Cancel safe.
    pub async fn next(&mut self, max_bytes: usize) -> Vec<String> {
        while !self.has_ended {
            match self.try_next(max_bytes).await {
                Ok(lines) if lines.is_empty() => {}
                Ok(lines) => return lines,
                Err(problem) if problem.may_pass() => {
                    self.rest();
                    sleep(PAUSE).await;
                }
                Err(problem) => {
                    self.has_ended = true;
                    return vec![Line::Problem(&problem).text()];
                }
            }
        }
        Vec::new()
    }

    async fn take_turn(&mut self) -> Result<(), Problem> {
        let tip = self.service.streams()?.next_block(self.asked.query.stream_names());
        let turns = self.service.limits.catching_up.clone();
        let is_over = |began: &Instant| began.elapsed() > TURN && turns.available_permits() == 0;
        if tip.saturating_sub(self.cursor.wanted().from) <= NEAR_BLOCKS {
            self.turn = None;
        } else if self.turn.as_ref().is_none_or(|(_, began)| is_over(began)) {
            self.rest();
            self.turn = turns.acquire_owned().await.ok().map(|turn| (turn, Instant::now()));
        }
        Ok(())
    }

    async fn reopen(&mut self) -> Result<Subscription<RawRecord>, Problem> {
        let (client, query) = (&self.service.streams()?.for_subscribers, &self.asked.query);
        // A job or a backfill may take days, which must not be spent in a turn.
        if self.turn.is_some() {
            let standing = client.standing(query, self.cursor.clone().into()).await?;
            if !standing.can_read && standing.cursor.owed.is_empty() {
                return Err(Problem::new(Code::NotReached, "the next height cannot be read yet"));
            }
        }
        Ok(client.follow_raw(query, self.cursor.clone().into()).await?.until(self.asked.last))
    }

    async fn try_next(&mut self, max_bytes: usize) -> Result<Vec<String>, Problem> {
        self.take_turn().await?;
        let mut subscription = match self.subscription.take() {
            Some(subscription) => subscription,
            None => self.reopen().await?,
        };
        let mut next = match self.turn {
            None => Some(subscription.next().await),
            Some(_) => timeout(SILENT_TURN, subscription.next()).await.ok(),
        };
        let names_stream = self.asked.query.stream_names().count() > 1;
        let (mut lines, mut bytes) = (Vec::new(), 0);
        while let Some(event) = next {
            let Some(event) = event else {
                self.has_ended = true;
                break;
            };
            let is_record = matches!(event, Ok(Event::Record(_)));
            let line = event.and_then(|event| json_line(&event, names_stream));
            let line = line.map_err(Problem::from).unwrap_or_else(|problem| {
                self.has_ended = problem.code != Code::Damaged;
                Line::Problem(&problem).text()
            });
            bytes += line.len();
            lines.push(line);
            let goes_on =
                (is_record && bytes < max_bytes) || !subscription.cursor().owed.is_empty();
            next = goes_on.then(|| subscription.next().now_or_never()).flatten();
        }
        self.cursor.clone_from(subscription.cursor());
        self.subscription = Some(subscription);
        Ok(lines)
    }
}
