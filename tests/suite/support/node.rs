//! The simulated node over HTTP, with a hook through which a test makes it misbehave.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use fuelcast::internals::{CHAIN_ID, SimChain, SimNode, Traffic};
use futures::StreamExt;
use parking_lot::Mutex;
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

#[derive(Clone)]
pub enum Fault {
    Status(u16, &'static str),
    RetryAfter(u64),
    Slow(Duration),
    /// The connection breaks half way through the body.
    Cut,
    /// A body that claims this length.
    Length(usize),
    Edit(fn(&mut Value)),
    /// A byte a second, for ever.
    Drip,
    Gzip,
    /// Another node answers.
    Lagging(SimNode),
}

/// A request, as far as a hook cares.
#[derive(Clone, Copy, Debug)]
pub struct Asked {
    /// A page's first height and its size.
    pub page: Option<(u32, u32)>,
    pub waits: bool,
    pub accepts_gzip: bool,
    pub at: std::time::Instant,
}

type Hook = Box<dyn FnMut(Asked) -> Option<Fault> + Send>;

pub struct TestNode {
    pub url: String,
    pub sim: SimNode,
    hook: Arc<Mutex<Hook>>,
    asked: Arc<Mutex<Vec<Asked>>>,
    _server: AbortOnDropHandle<()>,
}

pub fn chain(seed: u64, blocks: u32) -> SimChain {
    let mut chain = SimChain::new(CHAIN_ID, seed);
    chain.grow(blocks.min(1), Traffic::EveryKind);
    chain.grow(blocks.saturating_sub(1), Traffic::Mixed);
    chain
}

impl TestNode {
    pub async fn serve(chain: SimChain) -> Self {
        let sim = SimNode::new(chain);
        let hook: Arc<Mutex<Hook>> = Arc::new(Mutex::new(Box::new(|_| None)));
        let asked = Arc::new(Mutex::new(Vec::new()));
        let shared = (sim.clone(), hook.clone(), asked.clone());
        let handler = move |headers: axum::http::HeaderMap, Json(request): Json<Value>| {
            let (sim, hook, asked) = shared.clone();
            async move {
                let variables = &request["variables"];
                let from = variables["after"]
                    .as_str()
                    .map_or(0, |after| after.parse::<u32>().unwrap() + 1);
                let page = variables["first"].as_u64().map(|count| (from, count as u32));
                let request_seen = Asked {
                    page,
                    accepts_gzip: headers
                        .get("accept-encoding")
                        .is_some_and(|encodings| encodings.to_str().unwrap().contains("gzip")),
                    waits: !request["extensions"].is_null(),
                    at: std::time::Instant::now(),
                };
                asked.lock().push(request_seen);
                // After any long poll, so that a hook that was set meanwhile applies.
                let body = sim.answer(&request).await;
                let fault = hook.lock()(request_seen);
                respond(&request, body, fault).await
            }
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let router = axum::Router::new().route("/v1/graphql", axum::routing::post(handler));
        let server = tokio::spawn(async { axum::serve(listener, router).await.unwrap() });
        Self { url, sim, hook, asked, _server: AbortOnDropHandle::new(server) }
    }

    pub fn misbehave(&self, hook: impl FnMut(Asked) -> Option<Fault> + Send + 'static) {
        *self.hook.lock() = Box::new(hook);
    }

    pub fn go_down(&self) {
        self.misbehave(|_| Some(Fault::Status(503, "down")));
    }

    /// Sends no page that starts at one of these heights.
    pub fn withhold(&self, heights: std::ops::RangeInclusive<u32>) {
        self.misbehave(move |asked| {
            asked.page.filter(|(from, _)| heights.contains(from)).map(|_| Fault::Status(500, ""))
        });
    }

    pub fn behave(&self) {
        self.misbehave(|_| None);
    }

    pub fn asked(&self) -> Vec<Asked> {
        self.asked.lock().clone()
    }

    pub fn tip(&self) -> u32 {
        self.sim.with_chain(|chain| chain.tip())
    }

    pub fn grow(&self, blocks: u32) {
        self.sim.with_chain(|chain| chain.grow(blocks, Traffic::Mixed));
    }

    /// Replaces the blocks from `height` on with `blocks` others.
    pub fn fork(&self, height: u32, blocks: u32) {
        self.sim.with_chain(|chain| {
            chain.cut_from(height);
            chain.grow(blocks, Traffic::Mixed);
        });
    }
}

async fn respond(request: &Value, body: String, fault: Option<Fault>) -> Response {
    let broken = |length: usize, start: String| {
        let end = futures::stream::once(async {
            tokio::time::sleep(Duration::from_millis(20)).await;
            Err(std::io::Error::other("cut"))
        });
        let body = Body::from_stream(futures::stream::iter([Ok(start)]).chain(end));
        ([("content-length", length.to_string())], body).into_response()
    };
    match fault {
        None => body.into_response(),
        Some(Fault::Lagging(node)) => node.answer(request).await.into_response(),
        Some(Fault::Drip) => {
            let drip = futures::stream::repeat(()).then(async |()| {
                tokio::time::sleep(Duration::from_secs(1)).await;
                std::io::Result::Ok(" ")
            });
            Body::from_stream(drip).into_response()
        }
        Some(Fault::Gzip) => {
            let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            std::io::Write::write_all(&mut packed, body.as_bytes()).unwrap();
            ([("content-encoding", "gzip")], packed.finish().unwrap()).into_response()
        }
        Some(Fault::Status(status, text)) => {
            (StatusCode::from_u16(status).unwrap(), text).into_response()
        }
        Some(Fault::RetryAfter(seconds)) => {
            (StatusCode::TOO_MANY_REQUESTS, [("retry-after", seconds.to_string())]).into_response()
        }
        Some(Fault::Slow(delay)) => {
            tokio::time::sleep(delay).await;
            body.into_response()
        }
        Some(Fault::Cut) => broken(body.len(), body[..body.len() / 2].to_owned()),
        Some(Fault::Length(length)) => broken(length, body),
        Some(Fault::Edit(edit)) => {
            let mut reply = serde_json::from_str(&body).unwrap();
            edit(&mut reply);
            reply.to_string().into_response()
        }
    }
}
