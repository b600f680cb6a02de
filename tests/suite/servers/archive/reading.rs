//! A DApp reaches archived heights with nothing but NATS.

use fuelcast::internals::Traffic;
use fuelcast::records::{Block, Identifier, IdentifierKind, Log, Output, Transaction};
use fuelcast::{Event, Filter, Start};
use futures::StreamExt;

use super::Archived;
use crate::servers::client::{connect, truth, up_to};
use crate::support::api::Served;
use crate::support::rig::all_streams;

const ONLY_NATS: [(&str, &str); 2] = [("ARCHIVE_URL", ""), ("FUEL_NODE_URL", "")];

#[tokio::test]
async fn a_slow_reader_that_the_window_passes_gets_each_record_once() {
    let rig = Archived::new(60, &["outputs"]).await;
    let _publisher = rig.archiving().await;
    let (client, mut start, mut received) = (connect(&rig).await, Start::First, Vec::new());
    while rig.node.tip() < 200 {
        let mut events = client.subscribe(Filter::<Output>::all(), start).await.unwrap();
        for _ in 0..3 {
            let mut next = events
                .by_ref()
                .filter(|event| std::future::ready(!matches!(event, Ok(Event::Progress(_)))))
                .take(40);
            rig.node.grow(15);
            while let Some(event) = next.next().await {
                let Event::Record(output) = event.unwrap() else { panic!("a correction") };
                received.push(output);
            }
        }
        start = serde_json::from_str::<fuelcast::Cursor>(
            &serde_json::to_string(events.cursor()).unwrap(),
        )
        .unwrap()
        .into();
    }
    let mut events = client.subscribe(Filter::<Output>::all(), start).await.unwrap();
    let (rest, corrections) = up_to(&mut events, rig.node.tip()).await;
    assert_eq!(([received, rest].concat(), corrections), (truth(&rig, 0..=rig.node.tip()), vec![]));
}

#[tokio::test]
async fn point_reads_filters_and_commands_span_both_tiers() {
    let rig = Archived::new(80, &all_streams()).await;
    let _publisher = rig.archiving().await;
    let client = connect(&rig).await;
    assert_eq!(client.block(3).await.unwrap(), truth::<Block>(&rig, 3..=3).pop());
    assert_eq!(client.get::<Output>("3.9.nothing").await.unwrap(), None);

    let transaction = truth::<Transaction>(&rig, 1..=1).remove(1);
    let parts = client.transaction(transaction.tx_id).await.unwrap().unwrap();
    assert_eq!((parts.receipts.len(), &parts.transaction), (11, &transaction));
    let owner = parts.outputs[0].owner;
    let mut touching = truth::<Identifier>(&rig, 0..=80);
    touching.retain(|touched| (touched.kind, touched.id) == (IdentifierKind::Address, owner));
    assert_eq!(client.activity(owner, ..).await.unwrap(), touching);
    assert_eq!(client.status("blocks").await.unwrap().first_block, 0);

    let got = rig.start(&["get", "blocks", "3"], &ONLY_NATS).ended().await;
    assert_eq!(got.json()["height"], 3);
    let database = format!("sqlite://{}", rig.folder.path().join("fuel.db").display());
    assert_eq!(
        rig.start(&["mirror", &database, "outputs", "--to", "80"], &ONLY_NATS).ended().await.code,
        0
    );
    assert_eq!(
        crate::support::sql::Sql(database).rows("outputs").await.len(),
        truth::<Output>(&rig, 0..=80).len()
    );
    let verified = rig.start(&["verify"], &ONLY_NATS[..1]).ended().await;
    assert_eq!(verified.code, 0, "{}", verified.stdout);
}

#[tokio::test]
async fn stateless_processes_take_the_service_over() {
    let rig = Archived::new(40, &["blocks"]).await;
    let publisher = rig.archiving_with(&[("ARCHIVE_SERVE", "false")]).await;
    rig.command(&["get", "blocks", "3"])
        .await
        .assert_refused(&["nobody answers for the archive", "fuelcast serve"]);
    let subscriber =
        rig.start(&["tail", "blocks", "--json", "--from", "0", "--to", "40"], &ONLY_NATS);
    subscriber.logs("the subscription waits").await;
    publisher.stop().await;

    let servers = [(); 2].map(|()| rig.start(&["serve"], &ONLY_NATS[1..]));
    assert_eq!(subscriber.ended().await.stdout.matches(r#""event":"record""#).count(), 41);
    let [first, second] = servers;
    let (first, _second) = (Served::of(first).await, Served::of(second).await);
    first.process.stop().await;
    rig.assert_served().await;
}

#[tokio::test]
async fn a_record_larger_than_many_messages_comes_whole() {
    let rig = Archived::new(1, &["logs"]).await;
    rig.node.sim.with_chain(|chain| chain.grow(1, Traffic::Log(5 << 20)));
    rig.node.grow(30);
    let _publisher = rig.archiving().await;
    assert!(
        connect(&rig).await.read(Filter::<Log>::all(), 1..=3).await.unwrap()
            == truth::<Log>(&rig, 1..=3)
    );
}

#[tokio::test]
async fn a_bad_request_gets_an_error_and_no_answer_is_stored_as_a_key() {
    let rig = Archived::new(30, &["blocks"]).await;
    let _publisher = rig.archiving().await;
    let (nats, subject) = (&rig.buckets.client, "fuelcast.archive.fuel_blocks_0_1");
    let request = r#"{"from":0,"to":3,"filter":"*"}"#;
    nats.publish_with_reply(subject, "$KV.fuel_blocks_0_1.29", request.into()).await.unwrap();
    for (request, expected) in [
        ("junk", "a request is JSON"),
        (r#"{"from":9,"to":3,"filter":"*"}"#, "not_held"),
        (r#"{"from":4294967295,"to":4294967295,"filter":""}"#, "not_held"),
        (
            r#"{"from":0,"to":4294967295,"filter":">..","offset":18446744073709551615}"#,
            "\"size\":0",
        ),
    ] {
        let answer = nats.request(subject, request.into()).await.unwrap().payload;
        assert!(String::from_utf8_lossy(&answer).contains(expected), "{request}: {answer:?}");
    }
    rig.assert_exact().await;
}
