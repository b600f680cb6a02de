//! Each client's share, and what proxies need.

use fuelcast::internals::Traffic;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

use super::{apply, rows, serve};
use crate::support::api::{EventSource, Served};
use crate::support::rig::Rig;
use crate::support::{PATIENCE, number_in, until_true};

const FORWARDED_FOR: &str = "X-Forwarded-For";

/// A subscription that is kept open, or the words of its refusal.
async fn subscribe_as(
    served: &Served,
    client: &str,
    query: &str,
) -> Result<reqwest::Response, String> {
    let request = served.request(&format!("/subscribe?{query}")).header(FORWARDED_FOR, client);
    match request.send().await.unwrap() {
        response if response.status() == 200 => Ok(response),
        response => {
            Err(format!("{} {}", response.status().as_u16(), response.text().await.unwrap()))
        }
    }
}

#[tokio::test]
async fn a_client_gets_a_tenth_and_only_a_trusted_header_says_who_it_is() {
    let rig = Rig::new(3, &["inputs", "outputs"]).await;
    let _publisher = rig.running(&[]).await;
    let limit = ("SERVE_MAX_CONNECTIONS", "30");
    let is_its_share =
        |refusal: String| refusal.starts_with("429") && refusal.contains("this client");

    let direct = serve(&rig, &[limit]).await;
    let mut open = Vec::new();
    for claimed in ["192.0.2.1", "192.0.2.2", "192.0.2.3"] {
        open.push(subscribe_as(&direct, claimed, "streams=inputs").await.unwrap());
    }
    assert!(subscribe_as(&direct, "192.0.2.4", "streams=inputs").await.is_err_and(is_its_share));
    direct.ok("/inputs").await;
    let log = direct.process.log();
    assert_eq!(log.matches("SERVE_CLIENT_HEADER=x-forwarded-for").count(), 1, "{log}");

    let proxied = serve(&rig, &[limit, ("SERVE_CLIENT_HEADER", FORWARDED_FOR)]).await;
    // 500 values count as one more subscription, for each stream that they are for.
    let values = (0..500).map(|it| it.to_string()).collect::<Vec<_>>().join(",");
    let large = format!("streams=inputs,outputs&tx_index={values}");
    open.push(subscribe_as(&proxied, "192.0.2.1", &large).await.unwrap());
    assert_eq!(proxied.process.metric("serve_subscriptions", &[]).await, Some(3.0));
    let disguised = subscribe_as(&proxied, "192.0.2.2, 192.0.2.1", "streams=inputs").await;
    assert!(disguised.is_err_and(is_its_share));
    subscribe_as(&proxied, "192.0.2.2", "streams=inputs").await.unwrap();
    assert!(!proxied.process.log().contains("SERVE_CLIENT_HEADER"));
}

#[tokio::test]
async fn an_idle_connection_outlasts_one_that_never_asks() {
    let rig = Rig::new(1, &["blocks"]).await;
    let served = serve(&rig, &[]).await;
    let connect = async || TcpStream::connect(served.address()).await.unwrap();
    let ask = async |socket: &mut TcpStream| {
        socket.write_all(b"GET /healthz HTTP/1.1\r\n\r\n").await.unwrap();
        let mut answer = Vec::new();
        while !answer.ends_with(b"ok\n") {
            assert!(socket.read_buf(&mut answer).await.unwrap() > 0, "it was closed");
        }
    };
    let mut idle = connect().await;
    ask(&mut idle).await;
    // The service looks at each connection after as long as it waits for a first request.
    for _ in 0..2 {
        let closed = async { connect().await.read(&mut [0]).await.unwrap() };
        assert_eq!(tokio::time::timeout(PATIENCE, closed).await, Ok(0));
    }
    ask(&mut idle).await;
}

#[tokio::test]
async fn a_sunset_is_in_each_answer_and_reaches_open_subscriptions() {
    let rig = Rig::new(3, &["blocks"]).await;
    let publisher = rig.running(&[]).await;
    publisher.logs("is live").await;
    let served = serve(&rig, &[]).await;
    let request = || served.request("/subscribe?streams=blocks&from_block=0");
    let mut browser = EventSource::of(request().header("Accept", "text/event-stream")).await;
    let mut script = EventSource::of(request()).await;
    let headers = async |path| served.request(path).send().await.unwrap().headers().clone();
    let live = headers("/subscribe?streams=blocks").await;
    assert!(!live.contains_key("deprecation") && !live.contains_key("sunset"));
    assert_eq!(live["cache-control"], "no-cache, no-transform");
    assert_eq!(live["timing-allow-origin"], "*");
    browser.up_to(3).await;
    script.up_to(3).await;

    let deprecate = ["versions", "deprecate", "0.1", "--sunset", "2031-03-31"];
    assert_eq!(rig.command(&deprecate).await.code, 0);
    let warning = browser.next_text().await.unwrap();
    assert!(
        warning.starts_with(r#"{"event":"warning","code":"deprecated""#)
            && warning.contains("2031-03-31")
    );
    for path in ["/blocks/1", "/blocks/9", "/subscribe?streams=blocks"] {
        let headers = headers(path).await;
        assert_eq!(headers["sunset"], "Mon, 31 Mar 2031 00:00:00 GMT");
        let since = headers["deprecation"].to_str().unwrap().strip_prefix('@').unwrap();
        assert!(since.parse::<u64>().unwrap() > 1_700_000_000);
    }
    // A program that knows no named events gets the warning only as a comment.
    rig.node.grow(1);
    assert_eq!(apply(Vec::new(), script.up_to(4).await), rows(&rig, "blocks", 4..=4));
}

#[tokio::test]
async fn each_subscriber_counts_in_the_list_of_versions_and_the_service_itself_does_not() {
    let rig = Rig::new(3, &["blocks"]).await;
    let _publisher = rig.running(&[]).await;
    let (served, mut open) = (serve(&rig, &[]).await, Vec::new());
    for _ in 0..10 {
        open.push(served.subscribe("streams=blocks", "").await);
    }
    rig.node.grow(1);
    open[0].up_to(4).await;
    let count = async || rig.json(&["versions", "list"]).await["versions"][0]["consumers"].take();
    until_true("ten", async || count().await == 10).await;
    drop(open);
    until_true("none", async || count().await == 0).await;
}

/// The most memory that it has had, in MiB.
#[cfg(target_os = "linux")]
fn peak_mib(served: &Served) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", served.process.id())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim().trim_end_matches(" kB").parse::<u64>().unwrap() >> 10
}

