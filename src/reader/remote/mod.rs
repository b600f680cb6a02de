//! Reads through a service's URL, in the place of NATS.
//!
//! Every request is a POST of JSON, and every answer a series of [frames](frame). There are two routes. A [`Lookup`]
//! asks for a piece of a stream's bookkeeping, so that the client works out its corrections as it does over NATS.
//! Records come from the other route, which `batches` asks. The service is not trusted: whatever it sends is bounded
//! in size and in time.

mod bookkeeping;
pub mod frame;
#[cfg(feature = "http")]
mod http;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep};

pub use self::bookkeeping::{About, Lookup, RemoteReader, SentMessage};
use self::frame::Frame;
#[cfg(feature = "http")]
pub use self::http::Http;
use super::{Result, StoreError};
use crate::layout::ApiVersion;
use crate::util::text::excerpt;
use crate::util::{Failure, Retry};

/// The paths of the two routes, below the version's.
pub const BOOKKEEPING_ROUTE: &str = "bookkeeping";
pub const BATCHES_ROUTE: &str = "batches";

const MAX_RETRY_PAUSE: Duration = Duration::from_secs(2);

/// An answer's frames. It ends after the last one, and fails if the answer breaks off before that.
pub type Frames = BoxStream<'static, Result<Frame>>;

/// Why a request has no answer.
pub struct Refusal {
    pub error: StoreError,
    /// How long the server asks to be left alone.
    pub pause: Duration,
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        Self { error, pause: Duration::ZERO }
    }
}

/// Carries requests to one service.
#[async_trait]
pub trait Transport: Send + Sync {
    /// The service's URL, without anything that could be a secret.
    fn name(&self) -> &str;

    async fn post(&self, version: ApiVersion, route: &str, body: Bytes) -> Result<Frames, Refusal>;
}

/// A service that is read by its URL. It is cheap to clone.
#[derive(Clone)]
pub struct Remote {
    pub transport: Arc<dyn Transport>,
    /// For how long a request is tried again while the service is away or busy.
    pub patience: Duration,
}

impl Remote {
    /// The first frame of the answer, and those after it.
    pub async fn ask(
        &self,
        version: ApiVersion,
        route: &str,
        request: &(impl Serialize + Sync),
    ) -> Result<(Frame, Frames)> {
        let body = serde_json::to_vec(request).map_err(|it| StoreError::unusable(Failure::of(it)));
        let (body, began) = (Bytes::from(body?), Instant::now());
        let mut retry = Retry::up_to(MAX_RETRY_PAUSE);
        loop {
            let attempt = async {
                let mut frames = self.transport.post(version, route, body.clone()).await?;
                Ok((self.next_of(&mut frames).await?, frames))
            };
            match attempt.await {
                Err(Refusal { error: error @ StoreError::ServiceAway(_), pause })
                    if began.elapsed() < self.patience =>
                {
                    let left = self.patience.saturating_sub(began.elapsed());
                    tokio::join!(retry.warn_and_wait(error), sleep(pause.min(left)));
                }
                answer => return answer.map_err(|refusal| refusal.error),
            }
        }
    }

    pub async fn next_of(&self, frames: &mut Frames) -> Result<Frame> {
        frames.next().await.unwrap_or_else(|| Err(self.garbled("it ends too early")))
    }

    pub fn head_of<H: DeserializeOwned>(&self, frame: &Frame) -> Result<H> {
        serde_json::from_slice(&frame.head).map_err(|error| self.garbled(&error.to_string()))
    }

    pub fn away(&self, why: &str) -> StoreError {
        StoreError::ServiceAway(format!("{}: {}", self.transport.name(), excerpt(why)).into())
    }

    pub fn garbled(&self, why: &str) -> StoreError {
        self.away(&format!("its answer is garbled: {why}"))
    }
}
