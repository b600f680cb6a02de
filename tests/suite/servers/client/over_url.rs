//! What is special to reading through a service's URL. With `OVER_URL` set, the other suites here and the mirror's read so too.

use std::time::Duration;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use fuelcast::internals::frame::{self, SentRecord};
use fuelcast::records::{Block, Output};
use fuelcast::{Client, Error, Event, Filter, Options, Start};
use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::lists::{Wallets, obeyed, outputs_of, owners};
use super::queries::{of_owners, owned, strangers, wallets};
use super::{truth, up_to};
use crate::servers::archive::Archived;
use crate::servers::serve::serve;
use crate::support::distance::Distance;
use crate::support::gateway::{Gateway, records_in_frames};
use crate::support::rig::Rig;
use crate::support::sql::Sql;
use crate::support::{http_client, until_true};

#[tokio::test]
async fn a_cursor_changes_its_way_after_any_event_and_misses_no_correction() {
    let rig = Archived::new(30, &["transactions", "inputs", "outputs"]).await;
    let (_publisher, served) = (rig.archiving().await, serve(&rig, &[]).await);
    let over_nats = Client::connect(&rig.servers[0].url()).await.unwrap();
    let over_url = Client::connect(&format!("http://{}", served.address())).await.unwrap();
    let owners = wallets(&rig);
    let (query, mut start, mut records) = (of_owners(&owners).heights(..=30), Start::First, vec![]);
    for client in [&over_nats, &over_url].into_iter().cycle() {
        let mut events = client.follow(&query, start).await.unwrap();
        let some: Vec<_> = events.by_ref().take(7).try_collect().await.unwrap();
        start = events.cursor().clone().into();
        if some.is_empty() {
            break;
        }
        let record = |event| if let Event::Record(record) = event { Some(record) } else { None };
        records.extend(some.into_iter().filter_map(record));
    }
    assert_eq!(records, owned(&rig, &owners));

    rig.write_env_file(
        "INPUTS_REPUBLISH_COUNT=1\nINPUTS_REPUBLISH_START_BLOCK=25\nINPUTS_REPUBLISH_END_BLOCK=27",
    );
    rig.buckets.finished("inputs", 1).await;
    rig.caught_up().await;
    let rest = async |client: &Client| {
        let mut events = client.follow(&query, start.clone()).await.unwrap();
        (events.by_ref().try_collect::<Vec<_>>().await.unwrap(), events.cursor().height())
    };
    let corrected = rest(&over_url).await;
    assert!(matches!(&corrected.0[0], Event::Correction(it) if (it.from, it.to) == (25, 27)));
    assert_eq!(corrected, rest(&over_nats).await);
}

#[tokio::test]
async fn a_mirror_waits_for_its_publisher_and_through_refusals_and_a_restart() {
    let rig = Rig::new(10, &["blocks", "outputs"]).await;
    let served = serve(&rig, &[]).await;
    let gateway = Gateway::before(served.address()).await;
    let refusals = || {
        let later = (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "1")]).into_response();
        [StatusCode::BAD_GATEWAY.into_response(), later].into()
    };
    gateway.script().answers = refusals();
    let sql = Sql(format!("sqlite://{}/mirror.db", rig.folder.path().display()));
    let way = [
        ("FUELCAST_URL", &*gateway.url),
        ("FUELCAST_HEADER", "X-Api-Key: the-secret"),
        ("NATS_URL", "not to be used"),
        ("STREAMS", "all"),
    ];
    let mirror = rig.start(&["mirror", &sql.0], &way);
    mirror.logs("the mirror waits, since nothing is published").await;
    let _publisher = rig.running(&[]).await;
    sql.reaches("outputs", 10).await;

    gateway.script().answers = refusals();
    served.process.kill();
    rig.node.fork(8, 6);
    rig.caught_up().await;
    let served = serve(&rig, &[]).await;
    gateway.script().upstream = served.address().into();
    for table in ["blocks", "outputs"] {
        sql.reaches(table, 13).await;
        assert!(sql.rows(table).await.into_keys().eq(rig.expected(table, 0).into_keys()));
    }
    assert!(gateway.script().requests.iter().all(|(it, _)| it["x-api-key"] == "the-secret"));
    let log = mirror.stop().await;
    assert!(log.contains("502") && log.contains("429") && !log.contains("the-secret"), "{log}");

    // The same tables go on over NATS.
    rig.node.grow(2);
    let args = ["mirror", &sql.0, "--to", "15"];
    let ended =
        rig.start_program(env!("CARGO_BIN_EXE_fuelcast").as_ref(), &args, &[]).ended().await;
    assert_eq!((ended.code, sql.rows("blocks").await.len()), (0, 16), "{}", ended.stderr);
}

