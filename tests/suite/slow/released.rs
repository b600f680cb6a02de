//! DApps that were deployed on release 0.1.1 read today's publisher and service, as API version 0.1 promises.
//!
//! `RELEASED_DIR` names that release's folder, in which `tests/released` has been built against its clients.

use std::path::PathBuf;

use fuelcast::records::{Block, Output, OutputKind, Record, Transaction};
use serde_json::json;

use crate::servers::archive::{Archived, whole};
use crate::servers::client::truth;
use crate::servers::jobs::{raise, stall_a_put};
use crate::servers::serve::serve;
use crate::support::api::Served;
use crate::support::process::Process;
use crate::support::received::Received;
use crate::support::rig::{Rig, all_streams};
use crate::support::until;

const STREAM: &str = "outputs";
const STREAMS: [&str; 2] = [STREAM, "transactions"];

/// The Rust DApp, and the TypeScript one over NATS and over HTTP, each with these arguments.
fn dapps(rig: &Rig, service: &Served, args: &[&str]) -> Vec<Process> {
    let folder: PathBuf =
        std::env::var_os("RELEASED_DIR").expect("no RELEASED_DIR: use scripts/test --all").into();
    let typescript = |url: &str| {
        let (package, source) =
            (folder.join("clients/typescript"), include_str!("../../released/dapp.mjs"));
        rig.start_script(&package, source, &[&[url], args].concat())
    };
    vec![
        rig.start_program(&folder.join("target/debug/dapp"), args, &[]),
        typescript(&rig.servers[0].url()),
        typescript(&format!("http://{}", service.address())),
    ]
}

/// Waits until a subscriber holds exactly the chain.
async fn caught_up(subscriber: &Process, rig: &Rig) -> Received {
    let (expected, tip) = (whole(rig, STREAM), rig.node.tip());
    until("a subscriber to hold the chain", async || {
        let received = Received::of(STREAM, &subscriber.output());
        (received.progress == Some(tip) && received.equals(&expected)).then_some(received)
    })
    .await
}

/// Waits until each subscriber holds the chain, and has been corrected for these heights and no others.
async fn assert_corrected(subscribers: &[Process], rig: &Rig, heights: &[(u32, u32)]) {
    let expected: Vec<u32> = heights.iter().flat_map(|(from, to)| *from..=*to).collect();
    for subscriber in subscribers {
        let corrected = async || {
            let corrected = caught_up(subscriber, rig).await.corrected_heights();
            expected.iter().all(|height| corrected.contains(height)).then_some(corrected)
        };
        assert_eq!(until("the corrections", corrected).await, expected);
    }
}

async fn remove_a_record(rig: &Rig, height: u32) {
    let key = whole(rig, STREAM).into_keys().find(|key| key.starts_with(&format!("{height}.")));
    rig.buckets.kv(STREAM).await.delete(key.unwrap()).await.unwrap();
}

#[tokio::test]
#[ignore = "needs the released clients: scripts/test --all"]
async fn they_follow_both_strategies_a_reorg_and_a_loss() {
    let rig = Rig::new(60, &[STREAM]).await;
    let (_publisher, service) = (rig.running(&[]).await, serve(&rig, &[]).await);
    let subscribers = dapps(&rig, &service, &["outputs"]);
    assert_corrected(&subscribers, &rig, &[]).await;

    remove_a_record(&rig, 12).await;
    rig.write_env_file(&raise(1, "put", 0, 60));
    assert_corrected(&subscribers, &rig, &[(12, 12)]).await;

    rig.write_env_file(&raise(2, "delete", 20, 30));
    rig.buckets.checkpoint_where(STREAM, "republished", |at| at["republish_count"] == 2).await;
    rig.node.fork(58, 5);
    assert_corrected(&subscribers, &rig, &[(12, 12), (20, 30), (58, 60)]).await;

    rig.buckets.kv(STREAM).await.stream.purge().await.unwrap();
    assert_corrected(&subscribers, &rig, &[(0, 62)]).await;
    rig.node.grow(3);
    assert_corrected(&subscribers, &rig, &[(0, 62)]).await;
}

