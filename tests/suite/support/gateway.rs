//! An HTTP proxy before a service, which a test can point elsewhere or have answer by itself.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use fuelcast::internals::frame::{self, Frame, SentRecord};
use tokio_util::task::AbortOnDropHandle;

use super::http_client;

pub struct Gateway {
    /// With no version.
    pub url: String,
    script: Arc<Mutex<Script>>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
pub struct Script {
    /// The service's host and port.
    pub upstream: String,
    /// What the next requests get, in the place of the service's answers.
    pub answers: VecDeque<Response>,
    /// The headers and the body of each request so far.
    pub requests: Vec<(HeaderMap, String)>,
}

impl Gateway {
    pub async fn before(upstream: &str) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let script =
            Arc::new(Mutex::new(Script { upstream: upstream.into(), ..Script::default() }));
        let router = axum::Router::new().fallback(pass_on).with_state(script.clone());
        let url = format!("http://{}", listener.local_addr().unwrap());
        let task = tokio::spawn(async { axum::serve(listener, router).await.unwrap() });
        Self { url, script, _task: AbortOnDropHandle::new(task) }
    }

    pub fn script(&self) -> MutexGuard<'_, Script> {
        self.script.lock().unwrap()
    }
}

async fn pass_on(State(script): State<Arc<Mutex<Script>>>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let body = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
    let url = {
        let mut script = script.lock().unwrap();
        script.requests.push((head.headers, String::from_utf8_lossy(&body).into()));
        if let Some(answer) = script.answers.pop_front() {
            return answer;
        }
        format!("http://{}{}", script.upstream, head.uri.path())
    };
    let http = http_client();
    match http.request(head.method, url).body(body).send().await {
        Ok(answer) => axum::http::Response::<reqwest::Body>::from(answer).map(Body::new),
        Err(_) => StatusCode::BAD_GATEWAY.into_response(),
    }
}

/// The records of a service's answer to the Rust client.
pub fn records_in_frames(mut answer: &[u8]) -> Vec<SentRecord> {
    let mut records = Vec::new();
    while let Some((prefix, rest)) = answer.split_first_chunk() {
        let (length, is_last) = frame::length_in(u32::from_be_bytes(*prefix));
        records
            .extend(Frame::decode(&rest[..length], is_last).into_iter().flat_map(|it| it.records));
        answer = &rest[length..];
    }
    records
}
