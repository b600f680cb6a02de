//! Ends a stream's mistaken job, and the raises that wait behind it.

use anyhow::{Context, bail};
use serde::Serialize;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::stall::StallTimer;
use crate::layout::{CancelRequest, ChangelogEntry, Counters, JobProgress, LastPublished};
use crate::reader::stored;
use crate::republisher::Republisher;
use crate::store::{StreamStore, request_cancel};
use crate::util::text::printable;

#[derive(Serialize)]
pub struct Cancelled {
    pub stream: String,
    /// The raise is used up, so the next job needs higher ones.
    pub counters: Counters,
    /// `None` if the job had not begun.
    pub entry: Option<ChangelogEntry>,
}

/// Why a stream has no work that can be cancelled.
#[derive(Debug, thiserror::Error)]
pub enum NothingToCancel {
    #[error(
        "{0} has no job. To take back a raise that is refused or pending, lower its counter again"
    )]
    NoJob(String),
    #[error("the job of {0} follows a reorg or mends lost data, so it has to finish")]
    HasToFinish(String),
}

/// Files the request, and waits until the stream's owner has made every block whole. If there is no
/// owner, `standby` becomes it. `None` if the stream has no block yet.
pub async fn cancel(
    store: &dyn StreamStore,
    standby: Option<Republisher>,
    stop: &CancellationToken,
    progress: impl Fn(JobProgress),
) -> anyhow::Result<Option<Cancelled>> {
    let Some(before) = stored::checkpoint(store).await? else { return Ok(None) };
    let (request, name) = (CancelRequest::of(&before), store.stream());
    match before.running_job().or(before.archive_jobs().first()) {
        _ if request.is_open(&before) => request_cancel(store, &request).await?,
        Some(_) => bail!(NothingToCancel::HasToFinish(name.to_owned())),
        None => bail!(NothingToCancel::NoJob(name.to_owned())),
    }

    let ended = wait_for_end(store, &request, progress);
    let ended = match standby {
        Some(standby) => standby.run_until(ended).await?,
        None if stored::held_lease(store).await?.is_some() => stop.run_until_cancelled(ended).await,
        None => bail!(
            "no publisher runs {name}. The next one ends the job; with FUEL_NODE_URL set, this command does"
        ),
    };
    let after = ended.context("interrupted; a publisher ends the job")??;
    let entry = entry_of(store, &request, &before, &after).await?;
    Ok(Some(Cancelled { stream: name.to_owned(), counters: after.counters, entry }))
}

async fn wait_for_end(
    store: &dyn StreamStore,
    request: &CancelRequest,
    progress: impl Fn(JobProgress),
) -> anyhow::Result<LastPublished> {
    let mut stall = StallTimer::from_now();
    loop {
        let published = stored::checkpoint(store).await?.unwrap_or_default();
        if !request.is_open(&published) {
            return Ok(published);
        }
        JobProgress::in_hand(&published).into_iter().for_each(&progress);
        if stall.length(published.republish.as_ref()) > StallTimer::PATIENCE {
            let problem = stored::lease(store).await?.and_then(|lease| lease.status.problem);
            let problem = printable(&problem.unwrap_or_default());
            bail!(
                "the job is cancelled, but its range is not whole yet and is not moving. {problem}"
            );
        }
        sleep(StallTimer::LOOK_INTERVAL).await;
    }
}

/// The last entry of the job that the request was for. Reorgs may have come before and after it.
async fn entry_of(
    store: &dyn StreamStore,
    request: &CancelRequest,
    before: &LastPublished,
    after: &LastPublished,
) -> anyhow::Result<Option<ChangelogEntry>> {
    for number in (before.changelog..=after.changelog).rev() {
        let is_it = |entry: &ChangelogEntry| {
            Some(&entry.id) == request.job.as_ref()
                || (entry.cancelled && number > before.changelog)
        };
        if let Some(entry) = stored::changelog_entry(store, number).await?.filter(is_it) {
            return Ok(Some(entry));
        }
    }
    Ok(None)
}
