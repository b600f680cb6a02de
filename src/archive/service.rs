//! Answers clients' requests for archived records. It keeps no state, so any number may run.

use std::sync::Arc;

use async_nats::{Client, Message};
use futures::StreamExt;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::{Archive, DirectReader};
use crate::layout::{MAX_KEY_BYTES, control};
use crate::reader::nats::{PagePart, PageRequest};
use crate::reader::{ArchivePage, ArchiveReader, NoPage};

const QUEUE_GROUP: &str = "archive";

/// Within the least `max_payload` that a publisher accepts.
const PART_BYTES: usize = 500 << 10;
/// A server keeps 64 MiB for a client that has not read them yet.
const MAX_PARTS: usize = 16;

/// Answers for one stream until it is dropped. `turns` bounds how many pages a process makes at once.
pub async fn serve(client: Client, source: DirectReader, turns: Arc<Semaphore>) {
    let subject = control::archive_request(&source.archive.folder);
    let Ok(mut requests) = client.queue_subscribe(subject, QUEUE_GROUP.into()).await else {
        return;
    };
    let mut answers = JoinSet::new();
    while let Some(request) = requests.next().await {
        let Ok(turn) = turns.clone().acquire_owned().await else { return };
        while answers.try_join_next().is_some() {}
        let (client, source) = (client.clone(), source.clone());
        answers.spawn(async move {
            answer(&client, &source, request).await;
            drop(turn);
            tell_of_damage(&client, &source.archive).await
        });
    }
}

/// A client that gets no answer asks again.
async fn answer(client: &Client, source: &DirectReader, request: Message) -> Option<()> {
    let reply = request.reply.filter(|reply| control::is_safe_reply(reply))?;
    let send = async |part: PagePart, bytes: &[u8]| {
        let payload = [&serde_json::to_vec(&part).ok()?, &b"\n"[..], bytes].concat();
        client.publish(reply.clone(), payload.into()).await.ok()
    };
    let asked = serde_json::from_slice::<PageRequest>(&request.payload).ok();
    let Some(PageRequest { query, mut offset }) =
        asked.filter(|asked| asked.query.filter.len() <= MAX_KEY_BYTES)
    else {
        let error = NoPage::unavailable(
            "a request is JSON with `from`, `to` and a `filter` of at most 1 KiB",
        );
        return send(PagePart::Refusal { error }, &[]).await;
    };
    let ArchivePage { to, records } = match source.page(query).await {
        Ok(page) => page,
        Err(error) => return send(PagePart::Refusal { error }, &[]).await,
    };
    for number in 1..=MAX_PARTS {
        let rest = records.get(offset..).unwrap_or_default();
        let (bytes, is_all) = (&rest[..rest.len().min(PART_BYTES)], rest.len() <= PART_BYTES);
        send(
            PagePart::Bytes {
                to,
                size: records.len(),
                offset,
                last: is_all || number == MAX_PARTS,
            },
            bytes,
        )
        .await?;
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
