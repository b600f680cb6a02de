//! Lets several sources of events take turns, so that one which is always ready starves no other.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;

/// Remembers which source had the last turn. Tokio's `select!` is fair only by chance, which no seed can replay.
#[derive(Default)]
pub(super) struct Turns {
    last: usize,
}

type NextEvent<'a, T> = Pin<&'a mut (dyn Future<Output = T> + Send)>;

impl Turns {
    /// The event of the first source that is ready, counted from the one after the last turn's.
    pub async fn next<T, const N: usize>(&mut self, mut sources: [NextEvent<'_, T>; N]) -> T {
        poll_fn(|context| {
            for at in (1..=N).map(|step| (self.last + step) % N) {
                if let Poll::Ready(event) = sources[at].as_mut().poll(context) {
                    self.last = at;
                    return Poll::Ready(event);
                }
            }
            Poll::Pending
        })
        .await
    }
}

/// A source that has ended, or is switched off, has no event. It then waits for ever.
pub(super) async fn or_never<T>(event: impl Future<Output = Option<T>>) -> T {
    match event.await {
        Some(event) => event,
        None => std::future::pending().await,
    }
}
