//! What a mirror refuses, it leaves as it was.

use fuelcast::internals::{EXCHANGE, SimChain, Traffic};

use super::{Engine, mirror};
use crate::servers::events::{ABI, exchange};
use crate::support::nats::Nats;
use crate::support::rig::Rig;

pub async fn another_source_request_or_mirror_changes_nothing(engine: Engine) {
    let rig = Rig::new(10, &["blocks", "outputs"]).await;
    let _publisher = rig.running(&[]).await;
    let sql = engine.mirrored("kept", &rig, &["outputs", "--from", "3"]).await;
    let standing = async || {
        (sql.rows("outputs").await, sql.query("SELECT cursor FROM fuelcast_positions").await)
    };
    let before = standing().await;

    let mut chain = SimChain::new(1_234, 1);
    chain.grow(10, Traffic::Mixed);
    let other = Rig::with(vec![Nats::start().await], chain, &["blocks"]).await;
    let _other_publisher = other.running(&[]).await;
    mirror(&other, &sql).ended().await.assert_refused(&["hold chain 7357", "are chain 1234"]);
    rig.command(&["mirror", &sql.0, "--filter", "outputs.kind=coin"])
        .await
        .assert_refused(&["has the filter"]);
    rig.command(&["mirror", &sql.0, "--filter", "kind=coin"])
        .await
        .assert_refused(&["blocks cannot be filtered"]);
    rig.command(&["mirror", &sql.0, "logs"])
        .await
        .assert_refused(&["nothing is published in fuel_logs_0_1"]);
    assert!(standing().await == before && sql.try_query("SELECT key FROM blocks").await.is_err());

    let first = mirror(&rig, &sql);
    sql.reaches("blocks", 10).await;
    mirror(&rig, &sql).ended().await.assert_refused(&["another mirror"]);
    rig.node.grow(1);
    sql.reaches("outputs", 11).await;
    first.stop().await;

    sql.query("ALTER TABLE outputs DROP COLUMN state_root").await;
    mirror(&rig, &sql)
        .ended()
        .await
        .assert_refused(&["lost its column state_root", "drop the table"]);
    sql.query("DROP TABLE outputs").await;
    let ended = rig.json(&["mirror", &sql.0, "--to", "11"]).await;
    assert_eq!(ended["tables"][0]["rows_written"], 0);
    assert_eq!(ended["tables"][1]["rows_written"], rig.expected("outputs", 0).len());

    sql.query("UPDATE fuelcast_positions SET format = 3").await;
    mirror(&rig, &sql).ended().await.assert_refused(&["a newer fuelcast"]);
}

pub async fn a_database_that_cannot_be_used_is_left_as_it_was(engine: Engine) {
    let rig = Rig::new(3, &["blocks", "outputs"]).await;
    let (_publisher, sql) = (rig.running(&[]).await, engine.database("theirs").await);
    sql.query("CREATE TABLE outputs AS SELECT 'theirs' AS name").await;
    mirror(&rig, &sql).ended().await.assert_refused(&["table outputs that fuelcast did not make"]);
    assert_eq!(sql.query("SELECT name FROM outputs").await, ["theirs"]);
    assert!(sql.try_query("SELECT key FROM blocks").await.is_err());

    let refused = async |url: &str, words: &str| {
        let ended = rig.command(&["mirror", url]).await;
        ended.assert_refused(&[words]);
        assert!(!ended.stderr.contains("secret"), "{}", ended.stderr);
    };
    let swapped =
        rig.command(&["mirror", "outputs", "postgres://fuel:secret@127.0.0.1/fuel"]).await;
    swapped.assert_refused(&["the URL goes first"]);
    assert!(!swapped.stderr.contains("secret"));
    if sql.is_postgres() {
        refused(&sql.0.replace("right", "wrong"), "password authentication failed").await;
        refused(&sql.0.replace("theirs", "none"), "does not exist").await;
        refused(&sql.0.replace("right-", "1/"), "percent-encoded").await;
        let empty = engine.database("empty").await;
        refused(
            &format!("{}?options=-c%20default_transaction_read_only%3Don", empty.0),
            "read-only",
        )
        .await;
    } else {
        assert_eq!(sql.query("PRAGMA journal_mode").await, ["delete"]);
        let (file, text) =
            (engine.folder.path().join("notes.db"), "This is no database. ".repeat(100));
        std::fs::write(&file, &text).unwrap();
        refused(file.to_str().unwrap(), "not a database").await;
        assert_eq!(std::fs::read_to_string(&file).unwrap(), text);
        refused(&sql.0.replace("theirs", "no/folder"), "folder does not exist").await;
        for url in ["outputs", "sqlite://", "sqlite::memory:", "mysql://fuel:secret@127.0.0.1/fuel"]
        {
            refused(url, "Allowed: sqlite://PATH").await;
        }
    }
}

pub async fn a_new_table_on_a_part_of_the_chain_needs_a_start(engine: Engine) {
    let rig = exchange(&["blocks", "logs"]).await;
    let (_publisher, sql) =
        (rig.running(&[("START_BLOCK", "20")]).await, engine.database("dex").await);
    let mirror = async |args: &[&str]| {
        rig.command(&[&["mirror", &sql.0, "--to", "latest"], args].concat()).await
    };
    let (one, two) = (EXCHANGE.to_string(), format!("{EXCHANGE},{}", "09".repeat(32)));
    let events = ["--abi", ABI, "--contract", &one];
    for args in [&events[..], &["logs"], &["logs", "--skip-expired"]] {
        mirror(args).await.assert_refused(&["lowest height of logs is 20", "--from first"]);
    }
    assert!(sql.try_query("SELECT stream FROM fuelcast_positions").await.is_err());

    assert_eq!(mirror(&[&events[..], &["--from", "first"]].concat()).await.code, 0);
    assert_eq!(mirror(&["logs", "--from", "25"]).await.code, 0);
    assert_eq!(mirror(&[&events[..], &["logs"]].concat()).await.code, 0, "tables that exist go on");
    let heights =
        "SELECT first_height || ' ' || complete_height FROM fuelcast_positions ORDER BY stream";
    assert_eq!(sql.query(heights).await, ["20 31", "25 31"]);
    mirror(&["--abi", ABI, "--contract", &two]).await.assert_refused(&["lowest height of logs"]);
}

#[tokio::test]
async fn a_genesis_block_above_height_0_is_a_whole_start() {
    let (rig, engine) = (Rig::new(5, &["blocks", "outputs"]).await, Engine::new(None));
    rig.node.sim.with_chain(|chain| {
        chain.regenesis();
        chain.serve_from(6);
    });
    rig.node.grow(3);
    let _publisher = rig.running(&[]).await;
    assert_eq!(engine.mirrored("whole", &rig, &[]).await.rows("blocks").await.len(), 4);
}
