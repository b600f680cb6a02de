//! Carries requests to a service over HTTP, and bounds how long and how much it may answer.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use bytes::{Buf, Bytes, BytesMut};
use futures::{StreamExt, stream};
use reqwest::header::{CONTENT_TYPE, HeaderMap, LOCATION};
use reqwest::{Response, StatusCode};
use serde::Deserialize;
use tokio::time::{Instant, timeout, timeout_at};
use url::Url;

use super::frame::{self, Frame};
use super::{Frames, Refusal, Transport};
use crate::layout::ApiVersion;
use crate::reader::{Result, StoreError};
use crate::util::text::{cause_chain, excerpt};
use crate::util::urls::without_secrets;
use crate::util::{Failure, http};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The service answers within 30 s, and then sends something every 15 s.
const MAX_SILENCE: Duration = Duration::from_secs(35);
/// How long a service may keep a connection alive with no frame. After that the request is made anew.
const MAX_WAIT_FOR_FRAME: Duration = Duration::from_secs(120);
/// A frame that has begun has [`MAX_SILENCE`] to arrive, and a second more for this many of its bytes that do.
const MIN_BYTES_A_SECOND: u32 = 16 << 10;
const MAX_PROBLEM_BYTES: usize = 16 << 10;
/// How long the end of an answer is awaited after its last frame, so that its connection can be used again.
const END_WAIT: Duration = Duration::from_secs(1);

pub struct Http {
    client: reqwest::Client,
    /// Without the version.
    base: Url,
    name: Arc<str>,
    /// Once the URL has proved to be a service's, a proxy's 404 only means that the service is away.
    has_answered: AtomicBool,
}

/// The service's own refusal.
#[derive(Deserialize)]
struct Problem {
    code: String,
    message: String,
}

impl Http {
    /// Also returns the API version that the URL names, if it does.
    pub fn new(url: &Url, headers: &HeaderMap) -> Result<(Self, Option<ApiVersion>)> {
        let (base, version) = split_version(url);
        let client =
            http::client_for(url, headers).connect_timeout(CONNECT_TIMEOUT).no_gzip().build();
        let client = client.map_err(|error| StoreError::unusable(Failure::of(error)))?;
        let name = without_secrets(url).into();
        Ok((Self { client, base, name, has_answered: AtomicBool::new(false) }, version))
    }

    async fn refusal(&self, mut response: Response) -> Refusal {
        let (name, status) = (&self.name, response.status());
        let pause = http::retry_after(&response).unwrap_or_default();
        let target = response.headers().get(LOCATION).and_then(|to| to.to_str().ok());
        let target = target.and_then(|to| self.base.join(to).ok());
        let mut body = Vec::new();
        let read = async {
            while let Ok(Some(chunk)) = response.chunk().await
                && body.len() < MAX_PROBLEM_BYTES
            {
                body.extend(chunk);
            }
        };
        let _ = timeout(END_WAIT, read).await;
        // A gateway's own words are not shown, since they may repeat a key.
        let problem = serde_json::from_slice::<Problem>(&body).ok();
        let unusable = |why: &str| StoreError::unusable(format!("{name} {why}"));
        let error = match (problem.as_ref().map(|it| (&*it.code, excerpt(&it.message))), target) {
            (Some(("busy" | "unavailable", message)), _) => away(name, &message),
            (Some(("bad_request" | "too_large", message)), _) => {
                unusable(&format!("refuses the request: {message}"))
            }
            _ if [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].contains(&status) => {
                unusable(&format!(
                    "answered HTTP {status}. Check FUELCAST_HEADER, or the URL's user and password"
                ))
            }
            (_, Some(target)) if status.is_redirection() => {
                unusable(&format!("redirects to {}. Use that URL", without_secrets(&target)))
            }
            _ if status.is_server_error()
                || [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS]
                    .contains(&status)
                || (self.has_answered.load(Relaxed) && status != StatusCode::PAYLOAD_TOO_LARGE) =>
            {
                away(name, &format!("it answered HTTP {status}"))
            }
            _ if status == StatusCode::PAYLOAD_TOO_LARGE => {
                unusable("is behind a proxy that takes no request as large as this filter")
            }
            _ => unusable(&format!(
                "answered HTTP {status}, and not as `fuelcast serve` does from release 0.1.2 on. Check the URL"
            )),
        };
        Refusal { error, pause }
    }
}

fn away(name: &str, why: &str) -> StoreError {
    StoreError::ServiceAway(format!("{name}: {why}").into())
}

/// The URL up to a part such as `v0.1`, and that version. A route after it is dropped with its parameters.
fn split_version(url: &Url) -> (Url, Option<ApiVersion>) {
    let parts: Vec<&str> = url.path().split('/').filter(|part| !part.is_empty()).collect();
    let version = |(at, part): (usize, &&str)| {
        Some((at, part.strip_prefix('v').filter(|it| it.contains('.'))?.parse().ok()?))
    };
    let (end, version) = parts.iter().enumerate().rev().find_map(version).unzip();
    let (mut base, end) = (url.clone(), end.unwrap_or(parts.len()));
    base.set_path(&parts[..end].join("/"));
    if end + 1 < parts.len() {
        base.set_query(None);
    }
    (base, version)
}

#[async_trait]
impl Transport for Http {
    fn name(&self) -> &str {
        &self.name
    }

