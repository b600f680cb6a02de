//! A version from syncing to retired.

use fuelcast::records::Block;
use fuelcast::{ApiVersion, Error, Filter, Options, Start, VersionStatus};
use futures::StreamExt;
use serde_json::{Value, json};

use super::releases::{Breaking, Release};
use crate::servers::client::{connect, truth, up_to};
use crate::support::node::Fault;
use crate::support::rig::Rig;
use crate::support::until;

async fn newest_live(rig: &Rig) -> Result<String, Error> {
    let client = Options::default().newest_live_version().connect(&rig.servers[0].url()).await?;
    Ok(client.api_version().to_string())
}

async fn listed(rig: &Rig, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
    until(what, async || {
        Some(rig.json(&["versions", "list"]).await["versions"].take()).filter(&holds)
    })
    .await
}

#[tokio::test]
async fn the_whole_upgrade_leaves_an_old_subscriber_undisturbed_until_the_end() {
    let mut rig = Rig::new(30, &["blocks", "outputs"]).await;
    let old = rig.running(&[("ALLOW_REPUBLISHING", "false")]).await;
    rig.buckets.version_becomes("0_1", "live").await;
    let mut blocks =
        connect(&rig).await.subscribe(Filter::<Block>::all(), Start::First).await.unwrap();
    assert_eq!(up_to(&mut blocks, 30).await, (truth(&rig, 0..=30), vec![]));

    let copied = rig.command(&["versions", "copy", "0.1", "0.2"]).await;
    assert!(
        copied.code == 0 && copied.stdout.trim_end().ends_with("API_VERSION=0.2 fuelcast verify"),
        "{}{}",
        copied.stdout,
        copied.stderr
    );
    rig.node.grow(5);
    rig.caught_up().await;
    let versions = listed(&rig, "one subscriber", |versions| versions[0]["consumers"] == 1).await;
    let records = 36 + rig.expected("outputs", 0).len();
    assert_eq!((&versions[0]["records"], &versions[0]["lag_blocks"]), (&json!(records), &json!(0)));
    assert_eq!(
        (&versions[1]["status"], &versions[1]["lag_blocks"], &versions[1]["consumers"]),
        (&json!("syncing"), &json!(5), &json!(0))
    );
    assert!(versions[0]["bytes"].as_u64() > versions[1]["bytes"].as_u64());
    assert_eq!(newest_live(&rig).await.unwrap(), "0.1");

    let (new, pages_before) = ([("API_VERSION", "0.2")], rig.node.asked().len());
    let early = rig.start(&["get", "blocks", "3"], &new).ended().await;
    assert!(
        early.code == 0
            && early.stderr.contains("0.2 is still syncing")
            && early.stderr.contains("0.1 (live)"),
        "{}",
        early.stderr
    );
    let _new = rig.run(&new);
    rig.buckets.version_becomes("0_2", "live").await;
    assert!(
        rig.node.asked()[pages_before..]
            .iter()
            .all(|asked| asked.page.is_none_or(|(from, _)| from > 30))
    );
    assert_eq!(rig.start(&["verify"], &new).ended().await.code, 0);
    assert_eq!(newest_live(&rig).await.unwrap(), "0.2");

    let retire = ["versions", "retire", "0.1", "--yes"];
    rig.command(&retire).await.assert_refused(&["has no sunset", "a publisher holds it"]);
    rig.json(&[
        "versions",
        "deprecate",
        "0.1",
        "--sunset",
        "2999-01-01",
        "--note",
        "move to 0.2\u{1b}[31m",
    ])
    .await;
    let warned = rig.command(&["get", "blocks", "3"]).await;
    assert!(
        warned.code == 0
            && warned.stderr.contains(
                "retired from 2999-01-01 (move to 0.2\\u{1b}[31m). Other versions: 0.2 (live)"
            ),
        "{}",
        warned.stderr
    );
    assert_eq!(connect(&rig).await.versions().await.unwrap()[0].status, VersionStatus::Deprecated);
    rig.node.grow(5);
    assert_eq!(up_to(&mut blocks, 40).await, (truth(&rig, 31..=40), vec![]));

    old.stop().await;
    rig.command(&retire).await.assert_refused(&["its sunset is 2999-01-01"]);
    assert_eq!(
        rig.json(&["versions", "deprecate", "0.1", "--sunset", "2020-01-01"]).await["note"],
        "move to 0.2\u{1b}[31m"
    );
    rig.command(&retire[..3]).await.assert_refused(&["consumers connected: 1", "--yes"]);
    let mut others = rig.buckets.nats_streams().await;
    others.retain(|name| !name.ends_with("_0_1"));
    assert_eq!(rig.json(&retire).await["deleted"].as_array().unwrap().len(), 5);

    let ended = blocks.next().await.unwrap().unwrap_err();
    assert!(
        matches!(ended, Error::Retired { .. }) && ended.to_string().contains("0.2 (live)"),
        "{ended}"
    );
    assert!(blocks.next().await.is_none());
    rig.command(&["tail", "blocks"]).await.assert_refused(&["0.1 is retired", "0.2 (live)"]);
    rig.command(&["run"]).await.assert_refused(&["0.1 is retired"]);
    assert_eq!(rig.buckets.nats_streams().await, others);
    rig.buckets.suffix = "0_2";
    rig.assert_exact().await;
}

