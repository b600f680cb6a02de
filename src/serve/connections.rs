//! Takes HTTP connections, and decides how long each may stay.

use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service as _, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_io_timeout::TimeoutWriter;
use tokio_util::sync::CancellationToken;

use super::limits::{Allowance, Resource};
use super::problem::Problem;
use crate::util::Retry;

/// For the head of a connection's first request, and for any request's body.
pub const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// A load balancer answers 502 if it reuses a connection just as the service closes it. So the service keeps an
/// idle one for longer than balancers do, which is up to 600 s.
const IDLE_TIMEOUT: Duration = Duration::from_secs(650);
/// A connection that takes no byte for this long is closed.
const WRITE_TIMEOUT: Duration = Duration::from_secs(60);
/// Linux would otherwise keep up to 4 MiB for each client that does not read, which count against a container's memory.
#[cfg(target_os = "linux")]
const MAX_UNSENT_BYTES: u32 = 16 << 10;
const MAX_HEAD_BYTES: usize = 128 << 10;
/// Past the limit, this many connections at once are told why, and the others just closed.
const REFUSED_AT_ONCE: usize = 128;

/// What each request is told of its connection, as an extension.
#[derive(Clone)]
pub struct Connection {
    pub peer: IpAddr,
    /// Set if the connection is past a limit, and open only so that it can be told so.
    pub refusal: Option<Problem>,
    /// Cancelling it closes the connection at once, and so frees all that waits to be written.
    pub closing: CancellationToken,
}

/// Runs until it is dropped. `allowance_of` says whose limits a connection from an address counts against.
pub async fn accept(
    listener: TcpListener,
    router: Router,
    allowance_of: impl Fn(IpAddr) -> Allowance,
) -> Infallible {
    let (refusals, mut connections) = (Arc::new(Semaphore::new(REFUSED_AT_ONCE)), JoinSet::new());
    let mut retry = Retry::up_to(Duration::from_secs(1));
    loop {
        let (socket, peer) = match listener.accept().await {
            Ok((socket, peer)) => (socket, peer.ip()),
            Err(error) => {
                retry.warn_and_wait(format!("cannot take a connection: {error}")).await;
                continue;
            }
        };
        retry.reset();
        while connections.try_join_next().is_some() {}
        let allowance = allowance_of(peer);
        let (held, refusal) = match allowance.try_take(Resource::Connections, 1) {
            Ok(admitted) => ((Some(admitted), None), None),
            Err(problem) => {
                let Ok(refused) = refusals.clone().try_acquire_owned() else { continue };
                ((None, Some(refused)), Some(problem))
            }
        };
        let closing = CancellationToken::new();
        let connection = Connection { peer, refusal, closing: closing.clone() };
        let serving = serve(socket, router.clone(), connection, allowance);
        let serving = closing.run_until_cancelled_owned(serving);
        connections.spawn(async move { drop((serving.await, held)) });
    }
}

async fn serve(socket: TcpStream, router: Router, connection: Connection, allowance: Allowance) {
    // These fail only for a connection that is gone already.
    let _ = socket.set_nodelay(true);
    #[cfg(target_os = "linux")]
    let _ = socket2::SockRef::from(&socket).set_tcp_notsent_lowat(MAX_UNSENT_BYTES);
    let mut socket = TimeoutWriter::new(socket);
    socket.set_timeout(Some(WRITE_TIMEOUT));
    let (router, requests) = (TowerToHyperService::new(router), AtomicU64::new(0));
    let answer = service_fn(|mut request: hyper::Request<Incoming>| {
        requests.fetch_add(1, Relaxed);
        request.extensions_mut().insert(connection.clone());
        router.call(request)
    });
    let serving = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES)
        // It then keeps the bytes that it is given, which are counted, and makes no copy.
        .writev(true)
        .keep_alive(connection.refusal.is_none())
        .serve_connection(TokioIo::new(Box::pin(socket)), answer);
    let (mut serving, mut counted) = (pin!(serving), 0);
    while timeout(READ_TIMEOUT, serving.as_mut()).await.is_err() {
        let before = std::mem::replace(&mut counted, requests.load(Relaxed));
        if counted == 0 {
            return;
        }
        // Idle connections must not shut out new ones. A response that is under way is still completed.
        if counted == before && allowance.is_scarce(Resource::Connections) {
            serving.as_mut().graceful_shutdown();
        }
    }
}
