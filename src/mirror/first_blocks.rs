//! Lets a mirror start before its publisher.

use std::time::Duration;

use futures::future::try_join_all;
use tokio::time::{Instant, sleep};

use crate::client::{Client, Error};
use crate::util::Retry;

const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// A publisher starts its streams together. One that has no block this long after another is taken to be given up.
const MAX_STRAGGLE: Duration = Duration::from_secs(10);

/// Returns once all `streams` have a block. Without `needs_all` it is content with those that a publisher runs.
pub async fn wait_for_first_blocks(
    client: &Client,
    streams: &[&str],
    needs_all: bool,
) -> Result<(), Error> {
    let (mut retry, mut first_seen_at) = (Retry::up_to(LOOK_INTERVAL), None);
    loop {
        let absences = match try_join_all(streams.iter().map(|it| absence(client, it))).await {
            Err(error @ Error::Unavailable { .. }) => {
                retry.warn_and_wait(error).await;
                continue;
            }
            absences => Vec::from_iter(absences?.into_iter().flatten()),
        };
        let Some((error, _)) = absences.first() else { return Ok(()) };
        if needs_all || absences.len() == streams.len() {
            retry.warn_and_wait(format!("the mirror waits, since {error}")).await;
            continue;
        }
        // The first of a new publisher's streams must not be taken for all that it has.
        let (since, has_just_begun) =
            (first_seen_at.get_or_insert_with(Instant::now), retry.reset());
        let is_any_begun = absences.iter().any(|(_, is_begun)| *is_begun);
        if !has_just_begun && (!is_any_begun || since.elapsed() > MAX_STRAGGLE) {
            return Ok(());
        }
        sleep(LOOK_INTERVAL).await;
    }
}

/// If a stream has no block yet: the error that says so, and whether a publisher has begun it.
async fn absence(client: &Client, stream: &str) -> Result<Option<(Error, bool)>, Error> {
    match client.source_named(stream)?.held().await {
        Err(error @ Error::NotPublished { .. }) => {
            Ok(Some((error, client.schemas(stream).await.is_ok())))
        }
        held => held.map(|_| None),
    }
}
