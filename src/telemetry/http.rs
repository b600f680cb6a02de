//! The HTTP endpoints. They only read.

use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;

use super::{Monitor, page};

pub const DEFAULT_HTTP_ADDR: SocketAddr =
    SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 8080);

/// A connection carries one request, and all of it must be over in this time.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
/// Far below the usual limit of descriptors, which NATS and the node need too.
const MAX_CONNECTIONS: usize = 64;

/// An address that was asked for must work. The default gives way to a second process on one machine.
pub fn listen(
    variable: &str,
    address: Option<SocketAddr>,
    default: SocketAddr,
) -> anyhow::Result<TcpListener> {
    let wanted = address.unwrap_or(default);
    let bound = match TcpListener::bind(wanted) {
        Err(error) if address.is_none() => {
            warn!("{wanted} cannot be used ({error}), so any free port is; {variable} names one");
            TcpListener::bind((wanted.ip(), 0))
        }
        bound => bound,
    };
    let listener =
        bound.map_err(|error| anyhow::anyhow!("{variable}={wanted} cannot be used: {error}"))?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// Answers until it is dropped. The listener outlives that, so the port stays the same after a restart.
pub async fn serve(listener: &TcpListener, router: Router) -> std::io::Result<()> {
    let listener = tokio::net::TcpListener::from_std(listener.try_clone()?)?;
    let (service, mut connections) = (TowerToHyperService::new(router), VecDeque::new());
    loop {
        let socket = TokioIo::new(listener.accept().await?.0);
        let connection =
            http1::Builder::new().keep_alive(false).serve_connection(socket, service.clone());
        connections.retain(|task: &AbortOnDropHandle<_>| !task.is_finished());
        // The oldest makes way, so that a probe gets in however many others hang.
        connections.drain(..connections.len().saturating_sub(MAX_CONNECTIONS - 1));
        connections.push_back(AbortOnDropHandle::new(tokio::spawn(timeout(
            CONNECTION_TIMEOUT,
            connection,
        ))));
    }
}

pub fn router(monitor: Arc<Monitor>) -> Router {
    Router::new()
        .route("/", get(status_page))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
        .route("/status", get(status))
        .with_state(monitor)
}

async fn readiness(State(monitor): State<Arc<Monitor>>) -> Response {
    readiness_response(&monitor.obstacles())
}

pub fn readiness_response(obstacles: &[String]) -> Response {
    match obstacles {
        [] => "ready\n".into_response(),
        _ => (StatusCode::SERVICE_UNAVAILABLE, obstacles.join("\n") + "\n").into_response(),
    }
}

async fn metrics(State(monitor): State<Arc<Monitor>>) -> Response {
    metrics_response(monitor.metrics())
}

pub fn metrics_response(text: prometheus::Result<String>) -> Response {
    match text {
        Ok(text) => ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}

async fn status(State(monitor): State<Arc<Monitor>>) -> Response {
    Json(monitor.report().await).into_response()
}

async fn status_page(State(monitor): State<Arc<Monitor>>) -> Response {
    let report = monitor.report().await;
    page::response(&report, monitor.changelog(&report).await.as_ref())
}
