//! The same questions as requests to `fuelcast.query.…`.

use async_nats::Client;
use fuelcast::internals::Traffic;
use futures::StreamExt;
use serde_json::{Value, json};

use super::{apply, rows, serve};
use crate::support::rig::Rig;
use crate::support::{PATIENCE, until_true};

/// Waits until a publisher answers, which it may begin only after it has reached the tip.
pub async fn until_answered(client: &Client) {
    let is_answered = async || client.request("fuelcast.query.fuel_0_1", "/".into()).await.is_ok();
    until_true("an answer", is_answered).await;
}

/// The status, the number of parts, and the answer.
pub async fn ask(client: &Client, request: &str) -> (u16, usize, Value) {
    let inbox = client.new_inbox();
    let mut parts = client.subscribe(inbox.clone()).await.unwrap();
    client
        .publish_with_reply("fuelcast.query.fuel_0_1", inbox, request.to_owned().into())
        .await
        .unwrap();
    let mut json = Vec::new();
    for number in 1.. {
        let part = tokio::time::timeout(PATIENCE, parts.next()).await.unwrap().unwrap();
        let header = |name| part.headers.as_ref().unwrap().get(name).unwrap().as_str();
        json.extend_from_slice(&part.payload);
        if header("Fuelcast-Part").strip_prefix(&format!("{number}/")).unwrap()
            == number.to_string()
        {
            return (
                header("Fuelcast-Status").parse().unwrap(),
                number,
                serde_json::from_slice(&json).unwrap(),
            );
        }
    }
    unreachable!()
}

#[tokio::test]
async fn one_request_gets_what_http_gives() {
    let rig = Rig::new(10, &["blocks", "logs"]).await;
    rig.node.sim.with_chain(|chain| chain.grow(1, Traffic::Log(1 << 20)));
    let _publisher = rig.running(&[]).await;
    let served = serve(&rig, &[]).await;
    for (path, parts) in [
        ("/blocks?order=desc&limit=3", 1),
        ("/blocks/12", 1),
        ("/blocks?limit=x", 1),
        ("/logs?from_block=11", 3),
    ] {
        let (status, answer) = served.get(path).await;
        assert!(ask(&rig.buckets.client, path).await == (status, parts, answer), "{path}");
    }
    assert_eq!(ask(&rig.buckets.client, "/v0.1/blocks/1\n").await.0, 200);

    let key = "$KV.fuel_blocks_0_1.1";
    rig.buckets
        .client
        .publish_with_reply("fuelcast.query.fuel_0_1", key, "/blocks/2".into())
        .await
        .unwrap();
    ask(&rig.buckets.client, "/blocks/2").await;
    rig.assert_exact().await;
}

#[tokio::test]
async fn a_subscription_is_a_request_for_each_batch_which_any_copy_answers() {
    let rig = Rig::new(20, &["outputs"]).await;
    let _publisher = rig.running(&[("ARCHIVE_SERVE", "false")]).await;
    let copies = [serve(&rig, &[]).await, serve(&rig, &[]).await];
    let (mut held, mut cursor) = (Vec::new(), String::new());
    loop {
        let request =
            format!("/subscribe?streams=outputs&from_block=0&to_block=40&cursor={cursor}");
        let (_, _, batch) = ask(&rig.buckets.client, &request).await;
        let events = batch["events"].as_array().unwrap();
        let tip = rig.node.tip();
        if tip < 40 && events.last() == Some(&json!({ "event": "progress", "height": tip })) {
            rig.node.fork(tip, 2);
        }
        (held, cursor) = (apply(held, events.clone()), batch["cursor"].as_str().unwrap().into());
        if batch["ended"] == true {
            break;
        }
    }
    assert!(held == rows(&rig, "outputs", 0..=40));
    for copy in copies {
        assert!(copy.process.metric("serve_requests_total", &[r#"over="nats""#]).await > Some(0.0));
    }
}

#[tokio::test]
async fn a_request_that_skips_expired_heights_is_told_so_once() {
    let rig = Rig::new(20, &["blocks"]).await;
    let _publisher = rig.running(&[("RETENTION_BLOCKS", "5")]).await;
    until_answered(&rig.buckets.client).await;
    let request = "/subscribe?streams=blocks&from_block=0&skip_expired=true";
    let (_, _, first) = ask(&rig.buckets.client, request).await;
    let warning = &first["events"][0];
    assert_eq!((&warning["event"], &warning["code"]), (&json!("warning"), &json!("expired")));

    let again = format!("{request}&cursor={}", first["cursor"].as_str().unwrap());
    let (_, _, second) = ask(&rig.buckets.client, &again).await;
    assert_eq!(second["events"][0]["value"]["height"], 16, "{second}");
}