#[tokio::test]
async fn a_large_filter_is_sent_once_and_a_new_block_costs_one_request() {
    let rig = Rig::new(10, &["outputs"]).await;
    let (_publisher, served) = (rig.running(&[]).await, serve(&rig, &[]).await);
    let gateway = Gateway::before(served.address()).await;
    let (client, owners) = (Client::connect(&gateway.url).await.unwrap(), wallets(&rig));
    let filter = Filter::<Output>::all().owner_in(strangers(99_998).chain(owners));
    let mut events = client.subscribe(filter, Start::First).await.unwrap();
    let mut records = up_to(&mut events, 10).await.0;
    let is_cheap = async || {
        let before = gateway.script().requests.len();
        for _ in 0..5 {
            rig.node.grow(1);
            records.extend(up_to(&mut events, rig.node.tip()).await.0);
        }
        gateway.script().requests.len() - before <= 5
    };
    until_true("five blocks for five requests", is_cheap).await;
    let mut expected = truth::<Output>(&rig, 0..=rig.node.tip());
    expected.retain(|output| owners.contains(&output.owner));
    assert_eq!(records, expected);
    assert_eq!(gateway.script().requests.iter().filter(|(_, it)| it.len() > 1_000).count(), 1);
}

#[tokio::test]
async fn a_list_is_sent_once_though_an_added_value_has_scattered_heights_read_again() {
    let rig = Archived::new(60, &["outputs"]).await;
    let (_publisher, served) = (rig.archiving().await, serve(&rig, &[]).await);
    let gateway = Gateway::before(served.address()).await;
    let [kept, .., added] = owners::<6>(&rig);
    let (wallets, file) = (Wallets::of(&rig, &[kept]), rig.folder.path().join("place.json"));
    let tail = async || {
        let args = ["--cursor", file.to_str().unwrap(), "--filter", &wallets.filter, "--to", "60"];
        let args = [&["tail", "outputs", "--json"], &args[..]].concat();
        rig.start(&args, &[("FUELCAST_URL", &gateway.url)]).ended().await.stdout
    };
    let first = tail().await;
    wallets.set(&[kept, added]);
    gateway.script().requests.clear();
    assert_eq!(obeyed(&(first + &tail().await)), outputs_of(&rig, &[(kept, 60), (added, 60)]));
    let count =
        |text: &str| gateway.script().requests.iter().filter(|it| it.1.contains(text)).count();
    assert!(count("only_heights") > 0);
    assert_eq!(count(&kept.to_string()), 1);
}

