//! `HISTORY_URL`: another deployment's service, or its archive.

use axum::response::IntoResponse;
use fuelcast::internals::frame;
use serde_json::json;

use super::{Archived, PARTS};
use crate::support::api::Served;
use crate::support::gateway::{Gateway, records_in_frames};
use crate::support::http_client;
use crate::support::process::Process;
use crate::support::rig::all_streams;

/// A deployment that has the five streams of this one's chain.
struct Other {
    rig: Archived,
    service: Served,
    _publisher: Process,
}

impl Other {
    async fn of(rig: Archived) -> Self {
        let _publisher = rig.archiving().await;
        Self { service: Served::of(rig.start(&["serve"], &[])).await, rig, _publisher }
    }

    async fn beside(own: &Archived) -> Self {
        Self::of(own.beside(&PARTS).await).await
    }

    fn archive(&self) -> String {
        self.rig.variables(&[])["ARCHIVE_URL"].clone()
    }
}

#[tokio::test]
async fn a_new_deployment_on_a_pruned_node_gets_all_of_history_from_a_service_or_an_archive() {
    let other = Other::of(Archived::new(60, &PARTS).await).await;
    for place in [other.archive(), other.service.url.clone()] {
        let mut rig = other.rig.beside(&all_streams()).await;
        rig.prune_below(45);
        rig.env.push(("HISTORY_URL", place));
        let publisher = rig.archiving().await;
        rig.assert_served().await;
        for stream in &rig.streams {
            assert_eq!(rig.buckets.checkpoint(stream).await["archive"]["start"], 0);
        }
        // A backfill prefers the source to the node.
        assert_eq!(
            rig.buckets.checkpoint("outputs").await["from_history"],
            json!([{ "from": 0, "to": 50 }])
        );
        let status = rig.command(&["status", "outputs"]).await.stdout;
        assert!(status.contains("blocks 0 to 50 came from HISTORY_URL"), "{status}");
        assert!(!publisher.stop().await.contains("passed over"));
        assert_eq!(rig.verify(&["--offline"]).await.code, 0);
    }
}

