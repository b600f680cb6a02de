//! Pages of a query's answer, and an address's activity.

use std::collections::BTreeMap;

use fuelcast::records::*;
use fuelcast::{Client, Error, Filter, Order, Query};

use super::queries::{of_owners, owned, wallets};
use super::{connect, truth, withdraw};
use crate::servers::archive::Archived;
use crate::support::rig::Rig;
use crate::support::until;

/// Calls `between` after each page.
async fn all_pages(
    client: &Client,
    first: Query,
    limit: usize,
    mut between: impl AsyncFnMut(),
) -> Vec<AnyRecord> {
    let (mut query, mut records) = (Some(first.clone().limit(limit)), Vec::new());
    while let Some(asked) = query {
        let page = until("a page", async || client.page(&asked).await.ok()).await;
        assert!(page.records.len() <= limit);
        records.extend(page.records);
        query = page.next.map(|next| asked.page(next));
        between().await;
    }
    records
}

#[tokio::test]
async fn pages_of_any_size_add_up_in_both_orders_across_both_tiers() {
    let rig = Archived::new(30, &["transactions", "inputs", "outputs"]).await;
    let _publisher = rig.archiving().await;
    let (client, owners) = (connect(&rig).await, wallets(&rig));
    let mut expected = owned(&rig, &owners);
    for order in [Order::OldestFirst, Order::NewestFirst] {
        for limit in [5, 1_000] {
            assert_eq!(
                all_pages(&client, of_owners(&owners).order(order), limit, async || {}).await,
                expected,
                "{order:?} {limit}"
            );
        }
        expected.reverse();
    }
    let none = client
        .page(&of_owners(&[Id([7; 32])]).heights(5..).order(Order::NewestFirst))
        .await
        .unwrap();
    assert_eq!(
        (none.records, none.next, none.searched.map(|heights| (heights.from, heights.to))),
        (vec![], None, Some((5, 30)))
    );
}

#[tokio::test]
async fn neither_the_window_nor_a_republish_shifts_the_pages() {
    let rig = Archived::new(40, &["outputs"]).await;
    let _publisher = rig.archiving().await;
    let (client, mut count) = (connect(&rig).await, 0);
    for order in [Order::OldestFirst, Order::NewestFirst] {
        let tip = rig.node.tip();
        let mut expected: Vec<_> =
            truth::<Output>(&rig, tip - 20..=tip).into_iter().map(AnyRecord::Output).collect();
        if order == Order::NewestFirst {
            expected.reverse();
        }
        let disturb = async || {
            count += 1;
            rig.node.grow(6);
            rig.write_env_file(&format!("OUTPUTS_REPUBLISH_COUNT={count}"));
            rig.carried_out(count).await;
        };
        let query =
            Query::new().stream(Filter::<Output>::all()).heights(tip - 20..=tip).order(order);
        assert_eq!(all_pages(&client, query, expected.len() / 3, disturb).await, expected);
    }
}

#[tokio::test]
async fn a_page_names_what_has_changed_of_earlier_ones_and_refuses_what_it_cannot_answer() {
    let rig = Rig::new(30, &["blocks"]).await;
    let _publisher = rig.running(&[]).await;
    let client = connect(&rig).await;
    let query = Query::new().stream(Filter::<Block>::all()).order(Order::NewestFirst).limit(5);
    let next = client.page(&query).await.unwrap().next.unwrap();
    rig.node.fork(29, 3);
    rig.caught_up().await;
    let second = client.page(&query.clone().page(&next)).await.unwrap();
    assert_eq!(
        second.records,
        truth::<Block>(&rig, 21..=25).into_iter().rev().map(AnyRecord::Block).collect::<Vec<_>>()
    );
    assert_eq!(
        second.corrected.iter().map(|wrong| (wrong.from, wrong.to)).collect::<Vec<_>>(),
        [(29, 30)]
    );

    for (query, words) in [
        (query.clone().order(Order::OldestFirst).page(&next), "other streams, filters or order"),
        (query.clone().page(&next[1..]), "not the `next`"),
        (query.clone().limit(1_001), "Allowed: 1 to 1000"),
    ] {
        assert!(client.page(&query).await.unwrap_err().to_string().contains(words), "{words}");
    }
    withdraw(&rig, "blocks", 10, 19).await;
    assert_eq!(client.page(&query).await.unwrap().records.len(), 5);
    assert!(matches!(client.page(&query.limit(20)).await, Err(Error::Republishing { .. })));
}

#[tokio::test]
async fn a_page_whose_heights_have_expired_since_the_last_fails_in_both_orders() {
    let rig = Rig::new(12, &["blocks"]).await;
    let _publisher = rig.running(&[("RETENTION_BLOCKS", "15")]).await;
    let (client, mut seconds) = (connect(&rig).await, Vec::new());
    for order in [Order::OldestFirst, Order::NewestFirst] {
        let query = Query::new().stream(Filter::<Block>::all()).order(order).limit(2);
        seconds.push(query.clone().page(client.page(&query).await.unwrap().next.unwrap()));
    }
    rig.node.grow(22);
    rig.buckets.checkpoint_where("blocks", "expired", |at| at["first_block"] == 20).await;
    for second in seconds {
        assert!(matches!(client.page(&second).await, Err(Error::BelowFirstBlock { .. })));
    }
}

