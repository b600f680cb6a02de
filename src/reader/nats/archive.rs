//! Asks the archive's service for a page, over NATS.
//!
//! A page may be larger than a NATS message, so it comes in parts. Each is a line of JSON and then its bytes.
//! One request brings only so many, or the server would cut off a reader that it finds slow.

use std::time::Duration;

use async_nats::StatusCode;
use async_trait::async_trait;
use futures::StreamExt;
use serde::{Deserialize, Serialize};

use super::NatsReader;
use crate::layout::control;
use crate::reader::{ArchivePage, ArchiveQuery, ArchiveReader, NoPage};
use crate::util::text::printable;
use crate::values::Height;

/// The service may have a queue, and its store may be far away.
const ANSWER_WAIT: Duration = Duration::from_secs(20);

#[derive(Serialize, Deserialize)]
pub struct PageRequest {
    #[serde(flatten)]
    pub query: ArchiveQuery,
    /// How many of the page's bytes the client has already.
    #[serde(default)]
    pub offset: usize,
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
    },
    Refusal {
        error: NoPage,
    },
}

#[async_trait]
impl ArchiveReader for NatsReader {
    async fn page(&self, mut query: ArchiveQuery) -> Result<ArchivePage, NoPage> {
        let (client, bucket) = (&self.api.client, self.data.name());
        let inbox = client.new_inbox();
        let mut parts = client.subscribe(inbox.clone()).await.map_err(NoPage::unavailable)?;
        let unanswered = || {
            let complaint = self.api.complaint().map(|complaint| format!(" ({complaint})"));
            NoPage::unavailable(format!(
                "nobody answers for the archive of {bucket}{}. It takes a running `fuelcast run` or `fuelcast serve`, and \
                 a NATS user that may publish to fuelcast.archive.*",
                complaint.unwrap_or_default()
            ))
        };
        let (mut records, mut page, mut has_to_ask) = (Vec::new(), None, true);
        loop {
            if has_to_ask {
                let request = PageRequest { query: query.clone(), offset: records.len() };
                let request = serde_json::to_vec(&request).map_err(NoPage::unavailable)?;
                let subject = control::archive_request(bucket);
                client
                    .publish_with_reply(subject, inbox.clone(), request.into())
                    .await
                    .map_err(NoPage::unavailable)?;
            }
            let part = tokio::time::timeout(ANSWER_WAIT, parts.next()).await.ok().flatten();
            let part = part
                .filter(|part| part.status != Some(StatusCode::NO_RESPONDERS))
                .ok_or_else(unanswered)?;
            let mut lines = part.payload.splitn(2, |byte| *byte == b'\n');
            match serde_json::from_slice(lines.next().unwrap_or_default()) {
                Ok(PagePart::Bytes { to, size, offset, last })
                    if offset == records.len() && *page.get_or_insert((to, size)) == (to, size) =>
                {
                    records.extend_from_slice(lines.next().unwrap_or_default());
                    if records.len() >= size {
                        return Ok(ArchivePage { to, records: records.into() });
                    }
                    (query.heights, has_to_ask) = (query.order.through(query.heights, to), last);
                }
                Ok(PagePart::Refusal { error: NoPage::Unavailable { message } }) => {
                    return Err(NoPage::unavailable(printable(&message)));
                }
                Ok(PagePart::Refusal { error }) => return Err(error),
                _ => {
                    return Err(NoPage::unavailable(format!(
                        "a part of an answer for the archive of {bucket} was lost"
                    )));
                }
            }
        }
    }
}