#[tokio::test]
async fn a_service_sends_a_filling_deployment_its_row_groups_as_they_are_stored() {
    let other = Other::of(Archived::new(60, &PARTS).await).await;
    let gateway = Gateway::before(other.service.address()).await;
    let mut rig = other.rig.beside(&["utxos"]).await;
    rig.env.push(("HISTORY_URL", gateway.url.clone()));
    let _publisher = rig.archiving().await;
    rig.assert_served().await;

    let asked = std::mem::take(&mut gateway.script().requests).into_iter().map(|(_, body)| body);
    let is_fill = |body: &String| body.contains("receipts") && body.contains(r#""from":0"#);
    let fill = asked.filter(is_fill).min().unwrap();
    let http = http_client();
    let answer = http.post(format!("{}/v0.1/batches", gateway.url)).body(fill).send().await;
    let sent = records_in_frames(&answer.unwrap().bytes().await.unwrap());
    let packed = sent.iter().filter(|record| record.value[0] == 0).map(|record| record.place);
    assert_eq!(std::collections::BTreeSet::from_iter(packed).len(), PARTS.len());
}

#[tokio::test]
async fn sources_that_lie_or_are_away_are_named_and_the_next_is_asked() {
    let liar = Other::of(Archived::with_wrong_record("outputs").await.0).await;
    let (honest, mut rig) = (Other::beside(&liar.rig).await, liar.rig.beside(&["outputs"]).await);
    let stranger = Archived::new(1, &PARTS).await;
    stranger.node.sim.with_chain(|chain| chain.change_producer("a stranger"));
    stranger.node.fork(1, 45);
    let stranger = Other::of(stranger).await;
    // It takes connections, and answers none.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let silent_address = silent.local_addr().unwrap();
    // It answers every request with the start of a frame of 2 GiB.
    let flood = Gateway::before(honest.service.address()).await;
    let too_much = |_| ([("content-type", frame::CONTENT_TYPE)], vec![0x7f; 4]).into_response();
    flood.script().answers.extend((0..1_000).map(too_much));
    let places = [
        flood.url.clone(),
        format!("http://user:secret@{silent_address}/key"),
        stranger.archive(),
        liar.service.url.clone(),
        honest.service.url.clone(),
    ];
    rig.prune_below(25);
    rig.env.push(("HISTORY_URL", places.join(",")));
    let publisher = rig.archiving().await;
    rig.assert_served().await;
    let log = publisher.stop().await;
    for (name, why) in [
        (flood.url.clone(), &*format!("{}: it sends more at once", flood.url)),
        (format!("http://{silent_address}"), "it does not answer"),
        (stranger.archive(), "its block 29 is not the node's"),
        (format!("http://{}", liar.service.address()), "block 1 fails the check transactions_root"),
    ] {
        assert!(log.contains(&format!("the source {name} is passed over: {why}")), "{name}: {log}");
    }
    assert!(!log.contains("secret") && !log.contains("/key"), "{log}");
}

#[tokio::test]
async fn a_wrong_record_of_the_five_is_mended_from_a_source_and_never_from_itself() {
    let (mut rig, key) = Archived::with_wrong_record("outputs").await;
    let alone = rig.verify(&["outputs", "--repair"]).await;
    assert!(
        alone.code == 1 && alone.stdout.contains("at 1, this stream or another"),
        "{}",
        alone.stdout
    );
    let publisher = rig.archiving_with(&[("OUTPUTS_REPUBLISH_COUNT", "1")]).await;
    rig.buckets
        .status_says("outputs", "pending until HISTORY_URL names a place that has 0 to 24")
        .await;
    publisher.stop().await;

    let other = Other::beside(&rig).await;
    rig.env.push(("HISTORY_URL", other.service.url.clone()));
    let found = rig.verify(&["outputs", "--json"]).await;
    assert_eq!((found.code, &found.json()["streams"][0]["wrong"]["examples"]), (1, &json!([key])));
    let plan =
        rig.start(&["plan", "outputs"], &[("OUTPUTS_REPUBLISH_COUNT", "1")]).ended().await.stdout;
    let from_other = format!("blocks 0 to 24 come from http://{}", other.service.address());
    assert!(
        plan.contains(&from_other) && plan.contains("blocks 25 to 29 come from the node"),
        "{plan}"
    );

    assert_eq!(rig.verify(&["outputs", "--repair"]).await.code, 0);
    assert_eq!(
        rig.buckets.checkpoint("outputs").await["from_history"],
        json!([{ "from": 1, "to": 1 }])
    );
    let _publisher = rig.archiving().await;
    rig.assert_served().await;
}

#[tokio::test]
async fn the_deployments_own_service_is_no_source() {
    let (mut rig, _) = Archived::with_wrong_record("outputs").await;
    let service = Served::of(rig.start(&["serve"], &[])).await;
    rig.env.push(("HISTORY_URL", service.url.clone()));
    let raise = [("INPUTS_REPUBLISH_COUNT", "1"), ("INPUTS_REPUBLISH_STRATEGY", "delete")];
    let publisher = rig.run(&raise);
    publisher.logs("is passed over: it is this deployment's own service").await;
    rig.buckets.status_says("inputs", "pending until HISTORY_URL names a place that has").await;
}

#[tokio::test]
async fn a_backup_that_ends_below_the_nodes_first_block_mends_a_wrong_record() {
    let (mut rig, _) = Archived::with_wrong_record("outputs").await;
    // Its archive ends ten blocks below the tip, and the node starts five below.
    let backup = Other::beside(&rig).await;
    rig.prune_below(28);
    rig.env.push(("HISTORY_URL", backup.archive()));
    let repaired = rig.verify(&["outputs", "--repair"]).await;
    assert!(repaired.stdout.contains("repaired 1 records"), "{}", repaired.stdout);
    assert_eq!(repaired.code, 0, "{}", repaired.stdout);

    // A new deployment has no ids for the heights in between.
    let new = backup.rig.beside(&["outputs"]).await;
    new.prune_below(28);
    let publisher = new.run(&[("HISTORY_URL", &backup.archive())]);
    publisher.logs("it cannot be tied to the chain: it has the blocks 0 to 19").await;
}

#[tokio::test]
async fn a_gap_that_the_node_has_pruned_is_named_and_filled_once_a_source_has_it() {
    let mut rig = Archived::new(20, &["blocks", "logs"]).await;
    rig.archiving().await.stop().await;
    rig.node.grow(40);
    rig.prune_below(41);
    let publisher = rig.run(&[]);
    for stream in &rig.streams {
        let saved = json!([{ "from": 0, "to": 20 }, { "from": 41, "to": 59 }]);
        rig.buckets
            .checkpoint_where(stream, "with the node's blocks", |at| {
                at["archive"]["contents"]["held"] == saved
            })
            .await;
        rig.buckets
            .status_says(stream, "blocks 21 to 40 are needed, but the node starts at 41")
            .await;
    }
    publisher.stop().await;

    let other = Other::beside(&rig).await;
    rig.prune_below(59);
    rig.env.push(("HISTORY_URL", other.service.url.clone()));
    let _publisher = rig.archiving().await;
    rig.assert_served().await;
    assert_eq!(
        rig.buckets.checkpoint("logs").await["from_history"],
        json!([{ "from": 21, "to": 40 }])
    );
}

#[tokio::test]
async fn a_setting_that_names_no_source_is_refused_at_the_start() {
    let rig = Archived::new(1, &["blocks"]).await;
    let own = rig.variables(&[])["ARCHIVE_URL"].clone() + "/.";
    for (value, words) in [
        ("ftp://user:secret@127.0.0.1", "HISTORY_URL is not valid. Allowed: up to 16 places"),
        ("https://", "HISTORY_URL is not valid"),
        ("/no/such/folder", "entry 1 of HISTORY_URL is neither a folder that exists nor a URL"),
        ("http://127.0.0.1:1,user:secret@127.0.0.1", "entry 2 of HISTORY_URL is neither"),
        ("s3://bucket", "HISTORY_URL is on S3, and there are no keys"),
        (&own, "HISTORY_URL names this deployment's own archive"),
    ] {
        let ended = rig.run(&[("HISTORY_URL", value)]).ended().await;
        ended.assert_refused(&[words]);
        assert!(!ended.stderr.contains("secret@"));
    }
}
