//! Tables that exist go on under a wider filter and a newer API version.

use fuelcast::records::{Block, Output};

use super::{Engine, mirror};
use crate::servers::client::{truth, withdraw};
use crate::servers::versions::releases::{Breaking, Release, Second};
use crate::support::rig::Rig;
use crate::support::until_true;

const NEW: [(&str, &str); 1] = [("API_VERSION", "0.2")];

pub async fn a_wider_filter_is_filled_in_through_a_kill_and_a_reorg(engine: Engine) {
    let rig = Rig::new(40, &["outputs", "transactions"]).await;
    let _publisher = rig.running(&[]).await;
    let narrow = ["outputs", "--with-transactions", "--filter", "kind=coin", "--from", "5"];
    let sql = engine.mirrored("widened", &rig, &narrow).await;
    let wide = ["outputs", "--with-transactions", "--filter", "kind=coin,change", "--from", "2"];

    withdraw(&rig, "outputs", 20, 24).await;
    let filling = rig.start(&[&["mirror", &sql.0], &wide[..]].concat(), &[]);
    sql.reaches("outputs", 19).await;
    filling.kill();
    rig.node.behave();
    rig.node.fork(35, 8);
    rig.assert_exact().await;
    rig.json(&[&["mirror", &sql.0, "--to", "42"], &wide[..]].concat()).await;
    let fresh = engine.mirrored("fresh", &rig, &wide).await;
    for table in ["outputs", "transactions"] {
        assert!(sql.rows(table).await == fresh.rows(table).await, "{table}");
    }

    // The values that another token had so far cannot be listed, so their rows could not be corrected.
    let narrower = [&narrow[..4], &["--filter", "index=0", "--from", "2"]].concat();
    let args = [&["mirror", &sql.0, "--to", "42"], &narrower[..]].concat();
    rig.command(&args).await.assert_refused(&["leave some of that out", "--prune"]);
    rig.json(&[&args[..], &["--prune"]].concat()).await;
    let fresh = engine.mirrored("pruned", &rig, &narrower).await;
    for table in ["outputs", "transactions"] {
        assert!(sql.rows(table).await == fresh.rows(table).await, "{table}");
    }
}

pub async fn a_start_that_was_beyond_the_tip_can_be_lowered(engine: Engine) {
    let rig = Rig::new(10, &["blocks"]).await;
    let (_publisher, sql) = (rig.running(&[]).await, engine.database("lowered").await);
    let mistaken = rig.start(&["mirror", &sql.0, "--from", "100000"], &[]);
    until_true("the table", async || sql.try_query("SELECT key FROM blocks").await.is_ok()).await;
    mistaken.stop().await;
    let _following = rig.start(&["mirror", &sql.0, "--from", "0"], &[]);
    sql.reaches("blocks", 10).await;
    rig.node.fork(9, 3);
    sql.becomes("blocks", &engine.mirrored("fresh", &rig, &[]).await).await;
}

pub async fn tables_move_to_a_newer_api_version_with_their_rows(engine: Engine) {
    let mut rig = Rig::new(10, &["blocks"]).await;
    Release::publish::<Block>(&rig, 0).await;
    let sql = engine.mirrored("moved", &rig, &[]).await;
    // The older version never sees the fork.
    rig.node.fork(9, 3);
    rig.buckets.suffix = "0_2";
    let _release = Release::start::<Second>(&rig, &NEW).await;
    rig.caught_up().await;
    is_live(&rig, "0.2").await;
    rig.env.push(("API_VERSION", "0.2".into()));
    rig.json(&["mirror", &sql.0, "--to", "11"]).await;
    sql.becomes("blocks", &engine.mirrored("fresh", &rig, &[]).await).await;

    assert_eq!(rig.start(&["versions", "copy", "0.2", "0.4"], &[]).ended().await.code, 0);
    let _breaking = Release::start::<Breaking>(&rig, &[("API_VERSION", "0.3")]).await;
    is_live(&rig, "0.3").await;
    for (version, words) in
        [("0.1", "API version 0.2"), ("0.3", "cannot move to 0.3"), ("0.4", "still syncing")]
    {
        rig.start(&["mirror", &sql.0], &[("API_VERSION", version)])
            .ended()
            .await
            .assert_refused(&[words]);
    }
}

pub async fn a_move_reads_again_only_what_the_newer_version_has_corrected(engine: Engine) {
    let mut rig = Rig::new(30, &["outputs"]).await;
    let publisher = rig.running(&[]).await;
    let planted = rig.plant("outputs", [3, 3, 3]).await;
    let sql = engine.mirrored("moved", &rig, &[]).await;
    publisher.stop().await;
    rig.json(&["versions", "copy", "0.1", "0.2"]).await;
    rig.buckets.suffix = "0_2";
    rig.env.push(("API_VERSION", "0.2".into()));
    let _publisher = rig.running(&[]).await;
    is_live(&rig, "0.2").await;
    assert_eq!(rig.verify(&["--repair"]).await.code, 0);

    let height = crate::support::buckets::height(&planted.missing);
    let written = &rig.json(&["mirror", &sql.0, "--to", "30"]).await["tables"][0]["rows_written"];
    assert_eq!(written, truth::<Output>(&rig, height..=height).len());
    let _following = mirror(&rig, &sql);
    rig.node.grow(2);
    sql.becomes("outputs", &engine.mirrored("fresh", &rig, &[]).await).await;
}

async fn is_live(rig: &Rig, version: &str) {
    let client = crate::servers::client::connect(rig).await;
    until_true("a live version", async || {
        let all = client.versions().await.unwrap();
        all.iter().any(|it| {
            it.version.to_string() == version && it.status == fuelcast::VersionStatus::Live
        })
    })
    .await;
}
