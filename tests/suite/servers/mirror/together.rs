//! A new block appears in all tables at once, and a correction concerns one.

use fuelcast::internals::Traffic;
use sqlx::postgres::PgListener;

use super::{Engine, mirror};
use crate::servers::client::withdraw;
use crate::support::nats::Nats;
use crate::support::rig::Rig;
use crate::support::sql::Sql;
use crate::support::{PATIENCE, node, until, until_true};

/// Each table's name, complete height, state and the stream that it waits for.
async fn positions(sql: &Sql) -> Vec<String> {
    let select = "SELECT stream || ' ' || coalesce(complete_height, -1) || ' ' || state || \
                  coalesce(' for ' || waits_for, '') FROM fuelcast_positions ORDER BY stream";
    sql.try_query(select).await.unwrap_or_default()
}

async fn stands(sql: &Sql, expected: &[&str]) {
    until_true(&format!("{expected:?}"), async || positions(sql).await == expected).await;
}

async fn corrections(sql: &Sql) -> Vec<String> {
    let select = "SELECT stream || ' ' || from_height || ' ' || to_height FROM fuelcast_corrections \
                  WHERE applied_at > 0 AND reason <> '' ORDER BY id";
    sql.query(select).await
}

pub async fn every_snapshot_has_all_tables_at_one_height(engine: Engine) {
    let rig = Rig::busy(vec![Nats::start().await], &["blocks", "inputs", "outputs"]).await;
    let (_publisher, sql) = (rig.running(&[]).await, engine.database("followed").await);
    let _mirror = mirror(&rig, &sql);
    let snapshot = "SELECT min(complete_height) || ' ' || max(complete_height) || ' ' || \
                    (SELECT max(height) FROM blocks) || ' ' || (SELECT max(height) FROM inputs) || ' ' || \
                    (SELECT max(height) FROM outputs) FROM fuelcast_positions";
    for tip in 61..70 {
        until_true("the new block", async || {
            // Before the first commit, the tables are missing or the text is null.
            let heights = sql.try_query(snapshot).await.unwrap_or_default().concat();
            let heights: Vec<u32> =
                heights.split_whitespace().flat_map(str::parse::<u32>).collect();
            assert!(heights.windows(2).all(|pair| pair[0] == pair[1]), "{heights:?}");
            heights.first() == Some(&tip)
        })
        .await;
        rig.node.sim.with_chain(|chain| chain.grow(1, Traffic::Transfers(40)));
    }
    stands(&sql, &["blocks 70 following", "inputs 70 following", "outputs 70 following"]).await;
}

pub async fn a_stream_that_holds_others_back_is_named_and_they_are_still_corrected(engine: Engine) {
    let mut rig =
        Rig::with(vec![Nats::start().await], node::chain(1, 10), &["blocks", "logs"]).await;
    let [blocks, _logs] = ["blocks", "logs"].map(|stream| rig.run(&[("STREAMS", stream)]));
    rig.caught_up().await;
    let sql = engine.database("followed").await;
    let running = mirror(&rig, &sql);
    stands(&sql, &["blocks 10 following", "logs 10 following"]).await;

    blocks.stop().await;
    // More than the mirror keeps in memory, so that it stops reading new blocks.
    rig.node.sim.with_chain(|chain| chain.grow(8, Traffic::Log(200 << 10)));
    running.logs("blocks holds back logs at block 11").await;
    stands(&sql, &["blocks 10 following", "logs 10 following for blocks"]).await;
    assert!(sql.query("SELECT key FROM logs WHERE height > 10").await.is_empty());

    sql.query("UPDATE blocks SET version = 'marked'").await;
    rig.write_env_file(
        "LOGS_REPUBLISH_COUNT=1\nLOGS_REPUBLISH_START_BLOCK=2\nLOGS_REPUBLISH_END_BLOCK=13",
    );
    until_true("the correction", async || corrections(&sql).await == ["logs 2 10"]).await;
    rig.streams = vec!["blocks"];
    let _blocks = rig.running(&[]).await;
    stands(&sql, &["blocks 18 following", "logs 18 following"]).await;
    assert!(sql.rows("logs").await.keys().eq(rig.expected("logs", 0).keys()));
    assert_eq!(sql.query("SELECT key FROM blocks WHERE version = 'marked'").await.len(), 11);
}

pub async fn tables_are_first_brought_level_and_say_why_they_are_behind(engine: Engine) {
    let rig = Rig::new(40, &["blocks", "outputs"]).await;
    let (_publisher, sql) = (rig.running(&[]).await, engine.database("followed").await);
    for (stream, to) in [("blocks", "5"), ("outputs", "30")] {
        rig.json(&["mirror", &sql.0, stream, "--to", to]).await;
    }
    assert_eq!(positions(&sql).await, ["blocks 5 idle", "outputs 30 following"]);
    withdraw(&rig, "blocks", 10, 19).await;
    let _mirror = mirror(&rig, &sql);
    let mut behind = ["blocks 9 filling", "outputs 30 following for blocks"];
    stands(&sql, &behind).await;
    rig.node.behave();
    stands(&sql, &["blocks 40 following", "outputs 40 following"]).await;

    withdraw(&rig, "outputs", 35, 40).await;
    behind = ["blocks 40 following", "outputs 34 correcting"];
    stands(&sql, &behind).await;
    rig.node.behave();
    stands(&sql, &["blocks 40 following", "outputs 40 following"]).await;
    assert_eq!(corrections(&sql).await, ["outputs 35 40"]);

    rig.node.fork(37, 2);
    stands(&sql, &["blocks 38 following", "outputs 38 following"]).await;
}

#[tokio::test]
async fn a_table_says_that_it_is_corrected_also_when_no_other_is_ahead() {
    let (rig, engine) = (Rig::new(20, &["blocks"]).await, Engine::new(None));
    let (_publisher, sql) = (rig.running(&[]).await, engine.database("followed").await);
    let running = mirror(&rig, &sql);
    stands(&sql, &["blocks 20 following"]).await;
    withdraw(&rig, "blocks", 15, 20).await;
    stands(&sql, &["blocks 14 correcting"]).await;

    running.stop().await;
    rig.json(&["mirror", &sql.0, "--to", "14"]).await;
    assert_eq!(positions(&sql).await, ["blocks 14 correcting"]);
    rig.node.behave();
    rig.json(&["mirror", &sql.0, "--to", "20"]).await;
    assert_eq!(positions(&sql).await, ["blocks 20 following"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL: scripts/test --all"]
async fn postgres_tells_listeners_of_each_commit() {
    let rig = Rig::new(3, &["blocks"]).await;
    let engine = Engine::new(Some(super::Postgres::start().await));
    let (_publisher, sql) = (rig.running(&[]).await, engine.database("followed").await);
    let _mirror = mirror(&rig, &sql);
    sql.reaches("blocks", 3).await;
    let mut listener = PgListener::connect(&sql.0).await.unwrap();
    listener.listen("fuelcast").await.unwrap();
    for tip in 4..6 {
        rig.node.grow(1);
        let heard = tokio::time::timeout(PATIENCE, listener.recv());
        heard.await.unwrap().unwrap();
        assert_eq!(until("a height", async || sql.complete_height("blocks").await).await, tip);
    }
}
