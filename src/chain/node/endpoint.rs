//! One node's HTTP endpoint: sends a query, and sorts out the ways in which that fails.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::StatusCode;
use reqwest::header::HeaderMap;
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::time::{Instant, sleep};
use url::Url;

use super::pace::Pace;
use super::secrets::Secrets;
use super::wire;
use crate::chain::{Need, Receipt};
use crate::util::Failure;
use crate::util::http::{client_for, retry_after};
use crate::util::text::excerpt;
use crate::util::urls::without_secrets;

/// How long a node may send nothing. It holds a long poll for 30 s.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(40);
/// Ends a reply that trickles in for ever.
const PAGE_TIMEOUT: Duration = Duration::from_secs(600);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_REDIRECTS: usize = 5;
const MAX_SMALL_REPLY_BYTES: usize = 1 << 20;

/// This much of a page's reply counts as progress, as a whole page does.
const PROGRESS_BYTES: usize = 256 << 10;

/// A few refusals are part of finding a rate limit, and no failure.
const MAX_REFUSALS: u32 = 5;

/// A reply's own word for its length is believed only this far. Beyond it, room is made for what arrives.
const MAX_RESERVED_BYTES: usize = 4 << 20;

/// Parsing more than this would hold up the runtime's other tasks, such as lease renewals.
const PARSE_INLINE_BYTES: usize = 256 << 10;

#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error("the query is too complex for it")]
    TooComplex,
    #[error("the reply is over the limit of {} MiB", .0 >> 20)]
    TooLarge(usize),
    #[error("its pages have stopped coming")]
    Stalled,
    #[error("it answered HTTP 429, so it limits the rate of requests")]
    RateLimited,
    #[error("the request timed out")]
    TimedOut,
    #[error("it has not reached the height that was waited for")]
    NotReached,
    #[error("it asks for a pause of {} s", .0.as_secs_f32().ceil())]
    Busy(Duration),
    #[error("it has pruned a block that was asked for")]
    Pruned,
    #[error("it answered: {0}")]
    Refused(String),
    #[error("{0}")]
    Other(#[source] Failure),
}

impl RequestError {
    pub fn other(failure: impl Into<Failure>) -> Self {
        Self::Other(failure.into())
    }
}

/// What kind of request it is.
#[derive(Clone, Copy, PartialEq)]
pub enum RequestKind {
    Small,
    Page { limit_bytes: usize, need: Need },
}

pub struct Endpoint {
    http: reqwest::Client,
    /// For long polls. A connection is served by the threads that opened it, and old blocks' have a lower priority.
    tip_http: reqwest::Client,
    /// For an `http://` node that redirects to `https://`. The other two have loaded no certificates then.
    upgraded_http: OnceLock<Result<reqwest::Client, Failure>>,
    url: Url,
    headers: HeaderMap,
    /// The URL without anything that could be a secret, for messages.
    pub name: String,
    secrets: Arc<Secrets>,
    pub pace: Pace,
    quiet_until: Mutex<Instant>,
    /// Rises by the bytes of pages as they arrive, and by [`PROGRESS_BYTES`] for each whole one.
    progress: AtomicUsize,
}

impl Endpoint {
    pub fn new(url: Url, headers: &HeaderMap) -> reqwest::Result<Self> {
        Ok(Self {
            http: client(&url, headers)?,
            tip_http: client(&url, headers)?,
            upgraded_http: OnceLock::new(),
            headers: headers.clone(),
            name: without_secrets(&url),
            secrets: Arc::new(Secrets::of(&url, headers)),
            url,
            pace: Pace::unlimited(),
            quiet_until: Mutex::new(Instant::now()),
            progress: AtomicUsize::new(0),
        })
    }

    /// Returns once this long has passed with no page, and next to no part of one.
    pub async fn stall(&self, patience: Duration) {
        loop {
            let before = self.progress.load(Relaxed);
            sleep(patience + 2 * self.pace.interval()).await;
            if self.progress.load(Relaxed).wrapping_sub(before) < PROGRESS_BYTES {
                return;
            }
        }
    }

