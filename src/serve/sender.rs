//! Sends an answer that has no end in sight, at the pace of its client.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::events::SLOW;
use super::gzip::Gzip;
use super::limits::{Allowance, Held};

/// A connection is handed no more at once, so that a client which reads a large event is told from one that has stopped.
const CHUNK_BYTES: usize = 96 << 10;
/// Proxies close a connection that is silent for long.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// A busy service may itself be why bytes have not left. So a slow client gets this many short waits before it loses
/// its connection. However long each takes, the connection has a turn at writing in it.
const LAST_CHANCES: usize = 10;
const LAST_CHANCE: Duration = Duration::from_millis(10);

/// What makes such an answer.
pub trait Parts: Send + 'static {
    /// Bytes that mean nothing between two parts.
    const KEEP_ALIVE: &[u8];

    /// The next part, and the room that it takes until it has left the process. `None` at the end.
    fn next(&mut self) -> impl Future<Output = Option<(Vec<u8>, Option<Held>)>> + Send;

    /// Gives up its turn and all that it has read ahead, since its client is slow.
    fn rest(&mut self);
}

/// The service's end of one response.
struct Sender {
    chunks: mpsc::Sender<Bytes>,
    allowance: Allowance,
    /// Closes the connection.
    closing: CancellationToken,
    gzip: Option<Gzip>,
}

/// A piece of a part. The connection drops it once it is written.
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
    parts: impl Parts,
    gzip: Option<Gzip>,
    allowance: Allowance,
    closing: CancellationToken,
) -> Body {
    let (chunks, receiver) = mpsc::channel(1);
    // It runs beside the connection, which polls nothing while its client does not read.
    let sender = Sender { chunks, allowance, closing, gzip };
    let task = AbortOnDropHandle::new(tokio::spawn(sender.send_all(parts)));
    Body::from_stream(futures::stream::unfold((receiver, task), async |(mut receiver, task)| {
        Some((Ok::<_, Infallible>(receiver.recv().await?), (receiver, task)))
    }))
}

impl Sender {
    async fn send_all(mut self, mut parts: impl Parts) -> Option<()> {
        while let Some((part, room)) = self.next_part(&mut parts).await {
            let mut unsent = Bytes::from(part);
            while !unsent.is_empty() {
                let bytes = self.encoded(unsent.split_to(unsent.len().min(CHUNK_BYTES)))?;
                self.write(bytes, &mut parts, room.as_ref()).await?;
            }
        }
        self.chunks.send(self.gzip?.end().into()).await.ok()
    }

    fn encoded(&mut self, plain: Bytes) -> Option<Bytes> {
        match &mut self.gzip {
            Some(gzip) => gzip.piece(&plain).map(Bytes::from),
            None => Some(plain),
        }
    }

    async fn next_part<P: Parts>(&mut self, parts: &mut P) -> Option<(Vec<u8>, Option<Held>)> {
        let mut next = std::pin::pin!(parts.next());
        loop {
            if let Ok(part) = timeout(KEEP_ALIVE, next.as_mut()).await {
                return part;
            }
            // If the last chunk is still unsent, the connection is not silent for want of one.
            if let Ok(place) = self.chunks.clone().try_reserve_owned() {
                place.send(self.encoded(Bytes::from_static(P::KEEP_ALIVE))?);
            }
        }
    }

    /// Returns once the bytes have left the process. A slow client that holds room which others are waiting for
    /// loses its connection instead, and asks again.
    async fn write(&self, bytes: Bytes, parts: &mut impl Parts, room: Option<&Held>) -> Option<()> {
        let (_until_written, written) = oneshot::channel();
        let mut writing = std::pin::pin!(async {
            self.chunks.send(Bytes::from_owner(Chunk { bytes, _until_written })).await.ok()?;
            written.await.err().map(drop)
        });
        loop {
            if let Ok(written) = timeout(SLOW, writing.as_mut()).await {
                return written;
            }
            if !room.is_some_and(|room| self.allowance.is_used_up(room.resource)) {
                parts.rest();
                continue;
            }
            for _ in 0..LAST_CHANCES {
                if let Ok(written) = timeout(LAST_CHANCE, writing.as_mut()).await {
                    return written;
                }
            }
            self.closing.cancel();
            return None;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::StreamExt;
    use tokio::time::{advance, sleep};

    use super::*;
    use crate::serve::limits::{Limits, Resource};

    /// One part, which takes all the room that there is.
    struct Greedy(Option<Held>);

    impl Parts for Greedy {
        const KEEP_ALIVE: &[u8] = b"";

        async fn next(&mut self) -> Option<(Vec<u8>, Option<Held>)> {
            self.0.take().map(|room| (vec![0], Some(room)))
        }

        fn rest(&mut self) {}
    }

    /// Whether the connection is closed if its chunk is written only after `delay`.
    async fn is_closed_after(delay: impl Future<Output = ()>) -> bool {
        let allowance = Limits::new(1, None).of_anyone();
        let parts = Greedy(allowance.try_take(Resource::Leaving, usize::MAX).ok());
        let closing = CancellationToken::new();
        let mut chunks = body(parts, None, allowance, closing.clone()).into_data_stream();
        let chunk = chunks.next().await;
        delay.await;
        drop(chunk);
        assert!(chunks.next().await.is_none());
        closing.is_cancelled()
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_loses_its_connection_for_its_own_delay_and_not_for_the_services() {
        assert!(is_closed_after(sleep(2 * SLOW)).await);
        let busy_service = async {
            for _ in 0..3 {
                advance(5 * SLOW).await;
                tokio::task::yield_now().await;
            }
        };
        assert!(!is_closed_after(busy_service).await);
    }
}
