//! Subscriptions whose corrections reach up to the last height that was delivered.

use fuelcast::records::Block;
use fuelcast::{Event, Filter, Start};
use futures::TryStreamExt;

use super::{connect, truth, up_to};
use crate::support::rig::Rig;

/// A publisher of 20 blocks, of which 5 and 12 are wrong.
async fn spoilt() -> (Rig, crate::support::process::Process) {
    let rig = Rig::new(20, &["blocks"]).await;
    let publisher = rig.running(&[]).await;
    for mut block in [5, 12].map(|height| truth::<Block>(&rig, height..=height).remove(0)) {
        block.time += 1;
        let value = serde_json::to_vec(&block).unwrap();
        rig.buckets.kv("blocks").await.put(block.height.to_string(), value.into()).await.unwrap();
    }
    (rig, publisher)
}

async fn correct(rig: &Rig) {
    rig.write_env_file("BLOCKS_REPUBLISH_COUNT=1\nBLOCKS_REPUBLISH_STRATEGY=put");
    rig.buckets.finished("blocks", 1).await;
}

#[tokio::test]
async fn all_from_the_first_corrected_height_comes_again_in_order() {
    let (rig, _publisher) = spoilt().await;
    let client = connect(&rig).await;
    let subscribe = async |start| client.subscribe(Filter::<Block>::all(), start).await.unwrap();
    let mut before = subscribe(Start::Height(2)).await;
    up_to(&mut before, 20).await;
    let saved = before.cursor().clone();
    correct(&rig).await;

    let mut rewinding = subscribe(saved.clone().into()).await.rewind();
    assert_eq!(up_to(&mut rewinding, 20).await, (truth(&rig, 5..=20), vec![(5, 20)]));
    assert_eq!(rewinding.cursor().first_height(), 2);

    // A subscription that does not rewind has begun to replay the two heights, and one that does takes over.
    let mut exact = subscribe(saved.into()).await;
    while !matches!(exact.try_next().await.unwrap().unwrap(), Event::Record(_)) {}
    let mut rewinding = subscribe(exact.cursor().clone().into()).await.rewind();
    assert_eq!(up_to(&mut rewinding, 20).await, (truth(&rig, 5..=20), vec![(5, 20)]));

    rig.node.fork(19, 3);
    assert_eq!(up_to(&mut rewinding, 21).await, (truth(&rig, 19..=21), vec![(19, 20)]));
}

#[tokio::test]
async fn tail_rewinds_from_its_cursor_file() {
    let (rig, _publisher) = spoilt().await;
    let file = rig.folder.path().join("place.json");
    let tail =
        ["tail", "blocks", "--rewind", "--to", "15", "--json", "--cursor", file.to_str().unwrap()];
    rig.command(&tail).await;
    correct(&rig).await;
    let printed = rig.command(&tail).await.stdout;
    let lines: Vec<serde_json::Value> = printed.lines().map(|it| it.parse().unwrap()).collect();
    assert!(lines[0]["event"] == "correction" && lines[0]["from"] == 5 && lines[0]["to"] == 15);
    let heights = lines.iter().filter_map(|line| line["value"]["height"].as_u64());
    assert!(heights.eq(5..=15), "{printed}");
}
