//! Server-sent events.

use std::collections::BTreeMap;

use fuelcast::internals::Traffic;
use futures::future::join_all;
use futures::{FutureExt, StreamExt};
use serde_json::Value;

use super::{apply, rows, serve};
use crate::servers::archive::Archived;
use crate::servers::client::queries::wallets;
use crate::support::api::EventSource;
use crate::support::nats::free_port;
use crate::support::process::Process;
use crate::support::rig::Rig;
use crate::support::until_true;

#[tokio::test]
async fn events_are_the_lines_of_tail_and_end_with_to_block() {
    let rig = Archived::new(40, &["transactions", "inputs", "outputs"]).await;
    let _publisher = rig.archiving().await;
    let (served, [owner, _]) = (serve(&rig, &[]).await, wallets(&rig));
    let filter = format!("outputs.owner={owner}");
    let query = format!("streams=inputs,outputs&{filter}&with_transactions=true&to_block=38");
    let (mut source, mut lines) = (served.subscribe(&query, "").await, Vec::new());
    while let Some(line) = source.next_text().await {
        lines.push(line);
    }
    let tail = [
        "tail",
        "inputs,outputs",
        "--filter",
        &filter,
        "--with-transactions",
        "--to",
        "38",
        "--json",
    ];
    let printed = rig.command(&tail).await.stdout;
    let is_record = |line: &&str| line.starts_with(r#"{"event":"record","stream":"#);
    assert!(lines.len() > 100 && lines.last().map(|line| &**line) == printed.lines().last());
    assert!(
        lines.iter().map(|line| &**line).filter(is_record).eq(printed.lines().filter(is_record))
    );
    let again = served.request(&format!("/subscribe?{query}&cursor={}", source.last_id));
    assert_eq!(again.send().await.unwrap().status(), 204);
}

#[tokio::test]
async fn subscribers_stay_right_through_forks_jobs_strangers_and_a_restore() {
    let mut rig = Rig::new(20, &["outputs"]).await;
    let publisher = rig.running(&[]).await;
    let served = serve(&rig, &[]).await;
    let mut all = Vec::new();
    for kind in ["", "change"] {
        let filter = if kind.is_empty() { "" } else { "&kind=change" };
        all.push((
            kind,
            served.subscribe(&format!("streams=outputs&from_block=0{filter}"), "").await,
            Vec::new(),
        ));
    }
    let mut check = async |rig: &Rig| {
        rig.node.grow(3);
        for (kind, source, held) in &mut all {
            *held = apply(std::mem::take(held), source.up_to(rig.node.tip()).await);
            let mut expected = rows(rig, "outputs", 0..=rig.node.tip());
            expected.retain(|row| kind.is_empty() || row["value"]["kind"] == *kind);
            assert!(*held == expected, "{kind} at {}", rig.node.tip());
        }
    };
    check(&rig).await;
    check(&rig).await;
    rig.node.fork(25, 2);
    check(&rig).await;
    for (count, strategy) in [(1, "put"), (2, "delete")] {
        let tip = rig.node.tip();
        rig.plant("outputs", [tip - 3, tip - 2, tip - 1]).await;
        let jobs = rig.buckets.changelog("outputs").await.len() as u64;
        rig.write_env_file(&format!(
            "OUTPUTS_REPUBLISH_COUNT={count}\nOUTPUTS_REPUBLISH_STRATEGY={strategy}"
        ));
        rig.buckets.finished("outputs", jobs + 1).await;
        rig.buckets
            .checkpoint_where("outputs", "raised", |at| at["republish_count"] == count)
            .await;
        check(&rig).await;
    }

    let backup = rig.nats().back_up(&["KV_fuel_outputs_0_1", "KV_fuel_checkpoints_0_1"]).await;
    let backed_up = rig.node.tip();
    check(&rig).await;
    publisher.stop().await;
    rig.nats().restore(&backup).await;
    rig.node.fork(backed_up + 1, 3);
    let _publisher = rig.running(&[]).await;
    check(&rig).await;
}

#[tokio::test]
async fn at_the_tip_many_subscribers_ask_no_more_of_nats_than_one() {
    let rig = Rig::new(5, &["inputs", "outputs"]).await;
    let _publisher = rig.running(&[]).await;
    // From now on, a client of its own reads the changelog for every block.
    rig.write_env_file("ALL_REPUBLISH_COUNT=1");
    join_all(rig.streams.iter().map(|stream| rig.buckets.finished(stream, 1))).await;
    let served = serve(&rig, &[("NATS_INBOX_PREFIX", "_SERVE")]).await;
    let mut requests = rig.buckets.client.subscribe("$JS.API.>").await.unwrap();
    let mut count_requests = || {
        let next = || tokio::task::unconstrained(requests.next()).now_or_never().flatten();
        let replies = std::iter::from_fn(next).filter_map(|request| request.reply);
        replies.filter(|reply| reply.starts_with("_SERVE")).count()
    };
    let open = |_| served.subscribe("streams=inputs,outputs&kind=coin", "");
    // A request that waits too long behind its client's others is refused.
    let mut all: Vec<EventSource> =
        futures::stream::iter(0..200).map(open).buffered(8).collect().await;
    let mut deliver = async |blocks| {
        for _ in 0..blocks {
            rig.node.grow(1);
            let events = join_all(all.iter_mut().map(|source| source.up_to(rig.node.tip()))).await;
            assert!(events.iter().all(|own| *own == events[0]));
        }
    };
    deliver(2).await;
    assert!(count_requests() >= 200);
    deliver(10).await;
    // One request of each subscriber for each block would make 2,000.
    let count = count_requests();
    assert!(count < 1_000, "{count}");
    assert!(
        rig.buckets.kv("outputs").await.stream.get_info().await.unwrap().state.consumer_count < 10
    );
}

#[tokio::test]
async fn subscribers_that_do_not_read_hold_up_nobody_and_lose_nothing() {
    let rig = Rig::new(1, &["logs"]).await;
    rig.node.sim.with_chain(|chain| chain.grow(60, Traffic::Log(100 << 10)));
    let _publisher = rig.running(&[]).await;
    let served = serve(&rig, &[]).await;
    let open = |_| served.subscribe("streams=logs&from_block=0", "");
    // More than may read history at once.
    let mut stalled = join_all((0..34).map(open)).await;
    let expected = rows(&rig, "logs", 0..=61);
    assert!(apply(Vec::new(), open(0).await.up_to(61).await) == expected);
    served.process.metric_reaches("serve_catching_up", &[], 0.0).await;
    served.process.metric_reaches("serve_subscriptions", &[], 34.0).await;
    assert!(apply(Vec::new(), stalled[0].up_to(61).await) == expected);
    drop(stalled);
    served.process.metric_reaches("serve_subscriptions", &[], 0.0).await;
    // As it would be if they all asked NATS for a large batch at once.
    assert!(!served.process.stop().await.contains("connection to NATS is lost"));
}

#[tokio::test]
async fn a_subscriber_that_comes_back_while_nats_is_away_is_told_to_try_again() {
    let mut rig = Rig::new(3, &["blocks"]).await;
    let _publisher = rig.running(&[]).await;
    let served = serve(&rig, &[]).await;
    let mut first = served.subscribe("streams=blocks&from_block=0", "").await;
    first.up_to(3).await;
    rig.nats().stop();
    until_true("not ready", async || served.process.get("/readyz").await.0 == 503).await;
    assert_eq!(served.get("/blocks/1").await.1["code"], "unavailable");
    let mut resumed = served.subscribe("streams=blocks", &first.last_id).await;
    assert!(
        resumed
            .next_text()
            .await
            .unwrap()
            .starts_with(r#"{"event":"problem","code":"unavailable""#)
    );
    assert_eq!(resumed.next_text().await, None);
    rig.nats().resume().await;
    rig.node.grow(1);
    assert_eq!(apply(Vec::new(), first.up_to(4).await), rows(&rig, "blocks", 4..=4));
}

#[tokio::test]
async fn a_break_after_any_event_repeats_and_loses_nothing() {
    let rig = Rig::new(4, &["inputs", "outputs"]).await;
    let _publisher = rig.running(&[]).await;
    let (served, query) = (serve(&rig, &[]).await, "streams=inputs,outputs");
    let mut id = served.subscribe(query, "").await.first_id().await;
    rig.node.grow(3);
    rig.caught_up().await;
    let (expected, mut events) = (served.subscribe(query, &id).await.up_to(7).await, Vec::new());
    assert!(expected.len() > 10 && expected[0]["value"]["height"] == 5);
    while events.len() < expected.len() {
        let mut source = served.subscribe(query, &id).await;
        let event: Value = serde_json::from_str(&source.next_text().await.unwrap()).unwrap();
        events.extend(Some(event).filter(|event| event["event"] != "progress"));
        id = source.last_id;
    }
    assert_eq!(events, expected);
}

#[tokio::test]
async fn scattered_corrections_with_a_long_reason_each_have_a_short_id_that_resumes() {
    let rig = Rig::new(200, &["blocks"]).await;
    let _publisher = rig.running(&[]).await;
    let (served, kv) = (serve(&rig, &[]).await, rig.buckets.kv("blocks").await);
    for height in (1..200).step_by(2) {
        kv.put(height.to_string(), "{}".into()).await.unwrap();
    }
    let mut source = served.subscribe("streams=blocks&from_block=0", "").await;
    let (mut held, reason) = (apply(Vec::new(), source.up_to(200).await), "why ".repeat(200));
    rig.write_env_file(&format!(
        "BLOCKS_REPUBLISH_COUNT=1\nBLOCKS_REPUBLISH_STRATEGY=put\nBLOCKS_REPUBLISH_REASON={reason}"
    ));
    rig.buckets.finished("blocks", 1).await;

    for (count, height) in (1..200).step_by(2).enumerate() {
        if count % 33 < 2 {
            source = served.subscribe("streams=blocks", &source.last_id).await;
        }
        let event: Value = serde_json::from_str(&source.next_text().await.unwrap()).unwrap();
        assert!(event["from"] == height && source.last_id.len() < 4_000, "{event}");
        held = apply(held, vec![event]);
    }
    assert!(source.last_id.starts_with("z."));
    let rest = served.subscribe("streams=blocks", &source.last_id).await.up_to(200).await;
    assert!(rest.iter().all(|event| event["event"] == "record"));
    assert_eq!(apply(held, rest), rows(&rig, "blocks", 0..=200));
}

#[tokio::test]
#[ignore = "needs Python: scripts/test --all"]
async fn the_python_example_keeps_right_totals() {
    let rig = Archived::new(40, &["outputs"]).await;
    let _publisher = rig.archiving().await;
    let address = format!("127.0.0.1:{}", free_port());
    let served = serve(&rig, &[("SERVE_ADDR", &address)]).await;
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/python/totals.py");
    let python = std::env::var("API_PYTHON").unwrap();
    let example = Process::of(python.as_ref(), &[script, &served.url], &[]);
    let check = async || {
        rig.node.grow(2);
        let (tip, mut totals) = (rig.node.tip(), BTreeMap::<String, u128>::new());
        let is_payment = |row: &&serde_json::Value| {
            let (kind, amount) = (&row["value"]["kind"], &row["value"]["amount"]);
            (kind == "coin" || kind == "variable") && amount != "0"
        };
        for row in rows(&rig, "outputs", 0..=tip).iter().filter(is_payment) {
            let [asset, amount] =
                ["asset_id", "amount"].map(|name| row["value"][name].as_str().unwrap());
            *totals.entry(asset.into()).or_default() += amount.parse::<u128>().unwrap();
        }
        let printed = async || {
            example
                .output()
                .lines()
                .find_map(|line| Some(line.strip_prefix(&format!("{tip} "))?.to_owned()))
        };
        let printed = crate::support::until("the totals", printed).await;
        assert_eq!(serde_json::from_str::<BTreeMap<String, u128>>(&printed).unwrap(), totals);
    };
    check().await;
    rig.node.fork(39, 4);
    check().await;
    rig.write_env_file("OUTPUTS_REPUBLISH_COUNT=1");
    rig.carried_out(1).await;
    check().await;
    served.process.kill();
    rig.node.fork(45, 3);
    let _served = serve(&rig, &[("SERVE_ADDR", &address)]).await;
    check().await;
}

#[tokio::test]
async fn a_cursor_can_be_had_before_the_first_event() {
    let rig = Rig::new(10, &["outputs"]).await;
    let _publisher = rig.running(&[]).await;
    let served = serve(&rig, &[]).await;
    let beginning = served.ok("/cursor?streams=outputs").await;
    rig.node.grow(3);
    rig.caught_up().await;
    let mut source =
        served.subscribe("streams=outputs", beginning["cursor"].as_str().unwrap()).await;
    assert!(apply(Vec::new(), source.up_to(13).await) == rows(&rig, "outputs", 11..=13));
}
