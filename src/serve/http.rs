//! The way in over HTTP.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant, UNIX_EPOCH};

use axum::body::{Body, HttpBody};
use axum::extract::{self, State};
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Uri, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{AppendHeaders, IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use bytes::Bytes;
use futures::TryStreamExt;
use tokio::net::TcpListener;
use tokio::time::timeout_at;
use tower_http::cors::{AllowOrigin, Any, CorsLayer};

use super::clients::Clients;
use super::connections::{self, Connection, READ_TIMEOUT};
use super::gzip::{self, Gzip};
use super::limits::{Allowance, Held, RequestSize};
use super::problem::{Code, Problem};
use super::remote::{RemoteAnswer, RemoteRoute};
use super::request::{Ids, Request, Way};
use super::routes::{self, Route};
use super::sse::{self, ServerSentEvents};
use super::{Answer, Service, sender};
use crate::layout::{VersionInfo, VersionStatus};
use crate::reader::remote::frame;
use crate::telemetry::http::{metrics_response, readiness_response};
use crate::util::dates;

const LAST_EVENT_ID: HeaderName = HeaderName::from_static("last-event-id");
const DEPRECATION: HeaderName = HeaderName::from_static("deprecation");
const SUNSET: HeaderName = HeaderName::from_static("sunset");
const TIMING_ALLOW_ORIGIN: HeaderName = HeaderName::from_static("timing-allow-origin");
const EVENT_STREAM: &str = "text/event-stream";

/// The web pages that may read the answers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origins {
    Any,
    Only(Vec<HeaderValue>),
}

/// Answers until it is dropped. `client_header` is where a trusted proxy names each request's client.
pub async fn serve(
    listener: TcpListener,
    service: Arc<Service>,
    origins: Origins,
    client_header: Option<HeaderName>,
) -> Infallible {
    let cors = CorsLayer::new()
        .allow_origin(match origins {
            Origins::Any => AllowOrigin::any(),
            Origins::Only(origins) => AllowOrigin::list(origins),
        })
        .allow_methods([Method::GET, Method::POST])
        .allow_headers(Any)
        .expose_headers([header::RETRY_AFTER, DEPRECATION, SUNSET])
        .max_age(Duration::from_secs(3_600));
    let clients = Arc::new(Clients::new(client_header));
    let admission = from_fn_with_state((service.clone(), clients.clone()), admit);
    let prefix = routes::prefix(service.version);
    let router = ["/", &prefix, &format!("{prefix}/")]
        .into_iter()
        .fold(probes(), |router, path| router.route(path, get(front_page).fallback(handle)));
    let router = router.fallback(handle).layer(admission).layer(cors).with_state(service.clone());
    let allowance_of = |peer| match clients.of_connection(peer) {
        Some(client) => service.limits.of_client(client),
        None => service.limits.of_anyone(),
    };
    connections::accept(listener, router, allowance_of).await
}

/// Refuses the request of a connection that is past a limit, and gives any other its client's allowance.
async fn admit(
    State((service, clients)): State<(Arc<Service>, Arc<Clients>)>,
    Extension(connection): Extension<Connection>,
    mut request: extract::Request,
    next: Next,
) -> Response {
    let client = clients.of_request(connection.peer, request.headers());
    let Some(problem) = connection.refusal else {
        request.extensions_mut().insert(service.limits.of_client(client));
        return next.run(request).await;
    };
    service.metrics.count("http", None, problem.status(), Duration::ZERO);
    let path = request.uri().path().trim_end_matches('/');
    refusal(problem, path.ends_with(Route::Subscribe.path()), request.headers())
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
        if obstacles.is_empty() && service.is_warming_up.load(Ordering::Relaxed) {
            obstacles.push("it is indexing the newest keys".into());
        }
        readiness_response(&obstacles)
    };
    Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(readiness))
}

async fn front_page(State(service): State<Arc<Service>>, uri: Uri, headers: HeaderMap) -> Response {
    let started = Instant::now();
    let response = service.front_page.respond(&service, uri.path(), &headers).await;
    service.metrics.count("http", Some("front"), response.status().as_u16(), started.elapsed());
    response
}

/// For `HTTP_ADDR`.
pub fn private_router(service: Arc<Service>) -> Router {
    let metrics = async |State(service): State<Arc<Service>>| metrics_response(service.metrics());
    probes().route("/metrics", get(metrics)).with_state(service)
}