/// Subscribers of `logs` that never read, from this many addresses in turn.
#[cfg(target_os = "linux")]
async fn stall(served: &Served, count: usize, addresses: usize) -> Vec<TcpStream> {
    let mut stalled = Vec::new();
    for number in 0..count {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_recv_buffer_size(4096).unwrap();
        let mut socket = socket.connect(served.address().parse().unwrap()).await.unwrap();
        let client = format!("{FORWARDED_FOR}: 198.51.100.{}", number % addresses);
        let request = format!("GET /v0.1/subscribe?streams=logs HTTP/1.1\r\n{client}\r\n\r\n");
        socket.write_all(request.as_bytes()).await.unwrap();
        socket.read_u8().await.unwrap();
        stalled.push(socket);
    }
    stalled
}

/// A subscriber of `logs` that reads. A loaded machine may keep it from reading for a second, and the service then
/// closes its connection like the stalled ones. So it comes back with its last id, as a browser does.
#[cfg(target_os = "linux")]
struct Prompt<'a> {
    served: &'a Served,
    source: EventSource,
}

#[cfg(target_os = "linux")]
impl<'a> Prompt<'a> {
    async fn after(served: &'a Served, id: &str) -> Self {
        let request = served.request("/subscribe?streams=logs&from_block=2");
        let request = request.header(FORWARDED_FOR, "192.0.2.1").header("Last-Event-ID", id);
        Self { served, source: EventSource::of(request).await }
    }

    async fn up_to(mut self, height: u32) -> Vec<serde_json::Value> {
        let mut events = Vec::new();
        for _ in 0..5 {
            match self.source.up_to_or_end(height).await {
                Ok(last) => return [events, last].concat(),
                Err(some) => events.extend(some),
            }
            let id = self.source.last_id;
            self = Self::after(self.served, &id).await;
            self.source.last_id = id;
        }
        panic!("a client that reads has lost its connection five times");
    }
}

/// `STALLED=n` tries more clients, and `CAP_MIB=n` another cap.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn clients_that_stop_reading_large_logs_stay_within_a_total_and_hold_up_nobody() {
    let rig = Rig::new(1, &["logs"]).await;
    let _publisher = rig.running(&[]).await;
    // An allocation beyond the cap ends the process. The allocator is told to reserve little that it does not use.
    let env = [("SERVE_CLIENT_HEADER", FORWARDED_FOR), ("MIMALLOC_ARENA_RESERVE", "64MiB")];
    let capped =
        format!(r#"ulimit -d {} && exec "$0" serve"#, number_in("CAP_MIB").unwrap_or(768) << 10);
    let args = ["-c", &capped, env!("CARGO_BIN_EXE_fuelcast")];
    let served = Served::of(rig.start_program("/bin/sh".as_ref(), &args, &env)).await;
    let _stalled = stall(&served, number_in("STALLED").unwrap_or(200) as usize, 10).await;
    let other = Prompt::after(&served, "").await;

    // Each event has 4 MiB, so these are more than the service keeps in memory for all.
    rig.node.sim.with_chain(|chain| chain.grow(7, Traffic::Log(2 << 20)));
    assert!(apply(Vec::new(), other.up_to(8).await) == rows(&rig, "logs", 2..=8));
    // All have had their turn once only those that fit into the 128 MiB are left.
    let subscriptions = async || served.process.metric("serve_subscriptions", &[]).await;
    until_true("room", async || subscriptions().await < Some(34.0)).await;
    println!("its peak was {} MiB", peak_mib(&served));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn so_do_clients_that_stop_reading_small_events() {
    let rig = Rig::new(1, &["logs"]).await;
    let _publisher = rig.running(&[]).await;
    let served = serve(&rig, &[("SERVE_CLIENT_HEADER", FORWARDED_FOR)]).await;
    let _stalled = stall(&served, 300, 1).await;
    let mut other = served.subscribe("streams=logs", "").await;

    // Each event has 88 KiB, of which their one address has room for 186.
    rig.node.sim.with_chain(|chain| chain.grow(4, Traffic::Log(44 << 10)));
    assert!(apply(Vec::new(), other.up_to(5).await) == rows(&rig, "logs", 2..=5));
    let connections = async || served.process.metric("serve_connections", &[]).await;
    until_true("room", async || connections().await < Some(190.0)).await;
}
