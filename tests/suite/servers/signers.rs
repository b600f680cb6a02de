//! Who may sign a block, with `BLOCK_SIGNERS` and without it.

use fuelcast::internals::{SimChain, Traffic};
use fuelcast::records::Id;
use serde_json::{Value, json};

use super::archive::Archived;
use super::checks::offline;
use crate::support::process::Process;
use crate::support::rig::Rig;

const ANY: [(&str, &str); 1] = [("BLOCK_SIGNERS", "any")];

/// Gives a block the signature of the one before it.
fn forge(rig: &Rig, height: u32) {
    rig.node.sim.with_chain(|chain| {
        let block = |height| chain.block_json(height).parse::<Value>().unwrap();
        let mut blocks: Vec<Value> = (height..=chain.tip()).map(block).collect();
        blocks[0]["consensus"] = block(height - 1)["consensus"].take();
        chain.play(&blocks.iter().map(|block| format!("{block}\n")).collect::<String>()).unwrap();
    });
}

/// Adds blocks that a new key signs, and returns its address.
fn change_key(rig: &Rig, name: &str, blocks: u32) -> Id {
    rig.node.sim.with_chain(|chain| {
        let address = chain.change_producer(name);
        chain.grow(blocks, Traffic::Transfers(0));
        address
    })
}

/// Waits until the stream stands before `height`, and sends its operator to `BLOCK_SIGNERS`.
async fn assert_refused(publisher: Process, rig: &Rig, height: u32) {
    let (stream, refusal) = (rig.streams[0], format!("block {height} fails the check signer"));
    publisher.logs(&refusal).await;
    rig.buckets.status_says(stream, &refusal).await;
    let log = publisher.stop().await;
    assert!(log.contains("set BLOCK_SIGNERS") && !log.contains("BLOCK_CHECKS"), "{log}");
    let published = rig.buckets.checkpoint(stream).await["block_number"].as_u64();
    assert!(published < Some(height.into()));
}

#[tokio::test]
async fn a_block_with_anothers_signature_is_refused_though_it_is_the_first_to_be_seen() {
    let rig = Rig::new(20, &["blocks"]).await;
    forge(&rig, 15);
    assert_refused(rig.run(&[("START_BLOCK", "15")]), &rig, 15).await;
    let stored = rig.buckets.json("checkpoints", "signers").await.unwrap();
    assert_eq!(stored, json!({ "signers": [{ "address": SimChain::producer(), "from": 0 }] }));
}

#[tokio::test]
async fn the_first_signer_outlives_a_restart_until_the_operator_names_a_new_one() {
    // No record of this stream names a producer, so only the stored key can tell.
    let rig = Rig::new(5, &["outputs"]).await;
    rig.running(&[]).await.stop().await;
    let (old, new) = (SimChain::producer(), change_key(&rig, "new", 3));
    assert_refused(rig.run(&[]), &rig, 6).await;

    rig.run(&[("BLOCK_SIGNERS", "0x12")]).ended().await.assert_refused(&["ADDRESS@HEIGHT"]);
    let publisher = rig.running(&[("BLOCK_SIGNERS", &format!("{old},{new}@6"))]).await;
    assert_eq!(change_key(&rig, "producer", 1), old);
    assert_refused(publisher, &rig, 9).await;
    rig.running(&[("BLOCK_SIGNERS", &format!("{old},{new}@6,{old}@6"))]).await.stop().await;
}

#[tokio::test]
async fn a_deployment_keeps_the_signers_that_it_has_published_but_not_an_invented_one() {
    let rig = Archived::new(20, &["blocks"]).await;
    let (second, third) = (change_key(&rig, "second", 19), change_key(&rig, "third", 6));
    forge(&rig, 12);
    rig.archiving_with(&ANY).await.stop().await;
    let assert_only_12_fails = async || {
        let (code, found) = offline(&rig, &["blocks"], &[]).await;
        let failed = &found["hashes"]["failed"]["signer"]["ranges"];
        assert_eq!((code, failed), (1, &json!([{ "from": 12, "to": 12 }])));
    };
    assert_only_12_fails().await;

    rig.node.grow(1);
    let publisher = rig.running(&[]).await;
    let signers = [(SimChain::producer(), 0), (second, 21), (third, 40)];
    let signers = signers.map(|(address, from)| json!({ "address": address, "from": from }));
    assert_eq!(
        rig.buckets.json("checkpoints", "signers").await.unwrap()["signers"],
        json!(signers)
    );
    change_key(&rig, "second", 1);
    assert_refused(publisher, &rig, 47).await;
    assert_only_12_fails().await;
}