async fn handle(
    State(service): State<Arc<Service>>,
    Extension(allowance): Extension<Allowance>,
    Extension(connection): Extension<Connection>,
    request: extract::Request,
) -> Response {
    let (started, path) = (Instant::now(), request.uri().path().to_owned());
    let found = match path.strip_prefix(&routes::prefix(service.version)) {
        Some(below) => Route::of(below).filter(|_| below.starts_with('/')),
        None => Route::of(&path).filter(|(route, _)| matches!(route, Route::OpenApi)),
    };
    let remote = RemoteRoute::of(&path);
    let mut response = match (found, remote) {
        (Some((route, value)), _) => {
            respond(&service, allowance, connection, route, value, request).await.into_response()
        }
        (None, Some(route)) => {
            respond_in_frames(&service, allowance, connection, route, request).await.into_response()
        }
        (None, None) => Problem::no_route(&path, service.version).into_response(),
    };
    if service.streams.get().is_some() {
        let all = service.versions.all().await;
        let own = all.iter().filter(|info| info.version == service.version);
        response.headers_mut().extend(own.flat_map(sunset_headers));
    }
    // Without it a page of another origin cannot see that it speaks HTTP/1.1, where it has only six connections.
    response.headers_mut().insert(TIMING_ALLOW_ORIGIN, HeaderValue::from_static("*"));
    let status = response.status().as_u16();
    let name = found.map(|(route, _)| route.name()).or(remote.map(|route| route.name));
    service.metrics.count("http", name, status, started.elapsed());
    response
}

/// `Deprecation` of RFC 9745 and `Sunset` of RFC 8594, as far as they apply to this version.
fn sunset_headers(version: &VersionInfo) -> Vec<(HeaderName, HeaderValue)> {
    /// The end of the year 9999, after which HTTP has no dates.
    const LAST_SECOND: u64 = 253_402_300_799;
    if version.status != VersionStatus::Deprecated {
        return Vec::new();
    }
    let day = version.sunset.as_deref().and_then(|day| dates::day(day).ok());
    let sunset =
        day.and_then(|day| u64::try_from(day.midnight().assume_utc().unix_timestamp()).ok());
    let sunset = sunset.map(|seconds| UNIX_EPOCH + Duration::from_secs(seconds.min(LAST_SECOND)));
    [
        (DEPRECATION, Some(format!("@{}", version.since))),
        (SUNSET, sunset.map(httpdate::fmt_http_date)),
    ]
    .into_iter()
    .filter_map(|(name, text)| Some((name, text?.try_into().ok()?)))
    .collect()
}

async fn respond(
    service: &Arc<Service>,
    allowance: Allowance,
    connection: Connection,
    route: Route,
    value: &str,
    request: extract::Request,
) -> Result<Response, Problem> {
    let (head, body) = request.into_parts();
    let allowed = if route.takes_filters() { "GET, HEAD, POST" } else { "GET, HEAD" };
    if !allowed.split(", ").any(|method| method == head.method) {
        return Ok(wrong_method(allowed));
    }
    let (form, _room) = read_body(&allowance, body, RequestSize::OVER_HTTP).await?;
    let takes_gzip = gzip::is_accepted(&head.headers);
    let parameters = [head.uri.query().unwrap_or_default().as_bytes(), &form];
    let accepted = head.headers.get(header::ACCEPT).and_then(|it| it.to_str().ok()).unwrap_or("");
    let ids = match (accepted.contains("ids=batches"), accepted.contains("records=packed")) {
        (false, _) => Ids::Events,
        (true, false) => Ids::Batches,
        (true, true) => Ids::PackedBatches,
    };
    let last_event_id = head.headers.get(LAST_EVENT_ID).map(HeaderValue::as_bytes);
    let way = Way::Http { last_event_id, ids };
    match service.answer(Request { route, value, parameters, way }, allowance.clone()).await {
        Ok(Answer::Json(json)) => {
            let is_gzip = takes_gzip && json.len() >= gzip::MIN_BYTES;
            let json = allowance.counted(json)?;
            let body = if is_gzip { allowance.counted(compressed(json).await?)? } else { json };
            Ok(with_encoding(json_response(body.into()), is_gzip))
        }
        // Only this keeps a browser from connecting again.
        Ok(Answer::Events(events)) if events.has_ended() => {
            Ok(StatusCode::NO_CONTENT.into_response())
        }
        Ok(Answer::Events(events)) => {
            let events = ServerSentEvents::new(events, accepted.contains(EVENT_STREAM));
            let gzip = takes_gzip.then(Gzip::default);
            let body = sender::body(events, gzip, allowance, connection.closing);
            Ok(with_encoding(event_response(body), takes_gzip))
        }
        Err(problem) => Ok(refusal(problem, matches!(route, Route::Subscribe), &head.headers)),
    }
}