    async fn post(&self, version: ApiVersion, route: &str, body: Bytes) -> Result<Frames, Refusal> {
        let mut url = self.base.clone();
        url.set_path(&format!("{}/v{version}/{route}", self.base.path().trim_end_matches('/')));
        let request = self.client.post(url).header(CONTENT_TYPE, "application/json").body(body);
        let response = timeout(MAX_SILENCE, request.send()).await;
        let response = response.map_err(|_| away(&self.name, "it does not answer"))?;
        let response = response.map_err(|it| away(&self.name, &cause_chain(&it.without_url())))?;
        let kind = response.headers().get(CONTENT_TYPE);
        if !response.status().is_success() || kind.is_none_or(|kind| kind != frame::CONTENT_TYPE) {
            return Err(self.refusal(response).await);
        }
        self.has_answered.store(true, Relaxed);
        let answer = Answer { response, unread: BytesMut::new(), name: self.name.clone() };
        let next = async |answer: Option<Answer>| {
            let Some(mut answer) = answer else { return Ok(None) };
            let frame = answer.next().await?;
            let rest = (!frame.is_last).then_some(answer);
            Ok(Some((frame, rest)))
        };
        Ok(stream::try_unfold(Some(answer), next).boxed())
    }
}

struct Answer {
    response: Response,
    unread: BytesMut,
    name: Arc<str>,
}

impl Answer {
    async fn next(&mut self) -> Result<Frame> {
        let (due, mut skipped) = (Instant::now() + MAX_WAIT_FOR_FRAME, 0_u32);
        loop {
            self.receive(size_of::<u32>()).await?;
            let (length, is_last) = frame::length_in(self.unread.get_u32());
            if length > frame::MAX_BYTES {
                return Err(away(&self.name, "it sends more at once than any block has"));
            } else if length == 0 {
                // Some gather while the caller is busy, but never thousands.
                skipped += 1;
                if Instant::now() > due || skipped > 1_000 {
                    return Err(away(&self.name, "it keeps the request waiting"));
                }
                continue;
            }
            self.receive(length).await?;
            let frame = Frame::decode(&self.unread.split_to(length), is_last);
            if is_last {
                let _ = timeout(END_WAIT, self.response.chunk()).await;
            }
            return frame.ok_or_else(|| away(&self.name, "its answer is garbled, or too large"));
        }
    }

    /// Returns once `count` bytes are unread.
    async fn receive(&mut self, count: usize) -> Result<()> {
        let mut due = Instant::now() + MAX_SILENCE;
        while self.unread.len() < count {
            let chunk = timeout_at(due, self.response.chunk()).await;
            let chunk = chunk.map_err(|_| away(&self.name, "its answer has stalled"))?;
            let chunk =
                chunk.ok().flatten().ok_or_else(|| away(&self.name, "its answer broke off"))?;
            let earned = Duration::from_secs(chunk.len() as u64) / MIN_BYTES_A_SECOND;
            due = (due + earned).min(Instant::now() + MAX_SILENCE);
            self.unread.extend_from_slice(&chunk);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_may_have_a_path_a_key_a_version_or_a_route() {
        for (url, base, version) in [
            ("http://host:1", "http://host:1/", None),
            ("http://host/v0.1/", "http://host/", Some("0.1")),
            ("https://u:p@host/v1/KEY/v0.2?key=a", "https://u:p@host/v1/KEY?key=a", Some("0.2")),
            ("http://host/fuel/v0.1/outputs?limit=5", "http://host/fuel", Some("0.1")),
        ] {
            let found = split_version(&url.parse().unwrap());
            assert_eq!((found.0.as_str(), found.1), (base, version.map(|it| it.parse().unwrap())));
        }
    }

    /// The error with which an answer ends that has `first`, and then `again` after each `pause`, and when.
    async fn failure_of(first: &[u8], again: &'static [u8], pause: u64) -> (String, u64) {
        let later = stream::repeat(again).then(move |bytes| async move {
            tokio::time::sleep(Duration::from_secs(pause)).await;
            Bytes::from_static(bytes)
        });
        let chunks = stream::iter([Bytes::copy_from_slice(first)]).chain(later);
        let body = axum::body::Body::from_stream(chunks.map(Ok::<_, std::io::Error>));
        let response =
            axum::http::Response::new(reqwest::Body::wrap_stream(body.into_data_stream()));
        let mut answer =
            Answer { response: response.into(), unread: BytesMut::new(), name: "it".into() };
        let began = Instant::now();
        (answer.next().await.err().unwrap().to_string(), began.elapsed().as_secs())
    }

    #[tokio::test(start_paused = true)]
    async fn an_answer_that_stalls_drips_idles_or_overflows_is_given_up() {
        let megabyte = (1_u32 << 20).to_be_bytes();
        for (first, again, pause, words, seconds) in [
            (&[][..], &b"x"[..], 1_000, "has stalled", 35),
            (&megabyte, &[0; 1024], 1, "has stalled", 37),
            (&[], &frame::KEEP_ALIVE, 15, "keeps the request waiting", 135),
            (&[], &frame::KEEP_ALIVE, 0, "keeps the request waiting", 0),
            (&[0x7f; 4], b"x", 0, "more at once than any block has", 0),
            (&[0, 0, 0, 1], b"x", 0, "garbled", 0),
        ] {
            let (error, after) = failure_of(first, again, pause).await;
            assert!(error.contains(words) && after == seconds, "{error} after {after} s");
        }
    }
}
