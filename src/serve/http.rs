//! The way in over HTTP, with server-sent events for subscriptions.

use std::convert::Infallible;
use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::extract::{self, State};
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use futures::TryStreamExt;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};
use tokio_io_timeout::TimeoutWriter;
use tokio_util::task::AbortOnDropHandle;
use tower_http::cors::{AllowOrigin, Any, CorsLayer};

use super::events::Events;
use super::limits::MAX_REQUEST_BYTES;
use super::problem::{Code, Problem};
use super::request::Request;
use super::routes::{self, Route};
use super::{Answer, Service};
use crate::telemetry::http::{metrics_response, readiness_response};
use crate::util::Retry;

const LAST_EVENT_ID: HeaderName = HeaderName::from_static("last-event-id");

/// For a request's head, which includes the wait for it on an idle connection; and again for its body.
const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection that takes no byte for this long is closed.
const WRITE_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_HEAD_BYTES: usize = 128 << 10;
/// Past the limit, this many connections at once are told why, and the others just closed.
const REFUSED_AT_ONCE: usize = 128;

const BATCH_BYTES: usize = 64 << 10;
/// A subscriber that has not taken its last batch by then is slow.
const SLOW: Duration = Duration::from_secs(1);
/// Proxies close a connection that is silent for long.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// The web pages that may read the answers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origins {
    Any,
    Only(Vec<HeaderValue>),
}

/// Answers until it is dropped.
pub async fn serve(listener: TcpListener, service: Arc<Service>, origins: Origins) -> Infallible {
    let cors = CorsLayer::new()
        .allow_origin(match origins {
            Origins::Any => AllowOrigin::any(),
            Origins::Only(origins) => AllowOrigin::list(origins),
        })
        .allow_methods([Method::GET, Method::POST])
        .allow_headers(Any)
        .expose_headers([header::RETRY_AFTER])
        .max_age(Duration::from_secs(3_600));
    let refuse = async |State(service): State<Arc<Service>>, uri: Uri, headers: HeaderMap| {
        service.metrics.count("http", None, 429, Duration::ZERO);
        let is_subscription = uri.path().trim_end_matches('/').ends_with(Route::Subscribe.path());
        refusal(
            Problem::busy("connections"),
            is_subscription && headers.contains_key(LAST_EVENT_ID),
        )
    };
    let [answering, refusing] =
        [probes().fallback(handle), Router::new().fallback(refuse)].map(|router| {
            TowerToHyperService::new(router.layer(cors.clone()).with_state(service.clone()))
        });
    let (refusals, mut connections) = (Arc::new(Semaphore::new(REFUSED_AT_ONCE)), JoinSet::new());
    let mut retry = Retry::up_to(Duration::from_secs(1));
    loop {
        let socket = match listener.accept().await {
            Ok((socket, _)) => socket,
            Err(error) => {
                retry.warn_and_wait(format!("cannot take a connection: {error}")).await;
                continue;
            }
        };
        retry.reset();
        while connections.try_join_next().is_some() {}
        let place = service.limits.connections.clone().try_acquire_owned();
        let is_admitted = place.is_ok();
        let Ok(place) = place.or_else(|_| refusals.clone().try_acquire_owned()) else { continue };
        // It fails only for a connection that is gone already.
        let _ = socket.set_nodelay(true);
        let mut socket = TimeoutWriter::new(socket);
        socket.set_timeout(Some(WRITE_TIMEOUT));
        let router = if is_admitted { &answering } else { &refusing };
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(READ_TIMEOUT)
            .max_buf_size(MAX_HEAD_BYTES)
            .keep_alive(is_admitted)
            .serve_connection(TokioIo::new(Box::pin(socket)), router.clone());
        connections.spawn(async move { drop((connection.await, place)) });
    }
}

/// They are on the public port too, which is the one that a balancer checks.
fn probes() -> Router<Arc<Service>> {
    let readiness = async |State(service): State<Arc<Service>>| {
        let mut obstacles = Vec::from_iter(service.streams().err().map(|problem| problem.message));
        // The reasons name the store, which is not for the public.
        if service.archives.get().is_some_and(|archives| !archives.obstacles().is_empty()) {
            obstacles
                .push("it has not found the archive at its ARCHIVE_URL; its log says why".into());
        }
        readiness_response(&obstacles)
    };
    Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(readiness))
}

/// For `HTTP_ADDR`.
pub fn private_router(service: Arc<Service>) -> Router {
    let metrics = async |State(service): State<Arc<Service>>| metrics_response(service.metrics());
    probes().route("/metrics", get(metrics)).with_state(service)
}

async fn handle(State(service): State<Arc<Service>>, request: extract::Request) -> Response {
    let (started, path) = (Instant::now(), request.uri().path().to_owned());
    let found = match path.strip_prefix(&routes::prefix(service.version)) {
        Some(below) => Route::of(below).filter(|_| below.starts_with('/')),
        None => Route::of(&path).filter(|(route, _)| matches!(route, Route::OpenApi)),
    };
    let response = match found {
        Some((route, value)) => respond(&service, route, value, request).await.into_response(),
        None => Problem::no_route(&path, service.version).into_response(),
    };
    let status = response.status().as_u16();
    service.metrics.count("http", found.map(|(route, _)| route), status, started.elapsed());
    response
}