#[tokio::test]
async fn history_takes_a_sixth_of_its_json_and_a_reader_that_stalls_gives_up_its_turn() {
    let mut chain = crate::support::node::chain(1, 0);
    chain.grow(20, fuelcast::internals::Traffic::Swaps(100));
    let rig = Rig::with(vec![crate::support::nats::Nats::start().await], chain, &["logs"]).await;
    let (_publisher, served) = (rig.running(&[]).await, serve(&rig, &[]).await);
    let link = Distance::to(&served.url, Duration::ZERO).await;
    let tail = rig.start(&["tail", "logs", "--to", "20"], &[("FUELCAST_URL", &link.url)]);
    let (printed, stored) = (tail.ended().await.stdout, rig.expected("logs", 0));
    assert_eq!(printed.lines().filter(|line| !line.starts_with("--")).count(), stored.len());
    let (sent, json) = (link.take_bytes(), stored.values().map(String::len).sum::<usize>());
    assert!(6 * sent < json as u64, "{sent} bytes for {json}");

    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(4 << 10).unwrap();
    let mut socket = socket.connect(served.address().parse().unwrap()).await.unwrap();
    let body = json!({ "streams": [{ "stream": "logs" }], "heights": { "from": 0, "to": 20 } });
    let length = body.to_string().len();
    let request = format!("POST /v0.1/batches HTTP/1.0\r\nContent-Length: {length}\r\n\r\n{body}");
    socket.write_all(request.as_bytes()).await.unwrap();
    let mut answer = vec![0; 8 << 10];
    socket.read_exact(&mut answer).await.unwrap();
    served.process.metric_reaches("serve_catching_up", &[], 0.0).await;
    assert_eq!(served.process.metric("serve_subscriptions", &[]).await, Some(1.0));
    socket.read_to_end(&mut answer).await.unwrap();
    let body = &answer[memchr::memmem::find(&answer, b"\r\n\r\n").unwrap() + 4..];
    assert_eq!(records_in_frames(body).len(), stored.len());
}

fn frames(frames: &[(Value, &[&str])]) -> Response {
    let encode = |(at, (head, keys)): (usize, &(Value, &[&str]))| {
        let record = |key: &&str| {
            let (place, key) = key.split_once(' ').unwrap();
            let (place, key, value) = (place.parse().unwrap(), key.into(), "{}".into());
            SentRecord { place, is_damaged: false, key, value }
        };
        frame::encode(head, &Vec::from_iter(keys.iter().map(record)), at + 1 == frames.len())
            .unwrap()
    };
    let body: Vec<u8> = frames.iter().enumerate().flat_map(encode).collect();
    ([("content-type", frame::CONTENT_TYPE)], body).into_response()
}

#[tokio::test]
async fn what_is_no_service_or_answers_nonsense_gets_a_clear_error() {
    let rig = Rig::new(10, &["blocks"]).await;
    let (_publisher, served) = (rig.running(&[]).await, serve(&rig, &[]).await);
    let gateway = Gateway::before(served.address()).await;
    let url = gateway.url.replace("://", "://me:the-secret@");
    let connect = async |url: &str| Options::default().patience(Duration::ZERO).connect(url).await;
    let moved = (StatusCode::MOVED_PERMANENTLY, [("location", "/elsewhere")]).into_response();
    for (answer, words) in [
        ("<html>the-secret".into_response(), "not as `fuelcast serve` does"),
        ((StatusCode::UNAUTHORIZED, "the-secret").into_response(), "Check FUELCAST_HEADER"),
        (moved, "redirects to"),
    ] {
        gateway.script().answers.push_back(answer);
        let error = connect(&url).await.unwrap_err();
        let text = format!("{error} {error:?}");
        assert!(matches!(error, Error::Invalid { .. }) && text.contains(words), "{text}");
        assert!(!text.contains("the-secret"), "{text}");
    }
    let other = connect(&format!("{url}/v0.7")).await.unwrap_err().to_string();
    assert!(other.contains("gives API version 0.1"), "{other}");

    let client = connect(&url).await.unwrap();
    let stream = rig.buckets.jetstream.get_stream("KV_fuel_blocks_0_1").await.unwrap();
    let state = stream.get_last_raw_message_by_subject("fuelcast.fuel_blocks_0_1.state").await;
    let state: Value = serde_json::from_slice(&state.unwrap().payload).unwrap();
    let views = json!({ "views": [{ "state": state, "sequence": u64::MAX, "committed_at": 1 }] });
    for (head, keys, words) in [
        (json!({ "batch": 9 }), &[][..], "no batch of the heights"),
        (json!({ "batch": 3 }), &["0 4"], "not asked for"),
        (json!({ "batch": 3 }), &["1 3"], "not asked for"),
        (json!({ "batch": 3 }), &["0 3", "0 2"], "not asked for"),
        (json!({ "stop": { "failed": { "message": "\u{1b}[2J" } } }), &[], "\\u{1b}[2J"),
        (json!([]), &[], "garbled"),
    ] {
        let only_views = frames(&[(views.clone(), &[])]);
        gateway.script().answers =
            [only_views, frames(&[(views.clone(), &[]), (head, keys)])].into();
        let error = client.read(Filter::<Block>::all(), 2..=5).await.unwrap_err();
        assert!(
            matches!(&error, Error::Unavailable { reason, .. } if reason.contains(words)),
            "{error}"
        );
    }
    assert_eq!(client.read(Filter::<Block>::all(), 2..=5).await.unwrap(), truth(&rig, 2..=5));
}

