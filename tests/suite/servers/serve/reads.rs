//! Pages and single records.

use fuelcast::internals::Traffic;
use fuelcast::records::Id;
use serde_json::{Value, json};

use super::{all_pages, rows, serve};
use crate::servers::archive::Archived;
use crate::servers::client::queries::wallets;
use crate::servers::client::{connect, withdraw};
use crate::support::nats::Nats;
use crate::support::node::chain;
use crate::support::rig::Rig;
use crate::support::until_true;

#[tokio::test]
async fn every_route_answers_from_both_tiers() {
    let rig = Archived::new(40, &["blocks", "transactions", "inputs", "outputs", "receipts"]).await;
    let _publisher = rig.archiving_with(&[("ARCHIVE_SERVE", "false")]).await;
    let (served, [one, other]) = (serve(&rig, &[]).await, wallets(&rig));

    let mut owned = rows(&rig, "outputs", 0..=40);
    owned.retain(|row| [json!(one), json!(other)].contains(&row["value"]["owner"]));
    assert_eq!(
        all_pages(&served, &format!("/outputs?owner={one},{other}&limit=7"), "records").await,
        owned
    );
    owned.reverse();
    let newest_first = format!("/outputs?owner={one}&owner={other}&limit=7&order=desc");
    assert_eq!(all_pages(&served, &newest_first, "records").await, owned);

    let strangers = (0..9_998_u32).map(|number| format!("{number:064x}"));
    let owners: Vec<String> = strangers
        .map(|id| id.replacen('0', "7", 1))
        .chain([one, other].map(|id| id.to_string()))
        .collect();
    let form = format!("order=desc&limit=1000&owner={}", owners.join("%2C"));
    let posted =
        served.http.post(format!("{}/outputs", served.url)).body(form).send().await.unwrap();
    assert_eq!(posted.json::<Value>().await.unwrap()["records"], json!(owned));

    let joined =
        served.ok("/records?streams=outputs,blocks&from_block=3&to_block=3&limit=1000").await;
    let streams: Vec<&Value> =
        joined["records"].as_array().unwrap().iter().map(|row| &row["stream"]).collect();
    assert_eq!(
        json!(streams),
        json!([vec!["outputs"; rows(&rig, "outputs", 3..=3).len()], vec!["blocks"]].concat())
    );

    for height in [1, 40] {
        assert_eq!(
            served.ok(&format!("/blocks/{height}")).await,
            rows(&rig, "blocks", height..=height)[0]["value"]
        );
        let id = rows(&rig, "transactions", height..=height)[0]["value"]["tx_id"]
            .as_str()
            .unwrap()
            .to_owned();
        assert_eq!(
            served.ok(&format!("/transactions/{id}")).await,
            rig.json(&["get", "transactions", &id]).await
        );
    }

    let activity = connect(&rig).await.activity_page(one, .., 1_000, None).await.unwrap().records;
    let expected = activity.iter().map(|item| {
        let changes = item
            .changes
            .iter()
            .map(|it| json!({ "asset_id": it.asset_id, "amount": it.amount.to_string() }));
        json!({ "transaction": item.transaction, "changes": changes.collect::<Vec<_>>() })
    });
    let items = all_pages(&served, &format!("/addresses/{one}/activity?limit=4"), "items").await;
    assert!(items.len() > 4 && items.into_iter().eq(expected));
    served.process.stop().await;
}

