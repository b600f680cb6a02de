//! One node's HTTP endpoint: sends a query, and sorts out the ways in which that fails.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use reqwest::StatusCode;
use reqwest::header::HeaderMap;
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::time::Instant;
use url::Url;

use super::secrets::Secrets;
use super::wire;
use crate::util::Failure;
use crate::util::text::excerpt;
use crate::util::urls::without_secrets;

/// A `Retry-After` beyond this is taken for a mistake.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);

/// Parsing more than this would hold up the runtime's other tasks, such as lease renewals.
const PARSE_INLINE_BYTES: usize = 256 << 10;

#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error("the query is too complex for it")]
    TooComplex,
    #[error("the reply is over the limit of {} MiB", .0 >> 20)]
    TooLarge(usize),
    #[error("the request timed out")]
    TimedOut,
    #[error("it has not reached the height that was waited for")]
    NotReached,
    #[error("it asks for a pause of {} s", .0.as_secs_f32().ceil())]
    Busy(Duration),
    #[error("{0}")]
    Other(#[source] Failure),
}

impl RequestError {
    pub fn other(failure: impl Into<Failure>) -> Self {
        Self::Other(failure.into())
    }
}

pub struct Endpoint {
    url: Url,
    /// The URL without anything that could be a secret, for messages.
    pub name: String,
    secrets: Arc<Secrets>,
    quiet_until: Mutex<Instant>,
}

impl Endpoint {
    pub fn new(url: Url, headers: &HeaderMap) -> Self {
        Self {
            name: without_secrets(&url),
            secrets: Arc::new(Secrets::of(&url, headers)),
            url,
            quiet_until: Mutex::new(Instant::now()),
        }
    }

    /// Sends `query`, and passes the reply's data through `finish`, off the runtime if it is large.
    pub async fn ask<B: DeserializeOwned + 'static, T: Send + 'static>(
        &self,
        http: &reqwest::Client,
        query: &serde_json::Value,
        limit_bytes: usize,
        finish: impl FnOnce(wire::Data<B>) -> T + Send + 'static,
    ) -> Result<T, RequestError> {
        let pause = self.quiet_until.lock().saturating_duration_since(Instant::now());
        if !pause.is_zero() {
            return Err(RequestError::Busy(pause));
        }
        let request = http.post(self.url.clone()).json(query);
        let mut response = request.send().await.map_err(transport_failure)?;
        if !response.status().is_success() {
            return Err(self.refusal(&response));
        }
        if response.content_length().is_some_and(|length| length > limit_bytes as u64) {
            return Err(RequestError::TooLarge(limit_bytes));
        }
        let mut body = Vec::with_capacity(response.content_length().unwrap_or(0) as usize);
        while let Some(chunk) = response.chunk().await.map_err(transport_failure)? {
            if body.len() + chunk.len() > limit_bytes {
                return Err(RequestError::TooLarge(limit_bytes));
            }
            body.extend_from_slice(&chunk);
        }
        if body.len() <= PARSE_INLINE_BYTES {
            return parse(body, &self.secrets).map(finish);
        }
        let secrets = self.secrets.clone();
        let parsed = tokio::task::spawn_blocking(move || parse(body, &secrets).map(finish)).await;
        parsed.map_err(|error| RequestError::other(Failure::of(error)))?
    }

    fn refusal(&self, response: &reqwest::Response) -> RequestError {
        if let Some(pause) = retry_after(response) {
            *self.quiet_until.lock() = Instant::now() + pause;
            return RequestError::Busy(pause);
        }
        match response.status() {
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

fn retry_after(response: &reqwest::Response) -> Option<Duration> {
    let text = response.headers().get(reqwest::header::RETRY_AFTER)?.to_str().ok()?.trim();
    let pause = match text.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok()?,
    };
    Some(pause.min(MAX_RETRY_AFTER))
}

fn transport_failure(error: reqwest::Error) -> RequestError {
    if error.is_timeout() && !error.is_connect() {
        return RequestError::TimedOut;
    }
    RequestError::other(Failure::of(error.without_url()))
}

fn parse<T: DeserializeOwned>(body: Vec<u8>, secrets: &Secrets) -> Result<T, RequestError> {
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
    Err(match errors.into_iter().flatten().next().map(|error| error.message) {
        Some(message) if message.contains("too complex") => RequestError::TooComplex,
        Some(message) if message.contains("required fuel block height") => RequestError::NotReached,
        Some(message) => {
            RequestError::other(format!("it answered: {}", excerpt(&secrets.hidden_in(&message))))
        }
        None => RequestError::other(format!(
            "its reply is not Fuel's GraphQL: {}",
            excerpt(&secrets.hidden_in(&malformed))
        )),
    })
}
