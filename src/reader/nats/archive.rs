//! Asks the archive's service for a page, over NATS.
//!
//! A page may be larger than a NATS message, so it comes in parts. Each is a line of JSON and then its bytes.
//! One request brings only so many, or the server would cut off a reader that it finds slow.

use std::time::Duration;

use async_nats::{Message, StatusCode, Subscriber};
use async_trait::async_trait;
use futures::{FutureExt, StreamExt};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::NatsReader;
use crate::layout::control;
use crate::reader::{ArchivePage, ArchiveQuery, ArchiveReader, NoPage, StreamReader};
use crate::util::text::printable;
use crate::values::Height;

/// How long to hear nothing before asking again, and after the last before giving up. A process that is working
/// sends heartbeats, so silence mostly means that it was killed. Release 0.1.1 sends none, and needs the longer waits.
const SILENCES: [Duration; 3] =
    [Duration::from_secs(2), Duration::from_secs(4), Duration::from_secs(14)];
/// Heartbeats keep a client waiting for no longer than this.
const MAX_WAIT_FOR_PART: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
pub struct PageRequest {
    #[serde(flatten)]
    pub query: ArchiveQuery,
    /// How many of the page's bytes the client has already.
    #[serde(default)]
    pub offset: usize,
    /// Whether the client understands [`PagePart::Heartbeat`].
    #[serde(default)]
    pub heartbeats: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum PagePart {
    Bytes {
        to: Height,
        /// Of the whole page.
        size: usize,
        /// Where this part's bytes lie in it.
        offset: usize,
        /// No more parts answer this request.
        last: bool,
        /// The subject at which to ask this same process for the rest of the page.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        rest_at: Option<String>,
    },
    /// The page is still being made.
    Heartbeat {
        working: bool,
    },
    Refusal {
        error: NoPage,
    },
}

impl NatsReader {
    fn unanswered(&self) -> NoPage {
        let complaint = self.api.complaint().map(|complaint| format!(" ({complaint})"));
        NoPage::unavailable(format!(
            "nobody answers for the archive of {}{}. It takes a running `fuelcast run` or `fuelcast serve` that can \
             read its ARCHIVE_URL, and a NATS user that may publish to fuelcast.archive.*",
            self.data.name(),
            complaint.unwrap_or_default()
        ))
    }

    /// The next message, or `None` after a silence. On a slow link the message may only be queued behind others,
    /// so the silence ends with a round trip over the same connection.
    async fn next_part(&self, parts: &mut Subscriber, silence: Duration) -> Option<Message> {
        tokio::select! {
            biased;
            part = parts.next() => part,
            _ = sleep(silence).then(|()| self.span()) => None,
        }
    }
}

#[async_trait]
impl ArchiveReader for NatsReader {
    async fn page(&self, mut query: ArchiveQuery) -> Result<ArchivePage, NoPage> {
        let (client, bucket) = (&self.api.client, self.data.name());
        let (inbox, anyone) = (client.new_inbox(), control::archive_request(bucket));
        let mut parts = client.subscribe(inbox.clone()).await.map_err(NoPage::unavailable)?;
        let (mut records, mut page, mut silences) = (Vec::new(), None, &SILENCES[..]);
        let (mut subject, mut has_to_ask, mut moved_at) = (anyone.clone(), true, Instant::now());
        while let Some(silence) = silences.first()
            && moved_at.elapsed() < MAX_WAIT_FOR_PART
        {
            if std::mem::take(&mut has_to_ask) {
                let request =
                    PageRequest { query: query.clone(), offset: records.len(), heartbeats: true };
                let request = serde_json::to_vec(&request).map_err(NoPage::unavailable)?;
                client
                    .publish_with_reply(subject.clone(), inbox.clone(), request.into())
                    .await
                    .map_err(NoPage::unavailable)?;
            }
            let part = match self.next_part(&mut parts, *silence).await {
                Some(part) if part.status != Some(StatusCode::NO_RESPONDERS) => part,
                Some(_) if subject == anyone => break,
                _ => {
                    (subject, has_to_ask, silences) = (anyone.clone(), true, &silences[1..]);
                    continue;
                }
            };
            let mut lines = part.payload.splitn(2, |byte| *byte == b'\n');
            match serde_json::from_slice(lines.next().unwrap_or_default()) {
                Ok(PagePart::Heartbeat { .. }) => {}
                // A request that was sent again may be answered twice. A part that is lost is asked for again.
                Ok(PagePart::Bytes { offset, .. }) if offset != records.len() => {}
                Ok(PagePart::Bytes { to, size, last, rest_at, .. })
                    if *page.get_or_insert((to, size)) == (to, size) =>
                {
                    records.extend_from_slice(lines.next().unwrap_or_default());
                    if records.len() >= size {
                        return Ok(ArchivePage { to, records: records.into() });
                    }
                    (query.heights, has_to_ask) = (query.order.through(query.heights, to), last);
                    moved_at = Instant::now();
                    // After a silence the client keeps to the shared subject, the only one that it may be allowed.
                    let is_usable = |named: &String| {
                        named.starts_with(&control::archive_request(""))
                            && silences.len() == SILENCES.len()
                    };
                    subject = rest_at.filter(is_usable).unwrap_or_else(|| anyone.clone());
                }
                Ok(PagePart::Refusal { error: NoPage::Unavailable { message } }) => {
                    return Err(NoPage::unavailable(printable(&message)));
                }
                Ok(PagePart::Refusal { error }) => return Err(error),
                _ => {
                    return Err(NoPage::unavailable(format!(
                        "the parts of an answer for the archive of {bucket} do not fit together"
                    )));
                }
            }
        }
        Err(self.unanswered())
    }
}