#[tokio::test]
async fn the_service_keeps_the_operators_business_and_its_limits() {
    let rig = Rig::new(10, &["blocks"]).await;
    let (publisher, served) =
        (rig.running(&[]).await, serve(&rig, &[("SERVE_MAX_PER_CLIENT", "1")]).await);
    let post = async |route: &str, body: Value| {
        served.http.post(format!("{}/{route}", served.url)).json(&body).send().await.unwrap()
    };
    let entry =
        |key| json!({ "for": "entry", "stream": "blocks", "bucket": "checkpoints", "key": key });
    let filtered = |filter| json!({ "streams": [{ "stream": "blocks", "filter": filter }] });
    for (route, body) in [
        ("bookkeeping", entry("archive_owner.blocks")),
        ("bookkeeping", entry(">")),
        ("bookkeeping", json!({ "for": "control", "stream": "blocks", "name": "ids.>" })),
        ("bookkeeping", json!({ "for": "span", "stream": "blocks_0_1 x" })),
        ("batches", filtered("1 x")),
        ("batches", json!({ "streams": [{ "stream": "blocks" }], "needs": "one_key" })),
        ("batches", json!({ "streams": [{ "stream": "blocks" }], "needs": "nothing" })),
        ("batches", json!({ "streams": [] })),
    ] {
        assert_eq!(post(route, body.clone()).await.status(), 400, "{body}");
    }
    let lease = post("bookkeeping", entry("lease.blocks")).await.bytes().await.unwrap();
    let lease =
        String::from_utf8(frame::Frame::decode(&lease[4..], true).unwrap().head.into()).unwrap();
    assert!(
        lease.contains("node_tip") && !lease.contains(&format!("/{}/", publisher.id())),
        "{lease}"
    );

    // One that waits for the next block is a subscription.
    let gateway = Gateway::before(served.address()).await;
    let tail = rig.start(&["tail", "blocks"], &[("FUELCAST_URL", &gateway.url)]);
    let is_waiting = async || gateway.script().requests.iter().any(|(_, it)| it.contains("newer"));
    until_true("its wait", is_waiting).await;
    served.process.metric_reaches("serve_subscriptions", &[], 1.0).await;
    until_true("a refusal", async || post("batches", filtered("*")).await.status() == 429).await;
    tail.kill();
    served.process.metric_reaches("serve_subscriptions", &[], 0.0).await;
}

#[tokio::test]
async fn pages_and_events_are_compressed_and_no_event_is_held_back() {
    let rig = Rig::new(20, &["outputs"]).await;
    let (_publisher, served) = (rig.running(&[]).await, serve(&rig, &[]).await);
    let link = Distance::to(&served.url, Duration::ZERO).await;
    let http = http_client();
    let page =
        http.get(format!("{}/outputs", link.url)).send().await.unwrap().text().await.unwrap();
    assert!(3 * link.take_bytes() < page.len() as u64);
    assert_eq!(serde_json::from_str::<Value>(&page).unwrap(), served.ok("/outputs").await);

    let request =
        http.get(format!("{}/subscribe?streams=outputs&from_block=0&to_block=21", link.url));
    let mut events = crate::support::api::EventSource::of(request).await;
    let history = events.up_to(20).await;
    assert!(2 * link.take_bytes() < json!(history).to_string().len() as u64);
    rig.node.grow(1);
    assert_eq!(history.len() + events.up_to(21).await.len(), rig.expected("outputs", 0).len());
    assert_eq!(events.next_text().await, None);
}
