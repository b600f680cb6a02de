//! The client's point reads.

use fuelcast::records::*;
use fuelcast::{Error, Filter, HeightRange};

use super::{connect, truth, withdraw};
use crate::support::rig::{Rig, all_streams};
use crate::support::services::is_over_url;

#[tokio::test]
async fn a_block_a_transaction_with_its_parts_and_an_addresses_activity() {
    let rig = Rig::new(30, &all_streams()).await;
    let _publisher = rig.running(&[("START_BLOCK", "1")]).await;
    let client = connect(&rig).await;
    assert_eq!(client.block(7).await.unwrap(), truth(&rig, 7..=7).pop());
    assert_eq!(client.block(31).await.unwrap(), None);
    assert!(matches!(client.block(0).await, Err(Error::BelowFirstBlock { first_block: 1, .. })));
    assert!(matches!(client.get::<Block>("*").await, Err(Error::Invalid { .. })));

    for tx in truth::<Transaction>(&rig, 1..=1) {
        let found = client.transaction(tx.tx_id).await.unwrap().unwrap();
        assert!(
            truth::<Input>(&rig, 1..=1)
                .iter()
                .filter(|part| part.tx_id == tx.tx_id)
                .eq(&found.inputs)
        );
        assert!(
            truth::<Output>(&rig, 1..=1)
                .iter()
                .filter(|part| part.tx_id == tx.tx_id)
                .eq(&found.outputs)
        );
        assert!(
            truth::<Receipt>(&rig, 1..=1)
                .iter()
                .filter(|part| part.tx_id == tx.tx_id)
                .eq(&found.receipts)
        );
        assert_eq!(found.transaction, tx);
    }
    assert_eq!(client.transaction(Id([1; 32])).await.unwrap(), None);

    let address = truth::<Input>(&rig, 1..=1)[0].owner;
    let touching = |heights| {
        truth::<Identifier>(&rig, heights)
            .into_iter()
            .filter(|identifier| identifier.id == address)
            .collect::<Vec<_>>()
    };
    assert!(touching(2..=19).len() > 1);
    assert_eq!(client.activity(address, ..).await.unwrap(), touching(1..=30));
    assert_eq!(client.activity(address, 2..20).await.unwrap(), touching(2..=19));
    assert_eq!(client.activity(address, 40..).await.unwrap(), []);
}

#[tokio::test]
async fn a_withdrawn_range_is_refused_and_the_rest_is_answered() {
    let rig = Rig::new(30, &["transactions"]).await;
    let _publisher = rig.running(&[]).await;
    let client = connect(&rig).await;
    let mint_at = |height| truth::<Transaction>(&rig, height..=height).pop().unwrap();
    let with_parts = truth::<Transaction>(&rig, 1..=1).remove(0);
    assert!(matches!(client.transaction(with_parts.tx_id).await, Err(Error::NotPublished { .. })));
    withdraw(&rig, "transactions", 10, 15).await;

    let refusals = [
        client.get::<Transaction>(&mint_at(12).key()).await.map(drop),
        client.transaction(mint_at(12).tx_id).await.map(drop),
        client.read(Filter::<Transaction>::all(), 5..=10).await.map(drop),
    ];
    for refusal in refusals {
        assert!(
            matches!(
                refusal,
                Err(Error::Republishing { heights: HeightRange { from: 10, to: 15 }, .. })
            ),
            "{refusal:?}"
        );
    }
    assert_eq!(
        client.transaction(mint_at(16).tx_id).await.unwrap().unwrap().transaction,
        mint_at(16)
    );
    assert_eq!(client.read(Filter::<Transaction>::all(), ..10).await.unwrap(), truth(&rig, 0..=9));
}

#[tokio::test]
async fn a_transaction_in_the_window_is_found_while_nobody_answers_for_the_archive() {
    let rig = crate::servers::archive::Archived::new(
        40,
        &["transactions", "inputs", "outputs", "receipts"],
    )
    .await;
    let _publisher = rig.archiving_with(&[("ARCHIVE_SERVE", "false")]).await;
    let client = connect(&rig).await;
    let [old, new] = [3, 40].map(|height| truth::<Transaction>(&rig, height..=height).remove(0));
    assert_eq!(client.transaction(new.tx_id).await.unwrap().unwrap().transaction, new);
    assert!(matches!(client.transaction(old.tx_id).await, Err(Error::Unavailable { .. })));

    // A subscriber that waits for it says so once, and not at each of its tries.
    let mut tries = rig.buckets.client.subscribe("fuelcast.archive.*").await.unwrap();
    let tail = rig.start(&["tail", "outputs", "--from", "0"], &[]);
    let refusal = r#"{"error":{"code":"unavailable","message":"the store is away"}}"#;
    for _ in 0..4 {
        let reply = futures::StreamExt::next(&mut tries).await.unwrap().reply.unwrap();
        rig.buckets.client.publish(reply, refusal.into()).await.unwrap();
    }
    // A service keeps the store's words to itself.
    let words = if is_over_url() { "the archive does not answer" } else { "the store is away" };
    assert_eq!(tail.log().matches(words).count(), 1, "{}", tail.log());
}