    /// Sends `request`, and passes the reply's data through `finish`, off the runtime if it is large.
    pub async fn ask<B: DeserializeOwned + 'static, T: Send + 'static>(
        &self,
        request: &serde_json::Value,
        query: RequestKind,
        finish: impl FnOnce(wire::Data<B>) -> T + Send + 'static,
    ) -> Result<T, RequestError> {
        let mut refusals = 0;
        let response = loop {
            match self.send(request, query).await {
                Err(RequestError::RateLimited) if refusals < MAX_REFUSALS => refusals += 1,
                sent => break sent?,
            }
        };
        let body = self.receive(response, query).await?;
        if body.len() <= PARSE_INLINE_BYTES {
            return parse(body, &self.secrets).map(finish);
        }
        let secrets = self.secrets.clone();
        let parsed = tokio::task::spawn_blocking(move || parse(body, &secrets).map(finish)).await;
        parsed.map_err(|error| RequestError::other(Failure::of(error)))?
    }

    async fn send(
        &self,
        request: &serde_json::Value,
        query: RequestKind,
    ) -> Result<reqwest::Response, RequestError> {
        self.check_quiet()?;
        self.pace
            .wait_turn(!matches!(query, RequestKind::Page { need: Need::Later { .. }, .. }))
            .await;
        self.check_quiet()?;
        let timeout = if query == RequestKind::Small { SILENCE_TIMEOUT } else { PAGE_TIMEOUT };
        let (mut url, sent_at) = (self.url.clone(), Instant::now());
        for _ in 0..=MAX_REDIRECTS {
            let post = self.client_for(&url, query)?.post(url).json(request).timeout(timeout);
            let response = post.send().await.map_err(transport_failure)?;
            if response.status().is_success() {
                self.pace.note_accepted();
                return Ok(response);
            }
            url = self.redirect(&response)?.ok_or_else(|| self.refusal(&response, sent_at))?;
        }
        Err(RequestError::other(format!("it redirects more than {MAX_REDIRECTS} times")))
    }

    fn client_for(&self, url: &Url, query: RequestKind) -> Result<&reqwest::Client, RequestError> {
        if self.url.scheme() == "http" && url.scheme() == "https" {
            let upgraded =
                self.upgraded_http.get_or_init(|| client(url, &self.headers).map_err(Failure::of));
            return upgraded.as_ref().map_err(|failure| RequestError::other(failure.clone()));
        }
        let is_poll = matches!(query, RequestKind::Page { need: Need::WhenMade, .. });
        Ok(if is_poll { &self.tip_http } else { &self.http })
    }

    /// Where a redirect leads, if it is one. Credentials are never sent to another address than the configured one.
    fn redirect(&self, response: &reqwest::Response) -> Result<Option<Url>, RequestError> {
        let location = response.headers().get(reqwest::header::LOCATION);
        let target = location.and_then(|it| response.url().join(it.to_str().ok()?).ok());
        let Some(mut target) = target.filter(|_| response.status().is_redirection()) else {
            return Ok(None);
        };
        let (user, password) = (self.url.username(), self.url.password());
        if self.headers.is_empty() && user.is_empty() && password.is_none() {
            return Ok(Some(target));
        }
        if target.origin() != self.url.origin() {
            return Err(RequestError::other(format!(
                "it redirects to {}, where its credentials are not sent. If you trust that address, put it in FUEL_NODE_URL",
                excerpt(&self.secrets.hidden_in(&without_secrets(&target)))
            )));
        }
        // These fail only for a URL without a host.
        let _ = (target.set_username(user), target.set_password(password));
        Ok(Some(target))
    }

    fn check_quiet(&self) -> Result<(), RequestError> {
        let pause = self.quiet_until.lock().saturating_duration_since(Instant::now());
        if pause.is_zero() { Ok(()) } else { Err(RequestError::Busy(pause)) }
    }