async fn respond_in_frames(
    service: &Arc<Service>,
    allowance: Allowance,
    connection: Connection,
    route: RemoteRoute,
    request: extract::Request,
) -> Result<Response, Problem> {
    if request.method() != Method::POST {
        return Ok(wrong_method("POST"));
    }
    let read = read_body(&allowance, request.into_body(), RequestSize::OF_BATCHES).await;
    // A body that stalls or breaks off is the network's fault, and must not end a subscription.
    let (json, _room) = read.map_err(|problem| match problem.code {
        Code::BadRequest => Problem { code: Code::Unavailable, ..problem },
        _ => problem,
    })?;
    let body = match route.answer(service, &allowance, &json).await? {
        RemoteAnswer::Frame(frame) => allowance.counted(frame)?.into(),
        RemoteAnswer::Batches(batches) => {
            sender::body(*batches, None, allowance, connection.closing)
        }
    };
    Ok(streaming_response(frame::CONTENT_TYPE, body))
}

fn wrong_method(allowed: &'static str) -> Response {
    let problem = Problem::new(Code::MethodNotAllowed, format!("this path takes {allowed}"));
    ([(header::ALLOW, allowed)], problem).into_response()
}

/// Its bytes count as they arrive, so that announcing them takes no room from others.
async fn read_body(
    allowance: &Allowance,
    body: Body,
    limit: RequestSize,
) -> Result<(Vec<u8>, Option<Held>), Problem> {
    limit.check_bytes(body.size_hint().lower().try_into().unwrap_or(usize::MAX))?;
    let (mut parts, mut bytes, mut room) = (body.into_data_stream(), Vec::new(), None);
    let due = tokio::time::Instant::now() + READ_TIMEOUT;
    loop {
        let part = timeout_at(due, parts.try_next()).await;
        let part = part.map_err(|_| Problem::bad("the request's body came too slowly"))?;
        let Some(part) = part.map_err(|_| Problem::bad("the request's body broke off"))? else {
            return Ok((bytes, room));
        };
        limit.check_bytes(bytes.len() + part.len())?;
        bytes.extend(part);
        drop(room.take());
        room = Some(allowance.room_for_request(bytes.len())?);
    }
}

async fn compressed(json: Bytes) -> Result<Vec<u8>, Problem> {
    /// Compressing more would hold up the runtime's other tasks.
    const INLINE_BYTES: usize = 128 << 10;
    let packed = match json.len() {
        ..=INLINE_BYTES => Gzip::whole(&json),
        _ => tokio::task::spawn_blocking(move || Gzip::whole(&json)).await.ok().flatten(),
    };
    packed.ok_or_else(|| Problem::new(Code::Unavailable, "the answer could not be compressed"))
}

fn with_encoding(response: Response, is_gzip: bool) -> Response {
    let encoding = is_gzip.then_some([(header::CONTENT_ENCODING, "gzip")]);
    (AppendHeaders([(header::VARY, "accept-encoding")]), encoding, response).into_response()
}

/// A browser that resumes a subscription would give up after any status but 200, also one that passes.
fn refusal(problem: Problem, is_subscription: bool, headers: &HeaderMap) -> Response {
    match headers.get(LAST_EVENT_ID).and_then(|id| id.to_str().ok()) {
        Some(id) if is_subscription && problem.may_pass() => {
            event_response(sse::retry_later(&problem, id))
        }
        _ => problem.into_response(),
    }
}

fn json_response(json: Body) -> Response {
    let headers = [
        (header::CONTENT_TYPE, "application/json"),
        // Any answer can be corrected, so no cache may keep one unasked.
        (header::CACHE_CONTROL, "no-cache"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    (headers, json).into_response()
}

fn event_response(events: Body) -> Response {
    streaming_response(EVENT_STREAM, events)
}

fn streaming_response(kind: &'static str, events: Body) -> Response {
    let headers = [
        (header::CONTENT_TYPE, kind),
        // A proxy that compresses would hold the events back, and so would nginx by default.
        (header::CACHE_CONTROL, "no-cache, no-transform"),
        (HeaderName::from_static("x-accel-buffering"), "no"),
    ];
    (headers, events).into_response()
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status()).unwrap_or(StatusCode::BAD_REQUEST);
        let retry = self.retry_after().map(|seconds| [(header::RETRY_AFTER, seconds)]);
        (status, retry, json_response(self.json().into())).into_response()
    }
}