async fn respond(
    service: &Arc<Service>,
    route: Route,
    value: &str,
    request: extract::Request,
) -> Result<Response, Problem> {
    let (head, body) = request.into_parts();
    let allowed = if route.takes_filters() { "GET, HEAD, POST" } else { "GET, HEAD" };
    if !allowed.split(", ").any(|method| method == head.method) {
        let problem = Problem::new(Code::MethodNotAllowed, format!("this path takes {allowed}"));
        return Ok(([(header::ALLOW, allowed)], problem).into_response());
    }
    let form = timeout(READ_TIMEOUT, read_form(service, body)).await;
    let (form, _room) = form.map_err(|_| Problem::bad("the request's body came too slowly"))??;
    let parameters = [head.uri.query().unwrap_or_default().as_bytes(), &form];
    let last_event_id = head.headers.get(LAST_EVENT_ID).map(HeaderValue::as_bytes);
    let is_resumed = last_event_id.is_some() && matches!(route, Route::Subscribe);
    match service.answer(Request { route, value, parameters, last_event_id }).await {
        Ok(Answer::Json(json)) => Ok(json_response(service.limits.counted(json)?.into())),
        // Only this keeps a browser from connecting again.
        Ok(Answer::Events(events)) if events.has_ended() => {
            Ok(StatusCode::NO_CONTENT.into_response())
        }
        Ok(Answer::Events(events)) => Ok(event_response(event_body(events))),
        Err(problem) => Ok(refusal(problem, is_resumed)),
    }
}

/// Its bytes count as they arrive, so that announcing them takes no room from others.
async fn read_form(
    service: &Service,
    body: Body,
) -> Result<(Vec<u8>, Option<OwnedSemaphorePermit>), Problem> {
    if body.size_hint().lower() > MAX_REQUEST_BYTES as u64 {
        return Err(Problem::too_long());
    }
    let (mut parts, mut form, mut room) = (body.into_data_stream(), Vec::new(), None);
    while let Some(part) =
        parts.try_next().await.map_err(|_| Problem::bad("the request's body broke off"))?
    {
        if form.len() + part.len() > MAX_REQUEST_BYTES {
            return Err(Problem::too_long());
        }
        form.extend(part);
        drop(room.take());
        room = Some(service.limits.room_for_request(form.len())?);
    }
    Ok((form, room))
}

/// A browser that resumes a subscription would give up after any status but 200, also one that passes.
fn refusal(problem: Problem, is_resumed: bool) -> Response {
    if !(is_resumed && problem.may_pass()) {
        return problem.into_response();
    }
    let seconds = problem.retry_after().unwrap_or(1);
    event_response(format!("retry: {seconds}000\n{}\n", problem_event(&problem)).into())
}

/// Any answer can be corrected, so no cache may keep one unasked.
const NO_CACHE: (HeaderName, &str) = (header::CACHE_CONTROL, "no-cache");

fn json_response(json: Body) -> Response {
    let never_a_page = (header::X_CONTENT_TYPE_OPTIONS, "nosniff");
    ([(header::CONTENT_TYPE, "application/json"), NO_CACHE, never_a_page], json).into_response()
}

fn event_response(events: Body) -> Response {
    // nginx would hold the events back.
    let unbuffered = (HeaderName::from_static("x-accel-buffering"), "no");
    ([(header::CONTENT_TYPE, "text/event-stream"), NO_CACHE, unbuffered], events).into_response()
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status()).unwrap_or(StatusCode::BAD_REQUEST);
        let retry = self.retry_after().map(|seconds| [(header::RETRY_AFTER, seconds)]);
        (status, retry, json_response(self.json().into())).into_response()
    }
}

fn problem_event(problem: &Problem) -> String {
    format!("data: {}\n", super::lines::Line::Problem(problem).text())
}

fn event_body(events: Box<Events>) -> Body {
    let (sender, batches) = mpsc::channel(1);
    let task = AbortOnDropHandle::new(tokio::spawn(send_events(events, sender)));
    Body::from_stream(futures::stream::unfold((batches, task), async |(mut batches, task)| {
        let text = timeout(KEEP_ALIVE, batches.recv()).await.unwrap_or(Some(":\n\n".into()))?;
        Some((Ok::<_, Infallible>(text), (batches, task)))
    }))
}

/// It runs beside the connection, which polls nothing while its client does not read.
async fn send_events(mut events: Box<Events>, sender: mpsc::Sender<String>) -> Option<()> {
    // A subscriber that reconnects before its first event must not start at a later tip.
    sender.send(format!("retry: 1000\nid: {}\n\n", events.cursor())).await.ok()?;
    loop {
        let room = match timeout(SLOW, sender.reserve()).await {
            Ok(room) => room,
            Err(_) => {
                events.rest();
                sender.reserve().await
            }
        };
        let (room, mut text) = (room.ok()?, String::new());
        let lines = events.next(BATCH_BYTES).await;
        let (last, others) = lines.split_last()?;
        for line in others {
            text.extend(["data: ", line, "\n\n"]);
        }
        write!(text, "id: {}\ndata: {last}\n\n", events.cursor()).ok()?;
        room.send(text);
    }
}