#[tokio::test]
async fn an_addresss_activity_has_its_net_changes_newest_first() {
    let rig = Archived::new(60, &["transactions", "inputs", "outputs"]).await;
    let _publisher = rig.archiving().await;
    let client = connect(&rig).await;
    let mint = truth::<Transaction>(&rig, 1..=1).pop().unwrap();
    let utxos = truth::<Utxo>(&rig, 0..=60);
    let owner = utxos.iter().find(|utxo| utxo.kind == UtxoKind::Message).unwrap().owner;
    // The `utxos` stream says the same by another way.
    let mut expected = BTreeMap::<(u32, u32), BTreeMap<Id, i128>>::new();
    for utxo in utxos.iter().filter(|utxo| utxo.owner == owner) {
        let changes = expected.entry((utxo.height, utxo.tx_index)).or_default();
        let sign = if utxo.event == UtxoEvent::Spent { -1 } else { 1 };
        *changes.entry(utxo.asset_id.or(mint.asset_id).unwrap()).or_default() +=
            sign * i128::from(utxo.amount.unwrap().0);
    }
    let (mut found, mut next) = (Vec::new(), None::<String>);
    while found.is_empty() || next.is_some() {
        let page = client.activity_page(owner, .., 3, next.as_deref()).await.unwrap();
        assert!(page.records.len() == 3 || page.next.is_none());
        next = page.next;
        found.extend(page.records.into_iter().map(|item| {
            let changes = item.changes.iter().map(|change| (change.asset_id, change.amount));
            (
                (item.transaction.height, item.transaction.tx_index),
                changes.collect::<BTreeMap<_, _>>(),
            )
        }));
    }
    assert_eq!(found, expected.into_iter().rev().collect::<Vec<_>>());
}

#[tokio::test]
async fn a_spent_message_counts_in_the_base_asset_whatever_else_its_block_mints() {
    let rig = Rig::new(1, &["transactions", "inputs", "outputs"]).await;
    let publisher = rig.running(&[]).await;
    until("the base asset", async || rig.buckets.json("checkpoints", "base_asset").await).await;
    publisher.stop().await;
    let (client, utxos) = (connect(&rig).await, truth::<Utxo>(&rig, 1..=1));
    let owner = utxos.iter().find(|utxo| utxo.kind == UtxoKind::Message).unwrap().owner;
    let activity =
        async || client.activity_page(owner, .., 100, None).await.map(|page| page.records);
    let right = activity().await.unwrap();

    // As under a publisher of release 0.1.1.
    let checkpoints = rig.buckets.kv("checkpoints").await;
    let stored = checkpoints.get("base_asset").await.unwrap().unwrap();
    checkpoints.delete("base_asset").await.unwrap();
    assert_eq!(activity().await.unwrap(), right);

    // No executor makes such a block yet, so a mint of another asset is put before the block's own.
    let mut mint = truth::<Transaction>(&rig, 1..=1).pop().unwrap();
    (mint.tx_index, mint.asset_id) = (0, Some(Id([7; 32])));
    let value = serde_json::to_vec(&mint).unwrap().into();
    rig.buckets.kv("transactions").await.put(mint.key(), value).await.unwrap();
    assert!(activity().await.unwrap_err().to_string().contains("mints several assets"));
    checkpoints.put("base_asset", stored).await.unwrap();
    assert_eq!(activity().await.unwrap(), right);
}

#[tokio::test]
async fn a_value_that_is_no_record_is_named_and_paging_goes_past_it() {
    let rig = Rig::new(9, &["blocks"]).await;
    let _publisher = rig.running(&[]).await;
    rig.buckets.kv("blocks").await.put("4", "no JSON".into()).await.unwrap();
    let (client, query) = (connect(&rig).await, Query::new().stream(Filter::<Block>::all()));
    let mut expected: Vec<_> = truth(&rig, 0..=9).into_iter().map(AnyRecord::Block).collect();
    expected.remove(4);
    assert_eq!(client.page(&query).await.unwrap().unreadable, ["4"]);
    assert_eq!(all_pages(&client, query, 1, async || {}).await, expected);

    let served = crate::servers::serve::serve(&rig, &[]).await;
    let page = served.ok("/blocks?from_block=3&limit=3").await;
    let keys: Vec<_> = page["records"].as_array().unwrap().iter().map(|row| &row["key"]).collect();
    assert_eq!(
        serde_json::json!([keys, page["unreadable"]]),
        serde_json::json!([["3", "5"], ["4"]])
    );
    let next = served.ok(&format!("/blocks?page={}", page["next"].as_str().unwrap())).await;
    assert!(next["records"][0]["key"] == "6" && next.get("unreadable").is_none());
}