#[tokio::test]
#[ignore = "needs the released clients: scripts/test --all"]
async fn they_replay_only_what_changed_when_a_reorg_passes_a_put() {
    let rig = Rig::new(300, &[STREAM]).await;
    let (_publisher, service) = (rig.running(&[]).await, serve(&rig, &[]).await);
    let subscribers = dapps(&rig, &service, &["outputs"]);
    assert_corrected(&subscribers, &rig, &[]).await;
    remove_a_record(&rig, 20).await;
    remove_a_record(&rig, 150).await;
    stall_a_put(&rig, STREAM).await;
    rig.node.fork(300, 3);
    assert_corrected(&subscribers, &rig, &[(20, 20), (300, 300)]).await;
    rig.node.behave();
    assert_corrected(&subscribers, &rig, &[(20, 20), (150, 150), (300, 300)]).await;
}

#[tokio::test]
#[ignore = "needs the released clients: scripts/test --all"]
async fn they_read_the_archive_and_follow_its_corrections() {
    let rig = Archived::new(60, &STREAMS).await;
    let (_publisher, service) = (rig.archiving().await, serve(&rig, &[]).await);
    let mut subscribers = dapps(&rig, &service, &["outputs"]);
    subscribers.extend(dapps(&rig, &service, &["several"]));
    assert_corrected(&subscribers, &rig, &[]).await;

    rig.write_env_file(&raise(1, "delete", 20, 30));
    rig.carried_out(1).await;
    assert_corrected(&subscribers, &rig, &[(20, 30)]).await;

    // The fork lies below the window of ten blocks.
    rig.node.fork(40, 30);
    rig.settled().await;
    for subscriber in &subscribers {
        caught_up(subscriber, &rig).await;
    }
    let mut transactions = whole(&rig, "transactions");
    transactions.retain(|_, value| !value.contains(r#""outputs_count":0"#));
    for subscriber in &subscribers[3..] {
        assert!(Received::of("transactions", &subscriber.output()).equals(&transactions));
    }
}

#[tokio::test]
#[ignore = "needs the released clients: scripts/test --all"]
async fn their_pages_and_point_reads_span_the_window_and_the_archive() {
    let rig = Archived::new(40, &all_streams()).await;
    let (_publisher, service) = (rig.archiving().await, serve(&rig, &[]).await);
    let outputs = truth::<Output>(&rig, 0..=40);
    let coin = outputs.iter().find(|output| output.kind == OutputKind::Coin).unwrap();
    let transaction =
        truth::<Transaction>(&rig, coin.height..=coin.height).remove(coin.tx_index as usize);
    let own_outputs: Vec<_> = outputs.iter().filter(|output| output.tx_id == coin.tx_id).collect();
    let activity = service.ok(&format!("/addresses/{}/activity?limit=1000", coin.owner)).await;
    let activity = activity["items"].as_array().unwrap().iter();
    let activity: Vec<_> = activity.map(|item| item["transaction"]["tx_id"].clone()).collect();
    assert!(activity.contains(&json!(coin.tx_id)));

    for dapp in dapps(&rig, &service, &["ask", &coin.tx_id.to_string(), &coin.owner.to_string()]) {
        let ended = dapp.ended().await;
        assert_eq!(ended.code, 0, "{}", ended.stderr);
        let answers = ended.json();
        assert_eq!(
            answers["keys"],
            outputs.iter().rev().map(Record::key).collect::<serde_json::Value>()
        );
        assert_eq!(
            (&answers["tip"], &answers["block"]),
            (&json!(40), &json!(truth::<Block>(&rig, 1..=1)[0]))
        );
        assert_eq!(answers["transaction"]["transaction"], json!(transaction));
        assert_eq!(answers["transaction"]["outputs"], json!(own_outputs));
        assert_eq!(answers["activity"], json!(activity));
    }
}