    /// The limit is on the body as it is after decompression.
    async fn receive(
        &self,
        mut response: reqwest::Response,
        query: RequestKind,
    ) -> Result<Vec<u8>, RequestError> {
        let (limit_bytes, is_page) = match query {
            RequestKind::Small => (MAX_SMALL_REPLY_BYTES, false),
            RequestKind::Page { limit_bytes, .. } => (limit_bytes, true),
        };
        let note_progress =
            |bytes| self.progress.fetch_add(if is_page { bytes } else { 0 }, Relaxed);
        let claimed_bytes = response.content_length().unwrap_or(0);
        if claimed_bytes > limit_bytes as u64 {
            return Err(RequestError::TooLarge(limit_bytes));
        }
        let mut body = Vec::with_capacity((claimed_bytes as usize).min(MAX_RESERVED_BYTES));
        while let Some(chunk) = response.chunk().await.map_err(transport_failure)? {
            if body.len() + chunk.len() > limit_bytes {
                return Err(RequestError::TooLarge(limit_bytes));
            }
            let no_room = |error| {
                RequestError::other(Failure::caused_by("its reply does not fit in memory", error))
            };
            body.try_reserve(chunk.len()).map_err(no_room)?;
            body.extend_from_slice(&chunk);
            note_progress(chunk.len());
        }
        note_progress(PROGRESS_BYTES);
        Ok(body)
    }

    fn refusal(&self, response: &reqwest::Response, sent_at: Instant) -> RequestError {
        let pause = retry_after(response).filter(|pause| !pause.is_zero());
        if response.status() == StatusCode::TOO_MANY_REQUESTS {
            self.pace.note_refused(sent_at);
        }
        if let Some(pause) = pause {
            *self.quiet_until.lock() = Instant::now() + pause;
            return RequestError::Busy(pause);
        }
        match response.status() {
            StatusCode::TOO_MANY_REQUESTS => RequestError::RateLimited,
            StatusCode::REQUEST_TIMEOUT | StatusCode::GATEWAY_TIMEOUT => RequestError::TimedOut,
            status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
                RequestError::other(format!(
                    "it answered HTTP {status}. Check FUEL_NODE_HEADER, or the user and password in FUEL_NODE_URL"
                ))
            }
            status => RequestError::other(format!("it answered HTTP {status}")),
        }
    }
}

fn client(url: &Url, headers: &HeaderMap) -> reqwest::Result<reqwest::Client> {
    client_for(url, headers).connect_timeout(CONNECT_TIMEOUT).read_timeout(SILENCE_TIMEOUT).build()
}

fn transport_failure(error: reqwest::Error) -> RequestError {
    if error.is_timeout() && !error.is_connect() {
        return RequestError::TimedOut;
    }
    RequestError::other(Failure::of(error.without_url()))
}

fn parse<T: DeserializeOwned>(body: Vec<u8>, secrets: &Secrets) -> Result<T, RequestError> {
    // A node sends every field of a receipt, so each takes hundreds of bytes here too. Far smaller items
    // would take many times their size once they are parsed.
    let items = memchr::memchr2_iter(b'{', b'[', &body).count();
    if items.saturating_mul(size_of::<Receipt>()) > (16 << 20) + 3 * body.len() {
        return Err(RequestError::other("its reply has more items than a chain's blocks could"));
    }
    let (errors, malformed) = match serde_json::from_slice::<wire::Reply<T>>(&body) {
        Ok(wire::Reply { data: Some(data), errors })
            if errors.as_ref().is_none_or(Vec::is_empty) =>
        {
            return Ok(data);
        }
        Ok(reply) => (reply.errors, "it has no data".to_owned()),
        // Partial data does not fit the types, but the errors beside it say why.
        Err(error) => {
            let reply = serde_json::from_slice::<wire::Reply<IgnoredAny>>(&body).ok();
            (reply.and_then(|reply| reply.errors), error.to_string())
        }
    };
    let Some(error) = errors.into_iter().flatten().next() else {
        let why = excerpt(&secrets.hidden_in(&malformed));
        return Err(RequestError::other(format!("its reply is not Fuel's GraphQL: {why}")));
    };
    Err(match error.refusal() {
        Some(wire::Refusal::TooComplex) => RequestError::TooComplex,
        Some(wire::Refusal::NotReached) => RequestError::NotReached,
        Some(wire::Refusal::Pruned) => RequestError::Pruned,
        None => RequestError::Refused(excerpt(&secrets.hidden_in(&error.message))),
    })
}
