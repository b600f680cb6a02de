//! Writes all groups of tables in the same transactions, so that a new block appears in all of them at once.
//!
//! Three things run side by side: each group's `Intake` fills its `Backlog`, the next commit's rows are made from the
//! backlogs, and the database works on the last commit.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::time::Duration;

use futures::future::select_all;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::backlog::{Backlog, Level, Portion};
use super::holdup::Holdups;
use super::intake::Intake;
use super::writer::{GroupChange, GroupReport, GroupWriter};
use super::{Database, Error};
use crate::client::{self, Client, Start};
use crate::values::Height;

/// How often waiting groups are looked at while nothing arrives.
const HOLDUP_INTERVAL: Duration = Duration::from_secs(1);

/// After the fills, new blocks get this long before the next change, so that a list which keeps changing cannot hold them up.
const PAUSE_AFTER_FILLS: Duration = Duration::from_secs(1);

/// Tables that are behind get their indexes once nothing has arrived for this long, since a stream may stay stopped for days.
const MAX_IDLE_WITHOUT_INDEXES: Duration = Duration::from_secs(60);

/// Why all that could be written has been.
pub enum Ending {
    /// All groups are complete up to the last height.
    Complete,
    /// Other tables are wanted now.
    Changed,
}

/// Turns the backlogs into commits.
struct Lockstep<'a> {
    client: &'a Client,
    writers: Vec<GroupWriter<'a>>,
    backlogs: &'a watch::Sender<Vec<Backlog>>,
    holdups: Holdups,
    /// Why the intakes have stopped.
    stop: &'a Mutex<Option<Result<Ending, client::Error>>>,
}

/// Returns once all groups are complete up to `last`, or between two commits after `change` has ended.
pub async fn run(
    client: &Client,
    database: &Arc<tokio::sync::Mutex<Database>>,
    groups: Vec<(GroupWriter<'_>, Start)>,
    last: Height,
    on_commit: impl Fn(GroupReport<'_>),
    change: impl Future<Output = ()>,
) -> Result<Ending, Error> {
    let backlogs = groups.iter().map(|(writer, _)| Backlog::new(writer.cursor())).collect();
    let (backlogs, stop) = (&watch::Sender::new(backlogs), &Mutex::new(None));
    let (mut writers, mut intakes) = (Vec::new(), Vec::new());
    for (place, (writer, start)) in groups.into_iter().enumerate() {
        let intake = Intake::new(client, writer.group, backlogs, place);
        intakes.push(Box::pin(intake.run(writer.fills().to_vec(), start, last)));
        writers.push(writer);
    }
    let holdups = Holdups::new(writers.iter().map(|writer| writer.group), Instant::now());
    let mut lockstep = Lockstep { client, writers, backlogs, holdups, stop };

    let read = async {
        let change = async {
            // It fails only without a sender.
            let _ =
                backlogs.subscribe().wait_for(|all| all.iter().all(|it| it.is_past_fills)).await;
            sleep(PAUSE_AFTER_FILLS).await;
            change.await
        };
        let stopped = tokio::select! {
            (error, ..) = select_all(intakes) => Err(error),
            () = change => Ok(Ending::Changed),
        };
        // What was read before is still written, since it may have expired by the next attempt.
        *stop.lock() = Some(stopped);
        backlogs.send_modify(|_| {});
        std::future::pending().await
    };
    let write = async {
        let mut next = lockstep.next_commit().await?;
        loop {
            let changes = match next {
                Continue(changes) => changes,
                Break(ending) => return Ok(ending),
            };
            let ahead = async { Ok(lockstep.next_commit().await) };
            next = tokio::try_join!(commit(database, changes, &on_commit), ahead)?.1?;
        }
    };
    tokio::select! {
        written = write => written,
        never = read => never,
    }
}

async fn commit(
    database: &Arc<tokio::sync::Mutex<Database>>,
    changes: Vec<GroupChange>,
    on_commit: impl Fn(GroupReport<'_>),
) -> Result<(), Error> {
    let database = database.clone();
    let write = async move {
        let (mut database, mut written) = (database.lock().await, Vec::new());
        for change in &changes {
            change.build_indexes(&mut database).await?;
        }
        database.begin().await?;
        for change in changes {
            written.push(change.write(&mut database).await?);
        }
        database.commit().await.map(|()| written)
    };
    // In a task of its own, or the database would wait for its next statement whenever rows are being made.
    let written = AbortOnDropHandle::new(tokio::spawn(write)).await;
    let written = written.map_err(|error| Error::unusable(error.to_string()))??;
    written.iter().for_each(|(position, rows)| on_commit(GroupReport::of(position, *rows)));
    Ok(())
}

impl Lockstep<'_> {
    /// Waits until there is something to write.
    async fn next_commit(&mut self) -> Result<ControlFlow<Ending, Vec<GroupChange>>, Error> {
        let (mut arrivals, idle_since) = (self.backlogs.subscribe(), Instant::now());
        loop {
            arrivals.mark_unchanged();
            let level = Level::of(&self.backlogs.borrow());
            let (mut portions, mut reaches, mut have_ended) = (Vec::new(), Vec::new(), true);
            self.backlogs.send_if_modified(|all| {
                for backlog in all {
                    portions.push(backlog.take(level));
                    reaches.push(backlog.reach());
                    have_ended &= backlog.has_ended;
                }
                portions.iter().any(Option::is_some)
            });
            let changes = self.changes(level, portions, &reaches).await?;
            if !changes.is_empty() {
                return Ok(Continue(changes));
            }
            if let Some(stopped) = self.stop.lock().take() {
                return Ok(Break(stopped?));
            }
            if have_ended || idle_since.elapsed() > MAX_IDLE_WITHOUT_INDEXES {
                let released = self.writers.iter_mut().map(GroupWriter::release_indexes);
                if released.filter(|has_any| *has_any).count() > 0 {
                    continue;
                }
            }
            if have_ended && level.disputed_by.is_none() {
                return Ok(Break(Ending::Complete));
            }
            let _ = timeout(HOLDUP_INTERVAL, arrivals.changed()).await;
        }
    }

    async fn changes(
        &mut self,
        level: Level,
        portions: Vec<Option<Portion>>,
        reaches: &[Height],
    ) -> Result<Vec<GroupChange>, Error> {
        let (now, mut changes) = (Instant::now(), Vec::new());
        for (place, (writer, portion)) in self.writers.iter_mut().zip(portions).enumerate() {
            let has_moved = portion.is_some();
            changes.push(match portion {
                Some(portion) => Some(writer.advance(self.client, portion).await?),
                None => None,
            });
            self.holdups.note(place, has_moved, writer.cursor().next, reaches[place], now);
        }
        let (highest, awaited) =
            (GroupWriter::highest(&self.writers), self.holdups.tell(level, now));
        let each = self.writers.iter_mut().zip(changes).zip(awaited);
        Ok(each
            .filter_map(|((writer, rows), awaited)| writer.change(rows, highest, awaited))
            .collect())
    }
}
