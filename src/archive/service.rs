//! Answers clients' requests for archived records. It keeps no state, so any number may run.

use std::sync::Arc;
use std::time::Duration;

use async_nats::{Client, Message, Subject};
use futures::StreamExt;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::{Archive, DirectReader};
use crate::layout::{MAX_KEY_BYTES, control};
use crate::reader::nats::{PagePart, PageRequest};
use crate::reader::{ArchivePage, ArchiveQuery, ArchiveReader, NoPage};

const QUEUE_GROUP: &str = "archive";

const MAX_REQUEST_BYTES: usize = 128 << 10;
const MALFORMED: &str = "a request is JSON of at most 128 KiB, with `from`, `to` and a `filter` of at most 256 values a token";

/// Within the least `max_payload` that a publisher accepts.
const PART_BYTES: usize = 500 << 10;
/// A server keeps 64 MiB for a client that has not read them yet.
const MAX_PARTS: usize = 16;

/// A request is refused beyond this many that wait for one stream, or after half of a client's patience.
const MAX_WAITING: usize = 1_024;
const MAX_WAIT: Duration = Duration::from_secs(10);
const BUSY: &str = "the archive's service has more requests than it can answer. More of `fuelcast serve` would share them";

/// Answers for one stream until it is dropped. `turns` bounds how many pages a process makes at once.
pub async fn serve(client: Client, source: DirectReader, turns: Arc<Semaphore>) {
    let subject = control::archive_request(&source.archive.folder);
    let Ok(mut requests) = client.queue_subscribe(subject, QUEUE_GROUP.into()).await else {
        return;
    };
    // Each request is taken at once, or they would pile up without bound behind a slow store.
    let mut answers = JoinSet::new();
    while let Some(Message { reply, payload, .. }) = requests.next().await {
        let Some(reply) = reply.filter(|reply| control::is_safe_reply(reply)) else { continue };
        while answers.try_join_next().is_some() {}
        let fits = |asked: &PageRequest| {
            let mut sets = asked.query.filter.tokens().iter().flatten();
            sets.all(|set| set.len() <= ArchiveQuery::MAX_SET_VALUES)
        };
        let asked =
            (payload.len() <= MAX_REQUEST_BYTES).then(|| serde_json::from_slice(&payload).ok());
        let problem = match asked.flatten().filter(fits) {
            None => MALFORMED,
            Some(_) if answers.len() >= MAX_WAITING => BUSY,
            Some(asked) => {
                let (client, source, turns) = (client.clone(), source.clone(), turns.clone());
                answers.spawn(async move {
                    match timeout(MAX_WAIT, turns.acquire()).await {
                        Ok(_turn) => answer(&client, &reply, &source, asked).await,
                        Err(_) => refuse(&client, &reply, NoPage::unavailable(BUSY)).await,
                    };
                    tell_of_damage(&client, &source.archive).await
                });
                continue;
            }
        };
        refuse(&client, &reply, NoPage::unavailable(problem)).await;
    }
}

/// `None` if the connection is gone. A client that gets no answer asks again.
async fn send(client: &Client, reply: &Subject, part: PagePart, bytes: &[u8]) -> Option<()> {
    let payload = [&serde_json::to_vec(&part).ok()?, &b"\n"[..], bytes].concat();
    client.publish(reply.clone(), payload.into()).await.ok()
}

async fn refuse(client: &Client, reply: &Subject, error: NoPage) -> Option<()> {
    send(client, reply, PagePart::Refusal { error }, &[]).await
}

async fn answer(
    client: &Client,
    reply: &Subject,
    source: &DirectReader,
    asked: PageRequest,
) -> Option<()> {
    let ArchivePage { to, records } = match source.page(asked.query).await {
        Ok(page) => page,
        Err(error) => return refuse(client, reply, error).await,
    };
    let (size, mut offset) = (records.len(), asked.offset);
    for number in 1..=MAX_PARTS {
        let rest = records.get(offset..).unwrap_or_default();
        let (bytes, is_all) = (&rest[..rest.len().min(PART_BYTES)], rest.len() <= PART_BYTES);
        let last = is_all || number == MAX_PARTS;
        send(client, reply, PagePart::Bytes { to, size, offset, last }, bytes).await?;
        if is_all {
            break;
        }
        offset += bytes.len();
    }
    Some(())
}

async fn tell_of_damage(client: &Client, archive: &Archive) -> Option<()> {
    for path in archive.suspects() {
        archive.clear_suspect(&path);
        client.publish(control::damage_notice(&archive.folder), path.into()).await.ok()?;
    }
    Some(())
}

/// Passes on to a stream's owner what those who answer have found damaged. Runs until it is dropped.
pub async fn hear_of_damage(client: Client, archive: Arc<Archive>) {
    let Ok(mut notices) = client.subscribe(control::damage_notice(&archive.folder)).await else {
        return;
    };
    while let Some(notice) = notices.next().await {
        if let Some(path) =
            str::from_utf8(&notice.payload).ok().filter(|path| path.len() <= MAX_KEY_BYTES)
        {
            archive.suspect(path);
        }
    }
}