#[tokio::test]
async fn none_gone_and_not_now_are_told_apart() {
    let rig = Rig::new(30, &["blocks", "transactions"]).await;
    let _publisher = rig.running(&[("START_BLOCK", "5")]).await;
    let (served, unknown) = (serve(&rig, &[]).await, Id([7; 32]));
    let held = json!({ "from": 5, "to": 30 });
    let none = served.ok(&format!("/transactions?tx_id={unknown}")).await;
    assert_eq!(none, json!({ "records": [], "next": null, "searched": held, "corrected": [] }));
    for (path, status, code, field, value) in [
        ("/blocks/31", 404, "not_found", "searched", held.clone()),
        (&format!("/transactions/{unknown}"), 404, "not_found", "searched", held),
        ("/blocks/4", 410, "expired", "first_block", json!(5)),
        ("/blocks?from_block=4", 410, "expired", "first_block", json!(5)),
        ("/subscribe?streams=blocks&from_block=4", 410, "expired", "first_block", json!(5)),
        ("/subscribe?streams=blocks&to_block=4", 410, "expired", "first_block", json!(5)),
        ("/logs", 404, "not_published", "searched", Value::Null),
        ("/subscribe?streams=logs", 404, "not_published", "searched", Value::Null),
        ("/nothing", 404, "not_found", "searched", Value::Null),
        ("/blocks?page=x", 400, "bad_request", "searched", Value::Null),
    ] {
        let (found, problem) = served.get(path).await;
        assert_eq!(
            (found, &problem["code"], &problem[field]),
            (status, &json!(code), &value),
            "{path}"
        );
    }
    let mut all = served.subscribe("streams=blocks&from_block=first", "").await;
    assert_eq!(all.up_to(30).await.len(), 26);
    withdraw(&rig, "blocks", 10, 19).await;
    let refused = served.request("/blocks/12").send().await.unwrap();
    assert_eq!(
        (refused.status().as_u16(), refused.headers()["retry-after"].to_str().unwrap()),
        (503, "5")
    );
    assert_eq!(refused.json::<Value>().await.unwrap()["code"], "republishing");
    let labels = [r#"route="block""#, r#"status="503""#];
    assert_eq!(served.process.metric("serve_requests_total", &labels).await, Some(1.0));
}

#[tokio::test]
async fn a_rare_address_costs_what_it_has_and_stays_right_when_sequences_are_used_again() {
    let mut trades = chain(1, 1);
    trades.grow(30, Traffic::Trades(100));
    let mut rig = Rig::with(vec![Nats::start().await], trades, &["outputs"]).await;
    let publisher = rig.running(&[]).await;
    let served = serve(&rig, &[]).await;
    let last_change = |rig: &Rig| {
        let all = rows(rig, "outputs", 0..=rig.node.tip());
        let owner =
            all.iter().rfind(|row| row["value"]["kind"] == "change").unwrap()["value"]["owner"]
                .clone();
        let path = format!("/outputs?limit=1000&owner={}", owner.as_str().unwrap());
        (
            path,
            json!(all.into_iter().filter(|row| row["value"]["owner"] == owner).collect::<Vec<_>>()),
        )
    };
    let (path, expected) = last_change(&rig);
    let mut replies = rig.buckets.client.subscribe("$JS.API.CONSUMER.CREATE.>").await.unwrap();
    until_true("a page that reads no range of keys", async || {
        assert_eq!(served.ok(&path).await["records"], expected);
        rig.buckets.last_sequence("outputs").await;
        let mut has_read = false;
        while futures::FutureExt::now_or_never(futures::StreamExt::next(&mut replies)).is_some() {
            has_read = true;
        }
        !has_read
    })
    .await;

    publisher.stop().await;
    rig.nats().lose_everything().await;
    rig.node.sim.with_chain(|chain| {
        chain.cut_from(2);
        chain.grow(25, Traffic::Trades(90));
    });
    let _publisher = rig.running(&[]).await;
    let (path, expected) = last_change(&rig);
    until_true("an answer", async || served.get(&path).await.0 == 200).await;
    assert_eq!(served.ok(&path).await["records"], expected);
}

#[tokio::test]
async fn a_service_is_ready_only_once_a_wallets_page_needs_no_scan_of_the_window() {
    let mut trades = chain(1, 1);
    trades.grow(30, Traffic::Trades(100));
    let streams = ["transactions", "inputs", "outputs"];
    let rig = Rig::with(vec![Nats::start().await], trades, &streams).await;
    let _publisher = rig.running(&[]).await;
    let change = rows(&rig, "outputs", 0..=rig.node.tip()).into_iter();
    let change = change.rev().find(|row| row["value"]["kind"] == "change").unwrap();
    let owner = change["value"]["owner"].as_str().unwrap();
    let served = serve(&rig, &[]).await;

    let mut scans = rig.buckets.client.subscribe("$JS.API.CONSUMER.CREATE.>").await.unwrap();
    rig.buckets.last_sequence("outputs").await;
    let page = served.ok(&format!("/addresses/{owner}/activity?limit=1000")).await;
    assert_eq!(page["items"][0]["transaction"]["tx_id"], change["value"]["tx_id"]);
    rig.buckets.last_sequence("outputs").await;
    assert!(futures::FutureExt::now_or_never(futures::StreamExt::next(&mut scans)).is_none());
}

#[tokio::test]
async fn only_the_origins_that_are_set_may_read() {
    let rig = Rig::new(1, &["blocks"]).await;
    for (setting, allowed) in [
        ("", Some("*")),
        ("https://Dapp.example:443/, http://localhost:5173", Some("https://dapp.example")),
        ("none", None),
    ] {
        let served = serve(&rig, &[("SERVE_CORS_ORIGINS", setting)]).await;
        let preflight =
            served.http.request(reqwest::Method::OPTIONS, format!("{}/subscribe", served.url));
        for request in
            [served.request("/blocks/x"), preflight.header("Access-Control-Request-Method", "GET")]
        {
            let response = request.header("Origin", "https://dapp.example").send().await.unwrap();
            assert_eq!(
                response
                    .headers()
                    .get("access-control-allow-origin")
                    .map(|it| it.to_str().unwrap()),
                allowed
            );
        }
    }
    let refused = rig.start(&["serve"], &[("SERVE_CORS_ORIGINS", "dapp.example")]).ended().await;
    refused.assert_refused(&["SERVE_CORS_ORIGINS", "https://dapp.example"]);
}
