//! Lets a mirror start before its publisher.

use std::time::Duration;

use futures::future::try_join_all;
use tokio::time::{Instant, sleep};

use crate::client::{Client, Error};
use crate::streams;
use crate::util::Retry;

const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// A publisher starts its streams together. One that has no block this long after another is taken to be given up.
const MAX_STRAGGLE: Duration = Duration::from_secs(10);

/// A stream that has no block.
struct Absence {
    error: Error,
    /// A publisher has registered its schema.
    is_begun: bool,
}

/// Returns once something is published, and no publisher is about to write the first block of a `wanted` stream.
pub async fn wait_for_first_blocks(client: &Client, wanted: &[&str]) -> Result<(), Error> {
    let all: Vec<_> = streams::ALL.iter().map(|stream| stream.name).collect();
    let (mut retry, mut first_seen_at) = (Retry::up_to(LOOK_INTERVAL), None);
    loop {
        let look = async {
            let own = absences(client, wanted).await?;
            let is_empty =
                own.len() == wanted.len() && absences(client, &all).await?.len() == all.len();
            Ok((own, is_empty))
        };
        let (absent, is_empty) = match look.await {
            Err(error @ Error::Unavailable { .. }) => {
                retry.warn_and_wait(error).await;
                continue;
            }
            found => found?,
        };
        let Some(Absence { error, .. }) = absent.first() else { return Ok(()) };
        let is_any_begun = absent.iter().any(|it| it.is_begun);
        if is_empty || (is_any_begun && absent.len() == wanted.len()) {
            retry.warn_and_wait(format!("the mirror waits, since {error}")).await;
            continue;
        }
        // The first of a new publisher's streams must not be taken for all that it has.
        let (since, has_just_begun) =
            (first_seen_at.get_or_insert_with(Instant::now), retry.reset());
        if !has_just_begun && (!is_any_begun || since.elapsed() > MAX_STRAGGLE) {
            return Ok(());
        }
        sleep(LOOK_INTERVAL).await;
    }
}

async fn absences(client: &Client, streams: &[&str]) -> Result<Vec<Absence>, Error> {
    let absence = async |stream: &&str| match client.source_named(stream)?.held().await {
        Err(error @ Error::NotPublished { .. }) => {
            Ok(Some(Absence { error, is_begun: client.schemas(stream).await.is_ok() }))
        }
        held => held.map(|_| None),
    };
    Ok(try_join_all(streams.iter().map(absence)).await?.into_iter().flatten().collect())
}