#[tokio::test]
async fn a_version_is_live_only_once_every_stream_has_reached_the_tip() {
    let rig = Rig::new(40, &["blocks"]).await;
    rig.node.misbehave(|asked| {
        asked.page.is_some_and(|(from, _)| from >= 20).then_some(Fault::Status(500, ""))
    });
    let behind = rig.run(&[("STREAMS", "logs")]);
    rig.buckets.checkpoint_where("logs", "half way", |at| at["block_number"] == 19).await;
    behind.stop().await;
    rig.node.behave();
    let blocks = rig.running(&[]).await;
    blocks.logs("API version 0.1 is syncing").await;
    let error = newest_live(&rig).await.unwrap_err();
    assert!(
        matches!(error, Error::NoLiveVersion { .. }) && error.to_string().contains("0.1 (syncing)"),
        "{error}"
    );

    let _logs = rig.run(&[("STREAMS", "logs")]);
    rig.buckets.version_becomes("0_1", "live").await;
}

#[tokio::test]
async fn the_newest_live_version_is_one_that_the_client_can_read() {
    let rig = Rig::new(3, &["blocks"]).await;
    let _readable = [rig.run(&[("API_VERSION", "0.9")]), rig.run(&[("API_VERSION", "0.10")])];
    let _breaking = Release::start::<Breaking>(&rig, &[("API_VERSION", "1.0")]).await;
    for suffix in ["0_9", "0_10", "1_0"] {
        rig.buckets.version_becomes(suffix, "live").await;
    }
    assert_eq!(newest_live(&rig).await.unwrap(), "0.10");
    let absent = Options::default()
        .api_version(ApiVersion::CURRENT)
        .connect(&rig.servers[0].url())
        .await
        .unwrap();
    assert!(
        absent
            .block(1)
            .await
            .unwrap_err()
            .to_string()
            .contains("0.9 (live), 0.10 (live), 1.0 (live)")
    );

    assert_eq!(rig.json(&["versions", "list"]).await["warning"], Value::Null);
    let crowded = rig.start(&["versions", "list"], &[("MAX_VERSIONS", "2")]).ended().await;
    assert!(
        crowded.code == 0
            && crowded.stderr.contains("3 API versions hold data, and MAX_VERSIONS is 2"),
        "{}",
        crowded.stderr
    );
}

#[tokio::test]
async fn consumers_are_counted_while_they_are_connected() {
    let rig = Rig::new(200, &["blocks"]).await;
    let _publisher = rig.running(&[]).await;
    let watcher = rig.buckets.kv("blocks").await.watch_all().await.unwrap();
    let tail = rig.start(&["tail", "blocks", "--from", "0"], &[]);
    listed(&rig, "both", |versions| versions[0]["consumers"] == 2).await;
    tail.kill();
    listed(&rig, "the watcher alone", |versions| versions[0]["consumers"] == 1).await;
    drop(watcher);
}

#[tokio::test]
async fn a_forced_retirement_stops_the_publisher_and_spares_a_deployment_with_a_longer_prefix() {
    let rig = Rig::new(3, &["blocks"]).await;
    let (publisher, neighbour) =
        (rig.running(&[]).await, rig.run(&[("BUCKET_PREFIX", "fuel_test")]));
    neighbour.logs("API version 0.1 is live").await;
    let mut kept = rig.buckets.nats_streams().await;
    kept.retain(|name| name.contains("fuel_test") || name == "KV_fuel_versions");

    rig.command(&["versions", "retire", "0.7", "--yes", "--force"])
        .await
        .assert_refused(&["no API version 0.7", "0.1"]);
    rig.json(&["versions", "retire", "0.1", "--yes", "--force"]).await;
    publisher.ended().await.assert_refused(&["0.1 is retired"]);
    rig.command(&["versions", "deprecate", "0.1", "--sunset", "2999-01-01"])
        .await
        .assert_refused(&["retired already"]);
    assert_eq!(rig.buckets.nats_streams().await, kept);
}
