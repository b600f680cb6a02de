//! A subscription as server-sent events.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::events::{EventBatch, EventText, Events, SLOW};
use super::limits::{Allowance, Held};
use super::lines::Line;
use super::problem::Problem;

const BATCH_BYTES: usize = 64 << 10;
/// A connection is handed no more at once, so that a client which reads a large event is told from one that has stopped.
const CHUNK_BYTES: usize = 96 << 10;
/// Proxies close a connection that is silent for long.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// The service's end of one response.
struct Sender {
    chunks: mpsc::Sender<Bytes>,
    allowance: Allowance,
    /// Closes the connection.
    closing: CancellationToken,
    /// A program that reads the lines by itself may take every `data` for a record, progress or a correction.
    knows_named_events: bool,
}

/// A part of a batch. The connection drops it once it is written.
struct Chunk {
    bytes: Bytes,
    _until_written: oneshot::Sender<Infallible>,
}

impl AsRef<[u8]> for Chunk {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

pub fn body(
    events: Box<Events>,
    allowance: Allowance,
    closing: CancellationToken,
    knows_named_events: bool,
) -> Body {
    let (chunks, receiver) = mpsc::channel(1);
    // It runs beside the connection, which polls nothing while its client does not read.
    let sender = Sender { chunks, allowance, closing, knows_named_events };
    let task = AbortOnDropHandle::new(tokio::spawn(sender.send_all(events)));
    Body::from_stream(futures::stream::unfold((receiver, task), async |(mut receiver, task)| {
        Some((Ok::<_, Infallible>(receiver.recv().await?), (receiver, task)))
    }))
}

/// A response that tells a browser to come back later. It repeats the id, which the browser might else forget.
pub fn retry_later(problem: &Problem, id: &str) -> Body {
    let mut text = format!("retry: {}000\n", problem.retry_after().unwrap_or(1));
    write_event(&mut text, &EventText { json: Line::Problem(problem).text(), id: Some(id.into()) });
    text.into()
}

fn most_bytes_of(EventText { json, id }: &EventText) -> usize {
    "event: warning\ndata: \nid: \n\n".len() + json.len() + id.as_ref().map_or(0, String::len)
}

/// The id comes last, so that even a client which notes it at once has had the whole event.
fn write_event(text: &mut String, EventText { json, id }: &EventText) {
    text.extend(["data: ", json, "\n"]);
    if let Some(id) = id {
        text.extend(["id: ", id, "\n"]);
    }
    text.push('\n');
}

impl Sender {
    async fn send_all(self, mut events: Box<Events>) -> Option<()> {
        self.chunks.send(opening(&events).into()).await.ok()?;
        loop {
            let EventBatch { events: texts, warning, room } = self.next_batch(&mut events).await?;
            let mut text = String::with_capacity(texts.iter().map(most_bytes_of).sum());
            for event in texts {
                match (warning.is_some(), self.knows_named_events) {
                    (false, _) => write_event(&mut text, &event),
                    (true, false) => text.extend([": ", &event.json, "\n\n"]),
                    (true, true) => {
                        text.push_str("event: warning\n");
                        write_event(&mut text, &event);
                    }
                }
            }
            let mut unsent = Bytes::from(text);
            while !unsent.is_empty() {
                let bytes = unsent.split_to(unsent.len().min(CHUNK_BYTES));
                self.write(bytes, &mut events, room.as_ref()).await?;
            }
        }
    }

    async fn next_batch(&self, events: &mut Events) -> Option<EventBatch> {
        let mut next = std::pin::pin!(events.next(BATCH_BYTES));
        loop {
            match timeout(KEEP_ALIVE, next.as_mut()).await {
                Ok(batch) => return batch,
                // If the last chunk is still unsent, the connection is not silent for want of one.
                Err(_) => drop(self.chunks.try_send(":\n\n".into())),
            }
        }
    }

    /// Returns once the bytes have left the process. A slow client that holds room which others are waiting for
    /// loses its connection instead, and resumes from its last id.
    async fn write(&self, bytes: Bytes, events: &mut Events, room: Option<&Held>) -> Option<()> {
        let (_until_written, written) = oneshot::channel();
        let mut writing = std::pin::pin!(async {
            self.chunks.send(Bytes::from_owner(Chunk { bytes, _until_written })).await.ok()?;
            written.await.err().map(drop)
        });
        loop {
            match timeout(SLOW, writing.as_mut()).await {
                Ok(written) => return written,
                Err(_) if room.is_some_and(|room| self.allowance.is_used_up(room.resource)) => {
                    self.closing.cancel();
                    return None;
                }
                Err(_) => events.rest(),
            }
        }
    }
}

/// A subscriber that reconnects before its first event must not start at a later tip, so it gets an id at once.
/// Firefox drops an event that has no data, and `onmessage` is not called for one that has a name.
fn opening(events: &Events) -> String {
    let Some(height) = events.tip_at_start() else {
        return format!("retry: 1000\nid: {}\n\n", events.id());
    };
    let mut text = "retry: 1000\nevent: start\n".to_owned();
    let json = Line::Progress { height }.text();
    write_event(&mut text, &EventText { json, id: Some(events.id()) });
    text
}
