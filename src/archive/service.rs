//! Answers clients' requests for archived records over NATS. Any number of processes may.

use std::sync::Arc;
use std::time::Duration;

use async_nats::{Client, Message, Subject};
use futures::{StreamExt, stream};
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::{Archive, LocalArchive, LocalArchives};
use crate::layout::{MAX_KEY_BYTES, control};
use crate::reader::nats::{PagePart, PageRequest};
use crate::reader::{ArchivePage, ArchiveQuery, NoPage};
use crate::util::unique_name;

const QUEUE_GROUP: &str = "archive";

const MAX_REQUEST_BYTES: usize = 512 << 10;
/// More than any key has tokens.
const MAX_HASHED_SETS: usize = 16;
const MALFORMED: &str = "a request is JSON of at most 512 KiB, with `from`, `to` and a `filter` of at most 256 values a token";

/// Within the least `max_payload` that a publisher accepts.
const PART_BYTES: usize = 500 << 10;
/// A server keeps 64 MiB for a client that has not read them yet.
const MAX_PARTS: usize = 16;

/// A request is refused while this many are open for its stream.
const MAX_OPEN_REQUESTS: usize = 1_024;
const TOO_MANY: &str = "the archive's service has too many open requests";

const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);
/// The shipped NATS role may reply to a request for one minute.
const MAX_HEARTBEATS: usize = 100;
const TOO_SLOW: &str = "the archive's store is too slow to give this page";

impl LocalArchives {
    /// Keeps checking the store, and if `answers`, answers clients while it is usable. The work is done on the
    /// threads of `runtime`. It returns only if the connection is closed, or a task has panicked.
    pub async fn run(&self, client: &Client, answers: bool, runtime: &Handle) {
        let mut tasks = JoinSet::new();
        for source in self.all() {
            let (client, source) = (client.clone(), source.clone());
            let work = async move {
                tokio::select! {
                    () = source.keep_checking() => {}
                    _ = tell_of_damage(&client, source.archive()) => {}
                    _ = serve(&client, &source), if answers => {}
                }
            };
            tasks.spawn_on(work, runtime);
        }
        if tasks.join_next().await.is_none() {
            std::future::pending().await
        }
    }
}

/// NATS gives each request to one member of the queue group. So a process is a member only while its store is
/// usable, or it would fail its share of everybody's reads.
async fn serve(client: &Client, source: &Arc<LocalArchive>) -> Option<()> {
    let (shared_subject, own_subject) = (
        control::archive_request(&source.archive().folder),
        control::archive_request(&unique_name()),
    );
    let mut answers = JoinSet::new();
    loop {
        source.until_usable_is(true).await;
        let requests = stream::select(
            client.subscribe(own_subject.clone()).await.ok()?,
            client.queue_subscribe(shared_subject.clone(), QUEUE_GROUP.into()).await.ok()?,
        );
        let mut requests = std::pin::pin!(requests.take_until(source.until_usable_is(false)));
        // Each request is taken at once, or they would pile up without bound behind a slow store.
        while let Some(Message { reply, payload, .. }) = requests.next().await {
            let Some(reply) = reply.filter(|reply| control::is_safe_reply(reply)) else { continue };
            let reply = PageReply { client: client.clone(), subject: reply };
            while answers.try_join_next().is_some() {}
            match parse_request(&payload) {
                None => reply.refuse(NoPage::unavailable(MALFORMED)).await?,
                Some(_) if answers.len() >= MAX_OPEN_REQUESTS => {
                    reply.refuse(NoPage::unavailable(TOO_MANY)).await?
                }
                Some(asked) => {
                    answers.spawn(reply.answer(source.clone(), asked, own_subject.clone()));
                }
            }
        }
    }
}

fn parse_request(payload: &[u8]) -> Option<PageRequest> {
    let payload = Some(payload).filter(|payload| payload.len() <= MAX_REQUEST_BYTES)?;
    let asked: PageRequest = serde_json::from_slice(payload).ok()?;
    let mut sets = asked.query.filter.tokens().iter().flatten();
    let are_small = sets.all(|set| set.len() <= ArchiveQuery::MAX_SET_VALUES);
    (are_small && asked.query.hashed.len() <= MAX_HASHED_SETS).then_some(asked)
}

/// Where the answer to one request goes. Its methods return `None` if the connection is gone.
struct PageReply {
    client: Client,
    subject: Subject,
}

impl PageReply {
    async fn send(&self, part: PagePart, bytes: &[u8]) -> Option<()> {
        let payload = [&serde_json::to_vec(&part).ok()?, &b"\n"[..], bytes].concat();
        self.client.publish(self.subject.clone(), payload.into()).await.ok()
    }

    async fn refuse(&self, error: NoPage) -> Option<()> {
        self.send(PagePart::Refusal { error }, &[]).await
    }

    async fn answer(
        self,
        source: Arc<LocalArchive>,
        asked: PageRequest,
        own_subject: String,
    ) -> Option<()> {
        let mut page = std::pin::pin!(source.own_page(asked.query));
        for _ in 0..MAX_HEARTBEATS {
            match timeout(HEARTBEAT_INTERVAL, &mut page).await {
                Ok(Ok(page)) => return self.send_page(page, asked.offset, own_subject).await,
                Ok(Err(error)) => return self.refuse(error).await,
                Err(_) if asked.heartbeats => {
                    self.send(PagePart::Heartbeat { working: true }, &[]).await?
                }
                Err(_) => {}
            }
        }
        self.refuse(NoPage::unavailable(TOO_SLOW)).await
    }

    async fn send_page(&self, page: ArchivePage, mut offset: usize, own: String) -> Option<()> {
        let (to, size) = (page.to, page.records.len());
        for number in 1..=MAX_PARTS {
            let rest = page.records.get(offset..).unwrap_or_default();
            let (bytes, is_all) = (&rest[..rest.len().min(PART_BYTES)], rest.len() <= PART_BYTES);
            let last = is_all || number == MAX_PARTS;
            // This process has the rest in its cache. Another would fetch and decode the page anew.
            let rest_at = (last && !is_all).then(|| own.clone());
            self.send(PagePart::Bytes { to, size, offset, last, rest_at }, bytes).await?;
            if is_all {
                break;
            }
            offset += bytes.len();
        }
        Some(())
    }
}

/// Names each file that a read has found damaged to the stream's owner, who makes it again.
async fn tell_of_damage(client: &Client, archive: &Archive) -> Option<()> {
    loop {
        archive.has_new_suspect.notified().await;
        for path in archive.suspects() {
            archive.clear_suspect(&path);
            client.publish(control::damage_notice(&archive.folder), path.into()).await.ok()?;
        }
    }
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
